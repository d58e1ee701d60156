//! Install, declare, write, read, and survive the loss of any node.

use std::collections::BTreeSet;

use paceline_e2e::{Workload, wait_within};
use serde_json::{Value, json};

use crate::harness::{Kube, PATIENCE, holds, items, path, text};
use crate::nodes::{harm, node_of};

pub fn topic_is_ready_and_the_cli_reaches_the_operator(kube: &Kube) {
    kube.kubectl(&["apply", "-f", &path("manifests/examples/topic.yaml")]).ok();
    kube.kubectl(&["wait", "--for=condition=Ready", "topic/orders", "--timeout=50s"]).ok();
    let table = kube.kubectl(&["get", "topics"]).ok();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row[..6], ["orders", "main", "6", "3", "True", "Healthy"], "{table}");

    kube.kafka().produce("orders", 0, ["one", "two"]).unwrap();
    assert_eq!(kube.kafka().read_values("orders"), ["one", "two"]);

    kube.cli(&["status"]).ok();
    kube.cli(&["verify", "orders"]).ok();
    assert!(kube.cli(&["topics", "orders", "-o", "json"]).ok().contains("\"highWatermark\": 2"));
    assert!(kube.cli(&["export"]).ok().contains("name: orders"));
    let file = path("manifests/examples/topic-compacted.yaml");
    kube.cli(&["apply", "-f", &file, "--wait", "--timeout", "50"]).ok();
    assert!(holds(&kube.get("topics/customer-profiles"), "Ready"));
    kube.cli(&["delete", "-f", &file]).ok();
    assert_eq!(kube.get("topics/customer-profiles"), Value::Null);
}

pub fn pod_writes_and_reads_a_topic_that_spans_three_zones(kube: &Kube) {
    kube.topic("zoned", 6);
    let cluster = kube.wait_healthy();
    assert!(
        holds(&cluster, "Balanced") && holds(&cluster, "RacksKnown") && holds(&cluster, "SurvivesRackLoss"),
        "{cluster}"
    );
    let zone = |broker: &i32| {
        let node = kube.get(&format!("pods/main-{broker}"))["spec"]["nodeName"].clone();
        text(&kube.get(&format!("nodes/{}", text(&node)))["metadata"]["labels"]["topology.kubernetes.io/zone"])
            .to_owned()
    };
    for partition in kube.kafka().partitions("zoned").unwrap() {
        assert_eq!(partition.replicas.iter().map(zone).collect::<BTreeSet<_>>().len(), 3, "{partition:?}");
    }

    let script =
        "seq 100 | kcat -b main-bootstrap:9092 -P -t zoned && kcat -b main-bootstrap:9092 -C -t zoned -e -q | wc -l";
    let security = json!({
        "runAsNonRoot": true, "runAsUser": 1000, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let container =
        json!({"name": "kcat", "image": kube.image, "command": ["sh", "-c", script], "securityContext": security});
    let spec = json!({"restartPolicy": "Never", "containers": [container]});
    kube.apply(&[json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "kcat"}, "spec": spec})]).ok();
    kube.wait("pods/kcat", "to end", |pod| matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed"));
    assert_eq!(kube.kubectl(&["logs", "kcat"]).ok().trim(), "100");
    kube.kubectl(&["delete", "pod", "kcat"]).ok();

    kube.kubectl(&["label", "node", "n1", "topology.kubernetes.io/zone-"]).ok();
    kube.wait("brokerclusters/main", "to miss the label", |cluster| {
        holds(cluster, "Ready") && !holds(cluster, "RacksKnown")
    });
    kube.kubectl(&["label", "node", "n1", "topology.kubernetes.io/zone=a"]).ok();
    kube.wait("brokerclusters/main", "to find the label", |cluster| holds(cluster, "RacksKnown"));
    kube.wait_healthy();
}

/// Until a node's kubelet is back, its pods still read as ready.
pub fn wait_for_restarts(kube: &Kube, before: &[Value], node: &str) {
    for pod in before.iter().filter(|pod| node_of(pod) == node) {
        let container = |pod: &Value| pod["status"]["containerStatuses"][0].clone();
        kube.wait(&format!("pods/{}", text(&pod["metadata"]["name"])), "to restart", |now| {
            container(now)["containerID"] != container(pod)["containerID"]
        });
    }
}

/// Returns once the node is back and all is in sync.
pub fn cut_power(kube: &Kube, workload: &Workload, node: &str) {
    let with_operator = node_of(&kube.active_operator()) == node;
    let before = kube.list("pods", "app.kubernetes.io/name=paceline");
    workload.take_longest_wait();
    harm(&["off", node]);
    kube.wait("brokerclusters/main", "to notice", |cluster| {
        items(&cluster["status"]["brokers"])
            .iter()
            .any(|broker| broker["node"] == format!("n{node}") && broker["state"] == "Fenced")
    });
    workload.progress();
    harm(&["on", node]);
    wait_for_restarts(kube, &before, node);
    kube.wait_healthy();
    workload.progress();
    let role = if with_operator { "with" } else { "without" };
    println!(
        "    node n{node}, {role} the active operator: longest wait of a write {:.1?}",
        workload.take_longest_wait()
    );
}

pub fn every_node_loses_power_in_turn(kube: &Kube) {
    kube.topic("power", 6);
    let workload = Workload::builder(&kube.kafka(), "power").rate(100).start();
    let mut nodes = ["1", "2", "3"];
    let first = node_of(&kube.active_operator()).to_owned();
    nodes.sort_by_key(|node| **node != first);
    for node in nodes {
        cut_power(kube, &workload, node);
    }
    workload.finish();
    wait_within(PATIENCE, "identical replicas", || kube.cli(&["verify", "power"]).result());
}
