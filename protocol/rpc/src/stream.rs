//! A connection that may be encrypted.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use paceline_protocol::users::CERTIFICATE_ID_PREFIX;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

use crate::Role;

/// A connection whose handshake is done. `sendfile` works only on a plain one, and a TLS one needs `flush`.
#[derive(Debug)]
pub enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

/// Who is at the other end of a [`Stream`].
#[derive(Clone, Copy, Debug)]
pub enum Peer {
    /// The cluster runs without credentials.
    Anyone,
    Certified(Option<Role>),
}

impl Peer {
    pub(crate) fn may_act_as(self, role: Role) -> bool {
        match self {
            Peer::Anyone => true,
            Peer::Certified(certified) => certified == Some(role),
        }
    }
}

impl Stream {
    /// The common name in the peer's certificate, which the handshake has verified, and the ID that it was issued for.
    pub fn certified_user(&self) -> Option<(String, Option<String>)> {
        let Stream::Tls(tls) = self else { return None };
        let (_, parsed) = x509_parser::parse_x509_certificate(tls.get_ref().1.peer_certificates()?.first()?).ok()?;
        let name = parsed.subject().iter_common_name().next()?;
        let mut units = parsed.subject().iter_organizational_unit();
        let id = units.find_map(|unit| unit.as_str().ok()?.strip_prefix(CERTIFICATE_ID_PREFIX));
        Some((name.as_str().ok()?.to_owned(), id.map(str::to_owned)))
    }

    pub(crate) fn peer(&self) -> Peer {
        match self {
            Stream::Plain(_) => Peer::Anyone,
            Stream::Tls(tls) => {
                Peer::Certified(tls.get_ref().1.peer_certificates().and_then(|chain| Role::of(chain.first()?)))
            }
        }
    }
}

macro_rules! either {
    ($this:ident.$method:ident($($argument:expr),*)) => {
        match $this.get_mut() {
            Stream::Plain(stream) => Pin::new(stream).$method($($argument),*),
            Stream::Tls(stream) => Pin::new(stream).$method($($argument),*),
        }
    };
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        either!(self.poll_read(context, buffer))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        either!(self.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        either!(self.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self.poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self.poll_shutdown(context))
    }
}
