//! What goes wrong, and how it is put right.

use paceline_protocol::admin::Command;
use paceline_protocol::metadata::Policy;
use paceline_protocol::{Moment, PartitionId};
use paceline_storage::Storage;

use crate::cluster::checkers::Note;
use crate::cluster::env::{Event, Node, broker_id, index_of};
use crate::cluster::machine::Ending;
use crate::cluster::scenario::{Mode, pick};
use crate::cluster::world::World;

/// Faults, and the acts of users that are best tested among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Kill,
    PowerLoss,
    /// Every broker ends, and each may lose its tail or keep it.
    CrashAll,
    /// A broker ends at one of its next operations on a disk.
    CrashInWrite,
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
    FillVolume,
    /// The disks of all brokers are full at once.
    FillAll,
    BreakVolume,
    Wipe,
    LoseFolder,
    KillOperator,
    FreezeOperator,
    SecondOperator,
    /// The active operator reaches only a minority of the brokers, or half of them, and the other only the rest.
    SplitOperators,
    KillStandby,
    StoreOutage,
    SlowStore,
    BucketOutage,
    /// The store is emptied, or restored from a backup.
    LoseStore,
    Roll,
    Move,
    MoveToVolume,
    Cancel,
    ChangeMinIsr,
    Demote,
    /// Fewer brokers are declared, or all of them again.
    Scale,
    Evacuate,
    /// Someone asks for new volumes, whatever the state of the cluster.
    Replace,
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
    Bucket,
}

impl Fault {
    pub fn allowed(mode: Mode) -> Vec<Fault> {
        use Fault::*;
        if mode == Mode::Outage {
            return vec![Kill, CrashAll, Terminate, CrashInWrite, CutFromBrokers, KillOperator, Move, CreateTopic];
        }
        let mut faults =
            vec![Roll, Move, Move, MoveToVolume, Cancel, Demote, ElectPreferred, KillOperator, CreateTopic];
        if mode != Mode::Routine {
            faults.extend([Kill, PowerLoss, CrashAll, Terminate, Freeze, CutOneWay, Isolate, CutFromBrokers]);
            faults.extend([CutFromOperators, HangVolume, FreezeOperator, SecondOperator, StoreOutage, ChangeMinIsr]);
            faults.extend([MuteToBrokers, MuteToOperators, DeafToOperators, SlowLinks, SlowLinks]);
            faults.extend([CrashInWrite, CrashInWrite, FillVolume, FillAll, SplitOperators, KillStandby, SlowStore]);
        }
        if mode == Mode::Faults {
            faults.extend([BreakVolume, Wipe, LoseFolder, Scale, Evacuate, Replace]);
        }
        faults
    }
}

impl World {
    pub fn next_fault(&mut self) {
        if self.env.has_faults {
            self.env.within(self.env.scenario.fault_gap_ms, Event::Fault);
            let fault = pick(&mut self.env.rng, &self.env.scenario.faults);
            let broker = self.env.rng.usize(..self.machines.len());
            self.inflict(fault, broker);
        }
    }

    pub fn aim_fault(&mut self, id: PartitionId) {
        let Some(partition) = self.checkers.history.decided.partition(id).filter(|_| self.env.has_faults) else {
            return;
        };
        let broker = index_of(pick(&mut self.env.rng, &partition.replicas).broker);
        let fault = pick(&mut self.env.rng, &self.env.scenario.faults);
        // One election sets off several invitations, so faults would otherwise breed faults without end.
        if self.env.now >= self.next_aimed_fault {
            self.next_aimed_fault = Moment(self.env.now.0 + self.env.rng.u64(..600));
            self.inflict(fault, broker);
        }
    }

    fn inflict(&mut self, fault: Fault, broker: usize) {
        let length = self.env.rng.u64(1..=self.env.scenario.fault_ms);
        let (slot, operator) = (self.env.rng.usize(..self.env.scenario.volumes), self.lease_holder());
        self.env.trace(format_args!("FAULT {fault:?} (broker {broker}, volume {slot}, {length} ms)"));
        self.env.count("faults and commands");
        let (node, machine, env) = (Node::Broker(broker), &mut self.machines[broker], &mut self.env);
        let sockets = &mut self.sockets;
        let brokers = (0..env.scenario.brokers).map(Node::Broker);
        let operators = (0..2).map(Node::Operator);
        match fault {
            Fault::Kill => machine.end(env, sockets, Ending::Killed, length),
            Fault::PowerLoss => machine.end(env, sockets, Ending::PowerLoss, length),
            Fault::CrashAll => {
                for machine in &mut self.machines {
                    let ending = pick(&mut env.rng, &[Ending::Killed, Ending::PowerLoss]);
                    let down_ms = env.rng.u64(1..=length);
                    machine.end(env, sockets, ending, down_ms);
                }
            }
            Fault::CrashInWrite => {
                let Some(process) = &mut machine.process else { return };
                process.doomed = Some((pick(&mut env.rng, &[Ending::Killed, Ending::PowerLoss]), length));
                machine.sound_disks().for_each(|disk| disk.state().fails_in = Some(env.rng.u32(1..60)));
            }
            Fault::Terminate => machine.terminate(env),
            Fault::Freeze => {
                if machine.process.is_some() {
                    env.executor.freeze(node);
                    env.after(length, Event::Repair(Repair::Thaw(node)));
                }
            }
            Fault::CutOneWay => {
                let other = pick(&mut env.rng, &Vec::from_iter(brokers.chain(operators)));
                let (from, to) = if env.rng.bool() { (node, other) } else { (other, node) };
                self.cut(from, to, length);
            }
            Fault::Isolate => self.separate(
                node,
                brokers.chain(operators).chain(length.is_multiple_of(2).then_some(Node::Clients)),
                length,
            ),
            Fault::CutFromBrokers => self.separate(node, brokers, length),
            Fault::CutFromOperators => self.separate(node, operators, length),
            Fault::MuteToBrokers => brokers.for_each(|other| self.cut(node, other, length)),
            Fault::MuteToOperators => operators.for_each(|other| self.cut(node, other, length)),
            Fault::DeafToOperators => operators.for_each(|other| self.cut(other, node, length)),
            Fault::SlowLinks => env.slow_until[broker] = Moment(env.now.0 + 3 * length),
            Fault::HangVolume => {
                machine.volumes.0[slot].hung.send_replace(true);
                env.after(length, Event::Repair(Repair::Volume { broker, slot }));
            }
            Fault::FillVolume => self.fill(broker, slot, length),
            Fault::FillAll => (0..self.machines.len()).for_each(|broker| self.fill(broker, slot, length)),
            Fault::BreakVolume => {
                let wiped = env.rng.u32(..4) == 0;
                machine.break_volume(env, slot, wiped);
                env.after(length, Event::Repair(Repair::Volume { broker, slot }));
            }
            Fault::Wipe | Fault::LoseFolder => self.destroy(fault, broker, slot, length),
            // No further replica can start without the store.
            Fault::KillOperator if env.scenario.mode == Mode::Outage && self.candidates[1 - operator].is_none() => {}
            Fault::KillOperator => self.stop_operator(operator),
            Fault::KillStandby => self.candidates = [None, None],
            Fault::SplitOperators => {
                let count = env.scenario.brokers;
                let side = |range: std::ops::Range<usize>| range.map(move |step| Node::Broker((broker + step) % count));
                self.separate(Node::Operator(operator), side(count / 2..count), length * 2);
                self.separate(Node::Operator(1 - operator), side(0..count / 2), length * 2);
            }
            Fault::SlowStore => {
                self.store.slow = true;
                env.after(length * 2, Event::Repair(Repair::Store));
            }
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
            Fault::BucketOutage => {
                env.objects.lock().is_down = true;
                env.after(length, Event::Repair(Repair::Bucket));
            }
            Fault::LoseStore => self.lose_store(),
            Fault::Roll if self.machines.iter().all(|machine| machine.revision == self.revision) => self.revision += 1,
            Fault::Roll => {}
            Fault::Move => self.start_move(),
            Fault::MoveToVolume => self.move_to_volume(slot),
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
            Fault::Evacuate => {
                self.policy.evacuated = length.is_multiple_of(2).then_some(broker_id(broker)).into_iter().collect();
                self.configure();
            }
            Fault::Replace => {
                let claims = vec![env.unique().to_string()];
                self.command(Command::DiscardVolumes { broker: broker_id(broker), claims, validate_only: false });
            }
            Fault::ElectPreferred => self.elect_preferred(),
            Fault::CreateTopic if self.checkers.history.ids.len() < 8 => self.create_topic(false),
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

    fn fill(&mut self, broker: usize, slot: usize, length: u64) {
        self.machines[broker].volumes.0[slot].disk.state().is_full = true;
        self.env.after(length, Event::Repair(Repair::Volume { broker, slot }));
    }

    /// Takes data from a broker while it is stopped. One that has stopped by itself has left its clean-stop markers.
    fn destroy(&mut self, fault: Fault, broker: usize, slot: usize, length: u64) {
        let partition = self.any_partition();
        let stopped = self.machines.iter().position(|machine| machine.process.is_none());
        let broker = stopped.filter(|_| self.env.rng.bool()).unwrap_or(broker);
        self.machines[broker].end(&mut self.env, &mut self.sockets, Ending::Killed, length);
        self.check();
        let (machine, env) = (&mut self.machines[broker], &mut self.env);
        env.trace(format_args!("broker {broker} loses data"));
        if fault == Fault::LoseFolder {
            let _ = partition.and_then(|id| machine.log(id)).map(|log| machine.volumes.remove_folder(&log.path));
            machine.sound_disks().for_each(|disk| disk.state().sync_all());
        } else {
            let wiped = if env.rng.bool() { &machine.volumes.0[slot..=slot] } else { &machine.volumes.0[..] };
            wiped.iter().for_each(|volume| volume.disk.state().empty(volume.path));
        }
        machine.inspect_disks(env);
        machine.note_damage(env);
    }

    /// The operator's part, which it may be slow with.
    pub fn delete_discarded_claims(&mut self) {
        for (id, broker) in &self.checkers.history.decided.clone().brokers {
            if let Some(claims) = &broker.discarded_claims
                && (!self.env.has_faults || self.env.rng.u32(..20) == 0)
                && self.deleted_claims.insert(claims.clone())
            {
                let index = index_of(*id);
                self.machines[index].end(&mut self.env, &mut self.sockets, Ending::Killed, 100);
                self.check();
                let (machine, env) = (&mut self.machines[index], &mut self.env);
                env.count("volumes replaced");
                machine.volumes.0.iter().for_each(|volume| volume.disk.state().empty(volume.path));
                machine.inspect_disks(env);
                machine.note_damage(env);
            }
        }
    }

    /// A restore can be noticed only if most brokers hold something newer, so only such backups are chosen.
    fn lose_store(&mut self) {
        let held =
            |machine: &crate::cluster::machine::Machine| machine.stored.as_ref().map(|metadata| metadata.version);
        let noticeable = self.store.backups.iter().filter(|backup| {
            let ahead = self.machines.iter().filter(|machine| held(machine) > Some(backup.version));
            ahead.count() * 2 > self.machines.len()
        });
        let choices = Vec::from_iter(noticeable.cloned());
        let restore = !choices.is_empty() && self.env.rng.u32(..3) > 0;
        self.store.current = restore.then(|| choices[self.env.rng.usize(..choices.len())].clone());
        self.env.trace(format_args!("the store goes back to {:?}", self.store.version()));
        (self.store.oldest_term, self.store.revision) = (self.env.unique(), self.store.revision + 1);
        self.env.notes.push(Note::StoreLost);
        (0..2).for_each(|operator| self.stop_operator(operator));
    }

    pub fn repair(&mut self, repair: Repair) {
        self.env.trace(format_args!("REPAIR {repair:?}"));
        match repair {
            Repair::Mend(from, to) => self.cuts.mend(from, to).into_iter().for_each(|packet| self.deliver(packet)),
            Repair::Thaw(Node::Operator(index)) => {
                let Some(operator) = &mut self.operators[index] else { return };
                let Some(waiting) = operator.frozen.take() else { return };
                operator.tick(&mut self.env);
                waiting.into_iter().for_each(|packet| self.arrive(packet));
            }
            Repair::Thaw(node) => self.env.executor.thaw(node),
            Repair::Volume { broker, slot } => {
                if !self.machines[broker].repair_volume(slot) {
                    self.env.after(300, Event::Repair(repair));
                }
            }
            Repair::Store => (self.store.down, self.store.slow) = (false, false),
            Repair::Bucket => self.env.objects.lock().is_down = false,
        }
    }

    /// Ends every fault.
    pub fn heal(&mut self) {
        self.env.trace(format_args!("HEAL"));
        (self.env.has_faults, self.calm_from) = (false, Some(self.env.now + self.env.scenario.session_timeout * 4));
        self.repair(Repair::Store);
        (0..2).for_each(|operator| self.repair(Repair::Thaw(Node::Operator(operator))));
        self.cuts.all().into_iter().for_each(|(from, to)| self.repair(Repair::Mend(from, to)));
        for broker in 0..self.machines.len() {
            self.repair(Repair::Thaw(Node::Broker(broker)));
            (0..self.env.scenario.volumes).for_each(|slot| self.repair(Repair::Volume { broker, slot }));
        }
        for machine in &mut self.machines {
            machine.process.iter_mut().for_each(|process| process.doomed = None);
            machine.sound_disks().for_each(|disk| disk.state().fails_in = None);
        }
        self.clients.finish();
        self.policy = Policy { restore: self.policy.restore.take(), ..Policy::default() };
        self.configure();
    }
}
