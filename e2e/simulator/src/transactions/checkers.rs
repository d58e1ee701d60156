//! What clients were told, and whether the logs agree with it.

use std::collections::BTreeSet;

use paceline_coordinator::Now;
use paceline_coordinator::transactions::Transactions;

use super::Write;
use super::coordinator::Coordinators;
use super::partition::Partition;
use crate::Tally;

/// The checker, and what it saw.
pub type Violation = (&'static str, String);

#[derive(Debug, Default)]
pub struct Transaction {
    client: usize,
    producer_id: i64,
    /// The partitions and sequences of its acknowledged records.
    pub writes: Vec<(usize, usize)>,
    /// Its commit was acknowledged.
    pub is_acknowledged: bool,
    /// Where the coordinator's log ended after the request that ended it.
    ended_at: Option<usize>,
    may_be_committed: bool,
    /// A power cut took some of its records, its decision, or a marker that nobody could write again.
    may_be_lost: bool,
    lost_marker: bool,
    /// A question about one of its writes came when its producer had begun another transaction with the same epoch.
    was_asked_late: bool,
}

impl Transaction {
    pub fn new(client: usize, producer_id: i64) -> Self {
        Self { client, producer_id, ..Self::default() }
    }

    /// A coordinator has taken a request of it, which with `commit` is the one that ends it.
    pub fn handle_accepted(&mut self, log_end: usize, commit: Option<bool>) {
        self.ended_at = self.ended_at.max(commit.map(|_| log_end));
        self.may_be_committed |= commit == Some(true);
    }
}

#[derive(Default)]
pub struct History {
    pub transactions: Vec<Transaction>,
    /// The writes, by transaction, that the log start passed before they had a marker.
    pub deleted: BTreeSet<(usize, (usize, usize))>,
    has_lost_state: bool,
    /// The transactions that have lost a marker, and do not have it again yet.
    reopened: BTreeSet<usize>,
}

impl History {
    pub fn handle_state_loss(&mut self, log_end: usize) {
        self.has_lost_state = true;
        self.transactions.iter_mut().for_each(|each| each.may_be_lost |= each.ended_at > Some(log_end));
    }

    pub fn handle_marker_loss(&mut self, (lost, reopened): (Vec<usize>, Vec<usize>)) {
        lost.into_iter().for_each(|number| self.transactions[number].may_be_lost = true);
        reopened.iter().for_each(|&number| self.transactions[number].lost_marker = true);
        self.reopened.extend(reopened);
    }

    pub fn handle_question(&mut self, write: &Write) {
        let is_late = self.transactions[write.transaction + 1..].iter().any(|each| each.client == write.client);
        self.transactions[write.transaction].was_asked_late |= is_late && !write.adds_partition;
    }

    /// Such an abort also ends an earlier transaction that has lost its marker.
    pub fn handle_abort_without_start(&mut self, producer_id: i64) {
        for &number in &self.reopened {
            let each = &mut self.transactions[number];
            each.may_be_lost |= each.producer_id == producer_id;
        }
    }

    /// Excuses the two cases in which a lost marker joins two transactions.
    pub fn excuse_adoptions(&mut self, partitions: &[Partition]) {
        for number in partitions.iter().flat_map(Partition::joined_to_deleted) {
            (self.transactions[number].may_be_lost, self.transactions[number].may_be_committed) = (true, true);
        }
        for each in self.transactions.iter_mut().filter(|each| each.lost_marker && each.was_asked_late) {
            (each.may_be_lost, each.may_be_committed) = (each.may_be_lost || !each.may_be_committed, true);
        }
    }

    /// A coordinator remembers only the last commit of each transactional ID that it has not evicted.
    pub fn review_reopened(&mut self, coordinators: &Coordinators, partitions: &[Partition]) {
        if self.reopened.is_empty() {
            return;
        }
        let open = partitions.iter().flat_map(Partition::read).filter(|read| read.2.is_none());
        let open = BTreeSet::from_iter(open.map(|read| read.0));
        for &number in &self.reopened {
            let Transaction { client, producer_id, .. } = self.transactions[number];
            let is_evicted = coordinators.machine().is_some_and(|machine| {
                machine.ids().filter_map(|id| machine.describe(id)).all(|each| each.producer_id != producer_id)
            });
            let mut later = self.transactions[number + 1..].iter().filter(|each| each.client == client);
            let is_forgotten = self.has_lost_state || is_evicted || later.any(|each| each.may_be_committed);
            self.transactions[number].may_be_lost |= is_forgotten;
        }
        self.reopened.retain(|number| open.contains(number) && !self.transactions[*number].may_be_lost);
    }
}

/// No record is visible unless its transaction was committed.
pub fn uncommitted(history: &History, partitions: &[Partition]) -> Result<(), Violation> {
    for (index, partition) in partitions.iter().enumerate() {
        for (number, _, outcome) in partition.read() {
            let transaction = &history.transactions[number];
            if outcome == Some(true) && !transaction.may_be_committed {
                return Err(("uncommitted", format!("partition {index} shows transaction {number}: {transaction:?}")));
            }
        }
    }
    Ok(())
}

/// An acknowledged commit is visible whole, and any other transaction whole or not at all.
pub fn commits(history: &History, partitions: &[Partition], tally: &mut Tally) -> Result<(), Violation> {
    let mut visible = BTreeSet::new();
    for (index, partition) in partitions.iter().enumerate() {
        let committed = partition.read().into_iter().filter(|read| read.2 == Some(true));
        visible.extend(committed.map(|(number, sequence, _)| (number, (index, sequence))));
    }
    for (number, each) in history.transactions.iter().enumerate().filter(|(_, each)| !each.may_be_lost) {
        let kept = each.writes.iter().map(|write| (number, *write)).filter(|write| !history.deleted.contains(write));
        let shown = kept.clone().filter(|write| visible.contains(write)).count();
        if shown < kept.count() && (each.is_acknowledged || shown > 0) {
            return Err(("commits", format!("{shown} records of transaction {number} are visible: {each:?}")));
        }
        tally.add("commits checked", each.is_acknowledged.into());
        tally.add("commits checked that lost a marker", (each.is_acknowledged && each.lost_marker).into());
    }
    Ok(())
}

/// A new transactional ID, which `machine` has just refused, finds room as long as another's transaction is complete.
pub fn eviction(machine: &Transactions) -> Result<(), Violation> {
    let mut known = machine.ids().filter_map(|id| machine.describe(id));
    match known.find(|each| each.transaction_state.starts_with("Complete")) {
        Some(idle) => Err(("eviction", format!("a new ID is refused, though {} is idle", idle.transactional_id))),
        None => Ok(()),
    }
}

/// After healing, nothing stays open.
pub fn progress(coordinators: &Coordinators, partitions: &[Partition]) -> Result<(), Violation> {
    let machine = coordinators.machine().ok_or(("progress", "no coordinator has loaded".to_owned()))?;
    if let Some(status) = machine.statuses(Now::default()).next() {
        return Err(("progress", format!("the coordinator has not completed {status:?}")));
    }
    for (index, partition) in partitions.iter().enumerate() {
        if let Some((number, ..)) = partition.read().into_iter().find(|read| read.2.is_none()) {
            return Err(("progress", format!("transaction {number} is still open in partition {index}")));
        }
    }
    Ok(())
}
