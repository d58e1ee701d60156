//! The leader's side: what is committed. Streams to followers and ISR changes are in the submodules.

mod invariants;
mod isr;
mod streams;

use std::time::Duration;

use paceline_protocol::metadata::Brokers;
use paceline_protocol::{BrokerId, LeaderEpoch, Moment, Offset, PartitionEpoch, PartitionId};

use crate::handoff::Handoff;
use crate::peer::Peer;
use crate::{Admission, Assignment, Context, Effect, Settings, TICK};

/// A gap between ticks beyond this is the leader's own stall, during which it could not have read any answer.
const OWN_STALL: Duration = TICK.saturating_mul(5);

#[derive(Debug)]
pub(crate) struct Leader {
    partition: PartitionId,
    me: BrokerId,
    pub epoch: LeaderEpoch,
    pub epoch_start: Offset,
    partition_epoch: PartitionEpoch,
    /// As committed.
    isr: Brokers,
    min_isr: usize,
    pub peers: Vec<Peer>,
    pending: Option<isr::Pending>,
    /// After a refusal, the leader asks for nothing until then.
    quiet_until: Option<Moment>,
    pub handoff: Handoff,
    /// The log's end when it was last looked at.
    end: Offset,
    /// None while no ticks are needed.
    pub last_tick: Option<Moment>,
}

impl Leader {
    pub fn new(partition: PartitionId, me: BrokerId, context: Context<'_>, assignment: &Assignment<'_>) -> Self {
        Leader {
            partition,
            me,
            epoch: assignment.partition.leader_epoch,
            epoch_start: context.end,
            partition_epoch: assignment.partition.epoch,
            isr: Brokers::new(),
            min_isr: 0,
            peers: Vec::with_capacity(assignment.partition.replicas.len().saturating_sub(1)),
            pending: None,
            quiet_until: None,
            handoff: Handoff::None,
            end: context.end,
            last_tick: None,
        }
    }

    pub fn handle_metadata(&mut self, context: Context<'_>, assignment: &Assignment<'_>) {
        let Assignment { partition, metadata, .. } = assignment;
        if partition.epoch > self.partition_epoch {
            self.settle_pending(context.now, &partition.isr);
        }
        self.partition_epoch = partition.epoch;
        self.isr.clone_from(&partition.isr);
        self.min_isr = usize::from(partition.min_isr);
        self.peers.retain(|peer| partition.replica(peer.broker).is_some());
        let me = self.me;
        for replica in partition.replicas.iter().filter(|replica| replica.broker != me) {
            if self.peer(replica.broker).is_none() {
                self.peers.push(Peer::new(replica.broker, partition.isr.contains(&replica.broker), context));
            }
            if let Some(peer) = self.peer_mut(replica.broker) {
                let broker = metadata.brokers.get(&replica.broker).filter(|_| metadata.is_available(replica));
                peer.available_at = broker.map(|broker| broker.epoch);
                peer.throttled = assignment.throttled.contains(&replica.broker);
                let is_complete = partition.isr.contains(&replica.broker) || partition.elr.contains(&replica.broker);
                peer.misses_no_purge = assignment.settings.copies_gaps && is_complete;
            }
        }
    }

    pub fn peer(&self, broker: BrokerId) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.broker == broker)
    }

    pub fn peer_mut(&mut self, broker: BrokerId) -> Option<&mut Peer> {
        self.peers.iter_mut().find(|peer| peer.broker == broker)
    }

    pub fn is_under_min_isr(&self) -> bool {
        self.isr.len() < self.min_isr
    }

    pub fn admit(&self, acks_all: bool) -> Admission {
        if self.handoff.holds_writes() { Admission::Hold } else { self.admit_now(acks_all) }
    }

    pub fn admit_now(&self, acks_all: bool) -> Admission {
        if acks_all && self.is_under_min_isr() {
            Admission::NotEnoughReplicas
        } else {
            Admission::Append { epoch: self.epoch, await_commit: acks_all || self.handoff == Handoff::InDoubt }
        }
    }

    /// Draws every conclusion from the current state.
    pub fn advance(
        &mut self,
        context: Context<'_>,
        settings: &Settings,
        high_watermark: &mut Offset,
        effects: &mut Vec<Effect>,
    ) {
        if context.end > self.end {
            self.end = context.end;
            self.peers.iter_mut().for_each(|peer| peer.leave_the_end(context));
        }
        self.review_joiners(context.now, settings);
        // Below the epoch's start a power cut would cost the replicas the rank that the commit relies on.
        let held_by_all = self.least(settings.countable_end(context), Peer::position);
        if let Some(held_by_all) = held_by_all.filter(|held| *held >= self.epoch_start)
            && held_by_all > *high_watermark
        {
            self.check_commit(context, settings, held_by_all);
            *high_watermark = held_by_all;
        }
        self.propose(context, settings, *high_watermark, effects);
        self.last_tick = self.is_restless(*high_watermark).then(|| self.last_tick.unwrap_or(context.now));
    }

    /// The least of `own` and of `value` over every replica that the controller might elect, or is about to let
    /// join. None below min ISR, where eligible replicas outside the ISR might be elected too.
    pub fn least(&self, own: Offset, value: impl Fn(&Peer) -> Option<Offset>) -> Option<Offset> {
        if self.is_under_min_isr() {
            return None;
        }
        let mut counted = self.peers.iter().filter(|peer| self.awaits(peer));
        counted.try_fold(own, |least, peer| Some(least.min(value(peer)?)))
    }

    pub fn awaits(&self, peer: &Peer) -> bool {
        self.may_be_in_isr(peer) || peer.joining_since.is_some()
    }

    pub fn handle_tick(&mut self, now: Moment, effects: &mut Vec<Effect>) {
        let gap = self.last_tick.replace(now).map_or(Duration::ZERO, |last| now.since(last));
        for peer in &mut self.peers {
            if gap > OWN_STALL {
                peer.excuse(now, gap);
            }
            if let Some(cursor) = peer.cursor_mut() {
                cursor.overdue = true;
            }
        }
        self.handoff.handle_tick(now);
        self.repeat_pending(now, effects);
    }

    fn is_restless(&self, high_watermark: Offset) -> bool {
        let awaited = |peer: &Peer| peer.joining_since.is_some() || (!peer.is_level() && self.may_be_in_isr(peer));
        let uninformed = |peer: &Peer| {
            peer.cursor().and_then(|cursor| cursor.told).is_some_and(|told| told.high_watermark < high_watermark)
        };
        self.pending.is_some()
            || self.quiet_until.is_some()
            || self.handoff != Handoff::None
            || self.peers.iter().any(|peer| awaited(peer) || uninformed(peer))
    }
}
