//! This build against another, with the workloads of `speed`.
//!
//! Two runs of `speed` differ by more than most changes do. Here both clusters stay up and take turns within seconds of
//! each other, so what the machine does meanwhile cancels out.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::client::Topic;
use crate::cluster::{Cluster, recycle_pages};
use crate::load::{BULK, LATENCY, SMALL, read_back};
use crate::table;

const OTHER_PORT: usize = 19492;
const READS: usize = 3;
const NAMES: [&str; 5] = ["bulk, MB/s", "small, requests/s", "p50, µs", "p99, µs", "read back, MB/s"];

fn measure(dir: &Path, cluster: &Cluster) -> Result<[f64; 5]> {
    let topic = Topic::create(&cluster.address(0), &format!("bench-{:08x}", fastrand::u32(..)), 6, &[])?;
    let (latency, small) = (LATENCY.run(&topic)?, SMALL.run(&topic)?);
    recycle_pages(dir)?;
    let bulk = BULK.run(&topic)?;
    let read = table::median((0..READS).map(|_| read_back(&topic)).collect::<Result<Vec<_>>>()?);
    topic.delete(&cluster.address(0))?;
    // Its files are deleted within this time.
    thread::sleep(Duration::from_secs(2));
    Ok([bulk.megabytes_per_second, small.requests_per_second, latency.p50_us, latency.p99_us, read])
}

pub fn run(dir: &Path, other: &Path, rounds: usize) -> Result<()> {
    let dirs = [tempfile::tempdir_in(dir)?, tempfile::tempdir_in(dir)?];
    let clusters =
        [Cluster::start_other(other, OTHER_PORT, dirs[0].path(), &[])?, Cluster::start(dirs[1].path(), &[])?];
    let mut figures = vec![[[0.0; 5]; 2]; rounds];
    for (round, pair) in figures.iter_mut().enumerate() {
        for side in [round % 2, 1 - round % 2] {
            pair[side] = measure(dirs[side].path(), &clusters[side])?;
        }
    }
    let rows = NAMES.iter().enumerate().map(|(index, name)| {
        let [other, this] =
            [0, 1].map(|side| format!("{:.0}", table::median(figures.iter().map(|pair| pair[side][index]))));
        let mut ratios = Vec::from_iter(figures.iter().map(|pair| pair[1][index] / pair[0][index]));
        ratios.sort_by(f64::total_cmp);
        let [low, high] = [1, 3].map(|quarter| ratios.get(rounds * quarter / 4).copied().unwrap_or_default());
        [(*name).to_owned(), other, this, format!("{:.3}", table::median(ratios)), format!("{low:.2} to {high:.2}")]
    });
    table::print(["Workload", "Other", "This", "Median ratio", "Middle half"], rows);
    Ok(())
}
