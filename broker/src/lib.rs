//! The Paceline broker: it hosts replicas, replicates them and serves Kafka clients.
//!
//! | Thread | Work |
//! |---|---|
//! | The caller's | The applier: saves each decision of the controller, then opens, closes and instructs replicas |
//! | `control` | The session with the controller, heartbeats, metrics and probes. It touches no disk and no replica |
//! | `network` | Client connections and replication links. They append to the page cache themselves |
//! | Blocking pool | Syncs, cold reads, compaction and other work that may wait for a disk |
//!
//! A partition's log and state machine share one lock. `docs/architecture.md` lists what partitions share, and the
//! few waits for the disk that happen under that lock.

mod api;
mod applier;
mod broker;
mod clock;
mod control;
mod coordinators;
mod disks;
mod groups;
mod log_limit;
mod maintenance;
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
mod token_bucket;
mod transactions;
mod view;

pub use options::Options;
pub use security::ListenerSpec;
pub use startup::{BrokerError, run};
