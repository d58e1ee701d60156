//! The transaction fence: the one check on which transactional writes and markers may enter a partition's log.
//!
//! A marker ends whatever its producer has open, and a write joins it. Both are right only if what is open is the
//! transaction that the coordinator means. It may be a later one, if a marker is sent again, or an earlier one, if
//! the partition's log or the coordinator's has lost its tail.
//!
//! So each comes with a name for its transaction, and the leader compares that with its own log, under the lock that
//! it then appends under. The name is a producer epoch and a position in that log (KIP-890):
//!
//! - A write comes with a [`Check`]: the high watermark from before the coordinator was asked. If the producer has
//!   a marker from there on, the transaction may have ended meanwhile, and [`Fence::admit_write`] has it retried.
//! - A marker comes with a [`Scope`]: that same position, as the coordinator has stored it. If what is open began
//!   before it, or after a later marker, that is another transaction, and [`Fence::admits_marker`] drops the marker.
//!
//! Both answers come from the log, so they hold after a restart or an election. Only a transaction that wrote nothing
//! here, or was verified by release 0.1, has no position. Its marker is told from a repeat by its serial, which is an
//! offset of the coordinator's log.
//!
//! The log itself refuses an older producer epoch or coordinator epoch, as Kafka's does.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use paceline_protocol::transactions::{LogState, OpenTransaction, Position, Scope, Start, TransactionMarker};
use paceline_protocol::{LeaderEpoch, Moment};
use paceline_wire::ErrorCode;

use crate::Producer;

const REMEMBERED_SERIALS: usize = 1024;

/// What a partition's log holds of one producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerLog {
    pub producer: Producer,
    /// That of its last marker, or -1.
    pub coordinator_epoch: LeaderEpoch,
    /// The first record of its open transaction.
    pub first: Option<Position>,
    pub last_marker: Option<Position>,
}

impl ProducerLog {
    pub fn open(&self) -> Option<OpenTransaction> {
        let Self { producer, first, last_marker, .. } = *self;
        Some(OpenTransaction { producer_id: producer.id, producer_epoch: producer.epoch, first: first?, last_marker })
    }

    /// The marker with which a leader ends the open transaction itself. It fences no producer and no coordinator.
    pub fn marker(&self, commit: bool) -> TransactionMarker {
        let Self { producer: Producer { id: producer_id, epoch: producer_epoch }, coordinator_epoch, .. } = *self;
        TransactionMarker { producer_id, producer_epoch, commit, coordinator_epoch, serial: 0 }
    }

    fn has_marker_from(&self, position: Position) -> bool {
        self.last_marker.is_some_and(|marker| marker.topic == position.topic && marker >= position)
    }
}

/// The circumstances in which a write was checked, which must still hold when it is appended.
#[derive(Clone, Copy, Debug)]
pub struct Check {
    pub producer: Producer,
    pub log: LogState,
    pub coordinator_epoch: LeaderEpoch,
    /// The write adds its partition to the transaction, as those of producers with an epoch per transaction do.
    pub adds_partition: bool,
}

impl Check {
    fn continues_transaction(&self) -> bool {
        self.log.open.is_some_and(|open| open.producer_epoch == self.producer.epoch)
    }
}

/// What one leader has learned in its epoch. Each table has at most one entry for a transaction that has no marker.
#[derive(Debug, Default)]
pub struct Fence {
    leader_epoch: LeaderEpoch,
    /// By producer ID, the coordinator epoch in which its open transaction was verified.
    verified: BTreeMap<i64, LeaderEpoch>,
    /// By first record, when each open transaction was first noticed.
    noticed: BTreeMap<Position, Moment>,
    /// The producers, coordinator epochs and serials of the last markers whose transactions the log cannot tell apart.
    /// Those wrote nothing here, or were verified by a broker of release 0.1.
    serials: VecDeque<(i64, (LeaderEpoch, u64))>,
}

impl Fence {
    /// The fence of `leader_epoch`, which starts empty.
    pub fn in_epoch(&mut self, leader_epoch: LeaderEpoch) -> &mut Self {
        if self.leader_epoch != leader_epoch {
            *self = Self { leader_epoch, ..Self::default() };
        }
        self
    }

    /// Whether the coordinator must be asked before the write. After an election on either side it is asked again,
    /// since one of the logs may have lost its tail.
    pub fn must_ask(&self, check: &Check) -> bool {
        !check.continues_transaction() || self.verified.get(&check.producer.id) != Some(&check.coordinator_epoch)
    }

    /// The last check before a write is appended. Clients retry both errors, and the next attempt is checked anew.
    pub fn admit_write(&mut self, check: &Check, log: Option<ProducerLog>) -> Result<(), ErrorCode> {
        if check.log.leader_epoch != self.leader_epoch {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        if let Some(log) = log {
            // Such a producer's first write may wait out the marker before it. Its own marker fences it by epoch.
            let expects_marker = check.adds_partition && !check.continues_transaction();
            let has_ended = log.has_marker_from(check.log.committed) && !expects_marker;
            let would_adopt = log.first.is_some() && log.producer.epoch < check.producer.epoch;
            if has_ended || would_adopt {
                return Err(ErrorCode::NOT_ENOUGH_REPLICAS);
            }
        }
        self.verified.insert(check.producer.id, check.coordinator_epoch);
        Ok(())
    }

    /// Whether the marker is to be appended. If not, its transaction has no records here that lack one.
    pub fn admits_marker(&self, marker: &TransactionMarker, scope: Option<Scope>, log: Option<ProducerLog>) -> bool {
        let stamp = (marker.coordinator_epoch, marker.serial);
        let is_repeat = |&(producer, last): &(i64, _)| producer == marker.producer_id && last >= stamp;
        if !is_exact(marker, scope) && self.serials.iter().any(is_repeat) {
            return false;
        }
        let Some((scope, log)) = scope.zip(log) else { return true };
        match (log.open(), scope.start) {
            (Some(open), _) => scope.includes(&open),
            (None, _) if marker.producer_epoch > scope.producer_epoch => log.producer.epoch < marker.producer_epoch,
            (None, Start::At { asked, .. }) => !log.has_marker_from(asked),
            (None, _) => true,
        }
    }

    /// The marker is in the log.
    pub fn handle_marker(&mut self, marker: &TransactionMarker, scope: Option<Scope>) {
        self.verified.remove(&marker.producer_id);
        if !is_exact(marker, scope) {
            self.serials.retain(|(producer, _)| *producer != marker.producer_id);
            self.serials.truncate(REMEMBERED_SERIALS - 1);
            self.serials.push_front((marker.producer_id, (marker.coordinator_epoch, marker.serial)));
        }
    }

    /// Takes all open transactions, and returns each with the time since it was first among them.
    pub fn survey(&mut self, open: impl Iterator<Item = ProducerLog>, now: Moment) -> Vec<(OpenTransaction, Duration)> {
        let noticed = |open: OpenTransaction| (open, self.noticed.get(&open.first).copied().unwrap_or(now));
        let open: Vec<_> = open.filter_map(|log| log.open()).map(noticed).collect();
        self.noticed = open.iter().map(|(open, noticed)| (open.first, *noticed)).collect();
        let verified = open.iter().filter_map(|(open, _)| self.verified.get_key_value(&open.producer_id));
        self.verified = verified.map(|(producer, epoch)| (*producer, *epoch)).collect();
        open.into_iter().map(|(open, noticed)| (open, now.since(noticed))).collect()
    }
}

/// Whether the log alone tells the marker's transaction from the producer's next.
fn is_exact(marker: &TransactionMarker, scope: Option<Scope>) -> bool {
    scope.is_some_and(|scope| marker.producer_epoch > scope.producer_epoch || matches!(scope.start, Start::At { .. }))
}
