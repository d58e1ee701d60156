//! Replacing damaged batches with another replica's copies. Nothing that can still be read is discarded.
//!
//! That works only where neither copy has been compacted. See [`crate::Recopy`] for the rest.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use paceline_protocol::Offset;
use paceline_protocol::epochs::{EpochOffset, EpochTable};
use paceline_records::{Header, batches};

use crate::draft::{Draft, Replaced};
use crate::error::{LogError, Result};
use crate::job::{Finish, Origin};
use crate::segment::{Damage, Segment};
use crate::{Job, Log};

/// What the fetched batches tell that the log may have missed.
#[derive(Default)]
pub(crate) struct Learned {
    epoch_starts: Vec<EpochOffset>,
    /// The offset of each producer's last marker.
    markers: BTreeMap<i64, Offset>,
}

impl Learned {
    /// `from` is where the wanted part of the batch begins.
    pub fn note(&mut self, header: &Header, from: Offset) {
        if self.epoch_starts.last().is_none_or(|last| last.epoch != header.leader_epoch) {
            self.epoch_starts.push(EpochOffset { epoch: header.leader_epoch, offset: header.base_offset.max(from) });
        }
        if header.is_control() {
            self.markers.insert(header.producer_id, header.base_offset);
        }
    }
}

/// How far the repair of a segment has come.
pub enum Repaired {
    Whole(Replaced),
    InPart(Box<Repair>),
}

/// A repair that waits for a peer's batches. Dropping it discards what it has written.
pub struct Repair {
    origin: Origin,
    rewrite: Rewrite,
    /// What to ask a peer's [`Log::sound_batches`] for.
    pub wanted: (Offset, Offset),
}

struct Rewrite {
    segment: Segment,
    draft: Draft,
    /// What has not been reached yet.
    damage: VecDeque<Damage>,
    /// Where the sound batches that have not been copied begin.
    uncopied: (u64, Offset),
    start: Offset,
    learned: Learned,
}

impl Log {
    /// Closes the active segment if it is damaged. Returns whether a checkpoint is needed before a repair.
    pub fn seal_damage(&mut self) -> Result<bool> {
        let Some(last) = self.damage.last().copied() else { return Ok(false) };
        if last.to > self.active().summary.base {
            self.roll()?;
        }
        Ok(last.to > self.progress.closed || self.progress.start < self.start)
    }

    /// Rewrites the segment that holds the damage at `offset`. None if there is no such damage, or if not all the
    /// damage there is sealed and committed: above the high watermark another replica's batches may be different ones.
    ///
    /// The repair fails with [`LogError::Compacted`] if compaction has been there, on either replica.
    pub fn repair(&self, offset: Offset) -> Option<Job<Repaired>> {
        let segment = self.segments_from(offset).first()?.clone();
        let within = |damage: &&Damage| (segment.summary.base..segment.summary.end).contains(&damage.from);
        let damage: VecDeque<Damage> = self.damage.iter().filter(within).copied().collect();
        if damage.back()?.to > self.high_watermark || segment.summary.end > self.progress.closed {
            return None;
        }
        let (start, rewritten_to) = (self.progress.start, self.rewritten_to);
        Some(Job::new(Origin::of(self), move |_| {
            if rewritten_to > damage[0].from.max(start) {
                return Err(LogError::Compacted(damage[0].from));
            }
            let (draft, uncopied) = (Draft::new(&segment)?, (0, segment.summary.base));
            Rewrite { segment, draft, damage, uncopied, start, learned: Learned::default() }.copy_to_damage()
        }))
    }

    /// Recovery has never seen batches that were damaged before a checkpoint covered them.
    pub(crate) fn learn(&mut self, learned: Learned) {
        for (id, offset) in learned.markers {
            if self.producers.get(id).is_some_and(|producer| producer.last_offset < offset) {
                self.producers.transactions.open.retain(|open| open.producer_id != id);
                self.recent_aborts = crate::transactions::RecentAborts::new(self.end());
            }
        }
        let known = |start: &EpochOffset| self.epochs.epoch_at(start.offset) >= Some(start.epoch);
        let mut starts: Vec<EpochOffset> = learned.epoch_starts.into_iter().filter(|start| !known(start)).collect();
        if !starts.is_empty() {
            starts.extend(self.epochs.starts());
            starts.sort();
            let (mut table, end) = (EpochTable::default(), self.end());
            for start in starts {
                table.assign(start.epoch, start.offset);
            }
            if let Some(epoch) = self.epochs.rank(end) {
                table.reach(EpochOffset { epoch, offset: end });
            }
            self.epochs.deletion().inspect(|&deletion| table.note_deletion(deletion));
            self.epochs = table;
        }
    }
}

impl Repair {
    /// Goes on with the first of the wanted batches, or with None if no peer has any.
    pub fn resume(self, fetched: Option<Bytes>) -> Job<Repaired> {
        let Repair { origin, mut rewrite, wanted: (from, to) } = self;
        Job::new(origin, move |_| match rewrite.fill(fetched, from, to)? {
            next if next < to => Ok(rewrite.wait_for(next, to)),
            _ => rewrite.copy_to_damage(),
        })
    }
}

impl Rewrite {
    /// Copies sound batches, up to the next damage that has to be filled or to the segment's end.
    fn copy_to_damage(mut self) -> Result<Finish<Repaired>> {
        while let Some(damage) = self.damage.pop_front() {
            self.copy((damage.from_position, damage.from))?;
            self.uncopied = (damage.to_position, damage.to);
            let from = damage.from.max(self.start);
            if from < damage.to {
                return Ok(self.wait_for(from, damage.to));
            }
        }
        self.copy((self.segment.summary.bytes, self.segment.summary.end))?;
        let Rewrite { mut draft, segment, learned, .. } = self;
        draft.mark_if_ambiguous(&segment)?;
        draft.sync()?;
        Ok(Box::new(move |log| {
            let replaced = draft.install(log)?;
            log.learn(learned);
            Ok(Repaired::Whole(replaced))
        }))
    }

    fn wait_for(self, from: Offset, to: Offset) -> Finish<Repaired> {
        Box::new(move |log| {
            Ok(Repaired::InPart(Box::new(Repair { origin: Origin::of(log), rewrite: self, wanted: (from, to) })))
        })
    }

    fn copy(&mut self, to: (u64, Offset)) -> Result<()> {
        // Whatever lies wholly below the log's start is left out, since it may be damaged too.
        if to.1 <= self.start {
            return Ok(());
        }
        let mut scanner = self.segment.scan(self.uncopied, to)?.verifying();
        while let Some(header) = scanner.header(self.start)? {
            self.draft.push(scanner.batch(&header)?)?;
            scanner.advance(&header);
        }
        Ok(())
    }

    /// Returns the offset after the fetched batches.
    fn fill(&mut self, fetched: Option<Bytes>, from: Offset, to: Offset) -> Result<Offset> {
        let unrepaired = |cause: &dyn ToString| LogError::Damaged { offset: from, cause: cause.to_string() };
        let (fetched, mut next) = (fetched.filter(|fetched| !fetched.is_empty()), from);
        for batch in batches(&fetched.ok_or_else(|| unrepaired(&"no other replica has a sound copy"))?) {
            let batch = batch.and_then(|batch| batch.verify().map(|()| batch)).map_err(|cause| unrepaired(&cause))?;
            let header = batch.header;
            if header.has_gaps_from(next) || header.delete_horizon().is_some() {
                return Err(LogError::Compacted(next));
            }
            let written = &self.draft.segment.summary;
            let follows = header.next_offset() > next && (written.bytes == 0 || header.base_offset >= written.end);
            if !follows || header.next_offset() > to {
                return Err(unrepaired(&"the other replica's batches do not fit between those around it"));
            }
            self.draft.push(batch)?;
            self.learned.note(&header, next);
            next = header.next_offset();
        }
        Ok(next)
    }
}
