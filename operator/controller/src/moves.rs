//! Moving one partition between brokers, and one replica between volumes.

use std::collections::BTreeSet;

use paceline_planner::Placer;
use paceline_protocol::admin::{Reason, Refusal};
use paceline_protocol::config::TopicConfig;
use paceline_protocol::metadata::{Brokers, Move, Partition};
use paceline_protocol::{BrokerId, PartitionId, TopicId, VolumeSlot};

use crate::partition::{Roles, min_isr};
use crate::words::list;
use crate::{Cause, Controller};

impl Controller {
    /// Starts `movement`, of which `original` and `joined` are filled in here, or redirects the move under way.
    pub(crate) fn start_move(
        &mut self,
        id: PartitionId,
        mut movement: Move,
        volumes: &[(BrokerId, VolumeSlot)],
    ) -> Result<(), Refusal> {
        let mut decision = self.decision(id, Cause::Move).ok_or_else(|| self.unknown_partition(id))?;
        let next = &mut decision.next;
        movement.original = next.origin();
        let replicas = Brokers::from_iter(movement.original.iter().copied().chain(movement.adding()));
        self.check_drop(id, next, &replicas)?;
        let joined = next.movement.iter().flat_map(|old| old.joined.iter().copied());
        movement.joined = joined.filter(|broker| replicas.contains(broker)).collect();

        let wanted = |broker| volumes.iter().find(|(named, _)| *named == broker).map(|(_, volume)| *volume);
        for broker in Brokers::from_iter(movement.adding().filter(|broker| next.replica(*broker).is_none())) {
            let mut replica = self.placer().add_replica(broker);
            replica.volume = wanted(broker).unwrap_or(replica.volume);
            next.replicas.push(replica);
        }
        next.keep_replicas(&replicas);
        volumes.iter().for_each(|(broker, volume)| aim_at_volume(next, *broker, *volume));
        next.movement = Some(Box::new(movement));
        // Making a placer reads every partition, and this one has counted the new replicas.
        let placer = self.placer.take();
        self.decide(decision);
        self.placer = placer;
        Ok(())
    }

    /// Restores the original replicas, in their order.
    pub(crate) fn cancel_move(&mut self, id: PartitionId) -> Result<(), Refusal> {
        let partition = self.draft.partition(id).ok_or_else(|| self.unknown_partition(id))?;
        let Some(movement) = partition.movement.clone() else {
            return Err(Reason::NoMoveInProgress.because(format!("{} is not being moved", self.name(id))));
        };
        self.check_drop(id, partition, &movement.original)?;
        self.revise(id, Cause::Move, |partition| {
            partition.keep_replicas(&movement.original);
            partition.movement = None;
            for replica in partition.replicas.clone().into_iter().filter(|_| !movement.owner.is_empty()) {
                aim_at_volume(partition, replica.broker, replica.volume);
            }
        });
        Ok(())
    }

    /// Whether the old replicas could be dropped now, if none of them led.
    pub(crate) fn has_arrived(&self, id: PartitionId, partition: &Partition) -> bool {
        let Some(movement) = &partition.movement else { return false };
        // A reassignment's throttle is in its move, and must outlast the copies between volumes.
        let copying =
            partition.replicas.iter().any(|it| it.next_volume.is_some() && movement.target.contains(&it.broker));
        if (copying && !movement.owner.is_empty()) || movement.adding().any(|new| !partition.isr.contains(&new)) {
            return false;
        }
        let in_sync = movement.target.iter().filter(|broker| partition.isr.contains(broker)).count();
        let only_reorders = movement.adding().chain(movement.removing()).next().is_none();
        only_reorders || in_sync >= usize::from(min_isr(self.configured_min_isr(id.topic), movement.target.len()))
    }

    /// Ends the partition's move if it can, and returns the replicas that it had before. A leader that is to go hands
    /// over first, so that it takes no record with it.
    pub(crate) fn finish_move(&self, id: PartitionId, partition: &mut Partition) -> Option<Brokers> {
        let target = &partition.movement.as_ref()?.target;
        if partition.leader.is_some_and(|leader| !target.contains(&leader)) || !self.has_arrived(id, partition) {
            return None;
        }
        let movement = partition.movement.take()?;
        partition.keep_replicas(&movement.target);
        partition.min_isr = min_isr(self.configured_min_isr(id.topic), movement.target.len());
        partition.pinned = movement.pins;
        Some(movement.original)
    }

    pub(crate) fn move_to_volume(&mut self, id: PartitionId, broker: BrokerId, path: &str) -> Result<(), Refusal> {
        let volume = self.volume_at(broker, path)?;
        let partition = self.draft.partition(id).ok_or_else(|| self.unknown_partition(id))?;
        let name = self.name(id);
        let Some(replica) = partition.replica(broker) else {
            return Err(Reason::InvalidAssignment.because(format!("broker {broker} has no replica of {name}")));
        };
        if replica.next_volume.is_some_and(|next| next != volume && replica.volume != volume) {
            return Err(Reason::MoveInProgress.because(format!("{name} is being copied to another volume")));
        }
        self.revise(id, Cause::Move, |partition| aim_at_volume(partition, broker, volume));
        Ok(())
    }

    pub(crate) fn place_on_volume(&mut self, id: PartitionId, broker: BrokerId, volume: VolumeSlot) {
        let known = self.draft.brokers.get(&broker).and_then(|known| known.volumes.get(usize::from(volume.0)));
        let Some(online) = known.map(|known| known.online) else { return };
        self.revise(id, Cause::Move, |partition| {
            partition.edit_replica(broker, |replica| {
                replica.next_volume.take_if(|next| *next == volume);
                replica.volume = volume;
            });
            if !online {
                partition.disqualify(broker);
            }
        });
    }

    /// The online volume with this path, as the broker last reported it.
    pub(crate) fn volume_at(&self, broker: BrokerId, path: &str) -> Result<VolumeSlot, Refusal> {
        let volumes = self.peers.get(&broker).map_or(&[][..], |peer| &peer.heartbeat.volumes);
        if volumes.is_empty() {
            return Err(Reason::Unavailable.because(format!("broker {broker} has not reported its volumes")));
        }
        let online = || (0..).zip(volumes).filter(|(_, volume)| volume.id.is_some());
        let found = online().find(|(_, volume)| volume.path.trim_end_matches('/') == path.trim_end_matches('/'));
        found.map(|(slot, _)| VolumeSlot(slot)).ok_or_else(|| {
            let paths = Vec::from_iter(online().map(|(_, volume)| &volume.path));
            Reason::UnknownVolume.because(format!("broker {broker} has no online volume {path:?}, only {paths:?}"))
        })
    }

    /// Checks brokers that someone chose for one partition.
    pub(crate) fn check_replicas(&self, brokers: &[BrokerId]) -> Result<(), Refusal> {
        let refuse = |fault: String| Err(Reason::InvalidAssignment.because(format!("{} {fault}", list(brokers))));
        let mut seen = BTreeSet::new();
        for broker in brokers {
            if !self.draft.brokers.contains_key(broker) {
                return refuse(format!("names broker {broker}, which is not in the cluster"));
            } else if self.draft.cluster.policy.is_leaving(*broker) {
                return refuse(format!("names broker {broker}, which is leaving the cluster"));
            } else if self.draft.cluster.policy.evacuated.contains(broker) {
                return refuse(format!("names broker {broker}, which is evacuated"));
            } else if !seen.insert(broker) {
                return refuse(format!("names broker {broker} twice"));
            }
        }
        if brokers.is_empty() { refuse("names no broker".to_owned()) } else { Ok(()) }
    }

    pub(crate) fn configured_min_isr(&self, topic: TopicId) -> u16 {
        self.draft.topic(topic).map_or(1, |topic| TopicConfig::resolve(&self.draft, topic).min_insync_replicas)
    }

    /// The brokers that are leaving or evacuated.
    pub(crate) fn excluded(&self) -> BTreeSet<BrokerId> {
        self.draft.brokers.keys().copied().filter(|broker| !self.draft.cluster.policy.takes_replicas(*broker)).collect()
    }

    /// Those of them that have a replica, or are about to get one.
    pub(crate) fn emptying(&self) -> BTreeSet<BrokerId> {
        let excluded = self.excluded();
        if excluded.is_empty() {
            return excluded;
        }
        let held = self.draft.partitions().flat_map(|(_, partition)| partition.brokers());
        let planned = self.draft.reassignments.values().flat_map(|record| &record.plan);
        let planned = planned.flat_map(|planned| planned.target.iter().copied());
        held.chain(planned).filter(|broker| excluded.contains(broker)).collect()
    }

    pub(crate) fn placer(&mut self) -> &mut Placer {
        let placer = self.placer.take().unwrap_or_else(|| Placer::new(&self.draft, &self.excluded()));
        self.placer.insert(placer)
    }

    pub(crate) fn unknown_partition(&self, id: PartitionId) -> Refusal {
        Reason::UnknownTopic.because(format!("there is no partition {}", self.name(id)))
    }

    /// New replicas may be dropped if they never counted, or if a complete one that can go on leading is kept.
    fn check_drop(&self, id: PartitionId, partition: &Partition, kept: &[BrokerId]) -> Result<(), Refusal> {
        let mut joined = partition.movement.iter().flat_map(|movement| &movement.joined);
        let complete = if partition.isr.is_empty() { &partition.elr } else { &partition.isr };
        match joined.find(|broker| !kept.contains(broker)) {
            Some(last) if !complete.iter().any(|broker| kept.contains(broker)) => Err(Reason::InvalidAssignment
                .because(format!(
                    "broker {last} may hold the only complete copy of {}; wait until one of {} is in sync",
                    self.name(id),
                    list(kept)
                ))),
            _ => Ok(()),
        }
    }
}

/// A copy under way may have been swapped in already, so it is turned round rather than forgotten.
fn aim_at_volume(partition: &mut Partition, broker: BrokerId, volume: VolumeSlot) {
    partition.edit_replica(broker, |replica| match replica.next_volume {
        None if replica.volume != volume => replica.next_volume = Some(volume),
        Some(next) if replica.volume == volume => (replica.volume, replica.next_volume) = (next, Some(volume)),
        _ => {}
    });
}
