//! The log's state, and what can be answered from it directly.

use std::path::Path;
use std::sync::Arc;

use paceline_protocol::epochs::{EpochOffset, EpochTable, Purged};
use paceline_protocol::{LeaderEpoch, Offset, PartitionId};
use paceline_records::{Header, Marker};

use crate::append::Staging;
use crate::awaited::AwaitedBatches;
use crate::error::Result;
use crate::folder::Folder;
use crate::producers::{ProducerCount, Producers};
use crate::segment::{Damage, Segment};
use crate::tail::{BatchEnd, Tail};
use crate::transactions::RecentAborts;

/// When a log starts a new segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogConfig {
    /// `segment.bytes`. A segment is larger only if its one batch is, or if compaction has merged it.
    pub segment_bytes: u64,
    /// `segment.ms`, counted from when this replica wrote the segment's first batch, and from that batch's timestamp.
    pub segment_ms: i64,
}

impl Default for LogConfig {
    fn default() -> Self {
        LogConfig { segment_bytes: 1 << 30, segment_ms: 7 * 24 * 60 * 60 * 1000 }
    }
}

/// One replica's records. [`crate::Volume`] creates and opens it.
///
/// Dropping it saves nothing, and waits for a job that is just writing to its folder.
#[derive(Debug)]
pub struct Log {
    pub(crate) id: PartitionId,
    pub(crate) folder: Arc<Folder>,
    pub(crate) config: LogConfig,
    /// Never empty, and each begins where the one before ends. The last is the active one.
    pub(crate) segments: Vec<Segment>,
    pub(crate) start: Offset,
    /// Set once segments may have left the disk for an object store. See [`Log::earliest`].
    pub(crate) remote_start: Option<Offset>,
    /// See [`Log::settle_lost_start`].
    pub(crate) has_lost_start: bool,
    /// See [`Log::remote_checked`].
    pub(crate) remote_checked: Option<LeaderEpoch>,
    pub(crate) high_watermark: Offset,
    pub(crate) synced_end: Offset,
    pub(crate) epochs: EpochTable,
    pub(crate) producers: Producers,
    pub(crate) producer_count: ProducerCount,
    pub(crate) recent_aborts: RecentAborts,
    pub(crate) tail: Tail,
    pub(crate) staging: Staging,
    pub(crate) awaited: AwaitedBatches,
    /// The bases of dropped segments, whose files go once a checkpoint no longer names them.
    pub(crate) to_delete: Vec<Offset>,
    /// In order of offset.
    pub(crate) damage: Vec<Damage>,
    /// This copy holds no record that one below this offset supersedes.
    pub(crate) cleaned_to: Offset,
    /// Some replica has compacted batches below, so there may be gaps.
    pub(crate) rewritten_to: Offset,
    pub(crate) purged: Purged,
    pub(crate) lost: bool,
    /// Counts everything that a checkpoint would record.
    pub(crate) changes: u64,
    pub(crate) progress: Progress,
}

/// What the last checkpoint and sync have covered.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    pub changes: u64,
    pub start: Offset,
    pub end: Offset,
    /// See [`crate::checkpoint::Checkpoint::settled`].
    pub settled: Offset,
    /// The base of the checkpoint's last segment.
    pub closed: Offset,
    /// The newest segment whose name is durable. None if not even the folder's is.
    pub listed: Option<Offset>,
    pub has_remote_start: bool,
}

impl Log {
    /// The partition that it is a replica of.
    pub fn id(&self) -> PartitionId {
        self.id
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        &self.folder.path
    }

    /// Applies to the next append.
    pub fn configure(&mut self, config: LogConfig) {
        self.config = config;
    }

    /// The first offset that may be read from its segments.
    pub fn start(&self) -> Offset {
        self.start
    }

    /// The next offset to write. Staged batches do not count.
    pub fn end(&self) -> Offset {
        self.active().summary.end
    }

    /// Everything below this survives a power cut.
    pub fn synced_end(&self) -> Offset {
        self.synced_end
    }

    /// The size of its segments.
    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.summary.bytes).sum()
    }

    /// When this replica last appended, by its wall clock.
    pub fn last_write_ms(&self) -> Option<i64> {
        self.segments.iter().rfind(|segment| segment.summary.bytes > 0).map(|segment| segment.summary.last_write_ms)
    }

    /// The last one set. After a restart, the last one checkpointed.
    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// Call it whenever the replica's moves: it bounds retention and compaction. It is kept within the log.
    pub fn set_high_watermark(&mut self, offset: Offset) {
        let offset = offset.min(self.end()).max(self.start);
        if offset != self.high_watermark {
            self.high_watermark = offset;
            self.producers.transactions.settle(offset);
            self.changes += 1;
        }
    }

    /// Below this, compaction here or on a leader has rewritten the log, so replicas may differ in their bytes.
    pub fn compacted_to(&self) -> Offset {
        self.rewritten_to
    }

    /// The ranges that cannot be read until they are repaired.
    pub fn damage(&self) -> &[Damage] {
        &self.damage
    }

    /// Asks for an early scrub at `offset`, as when a follower reports a damaged batch there.
    pub fn suspect(&self, offset: Offset) {
        self.folder.suspect(offset);
    }

    /// The lowest offset that has been under suspicion since the last call.
    pub fn take_suspect(&self) -> Option<Offset> {
        self.folder.take_suspect()
    }

    /// Where each leader epoch starts.
    pub fn epochs(&self) -> &EpochTable {
        &self.epochs
    }

    /// Notes, in memory, that this replica leads from the log's end in `epoch`. Flush first.
    pub fn start_epoch(&mut self, epoch: LeaderEpoch) {
        let end = self.end();
        self.epochs.assign(epoch, end);
        self.awaited.restart_clocks();
        self.note_role();
    }

    /// Notes, in memory, that the log matches its leader's up to the start of that leader's epoch.
    pub fn reach_epoch(&mut self, start: EpochOffset) {
        self.epochs.reach(start);
        self.note_role();
    }

    /// Notes, in memory, the epoch of the record just below the start of a log that has begun again.
    pub fn inherit_epoch(&mut self, epoch: LeaderEpoch) {
        self.epochs.assign(epoch, self.start + -1);
        self.note_role();
    }

    /// Notes a DeleteRecords, in memory. It does not move the log's start.
    pub fn note_deletion(&mut self, deletion: EpochOffset) {
        self.epochs.note_deletion(deletion);
        self.note_role();
    }

    /// A replica that has a role has registered, so the controller knows of any loss.
    pub(crate) fn note_role(&mut self) {
        self.lost = false;
        self.changes += 1;
    }

    /// Writes the epoch table now, and does not wait for the next checkpoint. Without `sync` it survives the
    /// process but not the machine. Even then it waits for a checkpoint that is just being written.
    pub fn save_epochs(&mut self, sync: bool) -> Result<()> {
        let folder = &self.folder;
        let _busy = folder.disk.busy();
        let mut saved = folder.saved.lock();
        self.changes += 1;
        saved.epoch_changes = self.changes;
        saved.checkpoint.epochs.clone_from(&self.epochs);
        saved.checkpoint.high_watermark = self.high_watermark;
        saved.checkpoint.lost = self.lost;
        folder.disk.durably(|| {
            if sync && self.progress.listed.is_none() {
                crate::sync::sync_new_folder(folder)?;
            }
            saved.save(folder, sync)
        })
    }

    /// Frees memory that only a busy log needs. Call it every few seconds.
    pub fn rest(&mut self) {
        self.tail.rest();
        self.staging.rest();
    }

    pub(crate) fn active(&self) -> &Segment {
        &self.segments[self.segments.len() - 1]
    }

    pub(crate) fn active_mut(&mut self) -> &mut Segment {
        let last = self.segments.len() - 1;
        &mut self.segments[last]
    }

    /// The segments that hold `offset` and everything above.
    pub(crate) fn segments_from(&self, offset: Offset) -> &[Segment] {
        &self.segments[self.segments.partition_point(|segment| segment.summary.end <= offset)..]
    }

    pub(crate) fn restart_tail(&mut self) {
        let summary = &self.active().summary;
        self.tail.restart(BatchEnd { offset: summary.end, position: summary.bytes });
    }

    /// Makes the file at the log's end the active segment.
    pub(crate) fn note_roll(&mut self) {
        self.segments.push(Segment::empty(&self.folder, self.end(), self.producers.transactions.open.clone()));
        self.restart_tail();
        self.changes += 1;
    }

    /// Accounts for a batch that now ends the active segment's file.
    pub(crate) fn note(&mut self, header: &Header, marker: Option<Marker>, now_ms: i64) {
        let end = self.end();
        self.epochs.assign(header.leader_epoch, header.base_offset.max(end));
        if header.has_gaps_from(end) {
            // Nothing shows what another replica has removed here.
            self.note_purged(header.next_offset());
            self.producers.note_gap(header);
        }
        if header.has_gaps_from(end) || header.delete_horizon().is_some() {
            self.rewritten_to = self.rewritten_to.max(header.next_offset());
        }
        self.awaited.supersede(header);
        let known = self.producers.known.len();
        let abort = self.producers.apply(header, marker, now_ms);
        if self.producers.known.len() > known {
            self.trim_producers(now_ms);
        }
        if let Some(abort) = abort {
            self.recent_aborts.push(abort);
        }
        let active = self.active_mut();
        if active.summary.bytes == 0 {
            active.summary.first_write_ms = now_ms;
        }
        active.summary.last_write_ms = now_ms;
        active.note(header, abort);
        let batch_end = BatchEnd { offset: active.summary.end, position: active.summary.bytes };
        self.tail.push(batch_end);
        self.changes += 1;
    }
}

impl Drop for Log {
    /// A job that outlived its log could otherwise write into a new folder of the same name.
    fn drop(&mut self) {
        drop(self.folder.cut());
    }
}
