//! Paceline's Kubernetes resources. `paceline apply` reads the same types for a cluster without Kubernetes.
//!
//! Doc comments on fields become the schemas' descriptions and the resource reference. After a change, run
//! `UPDATE=1 cargo test -p paceline-resources` to write the generated files again.

// Clippy takes two printer columns of one type for a repeated attribute.
#![allow(clippy::duplicated_attributes)]

mod cluster;
pub mod conditions;
mod declarations;
mod definitions;
mod first_release;
mod listener;
mod mirror;
pub mod names;
mod object_store;
mod reassignment;
mod tenant;
mod topic;
mod user;
mod values;

pub use cluster::*;
pub use conditions::Condition;
pub use definitions::{check_fields, definitions, schema};
pub use first_release::{
    BrokerCluster, BrokerClusterSpec, BrokerUser, BrokerUserSpec, BrokerUserStatus, Listener, ListenerAuthentication,
    Rollout, Storage, Topic, TopicSpec, UserAuthentication,
};
pub use listener::*;
pub use mirror::*;
pub use object_store::*;
pub use reassignment::*;
pub use tenant::*;
pub use topic::*;
pub use user::*;
pub use values::{ByteCount, ConfigValues, Fragment, parse_bytes, spell_bytes};

/// Every item, and the resources with all of today's fields. Types here may gain more, so start from their defaults.
pub mod latest {
    pub use crate::cluster::{BrokerCluster, BrokerClusterSpec, Rollout, Storage};
    pub use crate::listener::{Listener, ListenerAuthentication};
    pub use crate::topic::{Topic, TopicSpec};
    pub use crate::user::{BrokerUser, BrokerUserSpec, BrokerUserStatus, UserAuthentication};
    pub use crate::*;
}

/// The `apiVersion` of every kind.
pub const API_VERSION: &str = "paceline.dev/v1alpha1";

/// A field that cannot be as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    /// Its path, such as `spec.partitions`.
    pub field: String,
    pub problem: String,
}

impl Invalid {
    fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }
}

/// Whether Kubernetes takes `name` as the name of a resource.
pub fn is_resource_name(name: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let label = |label: &str| {
        label.starts_with(alphanumeric)
            && label.ends_with(alphanumeric)
            && label.chars().all(|c| alphanumeric(c) || c == '-')
    };
    name.len() <= 253 && name.split('.').all(label)
}

fn check_name(metadata: &kube::core::ObjectMeta) -> Result<(), Invalid> {
    match metadata.name.as_deref() {
        Some(name) if is_resource_name(name) => Ok(()),
        Some(_) => Err(Invalid::new(
            "metadata.name",
            "must be lower-case letters, digits, dashes and dots; a Topic's spec.topicName takes any Kafka name",
        )),
        None => Err(Invalid::new("metadata.name", "is required")),
    }
}
