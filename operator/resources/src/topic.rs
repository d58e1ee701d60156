//! `Topic`: a topic's partitions, replication and configs.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::{Condition, unobserved};
use crate::values::is_default;
use crate::{ConfigValues, Invalid};

/// The most partitions that one topic may have.
pub const MAX_PARTITIONS: i32 = 100_000;
/// The most replicas that one partition may have.
pub const MAX_REPLICAS: i16 = 32;

/// What the topic should be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "paceline.dev", version = "v1alpha1", kind = "Topic", namespaced, category = "paceline")]
#[kube(shortname = "plt")]
#[kube(status = "TopicStatus", derive = "PartialEq", doc = "A topic in a BrokerCluster.")]
#[kube(printcolumn(name = "Cluster", type_ = "string", json_path = ".status.cluster"))]
#[kube(printcolumn(name = "Partitions", type_ = "integer", json_path = ".status.partitions"))]
#[kube(printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.replicationFactor"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"))]
#[kube(printcolumn(name = "Status", type_ = "string", json_path = ".status.summary"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TopicSpec {
    /// The BrokerCluster. Optional where its namespace has just one. It is bound once, for good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub cluster: Option<String>,
    /// The namespace of the BrokerCluster, which must list this one among its tenants. It is bound once, for good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = crate::tenant::NAMESPACE_PATTERN))]
    pub cluster_namespace: Option<String>,
    /// The name that clients use. It defaults to `metadata.name`, and cannot change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 249), regex(pattern = r"^[a-zA-Z0-9._-]+$"))]
    pub topic_name: Option<String>,
    /// It can only grow. If left out, a new topic gets `num.partitions` and an existing one keeps what it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_PARTITIONS))]
    pub partitions: Option<i32>,
    /// Copies of each partition. It may change either way. If left out, a new topic gets
    /// `default.replication.factor` and an existing one keeps what it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_REPLICAS))]
    pub replication_factor: Option<i16>,
    /// Topic configs by their Kafka names, as strings, numbers or booleans.
    #[serde(default, skip_serializing_if = "ConfigValues::is_empty")]
    pub config: ConfigValues,
    /// What deleting this resource does to the data: `Retain` (the default) keeps it, `Delete` deletes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion_policy: DeletionPolicy,
    /// The tenants' namespaces whose users may be given Read and Describe on this topic.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200), inner(length(max = 63), regex(pattern = crate::tenant::NAMESPACE_PATTERN)))]
    pub readers: Vec<String>,
}

/// What deleting a `Topic` does to the data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

/// The live topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopicStatus {
    /// The generation of the spec that this status describes.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// `Ready`, `Reconciling`, `Stalled`, `Healthy` and `Balanced`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The gist, in a few words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// The BrokerCluster that it is bound to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub cluster: Option<String>,
    /// The ID that clients see.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,
    /// How many partitions it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partitions: Option<i32>,
    /// How many replicas its first partition has, or is moving to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replication_factor: Option<i32>,
    /// Partitions with no leader.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offline_partitions: Option<i64>,
    /// Partitions that refuse acks=all writes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub under_min_isr_partitions: Option<i64>,
    /// Partitions with a replica out of sync.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub under_replicated_partitions: Option<i64>,
    /// What was accepted but may not do what its author expects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

pub(crate) const TOPIC_RULES: &[(&str, &str, &str)] = &[
    (
        "",
        "(has(self.spec.topicName) ? self.spec.topicName : self.metadata.name) == \
         (has(oldSelf.spec.topicName) ? oldSelf.spec.topicName : oldSelf.metadata.name)",
        "the topic's name cannot change",
    ),
    (
        "",
        "has(self.spec.topicName) || size(self.metadata.name) <= 249",
        "a topic's name has at most 249 characters; set spec.topicName",
    ),
    (
        "",
        "!has(self.spec.cluster) || !has(oldSelf.status) || !has(oldSelf.status.cluster) || \
         self.spec.cluster == oldSelf.status.cluster",
        "the topic is bound to its cluster for good",
    ),
    (
        "",
        "!has(oldSelf.status) || !has(oldSelf.status.cluster) || \
         (has(self.spec.clusterNamespace) ? self.spec.clusterNamespace : '') == \
         (has(oldSelf.spec.clusterNamespace) ? oldSelf.spec.clusterNamespace : '')",
        "the topic is bound to its cluster for good",
    ),
    ("spec.topicName", "self != '.' && self != '..'", "a topic cannot be named . or .."),
    ("spec.partitions", "self >= oldSelf", "partitions can only grow"),
];

impl Topic {
    /// The name that clients use.
    pub fn topic_name(&self) -> &str {
        self.spec.topic_name.as_deref().or(self.metadata.name.as_deref()).unwrap_or_default()
    }

    /// Refuses what the API server would refuse in a new resource.
    pub fn check(&self) -> Result<(), Invalid> {
        crate::check_name(&self.metadata)?;
        if !paceline_protocol::topic_name::is_legal(self.topic_name()) {
            let problem = "must be 1 to 249 letters, digits, dots, dashes and underscores, and not . or ..";
            return Err(Invalid::new("spec.topicName", problem));
        }
        if self.spec.partitions.is_some_and(|count| !(1..=MAX_PARTITIONS).contains(&count)) {
            return Err(Invalid::new("spec.partitions", format!("must be between 1 and {MAX_PARTITIONS}")));
        }
        if self.spec.replication_factor.is_some_and(|count| !(1..=MAX_REPLICAS).contains(&count)) {
            return Err(Invalid::new("spec.replicationFactor", format!("must be between 1 and {MAX_REPLICAS}")));
        }
        self.spec.config.to_configs().map(drop)
    }
}
