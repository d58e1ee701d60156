//! Start-up time, restart time and memory as the logs grow. It needs 31 GB of disk.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;

use crate::client::{Topic, patiently};
use crate::cluster::{Cluster, largest_rss_mib};
use crate::load::{BULK, LATENCY, Workload};
use crate::table;

const ONE_WRITE: Workload = Workload { connections: 6, requests_per_connection: 1, ..LATENCY };
const GIGABYTE: Workload = Workload { requests_per_connection: 2544, ..BULK };

pub fn run(dir: &Path) -> Result<()> {
    let scratch = tempfile::tempdir_in(dir)?;
    let mut rows = Vec::new();

    let began = Instant::now();
    let cluster = Cluster::start(scratch.path(), &[])?;
    let topic = Topic::create(&cluster.address(0), "growing", 6, &[])?;
    patiently(|| ONE_WRITE.run(&topic))?;
    rows.push(["from `paceline dev` to the first acknowledged write".into(), format!("{:.0?}", began.elapsed())]);

    for gigabytes in 1..=10 {
        GIGABYTE.run(&topic)?;
        if matches!(gigabytes, 1 | 10) {
            let memory = largest_rss_mib(&cluster.pids()?)?;
            rows.push([format!("RSS of the largest broker, with {gigabytes} GB"), format!("{memory:.0} MiB")]);
        }
    }
    drop(cluster);

    let began = Instant::now();
    let cluster = Cluster::start(scratch.path(), &[])?;
    patiently(|| ONE_WRITE.run(&Topic::find(&cluster.address(0), &topic.name)?))?;
    rows.push([
        "from a clean restart with 10 GB to a write on each partition".into(),
        format!("{:.0?}", began.elapsed()),
    ]);
    table::print(["Measure", "Result"], rows);
    Ok(())
}
