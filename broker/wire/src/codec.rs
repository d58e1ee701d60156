//! Primitive types, and the cursor and sink that messages are read from and written to.

use bytes::Bytes;

use crate::internal::ClassicMemberMetadata;
use crate::{Cursor, ErrorCode, MemberAssignment, Str};

const MAX_STRING_BYTES: usize = i16::MAX as usize;

/// Why a frame could not be decoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the message ends in the middle of a field")]
    Truncated,
    #[error("a length is out of range")]
    BadLength,
    #[error("a string is not valid UTF-8")]
    BadUtf8,
    #[error("a field that cannot be null is null")]
    UnexpectedNull,
    #[error("the message has too many elements; split it into smaller ones")]
    TooManyElements,
    #[error("API {0} is not served")]
    UnknownApi(i16),
    #[error("version {version} of {api} is not served")]
    UnsupportedVersion { api: &'static str, version: i16 },
}

/// A value with an encoding in the protocol.
pub trait Wire: Sized {
    /// Reads one value.
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError>;
    /// Appends this value.
    fn write(&self, writer: &mut Writer<'_>);
}

/// The records of one partition in a Fetch response. They are never null, because some clients
/// reject that even beside an error.
#[derive(Clone, Debug, PartialEq)]
pub enum Records {
    /// Batches in memory. Decoding always gives this.
    Bytes(Bytes),
    /// This many bytes that the caller sends itself, at the [`Splice`] that encoding reports.
    Spliced(usize),
}

impl Records {
    /// The size of the batches in bytes.
    pub fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Spliced(length) => *length,
        }
    }

    /// Whether there are no batches.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The batches that are in memory.
    pub fn into_bytes(self) -> Bytes {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Spliced(_) => Bytes::new(),
        }
    }
}

impl Default for Records {
    fn default() -> Self {
        Self::Bytes(Bytes::new())
    }
}

/// A gap in an encoded frame: `length` bytes belong before index `position` of the output buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Splice {
    pub position: usize,
    pub length: usize,
}

type TagReader<'a> = dyn FnMut(u32, &mut Reader<'_>) -> Result<(), DecodeError> + 'a;

/// A position in a frame that is being decoded.
pub struct Reader<'a> {
    frame: &'a Bytes,
    rest: &'a [u8],
    version: i16,
    pub(crate) flexible: bool,
    pub(crate) elements_left: usize,
}

impl<'a> Reader<'a> {
    /// Reads `frame` from its start, allowing `max_elements` in all of its arrays together.
    pub fn new(frame: &'a Bytes, version: i16, flexible: bool, max_elements: usize) -> Self {
        Self { frame, rest: frame, version, flexible, elements_left: max_elements }
    }

    /// The number of bytes not yet read.
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    pub(crate) fn version(&self) -> i16 {
        self.version
    }

    pub(crate) fn is_flexible(&self) -> bool {
        self.flexible
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (head, rest) = self.rest.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(*head)
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], DecodeError> {
        let (head, rest) = self.rest.split_at_checked(length).ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(head)
    }

    fn share(&mut self, length: usize) -> Result<Bytes, DecodeError> {
        self.take(length).map(|slice| self.frame.slice_ref(slice))
    }

    fn varint(&mut self) -> Result<u32, DecodeError> {
        let mut value = 0u64;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.fixed()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| DecodeError::BadLength);
            }
        }
        Err(DecodeError::BadLength)
    }

    /// A length, or `None` for null. Before the flexible versions, a string's is `short`.
    fn length(&mut self, short: bool) -> Result<Option<usize>, DecodeError> {
        Ok(match (self.flexible, short) {
            (true, _) => (self.varint()? as usize).checked_sub(1),
            (false, true) => usize::try_from(i16::read(self)?).ok(),
            (false, false) => usize::try_from(i32::read(self)?).ok(),
        })
    }

    /// The length of an array, charged to the message's allowance.
    fn count(&mut self) -> Result<Option<usize>, DecodeError> {
        let Some(count) = self.length(false)? else { return Ok(None) };
        if count > self.rest.len() {
            return Err(DecodeError::Truncated);
        }
        self.elements_left = self.elements_left.checked_sub(count).ok_or(DecodeError::TooManyElements)?;
        Ok(Some(count))
    }

    /// Offers each tagged field to `read`, and skips whatever that leaves of it.
    pub(crate) fn tagged_fields(&mut self, read: &mut TagReader<'_>) -> Result<(), DecodeError> {
        for _ in 0..self.varint()? {
            let tag = self.varint()?;
            let length = self.varint()? as usize;
            let field = self.take(length)?;
            let after = std::mem::replace(&mut self.rest, field);
            read(tag, self)?;
            self.rest = after;
        }
        Ok(())
    }
}

/// The end of a buffer that a message is being appended to.
pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    splices: &'a mut Vec<Splice>,
    version: i16,
    pub(crate) flexible: bool,
}

impl<'a> Writer<'a> {
    /// Appends to `out`, and notes in `splices` where records were left out.
    pub fn new(out: &'a mut Vec<u8>, splices: &'a mut Vec<Splice>, version: i16, flexible: bool) -> Self {
        Self { out, splices, version, flexible }
    }

    pub(crate) fn version(&self) -> i16 {
        self.version
    }

    pub(crate) fn is_flexible(&self) -> bool {
        self.flexible
    }

    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.out.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.out.push(value as u8);
    }

    fn length(&mut self, length: Option<usize>, short: bool) {
        match (self.flexible, short) {
            (true, _) => self.varint(length.map_or(0, |length| length + 1)),
            (false, true) => length.map_or(-1, |length| length as i16).write(self),
            (false, false) => length.map_or(-1, |length| length as i32).write(self),
        }
    }

    /// Writes a count of zero and returns its position. No structure has more than 127 tags, so
    /// the count stays one byte.
    pub(crate) fn begin_tagged_fields(&mut self) -> usize {
        self.out.push(0);
        self.out.len() - 1
    }

    pub(crate) fn tagged_field(&mut self, count_at: usize, tag: usize, value: &impl Wire) {
        self.out[count_at] += 1;
        self.varint(tag);
        let start = self.out.len();
        value.write(self);
        let length = self.out.len() - start;
        self.varint(length);
        self.out[start..].rotate_left(length);
    }
}

pub(crate) fn write_empty<T: Wire + Default>(_: &Option<T>, writer: &mut Writer<'_>) {
    T::default().write(writer);
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Wire for $type {
            fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                reader.fixed().map(Self::from_be_bytes)
            }

            fn write(&self, writer: &mut Writer<'_>) {
                writer.out.extend_from_slice(&self.to_be_bytes());
            }
        }
    )*};
}

numbers!(i8, i16, u16, i32, i64, u128, f64);

impl Wire for bool {
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(i8::read(reader)? != 0)
    }

    fn write(&self, writer: &mut Writer<'_>) {
        writer.out.push(u8::from(*self));
    }
}

impl Wire for ErrorCode {
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        i16::read(reader).map(Self)
    }

    fn write(&self, writer: &mut Writer<'_>) {
        self.0.write(writer);
    }
}

impl Wire for Option<Str> {
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        match reader.length(true)? {
            None => Ok(None),
            Some(length) if length > MAX_STRING_BYTES => Err(DecodeError::BadLength),
            Some(length) => Str::from_utf8(reader.share(length)?).map(Some).ok_or(DecodeError::BadUtf8),
        }
    }

    fn write(&self, writer: &mut Writer<'_>) {
        match self {
            Some(text) => text.write(writer),
            None => writer.length(None, true),
        }
    }
}

impl Wire for Str {
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Option::<Self>::read(reader)?.ok_or(DecodeError::UnexpectedNull)
    }

    /// An error message that quotes a client's input can outgrow the format, and is then cut short.
    fn write(&self, writer: &mut Writer<'_>) {
        let text = &self.as_bytes()[..self.floor_char_boundary(MAX_STRING_BYTES)];
        writer.length(Some(text.len()), true);
        writer.out.extend_from_slice(text);
    }
}

impl Wire for Option<Bytes> {
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        reader.length(false)?.map(|length| reader.share(length)).transpose()
    }

    fn write(&self, writer: &mut Writer<'_>) {
        match self {
            Some(bytes) => bytes.write(writer),
            None => writer.length(None, false),
        }
    }
}

impl Wire for Bytes {
    /// Some clients send null where they mean empty.
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Option::<Self>::read(reader).map(Option::unwrap_or_default)
    }

    fn write(&self, writer: &mut Writer<'_>) {
        writer.length(Some(self.len()), false);
        writer.out.extend_from_slice(self);
    }
}

impl Wire for Records {
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Bytes::read(reader).map(Self::Bytes)
    }

    fn write(&self, writer: &mut Writer<'_>) {
        match *self {
            Self::Bytes(ref bytes) => bytes.write(writer),
            Self::Spliced(length) => {
                writer.length(Some(length), false);
                writer.splices.push(Splice { position: writer.out.len(), length });
            }
        }
    }
}

impl<T: Wire> Wire for Option<Vec<T>> {
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let Some(count) = reader.count()? else { return Ok(None) };
        let mut elements = Vec::new();
        for _ in 0..count {
            elements.push(T::read(reader)?);
        }
        Ok(Some(elements))
    }

    fn write(&self, writer: &mut Writer<'_>) {
        match self {
            Some(elements) => elements.write(writer),
            None => writer.length(None, false),
        }
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Option::<Self>::read(reader)?.ok_or(DecodeError::UnexpectedNull)
    }

    fn write(&self, writer: &mut Writer<'_>) {
        writer.length(Some(self.len()), false);
        for element in self {
            element.write(writer);
        }
    }
}

/// A structure that may be null. A leading byte says whether it is there.
macro_rules! nullable {
    ($($type:ty),*) => {$(
        impl Wire for Option<$type> {
            fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                (i8::read(reader)? >= 0).then(|| Wire::read(reader)).transpose()
            }

            fn write(&self, writer: &mut Writer<'_>) {
                match self {
                    Some(value) => {
                        1i8.write(writer);
                        value.write(writer);
                    }
                    None => (-1i8).write(writer),
                }
            }
        }
    )*};
}

nullable!(Cursor, MemberAssignment, ClassicMemberMetadata);
