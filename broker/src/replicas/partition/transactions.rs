//! What a leader's log holds of transactions, in the terms of its [`Fence`].

use std::time::Duration;

use paceline_coordinator::Producer;
use paceline_coordinator::transactions::{Check, Fence, ProducerLog};
use paceline_protocol::mirror::COPIED_PRODUCER_IDS;
use paceline_protocol::transactions::{LogState, OpenTransaction, Position, Scope, TransactionMarker};
use paceline_protocol::{LeaderEpoch, Offset};
use paceline_records::Marker;
use paceline_wire::ErrorCode;

use super::{Locked, State, Write};
use crate::platform::clock;

/// What became of a marker that was offered to a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marked {
    Appended,
    /// Its transaction has ended here already.
    Redundant,
    /// A later coordinator has written here.
    Fenced,
}

impl State {
    pub fn fence(&mut self) -> &mut Fence {
        self.fence.get_or_insert_default().in_epoch(self.replica.leader_epoch().unwrap_or_default())
    }

    pub fn producer_log(&self, id: i64) -> Option<ProducerLog> {
        let known = self.log.producer(id)?;
        // Where retention has removed the epoch, a transaction counts as late and a marker as early. Neither can then
        // keep a transaction from its own marker.
        let position = |offset, unknown| self.position(self.log.epochs().epoch_at(offset).or(unknown), offset);
        Some(ProducerLog {
            producer: Producer { id, epoch: known.epoch },
            coordinator_epoch: LeaderEpoch(known.coordinator_epoch),
            first: known.transaction_start.map(|offset| position(offset, self.replica.leader_epoch())),
            last_marker: known.last_marker.map(|offset| position(offset, None)),
        })
    }

    pub fn log_state(&self, producer_id: i64) -> LogState {
        let (leader_epoch, offset) = (self.replica.leader_epoch().unwrap_or_default(), self.replica.high_watermark());
        let epochs = self.log.epochs();
        let committed =
            self.position(epochs.epoch_below(offset).or(epochs.epoch_at(offset).filter(|_| offset.0 > 0)), offset);
        let log = self.producer_log(producer_id);
        let (open, last_marker) = (log.and_then(|log| log.open()), log.and_then(|log| log.last_marker));
        LogState { leader_epoch, committed, open, last_marker }
    }

    /// The last check before a transactional write is appended.
    pub fn admit_transactional(&mut self, check: &Check) -> Result<(), ErrorCode> {
        let log = self.producer_log(check.producer.id);
        self.fence().admit_write(check, log)
    }

    /// The open transactions, each with the time since it was first among them.
    pub fn survey_transactions(&mut self) -> Vec<(OpenTransaction, Duration)> {
        let open: Vec<_> = self.log.producers_in_transactions().filter_map(|id| self.producer_log(id)).collect();
        // Those of a mirrored log are ended by the source.
        if self.following().is_some() || self.awaits_remote() || (open.is_empty() && self.fence.is_none()) {
            return Vec::new();
        }
        self.fence().survey(open.into_iter(), clock::now())
    }

    fn position(&self, leader_epoch: Option<LeaderEpoch>, offset: Offset) -> Position {
        Position { topic: self.log.id().topic, leader_epoch: leader_epoch.unwrap_or(LeaderEpoch(-1)), offset }
    }
}

impl Locked<'_> {
    /// After a promotion or a restore, nobody else would end the open transactions of the other cluster's producers. Those
    /// have IDs below `first_own`, or were copied by a mirror.
    pub fn abort_inherited_transactions(&mut self, first_own: i64) -> Result<(), ErrorCode> {
        let epoch = self.replica.leader_epoch().unwrap_or_default();
        let inherited =
            self.log.producers_in_transactions().filter(|id| !(first_own..COPIED_PRODUCER_IDS).contains(id));
        let markers = Vec::from_iter(inherited.filter_map(|id| Some(self.producer_log(id)?.marker(false))));
        markers.iter().try_for_each(|marker| self.append_marker(epoch, marker, None).map(drop))
    }

    /// Appends the marker if this broker leads in `epoch`, unless its transaction has ended here.
    pub fn append_marker(
        &mut self,
        epoch: LeaderEpoch,
        marker: &TransactionMarker,
        scope: Option<Scope>,
    ) -> Result<Marked, ErrorCode> {
        self.check_leader().and(self.check_epoch(epoch.0))?;
        let log = self.producer_log(marker.producer_id);
        if self.following().is_some() || !self.fence().admits_marker(marker, scope, log) {
            return Ok(Marked::Redundant);
        }
        let control = Marker { commit: marker.commit, coordinator_epoch: marker.coordinator_epoch.0 };
        let (batch, header) = control.batch(marker.producer_id, marker.producer_epoch, clock::wall_ms());
        match self.append(Write { batch, header, acks_all: true, check: None }).map_err(|failure| failure.code) {
            Ok(_) => {
                self.fence().handle_marker(marker, scope);
                Ok(Marked::Appended)
            }
            Err(ErrorCode::INVALID_PRODUCER_EPOCH) => Ok(Marked::Redundant),
            Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED) => Ok(Marked::Fenced),
            Err(code) => Err(code),
        }
    }
}
