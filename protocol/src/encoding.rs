//! The one encoding of everything that Paceline stores or sends, records apart.
//!
//! Values are MessagePack with named fields, so a release may add a field that has a default. A value is
//! *sealed* in an envelope that says what it is and lets a reader notice damage:
//!
//! | Bytes | Content |
//! |---|---|
//! | 4 | The [`Kind`]'s magic |
//! | 2 | The [`Format`] |
//! | 1 | 1 if the body is compressed with zstd, else 0 |
//! | 4 | The body's length |
//! | n | The body |
//! | 4 | CRC-32C of all the above |
//!
//! Any other change needs a new format. A release reads every format up to its newest. It stores values in the
//! cluster's format, which rises only once every broker knows the new one, as Kafka's metadata version does (KIP-778).

mod body;
mod format;
pub mod kinds;

use std::io::Read;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::body::Body;
pub use self::format::{Changed, Format, changed, since};

const HEADER_BYTES: usize = 11;
const CHECKSUM_BYTES: usize = 4;

/// The most that one value may take once decompressed. A million partitions need about half of it.
pub const MAX_VALUE_BYTES: u64 = 512 << 20;

/// What a sealed value is. All of them are in [`kinds`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    pub magic: [u8; 4],
    /// For error messages, as in "a replica checkpoint".
    pub name: &'static str,
    newest: Format,
}

/// Why a value could not be sealed or unsealed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EncodingError {
    #[error("{0} is cut short")]
    Truncated(&'static str),
    #[error("expected {0}, but found other content")]
    WrongKind(&'static str),
    #[error("{0} is damaged: its checksum does not match")]
    Checksum(&'static str),
    #[error("{name} has format version {found}, but this release reads only up to {supported}; run a newer release")]
    NewerFormat { name: &'static str, found: u16, supported: u16 },
    #[error("cannot write {name} in format version {format}: {cause}")]
    Unwritable { name: &'static str, format: Format, cause: String },
    #[error("{name} is malformed: {cause}")]
    Malformed { name: &'static str, cause: String },
}

/// CRC-32C, in hardware where the processor has it.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

impl Kind {
    fn malformed(self, cause: impl ToString) -> EncodingError {
        EncodingError::Malformed { name: self.name, cause: cause.to_string() }
    }

    /// This kind as a release whose newest format is `newest` has it, to test what passes between releases.
    pub const fn known_up_to(self, newest: Format) -> Self {
        Self { newest, ..self }
    }

    /// Encodes `value` in an envelope of this kind. For what a cluster stores, `format` is the cluster's.
    pub fn seal<T: Serialize + ?Sized>(self, format: Format, value: &T) -> Result<Vec<u8>, EncodingError> {
        let unwritable = |cause: String| EncodingError::Unwritable { name: self.name, format, cause };
        if format > self.newest {
            return Err(unwritable(format!("this release knows only up to {}; run a newer release", self.newest)));
        }
        let mut body = Body::default();
        let encoded = format::within(format, || rmp_serde::encode::write_named(&mut body, value));
        encoded.map_err(|error| unwritable(error.to_string()))?;
        if body.plain_bytes() > MAX_VALUE_BYTES {
            return Err(self.malformed(format_args!("it takes more than {MAX_VALUE_BYTES} bytes")));
        }
        let (body, compressed) = body.finish().map_err(|error| self.malformed(error))?;
        let length = u32::try_from(body.len()).map_err(|error| self.malformed(error))?;
        let mut sealed = Vec::with_capacity(HEADER_BYTES + body.len() + CHECKSUM_BYTES);
        sealed.extend_from_slice(&self.magic);
        sealed.extend_from_slice(&format.0.to_be_bytes());
        sealed.push(u8::from(compressed));
        sealed.extend_from_slice(&length.to_be_bytes());
        sealed.extend_from_slice(&body);
        sealed.extend_from_slice(&checksum(&sealed).to_be_bytes());
        Ok(sealed)
    }

    /// Encodes a message in the oldest format that holds it, so that releases which differ can still greet each other.
    /// Its sender uses what a format added only once the cluster has that format.
    pub fn seal_message<T: Serialize + ?Sized>(self, value: &T) -> Result<Vec<u8>, EncodingError> {
        let older = (Format::FIRST.0..self.newest.0).find_map(|format| self.seal(Format(format), value).ok());
        older.map_or_else(|| self.seal(self.newest, value), Ok)
    }

    /// Decodes an envelope that fills `bytes`.
    pub fn unseal<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, EncodingError> {
        match self.unseal_next(bytes)? {
            (value, []) => Ok(value),
            (_, rest) => Err(self.malformed(format_args!("{} bytes follow its end", rest.len()))),
        }
    }

    /// Decodes the first envelope of a journal, and returns what follows it.
    pub fn unseal_next<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<(T, &[u8]), EncodingError> {
        let truncated = || EncodingError::Truncated(self.name);
        let &[m0, m1, m2, m3, f0, f1, compressed, l0, l1, l2, l3] = bytes.first_chunk().ok_or_else(truncated)?;
        if [m0, m1, m2, m3] != self.magic {
            return Err(EncodingError::WrongKind(self.name));
        }
        let length = u32::from_be_bytes([l0, l1, l2, l3]) as usize;
        let (covered, rest) = bytes.split_at_checked(HEADER_BYTES + length).ok_or_else(truncated)?;
        let (stored, rest) = rest.split_first_chunk().ok_or_else(truncated)?;
        if u32::from_be_bytes(*stored) != checksum(covered) {
            return Err(EncodingError::Checksum(self.name));
        }
        let found = u16::from_be_bytes([f0, f1]);
        if found > self.newest.0 {
            return Err(EncodingError::NewerFormat { name: self.name, found, supported: self.newest.0 });
        }
        let body = &covered[HEADER_BYTES..];
        let inflated = (compressed != 0).then(|| self.inflate(body)).transpose()?;
        let value = format::within(Format(found), || rmp_serde::from_slice(inflated.as_deref().unwrap_or(body)));
        Ok((value.map_err(|error| self.malformed(error))?, rest))
    }

    fn inflate(self, body: &[u8]) -> Result<Vec<u8>, EncodingError> {
        let mut plain = Vec::new();
        zstd::Decoder::with_buffer(body)
            .and_then(|decoder| decoder.take(MAX_VALUE_BYTES).read_to_end(&mut plain))
            .map_err(|error| self.malformed(error))?;
        Ok(plain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTE: Kind = Kind { magic: *b"NOTE", name: "a note", newest: Format(1) };

    #[test]
    fn small_and_compressed_values_round_trip_in_a_journal() {
        let long = "x".repeat(100_000);
        let journal = [NOTE.seal(Format(1), "short").unwrap(), NOTE.seal(Format(1), &long).unwrap()].concat();
        assert!(journal.len() < 1000);
        let (first, rest) = NOTE.unseal_next::<String>(&journal).unwrap();
        assert_eq!(first, "short");
        assert_eq!(NOTE.unseal::<String>(rest).unwrap(), long);
    }

    #[test]
    fn value_that_is_compressed_in_pieces_round_trips() {
        let numbers: Vec<u64> = (0..1_000_000).map(|number| number % 1000 * 100_000).collect();
        let sealed = NOTE.seal(Format(1), &numbers).unwrap();
        assert!(sealed.len() < 100_000);
        assert!(NOTE.unseal::<Vec<u64>>(&sealed).unwrap() == numbers);
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        let sealed = NOTE.seal(Format(1), "precious").unwrap();
        for position in 0..sealed.len() {
            assert!(NOTE.unseal::<String>(&sealed[..position]).is_err());
            for bit in 0..8 {
                let mut damaged = sealed.clone();
                damaged[position] ^= 1 << bit;
                assert!(NOTE.unseal::<String>(&damaged).is_err());
            }
        }
    }

    #[test]
    fn newer_format_is_refused_by_name() {
        let sealed = NOTE.known_up_to(Format(2)).seal(Format(2), "from the future").unwrap();
        let error = NOTE.unseal::<String>(&sealed).unwrap_err();
        assert_eq!(error, EncodingError::NewerFormat { name: "a note", found: 2, supported: 1 });
    }
}
