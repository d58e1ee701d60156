//! The Kubernetes operator.
//!
//! Every replica watches the same resources. For each `BrokerCluster` one replica holds a Lease, and meanwhile
//! runs the cluster's controller and its reconcilers. A reconciler is level-triggered: a pass compares the resources
//! with the controller's state, does what can be done at once, and puts the reason for anything else in a status.
//! No pass waits for a broker, so a blocked step blocks nothing else.
//!
//! What a pass decides is in functions without I/O. The code around them reads their input and carries out their result.

mod binding;
mod certificates;
mod cluster;
mod context;
mod declarations;
#[cfg(test)]
mod fixtures;
mod install;
mod issuers;
mod kubernetes;
mod leader;
mod lease;
mod metrics;
mod mirrors;
mod objects;
mod operator;
mod reassignments;
mod reconciler;
mod standby;
mod store;
mod tenants;
mod topics;
mod users;

pub use context::Settings;
pub use install::install_crds;
pub use kubernetes::Scope;
pub use operator::{OperatorError, run};
pub use store::KubernetesStore;
