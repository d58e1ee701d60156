//! What processes have used so far.

use std::fs;

use anyhow::{Context, Result};

use super::compilers::Compilers;
use crate::cluster::cpu_seconds;

/// CPU seconds without those of a JVM's compilers, which a process that has run for days no longer spends.
pub fn working_seconds(pids: &[i32]) -> Result<f64> {
    Ok(pids.iter().map(|pid| cpu_seconds(*pid)).sum::<Result<f64>>()? - Compilers::of(pids)?.cpu_seconds()?)
}

/// The bytes that were not found in the page cache.
pub fn disk_read_bytes(pids: &[i32]) -> Result<u64> {
    let of_process = |pid| {
        let io = fs::read_to_string(format!("/proc/{pid}/io"))?;
        Ok(io.lines().find_map(|line| line.strip_prefix("read_bytes: ")).context("no read_bytes")?.parse::<u64>()?)
    };
    pids.iter().map(of_process).sum()
}
