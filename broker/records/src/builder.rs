//! Writing batches.

use bytes::Bytes;
use paceline_protocol::{LeaderEpoch, Offset};

use crate::header::{CODEC_MASK, CONTROL, DELETE_HORIZON, TRANSACTIONAL};
use crate::{BatchError, Codec, HEADER_BYTES, Header, Record};

/// Builds one batch.
#[derive(Clone, Debug)]
pub struct Builder {
    pub(crate) header: Header,
    /// Room for the header, then the records.
    buffer: Vec<u8>,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// An empty batch at offset zero, with no producer ID.
    pub fn new() -> Self {
        let header = Header {
            base_offset: Offset(0),
            bytes: HEADER_BYTES,
            leader_epoch: LeaderEpoch(-1),
            checksum: 0,
            attributes: 0,
            last_offset_delta: 0,
            base_timestamp: -1,
            max_timestamp: -1,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            records: 0,
        };
        Builder { header, buffer: vec![0; HEADER_BYTES] }
    }

    /// A batch that holds this many offsets, and no records.
    pub fn spanning(offsets: i32) -> Self {
        let mut builder = Self::new();
        builder.header.last_offset_delta = offsets.max(1) - 1;
        builder
    }

    /// Starts a batch that takes the place of `original` and holds some of its records: see [`Builder::keep`].
    /// It spans the same offsets and sequences, and has only the delete horizon that is given.
    pub fn replacing(original: &Header, delete_horizon: Option<i64>) -> Self {
        let mut header =
            Header { records: 0, attributes: original.attributes & !(CODEC_MASK | DELETE_HORIZON), ..*original };
        if let Some(horizon) = delete_horizon {
            header.attributes |= DELETE_HORIZON;
            header.base_timestamp = horizon;
        }
        Builder { header, buffer: vec![0; HEADER_BYTES] }
    }

    /// Gives the batch its place in a log, as a leader would.
    #[must_use]
    pub fn at(mut self, base_offset: Offset, leader_epoch: LeaderEpoch) -> Self {
        self.header.base_offset = base_offset;
        self.header.leader_epoch = leader_epoch;
        self
    }

    /// Names an idempotent producer. A coordinator that writes for one gives -1 as the sequence.
    #[must_use]
    pub fn producer(mut self, id: i64, epoch: i16, base_sequence: i32) -> Self {
        self.header.producer_id = id;
        self.header.producer_epoch = epoch;
        self.header.base_sequence = base_sequence;
        self
    }

    /// Makes the batch part of its producer's transaction.
    #[must_use]
    pub fn transactional(mut self) -> Self {
        self.header.attributes |= TRANSACTIONAL;
        self
    }

    /// Adds a record at the next offset.
    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        if self.is_empty() {
            self.header.base_timestamp = timestamp;
        }
        self.header.max_timestamp = self.header.max_timestamp.max(timestamp);
        self.header.last_offset_delta = self.header.records;
        self.keep(&Record { offset: self.header.last_offset(), timestamp, key, value, headers: &[0] });
    }

    /// Adds a record of the batch that this one replaces.
    pub fn keep(&mut self, record: &Record<'_>) {
        record.encode(&self.header, &mut self.buffer);
        self.header.records += 1;
    }

    /// Whether it has no records yet.
    pub fn is_empty(&self) -> bool {
        self.header.records == 0
    }

    /// Its size so far, uncompressed.
    pub fn bytes(&self) -> usize {
        self.buffer.len()
    }

    /// The batch, uncompressed.
    pub fn finish(mut self) -> (Bytes, Header) {
        if self.is_empty() {
            // It only holds its offsets and sequences, and must not open a transaction that no marker will end.
            self.header.attributes &= !(TRANSACTIONAL | CONTROL | DELETE_HORIZON);
        }
        self.header.seal(&mut self.buffer);
        (self.buffer.into(), self.header)
    }

    /// The batch, compressed with `codec` unless it is empty.
    pub fn compress(self, codec: Codec) -> Result<(Bytes, Header), BatchError> {
        if codec == Codec::None || self.is_empty() {
            return Ok(self.finish());
        }
        assemble(self.header, codec, &self.buffer[HEADER_BYTES..])
    }
}

pub(crate) fn assemble(mut header: Header, codec: Codec, plain: &[u8]) -> Result<(Bytes, Header), BatchError> {
    let mut batch = vec![0; HEADER_BYTES];
    codec.compress(plain, &mut batch).map_err(|cause| codec.error(cause))?;
    header.attributes = header.attributes & !CODEC_MASK | codec as u16;
    header.seal(&mut batch);
    Ok((batch.into(), header))
}
