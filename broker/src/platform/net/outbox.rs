//! Writing frames, with record batches sent straight from their files.

use std::io;
use std::os::fd::AsFd;

use bytes::Bytes;
use paceline_log::Slice;
use rustix::net::SendFlags;
use tokio::io::{AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::tcp::OwnedWriteHalf;

/// Below this, a copy is cheaper than the system calls and packets that `sendfile` adds.
pub const COPY_BELOW_BYTES: usize = 16 << 10;

const COPIED_CHUNK_BYTES: usize = 128 << 10;
const KEPT_CAPACITY_BYTES: usize = 32 << 10;

pub(super) enum Writer {
    Plain(OwnedWriteHalf),
    Copying(Box<dyn AsyncWrite + Send + Unpin>),
}

/// Batches that are sent from where they are.
pub enum Spliced {
    File(Slice),
    Memory(Bytes),
}

/// The sending half of a connection. It gathers frames until it is flushed.
pub struct Outbox {
    writer: Writer,
    /// Append frames here.
    pub bytes: Vec<u8>,
    /// Each goes before its position in `bytes`.
    slices: Vec<(usize, Spliced)>,
    sliced_bytes: usize,
    /// The thread's other tasks get a turn after this much of a slice.
    pub piece_bytes: usize,
}

impl Outbox {
    pub(super) fn new(writer: Writer) -> Self {
        Outbox { writer, bytes: Vec::new(), slices: Vec::new(), sliced_bytes: 0, piece_bytes: usize::MAX }
    }

    /// How much a flush would send.
    pub fn len(&self) -> usize {
        self.bytes.len() + self.sliced_bytes
    }

    /// How much of that is in memory.
    pub fn memory_bytes(&self) -> usize {
        let held = |(_, it): &(usize, Spliced)| if let Spliced::Memory(bytes) = it { bytes.len() } else { 0 };
        self.bytes.len() + self.slices.iter().map(held).sum::<usize>()
    }

    /// Sends `slice` before `position` in [`Outbox::bytes`], which may not be below that of an earlier one.
    pub fn splice(&mut self, position: usize, slice: Spliced) {
        self.sliced_bytes += match &slice {
            Spliced::File(slice) => slice.length,
            Spliced::Memory(bytes) => bytes.len(),
        };
        self.slices.push((position, slice));
    }

    /// Sends `slice` after what is there so far.
    pub fn push(&mut self, slice: Slice) -> io::Result<()> {
        let end = self.bytes.len();
        if slice.length >= COPY_BELOW_BYTES {
            self.splice(end, Spliced::File(slice));
            return Ok(());
        }
        self.bytes.resize(end + slice.length, 0);
        slice.file.read_exact_at(&mut self.bytes[end..], slice.position)
    }

    /// After an error or a cancellation the connection must be closed, since a frame may have been cut.
    pub async fn flush(&mut self) -> io::Result<()> {
        // `sendfile` pushes out its last packet and wakes the reader, however much more follows.
        let (mut sent, corked) = (0, self.slices.len() > 1);
        if corked {
            self.writer.cork(true)?;
        }
        for (position, slice) in self.slices.drain(..) {
            self.writer.send(&self.bytes[sent..position], SendFlags::MORE).await?;
            match slice {
                Spliced::File(slice) => self.writer.send_file(&slice, self.piece_bytes).await?,
                Spliced::Memory(bytes) => self.writer.send(&bytes, SendFlags::empty()).await?,
            }
            sent = position;
        }
        self.writer.send(&self.bytes[sent..], SendFlags::empty()).await?;
        if corked {
            self.writer.cork(false)?;
        }
        if let Writer::Copying(writer) = &mut self.writer {
            writer.flush().await?;
        }
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_CAPACITY_BYTES);
        self.sliced_bytes = 0;
        Ok(())
    }
}

impl Writer {
    fn cork(&self, on: bool) -> io::Result<()> {
        match self {
            Writer::Plain(writer) => Ok(rustix::net::sockopt::set_tcp_cork(writer.as_ref(), on)?),
            Writer::Copying(_) => Ok(()),
        }
    }

    async fn send(&mut self, mut bytes: &[u8], flags: SendFlags) -> io::Result<()> {
        let tcp = match self {
            Writer::Plain(writer) => &*writer,
            Writer::Copying(writer) => return writer.write_all(bytes).await,
        };
        let tcp = tcp.as_ref();
        while !bytes.is_empty() {
            let send = || Ok(rustix::net::send(tcp, bytes, flags | SendFlags::NOSIGNAL)?);
            bytes = &bytes[tcp.async_io(Interest::WRITABLE, send).await?..];
        }
        Ok(())
    }

    async fn send_file(&mut self, slice: &Slice, piece: usize) -> io::Result<()> {
        let (mut position, end) = (slice.position, slice.position + slice.length as u64);
        let mut chunk = Vec::new();
        while position < end {
            let left = (end - position) as usize;
            match self {
                Writer::Plain(writer) => {
                    let tcp = writer.as_ref();
                    let send = || slice.file.send_to(tcp.as_fd(), &mut position, left.min(piece));
                    if tcp.async_io(Interest::WRITABLE, send).await? == 0 {
                        return Err(io::Error::other("the log was truncated while it was being sent"));
                    }
                }
                Writer::Copying(writer) => {
                    chunk.resize(left.min(COPIED_CHUNK_BYTES), 0);
                    slice.file.read_exact_at(&mut chunk, position)?;
                    writer.write_all(&chunk).await?;
                    position += chunk.len() as u64;
                }
            }
            if left > piece {
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }
}
