//! From the source's batches to this cluster's.
//!
//! Offsets, records and timestamps stay as they are. The leader epoch becomes ours, and producer IDs move to a range of
//! their own. A batch that compaction has emptied counts as a gap: it may be flagged as transactional, and would open a
//! transaction that nothing ends.

use std::collections::{BTreeMap, BTreeSet};

use paceline_protocol::mirror::COPIED_PRODUCER_IDS;
use paceline_protocol::{LeaderEpoch, Offset};
use paceline_records::{Batch, BatchError, Builder, Header, Marker, whole_batches};

/// One empty batch spans 2^31 offsets, so this bounds what a gap costs.
const LONGEST_GAP: i64 = 1 << 44;
const HIGHEST_OFFSET: i64 = 1 << 62;

/// A transaction that has no marker in the log here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenTransaction {
    /// As it is here.
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub first: Offset,
}

/// Why a response cannot be copied.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// It begins with a gap, which may have held the markers of open transactions.
    NeedsProbe,
    /// Another attempt may succeed.
    Damaged(String),
    Fatal(String),
}

/// What continues the log here.
#[derive(Debug, Default)]
pub(crate) struct Run {
    pub bytes: Vec<u8>,
    pub end: Offset,
    /// That of the last batch that was taken from the source.
    pub source_epoch: Option<LeaderEpoch>,
    pub has_gaps: bool,
}

pub(crate) struct Translation<'a> {
    pub epoch: LeaderEpoch,
    /// Of the log here.
    pub end: Offset,
    pub open: &'a [OpenTransaction],
    /// The result of a [`Probe`] that was made after the response arrived.
    pub vanished: Option<&'a [OpenTransaction]>,
    /// The source is known to hold nothing between `end` and this.
    pub empty_to: Offset,
}

fn local_id(source_id: i64) -> Option<i64> {
    if source_id < 0 { Some(source_id) } else { source_id.checked_add(COPIED_PRODUCER_IDS) }
}

impl Translation<'_> {
    pub fn translate(&self, records: &[u8]) -> Result<Run, Obstacle> {
        let mut run = Run { bytes: Vec::with_capacity(records.len()), end: self.end, ..Run::default() };
        // A marker is removed only after all records of its transaction, so one that shows a record here still has it.
        let mut doubted = BTreeSet::from_iter(self.open.iter().map(|open| open.producer_id));
        let (mut reached, mut reached_epoch) = (self.end.max(self.empty_to), None);
        for batch in whole_batches(records) {
            let batch =
                batch.and_then(|batch| batch.verify().map(|()| batch)).map_err(|cause| unreadable(&run, cause))?;
            let header = batch.header;
            let producer_id = local_id(header.producer_id).filter(|_| header.base_offset.0 < HIGHEST_OFFSET);
            let producer_id =
                producer_id.ok_or_else(|| unreadable(&run, BatchError::Malformed("it is out of range")))?;
            if header.next_offset() <= run.end {
                continue;
            } else if header.records == 0 {
                (reached, reached_epoch) = (reached.max(header.next_offset()), Some(header.leader_epoch));
                continue;
            } else if header.base_offset < run.end {
                let (from, to) = (header.base_offset, header.last_offset());
                return Err(Obstacle::Fatal(format!(
                    "the source has a batch from {from} to {to}, and the copy has not"
                )));
            } else if header.base_offset > run.end && !self.cross_gap(&mut run, header.base_offset, &mut doubted)? {
                return Ok(run);
            }
            doubted.remove(&producer_id);
            batch.copy_to(&mut run.bytes, self.epoch, producer_id);
            (run.end, run.source_epoch) = (header.next_offset(), Some(header.leader_epoch));
            run.has_gaps |= header.has_gaps();
        }
        if reached > run.end && self.cross_gap(&mut run, reached, &mut doubted)? {
            self.fill(&mut run, reached)?;
            run.source_epoch = run.source_epoch.max(reached_epoch);
        }
        Ok(run)
    }

    /// False if the run has to end before the gap.
    fn cross_gap(&self, run: &mut Run, to: Offset, doubted: &mut BTreeSet<i64>) -> Result<bool, Obstacle> {
        if !run.bytes.is_empty() {
            run.has_gaps |= doubted.is_empty();
            return Ok(doubted.is_empty());
        }
        // Such a transaction was aborted, or all that it wrote has been superseded. Left open, it would hold up readers
        // for ever, or be committed by its producer's next marker.
        let vanished = self.vanished.or(doubted.is_empty().then_some(&[])).ok_or(Obstacle::NeedsProbe)?;
        if vanished.len() as i64 > to.0 - run.end.0 {
            return Err(Obstacle::Fatal(format!(
                "the source no longer shows how the transactions that are open at offset {} have ended",
                run.end
            )));
        }
        for open in vanished {
            let abort = Marker { commit: false, coordinator_epoch: 0 };
            let (bytes, header) = abort.batch(open.producer_id, open.producer_epoch, -1);
            let header = Header { base_offset: run.end, ..header };
            Batch { header, bytes: &bytes }.copy_to(&mut run.bytes, self.epoch, open.producer_id);
            run.end = run.end.next();
        }
        doubted.clear();
        run.has_gaps = true;
        // A leader epoch has to begin at the same offset on every replica.
        self.fill(run, to).map(|()| true)
    }

    fn fill(&self, run: &mut Run, to: Offset) -> Result<(), Obstacle> {
        if to.0 - run.end.0 > LONGEST_GAP {
            return Err(Obstacle::Fatal(format!("the source's offsets jump from {} to {to}", run.end)));
        }
        while run.end < to {
            let span = i32::try_from(to.0 - run.end.0).unwrap_or(i32::MAX);
            let (bytes, header) = Builder::spanning(span).at(run.end, self.epoch).finish();
            run.bytes.extend_from_slice(&bytes);
            run.end = header.next_offset();
        }
        Ok(())
    }
}

fn unreadable(run: &Run, cause: BatchError) -> Obstacle {
    let message = format!("the source's batch at or after offset {} cannot be copied: {cause}", run.end);
    if matches!(cause, BatchError::Magic(_)) { Obstacle::Fatal(message) } else { Obstacle::Damaged(message) }
}

/// Reads the source again from where the open transactions begin, to find those of which it has no record left.
#[derive(Debug)]
pub struct Probe {
    unseen: BTreeMap<i64, OpenTransaction>,
    from: Offset,
    to: Offset,
}

impl Probe {
    pub(crate) fn new(open: &[OpenTransaction], source_start: Offset, end: Offset) -> Self {
        Probe { unseen: open.iter().map(|open| (open.producer_id, *open)).collect(), from: source_start, to: end }
    }

    /// None once it is done.
    pub fn next_offset(&self) -> Option<Offset> {
        let first = self.unseen.values().map(|open| open.first).min()?;
        Some(first.max(self.from)).filter(|offset| *offset < self.to)
    }

    /// False if that led no further, and the probe has to be given up.
    pub fn handle_records(&mut self, records: &[u8]) -> bool {
        let before = self.from;
        for Batch { header, .. } in whole_batches(records).flatten() {
            let open = local_id(header.producer_id).and_then(|id| self.unseen.get(&id)).copied();
            if let Some(open) = open.filter(|open| (open.first..self.to).contains(&header.base_offset))
                && header.records > 0
            {
                self.unseen.remove(&open.producer_id);
            }
            self.from = self.from.max(header.next_offset());
        }
        self.from > before
    }

    pub fn into_vanished(self) -> Vec<OpenTransaction> {
        self.unseen.into_values().collect()
    }
}
