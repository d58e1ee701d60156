//! The broker's side of its session with the controller.

use std::sync::Arc;

use paceline_protocol::admin::{Command, Outcome};
use paceline_protocol::control::{Heartbeat, Registration, ToBroker, ToController, VolumeReport};
use paceline_protocol::metadata::{Brokers, CLUSTER_FORMAT, Metadata, Partition};
use paceline_protocol::{ControllerEpoch, Moment, PartitionId};
use paceline_replica::{Assignment, Settings};

use super::{Broker, Hosted};
use crate::checkers::Note;
use crate::disk::Log;
use crate::env::broker_id;
use crate::network::{self, Body, Link, Packet};
use crate::workload::syncs_every_write;

pub struct Session {
    pub link: Link,
    controller_epoch: ControllerEpoch,
}

impl Broker<'_> {
    pub(super) fn handle_control(&mut self, packet: Packet) {
        let in_session = self.process.session.as_ref().is_some_and(|session| session.link.id == packet.link);
        let caller = self.process.callers.extract_if(.., |link| link.id == packet.link).next();
        match (packet.body, caller) {
            (body @ Body::Connect, _) => {
                let mut link = Link::accept(self.env, &Packet { body, ..packet });
                link.send(self.env, Body::Accepted);
                self.process.callers.push(link);
            }
            (Body::ToBroker(ToBroker::Hello { controller_epoch, .. }), Some(link)) => {
                self.greet(link, controller_epoch)
            }
            (Body::ToBroker(message), _) if in_session => self.handle_message(message),
            (Body::Closed, _) if in_session => self.process.session = None,
            (body, _) => network::reset(self.env, &Packet { body, ..packet }),
        }
    }

    pub(super) fn tell_controller(&mut self, message: ToController) {
        if let Some(session) = &mut self.process.session {
            session.link.send(self.env, Body::ToController(message));
        }
    }

    pub fn ask_for_producer_ids(&mut self) {
        let request = self.env.unique();
        self.tell_controller(ToController::Command { request, command: Command::AllocateProducerIds });
    }

    pub(super) fn heartbeat(&mut self) {
        let silences =
            self.process.upstreams.iter().map(|(leader, it)| (broker_id(*leader), self.env.now.0 - it.heard.0));
        let heartbeat = Heartbeat {
            applied: self.process.view.as_ref().map(|view| view.version).unwrap_or_default(),
            stopping: self.process.stop_at.is_some(),
            volumes: self.volume_reports(),
            silent_leaders: silences.filter(|(_, silence)| *silence > 300).collect(),
            ..Heartbeat::default()
        };
        self.tell_controller(ToController::Heartbeat(heartbeat));
    }

    fn volume_reports(&self) -> Vec<VolumeReport> {
        let reports = self.disk.volumes.iter().zip(&self.process.online).map(|(volume, online)| VolumeReport {
            id: online.then_some(volume.id),
            stalled_ms: volume.hung_since.map_or(0, |since| self.env.now.0 - since.0),
            ..VolumeReport::default()
        });
        reports.collect()
    }

    fn greet(&mut self, link: Link, controller_epoch: ControllerEpoch) {
        if self.process.session.as_ref().is_some_and(|live| controller_epoch < live.controller_epoch) {
            return link.close(self.env);
        }
        self.hang_up();
        self.process.session = Some(Session { link, controller_epoch });
        let stored = self.disk.metadata.as_ref();
        let registration = Registration {
            broker: broker_id(self.index),
            incarnation: self.process.incarnation,
            cluster: stored.map(|metadata| metadata.cluster.id),
            metadata: stored.map(|metadata| metadata.version).unwrap_or_default(),
            format: CLUSTER_FORMAT,
            clean_epoch: self.process.clean_epoch,
            rack: Some(format!("rack-{}", self.index % self.env.scenario.racks)),
            volumes: self.volume_reports(),
            lost: if self.process.view.is_none() { self.process.lost.clone() } else { Vec::new() },
            ..Registration::default()
        };
        self.tell_controller(ToController::Register(registration));
        self.heartbeat();
    }

    fn hang_up(&mut self) {
        if let Some(session) = self.process.session.take() {
            session.link.close(self.env);
        }
    }

    fn handle_message(&mut self, message: ToBroker) {
        match message {
            ToBroker::Snapshot(next) => {
                let follows = |held: &Arc<Metadata>| held.cluster.id == next.cluster.id && held.version <= next.version;
                if self.disk.metadata.as_ref().is_none_or(follows) {
                    self.adopt(next);
                } else {
                    self.hang_up();
                }
            }
            ToBroker::Delta(delta) => {
                let mut next = self.disk.metadata.as_deref().cloned().unwrap_or_default();
                if next.apply(&delta).is_ok() { self.adopt(Arc::new(next)) } else { self.hang_up() }
            }
            ToBroker::AskMetadata => {
                if let Some(metadata) = self.disk.metadata.clone() {
                    self.tell_controller(ToController::Metadata(metadata));
                }
            }
            ToBroker::AskLogEnds(partitions) => {
                let ends = partitions.into_iter().filter_map(|partition| {
                    let context = self.disk.log(partition)?.context(self.env.now);
                    self.process.replicas.get(&partition)?.replica.log_end(context)
                });
                let ends: Vec<_> = ends.collect();
                self.env.trace(format_args!("broker {} answers {ends:?}", self.index));
                self.tell_controller(ToController::LogEnds(ends));
            }
            ToBroker::Handoff(handoffs) => {
                for handoff in handoffs {
                    self.drive(handoff.partition, |replica, context, effects| {
                        replica.handle_handoff(context, handoff, effects);
                    });
                }
            }
            ToBroker::MayStop => self.process.stop_at = self.process.stop_at.min(Some(Moment(self.env.now.0 + 100))),
            ToBroker::Answer { answer: Ok(Outcome::ProducerIds(ids)), .. } => {
                self.env.notes.push(Note::ProducerIds(ids))
            }
            ToBroker::Hello { .. } | ToBroker::Refused(_) | ToBroker::Answer { .. } => {}
        }
    }

    fn adopt(&mut self, metadata: Arc<Metadata>) {
        self.env.notes.push(Note::Told(self.index, metadata.version));
        self.disk.metadata = Some(metadata.clone());
        let me = metadata.brokers.get(&broker_id(self.index));
        if me.is_some_and(|me| me.incarnation == self.process.incarnation) {
            self.act_on(metadata);
        }
    }

    /// Opens, updates and deletes replicas to match the metadata.
    pub(super) fn act_on(&mut self, view: Arc<Metadata>) {
        let epoch = self.process.epoch(self.index);
        let before = self.process.view.replace(view.clone());
        if epoch != self.process.epoch(self.index) {
            self.redial_leaders();
        }
        let brokers_changed = before.as_ref().is_none_or(|before| before.brokers != view.brokers);
        for topic in view.topics() {
            for (id, partition) in topic.indexed() {
                let Some(mine) = partition.replica(broker_id(self.index)) else {
                    self.process.replicas.remove(&id);
                    if self.disk.logs.remove(&id).is_some() {
                        self.env.notes.push(Note::Shortened(id));
                    }
                    continue;
                };
                let new = || (usize::from(mine.volume.0), Log::default());
                let (slot, log) = self.disk.logs.entry(id).or_insert_with(new);
                let open = self.process.replicas.contains_key(&id);
                let changed = before.as_ref().and_then(|before| before.partition(id)) != Some(partition);
                // A log that is added again before its deletion was seen may sit on another volume than was chosen.
                if !open || changed {
                    *slot = usize::from(mine.volume.0);
                }
                if !self.process.online[*slot] {
                    self.process.replicas.remove(&id);
                } else if !open || changed || brokers_changed {
                    let new = || Hosted::new(id, self.index, log.saved_high_watermark, syncs_every_write(topic));
                    let syncs = self.process.replicas.entry(id).or_insert_with(new).syncs_every_write;
                    self.assign(id, partition, &view, syncs);
                }
            }
        }
        self.drop_unused_upstreams();
    }

    fn assign(&mut self, id: PartitionId, partition: &Partition, metadata: &Metadata, sync_before_ack: bool) {
        let scenario = &self.env.scenario;
        let settings = Settings { max_lag: scenario.max_lag, max_stall: scenario.session_timeout, sync_before_ack };
        let throttled = partition.movement.iter().filter(|movement| movement.throttle.is_some());
        let throttled: Brokers = throttled.flat_map(|movement| movement.adding()).collect();
        let assignment = Assignment { partition, metadata, settings, throttled };
        self.drive(id, |replica, context, effects| replica.handle_metadata(context, &assignment, effects));
    }
}
