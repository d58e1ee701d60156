//! Questions to a broker, and its replies.

use paceline_protocol::query::*;
use paceline_protocol::transactions::TransactionMarker;
use paceline_protocol::{LeaderEpoch, Offset, TopicId};

use super::metadata::PARTITION;
use crate::samples::Samples;

pub fn add(samples: &mut Samples) {
    let (partition, from, to) = (PARTITION, Offset(2), Offset(44));
    let marker = TransactionMarker {
        producer_id: 3,
        producer_epoch: 8,
        commit: true,
        coordinator_epoch: LeaderEpoch(5),
        serial: 60,
    };
    samples.variants(
        "Query",
        [
            Query::Replicas(Some(TopicId(7))),
            Query::Digest { partition, from, to },
            Query::Batches { partition, from, to },
            Query::Groups,
            Query::AddPartitionsToTxn {
                transactional_id: "job".into(),
                producer_id: 3,
                producer_epoch: 8,
                partitions: vec![("orders".into(), 1)],
                add: true,
                log: None,
            },
            Query::WriteTxnMarkers { marker, partitions: vec![(partition, LeaderEpoch(4))], scopes: Vec::new() },
        ],
    );

    let replica = ReplicaStatus {
        partition,
        leader_epoch: LeaderEpoch(4),
        log_start: from,
        high_watermark: Offset(43),
        log_end: to,
        compacted_to: Offset(10),
        purge_version: None,
        bytes: 900,
        copied_bytes: 300,
        lists_keys: false,
        remote_start: None,
    };
    let offset =
        CommittedOffset { topic: "orders".into(), partition: 1, offset: Offset(30), client: Some("app".into()) };
    samples.variants(
        "Reply",
        [
            Reply::Replicas(vec![replica]),
            Reply::Digest(Digest { to, batches: 42, checksum: u64::MAX, damaged_at: Some(Offset(9)) }),
            Reply::Batches("batches".into()),
            Reply::Groups(vec![GroupStatus {
                name: "readers".into(),
                state: "Stable".into(),
                is_consumer_protocol: false,
                members: 2,
                offsets: vec![offset],
            }]),
            Reply::Codes(vec![0, 47]),
            Reply::Failed("no such replica".into()),
        ],
    );
}
