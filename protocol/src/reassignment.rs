//! Declared moves of many partitions, and the controller's record of them.

use serde::{Deserialize, Serialize};

use crate::metadata::{Brokers, Resource};
use crate::{BrokerId, PartitionId, VolumeSlot};

/// A `Reassignment` resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReassignmentDeclaration {
    pub resource: Resource,
    pub goal: Goal,
    /// Bytes a second into or out of any one broker.
    pub throttle: Option<u64>,
    pub dry_run: bool,
    pub cancel: bool,
}

/// What a reassignment is to bring about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Goal {
    Explicit(Vec<Assignment>),
    Rebalance(Rebalance),
}

/// One entry of an explicit plan.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub topic: String,
    pub partition: i32,
    /// The first is the preferred leader.
    pub replicas: Brokers,
    /// Empty, or for each replica a volume's path or `any`.
    pub log_dirs: Vec<String>,
}

/// The scope of a rebalance. A list left out means all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rebalance {
    pub topics: Option<Vec<String>>,
    pub brokers: Option<Vec<BrokerId>>,
}

/// Where a reassignment is. One that fails is refused, and so has no record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// It waits for its turn, or for the sizes to plan with.
    #[default]
    Pending,
    /// A dry run.
    Planned,
    Running,
    /// Cancelled, but some partition cannot be reverted yet.
    Cancelling,
    Completed,
    Cancelled,
}

/// The controller's record of a reassignment. It changes only a few times: progress is read from the partitions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reassignment {
    pub uid: String,
    /// Of the declared goal, to tell whether a later declaration is the same.
    pub goal_digest: u32,
    /// A rebalance is planned afresh when its turn comes.
    pub rebalance: Option<Rebalance>,
    /// Of two that want the same partition, the lower goes first.
    pub turn: u64,
    pub stage: Stage,
    pub throttle: Option<u64>,
    pub dry_run: bool,
    /// The record is dropped as soon as it has ended.
    pub forgotten: bool,
    /// Empty for a dry run, and once it has ended.
    pub plan: Vec<PlannedMove>,
    pub summary: PlanSummary,
}

/// Where one partition is to go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedMove {
    pub partition: PartitionId,
    pub target: Brokers,
    /// The volumes that were asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<(BrokerId, VolumeSlot)>,
    /// To be copied, as estimated when it was planned.
    pub bytes: u64,
}

/// A plan in a few lines, however large it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PlanSummary {
    pub partitions: u32,
    /// New copies to make, on other brokers or volumes.
    pub replicas: u32,
    pub bytes: u64,
    /// How many partitions had moved when it ended.
    pub moved: u32,
    /// The first few moves.
    pub sample: Vec<SampleMove>,
    pub loads: Vec<LoadChange>,
    pub warnings: Vec<String>,
}

/// One move, for a person.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SampleMove {
    pub topic: String,
    pub partition: i32,
    pub from: Brokers,
    pub to: Brokers,
    pub bytes: u64,
}

/// What a plan does to one broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadChange {
    pub broker: BrokerId,
    pub before: Load,
    pub after: Load,
}

/// What one broker carries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub replicas: u32,
    /// Partitions whose preferred leader it is.
    pub leaders: u32,
    pub bytes: u64,
}

impl Stage {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Cancelled)
    }
}
