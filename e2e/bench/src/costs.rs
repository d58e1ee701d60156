//! What syncing every write, background reads and a real client cost.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::{Advice, fadvise};

use crate::client::{Topic, leaders, patiently};
use crate::cluster::{Cluster, recycle_pages};
use crate::load::{BULK, LATENCY, SMALL, Workload, consume};
use crate::table;

/// About 1,000 writes a second for five seconds.
const STEADY: Workload =
    Workload { connections: 6, requests_per_connection: 1000, pause: Duration::from_millis(5), ..LATENCY };

type Row = [String; 4];

fn row(name: &str, unit: &str, baseline: f64, result: f64) -> Row {
    [name.into(), format!("{baseline:.0} {unit}"), format!("{result:.0} {unit}"), format!("{:.2}", result / baseline)]
}

pub fn run(dir: &Path) -> Result<()> {
    let scratch = tempfile::tempdir_in(dir)?;
    let cluster = Cluster::start(scratch.path(), &[])?;
    let bootstrap = cluster.address(0);
    let history = Topic::create(&bootstrap, "history", 6, &[])?;
    let synced = Topic::create(&bootstrap, "synced", 6, &[("flush.messages", "1")])?;
    let (few, some) =
        (Workload { requests_per_connection: 2000, ..LATENCY }, Workload { requests_per_connection: 1000, ..SMALL });
    recycle_pages(dir)?;
    let bulk = BULK.run(&history)?.megabytes_per_second;
    rustix::fs::sync();
    let mut rows = vec![
        row("flush.messages=1: one write at a time, p50", "µs", few.run(&history)?.p50_us, few.run(&synced)?.p50_us),
        row(
            "flush.messages=1: small",
            "/s",
            some.run(&history)?.requests_per_second,
            some.run(&synced)?.requests_per_second,
        ),
        row("flush.messages=1: bulk", "MB/s", bulk, BULK.run(&synced)?.megabytes_per_second),
    ];
    synced.delete(&bootstrap)?;
    rows.push(row("bulk from librdkafka (kcat)", "MB/s", bulk, kcat_bulk(scratch.path(), &bootstrap, &history.name)?));

    let live = Topic::create(&bootstrap, "live", 6, &[])?;
    rustix::fs::sync();
    let quiet = STEADY.run(&live)?.p99_us;
    rows.push(row(
        "p99 of steady writes beside a cold reader",
        "µs",
        quiet,
        beside_cold_reader(&cluster, &history, &live)?,
    ));
    rows.push(row("p99 of steady writes beside a refill", "µs", quiet, beside_refill(&cluster, &live)?));
    table::print(["Measure", "Baseline", "Result", "Ratio"], rows);
    Ok(())
}

fn kcat_bulk(dir: &Path, bootstrap: &str, topic: &str) -> Result<f64> {
    let path = dir.join("lines");
    let mut lines = BufWriter::new(File::create(&path)?);
    let line = format!("{}\n", "x".repeat(BULK.record_bytes));
    (0..BULK.bytes() / BULK.record_bytes).try_for_each(|_| lines.write_all(line.as_bytes()))?;
    lines.flush()?;
    let began = Instant::now();
    let mut kcat = Command::new("kcat");
    kcat.args(["-P", "-b", bootstrap, "-t", topic, "-X", "enable.idempotence=true", "-l"]).arg(&path);
    ensure!(kcat.stdin(Stdio::null()).status().context("cannot run kcat")?.success(), "kcat failed");
    Ok(BULK.bytes() as f64 / 1e6 / began.elapsed().as_secs_f64())
}

fn drop_from_page_cache(cluster: &Cluster, topic: &Topic, partition: usize) -> Result<()> {
    for broker in 0..3 {
        for entry in fs::read_dir(cluster.broker_dir(broker).join(format!("{}-{partition}", topic.name)))? {
            if let Ok(file) = File::open(entry?.path()) {
                fadvise(&file, 0, None, Advice::DontNeed)?;
            }
        }
    }
    Ok(())
}

fn beside_cold_reader(cluster: &Cluster, history: &Topic, live: &Topic) -> Result<f64> {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            (0..history.leaders.len()).cycle().take_while(|_| !done.load(Ordering::Relaxed)).try_for_each(|partition| {
                drop_from_page_cache(cluster, history, partition)?;
                consume(history, partition).map(drop)
            })
        });
        let figures = STEADY.run(live);
        done.store(true, Ordering::Relaxed);
        reader.join().map_err(|_| anyhow!("the reader panicked"))??;
        Ok(figures?.p99_us)
    })
}

/// Wipes broker 2 and writes to a partition that it will not take back while it refills.
fn beside_refill(cluster: &Cluster, live: &Topic) -> Result<f64> {
    let steady_leader = |leader: &String| *leader != cluster.address(2);
    ensure!(live.leaders.first().is_some_and(steady_leader), "broker 2 leads the first partition");
    cluster.kill(2)?;
    fs::rename(cluster.broker_dir(2), cluster.broker_dir(2).with_extension("wiped"))?;
    thread::sleep(Duration::from_secs(2));
    let first = patiently(|| leaders(&cluster.address(0), &live.name, 3))?.swap_remove(0);
    let figures = STEADY.run(&Topic { name: live.name.clone(), leaders: vec![first] })?;
    ensure!(leaders(&cluster.address(0), "history", 3).is_err(), "the refill ended before the measurement did");
    Ok(figures.p99_us)
}
