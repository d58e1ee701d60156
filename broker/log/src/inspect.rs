//! Looking at what a log holds: digests to compare replicas by, checked batches for a peer, and a segment's dump.

use std::ops::ControlFlow;
use std::path::Path;

use bytes::Bytes;
use crc_fast::CrcAlgorithm;
use paceline_protocol::Offset;
use paceline_protocol::query::Digest;
use paceline_records::Batch;

use crate::error::{During, LogError, Result};
use crate::scan::{Scanner, Step};
use crate::segment::Segment;
use crate::storage::{Access, Filesystem, Storage};
use crate::{Job, Log};

const DIGEST_BYTES: usize = 64 << 20;
const REPAIR_BYTES: usize = 1 << 20;

/// Calls `each` with every checked batch from the one that holds `from`, until it returns false.
pub(crate) fn visit(segments: &[Segment], from: Offset, mut each: impl FnMut(Batch<'_>) -> bool) -> Result<()> {
    for segment in segments {
        let mut scanner = segment.scan_from(segment.locate(from)?)?.verifying();
        while let Some(header) = scanner.header(from)? {
            if !each(scanner.batch(&header)?) {
                return Ok(());
            }
            scanner.advance(&header);
        }
        if scanner.offset < segment.summary.end {
            return Err(scanner.damaged("it is missing from its segment"));
        }
    }
    Ok(())
}

impl Log {
    fn segments_for(&self, from: Offset) -> Result<Vec<Segment>> {
        if from < self.start || from > self.end() {
            return Err(LogError::OutOfRange { offset: from, start: self.start, end: self.end() });
        }
        Ok(self.segments_from(from).to_vec())
    }

    /// A checksum of the batches that start in `from..to`. It stops early at damage, at the log's end, and after
    /// 64 MiB. None of that depends on how the log is divided into segments.
    pub fn digest(&self, from: Offset, to: Offset) -> Result<Job<Digest>> {
        let (segments, to) = (self.segments_for(from)?, to.min(self.end()).max(from));
        Ok(Job::reading(self, move |_| {
            let mut digest = Digest { to, batches: 0, checksum: 0, damaged_at: None };
            let mut checksum = crc_fast::Digest::new(CrcAlgorithm::Crc64Nvme);
            let mut bytes = 0;
            let visited = visit(&segments, from, |batch| {
                if (from..to).contains(&batch.header.base_offset) {
                    checksum.update(batch.bytes);
                    digest.batches += 1;
                    bytes += batch.bytes.len();
                }
                if bytes >= DIGEST_BYTES {
                    digest.to = to.min(batch.header.next_offset());
                }
                batch.header.next_offset() < digest.to
            });
            match visited {
                Err(LogError::Damaged { offset, .. }) if offset < to => {
                    (digest.to, digest.damaged_at) = (offset.max(from), Some(offset));
                }
                Ok(()) | Err(LogError::Damaged { .. }) => {}
                Err(error) => return Err(error),
            }
            Ok(Digest { checksum: checksum.finalize(), ..digest })
        }))
    }

    /// About a MiB of committed batches that pass their checks, from the one that holds `from` to the one that reaches
    /// `to`. A first batch at or above `to` shows that compaction has left nothing in between.
    pub fn sound_batches(&self, from: Offset, to: Offset) -> Result<Job<Bytes>> {
        let (segments, high_watermark) = (self.segments_for(from)?, self.high_watermark);
        let (damage, epochs) = (self.damage.clone(), self.epochs.clone());
        Ok(Job::reading(self, move |_| {
            let mut found = Vec::new();
            let visited = visit(&segments, from, |batch| {
                let (base, next) = (batch.header.base_offset, batch.header.next_offset());
                let sound = !damage.iter().any(|damage| damage.from < next && from < damage.to)
                    && epochs.epoch_at(base.max(from)).is_none_or(|epoch| epoch == batch.header.leader_epoch);
                if sound && next <= high_watermark {
                    found.extend_from_slice(batch.bytes);
                }
                sound && next < to.min(high_watermark) && found.len() < REPAIR_BYTES
            });
            match visited {
                Err(LogError::Damaged { .. }) if !found.is_empty() => Ok(found.into()),
                outcome => outcome.map(|()| found.into()),
            }
        }))
    }
}

/// A stretch of a segment file.
#[derive(Debug)]
pub enum Dumped<'a> {
    /// A batch that passes its checks.
    Batch { position: u64, batch: Batch<'a> },
    /// Everything up to the next sound batch. `offset` follows the batch before, or is the segment's base.
    Damage { position: u64, bytes: u64, offset: Offset, cause: String },
}

/// Calls `each` with the parts of a segment file in order, until it breaks. It takes no lock and changes nothing.
pub fn dump(path: &Path, mut each: impl FnMut(Dumped<'_>) -> ControlFlow<()>) -> Result<()> {
    let file = Filesystem.open(path, Access::Read).during("open", path)?;
    let size = file.size().during("inspect", path)?;
    let base = crate::folder::base_of(path).unwrap_or_default();
    let mut scanner = Scanner::new(None, file, path, (0, base), (size, Offset(i64::MAX))).verifying();
    loop {
        let (position, offset) = (scanner.position, scanner.offset);
        let flow = match scanner.peek()? {
            Step::End => return Ok(()),
            Step::Batch(header) => {
                let flow = each(Dumped::Batch { position, batch: scanner.batch(&header)? });
                scanner.advance(&header);
                flow
            }
            Step::Bad(cause) => {
                scanner.skip_damage()?;
                each(Dumped::Damage { position, bytes: scanner.position - position, offset, cause })
            }
        };
        if flow.is_break() {
            return Ok(());
        }
    }
}
