//! One transactional ID.

use std::collections::BTreeMap;

use paceline_protocol::LeaderEpoch;
use paceline_protocol::transactions::{OpenTransaction, Scope, Start};
use paceline_wire::ErrorCode;

use super::invariants::Recorded;
use super::take_spare;
use crate::{Now, Producer, TopicPartition};

/// Kafka's names for the states, by their number in a record. The last two never occur here.
pub const STATE_NAMES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

pub(super) const STATES: [State; 6] = [
    State::Empty,
    State::Ongoing,
    State::Ending { commit: true },
    State::Ending { commit: false },
    State::Ended { commit: true },
    State::Ended { commit: false },
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Empty,
    Ongoing,
    /// Decided, with markers still to write.
    Ending {
        commit: bool,
    },
    Ended {
        commit: bool,
    },
}

impl State {
    pub fn number(self) -> usize {
        STATES.iter().position(|state| *state == self).unwrap_or(0)
    }

    pub fn name(self) -> &'static str {
        STATE_NAMES[self.number()]
    }
}

/// A transaction that is committed and complete. A partition that has lost its tail may still ask about it.
#[derive(Debug)]
pub(super) struct Commit {
    pub producer: Producer,
    /// Those in which it cannot be mistaken for another.
    pub partitions: BTreeMap<TopicPartition, Start>,
}

impl Commit {
    pub fn includes(&self, partition: &TopicPartition, open: &OpenTransaction) -> bool {
        let Some(&start) = self.partitions.get(partition) else { return false };
        let is_other_topic = matches!(start, Start::At { from, .. } if from.topic != open.first.topic);
        let scope = Scope { producer_epoch: self.producer.epoch, start };
        self.producer.id == open.producer_id && !is_other_topic && scope.includes(open)
    }
}

#[derive(Debug)]
pub(super) struct Entry {
    /// What markers carry. Only they may have the highest epoch.
    pub producer: Producer,
    /// The coordinator epoch in which it got its newest producer ID.
    pub issued_in: LeaderEpoch,
    /// The producer ID that takes over once the markers are written.
    pub successor: Option<i64>,
    /// The identity before the last bump, whose holder may not have heard of it. Not set for one that was fenced.
    pub previous: Option<Producer>,
    pub timeout_ms: i32,
    pub state: State,
    /// The epoch of the open transaction's records. Release 0.1 does not store it for one that is ending.
    pub transaction_epoch: Option<i16>,
    /// Empty unless a transaction is ongoing or ending.
    pub partitions: BTreeMap<TopicPartition, Start>,
    pub last_commit: Option<Commit>,
    pub started_unix_ms: i64,
    pub updated_unix_ms: i64,
    /// Its place among the IDs that can be evicted.
    pub evictable_unix_ms: Option<i64>,
    pub recorded: Recorded,
}

impl Entry {
    pub fn new(producer: Producer, issued_in: LeaderEpoch, previous: Option<Producer>, timeout_ms: i32) -> Self {
        Self {
            producer,
            issued_in,
            successor: None,
            previous,
            timeout_ms,
            state: State::Empty,
            transaction_epoch: None,
            partitions: BTreeMap::new(),
            last_commit: None,
            started_unix_ms: -1,
            updated_unix_ms: -1,
            evictable_unix_ms: None,
            recorded: Recorded { state: State::Empty, producer_epoch: producer.epoch, partitions: 0 },
        }
    }

    /// The identity that the client is to use.
    pub fn current(&self) -> Producer {
        self.successor.map_or(self.producer, |id| Producer { id, epoch: 0 })
    }

    /// Whether `producer` may act now.
    pub fn check(&self, producer: Producer) -> Result<(), ErrorCode> {
        let is_known = |known: Producer| known.id == producer.id;
        if producer != self.current() {
            let was_known = is_known(self.current()) || is_known(self.producer) || self.previous.is_some_and(is_known);
            return Err(if was_known { ErrorCode::PRODUCER_FENCED } else { ErrorCode::INVALID_PRODUCER_ID_MAPPING });
        }
        match self.state {
            State::Ending { .. } => Err(ErrorCode::CONCURRENT_TRANSACTIONS),
            _ => Ok(()),
        }
    }

    /// Moves to the next epoch, and with `renew` or once the epochs have run out, to a new producer ID. On failure
    /// nothing has changed.
    pub fn bump(&mut self, renew: bool, spare_producer_ids: &mut Vec<i64>) -> Result<(), ErrorCode> {
        let epoch = self.producer.epoch.saturating_add(1);
        if renew || epoch == i16::MAX {
            self.successor = Some(take_spare(spare_producer_ids)?);
        }
        self.previous = Some(self.producer);
        self.producer.epoch = epoch;
        Ok(())
    }

    /// Opens a transaction, unless one is open.
    pub fn begin(&mut self, now: Now) {
        if self.state != State::Ongoing {
            (self.state, self.started_unix_ms, self.previous) = (State::Ongoing, now.unix_ms, None);
            self.transaction_epoch = Some(self.producer.epoch);
        }
    }

    /// Enters a state with no open transaction.
    pub fn close(&mut self, state: State) {
        let mut partitions = std::mem::take(&mut self.partitions);
        if let (Some(epoch), State::Ended { commit: true }) = (self.transaction_epoch.take(), state) {
            let has_own_epoch = epoch < self.producer.epoch;
            partitions.retain(|_, start| has_own_epoch || matches!(start, Start::At { until: Some(_), .. }));
            self.last_commit = Some(Commit { producer: Producer { epoch, ..self.producer }, partitions });
        }
        (self.producer, self.successor, self.state) = (self.current(), None, state);
        if state == State::Empty {
            self.started_unix_ms = -1;
        }
    }

    /// What the marker of its decided transaction may end in one of its partitions.
    pub fn marker_scope(&self, partition: &TopicPartition) -> Option<Scope> {
        let (producer_epoch, start) = (self.transaction_epoch?, *self.partitions.get(partition)?);
        // What is open there may be the last commit, without its marker. The partition asks about that itself, and the
        // new epoch keeps later transactions from adopting it.
        let is_fenced = self.state == State::Ending { commit: false } && self.producer.epoch > producer_epoch;
        let follows_commit = self.last_commit.as_ref().is_some_and(|commit| commit.partitions.contains_key(partition));
        let spares_commit = start == Start::Unknown && is_fenced && follows_commit;
        Some(Scope { producer_epoch, start: if spares_commit { Start::Unwritten } else { start } })
    }

    /// From when it may be evicted. A producer that has only just started gets the time of one transaction.
    pub fn evictable_from(&self) -> Option<i64> {
        match self.state {
            State::Ended { .. } => Some(self.updated_unix_ms),
            State::Empty => Some(self.updated_unix_ms.saturating_add(self.timeout_ms.into())),
            State::Ongoing | State::Ending { .. } => None,
        }
    }
}
