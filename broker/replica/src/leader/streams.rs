//! The leader's end of each follower's stream.

use paceline_protocol::{BrokerId, LeaderEpoch, Offset};

use super::Leader;
use crate::peer::{Cursor, Peer, Stream, StreamState};
use crate::{Context, Origin, Progress, Report, Response, Settings, Stamp, THROTTLED_WINDOW, ToFollower, ToLeader};

impl Leader {
    /// False if the message belongs to no stream that this leader has or will open.
    pub fn handle_follower(
        &mut self,
        context: Context<'_>,
        settings: &Settings,
        origin: Origin,
        message: ToLeader,
    ) -> bool {
        let Stamp { leader_epoch, attempt } = message.stamp;
        if leader_epoch != self.epoch {
            return false;
        }
        let Some(peer) = self.peer_mut(origin.broker) else { return false };
        let current = peer.stream.as_ref().map(|stream| (stream.broker_epoch, stream.attempt));
        let named = Some((origin.epoch, attempt));
        match message.report {
            Report::Open { end, last_epoch, has_open_transactions } if named > current => {
                if end == context.start && !has_open_transactions {
                    peer.refill = Some((origin.epoch, context.purged.version));
                }
                let state = match objection(context, end, last_epoch) {
                    Some(response) => StreamState::Ending(response),
                    None => {
                        StreamState::Sending(Cursor { next: end, in_flight: Vec::new(), told: None, overdue: false })
                    }
                };
                peer.open(context, Stream { broker_epoch: origin.epoch, attempt, state });
                true
            }
            Report::Ack(ack) if named == current && peer.cursor().is_some_and(|cursor| ack.end <= cursor.next) => {
                peer.handle_ack(context, settings, ack);
                true
            }
            _ => false,
        }
    }

    pub fn handle_link_down(&mut self, follower: BrokerId) {
        if let Some(stream) = self.peer_mut(follower).and_then(|peer| peer.stream.as_mut()) {
            stream.state = StreamState::Ended;
        }
    }

    pub fn peek_send(&self, context: Context<'_>, high_watermark: Offset, follower: BrokerId) -> Option<ToFollower> {
        let peer = self.peer(follower)?;
        let stream = peer.stream.as_ref()?;
        let response = match &stream.state {
            // The start may have moved since, either way, and the remote part that goes with it is read now.
            StreamState::Ending(Response::Restart(..)) => restart(context),
            StreamState::Ending(response) => *response,
            StreamState::Ended => return None,
            StreamState::Sending(cursor) if cursor.next < context.start => restart(context),
            StreamState::Sending(cursor)
                if !(peer.misses_no_purge && cursor.next >= high_watermark)
                    && peer.may_have_missed_a_purge(context, stream.broker_epoch, cursor.next) =>
            {
                // It could not copy past the damage, and may hold the only sound copy of those batches.
                Some(restart(context)).filter(|_| !context.is_damaged)?
            }
            StreamState::Sending(cursor) => Response::Progress(self.progress(context, high_watermark, peer, cursor)?),
        };
        Some(ToFollower { stamp: Stamp { leader_epoch: self.epoch, attempt: stream.attempt }, response })
    }

    fn progress(&self, context: Context<'_>, high_watermark: Offset, peer: &Peer, cursor: &Cursor) -> Option<Progress> {
        // A follower that commits wait for must never be slowed.
        let throttled = peer.throttled && !self.awaits(peer);
        // A throttled follower paces its leader by answering late, so it is sent only a little ahead.
        let unanswered = cursor.in_flight.iter().filter(|(end, _)| Some(*end) > peer.ack.map(|ack| ack.end));
        if throttled && unanswered.map(|(_, weight)| weight).sum::<usize>() >= THROTTLED_WINDOW {
            return None;
        }
        let eager = cursor.overdue || peer.ack.is_some_and(|ack| ack.has_readers);
        let outdated =
            |told: Progress| told.log_start < context.earliest || (eager && told.high_watermark < high_watermark);
        (cursor.next < context.end || cursor.told.is_none_or(outdated)).then_some(Progress {
            from: cursor.next,
            high_watermark,
            log_start: context.earliest,
            epoch_start: self.epoch_start,
            deletion: context.epochs.deletion(),
            throttled,
        })
    }

    pub fn sent(&mut self, follower: BrokerId, response: Response, next: Offset, weight: usize) {
        let Some(Peer { stream: Some(stream), ack, .. }) = self.peer_mut(follower) else { return };
        match (response, &mut stream.state) {
            (Response::Progress(progress), StreamState::Sending(cursor)) => {
                if next > cursor.next {
                    cursor.in_flight.retain(|(end, _)| Some(*end) > ack.map(|ack| ack.end));
                    cursor.in_flight.extend(progress.throttled.then_some((next, weight.max(1))));
                    cursor.next = next;
                }
                cursor.told = Some(progress);
                cursor.overdue = false;
            }
            _ => stream.state = StreamState::Ended,
        }
    }
}

fn restart(context: Context<'_>) -> Response {
    Response::Restart(context.start, context.epochs.epoch_below(context.start))
}

/// Why a log that ends at `end`, in `last_epoch`, cannot simply be continued from this one.
fn objection(context: Context<'_>, end: Offset, last_epoch: Option<LeaderEpoch>) -> Option<Response> {
    if let Some(last_epoch) = last_epoch {
        // A log that began again cannot vouch for records of an epoch older than any that it knows.
        if context.start > Offset(0) && context.epochs.starts().first().is_none_or(|oldest| oldest.epoch > last_epoch) {
            return Some(restart(context));
        }
        let ours = context.epochs.end_of(last_epoch, context.end);
        if ours.epoch < last_epoch || ours.offset < end {
            return Some(Response::Diverged(ours));
        }
    }
    (end < context.start || end > context.end).then_some(restart(context))
}
