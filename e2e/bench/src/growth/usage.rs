//! What a cluster's processes use while some work is done, from /proc.

use std::collections::HashMap;
use std::ffi::OsString;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::Result;

use crate::cluster::{Cluster, cpu_seconds, proc_field};

/// User and system time are each rounded down to a tick of 10 ms.
const TICK_ERROR_SECONDS: f64 = 0.02;
const QUIET_PERIOD: Duration = Duration::from_millis(300);
const QUIET_CORE_SHARE: f64 = 0.05;
const LONGEST_SETTLING: Duration = Duration::from_secs(10);

/// Of several processes, CPU time and writes are sums, and memory is the largest.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub cpu_seconds: f64,
    /// To files.
    pub written_mib: f64,
    pub peak_mib: f64,
    /// The peak, less the RSS at the start.
    pub added_mib: f64,
}

pub struct Cost {
    pub brokers: Usage,
    pub controller: Usage,
    pub wall_seconds: f64,
}

impl Cost {
    pub fn cpu_seconds(&self) -> f64 {
        self.brokers.cpu_seconds + self.controller.cpu_seconds
    }
}

struct Sample {
    pid: i32,
    thread_nanoseconds: HashMap<OsString, u64>,
    tick_seconds: f64,
    written_bytes: f64,
    rss_kib: f64,
}

impl Sample {
    fn take(pid: i32) -> Result<Self> {
        let threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten().filter_map(|thread| {
            let schedstat = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            Some((thread.file_name(), schedstat.split(' ').next()?.parse().ok()?))
        });
        Ok(Sample {
            pid,
            thread_nanoseconds: threads.collect(),
            tick_seconds: cpu_seconds(pid)?,
            written_bytes: proc_field(pid, "io", "write_bytes:")?,
            rss_kib: proc_field(pid, "status", "VmRSS:")?,
        })
    }

    fn usage_since(&self) -> Result<Usage> {
        let (now, peak_kib) = (Sample::take(self.pid)?, proc_field(self.pid, "status", "VmHWM:")?);
        let before = |thread| self.thread_nanoseconds.get(thread).copied().unwrap_or(0);
        let nanoseconds: u64 = now.thread_nanoseconds.iter().map(|(id, ran)| ran.saturating_sub(before(id))).sum();
        Ok(Usage {
            // The threads' figures are exact, but only the ticks include threads that have ended.
            cpu_seconds: (nanoseconds as f64 / 1e9).max(now.tick_seconds - self.tick_seconds - TICK_ERROR_SECONDS),
            written_mib: (now.written_bytes - self.written_bytes) / f64::from(1 << 20),
            peak_mib: peak_kib / 1024.0,
            added_mib: (peak_kib - self.rss_kib).max(0.0) / 1024.0,
        })
    }
}

pub struct Meter {
    brokers: Vec<Sample>,
    controller: Sample,
    began: Instant,
}

impl Meter {
    fn new(cluster: &Cluster) -> Result<Self> {
        let brokers = cluster.pids()?.into_iter().map(Sample::take).collect::<Result<_>>()?;
        Ok(Meter { brokers, controller: Sample::take(cluster.controller_pid()?)?, began: Instant::now() })
    }

    /// Starts once the cluster has finished what came before.
    pub fn start(cluster: &Cluster) -> Result<Self> {
        settle(cluster)?;
        for pid in cluster.pids()?.into_iter().chain([cluster.controller_pid()?]) {
            // This resets the peak RSS.
            fs::write(format!("/proc/{pid}/clear_refs"), "5")?;
        }
        Self::new(cluster)
    }

    /// The cost so far.
    pub fn read(&self) -> Result<Cost> {
        let (wall_seconds, mut brokers) = (self.began.elapsed().as_secs_f64(), Usage::default());
        for sample in &self.brokers {
            let usage = sample.usage_since()?;
            brokers.cpu_seconds += usage.cpu_seconds;
            brokers.written_mib += usage.written_mib;
            brokers.peak_mib = brokers.peak_mib.max(usage.peak_mib);
            brokers.added_mib = brokers.added_mib.max(usage.added_mib);
        }
        Ok(Cost { brokers, controller: self.controller.usage_since()?, wall_seconds })
    }
}

/// Waits until the cluster is nearly idle, or for ten seconds.
pub fn settle(cluster: &Cluster) -> Result<()> {
    let began = Instant::now();
    loop {
        let meter = Meter::new(cluster)?;
        thread::sleep(QUIET_PERIOD);
        let cost = meter.read()?;
        if cost.cpu_seconds() < QUIET_CORE_SHARE * cost.wall_seconds || began.elapsed() > LONGEST_SETTLING {
            return Ok(());
        }
    }
}

pub fn cost_of(cluster: &Cluster, work: impl FnOnce() -> Result<()>) -> Result<Cost> {
    let meter = Meter::start(cluster)?;
    work()?;
    meter.read()
}
