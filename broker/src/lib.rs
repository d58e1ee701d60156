//! The Paceline broker: it hosts replicas, replicates them and serves Kafka clients.
//!
//! A [`Broker`] reaches threads, the network, disks and randomness only through its [`Platform`]. [`run`] gives it the
//! machine's, and the simulator its own. Each module imports only from the rows below it.
//!
//! | Module | Role |
//! |---|---|
//! | `process` | The real platform: threads, ports, TLS, signals and the metrics page |
//! | `broker`, `queries` | Puts the parts together, and routes other processes' questions to them |
//! | `kafka`, `control`, `mirror` | Serves clients; follows the controller, from recovery to a clean stop; copies from other clusters |
//! | `replication`, `coordinators`, `maintenance` | Links to other brokers; groups and transactions; background work |
//! | `remote` | The object store: uploads, reads and restores |
//! | `replicas` | Volumes, the partitions on them, and the metadata that assigns those |
//! | `rpc`, `metrics` | Calls to the controller and to peers; counters |
//! | `platform` | Tasks, clocks and frames |
//!
//! A partition's log and state machine share one lock. `docs/architecture.md` lists the threads, what partitions
//! share, and the few waits for the disk that happen under that lock.

mod broker;
mod control;
mod coordinators;
mod kafka;
mod maintenance;
mod metrics;
mod mirror;
mod platform;
mod process;
mod queries;
mod remote;
mod replicas;
mod replication;
mod rpc;
mod traffic;

pub use broker::{Broker, BrokerError, Settings};
pub use kafka::security::ListenerSpec;
pub use platform::net::{SPARES, Socket};
pub use platform::{Bucket, BucketCall, Platform, Pool, clock};
pub use process::{Options, run};
pub use replicas::partition::State as ReplicaState;
