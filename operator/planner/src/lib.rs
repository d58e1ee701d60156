//! Pure functions of the cluster's state: placement, rebalancing, health and the next step of a roll.
//!
//! Nothing here has a clock, randomness or I/O, and the same input always gives the same output.

mod placement;
mod racks;

pub use placement::{PlacementError, Placer, Replicas};
