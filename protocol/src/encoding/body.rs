//! An envelope's body while it is being written.

use std::io::{self, Write};

const COMPRESS_FROM_BYTES: usize = 2048;
/// A larger value is compressed piece by piece. Its field names make it many times the size that it has in memory.
const PIECE_BYTES: usize = 1 << 20;
const LEVEL: i32 = 1;

#[derive(Default)]
pub(super) struct Body {
    piece: Vec<u8>,
    earlier: Option<zstd::Encoder<'static, Vec<u8>>>,
    earlier_bytes: u64,
}

impl Body {
    pub fn plain_bytes(&self) -> u64 {
        self.earlier_bytes + self.piece.len() as u64
    }

    /// Also returns whether it is compressed.
    pub fn finish(self) -> io::Result<(Vec<u8>, bool)> {
        match self.earlier {
            Some(mut encoder) => {
                encoder.write_all(&self.piece)?;
                Ok((encoder.finish()?, true))
            }
            None if self.piece.len() >= COMPRESS_FROM_BYTES => Ok((zstd::bulk::compress(&self.piece, LEVEL)?, true)),
            None => Ok((self.piece, false)),
        }
    }

    #[cold]
    fn compress_piece(&mut self) -> io::Result<()> {
        let encoder = self.earlier.take().map_or_else(|| zstd::Encoder::new(Vec::new(), LEVEL), Ok)?;
        self.earlier.insert(encoder).write_all(&self.piece)?;
        self.earlier_bytes += self.piece.len() as u64;
        self.piece.clear();
        Ok(())
    }
}

impl Write for Body {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.piece.len() + bytes.len() > PIECE_BYTES {
            self.compress_piece()?;
        }
        self.piece.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
