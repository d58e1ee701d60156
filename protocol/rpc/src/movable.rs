//! A connection that can pass from one runtime to another.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::{self, Handle};

use crate::Stream;

/// A socket is watched by the runtime that opened it, whichever polls it. This one follows its task.
pub(crate) struct Movable {
    stream: Stream,
    watched_by: runtime::Id,
}

impl Movable {
    pub fn new(stream: Stream) -> Self {
        Movable { stream, watched_by: Handle::current().id() }
    }

    fn here(self: Pin<&mut Self>) -> io::Result<Pin<&mut Stream>> {
        let (this, current) = (self.get_mut(), Handle::current().id());
        if this.watched_by != current {
            let tcp = match &mut this.stream {
                Stream::Plain(tcp) => tcp,
                Stream::Tls(tls) => tls.get_mut().0,
            };
            *tcp = TcpStream::from_std(tcp.as_fd().try_clone_to_owned()?.into())?;
            this.watched_by = current;
        }
        Ok(Pin::new(&mut this.stream))
    }
}

impl AsyncRead for Movable {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.here()?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Movable {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.here()?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.here()?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.here()?.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.here()?.poll_shutdown(context)
    }
}
