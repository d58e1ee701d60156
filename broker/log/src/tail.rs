//! The batch boundaries near the end of the active segment, so that reading there needs no system call.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use paceline_protocol::Offset;

use crate::Files;

/// Every log may remember this many. More come out of a budget that all logs share.
const OWN_MARKS: usize = 32;
const MAX_MARKS: usize = 64 << 10;
/// Further back than this, the pages may have left the cache, and sending them could wait for the disk.
const MAX_DISTANCE_BYTES: u64 = 32 << 20;

/// A position in the file, and the offset that follows the batch before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BatchEnd {
    pub offset: Offset,
    pub position: u64,
}

#[derive(Debug)]
pub(crate) struct Tail {
    /// Consecutive, and the last is the end of the log.
    ends: VecDeque<BatchEnd>,
    borrowed: usize,
    grown_since_rest: bool,
    files: Arc<Files>,
}

impl Tail {
    pub fn new(files: Arc<Files>) -> Tail {
        Tail { ends: VecDeque::new(), borrowed: 0, grown_since_rest: false, files }
    }

    pub fn restart(&mut self, end: BatchEnd) {
        self.ends.clear();
        self.ends.push_back(end);
    }

    pub fn push(&mut self, batch_end: BatchEnd) {
        while self.ends.len() > 1 && batch_end.position - self.ends[0].position > MAX_DISTANCE_BYTES {
            self.ends.pop_front();
        }
        let room = OWN_MARKS + self.borrowed;
        if self.ends.len() >= room {
            let borrow = |spare: usize| spare.checked_sub(room);
            if room < MAX_MARKS && self.files.spare_batch_ends.fetch_update(Relaxed, Relaxed, borrow).is_ok() {
                self.borrowed += room;
            } else {
                self.ends.pop_front();
            }
        }
        self.ends.push_back(batch_end);
        self.grown_since_rest = true;
    }

    /// Gives back what it borrowed. A log that has not grown since the last call remembers only its end.
    pub fn rest(&mut self) {
        let kept = if std::mem::take(&mut self.grown_since_rest) { OWN_MARKS.max(self.ends.len() / 2) } else { 1 };
        self.ends.drain(..self.ends.len().saturating_sub(kept));
        let room = self.ends.len().next_power_of_two();
        self.ends.shrink_to(room);
        let returned = self.borrowed.saturating_sub(room.saturating_sub(OWN_MARKS));
        self.borrowed -= returned;
        self.files.spare_batch_ends.fetch_add(returned, Relaxed);
    }

    /// The bounds of a read, which are equal if there is nothing to read. None if `from` is too far back.
    pub fn span(&self, from: Offset, upto: Offset, max_bytes: u64) -> Option<(BatchEnd, BatchEnd)> {
        let first = self.count_while(|batch_end| batch_end.offset <= from).checked_sub(1)?;
        let start = self.ends[first];
        let allowed = self.count_while(|batch_end| batch_end.offset <= upto).max(first + 1) - 1;
        let fitting = self.count_while(|batch_end| batch_end.position <= start.position.saturating_add(max_bytes)) - 1;
        Some((start, self.ends[allowed.min(fitting.max(first + 1))]))
    }

    /// Most reads are of the last few batches, where a binary search would miss the cache at every step.
    fn count_while(&self, holds: impl Fn(&BatchEnd) -> bool) -> usize {
        match self.ends.iter().rev().take(OWN_MARKS).position(&holds) {
            Some(from_back) => self.ends.len() - from_back,
            None => self.ends.partition_point(holds),
        }
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        self.files.spare_batch_ends.fetch_add(self.borrowed, Relaxed);
    }
}
