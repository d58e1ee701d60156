//! `BrokerCluster`: a set of brokers and how they run.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::{Condition, unobserved};
use crate::latest::{ByteCount, ConfigValues, Fragment, Listener, NetworkPolicy, ObjectStore, Restore, TenantGroup};
use crate::values::{BYTES_PATTERN, is_default};

/// What the cluster should be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "paceline.dev", version = "v1alpha1", kind = "BrokerCluster", namespaced, category = "paceline")]
#[kube(shortname = "plc")]
#[kube(status = "BrokerClusterStatus", derive = "PartialEq", doc = "A cluster of Paceline brokers.")]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(printcolumn(name = "Brokers", type_ = "integer", json_path = ".spec.replicas"))]
#[kube(printcolumn(name = "Active", type_ = "integer", json_path = ".status.activeBrokers"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"))]
#[kube(printcolumn(name = "Status", type_ = "string", json_path = ".status.summary"))]
#[kube(printcolumn(name = "Bootstrap", type_ = "string", json_path = ".status.bootstrap", priority = "1"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BrokerClusterSpec {
    /// The number of brokers. Leaving brokers are emptied before their pods go.
    #[serde(default = "three")]
    #[schemars(range(min = 1, max = 1000))]
    pub replicas: i32,
    /// The brokers' image. Without it they keep the one that they were created with, which was the operator's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub image: Option<String>,
    /// The node label that gives a broker its rack.
    #[serde(default = "zone_label")]
    #[schemars(length(min = 1, max = 317))]
    pub rack_label: String,
    /// `Required` leaves a broker's pod pending rather than give its rack two brokers more than another has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rack_spread: Option<RackSpread>,
    /// Each broker's volumes.
    #[serde(default)]
    pub storage: Storage,
    /// Broker configs and topic defaults by their Kafka names, as strings, numbers or booleans.
    #[serde(default, skip_serializing_if = "ConfigValues::is_empty")]
    pub config: ConfigValues,
    /// Brokers that lead nothing while another can.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000), inner(range(min = 0, max = i32::MAX)))]
    pub demoted: Vec<i32>,
    /// Brokers that hold no replicas. They are emptied, and get their share back when they are taken off the list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000), inner(range(min = 0, max = i32::MAX)))]
    pub evacuated: Vec<i32>,
    /// How brokers are restarted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Rollout,
    /// What happens when `replicas` changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scaling: Scaling,
    /// The broker container's requests and limits.
    #[serde(default, skip_serializing_if = "Fragment::is_empty")]
    pub resources: Fragment,
    /// Part of a PodTemplateSpec, merged over the operator's. The broker's container is named `broker`.
    #[serde(default, skip_serializing_if = "Fragment::is_empty")]
    pub pod_template: Fragment,
    /// Where clients connect. If left out, there is one listener, `plain`, on port 9092 inside the cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub listeners: Vec<Listener>,
    /// Encrypts the records that brokers copy to each other. Brokers authenticate each other either way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub encrypt_replication: bool,
    /// If set, the operator keeps a NetworkPolicy for the brokers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network_policy: Option<NetworkPolicy>,
    /// Other namespaces that may declare Topics and BrokerUsers here. A namespace belongs to the first entry that takes it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub tenants: Vec<TenantGroup>,
    /// If set, every topic is copied there, and may keep less on the brokers' volumes than it retains.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object_store: Option<ObjectStore>,
    /// Only for a new cluster: it starts from what another one has left in an object store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
}

impl Default for BrokerClusterSpec {
    fn default() -> Self {
        Self {
            replicas: three(),
            image: None,
            rack_label: zone_label(),
            rack_spread: None,
            storage: Storage::default(),
            config: ConfigValues::default(),
            demoted: Vec::new(),
            evacuated: Vec::new(),
            rollout: Rollout::default(),
            scaling: Scaling::default(),
            resources: Fragment::default(),
            pod_template: Fragment::default(),
            listeners: Vec::new(),
            encrypt_replication: false,
            network_policy: None,
            tenants: Vec::new(),
            object_store: None,
            restore: None,
        }
    }
}

/// How strictly brokers are spread over racks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RackSpread {
    Preferred,
    Required,
}

pub(crate) fn three() -> i32 {
    3
}

pub(crate) fn zone_label() -> String {
    "topology.kubernetes.io/zone".into()
}

/// A broker's volumes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Storage {
    /// The size of each volume. Raising it grows the claims in place. Lowering it replaces them, one broker at
    /// a time.
    #[schemars(length(max = 32), regex(pattern = BYTES_PATTERN))]
    pub size: String,
    /// The StorageClass, if not the default one. Naming another replaces the volumes, one broker at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub class_name: Option<String>,
    /// Volumes for each broker. It cannot change.
    #[schemars(range(min = 1, max = 32))]
    pub volumes: i32,
    /// If set, a claim grows by half when less than a fifth of its volume is free.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auto_grow: Option<AutoGrow>,
}

/// How far claims grow by themselves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AutoGrow {
    /// The largest size of one volume.
    #[schemars(length(max = 32), regex(pattern = BYTES_PATTERN))]
    pub limit: String,
}

impl Default for Storage {
    fn default() -> Self {
        Self { size: "10Gi".into(), class_name: None, volumes: 1, auto_grow: None }
    }
}

/// How brokers are restarted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Rollout {
    /// Holds a roll between brokers.
    pub paused: bool,
    /// A topic with one replica, or with min ISR equal to its replication factor, takes no writes while one of
    /// its brokers restarts. If true, rolls and drains wait until no such topic is left. If false, they go on
    /// with a warning.
    pub wait_for_fragile_topics: bool,
    /// Restarts the brokers of a rack together, if every partition keeps its min ISR without that rack.
    #[serde(skip_serializing_if = "is_default")]
    pub by_rack: bool,
    /// How long a roll waits after a broker or a rack is back, before it goes on to the next.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(range(max = 86_400))]
    pub pause_seconds: u32,
}

/// What happens when the number of brokers changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Scaling {
    /// Whether replicas move onto new brokers by themselves.
    pub rebalance: bool,
    /// Bytes a second into or out of any one broker, for the moves that the operator starts itself.
    pub throttle: ByteCount,
}

impl Default for Scaling {
    fn default() -> Self {
        Self { rebalance: true, throttle: ByteCount::Text("50Mi".into()) }
    }
}

/// The live cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerClusterStatus {
    /// The generation of the spec that this status describes.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// `Ready`, `Reconciling`, `Stalled`, `Healthy`, `Balanced`, `RacksKnown` and `SurvivesRackLoss`. With an object
    /// store also `BackedUp`, and with a restore `Restored`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The gist, in a few words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// The ID that clients see.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// The first listener's address, for `bootstrap.servers`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bootstrap: Option<String>,
    /// Every listener's address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listeners: Vec<ListenerStatus>,
    /// Broker pods, leaving ones included.
    #[serde(default)]
    pub replicas: i32,
    /// Brokers that are registered and serving.
    #[serde(default)]
    pub active_brokers: i32,
    /// Brokers whose pods match the current template.
    #[serde(default)]
    pub updated_brokers: i32,
    /// The label selector of the broker pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// Each broker's place and state.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub brokers: Vec<BrokerStatus>,
    /// Where the roll is, or why it waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub roll: Option<String>,
    /// Why no broker may be evicted now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evictions_blocked: Option<String>,
    /// Partitions with no leader.
    #[serde(default)]
    pub offline_partitions: i64,
    /// Partitions that refuse acks=all writes.
    #[serde(default)]
    pub under_min_isr_partitions: i64,
    /// Partitions with a replica out of sync.
    #[serde(default)]
    pub under_replicated_partitions: i64,
    /// What was accepted but may not do what its author expects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// Where clients reach one listener.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListenerStatus {
    /// The listener's name.
    pub name: String,
    /// For `bootstrap.servers`.
    pub bootstrap: String,
}

/// One broker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BrokerStatus {
    /// Its ID, which is its pod's ordinal.
    pub id: i32,
    /// `Active`, `Stopping`, `Fenced` or `Starting`.
    pub state: String,
    /// The node that its pod is on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// That node's value of `rackLabel`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rack: Option<String>,
}

pub(crate) const CLUSTER_RULES: &[(&str, &str, &str)] = &[
    (
        "",
        "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,34}[a-z0-9])?$')",
        "the name must start with a letter and have at most 36 lower-case letters, digits and dashes, \
         because Services are named after it",
    ),
    ("spec.storage.size", "isQuantity(self) && quantity(self).isGreaterThan(quantity('0'))", "must be above zero"),
    ("spec", "has(self.objectStore) || !has(self.restore)", "restore needs an objectStore for the new cluster"),
    ("spec.storage.volumes", "self == oldSelf", "the number of volumes cannot change"),
    ("spec.listeners", "self.all(a, self.exists_one(b, a.name == b.name))", "each listener needs its own name"),
    ("spec.listeners", "self.all(a, self.exists_one(b, a.port == b.port))", "each listener needs its own port"),
    ("spec.listeners[].port", "!(self in [9090, 9091, 9404])", "ports 9090, 9091 and 9404 are the brokers' own"),
    (
        "spec.listeners[].name",
        "!(self in ['control', 'replication', 'metrics'])",
        "control, replication and metrics name the brokers' own ports",
    ),
    (
        "spec.listeners[]",
        "self.tls || !(self.authentication in ['Plain', 'Certificate'])",
        "Plain and Certificate authentication need tls: true",
    ),
    ("spec.listeners[]", "self.tls || !has(self.certificateSecret)", "certificateSecret needs tls: true"),
    (
        "spec.listeners[]",
        "self.type == 'LoadBalancer' || !(has(self.sourceRanges) || has(self.loadBalancerClass))",
        "sourceRanges and loadBalancerClass need type: LoadBalancer",
    ),
    (
        "spec.listeners[]",
        "self.type != 'ClusterIP' || !(has(self.firstNodePort) || has(self.externalTrafficPolicy))",
        "firstNodePort and externalTrafficPolicy need type: NodePort or LoadBalancer",
    ),
    ("spec.listeners[]", "self.authentication == 'OAuth' || !has(self.oauth)", "oauth needs authentication: OAuth"),
    (
        "spec.listeners[].oauth",
        "has(self.issuer) || !(has(self.jwksUri) || has(self.userClaim) || has(self.caSecret))",
        "jwksUri, userClaim and caSecret need issuer",
    ),
    ("spec.tenants[]", "has(self.namespaces) || has(self.namespaceSelector)", "set namespaces or namespaceSelector"),
    (
        "spec.tenants[].namespaceSelector.matchExpressions[]",
        "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
        "In and NotIn need values, and the other operators take none",
    ),
];

impl BrokerClusterSpec {
    /// The listeners in force.
    pub fn effective_listeners(&self) -> Vec<Listener> {
        if self.listeners.is_empty() { vec![Listener::plain()] } else { self.listeners.clone() }
    }
}
