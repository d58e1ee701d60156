//! The broker's Prometheus metrics.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use paceline_rpc::metrics::{Histogram, Page};
use paceline_wire::ApiKey;

use crate::broker::Broker;

/// Counters that are not kept by partition.
pub struct Metrics {
    pub connections: AtomicU64,
    pub connections_refused: AtomicU64,
    pub fetched_bytes: AtomicU64,
    pub replication_sent_bytes: AtomicU64,
    pub replication_received_bytes: AtomicU64,
    pub throttled_sent_bytes: AtomicU64,
    pub throttled_received_bytes: AtomicU64,
    pub produced_bytes: AtomicU64,
    pub truncations: AtomicU64,
    /// In the order of [`ApiKey::ALL`].
    requests: Vec<Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        Metrics {
            connections: AtomicU64::new(0),
            connections_refused: AtomicU64::new(0),
            fetched_bytes: AtomicU64::new(0),
            replication_sent_bytes: AtomicU64::new(0),
            replication_received_bytes: AtomicU64::new(0),
            throttled_sent_bytes: AtomicU64::new(0),
            throttled_received_bytes: AtomicU64::new(0),
            produced_bytes: AtomicU64::new(0),
            truncations: AtomicU64::new(0),
            requests: ApiKey::ALL.iter().map(|_| Histogram::default()).collect(),
        }
    }
}

impl Metrics {
    pub fn observe_request(&self, key: ApiKey, took: Duration) {
        if let Ok(index) = ApiKey::ALL.binary_search(&key) {
            self.requests[index].observe(took);
        }
    }
}

/// The answer to a scrape. It runs on the control thread.
pub async fn render(broker: Arc<Broker>) -> String {
    let (metrics, mut page) = (&broker.metrics, Page::default());
    page.gauge("paceline_connections", "Open client connections.", &[], metrics.connections.load(Relaxed));
    for (key, histogram) in ApiKey::ALL.iter().zip(&metrics.requests).filter(|(_, histogram)| histogram.count() > 0) {
        let help = "From reading a request to its answer.";
        page.histogram("paceline_request_duration_seconds", help, &[("api", &key.name())], histogram);
    }
    page.finish()
}
