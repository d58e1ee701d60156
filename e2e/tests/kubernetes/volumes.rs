//! Brokers that get new volumes, and claims that grow by themselves.

use std::collections::BTreeSet;

use paceline_e2e::{Client, Workload, wait_within};
use serde_json::{Value, json};

use crate::harness::{Kube, PATIENCE, holds, resource, says, text, warns};
use crate::nodes::{harm, node_of};
use crate::rolls::Load;

fn claim(broker: i32) -> String {
    format!("persistentvolumeclaims/volume-0-main-{broker}")
}

/// The UIDs of the claims, once all are bound with this class and size and the cluster is healthy.
fn wait_for_claims(kube: &Kube, class: &str, size: &str) -> Vec<Value> {
    let fits = |claim: &Value| {
        (claim["spec"]["storageClassName"] == class && claim["spec"]["resources"]["requests"]["storage"] == size)
            && claim["status"]["phase"] == "Bound"
    };
    let uids = (0..3).rev().map(|broker| kube.wait(&claim(broker), class, fits)["metadata"]["uid"].take()).collect();
    kube.wait_healthy();
    uids
}

pub fn class_and_size_change_one_broker_at_a_time(kube: &Kube) {
    let load = Load::start(kube, "volumes");
    let set = |storage: Value| kube.patch("brokerclusters/main", json!({"storage": storage})).ok();
    kube.follow_manual("Grow the volumes", &[]).0.ok();
    kube.wait(&claim(2), "to grow", |claim| claim["spec"]["resources"]["requests"]["storage"] == "20Gi");

    // Its only replica holds everything up, until it is gone.
    let single = json!({"partitions": 3, "replicationFactor": 1, "deletionPolicy": "Delete"});
    kube.apply(&[resource("Topic", "single", single)]).ok();
    kube.wait_ready("topics/single");
    let pods = kube.broker_uids();
    set(json!({"className": "misspelt"}));
    kube.wait("brokerclusters/main", "to stall", |cluster| {
        says(cluster, "Stalled", "topic single can spare no replica")
    });
    assert_eq!(kube.broker_uids(), pods);
    kube.kubectl(&["delete", "topic", "single"]).ok();

    kube.wait(&claim(2), "to ask for that class", |claim| claim["spec"]["storageClassName"] == "misspelt");
    kube.wait("brokerclusters/main", "to name it", |cluster| {
        cluster["status"]["conditions"].to_string().contains("main-2")
            || text(&cluster["status"]["roll"]).contains("broker 2")
    });
    load.report("a class that does not exist");
    assert_eq!(kube.broker_uids()[..2], pods[..2]);
    kube.follow_manual("Change the storage class, or shrink the volumes", &[]).0.ok();
    let fast = wait_for_claims(kube, "fast", "20Gi");
    load.report("another class");

    set(json!({"className": null, "size": "10Gi"}));
    assert!(wait_for_claims(kube, "standard", "10Gi").iter().all(|uid| !fast.contains(uid)));
    assert_eq!(load.finish("a smaller size")[..2], [2, 2]);
    wait_within(PATIENCE, "identical replicas", || kube.cli(&["verify"]).result());
}

pub fn broker_of_a_dead_node_is_replaced_unless_it_holds_the_only_copy(kube: &Kube) {
    let single = json!({"partitions": 3, "replicationFactor": 1, "deletionPolicy": "Delete"});
    kube.apply(&[resource("Topic", "precious", single)]).ok();
    kube.wait_ready("topics/precious");
    kube.topic("replaced", 3);
    let workload = Workload::builder(&kube.kafka(), "replaced").rate(100).start();
    let node = |broker: i32| node_of(&kube.get(&format!("pods/main-{broker}"))).to_owned();
    let broker = (0..3).find(|broker| node(*broker) != node_of(&kube.active_operator())).unwrap();
    let (dead, id) = (node(broker), broker.to_string());
    let replace = || kube.follow_manual("Replace a broker's volumes", &[("replace 2", &format!("replace {id}"))]).0;

    harm(&["off", &dead]);
    kube.wait("brokerclusters/main", "to miss it", |cluster| cluster["status"]["offlinePartitions"] == 1);
    replace().fails_with(&["only complete copy of precious-"]);
    kube.kubectl(&["delete", "topic", "precious"]).ok();
    wait_within(PATIENCE, "the dead node to be named", || {
        let status = kube.cli(&["status"]);
        if status.stdout.contains(&format!("node n{dead} of broker {id} is down")) { Ok(()) } else { Err(status) }
    });
    replace().ok();
    assert_ne!(node(broker), dead);
    workload.progress();

    // A running broker is replaced after a handoff. Its pod then goes to the node that has none.
    harm(&["on", &dead]);
    kube.wait(&format!("nodes/n{dead}"), "to be back", |node| node["spec"]["taints"].is_null());
    kube.wait_healthy();
    replace().ok();
    kube.wait_healthy();
    assert_eq!(BTreeSet::from([0, 1, 2].map(node)).len(), 3);
    workload.finish();
    wait_within(PATIENCE, "identical replicas", || kube.cli(&["verify", "replaced"]).result());
}

pub fn claim_grows_before_it_fills_and_a_refused_growth_is_taken_back(kube: &Kube) {
    let (object, claim) = ("brokerclusters/small", "persistentvolumeclaims/volume-0-small-0");
    let spec = json!({"replicas": 1, "storage": {"size": "32Mi", "className": "small"}, "config": {"log.reserved.bytes": 1 << 20}});
    kube.apply(&[resource("BrokerCluster", "small", spec), resource("Topic", "filler", json!({"cluster": "small"}))])
        .ok();
    kube.wait_ready("topics/filler");
    let client = Client::new(text(&kube.wait_ready(object)["status"]["bootstrap"]));
    let allow_expansion = |allowed: bool| {
        kube.kubectl(&["patch", "storageclass/small", "-p", &json!({"allowVolumeExpansion": allowed}).to_string()]).ok()
    };

    allow_expansion(false);
    kube.patch(object, json!({"storage": {"size": "64Mi"}})).ok();
    kube.wait(object, "to stall", |cluster| says(cluster, "Stalled", "volume-0-small-0 cannot grow to 64Mi"));
    kube.patch(object, json!({"storage": {"size": "32Mi"}})).ok();
    kube.wait_ready(object);
    kube.follow_manual("Let the volumes grow by themselves", &[(" main ", " small "), ("1Ti", "40Mi")]).0.ok();
    allow_expansion(true);

    client.produce("filler", 0, vec![vec![b'x'; 500_000]; 40]).unwrap();
    assert_eq!(kube.get(claim)["spec"]["resources"]["requests"]["storage"], "32Mi");
    client.produce("filler", 0, vec![vec![b'x'; 500_000]; 16]).unwrap();
    kube.wait(claim, "to grow", |claim| claim["spec"]["resources"]["requests"]["storage"] == "40Mi");
    kube.wait(object, "to say so", |cluster| warns(cluster, "has yet to grow") && holds(cluster, "Ready"));

    kube.kubectl(&["delete", object]).ok();
    let topic = kube.wait("topics/filler", "to miss its cluster", |topic| !holds(topic, "Ready"));
    assert!(!holds(&topic, "Healthy") && topic["status"]["summary"] != "Healthy", "{topic}");
    kube.kubectl(&["delete", "topics/filler"]).ok();
}
