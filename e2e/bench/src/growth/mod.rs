//! What each kind of work costs at a small size and at ten times that size.
//!
//! Each size gets a new cluster, so that memory which an earlier run has freed cannot hide what this one takes.

mod aborts;
mod acls;
mod classic_group;
mod compaction;
pub mod connections;
mod consumer_group;
mod figures;
mod ids;
mod offsets;
mod producers;
pub mod requests;
mod topics;
mod usage;
mod waiting_fetches;
mod wide_transaction;

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::figures::Figure;
use crate::cluster::{Cluster, binary};

const PORT: usize = 23092;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Case {
    /// Compacting keys that were each written twice.
    Compaction,
    /// Reading with read_committed across one long transaction and many aborted ones.
    Aborts,
    /// Rebalances of one classic group, beside writes.
    ClassicGroup,
    /// Consumers that wait for 1 MiB from 100 partitions.
    WaitingFetches,
    /// Idempotent producers that each write once to 12 partitions.
    Producers,
    /// A scrape and `paceline groups NAME`, among many committed offsets.
    Offsets,
    /// Members that join and leave one group of the consumer protocol.
    ConsumerGroup,
    /// One transaction over many partitions.
    WideTransaction,
    /// Creating, listing and deleting groups.
    Groups,
    /// Starting and listing transactional producers.
    TransactionalIds,
    /// Creating and deleting topics, 100 in a request.
    Topics,
    /// Creating, listing and deleting ACLs.
    Acls,
}

/// How to run a case.
struct Plan {
    /// What its sizes count.
    unit: &'static str,
    sizes: &'static [usize],
    settings: &'static [&'static str],
    /// It fails unless the work was done, and gives the same figures at each size.
    measure: fn(&Cluster, usize) -> Result<Vec<Figure>>,
}

impl Case {
    fn plan(self) -> Plan {
        match self {
            Case::Compaction => compaction::PLAN,
            Case::Aborts => aborts::PLAN,
            Case::ClassicGroup => classic_group::PLAN,
            Case::WaitingFetches => waiting_fetches::PLAN,
            Case::Producers => producers::PLAN,
            Case::Offsets => offsets::PLAN,
            Case::ConsumerGroup => consumer_group::PLAN,
            Case::WideTransaction => wide_transaction::PLAN,
            Case::Groups => ids::GROUPS,
            Case::TransactionalIds => ids::TRANSACTIONAL_IDS,
            Case::Topics => topics::PLAN,
            Case::Acls => acls::PLAN,
        }
    }

    fn run(self, dir: &Path) -> Result<()> {
        let (Plan { unit, sizes, settings, measure }, began) = (self.plan(), Instant::now());
        let at_size = |&size: &usize| {
            let scratch = tempfile::tempdir_in(dir)?;
            let cluster = Cluster::start_other(&binary()?, PORT, scratch.path(), settings)?;
            measure(&cluster, size).with_context(|| format!("with {size} {unit}"))
        };
        let runs = sizes.iter().map(at_size).collect::<Result<Vec<_>>>()?;
        figures::print(unit, sizes, &runs);
        println!("The case took {} s.\n", began.elapsed().as_secs());
        Ok(())
    }
}

pub fn run(dir: &Path, cases: &[Case]) -> Result<()> {
    // Each member of a classic group has a connection.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let mut failed = Vec::new();
    for case in if cases.is_empty() { Case::value_variants() } else { cases } {
        let value = case.to_possible_value().context("a case has no name")?;
        println!("{}: {}\n", value.get_name(), value.get_help().map(ToString::to_string).unwrap_or_default());
        if let Err(error) = case.run(dir) {
            println!("It failed {error:#}\n");
            failed.push(value.get_name().to_owned());
        }
    }
    ensure!(failed.is_empty(), "these cases did not do their work: {}", failed.join(", "));
    Ok(())
}
