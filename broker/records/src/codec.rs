//! The four compression formats.

use std::fmt;
use std::io::{self, Read, Write};
use std::sync::Mutex;

use zstd::zstd_safe::{DCtx, ResetDirective};

use crate::BatchError;

/// The most that a compressed batch's records may take once decompressed.
pub const MAX_DECOMPRESSED_BYTES: usize = 128 << 20;

/// The magic of the Java library's framing for Snappy, then its version and the oldest version that reads it.
const XERIAL_HEADER: [u8; 16] = *b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_BYTES: usize = 8;
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// Snappy's best case is 64 bytes from 3, so a block that claims more lies.
const SNAPPY_MAX_RATIO: usize = 22;

/// Enough for the 2 MiB window of zstd's default level. Only the part that batches have filled is resident.
const KEPT_ZSTD_BYTES: usize = 3 << 20;
const KEPT_ZSTD_CONTEXTS: usize = 8;

/// Making one costs more than decompressing a batch of the usual size.
static ZSTD_CONTEXTS: ZstdContexts = ZstdContexts(Mutex::new(Vec::new()));

struct ZstdContexts(Mutex<Vec<DCtx<'static>>>);

impl ZstdContexts {
    fn take(&self) -> Option<DCtx<'static>> {
        self.0.lock().ok()?.pop()
    }

    fn keep(&self, context: DCtx<'static>) {
        if let Some(mut kept) = self.0.lock().ok().filter(|kept| kept.len() < KEPT_ZSTD_CONTEXTS) {
            kept.push(context);
        }
    }
}

/// How a batch's records are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    /// Every codec, in the order of their numbers.
    pub const ALL: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

    pub(crate) fn from_bits(bits: u16) -> Result<Codec, BatchError> {
        match Self::ALL.get(usize::from(bits)) {
            Some(&codec) => Ok(codec),
            None => Err(BatchError::Invalid("its compression codec is unknown")),
        }
    }

    pub(crate) fn error(self, cause: io::Error) -> BatchError {
        match cause.kind() {
            io::ErrorKind::FileTooLarge => BatchError::Inflated,
            _ => BatchError::Compression { codec: self, cause: cause.to_string() },
        }
    }

    /// Gives `read` the decompressed bytes. It bounds how much of them it takes.
    pub(crate) fn decompress<T>(self, mut input: &[u8], read: impl FnOnce(&mut dyn Read) -> T) -> T {
        match self {
            Codec::None => read(&mut input),
            Codec::Gzip => read(&mut flate2::bufread::MultiGzDecoder::new(input)),
            Codec::Snappy => read(&mut Snappy::new(input)),
            Codec::Lz4 => read(&mut lz4_flex::frame::FrameDecoder::new(input)),
            Codec::Zstd => {
                let mut context = ZSTD_CONTEXTS.take().unwrap_or_default();
                let output = read(&mut zstd::Decoder::with_context(input, &mut context));
                if context.sizeof() <= KEPT_ZSTD_BYTES && context.reset(ResetDirective::SessionOnly).is_ok() {
                    ZSTD_CONTEXTS.keep(context);
                }
                output
            }
        }
    }

    pub(crate) fn compress(self, plain: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Codec::None => output.extend_from_slice(plain),
            Codec::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(output, flate2::Compression::default());
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Codec::Snappy => {
                output.extend_from_slice(&XERIAL_HEADER);
                let mut encoder = snap::raw::Encoder::new();
                for chunk in plain.chunks(XERIAL_BLOCK_BYTES) {
                    let block = encoder.compress_vec(chunk)?;
                    output.extend_from_slice(&(block.len() as u32).to_be_bytes());
                    output.extend_from_slice(&block);
                }
            }
            Codec::Lz4 => {
                // Java's client reads only independent blocks, which are the default.
                let frame = lz4_flex::frame::FrameInfo::new().block_size(lz4_flex::frame::BlockSize::Max64KB);
                let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, output);
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Codec::Zstd => output.extend_from_slice(&zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL)?),
        }
        Ok(())
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(["none", "gzip", "snappy", "lz4", "zstd"][*self as usize])
    }
}

/// Reads one raw block, as librdkafka writes, or a series of framed ones, as Java does.
struct Snappy<'a> {
    input: &'a [u8],
    framed: bool,
    block: io::Cursor<Vec<u8>>,
}

impl<'a> Snappy<'a> {
    fn new(input: &'a [u8]) -> Self {
        let framed =
            input.get(XERIAL_HEADER.len()..).filter(|_| input.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_BYTES]));
        Snappy { input: framed.unwrap_or(input), framed: framed.is_some(), block: io::Cursor::default() }
    }

    fn next_block(&mut self) -> io::Result<()> {
        let mut length = self.input.len();
        if self.framed {
            let mut prefix = [0; 4];
            self.input.read_exact(&mut prefix)?;
            length = u32::from_be_bytes(prefix) as usize;
        }
        let compressed = self.input.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?;
        let claimed = snap::raw::decompress_len(compressed)?;
        if claimed > compressed.len().saturating_mul(SNAPPY_MAX_RATIO) {
            return Err(io::Error::other("a block claims more bytes than it can hold"));
        }
        if claimed > MAX_DECOMPRESSED_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.block.get_mut().resize(claimed, 0);
        self.block.set_position(0);
        snap::raw::Decoder::new().decompress(compressed, self.block.get_mut())?;
        Ok(())
    }
}

impl Read for Snappy<'_> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        while self.block.position() == self.block.get_ref().len() as u64 && !self.input.is_empty() {
            self.next_block()?;
        }
        self.block.read(output)
    }
}
