//! What producers, consumers and admin clients ask of a broker.

use paceline_protocol::{LeaderEpoch, Offset, PartitionId};
use paceline_replica::{Admission, CommitStatus};

use super::Broker;
use crate::checkers::Note;
use crate::disk::{Fate, Record};

/// A write that is answered once it is committed.
pub struct Waiter {
    epoch: LeaderEpoch,
    offset: Offset,
    record: usize,
}

impl Broker<'_> {
    pub fn produce(&mut self, id: PartitionId, acks_all: bool) {
        let (Some(hosted), Some((_, log))) = (self.process.replicas.get_mut(&id), self.disk.logs.get_mut(&id)) else {
            return;
        };
        let (epoch, await_commit) = match hosted.replica.admit(acks_all) {
            Admission::Append { epoch, await_commit } => (epoch, await_commit),
            Admission::NotEnoughReplicas => return self.env.notes.push(Note::TooFewReplicas(id)),
            Admission::Hold => return self.env.count("writes held for a handoff"),
            Admission::NotLeader => return,
        };
        let (offset, record) = (log.end(), self.env.fates.len());
        self.env.fates.push(Fate::default());
        log.append(self.env, self.index, Record { id: record, epoch, follows: log.last().map(|last| last.id) });
        self.env.trace(format_args!("broker {} {id}: record {record} at {offset} in epoch {epoch}", self.index));
        if await_commit {
            hosted.waiters.push(Waiter { epoch, offset, record });
        } else {
            self.env.notes.push(Note::Accepted { partition: id, epoch, offset, record });
        }
        self.drive(id, |replica, context, effects| replica.handle_log_change(context, effects));
    }

    /// DeleteRecords, of some of the committed records.
    pub fn delete_records(&mut self, id: PartitionId) {
        let (Some(hosted), Some(log)) = (self.process.replicas.get(&id), self.disk.log(id)) else { return };
        let high_watermark = hosted.replica.high_watermark();
        if hosted.replica.is_leader() && log.start < high_watermark {
            let below = Offset(self.env.rng.i64(log.start.0..=high_watermark.0 + 3));
            self.drive(id, |replica, context, effects| replica.handle_deletion(context, below, effects));
        }
    }

    pub fn consume(&mut self, id: PartitionId) {
        self.drive(id, |replica, _, _| replica.handle_reader());
    }

    pub(super) fn answer_waiters(&mut self, partition: PartitionId) {
        let Some(hosted) = self.process.replicas.get_mut(&partition) else { return };
        hosted.waiters.retain(|&Waiter { epoch, offset, record }| {
            let status = hosted.replica.commit_status(epoch, offset.next());
            match status {
                CommitStatus::Committed => self.env.notes.push(Note::Acknowledged { partition, offset, record }),
                CommitStatus::NotEnoughReplicas => self.env.notes.push(Note::TooFewReplicas(partition)),
                CommitStatus::Pending | CommitStatus::NotLeader => {}
            }
            status == CommitStatus::Pending
        });
    }
}
