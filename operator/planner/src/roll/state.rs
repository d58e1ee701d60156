//! What a step of a roll depends on, and what comes of it.

use std::collections::BTreeMap;

use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{Metadata, PlannedStop};
use paceline_protocol::report::{BrokerReport, RollReport};

/// What Kubernetes says of one broker's pod. The default is a pod that does not exist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    /// It was made from another template than the wanted one.
    pub outdated: bool,
    pub new_volumes: Option<NewVolumes>,
    pub terminating: bool,
    /// It is ready, and answers at its advertised address.
    pub ready: bool,
    /// The broker's process runs, whatever the pod's other containers do.
    pub running: bool,
    /// Why some part of it does not start, such as an image that cannot be pulled or a container that keeps crashing.
    pub failure: Option<String>,
}

/// Why a broker is to get new volumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewVolumes {
    /// The cluster's storage has changed. That can wait until the broker runs and all replicas are in sync.
    Declared,
    /// A person has asked for it, maybe because its node is gone.
    Requested,
}

impl Pod {
    /// Whether the roll has yet to come to it.
    pub fn is_due(&self) -> bool {
        self.outdated || self.new_volumes.is_some()
    }

    /// Whether its failure keeps the broker itself from running.
    pub fn broker_fails(&self) -> bool {
        self.failure.is_some() && !self.running
    }

    /// Its failure, in a sentence that names the broker.
    pub fn describe_failure(&self, broker: BrokerId) -> Option<String> {
        let what = if self.running { "runs, but its pod is failing" } else { "does not start" };
        Some(format!("broker {broker} {what}: {}", self.failure.as_ref()?))
    }
}

/// All that the next step depends on.
#[derive(Clone, Copy, Debug)]
pub struct RollState<'a> {
    /// The default one while the cluster has none, so that pods which never started can still be replaced.
    pub metadata: &'a Metadata,
    /// If not, `metadata` says nothing of which brokers are down.
    pub controller_active: bool,
    /// From the latest report, for which brokers are recovering or flapping.
    pub brokers: &'a [BrokerReport],
    /// One for every broker that should be running.
    pub pods: &'a BTreeMap<BrokerId, Pod>,
    /// Names the wanted template.
    pub revision: &'a str,
    pub paused: bool,
    /// The last step ended less than the pause between steps ago.
    pub between_steps: bool,
    /// Restart a rack's brokers together, if every partition can bear it.
    pub by_rack: bool,
    /// Wait, rather than warn, for topics that can spare no replica.
    pub strict: bool,
    /// The disruption budget allows no eviction, and its status shows that Kubernetes has seen that.
    pub budget_closed: bool,
    /// The broker on record has handed off all that it can.
    pub may_stop: bool,
}

/// One thing for the operator to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RollAction {
    /// Send the controller the command of this name.
    BeginStop(PlannedStop),
    /// Delete the very pod that was described, by its UID.
    DeletePod(BrokerId),
    /// Send the controller the command of this name, with the broker's claims.
    DiscardVolumes(BrokerId),
    /// Send the controller the command of this name.
    EndStop(BrokerId),
}

/// What to do now, and what to say.
#[derive(Clone, Debug, PartialEq)]
pub struct RollStep {
    pub action: Option<RollAction>,
    /// Whether the disruption budget should allow one eviction.
    pub budget_open: bool,
    /// None if no roll is under way.
    pub report: Option<RollReport>,
}
