//! Transactional producers and their transactions.
//!
//! A transaction is decided by one record. Its markers are written only after that record is committed, and are
//! written again by whichever coordinator finds the transaction decided but not complete.
//!
//! A write that arrives after its transaction has ended must neither open one that nobody will end, nor slip
//! into the next. Newer clients get a new epoch with every transaction (KIP-890), so partitions refuse such a
//! write. For older ones, a partition asks before a transaction's first write to it, and the coordinator stores
//! where the transaction starts there. So every marker names its transaction, and the partition's [`Fence`] lets it
//! end no other.

mod entry;
mod fence;
mod invariants;
mod partitions;
mod record;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use paceline_protocol::config::BrokerConfig;
use paceline_protocol::transactions::{Position, Scope, Start, TransactionMarker, TransactionStatus};
use paceline_protocol::{LeaderEpoch, Moment, Offset, invariant};
use paceline_wire::internal::{Stored, TransactionKey, TransactionValue};
use paceline_wire::{DecodeError, DescribedTransaction, ErrorCode, TransactionTopic};

pub use self::entry::STATE_NAMES;
use self::entry::{Entry, State};
pub use self::fence::{Check, Fence, ProducerLog};
pub use self::partitions::Verification;
use crate::{MAX_ID_BYTES, Machine, Now, Producer, TopicPartition, Write, millis};

/// A decided transaction whose markers are to be written. Report back with [`Transactions::handle_marked`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub transactional_id: String,
    pub producer: Producer,
    pub commit: bool,
    /// There is no scope if release 0.1 made the decision.
    pub partitions: BTreeMap<TopicPartition, Option<Scope>>,
}

impl Ending {
    /// Its marker. `committed_end` is where the coordinator's log ended at some time after it held the decision.
    pub fn marker(&self, coordinator_epoch: LeaderEpoch, committed_end: Offset) -> TransactionMarker {
        let Self { producer: Producer { id: producer_id, epoch: producer_epoch }, commit, .. } = *self;
        let serial = committed_end.0.unsigned_abs();
        TransactionMarker { producer_id, producer_epoch, commit, coordinator_epoch, serial }
    }
}

/// The transactional IDs of one partition of `__transaction_state`.
pub struct Transactions {
    config: Arc<BrokerConfig>,
    epoch: LeaderEpoch,
    /// The last epoch at whose start its log may have lacked committed records.
    recovered_in: Option<LeaderEpoch>,
    /// Whether its log commits only what is synced, so that a power cut takes nothing.
    is_synced: bool,
    /// How many IDs it may hold.
    capacity: usize,
    entries: BTreeMap<String, Entry>,
    /// The IDs with no open transaction, by the time from which they may be evicted.
    evictable: BTreeSet<(i64, String)>,
    spare_producer_ids: Vec<i64>,
    next_sweep: Moment,
    writes: VecDeque<Write>,
    /// The IDs whose records are made only when they are polled, after `writes`.
    deferred: BTreeSet<String>,
    endings: VecDeque<Ending>,
}

impl Transactions {
    /// A coordinator with no transactional IDs. Both epochs are from its partition's metadata.
    pub fn new(config: Arc<BrokerConfig>, epoch: LeaderEpoch, recovered_in: Option<LeaderEpoch>) -> Self {
        Self {
            capacity: config.max_transactional_ids,
            config,
            epoch,
            recovered_in,
            is_synced: false,
            entries: BTreeMap::new(),
            evictable: BTreeSet::new(),
            spare_producer_ids: Vec::new(),
            next_sweep: Moment(0),
            writes: VecDeque::new(),
            deferred: BTreeSet::new(),
            endings: VecDeque::new(),
        }
    }

    /// Says whether its log commits only what is synced.
    #[must_use]
    pub fn synced(self, is_synced: bool) -> Self {
        Self { is_synced, ..self }
    }

    /// Takes new settings, and this partition's share of the broker's limit on transactional IDs.
    pub fn configure(&mut self, config: Arc<BrokerConfig>, capacity: usize) {
        (self.config, self.capacity) = (config, capacity);
    }

    /// Takes up the transactions that an earlier coordinator decided but did not complete.
    pub fn handle_loaded(&mut self) {
        for id in self.entries.keys().cloned().collect::<Vec<_>>() {
            self.index(&id);
            self.queue_ending(&id);
        }
    }

    /// Whether it lacks a spare producer ID. A request that needs one fails with COORDINATOR_LOAD_IN_PROGRESS.
    pub fn wants_producer_id(&self) -> bool {
        self.spare_producer_ids.is_empty()
    }

    /// Gives it a producer ID that nobody has used.
    pub fn handle_producer_id(&mut self, id: i64) {
        self.spare_producer_ids.push(id);
    }

    /// The next transaction whose markers are to be written.
    pub fn poll_ending(&mut self) -> Option<Ending> {
        self.endings.pop_front()
    }

    /// Starts a producer and fences its predecessors, or with `current` gives a running one a new epoch. An open
    /// transaction is aborted first, and until that is complete the answer is CONCURRENT_TRANSACTIONS.
    pub fn handle_init(
        &mut self,
        id: &str,
        timeout_ms: i32,
        current: Option<Producer>,
        now: Now,
    ) -> Result<Producer, ErrorCode> {
        if id.is_empty() || id.len() > MAX_ID_BYTES {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        if !(1..=millis(self.config.transaction_max_timeout)).contains(&timeout_ms.into()) {
            return Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT);
        }
        let Some(entry) = self.entries.get_mut(id) else {
            self.make_room(now)?;
            let producer = Producer { id: take_spare(&mut self.spare_producer_ids)?, epoch: 0 };
            self.entries.insert(id.into(), Entry::new(producer, self.epoch, current, timeout_ms));
            self.store(id, now);
            return Ok(producer);
        };
        let is_retry = current.is_some() && current == entry.previous;
        if !is_retry && current.is_some_and(|current| current != entry.current()) {
            return Err(ErrorCode::PRODUCER_FENCED);
        }
        if let State::Ending { .. } = entry.state {
            return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
        }
        // A log that has lost its tail does not know which epochs are used. A partition would take the new producer's
        // batches for retries of an earlier one's.
        let renew = Some(entry.issued_in) < self.recovered_in;
        if !is_retry || renew {
            entry.bump(renew, &mut self.spare_producer_ids)?;
            entry.previous = current;
            if renew {
                entry.issued_in = self.epoch;
            }
        }
        if entry.state == State::Ongoing {
            self.decide(id, false, now);
            return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
        }
        entry.close(State::Empty);
        entry.timeout_ms = timeout_ms;
        let producer = entry.producer;
        self.store(id, now);
        Ok(producer)
    }

    /// Adds partitions to the producer's transaction, which starts with the first.
    pub fn handle_add(
        &mut self,
        id: &str,
        producer: Producer,
        partitions: &[TopicPartition],
        now: Now,
    ) -> Result<(), ErrorCode> {
        let entry = self.entries.get_mut(id).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)?;
        entry.check(producer)?;
        if partitions.is_empty() {
            return Ok(());
        }
        // Even a repeat is written. A deposed coordinator takes the start of the next transaction for one, and its answer
        // would let the producer write before the last one's marker.
        entry.begin(now);
        for partition in partitions {
            entry.partitions.entry(partition.clone()).or_insert(Start::Unwritten);
        }
        self.store(id, now);
        Ok(())
    }

    /// Commits or aborts, and returns the identity for the next transaction, which is a new one with `new_epoch`.
    ///
    /// A log that has lost its tail may know only a part of a producer's transaction, or take it for an earlier one. So
    /// a producer from before the loss commits nothing until it has a new ID. It gets UNKNOWN_PRODUCER_ID, on which
    /// clients abort and ask for a new identity.
    pub fn handle_end(
        &mut self,
        id: &str,
        producer: Producer,
        commit: bool,
        new_epoch: bool,
        now: Now,
    ) -> Result<Producer, ErrorCode> {
        let entry = self.entries.get_mut(id).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)?;
        let may_have_lost_start = entry.partitions.values().any(|start| *start == Start::Unknown);
        let is_in_doubt = self.recovered_in > Some(entry.issued_in) && (!self.is_synced || may_have_lost_start);
        let identity_of_retry = if new_epoch { entry.previous } else { Some(entry.current()) };
        if let State::Ending { commit: decided } | State::Ended { commit: decided } = entry.state
            && identity_of_retry == Some(producer)
        {
            if is_in_doubt && decided && !new_epoch {
                // This is a retry, or it ends a later transaction that was lost. An abort can be confirmed for the
                // second alone, and a commit for the first alone.
                return Err(ErrorCode::PRODUCER_FENCED);
            }
            // A deposed coordinator takes the end of a later transaction for a retry. It cannot commit this write, and
            // so never answers.
            let next = entry.current();
            self.store(id, now);
            return match (decided, commit) {
                (true, true) | (false, false) => Ok(next),
                // The coordinator aborted it. Kafka Streams recovers from this error alone (KAFKA-20785).
                (false, true) if new_epoch => Err(ErrorCode::PRODUCER_FENCED),
                _ => Err(ErrorCode::INVALID_TXN_STATE),
            };
        }
        entry.check(producer)?;
        // A newer client cannot know whether a failed write began a transaction, so it may abort without one.
        if entry.state != State::Ongoing && (commit || !new_epoch) {
            return Err(ErrorCode::INVALID_TXN_STATE);
        }
        if commit && is_in_doubt {
            return Err(ErrorCode::UNKNOWN_PRODUCER_ID);
        }
        if new_epoch {
            entry.bump(is_in_doubt, &mut self.spare_producer_ids)?;
            if is_in_doubt {
                entry.issued_in = self.epoch;
            }
        }
        let next = entry.current();
        self.decide(id, commit, now);
        Ok(next)
    }

    /// Aborts the open transaction and fences its producer, which may go on with a new epoch.
    pub fn abort(&mut self, id: &str, now: Now) -> Result<(), ErrorCode> {
        let entry = self.entries.get_mut(id).ok_or(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND)?;
        match entry.state {
            State::Ongoing => entry.bump(false, &mut self.spare_producer_ids)?,
            State::Ending { commit: false } => return Ok(()),
            _ => return Err(ErrorCode::INVALID_TXN_STATE),
        }
        self.decide(id, false, now);
        Ok(())
    }

    /// Every marker of an [`Ending`] is committed. `ends` bounds its records in each log, unless release 0.1 led it.
    pub fn handle_marked(&mut self, id: &str, ends: &BTreeMap<TopicPartition, Position>, now: Now) {
        if let Some(entry) = self.entries.get_mut(id)
            && let State::Ending { commit } = entry.state
        {
            for (partition, start) in &mut entry.partitions {
                if let Start::At { from, until, .. } = start {
                    *until = ends.get(partition).copied().filter(|end| end.topic == from.topic);
                }
            }
            entry.close(State::Ended { commit });
            self.store(id, now);
        }
    }

    /// Every transactional ID, in order.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// A producer and its latest transaction.
    pub fn describe(&self, id: &str) -> Option<DescribedTransaction> {
        let entry = self.entries.get(id)?;
        let topics = record::topics(&entry.partitions).into_iter();
        Some(DescribedTransaction {
            error_code: ErrorCode::NONE,
            transactional_id: id.into(),
            transaction_state: entry.state.name().into(),
            transaction_timeout_ms: entry.timeout_ms,
            transaction_start_time_ms: entry.started_unix_ms,
            producer_id: entry.producer.id,
            producer_epoch: entry.producer.epoch,
            topics: topics.map(|each| TransactionTopic { topic: each.topic, partitions: each.partitions }).collect(),
        })
    }

    /// The transactions that are not complete.
    pub fn statuses(&self, now: Now) -> impl Iterator<Item = TransactionStatus> {
        let open = self.entries.iter().filter(|(_, entry)| !entry.partitions.is_empty());
        open.map(move |(id, entry)| TransactionStatus {
            transactional_id: id.clone(),
            producer_id: entry.producer.id,
            producer_epoch: entry.transaction_epoch.unwrap_or(entry.producer.epoch),
            state: entry.state.name().into(),
            age_ms: now.unix_ms.saturating_sub(entry.started_unix_ms).max(0),
            timeout_ms: entry.timeout_ms,
            partitions: entry.partitions.keys().cloned().collect(),
        })
    }

    /// Evicts the IDs that have been idle longest, until there is room for another.
    fn make_room(&mut self, now: Now) -> Result<(), ErrorCode> {
        while self.entries.len() >= self.capacity {
            let idle = self.evictable.first().filter(|(from, _)| *from <= now.unix_ms);
            let (_, id) = idle.cloned().ok_or(ErrorCode::POLICY_VIOLATION)?;
            self.forget(id, now);
        }
        Ok(())
    }

    fn forget(&mut self, id: String, now: Now) {
        let entry = self.entries.remove(&id);
        let is_open = entry.as_ref().is_some_and(|entry| matches!(entry.state, State::Ongoing | State::Ending { .. }));
        invariant!(!is_open, "an ID with an open transaction is not forgotten", id, entry);
        let evictable = entry.and_then(|entry| entry.evictable_unix_ms);
        self.store(&id, now);
        if let Some(from) = evictable {
            self.evictable.remove(&(from, id));
        }
    }

    fn index(&mut self, id: &str) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        if let Some(from) = entry.evictable_unix_ms {
            self.evictable.remove(&(from, id.into()));
        }
        entry.evictable_unix_ms = entry.evictable_from();
        self.evictable.extend(entry.evictable_unix_ms.map(|from| (from, id.into())));
    }

    fn decide(&mut self, id: &str, commit: bool, now: Now) {
        if let Some(entry) = self.entries.get_mut(id) {
            entry.state = State::Ending { commit };
        }
        self.store(id, now);
        self.queue_ending(id);
    }

    fn queue_ending(&mut self, id: &str) {
        if let Some(entry) = self.entries.get(id)
            && let State::Ending { commit } = entry.state
        {
            invariant!(entry.recorded.state == entry.state, "markers follow a written decision", id, entry.recorded);
            let partitions = entry.partitions.keys().map(|name| (name.clone(), entry.marker_scope(name))).collect();
            self.endings.push_back(Ending {
                transactional_id: id.into(),
                producer: entry.producer,
                commit,
                partitions,
            });
        }
    }

    /// Writes the entry as it is now, or a tombstone if it is gone.
    fn store(&mut self, id: &str, now: Now) {
        self.note_change(id, now);
        self.deferred.remove(id);
        self.writes.push_back(self.record(id));
    }

    /// As [`Self::store`], but changes in a row share one record. A record lists all of a transaction's partitions, and
    /// they are added one by one.
    fn store_deferred(&mut self, id: &str, now: Now) {
        self.note_change(id, now);
        self.deferred.insert(id.into());
    }

    fn note_change(&mut self, id: &str, now: Now) {
        if let Some(entry) = self.entries.get_mut(id) {
            entry.check_and_record(id);
            entry.updated_unix_ms = now.unix_ms;
        }
        self.index(id);
    }

    fn record(&self, id: &str) -> Write {
        let key = TransactionKey { transactional_id: id.into() }.to_bytes();
        let value = self.entries.get(id).map(|entry| entry.to_value().to_bytes());
        Write { transaction: None, records: vec![(key, value)] }
    }
}

fn take_spare(producer_ids: &mut Vec<i64>) -> Result<i64, ErrorCode> {
    producer_ids.pop().ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)
}

impl Machine for Transactions {
    fn replay(&mut self, _: Option<Producer>, key: &[u8], value: Option<&[u8]>, _: Now) -> Result<(), DecodeError> {
        let id = TransactionKey::from_bytes(key)?.transactional_id.to_string();
        match value {
            Some(value) => self.entries.insert(id, Entry::from_value(TransactionValue::from_bytes(value)?)?),
            None => self.entries.remove(&id),
        };
        Ok(())
    }

    fn handle_tick(&mut self, now: Now) {
        if now.moment < self.next_sweep {
            return;
        }
        self.next_sweep = now.moment + self.config.transaction_abort_interval;
        let horizon = now.unix_ms.saturating_sub(millis(self.config.transactional_id_expiration));
        let (mut timed_out, mut idle) = (Vec::new(), Vec::new());
        for (id, entry) in &self.entries {
            let is_late = now.unix_ms.saturating_sub(entry.started_unix_ms) > entry.timeout_ms.into();
            match entry.state {
                State::Ongoing if is_late => timed_out.push(id.clone()),
                State::Empty | State::Ended { .. } if entry.updated_unix_ms <= horizon => idle.push(id.clone()),
                _ => {}
            }
        }
        for id in timed_out {
            // One that needs a spare producer ID waits for the next sweep.
            let _ = self.abort(&id, now);
        }
        idle.into_iter().for_each(|id| self.forget(id, now));
    }

    fn poll_write(&mut self) -> Option<Write> {
        self.writes.pop_front().or_else(|| self.deferred.pop_first().map(|id| self.record(&id)))
    }

    fn has_only_deferred_writes(&self) -> bool {
        self.writes.is_empty() && !self.deferred.is_empty()
    }
}
