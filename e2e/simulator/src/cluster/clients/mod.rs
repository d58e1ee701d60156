//! Kafka clients. They speak the wire protocol to the brokers, and tell the checkers what they were promised.

mod connection;
mod copied_offsets;
mod groups;
mod idempotent;
mod plain;
mod transactional;
mod whole;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::time::Duration;

use fastrand::Rng;
use paceline_broker::clock;
use paceline_protocol::{Offset, PartitionId};
use paceline_wire::Str;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::checkers::Note;
use super::env::{Env, Node};
use super::executor::Spawner;
use super::machine::START_UNIX_MS;
use super::socket::{Sent, Socket};

/// A partition, as a client names it.
#[derive(Clone, Debug)]
pub struct Target {
    pub id: PartitionId,
    pub name: Str,
}

/// All the clients of a run.
pub struct Clients {
    shared: Arc<Shared>,
    spawner: Spawner,
    rng: Rng,
    started: Instant,
}

struct Shared {
    sent: Sent,
    /// By broker.
    idle: Mutex<Vec<Vec<Socket>>>,
    notes: Mutex<Vec<Note>>,
    numbers: AtomicI32,
    /// The faults have ended, and each client stops after its next success.
    finishing: AtomicBool,
    running: AtomicUsize,
    /// The longest pause between two writes of one producer.
    pause_ms: u64,
}

/// One client.
struct Client {
    shared: Arc<Shared>,
    rng: Rng,
    /// The leaders and coordinators that it knows of, by partition or by key.
    leaders: std::collections::BTreeMap<(Str, i32), usize>,
    /// How many of its requests to coordinators got no answer.
    unanswered: u32,
}

impl Clients {
    pub fn new(env: &mut Env, sent: Sent) -> Self {
        let idle = Mutex::new((0..env.scenario.brokers).map(|_| Vec::new()).collect());
        let (notes, numbers, finishing, running) = Default::default();
        let shared = Shared { sent, idle, notes, numbers, finishing, running, pause_ms: 3 * env.scenario.write_gap_ms };
        Clients {
            shared: Arc::new(shared),
            spawner: env.executor.spawner.clone(),
            rng: env.rng.fork(),
            started: Instant::now(),
        }
    }

    /// Call it before any client's code.
    pub fn enter(&self) {
        clock::simulate(self.started, START_UNIX_MS);
    }

    pub fn take_notes(&self, env: &mut Env) {
        for note in self.shared.notes.lock().drain(..) {
            env.trace(format_args!("client: {note:?}"));
            env.notes.push(note);
        }
    }

    fn spawn<F: Future + Send + 'static>(&mut self, run: impl FnOnce(Client) -> F) {
        let task = run(Client {
            shared: self.shared.clone(),
            rng: self.rng.fork(),
            leaders: Default::default(),
            unanswered: 0,
        });
        let shared = self.shared.clone();
        shared.running.fetch_add(1, Relaxed);
        let counted = async move {
            task.await;
            shared.running.fetch_sub(1, Relaxed);
        };
        self.spawner.spawn(Node::Clients, Box::pin(counted));
    }

    /// Starts those that run until the end.
    pub fn start(&mut self, targets: &[Target]) {
        let target = targets[self.rng.usize(..targets.len())].clone();
        self.spawn(|client| idempotent::run(client, target.clone()));
        self.spawn(|client| groups::run(client, target));
        for number in 0..self.rng.u8(1..=2) {
            self.spawn(|client| transactional::run(client, number, targets.to_vec()));
        }
    }

    pub fn produce(&mut self, broker: usize, target: Target, batches: usize, acks_all: bool) {
        self.spawn(|client| plain::produce(client, broker, target, batches, acks_all));
    }

    pub fn delete_key(&mut self, broker: usize, target: Target) {
        self.spawn(|client| plain::delete_key(client, broker, target));
    }

    pub fn fetch(&mut self, broker: usize, target: Target, from: Offset) {
        self.spawn(|client| plain::fetch(client, broker, target, from));
    }

    pub fn delete_records(&mut self, broker: usize, target: Target, below: Offset) {
        self.spawn(|client| plain::delete_records(client, broker, target, below));
    }

    pub fn read_copied_offsets(&mut self, group: &'static str) {
        self.spawn(|client| copied_offsets::read(client, group));
    }

    pub fn read_whole(&mut self, target: Target) {
        self.spawn(|client| whole::read(client, target));
    }

    pub fn finish(&self) {
        self.shared.finishing.store(true, Relaxed);
    }

    pub fn running(&self) -> usize {
        self.shared.running.load(Relaxed)
    }
}

impl Client {
    fn note(&self, note: Note) {
        self.shared.notes.lock().push(note);
    }

    /// Higher than all before it.
    fn next_number(&self) -> i32 {
        self.shared.numbers.fetch_add(1, Relaxed)
    }

    fn is_finishing(&self) -> bool {
        self.shared.finishing.load(Relaxed)
    }

    async fn pause(&mut self) {
        sleep(Duration::from_millis(self.rng.u64(..self.shared.pause_ms))).await;
    }

    async fn back_off(&mut self) {
        sleep(Duration::from_millis(self.rng.u64(20..400))).await;
    }

    /// A few keys are written often, and many seldom.
    fn key(&mut self) -> [u8; 1] {
        [if self.rng.bool() { self.rng.u8(..4) } else { self.rng.u8(..60) }]
    }
}
