//! The one path by which a partition changes, with its elections and its epochs.

use std::cmp::Reverse;
use std::time::Duration;

use paceline_protocol::control::IsrRequest;
use paceline_protocol::metadata::{Brokers, Partition, Replica};
use paceline_protocol::{BrokerId, Moment, PartitionId};

use crate::commit::Held;
use crate::partition::Roles;
use crate::{Cause, Controller, ElectionKind, Event, PartitionName, invariants};

/// A change to one partition that is being made.
pub(crate) struct Decision {
    pub id: PartitionId,
    pub next: Partition,
    pub cause: Cause,
    /// When the trouble or the wish that leads to it began.
    pub began: Moment,
    elected: Option<ElectionKind>,
    /// The partition epoch rises even if nothing else changes.
    settles_request: bool,
}

/// Why a replica would make a worse leader than another. The order is from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LeaderPenalty {
    None,
    Demoted,
    Full,
    /// Its volume is slow, or it has not been heard for a while.
    Suspect,
}

impl Decision {
    pub fn elect(&mut self, leader: BrokerId, kind: ElectionKind) {
        self.next.join_isr(leader);
        self.next.leader = Some(leader);
        self.elected = Some(kind);
    }
}

impl Controller {
    pub(crate) fn decision(&self, id: PartitionId, cause: Cause) -> Option<Decision> {
        let next = self.draft.partition(id)?.clone();
        Some(Decision { id, next, cause, began: self.now, elected: None, settles_request: false })
    }

    /// Edits a partition, and elects a leader if it then has none.
    pub(crate) fn revise(&mut self, id: PartitionId, cause: Cause, edit: impl FnOnce(&mut Partition)) {
        if let Some(mut decision) = self.decision(id, cause) {
            edit(&mut decision.next);
            self.decide(decision);
        }
    }

    pub(crate) fn decide(&mut self, mut decision: Decision) {
        if decision.next.leader.is_none() {
            self.elect_complete_replica(&mut decision);
        }
        let moved = if self.is_store_unusable() { None } else { self.finish_move(decision.id, &mut decision.next) };
        let Decision { id, mut next, cause, began, elected, settles_request } = decision;
        let Some(old) = self.draft.partition(id) else { return };
        next.settle(old);
        if next == *old && elected.is_none() && !settles_request {
            return;
        }
        next.epoch = old.epoch.next();
        // A replica that is dropped may be added again, empty, and the leader must not remember its old position.
        let dropped = old.brokers().any(|broker| next.replica(broker).is_none());
        if elected.is_some() || next.leader != old.leader || dropped {
            next.leader_epoch = next.leader_epoch.max(old.leader_epoch.next());
        }
        if matches!(elected, Some(ElectionKind::Recovery | ElectionKind::Unclean)) {
            next.recovered_in = Some(next.leader_epoch);
        }
        if let Some(kind) = elected {
            invariants::check_election(&self.draft, id, old, &next, kind);
        }

        let (partition, previous, isr) = (self.name(id), old.leader, old.isr.clone());
        if old.movement != next.movement || old.replicas != next.replicas {
            self.timers.moves.by(self.now);
        }
        let destination = next.destination();
        if dropped || old.destination() != destination {
            self.placer = None;
        }
        if dropped || moved.is_some() || (next.isr.len() == next.replicas.len() && next.isr.len() > isr.len()) {
            self.timers.automatic_moves.by(self.now);
        }
        let (leader, epoch, to) = (next.leader, next.leader_epoch, next.isr.clone());
        self.draft.put_partition(id, next);
        if moved.is_none() && cause.is_failure() {
            self.draft.set_urgent(true);
        }
        self.timers.leaders.by(self.now);

        if isr.len() != to.len() || isr.iter().any(|member| !to.contains(member)) {
            self.note(Event::IsrChanged { partition: partition.clone(), from: isr, to, cause });
        }
        if let Some(from) = moved.filter(|from| *from != destination) {
            self.note(Event::Moved { partition: partition.clone(), from, to: destination });
        }
        if let Some((leader, kind)) = leader.zip(elected) {
            let began = self.log_end_queries.remove(&id).map_or(began, |query| query.since);
            let event = Event::Elected { partition, leader, previous, epoch, kind, cause, took: Duration::ZERO };
            self.hold(Held::Event(event, Some(began)));
        } else if leader.is_none() {
            self.timers.recovery.by(self.now);
            if previous.is_some() {
                self.note(Event::Offline { partition, cause });
            }
        }
    }

    /// Grants a leader's request whole or not at all. Either way the partition epoch rises, which is the answer.
    pub(crate) fn handle_isr_request(&mut self, from: BrokerId, request: &IsrRequest) {
        let Some(mut decision) = self.decision(request.partition, Cause::LeaderRequest) else { return };
        let next = &decision.next;
        if (next.leader, next.leader_epoch, next.epoch) != (Some(from), request.leader_epoch, request.partition_epoch) {
            return;
        }
        decision.settles_request = true;
        if self.may_grant(from, request, next) {
            let wanted = Brokers::from_iter(request.isr.iter().map(|(member, _)| *member));
            for dropped in Brokers::from_iter(next.isr.iter().copied().filter(|member| !wanted.contains(member))) {
                decision.next.leave_isr(dropped);
                self.peers.entry(dropped).or_default().record_failure(self.now);
                self.shrinks.note(request.partition, dropped, self.now);
            }
            wanted.iter().for_each(|member| decision.next.join_isr(*member));
            if let Some(successor) = request.successor {
                self.finish_handoff(&mut decision, from, successor);
            }
        }
        self.decide(decision);
    }

    pub(crate) fn leader_penalty(&self, replica: &Replica) -> LeaderPenalty {
        let patience = self.config.session_timeout / 2;
        let fresh = |heard: Moment| self.now.since(heard) <= patience || self.now < self.grace_until;
        match self.peers.get(&replica.broker).filter(|peer| peer.admitted().is_some() && peer.heard.is_some_and(fresh))
        {
            None => LeaderPenalty::Suspect,
            Some(peer) if peer.stall(replica.volume) > patience => LeaderPenalty::Suspect,
            Some(peer) if peer.is_full(replica.volume) => LeaderPenalty::Full,
            Some(_) if self.draft.cluster.policy.is_demoted(replica.broker) => LeaderPenalty::Demoted,
            Some(_) => LeaderPenalty::None,
        }
    }

    /// Those of `among` that could take over, in replica order.
    pub(crate) fn candidates<'a>(
        &'a self,
        partition: &'a Partition,
        among: &'a [BrokerId],
    ) -> impl Iterator<Item = &'a Replica> {
        partition.replicas.iter().filter(move |replica| {
            among.contains(&replica.broker)
                && partition.leader != Some(replica.broker)
                && self.draft.is_available(replica)
        })
    }

    pub(crate) fn name(&self, id: PartitionId) -> PartitionName {
        let topic = self.draft.topic(id.topic).map_or_else(|| id.topic.to_string().into(), |topic| topic.name.clone());
        PartitionName { topic, index: id.index }
    }

    fn elect_complete_replica(&self, decision: &mut Decision) {
        let next = &mut decision.next;
        let in_sync = self.candidates(next, &next.isr).min_by_key(|replica| self.leader_penalty(replica));
        if let Some(leader) = in_sync.map(|replica| replica.broker) {
            return decision.elect(leader, ElectionKind::Isr);
        }
        // Any that are left are stopping.
        for member in next.isr.clone() {
            next.leave_isr(member);
        }
        // All have what is committed, but the last to leave the ISR also has the most of what was written at acks=1.
        let left = |replica: &Replica| Reverse(next.elr.iter().position(|member| *member == replica.broker));
        let eligible =
            self.candidates(next, &next.elr).min_by_key(|replica| (self.leader_penalty(replica), left(replica)));
        if let Some(leader) = eligible.map(|replica| replica.broker) {
            decision.elect(leader, ElectionKind::Elr);
        }
    }

    fn may_grant(&self, leader: BrokerId, request: &IsrRequest, partition: &Partition) -> bool {
        let available = |broker| partition.replica(broker).is_some_and(|replica| self.draft.is_available(replica));
        let times_named = |broker| request.isr.iter().filter(|(member, _)| *member == broker).count();
        let may_be_member = |&(broker, epoch)| {
            let is_current = epoch == self.draft.brokers.get(&broker).map(|known| known.epoch);
            times_named(broker) == 1 && (partition.isr.contains(&broker) || (available(broker) && is_current))
        };
        times_named(leader) == 1
            && request.isr.iter().all(may_be_member)
            && request.successor.is_none_or(|next| next != leader && times_named(next) == 1 && available(next))
    }
}
