//! What a consumer gets: batches that bring it forward, and the aborts of the very same state of the log.

use paceline_protocol::Offset;
use paceline_records::{Batch, BatchError};

use crate::error::Result;
use crate::segment::Segment;
use crate::transactions::{Aborted, Aborts};
use crate::{Job, Log, Lookup, Slice};

/// The answer to a consumer's fetch.
#[derive(Clone, Debug)]
pub struct Fetched {
    pub slice: Slice,
    /// The aborted transactions that touch the slice, if they were asked for.
    pub aborted: Vec<Aborted>,
    /// False if compaction has left no record and no marker to read, and the slice only shows where the log goes on.
    pub has_records: bool,
}

impl Log {
    /// As [`Log::read`], but the slice begins with a batch that still holds a record at or above `from`, if any does.
    /// Some clients fetch the same offset for ever after an answer that has none.
    ///
    /// With `read_committed`, `upto` must not lie above the last stable offset.
    pub fn fetch(
        &self,
        from: Offset,
        upto: Offset,
        max_bytes: usize,
        read_committed: bool,
    ) -> Result<Lookup<Option<Fetched>>> {
        let Some(upto) = self.readable_to(from, upto)? else { return Ok(Lookup::Ready(None)) };
        let aborts = if read_committed { self.aborts_from(from) } else { Aborts::default() };
        let is_compacted = from < self.rewritten_to;
        if !is_compacted
            && aborts.are_in_memory()
            && let Some(slice) = self.read_tail(from, upto, max_bytes)?
        {
            return slice.map(|slice| answer(slice, &aborts, from, true)).transpose().map(Lookup::Ready);
        }
        let later = self.segments_from(from);
        let count = if is_compacted { later.partition_point(|one| one.summary.base <= self.rewritten_to) } else { 1 };
        let (segments, damage) = (later[..count].to_vec(), self.damage.clone());
        Ok(Lookup::Job(Job::reading(self, move |origin| {
            let _busy = origin.folder.disk.busy();
            let first =
                if is_compacted { first_useful(&segments, from, upto)? } else { Some((&segments[0], from, true)) };
            let Some((segment, from, has_records)) = first else { return Ok(None) };
            let slice = segment.read(from, upto, max_bytes, &damage)?;
            slice.map(|slice| answer(slice, &aborts, from, has_records)).transpose()
        })))
    }
}

fn answer(slice: Slice, aborts: &Aborts, from: Offset, has_records: bool) -> Result<Fetched> {
    Ok(Fetched { aborted: aborts.touching(from, slice.next_offset)?, slice, has_records })
}

/// Where the first batch with a record in `from..upto` is, and true. Failing that, the last batch there, and false.
fn first_useful(segments: &[Segment], from: Offset, upto: Offset) -> Result<Option<(&Segment, Offset, bool)>> {
    let mut last = None;
    for segment in segments {
        let mut scanner = segment.scan_from(segment.locate(from)?)?;
        while scanner.offset < upto
            && let Some(header) = scanner.header(from)?
            && header.next_offset() <= upto
        {
            let is_useful = if header.base_offset >= from || !header.has_gaps() {
                header.records > 0
            } else {
                let found = has_record_from(&scanner.batch(&header)?, from);
                found.map_err(|cause| scanner.damaged(cause))?
            };
            last = Some((segment, header.base_offset.max(from), is_useful));
            if is_useful {
                return Ok(last);
            }
            scanner.advance(&header);
        }
        if segment.summary.end >= upto {
            break;
        }
    }
    Ok(last)
}

fn has_record_from(batch: &Batch<'_>, from: Offset) -> std::result::Result<bool, BatchError> {
    let mut found = false;
    batch.verify()?;
    batch.visit(|record| {
        found |= record.offset >= from;
        Ok(())
    })?;
    Ok(found)
}
