//! Leaders that heartbeat but do not work: their volume hangs, their log is damaged, or their followers cannot
//! reach them.

use std::time::Duration;

use paceline_protocol::control::Heartbeat;
use paceline_protocol::metadata::{Partition, Replica};
use paceline_protocol::{BrokerId, Moment, PartitionId};

use crate::elections::LeaderPenalty;
use crate::partition::Roles;
use crate::{Cause, Controller, ElectionKind};

/// A broker that leads nothing is not seen to be cut off. So for this long a broken link counts as broken still, and
/// a leader that was replaced for one gets nothing back.
const CUT_MEMORY: Duration = Duration::from_secs(20);

/// Most damage is repaired from a peer well within this. A leader with any that is not hands over.
pub(crate) const REPAIR_WAIT: Duration = Duration::from_secs(5);
/// No follower can copy past a damaged batch, so that handoff may never end.
const DAMAGED_HANDOFF_WAIT: Duration = Duration::from_secs(10);

impl Controller {
    /// How long this replica has been damaged, if it is.
    pub(crate) fn damage(&self, id: PartitionId, broker: BrokerId) -> Option<Duration> {
        Some(self.now.since(*self.peers.get(&broker)?.damaged.get(&id)?))
    }

    /// A link is not to blame for a silence while either of its ends was paused or down.
    pub(crate) fn excuse_pauses(&self, broker: BrokerId, heartbeat: &mut Heartbeat) {
        let steady_for =
            |broker| self.peers.get(&broker).map_or(0, |peer| self.now.0.saturating_sub(peer.steady_since.0));
        for (leader, silence) in &mut heartbeat.silent_leaders {
            *silence = (*silence).min(steady_for(broker)).min(steady_for(*leader));
        }
    }

    pub(crate) fn look_for_sickness(&mut self, broker: BrokerId) {
        let (now, timeout) = (self.now, self.config.session_timeout);
        let Some(peer) = self.peers.get_mut(&broker) else { return };
        let too_long = |milliseconds: u64| Duration::from_millis(milliseconds) >= timeout;
        let silent = peer.heartbeat.silent_leaders.iter().filter(|(_, silence)| too_long(*silence));
        let cuts = silent.filter(|(leader, _)| self.draft.brokers.contains_key(leader));
        peer.cut_from.extend(cuts.map(|(leader, _)| (*leader, now)));
        peer.cut_from.retain(|_, seen| now.since(*seen) < CUT_MEMORY);
        let stalled = peer.heartbeat.volumes.iter().any(|volume| too_long(volume.stalled_ms));
        let before = std::mem::take(&mut peer.damaged);
        peer.damaged.extend(peer.heartbeat.damaged.iter().map(|id| (*id, before.get(id).copied().unwrap_or(now))));
        let leads =
            |id: &PartitionId| self.draft.partition(*id).is_some_and(|partition| partition.leader == Some(broker));
        let leads_damaged = peer.damaged.iter().any(|(id, since)| leads(id) && now.since(*since) >= REPAIR_WAIT);
        if leads_damaged || peer.damaged.len() < before.len() {
            self.timers.leaders.by(now);
        }
        if stalled || leads_damaged || peer.cut_from.values().any(|seen| *seen == now) {
            self.timers.unhealthy_leaders.by(now);
        }
    }

    pub(crate) fn replace_sick_leaders(&mut self) {
        let sick = self.draft.partitions().filter_map(|(id, partition)| Some((id, self.replacement(id, partition)?)));
        for (id, (successor, cause)) in Vec::from_iter(sick) {
            let Some(mut decision) = self.decision(id, cause) else { continue };
            let Some(leader) = decision.next.leader else { continue };
            let in_sync = decision.next.isr.contains(&successor);
            // Writes would wait for it again as a follower, unless it is only damaged. Should that leave too few, the
            // others rejoin at once.
            if !in_sync || cause != Cause::Damaged {
                decision.next.leave_isr(leader);
            }
            decision.elect(successor, if in_sync { ElectionKind::Isr } else { ElectionKind::Elr });
            let timeout_ms = u64::try_from(self.config.session_timeout.as_millis()).unwrap_or(0);
            decision.began = Moment(self.now.0.saturating_sub(timeout_ms));
            self.decide(decision);
            let peer = self.peers.entry(leader).or_default();
            peer.record_failure(self.now);
            if cause == Cause::Unreachable {
                peer.held_until = peer.held_until.max(self.now + CUT_MEMORY);
            }
        }
    }

    fn replacement(&self, id: PartitionId, partition: &Partition) -> Option<(BrokerId, Cause)> {
        let timeout = self.config.session_timeout;
        let leader = partition.replica(partition.leader?)?;
        let stalled = self.peers.get(&leader.broker).is_some_and(|peer| peer.stall(leader.volume) >= timeout);
        let damaged = self.damage(id, leader.broker) >= Some(DAMAGED_HANDOFF_WAIT);
        let fault = stalled.then_some(Cause::VolumeStalled).or(damaged.then_some(Cause::Damaged));
        let audience = |candidate: &Replica, hears: &dyn Fn(BrokerId) -> bool| {
            let followers = partition.replicas.iter().filter(|replica| replica.broker != candidate.broker);
            1 + followers.filter(|replica| self.draft.is_available(replica) && hears(replica.broker)).count()
        };
        let hears_leader = |follower| self.peers.get(&follower).is_none_or(|it| it.silence_of(leader.broker) < timeout);
        let reach = audience(leader, &hears_leader);
        if fault.is_none() && reach >= usize::from(partition.min_isr.max(2)) {
            return None;
        }
        // One follower that is cut off from everyone must not be made leader for complaining.
        let would_do_better = |candidate: &&Replica| {
            let cut =
                |follower| self.peers.get(&follower).is_some_and(|it| it.cut_from.contains_key(&candidate.broker));
            let complains = !hears_leader(candidate.broker);
            fault.is_some() || (complains && audience(candidate, &|follower| !cut(follower)) > reach)
        };
        let candidates = self.candidates(partition, &partition.isr).chain(self.candidates(partition, &partition.elr));
        let sound = candidates
            .filter(|it| self.leader_penalty(it) < LeaderPenalty::Suspect && self.damage(id, it.broker).is_none())
            .filter(would_do_better);
        let successor = sound.min_by_key(|it| (!partition.isr.contains(&it.broker), self.leader_penalty(it)))?;
        Some((successor.broker, fault.unwrap_or(Cause::Unreachable)))
    }
}
