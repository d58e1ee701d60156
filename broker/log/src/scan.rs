//! Walking through the batches of a segment file, trusting nothing in it.

use std::path::Path;
use std::sync::Arc;

use crc_fast::{CrcAlgorithm, Digest};
use paceline_protocol::Offset;
use paceline_records::{Batch, HEADER_BYTES, Header, Marker};

use crate::error::{During, LogError, Result};
use crate::folder::Folder;
use crate::storage::File;

const LARGE_READ_BYTES: usize = 256 << 10;
const SMALL_READ_BYTES: usize = 16 << 10;
/// After a batch of this size, reading ahead would only copy records that are then skipped.
const SKIP_FROM_BYTES: usize = 4 << 10;
const CHECKED_FROM: usize = 21;
const MAGIC_AT: usize = 16;

/// What is at the scanner's position.
pub(crate) enum Step {
    Batch(Header),
    End,
    Bad(String),
}

pub(crate) struct Scanner<'a> {
    file: Arc<dyn File>,
    path: &'a Path,
    /// The log to tell of damage.
    folder: Option<&'a Folder>,
    pub position: u64,
    /// The offset that follows the previous batch.
    pub offset: Offset,
    pub end_position: u64,
    pub end_offset: Offset,
    buffer: Vec<u8>,
    buffered: usize,
    buffer_position: u64,
    read_ahead: usize,
    whole: bool,
}

impl<'a> Scanner<'a> {
    /// A scanner that looks only at headers, from one boundary to another.
    pub fn new(
        folder: Option<&'a Folder>,
        file: Arc<dyn File>,
        path: &'a Path,
        from: (u64, Offset),
        to: (u64, Offset),
    ) -> Self {
        Scanner {
            file,
            path,
            folder,
            position: from.0,
            offset: from.1,
            end_position: to.0,
            end_offset: to.1,
            buffer: Vec::new(),
            buffered: 0,
            buffer_position: 0,
            read_ahead: 0,
            whole: false,
        }
    }

    /// Makes it check every batch's checksum too.
    pub fn verifying(self) -> Self {
        Scanner { whole: true, read_ahead: LARGE_READ_BYTES, ..self }
    }

    /// Fewer than `length` bytes if the file or the scanned range ends first.
    fn read(&mut self, position: u64, length: usize) -> Result<&[u8]> {
        let available = usize::try_from(self.end_position.saturating_sub(position)).unwrap_or(usize::MAX);
        let length = length.min(available);
        let buffer_end = self.buffer_position + self.buffered as u64;
        if position < self.buffer_position || position + length as u64 > buffer_end {
            let wanted = length.max(self.read_ahead).min(available);
            if self.buffer.len() < wanted {
                self.buffer = vec![0; wanted];
            }
            (self.buffer_position, self.buffered) = (position, 0);
            self.buffered = self.file.fill_at(&mut self.buffer[..wanted], position).during("read", self.path)?;
        }
        let start = (position - self.buffer_position) as usize;
        Ok(&self.buffer[start..self.buffered.min(start + length)])
    }

    /// Looks at the batch at the position, without moving.
    pub fn peek(&mut self) -> Result<Step> {
        if self.position >= self.end_position {
            return Ok(Step::End);
        }
        let header = match Header::parse(self.read(self.position, HEADER_BYTES)?) {
            Ok(header) => header,
            Err(error) => return Ok(Step::Bad(error.to_string())),
        };
        // A replica that began again at its leader's start may begin inside a batch.
        let first = if self.position == 0 { header.last_offset() } else { header.base_offset };
        let problem = if self.position + header.bytes as u64 > self.end_position {
            "it runs past the end of its segment"
        } else if header.base_offset.0 < 0 || first < self.offset || header.last_offset() >= self.end_offset {
            "its offset is out of order"
        } else if header.base_offset > self.offset && self.overlaps_next(&header)? {
            "its offset is too high"
        } else if self.whole && !self.checksum_holds(&header)? {
            "its checksum does not match its content"
        } else {
            return Ok(Step::Batch(header));
        };
        Ok(Step::Bad(problem.to_owned()))
    }

    /// No checksum covers a batch's offset. One that has grown looks like a gap, until the next batch is seen.
    fn overlaps_next(&mut self, header: &Header) -> Result<bool> {
        let next = Header::parse(self.read(self.position + header.bytes as u64, HEADER_BYTES)?);
        Ok(next.is_ok_and(|next| (self.offset..header.next_offset()).contains(&next.base_offset)))
    }

    /// Like [`Scanner::peek`]. Damage is passed over if it lies wholly below `wanted`, and is otherwise an error.
    pub fn header(&mut self, wanted: Offset) -> Result<Option<Header>> {
        loop {
            match self.peek()? {
                Step::Batch(header) => return Ok(Some(header)),
                Step::End => return Ok(None),
                Step::Bad(cause) => {
                    let error = self.damaged(cause);
                    if self.offset >= wanted || !self.skip_damage()? || self.offset > wanted {
                        return Err(error);
                    }
                }
            }
        }
    }

    /// Also asks for a scrub here.
    pub fn damaged(&self, cause: impl ToString) -> LogError {
        if let Some(folder) = self.folder {
            folder.suspect(self.offset);
        }
        LogError::Damaged { offset: self.offset, cause: cause.to_string() }
    }

    /// A large batch is read in pieces, because its length may be what is damaged.
    fn checksum_holds(&mut self, header: &Header) -> Result<bool> {
        if header.bytes <= LARGE_READ_BYTES {
            return Ok(self.batch(header)?.verify().is_ok());
        }
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        for start in (CHECKED_FROM..header.bytes).step_by(LARGE_READ_BYTES) {
            digest.update(self.read(self.position + start as u64, LARGE_READ_BYTES.min(header.bytes - start))?);
        }
        Ok(digest.finalize() == u64::from(header.checksum))
    }

    /// The whole of the batch at the position.
    pub fn batch(&mut self, header: &Header) -> Result<Batch<'_>> {
        Ok(Batch { header: *header, bytes: self.read(self.position, header.bytes)? })
    }

    /// The marker in the batch at the position.
    pub fn marker(&mut self, header: &Header) -> Result<Option<Marker>> {
        if !header.is_control() {
            return Ok(None);
        }
        let batch = self.batch(header)?;
        Ok(batch.verify().and_then(|()| batch.marker()).ok().flatten())
    }

    pub fn advance(&mut self, header: &Header) {
        self.position += header.bytes as u64;
        self.offset = header.next_offset();
        if !self.whole {
            self.read_ahead = if header.bytes < SKIP_FROM_BYTES { SMALL_READ_BYTES } else { 0 };
        }
    }

    /// Moves past damage to the next sound batch and returns true, or to the end.
    pub fn skip_damage(&mut self) -> Result<bool> {
        let settings = (self.whole, self.read_ahead);
        (self.whole, self.read_ahead) = (true, LARGE_READ_BYTES);
        let found = loop {
            let ahead = self.read(self.position + 1 + MAGIC_AT as u64, SKIP_FROM_BYTES)?;
            let (length, candidate) = (ahead.len(), ahead.iter().position(|&byte| byte == 2));
            if length == 0 {
                self.position = self.end_position;
                break false;
            }
            self.position += candidate.map_or(length, |index| index + 1) as u64;
            if candidate.is_some()
                && let Step::Batch(header) = self.peek()?
                // The damage held at least one offset. This also passes over batches that are only a record's value.
                && header.base_offset > self.offset
            {
                self.offset = header.base_offset;
                break true;
            }
        };
        (self.whole, self.read_ahead) = settings;
        Ok(found)
    }
}
