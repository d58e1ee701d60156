//! `paceline verify` on compacted topics.

use std::fs::File;
use std::os::unix::fs::FileExt;

use paceline_e2e::{Cluster, DEADLINE, Table, disk, wait_for, wait_until};
use paceline_records::{Batch, Builder, Marker, batches};
use rdkafka::producer::{BaseRecord, Producer};
use serde_json::{Value, json};

use crate::transactions::producer;

const QUICK: [(&str, &str); 2] = [("segment.ms", "300"), ("min.cleanable.dirty.ratio", "0")];

fn create(cluster: &Cluster, topic: &str, partitions: i32, more: &[(&str, &str)]) {
    cluster.create_topic(topic, partitions, 3, &[&QUICK, more].concat());
}

/// The first offset of a replica's first segment, and whether fewer records than offsets follow it.
fn shape(cluster: &Cluster, broker: i32, topic: &str) -> (i64, bool) {
    let folder = cluster.replica_dir(broker, topic, 0).unwrap();
    let first = disk::segments(&folder).first().and_then(|path| path.file_stem()?.to_str()?.parse().ok()).unwrap_or(0);
    let headers: Vec<_> = batches(&disk::log_bytes(&folder)).flatten().map(|batch| batch.header).collect();
    let records: i64 = headers.iter().map(|header| i64::from(header.records)).sum();
    (first, headers.last().is_some_and(|last| first + records < last.next_offset().0))
}

/// Puts a sound batch of the same size in the place of the first one that `change` has a replacement for.
fn replace_batch(cluster: &Cluster, broker: i32, topic: &str, change: impl Fn(&Batch<'_>) -> Option<Vec<u8>>) {
    for segment in disk::segments(&cluster.replica_dir(broker, topic, 0).unwrap()) {
        let (bytes, mut position) = (std::fs::read(&segment).unwrap(), 0);
        for batch in batches(&bytes).map(Result::unwrap) {
            if let Some(mut new) = change(&batch) {
                assert_eq!(new.len(), batch.bytes.len());
                new[..16].copy_from_slice(&batch.bytes[..16]);
                return File::options().write(true).open(&segment).unwrap().write_all_at(&new, position).unwrap();
            }
            position += batch.bytes.len() as u64;
        }
    }
    panic!("{topic} has no such batch");
}

#[test]
fn replicas_that_compact_purge_and_expire_under_load_agree() {
    let cluster =
        Cluster::builder().set("log.cleaner.backoff.ms", 100).set("log.retention.check.interval.ms", 300).start();
    create(&cluster, "accounts", 2, &[("cleanup.policy", "compact"), ("delete.retention.ms", "100")]);
    let expiring = [
        ("cleanup.policy", "compact,delete"),
        ("delete.retention.ms", "100"),
        ("retention.ms", "3000"),
        ("segment.bytes", "2048"),
    ];
    create(&cluster, "recent", 2, &expiring);
    cluster.create_topic("ledger", 2, 3, &[]);
    let accounts = Table::start_transactional(&cluster.client(), "accounts", "ledger");
    let _recent = Table::start(&cluster.client(), "recent");
    for broker in cluster.brokers() {
        wait_until("compaction", || shape(&cluster, broker, "accounts").1);
        wait_until("retention", || shape(&cluster, broker, "recent").0 > 0);
    }
    for _ in 0..10 {
        accounts.advance(2);
        cluster.cli(&["verify"]).ok();
    }
    accounts.hold_open();
    cluster.cli(&["verify"]).ok();
}

#[test]
fn replica_that_shows_a_reader_other_keys_is_named() {
    let mut cluster = Cluster::builder().set("log.cleaner.backoff.ms", 100).start();
    let client = cluster.client();
    for topic in ["deleted", "out"] {
        create(&cluster, topic, 1, &[("cleanup.policy", "compact")]);
    }
    // More records than one answer of a broker holds.
    let keys: String = (0..20_000).map(|key| format!("{key}:v\n")).collect();
    cluster.kcat(&["-P", "-t", "deleted", "-K", ":", "-z", "lz4"], &keys).ok();
    for topic in ["deleted", "out"] {
        for line in ["a:old\n", "b:kept\n", "a:new\n"] {
            cluster.kcat(&["-P", "-t", topic, "-K", ":"], line).ok();
        }
    }
    let job = producer(&client).unwrap();
    job.begin_transaction().unwrap();
    job.send(BaseRecord::to("out").key("c").payload("committed")).unwrap();
    job.commit_transaction(DEADLINE).unwrap();
    client.wait_for_transactions_to_end("out");
    for topic in ["deleted", "out"] {
        for line in ["z:old\n", "z:new\n"] {
            cluster.kcat(&["-P", "-t", topic, "-K", ":"], line).ok();
        }
        for broker in cluster.brokers() {
            wait_for("compaction", || {
                let bytes = disk::log_bytes(&cluster.replica_dir(broker, topic, 0).unwrap());
                let records: i32 = batches(&bytes).flatten().map(|batch| batch.header.records).sum();
                if records == if topic == "out" { 5 } else { 20_003 } { Ok(()) } else { Err(records) }
            });
        }
    }
    cluster.cli(&["verify"]).ok();

    // Broker 2 holds a value of another key, and broker 1 takes the commit for an abort.
    cluster.stop();
    replace_batch(&cluster, 2, "deleted", |batch| {
        let mut builder = Builder::new();
        builder.push(batch.header.max_timestamp, Some(b"x"), Some(b"kept"));
        (batch.header.base_offset.0 == 20_001).then(|| builder.finish().0.into())
    });
    replace_batch(&cluster, 1, "out", |batch| {
        let (marker, header) = (Marker { commit: false, ..batch.marker().unwrap()? }, batch.header);
        Some(marker.batch(header.producer_id, header.producer_epoch, header.max_timestamp).0.into())
    });
    // Without its checkpoints, a log finds its aborts by reading its segments.
    for name in ["checkpoint.0", "checkpoint.1"] {
        let _ = std::fs::remove_file(cluster.replica_dir(1, "out", 0).unwrap().join(name));
    }
    cluster.reconfigure(|options| options.set("log.cleaner.backoff.ms", 600_000));
    cluster.resume();
    cluster.wait_healthy();
    let verified = cluster.cli(&["verify", "-o", "json"]);
    assert_eq!(verified.code, Some(1), "{verified:?}");
    let summary: Value = verified.json().unwrap();
    let places =
        summary["faults"].as_array().unwrap().iter().map(|one| json!([one["topic"], one["broker"], one["offset"]]));
    assert_eq!(places.collect::<Value>(), json!([["deleted", 2, 20_001], ["out", 1, 3]]), "{summary}");
    cluster.cli(&["verify", "deleted"]).fails_with(&["they disagree on 2 keys"]);
    cluster.cli(&["verify", "out"]).fails_with(&["but not here; they disagree on 1 key"]);
}
