//! The values in `unreleased`: variants and fields that no release has written yet.

use paceline_protocol::delta::Change;
use paceline_protocol::metadata::Partition;
use paceline_protocol::query::{KeyListing, ListedRecord, Query, ReplicaStatus, Reply};
use paceline_protocol::transactions::*;
use paceline_protocol::{LeaderEpoch, Offset, TopicId};
use paceline_replica::{Report, Stamp, ToLeader};
use paceline_wire::internal::{TopicPartitions, TransactionStart, TransactionValue};

use crate::frames::Up;
use crate::release_0_1_0::{PARTITION, metadata};
use crate::samples::Samples;

const EPOCH: LeaderEpoch = LeaderEpoch(4);
const OPEN: OpenTransaction =
    OpenTransaction { producer_id: 3, producer_epoch: 8, first: at(42), last_marker: Some(at(20)) };
const START: Start = Start::At { from: at(40), asked: at(41), until: Some(at(45)) };

const fn at(offset: i64) -> Position {
    Position { topic: TopicId(7), leader_epoch: EPOCH, offset: Offset(offset) }
}

fn orders() -> (String, i32) {
    ("orders".into(), 1)
}

fn queries() -> Vec<Query> {
    let marker =
        TransactionMarker { producer_id: 3, producer_epoch: 8, commit: true, coordinator_epoch: EPOCH, serial: 60 };
    let scopes = vec![Some(Scope { producer_epoch: 8, start: START })];
    vec![
        Query::Keys { partition: PARTITION, from: Offset(2), to: Offset(44) },
        Query::AddPartitionsToTxn {
            transactional_id: "job".into(),
            producer_id: 3,
            producer_epoch: 8,
            partitions: vec![orders()],
            add: true,
            log: Some(LogState { leader_epoch: EPOCH, committed: at(43), open: Some(OPEN), last_marker: Some(at(20)) }),
        },
        Query::WriteTxnMarkers { marker, partitions: vec![(PARTITION, EPOCH)], scopes },
        Query::Outcomes { coordinators: vec![(0, EPOCH)], open: vec![(orders(), OPEN)], abort: true },
        Query::Transactions,
        Query::OpenTransactions,
        Query::AbortTransaction("job".into()),
        Query::AbortProducer(3),
    ]
}

fn replies() -> Vec<Reply> {
    let [log_start, compacted_to, last_stable, high_watermark, log_end] = [2, 10, 42, 43, 44].map(Offset);
    let replica = ReplicaStatus {
        partition: PARTITION,
        leader_epoch: EPOCH,
        log_start,
        high_watermark,
        log_end,
        compacted_to,
        purge_version: Some(2),
        bytes: 900,
        copied_bytes: 300,
        lists_keys: true,
    };
    let records = vec![ListedRecord { offset: Offset(5), key: 1 << 100, checksum: Some(99) }];
    let transaction = TransactionStatus {
        transactional_id: "job".into(),
        producer_id: 3,
        producer_epoch: 8,
        state: "Ongoing".into(),
        age_ms: 500,
        timeout_ms: 60_000,
        partitions: vec![orders()],
    };
    vec![
        Reply::Replicas(vec![replica]),
        Reply::Keys(KeyListing { log_start, high_watermark, last_stable, to: Offset(30), records }),
        Reply::MarkerEnds(vec![Some(at(45)), None]),
        Reply::Outcomes(vec![Outcome::Commit]),
        Reply::Transactions(vec![transaction]),
        Reply::OpenTransactions(vec![PartitionTransaction { partition: orders(), open: OPEN, age_ms: 500 }]),
        Reply::Aborted,
    ]
}

fn transaction_record() -> TransactionValue {
    let partitions = vec![TopicPartitions { topic: "orders".into(), partitions: vec![1] }];
    let start = TransactionStart {
        kind: 3,
        topic_id: 7,
        leader_epoch: 2,
        offset: 40,
        asked_leader_epoch: 3,
        asked_offset: 41,
        until_leader_epoch: 4,
        until_offset: 45,
    };
    TransactionValue {
        partitions: Some(partitions.clone()),
        producer_id_coordinator_epoch: 5,
        transaction_epoch: 8,
        starts: vec![start.clone()],
        committed_producer_id: 3,
        committed_producer_epoch: 7,
        committed_partitions: partitions,
        committed_starts: vec![start],
        ..Default::default()
    }
}

pub fn samples() -> Samples {
    let mut samples = Samples::default();
    samples.variants("Query", queries());
    samples.variants("Reply", replies());
    samples.variants("Start", [Start::Unwritten, Start::Unknown, Start::Anywhere, START]);
    samples.variants("TransactionOutcome", [Outcome::Abort, Outcome::Undecided, Outcome::Commit]);
    samples.record("TransactionValue", transaction_record());

    let recovered = Partition { recovered_in: Some(EPOCH), ..Default::default() };
    samples.variants("Change", [Change::Partition(PARTITION, recovered)]);
    let mut with_deleted_name = metadata();
    with_deleted_name.change(&Change::DeleteTopic(PARTITION.topic));
    samples.message("Metadata", with_deleted_name);

    let report = Report::Open { end: Offset(44), last_epoch: Some(EPOCH), has_open_transactions: true };
    samples.up("Open", Up::Report(PARTITION, ToLeader { stamp: Stamp { leader_epoch: EPOCH, attempt: 1 }, report }));
    samples
}
