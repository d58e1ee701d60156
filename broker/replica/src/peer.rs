//! What a leader knows about one follower: its stream, its position and how well it keeps up.

use std::time::Duration;

use paceline_protocol::{BrokerEpoch, BrokerId, Moment, Offset};

use crate::{Ack, Context, Progress, Response, Settings};

/// A follower that covers a round this quickly is close enough for commits to wait for it.
const SHORT_ROUND: Duration = Duration::from_millis(200);

/// A follower that copies nothing for this long no longer keeps its leader from purging.
const HOLDS_PURGES_FOR: Duration = Duration::from_secs(5 * 60);

#[derive(Debug)]
pub(crate) struct Peer {
    pub broker: BrokerId,
    /// The epoch that metadata gives its broker, if the replica may join the ISR at all.
    pub available_at: Option<BrokerEpoch>,
    pub throttled: bool,
    /// It holds all that is committed of a mirrored log. Only what is committed is ever purged, so any gap that it
    /// lacks has come from the source, and is the same on every replica.
    pub misses_no_purge: bool,
    pub stream: Option<Stream>,
    /// Its latest acknowledgement on the latest stream.
    pub ack: Option<Ack>,
    /// When the leader's log last ended at a point that the follower has reached since.
    caught_up_at: Option<Moment>,
    /// Since when data has waited for it without any progress.
    waiting_since: Option<Moment>,
    round: CatchUpRound,
    /// Since when the high watermark has waited for it, so that it can join.
    pub joining_since: Option<Moment>,
    /// Its broker epoch and the leader's [`paceline_protocol::epochs::Purged::version`], when it last had nothing.
    pub refill: Option<(BrokerEpoch, u64)>,
}

/// The follower's run to where the leader's log ended when the run began.
#[derive(Clone, Copy, Debug)]
struct CatchUpRound {
    goal: Offset,
    began: Moment,
    previous: Option<Duration>,
}

#[derive(Debug)]
pub(crate) struct Stream {
    pub broker_epoch: BrokerEpoch,
    pub attempt: u64,
    pub state: StreamState,
}

#[derive(Debug)]
pub(crate) enum StreamState {
    /// One last message is owed.
    Ending(Response),
    Ended,
    Sending(Cursor),
}

#[derive(Debug)]
pub(crate) struct Cursor {
    pub next: Offset,
    /// The end and the weight of each throttled run that had not been acknowledged when the last was sent.
    pub in_flight: Vec<(Offset, usize)>,
    pub told: Option<Progress>,
    /// A tick has passed, so even a follower without readers is told the high watermark.
    pub overdue: bool,
}

impl Peer {
    pub fn new(broker: BrokerId, in_isr: bool, context: Context<'_>) -> Self {
        Peer {
            broker,
            available_at: None,
            throttled: false,
            misses_no_purge: false,
            stream: None,
            ack: None,
            caught_up_at: in_isr.then_some(context.now),
            waiting_since: Some(context.now),
            round: CatchUpRound { goal: context.end, began: context.now, previous: None },
            joining_since: None,
            refill: None,
        }
    }

    /// The offset that the high watermark may count on.
    pub fn position(&self) -> Option<Offset> {
        self.ack.filter(|ack| ack.reached_epoch).map(|ack| ack.end)
    }

    pub fn cursor(&self) -> Option<&Cursor> {
        match &self.stream.as_ref()?.state {
            StreamState::Sending(cursor) => Some(cursor),
            _ => None,
        }
    }

    pub fn cursor_mut(&mut self) -> Option<&mut Cursor> {
        match &mut self.stream.as_mut()?.state {
            StreamState::Sending(cursor) => Some(cursor),
            _ => None,
        }
    }

    /// Whether a log that ends at `end` may hold a record whose tombstone or marker the leader no longer has. It cannot
    /// if all of it was copied from this leader since the last purge.
    pub fn may_have_missed_a_purge(&self, context: Context<'_>, broker_epoch: BrokerEpoch, end: Offset) -> bool {
        end < context.purged.to && self.refill != Some((broker_epoch, context.purged.version))
    }

    /// From where on a purge would make it begin again. None if it is not worth waiting for.
    pub fn needs_from(&self, context: Context<'_>) -> Option<Offset> {
        self.available_at?;
        let is_copying = self.waiting_since.is_none_or(|since| context.now.since(since) < HOLDS_PURGES_FOR);
        let end = self.ack.map(|ack| ack.end).filter(|&end| end >= context.purged.to);
        is_copying.then_some(end.unwrap_or_default())
    }

    /// The broker epoch of its open stream, if metadata allows that very incarnation to join.
    pub fn admissible_epoch(&self) -> Option<BrokerEpoch> {
        self.cursor()?;
        self.available_at.filter(|epoch| self.stream.as_ref().is_some_and(|stream| stream.broker_epoch == *epoch))
    }

    /// A new stream may come from a replica that has lost data, so what it said before no longer counts.
    pub fn open(&mut self, context: Context<'_>, stream: Stream) {
        self.leave_the_end(context);
        self.stream = Some(stream);
        self.ack = None;
        self.joining_since = None;
        self.round = CatchUpRound { goal: context.end, began: context.now, previous: None };
    }

    /// If it was level with the leader until now, it no longer is.
    pub fn leave_the_end(&mut self, context: Context<'_>) {
        if self.waiting_since.is_none() {
            self.waiting_since = Some(context.now);
            self.caught_up_at = Some(context.now);
            self.round = CatchUpRound { goal: context.end, began: context.now, previous: None };
        }
    }

    pub fn handle_ack(&mut self, context: Context<'_>, settings: &Settings, ack: Ack) {
        let now = context.now;
        if self.ack.is_some_and(|earlier| ack.end > earlier.end) {
            self.waiting_since = Some(now);
        }
        self.ack = Some(ack);
        let Some(position) = self.position() else { return };
        if position >= self.round.goal {
            // Rounds get shorter as a follower gains. Once they stop doing so, it is as close as its link allows.
            let took = now.since(self.round.began);
            let steady = !self.throttled && self.round.previous.is_some_and(|previous| took * 4 >= previous * 3);
            if took <= SHORT_ROUND || (steady && took < settings.max_stall) {
                self.joining_since.get_or_insert(now);
            }
            self.caught_up_at = Some(self.round.began);
            self.round = CatchUpRound { goal: context.end, began: now, previous: Some(took) };
        }
        if position >= context.end {
            self.waiting_since = None;
        }
    }

    pub fn is_level(&self) -> bool {
        self.waiting_since.is_none()
    }

    /// How long ago the leader's log last ended at a point that it has reached. None if it never has.
    pub fn lag(&self, now: Moment) -> Option<Duration> {
        if self.is_level() { Some(Duration::ZERO) } else { self.caught_up_at.map(|at| now.since(at)) }
    }

    pub fn is_lagging(&self, now: Moment, settings: &Settings) -> bool {
        self.lag(now).is_none_or(|lag| lag > settings.max_lag)
    }

    pub fn is_stalled(&self, now: Moment, settings: &Settings) -> bool {
        self.waiting_since.is_some_and(|since| now.since(since) >= settings.max_stall)
    }

    /// Takes time that the leader itself lost off the follower's clocks.
    pub fn excuse(&mut self, now: Moment, lost: Duration) {
        for clock in [&mut self.caught_up_at, &mut self.waiting_since].into_iter().flatten() {
            *clock = (*clock + lost).min(now);
        }
    }
}
