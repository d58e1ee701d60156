//! Planned changes of leader. The controller only asks; the leader hands over once its successor has every record.

use std::collections::BTreeMap;
use std::time::Duration;

use paceline_protocol::control::{Handoff, ToBroker};
use paceline_protocol::metadata::{BrokerState, Partition, Replica};
use paceline_protocol::{BrokerId, LeaderEpoch, Moment, PartitionId, VolumeSlot};
use smallvec::SmallVec;

use crate::elections::{Decision, LeaderPenalty};
use crate::partition::Roles;
use crate::unhealthy_leaders::REPAIR_WAIT;
use crate::{Cause, Controller, ElectionKind};

const ASK_AGAIN: Duration = Duration::from_millis(500);
/// After this long, the next best successor gets a turn.
const TURN: Duration = Duration::from_secs(3);
/// Writes wait for the commit that ends their handoff, and this keeps it small.
const MAX_HANDOFFS_PER_LEADER: usize = 500;

/// A handoff that a leader has been asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Asked {
    leader_epoch: LeaderEpoch,
    cause: Cause,
    since: Moment,
    last: Moment,
}

type Successors = SmallVec<[BrokerId; 4]>;

impl Controller {
    /// Asks for every handoff that is wanted now.
    pub(crate) fn review_leaders(&mut self) {
        self.retire_stopping_followers();
        let now = self.now;
        let mut outstanding = BTreeMap::new();
        let mut requests = BTreeMap::<BrokerId, (usize, Vec<Handoff>)>::new();
        for (id, partition) in self.draft.partitions() {
            let Some((leader, (cause, successors))) = partition.leader.zip(self.wish(id, partition)) else { continue };
            let (count, handoffs) = requests.entry(leader).or_default();
            let leader_epoch = partition.leader_epoch;
            let before = self.handoffs.get(&id).filter(|asked| asked.leader_epoch == leader_epoch);
            let mut asked =
                Asked { cause, ..before.copied().unwrap_or(Asked { leader_epoch, cause, since: now, last: now }) };
            let turns = usize::try_from(now.since(asked.since).as_millis() / TURN.as_millis()).unwrap_or(0);
            // One that drags on gives up its place, so that it holds up no others.
            if turns == 0 && *count >= MAX_HANDOFFS_PER_LEADER {
                continue;
            }
            *count += usize::from(turns == 0);
            if before.is_none() || now.since(asked.last) >= ASK_AGAIN {
                asked.last = now;
                handoffs.push(Handoff { partition: id, leader_epoch, successor: successors[turns % successors.len()] });
            }
            outstanding.insert(id, asked);
        }
        if let Some(last) = outstanding.values().map(|asked| asked.last).min() {
            self.timers.leaders.by(last + ASK_AGAIN);
        }
        self.handoffs = outstanding;
        for (leader, (_, handoffs)) in requests {
            if !handoffs.is_empty() && !self.is_commit_stuck() {
                self.tell(leader, ToBroker::Handoff(handoffs));
            }
        }
        self.review_when_holds_end();
        self.release_stopping_brokers();
    }

    pub(crate) fn finish_handoff(&mut self, decision: &mut Decision, leader: BrokerId, successor: BrokerId) {
        if let Some(asked) = self.handoffs.remove(&decision.id) {
            (decision.cause, decision.began) = (asked.cause, asked.since);
        }
        decision.elect(successor, ElectionKind::Handoff);
        if self.should_leave_isr(leader, &decision.next) {
            decision.next.leave_isr(leader);
        }
    }

    /// A hold ends, and a broker stops being suspect, with no other sign.
    fn review_when_holds_end(&mut self) {
        let live = self.draft.brokers.iter().filter(|(_, broker)| broker.state == BrokerState::Active);
        for (id, broker) in live {
            let held_until = self.peers.get(id).map(|peer| peer.held_until).filter(|until| *until > self.now);
            let mut volumes = (0..).zip(&broker.volumes).map(|(slot, _)| VolumeSlot(slot));
            let suspect = volumes.any(|volume| {
                self.leader_penalty(&Replica { broker: *id, volume, ..Replica::default() }) == LeaderPenalty::Suspect
            });
            for moment in held_until.into_iter().chain(suspect.then_some(self.now + ASK_AGAIN)) {
                self.timers.leaders.by(moment);
            }
        }
    }

    /// Why the partition should have another leader, and who could be it, the best first. The list is not empty.
    fn wish(&self, id: PartitionId, partition: &Partition) -> Option<(Cause, Successors)> {
        let leader = partition.replica(partition.leader?)?;
        let ranked = |cause, fit: &dyn Fn(&Replica) -> bool| {
            let mut fit =
                SmallVec::<[_; 4]>::from_iter(self.candidates(partition, &partition.isr).filter(|it| fit(it)));
            fit.sort_by_key(|replica| self.leader_penalty(replica));
            (!fit.is_empty()).then(|| (cause, fit.iter().map(|replica| replica.broker).collect()))
        };
        if !self.draft.is_available(leader) {
            return ranked(Cause::Stopping, &|_| true);
        }
        if let Some(movement) = &partition.movement
            && !movement.target.contains(&leader.broker)
            && self.has_arrived(id, partition)
        {
            let (cause, mut successors): (_, Successors) =
                ranked(Cause::Move, &|it| movement.target.contains(&it.broker))?;
            successors.sort_by_key(|successor| {
                let demoted = self.draft.cluster.policy.is_demoted(*successor);
                (demoted, movement.target.iter().position(|broker| broker == successor))
            });
            return Some((cause, successors));
        }
        let sound = |replica: &Replica| self.damage(id, replica.broker).is_none();
        if self.damage(id, leader.broker) >= Some(REPAIR_WAIT) {
            return ranked(Cause::Damaged, &sound);
        }
        let leader_penalty = self.leader_penalty(leader);
        let cause = match leader_penalty {
            LeaderPenalty::Demoted => Some(Cause::Demoted),
            LeaderPenalty::Full => Some(Cause::VolumeFull),
            LeaderPenalty::None | LeaderPenalty::Suspect => None,
        };
        if let Some(wish) =
            cause.and_then(|cause| ranked(cause, &|it| sound(it) && self.leader_penalty(it) < leader_penalty))
        {
            return Some(wish);
        }
        let preferred = partition.replicas.first().filter(|first| first.broker != leader.broker)?;
        if !partition.isr.contains(&preferred.broker)
            || self.leader_penalty(preferred) > LeaderPenalty::None
            || !sound(preferred)
        {
            return None;
        }
        let is_preferred = |replica: &Replica| replica.broker == preferred.broker;
        if self.is_preferred_election_asked(id) {
            return ranked(Cause::Command, &is_preferred);
        }
        let settled = self.peers.get(&preferred.broker).is_some_and(|peer| peer.held_until <= self.now);
        let staying = partition.movement.as_ref().is_none_or(|movement| movement.target.contains(&preferred.broker));
        (self.config.auto_leader_rebalance && settled && staying).then(|| ranked(Cause::Preferred, &is_preferred))?
    }
}
