//! `Reassignment`: a move of replicas, explicit or planned.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::{Condition, unobserved};
use crate::topic::MAX_REPLICAS;
use crate::values::is_default;
use crate::{ByteCount, Invalid};

/// What to move.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "paceline.dev", version = "v1alpha1", kind = "Reassignment", namespaced, category = "paceline")]
#[kube(shortname = "plr")]
#[kube(status = "ReassignmentStatus", derive = "PartialEq")]
#[kube(doc = "A move of replicas between brokers or volumes. It runs once.")]
#[kube(printcolumn(name = "Cluster", type_ = "string", json_path = ".status.cluster"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Percent", type_ = "integer", json_path = ".status.percent"))]
#[kube(printcolumn(name = "Moved", type_ = "string", json_path = ".status.moved"))]
#[kube(printcolumn(name = "Rate", type_ = "string", json_path = ".status.rate"))]
#[kube(printcolumn(name = "Left", type_ = "string", json_path = ".status.timeLeft"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct ReassignmentSpec {
    /// The BrokerCluster in this namespace. Optional where there is just one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub cluster: Option<String>,
    /// Explicit moves, as in Kafka's reassignment JSON. Give either this or `rebalance`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 20_000))]
    pub partitions: Option<Vec<PartitionTarget>>,
    /// Lets the operator plan the moves. Give either this or `partitions`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rebalance: Option<Rebalance>,
    /// Bytes a second into or out of any one broker, such as `10Mi`. It may change while the move runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub throttle: Option<ByteCount>,
    /// Only show the plan in the status.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
    /// Put unfinished partitions back and remove their partial copies.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancel: bool,
}

/// Where one partition should be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PartitionTarget {
    /// The topic's name, as clients know it.
    #[schemars(length(min = 1, max = 249))]
    pub topic: String,
    /// The partition's index.
    #[schemars(range(min = 0))]
    pub partition: i32,
    /// Broker IDs. The first is the preferred leader.
    #[schemars(length(min = 1, max = MAX_REPLICAS))]
    pub replicas: Vec<i32>,
    /// For each replica, the path of a volume on its broker, or `any`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_REPLICAS))]
    pub log_dirs: Vec<String>,
}

/// What a planned rebalance may touch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rebalance {
    /// The topics to move. All, if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 10_000))]
    pub topics: Option<Vec<String>>,
    /// The brokers to spread them over. All, if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1000))]
    pub brokers: Option<Vec<i32>>,
}

/// How far a reassignment has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Planned,
    Running,
    Completed,
    Cancelled,
    Failed,
}

/// The plan and its progress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReassignmentStatus {
    /// The generation of the spec that this status describes.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// `Ready`, `Reconciling` and `Stalled`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The BrokerCluster that it is bound to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub cluster: Option<String>,
    /// How far it has come.
    #[serde(default)]
    pub phase: Phase,
    /// The share of the work that is done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub percent: Option<i32>,
    /// Partitions in the plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partitions: Option<i64>,
    /// Partitions that have arrived.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partitions_done: Option<i64>,
    /// Bytes to copy in all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<i64>,
    /// Bytes copied so far.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_done: Option<i64>,
    /// The last two, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved: Option<String>,
    /// The current speed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<String>,
    /// The time left at the current speed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_left: Option<String>,
    /// In a dry run, the first moves of the plan.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<PlannedMove>,
    /// In a dry run, each broker's load before and after.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub brokers: Vec<LoadChange>,
    /// What was accepted but may not do what its author expects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// One move of a plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedMove {
    /// The topic's name.
    pub topic: String,
    /// The partition's index.
    pub partition: i32,
    /// Its replicas now.
    pub from: Vec<i32>,
    /// Its replicas afterwards.
    pub to: Vec<i32>,
    /// Bytes to copy.
    pub bytes: i64,
}

/// What a plan does to one broker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LoadChange {
    /// The broker's ID.
    pub broker: i32,
    /// Its load now.
    pub before: Load,
    /// Its load afterwards.
    pub after: Load,
}

/// What a broker carries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    /// Replicas that it holds.
    pub replicas: i64,
    /// Partitions whose preferred leader it is.
    pub leaders: i64,
    /// The size of its replicas.
    pub bytes: i64,
}

pub(crate) const REASSIGNMENT_RULES: &[(&str, &str, &str)] = &[
    ("spec", "has(self.partitions) != has(self.rebalance)", "give either partitions or rebalance"),
    (
        "spec.partitions[]",
        "!has(self.logDirs) || size(self.logDirs) == 0 || size(self.logDirs) == size(self.replicas)",
        "logDirs needs one entry for each replica",
    ),
    (
        "",
        "!has(oldSelf.status) || !has(oldSelf.status.phase) || \
         !(oldSelf.status.phase in ['Running', 'Completed', 'Cancelled']) || \
         (!(has(self.spec.dryRun) && self.spec.dryRun) && \
         (!has(self.spec.cluster) || !has(oldSelf.status.cluster) || self.spec.cluster == oldSelf.status.cluster) && \
         (has(self.spec.partitions) ? has(oldSelf.spec.partitions) && self.spec.partitions == oldSelf.spec.partitions \
         : has(oldSelf.spec.rebalance) && self.spec.rebalance == oldSelf.spec.rebalance))",
        "once a reassignment runs, only throttle and cancel can change; create a new one",
    ),
];

impl Reassignment {
    /// Refuses what the API server would refuse in a new resource.
    pub fn check(&self) -> Result<(), Invalid> {
        crate::check_name(&self.metadata)?;
        let spec = &self.spec;
        if spec.partitions.is_some() == spec.rebalance.is_some() {
            return Err(Invalid::new("spec", "give either partitions or rebalance"));
        }
        let rebalance = spec.rebalance.clone().unwrap_or_default();
        let lists = [
            ("spec.partitions", spec.partitions.as_ref().map(Vec::len)),
            ("spec.rebalance.topics", rebalance.topics.map(|topics| topics.len())),
            ("spec.rebalance.brokers", rebalance.brokers.map(|brokers| brokers.len())),
        ];
        if let Some((field, _)) = lists.iter().find(|(_, length)| *length == Some(0)) {
            return Err(Invalid::new(*field, "must not be empty"));
        }
        for (index, target) in spec.partitions.iter().flatten().enumerate() {
            let invalid =
                |field, problem: &str| Err(Invalid::new(format!("spec.partitions[{index}].{field}"), problem));
            if target.partition < 0 {
                return invalid("partition", "must not be negative");
            }
            if !(1..=MAX_REPLICAS as usize).contains(&target.replicas.len()) {
                return invalid("replicas", &format!("must name between 1 and {MAX_REPLICAS} brokers"));
            }
            if !target.log_dirs.is_empty() && target.log_dirs.len() != target.replicas.len() {
                return invalid("logDirs", "needs one entry for each replica");
            }
        }
        self.throttle().map(drop)
    }

    /// Bytes a second, if there is a throttle.
    pub fn throttle(&self) -> Result<Option<u64>, Invalid> {
        let invalid = || Invalid::new("spec.throttle", "must be a positive number of bytes, such as 10Mi");
        self.spec.throttle.as_ref().map(|throttle| throttle.bytes().ok_or_else(invalid)).transpose()
    }
}
