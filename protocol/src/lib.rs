//! What brokers and the controller share: IDs, epochs, metadata, configs and messages.
//!
//! Nothing here does I/O. Every type that is stored or sent has one encoding, in [`encoding`].

pub mod admin;
pub mod config;
pub mod control;
pub mod declared;
pub mod delta;
pub mod dynamic;
pub mod encoding;
pub mod epochs;
pub mod ids;
pub mod invariant;
pub mod lineage;
pub mod metadata;
pub mod mirror;
pub mod query;
pub mod quorum;
pub mod reassignment;
pub mod remote;
pub mod report;
pub mod tenants;
pub mod time;
pub mod tokens;
pub mod topic_name;
pub mod traffic;
pub mod transactions;
pub mod users;

pub use ids::*;
pub use time::Moment;
