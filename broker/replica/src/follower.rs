//! The follower's side: reconcile with the leader's log, then copy it.

use std::time::Duration;

use paceline_protocol::epochs::EpochOffset;
use paceline_protocol::{BrokerId, LeaderEpoch, Moment, Offset};

use crate::{Ack, Context, Effect, Progress, Report, Response, Settings, Stamp, ToFollower, ToLeader};

const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const LONGEST_BACKOFF: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) struct Follower {
    pub leader: BrokerId,
    stamp: Stamp,
    phase: Phase,
    backoff: Duration,
    pub has_readers: bool,
}

#[derive(Debug)]
enum Phase {
    Closed { retry_at: Moment },
    Opening,
    Streaming(Stream),
}

/// The leader has found that this log is a prefix of its own.
#[derive(Debug)]
struct Stream {
    latest: Progress,
    reached_epoch: bool,
    reported: Option<Ack>,
}

impl Follower {
    pub fn new(leader: BrokerId, leader_epoch: LeaderEpoch, now: Moment) -> Self {
        Follower {
            leader,
            stamp: Stamp { leader_epoch, attempt: 0 },
            phase: Phase::Closed { retry_at: now },
            backoff: FIRST_BACKOFF,
            has_readers: false,
        }
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed { .. })
    }

    pub fn start_over(&mut self, now: Moment) {
        self.phase = Phase::Closed { retry_at: now };
    }

    pub fn back_off(&mut self, now: Moment) {
        self.phase = Phase::Closed { retry_at: now + self.backoff };
        self.backoff = (self.backoff * 2).min(LONGEST_BACKOFF);
    }

    pub fn handle_leader(
        &mut self,
        context: Context<'_>,
        high_watermark: Offset,
        message: ToFollower,
        newest_batch: Option<LeaderEpoch>,
        effects: &mut Vec<Effect>,
    ) {
        if message.stamp != self.stamp || self.is_closed() {
            return;
        }
        match message.response {
            Response::Progress(progress) => self.handle_progress(context, progress, newest_batch, effects),
            Response::Diverged(leaders) => {
                let to = leaders.offset.min(context.epochs.end_of(leaders.epoch, context.end).offset);
                effects.push(match to < context.start {
                    // From any later offset it would be continued, and would not learn of the records before.
                    true if context.earliest < to => Effect::Restart(context.earliest),
                    true => Effect::Restart(to),
                    false => Effect::Truncate(to),
                });
                self.start_over(context.now);
            }
            Response::Restart(start, last_epoch) => {
                effects.push(Effect::Restart(start));
                // With no last epoch to name, it could not be told that a later leader has written below its start.
                effects.extend(last_epoch.map(Effect::InheritEpoch));
                // It keeps its rank if it gives up only what is deleted or was never committed.
                let rank = context.epochs.rank(context.end).filter(|_| context.end >= start && high_watermark <= start);
                effects.extend(rank.map(|epoch| Effect::ReachEpoch(EpochOffset { epoch, offset: start })));
                if rank.or(last_epoch).is_some() {
                    effects.push(Effect::SaveEpochs { sync: true });
                }
                self.start_over(context.now);
            }
            Response::Refused => self.back_off(context.now),
        }
    }

    fn handle_progress(
        &mut self,
        context: Context<'_>,
        progress: Progress,
        newest_batch: Option<LeaderEpoch>,
        effects: &mut Vec<Effect>,
    ) {
        // Batches are sent straight from the file, so a deposed leader may ship a region that it has since rewritten.
        let rewritten = newest_batch.is_some_and(|epoch| epoch > self.stamp.leader_epoch);
        if rewritten || progress.from != context.end {
            return self.back_off(context.now);
        }
        match &mut self.phase {
            Phase::Streaming(stream) => {
                stream.latest = progress;
                self.backoff = FIRST_BACKOFF;
            }
            _ => self.phase = Phase::Streaming(Stream { latest: progress, reached_epoch: false, reported: None }),
        }
        if newest_batch.is_some() {
            effects.push(Effect::Append);
        }
    }

    /// Takes from the leader's last message as much as this log now bears out.
    pub fn catch_up(
        &mut self,
        context: Context<'_>,
        settings: &Settings,
        high_watermark: &mut Offset,
        effects: &mut Vec<Effect>,
    ) {
        let Phase::Streaming(stream) = &mut self.phase else { return };
        let Progress { epoch_start, log_start, deletion, .. } = stream.latest;
        *high_watermark = stream.latest.high_watermark.min(context.end).max(*high_watermark);
        if !stream.reached_epoch && context.end >= epoch_start {
            stream.reached_epoch = true;
            effects.push(Effect::ReachEpoch(EpochOffset { epoch: self.stamp.leader_epoch, offset: epoch_start }));
            if *high_watermark < epoch_start {
                effects.push(Effect::SaveEpochs { sync: settings.sync_before_ack });
            }
        }
        if let Some(deletion) = deletion.filter(|_| deletion > context.epochs.deletion()) {
            effects.push(Effect::NoteDeletion(deletion));
            // Otherwise it is saved with the new start.
            if context.earliest >= deletion.offset {
                effects.push(Effect::SaveEpochs { sync: true });
            }
        }
        let start = log_start.min(*high_watermark);
        if start > context.earliest {
            effects.push(Effect::RaiseStart(start));
        }
    }

    pub fn peek_report(&self, context: Context<'_>, settings: &Settings) -> Option<Report> {
        match &self.phase {
            Phase::Closed { retry_at } => (context.now >= *retry_at).then(|| Report::Open {
                end: context.end,
                last_epoch: context.epochs.epoch_below(context.end),
                has_open_transactions: context.has_open_transactions,
            }),
            Phase::Opening => None,
            Phase::Streaming(stream) => {
                let ack = Ack {
                    end: settings.countable_end(context),
                    saved_start: context.saved_start,
                    reached_epoch: stream.reached_epoch,
                    has_readers: self.has_readers,
                };
                (stream.reported != Some(ack)).then_some(Report::Ack(ack))
            }
        }
    }

    pub fn poll_report(&mut self, context: Context<'_>, settings: &Settings) -> Option<ToLeader> {
        let report = self.peek_report(context, settings)?;
        match (report, &mut self.phase) {
            (Report::Ack(ack), Phase::Streaming(stream)) => stream.reported = Some(ack),
            _ => {
                // Drawing on the clock keeps attempts rising when a replica is closed and opened again.
                self.stamp.attempt = self.stamp.attempt.saturating_add(1).max(context.now.0);
                self.phase = Phase::Opening;
            }
        }
        Some(ToLeader { stamp: self.stamp, report })
    }
}
