//! The way from a decision to those who hear of it: one commit at a time, and nothing said before it.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use paceline_protocol::admin::{Answer, Reason};
use paceline_protocol::control::ToBroker;
use paceline_protocol::delta::Delta;
use paceline_protocol::metadata::Version;
use paceline_protocol::{BrokerId, Moment, invariant};

use crate::admin::Asker;
use crate::controller::Stage;
use crate::peer::SessionId;
use crate::{Commit, CommitResult, Controller, Effect, Event};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(1);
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

#[derive(Debug)]
struct InFlight {
    commit: Commit,
    held: Vec<Held>,
    retry_at: Option<Moment>,
    pause: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    ready: VecDeque<Effect>,
    gathered: Vec<Held>,
    in_flight: Option<InFlight>,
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

    /// Whether the store has failed to answer, so that asking brokers again would only pile up.
    pub fn is_retrying(&self) -> bool {
        self.in_flight.as_ref().is_some_and(|in_flight| in_flight.pause > FIRST_RETRY)
    }

    pub fn retry_at(&self) -> Option<Moment> {
        self.in_flight.as_ref()?.retry_at
    }

    pub fn retry(&mut self, now: Moment) {
        if let Some(in_flight) = &mut self.in_flight
            && in_flight.retry_at.take_if(|at| *at <= now).is_some()
        {
            self.ready.push_back(Effect::Commit(in_flight.commit.clone()));
        }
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
        if self.outbox.ready.is_empty() && !self.outbox.is_committing() && self.stage.may_write() {
            let held = mem::take(&mut self.outbox.gathered);
            if self.draft.is_dirty() {
                let commit = self.draft.take_commit();
                if let Commit::Delta(delta) = &commit {
                    let stored = self.committed.as_ref().map(|committed| committed.version);
                    invariant!(stored == Some(delta.from), "each commit follows the one before", stored, delta.from);
                }
                self.outbox.push(Effect::Commit(commit.clone()));
                self.outbox.in_flight = Some(InFlight { commit, held, retry_at: None, pause: FIRST_RETRY });
            } else {
                self.release(held);
            }
        }
        self.outbox.ready.pop_front()
    }

    /// Reports how the last [`Effect::Commit`] ended.
    pub fn handle_commit(&mut self, result: CommitResult, now: Moment) {
        self.advance(now);
        let Some(mut in_flight) = self.outbox.in_flight.take() else { return };
        match result {
            CommitResult::Committed => {
                self.publish(in_flight.commit);
                self.release(in_flight.held);
                self.greet();
                self.try_to_start();
            }
            // Deciding anything else first could build on a state that the store has left behind.
            CommitResult::Unknown => {
                in_flight.retry_at = Some(now + in_flight.pause);
                in_flight.pause = (in_flight.pause * 2).min(LAST_RETRY);
                self.outbox.in_flight = Some(in_flight);
            }
            CommitResult::Conflict => self.depose(in_flight.held),
        }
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
            Commit::Whole(metadata) => {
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

    fn depose(&mut self, held: Vec<Held>) {
        self.stage = Stage::Deposed;
        let held = held.into_iter().chain(mem::take(&mut self.outbox.gathered));
        let askers = held.filter_map(|held| if let Held::Answer(asker, _) = held { Some(asker) } else { None });
        for asker in askers.chain(mem::take(&mut self.elections).into_iter().map(|election| election.asker)) {
            self.answer_now(asker, Err(Reason::Unavailable.because("another controller has taken over")));
        }
        self.drop_all_sessions();
    }
}
