//! A cluster with two brokers in each rack, in a namespace of its own.

use std::collections::{BTreeMap, BTreeSet};

use paceline_e2e::{Acks, Workload, wait_within};
use serde_json::{Value, json};

use crate::harness::{Kube, PATIENCE, holds, items, says, text};
use crate::nodes::{PodWatch, node_of};
use crate::rolls::{evict, wait_rolled};

/// A policy of the kind that Gatekeeper's and Kyverno's libraries have.
fn forbid_closed_budgets(kube: &Kube) -> [Value; 2] {
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "budgets"}, "spec": spec});
    let rule = json!({"apiGroups": ["policy"], "apiVersions": ["v1"], "operations": ["*"], "resources": ["poddisruptionbudgets"]});
    let validation = json!({"expression": "object == null || object.spec.maxUnavailable != 0"});
    let here = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": kube.namespace}}});
    [
        object(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}),
        ),
        object(
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": "budgets", "validationActions": ["Deny"], "matchResources": here}),
        ),
    ]
}

fn holders(kube: &Kube, topic: &str) -> BTreeSet<i32> {
    kube.kafka().partitions(topic).unwrap_or_default().into_iter().flat_map(|partition| partition.replicas).collect()
}

pub fn racks_restart_together_and_a_broker_is_evacuated(kube: &Kube) {
    let kube = &kube.beside("racks");
    kube.helm("install", json!({"cluster": {"replicas": 6, "rackSpread": "Required"}})).ok();
    kube.wait_healthy();
    let pods = kube.list("pods", "paceline.dev/cluster=main");
    assert_eq!(pods[0]["spec"]["topologySpreadConstraints"][0]["whenUnsatisfiable"], "DoNotSchedule");
    let mut racks = BTreeMap::<_, BTreeSet<_>>::new();
    for pod in &pods {
        racks.entry(node_of(pod)).or_default().insert(text(&pod["metadata"]["name"]).to_owned());
    }
    assert!(racks.values().all(|rack| rack.len() == 2), "{racks:?}");

    kube.topic("racked", 12);
    kube.topic("quick", 6);
    let start = |topic, acks| Workload::builder(&kube.kafka(), topic).acks(acks).rate(50).start();
    let workloads = [start("racked", Acks::All), start("quick", Acks::One)];
    let (before, watch) = (kube.broker_uids(), PodWatch::start(kube));
    kube.apply(&forbid_closed_budgets(kube)).ok();
    wait_within(PATIENCE, "the policy to apply", || {
        let close = ["patch", "pdb/main", "--dry-run=server", "-p", r#"{"spec": {"maxUnavailable": 0}}"#];
        kube.kubectl(&close).result().err().ok_or("it is allowed")
    });
    wait_within(PATIENCE, "an eviction to be allowed", || evict(kube, "main-2"));
    kube.follow_manual("Restart a rack at a time", &[(": 60", ": 6")]).0.ok();
    kube.wait("brokerclusters/main", "to stall", |cluster| says(cluster, "Stalled", "exempt it from the policy"));
    assert_eq!(kube.broker_uids(), before);
    kube.kubectl(&["delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", "budgets"]).ok();

    let pauses = |cluster: &Value| text(&cluster["status"]["roll"]).contains("pauseSeconds");
    kube.wait("brokerclusters/main", "to pause", pauses);
    assert_eq!(kube.broker_uids().iter().filter(|uid| !before.contains(uid)).count(), 2);
    wait_rolled(kube, &before);
    let (together, replaced) = watch.stop();
    assert_eq!(replaced, [1; 6]);
    assert!(
        !together.is_empty() && together.iter().all(|pods| racks.values().any(|rack| rack == pods)),
        "{together:?}"
    );

    let before = kube.broker_uids();
    kube.follow_manual("Empty one broker", &[]).0.ok();
    wait_within(PATIENCE, "broker 1 to be empty", || {
        let status: Value = kube.cli(&["status", "-o", "json"]).json()?;
        let broker = &items(&status["brokers"])[1];
        if broker["evacuated"] == true && broker["replicas"] == 0 { Ok(()) } else { Err(kube.cli(&["status"])) }
    });
    kube.topic("later", 12);
    assert_eq!([holders(kube, "racked"), holders(kube, "later")], [(); 2].map(|()| BTreeSet::from([0, 2, 3, 4, 5])));
    assert!(holds(&kube.wait_healthy(), "SurvivesRackLoss"));
    assert_eq!(kube.broker_uids(), before);
    workloads.into_iter().for_each(|workload| drop(workload.finish()));
    kube.uninstall();
}
