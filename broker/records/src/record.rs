//! One record, and the variable-length integers that it is made of.

use paceline_protocol::Offset;

use crate::{BatchError, Header};

const MALFORMED: BatchError = BatchError::Invalid("a record's fields do not add up to its length");

/// A record, borrowed from its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    /// None in a tombstone.
    pub value: Option<&'a [u8]>,
    /// The record's headers as they are stored: a count, then each key and value.
    pub(crate) headers: &'a [u8],
}

impl<'a> Record<'a> {
    /// Splits off the first record of `input`, without its length. None if it is not all there.
    #[inline]
    pub(crate) fn split(input: &mut &'a [u8]) -> Option<&'a [u8]> {
        let mut rest = *input;
        let length = usize::try_from(take_varint(&mut rest)?).ok()?;
        let body = rest.split_off(..length)?;
        *input = rest;
        Some(body)
    }

    #[inline]
    pub(crate) fn parse(body: &'a [u8], header: &Header) -> Result<Self, BatchError> {
        match Self::fields(body, header) {
            Some(record) => Ok(record),
            None => Err(MALFORMED),
        }
    }

    #[inline]
    fn fields(body: &'a [u8], header: &Header) -> Option<Self> {
        let mut rest = body.get(1..)?;
        let created = header.base_timestamp.wrapping_add(take_varint(&mut rest)?);
        let offset = header.base_offset + take_varint(&mut rest)?;
        let key = take_bytes(&mut rest)?;
        let value = take_bytes(&mut rest)?;
        let headers = rest;
        for _ in 0..usize::try_from(take_varint(&mut rest)?).ok()? {
            take_bytes(&mut rest)??;
            take_bytes(&mut rest)?;
        }
        let timestamp = if header.is_log_append_time() { header.max_timestamp } else { created };
        rest.is_empty().then_some(Record { offset, timestamp, key, value, headers })
    }

    /// The key and value of each of its headers.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.headers;
        take_varint(&mut rest);
        std::iter::from_fn(move || Some((take_bytes(&mut rest)??, take_bytes(&mut rest)?)))
    }

    pub(crate) fn encode(&self, header: &Header, output: &mut Vec<u8>) {
        let timestamp_delta = self.timestamp.wrapping_sub(header.base_timestamp);
        let offset_delta = self.offset - header.base_offset;
        let field_bytes =
            |field: Option<&[u8]>| field.map_or(1, |bytes| varint_bytes(bytes.len() as i64) + bytes.len());
        let deltas = varint_bytes(timestamp_delta) + varint_bytes(offset_delta);
        put_varint(output, (1 + deltas + field_bytes(self.key) + field_bytes(self.value) + self.headers.len()) as i64);
        output.push(0);
        put_varint(output, timestamp_delta);
        put_varint(output, offset_delta);
        for field in [self.key, self.value] {
            put_varint(output, field.map_or(-1, |bytes| bytes.len() as i64));
            output.extend_from_slice(field.unwrap_or_default());
        }
        output.extend_from_slice(self.headers);
    }
}

#[inline]
fn take_varint(input: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0u64;
    let mut shift = 0;
    while let [byte, rest @ ..] = *input
        && shift < 64
    {
        *input = rest;
        zigzag |= ((*byte & 0x7f) as u64) << shift;
        if *byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
        shift += 7;
    }
    None
}

/// The outer None means malformed, the inner one null.
#[inline]
fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_varint(input)? {
        -1 => Some(None),
        length => input.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63).cast_unsigned()
}

fn varint_bytes(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn put_varint(output: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        output.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    output.push(rest as u8);
}
