//! What syncing every write and a real client cost.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::client::Topic;
use crate::cluster::{Cluster, recycle_pages};
use crate::load::{BULK, LATENCY, SMALL, Workload};
use crate::table;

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
