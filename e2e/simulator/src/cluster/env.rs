//! What every simulated process shares: the clock, the queue of events, and chance.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::fmt::Arguments;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use paceline_controller::{Commit, CommitResult};
use paceline_protocol::{BrokerId, Moment, PartitionId};
use tokio::time::Instant;

use crate::Tally;
use crate::cluster::bucket::{Objects, SharedObjects};
use crate::cluster::checkers::Note;
use crate::cluster::executor::Executor;
use crate::cluster::faults::Repair;
use crate::cluster::logs::Records;
use crate::cluster::network::Packet;
use crate::cluster::scenario::{Kind, Scenario};
use crate::cluster::source::{SharedSource, Source};

/// A machine on the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    Broker(usize),
    Operator(usize),
    Clients,
}

pub fn broker_id(index: usize) -> BrokerId {
    BrokerId(index as i32)
}

pub fn index_of(broker: BrokerId) -> usize {
    broker.0 as usize
}

/// Something that is due.
#[derive(Debug)]
pub enum Event {
    Packet(Box<Packet>),
    OperatorTick(usize),
    /// An operator begins a write.
    StoreRequest {
        operator: usize,
        term: u64,
        commit: Commit,
    },
    StoreWrite {
        operator: usize,
        term: u64,
        commit: Commit,
        expected: u64,
        answered: bool,
    },
    StoreAnswer {
        operator: usize,
        term: u64,
        revision: u64,
        result: CommitResult,
    },
    /// The part of Kubernetes: the Lease, and pods that start again.
    Supervise,
    Write,
    Mirror,
    Cancel,
    Fault,
    /// A fault aimed at a partition that is in the middle of a change.
    AimedFault(PartitionId),
    Repair(Repair),
}

struct Due {
    at: Moment,
    order: u64,
    event: Event,
}

pub struct Env {
    pub now: Moment,
    pub rng: Rng,
    pub scenario: Scenario,
    /// False while the cluster forms, and again once it is healed.
    pub has_faults: bool,
    /// By broker: until when the batches that it is sent only trickle in.
    pub slow_until: [Moment; 8],
    /// For the checkers, which take them after each step.
    pub notes: Vec<Note>,
    pub records: Records,
    pub source: SharedSource,
    pub objects: SharedObjects,
    pub executor: Executor,
    pub tally: Tally,
    started: Instant,
    tracing: bool,
    queue: BinaryHeap<Due>,
    issued: u64,
}

impl Env {
    pub fn new(seed: u64, tracing: bool, kind: Kind) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scenario = Scenario::draw(&mut rng, kind);
        let (slow_until, notes, records, executor, tally, queue) = Default::default();
        let started = Instant::now();
        Env {
            now: Moment(0),
            rng,
            scenario,
            has_faults: false,
            slow_until,
            notes,
            records,
            source: Arc::new(Source::new(Rng::with_seed(!seed)).into()),
            objects: Arc::new(Objects::new(Rng::with_seed(seed.rotate_left(32))).into()),
            executor,
            tally,
            started,
            tracing,
            queue,
            issued: 0,
        }
    }

    /// A number that is higher than all before it.
    pub fn unique(&mut self) -> u64 {
        self.issued += 1;
        self.issued
    }

    pub fn at(&mut self, at: Moment, event: Event) {
        let order = self.unique();
        self.queue.push(Due { at: at.max(self.now), order, event });
    }

    pub fn after(&mut self, milliseconds: u64, event: Event) {
        self.at(Moment(self.now.0 + milliseconds), event);
    }

    /// At some time from 1 to `milliseconds` from now.
    pub fn within(&mut self, milliseconds: u64, event: Event) {
        let delay = self.rng.u64(1..=milliseconds);
        self.after(delay, event);
    }

    /// An event whose time has come.
    pub fn due_event(&mut self) -> Option<Event> {
        self.queue.peek().filter(|due| due.at <= self.now)?;
        self.queue.pop().map(|due| due.event)
    }

    /// When the next event is due, or `latest` if that is sooner.
    pub fn next_due(&self, latest: Moment) -> Instant {
        self.started + Duration::from_millis(self.queue.peek().map_or(latest, |due| due.at.min(latest)).0)
    }

    /// Tokio's clock moves only while nothing can run.
    pub fn read_clock(&mut self) {
        self.now = Moment(self.started.elapsed().as_millis() as u64);
    }

    /// True `times` out of `of`, and only while there are faults.
    pub fn by_chance(&mut self, times: u32, of: u32) -> bool {
        self.has_faults && times > 0 && self.rng.u32(..of) < times
    }

    pub fn is_slow(&self, node: Node) -> bool {
        self.has_faults && matches!(node, Node::Broker(index) if self.now < self.slow_until[index])
    }

    pub fn invite_fault(&mut self, partition: PartitionId) {
        if self.by_chance(self.scenario.aimed_faults, 100) {
            self.within(15, Event::AimedFault(partition));
        }
    }

    pub fn count(&mut self, name: &'static str) {
        self.tally.add(name, 1);
    }

    pub fn trace(&self, line: Arguments<'_>) {
        if self.tracing {
            println!("{:>7} {line}", self.now.0);
        }
    }

    pub fn is_tracing(&self) -> bool {
        self.tracing
    }
}

impl PartialEq for Due {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl Eq for Due {}

impl PartialOrd for Due {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The earliest is the greatest, since the heap gives that first.
impl Ord for Due {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.at, other.order).cmp(&(self.at, self.order))
    }
}
