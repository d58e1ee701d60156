//! Keeping only the latest record of each key.
//!
//! A pass first finds the records that are superseded by one in the part that no pass has covered, as far as memory or
//! the volume has room for that. Then it rewrites the log up to there, oldest segments first, merging small ones. Each
//! rewrite stands alone, so a pass may stop at any point.
//!
//! Tombstones, and markers whose transaction has no records left, go in two steps. One pass stamps their batch with a
//! delete horizon (KIP-534), and a pass after that time *purges* them. Readers that saw the earlier records have that
//! long. A replica that saw them and has fallen further behind begins again: see [`Log::purged`].

mod aborts;
mod filter;
mod keys;
mod offset_map;
mod rewrite;
mod scratch;
mod sort;
mod superseded;

use std::sync::Arc;

use paceline_protocol::epochs::Purged;
use paceline_protocol::{Offset, invariant};

pub(crate) use self::aborts::AbortedRanges;
use self::filter::Filter;
use self::keys::{KeyHasher, Keys};
use self::superseded::Superseded;
use crate::draft::{Pace, Replaced};
use crate::job::{Finish, Origin};
use crate::segment::Segment;
use crate::{Job, Log, LogError};

/// The most segments that one job reads, which bounds the work that is lost if the log changes under it.
const MAX_MERGED_SEGMENTS: usize = 256;

/// When and how a log is compacted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CompactionConfig {
    /// `min.cleanable.dirty.ratio`.
    pub min_dirty_ratio: f64,
    /// `min.compaction.lag.ms`.
    pub min_lag_ms: i64,
    /// `max.compaction.lag.ms`.
    pub max_lag_ms: i64,
    /// `delete.retention.ms`.
    pub delete_retention_ms: i64,
    /// The most keys that a pass holds in memory. See [`CompactionConfig::BYTES_PER_KEY`].
    pub max_keys: usize,
    /// `log.cleaner.sort.max.bytes`.
    pub max_sort_bytes: u64,
    /// Retention drops whole segments by their newest record, so old records must not be merged with new ones.
    pub has_retention: bool,
}

impl CompactionConfig {
    /// A slot of the map, its spare room, and the smaller table that the map grows out of. A sort takes less.
    pub const BYTES_PER_KEY: usize = 36;
}

impl Default for CompactionConfig {
    fn default() -> Self {
        CompactionConfig {
            min_dirty_ratio: 0.5,
            min_lag_ms: 0,
            max_lag_ms: i64::MAX,
            delete_retention_ms: 24 * 60 * 60 * 1000,
            max_keys: 900_000,
            max_sort_bytes: u64::MAX,
            has_retention: false,
        }
    }
}

/// Which tombstones and markers may be purged at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiry {
    pub now_ms: i64,
    /// Another replica still needs those from this offset on.
    pub needed_from: Offset,
}

impl Expiry {
    /// For a log that no other replica is copying.
    pub fn at(now_ms: i64) -> Expiry {
        Expiry { now_ms, needed_from: Offset(i64::MAX) }
    }

    fn covers(self, delete_horizon: Option<i64>, end: Offset) -> bool {
        delete_horizon.is_some_and(|horizon| horizon <= self.now_ms) && end <= self.needed_from
    }
}

/// A pass under way. Give it to [`Log::compact`] until that returns None.
pub struct Compaction {
    filter: Filter,
    has_retention: bool,
    pace: Pace,
    /// A truncation ends the pass, even between two of its jobs.
    origin: Origin,
    /// The segments below have been rewritten.
    next: Offset,
}

impl Compaction {
    /// Whether it has more keys than memory holds, and has sorted them on the volume.
    pub fn has_sorted(&self) -> bool {
        self.filter.superseded.is_sorted()
    }
}

impl Log {
    /// How far tombstones and markers may be missing from this copy.
    pub fn purged(&self) -> Purged {
        self.purged
    }

    /// Notes that tombstones or markers below `offset` have gone, or may have.
    pub(crate) fn note_purged(&mut self, offset: Offset) {
        self.purged = Purged { to: self.purged.to.max(offset), version: self.purged.version.wrapping_add(1) };
    }

    /// A tombstone must stay for as long as the object store has older records that this log does not. Segments can
    /// leave the disk in the middle of a pass, if the topic stops being compacted.
    fn may_purge(&self) -> bool {
        self.earliest() == self.start
    }

    /// Whether a checkpoint would let compaction reach further.
    pub fn compaction_awaits_checkpoint(&self) -> bool {
        let closed_to = self.active().summary.base;
        self.needs_checkpoint() && self.progress.settled < closed_to && closed_to <= self.high_watermark
    }

    /// Begins a pass, if one is due. It covers only what is committed, decided and checkpointed.
    pub fn plan_compaction(&self, config: CompactionConfig, expiry: Expiry, pace: Pace) -> Option<Job<Compaction>> {
        let now_ms = expiry.now_ms;
        let stable = self.last_stable_offset(self.high_watermark).min(self.progress.settled);
        let limit = self.damage.first().map_or(stable, |damage| damage.from.min(stable));
        let cleanable = self.segments.iter().take_while(|segment| {
            let aged =
                config.min_lag_ms == 0 || now_ms.saturating_sub(segment.summary.newest_ms()) >= config.min_lag_ms;
            segment.summary.end <= limit && segment.summary.base < limit && aged
        });
        let from = self.cleaned_to.max(self.start);
        let (clean, dirty): (Vec<_>, Vec<_>) = cleanable.partition(|segment| segment.summary.end <= from);
        let bytes = |segments: &[&Segment]| segments.iter().map(|segment| segment.summary.bytes as f64).sum::<f64>();
        let due = dirty.first().is_some_and(|oldest| {
            bytes(&dirty) >= config.min_dirty_ratio * (bytes(&clean) + bytes(&dirty))
                || now_ms.saturating_sub(oldest.summary.first_write_ms) >= config.max_lag_ms
        });
        let expired = clean.iter().any(|segment| expiry.covers(segment.summary.delete_horizon, segment.summary.end));
        // Records below the start are left out, so a crash must not bring an older start back.
        if !(due || expired) || self.progress.start < self.start || !self.may_purge() {
            return None;
        }
        let unmapped = from..dirty.last().or(clean.last())?.summary.end;
        invariant!(
            unmapped.end <= self.last_stable_offset(self.high_watermark),
            "compaction covers only what is committed and decided",
            self.path(),
            unmapped,
            self.last_stable_offset(self.high_watermark)
        );
        let segments: Vec<Segment> = clean.into_iter().chain(dirty).cloned().collect();
        let (start, producers) = (self.start, self.producers.clone());
        let with_aborts = self.segments_with_aborts(start);
        let origin = Origin::of(self).surviving_rewrites();
        // Reading a long log can take longer than retention leaves between two deletions.
        Some(Job::new(Origin::of(self).surviving_rewrites(), move |_| {
            let hasher = KeyHasher::new([(); 2].map(|()| origin.folder.storage().unique()));
            let keys = Keys { segments: &segments, with_aborts: &with_aborts, hasher, origin: &origin, pace: &pace };
            let superseded = Superseded::find(&keys, start, unmapped, config)?;
            let filter = Filter::new(superseded, start, producers, config.delete_retention_ms);
            let pass = Compaction { filter, has_retention: config.has_retention, pace, origin, next: Offset(0) };
            Ok(Box::new(move |log: &mut Log| {
                if log.has_replaced(&segments) || log.has_replaced(&with_aborts) {
                    Err(LogError::Stale)
                } else {
                    Ok(pass)
                }
            }) as Finish<_>)
        }))
    }

    /// Whether any of these segments is neither in the log as it was, nor dropped from its start.
    fn has_replaced(&self, segments: &[Segment]) -> bool {
        segments.iter().filter(|old| old.summary.end > self.segments[0].summary.base).any(|old| {
            let found = self.segments.binary_search_by_key(&old.summary.base, |segment| segment.summary.base);
            !found.is_ok_and(|index| Arc::ptr_eq(&self.segments[index].parts, &old.parts))
        })
    }

    /// The job that rewrites the pass's next segments, or None once it is over.
    pub fn compact(&mut self, mut pass: Compaction, expiry: Expiry) -> Option<Job<(Compaction, Option<Replaced>)>> {
        if pass.origin.check().is_err() || !Arc::ptr_eq(&pass.origin.folder, &self.folder) || !self.may_purge() {
            return None;
        }
        let mapped_to = pass.filter.mapped_to();
        let left = self.segments_from(pass.next).iter().take_while(|segment| segment.summary.base < mapped_to);
        let left: Vec<Segment> = left.take(MAX_MERGED_SEGMENTS).cloned().collect();
        let Some(first) = left.first() else {
            self.cleaned_to = self.cleaned_to.max(mapped_to);
            self.changes += 1;
            return None;
        };
        let (with_aborts, config) = (self.segments_with_aborts(first.summary.base), self.config);
        Some(Job::new(Origin::of(self), move |origin| {
            let rewritten = pass.rewrite(&left, &with_aborts, config, expiry, origin)?;
            Ok(Box::new(move |log: &mut Log| {
                let replaced = rewritten.map(|rewritten| rewritten.install(log, expiry)).transpose()?;
                Ok((pass, replaced))
            }) as Finish<_>)
        }))
    }
}
