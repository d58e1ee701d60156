//! Reports, with one of each of their parts.

use paceline_protocol::report::*;
use paceline_protocol::{BrokerId, ClusterId, ControllerEpoch, Offset, TopicId};

use crate::samples::Samples;

fn health() -> Health {
    let problem = Problem { kind: ProblemKind::BrokerDown, brokers: vec![BrokerId(1)], ..Default::default() };
    let counts = PartitionCounts { partitions: 2, under_replicated: 1, ..Default::default() };
    Health { verdict: Verdict::Degraded, counts, problems: vec![problem] }
}

fn topic() -> TopicReport {
    TopicReport { name: "orders".into(), id: TopicId(7), health: health(), ..Default::default() }
}

pub fn report() -> Report {
    let broker = BrokerReport {
        id: BrokerId(2),
        volumes: vec![VolumeDetail { total_bytes: 1000, ..Default::default() }],
        recovery: Some(Recovery { logs_done: 1, logs_total: 2 }),
        ..Default::default()
    };
    let plan = PlanPreview {
        moves: vec![MovePreview { to: vec![BrokerId(0)], ..Default::default() }],
        brokers: vec![LoadChange { after: Load { replicas: 4, leaders: 1, bytes: 900 }, ..Default::default() }],
        ..Default::default()
    };
    Report {
        object_store_works: false,
        cluster_id: ClusterId(5),
        controller_epoch: ControllerEpoch(3),
        format: 1,
        health: health(),
        brokers: vec![broker],
        racks: vec![RackReport { name: "c".into(), ..Default::default() }],
        topics: vec![topic()],
        waits: vec![Wait { kind: WaitKind::ScaleDown, ..Default::default() }],
        reassignments: vec![ReassignmentReport { percent: 25, plan: Some(plan), ..Default::default() }],
        roll: Some(RollReport { phase: RollPhase::CatchingUp, ..Default::default() }),
        store_is_behind: false,
        has_standby: false,
        tenants: Vec::new(),
    }
}

pub fn topic_detail() -> TopicDetail {
    let replicas = vec![ReplicaDetail { state: ReplicaState::Lagging, lag: Some(3), ..Default::default() }];
    let partition = PartitionDetail { partition: 1, replicas, log_end: Some(Offset(44)), ..Default::default() };
    TopicDetail { topic: topic(), config: super::metadata::config("retention.ms"), partitions: vec![partition] }
}

pub fn add(samples: &mut Samples) {
    samples.variants("Verdict", [Verdict::Healthy, Verdict::Degraded, Verdict::Unavailable]);
    samples.variants("ProblemKind", {
        use ProblemKind::*;
        [
            Offline,
            UnderMinIsr,
            VolumeFull,
            BrokerDown,
            VolumeOffline,
            UnderReplicated,
            Damaged,
            Flapping,
            RacksViolated,
            RackLossStopsWrites,
            RackMissing,
            OffPreferredLeader,
        ]
    });
    samples.variants("BrokerPhase", {
        use BrokerPhase::*;
        [Active, Stopping, Recovering, Down]
    });
    samples.variants("ReplicaState", {
        use ReplicaState::*;
        [Leader, InSync, Lagging, Adding, Removing, Refilling, Offline]
    });
    samples.variants("WaitKind", {
        use WaitKind::*;
        [Recovery, Takeover, Rebuild, ScaleDown, Registration]
    });
    samples.variants("Phase", {
        use Phase::*;
        [Pending, Planned, Running, Completed, Cancelled, Failed]
    });
    samples.variants("RollPhase", {
        use RollPhase::*;
        [Waiting, Paused, HandingOff, Restarting, CatchingUp, Stalled]
    });
}
