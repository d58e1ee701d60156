//! A log whose oldest records are only in an object store.
//!
//! It then has two starts: [`Log::earliest`], which clients see, and [`Log::start`], from which its segments hold it.

use paceline_protocol::encoding::kinds::REMOTE_PART;
use paceline_protocol::encoding::{EncodingError, Format};
use paceline_protocol::epochs::EpochOffset;
use paceline_protocol::{LeaderEpoch, Offset, invariant};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::forgotten::Forgotten;
use crate::producers::Producers;
use crate::{Log, Retention};

/// What a log must know of the records before its segments.
#[derive(Debug, Serialize, Deserialize)]
pub struct RemotePart {
    pub(crate) earliest: Offset,
    pub(crate) epochs: Vec<EpochOffset>,
    pub(crate) producers: Producers,
}

impl RemotePart {
    /// One of which no producer is known.
    pub fn new(earliest: Offset, epochs: Vec<EpochOffset>) -> Self {
        RemotePart { earliest, epochs, producers: Producers { forgotten: Forgotten::any(), ..Producers::default() } }
    }

    pub fn seal(&self) -> std::result::Result<Vec<u8>, EncodingError> {
        REMOTE_PART.seal(Format::SECOND, self)
    }

    pub fn unseal(bytes: &[u8]) -> std::result::Result<Self, EncodingError> {
        REMOTE_PART.unseal(bytes)
    }
}

impl Log {
    /// The first offset that a client may read, here or in the object store.
    pub fn earliest(&self) -> Offset {
        self.remote_start.map_or(self.start, |remote| remote.min(self.start))
    }

    /// What a follower needs that begins again at this log's start. None if no record before that is kept.
    pub fn remote_part(&self) -> Option<RemotePart> {
        (self.earliest() < self.start).then(|| {
            let epochs = self.epochs.starts().iter().copied().filter(|epoch| epoch.offset < self.start);
            let mut part = RemotePart::new(self.earliest(), epochs.collect());
            part.producers.known = self.producers.known.iter().filter_map(|it| it.below(self.start)).collect();
            part.producers.evicted.clone_from(&self.producers.evicted);
            part
        })
    }

    /// A log that has lost its checkpoints cannot know whether it had a remote part. If it may have, it must not take
    /// its first segment for its start, or the object store would be cut to match.
    pub fn settle_lost_start(&mut self, may_be_remote: bool) {
        if std::mem::take(&mut self.has_lost_start) {
            self.remote_start = may_be_remote.then_some(Offset(0));
            self.changes += 1;
        }
    }

    /// The last leader epoch since whose start the object store has been found to have nothing that this log lacks.
    pub fn remote_checked(&self) -> Option<LeaderEpoch> {
        self.remote_checked
    }

    pub fn note_remote_checked(&mut self, epoch: LeaderEpoch) {
        self.remote_checked = Some(epoch);
        self.changes += 1;
    }

    /// The end of the last segment below `uploaded_to` that the local retention no longer keeps, or else the start.
    pub fn evictable_to(&self, local: Retention, uploaded_to: Offset, now_ms: i64) -> Offset {
        let to = self.expired_to(local, uploaded_to.min(self.last_stable_offset(self.high_watermark)), now_ms);
        // If it was once compacted, the bucket may have a value whose tombstone is gone from the segments that stay.
        if to < self.purged.to && self.earliest() == self.start { self.start } else { to.max(self.start) }
    }

    /// Whether [`Log::evict`] may follow. If not, it may after a checkpoint. On a full disk segments go before any
    /// checkpoint says so, and the one before must then know their epochs, and that the log does not start behind them.
    pub fn prepare_eviction(&mut self, to: Offset) -> bool {
        if self.remote_start.is_none() {
            self.remote_start = Some(self.start);
            self.changes += 1;
        }
        self.progress.has_remote_start && self.progress.end >= to
    }

    /// Drops the segments below an offset from [`Log::evictable_to`]. The next checkpoint deletes their files.
    pub fn evict(&mut self, to: Offset) -> Result<()> {
        invariant!(
            self.remote_start.is_some() && to <= self.high_watermark,
            "only committed records leave the disk, and stay in the log",
            self.path(),
            to,
            self.high_watermark
        );
        if to == self.end() {
            self.roll()?;
        }
        self.raise_local_start(to);
        Ok(())
    }
}
