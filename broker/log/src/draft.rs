//! Replacing closed segments with a rewritten one.
//!
//! The new file is synced and then renamed over the first of them. That one step is the commit: recovery notices a
//! size that its checkpoint does not expect, reads the file, and drops the segments that it covers.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use paceline_protocol::Offset;
use paceline_records::Batch;

use crate::Log;
use crate::error::{During, LogError, Result};
use crate::folder::DRAFT;
use crate::segment::Segment;
use crate::storage::{Access, File, StorageExt, synced};
use crate::transactions::Transactions;

const BUFFER_BYTES: usize = 256 << 10;

/// Called by a long job with the bytes that it has just handled. It may sleep, and returns false to stop the job.
pub type Pace = Arc<dyn Fn(u64) -> bool + Send + Sync>;

pub(crate) fn keep_pace(pace: &Pace, bytes: usize) -> Result<()> {
    if pace(bytes as u64) { Ok(()) } else { Err(LogError::Stopped) }
}

/// A file that has been replaced. Dropping this frees its blocks, which can be slow: do so without the log's lock.
#[derive(Debug)]
pub struct Replaced(#[expect(dead_code, reason = "held only to be dropped")] Arc<dyn File>);

/// The next edition of a segment, being written. Unless it is installed, its file is removed.
pub(crate) struct Draft {
    pub segment: Segment,
    path: PathBuf,
    file: Arc<dyn File>,
    /// The end of the segment, which is not in the file yet.
    buffer: Vec<u8>,
    transactions: Transactions,
    old: Arc<dyn File>,
}

impl Draft {
    pub fn new(old: &Segment) -> Result<Draft> {
        let storage = old.parts.folder.storage();
        let path = old.path(&format!("{:032x}.{DRAFT}", storage.unique()));
        let old_file = old.file()?;
        let file = storage.create(&path, Access::Truncate)?;
        let transactions = Transactions::from_open(old.summary.open.clone());
        Ok(Draft { segment: old.successor(), path, file, buffer: Vec::new(), transactions, old: old_file })
    }

    pub fn push(&mut self, batch: Batch<'_>) -> Result<()> {
        self.segment.parts.folder.disk.claim(batch.bytes.len() as u64)?;
        self.buffer.extend_from_slice(batch.bytes);
        self.segment.note(&batch.header, self.transactions.apply(&batch.header, batch.marker().ok().flatten()));
        self.transactions.settle(batch.header.next_offset());
        if self.buffer.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let position = self.segment.summary.bytes - self.buffer.len() as u64;
        self.file.write_all_at(&self.buffer, position).during("write", &self.path)?;
        self.buffer.clear();
        Ok(())
    }

    /// Recovery tells this edition from the one in its checkpoint by their size. Where that may fail, a mark makes it
    /// read the segment anyway.
    pub fn mark_if_ambiguous(&self, old: &Segment) -> Result<()> {
        let (folder, mark) = (&old.parts.folder, old.path(DRAFT));
        let saved = folder.saved.lock();
        let known = &saved.checkpoint.segments;
        let known = known.get(known.partition_point(|summary| summary.base < old.summary.base));
        let is_saved =
            known.is_some_and(|known| (known.base, known.edition) == (old.summary.base, old.summary.edition));
        drop(saved);
        if is_saved && self.segment.summary.bytes != old.summary.bytes {
            return Ok(());
        }
        folder.storage().create(&mark, Access::Truncate)?;
        folder.sync()
    }

    pub fn sync(&mut self) -> Result<()> {
        self.flush()?;
        self.segment.parts.folder.disk.durably(|| synced(self.file.sync_data(), &self.path))
    }

    /// Puts it in the place of the segments that hold its offsets.
    pub fn install(self, log: &mut Log) -> Result<Replaced> {
        let (base, end) = (self.segment.summary.base, self.segment.summary.end);
        let replaced = log.closed_segments(base, end)?;
        log.folder.storage().rename(&self.path, &self.segment.parts.handle.path).during("move", &self.path)?;
        log.replace_segments(replaced, self.segment.clone());
        log.damage.retain(|damage| !(base..end).contains(&damage.from));
        Ok(Replaced(self.old.clone()))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // If this fails, the next recovery removes it.
        let _ = self.segment.parts.folder.storage().remove_file(&self.path);
    }
}

impl Log {
    /// The closed segments that hold exactly `base..end`.
    pub(crate) fn closed_segments(&self, base: Offset, end: Offset) -> Result<Range<usize>> {
        let find = |offset| self.segments.binary_search_by_key(&offset, |segment| segment.summary.base).ok();
        find(base)
            .zip(find(end))
            .map(|(first, next)| first..next)
            .filter(|found| !found.is_empty())
            .ok_or(LogError::Stale)
    }

    pub(crate) fn replace_segments(&mut self, replaced: Range<usize>, segment: Segment) {
        self.recent_aborts.forget_below(segment.summary.end);
        let old: Vec<Segment> = self.segments.splice(replaced, [segment]).collect();
        self.to_delete.extend(old.iter().skip(1).map(|merged| merged.summary.base));
        self.folder.rewrites.fetch_add(1, SeqCst);
        self.changes += 1;
    }
}
