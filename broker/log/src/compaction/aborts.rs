//! Which batches of a segment belong to aborted transactions.

use std::collections::HashMap;

use paceline_protocol::Offset;
use paceline_records::Header;

use crate::error::Result;
use crate::segment::Segment;
use crate::transactions::find_aborts;

/// The aborted transactions of some range of offsets, by producer: first offset and marker, in order.
pub(crate) struct AbortedRanges(HashMap<i64, Vec<(Offset, Offset)>>);

impl AbortedRanges {
    pub fn of(segment: &Segment, with_aborts: &[Segment]) -> Result<Self> {
        let later = &with_aborts[with_aborts.partition_point(|other| other.summary.base < segment.summary.base)..];
        Self::between(later, segment.summary.base, segment.summary.end)
    }

    pub fn between(with_aborts: &[Segment], from: Offset, to: Offset) -> Result<Self> {
        let mut ranges: HashMap<_, Vec<_>> = HashMap::new();
        for abort in find_aborts(with_aborts, from, to)? {
            ranges.entry(abort.producer_id).or_default().push((abort.first, abort.marker));
        }
        Ok(AbortedRanges(ranges))
    }

    pub fn contain(&self, header: &Header) -> bool {
        let ranges = self.0.get(&header.producer_id).filter(|_| header.is_transactional());
        let ending_later =
            ranges.and_then(|all| all.get(all.partition_point(|(_, marker)| *marker < header.base_offset)));
        ending_later.is_some_and(|(first, _)| *first <= header.base_offset)
    }
}
