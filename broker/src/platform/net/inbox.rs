//! Reading frames. A connection holds a buffer only while it has unread bytes, so an idle one costs nothing, and
//! busy ones keep reusing a few that stay in the cache.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::AsyncRead;

use super::{Charge, MemoryPool, SPARES};

const PREFIX_BYTES: usize = 4;
const PEEKED_BYTES: usize = 2;

/// Takes a burst of requests, or one of the largest usual size, in one read.
const ROOMY_BYTES: usize = (1 << 20) + (64 << 10);

/// What a connection may always have, so that heartbeats and the like get through a full pool.
const FRUGAL_BYTES: usize = 4096;

/// The receiving half of a connection.
pub struct Inbox {
    reader: Box<dyn AsyncRead + Send + Unpin>,
    pool: Option<MemoryPool>,
    buffer: BytesMut,
    roomy: bool,
    /// The size of the frame that the buffer starts with has been found acceptable.
    vetted: bool,
    charge: Option<Charge>,
}

impl Inbox {
    pub(super) fn new(reader: Box<dyn AsyncRead + Send + Unpin>, pool: Option<MemoryPool>) -> Self {
        Inbox { reader, pool, buffer: BytesMut::new(), roomy: false, vetted: false, charge: None }
    }

    /// The size, with its prefix, of the frame that the buffer starts with.
    fn announced(&self) -> Option<usize> {
        self.buffer.first_chunk().map(|prefix| PREFIX_BYTES + u32::from_be_bytes(*prefix) as usize)
    }

    fn has_frame(&self) -> bool {
        self.announced().is_some_and(|bytes| bytes <= self.buffer.len())
    }

    pub fn is_mid_frame(&self) -> bool {
        !self.buffer.is_empty() && !self.has_frame()
    }

    /// The size of the next frame and its first bytes, once those have been read.
    pub fn peek(&self) -> Option<(usize, [u8; PEEKED_BYTES])> {
        Some((self.announced()? - PREFIX_BYTES, *self.buffer[PREFIX_BYTES..].first_chunk()?))
    }

    /// The next whole frame that has been read, without its prefix. It shares the buffer, so drop it soon.
    pub fn next(&mut self, max_bytes: usize) -> io::Result<Option<Bytes>> {
        let Some(bytes) = self.announced().map(|bytes| bytes - PREFIX_BYTES) else { return Ok(None) };
        if bytes > max_bytes {
            let message = format!("a frame of {bytes} bytes was announced, but the limit is {max_bytes}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        self.vetted = !self.has_frame();
        Ok(self.has_frame().then(|| {
            self.buffer.advance(PREFIX_BYTES);
            self.buffer.split_to(bytes).freeze()
        }))
    }

    /// Waits until [`Inbox::next`] has something new to look at. The end of the stream is an error. It is safe to cancel.
    pub async fn fill(&mut self) -> io::Result<()> {
        // No memory is set aside for a frame whose size `next` has not checked.
        if self.has_frame() || (self.announced().is_some() && !self.vetted) {
            return Ok(());
        }
        let needed = PREFIX_BYTES + self.peek().map_or(PEEKED_BYTES, |(bytes, _)| bytes);
        if let Some(pool) = self.pool.as_ref().filter(|_| needed > self.buffer.capacity().max(FRUGAL_BYTES)) {
            pool.room(needed).await;
        }
        match poll_fn(|context| self.poll_read(context, needed)).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    /// Waits for the next frame.
    pub async fn receive(&mut self, max_bytes: usize) -> io::Result<Bytes> {
        loop {
            match self.next(max_bytes)? {
                Some(frame) => return Ok(frame),
                None => self.fill().await?,
            }
        }
    }

    fn poll_read(&mut self, context: &mut Context<'_>, needed: usize) -> Poll<io::Result<usize>> {
        self.release_if_empty();
        if self.buffer.capacity() < needed {
            self.grow(needed);
        }
        let read = tokio_util::io::poll_read_buf(Pin::new(&mut self.reader), context, &mut self.buffer);
        self.release_if_empty();
        read
    }

    fn grow(&mut self, needed: usize) {
        let roomy = needed <= ROOMY_BYTES && self.pool.as_ref().is_none_or(MemoryPool::is_plentiful);
        let bytes = if roomy { ROOMY_BYTES } else { needed.max(FRUGAL_BYTES) };
        let spare = if roomy { SPARES.take() } else { None };
        let mut larger = spare.unwrap_or_else(|| BytesMut::with_capacity(bytes));
        larger.extend_from_slice(&self.buffer);
        self.buffer.clear();
        self.release_if_empty();
        (self.buffer, self.roomy) = (larger, roomy);
        self.charge = self.pool.as_ref().map(|pool| pool.charge(bytes));
    }

    /// Call it once the frames are dropped, if the next [`Inbox::fill`] may be a while.
    pub fn release_if_empty(&mut self) {
        if !self.buffer.is_empty() {
            return;
        }
        let mut buffer = std::mem::take(&mut self.buffer);
        self.charge = None;
        if std::mem::take(&mut self.roomy) && buffer.try_reclaim(ROOMY_BYTES) {
            SPARES.keep(buffer);
        }
    }
}
