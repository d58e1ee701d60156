//! The links that carry replication between two brokers.
//!
//! A follower dials its leader and shares that link among all the partitions that it follows there. A partition with
//! something to say puts itself in the link's queue, and the link's task gathers all that is queued into one write. So
//! idle partitions cost nothing, and busy ones share system calls.

mod downstream;
mod frames;
mod links;
mod queue;
mod sender;
pub mod throttle;
mod upstream;

use std::time::Duration;

pub use downstream::serve;
pub use links::{Limits, Links};
pub use upstream::Upstreams;

/// Each end speaks at least this often, so that silence means a broken link.
const PING_INTERVAL: Duration = Duration::from_millis(250);

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
