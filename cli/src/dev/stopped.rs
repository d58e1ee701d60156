//! Keeping one broker of a running `dev` cluster down, from another process.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use paceline_protocol::BrokerId;
use rustix::process::{Pid, Signal, kill_process};

use crate::terminal::warn;

const POLL: Duration = Duration::from_millis(50);
const MOST_POLLS: u32 = 1200;

/// The broker starts again when this is dropped.
pub struct StoppedBroker {
    data: PathBuf,
    /// None if someone else holds it down.
    hold_file: Option<PathBuf>,
}

impl StoppedBroker {
    /// Keeps other commands from stopping a broker, until the file is closed.
    pub fn lock(cluster: &Path) -> Result<fs::File> {
        let file = fs::File::create(cluster.join("replace.lock"))?;
        file.try_lock().context("another broker is being replaced")?;
        Ok(file)
    }

    pub async fn stop(cluster: &Path, broker: BrokerId) -> Result<Self> {
        let data = cluster.join(format!("broker-{broker}"));
        let (hold_file, pid_file) = (data.with_extension("hold"), data.with_extension("pid"));
        let stopped = Self { data, hold_file: fs::File::create_new(&hold_file).is_ok().then(|| hold_file.clone()) };
        ensure!(hold_file.exists(), "cannot create {}", hold_file.display());
        let running = || Pid::from_raw(fs::read_to_string(&pid_file).ok()?.trim().parse().ok().filter(|pid| *pid > 0)?);
        for _ in 0..MOST_POLLS {
            // The first pause lets a start that was under way write its file.
            tokio::time::sleep(POLL).await;
            if running().is_none_or(|pid| kill_process(pid, Signal::TERM).is_err()) {
                return Ok(stopped);
            }
        }
        anyhow::bail!("broker {broker} does not stop")
    }

    pub fn delete_data(self) -> Result<()> {
        if self.hold_file.is_none() {
            warn(format_args!("it stays down until {} is removed", self.data.with_extension("hold").display()));
        }
        fs::remove_dir_all(&self.data).with_context(|| format!("cannot delete {}", self.data.display()))
    }
}

impl Drop for StoppedBroker {
    fn drop(&mut self) {
        let _ = self.hold_file.as_ref().map(fs::remove_file);
    }
}
