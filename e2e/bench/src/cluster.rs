//! A `paceline dev` cluster to measure, and what its processes use.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

const PORT: usize = 19092;

/// The `paceline` binary that lies beside this one.
pub fn binary() -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name("paceline"))
}

pub struct Cluster {
    supervisor: Child,
    pub dir: PathBuf,
    port: usize,
}

impl Cluster {
    /// Waits until it is ready.
    pub fn start(dir: &Path, settings: &[&str]) -> Result<Self> {
        Self::start_other(&binary()?, PORT, dir, settings)
    }

    pub fn start_other(binary: &Path, port: usize, dir: &Path, settings: &[&str]) -> Result<Self> {
        Self::launch((binary, port), dir, settings, |_| {})
    }

    /// `extend` adds to its command line.
    pub fn start_with(dir: &Path, settings: &[&str], extend: impl FnOnce(&mut Command)) -> Result<Self> {
        Self::launch((&binary()?, PORT), dir, settings, extend)
    }

    fn launch(
        (binary, port): (&Path, usize),
        dir: &Path,
        settings: &[&str],
        extend: impl FnOnce(&mut Command),
    ) -> Result<Self> {
        let mut command = Command::new(binary);
        command.args(["dev", "--port", &port.to_string(), "--data-dir"]).arg(dir.join("data"));
        command.args(settings.iter().flat_map(|setting| ["--set", setting]));
        extend(&mut command);
        let log = dir.join("dev.log");
        command.stdout(Stdio::piped()).stderr(File::create(&log)?);
        let mut supervisor = command.spawn().with_context(|| format!("cannot run {}", binary.display()))?;
        let mut lines = BufReader::new(supervisor.stdout.take().context("no output")?).lines();
        let cluster = Cluster { supervisor, dir: dir.join("data"), port };
        let ready = lines.any(|line| line.is_ok_and(|line| line.contains("ready")));
        ensure!(ready, "paceline dev ended: {}", fs::read_to_string(log)?);
        thread::spawn(move || lines.count());
        Ok(cluster)
    }

    pub fn address(&self, broker: usize) -> String {
        format!("127.0.0.1:{}", self.port + broker)
    }

    pub fn cli(&self, arguments: &[&str]) -> Result<()> {
        let output = Command::new(binary()?).args(arguments).arg("--dev").arg(&self.dir).output()?;
        ensure!(output.status.success(), "paceline {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    pub fn broker_dir(&self, broker: usize) -> PathBuf {
        self.dir.join(format!("broker-{broker}"))
    }

    pub fn pids(&self) -> Result<Vec<i32>> {
        (0..3)
            .map(|broker| Ok(fs::read_to_string(self.dir.join(format!("broker-{broker}.pid")))?.trim().parse()?))
            .collect()
    }

    pub fn controller_pid(&self) -> Result<i32> {
        Ok(fs::read_to_string(self.dir.join("controller.pid"))?.trim().parse()?)
    }

    /// It is started again a second later.
    pub fn kill(&self, broker: usize) -> Result<()> {
        Ok(kill_process(Pid::from_raw(self.pids()?[broker]).context("bad pid file")?, Signal::KILL)?)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if kill_process(Pid::from_child(&self.supervisor), Signal::TERM).is_ok() {
            let _ = self.supervisor.wait();
        }
    }
}

/// Fills more page cache than a bulk run will, and frees it. In a virtual machine the first use of a page costs several
/// times as much as the next, which would favour whichever side runs second.
pub fn recycle_pages(dir: &Path) -> Result<()> {
    let (mut file, mebibyte) = (tempfile::tempfile_in(dir)?, vec![1; 1 << 20]);
    Ok((0..2560).try_for_each(|_| file.write_all(&mebibyte))?)
}

/// The resident memory of the largest of these processes.
pub fn largest_rss_mib(pids: &[i32]) -> Result<f64> {
    pids.iter().try_fold(0.0, |largest: f64, pid| Ok(largest.max(proc_field(*pid, "status", "VmRSS:")? / 1024.0)))
}

/// The number after `name` in one of a process's files in /proc.
pub fn proc_field(pid: i32, file: &str, name: &str) -> Result<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    Ok(value.with_context(|| format!("/proc/{pid}/{file} has no {name}"))?.parse()?)
}

/// The share of a core that the busiest of these processes uses over the next `period`.
pub fn busiest_core_share(pids: &[i32], period: Duration) -> Result<f64> {
    let before: Vec<f64> = pids.iter().map(|pid| cpu_seconds(*pid)).collect::<Result<_>>()?;
    thread::sleep(period);
    pids.iter().zip(before).try_fold(0.0, |busiest: f64, (pid, before)| {
        Ok(busiest.max((cpu_seconds(*pid)? - before) / period.as_secs_f64()))
    })
}

pub fn cpu_seconds(pid: i32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks: f64 = fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<_, _>>()?;
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}
