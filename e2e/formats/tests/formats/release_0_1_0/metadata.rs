//! The cluster's state, with every optional part present, and each kind of change to it.

use std::sync::Arc;

use paceline_protocol::delta::{Change, Delta};
use paceline_protocol::epochs::EpochOffset;
use paceline_protocol::metadata::*;
use paceline_protocol::reassignment::*;
use paceline_protocol::users::*;
use paceline_protocol::*;

use crate::samples::Samples;

pub const PARTITION: PartitionId = PartitionId { topic: TopicId(7), index: 1 };
pub const VERSION: Version = Version { controller_epoch: ControllerEpoch(3), sequence: 40, branch: 77 };
pub const DELETION: EpochOffset = EpochOffset { epoch: LeaderEpoch(2), offset: Offset(15) };

pub fn brokers(ids: &[i32]) -> Brokers {
    ids.iter().copied().map(BrokerId).collect()
}

pub fn config(key: &str) -> Configs {
    [(key.to_owned(), "2".to_owned())].into()
}

pub fn resource() -> Resource {
    Resource { name: "orders".into(), uid: "uid-1".into() }
}

pub fn addresses() -> Addresses {
    let at = |port| Endpoint { host: "main-2.logs.svc".into(), port };
    Addresses { clients: [("plain".into(), at(9092))].into(), control: at(9090), replication: at(9091) }
}

pub fn policy() -> Policy {
    Policy {
        restore: None,
        brokers: Some(3),
        demoted: [BrokerId(1)].into(),
        cordoned: [BrokerId(2)].into(),
        evacuated: [].into(),
        rebalance_on_scale_up: false,
        repair_racks: false,
        throttle: Some(1 << 20),
    }
}

pub fn planned_stop() -> PlannedStop {
    PlannedStop { broker: BrokerId(2), epoch: BrokerEpoch(9), revision: "main-5d".into() }
}

pub fn rebalance() -> Rebalance {
    Rebalance { topics: Some(vec!["orders".into()]), brokers: Some(vec![BrokerId(0), BrokerId(3)]) }
}

pub fn user() -> User {
    let keys = |byte: u8| ScramKeys { stored: vec![byte; 4].into(), server: vec![byte + 1; 4].into() };
    User {
        password: Some(Password { salt: "salt".into(), iterations: 4096, sha256: keys(1), sha512: keys(3) }),
        former_password: None,
        certificate: true,
        certificate_id: None,
        service_account: None,
        oauth: false,
        tenant: None,
        restored: false,
        acls: vec![Acl {
            resource: ResourceType::Topic,
            name: "team-".into(),
            prefix: true,
            operations: vec![Operation::Read],
        }],
        quotas: Quotas { produce: Some(100), fetch: Some(200) },
    }
}

fn cluster(next_producer_id: i64) -> Cluster {
    Cluster {
        id: ClusterId(5),
        format: 1,
        config: config("min.insync.replicas"),
        dynamic_config: config("num.partitions"),
        next_producer_id,
        policy: policy(),
        newcomers: [BrokerId(3)].into(),
        planned_stop: Some(planned_stop()),
        lineage: vec![Version { sequence: 12, ..VERSION }],
        quorum: Default::default(),
        unverified: true,
    }
}

fn broker() -> Broker {
    Broker {
        epoch: BrokerEpoch(9),
        incarnation: Incarnation(1 << 100),
        rack: Some("c".into()),
        state: BrokerState::Stopping,
        addresses: addresses(),
        volumes: vec![Volume { id: VolumeId(11), online: true }],
        dynamic_config: config("leader.replication.throttled.rate"),
        format: 1,
        discarded_claims: None,
    }
}

fn partition() -> Partition {
    let replica =
        Replica { broker: BrokerId(2), volume: VolumeSlot(1), next_volume: Some(VolumeSlot(0)), refilling: true };
    let movement = Move {
        original: brokers(&[2, 1]),
        target: brokers(&[2, 0]),
        owner: "spread".into(),
        throttle: Some(500),
        joined: brokers(&[0]),
        pins: true,
    };
    Partition {
        replicas: [replica, Replica::default()].into_iter().collect(),
        leader: Some(BrokerId(2)),
        isr: brokers(&[2, 0]),
        elr: brokers(&[1]),
        min_isr: 2,
        leader_epoch: LeaderEpoch(4),
        epoch: PartitionEpoch(6),
        movement: Some(Box::new(movement)),
        pinned: true,
        fewest_copies: Some(1),
        missed_deletion: Some(Box::new(DELETION)),
        recovered_in: None,
    }
}

fn settings() -> TopicSettings {
    let keys = ["retention.ms".to_owned()].into();
    let owner = Owner {
        resource: resource(),
        deletion_policy: DeletionPolicy::Delete,
        keys,
        replication_factor: Some(2),
        readers: Default::default(),
    };
    TopicSettings { config: config("retention.ms"), owner: Some(owner), mirror: None, restored: None }
}

fn topic(id: u128, name: &str) -> Arc<Topic> {
    let partitions = vec![Partition::default(), partition()];
    Arc::new(Topic { id: TopicId(id), name: name.into(), settings: settings(), partitions })
}

fn reassignment() -> Arc<Reassignment> {
    let (from, to) = (brokers(&[2, 1]), brokers(&[2, 0]));
    let before = Load { replicas: 3, leaders: 1, bytes: 900 };
    Arc::new(Reassignment {
        uid: "uid-2".into(),
        goal_digest: 123,
        rebalance: Some(rebalance()),
        turn: 2,
        stage: Stage::Running,
        throttle: Some(500),
        dry_run: true,
        forgotten: true,
        plan: vec![PlannedMove {
            partition: PARTITION,
            target: to.clone(),
            volumes: vec![(BrokerId(0), VolumeSlot(1))],
            bytes: 300,
        }],
        summary: PlanSummary {
            partitions: 4,
            replicas: 5,
            bytes: 1200,
            moved: 1,
            sample: vec![SampleMove { topic: "orders".into(), partition: 1, from, to, bytes: 300 }],
            loads: vec![LoadChange { broker: BrokerId(0), before, after: Load { replicas: 4, ..before } }],
            warnings: vec!["one rack".into()],
        },
    })
}

pub fn metadata() -> Metadata {
    let mut metadata = Metadata::default();
    metadata.version = VERSION;
    metadata.cluster = cluster(3000);
    metadata.brokers = [(BrokerId(1), Broker::default()), (BrokerId(2), broker())].into();
    metadata.change(&Change::CreateTopic(topic(7, "orders")));
    metadata.tombstones.insert(TopicId(6));
    metadata.reassignments.insert("spread".into(), reassignment());
    metadata.users.insert("app".into(), Arc::new(user()));
    metadata
}

/// It follows [`metadata`].
pub fn delta() -> Delta {
    let changes = vec![
        Change::Cluster(cluster(4000)),
        Change::Broker(BrokerId(0), broker()),
        Change::RemoveBroker(BrokerId(1)),
        Change::CreateTopic(topic(8, "notes")),
        Change::TopicSettings(TopicId(7), settings()),
        Change::Partition(PartitionId { index: 0, ..PARTITION }, partition()),
        Change::DeleteTopic(TopicId(8)),
        Change::Reassignment("drain".into(), Some(reassignment())),
        Change::User("app".into(), None),
    ];
    Delta { from: VERSION, to: Version { sequence: 41, ..VERSION }, changes }
}

pub fn add(samples: &mut Samples) {
    use Operation::*;
    use Stage::*;

    samples.variants("Change", delta().changes);
    samples.variants("BrokerState", [BrokerState::Active, BrokerState::Stopping, BrokerState::Fenced]);
    samples.variants("DeletionPolicy", [DeletionPolicy::Retain, DeletionPolicy::Delete]);
    samples.variants("Stage", [Pending, Planned, Running, Cancelling, Completed, Cancelled]);
    samples.variants(
        "ResourceType",
        [ResourceType::Topic, ResourceType::Group, ResourceType::Cluster, ResourceType::TransactionalId],
    );
    samples.variants(
        "Operation",
        [All, Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs, IdempotentWrite],
    );
}
