//! Finding the bytes that answer a fetch.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use paceline_protocol::{Offset, invariant};

use crate::error::{During, LogError, Result};
use crate::scan::Step;
use crate::segment::{Damage, Segment};
use crate::storage::File;
use crate::tail::BatchEnd;
use crate::{Job, Log, Lookup};

/// Whole batches in a segment file, ready for `sendfile`. After a truncation the file may be shorter, or hold others.
#[derive(Clone, Debug)]
pub struct Slice {
    pub file: Arc<dyn File>,
    pub position: u64,
    /// Never zero.
    pub length: usize,
    /// The offset that follows its last batch.
    pub next_offset: Offset,
}

impl Slice {
    fn between(file: Arc<dyn File>, start: BatchEnd, end: BatchEnd) -> Option<Slice> {
        let length = usize::try_from(end.position.checked_sub(start.position)?).ok().filter(|&length| length > 0)?;
        Some(Slice { file, position: start.position, length, next_offset: end.offset })
    }

    /// Copies it out of the page cache.
    pub fn to_bytes(&self) -> io::Result<Bytes> {
        let mut bytes = vec![0; self.length];
        self.read_into(&mut bytes).map(|()| bytes.into())
    }

    /// The buffer must have its length.
    pub fn read_into(&self, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(buffer, self.position)
    }

    /// Returns once its pages are in the cache. Sending them to /dev/null waits for that and copies nothing.
    fn warm(&self) -> io::Result<()> {
        static SINK: LazyLock<Option<fs::File>> =
            LazyLock::new(|| OpenOptions::new().write(true).open("/dev/null").ok());
        let (mut position, end) = (self.position, self.position + self.length as u64);
        while position < end {
            let left = (end - position) as usize;
            match SINK.as_ref().map(|sink| self.file.send_to(sink.as_fd(), &mut position, left)) {
                Some(Ok(1..)) => {}
                _ => return self.to_bytes().map(drop),
            }
        }
        Ok(())
    }
}

impl Log {
    /// The batches from the one that holds `from`, as far as they lie below `upto` and fit in `max_bytes`. The first is
    /// included even if it does not fit. A slice ends with its segment, so read on from its `next_offset`.
    ///
    /// None means that there is nothing to read yet.
    pub fn read(&self, from: Offset, upto: Offset, max_bytes: usize) -> Result<Lookup<Option<Slice>>> {
        let Some(upto) = self.readable_to(from, upto)? else { return Ok(Lookup::Ready(None)) };
        if let Some(slice) = self.read_tail(from, upto, max_bytes)? {
            return Ok(Lookup::Ready(slice));
        }
        let (segment, damage) = (self.segments_from(from)[0].clone(), self.damage.clone());
        Ok(Lookup::Job(Job::reading(self, move |origin| {
            let _busy = origin.folder.disk.busy();
            segment.read(from, upto, max_bytes, &damage)
        })))
    }

    /// How far a read from `from` can go, if anywhere.
    pub(crate) fn readable_to(&self, from: Offset, upto: Offset) -> Result<Option<Offset>> {
        let end = self.end();
        if from < self.start || from > end {
            return Err(LogError::OutOfRange { offset: from, start: self.start, end });
        }
        let upto = upto.min(end);
        match self.damage.iter().find(|damage| damage.to > from) {
            _ if from >= upto => Ok(None),
            Some(damage) if damage.from <= from => {
                Err(LogError::Damaged { offset: from, cause: "it waits for a repair from a peer".to_owned() })
            }
            damage => Ok(Some(damage.map_or(upto, |damage| upto.min(damage.from)))),
        }
    }

    /// The outer None means that `from` is too far back to be answered from memory.
    pub(crate) fn read_tail(&self, from: Offset, upto: Offset, max_bytes: usize) -> Result<Option<Option<Slice>>> {
        let Some((start, end)) = self.tail.span(from, upto, max_bytes as u64) else { return Ok(None) };
        invariant!(
            end.offset <= upto && end.position <= self.active().summary.bytes,
            "a read ends within its limit and its segment",
            self.path(),
            end,
            upto,
            self.active().summary.bytes
        );
        Ok(Some(Slice::between(self.active().file()?, start, end)))
    }
}

impl Segment {
    /// Finds the slice and brings it into the page cache. It waits for the disk.
    pub(crate) fn read(
        &self,
        from: Offset,
        upto: Offset,
        max_bytes: usize,
        damage: &[Damage],
    ) -> Result<Option<Slice>> {
        let is_damaged = damage.iter().any(|damage| damage.from < self.summary.end && damage.to > self.summary.base);
        let slice = self.slice(from, upto, max_bytes as u64, is_damaged)?;
        match slice.as_ref().map_or(Ok(()), Slice::warm) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                self.parts.folder.suspect(from);
                Err(LogError::Damaged { offset: from, cause: "its segment has been cut short".to_owned() })
            }
            outcome => outcome.during("read", &self.parts.handle.path).map(|()| slice),
        }
    }

    /// With `verify` it checks every batch. Where damage is known, its bounds may be wrong, or there may be more.
    fn slice(&self, from: Offset, upto: Offset, max_bytes: u64, verify: bool) -> Result<Option<Slice>> {
        let first = self.locate(from)?;
        let start = BatchEnd { offset: first.offset, position: first.position };
        let limit = start.position.saturating_add(max_bytes);
        if !verify && self.summary.end <= upto && self.summary.bytes <= limit && self.summary.bytes > start.position {
            let end = BatchEnd { offset: self.summary.end, position: self.summary.bytes };
            return Ok(Slice::between(self.file()?, start, end));
        }
        let mut scanner = if verify {
            self.scan_from(first)?.verifying()
        } else {
            let indexed = self.floor(|boundary| boundary.offset <= upto && boundary.position <= limit)?;
            self.scan_from(if indexed.position > first.position { indexed } else { first })?
        };
        loop {
            let empty = scanner.position == start.position;
            match scanner.peek()? {
                Step::Batch(header)
                    if header.next_offset() <= upto && (empty || scanner.position + header.bytes as u64 <= limit) =>
                {
                    scanner.advance(&header)
                }
                Step::Bad(cause) if empty => {
                    return Err(scanner.damaged(cause));
                }
                _ => break,
            }
        }
        Ok(Slice::between(self.file()?, start, BatchEnd { offset: scanner.offset, position: scanner.position }))
    }
}
