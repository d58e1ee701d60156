//! One broker fails under load.

use paceline_e2e::{Cluster, Workload, disk};
use paceline_protocol::BrokerId;

fn loaded_cluster(partitions: i32) -> (Cluster, Workload) {
    let cluster = Cluster::start();
    cluster.create_topic("orders", partitions, 3, &[]);
    let workload = Workload::start(&cluster.client(), "orders");
    (cluster, workload)
}

fn wait_out_of_isr(cluster: &Cluster, broker: i32) {
    cluster.wait_for_topic("orders", "the broker to leave every ISR", |topic| {
        topic.partitions.iter().all(|one| one.leader.is_some() && !one.isr.contains(&BrokerId(broker)))
    });
}

#[test]
fn killed_leaders_lose_double_and_reorder_nothing_and_return_identical() {
    let (cluster, workload) = loaded_cluster(3);
    for partition in 0..3 {
        workload.advance(100);
        let leader = cluster.leader("orders", partition);
        cluster.crash(leader);
        workload.progress();
        assert_ne!(cluster.leader("orders", partition), leader);
        cluster.revive(leader);
        cluster.wait_healthy();
    }
    let history = workload.finish();
    cluster.wait_identical("orders");
    let read_by_kcat = cluster.kcat(&["-C", "-t", "orders", "-e", "-q"], "").ok();
    assert_eq!(read_by_kcat.lines().count(), history.acknowledged());
    cluster.cli(&["verify"]).ok();
}

#[test]
fn frozen_leader_is_replaced_and_acknowledges_nothing_false_when_it_wakes() {
    let (cluster, workload) = loaded_cluster(1);
    let leader = cluster.leader("orders", 0);
    cluster.freeze(leader);
    wait_out_of_isr(&cluster, leader);
    workload.progress();
    cluster.thaw(leader);
    cluster.wait_healthy();
    workload.progress();
    workload.finish();
    cluster.wait_identical("orders");
}

#[test]
fn frozen_follower_is_dropped_and_rejoins() {
    // With this lag limit, only the session timeout can drop it within the test's deadline.
    let cluster = Cluster::builder().set("replica.lag.time.max.ms", 600_000).start();
    cluster.create_topic("orders", 1, 3, &[]);
    let workload = Workload::start(&cluster.client(), "orders");
    let leader = cluster.leader("orders", 0);
    let follower = (leader + 1) % 3;
    cluster.freeze(follower);
    wait_out_of_isr(&cluster, follower);
    workload.progress();
    assert_eq!(cluster.leader("orders", 0), leader);
    cluster.thaw(follower);
    cluster.wait_healthy();
    workload.finish();
    cluster.wait_identical("orders");
}

#[test]
fn wiped_broker_refills_and_never_leads_while_empty() {
    let (cluster, workload) = loaded_cluster(3);
    workload.advance(200);
    let history = workload.finish();

    // It is the last replica standing, so it is the one that would be trusted.
    for broker in [1, 2] {
        cluster.crash(broker);
        wait_out_of_isr(&cluster, broker);
    }
    cluster.crash(0);
    disk::wipe(&cluster.broker_dir(0));
    cluster.revive(0);
    let waiting = cluster.wait_for_report("the controller to wait for the others", |report| !report.waits.is_empty());
    assert_eq!(waiting.topics.iter().find(|topic| topic.name == "orders").unwrap().health.counts.offline, 3);

    cluster.release(1);
    cluster.revive(2);
    cluster.wait_healthy();
    cluster.wait_identical("orders");
    history.verify(&cluster.client());

    // What it was refilled with is good to lead from.
    cluster.wait_for_topic("orders", "it to lead again", |topic| {
        topic.partitions.iter().any(|one| one.leader == Some(BrokerId(0)))
    });
    history.verify(&cluster.client());
}

#[test]
fn default_librdkafka_leaves_a_silent_leader_because_the_others_close_its_connections() {
    let cluster = Cluster::start();
    cluster.create_topic("orders", 3, 3, &[]);
    // By itself, it would wait for longer than any test does.
    let patient = ["socket.timeout.ms", "request.timeout.ms", "topic.metadata.refresh.interval.ms"];
    let client = patient.iter().fold(cluster.client(), |client, key| client.with(key, 300_000));
    let workload = Workload::start(&client, "orders");
    let leader = cluster.leader("orders", 0);
    cluster.freeze(leader);
    wait_out_of_isr(&cluster, leader);
    workload.progress();
    cluster.thaw(leader);
    workload.finish();

    cluster.wait_healthy();
    let closings = cluster.log().matches("closed connections").count();
    cluster.crash(cluster.leader("orders", 0));
    cluster.client().produce("orders", 0, ["after"]).unwrap();
    assert_eq!(cluster.log().matches("closed connections").count(), closings, "a killed leader's clients know");
}
