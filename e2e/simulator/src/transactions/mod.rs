//! Transactions, on the production coordinator and the production fence of a partition's leader.
//!
//! The logs are models of what replication promises. Messages between brokers are delayed, dropped and repeated,
//! leaders are deposed and go on for a while, coordinators reload, and in some runs logs lose committed records. In
//! some the log start moves, and a new leader may know nothing of the producers below it.

mod checkers;
mod client;
mod coordinator;
mod log;
mod partition;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use paceline_coordinator::transactions::Check;
use paceline_coordinator::{Now, Producer};
use paceline_protocol::transactions::{OpenTransaction, Outcome, Position, Scope, Start, TransactionMarker};
use paceline_protocol::{LeaderEpoch, Moment};
use paceline_wire::ErrorCode;

use self::checkers::{History, Violation};
use self::client::Client;
use self::coordinator::Coordinators;
use self::partition::Partition;
use crate::{Failure, Tally};

const PARTITIONS: usize = 3;
const STEP_MS: u64 = 5;
const FAULTS_UNTIL_MS: u64 = 6000;
const CLIENTS_UNTIL_MS: u64 = 7000;
const END_MS: u64 = 10_000;

/// A partition's leader in one epoch.
type Leader = (usize, LeaderEpoch);

/// One record on its way to a log.
#[derive(Clone, Copy, Debug)]
struct Write {
    client: usize,
    id_number: u32,
    request: u64,
    producer: Producer,
    sequence: usize,
    transaction: usize,
    adds_partition: bool,
}

#[derive(Clone, Debug)]
enum Message {
    Produce(Leader, Write),
    Verify { from: Leader, write: Write, check: Check, is_from_old_release: bool },
    Verified(Leader, Write, Check, Result<Option<bool>, ErrorCode>),
    Mark { to: Leader, task: u64, marker: TransactionMarker, scope: Option<Scope> },
    Marked { task: u64, from: Leader, end: Option<Position> },
    Inquire { from: Leader, to: LeaderEpoch, open: OpenTransaction, abort: bool },
    Outcome(Leader, OpenTransaction, Outcome),
    Answer { client: usize, request: u64, result: Result<Producer, ErrorCode> },
}

/// The clock, the network and chance.
struct Env {
    rng: Rng,
    now: Moment,
    in_flight: BTreeMap<(Moment, u64), Message>,
    sent: u64,
    /// Whether log starts move in this run.
    deletes: bool,
    tally: Tally,
    trace: bool,
}

impl Env {
    fn now(&self) -> Now {
        Now { moment: self.now, unix_ms: self.now.0 as i64 }
    }

    fn is_faulty(&self) -> bool {
        self.now.0 < FAULTS_UNTIL_MS
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    fn fault(&mut self, odds: u32) -> bool {
        self.is_faulty() && self.one_in(odds)
    }

    fn send(&mut self, message: Message) {
        let copies = if self.fault(30) { 0 } else { 1 + usize::from(self.fault(8)) };
        for _ in 0..copies {
            let longest_ms = if self.fault(8) { 400 } else { 10 };
            self.sent += 1;
            self.in_flight.insert((Moment(self.now.0 + self.rng.u64(1..=longest_ms)), self.sent), message.clone());
        }
    }

    fn note(&mut self, name: &'static str, detail: impl std::fmt::Debug) {
        self.tally.add(name, 1);
        if self.trace {
            println!("{:>6} {name}: {detail:?}", self.now.0);
        }
    }
}

struct World {
    env: Env,
    coordinators: Coordinators,
    partitions: Vec<Partition>,
    clients: Vec<Client>,
    history: History,
    /// Whether power cuts take committed records from the coordinator's log, and from the partitions'.
    loses: (bool, bool),
}

impl World {
    fn new(seed: u64, trace: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let loses = (rng.u8(..3) == 0, rng.u8(..3) == 0);
        let has_old_release = loses == (false, false) && rng.bool();
        let clients = (0..3).map(|index| Client::new(index, rng.u8(..3) == 0)).collect();
        let partitions = (0..PARTITIONS).map(|index| Partition::new(index, has_old_release)).collect();
        let deletes = rng.bool();
        let env =
            Env { rng, now: Moment(0), in_flight: BTreeMap::new(), sent: 0, deletes, tally: Tally::default(), trace };
        Self { env, coordinators: Coordinators::new(), partitions, clients, history: History::default(), loses }
    }

    fn run(&mut self) -> Result<(), Violation> {
        while self.env.now.0 < END_MS {
            self.env.now.0 += STEP_MS;
            self.strike()?;
            while let Some(due) = self.env.in_flight.first_entry().filter(|first| first.key().0 <= self.env.now) {
                let message = due.remove();
                self.deliver(message);
            }
            let Self { env, coordinators, partitions, clients, history, .. } = self;
            coordinators.step(env, partitions);
            partitions.iter_mut().for_each(|partition| partition.step(env, coordinators.epoch()));
            history.review_reopened(coordinators, partitions);
            if env.now.0 < CLIENTS_UNTIL_MS {
                clients.iter_mut().try_for_each(|client| client.step(env, coordinators, partitions, history))?;
            }
        }
        self.history.excuse_adoptions(&self.partitions);
        checkers::uncommitted(&self.history, &self.partitions)?;
        checkers::progress(&self.coordinators, &self.partitions)?;
        checkers::commits(&self.history, &self.partitions, &mut self.env.tally)
    }

    fn deliver(&mut self, message: Message) {
        let env = &mut self.env;
        env.note("messages", &message);
        match &message {
            Message::Verify { write, .. } => self.history.handle_question(write),
            Message::Mark { marker, scope: Some(Scope { start: Start::Unknown, .. }), .. } if !marker.commit => {
                self.history.handle_abort_without_start(marker.producer_id);
            }
            _ => {}
        }
        match message {
            Message::Produce(to, _)
            | Message::Verified(to, ..)
            | Message::Mark { to, .. }
            | Message::Outcome(to, ..) => self.partitions[to.0].deliver(env, to.1, message),
            Message::Verify { .. } | Message::Marked { .. } | Message::Inquire { .. } => {
                self.coordinators.deliver(env, message);
            }
            Message::Answer { client, request, result } => {
                self.clients[client].handle_answer(env, request, result, &mut self.history);
            }
        }
    }

    fn strike(&mut self) -> Result<(), Violation> {
        let Self { env, coordinators, partitions, clients, history, loses } = self;
        if env.fault(150) {
            coordinators.elect(env);
        }
        if env.fault(150) {
            coordinators.reload(env);
        }
        for partition in partitions.iter_mut() {
            // A coordinator that loses the completion of a commit relies on the partition to remember the marker.
            let is_deleting = env.deletes && env.fault(40) && (!loses.0 || coordinators.sync_completions());
            if is_deleting {
                history.deleted.extend(partition.move_start(env));
            }
            if env.fault(if env.deletes { 60 } else { 200 }) || (is_deleting && env.rng.bool()) {
                // Elections in quick succession bring back records that the leader between them lacked.
                for _ in 0..env.rng.u8(1..3) {
                    partition.elect(env, coordinators.epoch());
                }
            }
        }
        if *loses != (false, false) && env.fault(250) {
            history.excuse_adoptions(partitions);
            checkers::uncommitted(history, partitions)?;
            env.in_flight.clear();
            if loses.0 && env.rng.bool() {
                history.handle_state_loss(coordinators.lose_tail(env));
            }
            for partition in partitions.iter_mut() {
                if loses.1 && env.rng.bool() {
                    history.handle_marker_loss(partition.lose_tail(env, coordinators.epoch()));
                } else {
                    partition.elect(env, coordinators.epoch());
                }
            }
            clients.iter_mut().for_each(|client| client.handle_power_cut(env));
        }
        Ok(())
    }
}

/// Runs one seed. With `trace`, it prints each message and fault.
pub fn run(seed: u64, trace: bool) -> Result<Tally, Failure> {
    let mut world = World::new(seed, trace);
    let panicked = |_| Err(("panic", "see the message above".into()));
    match catch_unwind(AssertUnwindSafe(|| world.run())).unwrap_or_else(panicked) {
        Ok(()) => Ok(world.env.tally),
        Err((checker, message)) => {
            Err(Failure { simulation: "transactions", seed, at: world.env.now, checker, message })
        }
    }
}
