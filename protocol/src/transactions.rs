//! What partitions and transaction coordinators tell each other.

use serde::{Deserialize, Serialize};

use crate::{LeaderEpoch, Offset, TopicId};

/// The end of one transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransactionMarker {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub commit: bool,
    pub coordinator_epoch: LeaderEpoch,
    /// Where the coordinator's log ended once it held the decision. Within one coordinator epoch, it rises from each
    /// of a producer's transactions to the next.
    pub serial: u64,
}

/// A place in a partition's log. Within one topic, what was written later is greater, also where a log has lost its
/// tail and uses the same offsets again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub topic: TopicId,
    pub leader_epoch: LeaderEpoch,
    pub offset: Offset,
}

/// Where a transaction begins in one partition, as far as its coordinator knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    /// The partition has not asked about a write, so it has taken none.
    Unwritten,
    /// It was unwritten when the coordinator loaded it. A coordinator of release 0.1 may have allowed a write since.
    Unknown,
    /// Only the producer's epoch tells this transaction from others.
    Anywhere,
    /// Replicas differ in what they remember below the log start, so each bound must hold for all of them.
    At {
        /// None of its records lies below this.
        from: Position,
        /// The highest watermark in any question about its writes. The producer's earlier markers lie below it.
        asked: Position,
        /// Once it has its marker, all of its records lie below this.
        until: Option<Position>,
    },
}

/// Names one of a producer's transactions in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    /// That of its records. Its marker may have the next.
    pub producer_epoch: i16,
    pub start: Start,
}

impl Scope {
    /// Whether `open`, of the same producer ID and partition, is this transaction.
    pub fn includes(&self, open: &OpenTransaction) -> bool {
        let is_in_range = match self.start {
            Start::Unwritten => false,
            Start::At { from, asked, until } if from.topic == open.first.topic => {
                open.first >= from && open.last_marker < Some(asked) && until.is_none_or(|until| open.first < until)
            }
            Start::At { .. } | Start::Unknown | Start::Anywhere => true,
        };
        open.producer_epoch == self.producer_epoch && is_in_range
    }
}

/// A transaction that has records in a log, and no marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub first: Position,
    /// The producer's marker before it. None also if this replica has forgotten it, or never saw it.
    pub last_marker: Option<Position>,
}

impl OpenTransaction {
    /// What names this transaction and no other.
    pub fn scope(&self) -> Scope {
        Scope {
            producer_epoch: self.producer_epoch,
            start: Start::At { from: self.first, asked: self.first, until: None },
        }
    }
}

/// What a partition's log held when its leader asked about a producer's write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogState {
    pub leader_epoch: LeaderEpoch,
    /// The high watermark, with the epoch of the record below it. The log's end would not do: the transaction may have
    /// begun below that in another replica's log, which may yet be elected.
    pub committed: Position,
    pub open: Option<OpenTransaction>,
    /// The producer's last marker, if this replica remembers one.
    pub last_marker: Option<Position>,
}

/// A transaction that its coordinator has not completed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransactionStatus {
    pub transactional_id: String,
    pub producer_id: i64,
    pub producer_epoch: i16,
    /// In Kafka's words, such as `Ongoing`.
    pub state: String,
    pub age_ms: i64,
    pub timeout_ms: i32,
    pub partitions: Vec<(String, i32)>,
}

/// A transaction that is open in a partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionTransaction {
    pub partition: (String, i32),
    pub open: OpenTransaction,
    /// Since this leader first noticed it.
    pub age_ms: i64,
}

/// How a transaction that is open in a partition has to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outcome {
    /// Also what a coordinator says of one that it does not know, so that the greatest of all answers counts.
    Abort,
    Undecided,
    Commit,
}
