//! The latency of steady writes, alone and beside work that reads or fills a disk.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use crate::client::{Topic, leaders, patiently};
use crate::cluster::{Cluster, recycle_pages};
use crate::load::{BULK, LATENCY, Workload, consume};
use crate::{page_cache, table};

const REFILLED: usize = 2;

/// About 1,000 writes a second for five seconds.
const STEADY: Workload =
    Workload { connections: 6, requests_per_connection: 1000, pause: Duration::from_millis(5), ..LATENCY };

pub fn run(dir: &Path, count: usize) -> Result<()> {
    let scratch = tempfile::tempdir_in(dir)?;
    let cluster = Cluster::start(scratch.path(), &[])?;
    let history = Topic::create(&cluster.address(0), "history", 6, &[])?;
    let live = Topic::create(&cluster.address(0), "live", 6, &[])?;
    BULK.run(&history)?;
    let mut rounds = Vec::new();
    for _ in 0..count {
        let (history, live) = (settled(&cluster, &history)?, settled(&cluster, &live)?);
        // The writes go to the brokers that stay up, in every case alike.
        let mut writable = live.clone();
        writable.leaders.truncate(1);
        ensure!(writable.leaders[0] != cluster.address(REFILLED), "broker {REFILLED} leads the first partition");
        recycle_pages(dir)?;
        rustix::fs::sync();
        let quiet = STEADY.run(&writable)?.p99_us;
        let (reading, read_rate) = beside_cold_reader(&cluster, &history, &writable)?;
        rounds.push([quiet, reading, beside_refill(&cluster, &writable)?, read_rate]);
    }
    let [quiet, reading, refilling, read_rate] =
        [0, 1, 2, 3].map(|index| table::median(rounds.iter().map(|round| round[index])));
    let row = |name: String, p99: f64| [name, format!("{p99:.0} µs"), format!("{:.2}", p99 / quiet)];
    let rows = [
        row("nothing".into(), quiet),
        row(format!("a consumer of cold history, at {read_rate:.0} MB/s"), reading),
        row("a broker that refills".into(), refilling),
    ];
    table::print(["Steady writes beside", "p99", "Ratio"], rows);
    Ok(())
}

/// Once it is in sync and has its first leaders again.
fn settled(cluster: &Cluster, topic: &Topic) -> Result<Topic> {
    patiently(|| {
        let found = Topic::find(&cluster.address(0), &topic.name)?;
        ensure!(found.leaders == topic.leaders, "the leaders of {} have not returned", topic.name);
        Ok(found)
    })
}

fn drop_from_page_cache(cluster: &Cluster, topic: &Topic, partition: usize) -> Result<()> {
    (0..3).try_for_each(|broker| page_cache::evict(&cluster.broker_dir(broker), &topic.name, partition))
}

/// Also returns the reader's MB/s. It reads as fast as it can.
fn beside_cold_reader(cluster: &Cluster, history: &Topic, live: &Topic) -> Result<(f64, f64)> {
    let (done, began) = (AtomicBool::new(false), Instant::now());
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            // A real consumer has cores of its own. On Linux this lowers only the calling thread.
            rustix::process::setpriority_process(None, 19)?;
            let partitions = (0..history.leaders.len()).cycle().take_while(|_| !done.load(Ordering::Relaxed));
            let read = |partition| {
                drop_from_page_cache(cluster, history, partition)?;
                consume(history, partition)
            };
            partitions.map(read).sum::<Result<usize>>()
        });
        let figures = STEADY.run(live);
        done.store(true, Ordering::Relaxed);
        let bytes = reader.join().map_err(|_| anyhow!("the reader panicked"))??;
        Ok((figures?.p99_us, bytes as f64 / 1e6 / began.elapsed().as_secs_f64()))
    })
}

/// Wipes a broker, which then refills at the default rate.
fn beside_refill(cluster: &Cluster, live: &Topic) -> Result<f64> {
    let (folder, wiped) = (cluster.broker_dir(REFILLED), cluster.broker_dir(REFILLED).with_extension("wiped"));
    cluster.kill(REFILLED)?;
    fs::rename(folder, &wiped)?;
    patiently(|| cluster.broker_dir(REFILLED).join("history-0").metadata().context("no refill has begun"))?;
    let figures = STEADY.run(live)?;
    ensure!(leaders(&cluster.address(0), "history", 3).is_err(), "the refill ended before the measurement did");
    fs::remove_dir_all(wiped)?;
    Ok(figures.p99_us)
}
