//! The values in `unreleased` for the object store.

use paceline_protocol::admin::Command;
use paceline_protocol::mirror::Secret;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::remote::*;
use paceline_protocol::report::{ProblemKind, WaitKind};
use paceline_protocol::{LeaderEpoch, Offset, declared};

use crate::release_0_1_0::{PARTITION, user};
use crate::samples::Samples;

pub fn add(samples: &mut Samples) {
    let store = ObjectStore {
        url: "s3://bucket/new".into(),
        endpoint: Some("https://store.example.com".into()),
        region: Some("eu-west-1".into()),
        variables: [("AWS_ACCESS_KEY_ID".into(), Secret("key".into()))].into(),
    };
    let topic = TopicBackup {
        id: PARTITION.topic,
        name: "orders".into(),
        config: [("retention.ms".into(), "-1".into())].into(),
        partitions: 2,
        replication_factor: 3,
        leader_epoch: LeaderEpoch(100),
        has_records: true,
        ends: vec![Offset(0), Offset(44)],
    };
    let backup = Backup {
        topics: vec![topic],
        users: [("ann".into(), user().into())].into(),
        config: [("log.retention.ms".into(), "1000".into())].into(),
        next_producer_id: 1_000_000,
        ..Backup::default()
    };
    let url = || "s3://bucket/old".to_owned();
    samples.variants(
        "Command",
        [
            Command::SetObjectStore(Some(store.clone())),
            Command::Restore(url(), backup.into()),
            Command::FinishRestore(url()),
        ],
    );
    let restore = Restore { url: url(), stage: RestoreStage::Copying };
    samples.variants(
        "DeclaredChange",
        [declared::Change::ObjectStore(Some(store.into())), declared::Change::Restore(Some(restore))],
    );
    samples.variants("RestoreStage", [RestoreStage::Loading, RestoreStage::Copying, RestoreStage::Done]);
    samples.message("Restored", Restored { epoch: LeaderEpoch(10_100), ends: vec![Offset(44)], first_producer_id: 9 });
    samples.variants("Query", [Query::Backup { flush: true }, Query::CatalogEntry("opaque".into())]);
    let partition = PartitionBackup {
        partition: PARTITION,
        log_start: Offset(2),
        uploaded_from: Offset(1),
        uploaded_to: Offset(40),
        high_watermark: Some(Offset(43)),
        bytes: 900,
        local_bytes: 300,
        behind_bytes: 100,
    };
    let problem = Some("cannot write".into());
    let status = BackupStatus { problem, has_catalog: true, has_metadata: true, partitions: vec![partition] };
    samples.variants("Reply", [Reply::Backup(status)]);
    samples.variants("ProblemKind", [ProblemKind::ObjectStoreFailing]);
    samples.variants("WaitKind", [WaitKind::Restore]);
}
