//! The session between the controller and a broker.

use paceline_protocol::admin::{Command, Outcome};
use paceline_protocol::control::*;
use paceline_protocol::report::Recovery;
use paceline_protocol::*;

use super::metadata::{DELETION, PARTITION, VERSION, addresses, delta, metadata};
use crate::samples::Samples;

pub fn add(samples: &mut Samples) {
    let (partition, leader_epoch) = (PARTITION, LeaderEpoch(4));
    samples.variants(
        "ToBroker",
        [
            ToBroker::Hello { broker: BrokerId(2), controller_epoch: ControllerEpoch(3) },
            ToBroker::Refused("another cluster".into()),
            ToBroker::Snapshot(metadata().into()),
            ToBroker::Delta(delta().into()),
            ToBroker::AskMetadata,
            ToBroker::AskLogEnds(vec![partition]),
            ToBroker::Handoff(vec![Handoff { partition, leader_epoch, successor: BrokerId(1) }]),
            ToBroker::MayStop,
            ToBroker::Answer { request: 8, answer: Ok(Outcome::Done) },
        ],
    );

    let volume = VolumeReport {
        id: Some(VolumeId(11)),
        path: "/data/volume-0".into(),
        stalled_ms: 20,
        full: true,
        total_bytes: 1000,
        free_bytes: 10,
    };
    let registration = Registration {
        broker: BrokerId(2),
        incarnation: Incarnation(1 << 100),
        cluster: Some(ClusterId(5)),
        metadata: VERSION,
        format: 1,
        unstored_since: None,
        clean_epoch: Some(BrokerEpoch(9)),
        rack: Some("c".into()),
        addresses: addresses(),
        volumes: vec![volume.clone()],
        lost: vec![partition],
    };
    let heartbeat = Heartbeat {
        object_store: None,
        applied: VERSION,
        stopping: true,
        volumes: vec![volume],
        silent_leaders: vec![(BrokerId(1), 2500)],
        swapped: vec![(partition, VolumeSlot(1))],
        damaged: vec![partition],
    };
    let request = IsrRequest {
        partition,
        leader_epoch,
        partition_epoch: PartitionEpoch(6),
        isr: [(BrokerId(2), None), (BrokerId(1), Some(BrokerEpoch(8)))].into_iter().collect(),
        successor: Some(BrokerId(1)),
    };
    let end = LogEnd { partition, leader_epoch, rank: Some(LeaderEpoch(3)), end: Offset(44), deletion: Some(DELETION) };
    samples.variants(
        "ToController",
        [
            ToController::Recovering(Recovery { logs_done: 1, logs_total: 2 }),
            ToController::Register(registration),
            ToController::Heartbeat(heartbeat),
            ToController::ChangeIsr(vec![request]),
            ToController::Metadata(metadata().into()),
            ToController::LogEnds(vec![end]),
            ToController::Command { request: 8, command: Command::AllocateProducerIds },
        ],
    );
}
