//! A transactional producer, which has one request under way at a time.

use paceline_coordinator::Producer;
use paceline_coordinator::transactions::Transactions;
use paceline_protocol::Moment;
use paceline_wire::ErrorCode;

use super::checkers::{self, History, Transaction, Violation};
use super::coordinator::{Coordinators, name};
use super::partition::Partition;
use super::{Env, Message, PARTITIONS, Write};

const TIMEOUT_MS: i32 = 1000;
const RETRY_MS: u64 = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Init,
    Begin,
    Add(usize),
    Write(usize),
    End { commit: bool },
}

pub struct Client {
    index: usize,
    /// It gets a new epoch with every transaction, and leaves it to brokers to add partitions.
    is_newer: bool,
    id_number: u32,
    producer: Producer,
    sequences: [usize; PARTITIONS],
    added: [bool; PARTITIONS],
    transaction: usize,
    step: Step,
    request: u64,
    /// It has given up on a write, which may still arrive.
    needs_epoch: bool,
    next_attempt: Moment,
}

pub fn transactional_id(client: usize, number: u32) -> String {
    format!("job-{client}-{number}")
}

impl Client {
    pub fn new(index: usize, is_newer: bool) -> Self {
        Self {
            index,
            is_newer,
            id_number: 0,
            producer: Producer { id: -1, epoch: -1 },
            sequences: [0; PARTITIONS],
            added: [false; PARTITIONS],
            transaction: 0,
            step: Step::Init,
            request: 0,
            needs_epoch: false,
            next_attempt: Moment(0),
        }
    }

    fn go(&mut self, env: &Env, step: Step) {
        (self.step, self.request, self.next_attempt) = (step, self.request + 1, env.now);
    }

    /// It goes on, is restarted, or is gone for good.
    pub fn handle_power_cut(&mut self, env: &mut Env) {
        if env.one_in(3) {
            self.go(env, Step::Init);
        }
        if env.one_in(3) {
            self.next_attempt = Moment(u64::MAX);
        }
    }

    pub fn step(
        &mut self,
        env: &mut Env,
        coordinators: &mut Coordinators,
        partitions: &[Partition],
        history: &mut History,
    ) -> Result<(), Violation> {
        if env.now < self.next_attempt {
            return Ok(());
        }
        if self.step == Step::Begin {
            (self.transaction, self.added) = (history.transactions.len(), [false; PARTITIONS]);
            history.transactions.push(Transaction::new(self.index, self.producer.id));
            self.write_more(env);
        }
        self.next_attempt = Moment(env.now.0 + RETRY_MS);
        let Self { index: client, request, producer, transaction, is_newer, id_number, step, .. } = *self;
        if let Step::Write(partition) = step {
            let sequence = self.sequences[partition];
            let write = Write { client, id_number, request, producer, sequence, transaction, adds_partition: is_newer };
            let epoch = partitions[partition].log.believed_epoch(env);
            env.send(Message::Produce((partition, epoch), write));
            if env.fault(25) {
                self.needs_epoch = !is_newer;
                self.go(env, Step::End { commit: false });
            }
            return Ok(());
        }
        let (id, now) = (transactional_id(client, id_number), env.now());
        let (mut is_accepted, mut checked) = (false, Ok(()));
        let handle = |machine: &mut Transactions| {
            let result = match step {
                Step::Add(partition) => machine.handle_add(&id, producer, &[name(partition)], now).map(|()| producer),
                Step::End { commit } => machine.handle_end(&id, producer, commit, is_newer, now),
                _ => machine.handle_init(&id, TIMEOUT_MS, None, now),
            };
            is_accepted = result.is_ok();
            if result == Err(ErrorCode::POLICY_VIOLATION) {
                checked = checkers::eviction(machine);
            }
            Message::Answer { client, request, result }
        };
        let end = coordinators.request(env, handle);
        env.note("requests", (client, transaction, producer, step, end, is_accepted));
        if let Some(end) = end.filter(|_| is_accepted && step != Step::Init) {
            let commit = if let Step::End { commit } = step { Some(commit) } else { None };
            history.transactions[transaction].handle_accepted(end, commit);
        }
        checked
    }

    fn write_more(&mut self, env: &mut Env) {
        let partition = env.rng.usize(..PARTITIONS);
        self.go(
            env,
            if self.is_newer || self.added[partition] { Step::Write(partition) } else { Step::Add(partition) },
        );
    }

    pub fn handle_answer(
        &mut self,
        env: &mut Env,
        request: u64,
        result: Result<Producer, ErrorCode>,
        history: &mut History,
    ) {
        if request != self.request {
            return;
        }
        let producer = match result {
            Ok(producer) => producer,
            Err(
                ErrorCode::NOT_ENOUGH_REPLICAS
                | ErrorCode::CONCURRENT_TRANSACTIONS
                | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
            ) => {
                self.next_attempt = self.next_attempt.min(Moment(env.now.0 + 10));
                return;
            }
            Err(ErrorCode::UNKNOWN_PRODUCER_ID) => {
                env.note("commits refused after a lost tail", self.transaction);
                self.needs_epoch = !self.is_newer;
                return self.go(env, Step::End { commit: false });
            }
            Err(_) => return self.go(env, Step::Init),
        };
        if std::mem::replace(&mut self.producer, producer) != producer || self.step == Step::Init {
            self.sequences = [0; PARTITIONS];
        }
        match self.step {
            Step::Init | Step::Begin => self.go(env, Step::Begin),
            Step::Add(partition) => {
                self.added[partition] = true;
                self.go(env, Step::Write(partition));
            }
            Step::Write(partition) => {
                history.transactions[self.transaction].writes.push((partition, self.sequences[partition]));
                self.sequences[partition] += 1;
                let commit = !env.one_in(3);
                if env.rng.bool() { self.write_more(env) } else { self.go(env, Step::End { commit }) }
            }
            Step::End { commit } => {
                history.transactions[self.transaction].is_acknowledged = commit;
                let takes_new_id = self.index == 0 && env.one_in(3);
                self.id_number += u32::from(takes_new_id);
                let starts_over = std::mem::take(&mut self.needs_epoch) || takes_new_id;
                self.go(env, if starts_over { Step::Init } else { Step::Begin });
            }
        }
    }
}
