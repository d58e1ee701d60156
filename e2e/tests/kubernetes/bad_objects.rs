//! Resources that do not parse and namespaces that cannot be watched. Each may cost only itself.

use paceline_e2e::wait_within;
use serde_json::{Value, json};

use crate::harness::{Kube, PATIENCE, condition, holds, resource, text};

fn wait_unreadable(kube: &Kube, object: &str, words: &str) -> Value {
    kube.wait(object, "to be called unreadable", |found| {
        let stalled = condition(found, "Stalled");
        holds(found, "Stalled") && stalled["reason"] == "Unreadable" && text(&stalled["message"]).contains(words)
    })
}

fn wait_event(kube: &Kube, kind: &str, reason: &str, words: &str) {
    wait_within(PATIENCE, &format!("an event {reason} on a {kind}"), || {
        let mut events = kube.list("events", "");
        events.retain(|event| event["involvedObject"]["kind"] == kind && event["reason"] == reason);
        if events.iter().any(|event| text(&event["message"]).contains(words)) { Ok(()) } else { Err(events) }
    });
}

/// The harness cannot read an object with this in it either, so kubectl has to.
fn nested() -> Value {
    (0..200).fold(json!(1), |inner, _| json!([inner]))
}

fn wait_reason(kube: &Kube, object: &str, reason: &str) {
    let condition = format!(r#"--for=jsonpath={{.status.conditions[?(@.type=="Ready")].reason}}={reason}"#);
    wait_within(PATIENCE, reason, || kube.kubectl(&["wait", object, &condition, "--timeout=10s"]).result());
}

pub fn unreadable_resources_cost_only_themselves(kube: &Kube) {
    let spec = json!({"cluster": "main", "partitions": 1, "replicationFactor": 2, "deletionPolicy": "Delete"});
    kube.apply(&[resource("Topic", "garbled", spec)]).ok();
    kube.wait_ready("topics/garbled");
    let noise = |_| std::iter::repeat_with(|| fastrand::u8(..)).take(50_000).collect::<Vec<_>>();
    kube.kafka().with("batch.num.messages", 1).produce("garbled", 0, (0..60).map(noise)).unwrap();
    let replicas = || wait_within(PATIENCE, "the topic", || kube.kafka().partitions("garbled")).remove(0).replicas;
    let original = replicas();
    let target = [original[0], (0..3).find(|broker| !original.contains(broker)).unwrap()];
    let plan = |replicas: Value| json!([{"topic": "garbled", "partition": 0, "replicas": replicas}]);
    kube.apply(&[resource("Reassignment", "slow", json!({"partitions": plan(json!(target)), "throttle": "1Ki"}))]).ok();
    kube.wait("reassignments/slow", "to run", |found| found["status"]["phase"] == "Running");

    let set_percent = |percent: i64| {
        let patch = json!({"status": {"percent": percent}}).to_string();
        kube.kubectl(&["patch", "reassignments/slow", "--subresource=status", "--type=merge", "--patch", &patch]).ok();
    };
    set_percent(3_000_000_000);
    kube.apply(&[resource("Reassignment", "huge", json!({"partitions": plan(json!([3_000_000_000_u32]))}))]).ok();
    kube.patch("topics/garbled", json!({"config": {"retention.ms": nested()}})).ok();
    kube.patch("brokerclusters/main", json!({"demoted": [3_000_000_000_u32]})).fails_with(&["spec.demoted"]);
    wait_unreadable(kube, "reassignments/huge", "spec.partitions[0].replicas[0]");
    wait_event(kube, "Reassignment", "Unreadable", "3000000000");
    wait_reason(kube, "topics/garbled", "Unreadable");

    kube.restart_operators(|| {});
    kube.topic("after-restart", 1);
    assert_eq!(wait_unreadable(kube, "reassignments/slow", "status.percent")["status"]["phase"], "Running");
    assert!(kube.cli(&["reassignments", "slow"]).ok().contains("Running"));

    // A running operator goes on controlling a cluster whose resource has become unreadable.
    kube.wait_healthy();
    kube.patch("brokerclusters/main", json!({"config": {"num.partitions": nested()}})).ok();
    wait_reason(kube, "brokerclusters/main", "Unreadable");
    kube.topic("after-damage", 1);
    kube.patch("brokerclusters/main", json!({"config": {"num.partitions": null}})).ok();
    wait_reason(kube, "brokerclusters/main", "Serving");

    set_percent(0);
    kube.patch("reassignments/slow", json!({"throttle": "100Mi"})).ok();
    assert_eq!(kube.wait_ready("reassignments/slow")["status"]["phase"], "Completed");
    kube.patch("reassignments/huge", json!({"partitions": plan(json!(original))})).ok();
    assert_eq!(kube.wait_ready("reassignments/huge")["status"]["phase"], "Completed");

    kube.kubectl(&["delete", "topics/garbled", "reassignments/slow", "reassignments/huge"]).ok();
    wait_event(kube, "BrokerCluster", "TopicKept", "garbled");
    assert_eq!(replicas(), original);
    kube.wait_healthy();
}

pub fn namespace_that_is_gone_or_forbidden_holds_up_no_other(kube: &Kube) {
    let gone = format!("{}-gone", kube.namespace);
    let edit_arguments = |mut patch: Value| {
        patch["path"] = json!(format!("/spec/template/spec/containers/0/args{}", text(&patch["path"])));
        let name = text(&kube.list("deployments", "")[0]["metadata"]["name"]).to_owned();
        kube.kubectl(&["patch", "deployment", &name, "--type=json", "--patch", &json!([patch]).to_string()]).ok();
        kube.kubectl(&["rollout", "status", "deployment", &name, "--timeout=55s"]).ok();
    };
    let original = kube.list("deployments", "")[0]["spec"]["template"]["spec"]["containers"][0]["args"].clone();
    let watch = format!("--watch-namespace={gone},{}", kube.namespace);
    edit_arguments(json!({"op": "add", "path": "/-", "value": watch}));
    kube.wait_healthy();
    kube.topic("beside-the-gone", 1);
    wait_event(kube, "Pod", "WatchFailed", &gone);
    edit_arguments(json!({"op": "replace", "path": "", "value": original}));
    kube.wait_healthy();
}
