//! Which ISR the leader asks the controller for. One request is in flight at a time.

use std::time::Duration;

use paceline_protocol::control::IsrRequest;
use paceline_protocol::metadata::Brokers;
use paceline_protocol::{BrokerEpoch, BrokerId, Moment, Offset};
use smallvec::SmallVec;

use super::Leader;
use crate::peer::Peer;
use crate::{Context, Effect, Settings};

const REPEAT_EVERY: Duration = Duration::from_millis(500);
const QUIET_AFTER_REFUSAL: Duration = Duration::from_millis(250);

type Members = SmallVec<[(BrokerId, Option<BrokerEpoch>); 4]>;

/// A request that may have been committed. Only a newer partition epoch tells.
#[derive(Debug)]
pub(super) struct Pending {
    request: Box<IsrRequest>,
    sent_at: Moment,
}

impl Pending {
    fn includes(&self, broker: BrokerId) -> bool {
        self.request.isr.iter().any(|(member, _)| *member == broker)
    }
}

impl Leader {
    /// A pending addition counts already, and a pending removal still does.
    pub(super) fn may_be_in_isr(&self, peer: &Peer) -> bool {
        self.isr.contains(&peer.broker) || self.pending.as_ref().is_some_and(|pending| pending.includes(peer.broker))
    }

    pub(super) fn settle_pending(&mut self, now: Moment, new_isr: &Brokers) {
        if self.pending.take().is_some() && *new_isr == self.isr {
            self.quiet_until = Some(now + QUIET_AFTER_REFUSAL);
        }
        self.handoff.refused(now);
    }

    pub(super) fn repeat_pending(&mut self, now: Moment, effects: &mut Vec<Effect>) {
        if let Some(pending) = self.pending.as_mut().filter(|pending| now.since(pending.sent_at) >= REPEAT_EVERY) {
            pending.sent_at = now;
            effects.push(Effect::ChangeIsr((*pending.request).clone()));
        }
    }

    /// Commits stop waiting for a follower that has joined, cannot join, or is taking too long.
    pub(super) fn review_joiners(&mut self, now: Moment, settings: &Settings) {
        for peer in &mut self.peers {
            let Some(since) = peer.joining_since else { continue };
            let hopeless = peer.admissible_epoch().is_none() || now.since(since) >= settings.max_stall;
            if hopeless || self.isr.contains(&peer.broker) {
                peer.joining_since = None;
            }
        }
    }

    pub(super) fn propose(
        &mut self,
        context: Context<'_>,
        settings: &Settings,
        high_watermark: Offset,
        effects: &mut Vec<Effect>,
    ) {
        self.quiet_until.take_if(|until| context.now >= *until);
        if self.pending.is_some() {
            return;
        }
        let successor = self.handoff.candidate(context.now, high_watermark >= context.end).filter(|successor| {
            self.isr.contains(successor) && self.peer(*successor).and_then(Peer::position) >= Some(context.end)
        });
        let isr = if successor.is_some() {
            self.handoff.requested();
            Some(self.members_but(|_| false))
        } else if self.quiet_until.is_none() {
            self.expanded(context, settings, high_watermark).or_else(|| self.shrunk(context.now, settings))
        } else {
            None
        };
        let Some(isr) = isr else { return };
        let request = IsrRequest {
            partition: self.partition,
            leader_epoch: self.epoch,
            partition_epoch: self.partition_epoch,
            isr,
            successor,
        };
        self.check_request(context, high_watermark, &request);
        effects.push(Effect::ChangeIsr(request.clone()));
        self.pending = Some(Pending { request: Box::new(request), sent_at: context.now });
    }

    fn members_but(&self, dropped: impl Fn(&Peer) -> bool) -> Members {
        let kept = self.isr.iter().filter(|member| !self.peer(**member).is_some_and(&dropped));
        kept.map(|member| (*member, None)).collect()
    }

    fn expanded(&self, context: Context<'_>, settings: &Settings, high_watermark: Offset) -> Option<Members> {
        let mut joiners = self
            .peers
            .iter()
            .filter(|peer| !self.isr.contains(&peer.broker) && self.may_join(peer, context, settings, high_watermark))
            .filter_map(|peer| Some((peer.broker, Some(peer.admissible_epoch()?))))
            .peekable();
        joiners.peek()?;
        Some(self.members_but(|_| false).into_iter().chain(joiners).collect())
    }

    /// A follower may join only once it holds everything that any earlier leader committed, which a new leader's
    /// high watermark alone does not show, and has let go of what was deleted.
    fn may_join(&self, peer: &Peer, context: Context<'_>, settings: &Settings, high_watermark: Offset) -> bool {
        peer.position() >= Some(high_watermark.max(self.epoch_start))
            && peer.ack.is_some_and(|ack| ack.saved_start >= context.earliest)
            && !peer.is_lagging(context.now, settings)
            && !peer.is_stalled(context.now, settings)
    }

    /// Stalled followers go early, but only if that lets commits resume. If most seem stalled, the fault is more
    /// likely the leader's, and they must stay electable.
    fn shrunk(&self, now: Moment, settings: &Settings) -> Option<Members> {
        let lagging = |peer: &Peer| peer.is_lagging(now, settings);
        let failing = |peer: &Peer| lagging(peer) || peer.is_stalled(now, settings);
        if !self.peers.iter().any(|peer| failing(peer) && self.isr.contains(&peer.broker)) {
            return None;
        }
        let healthy = self.members_but(failing);
        let isr = if healthy.len() >= self.min_isr { healthy } else { self.members_but(lagging) };
        (isr.len() < self.isr.len()).then_some(isr)
    }
}
