//! The broker's Prometheus metrics. What concerns the cluster as a whole comes from the controller.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use paceline_protocol::BrokerId;
use paceline_rpc::metrics::{Histogram, Labels, Page};
use paceline_wire::ApiKey;

use crate::broker::Broker;
use crate::net::MemoryPool;
use crate::{clock, transactions};

/// A scrape goes without the replicas' figures rather than wait for a hung disk.
const LONGEST_SURVEY: Duration = Duration::from_secs(3);

/// Counters that are not kept by partition.
#[derive(Default)]
pub struct Metrics {
    pub connections: AtomicU64,
    pub connections_refused: AtomicU64,
    pub failed_logins: AtomicU64,
    pub fetched_bytes: AtomicU64,
    pub replication_sent_bytes: AtomicU64,
    pub replication_received_bytes: AtomicU64,
    pub throttled_sent_bytes: AtomicU64,
    pub throttled_received_bytes: AtomicU64,
    pub produced_bytes: AtomicU64,
    pub truncations: AtomicU64,
    pub request_memory: OnceLock<MemoryPool>,
    requests: Requests,
}

/// In the order of [`ApiKey::ALL`].
struct Requests(Vec<Histogram>);

impl Default for Requests {
    fn default() -> Self {
        Requests(ApiKey::ALL.iter().map(|_| Histogram::default()).collect())
    }
}

impl Metrics {
    /// As a leader and as a follower.
    pub fn appended_bytes(&self) -> u64 {
        self.produced_bytes.load(Relaxed) + self.replication_received_bytes.load(Relaxed)
    }

    pub fn observe_request(&self, key: ApiKey, took: Duration) {
        if let Ok(index) = ApiKey::ALL.binary_search(&key) {
            self.requests.0[index].observe(took);
        }
    }

    fn write(&self, page: &mut Page) {
        let memory = self.request_memory.get().map_or(0, MemoryPool::used);
        page.gauge("paceline_broker_request_memory_bytes", "What requests and unread answers hold.", &[], memory);
        page.gauge("paceline_broker_connections", "Open client connections.", &[], self.connections.load(Relaxed));
        for (name, help, counter) in [
            ("paceline_broker_connections_refused", "Connections past the limit.", &self.connections_refused),
            ("paceline_broker_failed_logins", "Connections that failed TLS or SASL.", &self.failed_logins),
            ("paceline_broker_produced_bytes", "Batches that clients have written.", &self.produced_bytes),
            ("paceline_broker_fetched_bytes", "Batches that clients have read.", &self.fetched_bytes),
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

/// The answer to a scrape. It runs on the control thread, which must lock no replica.
pub async fn render(broker: Arc<Broker>) -> String {
    let surveyed = broker.clone();
    let survey = broker.network.get().map(|network| network.spawn_blocking(move || survey_replicas(&surveyed)));
    let mut page = match survey {
        Some(survey) => {
            tokio::time::timeout(LONGEST_SURVEY, survey).await.ok().and_then(Result::ok).unwrap_or_default()
        }
        None => Page::default(),
    };
    page.label_all(&[("broker", &broker.id)]);
    let help = "1 while the broker has a session with a controller.";
    page.gauge("paceline_broker_controller_connected", help, &[], u8::from(broker.controller.is_connected()));
    broker.metrics.write(&mut page);
    write_process(&mut page);
    page.finish()
}

fn survey_replicas(broker: &Arc<Broker>) -> Page {
    let (view, mut page) = (broker.view(), Page::default());
    page.label_all(&[("broker", &broker.id)]);
    let (mut leaders, mut followers, mut bytes) = (0, 0, 0);
    let mut lags = BTreeMap::<BrokerId, (i64, Duration)>::new();
    for partition in view.partitions() {
        let Ok(state) = partition.lock() else { continue };
        let (log, replica) = (&state.log, &state.replica);
        *(if replica.is_leader() { &mut leaders } else { &mut followers }) += 1;
        bytes += log.bytes();
        let labels: Labels = &[("topic", &partition.topic), ("partition", &partition.id.index)];
        if view.config.per_partition_metrics {
            page.gauge("paceline_partition_log_start_offset", "Its oldest record.", labels, log.start());
            page.gauge(
                "paceline_partition_high_watermark",
                "The end of what is committed.",
                labels,
                replica.high_watermark(),
            );
            page.gauge("paceline_partition_log_end_offset", "The next offset to write.", labels, log.end());
            page.gauge("paceline_partition_size_bytes", "The size of its segments.", labels, log.bytes());
        }
        let led = view.metadata.partition(partition.id).filter(|_| replica.is_leader());
        for follower in led.iter().flat_map(|led| led.brokers()).filter(|&follower| follower != broker.id) {
            // One that this leader has never heard counts from the start of the epoch.
            let position =
                replica.position_of(follower).or_else(|| log.epochs().starts().last().map(|epoch| epoch.offset));
            let offsets = (log.end() - position.unwrap_or(log.start())).max(0);
            let lag = lags.entry(follower).or_default();
            *lag = (lag.0.max(offsets), lag.1.max(replica.lag_of(clock::now(), follower).unwrap_or_default()));
            if view.config.per_partition_metrics {
                let labels = [labels, &[("follower", &follower)]].concat();
                page.gauge(
                    "paceline_partition_follower_lag_offsets",
                    "How far a follower is behind.",
                    &labels,
                    offsets,
                );
            }
        }
    }
    for (role, count) in [("leader", leaders), ("follower", followers)] {
        page.gauge("paceline_broker_replicas", "Open replicas.", &[("role", &role)], count);
    }
    page.gauge("paceline_broker_log_size_bytes", "The size of all its replicas.", &[], bytes);
    let help = "The age of the oldest open transaction that it coordinates or that holds up a partition that it leads.";
    let oldest = transactions::oldest_open_ms(broker) as f64 / 1000.0;
    page.gauge("paceline_broker_oldest_open_transaction_seconds", help, &[], oldest);
    for (follower, (offsets, time)) in lags {
        let labels: Labels = &[("follower", &follower)];
        page.gauge(
            "paceline_broker_follower_lag_offsets",
            "The most that it is behind in a partition.",
            labels,
            offsets,
        );
        page.gauge(
            "paceline_broker_follower_lag_seconds",
            "The longest since it was level.",
            labels,
            time.as_secs_f64(),
        );
    }
    page
}

fn write_process(page: &mut Page) {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    // By the numbers of proc(5). The second field is the command's name, which may hold spaces.
    let field = |number: usize| stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse::<u64>().ok();
    if let (Some(user), Some(system), Some(pages)) = (field(14), field(15), field(24)) {
        let seconds = (user + system) as f64 / rustix::param::clock_ticks_per_second() as f64;
        page.counter("process_cpu_seconds", "User and system time.", &[], seconds);
        page.gauge("process_resident_memory_bytes", "Resident memory.", &[], pages * rustix::param::page_size() as u64);
    }
    if let Ok(open) = std::fs::read_dir("/proc/self/fd") {
        page.gauge("process_open_fds", "Open file descriptors.", &[], open.count());
    }
    if let Some(limit) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
        page.gauge("process_max_fds", "The limit on open file descriptors.", &[], limit);
    }
}
