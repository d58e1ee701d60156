//! Conditions, as kstatus, Flux and `kubectl wait` read them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The resource is usable as its spec describes it.
pub const READY: &str = "Ready";
/// The operator is working towards the spec.
pub const RECONCILING: &str = "Reconciling";
/// Nothing more will happen until someone acts.
pub const STALLED: &str = "Stalled";

/// One aspect of a resource's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect, such as `Ready`.
    #[serde(rename = "type")]
    pub kind: String,
    /// `True` or `False`.
    pub status: String,
    /// The cause, in one word for programs.
    #[serde(default)]
    pub reason: String,
    /// The cause, for people.
    #[serde(default)]
    pub message: String,
    /// When `status` last changed.
    #[serde(default)]
    pub last_transition_time: String,
    /// The generation of the spec that it describes.
    #[serde(default)]
    pub observed_generation: i64,
}

impl Condition {
    /// A condition that is yet to be given its time and generation.
    pub fn new(kind: &str, holds: bool, reason: &str, message: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: message.into(),
            last_transition_time: String::new(),
            observed_generation: 0,
        }
    }

    pub fn holds(&self) -> bool {
        self.status == "True"
    }

    /// The condition of this kind among `conditions`.
    pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
        conditions.iter().find(|condition| condition.kind == kind)
    }
}

pub(crate) fn unobserved() -> i64 {
    -1
}
