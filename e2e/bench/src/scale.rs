//! Many partitions on three brokers, under a limit of 4,096 open files.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::client::{Topic, leaders, patiently};
use crate::cluster::{Cluster, busiest_core_share, largest_rss_mib, recycle_pages};
use crate::load::{BULK, SMALL, Workload};
use crate::table;

fn start(scratch: &Path) -> Result<Cluster> {
    setrlimit(Resource::Nofile, Rlimit { current: Some(4096), maximum: Some(4096) })?;
    Cluster::start(scratch, &[])
}

pub fn spread(dir: &Path, rounds: usize) -> Result<()> {
    let scratch = tempfile::tempdir_in(dir)?;
    let cluster = start(scratch.path())?;
    let bootstrap = cluster.address(0);
    let bulk = |partitions: i32, round: usize| -> Result<f64> {
        let topic = Topic::create(&bootstrap, &format!("spread-{partitions}-{round}"), partitions, &[])?;
        Workload { connections: 6, requests_per_connection: 400, ..SMALL }.run(&topic)?;
        recycle_pages(dir)?;
        let rate = BULK.run(&topic)?.megabytes_per_second;
        topic.delete(&bootstrap)?;
        thread::sleep(Duration::from_secs(3));
        Ok(rate)
    };
    let rates = (0..rounds).map(|round| Ok([bulk(6, round)?, bulk(1000, round)?])).collect::<Result<Vec<_>>>()?;
    let medians = [0, 1].map(|side| table::median(rates.iter().map(|rates| rates[side])));
    let names = (1..=rounds).map(|round| round.to_string()).chain(["median".to_owned()]);
    let rows = names.zip(rates.into_iter().chain([medians])).map(|(name, [few, many])| {
        [name, format!("{few:.0} MB/s"), format!("{many:.0} MB/s"), format!("{:.2}", many / few)]
    });
    table::print(["Round", "Bulk over 6 partitions", "Over 1,000", "Ratio"], rows);
    Ok(())
}

/// A request may create no more.
const PARTITIONS_PER_TOPIC: i32 = 10_000;

pub fn run(dir: &Path, topics: usize) -> Result<()> {
    let scratch = tempfile::tempdir_in(dir)?;
    let cluster = start(scratch.path())?;
    let bootstrap = cluster.address(0);
    let began = Instant::now();
    let create = |number| Topic::create(&bootstrap, &format!("wide-{number}"), PARTITIONS_PER_TOPIC, &[]);
    let topics = (0..topics).map(create).collect::<Result<Vec<_>>>()?;
    let creation = began.elapsed();
    // Each connection takes its partitions in turn, so every one gets a few records.
    topics.iter().try_for_each(|topic| Workload { requests_per_connection: 1000, ..SMALL }.run(topic).map(drop))?;
    // Long enough for the new data to be synced and checkpointed.
    thread::sleep(Duration::from_secs(40 + 5 * topics.len() as u64));
    let pids = cluster.pids()?;
    let idle_share = busiest_core_share(&pids, Duration::from_secs(30))?;
    let memory = largest_rss_mib(&pids)?;

    let (victim, killed_at) = (cluster.address(2), Instant::now());
    cluster.kill(2)?;
    for (survivor, topic) in topics.iter().flat_map(|topic| [(0, topic), (1, topic)]) {
        patiently(|| {
            ensure!(!leaders(&cluster.address(survivor), &topic.name, 1)?.contains(&victim), "it still leads");
            Ok(())
        })?;
    }
    let failover = killed_at.elapsed();

    let rows = [
        ("creating them", format!("{creation:.1?}")),
        ("idle CPU of the busiest broker", format!("{:.2}% of a core", idle_share * 100.0)),
        ("RSS of the largest broker", format!("{memory:.0} MiB")),
        ("from SIGKILL to new leaders everywhere", format!("{} ms", failover.as_millis())),
    ];
    table::print(["Measure", "Result"], rows.map(|(name, result)| [name.to_owned(), result]));
    Ok(())
}
