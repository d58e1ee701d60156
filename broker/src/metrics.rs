//! The counters that the broker's parts keep.

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use paceline_rpc::metrics::{Histogram, Labels, Page};
use paceline_wire::ApiKey;

use crate::platform::log_limit::LogLimit;
use crate::platform::net::MemoryPool;
use crate::traffic::Traffic;

/// Counters that are not kept by partition.
#[derive(Default)]
pub struct Metrics {
    pub connections: AtomicU64,
    pub connections_refused: AtomicU64,
    pub failed_logins: AtomicU64,
    pub denied_requests: AtomicU64,
    pub fetched_bytes: AtomicU64,
    pub replication_sent_bytes: AtomicU64,
    pub replication_received_bytes: AtomicU64,
    pub throttled_sent_bytes: AtomicU64,
    pub throttled_received_bytes: AtomicU64,
    pub produced_bytes: AtomicU64,
    pub mirrored_bytes: AtomicU64,
    pub truncations: AtomicU64,
    pub object_store: ObjectStoreMetrics,
    pub request_memory: OnceLock<MemoryPool>,
    pub traffic: Arc<Traffic>,
    requests: Requests,
}

/// They stay at zero without an object store.
#[derive(Default)]
pub struct ObjectStoreMetrics {
    pub requests: AtomicU64,
    pub failures: AtomicU64,
    pub uploaded_bytes: AtomicU64,
    pub downloaded_bytes: AtomicU64,
    pub is_failing: AtomicBool,
    pub lag_ms: AtomicU64,
}

impl ObjectStoreMetrics {
    fn write(&self, page: &mut Page) {
        let (help, is_failing) = ("1 while `paceline status` names a fault of it.", self.is_failing.load(Relaxed));
        page.gauge("paceline_broker_object_store_failing", help, &[], u8::from(is_failing));
        let (help, lag) = ("How long an upload has been due.", self.lag_ms.load(Relaxed) as f64 / 1000.0);
        page.gauge("paceline_broker_object_store_lag_seconds", help, &[], lag);
        for (name, help, counter) in [
            ("paceline_broker_object_store_requests", "Calls to the object store.", &self.requests),
            ("paceline_broker_object_store_failures", "Those that failed.", &self.failures),
            ("paceline_broker_object_store_uploaded_bytes", "What was written there.", &self.uploaded_bytes),
            ("paceline_broker_object_store_downloaded_bytes", "What was read from there.", &self.downloaded_bytes),
        ] {
            page.counter(name, help, &[], counter.load(Relaxed));
        }
    }
}

/// In the order of [`ApiKey::ALL`].
struct Requests(Vec<Histogram>);

impl Default for Requests {
    fn default() -> Self {
        Requests(ApiKey::ALL.iter().map(|_| Histogram::default()).collect())
    }
}

impl Metrics {
    /// Counts and logs it.
    pub fn note_failed_login(&self, listener: &str, address: SocketAddr, cause: &dyn Display) {
        static LINES: LogLimit = LogLimit::new();
        self.failed_logins.fetch_add(1, Relaxed);
        if let Some(unlogged) = LINES.admit() {
            tracing::info!(%address, listener, %cause, unlogged, "a client failed to log in");
        }
    }

    /// As a leader and as a follower.
    pub fn appended_bytes(&self) -> u64 {
        self.produced_bytes.load(Relaxed) + self.replication_received_bytes.load(Relaxed)
    }

    /// As a leader.
    pub fn led_bytes(&self) -> u64 {
        self.produced_bytes.load(Relaxed) + self.mirrored_bytes.load(Relaxed)
    }

    pub fn observe_request(&self, key: ApiKey, took: Duration) {
        if let Ok(index) = ApiKey::ALL.binary_search(&key) {
            self.requests.0[index].observe(took);
        }
    }

    pub fn write(&self, page: &mut Page) {
        self.object_store.write(page);
        let memory = self.request_memory.get().map_or(0, MemoryPool::used);
        page.gauge("paceline_broker_request_memory_bytes", "What requests and unread answers hold.", &[], memory);
        if let Some(pool) = self.request_memory.get() {
            page.gauge("paceline_broker_request_memory_limit_bytes", "The size of that pool.", &[], pool.limit());
        }
        page.gauge("paceline_broker_connections", "Open client connections.", &[], self.connections.load(Relaxed));
        for (name, help, counter) in [
            ("paceline_broker_connections_refused", "Connections past the limit.", &self.connections_refused),
            ("paceline_broker_failed_logins", "Connections that failed TLS or SASL.", &self.failed_logins),
            ("paceline_broker_denied_requests", "Requests for which a right was lacking.", &self.denied_requests),
            ("paceline_broker_produced_bytes", "Batches that clients have written.", &self.produced_bytes),
            ("paceline_broker_fetched_bytes", "Batches that clients have read.", &self.fetched_bytes),
            ("paceline_broker_mirrored_bytes", "Batches fetched from the sources of mirrors.", &self.mirrored_bytes),
            ("paceline_broker_truncations", "Logs cut back to match a leader's.", &self.truncations),
        ] {
            page.counter(name, help, &[], counter.load(Relaxed));
        }
        for (direction, all, throttled) in [
            ("sent", &self.replication_sent_bytes, &self.throttled_sent_bytes),
            ("received", &self.replication_received_bytes, &self.throttled_received_bytes),
        ] {
            let labels: Labels = &[("direction", &direction)];
            page.counter("paceline_broker_replication_bytes", "Batches replicated.", labels, all.load(Relaxed));
            let help = "Batches replicated under a throttle.";
            page.counter("paceline_broker_throttled_bytes", help, labels, throttled.load(Relaxed));
        }
        for (key, histogram) in ApiKey::ALL.iter().zip(&self.requests.0).filter(|(_, histogram)| histogram.count() > 0)
        {
            let help = "From reading a request to its answer.";
            page.histogram("paceline_broker_request_duration_seconds", help, &[("api", &key.name())], histogram);
        }
    }
}
