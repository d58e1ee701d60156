//! All that differs between a broker on a machine and one in the simulator.
//!
//! Code outside `process` starts no thread or task of its own, reads no clock but [`clock`] and Tokio's, and does not
//! act in the order of a randomly seeded hash map or of an unbiased `select!`. That makes a simulated run repeatable.

mod bucket;
pub mod chunks;
pub mod clock;
pub mod log_limit;
pub mod net;
pub mod standby;
mod tasks;
pub mod token_bucket;

use std::io;
use std::path::Path;
use std::sync::Arc;

use futures::future::BoxFuture;
use paceline_protocol::config::BrokerConfig;
use paceline_protocol::metadata::Endpoint;
use paceline_protocol::mirror::Tls;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::remote::ObjectStore;
use paceline_storage::Storage;

pub use bucket::{Bucket, BucketCall};
pub use standby::block_in_place;
pub use tasks::{Pool, Task};

/// A broker's threads, network, disks and randomness.
pub trait Platform: Send + Sync {
    fn spawn_boxed(&self, pool: Pool, task: BoxFuture<'static, ()>);

    /// Starts [`Pool::Network`] and [`Pool::Blocking`]. The config that sizes them comes with the registration.
    fn start_threads(&self, config: &BrokerConfig) -> io::Result<()>;

    /// Opens a connection to another broker's replication port.
    fn connect(&self, endpoint: Endpoint) -> BoxFuture<'static, io::Result<net::Socket>>;

    /// Opens a connection to a broker of a mirror's source.
    fn connect_source(&self, endpoint: Endpoint, tls: Option<Tls>) -> BoxFuture<'static, io::Result<net::Socket>>;

    /// Puts a question to another broker's control port.
    fn ask(&self, endpoint: Endpoint, query: Query) -> BoxFuture<'static, Reply>;

    /// The prefix at `url`, with the endpoint and credentials of `store`. It may block.
    fn open_bucket(&self, store: &ObjectStore, url: &str) -> Result<Arc<dyn Bucket>, String>;

    fn storage(&self) -> Arc<dyn Storage>;

    /// The time that the next piece of blocking work on a volume takes. A real disk takes it by blocking the caller,
    /// and gives None.
    fn disk_delay(&self, volume: &Path) -> Option<BoxFuture<'static, ()>>;

    fn random(&self) -> u128;
}
