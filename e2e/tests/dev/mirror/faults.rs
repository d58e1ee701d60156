//! Faults on either side, and a source that is lost.

use std::time::Instant;

use paceline_e2e::{Cluster, Process, Workload};
use serde_json::json;

use super::*;

#[test]
fn faults_on_either_side_cost_only_time() {
    let (old, cluster) = (Cluster::start(), Cluster::builder().brokers(4).start());
    old.create_topic("orders", 3, 3, &[]);
    let workload = Workload::start(&old.client(), "orders");
    declare(&cluster, &old.bootstrap(), json!({"topics": ["orders"]}));
    let catches_up = || {
        workload.advance(50);
        wait_for("the copy to catch up", || cluster.cli(&["verify", "--source"]).result());
    };
    wait_until_ready(&cluster);
    for side in [&old, &cluster] {
        let leader = side.leader("orders", 0);
        side.crash(leader);
        catches_up();
        side.revive(leader);
        let leader = side.leader("orders", 1);
        side.freeze(leader);
        catches_up();
        side.thaw(leader);
        side.wait_healthy();
    }
    cluster.kill(Process::Controller);
    catches_up();
    let moves = "{kind: Reassignment, metadata: {name: away}, spec: {partitions: [{topic: orders, partition: 0, replicas: [3, 2]}]}}";
    cluster.apply(moves).ok();
    cluster.cli(&["reassignments", "away", "--wait"]).ok();
    for broker in cluster.brokers() {
        cluster.terminate(broker);
        cluster.revive(broker);
        cluster.wait_healthy();
    }
    catches_up();

    declare(&cluster, &old.bootstrap(), json!({"topics": ["orders"], "promote": ["orders"]}));
    wait_for_status(&cluster, "the promotion to wait", |status| status["phase"] == "Promoting");
    let history = workload.stop();
    wait_until_ready(&cluster);
    history.verify(&cluster.client());
    assert_eq!(cluster.client().read_all("orders"), old.client().read_all("orders"));
    cluster.wait_identical("orders");
}

#[test]
fn source_that_loses_records_fails_the_topic_and_nothing_is_spliced() {
    let (old, cluster) = (Cluster::builder().brokers(2).start(), Cluster::builder().brokers(1).start());
    old.create_topic("orders", 1, 2, &[("min.insync.replicas", "1"), ("unclean.leader.election.enable", "true")]);
    declare(&cluster, &old.bootstrap(), json!({"topics": ["orders"]}));
    old.client().produce("orders", 0, ["a"]).unwrap();
    let leader = old.leader("orders", 0);
    old.crash(1 - leader);
    old.client().produce("orders", 0, ["b", "c"]).unwrap();
    wait_for_same_records(&cluster, &old.address(leader), "orders");

    // The copy sees the source only once that is past its end again.
    cluster.freeze(0);
    old.crash(leader);
    old.revive(1 - leader);
    old.client().produce("orders", 0, ["x", "y", "z"]).unwrap();
    cluster.thaw(0);
    assert_eq!(wait_to_say(&cluster, "has lost records")["topics"][0]["name"], "orders");
    wait_for_status(&cluster, "the failure", |status| status["phase"] == "Failed");
    assert_eq!(cluster.client().read_values("orders"), ["a", "b", "c"]);
    cluster.cli(&["verify", "--source"]).fails_with(&["disagree on"]);
}

#[test]
fn force_promotes_without_the_source_and_says_what_is_missing() {
    let (mut old, cluster) = (Cluster::builder().brokers(1).start(), Cluster::start());
    old.create_topic("orders", 1, 1, &[]);
    old.client().with("batch.num.messages", 10).produce("orders", 0, vec![vec![b'x'; 1000]; 5000]).unwrap();
    commit(&old.client(), "readers", "orders", 5000);
    declare(&cluster, &old.bootstrap(), json!({"topics": ["orders"], "throttle": "20Ki"}));
    wait_for_status(&cluster, "an estimate", |status| status["secondsLeft"].as_u64() > Some(10));
    old.stop();
    wait_to_say(&cluster, "cannot connect");

    let began = Instant::now();
    declare(&cluster, &old.bootstrap(), json!({"topics": ["orders"], "promote": ["orders"], "force": true}));
    wait_until_ready(&cluster);
    println!("promoted in {:?}", began.elapsed());
    let copied = cluster.client().read_all("orders").len() as i64;
    let status = wait_to_say(&cluster, "promoted by force");
    assert!(copied < 5000 && status["topics"][0]["lag"] == 5000 - copied, "{copied} {status}");
    assert_eq!(committed(&cluster.client(), "readers", "orders").unwrap().0, copied);
    assert_eq!(cluster.client().produce("orders", 0, ["new"]).unwrap(), [copied]);
}

#[test]
fn promotion_waits_for_a_group_whose_coordinator_is_offline() {
    let old = Cluster::builder().brokers(2).set("offsets.topic.replication.factor", 1).start();
    let cluster = Cluster::builder().brokers(1).start();
    old.create_topic("orders", 1, 2, &[("min.insync.replicas", "1")]);
    old.client().produce("orders", 0, ["a", "b"]).unwrap();
    commit(&old.client(), "readers", "orders", 1);
    let spec = json!({"topics": ["orders"]});
    declare(&cluster, &old.bootstrap(), spec.clone());
    paceline_e2e::wait_until("the offset", || committed(&cluster.client(), "readers", "orders").is_some());
    cluster.delete(&resource(&old.bootstrap(), spec)).ok();

    commit(&old.client(), "readers", "orders", 2);
    let coordinator = crate::groups::coordinator(&old, crate::groups::GROUP, "readers");
    old.crash(coordinator);
    declare(&cluster, &old.bootstrap(), json!({"topics": ["orders"], "promote": ["orders"]}));
    assert_eq!(wait_to_say(&cluster, "COORDINATOR_NOT_AVAILABLE")["phase"], "Promoting");
    old.revive(coordinator);
    wait_until_ready(&cluster);
    assert_eq!(committed(&cluster.client(), "readers", "orders").unwrap().0, 2);
}

#[test]
fn mirror_of_another_name_carries_on_at_another_rate_and_can_force() {
    let (old, cluster) = (Cluster::builder().brokers(1).start(), Cluster::builder().brokers(1).start());
    for name in ["first", "second"] {
        old.create_topic(name, 1, 1, &[]);
        old.client().produce(name, 0, vec![vec![b'x'; 500_000]; 3]).unwrap();
    }
    let earlier = |spec| resource(&old.bootstrap(), spec).replace(r#""name":"old""#, r#""name":"earlier""#);
    cluster.apply(&earlier(json!({"topics": ["*"], "throttle": "1Ki"}))).ok();
    paceline_e2e::wait_until("a fetch", || {
        paceline_e2e::metric(&cluster.metrics(0), "paceline_broker_mirrored_bytes_total", &[]) > Some(0.0)
    });
    let unthrottled = earlier(json!({"topics": ["*"], "promote": ["first"]}));
    cluster.apply(&unthrottled).ok();
    cluster.cli(&["mirrors", "earlier", "--wait", "--timeout", "60"]).ok();
    cluster.delete(&unthrottled).ok();

    declare(&cluster, &old.bootstrap(), json!({"topics": ["*"]}));
    wait_until_ready(&cluster);
    assert_eq!(topic(&status(&cluster), "first")["phase"], "Promoted");
    cluster.delete(&resource(&old.bootstrap(), json!({"topics": ["*"]}))).ok();
    old.freeze(0);
    cluster.apply(&earlier(json!({"topics": ["*"], "promote": ["*"], "force": true}))).ok();
    assert_eq!(cluster.client().produce("second", 0, ["new"]).unwrap(), [3]);
    old.thaw(0);
}
