//! Which records have a later one of the same key.
//!
//! If the keys of the part that no pass has covered fit into memory, a map of them answers that. Otherwise the hash and
//! offset of every record, from the log's start on, are sorted on the volume. That puts each key's records next to each
//! other, and all but the last are superseded. Their offsets are sorted in turn, so that the rewrite reads them along with
//! the log.

use std::ops::Range;

use paceline_protocol::Offset;
use paceline_records::{Header, Record};

use super::CompactionConfig;
use super::keys::{KeyHasher, Keys};
use super::offset_map::OffsetMap;
use super::sort::{Sorted, Sorter};
use crate::error::{LogError, Result};

/// A record's hash and offset, which are there twice while runs are merged into longer ones.
const SORTED_BYTES_PER_RECORD: u64 = 48;

pub(super) struct Superseded {
    /// It knows every record that one at these offsets supersedes. The range may end inside a batch.
    pub range: Range<Offset>,
    source: Source,
}

enum Source {
    Map(OffsetMap, KeyHasher),
    /// The offsets in later batches, and those in the present one.
    Sorted(Sorted<1>, Vec<Offset>),
}

impl Superseded {
    /// Covers `dirty`, or as much of its beginning as memory or the volume has room for. The log begins at `start`.
    pub fn find(keys: &Keys<'_>, start: Offset, dirty: Range<Offset>, config: CompactionConfig) -> Result<Superseded> {
        let mapped = Self::map(keys, dirty.clone(), config.max_keys)?;
        let mapped_to = mapped.range.end;
        if mapped_to == dirty.end {
            return Ok(mapped);
        }
        // The rewrite needs room for a segment, and half of the rest is left to appends.
        let largest = keys.segments.iter().map(|segment| segment.summary.bytes).max().unwrap_or(0);
        let room = (keys.origin.folder.disk.room()?.saturating_sub(largest) / 2).min(config.max_sort_bytes);
        let max_records = room / SORTED_BYTES_PER_RECORD;
        if max_records <= config.max_keys as u64 {
            return Ok(mapped);
        }
        // The sort needs its memory.
        drop(mapped);
        match sort(keys, start..dirty.end, mapped_to, config.max_keys, max_records) {
            Ok(Some((offsets, end))) => {
                Ok(Superseded { range: dirty.start..end, source: Source::Sorted(offsets, Vec::new()) })
            }
            // Compaction is what makes room, so it has to go on without any.
            Ok(None) | Err(LogError::Full(_)) => Self::map(keys, dirty, config.max_keys),
            Err(error) => Err(error),
        }
    }

    fn map(keys: &Keys<'_>, dirty: Range<Offset>, max_keys: usize) -> Result<Superseded> {
        let mut map = OffsetMap::new(max_keys);
        let end = keys.visit(dirty.clone(), |hash, record| Ok(map.insert(hash, record.offset)))?;
        Ok(Superseded { range: dirty.start..end, source: Source::Map(map, keys.hasher.clone()) })
    }

    pub fn is_sorted(&self) -> bool {
        matches!(self.source, Source::Sorted(..))
    }

    /// Call it for each batch, in the log's order, before asking about its records.
    pub fn advance(&mut self, header: &Header) -> Result<()> {
        if let Source::Sorted(later, present) = &mut self.source {
            present.clear();
            while let Some([offset]) = later.pop_if(|&[offset]| Offset(offset as i64) < header.next_offset())? {
                // Lower ones were in segments that retention has dropped since.
                present.extend(Some(Offset(offset as i64)).filter(|&offset| offset >= header.base_offset));
            }
        }
        Ok(())
    }

    pub fn contains(&self, record: &Record<'_>) -> bool {
        match &self.source {
            Source::Map(map, hasher) => {
                record.key.and_then(|key| map.get(hasher.hash(key))).is_some_and(|latest| latest > record.offset)
            }
            Source::Sorted(_, present) => present.binary_search(&record.offset).is_ok(),
        }
    }
}

/// The superseded offsets among the first `max_records` of `range`, and where those end. None unless that is beyond
/// `mapped_to`, which a map reaches at less cost.
fn sort(
    keys: &Keys<'_>,
    range: Range<Offset>,
    mapped_to: Offset,
    max_entries: usize,
    max_records: u64,
) -> Result<Option<(Sorted<1>, Offset)>> {
    let folder = &keys.origin.folder;
    let (mut by_key, mut records) = (Sorter::new(folder, keys.pace, max_entries)?, 0);
    let end = keys.visit(range, |[high, low], record| {
        records += 1;
        if records > max_records { Ok(false) } else { by_key.push([high, low, record.offset.0 as u64]).map(|()| true) }
    })?;
    if end <= mapped_to {
        return Ok(None);
    }
    let (mut by_key, mut offsets) = (by_key.finish()?, Sorter::new(folder, keys.pace, max_entries)?);
    let mut previous = None;
    while let Some([high, low, offset]) = by_key.pop_if(|_| true)? {
        if let Some((hash, earlier)) = previous.replace(([high, low], offset))
            && hash == [high, low]
        {
            offsets.push([earlier])?;
        }
    }
    drop(by_key);
    Ok(Some((offsets.finish()?, end)))
}
