//! Kafka v2 record batches: reading, checking and building them.
//!
//! A batch is a 61-byte [`Header`] and its records, which may be compressed. Its checksum leaves out the first
//! 16 bytes, so a leader can give it an offset and an epoch without touching the rest.

mod admit;
mod batch;
mod builder;
mod codec;
mod committed;
mod error;
mod header;
mod marker;
mod record;

pub use admit::{Rules, admit};
pub use batch::{Batch, Records, batches};
pub use builder::Builder;
pub use codec::{Codec, MAX_DECOMPRESSED_BYTES};
pub use committed::{committed_batches, whole_batches};
pub use error::BatchError;
pub use header::{HEADER_BYTES, Header, PREFIX_BYTES};
pub use marker::Marker;
pub use record::Record;
