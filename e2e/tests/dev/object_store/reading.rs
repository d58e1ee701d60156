//! Records that are only in the bucket.

use std::collections::BTreeSet;
use std::time::Duration;

use paceline_e2e::{Connection, DEADLINE, S3, wait_until};
use paceline_wire::*;
use rdkafka::producer::{BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};

use super::*;
use crate::disks::mount::Mount;
use crate::transactions::producer;

const EARLIEST: i64 = -2;
const LATEST: i64 = -1;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

fn to_leader(cluster: &Cluster, topic: &str) -> Connection {
    cluster.connect(cluster.leader(topic, 0))
}

/// The offset and its timestamp.
fn look_up(cluster: &Cluster, topic: &str, timestamp: i64) -> (i64, i64) {
    let partitions = vec![ListOffsetsPartition { timestamp, ..Default::default() }];
    let topics = vec![ListOffsetsTopic { name: topic.into(), partitions }];
    let request = ListOffsetsRequest { timeout_ms: 30_000, replica_id: -1, isolation_level: 0, topics };
    wait_for("an offset", || {
        let found = to_leader(cluster, topic).call(10, &request).topics.remove(0).partitions.remove(0);
        if found.error_code.is_ok() { Ok((found.offset, found.timestamp)) } else { Err(found.error_code) }
    })
}

fn fetch(cluster: &Cluster, topic: &str, fetch_offset: i64) -> FetchPartitionData {
    let partitions = vec![FetchPartition { fetch_offset, partition_max_bytes: 1 << 20, ..Default::default() }];
    let topics = vec![FetchTopic { topic: topic.into(), partitions, ..Default::default() }];
    let request = FetchRequest { max_wait_ms: 30_000, min_bytes: 1, topics, ..Default::default() };
    to_leader(cluster, topic).call(12, &request).responses.remove(0).partitions.remove(0)
}

pub fn delete_records(cluster: &Cluster, topic: &str, offset: i64) {
    let mut before = TopicPartitionList::new();
    before.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
    let options = AdminOptions::new().operation_timeout(Some(DEADLINE / 2));
    let starts = block_on(cluster.client().admin().delete_records(&before, &options)).unwrap();
    assert_eq!(starts.find_partition(topic, 0).unwrap().offset(), Offset::Offset(offset));
}

#[test]
fn topic_retains_ten_times_its_disk() {
    let s3 = S3::start();
    let mut cluster = with_store("s3://tests/long").s3(&s3.endpoint()).brokers(1).prepare();
    let Some(_mount) = Mount::new(&cluster, cluster.broker_dir(0), 48) else { return };
    cluster.resume();
    cluster.create_topic("long", 1, 1, &TIERED);
    for step in 0..51 {
        write(&cluster, "long", step * 1000..(step + 1) * 1000);
        wait_until_only_the_tail_is_local(&cluster, "long");
    }
    assert!(back_up(&cluster)["topics"][0]["bucketBytes"].as_u64().unwrap() > 480 << 20);
    cluster.kill(0);
    cluster.revive(0);
    assert_holds(&cluster, "long", 0..51_000);
    assert!(cluster.peak_memory_bytes(0) < 128 << 20, "{}", cluster.peak_memory_bytes(0));
}

#[test]
fn records_in_the_bucket_answer_as_local_ones_do_also_from_a_refilled_broker() {
    let bucket = tempfile::tempdir().unwrap();
    let cluster = with_store(&url(bucket.path())).start();
    cluster.create_topic("tiered", 1, 3, &TIERED);
    cluster.create_topic("local", 1, 3, &[("remote.storage.enable", "false")]);
    let job = producer(&cluster.client().with("batch.num.messages", 7)).unwrap();
    // Later than the markers' timestamps, which differ between the topics.
    let began_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 + 600_000;
    // Transactions span segments and ranges, and their timestamps go up and down.
    for (round, values) in values(0..900).chunks(75).enumerate() {
        job.begin_transaction().unwrap();
        for (topic, (index, value)) in values.iter().enumerate().flat_map(|it| [("tiered", it), ("local", it)]) {
            let timestamp = began_ms + [0, 2, 1, 11, 4, 3, 6, 5, 8, 7, 10, 9][round] * 1000 + index as i64 * 7 % 75;
            job.send(BaseRecord::<(), _>::to(topic).partition(0).payload(value).timestamp(timestamp)).unwrap();
        }
        job.flush(DEADLINE).unwrap();
        if round % 3 == 1 { job.abort_transaction(DEADLINE) } else { job.commit_transaction(DEADLINE) }.unwrap();
    }
    ["tiered", "local"].iter().for_each(|topic| cluster.client().wait_for_transactions_to_end(topic));
    let status = back_up(&cluster);
    wait_until_only_the_tail_is_local(&cluster, "tiered");
    assert_eq!((&status["topics"][0]["name"], &status["topics"][0]["enabled"]), (&"local".into(), &false.into()));

    let compare = |counts: [usize; 2]| {
        for (level, count) in ["read_committed", "read_uncommitted"].into_iter().zip(counts) {
            let [tiered, local] =
                ["tiered", "local"].map(|it| cluster.client().with("isolation.level", level).read_all(it));
            assert!(tiered == local && local.len() == count, "{level}: {} and {}", tiered.len(), local.len());
        }
        let times = (0..25).map(|step| began_ms + step * 500 + step * 3);
        for timestamp in times.chain([EARLIEST, LATEST, MAX_TIMESTAMP]) {
            assert_eq!(look_up(&cluster, "tiered", timestamp), look_up(&cluster, "local", timestamp), "{timestamp}");
        }
    };
    compare([600, 900]);
    assert!(look_up(&cluster, "tiered", EARLIEST_LOCAL).0 > 800);
    assert_eq!(look_up(&cluster, "tiered", LATEST_TIERED).0, 911);
    assert_eq!([EARLIEST_LOCAL, LATEST_TIERED].map(|query| look_up(&cluster, "local", query).0), [0, -1]);

    // The new start lies within an aborted transaction.
    ["tiered", "local"].iter().for_each(|topic| delete_records(&cluster, topic, 100));
    compare([525, 801]);
    assert_eq!(fetch(&cluster, "tiered", 99).error_code, ErrorCode::OFFSET_OUT_OF_RANGE);

    let refilled = cluster.leader("tiered", 0);
    cluster.crash(refilled);
    disk::wipe(&cluster.broker_dir(refilled));
    cluster.revive(refilled);
    cluster.wait_healthy();
    assert_eq!(segments(&cluster, refilled, "tiered"), 1);
    cluster.wait_for_partition("tiered", 0, "its first leader", |it| it.leader.is_some_and(|it| it.0 == refilled));
    compare([525, 801]);
}

#[test]
fn retention_and_deletion_empty_the_bucket_and_then_nothing_is_asked_of_it() {
    let bucket = tempfile::tempdir().unwrap();
    let cluster = with_store(&url(bucket.path())).set("remote.delete.delay.ms", 300).start();
    let stored = || objects(bucket.path()).iter().map(|(bytes, _)| bytes).sum::<u64>();
    cluster.create_topic("sized", 1, 3, &[TIERED[0], TIERED[1], ("retention.bytes", "4000000")]);
    // Retention drops whole ranges, and all of this could be one.
    for from in (0..1000).step_by(100) {
        write(&cluster, "sized", from..from + 100);
        back_up(&cluster);
        wait_until_only_the_tail_is_local(&cluster, "sized");
    }
    wait_until("the bucket to shrink", || stored() < 6_500_000);
    let start = wait_for("retention", || Some(look_up(&cluster, "sized", EARLIEST).0).filter(|it| *it > 480).ok_or(()));
    assert!(start <= 600, "bytes that are in both places were counted twice: the log starts at {start}");
    assert_holds(&cluster, "sized", start as usize..1000);

    cluster.create_topic("aged", 1, 3, &[TIERED[0], TIERED[1], ("retention.ms", "4000")]);
    write(&cluster, "aged", 0..500);
    back_up(&cluster);
    wait_until("every record to expire", || look_up(&cluster, "aged", EARLIEST).0 == 500);

    block_on(cluster.client().admin().delete_topics(&["sized"], &AdminOptions::new())).unwrap()[0].as_ref().unwrap();
    cluster.create_topic("sized", 1, 3, &TIERED);
    write(&cluster, "sized", 7..8);
    assert_holds(&cluster, "sized", 7..8);
    wait_until("the bucket to empty", || stored() < 100_000);
    wait_until("requests to end", || {
        let before = total(&cluster, "requests_total");
        std::thread::sleep(Duration::from_secs(3));
        total(&cluster, "requests_total") == before
    });
}

#[test]
fn damaged_or_missing_object_is_an_error_that_names_it() {
    let bucket = tempfile::tempdir().unwrap();
    let cluster = with_store(&url(bucket.path())).brokers(1).set("remote.upload.interval.ms", 600_000).start();
    cluster.create_topic("long", 1, 1, &TIERED);
    write(&cluster, "long", 0..300);
    back_up(&cluster);
    wait_until_only_the_tail_is_local(&cluster, "long");
    let first_record = &values(0..1)[0];
    let holds_it = |file: &PathBuf| String::from_utf8_lossy(&fs::read(file).unwrap()).contains(first_record);
    let files = BTreeSet::from_iter(objects(bucket.path()).into_iter().map(|(_, file)| file).filter(holds_it));
    let (file, content) = files.first().map(|file| (file, fs::read(file).unwrap())).unwrap();
    let name = file.file_name().unwrap().to_str().unwrap();
    let harms: [(&str, &dyn Fn()); 4] = [
        ("is damaged", &|| disk::flip_byte(file, 20)),
        ("is damaged", &|| disk::flip_byte(file, 50_000)),
        ("is damaged", &|| fs::write(file, &content[..5000]).unwrap()),
        ("is missing", &|| fs::remove_file(file).unwrap()),
    ];
    for (words, harm) in harms {
        harm();
        cluster.kill(0);
        cluster.revive(0);
        look_up(&cluster, "long", LATEST);
        wait_until("the cause to be named", || {
            let answer = fetch(&cluster, "long", 0);
            assert_eq!((answer.error_code, answer.records.into_bytes().len()), (ErrorCode::KAFKA_STORAGE_ERROR, 0));
            cluster.cli(&["backup"]).stdout.contains(&format!("{name} {words}"))
        });
        fs::write(file, &content).unwrap();
    }
    assert_holds(&cluster, "long", 0..300);
}
