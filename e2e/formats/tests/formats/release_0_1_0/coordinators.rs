//! The records of `__consumer_offsets` and `__transaction_state`.

use paceline_wire::internal::*;

use crate::samples::Samples;

pub fn add(samples: &mut Samples) {
    samples.record("OffsetKey", OffsetKey { group: "readers".into(), topic: "orders".into(), partition: 1 });
    samples.record(
        "OffsetValue",
        OffsetValue { offset: 30, leader_epoch: 4, metadata: "note".into(), commit_timestamp: 1000, topic_id: 7 },
    );

    let member = GroupValueMember {
        member_id: "app-1".into(),
        group_instance_id: Some("app-0".into()),
        client_id: "app".into(),
        client_host: "/10.0.0.1".into(),
        rebalance_timeout_ms: 300_000,
        session_timeout_ms: 45_000,
        subscription: "subscription".into(),
        assignment: "assignment".into(),
    };
    let group = GroupValue {
        protocol_type: "consumer".into(),
        generation: 5,
        protocol: Some("range".into()),
        leader: Some("app-1".into()),
        current_state_timestamp: 2000,
        members: vec![member],
    };
    samples.record("GroupKey", GroupKey { group: "readers".into() });
    samples.record("GroupValue", group);

    let transaction = TransactionValue {
        producer_id: 3,
        producer_epoch: 8,
        timeout_ms: 60_000,
        status: 1,
        partitions: Some(vec![TopicPartitions { topic: "orders".into(), partitions: vec![0, 1] }]),
        update_timestamp: 4000,
        start_timestamp: 3000,
        previous_producer_id: 2,
        next_producer_id: 4,
        previous_producer_epoch: 7,
        ..Default::default()
    };
    samples.record("TransactionKey", TransactionKey { transactional_id: "job".into() });
    samples.record("TransactionValue", transaction);
}
