//! Replacing damaged batches with another replica's copies. Nothing that can still be read is discarded.

use bytes::Bytes;
use paceline_protocol::epochs::{EpochOffset, EpochTable};
use paceline_protocol::{LeaderEpoch, Offset};
use paceline_records::{Batch, Builder, Header, batches};

use crate::draft::{Draft, Replaced};
use crate::error::{LogError, Result};
use crate::job::{Finish, Origin};
use crate::segment::{Damage, Segment};
use crate::{Job, Log};

/// What the fetched batches tell that the log may have missed.
#[derive(Default)]
struct Learned {
    epoch_starts: Vec<EpochOffset>,
    markers: Vec<Header>,
    rewritten_to: Offset,
}

struct Repair<F> {
    draft: Draft,
    fetch: F,
    start: Offset,
    epochs: EpochTable,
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
    /// `fetch(from, to)` gives some of a peer's [`Log::sound_batches`], or None if no peer can.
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
        let (start, epochs) = (self.progress.start, self.epochs.clone());
        Some(Job::new(Origin::of(self), move |_| {
            let mut repair = Repair { draft: Draft::new(&segment)?, fetch, start, epochs, learned: Learned::default() };
            let mut from = (0, segment.summary.base);
            for damage in &damage {
                repair.copy(&segment, from, (damage.from_position, damage.from))?;
                repair.fill(damage)?;
                from = (damage.to_position, damage.to);
            }
            repair.copy(&segment, from, (segment.summary.bytes, segment.summary.end))?;
            repair.pad(segment.summary.end)?;
            repair.draft.mark_if_same_size(&segment)?;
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
    fn learn(&mut self, learned: Learned) {
        self.rewritten_to = self.rewritten_to.max(learned.rewritten_to);
        for marker in learned.markers {
            let (id, offset) = (marker.producer_id, marker.base_offset);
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
                if header.base_offset > next || header.records <= header.last_offset_delta {
                    self.learned.rewritten_to = damage.to;
                }
                if header.base_offset >= damage.to {
                    return Ok(());
                }
                let written = &self.draft.segment.summary;
                let follows = header.next_offset() > next && (written.bytes == 0 || header.base_offset >= written.end);
                if !follows || header.next_offset() > damage.to {
                    return Err(unrepaired(&"the other replica's batches do not fit between those around it"));
                }
                self.draft.push(batch)?;
                if self.learned.epoch_starts.last().is_none_or(|last| last.epoch != header.leader_epoch) {
                    let offset = header.base_offset.max(next);
                    self.learned.epoch_starts.push(EpochOffset { epoch: header.leader_epoch, offset });
                }
                if header.is_control() {
                    self.learned.markers.retain(|marker| marker.producer_id != header.producer_id);
                    self.learned.markers.push(header);
                }
                next = header.next_offset();
            }
        }
        Ok(())
    }

    /// The peer may have compacted away the batch that this segment ended with.
    fn pad(&mut self, end: Offset) -> Result<()> {
        if self.draft.segment.summary.end < end {
            let epoch = self.epochs.epoch_below(end).unwrap_or(LeaderEpoch(0));
            let (bytes, header) = Builder::new().at(end + -1, epoch).finish();
            self.draft.push(Batch { header, bytes: &bytes })?;
        }
        Ok(())
    }
}
