//! Pure functions of the cluster's state: placement, rebalancing, health and the next step of a roll.
//!
//! Nothing here has a clock, randomness or I/O, and the same input always gives the same output.

mod health;
mod placement;
mod plan;
mod racks;
mod roll;
mod safety;
mod words;

use std::collections::BTreeMap;

use paceline_protocol::PartitionId;
use paceline_protocol::metadata::{Brokers, Partition};

pub use health::{Observed, ObservedBroker, report, topic_detail};
pub use placement::{PlacementError, Placer, Replicas};
pub use plan::{Plan, PlanError, Planner};
pub use roll::{NewVolumes, Pod, RollAction, RollState, RollStep, next_roll_step};
pub use safety::{StopSafety, may_evict_any, stop_safety};

/// The size of one copy of each partition, in bytes. One that is missing counts as empty.
pub type Sizes = BTreeMap<PartitionId, u64>;

/// The brokers that hold a partition once any move has ended.
fn destination(partition: &Partition) -> Brokers {
    partition.movement.as_ref().map_or_else(|| partition.brokers().collect(), |movement| movement.target.clone())
}

/// Whether a move is adding `broker`, so that its absence from the ISR is no fault.
fn is_being_added(partition: &Partition, broker: paceline_protocol::BrokerId) -> bool {
    partition.movement.as_ref().is_some_and(|movement| !movement.original.contains(&broker))
}
