//! What a `read_committed` consumer takes from a fetch.

use std::collections::BTreeSet;

use paceline_protocol::Offset;

use crate::{Batch, BatchError, batches};

/// A response may end in the middle of a batch.
pub fn whole_batches(records: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, BatchError>> {
    batches(records).filter(|batch| !matches!(batch, Err(BatchError::Truncated)))
}

/// Every whole batch, and whether its records are taken. `aborted` has the producer and the first offset of each
/// aborted transaction that touches them.
pub fn committed_batches(
    records: &[u8],
    aborted: impl IntoIterator<Item = (i64, Offset)>,
) -> impl Iterator<Item = Result<(Batch<'_>, bool), BatchError>> {
    let mut later = BTreeSet::from_iter(aborted.into_iter().map(|(producer, first)| (first, producer)));
    let mut aborting = BTreeSet::new();
    whole_batches(records).map(move |batch| {
        let (batch, header) = batch.map(|batch| (batch, batch.header))?;
        while later.first().is_some_and(|(first, _)| *first <= header.last_offset()) {
            aborting.extend(later.pop_first().map(|(_, producer)| producer));
        }
        if batch.marker()?.is_some_and(|marker| !marker.commit) {
            aborting.remove(&header.producer_id);
        }
        let is_aborted = header.is_transactional() && aborting.contains(&header.producer_id);
        Ok((batch, !header.is_control() && !is_aborted))
    })
}
