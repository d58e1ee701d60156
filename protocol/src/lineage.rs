//! Which states descend from which.
//!
//! Versions alone do not show that a store was restored, since the controller that takes it over has a higher epoch
//! than the decisions that were lost. So each state lists where the terms before it ended.

use crate::metadata::{Metadata, Version};

/// The terms that a state remembers.
pub const LINEAGE_TERMS: usize = 32;
/// What a rebuild adds to the sequence. It is far more than the decisions that could have reached no broker that reports.
pub const SEQUENCE_JUMP: u64 = 1_000_000;

/// Whether `version` is `state` or one of the states before it.
pub fn includes(state: &Metadata, version: Version) -> bool {
    let lineage = &state.cluster.lineage;
    let forgotten = lineage.len() >= LINEAGE_TERMS
        && lineage.first().is_some_and(|oldest| {
            version.controller_epoch < oldest.controller_epoch && version.sequence < oldest.sequence
        });
    let covers = |end: &Version| same_term(*end, version) && version.sequence <= end.sequence;
    version == Version::default() || forgotten || lineage.iter().chain([&state.version]).any(covers)
}

pub fn same_term(one: Version, other: Version) -> bool {
    (one.controller_epoch, one.branch) == (other.controller_epoch, other.branch)
}
