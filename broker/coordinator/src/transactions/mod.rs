//! Transactional producers and their transactions.
//!
//! A transaction is decided by one record. Its markers are written only after that record is committed, and are
//! written again by whichever coordinator finds the transaction decided but not complete.
//!
//! A write that arrives after its transaction has ended must neither open one that nobody will end, nor slip
//! into the next. Newer clients get a new epoch with every transaction (KIP-890), so partitions refuse such a
//! write. For older ones, a partition asks [`Transactions::verify`] before a transaction's first write to it.

mod entry;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use paceline_protocol::Moment;
use paceline_protocol::config::BrokerConfig;
use paceline_wire::internal::{Stored, TransactionKey, TransactionValue};
use paceline_wire::{DecodeError, DescribedTransaction, ErrorCode, TransactionTopic};

pub use self::entry::STATE_NAMES;
use self::entry::{Entry, State};
use crate::{MAX_ID_BYTES, Machine, Now, Producer, TopicPartition, Write, millis};

/// A decided transaction whose markers are to be written. Report back with [`Transactions::handle_marked`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub transactional_id: String,
    pub producer: Producer,
    pub commit: bool,
    pub partitions: BTreeSet<TopicPartition>,
    /// Rises with each ending of this coordinator, so that a partition can tell a delayed copy of a marker.
    pub serial: u64,
}

/// The transactional IDs of one partition of `__transaction_state`.
pub struct Transactions {
    config: Arc<BrokerConfig>,
    /// How many IDs it may hold.
    capacity: usize,
    entries: BTreeMap<String, Entry>,
    spare_producer_ids: Vec<i64>,
    next_sweep: Moment,
    serial: u64,
    writes: VecDeque<Write>,
    endings: VecDeque<Ending>,
}

impl Transactions {
    /// A coordinator with no transactional IDs.
    pub fn new(config: Arc<BrokerConfig>) -> Self {
        Self {
            capacity: config.max_transactional_ids,
            config,
            entries: BTreeMap::new(),
            spare_producer_ids: Vec::new(),
            next_sweep: Moment(0),
            serial: 0,
            writes: VecDeque::new(),
            endings: VecDeque::new(),
        }
    }

    /// Takes new settings, and this partition's share of the broker's limit on transactional IDs.
    pub fn configure(&mut self, config: Arc<BrokerConfig>, capacity: usize) {
        (self.config, self.capacity) = (config, capacity);
    }

    /// Takes up the transactions that an earlier coordinator decided but did not complete.
    pub fn handle_loaded(&mut self) {
        for id in self.entries.keys().cloned().collect::<Vec<_>>() {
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
            if self.entries.len() >= self.capacity {
                return Err(ErrorCode::POLICY_VIOLATION);
            }
            let producer = Producer { id: take_spare(&mut self.spare_producer_ids)?, epoch: 0 };
            self.entries.insert(id.into(), Entry::new(producer, current, timeout_ms));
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
        if !is_retry {
            entry.bump(&mut self.spare_producer_ids)?;
            entry.previous = current;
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
        if partitions.iter().all(|partition| entry.partitions.contains(partition)) {
            return Ok(());
        }
        if entry.state != State::Ongoing {
            (entry.state, entry.started_unix_ms, entry.previous) = (State::Ongoing, now.unix_ms, None);
        }
        entry.partitions.extend(partitions.iter().cloned());
        self.store(id, now);
        Ok(())
    }

    /// Whether the producer has an open transaction that includes `partition`.
    pub fn verify(&self, id: &str, producer: Producer, partition: &TopicPartition) -> Result<(), ErrorCode> {
        let entry = self.entries.get(id).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)?;
        match entry.check(producer) {
            Ok(()) if entry.partitions.contains(partition) => Ok(()),
            Ok(()) | Err(ErrorCode::CONCURRENT_TRANSACTIONS) => Err(ErrorCode::INVALID_TXN_STATE),
            Err(error) => Err(error),
        }
    }

    /// Commits or aborts, and returns the identity for the next transaction, which is a new one with `new_epoch`.
    pub fn handle_end(
        &mut self,
        id: &str,
        producer: Producer,
        commit: bool,
        new_epoch: bool,
        now: Now,
    ) -> Result<Producer, ErrorCode> {
        let entry = self.entries.get_mut(id).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)?;
        let identity_of_retry = if new_epoch { entry.previous } else { Some(entry.current()) };
        if let State::Ending { commit: decided } | State::Ended { commit: decided } = entry.state
            && identity_of_retry == Some(producer)
        {
            return if decided == commit { Ok(entry.current()) } else { Err(ErrorCode::INVALID_TXN_STATE) };
        }
        entry.check(producer)?;
        // A newer client cannot know whether a failed write began a transaction, so it may abort without one.
        if entry.state != State::Ongoing && (commit || !new_epoch) {
            return Err(ErrorCode::INVALID_TXN_STATE);
        }
        if new_epoch {
            entry.bump(&mut self.spare_producer_ids)?;
        }
        let next = entry.current();
        self.decide(id, commit, now);
        Ok(next)
    }

    /// Every marker of an [`Ending`] is committed.
    pub fn handle_marked(&mut self, id: &str, now: Now) {
        if let Some(entry) = self.entries.get_mut(id)
            && let State::Ending { commit } = entry.state
        {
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
        let topics = entry.topics().into_iter();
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
            self.serial += 1;
            let (producer, partitions) = (entry.producer, entry.partitions.clone());
            self.endings.push_back(Ending {
                transactional_id: id.into(),
                producer,
                commit,
                partitions,
                serial: self.serial,
            });
        }
    }

    /// Writes the entry as it is now, or a tombstone if it is gone.
    fn store(&mut self, id: &str, now: Now) {
        let value = self.entries.get_mut(id).map(|entry| {
            entry.updated_unix_ms = now.unix_ms;
            entry.to_value().to_bytes()
        });
        let key = TransactionKey { transactional_id: id.into() }.to_bytes();
        self.writes.push_back(Write { transaction: None, records: vec![(key, value)] });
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
        for (id, entry) in &mut self.entries {
            match entry.state {
                State::Ongoing => {
                    let is_late = now.unix_ms.saturating_sub(entry.started_unix_ms) > entry.timeout_ms.into();
                    if is_late && entry.bump(&mut self.spare_producer_ids).is_ok() {
                        timed_out.push(id.clone());
                    }
                }
                State::Empty | State::Ended { .. } if entry.updated_unix_ms <= horizon => idle.push(id.clone()),
                _ => {}
            }
        }
        timed_out.iter().for_each(|id| self.decide(id, false, now));
        for id in idle {
            self.entries.remove(&id);
            self.store(&id, now);
        }
    }

    fn poll_write(&mut self) -> Option<Write> {
        self.writes.pop_front()
    }
}
