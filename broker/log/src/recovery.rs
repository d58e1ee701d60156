//! Opening a log, whatever a crash or a bad disk has left of it.
//!
//! Segments that match the checkpoint are not read. What follows the checkpoint is checked batch by batch, and cut at
//! the first bad one, unless that had been synced: then it is damage, which is kept and reported.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use paceline_protocol::epochs::Purged;
use paceline_protocol::{Offset, PartitionId};

use crate::append::Staging;
use crate::awaited::AwaitedBatches;
use crate::checkpoint::{Checkpoint, Saved, Synced};
use crate::disk::Disk;
use crate::error::Result;
use crate::folder::{DRAFT, EARLIEST, FIRST, Folder, LOG, base_of, list_segments};
use crate::forgotten::Forgotten;
use crate::log::Progress;
use crate::producers::ProducerCount;
use crate::scan::Step;
use crate::segment::{Damage, Rebuilt, Segment, Summary};
use crate::storage::StorageExt;
use crate::tail::Tail;
use crate::transactions::RecentAborts;
use crate::{Log, LogConfig};

const NO_LIMIT: Offset = Offset(i64::MAX);

/// What opening a log found. See also [`Log::damage`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recovery {
    /// The replica holds less than had been synced, so it must not pass as complete.
    pub lost: bool,
    /// How much had to be read.
    pub read_bytes: u64,
    /// The size of the torn tail that was cut.
    pub cut_bytes: u64,
}

struct Recoverer<'a> {
    folder: Arc<Folder>,
    /// The sizes of the files that have not been accounted for yet.
    files: BTreeMap<Offset, u64>,
    segments: Vec<Segment>,
    damage: Vec<Damage>,
    found: Recovery,
    /// The checkpoint no longer describes the files.
    changed: bool,
    /// The log ends below its checkpoint.
    short: bool,
    /// Compaction has been this far, whether or not the checkpoint knows.
    rewritten_to: Offset,
    gaps_to: Offset,
    progress: &'a mut dyn FnMut(u64),
}

impl Log {
    fn assemble(
        folder: Arc<Folder>,
        id: PartitionId,
        config: LogConfig,
        segments: Vec<Segment>,
        from: &Checkpoint,
    ) -> Log {
        let start = from.start.max(segments[0].summary.base);
        let version = folder.storage().unique() as u64;
        let mut log = Log {
            id,
            tail: Tail::new(folder.disk.files.clone()),
            producer_count: ProducerCount::new(folder.disk.files.clone()),
            folder,
            config,
            segments,
            start,
            remote_start: from.remote_start,
            has_lost_start: from.has_lost_start,
            remote_checked: from.remote_checked,
            high_watermark: from.high_watermark.max(start),
            synced_end: from.latest.offset,
            epochs: from.epochs.clone(),
            producers: from.latest.producers.clone(),
            recent_aborts: RecentAborts::new(from.latest.offset),
            staging: Staging::default(),
            awaited: AwaitedBatches::default(),
            to_delete: Vec::new(),
            damage: Vec::new(),
            // Release 0.1.0 could pass over a tombstone and leave its key's older records, and kept no account of purges.
            cleaned_to: if from.purged_to.is_some() { from.cleaned_to } else { Offset(0) },
            rewritten_to: from.rewritten_to,
            purged: Purged { to: from.purged_to.unwrap_or(from.rewritten_to), version },
            lost: from.lost,
            changes: 0,
            progress: Progress {
                changes: 0,
                start,
                end: from.latest.offset,
                settled: from.settled(),
                closed: from.segments.last().map_or(Offset(0), |last| last.base),
                listed: from.segments.last().map(|last| last.base),
                has_remote_start: from.remote_start.is_some(),
            },
        };
        log.restart_tail();
        log.count_producers();
        log
    }

    /// A log in a folder that has no segments yet.
    pub(crate) fn create(disk: Arc<Disk>, path: PathBuf, id: PartitionId, config: LogConfig) -> Result<Log> {
        let checkpoint = Checkpoint { topic: id.topic, ..Checkpoint::default() };
        let folder = Folder::new(path, disk, Saved::default());
        let first = Segment::empty(&folder, Offset(0), Vec::new());
        first.create()?;
        let log = Log::assemble(folder, id, config, vec![first], &checkpoint);
        log.folder.saved.lock().checkpoint = checkpoint;
        Ok(log)
    }

    pub(crate) fn open(
        disk: Arc<Disk>,
        path: PathBuf,
        id: PartitionId,
        config: LogConfig,
        after_crash: bool,
        progress: &mut dyn FnMut(u64),
    ) -> Result<(Log, Recovery)> {
        let (mut saved, unreadable) = Saved::load(disk.storage(), &path)?;
        saved.checkpoint.topic = id.topic;
        let (mut checkpoint, synced) = (saved.checkpoint.clone(), saved.synced.unwrap_or_default());
        let (mut files, drafts) = list_segments(disk.storage(), &path)?;
        let folder = Folder::new(path, disk, saved);
        if after_crash {
            finish_syncs(&folder, &checkpoint, &files)?;
        }
        let marked = |mark: &str| {
            let marks = drafts.iter().filter(|path| path.extension().is_some_and(|extension| extension == mark));
            marks.filter_map(|path| base_of(path)).max().filter(|_| !checkpoint.restarting)
        };
        let marked_earliest = marked(EARLIEST);
        let marked_first = marked(FIRST).max(marked_earliest);
        if let Some(first) = marked_first {
            finish_deletion(&folder, first, &mut checkpoint, &mut files)?;
            checkpoint.remote_start = checkpoint.remote_start.max(marked_earliest);
            // The other mark says nothing of a remote part.
            checkpoint.has_lost_start = checkpoint.remote_start.is_none() && (checkpoint.has_lost_start || unreadable);
        }
        let found = Recovery { lost: checkpoint.lost || unreadable, ..Recovery::default() };
        let (segments, damage) = (Vec::with_capacity(checkpoint.segments.len().max(1)), Vec::new());
        let mut recoverer = Recoverer {
            folder: folder.clone(),
            files,
            segments,
            damage,
            found,
            changed: unreadable || marked_first.is_some(),
            short: false,
            rewritten_to: Offset(0),
            gaps_to: Offset(0),
            progress,
        };
        if !checkpoint.restarting {
            recoverer.check_known(&checkpoint, &drafts)?;
        }
        if recoverer.segments.is_empty() {
            let base = recoverer.files.keys().next().filter(|_| !checkpoint.restarting).unwrap_or(&checkpoint.start);
            let first = Segment::empty(&folder, *base, Vec::new());
            first.create_if_missing()?;
            recoverer.segments.push(first);
        }

        let mut log = Log::assemble(folder.clone(), id, config, std::mem::take(&mut recoverer.segments), &checkpoint);
        if !recoverer.short && !checkpoint.restarting {
            recoverer.read_tail(&mut log, synced, unreadable)?;
        }
        let Recoverer { mut found, mut changed, short, damage, rewritten_to, gaps_to, .. } = recoverer;
        log.rewritten_to = log.rewritten_to.max(rewritten_to).max(gaps_to);
        log.note_purged(gaps_to);
        let end = log.end();
        if end == Offset(0) {
            log.producers.forgotten = Forgotten::default();
        } else if log.segments[0].summary.base > checkpoint.latest.offset {
            log.producers.forgotten = Forgotten::any();
        }
        found.lost |= end < synced.offset;
        log.has_lost_start |= log.remote_start.is_none() && log.start > checkpoint.start;
        (log.lost, log.damage, log.synced_end) = (found.lost, damage, log.synced_end.max(synced.offset));
        log.note_shorter();
        changed |= log.recover_epochs(&checkpoint) || found.lost != checkpoint.lost || end < synced.offset;
        if checkpoint.restarting || end < log.start {
            log.wipe(&mut folder.cut(), log.start, log.remote_part())?;
        } else if changed {
            let committed = if short { log.rebuild_producers(&checkpoint)? } else { checkpoint.committed().clone() };
            log.checkpoint_lower(&mut folder.cut(), committed)?;
            log.cut_files()?;
        }
        drafts.iter().try_for_each(|draft| folder.storage().remove_if_present(draft))?;
        log.producers.transactions.settle(log.high_watermark);
        Ok((log, found))
    }

    /// Returns whether the saved table claimed something that the log does not hold. That has to be saved before other
    /// batches arrive at those offsets.
    fn recover_epochs(&mut self, checkpoint: &Checkpoint) -> bool {
        let end = self.end();
        // Noting the tail's batches has displaced an epoch that follows them and has no records.
        if let Some(idle) = checkpoint.epochs.starts().iter().find(|start| start.offset == end)
            && Some(idle.epoch) > self.epochs.epoch_below(end)
        {
            self.epochs.assign(idle.epoch, end);
        }
        self.epochs.recover(end);
        let mut trimmed = checkpoint.epochs.clone();
        trimmed.recover(end);
        trimmed != checkpoint.epochs
    }
}

/// The last process may have died before it synced a checkpoint, a rewrite's rename or a truncation. Recovery sees them
/// all the same, and a power cut must not undo what it then relies on.
fn finish_syncs(folder: &Folder, checkpoint: &Checkpoint, files: &BTreeMap<Offset, u64>) -> Result<()> {
    let Some(last) = checkpoint.segments.last() else { return Ok(()) };
    folder.saved.lock().sync_anchor(folder)?;
    if files.get(&last.base) == Some(&last.bytes) {
        folder.disk.sync(&folder.file(last.base, LOG))?;
    }
    folder.sync()
}

/// A full disk had no room for a checkpoint until the segments below `first` were gone.
fn finish_deletion(
    folder: &Folder,
    first: Offset,
    checkpoint: &mut Checkpoint,
    files: &mut BTreeMap<Offset, u64>,
) -> Result<()> {
    folder.sync()?;
    let kept = files.split_off(&first);
    let known = checkpoint.segments.iter().map(|segment| segment.base).filter(|&base| base < first);
    std::mem::replace(files, kept)
        .into_keys()
        .chain(known)
        .try_for_each(|base| folder.remove_segment(base).map(drop))?;
    checkpoint.drop_below(first);
    Ok(())
}

impl Recoverer<'_> {
    fn check_known(&mut self, checkpoint: &Checkpoint, drafts: &[PathBuf]) -> Result<()> {
        let Some(last) = checkpoint.segments.last() else { return Ok(()) };
        for summary in &checkpoint.segments {
            // Compaction may have merged it into the one before, and not got as far as a checkpoint.
            if self.segments.last().is_some_and(|previous| summary.base < previous.summary.end) {
                continue;
            }
            let segment = Segment::new(&self.folder, summary.clone());
            let size = self.files.get(&summary.base).copied();
            if size.is_none() {
                segment.create_if_missing()?;
            }
            let size = size.unwrap_or(0).min(if summary.base == last.base { summary.bytes } else { u64::MAX });
            let marked = !drafts.is_empty() && drafts.contains(&segment.path(DRAFT));
            if size == summary.bytes && !marked && segment.tables_look_whole()? {
                let within = |damage: &&Damage| (summary.base..summary.end).contains(&damage.from);
                self.damage.extend(checkpoint.damage.iter().filter(within));
                self.segments.push(segment);
            } else {
                self.reread(&segment, size, &checkpoint.segments)?;
            }
            if self.short {
                break;
            }
        }
        let active = self.segments.last().map_or(last.base, |active| active.summary.base);
        for &base in self.files.keys().filter(|&&base| base < active) {
            if self.segments.binary_search_by_key(&base, |segment| segment.summary.base).is_err() {
                self.folder.remove_segment(base)?;
            }
        }
        Ok(())
    }

    /// Reads a segment whose size or indexes are not what the checkpoint says.
    fn reread(&mut self, segment: &Segment, size: u64, known: &[Summary]) -> Result<()> {
        let Summary { base, end, bytes, .. } = segment.summary;
        self.changed = true;
        let mut read = |bytes| {
            self.found.read_bytes += bytes;
            (self.progress)(bytes);
        };
        let merged_limit = known.last().map_or(end, |last| last.base.max(end));
        let mut found = segment.rebuild(size, merged_limit, &mut read)?;
        let found_end = found.segment.summary.end;
        if found_end > end && !known.iter().any(|summary| summary.end == found_end) {
            found = segment.rebuild(size, end, &mut read)?;
        }
        let Rebuilt { segment: mut rebuilt, mut damage, gaps_to } = found;
        self.gaps_to = gaps_to.unwrap_or(self.gaps_to);
        if size != bytes && rebuilt.summary.end >= end {
            self.rewritten_to = rebuilt.summary.end;
        }
        if rebuilt.summary.end < end {
            self.found.lost |= size < bytes;
            let followed = self.files.range(base.next()..).any(|(_, &size)| size > 0);
            if size >= bytes || followed {
                damage.push(rebuilt.skip_to(size, end));
            } else {
                self.found.cut_bytes += size - rebuilt.summary.bytes;
                self.short = true;
            }
        }
        self.damage.extend(damage);
        self.segments.push(rebuilt);
        Ok(())
    }

    /// With `all_synced`, nothing is known of what had been synced, so nothing that is followed by sound data is cut.
    fn read_tail(&mut self, log: &mut Log, synced: Synced, all_synced: bool) -> Result<()> {
        let now_ms = self.folder.storage().now_ms();
        loop {
            let view = log.active().clone();
            let base = view.summary.base;
            let size = self.files.get(&base).copied().unwrap_or(0);
            let next = self.files.range(base.next()..).next().map(|(&next, _)| next);
            let holed = self.damage.last().is_some_and(|damage| damage.to == log.end());
            let closed_and_synced = next.filter(|_| all_synced || holed || synced.segment > base);
            if size > view.summary.bytes {
                let limit = (size, next.unwrap_or(NO_LIMIT));
                let mut scanner = view.scan((view.summary.bytes, view.summary.end), limit)?.verifying();
                loop {
                    match scanner.peek()? {
                        Step::Batch(header) => {
                            log.note(&header, scanner.marker(&header)?, now_ms);
                            log.producers.transactions.settle(log.high_watermark);
                            scanner.advance(&header);
                            self.found.read_bytes += header.bytes as u64;
                            (self.progress)(header.bytes as u64);
                        }
                        Step::Bad(_) if all_synced || log.end() < synced.offset => {
                            let resumed = scanner.skip_damage()?;
                            let covers = synced.segment == base && log.end() < synced.offset;
                            if covers && (log.active().summary.bytes..=scanner.position).contains(&synced.position) {
                                (scanner.position, scanner.offset) = (synced.position, synced.offset);
                            } else if !resumed {
                                break;
                            }
                            self.skip(log, scanner.position, scanner.offset);
                        }
                        Step::Bad(_) | Step::End => break,
                    }
                }
            }
            if let Some(next) = closed_and_synced.filter(|&next| next > log.end()) {
                self.found.lost |= size == log.active().summary.bytes;
                self.skip(log, size, next);
            }
            if next == Some(log.end()) {
                log.note_roll();
                continue;
            }
            let later: u64 = self.files.range(base.next()..).map(|(_, size)| size).sum();
            self.found.cut_bytes += size.saturating_sub(log.active().summary.bytes) + later;
            self.changed |= self.found.cut_bytes > 0 || next.is_some();
            return Ok(());
        }
    }

    fn skip(&mut self, log: &mut Log, position: u64, offset: Offset) {
        self.damage.push(log.active_mut().skip_to(position, offset));
        log.producers.forgotten = Forgotten::any();
        log.restart_tail();
        self.changed = true;
    }
}
