//! Appending as the leader, and waiting for the commit.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use bytes::Bytes;
use paceline_coordinator::transactions::Check;
use paceline_log::{LogError, Staged};
use paceline_protocol::{LeaderEpoch, Offset};
use paceline_records::Header;
use paceline_replica::{Admission, CommitStatus};
use paceline_wire::ErrorCode;

use super::{Locked, Partition, State};
use crate::platform::clock;

/// A batch that has passed its checks.
pub struct Write {
    pub batch: Bytes,
    pub header: Header,
    pub acks_all: bool,
    /// For a transactional batch: how it was verified.
    pub check: Option<Box<Check>>,
}

/// Where a write went.
#[derive(Clone, Copy, Debug)]
pub struct Appended {
    pub epoch: LeaderEpoch,
    pub base: Offset,
    pub end: Offset,
    pub log_start: Offset,
    /// It may be acknowledged only after [`Partition::poll_commit`].
    pub await_commit: bool,
}

/// Why a write was refused.
#[derive(Clone, Debug)]
pub struct Failure {
    pub code: ErrorCode,
    pub message: Option<String>,
    /// The positions in the batch of the records that are to blame.
    pub records: Vec<i32>,
}

impl From<ErrorCode> for Failure {
    fn from(code: ErrorCode) -> Self {
        Failure { code, message: None, records: Vec::new() }
    }
}

impl Failure {
    pub fn new(code: ErrorCode, message: impl ToString) -> Self {
        Failure { code, message: Some(message.to_string()), records: Vec::new() }
    }
}

impl State {
    fn stage(&mut self, write: &mut Write, admission: Admission) -> Result<Appended, Failure> {
        let header = write.header;
        let (epoch, await_commit) = match admission {
            Admission::Append { .. } if self.following().is_some() => {
                self.log.note_refused(&header);
                // Every client retries this error, so a producer that is moved early waits and loses nothing.
                let message = "the topic is mirrored, and takes writes once it is promoted";
                return Err(Failure::new(ErrorCode::NOT_ENOUGH_REPLICAS, message));
            }
            Admission::Append { .. } if self.awaits_remote() => {
                self.log.note_refused(&header);
                let message = "the partition is taking its records from the object store";
                return Err(Failure::new(ErrorCode::NOT_ENOUGH_REPLICAS, message));
            }
            Admission::Append { epoch, await_commit } => (epoch, await_commit),
            Admission::NotEnoughReplicas => {
                self.log.note_refused(&header);
                let message = "fewer replicas are in sync than min.insync.replicas asks for";
                return Err(Failure::new(ErrorCode::NOT_ENOUGH_REPLICAS, message));
            }
            Admission::NotLeader | Admission::Hold => {
                self.log.note_refused(&header);
                return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into());
            }
        };
        if let Some(Err(code)) = write.check.as_ref().map(|check| self.admit_transactional(check)) {
            self.log.note_refused(&header);
            return Err(Failure::new(code, "a leadership or a transaction ended while this batch was being verified"));
        }
        let (base, last) = match self.log.stage(std::mem::take(&mut write.batch), header, epoch) {
            Ok(Staged::Appended { base, last } | Staged::Duplicate { base, last }) => (base, last),
            Err(refusal) if self.log.awaits_earlier_batch(&header, refusal, self.may_lack_history, clock::now()) => {
                // Every client retries this error, and takes it to mean that nothing was written.
                let message = format!("an earlier batch must be sent again first: {refusal}");
                return Err(Failure::new(ErrorCode::NOT_ENOUGH_REPLICAS, message));
            }
            Err(refusal) => return Err(Failure::new(ErrorCode(refusal.code()), refusal)),
        };
        Ok(Appended { epoch, base, end: last.next(), log_start: self.log.earliest(), await_commit })
    }
}

impl Locked<'_> {
    /// Stages a client's write. Wait out [`paceline_replica::Replica::holds_writes`] first, and call
    /// [`Locked::write_staged`] before letting go of the lock: its failure is that of every write since the last one.
    pub fn stage(&mut self, write: &mut Write) -> Result<Appended, Failure> {
        let admission = self.replica.admit(write.acks_all);
        self.state.stage(write, admission)
    }

    pub fn write_staged(&mut self) -> Result<(), Failure> {
        let (metrics, bytes) = (&self.partition.shared.metrics, self.log.staged_bytes());
        if bytes == 0 {
            return Ok(());
        }
        let written = self.partition.disk.load().write(|| self.state.log.write_staged());
        written.map_err(|error: LogError| Failure::new(ErrorCode::KAFKA_STORAGE_ERROR, error))?;
        metrics.produced_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        self.log_changed();
        Ok(())
    }

    /// Appends a batch that this broker built, such as a coordinator's. It is always acks=all, and so need not wait
    /// for a handoff.
    pub fn append(&mut self, mut write: Write) -> Result<Appended, Failure> {
        let admission = self.replica.admit_committed();
        let appended = self.state.stage(&mut write, admission)?;
        self.write_staged().map(|()| appended)
    }
}

impl Partition {
    /// After an error the write may still be kept.
    pub fn poll_commit(self: &Arc<Self>, context: &Context<'_>, write: &Appended) -> Poll<Result<(), ErrorCode>> {
        let mut state = self.lock()?;
        match state.replica.commit_status(write.epoch, write.end) {
            CommitStatus::Committed => Poll::Ready(Ok(())),
            CommitStatus::NotLeader => Poll::Ready(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)),
            CommitStatus::NotEnoughReplicas => Poll::Ready(Err(ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND)),
            CommitStatus::Pending => {
                state.watch(write.end, context);
                Poll::Pending
            }
        }
    }
}
