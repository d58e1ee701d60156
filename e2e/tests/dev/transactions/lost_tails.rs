//! Transactions whose coordinator, or one of whose partitions, loses the tail of its log.

use std::path::PathBuf;

use paceline_e2e::{Cluster, DEADLINE, disk, wait_until};
use paceline_wire::ErrorCode;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseRecord, Producer};

use super::{Bare, SWEEP_INTERVAL, begin_with, producer, wait_to_read};
use crate::groups::{offsets, quick_groups};

const STATE: &str = "__transaction_state";
const OFFSETS: &str = "__consumer_offsets";
const NEVER_MS: i32 = 900_000;

/// One broker, so that one power cut takes every replica's tail.
pub fn start(sweep_interval_ms: i32) -> Cluster {
    let cluster = quick_groups().brokers(1).set(SWEEP_INTERVAL, sweep_interval_ms).start();
    cluster.create_topic("out", 1, 1, &[]);
    cluster
}

/// How much some logs held at one moment.
pub struct Synced(Vec<(PathBuf, usize)>);

impl Synced {
    pub fn now(cluster: &Cluster, topics: &[&str]) -> Self {
        let replicas = topics.iter().flat_map(|topic| (0..3).filter_map(|index| cluster.replica_dir(0, topic, index)));
        Self(replicas.map(|replica| (replica.clone(), disk::log_bytes(&replica).len())).collect())
    }

    pub fn cut_power(&self, cluster: &Cluster) {
        cluster.crash(0);
        let cut = |(replica, kept): &(PathBuf, usize)| {
            disk::cut_tail(replica, (disk::log_bytes(replica).len() - kept) as u64)
        };
        assert!(self.0.iter().map(cut).sum::<u64>() > 0);
        cluster.revive(0);
    }
}

#[test]
fn transaction_that_its_coordinator_forgot_is_aborted_with_its_offsets() {
    let cluster = start(200);
    let forgotten = Bare::start(&cluster, true, NEVER_MS);
    let synced = Synced::now(&cluster, &[STATE]);
    assert_eq!((forgotten.write(0, "forgotten"), forgotten.commit_offset(1)), (ErrorCode::NONE, ErrorCode::NONE));
    synced.cut_power(&cluster);
    cluster.client().produce("out", 0, ["plain"]).unwrap();
    wait_to_read(&cluster.client(), &["plain"]);
    wait_until("the offsets' marker", || cluster.cli(&["transactions"]).ok().contains("No open"));
    assert_eq!(offsets(&cluster, "readers"), [0; 0]);
}

#[test]
fn next_transaction_does_not_adopt_one_that_the_coordinator_forgot() {
    let cluster = start(NEVER_MS);
    let producer = Bare::start(&cluster, false, NEVER_MS);
    let synced = Synced::now(&cluster, &[STATE]);
    producer.add_partition();
    assert_eq!(producer.write(0, "forgotten"), ErrorCode::NONE);
    synced.cut_power(&cluster);
    assert_eq!(producer.write(1, "refused"), ErrorCode::INVALID_TXN_STATE);
    producer.add_partition();
    assert_eq!(producer.write(1, "in doubt"), ErrorCode::NONE);
    assert_eq!(producer.end(true).err(), Some(ErrorCode::UNKNOWN_PRODUCER_ID));
    let producer = Bare::start(&cluster, false, NEVER_MS);
    producer.add_partition();
    assert_eq!(producer.write(0, "committed"), ErrorCode::NONE);
    producer.end(true).unwrap();
    wait_to_read(&cluster.client(), &["committed"]);
}

#[test]
fn epoch_that_the_coordinator_forgot_is_not_given_out_again() {
    let cluster = start(200);
    Bare::start(&cluster, true, NEVER_MS);
    let synced = Synced::now(&cluster, &[STATE]);
    assert_eq!(Bare::start(&cluster, true, NEVER_MS).write(0, "forgotten"), ErrorCode::NONE);
    synced.cut_power(&cluster);
    let successor = Bare::start(&cluster, true, NEVER_MS);
    assert_eq!(successor.write(0, "committed"), ErrorCode::NONE);
    successor.end(true).unwrap();
    wait_to_read(&cluster.client(), &["committed"]);
}

#[test]
fn commit_that_is_completed_again_does_not_end_the_next_transaction() {
    let cluster = start(200);
    let producer = Bare::start(&cluster, false, NEVER_MS);
    producer.add_partition();
    assert_eq!(producer.write(0, "committed"), ErrorCode::NONE);
    producer.end(true).unwrap().wait_for_state("CompleteCommit");
    let mut synced = Synced::now(&cluster, &[STATE]);
    for (replica, kept) in &mut synced.0 {
        // The decision stays, and the record that completes it goes.
        let log = disk::log_bytes(replica);
        *kept -= paceline_records::batches(&log).last().map_or(0, |batch| batch.unwrap().header.bytes);
    }
    producer.add_partition();
    assert_eq!(producer.write(1, "forgotten"), ErrorCode::NONE);
    synced.cut_power(&cluster);
    cluster.client().produce("out", 0, ["plain"]).unwrap();
    wait_to_read(&cluster.client(), &["committed", "plain"]);
}

#[test]
fn commit_whose_markers_were_lost_gets_them_again() {
    let cluster = start(200);
    let producer = Bare::start(&cluster, true, NEVER_MS);
    assert_eq!((producer.write(0, "committed"), producer.commit_offset(1)), (ErrorCode::NONE, ErrorCode::NONE));
    let synced = Synced::now(&cluster, &["out", OFFSETS]);
    producer.end(true).unwrap().wait_for_state("CompleteCommit");
    synced.cut_power(&cluster);
    wait_to_read(&cluster.client(), &["committed"]);
    wait_until("the committed offset", || offsets(&cluster, "readers") == [1]);
}

#[test]
fn next_transaction_ends_one_whose_marker_was_lost_as_it_was_decided() {
    let cluster = start(NEVER_MS);
    // With a synced topic the coordinator loses nothing, and lets the producer go on.
    cluster.create_topic("synced", 1, 1, &[("flush.messages", "1")]);
    let producer = Bare::start(&cluster, false, NEVER_MS);
    for (sequence, commit, value) in [(0, false, "aborted"), (2, true, "committed")] {
        producer.add_partition();
        assert_eq!(producer.write(sequence, value), ErrorCode::NONE);
        let synced = Synced::now(&cluster, &["out"]);
        producer.end(commit).unwrap().wait_for_state(if commit { "CompleteCommit" } else { "CompleteAbort" });
        synced.cut_power(&cluster);
        producer.add_partition();
        assert_eq!(producer.write(sequence + 1, "next"), ErrorCode::NONE);
        producer.end(!commit).unwrap();
    }
    wait_to_read(&cluster.client(), &["next", "committed"]);
}

#[test]
fn commit_of_a_transaction_that_the_coordinator_forgot_is_not_taken_for_a_retry() {
    let cluster = start(200);
    let producer = Bare::start(&cluster, false, NEVER_MS);
    producer.add_partition();
    assert_eq!(producer.write(0, "committed"), ErrorCode::NONE);
    producer.end(true).unwrap().wait_for_state("CompleteCommit");
    let synced = Synced::now(&cluster, &[STATE]);
    producer.add_partition();
    assert_eq!(producer.write(1, "forgotten"), ErrorCode::NONE);
    synced.cut_power(&cluster);
    assert_eq!(producer.end(true).err(), Some(ErrorCode::PRODUCER_FENCED));
    cluster.client().produce("out", 0, ["plain"]).unwrap();
    wait_to_read(&cluster.client(), &["committed", "plain"]);
}

#[test]
fn client_aborts_a_transaction_that_the_coordinator_forgot_in_part_and_goes_on() {
    let cluster = start(200);
    cluster.create_topic("other", 1, 1, &[]);
    let job = producer(&cluster.client()).unwrap();
    begin_with(&job, "half");
    let synced = Synced::now(&cluster, &[STATE]);
    job.send(BaseRecord::<(), _>::to("other").payload("half")).unwrap();
    job.flush(DEADLINE).unwrap();
    synced.cut_power(&cluster);
    let refused = job.commit_transaction(DEADLINE);
    assert!(matches!(&refused, Err(KafkaError::Transaction(error)) if error.txn_requires_abort()), "{refused:?}");
    job.abort_transaction(DEADLINE).unwrap();
    begin_with(&job, "committed");
    job.commit_transaction(DEADLINE).unwrap();
    wait_to_read(&cluster.client(), &["committed"]);
}
