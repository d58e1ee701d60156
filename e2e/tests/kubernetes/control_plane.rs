//! The loss of a volume, of the operator, of its state and of the API server.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{Patch, PatchParams};
use paceline_e2e::{Workload, wait_within};
use serde_json::{Value, json};

use crate::harness::{Kube, PATIENCE, text};
use crate::nodes::{harm, signal};

fn start(kube: &Kube, topic: &str) -> Workload {
    kube.topic(topic, 3);
    Workload::builder(&kube.kafka(), topic).rate(100).start()
}

fn finish(kube: &Kube, workload: Workload, topic: &str) {
    kube.wait_healthy();
    workload.progress();
    println!("    longest wait of a write {:.0?}", workload.take_longest_wait());
    workload.finish();
    wait_within(PATIENCE, "identical replicas", || kube.cli(&["verify", topic]).result());
}

/// Shows that leaders can still change.
fn fail_over(kube: &Kube, workload: &Workload) {
    let pod = kube.get("pods/main-1");
    signal(&pod, "SIGKILL");
    let restarts = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].as_u64();
    workload.progress();
    kube.wait("pods/main-1", "to restart", |now| restarts(now) > restarts(&pod));
}

pub fn broker_whose_pod_and_claim_are_deleted_is_refilled(kube: &Kube) {
    let workload = start(kube, "refill");
    workload.advance(100);
    let (claim, pod) = ("persistentvolumeclaims/volume-0-main-1", "pods/main-1");
    let old = kube.get(claim)["spec"]["volumeName"].clone();
    kube.kubectl(&["delete", claim, pod, "--wait=false"]).ok();
    kube.wait(claim, "to be new", |claim| {
        claim["spec"]["volumeName"].is_string() && claim["spec"]["volumeName"] != old
    });
    finish(kube, workload, "refill");
}

pub fn frozen_operator_is_deposed_and_lost_state_is_rebuilt(kube: &Kube) {
    let workload = start(kube, "amnesia");
    kube.kafka().create_topic("undeclared", 1, 3, &[]).unwrap();
    kube.kafka().produce("undeclared", 0, ["known only to the cluster"]).unwrap();
    let identity = || {
        (
            kube.get("brokerclusters/main")["status"]["clusterId"].clone(),
            kube.get("topics/amnesia")["status"]["topicId"].clone(),
        )
    };
    let before = identity();

    let frozen = kube.active_operator();
    let name = text(&frozen["metadata"]["name"]);
    signal(&frozen, "SIGSTOP");
    kube.wait("leases/main-controller", "to pass on", |lease| lease["spec"]["holderIdentity"] != name);
    kube.topic("after-takeover", 1);
    signal(&frozen, "SIGCONT");
    wait_within(PATIENCE, "the old operator to stand down", || {
        let log = kube.kubectl(&["logs", name, "--tail=20"]).ok();
        if log.contains("has taken over") { Ok(()) } else { Err(log) }
    });

    kube.kubectl(&["delete", "secrets", "-l", "paceline.dev/cluster=main,paceline.dev/state"]).ok();
    kube.wait("secrets/main-state", "to be rebuilt", |secret| !secret.is_null());
    kube.topic("after-rebuild", 1);
    kube.wait_healthy();
    fail_over(kube, &workload);
    finish(kube, workload, "amnesia");
    assert_eq!(identity(), before);
    assert_eq!(kube.kafka().read_values("undeclared"), ["known only to the cluster"]);
    assert_eq!(kube.kafka().partition_count("after-takeover"), 1);
}

pub fn traffic_flows_while_the_api_server_is_down(kube: &Kube) {
    let workload = start(kube, "headless");
    let pods = kube.broker_uids();
    harm(&["api", "off"]);
    // At this rate that is longer than the Lease and a broker's session together.
    workload.advance(900);
    harm(&["api", "on"]);
    kube.topic("after-outage", 1);
    finish(kube, workload, "headless");
    assert_eq!(kube.broker_uids(), pods);
}

/// Kubernetes' own nodes need a restart after this, so it is the last scenario.
pub fn operator_goes_on_after_etcd_is_restored(kube: &Kube) {
    let workload = start(kube, "restored");
    harm(&["etcd", "save"]);
    // Watches would go on by themselves once the restored versions had passed these.
    let api = Api::<ConfigMap>::namespaced(kube.client.clone(), &kube.namespace);
    for count in 0..2000 {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {"count": count.to_string()}}}));
        kube.runtime.block_on(api.patch("kube-root-ca.crt", &PatchParams::default(), &patch)).unwrap();
    }
    kube.topic("forgotten", 1);
    kube.kafka().produce("forgotten", 0, ["kept"]).unwrap();
    harm(&["etcd", "restore"]);
    assert_eq!(kube.get("topics/forgotten"), Value::Null);
    kube.topic("after-restore", 1);
    finish(kube, workload, "restored");
    assert_eq!(kube.kafka().read_values("forgotten"), ["kept"]);
}
