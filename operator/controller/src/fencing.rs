//! Deciding that a broker is gone.

use paceline_protocol::metadata::BrokerState;
use paceline_protocol::{BrokerId, Moment};

use crate::controller::Stage;
use crate::partition::Roles;
use crate::{Cause, Controller, Effect, Event};

impl Controller {
    /// Nothing listens at the broker's address. After a session with it has ended, that proves its process dead.
    pub fn handle_connection_refused(&mut self, broker: BrokerId, now: Moment) {
        self.advance(now);
        let peer = self.peers.entry(broker).or_default();
        if peer.session.is_some() {
            return;
        }
        (peer.refusing, peer.recovery) = (true, None);
        if self.stage == Stage::Active && peer.heard.is_some() {
            self.fence(&[broker], Cause::ConnectionRefused);
        }
        self.try_to_start();
    }

    pub(crate) fn expire_sessions(&mut self) {
        let timeout = self.config.session_timeout;
        let (mut expired, mut unreachable, mut next_expiry) = (Vec::new(), 0, self.now + timeout);
        for (id, _) in self.draft.brokers.iter().filter(|(_, broker)| broker.state != BrokerState::Fenced) {
            let peer = self.peers.get(id);
            let heard = peer.and_then(|peer| peer.heard);
            let expiry = heard.map_or(self.grace_until, |heard| self.grace_until.max(heard + timeout));
            if expiry <= self.now {
                expired.push(*id);
            } else {
                next_expiry = next_expiry.min(expiry);
            }
            let answers = peer.is_some_and(|peer| peer.refusing || peer.refusal.is_some());
            unreachable += usize::from(!answers && heard.is_none_or(|heard| self.now.since(heard) > timeout / 2));
        }
        self.tick_by(next_expiry);
        let isolated = unreachable * 2 > self.draft.brokers.len();
        self.yielded &= isolated;
        if isolated && !expired.is_empty() && !self.yielded {
            self.yielded = true;
            self.grace_until = self.now + timeout;
            return self.outbox.push(Effect::Yield);
        }
        for broker in &expired {
            if self.peers.get(broker).is_some_and(|peer| peer.admitted().is_some()) {
                self.drop_session(*broker);
            }
        }
        self.fence(&expired, Cause::SessionExpired);
    }

    /// A connection can die without a sign, and one that never brings a registration has no other deadline.
    pub(crate) fn drop_silent_sessions(&mut self) {
        let sessions = self.peers.values().filter_map(|peer| peer.session.as_ref());
        // A standby that waits too long for the answer of a dead connection gives up its only epoch.
        let is_in_haste = self.stage == Stage::Verifying && self.reservation.is_some();
        let silent = sessions.filter(|session| {
            let sessions = if session.registration.is_some() && !is_in_haste { 10 } else { 2 };
            let patience = self.config.session_timeout * sessions;
            !session.admitted && self.now >= self.grace_until.max(session.last_message + patience)
        });
        for broker in Vec::from_iter(silent.map(|session| session.id.broker)) {
            self.drop_session(broker);
        }
    }

    /// Fences brokers together, so that none of them is elected in another's place.
    pub(crate) fn fence(&mut self, brokers: &[BrokerId], cause: Cause) {
        let mut fenced = Vec::new();
        let mut began = self.now;
        for &broker in brokers {
            let state = self.draft.brokers.get(&broker).map(|known| known.state);
            let peer = self.peers.entry(broker).or_default();
            let cause = match state {
                None | Some(BrokerState::Fenced) => continue,
                Some(BrokerState::Stopping) => Cause::Stopping,
                Some(BrokerState::Active) => {
                    peer.record_failure(self.now);
                    cause
                }
            };
            began = peer.heard.map_or(began, |heard| heard.min(began));
            peer.heartbeat.silent_leaders.clear();
            self.draft.edit_broker(broker, |known| known.state = BrokerState::Fenced);
            self.note(Event::BrokerFenced { broker, cause });
            fenced.push(broker);
        }
        if fenced.is_empty() {
            return;
        }
        self.reconsider();
        self.draft.set_urgent(true);
        for id in self.draft.select(|partition| partition.isr.iter().any(|member| fenced.contains(member))) {
            let Some(mut decision) = self.decision(id, cause) else { continue };
            fenced.iter().for_each(|broker| decision.next.leave_isr(*broker));
            decision.began = began;
            self.decide(decision);
        }
    }
}
