//! What processes have used so far.

use std::fs;

use anyhow::{Context, Result};

use crate::cluster::cpu_seconds;

/// CPU seconds without those of a JVM's compilers, which a process that has run for days no longer spends.
pub fn working_seconds(pids: &[i32]) -> Result<f64> {
    Ok(pids.iter().map(|pid| cpu_seconds(*pid)).sum::<Result<f64>>()? - compiling_seconds(pids)?)
}

/// The CPU seconds of the just-in-time compilers in those processes that are JVMs.
pub fn compiling_seconds(pids: &[i32]) -> Result<f64> {
    compiler_seconds(pids, 1)
}

/// The same with the time that they waited for a core. Among hundreds of threads, a busy compiler gets little CPU.
pub fn compiling_or_waiting_seconds(pids: &[i32]) -> Result<f64> {
    compiler_seconds(pids, 2)
}

/// Sums the first `fields` of each compiler's `schedstat`: its time on a core, then its time waiting for one.
fn compiler_seconds(pids: &[i32], fields: usize) -> Result<f64> {
    let mut nanoseconds = 0.0;
    for pid in pids {
        for thread in fs::read_dir(format!("/proc/{pid}/task"))?.flatten() {
            // A thread may end at any time.
            let read = |file| fs::read_to_string(thread.path().join(file)).unwrap_or_default();
            if read("comm").contains("CompilerThre") {
                nanoseconds +=
                    read("schedstat").split_whitespace().take(fields).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
            }
        }
    }
    Ok(nanoseconds / 1e9)
}

/// The bytes that were not found in the page cache.
pub fn disk_read_bytes(pids: &[i32]) -> Result<u64> {
    let of_process = |pid| {
        let io = fs::read_to_string(format!("/proc/{pid}/io"))?;
        Ok(io.lines().find_map(|line| line.strip_prefix("read_bytes: ")).context("no read_bytes")?.parse::<u64>()?)
    };
    pids.iter().map(of_process).sum()
}
