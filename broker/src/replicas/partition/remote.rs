//! A partition's part in the object store: whether it is uploaded, and a new leader's wait for what the bucket has.

use paceline_log::{LogError, RemotePart};
use paceline_protocol::epochs::EpochOffset;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::mirror::COPIED_PRODUCER_IDS;
use paceline_protocol::{LeaderEpoch, Offset};
use paceline_records::Marker;
use paceline_remote::{LocalLog, Manifest};
use paceline_replica::Assignment;
use paceline_wire::ErrorCode;

use super::{Locked, State, Write};
use crate::platform::clock;

/// What a leader that waits knows of the cluster that it was restored from. Without a restore, both are zero.
#[derive(Clone, Copy, Default)]
pub(super) struct Awaited {
    end: Offset,
    first_producer_id: i64,
}

impl State {
    pub fn is_uploaded(&self) -> bool {
        self.is_uploaded
    }

    /// Whether it leads, but has yet to take from the bucket what it may lack.
    pub fn awaits_remote(&self) -> bool {
        self.awaited.is_some()
    }

    /// Whether consumers would see less than the bucket has. What it has taken from there must be committed first.
    pub fn is_catching_up(&self) -> bool {
        self.awaits_remote() || self.replica.high_watermark() < self.caught_up_to
    }

    /// As [`paceline_replica::Replica::latest_offset`], and None while it catches up.
    pub fn latest_offset(&self) -> Option<Offset> {
        self.replica.latest_offset().filter(|_| !self.is_catching_up())
    }

    /// Whether it must wait even for a bucket that does not answer, having nothing to offer in its place.
    pub fn cannot_do_without_remote(&self) -> bool {
        self.awaited.as_ref().is_some_and(|awaited| self.log.end() < awaited.end.max(Offset(1)))
    }

    pub fn remote_log(&self) -> LocalLog<'_> {
        LocalLog::of(&self.log, self.config.cleanup_policy.compact)
    }

    /// The epoch of a recovery election or a restore after which the bucket may have more than this log. A record of that
    /// epoch or a later one shows that some leader has looked.
    pub fn unchecked_since(&self, metadata: &Metadata) -> Option<LeaderEpoch> {
        let (id, checked) =
            (self.log.id(), self.log.epochs().epoch_below(self.log.end()).max(self.log.remote_checked()));
        let restored = metadata.topic(id.topic)?.settings.restored.as_ref().filter(|it| it.end(id.index) > Offset(0));
        metadata.partition(id)?.recovered_in.max(restored.map(|it| it.epoch)).filter(|since| Some(*since) > checked)
    }

    /// Call it before the replica takes in the same metadata.
    pub(super) fn assign_upload(&mut self, assignment: &Assignment<'_>) {
        let topic = assignment.metadata.topic(self.log.id().topic);
        self.is_uploaded = topic.is_some_and(|topic| assignment.metadata.uploads(topic, &self.config));
        // What its config is now says nothing of what has left the disks before.
        let is_internal = topic.is_some_and(|topic| topic.is_internal());
        self.log.settle_lost_start(!is_internal && assignment.metadata.declared.has_had_object_store());
    }

    /// Call it after that.
    pub(super) fn assign_wait(&mut self, assignment: &Assignment<'_>, is_new_epoch: bool) {
        if is_new_epoch {
            self.caught_up_to = Offset(0);
        }
        if !self.is_uploaded || !self.replica.is_leader() || self.following().is_some() {
            if self.awaited.take().is_some() && self.replica.is_leader() {
                self.resume_epoch();
            }
        } else if is_new_epoch {
            let id = self.log.id();
            let restored = assignment.metadata.topic(id.topic).and_then(|topic| topic.settings.restored.as_ref());
            let awaited = restored.map_or_else(Awaited::default, |restored| Awaited {
                end: restored.end(id.index),
                first_producer_id: restored.first_producer_id,
            });
            let is_inherited = |id| id < awaited.first_producer_id || (restored.is_some() && id >= COPIED_PRODUCER_IDS);
            let waits = self.unchecked_since(assignment.metadata).is_some()
                || self.log.end() < awaited.end
                || self.log.producers_in_transactions().any(is_inherited);
            self.awaited = waits.then(|| Box::new(awaited));
        }
    }

    /// Batches from the bucket have displaced the leader's own epoch.
    fn resume_epoch(&mut self) {
        let epoch = self.replica.leader_epoch().unwrap_or_default();
        if self.log.epochs().starts().last().is_none_or(|last| last.epoch < epoch) {
            self.log.start_epoch(epoch);
            self.log.reach_epoch(EpochOffset { epoch, offset: self.log.end() });
        }
    }
}

impl Locked<'_> {
    /// Empties the log of a leader that waits, which then goes on at `offset`. It waits for the disk.
    pub fn restart_from_remote(
        &mut self,
        epoch: LeaderEpoch,
        offset: Offset,
        manifest: &Manifest,
    ) -> Result<(), ErrorCode> {
        self.check_leader().and(self.check_epoch(epoch.0))?;
        if self.awaits_remote() && self.log.end() < offset {
            let start = manifest.start.max(self.log.earliest());
            let restarted = self.log.restart_after(offset, Some(RemotePart::new(start, manifest.epochs.clone())));
            self.partition.disk.load().check(restarted).map_err(|_| ErrorCode::KAFKA_STORAGE_ERROR)?;
            self.resume_epoch();
            if let Some(deletion) = self.log.epochs().deletion() {
                let start = self.log.epochs().start_after(deletion, offset);
                self.log.raise_start(start);
            }
            self.log_changed();
        }
        Ok(())
    }

    /// The batches keep their leader epochs, so a successor can tell that they are not all yet.
    pub fn append_from_remote(&mut self, batches: &[u8]) -> Result<(), LogError> {
        let epoch = self.replica.leader_epoch().unwrap_or_default();
        self.partition.disk.load().write(|| self.state.log.append(batches, epoch))?;
        self.caught_up_to = self.log.end();
        self.log_changed();
        Ok(())
    }

    /// Lets clients in, once the transactions that `manifest` or a restore has cut have their markers.
    pub fn finish_catching_up(&mut self, manifest: &Manifest) -> Result<(), ErrorCode> {
        let Some(awaited) = self.awaited.take() else { return Ok(()) };
        self.resume_epoch();
        let first = awaited.first_producer_id;
        let cut = Vec::from_iter(self.remote_log().lacks_markers_of(manifest));
        let mut aborted = cut.into_iter().try_for_each(|open| {
            let marker = Marker { commit: false, coordinator_epoch: 0 };
            let (batch, header) = marker.batch(open.producer_id, open.producer_epoch, clock::wall_ms());
            self.append(Write { batch, header, acks_all: true, check: None }).map(drop).map_err(|failure| failure.code)
        });
        if first > 0 {
            aborted = aborted.and_then(|()| self.abort_inherited_transactions(first));
        }
        self.awaited = aborted.is_err().then_some(awaited);
        self.watchers.wake_all();
        self.log_changed();
        aborted.map_err(|_| ErrorCode::NOT_ENOUGH_REPLICAS)
    }
}
