//! Failures of the controller and its store.

use std::fs;
use std::path::PathBuf;

use paceline_e2e::Process::Controller;
use paceline_e2e::{Cluster, Workload, disk};
use paceline_protocol::BrokerId;
use paceline_protocol::report::{Report, WaitKind};

fn journal(cluster: &Cluster) -> PathBuf {
    cluster.dir().join("controller/metadata.journal")
}

fn waits_for(report: &Report, kind: WaitKind, broker: i32) -> bool {
    report.waits.iter().any(|wait| wait.kind == kind && wait.brokers.contains(&BrokerId(broker)))
}

/// Kills the leader of the topic's first partition, and demands that writes go on without it.
fn fail_over(cluster: &Cluster, topic: &str, workload: &Workload) {
    let leader = cluster.leader(topic, 0);
    cluster.crash(leader);
    workload.progress();
    cluster.revive(leader);
    cluster.wait_healthy();
}

#[test]
fn traffic_flows_without_a_controller_and_its_lost_state_is_rebuilt() {
    let cluster = Cluster::start();
    cluster.create_topic("orders", 3, 3, &[("retention.ms", "-1")]);
    let before = (cluster.report(), cluster.wait_in_sync("orders"));
    let workload = Workload::start(&cluster.client(), "orders");

    cluster.crash(Controller);
    // For longer than a session, so that nothing that merely has not timed out yet can pass.
    workload.advance(1200);
    workload.progress();

    disk::wipe(&cluster.dir().join("controller"));
    cluster.revive(Controller);
    let (report, topic) = (cluster.wait_healthy(), cluster.wait_in_sync("orders"));
    assert_eq!(report.cluster_id, before.0.cluster_id);
    assert!(report.controller_epoch > before.0.controller_epoch);
    assert_eq!((topic.topic.id, topic.config), (before.1.topic.id, before.1.config));

    fail_over(&cluster, "orders", &workload);
    workload.finish();
    cluster.wait_identical("orders");
}

#[test]
fn restored_store_elects_nobody_on_the_word_of_a_stale_broker() {
    let cluster = Cluster::start();
    cluster.create_topic("orders", 3, 3, &[]);
    cluster.client().produce("orders", 0, ["early"]).unwrap();
    let stale = cluster.leader("orders", 0);
    let others: Vec<_> = cluster.brokers().filter(|&broker| broker != stale).collect();

    // The backup and the stale broker agree with each other: it leads, and has the whole log.
    let backup = fs::read(journal(&cluster)).unwrap();
    cluster.hold(stale);
    cluster.crash(Controller);
    cluster.terminate(stale);
    cluster.revive(Controller);
    cluster.client().produce("orders", 0, ["late"]).unwrap();
    cluster.client().create_topic("newer", 1, 2, &[]).unwrap();
    cluster.client().produce("newer", 0, ["only in the brokers' metadata"]).unwrap();

    cluster.crash(Controller);
    others.iter().for_each(|&broker| cluster.crash(broker));
    fs::write(journal(&cluster), backup).unwrap();
    cluster.release(stale);
    cluster.revive(Controller);
    cluster.wait_for_report("a takeover that has heard only the stale broker", |report| {
        waits_for(report, WaitKind::Takeover, others[0]) && !waits_for(report, WaitKind::Takeover, stale)
    });

    cluster.release(others[0]);
    cluster
        .wait_for_report("a rebuild that needs every broker", |report| waits_for(report, WaitKind::Rebuild, others[1]));
    cluster.release(others[1]);
    cluster.wait_healthy();
    assert_eq!(cluster.client().read_values("orders"), ["early", "late"]);
    assert_eq!(cluster.client().read_values("newer"), ["only in the brokers' metadata"]);
    cluster.wait_identical("orders");

    cluster.crash(cluster.leader("orders", 0));
    cluster.client().produce("orders", 0, ["after a failover"]).unwrap();
    assert_eq!(cluster.client().read_values("orders"), ["early", "late", "after a failover"]);
}

#[test]
fn damaged_store_is_left_alone_and_named() {
    let cluster = Cluster::builder().brokers(1).start();
    cluster.create_topic("orders", 1, 1, &[]);
    cluster.crash(Controller);
    disk::flip_byte(&journal(&cluster), 20);
    let damaged = fs::read(journal(&cluster)).unwrap();
    cluster.release(Controller);
    paceline_e2e::wait_until("the advice", || cluster.log().contains("move it away, and the controller rebuilds"));
    assert_eq!(fs::read(journal(&cluster)).unwrap(), damaged);

    fs::remove_file(journal(&cluster)).unwrap();
    cluster.wait_in_sync("orders");
}
