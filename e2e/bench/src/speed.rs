//! Throughput, latency and memory, beside the relay's.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::client::Topic;
use crate::cluster::{Cluster, largest_rss_mib, recycle_pages};
use crate::load::{BULK, Figures, LATENCY, SMALL, read_back};
use crate::{relay, table};

#[derive(clap::Args)]
pub struct Args {
    /// Measure this cluster of at least three brokers, instead of starting one. Topics are made and deleted in it.
    #[arg(long, value_name = "HOST:PORT")]
    bootstrap: Option<String>,
    /// That cluster's broker processes, if they run on this machine, for their memory.
    #[arg(long, value_delimiter = ',', requires = "bootstrap")]
    pids: Vec<i32>,
    /// Each figure is the median of this many rounds.
    #[arg(long, default_value_t = 5)]
    rounds: usize,
}

/// The relay's figures and the cluster's.
type Pair = [Figures; 2];

struct Round {
    bulk: Pair,
    small: Pair,
    latency: Pair,
    read_back: f64,
}

fn round(dir: &Path, bootstrap: &str) -> Result<Round> {
    let topic = Topic::create(bootstrap, &format!("bench-{:08x}", fastrand::u32(..)), 6, &[])?;
    let bulk = || {
        recycle_pages(dir)?;
        let relay = relay::measure(dir, BULK)?;
        recycle_pages(dir)?;
        Ok::<_, anyhow::Error>([relay, BULK.run(&topic)?])
    };
    let pair = |workload| Ok::<_, anyhow::Error>([relay::measure(dir, workload)?, workload.run(&topic)?]);
    let round = Round { latency: pair(LATENCY)?, small: pair(SMALL)?, bulk: bulk()?, read_back: read_back(&topic)? };
    topic.delete(bootstrap)?;
    // Deleting the files would otherwise be charged to the next round's relay.
    thread::sleep(Duration::from_secs(3));
    Ok(round)
}

pub fn run(dir: &Path, args: &Args) -> Result<()> {
    let scratch = tempfile::tempdir_in(dir)?;
    let (bootstrap, pids, _own) = match &args.bootstrap {
        Some(bootstrap) => (bootstrap.clone(), args.pids.clone(), None),
        None => {
            let cluster = Cluster::start(scratch.path(), &[])?;
            (cluster.address(0), cluster.pids()?, Some(cluster))
        }
    };
    let rounds: Vec<Round> = (0..args.rounds).map(|_| round(scratch.path(), &bootstrap)).collect::<Result<_>>()?;
    let row = |name: &str, unit: &str, figures: fn(&Round) -> [f64; 2]| {
        let [relay, cluster] = [0, 1].map(|side| table::median(rounds.iter().map(|round| figures(round)[side])));
        [
            name.to_owned(),
            format!("{relay:.0} {unit}"),
            format!("{cluster:.0} {unit}"),
            format!("{:.2}", cluster / relay),
        ]
    };
    let mut rows = vec![
        row("bulk (64 KiB batches)", "MB/s", |round| round.bulk.map(|side| side.megabytes_per_second)),
        row("small (one 100-byte record)", "/s", |round| round.small.map(|side| side.requests_per_second)),
        row("one write at a time, p50", "µs", |round| round.latency.map(|side| side.p50_us)),
        row("one write at a time, p99", "µs", |round| round.latency.map(|side| side.p99_us)),
        row("read back, against bulk", "MB/s", |round| [round.bulk[0].megabytes_per_second, round.read_back]),
    ];
    if !pids.is_empty() {
        let memory = format!("{:.0} MiB", largest_rss_mib(&pids)?);
        rows.push(["largest broker's RSS".into(), String::new(), memory, String::new()]);
    }
    table::print(["Workload", "Relay", "Cluster", "Ratio"], rows);
    Ok(())
}
