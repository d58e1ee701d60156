//! Moving a replica to another volume of the same broker: copy, catch up, swap.
//!
//! The copy is a log of its own that follows the source as a follower would, so every batch is checked on the way.

use std::path::PathBuf;
use std::sync::Arc;

use paceline_protocol::{LeaderEpoch, Offset};

use crate::error::{During, LogError, Result};
use crate::folder::Folder;
use crate::storage::StorageExt;
use crate::volume::MOVING;
use crate::{Job, Log, LogConfig, Lookup, Slice, Volume};

const PIECE_BYTES: usize = 1 << 20;
const NEVER_ROLL: LogConfig = LogConfig { segment_bytes: u64::MAX, segment_ms: i64::MAX };

/// A replica's copy on its way to another volume. A restart discards it, and so does [`Transfer::abandon`].
///
/// Repeat [`Transfer::next`] under the source's lock and [`Transfer::write`] without it. When little is left, call
/// [`Transfer::sync`] without the lock and then [`Transfer::swap`] under it.
#[derive(Debug)]
pub struct Transfer {
    pub(crate) log: Log,
    pub(crate) place: PathBuf,
    /// The source as it was when the copy had nothing yet.
    pub(crate) began: Option<Began>,
    /// It holds what the source has only in an object store.
    pub(crate) has_remote_part: bool,
    /// What `write` has to do first.
    restart_at: Option<Offset>,
    roll: bool,
    source_start: Offset,
    source: Option<Arc<Folder>>,
}

/// Compaction goes on in the source, so the copy may hold records that are gone from there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Began {
    /// See [`paceline_protocol::epochs::Purged::version`].
    pub purges: u64,
    pub cleaned_to: Offset,
}

impl Volume {
    /// Begins an empty copy, on this volume, of a replica on another.
    pub fn begin_transfer(&self, topic: &str, id: paceline_protocol::PartitionId) -> Result<Transfer> {
        let (place, parent) = (self.place_of(topic, id.index)?, self.path().join(MOVING));
        self.disk.storage().create_folders(&parent)?;
        let log =
            self.create_at(parent.join(format!("{:032x}", self.disk.storage().unique())), topic, id, NEVER_ROLL)?;
        let (began, restart_at, source, source_start) = Default::default();
        Ok(Transfer { log, place, began, has_remote_part: false, restart_at, roll: false, source_start, source })
    }
}

impl Log {
    /// Goes on as `copy`, with what is only in memory.
    pub(crate) fn become_copy(&mut self, mut copy: Log) {
        (copy.staging, copy.awaited) = (std::mem::take(&mut self.staging), std::mem::take(&mut self.awaited));
        *self = copy;
    }
}

impl Transfer {
    /// How much has been copied.
    pub fn bytes(&self) -> u64 {
        self.log.bytes()
    }

    /// The next committed batches to copy. None means that it has caught up.
    pub fn next(&mut self, source: &Log, max_bytes: usize) -> Result<Lookup<Option<Slice>>> {
        self.next_below(source, source.high_watermark, max_bytes)
    }

    fn next_below(&mut self, source: &Log, upto: Offset, max_bytes: usize) -> Result<Lookup<Option<Slice>>> {
        let end = self.log.end();
        // Two logs whose records at one offset are from the same epoch are the same up to there.
        let matches = end == self.log.start || self.log.epochs.epoch_below(end) == source.epochs.epoch_below(end);
        let follows = (source.start..=source.end()).contains(&end) && self.log.start <= source.start && matches;
        let misses_nothing = self.began.is_some_and(|began| began.purges == source.purged.version);
        if !(follows && misses_nothing) {
            self.restart_at = Some(source.start);
            self.began = Some(Began { purges: source.purged.version, cleaned_to: source.cleaned_to });
        }
        self.source_start = if self.has_remote_part { source.earliest() } else { source.start };
        self.source = Some(source.folder.clone());
        let from = self.restart_at.unwrap_or(end);
        self.roll = source.segments_from(from).first().is_some_and(|segment| segment.summary.base == from);
        source.read(from, upto, max_bytes)
    }

    /// Takes what [`Transfer::next`] gave. It waits for the disk. Damage that it meets is put up for the source's scrub.
    pub fn write(&mut self, slice: Option<&Slice>) -> Result<()> {
        if let Some(start) = self.restart_at.take() {
            self.log.restart_at(start)?;
        }
        let Some(slice) = slice else { return Ok(()) };
        // The source was truncated. If it is its disk that fails, its own reads will show that.
        let bytes = slice.to_bytes().map_err(|_| LogError::Stale)?;
        if self.roll {
            self.log.roll()?;
        }
        let appended = self.log.append(&bytes, LeaderEpoch(i32::MAX));
        if let (Err(LogError::Damaged { offset, .. }), Some(source)) = (&appended, &self.source) {
            source.suspect(*offset);
        }
        appended?;
        self.log.set_high_watermark(self.log.end());
        self.log.raise_start(self.source_start);
        Ok(())
    }

    /// Makes what has been copied durable, so that the swap has little to wait for.
    pub fn sync(&mut self) -> Result<()> {
        let job = Job::from(self.log.checkpoint());
        self.log.run(job)
    }

    /// Copies the rest and makes `source` a log on `to`. It waits for both disks. On an error `source` is unchanged,
    /// and the copy is gone.
    ///
    /// A crash or a failing `from` can leave the replica on both volumes. The one on `to` is then never behind.
    pub fn swap(mut self, source: &mut Log, from: &Volume, to: &Volume) -> Result<()> {
        let caught_up = self.catch_up(source).and_then(|()| self.sync());
        let Transfer { log, place, .. } = self;
        let draft = log.path().to_owned();
        drop(log);
        let placed = caught_up.and_then(|()| match to.disk.storage().exists(&place) {
            true => Err(LogError::Occupied(place.clone())),
            false => to.disk.storage().rename(&draft, &place).during("move", &draft),
        });
        placed.inspect_err(|_| drop(to.delete(&draft)))?;
        let opened = to.disk.sync(to.path()).and_then(|()| {
            let (moved, _) = Log::open(to.disk.clone(), place.clone(), source.id, source.config, false, &mut |_| {})?;
            drop(source.folder.cut());
            from.delete(source.path()).map(|()| moved)
        });
        let mut moved = opened.inspect_err(|_| {
            // Left in place, it would pass for the newer of the two after a restart.
            if to.delete(&place).and_then(|()| to.disk.sync(to.path())).is_err() {
                to.disk.fail();
            }
        })?;
        moved.purged.version = source.purged.version;
        source.become_copy(moved);
        if let Err(error) = from.disk.sync(from.path()) {
            tracing::error!(%error, "a replica has left a volume that has failed");
        }
        Ok(())
    }

    pub(crate) fn catch_up(&mut self, source: &mut Log) -> Result<()> {
        loop {
            let lookup = self.next_below(source, source.end(), PIECE_BYTES)?;
            let slice = source.resolve(lookup)?;
            self.write(slice.as_ref())?;
            if slice.is_none() {
                break;
            }
        }
        let log = &mut self.log;
        if log.end() != source.end() {
            // No checksum covers a batch's offset, and one that has fallen into a gap still looks in order.
            source.suspect(log.end());
            return Err(LogError::Damaged { offset: log.end(), cause: "its segment has no batch for it".to_owned() });
        }
        log.raise_start(self.source_start);
        (log.remote_start, log.has_lost_start) = (source.remote_start, source.has_lost_start);
        log.high_watermark = source.high_watermark;
        log.epochs.clone_from(&source.epochs);
        log.producers.clone_from(&source.producers);
        log.count_producers();
        log.cleaned_to = self.began.map_or(Offset(0), |began| began.cleaned_to.min(source.cleaned_to));
        (log.rewritten_to, log.purged) = (source.rewritten_to, source.purged);
        log.changes += 1;
        Ok(())
    }

    /// Deletes the copy.
    pub fn abandon(self, volume: &Volume) -> Result<()> {
        let path = self.log.path().to_owned();
        drop(self);
        volume.delete(&path)
    }
}
