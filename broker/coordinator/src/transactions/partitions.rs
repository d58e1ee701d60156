//! The coordinator's answers to partitions: whether a write may be appended, and how an open transaction ends.

use std::collections::BTreeMap;

use paceline_protocol::transactions::{LogState, OpenTransaction, Outcome, Scope, Start};
use paceline_wire::ErrorCode;

use super::Transactions;
use super::entry::{Entry, State};
use crate::{Now, Producer, TopicPartition};

/// A partition's question about a write.
#[derive(Clone, Debug)]
pub struct Verification<'a> {
    pub transactional_id: &'a str,
    pub producer: Producer,
    pub partition: &'a TopicPartition,
    /// Newer clients leave it to the broker to add partitions to their transactions.
    pub adds_partition: bool,
    /// None from a broker of release 0.1.
    pub log: Option<LogState>,
}

impl Transactions {
    /// Succeeds if the write belongs to the producer's open transaction. If the partition has an earlier one open, the
    /// result is whether that one commits: it must be ended first.
    pub fn handle_verification(&mut self, write: &Verification<'_>, now: Now) -> Result<Option<bool>, ErrorCode> {
        let &Verification { transactional_id: id, producer, partition, adds_partition, log } = write;
        let entry = self.entries.get_mut(id).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)?;
        match entry.check(producer) {
            Err(ErrorCode::CONCURRENT_TRANSACTIONS) if !adds_partition => Err(ErrorCode::INVALID_TXN_STATE),
            checked => checked,
        }?;
        let (known, open) = (entry.partitions.get(partition).copied(), log.and_then(|log| log.open));
        let is_same_epoch = open.is_some_and(|open| open.producer_epoch == producer.epoch);
        if known.is_none() && (!adds_partition || is_same_epoch) {
            return Err(ErrorCode::INVALID_TXN_STATE);
        }
        let earlier = match open.map(|open| entry.outcome(partition, &open)) {
            Some(Outcome::Undecided) if known == Some(Start::Unknown) => {
                // The records may be this transaction's or an earlier one's. Only an abort is right for both.
                self.abort(id, now)?;
                return Err(ErrorCode::PRODUCER_FENCED);
            }
            Some(Outcome::Undecided) => return Ok(None),
            outcome => outcome.map(|outcome| outcome == Outcome::Commit),
        };
        let start = match (log.filter(|_| !adds_partition || is_same_epoch), known) {
            (None, _) => Start::Anywhere,
            // The partition asks again once it has ended that one.
            _ if earlier.is_some() => return Ok(earlier),
            // A question may be overtaken by a later one, and come from a leader that has been deposed.
            (_, Some(Start::Anywhere)) => Start::Anywhere,
            (Some(log), Some(Start::At { from, asked, .. })) if from.topic == log.committed.topic => {
                // That nothing is open proves nothing: the log may have been copied after its start passed the first
                // records. Only a marker shows that an earlier transaction reached beyond `from`.
                let from = if log.last_marker >= Some(from) { from.max(log.committed) } else { from };
                Start::At { from, asked: asked.max(log.committed), until: None }
            }
            (Some(log), _) => Start::At { from: log.committed, asked: log.committed, until: None },
        };
        if known != Some(start) {
            entry.begin(now);
            entry.partitions.insert(partition.clone(), start);
            self.store_deferred(id, now);
        }
        Ok(earlier)
    }

    /// How each of these transactions ends. A partition knows no transactional IDs, so it asks every coordinator.
    /// With `abort`, those that are undecided are aborted first.
    pub fn handle_inquiry(
        &mut self,
        open: &[(TopicPartition, OpenTransaction)],
        abort: bool,
        now: Now,
    ) -> Result<Vec<Outcome>, ErrorCode> {
        let mut owners: BTreeMap<_, _> = open.iter().map(|(_, open)| (open.producer_id, None)).collect();
        for (id, entry) in &self.entries {
            let committer = entry.last_commit.as_ref().map(|commit| commit.producer.id);
            for producer_id in committer.into_iter().chain([entry.producer.id]) {
                owners.entry(producer_id).and_modify(|owner| *owner = Some(id.clone()));
            }
        }
        let outcome = |(partition, open): &(TopicPartition, OpenTransaction)| {
            let Some(Some(id)) = owners.get(&open.producer_id) else { return Ok(Outcome::Abort) };
            match self.entries.get(id).map_or(Outcome::Abort, |entry| entry.outcome(partition, open)) {
                Outcome::Undecided if abort => self.abort(id, now).map(|()| Outcome::Abort),
                outcome => Ok(outcome),
            }
        };
        open.iter().map(outcome).collect()
    }
}

impl Entry {
    fn outcome(&self, partition: &TopicPartition, open: &OpenTransaction) -> Outcome {
        let start = self.partitions.get(partition).copied().filter(|_| self.producer.id == open.producer_id);
        let producer_epoch = self.transaction_epoch.unwrap_or(open.producer_epoch);
        let is_current = start.is_some_and(|start| Scope { producer_epoch, start }.includes(open));
        let was_committed = self.last_commit.as_ref().is_some_and(|commit| commit.includes(partition, open));
        match self.state {
            _ if was_committed && (!is_current || start == Some(Start::Unknown)) => Outcome::Commit,
            State::Ongoing if is_current => Outcome::Undecided,
            State::Ending { commit: true } if is_current => Outcome::Commit,
            _ => Outcome::Abort,
        }
    }
}
