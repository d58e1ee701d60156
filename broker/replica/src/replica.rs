//! One broker's role in one partition, and the changes between roles.

use std::time::Duration;

use paceline_protocol::control::{Handoff, LogEnd};
use paceline_protocol::epochs::EpochOffset;
use paceline_protocol::{BrokerId, LeaderEpoch, Moment, Offset, PartitionEpoch, PartitionId, invariant};

use crate::follower::Follower;
use crate::leader::Leader;
use crate::{
    Admission, Assignment, CommitStatus, Context, Effect, Origin, Report, Response, Settings, ToFollower, ToLeader,
};

/// The state machine. See the crate's documentation for what its host must do.
#[derive(Debug)]
pub struct Replica {
    partition: PartitionId,
    me: BrokerId,
    settings: Settings,
    /// None until the first metadata.
    epochs: Option<(PartitionEpoch, LeaderEpoch)>,
    in_isr: bool,
    high_watermark: Offset,
    /// The last epoch that it led and what that committed, for writers that ask only after the leadership has gone.
    last_led: Option<EpochOffset>,
    role: Role,
}

#[derive(Debug)]
enum Role {
    Idle,
    Leader(Box<Leader>),
    Follower(Follower),
}

impl Replica {
    /// `high_watermark` is the checkpointed one, which may be stale but never too high.
    pub fn new(partition: PartitionId, me: BrokerId, high_watermark: Offset) -> Self {
        let settings = Settings::default();
        Replica {
            partition,
            me,
            settings,
            epochs: None,
            in_isr: false,
            high_watermark,
            last_led: None,
            role: Role::Idle,
        }
    }

    /// Call it when the partition, its configs or any of its brokers change.
    pub fn handle_metadata(&mut self, context: Context<'_>, assignment: &Assignment<'_>, effects: &mut Vec<Effect>) {
        let partition = assignment.partition;
        if self.epochs.is_some_and(|(epoch, _)| partition.epoch < epoch) {
            return;
        }
        let new_epoch = self.leader_epoch() != Some(partition.leader_epoch);
        self.epochs = Some((partition.epoch, partition.leader_epoch));
        if let Some(leader) = self.leader().filter(|_| new_epoch) {
            self.last_led = Some(EpochOffset { epoch: leader.epoch, offset: self.high_watermark });
        }
        self.settings = assignment.settings;
        self.in_isr = partition.isr.contains(&self.me);
        match partition.leader.filter(|_| partition.replica(self.me).is_some()) {
            None => self.role = Role::Idle,
            Some(leader) if leader == self.me => {
                if new_epoch {
                    self.lead(context, assignment, effects);
                }
            }
            Some(leader) => {
                if new_epoch || self.following() != Some(leader) {
                    self.role = Role::Follower(Follower::new(leader, partition.leader_epoch, context.now));
                }
            }
        }
        if let Role::Leader(leader) = &mut self.role {
            leader.handle_metadata(context, assignment);
        }
        self.handle_log_change(context, effects);
    }

    fn lead(&mut self, context: Context<'_>, assignment: &Assignment<'_>, effects: &mut Vec<Effect>) {
        let epoch = assignment.partition.leader_epoch;
        effects.push(Effect::StartEpoch(epoch));
        effects.push(Effect::ReachEpoch(EpochOffset { epoch, offset: context.end }));
        // Only a leader that will commit its predecessors' records has to be ranked by an epoch without any.
        if self.high_watermark < context.end {
            effects.push(Effect::SaveEpochs { sync: self.settings.sync_before_ack });
        }
        if let Some(deletion) = assignment.partition.missed_deletion.as_deref().copied().max(context.epochs.deletion())
        {
            self.apply_deletion(context, deletion, effects);
        }
        self.role = Role::Leader(Box::new(Leader::new(self.partition, self.me, context, assignment)));
    }

    /// A client deletes the records below `offset`, as far as they are committed. See [`Replica::low_watermark`].
    pub fn handle_deletion(&mut self, context: Context<'_>, offset: Offset, effects: &mut Vec<Effect>) {
        if let Some(epoch) = self.leader().map(|leader| leader.epoch) {
            self.apply_deletion(context, EpochOffset { epoch, offset: offset.min(self.high_watermark) }, effects);
        }
    }

    fn apply_deletion(&mut self, context: Context<'_>, deletion: EpochOffset, effects: &mut Vec<Effect>) {
        let start = context.epochs.start_after(deletion, context.end);
        if start > context.earliest {
            self.high_watermark = self.high_watermark.max(start);
            effects.extend([Effect::NoteDeletion(deletion), Effect::RaiseStart(start)]);
        }
    }

    /// The log has grown, been cut, been synced or has a new start.
    pub fn handle_log_change(&mut self, context: Context<'_>, effects: &mut Vec<Effect>) {
        let before = self.high_watermark;
        self.high_watermark = before.max(context.start).min(context.end);
        match &mut self.role {
            Role::Idle => {}
            Role::Leader(leader) => leader.advance(context, &self.settings, &mut self.high_watermark, effects),
            Role::Follower(follower) => follower.catch_up(context, &self.settings, &mut self.high_watermark, effects),
        }
        invariant!(
            (before.min(context.end)..=context.end).contains(&self.high_watermark),
            "the high watermark is in the log, and falls only with its end",
            self.partition,
            before,
            self.high_watermark,
            context.end
        );
    }

    /// An effect could not be carried out, but the log is still usable.
    pub fn handle_log_failure(&mut self, now: Moment) {
        if let Role::Follower(follower) = &mut self.role {
            follower.back_off(now);
        }
    }

    /// Returns whether the message was taken. One that was not is answered with [`Response::Refused`]. An `Open`
    /// that was makes its link the follower's only one.
    pub fn handle_follower(
        &mut self,
        context: Context<'_>,
        origin: Origin,
        message: ToLeader,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let Role::Leader(leader) = &mut self.role else { return false };
        let taken = leader.handle_follower(context, &self.settings, origin, message);
        self.handle_log_change(context, effects);
        taken
    }

    /// `newest_batch` is the highest leader epoch among the batches that came with the message, if any did.
    pub fn handle_leader(
        &mut self,
        context: Context<'_>,
        message: ToFollower,
        newest_batch: Option<LeaderEpoch>,
        effects: &mut Vec<Effect>,
    ) {
        let Role::Follower(follower) = &mut self.role else { return };
        let before = effects.len();
        follower.handle_leader(context, self.high_watermark, message, newest_batch, effects);
        if effects.len() == before {
            self.handle_log_change(context, effects);
        }
    }

    /// The link with `peer`, as its leader or its follower, has broken.
    pub fn handle_link_down(&mut self, context: Context<'_>, peer: BrokerId, effects: &mut Vec<Effect>) {
        match &mut self.role {
            Role::Leader(leader) => leader.handle_link_down(peer),
            Role::Follower(follower) if follower.leader == peer => follower.start_over(context.now),
            _ => {}
        }
        self.handle_log_change(context, effects);
    }

    pub fn handle_handoff(&mut self, context: Context<'_>, handoff: Handoff, effects: &mut Vec<Effect>) {
        if let Role::Leader(leader) = &mut self.role
            && leader.epoch == handoff.leader_epoch
        {
            leader.handoff.begin(context.now, handoff.successor);
            self.handle_log_change(context, effects);
        }
    }

    /// The leader's own disk kept it from sending to `follower` for this long.
    pub fn handle_slow_read(&mut self, now: Moment, follower: BrokerId, lost: Duration) {
        if let Role::Leader(leader) = &mut self.role
            && let Some(peer) = leader.peer_mut(follower)
        {
            peer.excuse(now, lost);
        }
    }

    /// A consumer is reading from this replica.
    pub fn handle_reader(&mut self) {
        if let Role::Follower(follower) = &mut self.role {
            follower.has_readers = true;
        }
    }

    pub fn handle_tick(&mut self, context: Context<'_>, effects: &mut Vec<Effect>) {
        if let Role::Leader(leader) = &mut self.role {
            leader.handle_tick(context.now, effects);
            self.handle_log_change(context, effects);
        }
    }

    /// An idle, healthy partition needs none.
    pub fn needs_ticks(&self) -> bool {
        match &self.role {
            Role::Idle => false,
            Role::Leader(leader) => leader.last_tick.is_some(),
            Role::Follower(follower) => follower.is_closed(),
        }
    }

    /// Whether [`Replica::poll_report`] would return something.
    pub fn has_report(&self, context: Context<'_>) -> bool {
        matches!(&self.role, Role::Follower(follower) if follower.peek_report(context, &self.settings).is_some())
    }

    /// The next message for the broker that this replica is [`Replica::following`].
    pub fn poll_report(&mut self, context: Context<'_>) -> Option<ToLeader> {
        let Role::Follower(follower) = &mut self.role else { return None };
        let message = follower.poll_report(context, &self.settings)?;
        if let Report::Ack(ack) = message.report {
            invariant!(
                ack.end <= context.end && (ack.end <= context.synced_end || !self.settings.sync_before_ack),
                "a follower holds what it acknowledges",
                self.partition,
                ack,
                context.end,
                context.synced_end
            );
        }
        Some(message)
    }

    /// The next message for `follower`. With [`Response::Progress`] the host sends as many whole batches from `from` as it
    /// likes. Nothing changes until it calls [`Replica::sent`], which it must do before any other input or not at all.
    pub fn poll_send(&self, context: Context<'_>, follower: BrokerId) -> Option<ToFollower> {
        self.leader()?.peek_send(context, self.high_watermark, follower)
    }

    /// `response` is on its way, with the batches below `next` if it came with any. If they are throttled, they take
    /// `weight` of the [`crate::THROTTLED_WINDOW`].
    pub fn sent(&mut self, follower: BrokerId, response: Response, next: Offset, weight: usize) {
        if let Role::Leader(leader) = &mut self.role {
            leader.sent(follower, response, next, weight);
        }
    }

    fn leader(&self) -> Option<&Leader> {
        match &self.role {
            Role::Leader(leader) => Some(leader),
            _ => None,
        }
    }

    /// Whether a write may be appended now.
    pub fn admit(&self, acks_all: bool) -> Admission {
        self.leader().map_or(Admission::NotLeader, |leader| leader.admit(acks_all))
    }

    /// As [`Replica::admit`], for a write that is answered only once committed and may not wait for a handoff.
    pub fn admit_committed(&self) -> Admission {
        self.leader().map_or(Admission::NotLeader, |leader| leader.admit_now(true))
    }

    pub fn holds_writes(&self) -> bool {
        self.leader().is_some_and(|leader| leader.handoff.holds_writes())
    }

    /// The fate of a write that was admitted in `epoch` and ends at `end`.
    pub fn commit_status(&self, epoch: LeaderEpoch, end: Offset) -> CommitStatus {
        match self.leader().filter(|leader| leader.epoch == epoch) {
            None if self.last_led.is_some_and(|led| led.epoch == epoch && led.offset >= end) => CommitStatus::Committed,
            None => CommitStatus::NotLeader,
            Some(_) if self.high_watermark >= end => CommitStatus::Committed,
            Some(leader) if leader.is_under_min_isr() => CommitStatus::NotEnoughReplicas,
            Some(_) => CommitStatus::Pending,
        }
    }

    /// Consumers read only below it.
    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// The high watermark, once it cannot be lower than one that an earlier leader has shown.
    pub fn latest_offset(&self) -> Option<Offset> {
        self.leader().filter(|leader| self.high_watermark >= leader.epoch_start).map(|_| self.high_watermark)
    }

    /// On a leader, the log start that every possible successor has saved.
    pub fn low_watermark(&self, context: Context<'_>) -> Option<Offset> {
        self.leader()?.least(context.saved_start, |peer| peer.ack.map(|ack| ack.saved_start))
    }

    /// Where the tombstones and markers begin that a follower still has to copy. Purging them would be safe, but would
    /// make it begin again.
    pub fn needed_from(&self, context: Context<'_>) -> Offset {
        let peers = self.leader().into_iter().flat_map(|leader| &leader.peers);
        peers.filter_map(|peer| peer.needs_from(context)).fold(Offset(i64::MAX), Offset::min)
    }

    /// This replica's answer to the controller's comparison of logs. None until the first metadata.
    pub fn log_end(&self, context: Context<'_>) -> Option<LogEnd> {
        Some(LogEnd {
            partition: self.partition,
            leader_epoch: self.leader_epoch()?,
            rank: context.epochs.rank(context.end),
            end: context.end,
            deletion: context.epochs.deletion(),
        })
    }

    /// The newest leader epoch that metadata has shown.
    pub fn leader_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.map(|(_, leader_epoch)| leader_epoch)
    }

    pub fn is_leader(&self) -> bool {
        self.leader().is_some()
    }

    /// The leader that it copies from.
    pub fn following(&self) -> Option<BrokerId> {
        match &self.role {
            Role::Follower(follower) => Some(follower.leader),
            _ => None,
        }
    }

    /// A follower outside the ISR sends its readers back to the leader.
    pub fn serves_reads(&self) -> bool {
        self.is_leader() || (self.following().is_some() && self.in_isr)
    }

    /// On a leader, whether commits wait for `follower`.
    pub fn awaits(&self, follower: BrokerId) -> bool {
        self.leader().is_some_and(|leader| leader.peer(follower).is_some_and(|peer| leader.awaits(peer)))
    }

    /// On a leader, where `follower`'s log is known to end.
    pub fn position_of(&self, follower: BrokerId) -> Option<Offset> {
        self.leader()?.peer(follower)?.ack.map(|ack| ack.end)
    }

    /// On a leader, how long ago `follower` was last caught up. None if it has not been in this epoch.
    pub fn lag_of(&self, now: Moment, follower: BrokerId) -> Option<Duration> {
        self.leader()?.peer(follower)?.lag(now)
    }
}
