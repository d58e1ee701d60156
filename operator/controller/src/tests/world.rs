//! A controller with a store and brokers that do only what the test says, and what no real one could fail to do.

mod broker;
mod script;

use std::collections::BTreeMap;

use paceline_protocol::admin::Answer;
use paceline_protocol::control::{ToBroker, ToController};
use paceline_protocol::metadata::{Brokers, CLUSTER_FORMAT, Configs, Metadata};
use paceline_protocol::{BrokerId, Moment};

use self::broker::Broker;
use crate::{Commit, CommitResult, Controller, Effect, Event, Reservation, Ticket};

const STEP_MS: u64 = 50;

pub struct World {
    pub controller: Controller,
    pub store: Option<Metadata>,
    pub brokers: Vec<Broker>,
    pub events: Vec<Event>,
    pub answers: BTreeMap<Ticket, Answer>,
    /// Every commit that was issued.
    pub commits: Vec<Commit>,
    /// While set, commits wait for [`World::finish_commit`].
    pub slow_store: bool,
    pub yields: usize,
    /// The newest format that the next controller understands.
    pub format: u32,
    pub now: Moment,
    serial: u64,
}

pub fn brokers(ids: &[i32]) -> Brokers {
    ids.iter().copied().map(BrokerId).collect()
}

pub fn configs(entries: &[(&str, &str)]) -> Configs {
    entries.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()
}

impl World {
    /// A cluster that has formed, in racks a, b and c in turn, with two volumes to a broker.
    pub fn new(count: i32) -> Self {
        let mut world = Self::unformed(count);
        world.pass(3500);
        world.events.clear();
        world
    }

    /// Three brokers, and topic `t` with one partition on 0, 1 and 2.
    pub fn with_topic(config: &[(&str, &str)]) -> Self {
        let mut world = Self::new(3);
        world.create("t", &[&[0, 1, 2]], config);
        world
    }

    pub fn unformed(count: i32) -> Self {
        let mut world = Self {
            controller: Controller::new(None, 0, Moment(0)),
            store: None,
            brokers: Vec::new(),
            events: Vec::new(),
            answers: BTreeMap::new(),
            commits: Vec::new(),
            slow_store: false,
            yields: 0,
            format: CLUSTER_FORMAT,
            now: Moment(0),
            serial: 0,
        };
        world.add_brokers(count);
        world
    }

    pub fn add_brokers(&mut self, count: i32) {
        let first = self.brokers.len() as i32;
        self.brokers.extend((first..first + count).map(Broker::new));
        self.expect_brokers();
    }

    /// Replaces the controller by one that loads the store.
    pub fn fail_over(&mut self) {
        self.controller = Controller::of_release(self.format, self.store.clone(), self.serial(), self.now);
        self.brokers.iter_mut().for_each(|broker| broker.connected = false);
        self.expect_brokers();
        self.pump();
    }

    /// Replaces the controller by the standby.
    pub fn fail_over_to(&mut self, reservation: Reservation) {
        self.controller = Controller::with_reservation(reservation, self.serial(), self.now);
        self.brokers.iter_mut().for_each(|broker| broker.connected = false);
        self.expect_brokers();
    }

    pub fn pass(&mut self, milliseconds: u64) {
        for _ in 0..milliseconds.div_ceil(STEP_MS) {
            self.now.0 += STEP_MS;
            (0..self.brokers.len()).for_each(|index| self.step(index));
            self.settle();
        }
    }

    pub fn finish_commit(&mut self, result: CommitResult) {
        if result == CommitResult::Committed {
            self.write();
        }
        self.controller.handle_commit(result, self.now);
        self.pump();
    }

    /// Lets the last commit take effect, without a word to the controller.
    pub fn write(&mut self) {
        let commit = self.commits.last().unwrap();
        if let Commit::CatchUp { metadata, .. } = commit {
            self.store = Some(Metadata::clone(metadata));
        }
        if self.store.as_ref().is_some_and(|stored| stored.version == commit.version()) {
            return;
        }
        let before = self.store.clone().unwrap_or_default();
        match commit {
            Commit::Delta(delta) => self.store.as_mut().unwrap().apply(delta).unwrap(),
            Commit::Whole(metadata) | Commit::CatchUp { metadata, .. } => self.store = Some(Metadata::clone(metadata)),
        }
        check_step(&before, self.metadata());
    }

    pub fn metadata(&self) -> &Metadata {
        self.store.as_ref().unwrap()
    }

    pub fn send(&mut self, broker: i32, message: ToController) {
        self.controller.handle_message(BrokerId(broker), message, self.now);
        self.settle();
    }

    fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn expect_brokers(&mut self) {
        self.controller.handle_expected(self.brokers.iter().map(|broker| (broker.id, None)).collect(), self.now);
    }

    fn step(&mut self, index: usize) {
        let broker = &mut self.brokers[index];
        if broker.frozen {
        } else if !broker.running {
            self.controller.handle_connection_refused(broker.id, self.now);
        } else if broker.connected {
            self.controller.handle_message(broker.id, ToController::Heartbeat(broker.heartbeat.clone()), self.now);
            self.controller.handle_replicas(broker.id, &broker.replicas(), self.now);
        } else {
            broker.connected = true;
            self.controller.handle_session_opened(broker.id, self.now);
        }
    }

    fn settle(&mut self) {
        self.pump();
        if self.controller.deadline() <= self.now {
            self.controller.handle_tick(self.now);
            self.pump();
        }
    }

    fn pump(&mut self) {
        while let Some(effect) = self.controller.poll_effect() {
            match effect {
                Effect::Commit(commit) => {
                    self.commits.push(commit);
                    if !self.slow_store {
                        self.write();
                        self.controller.handle_commit(CommitResult::Committed, self.now);
                    }
                }
                Effect::Send(id, message) => self.deliver(id, message),
                Effect::DropSession(id) => self.brokers[id.0 as usize].connected = false,
                Effect::Answer(ticket, answer) => assert!(self.answers.insert(ticket, answer).is_none()),
                Effect::Event(event) => self.events.push(event),
                Effect::Yield => self.yields += 1,
            }
        }
    }

    fn deliver(&mut self, id: BrokerId, message: ToBroker) {
        let told = match &message {
            ToBroker::Snapshot(metadata) => Some(metadata.version),
            ToBroker::Delta(delta) => Some(delta.to),
            _ => None,
        };
        let accepted = self.brokers.iter().filter(|broker| broker.vote().map(|vote| vote.newest) >= told).count();
        let is_stored = told <= self.store.as_ref().map(|stored| stored.version);
        assert!(is_stored || accepted * 2 > self.brokers.len(), "a broker was told before the commit");
        if let Some(reply) = self.brokers[id.0 as usize].handle(message) {
            self.controller.handle_message(id, reply, self.now);
        }
    }
}

/// What must hold of every commit.
fn check_step(before: &Metadata, after: &Metadata) {
    assert!(after.version > before.version);
    for (id, new) in after.partitions() {
        assert!(new.leader.is_none_or(|leader| new.isr.contains(&leader)), "{new:?}");
        assert!(new.isr.iter().chain(&new.elr).all(|member| new.replica(*member).is_some()), "{new:?}");
        assert!(new.elr.iter().all(|member| !new.isr.contains(member)), "{new:?}");
        let Some(old) = before.partition(id).filter(|old| *old != new) else { continue };
        assert!(new.epoch > old.epoch && new.leader_epoch >= old.leader_epoch, "{old:?} became {new:?}");
        assert!(new.leader == old.leader || new.leader_epoch > old.leader_epoch, "{old:?} became {new:?}");
    }
}
