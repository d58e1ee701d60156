//! A deterministic simulator of a cluster, on the production state machines.
//!
//! A seed draws a cluster and a mix of faults. The real [`paceline_replica::Replica`],
//! [`paceline_controller::Controller`] and [`paceline_planner::next_roll_step`] then run over a fake clock, network,
//! disk and store, and the checkers look after every step. At last everything is healed, and the cluster must get
//! back to full ISRs and take writes. The same seed always gives the same run.
//!
//! Its logs are models. [`storage`] runs the production log, and [`transactions`] the transaction coordinator.

mod broker;
mod checkers;
mod disk;
mod env;
mod faults;
mod network;
mod operator;
mod scenario;
pub mod storage;
mod store;
pub mod transactions;
mod workload;
mod world;

use std::collections::BTreeMap;
use std::fmt;

use paceline_protocol::Moment;

/// How often each thing worth knowing happened, by name. It shows that the runs reach what they are meant to test.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally(pub BTreeMap<&'static str, u64>);

impl Tally {
    pub fn add(&mut self, name: &'static str, count: u64) {
        *self.0.entry(name).or_default() += count;
    }

    pub fn merge(&mut self, other: &Tally) {
        other.0.iter().for_each(|(name, count)| self.add(name, *count));
    }
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub simulation: &'static str,
    pub seed: u64,
    pub at: Moment,
    pub checker: &'static str,
    pub message: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Failure { simulation, seed, at, checker, message } = self;
        writeln!(formatter, "seed {seed} fails `{checker}` at {} ms: {message}", at.0)?;
        write!(formatter, "  replay: cargo run -p paceline-simulator -- --trace {simulation} {seed}")
    }
}

/// Runs one seed. With `trace`, it prints each fault, decision and change to a log.
pub fn run(seed: u64, trace: bool) -> Result<Tally, Failure> {
    let failure = |at, checker, message| Failure { simulation: "cluster", seed, at, checker, message };
    let mut world = world::World::new(seed, trace);
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| world.run())) {
        Ok(Ok(())) => Ok(world.env.tally),
        Ok(Err((checker, message))) => Err(failure(world.env.now, checker, message)),
        Err(_) => Err(failure(world.env.now, "panic", "see the message above".into())),
    }
}
