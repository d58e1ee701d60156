//! One supervised process.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::output::Output;

const RESTART_DELAY: Duration = Duration::from_secs(1);
const HOLD_POLL: Duration = Duration::from_millis(50);
/// A pod's default grace period.
const GRACE: Duration = Duration::from_secs(30);

/// Holds the supervisor's process ID in its children.
const PARENT_VARIABLE: &str = "PACELINE_DEV_PARENT";

/// What the supervisor wants of a child, by rising urgency.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    Run,
    Stop,
    Kill,
}

pub struct Child {
    name: String,
    program: PathBuf,
    arguments: Vec<OsString>,
    /// Made before each start, as a kubelet mounts volumes.
    folders: Vec<PathBuf>,
    pid_file: PathBuf,
    hold_file: PathBuf,
    output: Output,
    endings: watch::Sender<u32>,
}

impl Child {
    pub fn new(
        name: String,
        program: PathBuf,
        arguments: Vec<OsString>,
        folders: Vec<PathBuf>,
        cluster_folder: &Path,
        output: Output,
    ) -> Self {
        let pid_file = cluster_folder.join(format!("{name}.pid"));
        let hold_file = pid_file.with_extension("hold");
        Self { name, program, arguments, folders, pid_file, hold_file, output, endings: watch::Sender::new(0) }
    }

    /// Runs the process again and again, and returns once it has been ordered to stop and is gone.
    pub async fn keep_running(&self, mut orders: watch::Receiver<Order>) {
        let mut delay = Duration::ZERO;
        loop {
            tokio::select! {
                biased;
                () = ordered(&mut orders, Order::Stop) => break,
                () = self.may_start(delay) => {}
            }
            let ending = self.run_once(&mut orders).await;
            let next = if *orders.borrow() == Order::Run { "; starting it again in 1 s" } else { "" };
            match ending {
                Ok(status) if status.success() && next.is_empty() => {}
                Ok(status) => self.output.note(&format!("{} ended ({status}){next}", self.name)),
                Err(error) => self.output.note(&format!("cannot run {}: {error}{next}", self.name)),
            }
            self.endings.send_modify(|count| *count = count.saturating_add(1));
            delay = RESTART_DELAY;
        }
        let _ = fs::remove_file(&self.pid_file);
    }

    /// Returns once the process has ended this many times.
    pub async fn has_ended(&self, times: u32) {
        let _ = self.endings.subscribe().wait_for(|count| *count >= times).await;
    }

    async fn may_start(&self, delay: Duration) {
        sleep(delay).await;
        if self.hold_file.exists() {
            self.output.note(&format!("{} stays down until {} is removed", self.name, self.hold_file.display()));
        }
        while self.hold_file.exists() {
            sleep(HOLD_POLL).await;
        }
    }

    async fn run_once(&self, orders: &mut watch::Receiver<Order>) -> io::Result<ExitStatus> {
        for folder in &self.folders {
            // A volume that cannot be made is the broker's to report; it runs on its others.
            let _ = fs::create_dir_all(folder);
        }
        let mut process = Command::new(&self.program)
            .args(&self.arguments)
            .env(PARENT_VARIABLE, std::process::id().to_string())
            // In a group of its own it is spared the terminal's Ctrl-C, so the cluster stops in our order.
            .process_group(0)
            .stdin(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let pid = process.id().and_then(|id| Pid::from_raw(id.cast_signed())).ok_or(io::ErrorKind::NotFound)?;
        if let Err(error) = self.write_pid(pid) {
            self.output.note(&format!("cannot write {}: {error}", self.pid_file.display()));
        }
        let log = self.output.forward(&self.name, process.stderr.take());
        let life = async {
            tokio::select! {
                status = process.wait() => return status,
                () = ordered(orders, Order::Stop) => {}
            }
            // It is not reaped yet, so the ID is still its own. A frozen process must be woken to act on the signal.
            kill_process(pid, Signal::TERM)?;
            kill_process(pid, Signal::CONT)?;
            tokio::select! {
                status = process.wait() => return status,
                _ = timeout(GRACE, ordered(orders, Order::Kill)) => {}
            }
            process.kill().await?;
            process.wait().await
        };
        tokio::join!(life, log).0
    }

    /// A script that reads the file never sees it half written.
    fn write_pid(&self, pid: Pid) -> io::Result<()> {
        let draft = self.pid_file.with_extension("new");
        fs::write(&draft, format!("{}\n", pid.as_raw_nonzero()))?;
        fs::rename(draft, &self.pid_file)
    }
}

async fn ordered(orders: &mut watch::Receiver<Order>, least: Order) {
    let _ = orders.wait_for(|order| *order >= least).await;
}

/// In a child of `paceline dev`, has the kernel end this process when the supervisor dies, however that happens.
pub fn end_with_parent() {
    let parent =
        std::env::var(PARENT_VARIABLE).ok().and_then(|text| Pid::from_raw(text.parse::<u32>().ok()?.try_into().ok()?));
    let Some(parent) = parent else { return };
    #[cfg(target_os = "linux")]
    if rustix::process::getppid() == Some(parent) {
        let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    }
    if rustix::process::test_kill_process(parent) == Err(rustix::io::Errno::SRCH) {
        std::process::exit(1);
    }
}
