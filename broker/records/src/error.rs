//! Why a batch is refused.

use crate::{Codec, MAX_DECOMPRESSED_BYTES};

/// What is wrong with a batch. Each variant names the Kafka error that it means.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// INVALID_RECORD.
    #[error("the record batch is cut short")]
    Truncated,
    /// CORRUPT_MESSAGE.
    #[error("the record batch's checksum does not match its content")]
    Checksum,
    /// CORRUPT_MESSAGE.
    #[error("the record batch's header is malformed: {0}")]
    Malformed(&'static str),
    /// CORRUPT_MESSAGE.
    #[error("the record batch is not valid {codec}: {cause}")]
    Compression { codec: Codec, cause: String },
    /// INVALID_RECORD.
    #[error("the record batch has format version {0}, but only version 2 is supported")]
    Magic(u8),
    /// INVALID_RECORD.
    #[error("the record batch is invalid: {0}")]
    Invalid(&'static str),
    /// INVALID_RECORD.
    #[error("record {index} of the batch has no key, which a compacted topic requires")]
    MissingKey { index: i32 },
    /// INVALID_TIMESTAMP.
    #[error("record {index} of the batch has timestamp {timestamp}, outside the allowed {earliest} to {latest}")]
    Timestamp { index: i32, timestamp: i64, earliest: i64, latest: i64 },
    /// MESSAGE_TOO_LARGE.
    #[error("the record batch takes {bytes} bytes, but max.message.bytes is {limit}")]
    TooLarge { bytes: usize, limit: usize },
    /// MESSAGE_TOO_LARGE.
    #[error("the record batch takes more than {MAX_DECOMPRESSED_BYTES} bytes once decompressed")]
    Inflated,
}

impl BatchError {
    /// The error code for a Produce response.
    pub fn code(&self) -> i16 {
        match self {
            Self::Checksum | Self::Malformed(_) | Self::Compression { .. } => 2,
            Self::TooLarge { .. } | Self::Inflated => 10,
            Self::Timestamp { .. } => 32,
            Self::Truncated | Self::Magic(_) | Self::Invalid(_) | Self::MissingKey { .. } => 87,
        }
    }
}
