//! A replica's table of leader epochs, by which logs are reconciled and compared.

use serde::{Deserialize, Serialize};

use crate::{LeaderEpoch, Offset};

/// A leader epoch and an offset that bounds it. Whether that is its start or its end depends on the use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EpochOffset {
    pub epoch: LeaderEpoch,
    pub offset: Offset,
}

/// What compaction has purged from one copy of a log: the tombstones and markers whose time was over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Purged {
    /// None is missing from here on.
    pub to: Offset,
    /// Changes whenever more of them go.
    pub version: u64,
}

/// Where each leader epoch starts in one log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochTable {
    /// Epochs and offsets both rise strictly.
    starts: Vec<EpochOffset>,
    /// The newest epoch whose leader this log has matched up to that epoch's start. A leader can commit
    /// records of older epochs without writing any of its own. Ranked by its last record alone, a log that
    /// holds them would lose to a stale one with an uncommitted record of some epoch in between.
    reached: Option<EpochOffset>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    deletion: Option<EpochOffset>,
}

impl EpochTable {
    /// The first offset of each epoch, oldest first.
    pub fn starts(&self) -> &[EpochOffset] {
        &self.starts
    }

    /// Notes that the log continues at its end, `offset`, in `epoch`: with a batch, or with a new leader that
    /// has written nothing yet. Returns whether the table changed.
    pub fn assign(&mut self, epoch: LeaderEpoch, offset: Offset) -> bool {
        if self.starts.last().is_some_and(|last| last.epoch == epoch && last.offset <= offset) {
            return false;
        }
        while self.starts.pop_if(|last| last.offset >= offset || last.epoch > epoch).is_some() {}
        if self.starts.last().is_none_or(|last| last.epoch != epoch) {
            self.starts.push(EpochOffset { epoch, offset });
        }
        true
    }

    /// Notes that the log matches its leader's up to the start of that leader's epoch.
    pub fn reach(&mut self, start: EpochOffset) {
        self.reached = self.reached.max(Some(start));
    }

    /// The epoch of the record just below `offset`.
    pub fn epoch_below(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.starts.iter().rev().find(|start| start.offset < offset).map(|start| start.epoch)
    }

    /// The epoch that the record at `offset` has, or will have.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epoch_below(offset.next())
    }

    /// The largest epoch not above `epoch`, and where it ends. If all are above it, that is `epoch` itself,
    /// ending where the oldest starts.
    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> EpochOffset {
        let later = self.starts.partition_point(|start| start.epoch <= epoch);
        EpochOffset {
            epoch: later.checked_sub(1).and_then(|index| self.starts.get(index)).map_or(epoch, |start| start.epoch),
            offset: self.starts.get(later).map_or(log_end, |start| start.offset),
        }
    }

    /// The epoch by which this log ranks against others: it holds all that earlier epochs committed.
    pub fn rank(&self, log_end: Offset) -> Option<LeaderEpoch> {
        self.epoch_below(log_end).max(self.reached.filter(|start| start.offset <= log_end).map(|start| start.epoch))
    }

    /// The latest DeleteRecords that this log knows of: it covers what lies below the offset and was written up to the
    /// epoch. So it spares what an unclean election has put at those offsets since.
    pub fn deletion(&self) -> Option<EpochOffset> {
        self.deletion
    }

    pub fn note_deletion(&mut self, deletion: EpochOffset) {
        self.deletion = self.deletion.max(Some(deletion));
    }

    /// The log was emptied, and begins again.
    pub fn restart(&mut self) {
        *self = EpochTable { deletion: self.deletion, ..EpochTable::default() };
    }

    /// The log begins at `start`, and this table is known to be whole only up to `known_to`, which lies before that.
    pub fn skip(&mut self, known_to: Offset, start: Offset) {
        self.reached = self.reached.max(self.rank(known_to).map(|epoch| EpochOffset { epoch, offset: known_to }));
        self.starts.retain(|known| known.offset >= start);
    }

    /// Where this log starts at the least, given any replica's [`EpochTable::deletion`].
    pub fn start_after(&self, deletion: EpochOffset, log_end: Offset) -> Offset {
        deletion.offset.min(self.end_of(deletion.epoch, log_end).offset)
    }

    /// The log was cut from `old_end` to `new_end` on a leader's word. That removes nothing committed, so the
    /// log keeps its rank.
    pub fn truncate(&mut self, old_end: Offset, new_end: Offset) {
        self.reached = self.rank(old_end).map(|epoch| EpochOffset { epoch, offset: new_end });
        self.starts.retain(|start| start.offset < new_end);
    }

    /// Recovery found that the log ends at `log_end`. What was lost may have been committed.
    pub fn recover(&mut self, log_end: Offset) {
        self.reached = self.reached.filter(|start| start.offset <= log_end);
        self.starts.retain(|start| start.offset <= log_end);
    }

    /// Forgets epochs that retention has removed. That of the record just below `log_start` stays, so that
    /// a log whose records have all expired can still name its last epoch.
    pub fn forget_below(&mut self, log_start: Offset) {
        let expired = self.starts.partition_point(|start| start.offset < log_start).saturating_sub(1);
        self.starts.drain(..expired);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(epoch: i32, offset: i64) -> EpochOffset {
        EpochOffset { epoch: LeaderEpoch(epoch), offset: Offset(offset) }
    }

    fn table(starts: &[(i32, i64)]) -> EpochTable {
        let mut table = EpochTable::default();
        for &(epoch, offset) in starts {
            table.assign(LeaderEpoch(epoch), Offset(offset));
        }
        table
    }

    #[test]
    fn missing_epoch_is_answered_with_the_largest_one_below() {
        let table = table(&[(2, 5), (4, 10)]);
        assert_eq!(table.end_of(LeaderEpoch(3), Offset(20)), at(2, 10));
        assert_eq!(table.end_of(LeaderEpoch(4), Offset(20)), at(4, 20));
        assert_eq!(table.end_of(LeaderEpoch(1), Offset(20)), at(1, 5));
    }

    #[test]
    fn epoch_without_records_gives_way_to_batches_of_an_older_one() {
        assert_eq!(table(&[(2, 0), (4, 10), (2, 10)]).starts(), [at(2, 0)]);
    }

    #[test]
    fn rank_counts_a_reached_epoch_until_the_tail_that_reached_it_is_lost() {
        let mut table = table(&[(2, 0)]);
        table.reach(at(4, 10));
        assert_eq!(table.rank(Offset(10)), Some(LeaderEpoch(4)));
        table.recover(Offset(9));
        assert_eq!(table.rank(Offset(10)), Some(LeaderEpoch(2)));
    }

    #[test]
    fn truncation_keeps_the_rank() {
        let mut table = table(&[(2, 0), (4, 10)]);
        table.truncate(Offset(15), Offset(10));
        assert_eq!(table.epoch_below(Offset(10)), Some(LeaderEpoch(2)));
        assert_eq!(table.rank(Offset(10)), Some(LeaderEpoch(4)));
    }

    #[test]
    fn expired_log_still_names_its_last_epoch() {
        let mut table = table(&[(1, 0), (2, 5), (3, 10)]);
        table.forget_below(Offset(10));
        assert_eq!(table.starts(), [at(2, 5), at(3, 10)]);
    }
}
