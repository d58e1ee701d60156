//! Compacted topics: what is uploaded of them, and those of which some part is only in the bucket.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use paceline_e2e::{DEADLINE, ProxyFault, S3, wait_until, wait_within};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};

use super::*;

const EAGER: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("min.cleanable.dirty.ratio", "0.0"),
    ("delete.retention.ms", "0"),
    ("segment.ms", "200"),
];

fn write_keys(cluster: &Cluster, keys: Range<usize>) {
    let lines = keys.clone().zip(values(keys)).map(|(key, value)| format!("{key}={value}\n"));
    cluster.kcat(&["-P", "-t", "keyed", "-K", "=", "-X", "batch.num.messages=10"], &String::from_iter(lines)).ok();
}

fn delete_keys(cluster: &Cluster, keys: Range<usize>) {
    cluster.kcat(&["-P", "-t", "keyed", "-K", "=", "-Z"], &String::from_iter(keys.map(|key| format!("{key}=\n")))).ok();
}

fn transactional(cluster: &Cluster, id: &str) -> ThreadedProducer<DefaultProducerContext> {
    let config = cluster.client().with("transactional.id", id).with("transaction.timeout.ms", 600_000).config();
    let producer = config.create::<ThreadedProducer<_>>().unwrap();
    producer.init_transactions(DEADLINE).unwrap();
    producer
}

fn begin_with_key(producer: &ThreadedProducer<DefaultProducerContext>, key: &str) {
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::to("keyed").key(key).payload("new")).unwrap();
    producer.flush(DEADLINE).unwrap();
}

/// The live keys, and the number of records.
fn read(cluster: &Cluster) -> (Vec<usize>, usize) {
    let records = cluster.client().read_all("keyed");
    let key = |bytes: &Option<Vec<u8>>| String::from_utf8_lossy(bytes.as_ref().unwrap()).parse::<usize>().unwrap();
    let last = BTreeMap::from_iter(records.iter().map(|record| (key(&record.key), record.value.is_some())));
    (last.into_iter().filter(|(_, is_live)| *is_live).map(|(key, _)| key).collect(), records.len())
}

fn downloads(cluster: &Cluster) -> usize {
    cluster.log().matches("downloaded a compacted log").count()
}

#[track_caller]
fn wait_until_compacted_to(cluster: &Cluster, keys: Range<usize>) {
    wait_for("compaction", || {
        let (live, records) = read(cluster);
        assert_eq!(live, Vec::from_iter(keys.clone()));
        if (records, downloads(cluster)) == (live.len(), 3) { Ok(()) } else { Err((records, downloads(cluster))) }
    });
}

#[test]
fn restored_topic_serves_before_it_is_downloaded_and_is_compacted_afterwards() {
    let buckets = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let [old_url, new_url, last_url] = [0, 1, 2].map(|index| url(buckets[index].path()));
    let old = with_store(&old_url).start();
    old.create_topic("keyed", 1, 3, &EAGER);
    write_keys(&old, 0..400);
    back_up(&old);
    drop(old);

    let rate = "replica.refill.max.bytes.per.second";
    let mut new = with_store(&new_url).restore(&old_url).set("log.cleaner.backoff.ms", 100).set(rate, 1000).start();
    write_keys(&new, 400..410);
    delete_keys(&new, 0..100);
    back_up(&new);
    assert_eq!((read(&new), downloads(&new)), ((Vec::from_iter(100..410), 510), 0));

    new.stop();
    new.reconfigure(|cluster| cluster.set(rate, -1));
    new.resume();
    wait_until_compacted_to(&new, 100..410);
    back_up(&new);
    let last = with_store(&last_url).restore(&new_url).start();
    assert_eq!(read(&last).0, Vec::from_iter(100..410));

    new.stop();
    buckets.iter().for_each(|bucket| disk::wipe(bucket.path()));
    new.resume();
    assert_eq!(read(&new), (Vec::from_iter(100..410), 310), "the disks have all of it");
}

#[test]
fn topic_that_becomes_compacted_takes_its_records_back_from_the_bucket() {
    let bucket = tempfile::tempdir().unwrap();
    let cluster = with_store(&url(bucket.path())).set("log.cleaner.backoff.ms", 100).start();
    cluster.create_topic("keyed", 1, 3, &TIERED);
    write_keys(&cluster, 0..400);
    delete_keys(&cluster, 0..100);
    wait_until_only_the_tail_is_local(&cluster, "keyed");
    alter_configs(&cluster, "keyed", &EAGER);
    wait_until_compacted_to(&cluster, 100..400);
}

#[test]
fn topic_that_was_compacted_shows_no_deleted_key_once_segments_leave_the_disks() {
    let bucket = tempfile::tempdir().unwrap();
    let cluster = with_store(&url(bucket.path())).set("log.cleaner.backoff.ms", 100).start();
    let lag = ("min.compaction.lag.ms", "3600000");
    cluster.create_topic("keyed", 1, 3, &[EAGER[0], EAGER[3], TIERED[0], lag]);
    write_keys(&cluster, 0..400);
    delete_keys(&cluster, 0..10);
    back_up(&cluster);
    alter_configs(&cluster, "keyed", &[&EAGER[..], &TIERED[..1]].concat());
    wait_for("the purge", || Some(read(&cluster).1).filter(|records| *records != 390).map_or(Ok(()), Err));

    // This would drop the segments of the values, and keep that of their tombstones.
    alter_configs(&cluster, "keyed", &[TIERED[0], ("local.retention.bytes", "2000000")]);
    for round in 0..8 {
        write_keys(&cluster, 400 + round * 50..450 + round * 50);
        back_up(&cluster);
        assert_eq!(read(&cluster).0, Vec::from_iter(10..450 + round * 50));
    }
    wait_for("segments to leave", || Some(segments(&cluster, 0, "keyed")).filter(|it| *it > 4).map_or(Ok(()), Err));
}

#[test]
fn upload_waits_for_the_marker_of_a_superseding_record_and_is_named_if_it_expires() {
    let buckets = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [old_url, new_url] = [0, 1].map(|index| url(buckets[index].path()));
    let old = with_store(&old_url).brokers(1).set("log.cleaner.backoff.ms", 100);
    let old = old.set("remote.delete.delay.ms", 1000).start();
    old.create_topic("keyed", 1, 1, &[&EAGER[..], &[NOT_UPLOADED]].concat());
    write_keys(&old, 0..1);
    let [superseding, open] = ["superseding", "open"].map(|id| transactional(&old, id));
    begin_with_key(&superseding, "0");
    let replica = old.replica_dir(0, "keyed", 0).unwrap();
    wait_until("a new segment", || disk::segments(&replica).last().unwrap().metadata().unwrap().len() == 0);
    begin_with_key(&open, "1");
    superseding.commit_transaction(DEADLINE).unwrap();
    wait_until("compaction", || old.client().read_values("keyed") == ["new"]);

    alter_configs(&old, "keyed", &EAGER);
    wait_for_problem(&old, "took longer than remote.delete.delay.ms");
    open.abort_transaction(DEADLINE).unwrap();
    old.wait_healthy();
    back_up(&old);
    assert_eq!(with_store(&new_url).brokers(1).restore(&old_url).start().client().read_values("keyed"), ["new"]);
}

/// Keeps a transaction open at all times, until the bucket's copy has had this many sizes.
fn overlap_transactions(cluster: &Cluster, uploads: usize, deadline: Duration) {
    cluster.create_topic("keyed", 1, 1, &[EAGER[0], EAGER[1], ("segment.ms", "20")]);
    let producers = ["first", "second"].map(|id| transactional(cluster, id));
    let (mut turns, mut uploaded) = (producers.iter().cycle(), BTreeSet::new());
    producers.iter().for_each(|producer| begin_with_key(producer, "0"));
    wait_within(deadline, "the uploads", || {
        let producer = turns.next().unwrap();
        producer.commit_transaction(DEADLINE).unwrap();
        begin_with_key(producer, "0");
        let status = serde_json::from_str::<Value>(&cluster.cli(&["backup", "keyed", "-o", "json"]).stdout).unwrap();
        uploaded.extend(status["topics"][0]["bucketBytes"].as_u64().filter(|bytes| *bytes > 0));
        if uploaded.len() >= uploads { Ok(()) } else { Err(uploaded.len()) }
    });
}

#[test]
fn uploads_go_on_while_transactions_overlap_and_compaction_never_rests() {
    let bucket = tempfile::tempdir().unwrap();
    let cluster = with_store(&url(bucket.path())).brokers(1).set("remote.upload.interval.ms", 4000);
    overlap_transactions(&cluster.set("log.cleaner.backoff.ms", 10).start(), 4, DEADLINE);
}

#[test]
#[ignore = "it takes three minutes"]
fn upload_that_waits_for_markers_ends_though_each_round_is_slow() {
    let s3 = S3::start();
    let proxy = s3.proxy("127.0.0.1");
    let cluster = with_store("s3://tests/slow").s3(&proxy.endpoint()).brokers(1);
    let cluster = cluster.set("remote.upload.interval.ms", 4000).set("log.cleaner.backoff.ms", 10).start();
    proxy.set(ProxyFault::DelayUploads(Duration::from_secs(32)));
    overlap_transactions(&cluster, 2, Duration::from_secs(240));
}
