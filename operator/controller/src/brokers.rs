//! Registrations, heartbeats and volumes.

use std::collections::BTreeSet;

use paceline_protocol::control::{Heartbeat, Registration, ToBroker, VolumeReport};
use paceline_protocol::encoding::Format;
use paceline_protocol::metadata::{Broker, BrokerState, Replica, Version, Volume};
use paceline_protocol::{BrokerEpoch, BrokerId, PartitionId, VolumeId, VolumeSlot};

use crate::commit::Held;
use crate::controller::Stage;
use crate::discards::brings_known_volume;
use crate::partition::Roles;
use crate::{Cause, Controller, Effect, Event, VolumeChange};

impl Controller {
    pub(crate) fn handle_registration(&mut self, broker: BrokerId, registration: Registration) {
        if registration.broker != broker {
            return self.refuse(broker, format!("broker {} answers at its address", registration.broker));
        }
        let (cluster, version) = (registration.cluster, registration.metadata);
        self.rebuild_if_behind(broker, &registration);
        let Some(peer) = self.peers.get_mut(&broker) else { return };
        let Some(session) = &mut peer.session else { return };
        if session.admitted {
            return self.drop_session(broker);
        }
        session.may_vote = registration.format >= u32::from(Format::SECOND.0) && version != Version::default();
        peer.promised = session.may_vote.then(|| session.vote.map(|vote| vote.promised).unwrap_or_default());
        session.registration = Some(registration);
        peer.holds = Some((cluster, version));
        peer.recovery = None;
        self.prepare();
        self.admit_waiting();
        self.try_to_start();
    }

    /// A registration that is refused stays on its session, since the reason may pass.
    pub(crate) fn admit_waiting(&mut self) {
        if self.stage != Stage::Active {
            return;
        }
        let waiting = self.peers.values().filter_map(|peer| peer.session.as_ref()?.registration.clone());
        let mut admitted = Vec::new();
        for registration in Vec::from_iter(waiting) {
            if let Some(reason) = self.objection(&registration) {
                self.refuse(registration.broker, reason);
            } else if self.draft.brokers.contains_key(&registration.broker) || !self.is_store_unusable() {
                admitted.push(registration.broker);
                self.admit(registration);
            }
        }
        self.revive(&admitted);
    }

    pub(crate) fn handle_heartbeat(&mut self, broker: BrokerId, mut heartbeat: Heartbeat) {
        self.excuse_pauses(broker, &mut heartbeat);
        self.update_volumes(broker, &heartbeat.volumes, true);
        for (id, volume) in &heartbeat.swapped {
            self.place_on_volume(*id, broker, *volume);
        }
        let Some(peer) = self.peers.get_mut(&broker) else { return };
        let full = |heartbeat: &Heartbeat| Vec::from_iter(heartbeat.volumes.iter().map(|volume| volume.full));
        if heartbeat.stopping != peer.heartbeat.stopping || full(&heartbeat) != full(&peer.heartbeat) {
            self.timers.leaders.by(self.now);
        }
        peer.heartbeat = heartbeat;
        peer.session.iter_mut().for_each(|session| session.last_heartbeat = Some(self.now));
        self.look_for_sickness(broker);
        self.revive(&[broker]);
    }

    /// Gives brokers that are in touch the states that they should have, and then holds the elections that allows.
    pub(crate) fn revive(&mut self, brokers: &[BrokerId]) {
        let mut returned = false;
        for &broker in brokers {
            let stopping = self.is_planned_to_stop(broker) || self.is_terminating(broker);
            let state = if stopping { BrokerState::Stopping } else { BrokerState::Active };
            if self.draft.brokers.get(&broker).is_none_or(|known| known.state == state) {
                continue;
            }
            self.draft.edit_broker(broker, |known| known.state = state);
            self.reconsider();
            returned |= !stopping;
            if stopping {
                self.note(Event::BrokerStopping(broker));
            }
        }
        if returned {
            for id in self.draft.leaderless().clone() {
                self.revise(id, Cause::Returned, |_| {});
            }
        }
    }

    pub(crate) fn update_racks(&mut self) {
        for (id, rack) in self.expected.clone().into_iter().filter(|(_, rack)| rack.is_some()) {
            if self.stage == Stage::Active && self.draft.brokers.get(&id).is_some_and(|known| known.rack != rack) {
                self.draft.edit_broker(id, |known| known.rack = rack);
                self.reconsider();
            }
        }
    }

    fn objection(&self, registration: &Registration) -> Option<String> {
        let (id, cluster) = (registration.broker, &self.draft.cluster);
        if let Some(other) = registration.cluster.filter(|other| *other != cluster.id) {
            return Some(format!("its volumes belong to cluster {other}, but this is cluster {}", cluster.id));
        }
        if registration.format < cluster.format {
            let (understood, needed) = (registration.format, cluster.format);
            return Some(format!("it knows format {understood}, but the cluster has {needed}; run a newer release"));
        }
        for (slot, volume) in registration.volumes.iter().enumerate() {
            for (owner, broker) in &self.draft.brokers {
                let known = broker.volumes.iter().position(|known| Some(known.id) == volume.id);
                if let Some(known) = known.filter(|known| (*owner, *known) != (id, slot)) {
                    return Some(format!("its volume {slot}, {:?}, is volume {known} of broker {owner}", volume.path));
                }
            }
        }
        let Some(known) = self.draft.brokers.get(&id) else {
            return cluster.policy.is_leaving(id).then(|| "the cluster is declared with fewer brokers".to_owned());
        };
        let same_disk = brings_known_volume(known, registration);
        if known.discarded_claims.is_some() && (same_disk || registration.volumes.iter().all(|it| it.id.is_none())) {
            return Some("its volumes have been given up, and it needs new ones; see `paceline replace`".to_owned());
        }
        // A volume's lock shows that the process which had it before is gone. Without one, only its silence does.
        let may_live = known.state != BrokerState::Fenced && known.incarnation != registration.incarnation;
        (may_live && !same_disk).then(|| "another process has its ID, until that one's session expires".to_owned())
    }

    fn refuse(&mut self, broker: BrokerId, reason: String) {
        let Some(peer) = self.peers.get_mut(&broker).filter(|peer| peer.refusal.as_ref() != Some(&reason)) else {
            return;
        };
        peer.refusal = Some(reason.clone());
        self.outbox.push(Effect::Send(broker, ToBroker::Refused(reason.clone())));
        self.outbox.push(Effect::Event(Event::BrokerRefused { broker, reason }));
    }

    fn admit(&mut self, registration: Registration) {
        let id = registration.broker;
        let known = self.draft.brokers.get(&id);
        let restarted =
            known.is_none_or(|known| known.incarnation != registration.incarnation || known.discarded_claims.is_some());
        let state = known.map(|known| known.state);
        // The controller before this one may have been told that the broker is going down.
        let terminating =
            self.is_terminating(id) || (state == Some(BrokerState::Stopping) && !self.is_planned_to_stop(id));
        if restarted {
            self.register_process(&registration);
        } else if state == Some(BrokerState::Fenced) {
            self.note(Event::BrokerUnfenced(id));
        }
        self.update_volumes(id, &registration.volumes, !restarted);
        self.draft.edit_broker(id, |known| known.addresses = registration.addresses);

        let Some(peer) = self.peers.get_mut(&id) else { return };
        let Some(session) = &mut peer.session else { return };
        (session.registration, session.admitted) = (None, true);
        let session = session.id;
        (peer.heard, peer.steady_since, peer.refusal) = (Some(self.now), self.now, None);
        let volumes = registration.volumes;
        peer.heartbeat = Heartbeat { volumes, stopping: terminating && !restarted, ..Heartbeat::default() };
        if restarted || state == Some(BrokerState::Fenced) {
            peer.hold(self.now);
        }
        let from = Some(registration.metadata).filter(|from| !restarted && peer.offered_from != Some(*from));
        peer.offered_from = from;
        self.hold(Held::Sync(session, from));
        if restarted && state.is_some() {
            self.draft.set_urgent(true);
        }
        self.timers.leaders.by(self.now);
        self.timers.recovery.by(self.now);
    }

    /// Records a new process, fenced for now, and takes from it what its predecessor may have lost.
    fn register_process(&mut self, registration: &Registration) {
        let id = registration.broker;
        let known = self.draft.brokers.get(&id).cloned();
        let clean = known.as_ref().is_none_or(|known| registration.clean_epoch == Some(known.epoch));
        if known.is_none() && self.draft.partition_count() > 0 {
            self.draft.edit_cluster(|cluster| cluster.newcomers.extend([id]));
        }
        let known = known.unwrap_or_default();
        if let Some(peer) = self.peers.get_mut(&id).filter(|_| !clean && known.state != BrokerState::Fenced) {
            peer.record_failure(self.now);
        }
        let epoch = self.next_epoch(known.epoch);
        let rack = self.expected.get(&id).cloned().flatten().or(registration.rack.clone()).or(known.rack.clone());
        let (incarnation, state, format) = (registration.incarnation, BrokerState::Fenced, registration.format);
        self.draft.put_broker(id, Broker { epoch, incarnation, rack, state, format, discarded_claims: None, ..known });
        self.note(Event::BrokerRegistered { broker: id, epoch, clean });

        for partition in self.draft.select(|partition| partition.is_complete_on(id)) {
            if clean {
                self.revise(partition, Cause::Restarted, |partition| partition.leave_isr(id));
            } else {
                self.revise(partition, Cause::UncleanRestart, |partition| partition.disqualify(id));
            }
        }
        self.mark_lost(id, registration.lost.clone());
    }

    /// The sequence makes it higher than any that a removed broker of this ID had, or that a rebuild has lost.
    fn next_epoch(&self, last: BrokerEpoch) -> BrokerEpoch {
        last.next().max(BrokerEpoch(i64::try_from(self.draft.version.sequence).unwrap_or(0)))
    }

    /// With `new_epoch`, a change also raises the broker's epoch, which voids what leaders know of its logs.
    fn update_volumes(&mut self, broker: BrokerId, reports: &[VolumeReport], new_epoch: bool) {
        let Some(known) = self.draft.brokers.get(&broker) else { return };
        let seen = |slot: usize| {
            let (old, id) = (known.volumes.get(slot), reports.get(slot).and_then(|report| report.id));
            Volume { id: id.or(old.map(|old| old.id)).unwrap_or_default(), online: id.is_some() }
        };
        let volumes = Vec::from_iter((0..known.volumes.len().max(reports.len())).map(seen));
        if volumes == known.volumes {
            return;
        }
        let changes = (0..).zip(known.volumes.iter().zip(&volumes)).filter(|(_, (old, new))| old != new);
        let changes = Vec::from_iter(changes.map(|(slot, (old, new))| match new.online {
            false => (VolumeSlot(slot), VolumeChange::Offline),
            true if old.id == new.id || old.id == VolumeId::default() => (VolumeSlot(slot), VolumeChange::Online),
            true => (VolumeSlot(slot), VolumeChange::Replaced),
        }));
        let (old_epoch, epoch) = (known.epoch, if new_epoch { self.next_epoch(known.epoch) } else { known.epoch });
        self.draft.edit_broker(broker, |known| (known.volumes, known.epoch) = (volumes, epoch));
        self.draft.edit_cluster(|cluster| {
            let stop = cluster.planned_stop.iter_mut().filter(|stop| (stop.broker, stop.epoch) == (broker, old_epoch));
            stop.for_each(|stop| stop.epoch = epoch);
        });
        self.reconsider();

        for (slot, change) in changes {
            self.note(Event::Volume { broker, slot, change });
            let may_be_there = |replica: &Replica| replica.volume == slot || replica.next_volume == Some(slot);
            let affected = self.draft.select(|partition| partition.replica(broker).is_some_and(may_be_there));
            if change == VolumeChange::Offline {
                for id in affected {
                    self.revise(id, Cause::VolumeOffline, |partition| partition.disqualify(broker));
                }
            } else {
                // Even the same disk may come back from a failure without what had been synced to it.
                self.mark_lost(broker, affected);
            }
        }
    }

    pub(crate) fn mark_lost(&mut self, broker: BrokerId, partitions: Vec<PartitionId>) {
        for id in BTreeSet::from_iter(partitions) {
            self.revise(id, Cause::DataLost, |partition| {
                partition.disqualify(broker);
                partition.edit_replica(broker, |replica| replica.refilling = true);
            });
        }
    }
}
