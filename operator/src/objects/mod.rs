//! The Kubernetes objects that a `BrokerCluster` stands for, as pure functions of it.
//!
//! None of them takes labels or annotations from the `BrokerCluster`, so a GitOps tool's tracking marks never reach
//! them and it never prunes a claim.

mod merge;
pub mod network;
pub mod stateful_set;

use kube::{Resource, ResourceExt};
use paceline_protocol::BrokerId;
use paceline_resources::latest::BrokerCluster;
use paceline_resources::names::CLUSTER_LABEL;
use serde_json::{Value, json};

pub const CONTROL_PORT: u16 = 9090;
const REPLICATION_PORT: u16 = 9091;
const METRICS_PORT: u16 = 9404;

/// The labels that select a cluster's broker pods.
pub fn selector(cluster: &BrokerCluster) -> Value {
    json!({CLUSTER_LABEL: cluster.name_any(), "app.kubernetes.io/component": "broker"})
}

/// The metadata of an object that belongs to `cluster`, and goes when `owner` does.
pub fn metadata(cluster: &str, owner: &impl Resource<DynamicType = ()>, name: &str) -> Value {
    json!({
        "name": name,
        "labels": {
            CLUSTER_LABEL: cluster,
            "app.kubernetes.io/name": "paceline",
            "app.kubernetes.io/managed-by": "paceline-operator",
        },
        "ownerReferences": Vec::from_iter(owner.controller_owner_ref(&()).map(|mut reference| {
            reference.block_owner_deletion = None;
            reference
        })),
    })
}

fn child(cluster: &BrokerCluster, name: &str) -> Value {
    metadata(&cluster.name_any(), cluster, name)
}

/// The name of a broker's pod, and of its Service.
pub fn pod_name(cluster: &str, broker: BrokerId) -> String {
    format!("{cluster}-{broker}")
}

/// The broker that a pod of this name is.
pub fn broker_of(cluster: &str, pod: &str) -> Option<BrokerId> {
    pod.strip_prefix(cluster)?.strip_prefix('-')?.parse().ok().map(BrokerId)
}

/// The broker and the slot that a claim of this name is for.
pub fn volume_of(cluster: &str, claim: &str) -> Option<(BrokerId, usize)> {
    let (slot, pod) = claim.strip_prefix("volume-")?.split_once('-')?;
    Some((broker_of(cluster, pod)?, slot.parse().ok()?))
}

/// The disruption budget. While it is closed, no broker that serves can be evicted. With `evict_unready`, pods that
/// are not ready can be evicted whatever it says, all at once.
pub fn budget(cluster: &BrokerCluster, open: bool, evict_unready: bool) -> Value {
    json!({
        "metadata": child(cluster, &cluster.name_any()),
        "spec": {
            "selector": {"matchLabels": selector(cluster)},
            "maxUnavailable": i32::from(open),
            "unhealthyPodEvictionPolicy": if evict_unready { "AlwaysAllow" } else { "IfHealthyBudget" },
        },
    })
}

/// The Secret with the certificate by which brokers know each other.
pub fn members_secret(cluster: &str) -> String {
    format!("{cluster}-members")
}

/// The Secret with the certificate that brokers show to clients.
pub fn listeners_secret(cluster: &str) -> String {
    format!("{cluster}-listeners")
}
