//! The latest offset of each key in the part of a log that no pass has covered.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use paceline_protocol::Offset;
use paceline_records::Record;

use super::aborts::AbortedRanges;
use crate::draft::{Pace, keep_pace};
use crate::error::Result;
use crate::segment::Segment;

/// Keys are known by a 128-bit hash. Its secret seeds keep a producer from forging a collision.
pub(super) struct OffsetMap {
    seeds: [RandomState; 2],
    latest: HashMap<[u64; 2], Offset>,
    /// It holds every committed key at these offsets. The range may end inside a batch.
    pub range: Range<Offset>,
}

impl OffsetMap {
    /// Maps `range`, or as much of its beginning as has `max_keys` keys.
    pub fn build(
        dirty: &[Segment],
        with_aborts: &[Segment],
        range: Range<Offset>,
        max_keys: usize,
        pace: &Pace,
    ) -> Result<OffsetMap> {
        let from = range.start;
        let mut map = OffsetMap { seeds: Default::default(), latest: HashMap::new(), range };
        for segment in dirty {
            let aborted = AbortedRanges::of(segment, with_aborts)?;
            let mut scanner = segment.scan_from(segment.locate(from)?)?.verifying();
            while let Some(header) = scanner.header(from)? {
                if header.base_offset >= map.range.end {
                    return Ok(map);
                }
                if !header.is_control() && !aborted.contain(&header) {
                    let visited = scanner.batch(&header)?.visit(|record| {
                        map.insert(&record, max_keys.max(1));
                        Ok(())
                    });
                    visited.map_err(|cause| scanner.damaged(cause))?;
                }
                scanner.advance(&header);
                keep_pace(pace, header.bytes)?;
            }
        }
        Ok(map)
    }

    fn hash(&self, key: &[u8]) -> [u64; 2] {
        [self.seeds[0].hash_one(key), self.seeds[1].hash_one(key)]
    }

    fn insert(&mut self, record: &Record<'_>, max_keys: usize) {
        let Some(key) = record.key.filter(|_| self.range.contains(&record.offset)) else { return };
        let hash = self.hash(key);
        if self.latest.len() < max_keys || self.latest.contains_key(&hash) {
            self.latest.insert(hash, record.offset);
        } else {
            self.range.end = record.offset;
        }
    }

    /// Whether it holds a later record of this one's key.
    pub fn supersedes(&self, record: &Record<'_>) -> bool {
        record.key.and_then(|key| self.latest.get(&self.hash(key))).is_some_and(|&latest| latest > record.offset)
    }
}
