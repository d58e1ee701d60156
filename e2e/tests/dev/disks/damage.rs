//! Bytes that change on a disk.

use std::fs;

use paceline_e2e::{Cluster, disk, wait_until};
use paceline_protocol::report::ProblemKind;

use super::{replica, small_batches, values};

/// Returns the log's bytes.
fn write_orders(cluster: &Cluster, replicas: i32) -> Vec<u8> {
    cluster.create_topic("orders", 1, replicas, &[("segment.bytes", "50000")]);
    small_batches(cluster).produce("orders", 0, values(0..200)).unwrap();
    cluster.wait_identical("orders");
    disk::log_bytes(&replica(cluster, cluster.leader("orders", 0), "orders"))
}

#[test]
fn scrub_finds_damage_on_every_replica_and_each_is_repaired_from_the_others() {
    let cluster = Cluster::start();
    let sound = write_orders(&cluster, 3);
    let segments = |broker| disk::segments(&replica(&cluster, broker, "orders"));
    // A record, the offset of a batch, which no checksum covers, and the end of the active segment.
    disk::flip_byte(&segments(0)[0], 5000);
    disk::flip_byte(&segments(1)[1], 7);
    let active = segments(2).pop().unwrap();
    disk::flip_byte(&active, active.metadata().unwrap().len() - 1);
    let repaired = |broker| disk::log_bytes(&replica(&cluster, broker, "orders")) == sound;
    wait_until("the repairs", || cluster.brokers().all(repaired));
    cluster.cli(&["verify", "orders"]).ok();
    assert!(cluster.client().read_values("orders") == values(0..200));
}

#[test]
fn damaged_batch_is_not_copied_to_a_refilling_follower() {
    let cluster = Cluster::builder().set("log.scrub.bytes.per.second", 0).start();
    let sound = write_orders(&cluster, 3);
    let leader = cluster.leader("orders", 0);
    let wiped = (leader + 1) % 3;
    cluster.crash(wiped);
    disk::wipe(&cluster.broker_dir(wiped));
    disk::flip_byte(&disk::segments(&replica(&cluster, leader, "orders"))[2], 5000);
    cluster.revive(wiped);
    cluster.wait_identical("orders");
    assert!(disk::log_bytes(&replica(&cluster, wiped, "orders")) == sound);
}

#[test]
fn only_copy_is_reported_and_kept() {
    let cluster = Cluster::builder().brokers(1).start();
    write_orders(&cluster, 1);
    let segment = disk::segments(&replica(&cluster, 0, "orders")).remove(1);
    disk::flip_byte(&segment, 5000);
    let damaged = fs::read(&segment).unwrap();
    cluster.cli(&["verify", "orders"]).fails_with(&["orders"]);
    let wait_reported = || {
        cluster.wait_for_report("the damage to be reported", |report| {
            report.health.problems.iter().any(|problem| problem.kind == ProblemKind::Damaged)
        })
    };
    wait_reported();
    cluster.kill(0);
    cluster.revive(0);
    wait_reported();
    assert_eq!(cluster.client().produce("orders", 0, ["next"]).unwrap(), [200]);
    assert!(fs::read(&segment).unwrap() == damaged);
    let last = cluster.kcat(&["-C", "-t", "orders", "-o", "150", "-e", "-f", "%o\n"], "");
    assert_eq!(last.stdout.lines().count(), 51, "{last:?}");
}
