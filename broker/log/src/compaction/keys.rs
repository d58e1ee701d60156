//! Reading the keys that count in compaction, as hashes.

use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;

use paceline_protocol::Offset;
use paceline_records::Record;

use super::aborts::AbortedRanges;
use crate::draft::{Pace, keep_pace};
use crate::error::Result;
use crate::job::Origin;
use crate::segment::Segment;

pub(super) type KeyHash = [u64; 2];

/// Keys are known by a 128-bit hash. Its secret keeps a producer from forging a collision.
#[derive(Clone)]
pub(super) struct KeyHasher([DefaultHasher; 2]);

impl KeyHasher {
    /// The secrets are passed in, so that a simulation replays exactly.
    pub fn new(secrets: [u128; 2]) -> KeyHasher {
        KeyHasher(secrets.map(|secret| {
            let mut hasher = DefaultHasher::new();
            hasher.write_u128(secret);
            hasher
        }))
    }

    pub fn hash(&self, key: &[u8]) -> KeyHash {
        self.0.clone().map(|mut hasher| {
            hasher.write_usize(key.len());
            hasher.write(key);
            hasher.finish()
        })
    }
}

/// The part of a log that a pass may cover.
pub(super) struct Keys<'a> {
    pub segments: &'a [Segment],
    pub with_aborts: &'a [Segment],
    pub hasher: KeyHasher,
    pub origin: &'a Origin,
    pub pace: &'a Pace,
}

impl Keys<'_> {
    /// Offers each committed record in `range` that has a key, until `take` declines one. Returns that record's offset,
    /// which may be inside a batch, or else the range's end.
    pub fn visit(
        &self,
        mut range: Range<Offset>,
        mut take: impl FnMut(KeyHash, &Record<'_>) -> Result<bool>,
    ) -> Result<Offset> {
        let from = range.start;
        for segment in self.segments.iter().filter(|segment| segment.summary.end > from) {
            let aborted = AbortedRanges::of(segment, self.with_aborts)?;
            let mut scanner = segment.scan_from(segment.locate(from)?)?.verifying();
            while let Some(header) = scanner.header(from)? {
                if header.base_offset >= range.end {
                    return Ok(range.end);
                }
                if !header.is_control() && !aborted.contain(&header) {
                    let mut taken = Ok(true);
                    let visited = scanner.batch(&header)?.visit(|record| {
                        if let Some(key) = record.key.filter(|_| taken == Ok(true) && range.contains(&record.offset)) {
                            taken = take(self.hasher.hash(key), &record);
                            if taken != Ok(true) {
                                range.end = record.offset;
                            }
                        }
                        Ok(())
                    });
                    taken?;
                    visited.map_err(|cause| scanner.damaged(cause))?;
                }
                scanner.advance(&header);
                self.origin.check()?;
                keep_pace(self.pace, header.bytes)?;
            }
        }
        Ok(range.end)
    }
}
