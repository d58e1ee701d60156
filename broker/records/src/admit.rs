//! The checks on a batch from a producer.

use bytes::Bytes;
use paceline_protocol::Offset;

use crate::builder::assemble;
use crate::header::LOG_APPEND_TIME;
use crate::{Batch, BatchError, Codec, Header, MAX_DECOMPRESSED_BYTES};

const NO_TIMESTAMP: i64 = -1;

/// What a topic asks of the batches written to it. The default asks nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    /// `max.message.bytes`.
    pub max_bytes: usize,
    /// How much of a batch may be decompressed.
    pub max_plain_bytes: usize,
    /// The topic is compacted.
    pub require_keys: bool,
    /// `message.timestamp.type` is `LogAppendTime`.
    pub log_append_time: bool,
    /// `compression.type`; None for `producer`.
    pub codec: Option<Codec>,
    /// `message.timestamp.before.max.ms`.
    pub before_max_ms: i64,
    /// `message.timestamp.after.max.ms`.
    pub after_max_ms: i64,
}

impl Default for Rules {
    fn default() -> Self {
        Rules {
            max_bytes: usize::MAX,
            max_plain_bytes: MAX_DECOMPRESSED_BYTES,
            require_keys: false,
            log_append_time: false,
            codec: None,
            before_max_ms: i64::MAX,
            after_max_ms: i64::MAX,
        }
    }
}

impl Rules {
    fn check_size(&self, bytes: usize) -> Result<(), BatchError> {
        if bytes > self.max_bytes { Err(BatchError::TooLarge { bytes, limit: self.max_bytes }) } else { Ok(()) }
    }
}

/// Checks one partition's records in a Produce request, which must be exactly one batch, and returns what to append.
///
/// That is the same bytes, uncopied, unless the topic stamps or recompresses batches, or the producer left the
/// header's largest timestamp wrong, as some do.
pub fn admit(bytes: Bytes, rules: &Rules, now_ms: i64) -> Result<(Bytes, Header), BatchError> {
    let mut batch = Batch::parse(&bytes)?;
    rules.check_size(batch.bytes.len())?;
    batch.verify()?;
    if batch.bytes.len() != bytes.len() {
        return Err(BatchError::Invalid("a request may hold only one batch for each partition"));
    }
    check_header(&batch.header)?;
    batch.header.base_offset = Offset(0);
    let mut header = Header { max_timestamp: check_records(&batch, rules, now_ms)?, ..batch.header };
    if rules.log_append_time {
        header.attributes |= LOG_APPEND_TIME;
        header.max_timestamp = now_ms;
    }
    if let Some(codec) = rules.codec
        && codec != header.codec()?
    {
        let (recompressed, header) = assemble(header, codec, &batch.records()?.plain)?;
        rules.check_size(header.bytes)?;
        return Ok((recompressed, header));
    }
    if header == batch.header {
        return Ok((bytes, header));
    }
    let mut stamped = bytes.to_vec();
    header.seal(&mut stamped);
    Ok((stamped.into(), header))
}

fn check_header(header: &Header) -> Result<(), BatchError> {
    let problem = if header.is_control() {
        "clients may not write control batches"
    } else if header.is_log_append_time() || header.delete_horizon().is_some() {
        "only a broker may set the append time or the delete horizon"
    } else if header.records == 0 {
        "it has no records"
    } else if header.last_offset_delta != header.records - 1 {
        "its last offset delta does not match its record count"
    } else if header.producer_id >= 0 && (header.base_sequence < 0 || header.producer_epoch < 0) {
        "it has a producer ID, but no sequence or no epoch"
    } else if header.producer_id < 0 && header.is_transactional() {
        "it is transactional, but has no producer ID"
    } else {
        return Ok(());
    };
    Err(BatchError::Invalid(problem))
}

/// Returns the largest timestamp.
fn check_records(batch: &Batch<'_>, rules: &Rules, now_ms: i64) -> Result<i64, BatchError> {
    let (earliest, latest) = (now_ms.saturating_sub(rules.before_max_ms), now_ms.saturating_add(rules.after_max_ms));
    let mut index = 0;
    let mut largest = NO_TIMESTAMP;
    batch.visit_within(rules.max_plain_bytes, |record| {
        let timestamp = record.timestamp;
        if index == batch.header.records {
            return Err(BatchError::Invalid("it holds more records than its header says"));
        }
        if record.offset.0 != i64::from(index) {
            return Err(BatchError::Invalid("its records' offsets do not count up from zero"));
        }
        if rules.require_keys && record.key.is_none() {
            return Err(BatchError::MissingKey { index });
        }
        if (timestamp < earliest || timestamp > latest) && timestamp != NO_TIMESTAMP && !rules.log_append_time {
            return Err(BatchError::Timestamp { index, timestamp, earliest, latest });
        }
        largest = largest.max(timestamp);
        index += 1;
        Ok(())
    })?;
    if index == batch.header.records {
        Ok(largest)
    } else {
        Err(BatchError::Invalid("it holds fewer records than its header says"))
    }
}
