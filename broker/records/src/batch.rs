//! Reading whole batches and their records.

use std::borrow::Cow;
use std::io::Read;

use paceline_protocol::LeaderEpoch;
use paceline_protocol::encoding::checksum;

use crate::header::CHECKED_FROM;
use crate::{BatchError, Codec, HEADER_BYTES, Header, MAX_DECOMPRESSED_BYTES, PREFIX_BYTES, Record};

const WINDOW_BYTES: usize = 32 << 10;
const CUT_SHORT: BatchError = BatchError::Invalid("its last record is cut short");

/// A whole batch in memory.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub header: Header,
    pub bytes: &'a [u8],
}

/// The batches in `buffer`, with their checksums not yet checked. It ends after the first error.
pub fn batches(mut buffer: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, BatchError>> {
    std::iter::from_fn(move || {
        let batch = (!buffer.is_empty()).then(|| Batch::parse(buffer))?;
        buffer = batch.as_ref().map_or(&[], |batch| &buffer[batch.bytes.len()..]);
        Some(batch)
    })
}

impl<'a> Batch<'a> {
    /// The batch at the start of `buffer`.
    pub fn parse(buffer: &'a [u8]) -> Result<Self, BatchError> {
        let header = Header::parse(buffer)?;
        Ok(Batch { header, bytes: buffer.get(..header.bytes).ok_or(BatchError::Truncated)? })
    }

    /// Checks the checksum.
    pub fn verify(&self) -> Result<(), BatchError> {
        let covered = self.bytes.get(CHECKED_FROM..).ok_or(BatchError::Truncated)?;
        if checksum(covered) == self.header.checksum { Ok(()) } else { Err(BatchError::Checksum) }
    }

    /// Appends it to `out` with its header's offset, and with this leader epoch and producer ID. Verify it first.
    pub fn copy_to(&self, out: &mut Vec<u8>, leader_epoch: LeaderEpoch, producer_id: i64) {
        let (at, mut header) = (out.len(), Header { leader_epoch, producer_id, ..self.header });
        out.extend_from_slice(self.bytes);
        if producer_id == self.header.producer_id {
            out[at..at + PREFIX_BYTES].copy_from_slice(&header.prefix());
        } else {
            header.seal(&mut out[at..]);
        }
    }

    fn body(&self) -> &'a [u8] {
        self.bytes.get(HEADER_BYTES..).unwrap_or_default()
    }

    /// All its records, decompressed at once. [`Batch::visit`] needs less memory.
    pub fn records(&self) -> Result<Records<'a>, BatchError> {
        let codec = self.header.codec()?;
        if codec == Codec::None {
            return Ok(Records { header: self.header, plain: Cow::Borrowed(self.body()) });
        }
        let mut plain = Vec::new();
        codec
            .decompress(self.body(), |reader| reader.take(MAX_DECOMPRESSED_BYTES as u64 + 1).read_to_end(&mut plain))
            .map_err(|cause| codec.error(cause))?;
        if plain.len() > MAX_DECOMPRESSED_BYTES {
            return Err(BatchError::Inflated);
        }
        Ok(Records { header: self.header, plain: Cow::Owned(plain) })
    }

    /// Calls `each` with every record. It holds little more than one record decompressed at a time.
    #[inline]
    pub fn visit(&self, each: impl FnMut(Record<'_>) -> Result<(), BatchError>) -> Result<(), BatchError> {
        self.visit_within(MAX_DECOMPRESSED_BYTES, each)
    }

    /// As [`Batch::visit`], but gives up with [`BatchError::Inflated`] once it has decompressed `max_bytes`.
    #[inline]
    pub fn visit_within(
        &self,
        max_bytes: usize,
        mut each: impl FnMut(Record<'_>) -> Result<(), BatchError>,
    ) -> Result<(), BatchError> {
        let mut visit_whole = |mut plain: &[u8]| {
            while let Some(body) = Record::split(&mut plain) {
                each(Record::parse(body, &self.header)?)?;
            }
            Ok::<_, BatchError>(plain.len())
        };
        let codec = self.header.codec()?;
        if codec == Codec::None {
            return if visit_whole(self.body())? == 0 { Ok(()) } else { Err(CUT_SHORT) };
        }
        let mut window = Vec::with_capacity(WINDOW_BYTES);
        let mut total = 0;
        codec.decompress(self.body(), |reader| {
            loop {
                let read = reader.take(WINDOW_BYTES as u64).read_to_end(&mut window);
                match read.map_err(|cause| codec.error(cause))? {
                    0 if window.is_empty() => return Ok(()),
                    0 => return Err(CUT_SHORT),
                    read => total += read,
                }
                if total > max_bytes {
                    return Err(BatchError::Inflated);
                }
                let left = visit_whole(&window)?;
                window.drain(..window.len() - left);
            }
        })
    }
}

/// A batch's decompressed records.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    header: Header,
    pub(crate) plain: Cow<'a, [u8]>,
}

impl Records<'_> {
    /// Each record in turn. It ends after the first error.
    pub fn iter(&self) -> impl Iterator<Item = Result<Record<'_>, BatchError>> {
        let mut rest = &*self.plain;
        std::iter::from_fn(move || {
            let body = (!rest.is_empty()).then(|| Record::split(&mut rest))?;
            let record = body.ok_or(CUT_SHORT).and_then(|body| Record::parse(body, &self.header));
            if record.is_err() {
                rest = &[];
            }
            Some(record)
        })
    }
}
