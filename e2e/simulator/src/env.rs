//! What every simulated process shares: the clock, the queue of events, and chance.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::fmt::Arguments;

use fastrand::Rng;
use paceline_controller::{Commit, CommitResult};
use paceline_protocol::metadata::Version;
use paceline_protocol::{BrokerId, Moment, PartitionId};

use crate::Tally;
use crate::checkers::Note;
use crate::disk::Fate;
use crate::faults::Repair;
use crate::network::Packet;
use crate::scenario::Scenario;

/// A machine on the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    Broker(usize),
    Operator(usize),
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
    BrokerTick(usize),
    Sync {
        broker: usize,
        partition: PartitionId,
    },
    OperatorTick(usize),
    StoreWrite {
        operator: usize,
        term: u64,
        commit: Commit,
        expected: Option<Version>,
        answered: bool,
    },
    StoreAnswer {
        operator: usize,
        term: u64,
        result: CommitResult,
    },
    /// The part of Kubernetes: the Lease, and pods that start again.
    Supervise,
    Write,
    Cancel,
    Fault,
    /// A fault aimed at a partition that is in the middle of a change.
    Ambush(PartitionId),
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
    pub stormy: bool,
    /// By broker: until when the batches that it is sent only trickle in.
    pub slow_until: [Moment; 8],
    /// For the checkers, which take them after each step.
    pub notes: Vec<Note>,
    /// By record.
    pub fates: Vec<Fate>,
    pub tally: Tally,
    tracing: bool,
    queue: BinaryHeap<Due>,
    issued: u64,
}

impl Env {
    pub fn new(seed: u64, tracing: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scenario = Scenario::draw(&mut rng);
        let (slow_until, notes, fates, tally, queue) = Default::default();
        Env { now: Moment(1), rng, scenario, stormy: false, slow_until, notes, fates, tally, tracing, queue, issued: 0 }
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

    /// Moves the clock on to the next event.
    pub fn next_event(&mut self) -> Option<Event> {
        let due = self.queue.pop()?;
        self.now = due.at;
        Some(due.event)
    }

    /// True `times` out of `of`, and only during the storm.
    pub fn mishap(&mut self, times: u32, of: u32) -> bool {
        self.stormy && times > 0 && self.rng.u32(..of) < times
    }

    pub fn is_slow(&self, node: Node) -> bool {
        self.stormy && matches!(node, Node::Broker(index) if self.now < self.slow_until[index])
    }

    pub fn invite_ambush(&mut self, partition: PartitionId) {
        if self.mishap(self.scenario.ambushes, 100) {
            self.within(15, Event::Ambush(partition));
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
