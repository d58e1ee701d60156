//! The steps that all workloads share: starting a client, warming up, measuring, and checking that nothing is missing.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::brokers::{BROKERS, Brokers};
use super::compilers::Compilers;
use super::job::{Job, Traffic};
use super::process::{Client, ClientProcess};
use super::usage::working_seconds;
use crate::client::Topic;

/// The JVMs are warm once their compilers together have work for less than this share of the time.
const WARM_COMPILING_SHARE: f64 = 0.1;
/// With the usual priority, the compilers get so little of the busy cores that a warm-up takes minutes.
const WARM_UP_COMPILER_NICENESS: i32 = -10;
const WARM_UP_STEP: Duration = Duration::from_secs(2);
/// How far the records done in a window may be from those due in it.
const RATE_TOLERANCE: f64 = 0.05;

/// One workload, with one client, on one cluster.
pub struct Trial<'a> {
    pub brokers: &'a Brokers,
    pub client: Client,
    /// Starts the names of its topics, groups and transactional IDs.
    pub name: String,
    pub text: &'a Path,
    pub longest_warm_up: Duration,
    pub duration: Duration,
}

/// What happened while measuring.
#[derive(Default)]
pub struct Window {
    pub seconds: f64,
    pub acknowledged: u64,
    pub read: u64,
    pub broker_seconds: f64,
    pub client_seconds: f64,
    pub compiling_seconds: f64,
    /// Sorted.
    latencies_us: Vec<u64>,
}

impl Window {
    pub fn latency_us(&self, quantile: f64) -> f64 {
        let index = (self.latencies_us.len() as f64 * quantile) as usize;
        self.latencies_us.get(index).map_or(f64::NAN, |latency| *latency as f64)
    }

    /// Too many records mean that the client was still catching up when the window began.
    pub fn check_rate(&self, rate: u32) -> Result<()> {
        let (done, due) = (self.latencies_us.len() as f64, f64::from(rate) * self.seconds);
        ensure!(
            (done / due - 1.0).abs() <= RATE_TOLERANCE,
            "{done} records arrived while {due:.0} were due; lower --rate"
        );
        Ok(())
    }
}

impl Trial<'_> {
    pub fn create_topic(&self, suffix: &str, partitions: i32) -> Result<Topic> {
        Topic::create(&self.brokers.address(0), &format!("{}-{suffix}", self.name), partitions, &[])
    }

    pub fn start_client(&self, topic: &Topic, traffic: &Traffic, niceness: u8) -> Result<ClientProcess> {
        let bootstrap = (0..BROKERS).map(|broker| self.brokers.address(broker)).collect::<Vec<_>>().join(",");
        let job = Job { bootstrap, topic: topic.name.clone(), text: self.text.into(), traffic: traffic.clone() };
        ClientProcess::start(self.client, &job, niceness)
    }

    /// Lets `process` work until the brokers' and its own compilers are nearly idle, or the time for that is over.
    pub fn warm_up(&self, process: &ClientProcess) -> Result<()> {
        let began = Instant::now();
        process.count()?;
        let compilers = Compilers::of(&[self.brokers.pids()?, vec![process.pid()]].concat())?;
        compilers.try_set_niceness(WARM_UP_COMPILER_NICENESS);
        loop {
            let before = compilers.busy_seconds()?;
            thread::sleep(WARM_UP_STEP);
            let share = (compilers.busy_seconds()? - before) / WARM_UP_STEP.as_secs_f64();
            if share < WARM_COMPILING_SHARE || began.elapsed() + WARM_UP_STEP / 2 > self.longest_warm_up {
                break;
            }
        }
        compilers.try_set_niceness(0);
        // Lets the work that the compilers held up drain away.
        thread::sleep(WARM_UP_STEP / 4);
        Ok(())
    }

    /// Adds to `window` what happens during `work`.
    pub fn measure(
        &self,
        process: &ClientProcess,
        window: &mut Window,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (brokers, client) = (self.brokers.pids()?, [process.pid()]);
        let compilers = Compilers::of(&[&brokers[..], &client].concat())?;
        let (client_before, compiling_before) = (working_seconds(&client)?, compilers.cpu_seconds()?);
        let brokers_before = working_seconds(&brokers)?;
        let (before, began) = (process.begin()?, Instant::now());
        work()?;
        let after = process.count()?;
        window.seconds += began.elapsed().as_secs_f64();
        window.latencies_us.extend(process.latencies_us()?);
        window.broker_seconds += working_seconds(&brokers)? - brokers_before;
        window.client_seconds += working_seconds(&client)? - client_before;
        window.compiling_seconds += compilers.cpu_seconds()? - compiling_before;
        window.acknowledged += after.acknowledged - before.acknowledged;
        window.read += after.read - before.read;
        window.latencies_us.sort_unstable();
        ensure!(self.brokers.pids()? == brokers, "a broker was restarted");
        Ok(())
    }

    pub fn measure_for(&self, process: &ClientProcess, duration: Duration) -> Result<Window> {
        let mut window = Window::default();
        self.measure(process, &mut window, || {
            thread::sleep(duration);
            Ok(())
        })?;
        ensure!(window.acknowledged > 0, "nothing was acknowledged in {duration:?}");
        Ok(window)
    }

    /// Checks that all that was sent is in the log and was read by every group, and deletes the topic.
    pub fn finish(&self, process: ClientProcess, topic: Topic, traffic: &Traffic) -> Result<()> {
        let counts = process.finish()?;
        let (written, offsets) = (counts.acknowledged, u64::try_from(topic.records()?)?);
        // A transaction's marker takes an offset in each partition that it wrote to.
        let transactions = if traffic.transactional { written / traffic.burst } else { 0 };
        let expected = written..=written + transactions * topic.leaders.len() as u64;
        ensure!(expected.contains(&offsets), "{written} records were acknowledged, but the log has {offsets} offsets");
        let to_read = written * traffic.groups as u64;
        ensure!(counts.read == to_read, "the groups read {} records, not {to_read}", counts.read);
        topic.delete(&self.brokers.address(0))
    }
}
