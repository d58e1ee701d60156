//! Failures of the controller and its store.

use std::fs;
use std::path::PathBuf;

use paceline_e2e::Process::Controller;
use paceline_e2e::{Cluster, Workload, disk, metric, wait_until};
use paceline_protocol::BrokerId;
use paceline_protocol::report::{Report, WaitKind};
use paceline_wire::DeleteTopicsRequest;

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

#[test]
fn brokers_fail_over_and_return_while_the_store_is_paused_and_all_else_waits() {
    let cluster = Cluster::start();
    cluster.create_topic("orders", 3, 3, &[]);
    cluster.create_topic("kept", 1, 3, &[]);
    cluster.client().produce("kept", 0, ["precious"]).unwrap();
    let workload = Workload::start(&cluster.client(), "orders");
    wait_for_three_voters(&cluster);
    let hold = cluster.dir().join("controller/store.hold");
    fs::write(&hold, "").unwrap();
    let stored = fs::read(journal(&cluster)).unwrap();

    let delete = with!(DeleteTopicsRequest { topic_names: vec!["kept".into()], timeout_ms: 30_000 });
    let answer = cluster.connect(0).call(5, &delete).responses.remove(0);
    assert_eq!(answer.error_code, paceline_wire::ErrorCode::REQUEST_TIMED_OUT);
    for broker in cluster.brokers() {
        cluster.crash(broker);
        workload.progress();
        cluster.revive(broker);
        cluster.wait_healthy();
    }
    cluster.client().with("enable.idempotence", true).produce("kept", 0, ["with a new producer ID"]).unwrap();
    assert!(cluster.cli(&["status"]).ok().contains("StoreBehind"));
    assert_eq!(metric(&cluster.metrics(Controller), "paceline_controller_store_behind", &[]), Some(1.0));
    assert_eq!(fs::read(journal(&cluster)).unwrap(), stored);

    // The next controller finds the store far behind the brokers, and has only two of them.
    cluster.crash(Controller);
    cluster.crash(0);
    fs::remove_file(hold).unwrap();
    cluster.revive(Controller);
    workload.progress();
    cluster.revive(0);
    assert!(!cluster.wait_healthy().store_is_behind && !cluster.log().contains("rebuil"));
    workload.finish();
    cluster.wait_identical("orders");
    assert_eq!(cluster.client().read_values("kept"), ["precious", "with a new producer ID"]);
}

#[test]
fn what_waived_voters_committed_is_kept_when_they_return_to_a_controller_that_starts() {
    let cluster = Cluster::start();
    cluster.create_topic("orders", 1, 3, &[]);
    cluster.client().produce("orders", 0, ["early"]).unwrap();
    wait_for_three_voters(&cluster);
    let stale = cluster.leader("orders", 0);
    let others: Vec<_> = cluster.brokers().filter(|&broker| broker != stale).collect();
    let hold = cluster.dir().join("controller/store.hold");
    fs::write(&hold, "").unwrap();
    cluster.freeze(stale);
    cluster.wait_for_partition("orders", 0, "another leader", |it| it.leader.is_some_and(|leader| leader.0 != stale));
    let reachable = cluster.client().with("bootstrap.servers", cluster.address(others[0]));
    reachable.produce("orders", 0, ["led by the voters' choice"]).unwrap();

    cluster.crash(Controller);
    others.iter().for_each(|&broker| cluster.crash(broker));
    fs::remove_file(hold).unwrap();
    cluster.thaw(stale);
    cluster.revive(Controller);
    cluster.wait_for_report("a takeover that waits", |report| waits_for(report, WaitKind::Takeover, others[0]));
    others.iter().for_each(|broker| drop(cluster.cli(&["waive", &broker.to_string(), "--yes"]).ok()));
    cluster.wait_for_partition("orders", 0, "the stale leader alone", |it| it.isr.len() == 1);

    cluster.crash(Controller);
    let starts = || cluster.log().matches("waiting for the controller").count();
    let before = starts();
    others.iter().for_each(|&broker| cluster.release(broker));
    wait_until("both brokers", || starts() >= before + 2);
    cluster.revive(Controller);
    cluster.wait_healthy();
    assert_eq!(cluster.client().read_values("orders"), ["early", "led by the voters' choice"]);
}

fn wait_for_three_voters(cluster: &Cluster) {
    wait_until("three voters", || {
        let stored = paceline_journal::Journal::open(&copy_of_store(cluster)).ok().and_then(|(_, stored)| stored);
        stored.is_some_and(|it| it.cluster.quorum.voters.len() == 3 && it.cluster.quorum.former_voters.is_empty())
    });
}

/// Opening a journal changes it.
fn copy_of_store(cluster: &Cluster) -> PathBuf {
    fs::copy(journal(cluster), cluster.scratch().join("metadata.journal")).unwrap();
    cluster.scratch().to_owned()
}
