//! Compaction with tombstones, transactions and replicas that fall behind.

use std::collections::BTreeMap;

use paceline_e2e::{Cluster, DEADLINE, disk, wait_for, wait_until};
use paceline_records::batches;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};

use super::replica;

const TOPIC: &str = "table";
const QUICK: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("max.compaction.lag.ms", "200"),
    ("delete.retention.ms", "200"),
    ("min.cleanable.dirty.ratio", "0"),
];

type Writer = ThreadedProducer<DefaultProducerContext>;

fn quick_cleaner() -> paceline_e2e::ClusterBuilder {
    Cluster::builder().set("log.cleaner.backoff.ms", 100)
}

fn transactional(cluster: &Cluster, id: &str) -> Writer {
    let producer: Writer = cluster.client().config().set("transactional.id", id).create().unwrap();
    producer.init_transactions(DEADLINE).unwrap();
    producer
}

fn begin_with(producer: &Writer, key: &str) {
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::to(TOPIC).partition(0).key(key).payload("value")).unwrap();
    producer.flush(DEADLINE).unwrap();
}

fn commit(producer: &Writer, key: &str) {
    begin_with(producer, key);
    producer.commit_transaction(DEADLINE).unwrap();
}

/// Lines of `key:value`, in one batch. An empty value is a tombstone.
fn put(cluster: &Cluster, lines: &str) {
    cluster.kcat(&["-P", "-t", TOPIC, "-K", ":", "-Z", "-X", "linger.ms=200"], lines).ok();
}

fn live_keys(cluster: &Cluster) -> Vec<String> {
    let records = cluster.client().read_all(TOPIC).into_iter();
    let latest: BTreeMap<_, _> = records.map(|record| (record.key.unwrap(), record.value)).collect();
    latest.into_iter().filter(|(_, value)| value.is_some()).map(|(key, _)| String::from_utf8(key).unwrap()).collect()
}

/// How many tombstones and abort markers the broker's files hold. None while they are being replaced.
fn purgeable(cluster: &Cluster, broker: i32) -> Option<usize> {
    let mut count = 0;
    for segment in disk::segments(&replica(cluster, broker, TOPIC)) {
        for batch in batches(&std::fs::read(segment).ok()?) {
            let batch = batch.ok()?;
            count += usize::from(batch.marker().unwrap().is_some_and(|marker| !marker.commit));
            count += batch.records().unwrap().iter().filter(|record| record.as_ref().unwrap().value.is_none()).count();
        }
    }
    Some(count)
}

fn wait_purged(cluster: &Cluster, broker: i32) {
    wait_until("the tombstones and abort markers to go", || purgeable(cluster, broker) == Some(0));
}

fn wait_to_lead(cluster: &Cluster, broker: i32) {
    cluster.wait_for_partition(TOPIC, 0, "it to lead", |one| one.leader.is_some_and(|id| id.0 == broker));
}

#[test]
fn commits_stay_visible_once_an_earlier_abort_of_their_producer_is_purged() {
    let cluster = quick_cleaner().start();
    cluster.create_topic(TOPIC, 1, 3, &QUICK);
    let producer = transactional(&cluster, "job");
    begin_with(&producer, "aborted");
    producer.abort_transaction(DEADLINE).unwrap();
    ["a", "b", "c"].into_iter().for_each(|key| commit(&producer, key));
    wait_purged(&cluster, cluster.leader(TOPIC, 0));
    wait_until("the commits", || live_keys(&cluster) == ["a", "b", "c"]);
}

#[test]
fn replica_that_was_away_during_a_purge_serves_no_deleted_key_and_no_aborted_record() {
    let cluster = quick_cleaner().start();
    cluster.create_topic(TOPIC, 1, 3, &QUICK);
    let (away, producer) = (cluster.leader(TOPIC, 0), transactional(&cluster, "job"));
    put(&cluster, "deleted:value\nkept:value\n");
    begin_with(&producer, "aborted");
    cluster.wait_in_sync(TOPIC);
    cluster.hold(away);
    cluster.terminate(away);
    put(&cluster, "deleted:\n");
    producer.abort_transaction(DEADLINE).unwrap();
    commit(&producer, "committed");
    cluster.brokers().filter(|&broker| broker != away).for_each(|broker| wait_purged(&cluster, broker));

    cluster.revive(away);
    wait_to_lead(&cluster, away);
    assert_eq!(live_keys(&cluster), ["committed", "kept"]);
    cluster.cli(&["verify", TOPIC]).ok();
}

#[test]
fn deleted_key_stays_deleted_when_the_map_of_keys_fills_inside_its_batch() {
    const MAP_BYTES: usize = 1024;
    let cluster = quick_cleaner()
        .brokers(1)
        .set("log.cleaner.dedupe.buffer.size", MAP_BYTES)
        .set("log.cleaner.sort.max.bytes", 0)
        .start();
    cluster.create_topic(TOPIC, 1, 1, &[("cleanup.policy", "compact"), ("min.compaction.lag.ms", "3600000")]);
    let fillers = MAP_BYTES / 36 - 2;
    put(&cluster, &(0..fillers).map(|key| format!("{key}:v\n")).collect::<String>());
    put(&cluster, "deleted:old\ndeleted:\na:v\nb:v\nc:v\n");
    let config: Vec<String> = QUICK.iter().map(|(key, value)| format!("{key}: '{value}'")).collect();
    let spec =
        format!("partitions: 1, replicationFactor: 1, config: {{min.compaction.lag.ms: '0', {}}}", config.join(", "));
    cluster
        .apply(&format!(
            "apiVersion: paceline.dev/v1alpha1\nkind: Topic\nmetadata: {{name: {TOPIC}}}\nspec: {{{spec}}}"
        ))
        .ok();
    wait_purged(&cluster, 0);
    let keys = live_keys(&cluster);
    assert_eq!((keys.len(), keys.contains(&"deleted".to_owned())), (fillers + 3, false));
}

#[test]
fn passes_that_sort_their_keys_and_are_killed_leave_exactly_the_live_ones() {
    let cluster = quick_cleaner().brokers(1).set("log.cleaner.dedupe.buffer.size", 4096).start();
    cluster.create_topic(TOPIC, 1, 1, &[&QUICK[..], &[("segment.bytes", "50000")]].concat());
    let (mut random, mut is_live) = (fastrand::Rng::with_seed(7), BTreeMap::new());
    for round in 0..5 {
        let writes = Vec::from_iter((0..6000).map(|_| (format!("key-{}", random.u32(..8000)), random.u8(..3) > 0)));
        let line = |(key, has_value): &(String, bool)| format!("{key}:{}\n", if *has_value { "value" } else { "" });
        put(&cluster, &String::from_iter(writes.iter().map(line)));
        is_live.extend(writes);
        // So that the kill falls into another part of a pass each time.
        std::thread::sleep(std::time::Duration::from_millis(150 + 100 * round));
        cluster.crash(0);
        cluster.revive(0);
        cluster.wait_healthy();
    }
    wait_purged(&cluster, 0);
    is_live.retain(|_, has_value| *has_value);
    assert!(live_keys(&cluster) == Vec::from_iter(is_live.into_keys()));
    wait_until("one record for each key", || cluster.client().read_all(TOPIC).len() == live_keys(&cluster).len());
}

#[test]
fn repair_of_a_compacted_log_brings_back_no_key_that_its_peers_still_hold() {
    let cluster = quick_cleaner().start();
    cluster.create_topic(TOPIC, 1, 3, &QUICK);
    put(&cluster, &(10..60).map(|key| format!("{key}:{}\n", "v".repeat(100))).collect::<String>());
    put(&cluster, &(20..60).map(|key| format!("{key}:\n")).collect::<String>());
    cluster.wait_in_sync(TOPIC);
    cluster.brokers().for_each(|broker| wait_purged(&cluster, broker));
    let leader = cluster.leader(TOPIC, 0);
    disk::flip_byte(&disk::segments(&replica(&cluster, leader, TOPIC))[0], 500);
    wait_for("the repair", || cluster.cli(&["verify", TOPIC]).result());
    assert!(cluster.log().contains("repaired a log from another replica"));
    assert_eq!(live_keys(&cluster), (10..20).map(|key| key.to_string()).collect::<Vec<_>>());
    put(&cluster, "later:value\n");
}

#[test]
fn repair_of_a_compacted_log_ends_though_tombstones_keep_expiring() {
    let cluster = quick_cleaner().set("log.scrub.bytes.per.second", 100_000_000).start();
    cluster.create_topic(TOPIC, 1, 3, &[&QUICK[..], &[("segment.bytes", "4000000")]].concat());
    let producer: Writer = cluster.client().config().create().unwrap();
    let value = "v".repeat(100_000);
    (0..200).for_each(|key| producer.send(BaseRecord::to(TOPIC).key(&key.to_string()).payload(&value)).unwrap());
    producer.flush(DEADLINE).unwrap();
    put(&cluster, "deleted:\n");
    cluster.wait_in_sync(TOPIC);
    cluster.brokers().for_each(|broker| wait_purged(&cluster, broker));
    disk::flip_byte(&disk::segments(&replica(&cluster, 0, TOPIC))[0], 500);
    let mut keys = 1000..;
    wait_until("the repair", || {
        producer.send(BaseRecord::<_, ()>::to(TOPIC).key(&keys.next().unwrap().to_string())).unwrap();
        cluster.log().contains("repaired a log from another replica")
    });
    assert_eq!(live_keys(&cluster).len(), 200);
}
