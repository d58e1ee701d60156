//! What goes wrong, and how it is put right.

use paceline_protocol::metadata::Policy;
use paceline_protocol::{Moment, Offset, PartitionId};

use crate::broker::Ending;
use crate::checkers::Note;
use crate::disk::Disk;
use crate::env::{Event, Node, broker_id, index_of};
use crate::scenario::{Mode, pick};
use crate::world::World;

/// Faults, and the acts of users that are best tested among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Kill,
    PowerLoss,
    /// Every broker ends, and each may lose its tail or keep it.
    CrashAll,
    Terminate,
    Freeze,
    /// One direction between two machines.
    CutOneWay,
    Isolate,
    CutFromBrokers,
    CutFromOperators,
    /// Nothing that it sends to brokers, or to operators, arrives for a while. It still hears them.
    MuteToBrokers,
    MuteToOperators,
    /// It goes on with old metadata.
    DeafToOperators,
    /// It copies records barely as fast as they are written, so moves and returns take a while.
    SlowLinks,
    HangVolume,
    BreakVolume,
    Wipe,
    LoseFolder,
    KillOperator,
    FreezeOperator,
    SecondOperator,
    StoreOutage,
    /// The store is emptied, or restored from a backup.
    LoseStore,
    Roll,
    Move,
    Cancel,
    ChangeMinIsr,
    Demote,
    /// Fewer brokers are declared, or all of them again.
    Scale,
    ElectPreferred,
    CreateTopic,
}

/// The end of a fault. A broker's restart is not among them, since its machine keeps the time of that.
#[derive(Clone, Copy, Debug)]
pub enum Repair {
    Mend(Node, Node),
    Thaw(Node),
    Volume { broker: usize, slot: usize },
    Store,
}

impl Fault {
    pub fn allowed(mode: Mode) -> Vec<Fault> {
        use Fault::*;
        let mut faults = vec![Roll, Move, Move, Cancel, Demote, ElectPreferred, KillOperator, CreateTopic];
        if mode != Mode::Routine {
            faults.extend([Kill, PowerLoss, CrashAll, Terminate, Freeze, CutOneWay, Isolate, CutFromBrokers]);
            faults.extend([CutFromOperators, HangVolume, FreezeOperator, SecondOperator, StoreOutage, ChangeMinIsr]);
            faults.extend([MuteToBrokers, MuteToOperators, DeafToOperators, SlowLinks, SlowLinks]);
        }
        if mode == Mode::Faults {
            faults.extend([BreakVolume, Wipe, LoseFolder, Scale]);
        }
        faults
    }
}

impl World {
    pub fn next_fault(&mut self) {
        if self.env.stormy {
            self.env.within(self.env.scenario.fault_gap_ms, Event::Fault);
            let fault = pick(&mut self.env.rng, &self.env.scenario.faults);
            let broker = self.env.rng.usize(..self.machines.len());
            self.inflict(fault, broker);
            if let Some(mut broker) = self.machines[broker].running(&mut self.env) {
                broker.ask_for_producer_ids();
            }
        }
    }

    pub fn ambush(&mut self, id: PartitionId) {
        let Some(partition) = self.checkers.history.decided.partition(id).filter(|_| self.env.stormy) else { return };
        let broker = index_of(pick(&mut self.env.rng, &partition.replicas).broker);
        let fault = pick(&mut self.env.rng, &self.env.scenario.faults);
        // One election sets off several invitations, so faults would otherwise breed faults without end.
        if self.env.now >= self.next_ambush {
            self.next_ambush = Moment(self.env.now.0 + self.env.rng.u64(..600));
            self.inflict(fault, broker);
        }
    }

    fn inflict(&mut self, fault: Fault, broker: usize) {
        let length = self.env.rng.u64(1..=self.env.scenario.fault_ms);
        let (slot, operator) = (self.env.rng.usize(..self.env.scenario.volumes), self.lease_holder());
        self.env.trace(format_args!("FAULT {fault:?} (broker {broker}, volume {slot}, {length} ms)"));
        self.env.count("faults and commands");
        let (node, machine, env) = (Node::Broker(broker), &mut self.machines[broker], &mut self.env);
        let brokers = (0..env.scenario.brokers).map(Node::Broker);
        let operators = (0..2).map(Node::Operator);
        match fault {
            Fault::Kill => machine.end(env, Ending::Killed, length),
            Fault::PowerLoss => machine.end(env, Ending::PowerLoss, length),
            Fault::CrashAll => {
                for machine in &mut self.machines {
                    let ending = pick(&mut env.rng, &[Ending::Killed, Ending::PowerLoss]);
                    let down_ms = env.rng.u64(1..=length);
                    machine.end(env, ending, down_ms);
                }
            }
            Fault::Terminate => machine.terminate(env),
            Fault::Freeze => {
                if let Some(process) = &mut machine.process {
                    process.frozen.get_or_insert_default();
                    env.after(length, Event::Repair(Repair::Thaw(node)));
                }
            }
            Fault::CutOneWay => {
                let other = pick(&mut env.rng, &Vec::from_iter(brokers.chain(operators)));
                let (from, to) = if env.rng.bool() { (node, other) } else { (other, node) };
                self.cut(from, to, length);
            }
            Fault::Isolate => self.separate(node, brokers.chain(operators), length),
            Fault::CutFromBrokers => self.separate(node, brokers, length),
            Fault::CutFromOperators => self.separate(node, operators, length),
            Fault::MuteToBrokers => brokers.for_each(|other| self.cut(node, other, length)),
            Fault::MuteToOperators => operators.for_each(|other| self.cut(node, other, length)),
            Fault::DeafToOperators => operators.for_each(|other| self.cut(other, node, length)),
            Fault::SlowLinks => env.slow_until[broker] = Moment(env.now.0 + 3 * length),
            Fault::HangVolume => {
                machine.disk.volumes[slot].hung_since.get_or_insert(env.now);
                env.after(length, Event::Repair(Repair::Volume { broker, slot }));
            }
            Fault::BreakVolume => {
                machine.break_volume(env, slot);
                if env.rng.u32(..4) == 0 {
                    machine.disk.wipe(env, broker, slot);
                    machine.disk.volumes[slot].broken = true;
                }
                env.after(length, Event::Repair(Repair::Volume { broker, slot }));
            }
            Fault::Wipe | Fault::LoseFolder => self.destroy(fault, broker, slot, length),
            Fault::KillOperator => self.stop_operator(operator),
            Fault::FreezeOperator | Fault::SecondOperator => {
                let Some(running) = &mut self.operators[operator] else { return };
                if fault == Fault::SecondOperator || length > 1000 {
                    running.retire_at.get_or_insert(Moment(env.now.0 + length + env.rng.u64(..1000)));
                }
                if fault == Fault::FreezeOperator {
                    running.frozen.get_or_insert_default();
                    env.after(length, Event::Repair(Repair::Thaw(Node::Operator(operator))));
                }
            }
            Fault::StoreOutage => {
                self.store.down = true;
                env.after(length, Event::Repair(Repair::Store));
            }
            Fault::LoseStore => self.lose_store(),
            Fault::Roll if self.machines.iter().all(|machine| machine.revision == self.revision) => self.revision += 1,
            Fault::Roll => {}
            Fault::Move => self.start_move(),
            Fault::Cancel => self.cancel_moves(),
            Fault::ChangeMinIsr => self.change_min_isr(),
            Fault::Demote => {
                self.policy.demoted = length.is_multiple_of(2).then_some(broker_id(broker)).into_iter().collect();
                self.configure();
            }
            Fault::Scale => {
                self.policy.brokers = Some(env.rng.u32(2..=env.scenario.brokers as u32));
                self.configure();
            }
            Fault::ElectPreferred => self.elect_preferred(),
            Fault::CreateTopic if self.checkers.history.ids.len() < 10 => self.create_topic(),
            Fault::CreateTopic => {}
        }
    }

    fn cut(&mut self, from: Node, to: Node, length: u64) {
        self.cuts.cut(from, to);
        self.env.after(length, Event::Repair(Repair::Mend(from, to)));
    }

    fn separate(&mut self, node: Node, others: impl Iterator<Item = Node>, length: u64) {
        for other in others.filter(|other| *other != node) {
            self.cut(node, other, length);
            self.cut(other, node, length);
        }
    }

    /// Takes data from a broker while it is stopped, in the worst case cleanly.
    fn destroy(&mut self, fault: Fault, broker: usize, slot: usize, length: u64) {
        let partition = self.any_partition();
        let (machine, env) = (&mut self.machines[broker], &mut self.env);
        let ending = pick(&mut env.rng, &[Ending::Clean, Ending::Killed]);
        machine.end(env, ending, length);
        if fault == Fault::LoseFolder {
            if let Some((_, mut log)) = partition.and_then(|id| machine.disk.logs.remove(&id)) {
                log.destroy_from(env, broker, Offset(0));
            }
        } else if env.scenario.volumes > 1 && env.rng.bool() {
            machine.disk.wipe(env, broker, slot);
        } else {
            (0..env.scenario.volumes).for_each(|slot| machine.disk.wipe(env, broker, slot));
            machine.disk = Disk::new(env);
        }
        machine.note_damage(env);
    }

    /// A restore can be noticed only if most brokers hold something newer, so only such backups are chosen.
    fn lose_store(&mut self) {
        let held = |machine: &crate::broker::Machine| machine.disk.metadata.as_ref().map(|metadata| metadata.version);
        let noticeable = self.store.backups.iter().filter(|backup| {
            let ahead = self.machines.iter().filter(|machine| held(machine) > Some(backup.version));
            ahead.count() * 2 > self.machines.len()
        });
        let choices = Vec::from_iter(noticeable.cloned());
        let restore = !choices.is_empty() && self.env.rng.u32(..3) > 0;
        self.store.current = restore.then(|| choices[self.env.rng.usize(..choices.len())].clone());
        self.env.trace(format_args!("the store goes back to {:?}", self.store.version()));
        self.store.oldest_term = self.env.unique();
        self.env.notes.push(Note::StoreLost);
        (0..2).for_each(|operator| self.stop_operator(operator));
    }

    pub fn repair(&mut self, repair: Repair) {
        self.env.trace(format_args!("REPAIR {repair:?}"));
        match repair {
            Repair::Mend(from, to) => self.cuts.mend(from, to).into_iter().for_each(|packet| self.deliver(packet)),
            Repair::Thaw(Node::Broker(index)) => {
                let Some(waiting) = self.machines[index].process.as_mut().and_then(|it| it.frozen.take()) else {
                    return;
                };
                // Timers and sockets are ready at once, and either may be looked at first.
                if self.env.rng.bool() {
                    self.tick_broker(index);
                }
                waiting.into_iter().for_each(|packet| self.arrive(packet));
                self.flush_all(index);
            }
            Repair::Thaw(Node::Operator(index)) => {
                let Some(operator) = &mut self.operators[index] else { return };
                let Some(waiting) = operator.frozen.take() else { return };
                operator.tick(&mut self.env);
                waiting.into_iter().for_each(|packet| self.arrive(packet));
            }
            Repair::Volume { broker, slot } => {
                let volume = &mut self.machines[broker].disk.volumes[slot];
                (volume.broken, volume.hung_since) = (false, None);
                self.flush_all(broker);
            }
            Repair::Store => self.store.down = false,
        }
    }

    /// Ends every fault.
    pub fn heal(&mut self) {
        self.env.trace(format_args!("HEAL"));
        self.env.stormy = false;
        self.repair(Repair::Store);
        (0..2).for_each(|operator| self.repair(Repair::Thaw(Node::Operator(operator))));
        self.cuts.all().into_iter().for_each(|(from, to)| self.repair(Repair::Mend(from, to)));
        for broker in 0..self.machines.len() {
            self.repair(Repair::Thaw(Node::Broker(broker)));
            (0..self.env.scenario.volumes).for_each(|slot| self.repair(Repair::Volume { broker, slot }));
        }
        self.policy = Policy::default();
        self.configure();
    }

    fn flush_all(&mut self, broker: usize) {
        if let Some(mut broker) = self.machines[broker].running(&mut self.env) {
            broker.flush_all();
        }
    }
}
