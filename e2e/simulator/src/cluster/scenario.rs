//! What a seed draws before the run begins.

use std::time::Duration;

use fastrand::Rng;
use paceline_protocol::metadata::Configs;

use crate::cluster::faults::Fault;

/// The kinds of run. Each allows other faults, and so other promises can be checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Rolls, moves and elections, with no fault but a killed operator. Nothing at all may be lost.
    Routine,
    /// Every fault but the loss of the controller's state.
    Faults,
    /// The store is emptied or restored, and disks keep what they have synced.
    StoreLoss,
    /// The store is down throughout, and the cluster must recover without it.
    Outage,
}

/// What a cluster has besides its own topics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Mirror,
    Remote,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub mode: Mode,
    pub brokers: usize,
    pub racks: usize,
    pub rolls_by_rack: bool,
    pub has_standby: bool,
    pub volumes: usize,
    pub open_files: usize,
    /// Besides plain writers, there are producers with IDs, transactions and groups.
    pub has_producers: bool,
    pub has_mirror: bool,
    /// `remote.upload.interval.ms` and `remote.delete.delay.ms`, if it has an object store.
    pub bucket: Option<(u64, u64)>,
    /// Of a hundred calls to that, how many fail or are held up.
    pub bucket_faults: u32,
    pub session_timeout: Duration,
    pub max_lag: Duration,
    /// The most that a leader sends at a time.
    pub fetch_bytes: u64,
    /// How long faults go on.
    pub length: Duration,
    /// The longest pause between two faults, and between two writes.
    pub fault_gap_ms: u64,
    pub write_gap_ms: u64,
    /// The longest that a fault lasts.
    pub fault_ms: u64,
    /// Each run has a few kinds of fault, since a few kinds often get further than all kinds seldom.
    pub faults: Vec<Fault>,
    /// Of a thousand packets, how many are held up, and how many break their connection.
    pub delays: u32,
    pub losses: u32,
    /// Of a hundred elections and ISR requests, how many are met at once by a fault.
    pub aimed_faults: u32,
    /// Of a hundred writes to the store, how many time out.
    pub store_timeouts: u32,
}

impl Scenario {
    pub fn draw(rng: &mut Rng, kind: Kind) -> Self {
        let mut scenario = Self::draw_cluster(rng, kind == Kind::Mirror);
        if kind == Kind::Remote {
            scenario.bucket = Some((pick(rng, &[150, 400, 2000]), pick(rng, &[100, 500, 2000])));
            scenario.bucket_faults = pick(rng, &[0, 3, 10, 25]);
            scenario.write_gap_ms = pick(rng, &[30, 60, 150]);
            scenario.faults.extend(rng.bool().then_some(Fault::BucketOutage));
            if scenario.mode == Mode::Faults {
                scenario.faults.extend([Fault::Wipe, Fault::Isolate].into_iter().filter(|_| rng.bool()));
            }
        }
        scenario
    }

    fn draw_cluster(rng: &mut Rng, has_mirror: bool) -> Self {
        let mode = match rng.u32(..10) {
            0 => Mode::Routine,
            1 | 2 => Mode::StoreLoss,
            3 => Mode::Outage,
            _ => Mode::Faults,
        };
        let share = rng.u32(2..8);
        let mut faults = Vec::from_iter(Fault::allowed(mode).into_iter().filter(|_| rng.u32(..10) < share));
        faults.push(match mode {
            Mode::Routine => Fault::Roll,
            Mode::Faults | Mode::Outage => Fault::PowerLoss,
            Mode::StoreLoss => Fault::LoseStore,
        });
        if mode == Mode::Faults && rng.u32(..3) == 0 {
            faults.extend([Fault::StoreOutage, Fault::SlowStore, Fault::KillOperator, Fault::SplitOperators]);
        }
        let rough = u32::from(mode != Mode::Routine);
        Scenario {
            mode,
            brokers: pick(rng, &[3, 3, 4, 4, 5]),
            racks: pick(rng, &[1, 2, 3, 3]),
            volumes: pick(rng, &[1, 1, 2]),
            open_files: pick(rng, &[8, 1024, 1024]),
            has_producers: rng.u32(..5) < 2 && !has_mirror,
            has_mirror,
            bucket: None,
            bucket_faults: 0,
            fetch_bytes: pick(rng, &[200, 1 << 20]),
            session_timeout: Duration::from_millis(pick(rng, &[1000, 1000, 1500, 3000])),
            max_lag: Duration::from_millis(pick(rng, &[1000, 2000, 5000, 30_000])),
            length: Duration::from_secs(rng.u64(4..12)),
            fault_gap_ms: pick(rng, &[400, 1000, 1000, 2500]),
            write_gap_ms: pick(rng, &[60, 150, 150, 600]),
            fault_ms: pick(rng, &[500, 2000, 4000, 6000]),
            faults,
            delays: rough * pick(rng, &[0, 2, 10, 40]),
            losses: rough * pick(rng, &[0, 0, 2, 10]),
            aimed_faults: rough * pick(rng, &[0, 3, 10, 30]),
            store_timeouts: rough * pick(rng, &[0, 0, 5, 25]),
            rolls_by_rack: rng.bool(),
            has_standby: mode == Mode::Outage || rng.u32(..4) > 0,
        }
    }

    pub fn config(&self) -> Configs {
        let mut config = Configs::from([
            ("broker.session.timeout.ms".into(), self.session_timeout.as_millis().to_string()),
            ("replica.lag.time.max.ms".into(), self.max_lag.as_millis().to_string()),
            ("replica.fetch.max.bytes".into(), self.fetch_bytes.to_string()),
            (
                "log.cleaner.backoff.ms".into(),
                if self.has_producers || self.has_mirror { "500" } else { "15000" }.into(),
            ),
            ("log.cleaner.dedupe.buffer.size".into(), "1024".into()),
            ("log.retention.check.interval.ms".into(), "3000".into()),
            ("offsets.topic.num.partitions".into(), "1".into()),
            ("offsets.topic.segment.bytes".into(), "1024".into()),
            ("transaction.state.log.num.partitions".into(), "1".into()),
            ("transaction.state.log.segment.bytes".into(), "1024".into()),
            ("transaction.abort.timed.out.transaction.cleanup.interval.ms".into(), "1000".into()),
        ]);
        if let Some((interval_ms, delay_ms)) = self.bucket {
            config.insert("remote.upload.interval.ms".into(), interval_ms.to_string());
            config.insert("remote.delete.delay.ms".into(), delay_ms.to_string());
            if !self.has_producers {
                // After a restore, faults then meet the downloads of compacted logs.
                config.insert("log.cleaner.backoff.ms".into(), "2000".into());
            }
            // Only a leader that gives up on the bucket writes a history other than the bucket's.
            config.insert("remote.recovery.wait.ms".into(), if self.has_standby { "0" } else { "2000" }.into());
            config.insert("log.retention.check.interval.ms".into(), "300".into());
        }
        config
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
