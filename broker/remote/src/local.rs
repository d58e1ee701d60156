//! How a replica's log stands to its manifest: what both hold, what may be dropped, and what the log lacks.

use paceline_log::{Log, Retention};
use paceline_protocol::Offset;
use paceline_protocol::epochs::{EpochTable, Purged};

use crate::{Manifest, OpenTransaction};

/// A log, as it is under its lock.
#[derive(Clone, Copy, Debug)]
pub struct LocalLog<'a> {
    /// What lies between these two is only in the bucket.
    pub earliest: Offset,
    pub start: Offset,
    pub stable: Offset,
    pub end: Offset,
    pub epochs: &'a EpochTable,
    pub purged: Purged,
    pub compacted_to: Offset,
    /// Its topic's `cleanup.policy` has `compact`.
    pub is_compacted: bool,
}

/// How a leader that may have lost committed records takes them from the bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CatchUp {
    /// The bucket has nothing that continues the log.
    Nothing,
    /// It begins again where the bucket ends, and reads the rest from there.
    Restart,
    /// It appends what the bucket has. A coordinator loads its state from the disk.
    Copy,
}

impl<'a> LocalLog<'a> {
    pub fn of(log: &'a Log, is_compacted: bool) -> Self {
        LocalLog {
            earliest: log.earliest(),
            start: log.start(),
            stable: log.last_stable_offset(log.high_watermark()),
            end: log.end(),
            epochs: log.epochs(),
            purged: log.purged(),
            compacted_to: log.compacted_to(),
            is_compacted,
        }
    }

    /// Below this, the manifest is of this log's history. Two logs with a record of one epoch are the same up to it.
    pub fn agrees_to(&self, manifest: &Manifest) -> Offset {
        let own = self.epochs.starts();
        if self.start >= manifest.end && own.first().is_none_or(|oldest| oldest.offset >= manifest.end) {
            return manifest.end;
        }
        let mut their_end = manifest.end;
        for theirs in manifest.epochs.iter().rev() {
            if own.binary_search_by_key(&theirs.epoch, |start| start.epoch).is_ok() {
                return their_end.min(self.epochs.end_of(theirs.epoch, self.end).offset);
            }
            their_end = theirs.offset;
        }
        Offset(0)
    }

    /// Below this, the bucket has all of this log that is still wanted, so the disk need not.
    pub fn uploaded_to(&self, manifest: &Manifest) -> Offset {
        let from = self.earliest.max(manifest.start);
        if self.earliest == self.start && manifest.end.max(self.start) < self.purged.to {
            // It has records whose tombstones are gone, until it is written again.
            return self.start;
        }
        let held_to = manifest.ranges_from(from).last().map_or(from, |last| last.to);
        held_to.min(self.agrees_to(manifest))
    }

    /// Where the log starts once retention has been applied to the part that is only in the bucket.
    pub fn expired_to(&self, manifest: &Manifest, retention: Retention, local_bytes: u64, now_ms: i64) -> Offset {
        let mut start = self.earliest.max(manifest.start.min(self.start));
        if self.agrees_to(manifest) < self.start.min(manifest.end) {
            return start;
        }
        let remote = manifest.ranges.iter().filter(move |range| range.to > start && range.from < self.start);
        // The disk has the rest of the last one, which must not count twice.
        let sized = remote.map(|range| {
            let share = (range.to.min(self.start) - range.from) as f64 / (range.to - range.from).max(1) as f64;
            (range, (f64::from(range.bytes) * share) as u64)
        });
        let mut left = local_bytes + sized.clone().map(|(_, bytes)| bytes).sum::<u64>();
        for (range, bytes) in sized {
            left -= bytes;
            let is_old = retention.ms.is_some_and(|ms| now_ms.saturating_sub(range.newest_ms) > ms);
            if !is_old && retention.bytes.is_none_or(|kept| left < kept) {
                break;
            }
            start = range.to.min(self.start);
        }
        start
    }

    /// Compaction needs all of a log on the disk.
    pub fn needs_download(&self) -> bool {
        self.is_compacted && self.earliest < self.start
    }

    /// From where the remote part can be downloaded now. The bucket may lack records that later ones supersede, so
    /// those must be committed here. If the topic `is_uploaded`, the bucket must first get past the gaps in this log.
    pub fn downloadable_from(&self, manifest: &Manifest, is_uploaded: bool) -> Option<Offset> {
        let from = self.earliest.max(manifest.start);
        let least_end = if is_uploaded { self.start.max(self.purged.to) } else { self.start };
        let is_held = (least_end..=self.stable).contains(&manifest.end);
        (from < self.start && is_held && self.uploaded_to(manifest) == manifest.end).then_some(from)
    }

    /// The transactions that were cut where this log has begun again, if nothing has been written since.
    pub fn lacks_markers_of(self, manifest: &Manifest) -> impl Iterator<Item = OpenTransaction> {
        let here = (self.start == self.end).then_some(self.end);
        manifest.cut.iter().filter(move |(_, at)| Some(*at) == here).map(|(transaction, _)| *transaction)
    }

    /// A log with records of a later epoch than the bucket's has had writes since, which it must keep.
    pub fn catch_up(&self, manifest: &Manifest, is_internal: bool) -> CatchUp {
        let is_later = self.epochs.epoch_below(self.end) > manifest.epochs.last().map(|last| last.epoch);
        if manifest.end <= self.end || is_later {
            CatchUp::Nothing
        } else if !is_internal {
            CatchUp::Restart
        } else if self.end <= manifest.start.max(self.agrees_to(manifest)) {
            CatchUp::Copy
        } else {
            CatchUp::Nothing
        }
    }
}
