//! The broker's Prometheus metrics. What concerns the cluster as a whole comes from the controller.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use paceline_protocol::BrokerId;
use paceline_rpc::metrics::{Labels, Page};

use crate::coordinators::transactions;
use crate::kafka::api::Services;
use crate::platform::clock;

/// A scrape goes without the replicas' figures rather than wait for a hung disk.
const LONGEST_SURVEY: Duration = Duration::from_secs(3);

/// The answer to a scrape. It runs on the control thread, which must lock no replica.
pub async fn render(services: Arc<Services>) -> String {
    let surveyed = services.clone();
    let survey =
        services.cache.is_registered().then(|| services.platform.run_blocking(move || survey_replicas(&surveyed)));
    let mut page = match survey {
        Some(survey) => tokio::time::timeout(LONGEST_SURVEY, survey).await.ok().flatten().unwrap_or_default(),
        None => Page::default(),
    };
    page.label_all(&[("broker", &services.cache.me)]);
    let help = "1 while the broker has a session with a controller.";
    page.gauge("paceline_broker_controller_connected", help, &[], u8::from(services.controller.is_connected()));
    services.metrics.write(&mut page);
    write_process(&mut page);
    page.finish()
}

fn survey_replicas(services: &Services) -> Page {
    let (view, mut page) = (services.cache.view(), Page::default());
    page.label_all(&[("broker", &services.cache.me)]);
    services.metrics.traffic.write(&view.topic_counters(), &mut page);
    let (mut leaders, mut followers, mut bytes) = (0, 0, 0);
    let mut lags = BTreeMap::<BrokerId, (i64, Duration)>::new();
    for partition in view.partitions() {
        let Ok(state) = partition.lock() else { continue };
        let (log, replica) = (&state.log, &state.replica);
        *(if replica.is_leader() { &mut leaders } else { &mut followers }) += 1;
        bytes += log.bytes();
        let labels: Labels = &[("topic", &partition.topic), ("partition", &partition.id.index)];
        if view.config.per_partition_metrics {
            page.gauge("paceline_partition_log_start_offset", "Its oldest record.", labels, log.earliest());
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
        for follower in led.iter().flat_map(|led| led.brokers()).filter(|&follower| follower != services.cache.me) {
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
    let oldest = transactions::oldest_open_ms(&services.transactions) as f64 / 1000.0;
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
