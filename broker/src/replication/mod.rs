//! The links that carry replication between two brokers.
//!
//! A follower dials its leader and shares that link among all the partitions that it follows there. A partition with
//! something to say puts itself in the link's queue, and the link's task gathers all that is queued into one write. So
//! idle partitions cost nothing, and busy ones share system calls.

mod downstream;
mod frames;
mod sender;
mod upstream;

use std::sync::Arc;
use std::time::Duration;

use crate::metrics::Metrics;
use crate::platform::Platform;
use crate::replicas::MetadataCache;
pub use downstream::lead;

/// Each end speaks at least this often, so that silence means a broken link.
const PING_INTERVAL: Duration = Duration::from_millis(250);

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);

/// A broker's links, at both ends.
pub struct Replication {
    platform: Arc<dyn Platform>,
    cache: Arc<MetadataCache>,
    metrics: Arc<Metrics>,
    upstreams: upstream::Upstreams,
}

impl Replication {
    pub fn new(platform: Arc<dyn Platform>, cache: Arc<MetadataCache>, metrics: Arc<Metrics>) -> Self {
        Replication { platform, cache, metrics, upstreams: upstream::Upstreams::default() }
    }
}
