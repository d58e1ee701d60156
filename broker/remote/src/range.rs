//! The bytes of a range: a sealed [`Index`], and then its batches as they are on disk.

use std::collections::BTreeSet;

use bytes::Bytes;
use paceline_log::{Aborted, Timestamped};
use paceline_protocol::encoding::kinds::RANGE_INDEX;
use paceline_protocol::encoding::{Format, checksum};
use paceline_protocol::{Offset, PartitionId};
use paceline_records::{BatchError, Header, batches};
use serde::{Deserialize, Serialize};

use crate::{Manifest, Range, Transaction};

/// What one download brings, unless a batch is larger.
pub const CHUNK_BYTES: usize = 1 << 20;

/// What is needed to read any part of a range.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub partition: PartitionId,
    pub from: Offset,
    pub chunks: Vec<Chunk>,
    /// The aborted transactions that touch it, each with the offset of its marker if the range holds that.
    pub aborted: Vec<(Transaction, Option<Offset>)>,
}

/// Whole batches.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    /// The offset that follows them.
    pub to: Offset,
    /// From the end of the index.
    pub position: u32,
    pub bytes: u32,
    pub max_timestamp: i64,
    /// It also covers their offsets and leader epochs, which their own checksums leave out.
    pub checksum: u32,
}

impl Chunk {
    pub fn verify(&self, bytes: &[u8]) -> Result<(), String> {
        let is_sound = bytes.len() == self.bytes as usize && checksum(bytes) == self.checksum;
        if is_sound { Ok(()) } else { Err(format!("the batches below offset {} fail their checksum", self.to)) }
    }
}

impl Index {
    /// Reads the index from the first bytes of `range`.
    pub fn decode(partition: PartitionId, range: &Range, bytes: &[u8]) -> Result<Index, String> {
        let (index, _): (Index, _) = RANGE_INDEX.unseal_next(bytes).map_err(|error| error.to_string())?;
        let is_within = |chunk: &Chunk| u64::from(chunk.position) + u64::from(chunk.bytes) <= u64::from(range.bytes);
        let is_whole =
            index.chunks.last().is_some_and(|last| last.to >= range.to) && index.chunks.iter().all(is_within);
        if (index.partition, index.from) != (partition, range.from) || !is_whole {
            return Err("it holds other records than the catalog says".to_owned());
        }
        Ok(index)
    }

    /// The chunk that holds `offset`, and the later ones.
    pub fn chunks_from(&self, offset: Offset) -> &[Chunk] {
        &self.chunks[self.chunks.partition_point(|chunk| chunk.to <= offset)..]
    }

    /// What a `read_committed` consumer is told with the batches of `from..to`.
    pub fn aborted(&self, manifest: &Manifest, from: Offset, to: Offset) -> Vec<Aborted> {
        let decided = self.aborted.iter().filter(|(_, marker)| marker.is_none_or(|marker| marker >= from));
        let cut = manifest.cut.iter().filter(|(_, at)| from < *at).map(|(it, _)| (it.first, it.producer_id));
        let all = decided.map(|(it, _)| (it.first, it.producer_id)).chain(cut);
        let distinct = BTreeSet::from_iter(all.filter(|(first, _)| *first < to));
        distinct.into_iter().map(|(first_offset, producer_id)| Aborted { producer_id, first_offset }).collect()
    }
}

/// A range that is being read from a log.
pub struct Builder {
    index: Index,
    parts: Vec<Bytes>,
    aborted: BTreeSet<Transaction>,
    /// By producer ID.
    markers: BTreeSet<(i64, Offset)>,
}

impl Builder {
    pub fn new(partition: PartitionId, from: Offset) -> Self {
        let (chunks, aborted) = Default::default();
        let index = Index { partition, from, chunks, aborted };
        Builder { index, parts: vec![Bytes::new()], aborted: BTreeSet::new(), markers: BTreeSet::new() }
    }

    pub fn next(&self) -> Offset {
        self.index.chunks.last().map_or(self.index.from, |last| last.to)
    }

    pub fn bytes(&self) -> u32 {
        self.index.chunks.last().map_or(0, |last| last.position + last.bytes)
    }

    /// Checks and adds the batches that end at `to`. A damaged copy must not become the only one.
    pub fn push(
        &mut self,
        (bytes, to): (Bytes, Offset),
        aborted: &[Aborted],
        mut each: impl FnMut(&Header),
    ) -> Result<(), BatchError> {
        let (mut next, mut max_timestamp) = (self.next(), -1);
        for batch in batches(&bytes) {
            let (batch, header) = batch.map(|batch| (batch, batch.header))?;
            batch.verify()?;
            let is_first = next == self.index.from;
            if (if is_first { header.last_offset() } else { header.base_offset }) < next {
                return Err(BatchError::Invalid("its offset is out of order"));
            }
            self.markers.extend(header.is_control().then_some((header.producer_id, header.base_offset)));
            (next, max_timestamp) = (header.next_offset(), max_timestamp.max(header.max_timestamp));
            each(&header);
        }
        if next != to {
            return Err(BatchError::Invalid("its offset is out of order"));
        }
        let (position, checksum) = (self.bytes(), checksum(&bytes));
        self.index.chunks.push(Chunk { to, position, bytes: bytes.len() as u32, max_timestamp, checksum });
        self.aborted
            .extend(aborted.iter().map(|it| Transaction { producer_id: it.producer_id, first: it.first_offset }));
        self.parts.push(bytes);
        Ok(())
    }

    /// The range, which has no place in an object yet, and its bytes. None if nothing was pushed.
    pub fn finish(mut self, format: Format, now_ms: i64) -> Result<Option<(Range, Vec<Bytes>)>, String> {
        let Some(max_timestamp) = self.index.chunks.iter().map(|chunk| chunk.max_timestamp).max() else {
            return Ok(None);
        };
        for transaction @ &Transaction { producer_id, first } in &self.aborted {
            let marker = self.markers.range((producer_id, first)..=(producer_id, Offset(i64::MAX))).next();
            self.index.aborted.push((*transaction, marker.map(|(_, offset)| *offset)));
        }
        self.parts[0] = RANGE_INDEX.seal(format, &self.index).map_err(|error| error.to_string())?.into();
        let range = Range {
            from: self.index.from,
            to: self.next(),
            index_bytes: self.parts[0].len() as u32,
            bytes: self.bytes(),
            max_timestamp,
            newest_ms: if max_timestamp < 0 { now_ms } else { max_timestamp },
            ..Range::default()
        };
        Ok(Some((range, self.parts)))
    }
}

/// The batches of a chunk from the one that holds `from`, as far as they lie below `upto` and fit in `max_bytes`, and the
/// offset that follows them. The first is included even if it does not fit. With `skips_empty`, that one has records.
pub fn select(
    chunk: &Bytes,
    (from, upto): (Offset, Offset),
    max_bytes: usize,
    skips_empty: bool,
) -> Result<Option<(Bytes, Offset)>, BatchError> {
    let (mut begin, mut end, mut next) = (0, 0, None);
    for batch in batches(chunk) {
        let header = batch?.header;
        if header.next_offset() > upto || (next.is_some() && end - begin + header.bytes > max_bytes) {
            break;
        }
        end += header.bytes;
        if next.is_none() && (header.next_offset() <= from || (skips_empty && header.records == 0)) {
            begin = end;
        } else {
            next = Some(header.next_offset());
        }
    }
    Ok(next.map(|next| (chunk.slice(begin..end), next)))
}

/// The first record of a chunk in `from..upto` with at least `timestamp`. With `largest`, the first of the latest such.
pub fn search(
    chunk: &[u8],
    (from, upto): (Offset, Offset),
    mut timestamp: i64,
    largest: bool,
) -> Result<Option<Timestamped>, BatchError> {
    let mut found = None;
    for batch in batches(chunk) {
        let batch = batch?;
        if batch.header.max_timestamp >= timestamp && (largest || found.is_none()) {
            batch.visit(|record| {
                if (from..upto).contains(&record.offset)
                    && record.timestamp >= timestamp
                    && (largest || found.is_none())
                {
                    let leader_epoch = batch.header.leader_epoch;
                    found = Some(Timestamped { offset: record.offset, timestamp: record.timestamp, leader_epoch });
                    timestamp = record.timestamp.saturating_add(1);
                }
                Ok(())
            })?;
        }
    }
    Ok(found)
}
