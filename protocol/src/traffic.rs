//! What clients ask of a broker, for `paceline top` and for metrics.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// What traffic is summed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dimension {
    User,
    Client,
    Listener,
    Tenant,
    Topic,
}

/// The traffic of one user, client ID, listener or topic. A topic has no connections and no throttled time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub produced_bytes: u64,
    pub fetched_bytes: u64,
    /// For a topic, each partition that a request writes to or gets records from counts as one.
    pub requests: u64,
    pub throttled_micros: u64,
    /// Open now.
    pub connections: u64,
}

impl Usage {
    /// What has been added since `earlier`.
    pub fn since(self, earlier: Usage) -> Usage {
        Usage {
            produced_bytes: self.produced_bytes.saturating_sub(earlier.produced_bytes),
            fetched_bytes: self.fetched_bytes.saturating_sub(earlier.fetched_bytes),
            requests: self.requests.saturating_sub(earlier.requests),
            throttled_micros: self.throttled_micros.saturating_sub(earlier.throttled_micros),
            connections: self.connections,
        }
    }

    /// For ranking. A request or a connection weighs as much as a kilobyte, so that a flood of either shows too.
    pub fn weight(&self) -> u64 {
        self.produced_bytes + self.fetched_bytes + 1024 * (self.requests + self.connections)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.produced_bytes += other.produced_bytes;
        self.fetched_bytes += other.fetched_bytes;
        self.requests += other.requests;
        self.throttled_micros += other.throttled_micros;
        self.connections += other.connections;
    }
}
