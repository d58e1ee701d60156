//! Making a log durable: syncs, which cover its records, and checkpoints, which also spare recovery from reading them.

use std::sync::Arc;

use paceline_protocol::{Offset, invariant};

use crate::checkpoint::{Checkpoint, Saved, Snapshot, Synced};
use crate::disk::Disk;
use crate::error::{LogError, Result};
use crate::folder::{EARLIEST, FIRST, Folder};
use crate::invariants::check_deletion;
use crate::job::{Finish, Origin};
use crate::log::Progress;
use crate::segment::Segment;
use crate::storage::synced;
use crate::volume::REPLICA_FILE;
use crate::{Done, Job, Log};

/// From this many checkpoints, two or three syncs of the filesystem are cheaper than several of each log.
const SYNCFS_FROM_LOGS: usize = 48;

/// Creating a replica syncs nothing, so its first sync has to make the folder itself durable.
pub(crate) fn sync_new_folder(folder: &Folder) -> Result<()> {
    folder.disk.sync(&folder.path.join(REPLICA_FILE))?;
    folder.path.parent().map_or(Ok(()), |parent| folder.disk.sync(parent))
}

/// The part of a log that is not durable yet.
struct Unsynced {
    segments: Vec<Segment>,
    end: Synced,
    listed: Option<Offset>,
}

impl Unsynced {
    fn of(log: &Log) -> Unsynced {
        let active = &log.active().summary;
        let end = Synced { segment: active.base, position: active.bytes, offset: active.end };
        Unsynced { segments: log.segments_from(log.synced_end).to_vec(), end, listed: log.progress.listed }
    }

    /// After a failed sync the kernel keeps pages that it could not write, and calls them clean. Dropping them makes
    /// the next recovery read what is really on the disk.
    fn distrust(&self) {
        for file in self.segments.iter().filter_map(|segment| segment.file().ok()) {
            file.drop_cached(0, 0);
        }
    }

    fn sync(&self, folder: &Folder) -> Result<()> {
        for segment in &self.segments {
            synced(segment.file()?.sync_data(), &segment.parts.handle.path).inspect_err(|_| self.distrust())?;
        }
        if self.listed.is_none() {
            sync_new_folder(folder)?;
        }
        if self.listed == Some(self.end.segment) { Ok(()) } else { folder.sync() }
    }
}

/// Syncs a log, records its state and deletes its dropped segments. Run it as a [`Job`], or with others of its
/// volume through [`crate::Volume::checkpoint`].
#[must_use]
pub struct CheckpointJob {
    origin: Origin,
    plan: Plan,
}

struct Plan {
    unsynced: Unsynced,
    /// Those whose indexes may have entries in memory.
    indexing: Vec<Segment>,
    checkpoint: Checkpoint,
    changes: u64,
    to_delete: Vec<Offset>,
}

impl Plan {
    fn write_tables(&self, origin: &Origin, saved: &Saved, sync: bool) -> Result<()> {
        for segment in self.indexing.iter().filter(|_| saved.changes <= self.changes) {
            segment.write_tables(sync)?;
        }
        // The rename of a rewritten segment has to be durable before those that it replaces are deleted.
        if sync { origin.folder.sync() } else { Ok(()) }
    }

    /// Makes this the checkpoint that the next save writes, unless a later one has overtaken it.
    fn install(&self, saved: &mut Saved) {
        if saved.changes > self.changes {
            return;
        }
        let mut checkpoint = self.checkpoint.clone();
        let previous = &saved.checkpoint;
        if checkpoint.high_watermark < checkpoint.latest.offset {
            let committed = previous.latest.offset <= checkpoint.high_watermark;
            checkpoint.committed = Some(if committed { &previous.latest } else { previous.committed() }.clone());
        }
        if saved.epoch_changes > self.changes {
            checkpoint.epochs.clone_from(&previous.epochs);
        }
        (saved.checkpoint, saved.changes) = (checkpoint, self.changes);
    }

    fn delete_dropped(&self, origin: &Origin) -> Result<()> {
        for &base in &self.to_delete {
            let saved = origin.folder.enter(origin.cuts)?;
            check_deletion(&origin.folder.path, base, &self.checkpoint.segments);
            let unlinked = origin.folder.remove_segment(base)?;
            drop(saved);
            drop(unlinked);
        }
        Ok(())
    }

    fn save(&self, origin: &Origin) -> Result<()> {
        let mut saved = origin.folder.enter(origin.cuts)?;
        self.write_tables(origin, &saved, true)?;
        self.install(&mut saved);
        saved.save(&origin.folder, true)
    }

    fn run(self, origin: &Origin) -> Result<Finish<()>> {
        origin.folder.disk.durably(|| {
            self.unsynced.sync(&origin.folder)?;
            match self.save(origin) {
                // Deleting is what makes room.
                Err(LogError::Full(_)) if !self.to_delete.is_empty() => {
                    let (saved, first) = (origin.folder.enter(origin.cuts)?, self.checkpoint.segments[0].base);
                    let mark = if self.checkpoint.remote_start >= Some(first) { EARLIEST } else { FIRST };
                    origin.folder.mark_first(first, mark, &self.to_delete)?;
                    drop(saved);
                    self.delete_dropped(origin)?;
                    self.save(origin)
                }
                outcome => outcome,
            }
        })?;
        self.conclude(origin)
    }

    fn conclude(self, origin: &Origin) -> Result<Finish<()>> {
        self.delete_dropped(origin)?;
        let saved = origin.folder.enter(origin.cuts)?;
        if !self.to_delete.is_empty() {
            origin.folder.unmark_first(self.checkpoint.segments[0].base)?;
        }
        let settled = saved.checkpoint.settled();
        let Plan { unsynced: Unsynced { end, .. }, changes, to_delete, checkpoint, .. } = self;
        let Checkpoint { start, remote_start, .. } = checkpoint;
        Ok(Box::new(move |log| {
            log.note_synced(end);
            // Not before the start is durable: the table is also saved alone, and a crash brings the old start back.
            log.epochs.forget_below(remote_start.map_or(start, |remote| remote.min(start)));
            log.to_delete.retain(|base| !to_delete.contains(base));
            if changes >= log.progress.changes {
                let (closed, has_remote_start) = (end.segment, remote_start.is_some());
                log.progress =
                    Progress { changes, start, end: end.offset, settled, closed, has_remote_start, ..log.progress };
            }
            Ok(())
        }))
    }
}

impl From<CheckpointJob> for Job<()> {
    fn from(CheckpointJob { origin, plan }: CheckpointJob) -> Job<()> {
        Job::new(origin, |origin| plan.run(origin))
    }
}

pub(crate) fn checkpoint_all(disk: &Disk, jobs: Vec<CheckpointJob>) -> Vec<Done<()>> {
    if jobs.len() < SYNCFS_FROM_LOGS {
        return jobs.into_iter().map(|job| Job::from(job).run()).collect();
    }
    let syncfs = || disk.durably(|| synced(disk.directory.sync_filesystem(), &disk.path));
    let tables = jobs
        .iter()
        .map(|CheckpointJob { origin, plan }| plan.write_tables(origin, &*origin.folder.enter(origin.cuts)?, false));
    let tables: Vec<Result<()>> = tables.collect();
    let data_synced = syncfs().inspect_err(|_| jobs.iter().for_each(|job| job.plan.unsynced.distrust()));
    let written = jobs.iter().zip(tables).map(|(CheckpointJob { origin, plan }, tables)| {
        data_synced.clone().and(tables)?;
        let mut saved = origin.folder.enter(origin.cuts)?;
        plan.install(&mut saved);
        saved.save_before_syncfs(&origin.folder).map(|()| saved.sequence)
    });
    let written: Vec<Result<u64>> = written.collect();
    let mut checkpoints_synced = syncfs();
    let mut has_renamed = false;
    let placed = jobs.iter().zip(written).map(|(CheckpointJob { origin, .. }, written)| {
        let sequence = checkpoints_synced.clone().and(written)?;
        let saved = origin.folder.enter(origin.cuts)?;
        has_renamed |= saved.sequence == sequence && saved.place_first(&origin.folder)?;
        Ok(sequence)
    });
    let written: Vec<Result<u64>> = placed.collect();
    if has_renamed {
        checkpoints_synced = syncfs();
    }
    let conclude = |(CheckpointJob { origin, plan }, written): (CheckpointJob, Result<u64>)| {
        let anchored = checkpoints_synced.clone().and(written).and_then(|sequence| {
            let mut saved = origin.folder.enter(origin.cuts)?;
            let untouched = saved.sequence == sequence;
            if untouched {
                saved.note_durable();
            }
            Ok(untouched)
        });
        let outcome = match anchored {
            Ok(true) => plan.conclude(&origin),
            Ok(false) | Err(LogError::Full(_)) => plan.run(&origin),
            Err(error) => Err(error),
        };
        Done { origin, outcome }
    };
    jobs.into_iter().zip(written).map(conclude).collect()
}

impl Log {
    fn note_synced(&mut self, end: Synced) {
        invariant!(end.offset <= self.end(), "no sync outlives a truncation", self.path(), end, self.end());
        self.synced_end = self.synced_end.max(end.offset);
        self.progress.listed = self.progress.listed.max(Some(end.segment));
    }

    /// Syncs everything written so far, and results in the new [`Log::synced_end`]. After one failure, every sync
    /// and append on the volume fails.
    pub fn sync(&self) -> Job<Offset> {
        let unsynced = Unsynced::of(self);
        // Recovery reads on from the last checkpoint, and would stop in a segment that was dropped unsynced.
        let skips_dropped = self.synced_end < self.segments[0].summary.base;
        let checkpoint = skips_dropped.then(|| self.checkpoint().plan);
        Job::new(Origin::of(self).surviving_rewrites(), move |origin| {
            let (folder, end) = (&origin.folder, unsynced.end);
            let _busy = folder.disk.busy();
            folder.disk.durably(|| {
                unsynced.sync(folder)?;
                checkpoint.map_or(Ok(()), |plan| plan.save(origin))
            })?;
            let mut saved = folder.enter(origin.cuts)?;
            if saved.synced.is_none_or(|earlier| earlier.offset < end.offset) {
                match saved.save_synced(folder, end, false) {
                    Ok(()) | Err(LogError::Full(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(Box::new(move |log: &mut Log| {
                log.note_synced(end);
                Ok(log.synced_end)
            }) as Finish<Offset>)
        })
    }

    /// Whether anything has changed since the last checkpoint.
    pub fn needs_checkpoint(&self) -> bool {
        self.changes != self.progress.changes || !self.to_delete.is_empty()
    }

    /// About how much recovery would have to read after a crash.
    pub fn bytes_since_checkpoint(&self) -> u64 {
        self.bytes_from(self.progress.end)
    }

    /// About how much of the log lies at or above `offset`.
    pub fn bytes_from(&self, offset: Offset) -> u64 {
        let since = self.segments_from(offset).iter().map(|segment| &segment.summary);
        since
            .map(|summary| {
                let covered = (offset - summary.base).max(0) as f64 / (summary.end - summary.base).max(1) as f64;
                (summary.bytes as f64 * (1.0 - covered)) as u64
            })
            .sum()
    }

    pub(crate) fn describe(&self) -> Checkpoint {
        self.check_offsets();
        Checkpoint {
            topic: self.id.topic,
            start: self.start,
            high_watermark: self.high_watermark,
            epochs: self.epochs.clone(),
            segments: self.segments.iter().map(|segment| segment.summary.clone()).collect(),
            latest: Arc::new(Snapshot { offset: self.end(), producers: self.producers.clone() }),
            committed: None,
            damage: self.damage.clone(),
            cleaned_to: self.cleaned_to,
            rewritten_to: self.rewritten_to,
            purged_to: Some(self.purged.to),
            lost: self.lost,
            restarting: false,
            remote_start: self.remote_start,
            has_lost_start: self.has_lost_start,
            remote_checked: self.remote_checked,
        }
    }

    /// Prepares a checkpoint of everything written so far.
    pub fn checkpoint(&self) -> CheckpointJob {
        let plan = Plan {
            unsynced: Unsynced::of(self),
            indexing: self.segments.iter().filter(|segment| segment.has_pending_entries()).cloned().collect(),
            checkpoint: self.describe(),
            changes: self.changes,
            to_delete: self.to_delete.clone(),
        };
        CheckpointJob { origin: Origin::of(self).surviving_rewrites(), plan }
    }

    /// Checkpoints a log that has become shorter, so that no file is left that says more was synced.
    pub(crate) fn checkpoint_lower(&mut self, saved: &mut Saved, committed: Arc<Snapshot>) -> Result<()> {
        let folder = self.folder.clone();
        let unsynced = Unsynced::of(self);
        self.changes += 1;
        folder.disk.durably(|| {
            unsynced.sync(&folder)?;
            for segment in &self.segments {
                // Entries that find no room stay in memory. Recovery would rebuild them.
                match segment.write_tables(true) {
                    Ok(()) | Err(LogError::Full(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            // A checkpoint must not describe a rewritten segment whose rename a power cut could undo.
            folder.sync()?;
            if saved.synced.is_some() {
                saved.save_synced(&folder, unsynced.end, true)?;
            }
            saved.checkpoint = Checkpoint { committed: Some(committed), ..self.describe() };
            saved.changes = self.changes;
            saved.save_both(&folder)
        })?;
        self.synced_end = self.end();
        let (settled, listed) = (saved.checkpoint.settled(), Some(unsynced.end.segment));
        self.progress = Progress {
            changes: self.changes,
            start: self.start,
            end: self.end(),
            settled,
            closed: unsynced.end.segment,
            listed,
            has_remote_start: self.remote_start.is_some(),
        };
        Ok(())
    }
}
