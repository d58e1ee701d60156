//! What `Topic` resources can and cannot do.

use paceline_e2e::{wait_for, wait_until};
use serde_json::json;

use crate::harness::{Kube, resource, says, warns};

pub fn impossible_changes_are_refused_at_apply(kube: &Kube) {
    kube.topic("fixed", 3);
    let explicit = json!([{"topic": "fixed", "partition": 0, "replicas": [0, 1, 2]}]);
    let weak = json!([{"name": "weak", "port": 9093, "authentication": "Plain"}]);
    for (kind, spec, words) in [
        ("Topic", json!({"topicName": "a/b"}), "spec.topicName"),
        ("Topic", json!({"topicName": ".."}), "cannot be named"),
        ("Topic", json!({"partitions": 0}), "spec.partitions"),
        ("Topic", json!({"replicationFactor": -1}), "spec.replicationFactor"),
        ("Reassignment", json!({"partitions": explicit, "rebalance": {}}), "either partitions or rebalance"),
        ("Reassignment", json!({"rebalance": {}, "throttle": "10MB"}), "spec.throttle"),
        ("BrokerUser", json!({"acls": [{"resource": "Topic", "operations": ["Read"]}]}), "needs a name"),
        ("BrokerCluster", json!({"listeners": weak}), "need tls"),
    ] {
        kube.apply(&[resource(kind, "bad", spec)]).fails_with(&[words]);
    }
    for (object, spec, words) in [
        ("topics/fixed", json!({"partitions": 2}), "can only grow"),
        ("topics/fixed", json!({"topicName": "other"}), "name cannot change"),
        ("topics/fixed", json!({"cluster": "other"}), "bound to its cluster"),
        ("brokerclusters/main", json!({"storage": {"volumes": 2}}), "cannot change"),
    ] {
        kube.patch(object, spec).fails_with(&[words]);
    }
    kube.patch("topics/fixed", json!({"topicName": "fixed"})).ok();
}

pub fn other_mistakes_become_conditions_and_harm_nothing(kube: &Kube) {
    kube.topic("steady", 2);
    let cases = [
        ("too-wide", json!({"replicationFactor": 4}), "Stalled", "4"),
        ("too-strict", json!({"replicationFactor": 2, "config": {"min.insync.replicas": 3}}), "Stalled", "min.insync"),
        ("misspelt", json!({"config": {"retention.mss": 1}}), "Stalled", "retention.mss"),
        ("twin", json!({"topicName": "steady", "partitions": 5}), "Stalled", "steady"),
        ("stray", json!({"cluster": "nowhere"}), "Reconciling", "nowhere"),
    ];
    kube.apply(&cases.clone().map(|(name, spec, ..)| resource("Topic", name, spec))).ok();
    for (name, _, kind, words) in &cases {
        kube.wait(&format!("topics/{name}"), "to name the cause", |topic| says(topic, kind, words));
        assert!(kube.kafka().partitions(name).is_err());
    }
    kube.kubectl(&[&["delete", "topics"], &cases.map(|(name, ..)| name)[..]].concat()).ok();

    kube.patch("topics/steady", json!({"partitions": 4, "config": {"no.such.key": 1}})).ok();
    kube.wait("topics/steady", "to name the key", |topic| says(topic, "Stalled", "no.such.key"));
    assert_eq!(kube.kafka().partition_count("steady"), 2);
    kube.patch("topics/steady", json!({"config": null})).ok();
    assert_eq!(kube.wait_ready("topics/steady")["status"]["partitions"], 4);

    let pods = kube.broker_uids();
    kube.patch("brokerclusters/main", json!({"config": {"replica.lag.time.max": 1}})).ok();
    kube.wait("brokerclusters/main", "to name the key", |cluster| says(cluster, "Stalled", "replica.lag.time.max.ms"));
    let status = kube.cli(&["status"]);
    assert!(status.code == Some(1) && status.stdout.starts_with("Stalled"), "{status:?}");
    assert!(status.stdout.contains("replica.lag.time.max.ms"), "{status:?}");
    kube.patch(
        "brokerclusters/main",
        json!({"config": {"replica.lag.time.max": null, "replica.lag.time.max.ms": 20000}}),
    )
    .ok();
    kube.wait_healthy();
    assert_eq!(kube.broker_uids(), pods);
}

pub fn topic_grows_and_its_deletion_policy_holds(kube: &Kube) {
    let kafka = kube.kafka();
    let kept = resource("Topic", "kept", json!({"topicName": "Kept_v2", "partitions": 1}));
    kube.apply(&[kept.clone(), resource("Topic", "doomed", json!({"deletionPolicy": "Delete"}))]).ok();
    let id = kube.wait_ready("topics/kept")["status"]["topicId"].clone();
    kube.wait_ready("topics/doomed");
    kafka.produce("Kept_v2", 0, ["precious"]).unwrap();

    kube.patch("topics/kept", json!({"partitions": 3, "replicationFactor": 2, "config": {"max.message.bytes": 1000}}))
        .ok();
    let status = kube.wait_ready("topics/kept")["status"].clone();
    assert_eq!((&status["partitions"], &status["replicationFactor"]), (&json!(3), &json!(2)));
    wait_until("two replicas", || kafka.partitions("Kept_v2").unwrap().iter().all(|one| one.replicas.len() == 2));
    kube.wait("topics/kept", "to warn", |topic| warns(topic, "drain"));
    kube.wait("brokerclusters/main", "to warn", |cluster| warns(cluster, "stops writes to topic Kept_v2"));
    assert!(kafka.produce("Kept_v2", 1, [vec![b'x'; 5000]]).is_err());

    kube.kubectl(&["delete", "topics", "kept", "doomed"]).ok();
    wait_for("the topic to go", || kafka.partitions("doomed").err().ok_or("it is there"));
    assert_eq!(kafka.read_values("Kept_v2"), ["precious"]);
    kube.apply(&[resource("Topic", "kept", json!({"topicName": "Kept_v2", "replicationFactor": 3}))]).ok();
    assert_eq!(kube.wait_ready("topics/kept")["status"]["topicId"], id);
    kube.wait_healthy();
}
