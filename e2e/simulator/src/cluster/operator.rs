//! One operator replica: the process that hosts the real controller, and drives rolls.

use std::collections::BTreeMap;

use paceline_controller::{CommitResult, Controller, Effect, ElectionKind, Phase, Reservation, Ticket};
use paceline_planner::{Pod, RollAction, RollState, next_roll_step};
use paceline_protocol::admin::Command;
use paceline_protocol::metadata::{Policy, Version};
use paceline_protocol::{BrokerId, Moment};

use crate::cluster::checkers::Note;
use crate::cluster::env::{Env, Event, Node, broker_id, index_of};
use crate::cluster::network::{self, Body, Link, Packet, Port};
use crate::cluster::store::Store;

const TICK_MS: u64 = 200;
const DIAL_TIMEOUT_MS: u64 = 1000;

/// One term of office.
pub struct Operator {
    index: usize,
    pub term: u64,
    pub controller: Controller,
    /// The packets that wait while it is frozen.
    pub frozen: Option<Vec<Packet>>,
    /// It has lost the Lease, and will notice that at this time.
    pub retire_at: Option<Moment>,
    /// The store's revision as it knows it.
    pub revision: u64,
    committed: Option<Version>,
    dials: Vec<Dial>,
    tick_at: Moment,
}

#[derive(Default)]
struct Dial {
    link: Option<Link>,
    open: bool,
    /// When to dial, or to give up on the dial under way.
    due: Moment,
}

/// What Kubernetes holds for a roll.
pub struct Workload<'a> {
    pub pods: &'a BTreeMap<BrokerId, Pod>,
    pub revision: &'a str,
    pub budget_open: &'a mut bool,
}

impl Operator {
    pub fn start(
        env: &mut Env,
        index: usize,
        store: &Store,
        policy: &Policy,
        reservation: Option<Reservation>,
    ) -> Self {
        env.trace(format_args!("operator {index} takes over, with {reservation:?}"));
        env.count(if reservation.is_some() { "takeovers without the store" } else { "takeovers" });
        let mut controller = match reservation {
            Some(reservation) => Controller::with_reservation(reservation, env.rng.u64(..), env.now),
            None => Controller::new(store.current.as_deref().cloned(), env.rng.u64(..), env.now),
        };
        let brokers = env.scenario.brokers;
        controller.handle_expected((0..brokers).map(|index| (broker_id(index), None)).collect(), env.now);
        let mut operator = Operator {
            index,
            term: env.unique(),
            controller,
            frozen: None,
            retire_at: None,
            revision: store.revision,
            committed: None,
            dials: (0..brokers).map(|_| Dial::default()).collect(),
            tick_at: env.now,
        };
        env.after(0, Event::OperatorTick(index));
        operator.command(env, Command::Configure { config: env.scenario.config(), policy: policy.clone() });
        operator
    }

    pub fn stop(self, env: &mut Env) {
        env.trace(format_args!("operator {} stops", self.index));
        self.dials.into_iter().filter_map(|dial| dial.link).for_each(|link| link.close(env));
    }

    pub fn is_active(&self) -> bool {
        self.frozen.is_none() && self.controller.phase() == Phase::Active
    }

    pub fn command(&mut self, env: &mut Env, command: Command) {
        env.trace(format_args!("operator {}: {command:?}", self.index));
        self.controller.handle_command(Ticket(env.unique()), command, env.now);
        self.drain(env);
    }

    pub fn tick(&mut self, env: &mut Env) {
        if env.now < self.tick_at || self.frozen.is_some() {
            return;
        }
        let now = env.now;
        for (broker, dial) in self.dials.iter_mut().enumerate().filter(|(_, dial)| !dial.open && dial.due <= now) {
            dial.link =
                Some(Link::dial(env, Node::Operator(self.index), Node::Broker(broker), Body::Connect(Port::Session)));
            dial.due = Moment(env.now.0 + DIAL_TIMEOUT_MS);
        }
        if self.controller.deadline() <= env.now {
            self.controller.handle_tick(env.now);
        }
        self.tick_at = Moment(u64::MAX);
        self.drain(env);
    }

    pub fn receive(&mut self, env: &mut Env, packet: Packet) {
        if let Some(waiting) = &mut self.frozen {
            return waiting.push(packet);
        }
        let Node::Broker(index) = packet.from else { return };
        let (broker, dial) = (broker_id(index), &mut self.dials[index]);
        if dial.link.as_ref().is_none_or(|link| link.id != packet.link) {
            return network::reset(env, &packet);
        }
        match packet.body {
            Body::Accepted => {
                dial.open = true;
                self.controller.handle_session_opened(broker, env.now);
            }
            Body::ToController(message) => self.controller.handle_message(broker, message, env.now),
            Body::Refused => {
                *dial = Dial { due: Moment(env.now.0 + TICK_MS), ..Dial::default() };
                self.controller.handle_connection_refused(broker, env.now);
            }
            _ => {
                if std::mem::replace(dial, Dial { due: Moment(env.now.0 + 20), ..Dial::default() }).open {
                    self.controller.handle_session_closed(broker, env.now);
                }
            }
        }
        self.drain(env);
    }

    pub fn handle_store(&mut self, env: &mut Env, result: CommitResult, revision: u64) {
        if result == CommitResult::Committed {
            self.revision = revision;
        }
        self.controller.handle_commit(result, env.now);
        self.drain(env);
    }

    /// Takes one step of a roll, and returns the pod to delete, if any.
    pub fn roll(&mut self, env: &mut Env, workload: Workload<'_>) -> Option<usize> {
        let metadata = self.controller.metadata().filter(|_| self.is_active())?;
        let on_record = metadata.cluster.planned_stop.as_ref().map(|stop| stop.broker);
        let step = next_roll_step(&RollState {
            metadata,
            controller_active: true,
            brokers: &[],
            pods: workload.pods,
            revision: workload.revision,
            paused: false,
            between_steps: false,
            by_rack: env.scenario.rolls_by_rack,
            strict: false,
            budget_closed: !*workload.budget_open,
            may_stop: on_record.is_some_and(|broker| self.controller.may_stop(broker)),
        });
        *workload.budget_open = step.budget_open;
        env.trace(format_args!("roll: {}", step.report?.message));
        match step.action? {
            RollAction::BeginStop(stop) => self.command(env, Command::BeginStop(stop)),
            RollAction::EndStop(broker) => self.command(env, Command::EndStop(broker)),
            RollAction::DiscardVolumes(broker) => {
                let claims = vec![env.unique().to_string()];
                self.command(env, Command::DiscardVolumes { broker, claims, validate_only: false });
            }
            RollAction::DeletePod(broker) => return Some(index_of(broker)),
        }
        None
    }

    fn drain(&mut self, env: &mut Env) {
        loop {
            self.note_commit(env);
            let effect = self.controller.poll_effect();
            self.note_commit(env);
            let Some(effect) = effect else { break };
            self.carry_out(env, effect);
        }
        let dials = self.dials.iter().filter(|dial| !dial.open).map(|dial| dial.due);
        let next = dials.fold(self.controller.deadline(), Moment::min).max(Moment(env.now.0 + 1));
        if next < self.tick_at {
            self.tick_at = next;
            env.at(next, Event::OperatorTick(self.index));
        }
    }

    fn note_commit(&mut self, env: &mut Env) {
        let Some(state) = self.controller.own_metadata() else { return };
        if self.committed.replace(state.version) != Some(state.version) {
            env.notes.push(Note::Committed(state.clone()));
            env.tally.add("commits by the voters", state.cluster.quorum.unstored_since.is_some().into());
        }
    }

    fn carry_out(&mut self, env: &mut Env, effect: Effect) {
        match effect {
            Effect::Commit(commit) => {
                env.after(0, Event::StoreRequest { operator: self.index, term: self.term, commit })
            }
            Effect::Send(broker, message) => {
                let dial = &mut self.dials[index_of(broker)];
                if let Some(link) = dial.link.as_mut().filter(|_| dial.open) {
                    link.send(env, Body::ToBroker(message));
                }
            }
            Effect::DropSession(broker) => {
                let next = Dial { due: Moment(env.now.0 + 20), ..Dial::default() };
                if let Some(link) = std::mem::replace(&mut self.dials[index_of(broker)], next).link {
                    link.close(env);
                }
            }
            Effect::Answer(_, answer) => env.trace(format_args!("operator {} answers {answer:?}", self.index)),
            Effect::Event(event) => self.note(env, &event),
            Effect::Yield => drop(self.retire_at.get_or_insert(env.now)),
        }
    }

    fn note(&self, env: &mut Env, event: &paceline_controller::Event) {
        use paceline_controller::Event::{Elected, Moved, Rebuilt, StoreCaughtUp, VotersMissing};
        env.trace(format_args!("operator {}: {event}", self.index));
        match event {
            Elected { partition, epoch, kind, .. } => {
                env.count(match kind {
                    ElectionKind::Isr => "elections from the ISR",
                    ElectionKind::Elr => "elections from the ELR",
                    ElectionKind::Handoff => "handoffs",
                    ElectionKind::Recovery => "elections by comparing logs",
                    ElectionKind::Unclean => "unclean elections",
                });
                let topic = self.controller.metadata().and_then(|metadata| metadata.topic_named(&partition.topic));
                if let Some(topic) = topic {
                    let partition = paceline_protocol::PartitionId { topic: topic.id, index: partition.index };
                    env.notes.push(Note::Elected { partition, epoch: *epoch, kind: *kind });
                }
            }
            Moved { .. } => env.count("moves completed"),
            StoreCaughtUp => env.count("catch-ups of the store"),
            VotersMissing => env.count("controllers that stepped down for lack of voters"),
            Rebuilt { .. } => env.count("rebuilds"),
            _ => {}
        }
    }
}
