//! The whole cluster, and the loop that runs it.

use std::collections::BTreeMap;
use std::time::Duration;

use paceline_controller::Phase;
use paceline_planner::Pod;
use paceline_protocol::Moment;
use paceline_protocol::metadata::Policy;
use paceline_replica::{Response, TICK};

use crate::broker::{Ending, Machine};
use crate::checkers::{Checkers, Note, Violation, progress};
use crate::env::{Env, Event, Node, broker_id};
use crate::network::{self, Body, Cuts, Packet};
use crate::operator::{Operator, Workload};
use crate::store::Store;

const SUPERVISE_MS: u64 = 200;

/// Longer than the controller keeps leaderships from a flapping broker, for each broker of a roll in turn.
const TIME_TO_RECOVER: Duration = Duration::from_secs(300);

pub struct World {
    pub env: Env,
    pub machines: Vec<Machine>,
    pub operators: [Option<Operator>; 2],
    pub store: Store,
    pub cuts: Cuts,
    pub checkers: Checkers,
    pub policy: Policy,
    /// The pod template that is wanted.
    pub revision: u32,
    pub next_ambush: Moment,
    budget_open: bool,
    verdict: Result<(), Violation>,
}

impl World {
    pub fn new(seed: u64, trace: bool) -> Self {
        let mut env = Env::new(seed, trace);
        env.trace(format_args!("{:?}", env.scenario));
        let machines = (0..env.scenario.brokers).map(|index| Machine::new(&mut env, index)).collect();
        (0..env.scenario.brokers).for_each(|index| env.within(100, Event::BrokerTick(index)));
        env.after(0, Event::Supervise);
        World {
            env,
            machines,
            operators: [None, None],
            store: Store::default(),
            cuts: Cuts::default(),
            checkers: Checkers::default(),
            policy: Policy::default(),
            revision: 0,
            next_ambush: Moment(0),
            budget_open: true,
            verdict: Ok(()),
        }
    }

    pub fn run(&mut self) -> Result<(), Violation> {
        self.run_until(progress::is_settled)?;
        (0..self.env.rng.u32(1..=3)).for_each(|_| self.create_topic());
        self.run_for(Duration::from_millis(200))?;

        self.env.stormy = true;
        self.env.after(0, Event::Write);
        self.env.within(1000, Event::Fault);
        self.run_for(self.env.scenario.length)?;

        self.heal();
        self.run_until(progress::is_settled)?;
        let before = progress::committed(self);
        self.run_until(|world| {
            progress::is_settled(world)?;
            progress::takes_writes(world, &before)
        })?;
        self.checkers.finish(&self.machines, &mut self.env)
    }

    /// Runs until `goal` holds, and fails with its last objection if that takes too long.
    fn run_until(&mut self, goal: impl Fn(&mut World) -> Result<(), String>) -> Result<(), Violation> {
        let deadline = self.env.now + TIME_TO_RECOVER;
        loop {
            self.run_for(Duration::from_millis(300))?;
            match goal(self) {
                Ok(()) => return Ok(()),
                Err(objection) if self.env.now > deadline => return Err(("progress", objection)),
                Err(_) => {}
            }
        }
    }

    fn run_for(&mut self, duration: Duration) -> Result<(), Violation> {
        let (end, mut steps) = (self.env.now + duration, 0);
        self.check();
        while self.env.now < end
            && self.verdict.is_ok()
            && let Some(event) = self.env.next_event()
        {
            self.step(event);
            self.check();
            steps += 1;
            if steps > 2_000_000 {
                return Err(("progress", "messages breed without end".into()));
            }
        }
        self.env.tally.add("steps", steps);
        self.verdict.clone()
    }

    fn check(&mut self) {
        if self.verdict.is_ok() && !self.env.notes.is_empty() {
            self.verdict = self.checkers.look(&self.machines, &mut self.env);
        }
    }

    fn step(&mut self, event: Event) {
        match event {
            Event::Packet(packet) => self.deliver(*packet),
            Event::BrokerTick(index) => {
                self.env.at(self.env.now + TICK, Event::BrokerTick(index));
                self.tick_broker(index);
            }
            Event::Sync { broker, partition } => {
                if let Some(mut broker) = self.machines[broker].running(&mut self.env) {
                    broker.flush(partition, false);
                }
            }
            Event::OperatorTick(index) => self.operators[index].iter_mut().for_each(|it| it.tick(&mut self.env)),
            Event::StoreWrite { operator, term, commit, expected, answered } => {
                let result = self.store.write(&mut self.env, term, &commit, expected);
                if answered {
                    self.env.within(10, Event::StoreAnswer { operator, term, result });
                }
            }
            Event::StoreAnswer { operator, term, result } => match &mut self.operators[operator] {
                Some(frozen) if frozen.frozen.is_some() => {
                    self.env.after(50, Event::StoreAnswer { operator, term, result })
                }
                Some(running) if running.term == term => running.handle_store(&mut self.env, result),
                _ => {}
            },
            Event::Supervise => {
                self.env.after(SUPERVISE_MS, Event::Supervise);
                self.keep_lease();
                self.roll();
            }
            Event::Write => self.write(),
            Event::Cancel => self.cancel_moves(),
            Event::Fault => self.next_fault(),
            Event::Ambush(partition) => self.ambush(partition),
            Event::Repair(repair) => self.repair(repair),
        }
    }

    pub fn deliver(&mut self, packet: Packet) {
        if let Some(mut packet) = self.cuts.pass(packet) {
            self.read_late(&mut packet);
            self.arrive(packet);
        }
    }

    pub fn arrive(&mut self, packet: Packet) {
        match packet.to {
            Node::Broker(index) => self.machines[index].receive(&mut self.env, packet),
            Node::Operator(index) => match &mut self.operators[index] {
                Some(operator) => operator.receive(&mut self.env, packet),
                None => network::reset(&mut self.env, &packet),
            },
        }
        self.check();
    }

    /// A zero-copy send ships what the file holds when the bytes leave, not what it held when they were queued.
    fn read_late(&mut self, packet: &mut Packet) {
        let (Node::Broker(leader), Body::ToFollower(id, message, records)) = (packet.from, &mut packet.body) else {
            return;
        };
        let (Response::Progress(progress), Some(log)) = (message.response, self.machines[leader].disk.log(*id)) else {
            return;
        };
        if !self.machines[leader].answers_on(packet.link) {
            return;
        }
        for (offset, record) in (0..).map(|index| progress.from + index).zip(records) {
            if let Some(rewritten) = log.get(offset).filter(|now| now != record) {
                self.env.count("batches rewritten while being sent");
                *record = rewritten;
            }
        }
    }

    /// Also does the kubelet's part.
    pub fn tick_broker(&mut self, index: usize) {
        let links = self.machines[index].process.iter().flat_map(|process| process.upstream_links());
        let answering = links.filter(|(leader, link)| {
            self.machines[*leader].answers_on(*link) && !self.cuts.separate(Node::Broker(index), Node::Broker(*leader))
        });
        let answering = answering.fold(0, |bits, (leader, _)| bits | 1 << leader);
        let (machine, env) = (&mut self.machines[index], &mut self.env);
        if machine.is_due_to_stop(env.now) {
            let down_ms = env.rng.u64(..1500);
            machine.end(env, Ending::Clean, down_ms);
        } else if let Some(mut broker) = machine.running(env) {
            broker.tick(answering);
        } else if machine.process.is_none() && (machine.start_at <= env.now || !env.stormy) {
            if std::mem::take(&mut machine.deleted) {
                machine.revision = self.revision;
            }
            machine.start(env);
        }
    }

    pub fn lease_holder(&self) -> usize {
        usize::from(self.operators[1].as_ref().is_some_and(|operator| operator.retire_at.is_none()))
    }

    pub fn stop_operator(&mut self, index: usize) {
        if let Some(operator) = self.operators[index].take() {
            operator.stop(&mut self.env);
        }
    }

    fn keep_lease(&mut self) {
        for index in 0..2 {
            let Some(operator) = self.operators[index].as_ref().filter(|it| it.frozen.is_none()) else { continue };
            if operator.retire_at.is_some_and(|at| at <= self.env.now) || operator.controller.phase() == Phase::Deposed
            {
                self.stop_operator(index);
            }
        }
        let next = self.env.rng.usize(..2);
        let vacant = self.operators.iter().flatten().all(|operator| operator.retire_at.is_some());
        if vacant && self.operators[next].is_none() && !self.store.down {
            self.operators[next] = Some(Operator::start(&mut self.env, next, &self.store, &self.policy));
        }
    }

    fn roll(&mut self) {
        let on_record = self.checkers.history.decided.cluster.planned_stop.is_some();
        if !on_record && self.machines.iter().all(|machine| machine.revision == self.revision) {
            self.budget_open = true;
            return;
        }
        let pod = |machine: &Machine| Pod {
            outdated: machine.revision != self.revision,
            terminating: machine.deleted,
            ready: machine.is_ready(),
            ..Pod::default()
        };
        let pods: BTreeMap<_, _> = self.machines.iter().map(|it| (broker_id(it.index), pod(it))).collect();
        let revision = self.revision.to_string();
        for operator in self.operators.iter_mut().flatten() {
            let workload = Workload { pods: &pods, revision: &revision, budget_open: &mut self.budget_open };
            if let Some(index) = operator.roll(&mut self.env, workload).filter(|index| !self.machines[*index].deleted) {
                self.env.notes.push(Note::PodDeleted { broker: index, revision: self.revision });
                self.machines[index].deleted = true;
                self.machines[index].terminate(&mut self.env);
            }
        }
    }
}
