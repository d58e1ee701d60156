//! The way from a decision to those who hear of it: one commit at a time, and nothing said before it.
//!
//! A decision is committed by the store, or while that does not answer, by the voters. See [`crate::quorum`].

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use paceline_protocol::admin::{Answer, Reason};
use paceline_protocol::control::ToBroker;
use paceline_protocol::delta::Delta;
use paceline_protocol::metadata::Version;
use paceline_protocol::quorum::Voters;
use paceline_protocol::{BrokerId, Moment, invariant};

use crate::admin::Asker;
use crate::controller::Stage;
use crate::draft::Dirty;
use crate::peer::SessionId;
use crate::{Commit, CommitResult, Controller, Effect, Event};

/// While the store is down, events past this many are dropped.
const MAX_HELD_EVENTS: usize = 500_000;
/// While the store is down, commands past this many are refused.
const MAX_HELD_ANSWERS: usize = 20_000;
/// Recent deltas are kept up to this many changes, to spare a broker that reconnects a whole snapshot.
const MAX_RECENT_CHANGES: usize = 4096;

/// Something to say once the state that it was decided in is committed.
#[derive(Debug)]
pub(crate) enum Held {
    /// Brings a session up to date from this version, or from nothing. From then on it gets every delta.
    Sync(SessionId, Option<Version>),
    Send(SessionId, ToBroker),
    Drop(SessionId),
    Answer(Asker, Answer),
    /// With the start of what it took, if it is an election.
    Event(Event, Option<Moment>),
}

/// A decision that is being committed.
#[derive(Debug)]
pub(crate) struct InFlight {
    pub commit: Commit,
    pub dirty: Dirty,
    held: Vec<Held>,
    /// It is not written to the store, and needs a majority of the voters.
    pub by_voters: bool,
    pub is_stored: bool,
    /// When it was formed, or when the store answered.
    pub since: Moment,
    pub accepted_by: Voters,
}

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    ready: VecDeque<Effect>,
    gathered: Vec<Held>,
    pub in_flight: Option<InFlight>,
    held_answers: usize,
    recent: VecDeque<Arc<Delta>>,
}

impl Outbox {
    /// For what depends on no decision.
    pub fn push(&mut self, effect: Effect) {
        self.ready.push_back(effect);
    }

    pub fn is_full(&self) -> bool {
        self.held_answers >= MAX_HELD_ANSWERS
    }

    pub fn is_committing(&self) -> bool {
        self.in_flight.is_some()
    }

    fn remember(&mut self, delta: Arc<Delta>) {
        self.recent.push_back(delta);
        let mut changes: usize = self.recent.iter().map(|delta| delta.changes.len()).sum();
        while changes > MAX_RECENT_CHANGES
            && let Some(oldest) = self.recent.pop_front()
        {
            changes -= oldest.changes.len();
        }
    }
}

impl Controller {
    /// The next thing to do. Feed every input that is waiting first, since this is where a commit is formed.
    pub fn poll_effect(&mut self) -> Option<Effect> {
        if self.outbox.ready.is_empty() && self.stage.may_write() {
            self.end_commit();
            self.review_commit();
        }
        if self.outbox.ready.is_empty() && self.stage.may_write() {
            self.begin_commit();
            self.write_to_store();
            self.propose();
        }
        self.outbox.ready.pop_front()
    }

    /// Reports how the last [`Effect::Commit`] ended.
    pub fn handle_commit(&mut self, result: CommitResult, now: Moment) {
        self.advance(now);
        if !self.store.is_writing() {
            return;
        }
        match result {
            // Only a new controller can take an epoch above the one that some voter has promised.
            CommitResult::Committed if self.is_superseded => self.depose(),
            CommitResult::Committed => {
                let written = self.store.succeed();
                self.patient_until = now;
                if let Some(in_flight) =
                    self.outbox.in_flight.as_mut().filter(|it| Some(it.commit.version()) == written)
                {
                    (in_flight.is_stored, in_flight.since) = (true, now);
                }
                self.end_commit();
                self.note_store_progress();
            }
            CommitResult::Unknown => {
                self.store.fail(now);
                self.patient_until = now;
            }
            CommitResult::Conflict => self.depose(),
        }
    }

    fn begin_commit(&mut self) {
        if self.outbox.is_committing() {
            return;
        }
        if !self.draft.is_dirty() {
            let held = mem::take(&mut self.outbox.gathered);
            return self.release(held);
        }
        let by_voters = self.is_store_behind();
        let is_first_of_standby = self.reservation.is_some() && !self.is_trusted();
        if by_voters && !is_first_of_standby && (self.draft.dirty().needs_store() || !self.may_turn_to_voters()) {
            return;
        }
        let unstored_since = by_voters.then_some(self.store.last_held);
        self.draft.edit_cluster(|cluster| cluster.quorum.unstored_since = unstored_since);
        let (commit, dirty) = self.draft.take_commit(self.committed_version().unwrap_or_default());
        let (held, accepted_by) = (mem::take(&mut self.outbox.gathered), Voters::new());
        self.outbox.in_flight =
            Some(InFlight { commit, dirty, held, by_voters, is_stored: false, since: self.now, accepted_by });
    }

    fn write_to_store(&mut self) {
        let commit = match (&self.outbox.in_flight, &self.committed) {
            _ if !self.store.may_begin(self.now) => return,
            (Some(in_flight), _) if !in_flight.by_voters && in_flight.is_stored => return,
            (Some(in_flight), _) if !in_flight.by_voters => in_flight.commit.clone(),
            (_, Some(committed)) if self.is_store_behind() && self.is_trusted() => {
                Commit::CatchUp { metadata: committed.clone(), is_first_write: !self.store.has_written }
            }
            _ => return,
        };
        self.store.begin(commit.version(), self.now);
        self.outbox.push(Effect::Commit(commit));
    }

    fn end_commit(&mut self) {
        let is_committed = self.outbox.in_flight.as_ref().is_some_and(|in_flight| self.is_committed(in_flight));
        let Some(in_flight) = self.outbox.in_flight.take_if(|_| is_committed) else { return };
        self.publish(in_flight.commit);
        self.note_store_progress();
        self.release(in_flight.held);
        self.greet();
        self.prepare();
        self.try_to_start();
    }

    /// Gives up the commit in flight, whose changes then go with the next. Its write may still land.
    pub(crate) fn take_commit_back(&mut self) {
        let Some(in_flight) = self.outbox.in_flight.take() else { return };
        self.store.holds.take_if(|_| !in_flight.by_voters);
        self.draft.take_back(in_flight.dirty);
        self.outbox.gathered.splice(..0, in_flight.held);
    }

    /// Gives up all that is not committed. Brokers register again, and so repeat whatever they had said.
    pub(crate) fn drop_uncommitted(&mut self, reason: &str) {
        let in_flight = self.outbox.in_flight.take().map(|in_flight| in_flight.held);
        let held = in_flight.into_iter().flatten().chain(mem::take(&mut self.outbox.gathered));
        let askers = held.filter_map(|held| if let Held::Answer(asker, _) = held { Some(asker) } else { None });
        for asker in askers.chain(mem::take(&mut self.elections).into_iter().map(|election| election.asker)) {
            self.answer_now(asker, Err(Reason::Unavailable.because(reason)));
        }
        self.outbox.held_answers = 0;
        self.drop_all_sessions();
    }

    pub(crate) fn hold(&mut self, held: Held) {
        match held {
            Held::Event(..) if self.outbox.gathered.len() >= MAX_HELD_EVENTS => return,
            Held::Answer(..) => self.outbox.held_answers += 1,
            _ => {}
        }
        match &mut self.outbox.in_flight {
            Some(in_flight) if !self.draft.is_dirty() && self.outbox.gathered.is_empty() => in_flight.held.push(held),
            _ => self.outbox.gathered.push(held),
        }
    }

    pub(crate) fn note(&mut self, event: Event) {
        self.hold(Held::Event(event, None));
    }

    /// Does nothing if the broker has no session that it is registered on.
    pub(crate) fn tell(&mut self, broker: BrokerId, message: ToBroker) {
        if let Some(session) = self.peers.get(&broker).and_then(|peer| peer.admitted()) {
            self.hold(Held::Send(session, message));
        }
    }

    /// For an answer that depends on no decision.
    pub(crate) fn answer_now(&mut self, asker: Asker, answer: Answer) {
        match asker {
            Asker::Driver(ticket) => self.outbox.push(Effect::Answer(ticket, answer)),
            Asker::Broker(session, request) => self.send_now(session, ToBroker::Answer { request, answer }),
        }
    }

    pub(crate) fn send_now(&mut self, session: SessionId, message: ToBroker) {
        if self.session(session).is_some() {
            self.outbox.push(Effect::Send(session.broker, message));
        }
    }

    fn publish(&mut self, commit: Commit) {
        let delta = match commit {
            Commit::Delta(delta) => delta,
            Commit::Whole(metadata) | Commit::CatchUp { metadata, .. } => {
                self.outbox.recent.clear();
                self.committed = Some(metadata);
                return;
            }
        };
        let applied = self.committed.as_mut().map(|committed| Arc::make_mut(committed).apply(&delta));
        invariant!(applied == Some(Ok(())), "brokers hear only of what is committed", applied);
        for (broker, peer) in &self.peers {
            if peer.session.as_ref().is_some_and(|session| session.synced) {
                self.outbox.push(Effect::Send(*broker, ToBroker::Delta(delta.clone())));
            }
        }
        self.outbox.remember(delta);
    }

    fn release(&mut self, held: Vec<Held>) {
        for held in held {
            match held {
                Held::Sync(session, from) => self.sync(session, from),
                Held::Send(session, message) => self.send_now(session, message),
                Held::Drop(session) if self.session(session).is_some() => self.drop_session(session.broker),
                Held::Drop(_) => {}
                Held::Answer(asker, answer) => {
                    self.outbox.held_answers -= 1;
                    self.answer_now(asker, answer);
                }
                Held::Event(mut event, began) => {
                    match (&mut event, began, &self.committed) {
                        (Event::Elected { took, .. }, Some(began), _) => *took = self.now.since(began),
                        (Event::Active { version }, _, Some(committed)) => *version = committed.version,
                        _ => {}
                    }
                    self.outbox.push(Effect::Event(event));
                }
            }
        }
    }

    fn sync(&mut self, id: SessionId, from: Option<Version>) {
        let Some(committed) = self.committed.clone() else { return };
        let Some(session) = self.session(id) else { return };
        session.synced = true;
        let recent = &self.outbox.recent;
        let messages = match recent.iter().position(|delta| Some(delta.from) == from) {
            Some(first) => recent.range(first..).cloned().map(ToBroker::Delta).collect(),
            None => vec![ToBroker::Snapshot(committed)],
        };
        self.outbox.ready.extend(messages.into_iter().map(|message| Effect::Send(id.broker, message)));
    }

    pub(crate) fn depose(&mut self) {
        self.stage = Stage::Deposed;
        self.drop_uncommitted("another controller has taken over");
    }
}
