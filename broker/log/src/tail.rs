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
pub(crate) struct Mark {
    pub offset: Offset,
    pub position: u64,
}

#[derive(Debug)]
pub(crate) struct Tail {
    /// Consecutive, and the last is the end of the log.
    marks: VecDeque<Mark>,
    borrowed: usize,
    grown_since_rest: bool,
    files: Arc<Files>,
}

impl Tail {
    pub fn new(files: Arc<Files>) -> Tail {
        Tail { marks: VecDeque::new(), borrowed: 0, grown_since_rest: false, files }
    }

    pub fn restart(&mut self, end: Mark) {
        self.marks.clear();
        self.marks.push_back(end);
    }

    pub fn push(&mut self, mark: Mark) {
        while self.marks.len() > 1 && mark.position - self.marks[0].position > MAX_DISTANCE_BYTES {
            self.marks.pop_front();
        }
        let room = OWN_MARKS + self.borrowed;
        if self.marks.len() >= room {
            let borrow = |spare: usize| spare.checked_sub(room);
            if room < MAX_MARKS && self.files.spare_marks.fetch_update(Relaxed, Relaxed, borrow).is_ok() {
                self.borrowed += room;
            } else {
                self.marks.pop_front();
            }
        }
        self.marks.push_back(mark);
        self.grown_since_rest = true;
    }

    /// Gives back what it borrowed. A log that has not grown since the last call remembers only its end.
    pub fn rest(&mut self) {
        let kept = if std::mem::take(&mut self.grown_since_rest) { OWN_MARKS.max(self.marks.len() / 2) } else { 1 };
        self.marks.drain(..self.marks.len().saturating_sub(kept));
        let room = self.marks.len().next_power_of_two();
        self.marks.shrink_to(room);
        let returned = self.borrowed.saturating_sub(room.saturating_sub(OWN_MARKS));
        self.borrowed -= returned;
        self.files.spare_marks.fetch_add(returned, Relaxed);
    }

    /// The bounds of a read, which are equal if there is nothing to read. None if `from` is too far back.
    pub fn span(&self, from: Offset, upto: Offset, max_bytes: u64) -> Option<(Mark, Mark)> {
        let first = self.marks.partition_point(|mark| mark.offset <= from).checked_sub(1)?;
        let start = self.marks[first];
        let allowed = self.marks.partition_point(|mark| mark.offset <= upto).max(first + 1) - 1;
        let fitting = self.marks.partition_point(|mark| mark.position <= start.position.saturating_add(max_bytes)) - 1;
        Some((start, self.marks[allowed.min(fitting.max(first + 1))]))
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        self.files.spare_marks.fetch_add(self.borrowed, Relaxed);
    }
}
