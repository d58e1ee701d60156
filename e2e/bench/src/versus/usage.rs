//! What processes have used so far.

use anyhow::Result;

use super::compilers::Compilers;
use crate::cluster::{cpu_seconds, proc_field};

/// CPU seconds without those of a JVM's compilers, which a process that has run for days no longer spends.
pub fn working_seconds(pids: &[i32]) -> Result<f64> {
    Ok(pids.iter().map(|pid| cpu_seconds(*pid)).sum::<Result<f64>>()? - Compilers::of(pids)?.cpu_seconds()?)
}

/// The bytes that were not found in the page cache.
pub fn disk_read_bytes(pids: &[i32]) -> Result<u64> {
    pids.iter().map(|pid| Ok(proc_field(*pid, "io", "read_bytes:")? as u64)).sum()
}
