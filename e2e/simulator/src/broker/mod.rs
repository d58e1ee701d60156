//! A broker's machine, and the process that hosts the real replicas on it.

mod clients;
mod replication;
mod session;

use std::collections::BTreeMap;
use std::sync::Arc;

use paceline_protocol::metadata::Metadata;
use paceline_protocol::{BrokerEpoch, Incarnation, Moment, Offset, PartitionId};
use paceline_replica::Replica;

use self::clients::Waiter;
use self::replication::{Downstream, Upstream};
use self::session::Session;
use crate::checkers::{Note, Position};
use crate::disk::Disk;
use crate::env::{Env, Node, broker_id};
use crate::network::{self, Body, Link, Packet};

/// A stopping broker gives up on its handoff after this long.
const LONGEST_HANDOFF_MS: u64 = 8000;

pub struct Machine {
    pub index: usize,
    pub disk: Disk,
    pub process: Option<Process>,
    /// Without power, nothing answers at all.
    pub powered: bool,
    /// When a new process starts, if none is running.
    pub start_at: Moment,
    /// The template that its pod was made from, and whether that pod is being deleted.
    pub revision: u32,
    pub deleted: bool,
    /// The disk may have lost records that processes before this one had.
    pub trusted_from: Incarnation,
}

pub struct Process {
    pub incarnation: Incarnation,
    /// The packets that wait while it is frozen.
    pub frozen: Option<Vec<Packet>>,
    /// By slot.
    pub online: Vec<bool>,
    pub replicas: BTreeMap<PartitionId, Hosted>,
    /// When it stops, with or without leave.
    stop_at: Option<Moment>,
    clean_epoch: Option<BrokerEpoch>,
    lost: Vec<PartitionId>,
    /// None until metadata names this process.
    view: Option<Arc<Metadata>>,
    /// Connections from operators that have not said who they are.
    callers: Vec<Link>,
    session: Option<Session>,
    upstreams: BTreeMap<usize, Upstream>,
    downstreams: BTreeMap<u64, Downstream>,
    ticks: u64,
}

pub struct Hosted {
    pub replica: Replica,
    syncs_every_write: bool,
    sync_due: bool,
    /// By follower: the link of its stream.
    routes: BTreeMap<usize, u64>,
    waiters: Vec<Waiter>,
    noted: Option<Position>,
}

/// A running broker, with all that it acts on.
pub struct Broker<'a> {
    index: usize,
    disk: &'a mut Disk,
    process: &'a mut Process,
    env: &'a mut Env,
}

/// How a process ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Clean,
    /// The page cache survives, and the kernel closes its connections.
    Killed,
    PowerLoss,
}

impl Machine {
    pub fn new(env: &mut Env, index: usize) -> Self {
        let (disk, start_at, trusted_from) = (Disk::new(env), env.now, Incarnation(0));
        Machine { index, disk, process: None, powered: true, start_at, revision: 0, deleted: false, trusted_from }
    }

    /// None unless a process runs and is not frozen.
    pub fn running<'a>(&'a mut self, env: &'a mut Env) -> Option<Broker<'a>> {
        let process = self.process.as_mut().filter(|process| process.frozen.is_none())?;
        Some(Broker { index: self.index, disk: &mut self.disk, process, env })
    }

    pub fn start(&mut self, env: &mut Env) {
        env.trace(format_args!("broker {} starts", self.index));
        self.powered = true;
        let online: Vec<_> = self.disk.volumes.iter().map(|volume| !volume.broken).collect();
        self.disk.logs.values_mut().for_each(|(_, log)| log.recover(env, self.index));
        let assigned = self.disk.metadata.iter().flat_map(|metadata| metadata.partitions());
        let missing = assigned.filter(|(id, partition)| {
            partition.replica(broker_id(self.index)).is_some() && !self.disk.logs.contains_key(id)
        });
        self.process = Some(Process {
            incarnation: Incarnation(env.unique().into()),
            frozen: None,
            online,
            replicas: BTreeMap::new(),
            stop_at: None,
            lost: missing.map(|(id, _)| id).collect(),
            clean_epoch: self.disk.clean_marker.take(),
            view: None,
            callers: Vec::new(),
            session: None,
            upstreams: BTreeMap::new(),
            downstreams: BTreeMap::new(),
            ticks: 0,
        });
    }

    pub fn end(&mut self, env: &mut Env, ending: Ending, down_ms: u64) {
        env.trace(format_args!("broker {} ends: {ending:?}", self.index));
        self.start_at = Moment(env.now.0 + down_ms);
        if ending == Ending::PowerLoss {
            self.powered = false;
            self.disk.logs.values_mut().for_each(|(_, log)| log.lose_cache(env, self.index));
            self.note_damage(env);
        }
        let Some(process) = self.process.take() else { return };
        let sound = process.online.iter().all(|online| *online);
        if !sound {
            self.note_damage(env);
        }
        if ending == Ending::Clean && sound && self.disk.volumes.iter().all(|volume| volume.hung_since.is_none()) {
            for (id, (_, log)) in &mut self.disk.logs {
                let hosted = process.replicas.get(id).map(|hosted| hosted.replica.high_watermark());
                log.checkpoint(env, self.index, hosted.unwrap_or(log.saved_high_watermark));
            }
            self.disk.clean_marker = process.epoch(self.index).or(process.clean_epoch);
        }
        if ending != Ending::PowerLoss {
            let upstreams = process.upstreams.into_values().filter_map(|upstream| upstream.link);
            let downstreams = process.downstreams.into_values().map(|downstream| downstream.link);
            let control = process.callers.into_iter().chain(process.session.map(|session| session.link));
            control.chain(upstreams).chain(downstreams).for_each(|link| link.close(env));
        }
    }

    /// The disk of a stopped broker may have lost records.
    pub fn note_damage(&mut self, env: &mut Env) {
        self.trusted_from = Incarnation(env.unique().into());
        env.notes.push(Note::Damaged);
    }

    pub fn terminate(&mut self, env: &mut Env) {
        let Some(process) = &mut self.process else { return };
        env.trace(format_args!("broker {} is told to stop", self.index));
        let patience = if process.view.is_some() { LONGEST_HANDOFF_MS } else { 0 };
        process.stop_at.get_or_insert(Moment(env.now.0 + patience));
        if let Some(mut broker) = self.running(env) {
            broker.heartbeat();
        }
    }

    pub fn is_due_to_stop(&self, now: Moment) -> bool {
        self.process
            .as_ref()
            .is_some_and(|process| process.frozen.is_none() && process.stop_at.is_some_and(|at| at <= now))
    }

    pub fn is_ready(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.frozen.is_none() && process.view.is_some())
    }

    /// An I/O error takes the volume offline, and what it had not synced may be gone.
    pub fn break_volume(&mut self, env: &mut Env, slot: usize) {
        self.disk.volumes[slot].broken = true;
        self.disk.logs_on(slot).for_each(|log| log.lose_cache(env, self.index));
        let Some(process) = &mut self.process else { return self.note_damage(env) };
        process.online[slot] = false;
        process.replicas.retain(|id, _| self.disk.logs.get(id).is_some_and(|(on, _)| *on != slot));
        env.notes.push(Note::Damaged);
    }

    pub fn receive(&mut self, env: &mut Env, packet: Packet) {
        if let Some(waiting) = self.process.as_mut().and_then(|process| process.frozen.as_mut()) {
            waiting.push(packet);
        } else if let Some(mut broker) = self.running(env) {
            match (packet.from, &packet.body) {
                (Node::Operator(_), _) => broker.handle_control(packet),
                (_, Body::Closed) => broker.handle_link_closed(packet.link),
                _ => broker.handle_replication(packet),
            }
        } else if self.powered {
            network::reset(env, &packet);
        }
    }

    /// Whether a ping on this link would be answered.
    pub fn answers_on(&self, link: u64) -> bool {
        self.process.as_ref().is_some_and(|process| process.frozen.is_none() && process.downstreams.contains_key(&link))
    }
}

impl Process {
    fn epoch(&self, index: usize) -> Option<BrokerEpoch> {
        Some(self.view.as_ref()?.brokers.get(&broker_id(index))?.epoch)
    }

    /// Its links to leaders.
    pub fn upstream_links(&self) -> impl Iterator<Item = (usize, u64)> {
        self.upstreams.iter().filter_map(|(leader, upstream)| Some((*leader, upstream.link.as_ref()?.id)))
    }
}

impl Broker<'_> {
    /// `answering` has one bit for each leader that would answer a ping.
    pub fn tick(&mut self, answering: u8) {
        self.process.ticks += 1;
        self.watch_leaders(answering);
        self.revive_volumes();
        let restless = self.process.replicas.iter().filter(|(_, hosted)| hosted.replica.needs_ticks());
        for id in Vec::from_iter(restless.map(|(id, _)| *id)) {
            self.drive(id, |replica, context, effects| replica.handle_tick(context, effects));
        }
        if self.process.ticks.is_multiple_of(2) {
            self.heartbeat();
        }
        if self.env.rng.u32(..8) == 0 && !self.process.replicas.is_empty() {
            let chosen = self.env.rng.usize(..self.process.replicas.len());
            if let Some(id) = self.process.replicas.keys().nth(chosen).copied() {
                self.flush(id, true);
            }
        }
    }

    /// Syncs one log, unless its volume hangs.
    pub fn flush(&mut self, id: PartitionId, checkpoint: bool) {
        let (Some(hosted), Some((slot, log))) = (self.process.replicas.get_mut(&id), self.disk.logs.get_mut(&id))
        else {
            return;
        };
        hosted.sync_due = false;
        if self.disk.volumes[*slot].hung_since.is_some() {
            return;
        }
        if checkpoint || log.saved_start < log.start {
            log.checkpoint(self.env, self.index, hosted.replica.high_watermark());
        }
        log.sync(self.env, self.index);
        self.drive(id, |replica, context, effects| replica.handle_log_change(context, effects));
    }

    /// Does what waited for a hung volume or a frozen process.
    pub fn flush_all(&mut self) {
        for id in Vec::from_iter(self.process.replicas.keys().copied()) {
            self.flush(id, false);
        }
    }

    /// A volume comes back only once metadata has shown it offline.
    fn revive_volumes(&mut self) {
        let Some(view) = self.process.view.clone().filter(|_| self.process.online.contains(&false)) else { return };
        for slot in 0..self.disk.volumes.len() {
            let known = view.brokers.get(&broker_id(self.index)).and_then(|known| known.volumes.get(slot));
            if !self.process.online[slot] && !self.disk.volumes[slot].broken && known.is_some_and(|it| !it.online) {
                self.env.trace(format_args!("broker {} brings volume {slot} back", self.index));
                self.disk.logs_on(slot).for_each(|log| log.recover(self.env, self.index));
                self.process.online[slot] = true;
                self.act_on(view.clone());
            }
        }
    }
}

impl Hosted {
    fn new(id: PartitionId, index: usize, high_watermark: Offset, syncs_every_write: bool) -> Self {
        let replica = Replica::new(id, broker_id(index), high_watermark);
        Hosted {
            replica,
            syncs_every_write,
            sync_due: false,
            routes: BTreeMap::new(),
            waiters: Vec::new(),
            noted: None,
        }
    }
}
