//! The Paceline broker: it hosts replicas, replicates them and serves Kafka clients.
//!
//! | Thread | Work |
//! |---|---|
//! | The caller's | The applier: saves each decision of the controller, then opens, closes and instructs replicas |
//! | `control` | The session with the controller, heartbeats, metrics and probes. It touches no disk and no replica |
//! | `network` | Client connections and replication links. They append to the page cache themselves |
//! | Blocking pool | Whatever waits for a disk |
//!
//! A partition's log and state machine share one lock, and no lock is common to all partitions.

mod api;
mod applier;
mod broker;
mod clock;
mod control;
mod disks;
mod groups;
mod hosting;
mod metrics;
mod net;
mod open_files;
mod options;
mod partition;
mod producer_ids;
mod recovery;
mod replication;
mod security;
mod server;
mod startup;
mod transactions;
mod trickle;
mod upkeep;
mod view;

pub use options::Options;
pub use security::ListenerSpec;
pub use startup::{BrokerError, run};
