//! Finding out when a write would succeed.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures::future::join_all;
use paceline_protocol::report::{ProblemKind, Report, Verdict, WaitKind};
use paceline_rpc::AdminClient;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::layout::Layout;

const POLL: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(10);
const PROBE_DEADLINE: Duration = Duration::from_secs(2);

/// Returns once every broker serves and every partition takes writes. If some broker or partition stays down, it
/// returns once the rest would take a write. It fails if a restore does.
pub async fn wait(layout: Layout) -> Result<()> {
    let start = Instant::now();
    loop {
        let probes = (0..layout.brokers).map(|id| timeout(PROBE_DEADLINE, is_ready(layout.metrics_address(id))));
        let ready = join_all(probes).await.into_iter().filter(|probe| matches!(probe, Ok(Ok(true)))).count();
        let (all, overdue) = (ready == usize::from(layout.brokers), start.elapsed() > PATIENCE);
        if (all || overdue && ready > usize::from(layout.brokers) / 2)
            && let Ok(Some(report)) = timeout(PROBE_DEADLINE, report(layout)).await
            && report.waits.iter().all(|wait| !matches!(wait.kind, WaitKind::Rebuild | WaitKind::Takeover))
            && (report.health.verdict != Verdict::Unavailable || all && overdue)
        {
            if report.waits.iter().all(|wait| wait.kind != WaitKind::Restore) {
                return Ok(());
            }
            if let Some(problem) = report.health.problem(ProblemKind::ObjectStoreFailing).filter(|_| overdue) {
                bail!("cannot restore: {}", crate::terminal::printable(&problem.message));
            }
        }
        sleep(if overdue { 20 * POLL } else { POLL }).await;
    }
}

async fn report(layout: Layout) -> Option<Arc<Report>> {
    AdminClient::connect(&layout.admin_endpoint()).await.ok()?.report().await.ok()
}

async fn is_ready(address: SocketAddr) -> io::Result<bool> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").await?;
    let mut status_line = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut status_line).await?;
    Ok(status_line.ends_with(b" 200"))
}
