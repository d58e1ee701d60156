//! What can go wrong on a disk, and why a producer's batch is refused.

use std::io;
use std::path::{Path, PathBuf};

use paceline_protocol::encoding::EncodingError;
use paceline_protocol::{LeaderEpoch, Offset};

pub(crate) type Result<T> = std::result::Result<T, LogError>;

/// Why an operation on a log or a volume failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LogError {
    /// The volume has failed, and is to be taken offline.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: String },
    /// Nothing was changed, and the volume is sound.
    #[error("no room is left for {}; grow the volume, or shorten the retention of its topics", .0.display())]
    Full(PathBuf),
    /// The process is short of file handles or memory. Nothing was changed, and the volume is sound.
    #[error("cannot {action} {}: {cause}", path.display())]
    Exhausted { action: &'static str, path: PathBuf, cause: String },
    /// Prepare the job again.
    #[error("the log was truncated or rewritten while the job ran")]
    Stale,
    #[error("the job was told to stop")]
    Stopped,
    #[error("offset {offset} is outside the log, which runs from {start} to {end}")]
    OutOfRange { offset: Offset, start: Offset, end: Offset },
    /// In this log, or in the buffer that was to be appended to it.
    #[error("the record batch at offset {offset} is damaged: {cause}")]
    Damaged { offset: Offset, cause: String },
    /// Repair it with a [`crate::Recopy`].
    #[error("the damage at offset {0} lies where replicas have been compacted, and may differ")]
    Compacted(Offset),
    #[error("batches from offset {offset} cannot follow a log that ends at {end}")]
    Overlap { offset: Offset, end: Offset },
    #[error("the record batch at offset {offset} is from leader epoch {epoch}, which is still to come here")]
    LaterEpoch { offset: Offset, epoch: LeaderEpoch },
    #[error("cannot use {}: {cause}", path.display())]
    Format { path: PathBuf, cause: EncodingError },
    #[error("{} is in use by another process", .0.display())]
    Locked(PathBuf),
    #[error("{} belongs to {found}, not to {expected}; attach the right volume, or an empty one", path.display())]
    Foreign { path: PathBuf, found: String, expected: String },
    #[error("{} exists already", .0.display())]
    Occupied(PathBuf),
    #[error("{0:?} cannot name a replica's folder")]
    Name(String),
}

impl LogError {
    /// Whether the volume can no longer be trusted.
    pub fn is_volume_failure(&self) -> bool {
        matches!(self, LogError::Io { .. })
    }
}

/// Names the object and the action of a failed system call.
pub(crate) trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for std::result::Result<T, E> {
    fn during(self, action: &'static str, path: &Path) -> Result<T> {
        use rustix::io::Errno;
        self.map_err(|error| {
            let error: io::Error = error.into();
            let (path, cause) = (path.to_owned(), error.to_string());
            match Errno::from_io_error(&error) {
                Some(Errno::NOSPC | Errno::DQUOT) => LogError::Full(path),
                Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => LogError::Exhausted { action, path, cause },
                _ => LogError::Io { action, path, cause },
            }
        })
    }
}

/// Why a leader does not take a producer's batch. Each variant names the Kafka error that it means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// OUT_OF_ORDER_SEQUENCE_NUMBER.
    #[error("producer {producer} sent sequence {found}, but {expected} is next")]
    OutOfOrder { producer: i64, found: i32, expected: i32 },
    /// DUPLICATE_SEQUENCE_NUMBER, which clients take for a success without an offset.
    #[error("producer {producer} has written sequence {found} already, and compaction has removed it since")]
    Duplicate { producer: i64, found: i32 },
    /// INVALID_PRODUCER_EPOCH.
    #[error("producer {producer} has epoch {found}, but epoch {current} has replaced it")]
    OldEpoch { producer: i64, found: i16, current: i16 },
    /// INVALID_TXN_STATE.
    #[error("producer {producer} wrote outside its open transaction")]
    OutsideTransaction { producer: i64 },
    /// TRANSACTION_COORDINATOR_FENCED.
    #[error("the marker for producer {producer} is from coordinator epoch {found}, but {current} has replaced it")]
    OldCoordinator { producer: i64, found: i32, current: i32 },
    /// POLICY_VIOLATION.
    #[error(
        "too many producer IDs are active for max.producers.per.partition or max.producers.per.broker; reuse producers"
    )]
    TooManyProducers,
    /// INVALID_RECORD.
    #[error("the header is not that of the batch")]
    Malformed,
}

impl Refusal {
    /// The error code for a Produce response.
    pub fn code(self) -> i16 {
        match self {
            Refusal::TooManyProducers => 44,
            Refusal::OutOfOrder { .. } => 45,
            Refusal::Duplicate { .. } => 46,
            Refusal::OldEpoch { .. } => 47,
            Refusal::OutsideTransaction { .. } => 48,
            Refusal::OldCoordinator { .. } => 52,
            Refusal::Malformed => 87,
        }
    }
}
