//! The just-in-time compilers of those processes that are JVMs.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use rustix::process::{Pid, setpriority_process};

/// Their threads' folders in `/proc`.
pub struct Compilers(Vec<PathBuf>);

impl Compilers {
    pub fn of(pids: &[i32]) -> Result<Self> {
        let mut threads = Vec::new();
        for pid in pids {
            threads.extend(fs::read_dir(format!("/proc/{pid}/task"))?.flatten().map(|entry| entry.path()));
        }
        threads
            .retain(|thread| fs::read_to_string(thread.join("comm")).is_ok_and(|name| name.contains("CompilerThre")));
        Ok(Compilers(threads))
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        self.seconds(1)
    }

    /// With the time that they waited for a core. Among hundreds of threads, a busy compiler gets little CPU.
    pub fn busy_seconds(&self) -> Result<f64> {
        self.seconds(2)
    }

    /// Sums the first `fields` of each `schedstat`: the nanoseconds on a core, then those waiting for one.
    fn seconds(&self, fields: usize) -> Result<f64> {
        let mut nanoseconds = 0.0;
        for thread in &self.0 {
            let times = fs::read_to_string(thread.join("schedstat"))?;
            nanoseconds += times.split_whitespace().take(fields).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
        }
        Ok(nanoseconds / 1e9)
    }

    /// Only root may go below 0. For other users this does nothing, and a warm-up takes longer.
    pub fn try_set_niceness(&self, niceness: i32) {
        for thread in self.0.iter().filter_map(|thread| Pid::from_raw(thread.file_name()?.to_str()?.parse().ok()?)) {
            let _ = setpriority_process(Some(thread), niceness);
        }
    }
}
