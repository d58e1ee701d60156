//! A transactional ID's record in `__transaction_state`.

use std::collections::BTreeMap;

use paceline_protocol::transactions::{Position, Start};
use paceline_protocol::{LeaderEpoch, Offset, TopicId};
use paceline_wire::DecodeError;
use paceline_wire::internal::{TopicPartitions, TransactionStart, TransactionValue};

use super::entry::{Commit, Entry, STATES, State};
use super::invariants::Recorded;
use crate::{Producer, TopicPartition};

const UNWRITTEN: i8 = 0;
const UNKNOWN: i8 = 1;
const ANYWHERE: i8 = 2;
const AT: i8 = 3;

impl Entry {
    pub fn to_value(&self) -> TransactionValue {
        let commit = self.last_commit.as_ref();
        TransactionValue {
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch,
            timeout_ms: self.timeout_ms,
            status: self.state.number() as i8,
            partitions: Some(topics(&self.partitions)),
            update_timestamp: self.updated_unix_ms,
            start_timestamp: self.started_unix_ms,
            previous_producer_id: self.previous.map_or(-1, |previous| previous.id),
            previous_producer_epoch: self.previous.map_or(-1, |previous| previous.epoch),
            next_producer_id: self.successor.unwrap_or(-1),
            producer_id_coordinator_epoch: self.issued_in.0,
            transaction_epoch: self.transaction_epoch.unwrap_or(-1),
            starts: starts(&self.partitions),
            committed_producer_id: commit.map_or(-1, |commit| commit.producer.id),
            committed_producer_epoch: commit.map_or(-1, |commit| commit.producer.epoch),
            committed_partitions: commit.map(|commit| topics(&commit.partitions)).unwrap_or_default(),
            committed_starts: commit.map(|commit| starts(&commit.partitions)).unwrap_or_default(),
        }
    }

    pub fn from_value(value: TransactionValue) -> Result<Self, DecodeError> {
        let unknown = DecodeError::UnsupportedVersion { api: "a transaction's state", version: value.status.into() };
        let state = *usize::try_from(value.status).ok().and_then(|number| STATES.get(number)).ok_or(unknown)?;
        let previous = Producer { id: value.previous_producer_id, epoch: value.previous_producer_epoch };
        let committer = Producer { id: value.committed_producer_id, epoch: value.committed_producer_epoch };
        let unwritten = if state == State::Ongoing { Start::Unknown } else { Start::Unwritten };
        let committed = partitions(&value.committed_partitions, &value.committed_starts, Start::Unwritten);
        let open = partitions(&value.partitions.unwrap_or_default(), &value.starts, unwritten);
        Ok(Self {
            recorded: Recorded { state, producer_epoch: value.producer_epoch, partitions: open.len() },
            producer: Producer { id: value.producer_id, epoch: value.producer_epoch },
            issued_in: LeaderEpoch(value.producer_id_coordinator_epoch),
            successor: Some(value.next_producer_id).filter(|id| *id >= 0),
            previous: (previous.id >= 0).then_some(previous),
            timeout_ms: value.timeout_ms,
            state,
            transaction_epoch: match state {
                State::Ongoing => Some(value.producer_epoch),
                _ => Some(value.transaction_epoch).filter(|epoch| *epoch >= 0),
            },
            partitions: open,
            last_commit: (committer.id >= 0).then_some(Commit { producer: committer, partitions: committed }),
            started_unix_ms: value.start_timestamp,
            updated_unix_ms: value.update_timestamp,
            evictable_unix_ms: None,
        })
    }
}

pub(super) fn topics(partitions: &BTreeMap<TopicPartition, Start>) -> Vec<TopicPartitions> {
    let mut topics: Vec<TopicPartitions> = Vec::new();
    for (topic, index) in partitions.keys() {
        match topics.last_mut() {
            Some(last) if last.topic == topic.as_str() => last.partitions.push(*index),
            _ => topics.push(TopicPartitions { topic: topic.into(), partitions: vec![*index] }),
        }
    }
    topics
}

fn starts(partitions: &BTreeMap<TopicPartition, Start>) -> Vec<TransactionStart> {
    let of_kind = |kind| TransactionStart { kind, ..Default::default() };
    let stored = |start: &Start| match *start {
        Start::Unwritten => of_kind(UNWRITTEN),
        Start::Unknown => of_kind(UNKNOWN),
        Start::Anywhere => of_kind(ANYWHERE),
        Start::At { from, asked, until } => TransactionStart {
            kind: AT,
            topic_id: from.topic.0,
            leader_epoch: from.leader_epoch.0,
            offset: from.offset.0,
            asked_leader_epoch: asked.leader_epoch.0,
            asked_offset: asked.offset.0,
            until_leader_epoch: until.map_or(0, |until| until.leader_epoch.0),
            until_offset: until.map_or(-1, |until| until.offset.0),
        },
    };
    partitions.values().map(stored).collect()
}

/// Release 0.1 stores no starts.
fn partitions(
    topics: &[TopicPartitions],
    starts: &[TransactionStart],
    unwritten: Start,
) -> BTreeMap<TopicPartition, Start> {
    let starts = starts.iter().map(|stored| match stored.kind {
        UNWRITTEN => unwritten,
        UNKNOWN => Start::Unknown,
        AT => {
            let topic = TopicId(stored.topic_id);
            let at = |epoch, offset| Position { topic, leader_epoch: LeaderEpoch(epoch), offset: Offset(offset) };
            Start::At {
                from: at(stored.leader_epoch, stored.offset),
                asked: at(stored.asked_leader_epoch, stored.asked_offset),
                until: (stored.until_offset >= 0).then(|| at(stored.until_leader_epoch, stored.until_offset)),
            }
        }
        _ => Start::Anywhere,
    });
    let names = topics.iter().flat_map(|each| each.partitions.iter().map(|&index| (each.topic.to_string(), index)));
    names.zip(starts.chain(std::iter::repeat(Start::Anywhere))).collect()
}
