//! Making a log shorter. These methods wait for the disk.
//!
//! The checkpoint is lowered first and the files are cut after. A crash in between brings back the old tail, or the
//! start of it, as if the truncation had not been asked for yet.

use std::sync::Arc;

use paceline_protocol::Offset;

use crate::checkpoint::{Checkpoint, Saved, Snapshot, Synced};
use crate::error::{During, Result};
use crate::folder::list_segments;
use crate::forgotten::Forgotten;
use crate::producers::Producers;
use crate::scan::Step;
use crate::segment::{Segment, Summary};
use crate::storage::{StorageExt, synced};
use crate::transactions::{Abort, RecentAborts, Transactions};
use crate::{Log, RemotePart};

impl Log {
    /// Removes the batch that holds `to` and all later ones, durably, and drops staged batches. If that reaches below
    /// the log's start, or removes committed records from a compacted log, the log begins again as by
    /// [`Log::restart_at`].
    pub fn truncate(&mut self, to: Offset) -> Result<()> {
        self.staging.clear();
        self.note_role();
        let old_end = self.end();
        if to >= old_end {
            self.epochs.truncate(old_end, old_end);
            return Ok(());
        }
        if to < self.start {
            return self.restart_at(to);
        }
        // Only an unclean election does this. Compaction may have removed what those records had superseded.
        if to < self.high_watermark && self.rewritten_to > self.start {
            return self.restart_after(self.start, self.remote_part());
        }
        let to = self.damage.iter().find(|damage| damage.to > to).map_or(to, |damage| damage.from.min(to));
        let kept = self.segments.len() - self.segments_from(to).len();
        let cut = self.segments[kept].shortened(to)?;
        if cut.summary.end < self.start {
            return self.restart_after(self.start, self.remote_part());
        }
        let folder = self.folder.clone();
        let mut saved = folder.cut();
        self.segments.truncate(kept);
        cut.parts.index.cut(cut.summary.index_entries);
        cut.parts.aborts.cut(cut.summary.aborts);
        self.segments.push(cut);
        self.epochs.truncate(old_end, self.end());
        self.note_shorter();
        self.must_succeed(|log| {
            let committed = log.rebuild_producers(&saved.checkpoint)?;
            log.checkpoint_lower(&mut saved, committed)?;
            log.cut_files()
        })
    }

    /// Deletes everything and continues at `offset`, durably. Its epochs are forgotten.
    pub fn restart_at(&mut self, offset: Offset) -> Result<()> {
        self.restart_after(offset, None)
    }

    /// As [`Log::restart_at`], for a log that goes on from what an object store holds.
    pub fn restart_after(&mut self, offset: Offset, remote: Option<RemotePart>) -> Result<()> {
        let folder = self.folder.clone();
        let mut saved = folder.cut();
        self.staging.clear();
        self.note_role();
        self.must_succeed(|log| log.wipe(&mut saved, offset.max(Offset(0)), remote))
    }

    /// Once memory and files disagree, only recovery can bring them together again.
    fn must_succeed(&mut self, work: impl FnOnce(&mut Log) -> Result<()>) -> Result<()> {
        let disk = self.folder.disk.clone();
        work(self).or_else(|error| {
            tracing::error!(%error, "a truncation failed half way");
            disk.fail();
            if error.is_volume_failure() { Err(error) } else { disk.check() }
        })
    }

    pub(crate) fn wipe(&mut self, saved: &mut Saved, offset: Offset, remote: Option<RemotePart>) -> Result<()> {
        let folder = self.folder.clone();
        self.segments = vec![Segment::empty(&folder, offset, Vec::new())];
        (self.start, self.high_watermark) = (offset, offset);
        self.epochs.restart();
        let forgotten = if offset == Offset(0) { Forgotten::default() } else { Forgotten::any() };
        self.producers = Producers { forgotten, ..Producers::default() };
        (self.remote_start, self.has_lost_start) = (remote.as_ref().map(|remote| remote.earliest), false);
        self.remote_checked = None;
        if let Some(RemotePart { epochs, producers, .. }) = remote {
            for start in epochs.iter().filter(|start| start.offset < offset) {
                self.epochs.assign(start.epoch, start.offset);
            }
            self.producers = producers;
        }
        self.count_producers();
        (self.cleaned_to, self.rewritten_to, self.purged.to) = (Offset(0), Offset(0), Offset(0));
        self.damage.clear();
        self.to_delete.clear();
        self.note_shorter();
        saved.checkpoint = Checkpoint { restarting: true, ..self.describe() };
        folder.disk.durably(|| {
            if saved.synced.is_some() {
                saved.save_synced(&folder, Synced::default(), true)?;
            }
            saved.save(&folder, true)?;
            let (segments, leftovers) = list_segments(folder.storage(), &folder.path)?;
            segments.into_keys().try_for_each(|base| folder.remove_segment(base).map(drop))?;
            leftovers.iter().try_for_each(|path| folder.storage().remove_if_present(path))?;
            self.active().create()?;
            folder.sync()
        })?;
        let committed = saved.checkpoint.latest.clone();
        self.checkpoint_lower(saved, committed)
    }

    pub(crate) fn note_shorter(&mut self) {
        let end = self.end();
        for offset in [
            &mut self.high_watermark,
            &mut self.synced_end,
            &mut self.cleaned_to,
            &mut self.rewritten_to,
            &mut self.purged.to,
        ] {
            *offset = end.min(*offset);
        }
        self.damage.retain(|damage| damage.to <= end);
        self.recent_aborts = RecentAborts::new(end);
        self.restart_tail();
    }

    /// Removes whatever lies beyond the log's end, and the files of dropped segments, whose names may be used again.
    pub(crate) fn cut_files(&mut self) -> Result<()> {
        let (folder, active) = (&self.folder, self.active());
        let path = &active.parts.handle.path;
        folder.disk.durably(|| {
            let later = list_segments(folder.storage(), &folder.path)?
                .0
                .into_keys()
                .rev()
                .filter(|&base| base > active.summary.base);
            let unwanted: Vec<Offset> = later.chain(self.to_delete.iter().copied()).collect();
            if !unwanted.is_empty() {
                unwanted.into_iter().try_for_each(|base| folder.remove_segment(base).map(drop))?;
                folder.sync()?;
            }
            let file = active.file()?;
            file.set_size(active.summary.bytes).during("truncate", path)?;
            synced(file.sync_all(), path)
        })?;
        self.to_delete.clear();
        Ok(())
    }

    /// Sets the producers to what the log's batches say. Returns a snapshot that a later truncation can start from.
    pub(crate) fn rebuild_producers(&mut self, checkpoint: &Checkpoint) -> Result<Arc<Snapshot>> {
        let (first, end) = (&self.segments[0].summary, self.end());
        let usable = |snapshot: &&Arc<Snapshot>| (first.base..=end).contains(&snapshot.offset);
        let oldest = || {
            // Producers whose batches retention has deleted are known only from later snapshots.
            let known = self.producers.known.iter().filter_map(|producer| producer.below(first.base));
            let transactions = Transactions::from_open(first.open.clone());
            let is_whole = first.base == Offset(0) && self.rewritten_to == Offset(0);
            let forgotten = if is_whole { Forgotten::default() } else { Forgotten::any() };
            let evicted = self.producers.evicted.clone();
            let producers = Producers { known: known.collect(), transactions, forgotten, gaps_to: Offset(0), evicted };
            Arc::new(Snapshot { offset: first.base, producers })
        };
        let committed = Some(checkpoint.committed()).filter(usable).cloned().unwrap_or_else(oldest);
        let snapshot = Some(&checkpoint.latest).filter(usable).unwrap_or(&committed);
        if self.producers.known.is_empty() && self.producers.evicted.is_none() && snapshot.producers.known.is_empty() {
            return Ok(committed);
        }
        let mut producers = snapshot.producers.clone();
        for segment in self.segments_from(snapshot.offset) {
            if segment.summary.base >= snapshot.offset {
                // Compaction may have removed the marker of a transaction that was open in an earlier segment.
                producers.transactions.open.clone_from(&segment.summary.open);
            }
            segment.replay(snapshot.offset, &mut producers, self.high_watermark)?;
        }
        self.producers = producers;
        self.count_producers();
        Ok(committed)
    }
}

impl Segment {
    /// This segment without the batch that holds `to` and those after it. Nothing is changed yet.
    fn shortened(&self, to: Offset) -> Result<Segment> {
        let boundary = self.locate(to)?;
        let before = |words| Abort::from_words(words).marker < boundary.offset;
        let Some(aborts) = self.aborts().count_while(self.summary.aborts, before)? else {
            let mut rebuilt = self.rebuild(boundary.position, boundary.offset, &mut |_| {})?.segment;
            rebuilt.skip_to(boundary.position, boundary.offset);
            return Ok(rebuilt);
        };
        let summary = Summary {
            end: boundary.offset,
            bytes: boundary.position,
            max_timestamp: boundary.max_timestamp,
            first_timestamp: self.summary.first_timestamp.filter(|_| boundary.max_timestamp >= 0),
            index_entries: boundary.index_entries,
            indexed_at: boundary.indexed_at,
            aborts,
            ..self.summary.clone()
        };
        Ok(Segment { summary, parts: self.parts.clone() })
    }

    fn replay(&self, from: Offset, producers: &mut Producers, high_watermark: Offset) -> Result<()> {
        let seen_ms = if self.summary.last_write_ms > 0 {
            self.summary.last_write_ms
        } else {
            self.parts.folder.storage().now_ms()
        };
        let mut scanner = self.scan_from(self.floor(|boundary| boundary.offset <= from)?)?;
        loop {
            match scanner.peek()? {
                Step::Batch(header) => {
                    if header.next_offset() > from {
                        if header.has_gaps_from(scanner.offset) {
                            producers.note_gap(&header);
                        }
                        producers.apply(&header, scanner.marker(&header)?, seen_ms);
                        producers.transactions.settle(high_watermark);
                        producers.trim(self.parts.folder.disk.max_producers());
                    }
                    scanner.advance(&header);
                }
                Step::Bad(_) => {
                    self.parts.folder.suspect(scanner.offset);
                    producers.forgotten = Forgotten::any();
                    scanner.skip_damage()?;
                }
                Step::End => return Ok(()),
            }
        }
    }
}
