//! What the checkers know of each log: which record is at each offset. It is read from the real one.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;

use paceline_protocol::epochs::EpochTable;
use paceline_protocol::{LeaderEpoch, Offset, PartitionId};
use paceline_records::{Batch, BatchError, batches};

pub type ReadError = Box<dyn std::error::Error>;

/// Who wrote a record: a producer ID, its epoch and a sequence. Without an ID, the value takes the sequence's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin(pub i64, pub i16, pub i32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Transactional,
    Commit,
    Abort,
    /// An offset of a mirrored log that a batch covers, and has no record for.
    Gap,
}

/// A record, as it is in a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Content {
    pub origin: Origin,
    pub kind: Kind,
    /// Hashes.
    pub key: u64,
    pub value: Option<u64>,
}

pub const GAP: Content = Content { origin: Origin(-1, -1, -1), kind: Kind::Gap, key: 0, value: None };

/// One leader's one append at one offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// Its position in [`Records::copies`].
    pub id: usize,
    pub epoch: LeaderEpoch,
    /// The record before it in the log that it was first written to.
    pub follows: Option<usize>,
    pub content: Content,
}

/// Where one record has been, as one bit for each broker.
#[derive(Clone, Copy, Debug, Default)]
pub struct Copies {
    pub written_on: u8,
    pub synced_on: u8,
    /// Where a fault has destroyed it.
    pub destroyed_on: u8,
}

/// Every record that any log has held.
#[derive(Default)]
pub struct Records {
    known: BTreeMap<(PartitionId, Offset, LeaderEpoch), Record>,
    pub copies: Vec<Copies>,
}

impl Records {
    /// The record that was first seen at this place. `content` and `follows` count only if there is none yet.
    pub fn at(
        &mut self,
        place: (PartitionId, Offset, LeaderEpoch),
        content: Content,
        follows: Option<usize>,
    ) -> Record {
        *self.known.entry(place).or_insert_with(|| {
            self.copies.push(Copies::default());
            Record { id: self.copies.len() - 1, epoch: place.2, follows, content }
        })
    }

    pub fn get(&self, place: (PartitionId, Offset, LeaderEpoch)) -> Option<Record> {
        self.known.get(&place).copied()
    }

    /// The record at `offset` that `next` was appended after.
    pub fn before(&self, partition: PartitionId, offset: Offset, next: Record) -> Option<Record> {
        let there = self.known.range((partition, offset, LeaderEpoch(0))..(partition, offset.next(), LeaderEpoch(0)));
        there.map(|(_, record)| *record).find(|record| Some(record.id) == next.follows)
    }

    /// Notes that a broker has lost its log from `kept` on. Where it had no record, it had what compaction left of any.
    pub fn destroy(&mut self, broker: usize, partition: PartitionId, log: &Log, kept: Offset) {
        let lost =
            self.known.range((partition, kept.min(log.end()), LeaderEpoch(0))..(partition, log.end(), LeaderEpoch(0)));
        for (_, record) in
            lost.filter(|((_, offset, _), record)| log.get(*offset).is_none_or(|held| held.id == record.id))
        {
            self.copies[record.id].destroyed_on |= 1 << broker;
        }
    }

    /// The epoch in which a producer's record was appended at this offset.
    pub fn epoch_of(&self, partition: PartitionId, offset: Offset, origin: Origin) -> Option<LeaderEpoch> {
        let mut there =
            self.known.range((partition, offset, LeaderEpoch(0))..(partition, offset.next(), LeaderEpoch(0)));
        there.find(|(_, record)| record.content.origin == origin).map(|(_, record)| record.epoch)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Log {
    pub path: PathBuf,
    /// By offset. None where this copy never had the record, since it was compacted or deleted before.
    pub records: Vec<Option<Record>>,
    /// Between these two, the records are only in the bucket.
    pub earliest: Offset,
    pub start: Offset,
    pub saved_start: Offset,
    pub synced_end: Offset,
    pub epochs: EpochTable,
}

impl Log {
    pub fn end(&self) -> Offset {
        Offset(self.records.len() as i64)
    }

    pub fn get(&self, offset: Offset) -> Option<Record> {
        *self.records.get(usize::try_from(offset.0).ok()?)?
    }

    /// Below its start, a log that began again may remember records that it never had committed.
    pub fn readable(&self, offset: Offset) -> Option<Record> {
        self.get(offset).filter(|_| offset >= self.start)
    }

    pub fn between(&self, from: Offset, to: Offset) -> impl Iterator<Item = Record> {
        (from.0..to.0).filter_map(|offset| self.get(Offset(offset)))
    }
}

pub fn contents(batch: &Batch<'_>) -> Result<Vec<(Offset, Content)>, BatchError> {
    let (header, mut contents) = (batch.header, Vec::new());
    let hash = |bytes: &[u8]| BuildHasherDefault::<DefaultHasher>::default().hash_one(bytes);
    let kind = match batch.marker()? {
        Some(marker) if marker.commit => Kind::Commit,
        Some(_) => Kind::Abort,
        None if header.is_transactional() => Kind::Transactional,
        None => Kind::Plain,
    };
    batch.visit(|record| {
        let sequence = match (header.producer_id, header.base_sequence) {
            (-1, _) => record.value.and_then(<[u8]>::first_chunk).map_or(-1, |value| i32::from_be_bytes(*value)),
            (_, -1) => -1,
            (_, base) => base + (record.offset - header.base_offset) as i32,
        };
        let origin = Origin(header.producer_id, header.producer_epoch, sequence);
        let (key, value) = (hash(record.key.unwrap_or_default()), record.value.map(hash));
        contents.push((record.offset, Content { origin, kind, key, value }));
        Ok(())
    })?;
    Ok(contents)
}

/// All sound records from `from` on, each with the leader epoch of its batch.
pub fn read(log: &mut paceline_log::Log, mut from: Offset) -> Result<Vec<(Offset, LeaderEpoch, Content)>, ReadError> {
    let (first, mut found) = (from, Vec::new());
    let is_mirrored =
        log.path().file_name().is_some_and(|name| name.to_string_lossy().starts_with(super::source::PREFIX));
    loop {
        if let Some(damage) = log.damage().iter().find(|damage| (damage.from..damage.to).contains(&from)) {
            from = damage.to;
            continue;
        }
        let Some(slice) = log.read(from, log.end(), 1 << 20).and_then(|lookup| log.resolve(lookup))? else { break };
        for batch in batches(&slice.to_bytes()?) {
            let batch = batch?;
            let span = (batch.header.base_offset.0..batch.header.next_offset().0).filter(|_| is_mirrored);
            let all = BTreeMap::from_iter(span.map(|offset| (Offset(offset), GAP)).chain(contents(&batch)?));
            let wanted = all.into_iter().filter(|(offset, _)| *offset >= first);
            found.extend(wanted.map(|(offset, content)| (offset, batch.header.leader_epoch, content)));
        }
        from = slice.next_offset;
    }
    Ok(found)
}

/// The data records of a fetch, each with whether a `read_committed` consumer of Kafka's would show it. `aborted`
/// has producer IDs and first offsets.
pub fn read_committed(
    bytes: &[u8],
    mut aborted: Vec<(i64, Offset)>,
) -> Result<Vec<(Offset, Content, bool)>, BatchError> {
    let mut records = Vec::new();
    for batch in batches(bytes) {
        for (offset, content) in contents(&batch?)? {
            let has_begun = |&(producer, first): &(i64, Offset)| producer == content.origin.0 && first <= offset;
            match content.kind {
                Kind::Abort => aborted.retain(|abort| !has_begun(abort)),
                Kind::Commit => {}
                kind => records.push((offset, content, kind == Kind::Plain || !aborted.iter().any(has_begun))),
            }
        }
    }
    Ok(records)
}
