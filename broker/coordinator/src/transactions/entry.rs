//! One transactional ID, and its record in `__transaction_state`.

use std::collections::BTreeSet;

use paceline_wire::internal::{TopicPartitions, TransactionValue};
use paceline_wire::{DecodeError, ErrorCode};

use super::take_spare;
use crate::{Producer, TopicPartition};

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

const STATES: [State; 6] = [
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
    fn number(self) -> usize {
        STATES.iter().position(|state| *state == self).unwrap_or(0)
    }

    pub fn name(self) -> &'static str {
        STATE_NAMES[self.number()]
    }
}

#[derive(Debug)]
pub(super) struct Entry {
    /// What markers carry. Only they may have the highest epoch.
    pub producer: Producer,
    /// The producer ID that takes over once the markers are written, because the epochs have run out.
    successor: Option<i64>,
    /// The identity before the last bump, whose holder may not have heard of it. Not set for one that was fenced.
    pub previous: Option<Producer>,
    pub timeout_ms: i32,
    pub state: State,
    /// Empty unless a transaction is ongoing or ending.
    pub partitions: BTreeSet<TopicPartition>,
    pub started_unix_ms: i64,
    pub updated_unix_ms: i64,
}

impl Entry {
    pub fn new(producer: Producer, previous: Option<Producer>, timeout_ms: i32) -> Self {
        Self {
            producer,
            successor: None,
            previous,
            timeout_ms,
            state: State::Empty,
            partitions: BTreeSet::new(),
            started_unix_ms: -1,
            updated_unix_ms: -1,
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

    /// Moves to the next epoch. On failure nothing has changed.
    pub fn bump(&mut self, spare_producer_ids: &mut Vec<i64>) -> Result<(), ErrorCode> {
        let epoch = self.producer.epoch.saturating_add(1);
        if epoch == i16::MAX {
            self.successor = Some(take_spare(spare_producer_ids)?);
        }
        self.previous = Some(self.producer);
        self.producer.epoch = epoch;
        Ok(())
    }

    /// Enters a state with no open transaction.
    pub fn close(&mut self, state: State) {
        (self.producer, self.successor, self.state) = (self.current(), None, state);
        self.partitions.clear();
        if state == State::Empty {
            self.started_unix_ms = -1;
        }
    }

    pub fn topics(&self) -> Vec<TopicPartitions> {
        let mut topics: Vec<TopicPartitions> = Vec::new();
        for (topic, index) in &self.partitions {
            match topics.last_mut() {
                Some(last) if last.topic == topic.as_str() => last.partitions.push(*index),
                _ => topics.push(TopicPartitions { topic: topic.into(), partitions: vec![*index] }),
            }
        }
        topics
    }

    pub fn to_value(&self) -> TransactionValue {
        TransactionValue {
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch,
            timeout_ms: self.timeout_ms,
            status: self.state.number() as i8,
            partitions: Some(self.topics()),
            update_timestamp: self.updated_unix_ms,
            start_timestamp: self.started_unix_ms,
            previous_producer_id: self.previous.map_or(-1, |previous| previous.id),
            previous_producer_epoch: self.previous.map_or(-1, |previous| previous.epoch),
            next_producer_id: self.successor.unwrap_or(-1),
        }
    }

    pub fn from_value(value: TransactionValue) -> Result<Self, DecodeError> {
        let unknown = DecodeError::UnsupportedVersion { api: "a transaction's state", version: value.status.into() };
        let previous = Producer { id: value.previous_producer_id, epoch: value.previous_producer_epoch };
        let topics = value.partitions.iter().flatten();
        Ok(Self {
            producer: Producer { id: value.producer_id, epoch: value.producer_epoch },
            successor: Some(value.next_producer_id).filter(|id| *id >= 0),
            previous: (previous.id >= 0).then_some(previous),
            timeout_ms: value.timeout_ms,
            state: *usize::try_from(value.status).ok().and_then(|number| STATES.get(number)).ok_or(unknown)?,
            partitions: topics
                .flat_map(|each| each.partitions.iter().map(|&index| (each.topic.to_string(), index)))
                .collect(),
            started_unix_ms: value.start_timestamp,
            updated_unix_ms: value.update_timestamp,
        })
    }
}
