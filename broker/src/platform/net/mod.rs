//! Length-prefixed frames over TCP or TLS, for clients and for replication alike.

mod inbox;
mod memory;
mod outbox;
mod spares;

use paceline_rpc::Stream;
use tokio::io::{AsyncRead, AsyncWrite};

pub use inbox::Inbox;
pub use memory::{Charge, MemoryPool};
use outbox::Writer;
pub use outbox::{COPY_BELOW_BYTES, Outbox, Spliced};
pub use spares::SPARES;

/// A connection whose handshakes are done.
pub struct Socket {
    reader: Box<dyn AsyncRead + Send + Unpin>,
    writer: Writer,
}

impl From<Stream> for Socket {
    fn from(stream: Stream) -> Self {
        match stream {
            Stream::Plain(tcp) => {
                let (reader, writer) = tcp.into_split();
                Socket { reader: Box::new(reader), writer: Writer::Plain(writer) }
            }
            tls @ Stream::Tls(_) => Socket::over(tls),
        }
    }
}

impl Socket {
    /// On a stream that cannot take batches straight from a file.
    pub fn over(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Socket { reader: Box::new(reader), writer: Writer::Copying(Box::new(writer)) }
    }

    /// Its two directions. Without a `pool`, what it reads is not counted against any.
    pub(crate) fn split(self, pool: Option<MemoryPool>) -> (Inbox, Outbox) {
        (Inbox::new(self.reader, pool), Outbox::new(self.writer))
    }
}
