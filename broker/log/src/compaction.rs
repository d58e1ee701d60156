//! Keeping only the latest record of each key.
//!
//! A pass first maps the keys of the part that no pass has covered to their latest offsets, as far as a bounded map
//! allows. Then it rewrites the log up to there, oldest segments first, merging small ones. Each rewrite stands alone,
//! so a pass may stop at any point.
//!
//! Tombstones, and markers whose transaction has no records left, go in two steps. One pass stamps their batch with a
//! delete horizon, and a pass after that time removes them. Readers that saw the earlier records have that long.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use paceline_protocol::Offset;
use paceline_records::{Batch, BatchError, Builder, Header, Record};

use crate::draft::{Draft, Pace, Replaced, keep_pace};
use crate::error::Result;
use crate::job::{Finish, Origin};
use crate::producers::Producers;
use crate::segment::Segment;
use crate::transactions::find_aborts;
use crate::{Job, Log};

/// How long a marker is left alone when its producer's state still rests on it.
const MARKER_REPRIEVE_MS: i64 = 60 * 60 * 1000;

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
    /// The most keys in one pass. Each takes about 28 bytes.
    pub max_keys: usize,
}

impl Default for CompactionConfig {
    fn default() -> Self {
        let (delete_retention_ms, max_keys) = (24 * 60 * 60 * 1000, 900_000);
        CompactionConfig { min_dirty_ratio: 0.5, min_lag_ms: 0, max_lag_ms: i64::MAX, delete_retention_ms, max_keys }
    }
}

/// The latest offset of each key, by a 128-bit hash. Its secret seeds keep a producer from forging a collision.
#[derive(Default)]
struct Keys {
    seeds: [RandomState; 2],
    latest: HashMap<[u64; 2], Offset>,
}

impl Keys {
    fn hash(&self, key: &[u8]) -> [u64; 2] {
        [self.seeds[0].hash_one(key), self.seeds[1].hash_one(key)]
    }
}

/// The aborted transactions of one segment, by producer: first offset and marker, in order.
struct AbortedRanges(HashMap<i64, Vec<(Offset, Offset)>>);

impl AbortedRanges {
    fn of(segment: &Segment, with_aborts: &[Segment]) -> Result<Self> {
        let later = &with_aborts[with_aborts.partition_point(|other| other.summary.base < segment.summary.base)..];
        let mut ranges: HashMap<_, Vec<_>> = HashMap::new();
        for abort in find_aborts(later, segment.summary.base, segment.summary.end)? {
            ranges.entry(abort.producer_id).or_default().push((abort.first, abort.marker));
        }
        Ok(AbortedRanges(ranges))
    }

    fn contain(&self, header: &Header) -> bool {
        let ranges = self.0.get(&header.producer_id).filter(|_| header.is_transactional());
        let ending_later =
            ranges.and_then(|all| all.get(all.partition_point(|(_, marker)| *marker < header.base_offset)));
        ending_later.is_some_and(|(first, _)| *first <= header.base_offset)
    }
}

/// A pass under way. Give it to [`Log::compact`] until that returns None.
pub struct Compaction {
    config: CompactionConfig,
    now_ms: i64,
    pace: Pace,
    /// A truncation ends the pass, even between two of its jobs.
    origin: Origin,
    keys: Keys,
    /// The keys are known up to here.
    mapped_to: Offset,
    /// The segments below have been rewritten.
    next: Offset,
    start: Offset,
    producers: Producers,
    epoch_starts: Vec<Offset>,
    /// Producers whose current transaction has kept some record.
    with_records: HashSet<i64>,
}

/// What becomes of a batch.
enum Verdict {
    Unchanged,
    Rewritten(Builder),
    Dropped,
}

impl Log {
    /// Whether a checkpoint would let compaction reach further.
    pub fn compaction_awaits_checkpoint(&self) -> bool {
        let closed_to = self.active().summary.base;
        self.needs_checkpoint() && self.progress.settled < closed_to && closed_to <= self.high_watermark
    }

    /// Begins a pass, if one is due. It covers only what is committed, decided and checkpointed.
    pub fn plan_compaction(&self, config: CompactionConfig, now_ms: i64, pace: Pace) -> Option<Job<Compaction>> {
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
        let expired =
            clean.iter().any(|segment| segment.summary.delete_horizon.is_some_and(|horizon| horizon <= now_ms));
        // Records below the start are left out, so a crash must not bring an older start back.
        if !(due || expired) || self.progress.start < self.start {
            return None;
        }
        let mut pass = Compaction {
            config,
            now_ms,
            pace,
            origin: Origin::of(self).surviving_rewrites(),
            keys: Keys::default(),
            mapped_to: dirty.last().or(clean.last())?.summary.end,
            next: Offset(0),
            start: self.start,
            producers: self.producers.clone(),
            epoch_starts: self.epochs.starts().iter().map(|start| start.offset).collect(),
            with_records: HashSet::new(),
        };
        let (dirty, with_aborts): (Vec<Segment>, _) =
            (dirty.into_iter().cloned().collect(), self.segments_with_aborts(from));
        Some(Job::reading(self, move |_| pass.map_keys(&dirty, &with_aborts, from).map(|()| pass)))
    }

    /// The job that rewrites the pass's next segments, or None once it is over.
    pub fn compact(&mut self, mut pass: Compaction) -> Option<Job<(Compaction, Option<Replaced>)>> {
        if pass.origin.check().is_err() || !std::sync::Arc::ptr_eq(&pass.origin.folder, &self.folder) {
            return None;
        }
        let mut bytes = 0;
        let group = self.segments_from(pass.next).iter().enumerate().take_while(|(index, segment)| {
            bytes += segment.summary.bytes;
            segment.summary.base < pass.mapped_to && (*index == 0 || bytes <= self.config.segment_bytes)
        });
        let group: Vec<Segment> = group.map(|(_, segment)| segment.clone()).collect();
        let Some(first) = group.first() else {
            self.cleaned_to = self.cleaned_to.max(pass.mapped_to);
            self.changes += 1;
            return None;
        };
        let with_aborts = self.segments_with_aborts(first.summary.base);
        Some(Job::new(Origin::of(self), move |origin| {
            let (draft, rewritten_to) = pass.rewrite(&group, &with_aborts, origin)?;
            Ok(Box::new(move |log: &mut Log| {
                let replaced = draft.map(|draft| draft.install(log)).transpose()?;
                log.rewritten_to = log.rewritten_to.max(rewritten_to);
                Ok((pass, replaced))
            }) as Finish<_>)
        }))
    }
}

impl Compaction {
    fn map_keys(&mut self, dirty: &[Segment], with_aborts: &[Segment], from: Offset) -> Result<()> {
        for segment in dirty {
            let aborted = AbortedRanges::of(segment, with_aborts)?;
            let mut scanner = segment.scan_from(segment.locate(from)?)?.verifying();
            while let Some(header) = scanner.header(from)? {
                if header.base_offset >= self.mapped_to {
                    return Ok(());
                }
                if !header.is_control() && !aborted.contain(&header) {
                    let visited = scanner.batch(&header)?.visit(|record| {
                        self.map_key(&record, from);
                        Ok(())
                    });
                    visited.map_err(|cause| scanner.damaged(cause))?;
                }
                scanner.advance(&header);
                keep_pace(&self.pace, header.bytes)?;
            }
        }
        Ok(())
    }

    fn map_key(&mut self, record: &Record<'_>, from: Offset) {
        let Some(key) = record.key.filter(|_| (from..self.mapped_to).contains(&record.offset)) else { return };
        let hash = self.keys.hash(key);
        if self.keys.latest.len() < self.config.max_keys.max(1) || self.keys.latest.contains_key(&hash) {
            self.keys.latest.insert(hash, record.offset);
        } else {
            self.mapped_to = record.offset;
        }
    }

    /// Returns the new segment, unless there is no use in it, and the offset above the last changed batch.
    fn rewrite(
        &mut self,
        group: &[Segment],
        with_aborts: &[Segment],
        origin: &Origin,
    ) -> Result<(Option<Draft>, Offset)> {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let mut draft = Draft::new(first)?;
        let mut rewritten_to = None;
        for segment in group {
            let aborted = AbortedRanges::of(segment, with_aborts)?;
            let mut scanner = segment.scan_from(segment.start())?.verifying();
            while let Some(header) = scanner.header(self.start)? {
                let batch = scanner.batch(&header)?;
                let pushed = self.judge(&batch, aborted.contain(&header), last.summary.end).and_then(|verdict| {
                    if !matches!(verdict, Verdict::Unchanged) {
                        rewritten_to = Some(header.next_offset());
                    }
                    Ok(match verdict {
                        Verdict::Unchanged => draft.push(batch),
                        Verdict::Dropped => Ok(()),
                        Verdict::Rewritten(builder) => {
                            let (bytes, header) = builder.compress(header.codec()?)?;
                            draft.push(Batch { header, bytes: &bytes })
                        }
                    })
                });
                pushed.map_err(|cause| scanner.damaged(cause))??;
                scanner.advance(&header);
                origin.check()?;
                keep_pace(&self.pace, header.bytes)?;
            }
        }
        self.next = last.summary.end;
        // A horizon that a truncation has left in the summary would otherwise keep the log due for ever.
        let same_horizon = draft.segment.summary.delete_horizon == first.summary.delete_horizon;
        if group.len() == 1 && rewritten_to.is_none() && same_horizon {
            return Ok((None, Offset(0)));
        }
        draft.mark_if_same_size(first)?;
        draft.segment.summary.last_write_ms = last.summary.last_write_ms;
        draft.sync()?;
        Ok((Some(draft), rewritten_to.unwrap_or_default()))
    }

    fn judge(&mut self, batch: &Batch<'_>, aborted: bool, end: Offset) -> std::result::Result<Verdict, BatchError> {
        let header = &batch.header;
        if header.next_offset() > self.mapped_to {
            return Ok(Verdict::Unchanged);
        }
        let rested_on =
            self.producers.get(header.producer_id).is_some_and(|producer| producer.rests_on(header.base_offset));
        let expired = header.delete_horizon().is_some_and(|horizon| horizon <= self.now_ms);
        let fresh_horizon = self.now_ms.saturating_add(self.config.delete_retention_ms);
        let mut horizon = None;
        let mut kept = Vec::new();
        if header.is_control() {
            let needed = self.with_records.remove(&header.producer_id);
            if expired && (needed || rested_on) {
                horizon = Some(fresh_horizon.saturating_add(MARKER_REPRIEVE_MS));
            } else if !needed && header.delete_horizon().is_none() {
                horizon = Some(fresh_horizon);
            }
            kept.resize(1, !expired || needed || rested_on);
        } else {
            batch.visit(|record| {
                let superseded = |key| self.keys.latest.get(&self.keys.hash(key)).is_some_and(|&at| at > record.offset);
                let tombstone = record.key.is_some() && record.value.is_none();
                let gone = aborted
                    || record.offset < self.start
                    || (tombstone && expired)
                    || record.key.is_some_and(superseded);
                if tombstone && !gone && header.delete_horizon().is_none() {
                    horizon = Some(fresh_horizon);
                }
                kept.push(!gone);
                Ok(())
            })?;
            if header.is_transactional() && kept.contains(&true) {
                self.with_records.insert(header.producer_id);
            }
        }
        // A replica that refills learns producers, epochs and where segments end from the batches alone.
        let holds_a_place =
            rested_on || header.next_offset() == end || self.epoch_starts.binary_search(&header.base_offset).is_ok();
        if !kept.contains(&true) && !holds_a_place {
            return Ok(Verdict::Dropped);
        }
        if !kept.contains(&false) && horizon.is_none() && !expired {
            return Ok(Verdict::Unchanged);
        }
        let mut builder = Builder::replacing(header, horizon.or(header.delete_horizon().filter(|_| !expired)));
        let mut kept = kept.into_iter();
        batch.visit(|record| {
            if kept.next() == Some(true) {
                builder.keep(&record);
            }
            Ok(())
        })?;
        Ok(Verdict::Rewritten(builder))
    }
}
