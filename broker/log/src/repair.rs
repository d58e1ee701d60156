//! Replacing damaged batches with another replica's copies. Nothing that can still be read is discarded.
//!
//! That works only where neither copy has been compacted. See [`crate::Recopy`] for the rest.

use std::collections::BTreeMap;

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

struct Repair<F> {
    draft: Draft,
    fetch: F,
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
    /// `fetch(from, to)` gives some of a peer's [`Log::sound_batches`], or None if no peer can. The job fails with
    /// [`LogError::Compacted`] if compaction has been there, on either replica.
    pub fn repair<F>(&self, offset: Offset, fetch: F) -> Option<Job<Replaced>>
    where
        F: FnMut(Offset, Offset) -> Option<Bytes> + Send + 'static,
    {
        let segment = self.segments_from(offset).first()?.clone();
        let within = |damage: &&Damage| (segment.summary.base..segment.summary.end).contains(&damage.from);
        let damage: Vec<Damage> = self.damage.iter().filter(within).copied().collect();
        if damage.last()?.to > self.high_watermark || segment.summary.end > self.progress.closed {
            return None;
        }
        let (start, rewritten_to) = (self.progress.start, self.rewritten_to);
        Some(Job::new(Origin::of(self), move |_| {
            if rewritten_to > damage[0].from.max(start) {
                return Err(LogError::Compacted(damage[0].from));
            }
            let mut repair = Repair { draft: Draft::new(&segment)?, fetch, start, learned: Learned::default() };
            let mut from = (0, segment.summary.base);
            for damage in &damage {
                repair.copy(&segment, from, (damage.from_position, damage.from))?;
                repair.fill(damage)?;
                from = (damage.to_position, damage.to);
            }
            repair.copy(&segment, from, (segment.summary.bytes, segment.summary.end))?;
            repair.draft.mark_if_ambiguous(&segment)?;
            repair.draft.sync()?;
            let Repair { draft, learned, .. } = repair;
            Ok(Box::new(move |log: &mut Log| {
                let replaced = draft.install(log)?;
                log.learn(learned);
                Ok(replaced)
            }) as Finish<Replaced>)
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

impl<F: FnMut(Offset, Offset) -> Option<Bytes>> Repair<F> {
    fn copy(&mut self, segment: &Segment, from: (u64, Offset), to: (u64, Offset)) -> Result<()> {
        // Whatever lies wholly below the log's start is left out, since it may be damaged too.
        if to.1 <= self.start {
            return Ok(());
        }
        let mut scanner = segment.scan(from, to)?.verifying();
        while let Some(header) = scanner.header(self.start)? {
            self.draft.push(scanner.batch(&header)?)?;
            scanner.advance(&header);
        }
        Ok(())
    }

    fn fill(&mut self, damage: &Damage) -> Result<()> {
        let mut next = damage.from.max(self.start);
        while next < damage.to {
            let unrepaired = move |cause: &dyn ToString| LogError::Damaged { offset: next, cause: cause.to_string() };
            let fetched = (self.fetch)(next, damage.to).filter(|fetched| !fetched.is_empty());
            for batch in batches(&fetched.ok_or_else(|| unrepaired(&"no other replica has a sound copy"))?) {
                let batch =
                    batch.and_then(|batch| batch.verify().map(|()| batch)).map_err(|cause| unrepaired(&cause))?;
                let header = batch.header;
                if header.has_gaps_from(next) || header.delete_horizon().is_some() {
                    return Err(LogError::Compacted(next));
                }
                let written = &self.draft.segment.summary;
                let follows = header.next_offset() > next && (written.bytes == 0 || header.base_offset >= written.end);
                if !follows || header.next_offset() > damage.to {
                    return Err(unrepaired(&"the other replica's batches do not fit between those around it"));
                }
                self.draft.push(batch)?;
                self.learned.note(&header, next);
                next = header.next_offset();
            }
        }
        Ok(())
    }
}
