//! Brokers that are about to stop: at the operator's plan, or because their process was told to.

use paceline_protocol::BrokerId;
use paceline_protocol::admin::{Answer, Outcome, Reason};
use paceline_protocol::control::ToBroker;
use paceline_protocol::metadata::{BrokerState, Metadata, Partition, PlannedStop};

use crate::partition::Roles;
use crate::{Cause, Controller, Phase};

impl Controller {
    /// Whether `broker` is down, or is stopping and has handed over all that it can.
    pub fn may_stop(&self, broker: BrokerId) -> bool {
        let committed = self.committed.as_deref().filter(|_| self.phase() == Phase::Active);
        committed.is_some_and(|metadata| match metadata.brokers.get(&broker).map(|known| known.state) {
            Some(BrokerState::Active) => false,
            Some(BrokerState::Stopping) => has_handed_over(metadata, broker),
            Some(BrokerState::Fenced) | None => true,
        })
    }

    pub(crate) fn begin_stop(&mut self, stop: PlannedStop) -> Answer {
        let broker = stop.broker;
        let known = self.draft.brokers.get(&broker).filter(|known| known.state != BrokerState::Fenced);
        let running = known.is_some();
        if known.is_some_and(|known| known.epoch != stop.epoch) {
            return Err(Reason::InvalidRequest.because(format!("broker {broker} has registered again meanwhile")));
        }
        let other = self.draft.cluster.planned_stop.as_ref().map(|stop| stop.broker).filter(|other| *other != broker);
        if let Some(other) = other.filter(|_| running) {
            return Err(Reason::Policy.because(format!("the restart of broker {other} has not ended")));
        }
        if running
            && !self.is_planned_to_stop(broker)
            && let Some((id, _)) = self.draft.partitions().find(|(_, partition)| is_needed(partition, broker))
        {
            return Err(Reason::Policy.because(format!("{} cannot spare broker {broker} now", self.name(id))));
        }
        self.draft.edit_cluster(|cluster| cluster.planned_stop = Some(stop));
        other.into_iter().chain([broker]).for_each(|broker| self.restate(broker));
        Ok(Outcome::Done)
    }

    pub(crate) fn end_stop(&mut self, broker: BrokerId) {
        if self.draft.cluster.planned_stop.as_ref().is_none_or(|stop| stop.broker != broker) {
            return;
        }
        self.draft.edit_cluster(|cluster| cluster.planned_stop = None);
        self.restate(broker);
        self.reconsider();
    }

    pub(crate) fn is_planned_to_stop(&self, broker: BrokerId) -> bool {
        let epoch = self.draft.brokers.get(&broker).map(|known| known.epoch);
        self.draft.cluster.planned_stop.as_ref().is_some_and(|stop| stop.broker == broker && Some(stop.epoch) == epoch)
    }

    /// Whether its process is going to end, whatever the controller thinks of that.
    pub(crate) fn is_terminating(&self, broker: BrokerId) -> bool {
        self.peers.get(&broker).is_some_and(|peer| peer.heartbeat.stopping)
    }

    /// A follower whose stop is only planned stays where writes need it, since the plan may yet be abandoned.
    pub(crate) fn should_leave_isr(&self, broker: BrokerId, partition: &Partition) -> bool {
        self.draft.brokers.get(&broker).is_some_and(|known| known.state == BrokerState::Stopping)
            && partition.leader != Some(broker)
            && partition.isr.contains(&broker)
            && (partition.can_spare_one() || self.is_terminating(broker))
    }

    pub(crate) fn retire_stopping_followers(&mut self) {
        for broker in self.stopping_brokers() {
            for id in self.draft.select(|partition| self.should_leave_isr(broker, partition)) {
                self.revise(id, Cause::Stopping, |partition| partition.leave_isr(broker));
            }
        }
    }

    pub(crate) fn release_stopping_brokers(&mut self) {
        for broker in self.stopping_brokers() {
            if !self.is_terminating(broker) || !has_handed_over(&self.draft, broker) {
                continue;
            }
            let session = self.peers.get_mut(&broker).and_then(|peer| peer.session.as_mut());
            if session.is_some_and(|session| session.admitted && !std::mem::replace(&mut session.told_to_stop, true)) {
                self.tell(broker, ToBroker::MayStop);
            }
        }
    }

    fn stopping_brokers(&self) -> Vec<BrokerId> {
        let stopping = self.draft.brokers.iter().filter(|(_, known)| known.state == BrokerState::Stopping);
        stopping.map(|(id, _)| *id).collect()
    }

    fn restate(&mut self, broker: BrokerId) {
        if self.draft.brokers.get(&broker).is_some_and(|known| known.state != BrokerState::Fenced) {
            self.revive(&[broker]);
        }
    }
}

/// A partition with no replica to spare even at its best is the operator's to weigh, not a reason to refuse.
fn is_needed(partition: &Partition, broker: BrokerId) -> bool {
    let could_spare_one = partition.origin().len() > usize::from(partition.min_isr);
    partition.isr.contains(&broker) && could_spare_one && !partition.can_spare_one()
}

fn has_handed_over(metadata: &Metadata, broker: BrokerId) -> bool {
    metadata.partitions().filter(|(_, partition)| partition.isr.contains(&broker)).all(|(_, partition)| {
        let mut in_sync = partition.replicas.iter().filter(|replica| partition.isr.contains(&replica.broker));
        if partition.leader == Some(broker) {
            !in_sync.any(|replica| metadata.is_available(replica))
        } else {
            !partition.can_spare_one()
        }
    })
}
