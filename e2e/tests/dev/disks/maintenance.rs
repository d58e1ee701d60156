//! Retention and compaction on every replica.

use std::collections::BTreeMap;

use paceline_e2e::{Cluster, disk, wait_for, wait_until};

use super::{replica, small_batches, values};

#[test]
fn retention_frees_every_replica_and_a_follower_that_missed_it_begins_again() {
    let cluster = Cluster::builder().set("log.retention.check.interval.ms", 100).start();
    cluster.create_topic("sized", 1, 3, &[("segment.bytes", "30000"), ("retention.bytes", "60000")]);
    cluster.create_topic("timed", 1, 3, &[("retention.ms", "200")]);
    let (client, away) = (small_batches(&cluster), (cluster.leader("sized", 0) + 1) % 3);
    client.produce("sized", 0, values(0..20)).unwrap();
    client.produce("timed", 0, values(0..20)).unwrap();
    cluster.crash(away);
    client.produce("sized", 0, values(20..300)).unwrap();
    let bytes = |broker, topic| disk::log_bytes(&replica(&cluster, broker, topic)).len();
    let trimmed = |broker| (60_000..90_000).contains(&bytes(broker, "sized")) && bytes(broker, "timed") == 0;
    wait_until("retention", || cluster.brokers().filter(|&broker| broker != away).all(trimmed));
    cluster.revive(away);
    cluster.wait_identical("sized");
    wait_until("retention on the follower", || trimmed(away));
    let kept = client.read_values("sized");
    assert!(kept.len() >= 50 && kept == values(300 - kept.len()..300));
    assert_eq!(client.produce("timed", 0, ["next"]).unwrap(), [20]);
}

#[test]
fn compaction_keeps_the_latest_values_and_a_refilled_replica_agrees() {
    let cluster = Cluster::builder().set("log.cleaner.backoff.ms", 100).start();
    let config = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "200"), ("delete.retention.ms", "200")];
    cluster.create_topic("table", 1, 3, &config);
    for (round, codec) in ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().enumerate() {
        let lines: String = (round * 10..100).map(|key| format!("{key}:{round}{}\n", "-".repeat(200))).collect();
        cluster.kcat(&["-P", "-t", "table", "-K", ":", "-z", codec], &lines).ok();
    }
    cluster.kcat(&["-P", "-t", "table", "-K", ":", "-Z"], "0:\n99:\n").ok();
    let expected: BTreeMap<_, _> = (1..99).map(|key| (key.to_string(), (key / 10).min(4).to_string())).collect();
    let wait_compacted = || {
        wait_for("one record for each key", || {
            let records = cluster.client().read_all("table");
            let pair = |record: &paceline_e2e::Record| {
                (String::from_utf8(record.key.clone().unwrap()).unwrap(), record.text().replace('-', ""))
            };
            let same =
                records.len() == expected.len() && records.iter().map(pair).collect::<BTreeMap<_, _>>() == expected;
            if same { Ok(()) } else { Err(records.len()) }
        })
    };
    wait_compacted();
    let wiped = cluster.leader("table", 0);
    cluster.crash(wiped);
    disk::wipe(&cluster.broker_dir(wiped));
    cluster.revive(wiped);
    cluster.wait_for_partition("table", 0, "the refilled broker to lead", |one| {
        one.leader.is_some_and(|id| id.0 == wiped)
    });
    wait_compacted();
    cluster.cli(&["verify", "table"]).ok();
}
