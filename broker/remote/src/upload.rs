//! What a leader uploads next, and the edit that makes it count.
//!
//! Only what lies below the last stable offset is uploaded, so every range knows which of its transactions aborted.

use paceline_protocol::{LeaderEpoch, Offset, PartitionId};
use paceline_records::Header;

use crate::{Catalog, Edit, LocalLog, Manifest, OpenTransaction, Range};

pub const MAX_RANGE_BYTES: u64 = 16 << 20;
/// A range this small is always uploaded again with the next.
const TINY_RANGE_BYTES: u64 = 4 << 10;

/// The batches of one partition on their way to the bucket. It may take several ranges.
#[derive(Debug)]
pub struct Upload {
    edit: Edit,
    /// The edit would lose something if it ended below this.
    least_end: Offset,
    /// Compaction has relied on the outcome of the transactions that began below this, so none of them may be left open.
    decided_to: Offset,
    /// `edit.open` is as of this offset.
    scanned_to: Offset,
    /// `edit.open` with the batches of the range that is being read.
    open: Vec<OpenTransaction>,
    /// If it replaces all of a compacted log: the log's [`paceline_protocol::epochs::Purged::version`].
    rewrites: Option<u64>,
}

impl Upload {
    /// None if the bucket is up to date. `bytes_from` estimates the size of the log from an offset on.
    pub fn plan(
        (partition, leader_epoch): (PartitionId, LeaderEpoch),
        manifest: &Manifest,
        log: LocalLog<'_>,
        range_bytes: u64,
        bytes_from: impl Fn(Offset) -> u64,
    ) -> Option<Upload> {
        let (mut edit, agreed) = (manifest.edit(partition, leader_epoch), log.agrees_to(manifest));
        // A leader that has lost its tail leaves the bucket's alone until it has something to put there.
        let is_merely_short = agreed < manifest.end && (log.start..).contains(&agreed) && log.stable <= agreed;
        if manifest.leader_epoch > leader_epoch || is_merely_short {
            return None;
        }
        (edit.start, edit.kept_to) = (manifest.start.max(log.earliest), agreed);
        if agreed < manifest.end && agreed < log.start.max(manifest.start) {
            // What this log has dropped from its disk is no longer in the bucket either.
            (edit.start, edit.kept_to) = (log.start, Offset(0));
        }
        let mut scanned_to = edit.kept_to.max(log.start);
        let has_missed_a_purge = scanned_to < log.purged.to;
        // What the bucket keeps may lack records that only those of the ended history made up for.
        let has_lost_newer_values = agreed < manifest.end && manifest.is_compacted;
        let is_mostly_superseded = || manifest.bytes() > 2 * bytes_from(Offset(0)) + TINY_RANGE_BYTES;
        let rewrites = log.earliest == log.start
            && (has_missed_a_purge || has_lost_newer_values || (log.is_compacted && is_mostly_superseded()));
        let least_end = scanned_to;
        if rewrites {
            (edit.start, edit.kept_to, edit.is_compacted, scanned_to) = (log.start, Offset(0), false, log.start);
        }
        if scanned_to != manifest.end {
            edit.open.clear();
        }
        edit.end = scanned_to;
        if edit.end >= log.stable && (edit.start, edit.end) == (manifest.start, manifest.end) {
            return None;
        }
        if edit.end < log.stable && edit.end == edit.kept_to {
            edit.end = merged_from(manifest, log, (edit.end, bytes_from(edit.end)), range_bytes);
            edit.kept_to = edit.end;
        }
        let epochs = log.epochs.starts();
        edit.epochs = epochs[epochs.partition_point(|it| it.offset < edit.start).saturating_sub(1)..].to_vec();
        Some(Upload {
            open: edit.open.clone(),
            edit,
            least_end,
            decided_to: Offset(0),
            scanned_to,
            rewrites: rewrites.then_some(log.purged.version),
        })
    }

    /// An edit that only drops what the log no longer has, for a topic that is not uploaded any more.
    pub fn trim(
        (partition, epoch): (PartitionId, LeaderEpoch),
        manifest: &Manifest,
        log: LocalLog<'_>,
    ) -> Option<Edit> {
        let start = log.earliest.min(manifest.end);
        (start > manifest.start).then(|| Edit { start, ..manifest.edit(partition, epoch) })
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.edit.leader_epoch
    }

    /// Where its next range begins.
    pub fn next(&self) -> Offset {
        self.edit.end
    }

    /// It cannot finish before it has come this far.
    pub fn least_end(&self) -> Offset {
        self.least_end
    }

    /// Whether a sweep may have deleted one of its objects.
    pub fn has_expired(&self, catalog: &Catalog) -> bool {
        self.edit.ranges.first().is_some_and(|oldest| !catalog.may_gain(oldest.object))
    }

    /// Whether a purge would make it begin again.
    pub fn is_rewrite(&self) -> bool {
        self.rewrites.is_some()
    }

    /// Call it after each read from `from`, with the log as it is then. False if the upload must be planned anew, because
    /// the bucket would keep a record and never get its tombstone or marker.
    #[must_use]
    pub fn handle_read(&mut self, from: Offset, log: LocalLog<'_>) -> bool {
        if from < log.compacted_to {
            // Records are missing that only later ones make up for, and those may lie beyond all that was rewritten.
            let superseding_to = log.compacted_to.max(log.stable);
            (self.least_end, self.decided_to) = (self.least_end.max(superseding_to), superseding_to);
            self.edit.is_compacted = true;
        }
        log.earliest < log.start || from >= log.purged.to || self.rewrites == Some(log.purged.version)
    }

    /// Call it for each batch that was read, in order.
    pub fn handle_batch(&mut self, header: &Header) {
        if header.is_transactional() && header.next_offset() > self.scanned_to {
            let open = &mut self.open;
            match open.iter().position(|open| open.producer_id == header.producer_id) {
                Some(index) if header.is_control() => drop(open.remove(index)),
                None if !header.is_control() => {
                    let Header { producer_id, producer_epoch, base_offset: first, .. } = *header;
                    open.push(OpenTransaction { producer_id, producer_epoch, first })
                }
                _ => {}
            }
        }
    }

    pub fn push(&mut self, range: Range) {
        self.edit.end = range.to;
        self.edit.ranges.push(range);
        self.edit.open.clone_from(&self.open);
    }

    /// Forgets the batches that were read since the last range.
    pub fn abandon_range(&mut self) {
        self.open.clone_from(&self.edit.open);
    }

    /// The edit, or the upload again if it has to go on first.
    pub fn finish(mut self) -> Result<Edit, Box<Upload>> {
        if self.edit.end < self.least_end || self.edit.open.iter().any(|open| open.first < self.decided_to) {
            return Err(Box::new(self));
        }
        self.edit.epochs.retain(|start| start.offset < self.edit.end);
        Ok(self.edit)
    }
}

/// Takes in the last ranges as long as each is no larger than all that follows it. A quiet partition then has a number of
/// ranges that grows with the logarithm of its size, and no object is kept for the sake of a few old records.
fn merged_from(
    manifest: &Manifest,
    log: LocalLog<'_>,
    (mut from, mut bytes): (Offset, u64),
    range_bytes: u64,
) -> Offset {
    for range in manifest.ranges.iter().rev() {
        let size = u64::from(range.bytes);
        let is_on_disk = range.to == from && range.from >= log.start.max(log.compacted_to).max(log.purged.to);
        if !is_on_disk || size > bytes.max(TINY_RANGE_BYTES) || size + bytes > range_bytes {
            break;
        }
        (from, bytes) = (range.from, bytes + size);
    }
    from
}
