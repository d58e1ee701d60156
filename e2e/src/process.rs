//! Faults of single processes in a `dev` cluster.

use std::fmt;
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::{Cluster, http_get, wait_for, wait_until};

/// One child of `paceline dev`. A number stands for that broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Process {
    Broker(i32),
    Controller,
}

impl From<i32> for Process {
    fn from(id: i32) -> Self {
        Process::Broker(id)
    }
}

impl fmt::Display for Process {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Process::Broker(id) => write!(formatter, "broker-{id}"),
            Process::Controller => formatter.write_str("controller"),
        }
    }
}

/// The state letter and parent of a process that has not been reaped.
fn state_and_parent(pid: i32) -> Option<(char, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.chars().next()?, fields.next()?.parse().ok()?))
}

/// Slows a process's syncs until it is dropped.
pub struct SlowSyncs(Child);

impl Drop for SlowSyncs {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Cluster {
    /// From when this returns, each sync that the process begins takes `delay` longer.
    pub fn delay_syncs(&self, process: impl Into<Process>, delay: Duration) -> SlowSyncs {
        let (pid, log) = (self.pid(process).unwrap(), self.scratch().join("strace"));
        let inject = format!("inject=fsync,fdatasync:delay_enter={}", delay.as_micros());
        let mut strace = Command::new("strace");
        strace.args(["-f", "-e", "trace=fsync,fdatasync", "-e", &inject, "-p", &pid.to_string()]);
        let slow =
            SlowSyncs(strace.stdin(Stdio::null()).stderr(fs::File::create(&log).unwrap()).spawn().expect("strace"));
        wait_until("strace to attach", || fs::read_to_string(&log).unwrap().contains("attached with"));
        slow
    }

    /// The most memory that the process has had resident.
    pub fn peak_memory_bytes(&self, process: impl Into<Process>) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid(process).unwrap())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
    }

    fn marker(&self, process: Process, extension: &str) -> PathBuf {
        self.dir().join(format!("{process}.{extension}"))
    }

    /// The ID of the process, if it runs. A stale pid file gives none, so no stranger is ever signalled.
    pub fn pid(&self, process: impl Into<Process>) -> Option<i32> {
        let pid = fs::read_to_string(self.marker(process.into(), "pid")).ok()?.trim().parse().ok()?;
        (Some(state_and_parent(pid)?.1) == self.supervisor_pid()).then_some(pid)
    }

    /// Sends a signal, first waiting for the process to run, and returns its ID.
    pub fn signal(&self, process: impl Into<Process>, signal: Signal) -> i32 {
        let process = process.into();
        let pid = wait_for(&format!("{process} to run"), || self.pid(process).ok_or("it is down"));
        self.note(&format!("{signal:?} to {process}"));
        kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
        pid
    }

    fn end(&self, process: Process, signal: Signal) {
        let pid = self.signal(process, signal);
        wait_until(&format!("{process} to end"), || self.pid(process) != Some(pid));
    }

    /// SIGKILL. Returns once it is gone; unless it is held, it is back a second later.
    pub fn kill(&self, process: impl Into<Process>) {
        self.end(process.into(), Signal::KILL);
    }

    /// SIGTERM. Returns once it is gone; unless it is held, it is back a second later.
    pub fn terminate(&self, process: impl Into<Process>) {
        self.end(process.into(), Signal::TERM);
    }

    /// SIGSTOP. Returns once it has stopped.
    pub fn freeze(&self, process: impl Into<Process>) {
        let pid = self.signal(process, Signal::STOP);
        wait_until("the process to freeze", || matches!(state_and_parent(pid), Some(('T', _))));
    }

    /// SIGCONT.
    pub fn thaw(&self, process: impl Into<Process>) {
        self.signal(process, Signal::CONT);
    }

    /// Once it ends, it stays down until [`Cluster::revive`].
    pub fn hold(&self, process: impl Into<Process>) {
        fs::write(self.marker(process.into(), "hold"), "").unwrap();
    }

    /// Kills it and keeps it down.
    pub fn crash(&self, process: impl Into<Process>) {
        let process = process.into();
        self.hold(process);
        self.kill(process);
    }

    /// Lets a held process start again, and does not wait for it.
    pub fn release(&self, process: impl Into<Process>) {
        let _ = fs::remove_file(self.marker(process.into(), "hold"));
    }

    /// Lets it start again if it is held, and waits until a broker is registered or the controller answers.
    pub fn revive(&self, process: impl Into<Process>) {
        let process = process.into();
        self.release(process);
        match process {
            Process::Controller => drop(self.report()),
            Process::Broker(_) => wait_for(&format!("{process} to be ready"), || {
                match http_get(&self.metrics_address(process), "/readyz") {
                    Ok((200, _)) => Ok(()),
                    other => Err(other),
                }
            }),
        }
    }
}
