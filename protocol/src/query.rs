//! Single questions to a broker, from the controller's process or from another broker.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::metadata::Metadata;
use crate::mirror::{self, CopiedOffset, MirrorStatus};
use crate::quorum::VoterStatus;
use crate::remote::BackupStatus;
use crate::traffic::{Dimension, Usage};
use crate::transactions::{
    LogState, OpenTransaction, Outcome, PartitionTransaction, Position, Scope, TransactionMarker, TransactionStatus,
};
use crate::{LeaderEpoch, Offset, PartitionId, TopicId};

/// A question to one broker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Query {
    /// Its replicas of one topic, or of all.
    Replicas(Option<TopicId>),
    /// A checksum of the batches of a replica that start in `from..to`. The broker may stop early, to bound the work.
    Digest { partition: PartitionId, from: Offset, to: Offset },
    /// What a `read_committed` reader gets from a replica in `from..to`, as hashes. The broker may stop early.
    Keys { partition: PartitionId, from: Offset, to: Offset },
    /// Sound, committed batches from the one that holds `from`, to repair another replica with.
    Batches { partition: PartitionId, from: Offset, to: Offset },
    /// The consumer groups that it coordinates.
    Groups,
    /// To a transaction's coordinator: whether this one partition is part of it. With `add`, it is made so.
    #[serde(rename = "Enlist")]
    AddPartitionsToTxn {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        partitions: Vec<(String, i32)>,
        add: bool,
        #[serde(default)]
        log: Option<LogState>,
    },
    /// To the leader of these partitions, at these epochs: write the marker, and reply once it is committed.
    #[serde(rename = "Mark")]
    WriteTxnMarkers {
        marker: TransactionMarker,
        partitions: Vec<(PartitionId, LeaderEpoch)>,
        #[serde(default)]
        scopes: Vec<Option<Scope>>,
    },
    /// To the leader of these partitions of `__transaction_state`, at these epochs or later: how the transactions
    /// end. With `abort`, those that are undecided are aborted.
    Outcomes { coordinators: Vec<(i32, LeaderEpoch)>, open: Vec<((String, i32), OpenTransaction)>, abort: bool },
    /// The incomplete transactions that it coordinates.
    Transactions,
    /// The open transactions in the partitions that it leads.
    OpenTransactions,
    /// To the coordinator of this transactional ID.
    AbortTransaction(String),
    /// Abort what this producer ID has open in the partitions that it leads.
    AbortProducer(i64),
    /// Who has used it most, over the next so many milliseconds.
    Traffic { by: Dimension, millis: u64 },
    /// To a leader: what a `read_committed` consumer gets from this offset on.
    Records { partition: PartitionId, from: Offset },
    /// To their leader: the first offset at or after this Unix time in milliseconds, or else the high watermark.
    /// The lowest time gives the start of the log.
    OffsetsAt { partitions: Vec<PartitionId>, unix_ms: i64 },
    /// To a group's coordinator: commit these, unless the group has members. Answered with `Committed`.
    ResetOffsets { group: String, offsets: Vec<(PartitionId, Offset)> },
    /// From a standby: whether it is needed, and could take over.
    Voter,
    /// To the mirror coordinator.
    Mirrors,
    /// The partitions of these topics that it leads.
    MirrorPositions(Vec<TopicId>),
    /// To these groups' coordinator: take over their offsets from a source. Answered with `Codes`.
    CopyOffsets(Vec<(String, Vec<CopiedOffset>)>),
    /// As `Keys`, from the source of a mirrored partition.
    SourceKeys { partition: PartitionId, from: Offset, to: Offset },
    /// As `Groups`, for one.
    Group(String),
    /// The groups that it coordinates, given the start and the high watermark of every partition.
    GroupLags(Vec<(PartitionId, Range<Offset>)>),
    /// How far the bucket is. With `flush`, uploads begin now.
    Backup { flush: bool },
    /// The sealed entry that has just been added to the bucket's catalog. Answered with `Committed`.
    CatalogEntry(Bytes),
}

/// The reply to the [`Query`] of the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Replicas(Vec<ReplicaStatus>),
    Digest(Digest),
    Keys(KeyListing),
    Batches(Bytes),
    Groups(Vec<GroupStatus>),
    /// For `AddPartitionsToTxn` and `WriteTxnMarkers`: a Kafka error code for each partition, in order.
    Codes(Vec<i16>),
    /// For a `WriteTxnMarkers` with scopes: a bound on the transaction's records in each log, or None on failure.
    MarkerEnds(Vec<Option<Position>>),
    /// Also for an `AddPartitionsToTxn` that succeeds, if the partition must first end an earlier transaction.
    Outcomes(Vec<Outcome>),
    Transactions(Vec<TransactionStatus>),
    OpenTransactions(Vec<PartitionTransaction>),
    Aborted,
    Traffic(Vec<(String, Usage)>),
    /// `aborted` has the producer ID and first offset of each aborted transaction. What lies below `start` is deleted, and
    /// nothing is stable from `end` on.
    Records {
        start: Offset,
        batches: Bytes,
        aborted: Vec<(i64, Offset)>,
        next: Offset,
        end: Offset,
    },
    OffsetsAt(Vec<Offset>),
    Committed,
    Voter(VoterStatus),
    Failed(String),
    Mirrors(Vec<MirrorStatus>),
    MirrorPositions(Vec<mirror::Position>),
    GroupLags(Vec<GroupLag>),
    Backup(BackupStatus),
}

/// One replica's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaStatus {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub log_end: Offset,
    /// Below this, compaction has rewritten the log, so replicas may differ in their bytes.
    pub compacted_to: Offset,
    /// See [`crate::epochs::Purged::version`]. Release 0.1.0 does not say.
    #[serde(default)]
    pub purge_version: Option<u64>,
    pub bytes: u64,
    /// How much of it has been copied to its `next_volume`.
    pub copied_bytes: u64,
    /// Whether it answers [`Query::Keys`]. A release that does not know that query drops this field.
    #[serde(default)]
    pub lists_keys: bool,
    /// Set if records below `log_start` are in the object store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote_start: Option<Offset>,
}

impl ReplicaStatus {
    /// The first offset that a client may read.
    pub fn earliest(&self) -> Offset {
        self.remote_start.unwrap_or(self.log_start)
    }
}

/// A summary of a run of batches, as stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    /// Where the run ended.
    pub to: Offset,
    pub batches: u64,
    pub checksum: u64,
    /// The first batch whose own checksum or framing is wrong.
    pub damaged_at: Option<Offset>,
}

/// A run of one replica's stable records, without the aborted ones, and where its log stood when they were read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyListing {
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    /// Where the run ended.
    pub to: Offset,
    pub records: Vec<ListedRecord>,
}

/// One record of a [`KeyListing`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedRecord {
    pub offset: Offset,
    /// A hash of its key.
    pub key: u128,
    /// Of its timestamp, headers and value. None in a tombstone.
    pub checksum: Option<u64>,
}

/// A consumer group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupStatus {
    pub name: String,
    /// In Kafka's words, such as `Stable`.
    pub state: String,
    pub members: u32,
    pub offsets: Vec<CommittedOffset>,
    /// Whether it uses the consumer protocol of KIP-848, rather than the classic one.
    #[serde(default)]
    pub is_consumer_protocol: bool,
}

/// A group without its offsets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupLag {
    pub name: String,
    pub members: u32,
    /// By topic.
    pub lags: BTreeMap<String, i64>,
}

impl GroupStatus {
    /// What retention has deleted will never be read, and does not count.
    pub fn into_lag(self, metadata: &Metadata, logs: &BTreeMap<PartitionId, Range<Offset>>) -> GroupLag {
        let mut lags = BTreeMap::<_, i64>::new();
        for CommittedOffset { topic, partition: index, offset, .. } in self.offsets {
            if let Some(log) =
                metadata.topic_named(&topic).and_then(|it| logs.get(&PartitionId { topic: it.id, index }))
            {
                *lags.entry(topic).or_default() += (log.end - offset.max(log.start)).max(0);
            }
        }
        GroupLag { name: self.name, members: self.members, lags }
    }
}

/// How far a group has read one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommittedOffset {
    pub topic: String,
    pub partition: i32,
    /// -1 if a member reads it, but nothing is committed.
    pub offset: Offset,
    /// The client ID of the member that reads it now.
    pub client: Option<String>,
}
