//! One partition on three production logs, each with its production replica.
//!
//! Every job of a log runs in single steps, between which anything else may happen, and a broker may die at any
//! operation on its disk. Decisions reach all brokers at once, since the cluster simulation covers late and lost ones.

mod clients;
mod cluster;
mod faults;
mod history;
mod host;
mod maintenance;
mod reader;
mod retention;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use paceline_log::{LogConfig, LogError};
use paceline_protocol::Moment;

use self::clients::Producer;
use self::cluster::Cluster;
use self::history::History;
use self::reader::Reader;
use crate::{Failure, Tally};

const BROKERS: usize = 3;
/// Together they are shorter than a leader waits for an overtaken batch, so no client may be told of a gap.
const STEPS: usize = 2000;
const STEP: Duration = Duration::from_millis(2);
const HEALING_STEPS: usize = 20_000;
const BACKFILL_SPEED: i64 = 20;

/// A checker's name, and what it saw.
struct Violation(&'static str, String);

type Result<T = ()> = std::result::Result<T, Violation>;

impl From<LogError> for Violation {
    fn from(error: LogError) -> Self {
        Violation(if error.is_volume_failure() { "volume" } else { "log" }, error.to_string())
    }
}

impl From<std::io::Error> for Violation {
    fn from(error: std::io::Error) -> Self {
        Violation("log", error.to_string())
    }
}

impl From<paceline_records::BatchError> for Violation {
    fn from(error: paceline_records::BatchError) -> Self {
        Violation("log", error.to_string())
    }
}

fn require(holds: bool, checker: &'static str, message: impl FnOnce() -> String) -> Result {
    if holds { Ok(()) } else { Err(Violation(checker, message())) }
}

/// What a seed draws, and what all parts of a run share.
struct Env {
    rng: fastrand::Rng,
    now: Moment,
    tally: Tally,
    trace: bool,
    compacted: bool,
    deletes_records: bool,
    /// Records are deleted by their timestamps, which then advance much faster than the clock.
    backfills: bool,
    forgets_producers: bool,
    evicts_producers: bool,
    /// The broker whose compaction falls behind the others'.
    slow_compactor: Option<usize>,
    /// A move between volumes takes one in this many of its turns.
    move_pause: u32,
    keys: u8,
    max_keys: usize,
    max_sort_bytes: u64,
    log_config: LogConfig,
    delete_retention_ms: i64,
}

impl Env {
    fn new(seed: u64, trace: bool) -> Env {
        let mut rng = fastrand::Rng::with_seed(seed);
        let compacted = rng.u8(..6) > 0;
        let backfills = !compacted && rng.bool();
        Env {
            now: Moment(1),
            tally: Tally::default(),
            trace,
            compacted,
            deletes_records: backfills || rng.u8(..4) == 0,
            backfills,
            forgets_producers: rng.bool(),
            evicts_producers: rng.u8(..3) == 0,
            slow_compactor: rng.bool().then(|| rng.usize(..BROKERS)),
            move_pause: rng.u32(1..8),
            keys: rng.u8(4..40),
            max_keys: if rng.bool() { rng.usize(2..8) } else { 100 },
            max_sort_bytes: [0, rng.u64(..4000), u64::MAX][rng.usize(..3)],
            log_config: LogConfig { segment_bytes: rng.u64(150..1500), segment_ms: rng.i64(20..500) },
            delete_retention_ms: rng.i64(0..100),
            rng,
        }
    }

    /// That of a record made at `moment`.
    fn timestamp(&self, moment: Moment) -> i64 {
        moment.0 as i64 * if self.backfills { BACKFILL_SPEED } else { 1 }
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    fn note(&mut self, broker: usize, what: &'static str) {
        self.tally.add(what, 1);
        self.say(|| format!("broker {broker}: {what}"));
    }

    fn say(&self, line: impl FnOnce() -> String) {
        if self.trace {
            println!("{:>6}  {}", self.now.0, line());
        }
    }
}

struct World {
    cluster: Cluster,
    producers: Vec<Producer>,
    history: History,
    /// A consumer whose fetches run between other steps.
    reader: Option<Reader>,
}

impl World {
    fn run(env: &mut Env) -> Result {
        let producers = (0..4).map(Producer::new).collect();
        let mut world = World { cluster: Cluster::new(env)?, producers, history: History::default(), reader: None };
        for _ in 0..STEPS {
            if env.evicts_producers && env.one_in(100) {
                faults::evict_producers(env, &mut world);
            }
            let struck = if env.one_in(25) { faults::strike(env, &mut world) } else { Ok(()) };
            let outcome = struck.and_then(|()| world.step(env, false));
            faults::follow_up(env, &mut world.cluster, outcome)?;
        }
        faults::heal(env, &mut world.cluster)?;
        for _ in 0..HEALING_STEPS {
            if world.cluster.is_healed() && world.producers.iter().all(Producer::is_done) {
                return (0..BROKERS).try_for_each(|broker| reader::check(env, &mut world, broker));
            }
            world.step(env, true)?;
        }
        Err(Violation("progress", "the replicas do not catch up, or a producer gets no answer".into()))
    }

    fn step(&mut self, env: &mut Env, healing: bool) -> Result {
        env.now = env.now + STEP;
        self.cluster.step(env)?;
        self.history.commit(self.cluster.leader())?;
        let (producer, broker) = (env.rng.usize(..self.producers.len()), env.rng.usize(..BROKERS));
        self.producers[producer].step(env, self.cluster.leader(), &mut self.history, healing)?;
        maintenance::step(env, &mut self.cluster, broker, healing)?;
        self.history.commit(self.cluster.leader())?;
        if env.backfills && !healing && env.one_in(10) {
            retention::step(env, self, broker)?;
        }
        reader::step(env, self)?;
        if env.one_in(40) { reader::check(env, self, broker) } else { Ok(()) }
    }
}

/// Runs one seed. With `trace`, it prints each write, fault and change to a log.
pub fn run(seed: u64, trace: bool) -> std::result::Result<Tally, Failure> {
    let mut env = Env::new(seed, trace);
    let panicked = |_| Err(Violation("panic", "see the message above".into()));
    match catch_unwind(AssertUnwindSafe(|| World::run(&mut env))).unwrap_or_else(panicked) {
        Ok(()) => Ok(env.tally),
        Err(Violation(checker, message)) => Err(Failure { simulation: "storage", seed, at: env.now, checker, message }),
    }
}
