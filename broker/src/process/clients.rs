//! The Kafka listeners: accepting connections within the limits, and taking them through TLS and their login.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::net::TcpListener;

use super::open_files::OpenFiles;
use super::ports::accept;
use crate::kafka::api::{self, Services};
use crate::kafka::security::{Listener, PendingLogins};
use crate::replicas::view::View;

/// How many client connections the limit on open files has room for.
pub fn room(open_files: OpenFiles, view: &View) -> usize {
    open_files.for_clients(view.metadata.brokers.len(), view.config.num_replica_fetchers)
}

/// Counts a connection until it is dropped.
struct ConnectionPermit(Arc<Services>);

impl ConnectionPermit {
    /// The error names the limit that is reached.
    fn take(services: &Arc<Services>, open_files: OpenFiles) -> Result<Self, &'static str> {
        let taken = services.metrics.connections.fetch_add(1, Ordering::Relaxed);
        let permit = Self(services.clone());
        if taken >= services.cache.view().config.max_connections as u64 {
            Err("max.connections")
        } else if taken >= room(open_files, &services.cache.view()) as u64 {
            Err("the clients' share of the limit on open files")
        } else {
            Ok(permit)
        }
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.0.metrics.connections.fetch_sub(1, Ordering::Relaxed);
    }
}

/// `logins` is this listener's share of the room for clients.
pub async fn serve(
    services: Arc<Services>,
    listener: Listener,
    socket: TcpListener,
    open_files: OpenFiles,
    logins: usize,
) {
    let pending_logins = Arc::new(PendingLogins::within(logins));
    loop {
        let tcp = accept(&socket).await;
        let Ok(address) = tcp.peer_addr() else { continue };
        let permit = match ConnectionPermit::take(&services, open_files) {
            Ok(permit) => permit,
            Err(limit) => {
                let refused = services.metrics.connections_refused.fetch_add(1, Ordering::Relaxed);
                if refused.saturating_add(1).is_power_of_two() {
                    tracing::warn!(%address, "refusing connections: {limit} is reached");
                }
                continue;
            }
        };
        let (listener, pending_logins) = (listener.clone(), pending_logins.clone());
        tokio::spawn(async move {
            let services = &permit.0;
            let admission = listener.admit(
                tcp,
                &pending_logins,
                || services.cache.view().metadata.clone(),
                |version, request| api::api_versions(&services.cache.view(), version, request),
            );
            match admission.await {
                Ok((stream, principal)) => {
                    crate::kafka::serve(services.clone(), stream.into(), listener.name, address, principal).await;
                }
                // Load balancers' health checks connect and close.
                Err(cause) if matches!(cause.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
                }
                Err(cause) => services.metrics.note_failed_login(&listener.name, address, &cause),
            }
        });
    }
}
