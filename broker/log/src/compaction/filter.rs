//! What a pass keeps of each batch. It sees them in order, from the log's start.

use std::collections::HashSet;

use paceline_protocol::Offset;
use paceline_records::{Batch, BatchError, Builder, Header};

use super::Expiry;
use super::superseded::Superseded;
use crate::producers::Producers;

/// How much longer a marker is left alone when it has expired as its producer's last batch.
const LAST_MARKER_DELAY_MS: i64 = 60 * 60 * 1000;

/// What becomes of a batch.
pub(super) enum Verdict {
    Unchanged,
    Rewritten(Builder),
    Dropped,
}

/// Which of a batch's records stay, and the delete horizon that it then needs.
#[derive(Default)]
struct Selection {
    kept: Vec<bool>,
    delete_horizon: Option<i64>,
    purges: bool,
}

pub(super) struct Filter {
    pub superseded: Superseded,
    start: Offset,
    producers: Producers,
    delete_retention_ms: i64,
    /// Producers whose current transaction has kept some record.
    with_records: HashSet<i64>,
}

impl Filter {
    pub fn new(superseded: Superseded, start: Offset, producers: Producers, delete_retention_ms: i64) -> Filter {
        Filter { superseded, start, producers, delete_retention_ms, with_records: HashSet::new() }
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    /// Once the pass is over, no record is left that one below this offset supersedes.
    pub fn mapped_to(&self) -> Offset {
        self.superseded.range.end
    }

    /// Also returns whether that purges a tombstone or a marker.
    pub fn judge(&mut self, batch: &Batch<'_>, aborted: bool, expiry: Expiry) -> Result<(Verdict, bool), BatchError> {
        let header = &batch.header;
        if header.base_offset >= self.mapped_to() {
            return Ok((Verdict::Unchanged, false));
        }
        let Selection { kept, delete_horizon, purges } =
            if header.is_control() { self.select_marker(header, expiry) } else { self.select(batch, aborted, expiry)? };
        if !kept.contains(&true) && !self.is_last_of_producer(header) {
            return Ok((Verdict::Dropped, purges));
        }
        if !kept.contains(&false) && delete_horizon == header.delete_horizon() {
            return Ok((Verdict::Unchanged, false));
        }
        let mut builder = Builder::replacing(header, delete_horizon);
        let mut kept = kept.into_iter();
        batch.visit(|record| {
            if kept.next() == Some(true) {
                builder.keep(&record);
            }
            Ok(())
        })?;
        Ok((Verdict::Rewritten(builder), purges))
    }

    /// A replica that refills learns a producer's epoch and sequence from that batch. Any batch of an evicted
    /// producer may be its last.
    fn is_last_of_producer(&self, header: &Header) -> bool {
        let known = self.producers.get(header.producer_id);
        known.is_some_and(|producer| producer.rests_on(header.base_offset))
            || (!known.is_some_and(|known| known.has_sequence()) && self.producers.has_evicted(header.producer_id))
    }

    /// A horizon counts only where an earlier pass over this very copy has ended. One that came from the leader, or
    /// from a pass that stopped, does not show that the older records are gone from here.
    fn trusted_horizon(&self, header: &Header) -> Option<i64> {
        header.delete_horizon().filter(|_| header.next_offset() <= self.superseded.range.start)
    }

    fn fresh_horizon(&self, expiry: Expiry) -> i64 {
        expiry.now_ms.saturating_add(self.delete_retention_ms)
    }

    fn select_marker(&mut self, header: &Header, expiry: Expiry) -> Selection {
        let horizon = self.trusted_horizon(header);
        let delete_horizon = if self.with_records.remove(&header.producer_id) {
            None
        } else if !expiry.covers(horizon, header.next_offset()) {
            // The delay for a producer's last batch ends when it writes again, or is forgotten.
            let fresh = self.fresh_horizon(expiry);
            horizon.filter(|&horizon| horizon <= fresh || self.is_last_of_producer(header)).or(Some(fresh))
        } else if self.is_last_of_producer(header) {
            Some(self.fresh_horizon(expiry).saturating_add(LAST_MARKER_DELAY_MS))
        } else {
            return Selection { kept: vec![false], delete_horizon: None, purges: true };
        };
        Selection { kept: vec![true], delete_horizon, purges: false }
    }

    fn select(&mut self, batch: &Batch<'_>, aborted: bool, expiry: Expiry) -> Result<Selection, BatchError> {
        let header = &batch.header;
        let horizon = self.trusted_horizon(header);
        let expired = expiry.covers(horizon, header.next_offset());
        // The pass may end inside the batch. Then the older records of its later tombstones are still there.
        let is_mapped = header.next_offset() <= self.mapped_to();
        let mut selection = Selection::default();
        batch.visit(|record| {
            let is_latest = !aborted && record.offset >= self.start && !self.superseded.contains(&record);
            let is_tombstone = is_latest && record.key.is_some() && record.value.is_none();
            if is_tombstone && expired {
                selection.purges = true;
            } else if is_tombstone && is_mapped {
                selection.delete_horizon = horizon.or(Some(self.fresh_horizon(expiry)));
            }
            selection.kept.push(is_latest && !(is_tombstone && expired));
            Ok(())
        })?;
        if header.is_transactional() && selection.kept.contains(&true) {
            self.with_records.insert(header.producer_id);
        }
        Ok(selection)
    }
}
