//! The controller's decisions are well formed, each follows from the one before, and none is told before it is
//! committed. None is undone, and the brokers alone commit only what keeps partitions available.

use std::collections::{BTreeMap, BTreeSet};

use paceline_protocol::metadata::{Broker, BrokerState, Metadata, Partition, Version};
use paceline_protocol::quorum::Quorum;
use paceline_protocol::{BrokerId, ControllerEpoch};

use super::{Note, Scene};

#[derive(Default)]
pub struct Decisions {
    committed: BTreeSet<Version>,
    /// The outline of each state that the store has held.
    stored: BTreeSet<String>,
    /// The branch of each epoch since the store was last lost.
    terms: BTreeMap<ControllerEpoch, u32>,
    /// The store was lost, so the next decision follows what brokers hold rather than the last one.
    pub rebuilding: bool,
    /// A restored store gives out a standby's epoch again, for a takeover that decides nothing.
    was_lost: bool,
    /// A decision may have gone with the voters' volumes.
    pub may_have_lost_one: bool,
    producer_ids: BTreeSet<i64>,
}

impl Decisions {
    pub fn check(&mut self, scene: Scene<'_>, note: &Note) -> Result<(), String> {
        match note {
            Note::StoreLost => {
                (self.rebuilding, self.was_lost) = (true, true);
                self.terms.clear();
                Ok(())
            }
            Note::NeedlessTakeover => Err("a standby deposes a controller that nothing is wrong with".into()),
            Note::Told(broker, version) if !self.committed.contains(version) => {
                Err(format!("broker {broker} is told {version:?}, which was never committed"))
            }
            Note::ProducerIds(ids) if !self.producer_ids.insert(ids.start) => Err(format!("{ids:?} are issued twice")),
            Note::Stored(state) => {
                self.stored.insert(outline(state));
                Ok(())
            }
            Note::CommittedLate(late) if !late.cluster.unverified => {
                self.committed.insert(late.version);
                supersedes(&scene.history.decided, late)
            }
            Note::Committed(next) | Note::CommittedLate(next) => {
                let Version { controller_epoch, branch, .. } = next.version;
                self.committed.insert(next.version);
                let may_share = self.was_lost && next.cluster.unverified;
                if !may_share && *self.terms.entry(controller_epoch).or_insert(branch) != branch {
                    return Err(format!("two controllers have epoch {controller_epoch}"));
                } else if !self.stored.contains(&outline(next)) {
                    return Err(format!(
                        "{:?} does more than fail over, and the store has never held it",
                        next.version
                    ));
                } else if next.cluster.unverified {
                    return Ok(());
                }
                let rebuilt = std::mem::take(&mut self.rebuilding);
                self.may_have_lost_one |= is_destroyed(scene);
                let held = scene.machines.iter().filter_map(|machine| machine.stored.as_deref());
                held.filter(|_| rebuilt).try_for_each(|held| supersedes(next, held))?;
                let before = Some(&*scene.history.decided).filter(|_| !rebuilt && !is_destroyed(scene));
                before.map_or(Ok(()), |before| supersedes(next, before).and(discards_safely(before, next)))?;
                next.partitions().try_for_each(|(id, partition)| {
                    let old = before.and_then(|before| before.partition(id));
                    let fault = malformed(next, partition).or_else(|| ill_derived(old?, partition));
                    fault.map_or(Ok(()), |fault| Err(format!("{id} {fault}: {partition:?}")))
                })
            }
            _ => Ok(()),
        }
    }
}

/// Whether the last decision was on the voters' volumes alone, and most of those have been wiped.
fn is_destroyed(scene: Scene<'_>) -> bool {
    let quorum = &scene.history.decided.cluster.quorum;
    let wiped = scene.machines.iter().filter(|machine| machine.stored.is_none()).count();
    quorum.unstored_since.is_some() && wiped * 2 > quorum.voters.len()
}

/// All that only the store may change.
fn outline(state: &Metadata) -> String {
    let partitions =
        state.partitions().map(|(id, partition)| (id, Vec::from_iter(partition.brokers()), partition.min_isr));
    let Quorum { voters, former_voters, .. } = &state.cluster.quorum;
    format!("{:?}", (Vec::from_iter(partitions), state.brokers.keys(), voters, former_voters))
}

fn supersedes(next: &Metadata, earlier: &Metadata) -> Result<(), String> {
    let is_undone = |id, old: &Partition| {
        next.partition(id).is_none_or(|new| new.epoch < old.epoch || (new.epoch == old.epoch && new != old))
    };
    let is_back = |id, old: &Broker| next.brokers.get(id).is_some_and(|new| new.epoch < old.epoch);
    let undone = (earlier.partitions().find(|(id, old)| is_undone(*id, old)).map(|(id, _)| id.to_string()))
        .or(earlier.brokers.iter().find(|(id, old)| is_back(id, old)).map(|(id, _)| format!("broker {id}")))
        .or((next.cluster.next_producer_id < earlier.cluster.next_producer_id).then(|| "producer IDs".into()));
    undone.map_or(Ok(()), |what| Err(format!("{:?} undoes what {:?} says of {what}", next.version, earlier.version)))
}

/// Volumes are given up only while each of their partitions has another replica in sync, and then stay unused.
fn discards_safely(before: &Metadata, next: &Metadata) -> Result<(), String> {
    for (id, broker) in &next.brokers {
        let Some(old) = before.brokers.get(id) else { continue };
        let keeps_a_volume = old.volumes.iter().zip(&broker.volumes).any(|(old, new)| new.online && old.id == new.id);
        if old.discarded_claims.is_some() && keeps_a_volume && broker.state != BrokerState::Fenced {
            return Err(format!("broker {id} is back with a volume that may be destroyed at any time"));
        }
        for (key, partition) in next.partitions().filter(|_| broker.discarded_claims.is_some()) {
            let is_complete = |it: &Partition, broker: &BrokerId| it.isr.contains(broker) || it.elr.contains(broker);
            // Others may have joined or failed within the same commit.
            let has_other = |it: &Partition| it.brokers().any(|other| other != *id && is_complete(it, &other));
            let was_only = before.partition(key).is_some_and(|old| is_complete(old, id) && !has_other(old));
            if is_complete(partition, id) || (was_only && !has_other(partition)) {
                return Err(format!("{key} depends on the discarded volumes of broker {id}"));
            }
        }
    }
    Ok(())
}

fn malformed(metadata: &Metadata, partition: &Partition) -> Option<&'static str> {
    let fenced = |id: &BrokerId| metadata.brokers.get(id).is_none_or(|broker| broker.state == BrokerState::Fenced);
    let faults = [
        (partition.leader.is_some_and(|leader| !partition.isr.contains(&leader)), "has a leader outside its ISR"),
        (partition.leader.as_ref().is_some_and(fenced), "has a fenced leader"),
        (partition.isr.iter().chain(&partition.elr).any(|id| partition.replica(*id).is_none()), "counts on a stranger"),
        (BTreeSet::from_iter(partition.brokers()).len() < partition.replicas.len(), "has two replicas on one broker"),
        (
            partition.min_isr == 0 || usize::from(partition.min_isr) > partition.replicas.len(),
            "has an impossible min ISR",
        ),
    ];
    faults.into_iter().find(|(present, _)| *present).map(|(_, fault)| fault)
}

fn ill_derived(old: &Partition, new: &Partition) -> Option<&'static str> {
    let faults = [
        (old != new && new.epoch <= old.epoch, "changes within one partition epoch"),
        (new.leader_epoch < old.leader_epoch, "goes back to an earlier leader epoch"),
        (old.leader != new.leader && new.leader_epoch == old.leader_epoch, "changes leader within one leader epoch"),
    ];
    faults.into_iter().find(|(present, _)| *present).map(|(_, fault)| fault)
}
