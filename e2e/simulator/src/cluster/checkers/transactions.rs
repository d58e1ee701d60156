//! An acknowledged commit is visible whole, a transaction that nobody asked to commit is not visible at all, and any
//! other is one or the other.

use std::collections::{BTreeMap, BTreeSet};

use paceline_protocol::PartitionId;

use super::history::History;
use super::{Commit, Note};
use crate::cluster::env::Env;
use crate::cluster::logs::Origin;

#[derive(Default)]
pub struct Transactions(BTreeMap<i32, Transaction>);

#[derive(Debug, Default)]
struct Transaction {
    writes: Vec<(PartitionId, Origin)>,
    commit: Option<Commit>,
}

impl Transactions {
    pub fn record(&mut self, note: &Note) {
        match *note {
            Note::TransactionWrite { transaction, partition, origin } => {
                self.0.entry(transaction).or_default().writes.push((partition, origin));
            }
            Note::TransactionCommit { transaction, commit } => {
                self.0.entry(transaction).or_default().commit = Some(commit)
            }
            _ => {}
        }
    }

    /// What follows the loss of committed records is left to the simulation of transactions.
    pub fn finish(&self, history: &History, env: &mut Env) -> Result<(), String> {
        let partitions = history.ids.iter().filter_map(|id| Some((*id, history.committed(*id)?)));
        let shown: BTreeSet<_> =
            partitions.flat_map(|(id, it)| it.shown().map(move |(_, record)| (id, record.content.origin))).collect();
        for (number, transaction) in self.0.iter().filter(|_| history.is_whole()) {
            let visible = transaction.writes.iter().filter(|write| shown.contains(write)).count();
            let (is_whole, is_hidden) = (visible == transaction.writes.len(), visible == 0);
            let is_right = match transaction.commit {
                Some(Commit::Acknowledged) => is_whole,
                Some(_) => is_whole || is_hidden,
                None => is_hidden,
            };
            if !is_right {
                return Err(format!("{visible} writes of transaction {number} are visible: {transaction:?}"));
            }
            env.count(if is_whole { "commits checked" } else { "aborts checked" });
        }
        Ok(())
    }
}
