//! A long, light, mixed load, to see whether memory stays flat.

mod churn;
mod groups;
mod memory;
mod reads;
mod workload;
mod writes;

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use self::workload::{Topics, Workload};
use crate::cluster::{Cluster, binary};
use crate::table;

const PORT: usize = 24092;

/// All that the load leaves behind expires within about three minutes, so that nothing should grow after that.
const SETTINGS: &[&str] = &[
    "auto.create.topics.enable=false",
    "group.initial.rebalance.delay.ms=0",
    "log.cleaner.delete.retention.ms=60000",
    "log.retention.check.interval.ms=10000",
    "log.roll.ms=60000",
    "max.incremental.fetch.session.cache.slots=100",
    "offsets.retention.check.interval.ms=10000",
    "offsets.retention.minutes=1",
    "producer.id.expiration.ms=60000",
    "transactional.id.expiration.ms=60000",
    // At its default rate it would use more CPU than the load.
    "log.scrub.bytes.per.second=262144",
];

const WORKLOADS: [Workload; 11] = [
    Workload::new("plain writes", 50, writes::plain),
    Workload::new("writes to a compacted topic", 100, writes::compacted),
    Workload::new("writes with short retention", 100, writes::short_retention),
    Workload::new("transactions with offsets", 1000, writes::transactions),
    Workload::new("short-lived producers", 100, writes::short_lived_producer),
    Workload::new("classic groups", 500, groups::classic),
    Workload::new("groups of the consumer protocol", 500, groups::consumer),
    Workload::new("fetch sessions", 1000, reads::session),
    Workload::new("abandoned fetches", 500, reads::abandoned),
    Workload::new("new connections", 100, churn::connection),
    Workload::new("topics created and deleted", 5000, churn::topic),
];

pub fn run(dir: &Path, minutes: u32) -> Result<()> {
    let scratch = tempfile::tempdir_in(dir)?;
    let cluster = Cluster::start_other(&binary()?, PORT, scratch.path(), SETTINGS)?;
    let (topics, is_over) = (Topics::create(&cluster.address(0))?, AtomicBool::new(false));
    let (watched, tallies) = thread::scope(|scope| {
        let threads = WORKLOADS.each_ref().map(|workload| scope.spawn(|| workload.run(&cluster, &topics, &is_over)));
        let watched = memory::watch(&cluster, Duration::from_secs(60) * minutes);
        is_over.store(true, Relaxed);
        (watched, threads.map(|thread| thread.join().map_err(|_| anyhow!("a workload panicked"))))
    });
    let tallies = tallies.into_iter().collect::<Result<Vec<_>>>()?;
    let rows = WORKLOADS.iter().zip(&tallies).map(|(workload, tally)| {
        let error = tally.last_error.clone().unwrap_or_default();
        [workload.name.to_owned(), tally.done.to_string(), tally.failed.to_string(), error]
    });
    table::print(["Workload", "Rounds done", "Failed", "Last error"], rows);
    watched?.print();
    for (workload, tally) in WORKLOADS.iter().zip(&tallies) {
        let due = workload.rounds_in(Duration::from_secs(60) * minutes);
        ensure!(2 * tally.done >= due, "{}: only {} of {due} rounds were done", workload.name, tally.done);
    }
    Ok(())
}
