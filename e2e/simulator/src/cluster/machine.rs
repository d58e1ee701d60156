//! A broker's machine: its disks, and the process that runs on them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use paceline_broker::{Broker, Settings, clock};
use paceline_protocol::admin::Outcome;
use paceline_protocol::control::ToBroker;
use paceline_protocol::metadata::{Metadata, Version};
use paceline_protocol::{Incarnation, Moment, PartitionId, VolumeSlot};
use paceline_rpc::BrokerSession;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::checkers::Note;
use super::env::{Env, Node, broker_id};
use super::logging::RUNNING;
use super::logs::Log;
use super::network::{self, Body, Packet, Port};
use super::observer::Seen;
use super::platform::{self, Simulated};
use super::socket::Sockets;
use super::volumes::Volumes;

/// What the calendar shows when a run begins.
pub const START_UNIX_MS: i64 = 1_800_000_000_000;
const CONTROLLER_WAIT: Duration = Duration::from_secs(8);

pub struct Machine {
    pub index: usize,
    pub volumes: Arc<Volumes>,
    /// By slot.
    pub health: Vec<Health>,
    /// What its volumes hold.
    pub logs: BTreeMap<PartitionId, Log>,
    pub stored: Option<Arc<Metadata>>,
    pub process: Option<Process>,
    /// Without power, nothing answers at all.
    pub powered: bool,
    /// When a new process starts, if none is running.
    pub start_at: Moment,
    /// The template that its pod was made from, and whether that pod is being deleted.
    pub revision: u32,
    pub deleted: bool,
    /// The disks may have lost records that processes before this one had.
    pub trusted_from: Incarnation,
}

/// A volume's way from a failure back into use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Sound,
    /// It gives errors. Once the broker has met one, what was not synced is lost, or with `wiped` everything.
    Failing {
        wiped: bool,
    },
    Broken,
    /// It works again, and the broker has yet to reopen it.
    Repaired,
}

pub struct Process {
    pub broker: Arc<Broker>,
    pub replicas: BTreeMap<PartitionId, Seen>,
    pub stored: Option<Arc<Metadata>>,
    /// The newest metadata that it has synced to a volume which has not failed since.
    pub saved: Option<Version>,
    /// The last decision that has arrived, and the producer IDs that it may use once it has taken each decision.
    arrived: Version,
    pub producer_ids: Vec<(Version, Range<i64>)>,
    /// A volume failed while it was starting, so it may have opened files there that now give errors.
    pub may_hold_lost_files: bool,
    /// It ends so once one of its disks has counted down to a failure.
    pub doomed: Option<(Ending, u64)>,
    sessions: mpsc::Sender<BrokerSession>,
    is_serving: Arc<AtomicBool>,
    exit: oneshot::Receiver<Result<(), String>>,
    started: (Instant, i64),
}

/// How a process ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The page cache survives, and the kernel closes its connections.
    Killed,
    PowerLoss,
}

impl Machine {
    pub fn new(env: &mut Env, index: usize) -> Self {
        Machine {
            index,
            volumes: Arc::new(Volumes::new(env)),
            health: vec![Health::Sound; env.scenario.volumes],
            logs: BTreeMap::new(),
            stored: None,
            process: None,
            powered: true,
            start_at: env.now,
            revision: 0,
            deleted: false,
            trusted_from: Incarnation(0),
        }
    }

    pub fn node(&self) -> Node {
        Node::Broker(self.index)
    }

    pub fn log(&self, partition: PartitionId) -> Option<&Log> {
        self.logs.get(&partition)
    }

    /// None unless the replica is open.
    pub fn replica(&self, partition: PartitionId) -> Option<&Seen> {
        self.process.as_ref()?.replicas.get(&partition)
    }

    pub fn is_ready(&self, env: &Env) -> bool {
        !env.executor.is_frozen(self.node()) && self.process.as_ref().is_some_and(|process| process.broker.is_ready())
    }

    /// Call it before any of this broker's code.
    pub fn enter(&self, env: &Env) {
        let now = || (Instant::now(), START_UNIX_MS + env.now.0 as i64);
        let (start, unix_ms) = self.process.as_ref().map_or_else(now, |process| process.started);
        clock::simulate(start, unix_ms);
        RUNNING.set((self.index, env.now));
    }

    pub fn start(&mut self, env: &mut Env, sockets: &Sockets) {
        env.trace(format_args!("broker {} starts", self.index));
        self.powered = true;
        self.enter(env);
        let settings = Settings {
            id: broker_id(self.index),
            rack: Some(format!("rack-{}", self.index % env.scenario.racks)),
            addresses: platform::addresses(self.index),
            volumes: self.volumes.0.iter().map(|volume| volume.path.to_owned()).collect(),
            open_files: env.scenario.open_files,
            memory_limit: None,
            controller_wait: CONTROLLER_WAIT,
        };
        let platform = Simulated {
            node: self.node(),
            spawner: env.executor.spawner.clone(),
            sent: sockets.sent.clone(),
            volumes: self.volumes.clone(),
            rng: Mutex::new(env.rng.fork()),
            process: env.unique(),
            source: env.source.clone(),
            objects: env.objects.clone(),
            slow_syncs: env.scenario.delays / 2,
        };
        let broker = Broker::new(settings, Arc::new(platform));
        let ((sessions, offered), (exited, exit)) = (mpsc::channel(4), oneshot::channel());
        let is_serving = Arc::new(AtomicBool::new(false));
        let (running, serving) = (broker.clone(), is_serving.clone());
        let main = async move {
            let open_ports = || {
                serving.store(true, Ordering::Relaxed);
                Ok(())
            };
            let _ = exited.send(running.run(offered, open_ports).await.map_err(|error| error.to_string()));
        };
        env.executor.spawner.spawn(self.node(), Box::pin(main));
        let (replicas, started) = (BTreeMap::new(), (Instant::now(), START_UNIX_MS + env.now.0 as i64));
        self.process = Some(Process {
            broker,
            replicas,
            stored: None,
            saved: None,
            arrived: Version::default(),
            producer_ids: Vec::new(),
            may_hold_lost_files: false,
            doomed: None,
            sessions,
            is_serving,
            exit,
            started,
        });
    }

    /// Sees to all that follows from a step of one of its tasks.
    pub fn after_step(&mut self, env: &mut Env, sockets: &mut Sockets) {
        let Some(process) = &mut self.process else { return sockets.transmit(env) };
        let exit = process.exit.try_recv().ok();
        let death = process.doomed.filter(|_| self.sound_disks().any(|disk| disk.state().has_failed()));
        if death.is_some() {
            // It would not have lived to send these.
            sockets.discard_unsent();
            env.count("crashes in the middle of work on a disk");
            self.sound_disks().for_each(|disk| disk.state().fails_in = None);
        }
        sockets.transmit(env);
        // The checkers may read what the broker no longer can.
        self.set_failing_disks(None);
        self.observe(env);
        self.set_failing_disks(Some(0));
        (0..self.health.len()).for_each(|slot| self.follow_volume(env, slot));
        if let Some((ending, down_ms)) = death {
            // What it was in the middle of may have been a truncation.
            self.logs.values_mut().for_each(|log| log.synced_end = Default::default());
            self.end(env, sockets, ending, down_ms);
        } else if let Some(outcome) = exit {
            env.trace(format_args!("broker {} exits with {outcome:?}", self.index));
            env.count(if outcome.is_ok() { "clean stops" } else { "starts that failed" });
            let down_ms = env.rng.u64(..1500);
            self.end(env, sockets, Ending::Killed, down_ms);
        }
    }

    fn set_failing_disks(&self, fails_in: Option<u32>) {
        let failing = self.volumes.0.iter().zip(&self.health).filter(|(_, it)| matches!(it, Health::Failing { .. }));
        failing.for_each(|(volume, _)| volume.disk.state().fails_in = fails_in);
    }

    pub fn sound_disks(&self) -> impl Iterator<Item = &crate::disk::Disk> {
        let volumes = self.volumes.0.iter().zip(&self.health);
        volumes.filter(|(_, health)| matches!(health, Health::Sound | Health::Repaired)).map(|(volume, _)| &volume.disk)
    }

    fn follow_volume(&mut self, env: &mut Env, slot: usize) {
        let is_online =
            || self.process.as_ref().is_some_and(|process| process.broker.is_online(VolumeSlot(slot as u16)));
        match self.health[slot] {
            Health::Failing { wiped } if !is_online() => {
                let volume = &self.volumes.0[slot];
                volume.disk.state().cut_power(&mut env.rng);
                volume.disk.state().unmount();
                if wiped {
                    volume.disk.state().empty(volume.path);
                }
                self.health[slot] = Health::Broken;
                if let Some(process) = &mut self.process {
                    process.saved = None;
                    process.may_hold_lost_files |= process.replicas.is_empty();
                    // A controller that knows only earlier processes cannot have heard of this.
                    self.trusted_from = self.trusted_from.max(process.broker.incarnation());
                }
                self.inspect_disks(env);
                env.notes.push(Note::Damaged);
                if self.process.is_none() {
                    self.note_damage(env);
                }
            }
            Health::Repaired if is_online() => self.health[slot] = Health::Sound,
            _ => {}
        }
    }

    pub fn break_volume(&mut self, env: &mut Env, slot: usize, wiped: bool) {
        if self.health[slot] == Health::Sound {
            self.enter(env);
            self.health[slot] = Health::Failing { wiped };
            self.volumes.0[slot].disk.state().fails_in = Some(0);
            self.follow_volume(env, slot);
        }
    }

    /// False if the broker has yet to meet the failure. No real disk loses writes and reports nothing.
    pub fn repair_volume(&mut self, slot: usize) -> bool {
        let volume = &self.volumes.0[slot];
        volume.hung.send_replace(false);
        volume.disk.state().is_full = false;
        if self.health[slot] == Health::Broken {
            volume.disk.state().fails_in = None;
            self.health[slot] = Health::Repaired;
        }
        !matches!(self.health[slot], Health::Failing { .. })
    }

    pub fn end(&mut self, env: &mut Env, sockets: &mut Sockets, ending: Ending, down_ms: u64) {
        env.trace(format_args!("broker {} ends: {ending:?}", self.index));
        self.enter(env);
        self.start_at = Moment(env.now.0 + down_ms);
        // No destructor may reach the disks.
        self.sound_disks().for_each(|disk| disk.state().fails_in = Some(0));
        env.executor.kill(self.node());
        let metadata = self.process.take().and_then(|process| process.saved);
        self.sound_disks().for_each(|disk| disk.state().fails_in = None);
        let was_sound = self.health.iter().all(|health| *health == Health::Sound);
        if ending == Ending::PowerLoss {
            self.powered = false;
            sockets.forget(self.node());
            self.volumes.0.iter().for_each(|volume| volume.disk.state().cut_power(&mut env.rng));
        }
        sockets.transmit(env);
        let synced = self.logs.iter().map(|(id, log)| (*id, log.synced_end)).collect();
        (0..self.health.len()).for_each(|slot| self.follow_volume(env, slot));
        self.inspect_disks(env);
        if was_sound {
            env.notes.push(Note::Crashed { broker: self.index, synced, metadata });
        }
        if ending == Ending::PowerLoss || !was_sound {
            self.note_damage(env);
        }
    }

    /// The disks of a stopped broker may have lost records.
    pub fn note_damage(&mut self, env: &mut Env) {
        self.trusted_from = Incarnation(u128::from(env.unique()) << 64);
        env.notes.push(Note::Damaged);
    }

    pub fn terminate(&self, env: &Env) {
        env.trace(format_args!("broker {} is told to stop", self.index));
        self.process.iter().for_each(|process| process.broker.stop());
    }

    pub fn receive(&mut self, env: &mut Env, sockets: &mut Sockets, packet: Packet) {
        match (&mut self.process, &packet.body) {
            (Some(process), &Body::Connect(port))
                if matches!(port, Port::Session | Port::Queries) || process.is_serving.load(Ordering::Relaxed) =>
            {
                let socket = sockets.accept(env, &packet);
                if matches!(port, Port::Session | Port::Replication) {
                    socket.send(Body::Accepted);
                    sockets.transmit(env);
                }
                let serve = platform::serve(process.broker.clone(), process.sessions.clone(), port, socket);
                env.executor.spawner.spawn(self.node(), Box::pin(serve));
            }
            (Some(process), body) => {
                match body {
                    Body::ToBroker(ToBroker::Snapshot(metadata)) => process.arrived = metadata.version,
                    Body::ToBroker(ToBroker::Delta(delta)) => process.arrived = delta.to,
                    Body::ToBroker(ToBroker::Answer { answer: Ok(Outcome::ProducerIds(ids)), .. }) => {
                        process.producer_ids.push((process.arrived, ids.clone()));
                    }
                    _ => {}
                }
                sockets.deliver(env, packet);
            }
            (None, _) if self.powered => network::reset(env, &packet),
            (None, _) => {}
        }
    }
}
