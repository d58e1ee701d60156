//! Deterministic simulations of the production code. The same seed always gives the same run.
//!
//! [`cluster`] runs whole brokers and the controller. [`storage`], [`transactions`] and [`groups`] each run one part,
//! under more faults of that part than a whole cluster would meet in the same time.

pub mod cluster;
mod disk;
pub mod groups;
pub mod storage;
pub mod transactions;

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
