//! The fixed part of a batch.

use paceline_protocol::encoding::checksum;
use paceline_protocol::{LeaderEpoch, Offset};

use crate::{BatchError, Codec};

/// The size of a batch's header.
pub const HEADER_BYTES: usize = 61;
/// The base offset, length and leader epoch, which the checksum does not cover.
pub const PREFIX_BYTES: usize = 16;

const MAGIC: u8 = 2;
/// The length field counts what follows it.
const UNCOUNTED_BYTES: usize = 12;
pub(crate) const CHECKED_FROM: usize = 21;

pub(crate) const CODEC_MASK: u16 = 0x07;
pub(crate) const LOG_APPEND_TIME: u16 = 0x08;
pub(crate) const TRANSACTIONAL: u16 = 0x10;
pub(crate) const CONTROL: u16 = 0x20;
pub(crate) const DELETE_HORIZON: u16 = 0x40;

/// A batch's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub base_offset: Offset,
    /// The size of the whole batch, header included.
    pub bytes: usize,
    pub leader_epoch: LeaderEpoch,
    pub checksum: u32,
    pub attributes: u16,
    /// Compaction keeps this, so it can exceed the number of records.
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    /// Negative unless the producer is idempotent.
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub records: i32,
}

impl Header {
    /// Reads the header at the start of `bytes`. The rest of the batch need not be there.
    pub fn parse(bytes: &[u8]) -> Result<Header, BatchError> {
        // Older formats have their version in the same place, and can be shorter than this header.
        if let Some(&magic) = bytes.get(PREFIX_BYTES).filter(|&&magic| magic != MAGIC) {
            return Err(BatchError::Magic(magic));
        }
        let b: &[u8; HEADER_BYTES] = bytes.first_chunk().ok_or(BatchError::Truncated)?;
        let short = |at: usize| i16::from_be_bytes([b[at], b[at + 1]]);
        let int = |at: usize| i32::from_be_bytes([b[at], b[at + 1], b[at + 2], b[at + 3]]);
        let long = |at: usize| i64::from(int(at)) << 32 | i64::from(int(at + 4).cast_unsigned());
        let header = Header {
            base_offset: Offset(long(0)),
            bytes: usize::try_from(int(8)).unwrap_or(0) + UNCOUNTED_BYTES,
            leader_epoch: LeaderEpoch(int(12)),
            checksum: int(17).cast_unsigned(),
            attributes: short(21).cast_unsigned(),
            last_offset_delta: int(23),
            base_timestamp: long(27),
            max_timestamp: long(35),
            producer_id: long(43),
            producer_epoch: short(51),
            base_sequence: int(53),
            records: int(57),
        };
        if header.bytes < HEADER_BYTES {
            return Err(BatchError::Malformed("its length is less than a header's"));
        }
        if header.last_offset_delta < 0 || header.records < 0 {
            return Err(BatchError::Invalid("its record count or last offset delta is negative"));
        }
        Ok(header)
    }

    /// The offset of the last record that the batch was written with.
    pub fn last_offset(&self) -> Offset {
        self.base_offset + i64::from(self.last_offset_delta)
    }

    /// The offset that follows the batch.
    pub fn next_offset(&self) -> Offset {
        self.last_offset().next()
    }

    /// Whether compaction has removed some of its records.
    pub fn has_gaps(&self) -> bool {
        self.records <= self.last_offset_delta
    }

    /// Whether compaction has removed any record from `offset` to the end of this batch.
    pub fn has_gaps_from(&self, offset: Offset) -> bool {
        self.base_offset > offset || self.has_gaps()
    }

    /// The sequence number of the last record. Sequences wrap to zero.
    pub fn last_sequence(&self) -> i32 {
        if self.base_sequence < 0 { -1 } else { self.base_sequence.wrapping_add(self.last_offset_delta) & i32::MAX }
    }

    /// How the records are compressed.
    pub fn codec(&self) -> Result<Codec, BatchError> {
        Codec::from_bits(self.attributes & CODEC_MASK)
    }

    /// Whether every record's timestamp is `max_timestamp`, which the leader set.
    pub fn is_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME != 0
    }

    /// Whether the batch belongs to a transaction, as its data or its marker.
    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    /// Whether the batch holds a [`crate::Marker`] and not a producer's records.
    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    /// When compaction may remove the batch's tombstones or its marker.
    pub fn delete_horizon(&self) -> Option<i64> {
        (self.attributes & DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }

    /// The first bytes of the batch, with this header's offset and epoch.
    pub fn prefix(&self) -> [u8; PREFIX_BYTES] {
        let mut prefix = [0; PREFIX_BYTES];
        prefix[..8].copy_from_slice(&self.base_offset.0.to_be_bytes());
        prefix[8..12].copy_from_slice(&(self.bytes.saturating_sub(UNCOUNTED_BYTES) as u32).to_be_bytes());
        prefix[12..].copy_from_slice(&self.leader_epoch.0.to_be_bytes());
        prefix
    }

    /// Writes the header over the start of `batch`, taking its size and checksum from what is there.
    pub(crate) fn seal(&mut self, batch: &mut [u8]) {
        self.bytes = batch.len();
        batch[..PREFIX_BYTES].copy_from_slice(&self.prefix());
        batch[PREFIX_BYTES] = MAGIC;
        batch[21..23].copy_from_slice(&self.attributes.to_be_bytes());
        batch[23..27].copy_from_slice(&self.last_offset_delta.to_be_bytes());
        batch[27..35].copy_from_slice(&self.base_timestamp.to_be_bytes());
        batch[35..43].copy_from_slice(&self.max_timestamp.to_be_bytes());
        batch[43..51].copy_from_slice(&self.producer_id.to_be_bytes());
        batch[51..53].copy_from_slice(&self.producer_epoch.to_be_bytes());
        batch[53..57].copy_from_slice(&self.base_sequence.to_be_bytes());
        batch[57..61].copy_from_slice(&self.records.to_be_bytes());
        self.checksum = checksum(&batch[CHECKED_FROM..]);
        batch[17..CHECKED_FROM].copy_from_slice(&self.checksum.to_be_bytes());
    }
}
