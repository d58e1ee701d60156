//! What the bucket holds of one partition.

use bytes::Bytes;
use paceline_protocol::epochs::EpochOffset;
use paceline_protocol::{LeaderEpoch, Offset, PartitionId};
use paceline_records::{BatchError, Builder, Header, batches};
use serde::{Deserialize, Serialize};

use crate::ObjectId;

/// Consecutive batches within an object, behind their [`crate::range::Index`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    pub from: Offset,
    /// Exclusive. Batches from here on are of a history that an unclean election has ended.
    pub to: Offset,
    pub object: ObjectId,
    pub position: u32,
    pub index_bytes: u32,
    pub bytes: u32,
    pub max_timestamp: i64,
    /// What retention goes by: `max_timestamp`, or the time of the upload if the records have none.
    pub newest_ms: i64,
}

/// One producer's transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Transaction {
    pub producer_id: i64,
    pub first: Offset,
}

/// One whose marker the bucket does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub first: Offset,
}

/// One history of one partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// No leader of an earlier epoch may change it.
    pub leader_epoch: LeaderEpoch,
    /// The number of the entry that last changed it.
    pub revision: u64,
    pub start: Offset,
    pub end: Offset,
    /// In order. One that is missing is an error to its readers.
    pub ranges: Vec<Range>,
    /// Where each leader epoch starts.
    pub epochs: Vec<EpochOffset>,
    /// Those whose marker lies beyond `end`.
    pub open: Vec<OpenTransaction>,
    /// Those that were open where a log went on from the bucket alone, each with that offset. They count as aborted.
    pub cut: Vec<(OpenTransaction, Offset)>,
    /// Its ranges may lack records that later ones supersede.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_compacted: bool,
}

/// A leader's change to its partition's manifest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    /// It is void if the manifest has another by now.
    pub revision: u64,
    pub start: Offset,
    /// `ranges` take the place of all from here on.
    pub kept_to: Offset,
    pub ranges: Vec<Range>,
    pub end: Offset,
    pub epochs: Vec<EpochOffset>,
    pub open: Vec<OpenTransaction>,
    /// The log goes on from `end` without the markers of `open`.
    pub cuts: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_compacted: bool,
}

impl Manifest {
    /// An edit that changes nothing yet.
    pub fn edit(&self, partition: PartitionId, leader_epoch: LeaderEpoch) -> Edit {
        let Manifest { revision, start, end, is_compacted, .. } = *self;
        let (ranges, epochs, open) = (Vec::new(), self.epochs.clone(), self.open.clone());
        Edit {
            partition,
            leader_epoch,
            revision,
            start,
            kept_to: end,
            ranges,
            end,
            epochs,
            open,
            cuts: false,
            is_compacted,
        }
    }

    pub(crate) fn admits(&self, edit: &Edit) -> bool {
        edit.revision == self.revision && edit.leader_epoch >= self.leader_epoch
    }

    pub(crate) fn apply(&mut self, edit: &Edit, revision: u64) {
        self.ranges.truncate(self.ranges.partition_point(|range| range.from < edit.kept_to));
        if let Some(last) = self.ranges.last_mut() {
            last.to = last.to.min(edit.kept_to);
        }
        self.ranges.extend(&edit.ranges);
        self.ranges.drain(..self.ranges.partition_point(|range| range.to <= edit.start));
        self.cut.iter_mut().for_each(|(_, at)| *at = edit.kept_to.min(*at));
        self.cut.retain(|(transaction, at)| *at > edit.start.max(transaction.first));
        (self.leader_epoch, self.revision, self.start, self.end) = (edit.leader_epoch, revision, edit.start, edit.end);
        (self.epochs, self.open, self.is_compacted) = (edit.epochs.clone(), edit.open.clone(), edit.is_compacted);
        if edit.cuts {
            self.abort_open();
        }
    }

    pub(crate) fn abort_open(&mut self) {
        self.cut.extend(self.open.drain(..).map(|transaction| (transaction, self.end)));
    }

    /// `downloaded`, with empty batches in place of those of cut transactions. A log need not have their markers.
    pub fn without_cut_records(&self, downloaded: Bytes) -> Result<Bytes, BatchError> {
        if self.cut.is_empty() {
            return Ok(downloaded);
        }
        let is_cut = |header: &Header| {
            let holds = |(open, at): &(OpenTransaction, Offset)| {
                open.producer_id == header.producer_id && (open.first..*at).contains(&header.base_offset)
            };
            header.is_transactional() && self.cut.iter().any(holds)
        };
        let mut kept = Vec::with_capacity(downloaded.len());
        for batch in batches(&downloaded) {
            match batch? {
                batch if is_cut(&batch.header) => kept.extend(Builder::replacing(&batch.header, None).finish().0),
                batch => kept.extend_from_slice(batch.bytes),
            }
        }
        Ok(kept.into())
    }

    pub fn bytes(&self) -> u64 {
        self.ranges.iter().map(|range| u64::from(range.bytes)).sum()
    }

    /// The range that holds `offset`, and those that follow it with none missing.
    pub fn ranges_from(&self, offset: Offset) -> impl Iterator<Item = &Range> {
        let mut next = offset;
        let later = &self.ranges[self.ranges.partition_point(|range| range.to <= offset)..];
        later.iter().take_while(move |range| range.from <= std::mem::replace(&mut next, range.to))
    }
}
