//! The workloads, and the figures that each gives.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::brokers::BROKERS;
use super::job::Traffic;
use super::report::{Figure, Target};
use super::trial::{Trial, Window};
use super::usage::disk_read_bytes;
use crate::load::{self, BULK};
use crate::page_cache;

/// 768 MiB in few requests, since writing it is not what is measured.
const HISTORY: load::Workload = load::Workload { records_per_batch: 256, requests_per_connection: 512, ..BULK };
/// The p99.9 needs more records than an average does.
const LATENCY_DURATIONS: u32 = 3;

/// Those that measure latency come last, when Kafka has run the longest.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Workload {
    /// 100 producers of keyed 100-byte records, to 12 partitions.
    Keyed,
    /// 4 producers of 1 KiB records in lz4 batches, to 12 partitions.
    Lz4,
    /// The same in zstd batches.
    Zstd,
    /// 10 producers of transactions of 100 keyed 100-byte records, to 6 partitions.
    Transactions,
    /// 20 groups that follow one producer of 1 KiB records, on 6 partitions.
    Groups,
    /// A consumer of 768 MiB that are not in the page cache, beside writes at a fixed rate.
    Backlog,
    /// From a producer of 1 KiB records at a fixed rate to a consumer, on 100 partitions.
    Latency,
}

impl Workload {
    pub fn run(self, trial: &Trial, rate: u32, backlog_niceness: u8) -> Result<(Vec<Figure>, Window)> {
        let small = Traffic { value_bytes: 100, ..Traffic::default() };
        let compressed = |codec: &str| Traffic {
            producers: 4,
            keys: 0,
            burst: 1000,
            compression: codec.into(),
            ..Traffic::default()
        };
        match self {
            Workload::Keyed => throughput(trial, 12, &Traffic { producers: 100, ..small }),
            Workload::Lz4 => throughput(trial, 12, &compressed("lz4")),
            Workload::Zstd => throughput(trial, 12, &compressed("zstd")),
            Workload::Transactions => throughput(trial, 6, &Traffic { producers: 10, transactional: true, ..small }),
            Workload::Groups => throughput(trial, 6, &Traffic { groups: 20, burst: 500, ..Traffic::default() }),
            Workload::Backlog => backlog(trial, rate, backlog_niceness),
            Workload::Latency => latency(trial, rate),
        }
    }
}

fn broker_cpu(window: &Window, records: u64, target: Target) -> Figure {
    Figure::new("broker CPU, µs a record", window.broker_seconds * 1e6 / records as f64, target)
}

/// With groups, a record counts once for each that reads it.
fn throughput(trial: &Trial, partitions: i32, traffic: &Traffic) -> Result<(Vec<Figure>, Window)> {
    let topic = trial.create_topic("records", partitions)?;
    let process = trial.start_client(&topic, traffic, 0)?;
    trial.warm_up(&process)?;
    let window = trial.measure_for(&process, trial.duration)?;
    trial.finish(process, topic, traffic)?;
    let records = if traffic.groups > 0 { window.read } else { window.acknowledged };
    let figures = vec![
        broker_cpu(&window, records, Target::RatioAtMost(1.0 / 3.0)),
        Figure::new("records a second", records as f64 / window.seconds, Target::RatioAtLeast(1.0)),
    ];
    Ok((figures, window))
}

fn latency(trial: &Trial, rate: u32) -> Result<(Vec<Figure>, Window)> {
    let (topic, traffic) = (trial.create_topic("records", 100)?, Traffic { groups: 1, rate, ..Traffic::default() });
    // Otherwise the kernel would write out earlier workloads' records meanwhile.
    rustix::fs::sync();
    let process = trial.start_client(&topic, &traffic, 0)?;
    trial.warm_up(&process)?;
    let window = trial.measure_for(&process, trial.duration * LATENCY_DURATIONS)?;
    trial.finish(process, topic, &traffic)?;
    window.check_rate(rate)?;
    let quantile = |name, quantile| Figure::new(name, window.latency_us(quantile), Target::RatioAtMost(0.5));
    let figures = vec![
        quantile("p50, µs", 0.5),
        quantile("p99, µs", 0.99),
        quantile("p99.9, µs", 0.999),
        broker_cpu(&window, window.read, Target::None),
    ];
    Ok((figures, window))
}

/// Reads the backlog again and again, and evicts it before each pass. Only the passes are measured.
fn backlog(trial: &Trial, rate: u32, niceness: u8) -> Result<(Vec<Figure>, Window)> {
    let (history, live) = (trial.create_topic("history", 6)?, trial.create_topic("live", 6)?);
    let writes = Traffic { rate, ..Traffic::default() };
    let reads = Traffic { producers: 0, value_bytes: HISTORY.record_bytes, ..Traffic::default() };
    HISTORY.run(&history)?;
    let (records, pids) = (u64::try_from(history.records()?)?, trial.brokers.pids()?);
    let writer = trial.start_client(&live, &writes, 0)?;
    let reader = trial.start_client(&history, &reads, niceness)?;
    rustix::fs::sync();
    // One pass warms up the consumer.
    reader.drain(records)?;
    trial.warm_up(&writer)?;
    let quiet = trial.measure_for(&writer, trial.duration)?;

    let (mut draining, mut drained, began) = (Window::default(), 0, Instant::now());
    while began.elapsed() < trial.duration {
        for dir in (0..BROKERS).map(|broker| trial.brokers.dir(broker)) {
            (0..history.leaders.len()).try_for_each(|partition| page_cache::evict(&dir, &history.name, partition))?;
        }
        let before = disk_read_bytes(&pids)?;
        trial.measure(&writer, &mut draining, || {
            let read = reader.drain(records)?;
            ensure!(read == records, "the consumer read {read} records of {records}");
            Ok(())
        })?;
        let cold_share = (disk_read_bytes(&pids)? - before) as f64 / HISTORY.bytes() as f64;
        ensure!(cold_share > 0.9, "only {:.0}% of the backlog came from a disk; try another --dir", cold_share * 100.0);
        drained += records;
    }
    drop(reader);
    history.delete(&trial.brokers.address(0))?;
    trial.finish(writer, live, &writes)?;
    quiet.check_rate(rate)?;
    draining.check_rate(rate)?;

    let megabytes = drained as f64 * HISTORY.record_bytes as f64 / 1e6;
    let (quiet_p99, draining_p99) = (quiet.latency_us(0.99), draining.latency_us(0.99));
    let figures = vec![
        Figure::new("MB/s drained", megabytes / draining.seconds, Target::RatioAtLeast(1.0)),
        Figure::new("writes' p99 alone, µs", quiet_p99, Target::None),
        Figure::new("writes' p99 meanwhile, µs", draining_p99, Target::None),
        Figure::new("growth of that p99", draining_p99 / quiet_p99, Target::OwnAtMost(2.0)),
        broker_cpu(&draining, drained + draining.acknowledged, Target::None),
    ];
    Ok((figures, draining))
}
