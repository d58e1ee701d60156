//! What a log remembers of each idempotent producer, to answer retries and fence old epochs.

mod limits;
mod packing;
mod table;

use paceline_protocol::Offset;
use paceline_protocol::mirror::COPIED_PRODUCER_IDS;
use paceline_records::{Header, Marker};
use serde::{Deserialize, Serialize};

use self::limits::Evicted;
pub(crate) use self::limits::{BrokerProducers, ProducerCount};
use self::table::ProducerTable;
use crate::forgotten::Forgotten;
use crate::transactions::{Abort, Transactions};
use crate::{Log, Refusal};

/// A client has at most this many batches in flight.
const REMEMBERED_BATCHES: usize = 5;

/// A producer, as DescribeProducers shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActiveProducer {
    pub id: i64,
    pub epoch: i16,
    /// -1 if it has written no records in this epoch.
    pub last_sequence: i32,
    pub last_timestamp: i64,
    /// -1 if no marker has been written for it.
    pub coordinator_epoch: i32,
    pub transaction_start: Option<Offset>,
    pub last_marker: Option<Offset>,
}

/// A batch's base offset, base sequence and last offset delta.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Written(Offset, i32, i32);

impl Written {
    fn next_sequence(self) -> i32 {
        self.1.wrapping_add(self.2).wrapping_add(1) & i32::MAX
    }
}

/// Whether `sequence` comes after `other`. Sequences wrap.
pub(crate) fn is_ahead(sequence: i32, other: i32) -> bool {
    (1..i32::MAX / 2).contains(&(sequence.wrapping_sub(other) & i32::MAX))
}

/// What the rest of the log says about a producer's next batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct History {
    pub in_transaction: bool,
    /// See [`Producers::gaps_to`].
    pub gaps_to: Offset,
    /// The batch may skip sequences.
    pub is_waived: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Producer {
    pub id: i64,
    pub epoch: i16,
    coordinator_epoch: i32,
    last_timestamp: i64,
    /// By this replica's wall clock. A record's own timestamp may be years old.
    seen_ms: i64,
    /// The base offset of its last batch, which may be a marker.
    pub last_offset: Offset,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_marker: Option<Offset>,
    /// False while all that is known of it is markers, so that it may have been forgotten in mid-sequence.
    sequenced: bool,
    /// Newest first.
    batches: [Option<Written>; REMEMBERED_BATCHES],
}

impl Producer {
    /// The producer of `header` once that batch is written.
    pub fn after(known: Option<&Producer>, header: &Header, marker: Option<Marker>, now_ms: i64) -> Producer {
        let same_epoch = known.filter(|known| known.epoch == header.producer_epoch);
        let mut batches = same_epoch.map_or([None; REMEMBERED_BATCHES], |known| known.batches);
        if header.base_sequence >= 0 {
            batches.rotate_right(1);
            batches[0] = Some(Written(header.base_offset, header.base_sequence, header.last_offset_delta));
        }
        let coordinator_epoch = marker.map(|marker| marker.coordinator_epoch);
        Producer {
            id: header.producer_id,
            epoch: header.producer_epoch,
            coordinator_epoch: coordinator_epoch.or(known.map(|known| known.coordinator_epoch)).unwrap_or(-1),
            last_timestamp: header.max_timestamp,
            seen_ms: now_ms,
            last_offset: header.base_offset,
            last_marker: marker.map(|_| header.base_offset).or(known.and_then(|known| known.last_marker)),
            sequenced: header.base_sequence >= 0 || known.is_some_and(|known| known.sequenced),
            batches,
        }
    }

    /// What it was when the log ended at `offset`, as far as it still shows that.
    pub fn below(mut self, offset: Offset) -> Option<Producer> {
        if self.last_offset >= offset {
            let later = self.batches.iter().flatten().take_while(|written| written.0 >= offset).count();
            self.last_marker.take_if(|marker| *marker >= offset);
            self.batches[..later].fill(None);
            self.batches.rotate_left(later);
            self.last_offset = self.batches[0]?.0;
        }
        Some(self)
    }

    fn last_sequence(&self) -> i32 {
        self.batches[0].map_or(-1, |Written(_, sequence, delta)| sequence.wrapping_add(delta) & i32::MAX)
    }

    /// Whether any of its records have been seen, and not only markers.
    pub fn has_sequence(&self) -> bool {
        self.sequenced
    }

    /// Whether the batch at `base` is its last, or its last with a sequence.
    pub fn rests_on(&self, base: Offset) -> bool {
        self.last_offset == base || self.batches[0].is_some_and(|written| written.0 == base)
    }

    /// Compaction removes a producer's last batch once the replica that runs it has forgotten the producer.
    pub fn may_have_later_batches_below(&self, gaps_to: Offset) -> bool {
        self.batches[0].map_or(self.last_offset, |written| written.0) < gaps_to
    }

    /// Whether this is a retry of a batch that it would remember, had compaction not removed that from the log.
    fn was_compacted(&self, header: &Header, gaps_to: Offset) -> bool {
        let pairs = self.batches.iter().flatten().zip(&self.batches[1..]);
        let mut gaps = pairs.filter(|(later, earlier)| earlier.is_none_or(|it| it.next_sequence() != later.1));
        gaps.next().is_some_and(|(later, _)| later.0 < gaps_to && is_ahead(later.1, header.last_sequence()))
    }

    /// Returns the base offset of the earlier copy, if the batch is a retry.
    pub fn check(&self, header: &Header, marker: Option<Marker>, history: History) -> Result<Option<Offset>, Refusal> {
        let producer = self.id;
        if header.producer_epoch < self.epoch {
            return Err(Refusal::OldEpoch { producer, found: header.producer_epoch, current: self.epoch });
        }
        if let Some(Marker { coordinator_epoch: found, .. }) = marker
            && found < self.coordinator_epoch
        {
            return Err(Refusal::OldCoordinator { producer, found, current: self.coordinator_epoch });
        }
        if header.base_sequence >= 0 && (self.sequenced || header.producer_epoch > self.epoch) {
            let mut expected = 0;
            if header.producer_epoch == self.epoch {
                let same =
                    |written: &&Written| (written.1, written.2) == (header.base_sequence, header.last_offset_delta);
                if let Some(earlier) = self.batches.iter().flatten().find(same) {
                    return Ok(Some(earlier.0));
                }
                if self.was_compacted(header, history.gaps_to) {
                    return Err(Refusal::Duplicate { producer, found: header.base_sequence });
                }
                expected = self.last_sequence().wrapping_add(1) & i32::MAX;
            }
            if header.base_sequence != expected && !history.is_waived {
                return Err(Refusal::OutOfOrder { producer, found: header.base_sequence, expected });
            }
        }
        if history.in_transaction && !header.is_transactional() {
            return Err(Refusal::OutsideTransaction { producer });
        }
        Ok(None)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Producers {
    pub known: ProducerTable,
    pub transactions: Transactions,
    #[serde(default = "Forgotten::any")]
    pub forgotten: Forgotten,
    /// Below this, compaction had removed batches before these producers were read from the log.
    #[serde(default)]
    pub gaps_to: Offset,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evicted: Option<Evicted>,
}

impl Producers {
    /// Notes that records are missing before this batch or within it.
    pub fn note_gap(&mut self, header: &Header) {
        (self.forgotten, self.gaps_to) = (Forgotten::any(), header.next_offset());
    }

    pub fn get(&self, id: i64) -> Option<Producer> {
        self.known.get(id)
    }

    /// Takes in a batch that is in the log, whatever the checks would say of it.
    pub fn apply(&mut self, header: &Header, marker: Option<Marker>, now_ms: i64) -> Option<Abort> {
        if header.producer_id < 0 {
            return None;
        }
        self.known.update(header.producer_id, |known| Producer::after(known.as_ref(), header, marker, now_ms));
        self.transactions.apply(header, marker)
    }
}

impl Log {
    /// Every producer that the log remembers.
    pub fn producers(&self) -> impl Iterator<Item = ActiveProducer> {
        self.producers.known.iter().filter_map(|producer| self.producer(producer.id))
    }

    /// Of one whose batches were all deleted before a truncation, only its open transaction is known.
    pub fn producer(&self, id: i64) -> Option<ActiveProducer> {
        let (known, transaction_start) = (self.producers.get(id), self.producers.transactions.first_offset(id));
        (known.is_some() || transaction_start.is_some()).then(|| ActiveProducer {
            id,
            epoch: known.map_or(0, |known| known.epoch),
            last_sequence: known.map_or(-1, |known| known.last_sequence()),
            last_timestamp: known.map_or(-1, |known| known.last_timestamp),
            coordinator_epoch: known.map_or(-1, |known| known.coordinator_epoch),
            transaction_start,
            last_marker: known.and_then(|known| known.last_marker),
        })
    }

    /// The IDs of the producers that have an open transaction, the oldest first.
    pub fn producers_in_transactions(&self) -> impl Iterator<Item = i64> {
        self.producers.transactions.open.iter().map(|open| open.producer_id)
    }

    /// Forgets a mirror's open transactions whose records have all been deleted. A leader that has copied the log since
    /// knows nothing of them, and so would never end them.
    pub fn forget_deleted_transactions(&mut self) {
        let is_deleted = |id: i64| {
            let last = self.producers.get(id).and_then(|producer| producer.batches[0]);
            id >= COPIED_PRODUCER_IDS
                && last.is_some_and(|Written(base, _, delta)| base + i64::from(delta) < self.start)
        };
        let deleted = Vec::from_iter(self.producers_in_transactions().filter(|id| is_deleted(*id)));
        self.producers.transactions.open.retain(|open| !deleted.contains(&open.producer_id));
        self.changes += deleted.len() as u64;
    }
}
