//! Idempotent and transactional producers, whose requests and answers get lost and overtake each other.

use std::collections::VecDeque;

use bytes::Bytes;
use paceline_log::{LogError, Refusal, Staged};
use paceline_protocol::{LeaderEpoch, Moment, Offset};
use paceline_records::{Builder, Header, Marker};
use paceline_replica::{Admission, CommitStatus};

use super::history::History;
use super::host::Process;
use super::{Env, Result, Violation, require};

const MAX_IN_FLIGHT: usize = 5;
const PRODUCERS_AT_ONCE: i64 = 4;

struct Request {
    batch: (Bytes, Header),
    made_at: Moment,
    /// The lowest offset that any leader has given it.
    first_written_at: Option<Offset>,
    /// Where it waits for its commit.
    waits_at: Option<(LeaderEpoch, Offset)>,
    is_answered: bool,
}

/// Odd IDs are transactional, and stand for their coordinators too.
pub struct Producer {
    id: i64,
    next_sequence: i32,
    in_transaction: bool,
    /// It has had an error that clients do not retry. It ends its transaction, and a new producer takes its place.
    is_refused: bool,
    /// It is cut off until then.
    silent_until: Moment,
    requests: VecDeque<Request>,
}

impl Producer {
    pub fn new(id: i64) -> Producer {
        Producer {
            id,
            next_sequence: 0,
            in_transaction: false,
            is_refused: false,
            silent_until: Moment(0),
            requests: VecDeque::new(),
        }
    }

    pub fn is_done(&self) -> bool {
        self.requests.is_empty() && !self.in_transaction
    }

    /// The lowest offset of a batch that it may send again.
    pub fn unanswered_from(&self) -> Option<Offset> {
        self.requests.iter().filter_map(|request| request.first_written_at).min()
    }

    /// When it made the oldest batch that it may send again.
    pub fn retries_since(&self) -> Option<Moment> {
        self.requests.front().map(|request| request.made_at)
    }

    pub fn step(
        &mut self,
        env: &mut Env,
        leader: Option<&mut Process>,
        history: &mut History,
        healing: bool,
    ) -> Result {
        if self.requests.len() > 2 && !self.in_transaction && !healing && env.one_in(60) {
            self.silent_until = Moment(env.now.0 + env.rng.u64(..1500));
            self.requests.iter_mut().for_each(|request| request.waits_at = None);
        }
        let Some(leader) = leader.filter(|_| env.now >= self.silent_until) else { return Ok(()) };
        for request in &mut self.requests {
            let status = request.waits_at.map(|(epoch, end)| leader.replica.commit_status(epoch, end));
            if let Some((_, end)) = request.waits_at.take_if(|_| status != Some(CommitStatus::Pending))
                && status == Some(CommitStatus::Committed)
                && !env.one_in(5)
            {
                history.check_acknowledged(&request.batch.1, Some(end))?;
                request.is_answered = true;
            }
        }
        while self.requests.pop_front_if(|request| request.is_answered).is_some() {}
        self.prepare(env, healing);
        if env.rng.bool() { self.send(env, leader, history, healing) } else { Ok(()) }
    }

    fn prepare(&mut self, env: &mut Env, healing: bool) {
        let is_ending = self.requests.front().is_some_and(|request| request.batch.1.is_control());
        let batch = if self.in_transaction && self.requests.is_empty() && (healing || self.is_refused || env.rng.bool())
        {
            self.in_transaction = false;
            Marker { commit: !env.one_in(3), coordinator_epoch: 0 }.batch(self.id, 0, 0)
        } else if self.is_done() && (self.is_refused || env.one_in(30)) {
            return *self = Producer::new(self.id + PRODUCERS_AT_ONCE);
        } else if !healing && !is_ending && self.requests.len() < MAX_IN_FLIGHT && env.one_in(4) {
            self.next_batch(env)
        } else {
            return;
        };
        self.requests.push_back(Request {
            batch,
            made_at: env.now,
            first_written_at: None,
            waits_at: None,
            is_answered: false,
        });
    }

    fn next_batch(&mut self, env: &mut Env) -> (Bytes, Header) {
        self.in_transaction = self.id % 2 == 1;
        let builder = Builder::new().producer(self.id, 0, self.next_sequence);
        let mut builder = if self.in_transaction { builder.transactional() } else { builder };
        for _ in 0..env.rng.u8(1..6) {
            let value = format!("{}:{}", self.id, self.next_sequence);
            builder.push(
                env.timestamp(env.now),
                Some(&[env.rng.u8(..env.keys)]),
                Some(value.as_bytes()).filter(|_| !env.one_in(3)),
            );
            self.next_sequence += 1;
        }
        builder.finish()
    }

    fn send(&mut self, env: &mut Env, leader: &mut Process, history: &mut History, healing: bool) -> Result {
        let log = &mut leader.log;
        // A log that may have forgotten the producer takes any sequence from it.
        let is_whole = log.start() == Offset(0) && log.compacted_to() == Offset(0) && !history.may_be_forgotten;
        let knows_order = is_whole || log.producers().any(|known| known.id == self.id && known.last_sequence >= 0);
        let lost = usize::from(knows_order && !healing && env.one_in(4));
        let mut unsent = self.requests.iter_mut().filter(|request| request.waits_at.is_none() && !request.is_answered);
        let (Some(request), Admission::Append { epoch, .. }) = (unsent.nth(lost), leader.replica.admit(true)) else {
            return Ok(());
        };
        let (batch, header) = request.batch.clone();
        match log.stage(batch.clone(), header, epoch) {
            Ok(staged @ (Staged::Appended { base, last } | Staged::Duplicate { base, last })) => {
                env.say(|| {
                    format!("broker {}: {}/{} is {staged:?}", leader.broker, header.producer_id, header.base_sequence)
                });
                match staged {
                    Staged::Appended { .. } => {
                        history.note_written(Header { base_offset: base, leader_epoch: epoch, ..header }, &batch)?
                    }
                    Staged::Duplicate { .. } => env.tally.add("retries recognized", 1),
                }
                request.first_written_at = Some(request.first_written_at.map_or(base, |first| first.min(base)));
                match log.write_staged() {
                    Err(LogError::Full(_)) => env.tally.add("writes that met a full disk", 1),
                    written => request.waits_at = written.map(|()| Some((epoch, last.next())))?,
                }
            }
            Err(refusal) if log.awaits_earlier_batch(&header, refusal, false, env.now) => {
                env.tally.add("batches overtaken", 1)
            }
            Err(Refusal::Duplicate { .. }) => {
                env.note(leader.broker, "retries of batches that compaction has removed");
                history.check_acknowledged(&header, None)?;
                request.is_answered = true;
            }
            // The limit of a copy of a compacted log: it cannot tell that from a batch that was overtaken.
            Err(Refusal::OutOfOrder { found, expected, .. }) if found < expected && log.compacted_to() > Offset(0) => {
                let written_at = request.first_written_at.filter(|&offset| offset < log.compacted_to());
                require(written_at.is_some(), "sequences", || format!("{}/{found} is refused as too old", self.id))?;
                history.check_acknowledged(&header, None)?;
                env.note(leader.broker, "retries that came too late to be recognized");
                request.is_answered = true;
            }
            Err(Refusal::TooManyProducers) if env.evicts_producers && !header.is_control() => {
                env.note(leader.broker, "batches of evicted producers refused");
                self.is_refused = true;
                self.requests.clear();
            }
            Err(refusal) => return Err(Violation("sequences", refusal.to_string())),
        }
        leader.log_changed(env)
    }
}
