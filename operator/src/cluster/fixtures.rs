//! A healthy cluster of three brokers, for tests to change.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Node, Pod};
use paceline_driver::{Phase, View};
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{BrokerState, Metadata};
use serde_json::json;

use super::snapshot::Snapshot;
use crate::fixtures::{at, metadata, object};

/// Its pods are made from revision `v1`.
pub fn stateful_set(revision: &str) -> StatefulSet {
    let template = json!({
        "metadata": {"annotations": {"paceline.dev/restart-config": "live"}},
        "spec": {"containers": [{"name": "broker", "image": "paceline:live"}]},
    });
    let claim = json!({"spec": {"resources": {"requests": {"storage": "1Gi"}}}});
    let spec = json!({"replicas": 3, "selector": {}, "template": template, "volumeClaimTemplates": [claim]});
    object(
        "main",
        json!({"spec": spec, "status": {"replicas": 3, "observedGeneration": 1, "updateRevision": revision}}),
    )
}

fn pod(id: i32) -> Pod {
    let status = json!({
        "podIP": format!("10.0.0.{id}"),
        "conditions": [{"type": "Ready", "status": "True"}],
        "containerStatuses": [{"name": "broker", "image": "paceline:live", "ready": true, "state": {"running": {}}}],
    });
    let spec = json!({"nodeName": format!("node-{id}"), "containers": []});
    let labels = json!({"controller-revision-hash": "v1"});
    object(&format!("main-{id}"), json!({"metadata": {"labels": labels}, "spec": spec, "status": status}))
}

fn node(id: i32) -> (String, Arc<Node>) {
    let (name, labels) = (format!("node-{id}"), json!({"topology.kubernetes.io/zone": format!("zone-{id}")}));
    (name.clone(), Arc::new(object(&name, json!({"metadata": {"labels": labels}, "spec": {}}))))
}

impl Snapshot {
    pub fn healthy() -> Self {
        let service = |name: &str| {
            let owner = json!({"apiVersion": "", "kind": "BrokerCluster", "name": "main", "uid": "uid-main"});
            (name.to_owned(), Arc::new(object(name, json!({"metadata": {"ownerReferences": [owner]}}))))
        };
        let metadata = Some(Arc::new(metadata()));
        Self {
            now: at(3600),
            pods: (0..3).map(|id| (BrokerId(id), Arc::new(pod(id)))).collect(),
            nodes: (0..3).map(node).collect(),
            services: ["main-bootstrap", "main-0", "main-1", "main-2"].map(service).into(),
            claims: Default::default(),
            stateful_set: Some(Arc::new(stateful_set("v1"))),
            view: View { phase: Phase::Active, metadata, brokers_needed: Default::default(), may_stop: false },
            report: Arc::default(),
        }
    }

    pub fn pod_mut(&mut self, id: i32) -> &mut Pod {
        Arc::make_mut(self.pods.get_mut(&BrokerId(id)).unwrap())
    }

    pub fn metadata_mut(&mut self) -> &mut Metadata {
        Arc::make_mut(self.view.metadata.as_mut().unwrap())
    }

    /// As when a sidecar fails, and the broker goes on serving.
    pub fn make_unready(&mut self, id: i32) {
        self.pod_mut(id).status.as_mut().unwrap().conditions = None;
    }

    pub fn fence(&mut self, id: i32) {
        self.metadata_mut().brokers.get_mut(&BrokerId(id)).unwrap().state = BrokerState::Fenced;
    }

    pub fn take_over(&mut self) {
        self.view.phase = Phase::Verifying { waiting_for: vec![BrokerId(1)] };
    }
}
