//! The whole cluster, and the loop that runs it.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use paceline_controller::Candidate;
use paceline_planner::Pod;
use paceline_protocol::Moment;
use paceline_protocol::metadata::Policy;
use paceline_protocol::mirror::Mirror;
use tokio::time::sleep;

use crate::cluster::bucket::Objects;
use crate::cluster::checkers::{Checkers, Note, Violation, progress};
use crate::cluster::clients::Clients;
use crate::cluster::env::{Env, Event, Node, broker_id};
use crate::cluster::machine::Machine;
use crate::cluster::network::{self, Cuts, Packet};
use crate::cluster::operator::{Operator, Workload};
use crate::cluster::scenario::{Kind, Mode};
use crate::cluster::socket::Sockets;
use crate::cluster::store::Store;
use crate::cluster::{mirroring, source};

const SUPERVISE_MS: u64 = 200;
const MOST_STEPS_AT_ONE_TIME: u64 = 200_000;

/// Longer than the controller keeps leaderships from a flapping broker, for each broker of a roll in turn.
const TIME_TO_RECOVER: Duration = Duration::from_secs(300);

pub struct World {
    pub env: Env,
    pub machines: Vec<Machine>,
    pub operators: [Option<Operator>; 2],
    /// What each replica does while it runs no controller.
    pub candidates: [Option<Candidate>; 2],
    pub store: Store,
    pub cuts: Cuts,
    pub sockets: Sockets,
    pub clients: Clients,
    pub checkers: Checkers,
    pub policy: Policy,
    pub mirror: Mirror,
    /// The bucket as it is for the cluster that will be restored from it.
    pub disaster: Option<Objects>,
    /// The pod template that is wanted.
    pub revision: u32,
    pub next_aimed_fault: Moment,
    /// From when no fault has any effect left. None while faults strike.
    pub calm_from: Option<Moment>,
    budget_open: bool,
    pub deleted_claims: BTreeSet<Vec<String>>,
    verdict: Result<(), Violation>,
}

impl World {
    pub fn new(seed: u64, trace: bool, kind: Kind) -> Self {
        let mut env = Env::new(seed, trace, kind);
        env.trace(format_args!("{:?}", env.scenario));
        let machines = (0..env.scenario.brokers).map(|index| Machine::new(&mut env, index)).collect();
        let sockets = Sockets::default();
        env.after(0, Event::Supervise);
        World {
            clients: Clients::new(&mut env, sockets.sent.clone()),
            sockets,
            env,
            machines,
            operators: [None, None],
            candidates: [None, None],
            store: Store::default(),
            cuts: Cuts::default(),
            checkers: Checkers::default(),
            policy: Policy::default(),
            mirror: mirroring::declaration(),
            disaster: None,
            revision: 0,
            next_aimed_fault: Moment(0),
            calm_from: Some(Moment(0)),
            budget_open: true,
            deleted_claims: BTreeSet::new(),
            verdict: Ok(()),
        }
    }

    pub async fn run(&mut self) -> Result<(), Violation> {
        self.run_until(progress::is_settled).await?;
        let has_mirror = self.env.scenario.has_mirror;
        if !has_mirror {
            self.create_topics();
        }
        self.run_for(Duration::from_millis(200)).await?;

        let is_outage = self.env.scenario.mode == Mode::Outage;
        if is_outage {
            self.run_until(progress::is_ready_for_outage).await?;
        }
        if has_mirror {
            self.env.after(0, Event::Mirror);
            self.run_for(Duration::from_millis(1500)).await?;
        }
        self.store.down |= is_outage;
        (self.env.has_faults, self.calm_from) = (true, None);
        self.start_clients();
        self.env.after(0, Event::Write);
        self.env.within(1000, Event::Fault);
        self.run_for(self.env.scenario.length).await?;

        self.heal();
        if is_outage {
            self.store.down = true;
            self.run_until(progress::is_available).await?;
            self.store.down = false;
        }
        if has_mirror {
            self.run_until(Self::promote_all).await?;
            self.run_until(progress::is_settled).await?;
            self.clients.read_copied_offsets(source::GROUP);
        }
        self.run_until(|world| if world.is_behind_bucket() { Ok(()) } else { progress::is_settled(world) }).await?;
        if self.is_behind_bucket() {
            self.env.count("clusters that fell behind their bucket");
            return Ok(());
        }
        let before = progress::committed(self);
        self.run_until(|world| {
            progress::is_settled(world)?;
            progress::takes_writes(world, &before)
        })
        .await?;
        if self.env.scenario.bucket.is_some() {
            self.read_back().await?;
        }
        self.env.tally.add("simulated seconds", self.env.now.0 / 1000);
        self.checkers.finish(&self.machines, &mut self.env)
    }

    /// Runs until `goal` holds, and fails with its last objection if that takes too long.
    pub async fn run_until(&mut self, goal: impl Fn(&mut World) -> Result<(), String>) -> Result<(), Violation> {
        let deadline = self.env.now + TIME_TO_RECOVER;
        loop {
            self.run_for(Duration::from_millis(200)).await?;
            match goal(self) {
                Ok(()) => return Ok(()),
                Err(objection) if self.env.now > deadline => return Err(("progress", objection)),
                Err(_) => {}
            }
        }
    }

    pub async fn run_for(&mut self, duration: Duration) -> Result<(), Violation> {
        let (end, mut timer) = (self.env.now + duration, pin!(sleep(duration)));
        let (mut steps, mut steps_before_now) = (0, 0);
        while self.env.now < end {
            while self.verdict.is_ok() && self.take_step() {
                steps += 1;
                if steps - steps_before_now > MOST_STEPS_AT_ONE_TIME {
                    return Err(("progress", "a task runs without end".into()));
                }
            }
            self.verdict.clone()?;
            timer.as_mut().reset(self.env.next_due(end));
            let executor = &self.env.executor;
            poll_fn(
                |context| {
                    if executor.has_woken(context.waker()) { Poll::Ready(()) } else { timer.as_mut().poll(context) }
                },
            )
            .await;
            let before = self.env.now;
            self.env.read_clock();
            steps_before_now = if self.env.now > before { steps } else { steps_before_now };
        }
        self.env.tally.add("steps", steps);
        Ok(())
    }

    /// False if nothing can happen until the clock moves.
    fn take_step(&mut self) -> bool {
        if let Some(event) = self.env.due_event() {
            self.step(event);
        } else if let Some((task, owner)) = self.env.executor.choose(&mut self.env.rng) {
            self.run_task(task, owner);
        } else {
            return false;
        }
        self.check();
        true
    }

    fn run_task(&mut self, task: usize, owner: Node) {
        let World { env, machines, sockets, clients, .. } = self;
        if let Node::Broker(index) = owner {
            machines[index].enter(env);
            env.executor.step(task);
            machines[index].after_step(env, sockets);
        } else {
            clients.enter();
            env.executor.step(task);
            sockets.transmit(env);
            clients.take_notes(env);
        }
    }

    pub fn check(&mut self) {
        if self.verdict.is_ok() && !self.env.notes.is_empty() {
            self.verdict = self.checkers.look(&self.machines, &mut self.env);
        }
    }

    pub fn fail_if(&mut self, checker: &'static str, verdict: Result<(), String>) {
        self.verdict = self.verdict.clone().and(verdict.map_err(|message| (checker, message)));
    }

    fn step(&mut self, event: Event) {
        match event {
            Event::Packet(packet) => self.deliver(*packet),
            Event::OperatorTick(index) => self.operators[index].iter_mut().for_each(|it| it.tick(&mut self.env)),
            Event::StoreRequest { operator, term, commit } => self.begin_write(operator, term, commit),
            Event::StoreWrite { operator, term, commit, expected, answered } => {
                let result = self.store.write(&mut self.env, term, &commit, expected);
                if answered {
                    self.env.within(10, Event::StoreAnswer { operator, term, revision: self.store.revision, result });
                }
            }
            Event::StoreAnswer { operator, term, revision, result } => match &mut self.operators[operator] {
                Some(frozen) if frozen.frozen.is_some() => {
                    self.env.after(50, Event::StoreAnswer { operator, term, revision, result })
                }
                Some(running) if running.term == term => running.handle_store(&mut self.env, result, revision),
                _ => {}
            },
            Event::Supervise => {
                self.env.after(SUPERVISE_MS, Event::Supervise);
                self.start_brokers();
                self.keep_lease();
                self.stand_by();
                self.roll();
                self.delete_discarded_claims();
                if self.env.scenario.bucket.is_some() {
                    self.tend_bucket();
                }
            }
            Event::Write => self.write(),
            Event::Mirror => self.tick_mirror(),
            Event::Cancel => self.cancel_moves(),
            Event::Fault => self.next_fault(),
            Event::AimedFault(partition) => self.aim_fault(partition),
            Event::Repair(repair) => self.repair(repair),
        }
    }

    pub fn deliver(&mut self, packet: Packet) {
        if let Some(packet) = self.cuts.pass(packet) {
            self.arrive(packet);
        }
    }

    pub fn arrive(&mut self, packet: Packet) {
        match packet.to {
            Node::Broker(index) => self.machines[index].receive(&mut self.env, &mut self.sockets, packet),
            Node::Clients => self.sockets.deliver(&mut self.env, packet),
            Node::Operator(index) => match &mut self.operators[index] {
                Some(operator) => operator.receive(&mut self.env, packet),
                None => network::reset(&mut self.env, &packet),
            },
        }
        self.check();
    }

    /// The kubelet's part.
    fn start_brokers(&mut self) {
        for machine in &mut self.machines {
            if machine.process.is_none() && (machine.start_at <= self.env.now || !self.env.has_faults) {
                if std::mem::take(&mut machine.deleted) {
                    machine.revision = self.revision;
                }
                machine.start(&mut self.env, &self.sockets);
            }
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
            ready: machine.is_ready(&self.env),
            ..Pod::default()
        };
        let pods: BTreeMap<_, _> = self.machines.iter().map(|it| (broker_id(it.index), pod(it))).collect();
        let revision = self.revision.to_string();
        for operator in self.operators.iter_mut().flatten() {
            let workload = Workload { pods: &pods, revision: &revision, budget_open: &mut self.budget_open };
            if let Some(index) = operator.roll(&mut self.env, workload).filter(|index| !self.machines[*index].deleted) {
                self.env.notes.push(Note::PodDeleted { broker: index, revision: self.revision });
                self.machines[index].deleted = true;
                self.machines[index].terminate(&self.env);
            }
        }
    }
}
