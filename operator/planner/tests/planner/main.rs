//! The planner's invariants, as properties of random clusters and as stories.

#![allow(clippy::unwrap_used, clippy::panic)]

mod cluster;
mod health;
mod placement;
mod plans;
mod roll;
