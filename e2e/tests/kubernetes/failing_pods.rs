//! Pods that fail, with and without their brokers.

use paceline_e2e::{Workload, wait_within};
use serde_json::{Value, json};

use crate::harness::{BROKER_PODS, Kube, PATIENCE, condition, holds, items, text};
use crate::nodes::PodWatch;
use crate::rolls::{evict, wait_rolled};

fn set_template(kube: &Kube, template: Value) {
    let patch = json!([{"op": "add", "path": "/spec/podTemplate", "value": template}]).to_string();
    kube.kubectl(&["patch", "brokerclusters/main", "--type=json", "--patch", &patch]).ok();
}

fn wait_stalled(kube: &Kube, words: &str) {
    kube.wait("brokerclusters/main", words, |cluster| {
        holds(cluster, "Stalled") && text(&condition(cluster, "Stalled")["message"]).contains(words)
    });
}

/// Waits until `container` has ended again after a restart, in every pod.
fn wait_crashing(kube: &Kube, container: &str) {
    wait_within(PATIENCE, "every pod to crash", || {
        let pods = kube.list("pods", BROKER_PODS);
        let crashing = pods.iter().flat_map(|pod| items(&pod["status"]["containerStatuses"])).filter(|status| {
            status["name"] == container && status["restartCount"] != 0 && status["state"]["running"].is_null()
        });
        if crashing.count() == 3 { Ok(()) } else { Err(pods.len()) }
    });
}

fn shell_in_every_pod(kube: &Kube, container: &str, script: &str) {
    for pod in ["main-0", "main-1", "main-2"] {
        kube.kubectl(&["exec", pod, "-c", container, "--", "sh", "-c", script]).ok();
    }
}

/// Both containers work until a file appears in the pod's scratch volume, which goes with the pod.
fn breakable(kube: &Kube) -> Value {
    let mounts = json!([{"name": "scratch", "mountPath": "/scratch"}]);
    let sidecar = json!({
        "name": "sidecar",
        "image": kube.image,
        "command": ["sh", "-c", "trap exit TERM; until [ -e /scratch/sidecar ]; do sleep 1; done; exit 3"],
        "readinessProbe": {"exec": {"command": ["test", "!", "-e", "/scratch/sidecar"]}, "periodSeconds": 2},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": mounts,
    });
    let start = r#"[ -e /scratch/broker ] && exit 4; exec paceline "$@""#;
    let broker = json!({"name": "broker", "command": ["sh", "-c", start, "sh"], "volumeMounts": mounts});
    json!({"spec": {"containers": [broker, sidecar], "volumes": [{"name": "scratch", "emptyDir": {}}]}})
}

pub fn failing_sidecars_stop_no_broker_and_crashing_brokers_are_mended(kube: &Kube) {
    let before = kube.broker_uids();
    set_template(kube, breakable(kube));
    wait_rolled(kube, &before);
    kube.topic("sidecar", 3);
    let (workload, before) = (Workload::builder(&kube.kafka(), "sidecar").rate(100).start(), kube.broker_uids());

    shell_in_every_pod(kube, "broker", "touch /scratch/sidecar");
    wait_crashing(kube, "sidecar");
    wait_stalled(kube, "container sidecar");
    for pod in ["main-0", "main-1", "main-2"] {
        evict(kube, pod).unwrap_err().fails_with(&["TooManyRequests"]);
    }
    wait_within(PATIENCE, "a new client to find the brokers", || kube.kafka().partitions("sidecar"));

    // The next operator meets the new template before its controller is active.
    let pods = PodWatch::of_container(kube, "broker");
    kube.restart_operators(|| {
        let annotation = json!({"template": {"metadata": {"annotations": {"restarted": "once"}}}});
        kube.patch("statefulsets/main", annotation).ok();
    });
    wait_rolled(kube, &before);
    assert_eq!(pods.finish(), [1, 1, 1]);
    workload.finish();

    let before = kube.broker_uids();
    shell_in_every_pod(kube, "broker", "touch /scratch/broker; (sleep 1; kill 1) >/dev/null 2>&1 &");
    wait_crashing(kube, "broker");
    kube.restart_operators(|| {});
    set_template(kube, json!({}));
    wait_rolled(kube, &before);
}
