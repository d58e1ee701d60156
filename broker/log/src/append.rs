//! Appending, as a leader and as a follower.

use std::io::{self, IoSlice};
use std::ops::Range;

use bytes::Bytes;
use paceline_protocol::{LeaderEpoch, Offset, invariant};
use paceline_records::{Batch, HEADER_BYTES, Header, Marker, PREFIX_BYTES, batches};

use crate::error::{During, LogError, Result};
use crate::producers::{History, Producer, is_ahead};
use crate::segment::{Segment, Summary};
use crate::storage::{Access, File};
use crate::{Log, LogConfig, Refusal};

/// Where a staged batch will be once it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Staged {
    Appended {
        base: Offset,
        last: Offset,
    },
    /// A retry, which is not written again. The first copy may itself be only staged.
    Duplicate {
        base: Offset,
        last: Offset,
    },
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    header: Header,
    marker: Option<Marker>,
}

/// Batches that wait to be written. Nothing else in the log knows of them, so a failed write has nothing to undo.
#[derive(Debug, Default)]
pub(crate) struct Staging {
    entries: Vec<Entry>,
    contents: Vec<([u8; PREFIX_BYTES], Bytes)>,
    /// Their producers as they will be, and whether each will have an open transaction.
    producers: Vec<(Producer, bool)>,
    bytes: usize,
}

impl Staging {
    pub fn clear(&mut self) {
        self.entries.clear();
        self.contents.clear();
        self.producers.clear();
        self.bytes = 0;
    }

    pub fn rest(&mut self) {
        self.entries.shrink_to_fit();
        self.contents.shrink_to_fit();
        self.producers.shrink_to_fit();
    }
}

impl Log {
    /// Gives a batch its offsets and queues it for [`Log::write_staged`]. The batch comes from `admit` or a builder.
    pub fn stage(&mut self, batch: Bytes, header: Header, epoch: LeaderEpoch) -> std::result::Result<Staged, Refusal> {
        if header.bytes != batch.len() || batch.len() < HEADER_BYTES {
            return Err(Refusal::Malformed);
        }
        let header = Header { base_offset: self.staged_end(), leader_epoch: epoch, ..header };
        let marker = Batch { header, bytes: &batch }.marker().map_err(|_| Refusal::Malformed)?;
        if header.producer_id >= 0
            && let Some(base) = self.stage_producer(&header, marker)?
        {
            return Ok(Staged::Duplicate { base, last: base + i64::from(header.last_offset_delta) });
        }
        self.staging.bytes += header.bytes;
        self.staging.entries.push(Entry { header, marker });
        self.staging.contents.push((header.prefix(), batch));
        Ok(Staged::Appended { base: header.base_offset, last: header.last_offset() })
    }

    /// The log's end once they are written.
    pub fn staged_end(&self) -> Offset {
        self.staging.entries.last().map_or(self.end(), |entry| entry.header.next_offset())
    }

    /// The size of the staged batches.
    pub fn staged_bytes(&self) -> usize {
        self.staging.bytes
    }

    fn staged_producer(&self, id: i64) -> Option<(Producer, bool)> {
        let staged = self.staging.producers.iter().find(|(producer, _)| producer.id == id).copied();
        staged.or_else(|| Some((self.producers.get(id)?, self.producers.transactions.first_offset(id).is_some())))
    }

    /// Returns the base offset of the earlier copy, if the batch is a retry.
    fn stage_producer(
        &mut self,
        header: &Header,
        marker: Option<Marker>,
    ) -> std::result::Result<Option<Offset>, Refusal> {
        let producer = header.producer_id;
        let known = self.staged_producer(producer);
        let is_first_staged = self.staging.producers.iter().all(|(staged, _)| staged.id != producer);
        let is_waived = is_first_staged && self.awaited.admits(header);
        let history =
            History { in_transaction: known.is_some_and(|(_, open)| open), gaps_to: self.producers.gaps_to, is_waived };
        let checked = known.map_or(Ok(None), |(known, _)| known.check(header, marker, history));
        if self.producers.evicted.is_some() && self.may_repeat_evicted_batch(header, known.map(|it| it.0), checked) {
            return Err(Refusal::TooManyProducers);
        }
        if let Some(earlier) = checked? {
            return Ok(Some(earlier));
        }
        if !is_waived && !known.is_some_and(|(known, _)| known.has_sequence()) {
            let first = if self.producers.forgotten.contains(producer) { self.awaited.before(header) } else { Some(0) };
            if let Some(expected) = first.filter(|&first| header.base_sequence >= 0 && header.base_sequence != first) {
                return Err(Refusal::OutOfOrder { producer, found: header.base_sequence, expected });
            }
        }
        // A marker has to be written, or its transaction could never end.
        if known.is_none() && !header.is_control() && !self.make_room_for_producers(self.staging.producers.len() + 1) {
            return Err(Refusal::TooManyProducers);
        }
        let open = header.is_transactional() && !header.is_control();
        let after = (Producer::after(known.as_ref().map(|(known, _)| known), header, marker, 0), open);
        match self.staging.producers.iter_mut().find(|(staged, _)| staged.id == producer) {
            Some(staged) => *staged = after,
            None => self.staging.producers.push(after),
        }
        Ok(None)
    }

    /// Whether the log may hold this batch and not know, because it has evicted the producer since.
    fn may_repeat_evicted_batch(
        &mut self,
        header: &Header,
        known: Option<Producer>,
        checked: std::result::Result<Option<Offset>, Refusal>,
    ) -> bool {
        self.producers.end_evictions(self.folder.storage().now_ms());
        let is_unknown = match checked {
            Err(Refusal::OutOfOrder { found, expected, .. }) => is_ahead(expected, found),
            Err(_) => false,
            Ok(_) => header.base_sequence >= 0 && !known.is_some_and(|known| known.has_sequence()),
        };
        is_unknown && self.producers.has_evicted(header.producer_id)
    }

    /// Writes the staged batches to the page cache. If it fails, the log is as if they had never been staged.
    pub fn write_staged(&mut self) -> Result<()> {
        let Some(first) = self.staging.entries.first().map(|entry| entry.header.base_offset) else { return Ok(()) };
        invariant!(first == self.end(), "staged batches continue the log", self.path(), first, self.end());
        let mut staging = std::mem::take(&mut self.staging);
        let outcome = self.write(&staging.entries, |file, run, position| {
            let mut slices = Vec::with_capacity(run.len() * 2);
            for (prefix, batch) in &staging.contents[run] {
                slices.extend([IoSlice::new(prefix), IoSlice::new(&batch[PREFIX_BYTES..])]);
            }
            file.write_slices_at(&mut slices, position)
        });
        let failed = if outcome.is_err() { std::mem::take(&mut staging.entries) } else { Vec::new() };
        staging.clear();
        self.staging = staging;
        failed.iter().for_each(|entry| self.note_refused(&entry.header));
        outcome
    }

    /// Appends whole batches from the leader of `epoch`: all of them, or on any error none.
    ///
    /// Gaps between offsets are allowed, as compaction leaves them. The first batch may begin below the log's end
    /// only if the log is empty, as after [`Log::restart_at`].
    pub fn append(&mut self, buffer: &[u8], epoch: LeaderEpoch) -> Result<()> {
        self.staging.clear();
        let mut entries = Vec::new();
        let mut end = self.end();
        let mut last_epoch = self.epochs.epoch_below(end);
        for batch in batches(buffer) {
            let damaged = |cause: &dyn ToString| LogError::Damaged { offset: end, cause: cause.to_string() };
            let batch = batch.and_then(|batch| batch.verify().map(|()| batch)).map_err(|cause| damaged(&cause))?;
            let (header, offset) = (batch.header, batch.header.base_offset);
            let straddles = entries.is_empty() && self.segments.len() == 1 && self.active().summary.bytes == 0;
            if offset.0 < 0 || header.next_offset().0 == i64::MAX {
                return Err(damaged(&"its offset is impossible"));
            }
            if (if straddles { header.last_offset() } else { offset }) < end {
                let overlap = LogError::Overlap { offset, end };
                return Err(if entries.is_empty() { overlap } else { damaged(&"its offset is out of order") });
            }
            if header.leader_epoch > epoch {
                return Err(LogError::LaterEpoch { offset, epoch: header.leader_epoch });
            }
            if Some(header.leader_epoch) < last_epoch {
                return Err(damaged(&"its leader epoch is below that of the batch before"));
            }
            entries.push(Entry { header, marker: batch.marker().map_err(|cause| damaged(&cause))? });
            (end, last_epoch) = (header.next_offset(), Some(header.leader_epoch));
        }
        if entries.is_empty() {
            return Ok(());
        }
        let mut rest = buffer;
        self.write(&entries, |file, run, position| {
            let (bytes, after) = rest.split_at(entries[run].iter().map(|entry| entry.header.bytes).sum());
            rest = after;
            file.write_all_at(bytes, position)
        })
    }

    /// As [`Log::append`], for a leader that copies from another cluster. Its followers get the same gaps whenever they
    /// copy them, so those do not count as a purge.
    pub fn append_copied(&mut self, buffer: &[u8], epoch: LeaderEpoch) -> Result<()> {
        let purged = self.purged;
        self.append(buffer, epoch).map(|()| self.purged = purged)
    }

    /// The entries that start a new segment. The rule looks at one batch at a time, so that replicas roll at the
    /// same offsets however their appends were grouped.
    fn rolls(&self, entries: &[Entry], now_ms: i64) -> Vec<usize> {
        let (active, LogConfig { segment_bytes, segment_ms }) = (&self.active().summary, self.config);
        let mut segment = Summary { open: Vec::new(), ..*active };
        let mut aged = now_ms.saturating_sub(active.first_write_ms) > segment_ms;
        let mut rolls = Vec::new();
        for (index, Entry { header, .. }) in entries.iter().enumerate() {
            let is_full = segment.bytes + header.bytes as u64 > segment_bytes;
            let is_old = std::mem::take(&mut aged) || segment.is_older_than(header.max_timestamp, segment_ms);
            if segment.bytes > 0 && (is_full || is_old) {
                rolls.push(index);
                segment = Summary::empty(Offset(0), Vec::new());
            }
            segment.note(header);
        }
        rolls
    }

    /// Calls `put` for each run of entries that go to one file, in order, and accounts for them if all succeed.
    fn write(
        &mut self,
        entries: &[Entry],
        mut put: impl FnMut(&dyn File, Range<usize>, u64) -> io::Result<()>,
    ) -> Result<()> {
        self.check_offsets();
        let now_ms = self.folder.storage().now_ms();
        let rolls = self.rolls(entries, now_ms);
        if !rolls.is_empty() {
            self.prepare_roll()?;
        }
        {
            let disk = &self.folder.disk;
            let _busy = disk.busy();
            disk.claim(entries.iter().map(|entry| entry.header.bytes as u64).sum())?;
            let base_at =
                |index: usize| index.checked_sub(1).map_or(self.end(), |last| entries[last].header.next_offset());
            let run_end = |roll: usize| rolls.get(roll).copied().unwrap_or(entries.len());
            let active = self.active();
            let file = active.file()?;
            let path = &active.parts.handle.path;
            let outcome = put(&*file, 0..run_end(0), active.summary.bytes).during("write", path).and_then(|()| {
                rolls.iter().enumerate().try_for_each(|(roll, &first)| {
                    let path = self.folder.file(base_at(first), crate::folder::LOG);
                    disk.storage()
                        .open(&path, Access::Truncate)
                        .and_then(|file| put(&*file, first..run_end(roll + 1), 0))
                        .during("write", &path)
                })
            });
            if let Err(error) = outcome {
                let removed =
                    rolls.iter().rev().try_for_each(|&first| self.folder.remove_segment(base_at(first)).map(drop));
                if let Err(failure) =
                    removed.and_then(|()| file.set_size(active.summary.bytes).during("truncate", path))
                {
                    disk.fail();
                    return disk.check().and(Err(failure));
                }
                if matches!(error, LogError::Full(_)) {
                    disk.note_full();
                }
                return Err(error);
            }
        }
        let mut rolls = rolls.into_iter().peekable();
        for (index, entry) in entries.iter().enumerate() {
            if rolls.next_if_eq(&index).is_some() {
                self.note_roll();
            }
            self.note(&entry.header, entry.marker, now_ms);
        }
        self.lost = false;
        Ok(())
    }

    /// Without a checkpoint, recovery takes the first file for the log's start. So a power cut must not keep a later
    /// segment's name and lose the first one's.
    fn prepare_roll(&self) -> Result<()> {
        if self.progress.listed.is_none() && self.segments.len() == 1 {
            let _busy = self.folder.disk.busy();
            self.folder.sync()?;
        }
        Ok(())
    }

    /// Starts a new segment, unless the active one is empty.
    pub fn roll(&mut self) -> Result<()> {
        if self.active().summary.base < self.end() {
            self.prepare_roll()?;
            Segment::empty(&self.folder, self.end(), Vec::new()).create()?;
            self.note_roll();
        }
        Ok(())
    }

    /// Rolls if the active segment's first batch was written more than `age_ms` ago.
    pub fn roll_if_older(&mut self, now_ms: i64, age_ms: i64) -> Result<()> {
        if now_ms.saturating_sub(self.active().summary.first_write_ms) > age_ms { self.roll() } else { Ok(()) }
    }
}
