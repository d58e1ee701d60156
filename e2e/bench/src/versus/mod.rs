//! Paceline beside Apache Kafka, under the same workloads from Java's client and librdkafka.
//!
//! The clusters run one after the other, since even an idle JVM compiles and collects garbage on the shared cores.

mod brokers;
mod compilers;
pub mod job;
pub mod librdkafka;
mod process;
mod report;
mod text;
mod trial;
mod usage;
mod workloads;

use std::fmt::Debug;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};

use self::brokers::{Brokers, Side};
use self::process::Client;
use self::report::{Comparison, Figure, rounded};
use self::trial::{Trial, Window};
use self::workloads::Workload;
use crate::cluster::recycle_pages;

/// A new Kafka cluster has all of its code to compile, and not only that of one workload.
const FIRST_WARM_UPS: u32 = 6;

#[derive(clap::Args)]
pub struct Args {
    /// Only these workloads, separated by commas.
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// Only this client.
    #[arg(long)]
    client: Option<Client>,
    /// Only this cluster.
    #[arg(long)]
    side: Option<Side>,
    /// How long to measure each workload. Latency is measured for three times as long.
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u64).range(1..=3600))]
    seconds: u64,
    /// The longest warm-up before each workload, or six times that before the first. It ends earlier when the
    /// JVMs have stopped compiling.
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u64).range(..=3600))]
    warm_up_seconds: u64,
    /// Records a second, in the workloads that measure latency.
    #[arg(long, default_value_t = 300, value_parser = value_parser!(u32).range(1..))]
    rate: u32,
    /// How far the backlog's consumer gives way to other processes. A real one has cores of its own. Use 0 on a busy
    /// machine, where it would not run at all.
    #[arg(long, default_value_t = 19, value_parser = value_parser!(u8).range(..=19))]
    backlog_niceness: u8,
}

/// Those that were asked for, or else all.
fn chosen<T: ValueEnum + PartialEq>(asked: &[T]) -> Vec<T> {
    T::value_variants().iter().filter(|value| asked.is_empty() || asked.contains(value)).cloned().collect()
}

fn name(value: impl Debug) -> String {
    format!("{value:?}").to_lowercase()
}

pub fn run(dir: &Path, args: &Args) -> Result<()> {
    let (mut cases, mut comparisons) = (Vec::new(), Vec::new());
    for workload in chosen(&args.workloads) {
        for client in chosen(args.client.as_slice()) {
            cases.push((workload, client));
            let (workload, client) = (name(workload), name(client));
            comparisons.push(Comparison { workload, client, kafka: Vec::new(), paceline: Vec::new() });
        }
    }
    let (began, mut failed) = (Instant::now(), Vec::new());
    for side in chosen(args.side.as_slice()) {
        let scratch = tempfile::tempdir_in(dir)?;
        let text = scratch.path().join("values.json");
        fs::write(&text, text::events())?;
        let brokers = Brokers::start(side, scratch.path())?;
        recycle_pages(dir)?;
        for (index, (&(workload, client), comparison)) in cases.iter().zip(&mut comparisons).enumerate() {
            let warm_ups = if index == 0 { FIRST_WARM_UPS } else { 1 };
            let trial = Trial {
                brokers: &brokers,
                client,
                name: format!("{}-{}-{}", name(side), name(workload), name(client)),
                text: &text,
                longest_warm_up: Duration::from_secs(args.warm_up_seconds) * warm_ups,
                duration: Duration::from_secs(args.seconds),
            };
            let outcome = workload.run(&trial, args.rate, args.backlog_niceness);
            eprint!("{:4} s  {}: ", began.elapsed().as_secs(), trial.name);
            match outcome {
                Ok((figures, window)) => {
                    eprintln!("{}", summary(&figures, &window));
                    match side {
                        Side::Kafka => comparison.kafka = figures,
                        Side::Paceline => comparison.paceline = figures,
                    }
                }
                // The other workloads' figures are still worth having.
                Err(error) => {
                    eprintln!("failed: {error:#}");
                    failed.push(trial.name);
                }
            }
        }
    }
    report::print(&comparisons);
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

/// The shares of the cores show what limited a rate, and whether the warm-up was long enough.
fn summary(figures: &[Figure], window: &Window) -> String {
    let figures: Vec<_> = figures.iter().map(|figure| format!("{} {}", figure.name, rounded(figure.value))).collect();
    let [brokers, client, compilers] =
        [window.broker_seconds, window.client_seconds, window.compiling_seconds].map(|used| used / window.seconds);
    format!("{}. Cores: brokers {brokers:.2}, client {client:.2}, compilers {compilers:.2}", figures.join("; "))
}
