//! Dropping the oldest records.

use std::sync::atomic::Ordering::SeqCst;

use paceline_protocol::{Offset, invariant};

use crate::error::Result;
use crate::segment::Summary;
use crate::{Job, Log};

/// How much a log keeps. None is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// `retention.ms`.
    pub ms: Option<i64>,
    /// `retention.bytes`.
    pub bytes: Option<u64>,
}

impl Summary {
    /// The time of its newest record, or of its last write if its records have none.
    pub(crate) fn newest_ms(&self) -> i64 {
        if self.max_timestamp >= 0 { self.max_timestamp } else { self.last_write_ms }
    }
}

impl Log {
    /// Hides the records below `offset`, or below the high watermark if that is lower. The next checkpoint makes
    /// this durable, and deletes the segments that are left with nothing to read.
    pub fn raise_start(&mut self, offset: Offset) {
        let offset = offset.min(self.high_watermark);
        if self.remote_start.is_some_and(|remote| offset > remote) {
            self.remote_start = Some(offset);
            self.changes += 1;
        }
        self.raise_local_start(offset);
    }

    pub(crate) fn raise_local_start(&mut self, offset: Offset) {
        if offset > self.start {
            self.start = offset;
            self.changes += 1;
        }
        let expired = self.segments.len() - self.segments_from(self.start).len().max(1);
        if expired > 0 {
            let dropped_to = self.segments[expired - 1].summary.end;
            invariant!(
                dropped_to <= self.start,
                "only segments below the log start are dropped",
                self.path(),
                dropped_to,
                self.start
            );
            self.to_delete.extend(self.segments.drain(..expired).map(|segment| segment.summary.base));
            self.folder.rewrites.fetch_add(1, SeqCst);
            self.changes += 1;
        }
        self.damage.retain(|damage| damage.to > self.start);
    }

    /// [`Log::raise_start`], with the job after which it survives a power cut.
    pub fn raise_start_durably(&mut self, offset: Offset) -> Job<()> {
        self.raise_start(offset);
        self.checkpoint().into()
    }

    /// Raises the start past the committed segments that `retention` no longer keeps. Returns whether files now wait
    /// for a checkpoint to delete them.
    pub fn expire(&mut self, retention: Retention, now_ms: i64) -> Result<bool> {
        let start = self.expired_to(retention, self.high_watermark, now_ms).max(self.earliest());
        self.raise_start(start);
        if self.start == self.end() {
            self.roll()?;
            self.raise_start(start);
        }
        Ok(!self.to_delete.is_empty())
    }

    /// The end of the last segment below `limit` that `retention` no longer keeps, or zero.
    pub(crate) fn expired_to(&self, retention: Retention, limit: Offset, now_ms: i64) -> Offset {
        let (mut left, mut to) = (self.bytes(), Offset(0));
        for summary in self.segments.iter().map(|segment| &segment.summary).filter(|summary| summary.base < summary.end)
        {
            left -= summary.bytes;
            let old = retention.ms.is_some_and(|ms| now_ms.saturating_sub(summary.newest_ms()) > ms);
            let surplus = retention.bytes.is_some_and(|bytes| left >= bytes);
            if summary.end > limit || !(old || surplus) {
                break;
            }
            to = summary.end;
        }
        to
    }
}
