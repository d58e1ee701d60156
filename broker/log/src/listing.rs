//! What a `read_committed` reader gets from a log, as hashes, to compare compacted replicas by.

use crc_fast::CrcAlgorithm;
use paceline_protocol::Offset;
use paceline_protocol::query::{KeyListing, ListedRecord};
use paceline_records::{Header, Record};
use ring::digest::{Context, SHA256};

use crate::compaction::AbortedRanges;
use crate::error::{LogError, Result};
use crate::inspect::visit;
use crate::segment::Segment;
use crate::{Job, Log};

const MAX_RECORDS: usize = 16_384;
const MAX_BYTES: usize = 64 << 20;

impl Log {
    /// The records in `from..to` that are stable and not aborted. It stops early, to bound the work and the answer.
    pub fn list_keys(&self, from: Offset, to: Offset) -> Job<KeyListing> {
        let (log_start, high_watermark) = (self.start, self.high_watermark);
        let (from, last_stable) = (from.max(log_start), self.last_stable_offset(high_watermark));
        let (segments, with_aborts) = (self.segments_from(from).to_vec(), self.segments_with_aborts(from));
        let mut to = to.min(last_stable).max(from);
        Job::reading(self, move |_| {
            let mut records = Vec::new();
            if from < to {
                let batches = read(&segments, from, &mut to)?;
                let aborted = AbortedRanges::between(&with_aborts, from, to)?;
                let committed = batches.into_iter().filter(|(header, _)| !aborted.contain(header));
                records.extend(committed.flat_map(|(_, records)| records));
            }
            Ok(KeyListing { log_start, high_watermark, last_stable, to, records })
        })
    }
}

/// Lowers `to` if it stops early, which may be inside a batch.
fn read(segments: &[Segment], from: Offset, to: &mut Offset) -> Result<Vec<(Header, Vec<ListedRecord>)>> {
    let (mut batches, mut count, mut bytes, mut failure) = (Vec::new(), 0, 0, None);
    visit(segments, from, |batch| {
        let (header, mut records) = (batch.header, Vec::new());
        let visited = batch.visit(|record| {
            if !header.is_control() && (from..*to).contains(&record.offset) {
                records.push(listed(&record));
                count += 1;
                bytes += record.value.map_or(0, <[u8]>::len);
                if count == MAX_RECORDS {
                    *to = record.offset.next();
                }
            }
            Ok(())
        });
        failure = visited.err().map(|cause| LogError::Damaged { offset: header.base_offset, cause: cause.to_string() });
        batches.extend((!records.is_empty()).then_some((header, records)));
        bytes += header.bytes;
        if bytes >= MAX_BYTES {
            *to = header.next_offset().min(*to);
        }
        failure.is_none() && header.next_offset() < *to
    })?;
    failure.map_or(Ok(batches), Err)
}

/// A record as a [`KeyListing`] shows it.
pub fn listed(record: &Record<'_>) -> ListedRecord {
    // Compaction keeps every record that has no key, so each counts as a key of its own.
    let mut name = Context::new(&SHA256);
    name.update(&[u8::from(record.key.is_some())]);
    name.update(record.key.unwrap_or(&record.offset.0.to_be_bytes()));
    let key = u128::from_be_bytes(name.finish().as_ref().first_chunk().copied().unwrap_or_default());

    let mut checksum = crc_fast::Digest::new(CrcAlgorithm::Crc64Nvme);
    checksum.update(&record.timestamp.to_be_bytes());
    for field in record.headers().flat_map(|(key, value)| [Some(key), value]).chain([record.value]) {
        checksum.update(&field.map_or(u64::MAX, |bytes| bytes.len() as u64).to_be_bytes());
        checksum.update(field.unwrap_or_default());
    }
    let is_tombstone = record.key.is_some() && record.value.is_none();
    ListedRecord { offset: record.offset, key, checksum: (!is_tombstone).then(|| checksum.finalize()) }
}
