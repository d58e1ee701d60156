//! Transactions in replicas that have forgotten a producer, or never saw its records.

use paceline_e2e::{Cluster, wait_until};
use paceline_wire::*;

use super::lost_tails::Synced;
use super::{Bare, SWEEP_INTERVAL, wait_to_read};
use crate::groups::quick_groups;

fn knows_a_producer(cluster: &Cluster) -> bool {
    let topics = vec![DescribeProducersTopic { name: "out".into(), partition_indexes: vec![0] }];
    let response = cluster.connect(0).call(0, &DescribeProducersRequest { topics });
    !response.topics[0].partitions[0].active_producers.is_empty()
}

#[test]
fn commit_holds_when_one_leader_never_saw_the_deleted_first_records() {
    let cluster = quick_groups().set(SWEEP_INTERVAL, 200).start();
    cluster.create_topic("out", 1, 3, &[]);
    let producer = Bare::start(&cluster, false, 600_000);
    cluster.wait_in_sync("__transaction_state");
    let replicas = cluster.client().partitions("out").unwrap().remove(0).replicas;
    let (first, refilled) = (replicas[0], replicas[1]);
    cluster.crash(refilled);
    producer.add_partition();
    assert_eq!(producer.write(0, "deleted"), ErrorCode::NONE);
    let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset: 1 }];
    let topics = vec![DeleteRecordsTopic { name: "out".into(), partitions }];
    let deleted = cluster.connect(first).call(1, &DeleteRecordsRequest { topics, timeout_ms: 30_000 });
    assert_eq!(deleted.topics[0].partitions[0].low_watermark, 1);
    cluster.revive(refilled);
    ["out", "__transaction_state"].iter().for_each(|topic| drop(cluster.wait_in_sync(topic)));

    cluster.crash(first);
    wait_until("another leader", || cluster.leader("out", 0) != first);
    assert_eq!(cluster.leader("out", 0), refilled);
    assert_eq!(producer.write(1, "committed"), ErrorCode::NONE);
    cluster.revive(first);
    ["out", "__transaction_state"].iter().for_each(|topic| drop(cluster.wait_in_sync(topic)));
    cluster.crash(refilled);
    wait_until("another leader", || cluster.leader("out", 0) != refilled);
    producer.end(true).unwrap();
    cluster.revive(refilled);
    wait_to_read(&cluster.client(), &["committed"]);
}

#[test]
fn lost_transaction_of_an_expired_producer_is_not_taken_for_its_last_commit() {
    let expiring = quick_groups().set("producer.id.expiration.ms", 500).set("log.retention.check.interval.ms", 200);
    let cluster = expiring.brokers(1).set(SWEEP_INTERVAL, 200).start();
    cluster.create_topic("out", 1, 1, &[]);
    let producer = Bare::start(&cluster, false, 600_000);
    producer.add_partition();
    assert_eq!(producer.write(0, "committed"), ErrorCode::NONE);
    producer.end(true).unwrap().wait_for_state("CompleteCommit");
    let synced = Synced::now(&cluster, &["__transaction_state"]);
    wait_until("the producer to expire", || !knows_a_producer(&cluster));
    producer.add_partition();
    assert_eq!(producer.write(1, "forgotten"), ErrorCode::NONE);
    // A restart from an earlier checkpoint would read the marker again.
    cluster.hold(0);
    cluster.terminate(0);
    cluster.revive(0);
    synced.cut_power(&cluster);
    cluster.client().produce("out", 0, ["plain"]).unwrap();
    wait_to_read(&cluster.client(), &["committed", "plain"]);
}
