//! Length-prefixed frames over TCP or TLS, for clients and for replication alike.

mod inbox;
mod memory;
mod outbox;
mod spares;

use std::time::Duration;

use paceline_rpc::Stream;
use tokio::net::{TcpListener, TcpStream};

pub use inbox::Inbox;
pub use memory::{Charge, MemoryPool};
pub use outbox::{COPY_BELOW_BYTES, Outbox};
pub use spares::SPARES;

/// The two directions of a connection. Without a `pool`, what it reads is not counted against any.
pub fn split(stream: Stream, pool: Option<MemoryPool>) -> (Inbox, Outbox) {
    match stream {
        Stream::Plain(tcp) => {
            let (reader, writer) = tcp.into_split();
            (Inbox::new(Box::new(reader), pool), Outbox::plain(writer))
        }
        tls @ Stream::Tls(_) => {
            let (reader, writer) = tokio::io::split(tls);
            (Inbox::new(Box::new(reader), pool), Outbox::encrypted(writer))
        }
    }
}

/// The next connection. It outlasts errors such as running out of file descriptors.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((tcp, _)) if tcp.set_nodelay(true).is_ok() => return tcp,
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
}
