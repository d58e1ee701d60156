//! Finding out when a write would succeed.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::layout::Layout;

const POLL: Duration = Duration::from_millis(10);
const PROBE_DEADLINE: Duration = Duration::from_secs(2);

/// Returns once every broker is registered and active.
pub async fn wait(layout: Layout) {
    join_all((0..layout.brokers).map(|id| async move {
        while !matches!(timeout(PROBE_DEADLINE, is_ready(layout.metrics_address(id))).await, Ok(Ok(true))) {
            sleep(POLL).await;
        }
    }))
    .await;
}

async fn is_ready(address: SocketAddr) -> io::Result<bool> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").await?;
    let mut status_line = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut status_line).await?;
    Ok(status_line.ends_with(b" 200"))
}
