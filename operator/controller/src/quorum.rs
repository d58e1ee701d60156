//! Committing with the voters: when, and when that is enough.
//!
//! | A decision is committed once | If |
//! |---|---|
//! | The store has it | There is no standby |
//! | The store and half of the voters have it | A standby could take over without reading the store |
//! | A majority of the voters have it | The store does not answer, and the decision only keeps partitions available |
//!
//! One that is given up keeps its position, since it may yet reach the store or a voter. The next is higher, and wins.

use std::sync::Arc;
use std::time::Duration;

use paceline_protocol::config::BrokerConfig;
use paceline_protocol::control::ToBroker;
use paceline_protocol::metadata::{Metadata, Version};
use paceline_protocol::quorum::{Proposal, Quorum, Vote, VoterId};
use paceline_protocol::{BrokerId, Moment};

use crate::commit::InFlight;
use crate::controller::Stage;
use crate::peer::Peer;
use crate::startup::YIELD_INTERVAL;
use crate::{Cause, Commit, Controller, Effect, Event};

/// How long a failover waits for the store, or for the voters, before it tries the other way.
const DEADLINE: Duration = Duration::from_millis(300);
/// How long a decision that needs the store is kept once a write has failed, and how long it may hold up a failover.
const FAILING_LIMIT: Duration = Duration::from_secs(1);
const URGENT_LIMIT: Duration = Duration::from_secs(2);
/// After the voters have failed to commit, a slow store gets this long.
const PATIENCE: Duration = Duration::from_secs(15);
pub(crate) const ASK_AGAIN: Duration = Duration::from_secs(1);

pub(crate) const STORE_IS_BEHIND: &str =
    "this needs the controller's store, which does not answer; on Kubernetes, the API server is down or slow";

impl Controller {
    pub(crate) fn committed_version(&self) -> Option<Version> {
        self.committed.as_ref().map(|committed| committed.version)
    }

    /// The voters that count are those of the committed state, which the store has had.
    fn quorum(&self) -> Option<&Quorum> {
        self.committed.as_ref().map(|committed| &committed.cluster.quorum)
    }

    /// Whether the store is not known to hold what is committed, and so takes no new decision.
    pub(crate) fn is_store_behind(&self) -> bool {
        let is_stored = self.outbox.in_flight.as_ref().is_some_and(|in_flight| in_flight.is_stored);
        !is_stored && self.store.holds != self.committed_version()
    }

    /// Whether nothing is to be decided that needs the store.
    pub(crate) fn is_store_unusable(&self) -> bool {
        self.is_store_behind() || self.outbox.in_flight.as_ref().is_some_and(|in_flight| in_flight.by_voters)
    }

    /// Whether asking brokers again would only pile up.
    pub(crate) fn is_commit_stuck(&self) -> bool {
        self.store.is_failing() && (self.outbox.is_committing() || self.draft.is_dirty()) && !self.may_turn_to_voters()
    }

    pub(crate) fn has_waited_for_store(&self, time: Duration) -> bool {
        self.store.waiting_since().is_some_and(|since| self.now.since(since) >= time)
    }

    pub(crate) fn may_turn_to_voters(&self) -> bool {
        (self.store.is_failing() || self.has_waited_for_store(DEADLINE))
            && self.now >= self.patient_until
            && self.stage == Stage::Active
            && self.is_trusted()
            && self.quorum().is_some_and(|quorum| quorum.is_majority(&self.promises()))
    }

    /// A controller that starts has shut out any standby by its promises.
    fn needs_voters_too(&self) -> bool {
        let standby = self.quorum().and_then(|quorum| quorum.standby);
        self.is_trusted() && standby.is_some_and(|standby| !self.offer.is_some_and(|offer| offer.withdraws(standby.id)))
    }

    pub(crate) fn is_committed(&self, in_flight: &InFlight) -> bool {
        let quorum = self.quorum();
        if in_flight.by_voters {
            return quorum.is_some_and(|quorum| quorum.is_majority(&in_flight.accepted_by));
        }
        in_flight.is_stored && (!self.needs_voters_too() || quorum.is_some_and(|it| it.is_half(&in_flight.accepted_by)))
    }

    /// Sends the commit in flight to the voters, if they are needed.
    pub(crate) fn propose(&mut self) {
        let Some((in_flight, committed)) = self.outbox.in_flight.as_ref().zip(self.committed.as_ref()) else { return };
        // A standby may adopt whatever a voter holds, so no voter gets before the store what needs the store.
        let may_be_sent = in_flight.is_stored || !in_flight.dirty.needs_store();
        if !(in_flight.by_voters || (may_be_sent && self.needs_voters_too())) {
            return;
        }
        let (version, mut whole, mut sends) = (in_flight.commit.version(), None, Vec::new());
        for broker in committed.cluster.quorum.members().filter(|broker| !in_flight.accepted_by.contains_key(broker)) {
            let session = self.peers.get_mut(&broker).and_then(|peer| peer.session.as_mut());
            let Some(session) = session.filter(|session| session.vote.is_some()) else { continue };
            let proposal = match &in_flight.commit {
                _ if session.proposed.is_some_and(|(sent, at)| sent == version && self.now.since(at) < ASK_AGAIN) => {
                    continue;
                }
                Commit::Delta(delta) if session.synced => Proposal::Delta(delta.clone()),
                // The whole state can be large, and the other voters may be enough.
                Commit::Delta(_) if self.now.since(in_flight.since) < DEADLINE / 3 => continue,
                commit => Proposal::Whole(whole.get_or_insert_with(|| result(committed, commit)).clone()),
            };
            session.proposed = Some((version, self.now));
            sends.push(Effect::Send(broker, ToBroker::Propose(proposal)));
        }
        sends.into_iter().for_each(|send| self.outbox.push(send));
    }

    pub(crate) fn handle_vote(&mut self, broker: BrokerId, vote: Vote) {
        let Some(Peer { session: Some(session), promised, .. }) = self.peers.get_mut(&broker) else { return };
        (session.vote, *promised) = (Some(vote), Some(vote.promised));
        let accepts = |it: &&mut InFlight| it.commit.version() == vote.newest && vote.voter != VoterId::UNSAVED;
        if let Some(in_flight) = self.outbox.in_flight.as_mut().filter(accepts) {
            in_flight.accepted_by.insert(broker, vote.voter);
        }
        self.is_superseded |= self.stage == Stage::Active && vote.promised > self.draft.epoch();
        self.try_to_start();
    }

    /// Looks for another way, if the commit in flight or the next is stuck.
    pub(crate) fn review_commit(&mut self) {
        let (in_flight, draft) = (self.outbox.in_flight.as_ref(), self.draft.dirty());
        let waited = in_flight.map_or(Duration::ZERO, |in_flight| self.now.since(in_flight.since));
        let needs_store = draft.needs_store() || in_flight.is_some_and(|it| it.dirty.needs_store());
        let is_urgent = draft.is_urgent || in_flight.is_some_and(|it| it.dirty.is_urgent);
        let is_hopeless = (self.store.is_failing() && self.has_waited_for_store(FAILING_LIMIT))
            || (is_urgent && self.has_waited_for_store(URGENT_LIMIT));
        let is_store_free = !self.is_store_behind() && !self.store.is_writing();
        match in_flight {
            // A new controller shuts the standby out, or lets a person waive the voters.
            Some(in_flight) if in_flight.is_stored && waited > self.config.session_timeout * 2 => {
                self.outbox.push(Effect::Event(Event::VotersMissing));
                self.depose();
            }
            Some(in_flight) if in_flight.is_stored => {}
            Some(in_flight) if in_flight.by_voters && !self.is_trusted() && waited > YIELD_INTERVAL => self.depose(),
            Some(in_flight) if in_flight.by_voters && waited >= DEADLINE && is_store_free => {
                self.patient_until = self.now + PATIENCE;
                self.take_commit_back();
            }
            Some(in_flight) if in_flight.by_voters => {}
            _ if !self.may_turn_to_voters() => {}
            Some(_) if !needs_store => self.take_commit_back(),
            _ if needs_store && is_hopeless => self.go_back_to_committed(),
            _ => {}
        }
    }

    /// When that may next find something.
    pub(crate) fn commit_deadline(&self) -> Option<Moment> {
        let began = self.outbox.in_flight.as_ref().map(|in_flight| in_flight.since + DEADLINE / 3);
        let times = [self.store.retry_at(), self.store.waiting_since().map(|since| since + DEADLINE), began];
        times.into_iter().flatten().filter(|time| *time > self.now).min()
    }

    fn go_back_to_committed(&mut self) {
        let Some(committed) = self.committed.clone() else { return };
        self.drop_uncommitted(STORE_IS_BEHIND);
        self.draft.reset(Metadata::clone(&committed));
        self.config = BrokerConfig::for_cluster(&committed);
        self.store.holds = None;
        self.log_end_queries.clear();
        self.handoffs.clear();
        self.reconsider();
        self.note_store_progress();
    }

    /// Says when the store falls behind, and takes up what has waited once it has caught up.
    pub(crate) fn note_store_progress(&mut self) {
        if let Some(held) = self.store.holds.filter(|held| Some(*held) == self.committed_version()) {
            self.store.last_held = held;
        }
        let is_behind = self.is_store_unusable();
        if std::mem::replace(&mut self.was_store_behind, is_behind) == is_behind {
            return;
        }
        self.outbox.push(Effect::Event(if is_behind { Event::StoreBehind } else { Event::StoreCaughtUp }));
        if !is_behind && self.stage == Stage::Active {
            self.end_ready_moves();
            self.reconsider();
        }
    }

    /// A move whose replicas caught up while the store was behind has had to wait.
    pub(crate) fn end_ready_moves(&mut self) {
        self.draft.moving().clone().into_iter().for_each(|id| self.revise(id, Cause::Move, |_| {}));
    }
}

fn result(committed: &Metadata, commit: &Commit) -> Arc<Metadata> {
    match commit {
        Commit::Whole(metadata) | Commit::CatchUp { metadata, .. } => metadata.clone(),
        Commit::Delta(delta) => {
            let mut next = committed.clone();
            paceline_protocol::invariant!(next.apply(delta).is_ok(), "each commit follows the one before", delta.from);
            Arc::new(next)
        }
    }
}
