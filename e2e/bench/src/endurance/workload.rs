//! Repeating one kind of work at a fixed rate, whatever errors it meets.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::client::{Topic, leaders};
use crate::cluster::Cluster;
use crate::growth::connections::Client;

pub const PARTITIONS: i32 = 6;

/// The topics that last for the whole run.
#[derive(Clone)]
pub struct Topics {
    pub plain: Topic,
    pub compacted: Topic,
    pub short_retention: Topic,
    pub transactional: Topic,
}

impl Topics {
    pub fn create(bootstrap: &str) -> Result<Self> {
        let create = |name, config: &[_]| Topic::create(bootstrap, name, PARTITIONS, config);
        Ok(Topics {
            // It only grows, as most topics do for days.
            plain: create("plain", &[("segment.ms", "604800000")])?,
            compacted: create("compacted", &[("cleanup.policy", "compact")])?,
            short_retention: create("short-retention", &[("retention.ms", "20000"), ("segment.ms", "10000")])?,
            transactional: create("transactional", &[("retention.ms", "120000")])?,
        })
    }

    fn find_leaders(&mut self, bootstrap: &str) {
        for topic in [&mut self.plain, &mut self.compacted, &mut self.short_retention, &mut self.transactional] {
            if let Ok(leaders) = leaders(bootstrap, &topic.name, 1) {
                topic.leaders = leaders;
            }
        }
    }
}

/// What a workload has for one round.
pub struct Round {
    pub number: u64,
    pub client: Client,
    pub topics: Topics,
}

impl Round {
    /// Each partition has its turn.
    pub fn partition(&self) -> i32 {
        (self.number % PARTITIONS as u64) as i32
    }
}

pub struct Workload {
    pub name: &'static str,
    period: Duration,
    work: fn(&mut Round) -> Result<()>,
}

#[derive(Default)]
pub struct Tally {
    pub done: u64,
    pub failed: u64,
    pub last_error: Option<String>,
}

impl Workload {
    pub const fn new(name: &'static str, period_ms: u64, work: fn(&mut Round) -> Result<()>) -> Self {
        Workload { name, period: Duration::from_millis(period_ms), work }
    }

    pub fn rounds_in(&self, time: Duration) -> u64 {
        time.div_duration_f64(self.period) as u64
    }

    pub fn run(&self, cluster: &Cluster, topics: &Topics, is_over: &AtomicBool) -> Tally {
        let mut round = Round { number: 0, client: Client::new(cluster.address(0)), topics: topics.clone() };
        let mut tally = Tally::default();
        while !is_over.load(Relaxed) {
            let began = Instant::now();
            match (self.work)(&mut round) {
                Ok(()) => tally.done += 1,
                Err(error) => {
                    (tally.failed, tally.last_error) = (tally.failed + 1, Some(format!("{error:#}")));
                    round.client = Client::new(cluster.address(tally.failed as usize % 3));
                    round.topics.find_leaders(&round.client.bootstrap);
                }
            }
            round.number += 1;
            // Rounds that a stall has cost are not made up for, since that burst would raise the memory's peak.
            thread::sleep(self.period.saturating_sub(began.elapsed()));
        }
        tally
    }
}
