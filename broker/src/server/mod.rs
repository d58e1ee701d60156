//! The Kafka listeners.

mod connection;
mod queue;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use paceline_protocol::metadata::Metadata;
use tokio::net::TcpListener;

use crate::api;
use crate::broker::Broker;
use crate::log_limit::LogLimit;
use crate::net::{self, MemoryPool};
use crate::security::{Direction, Listener, Meter, PendingLogins, Principal, Rights};
use connection::Connection;

/// What is known of the far end of a connection.
pub struct Client {
    /// The name of the listener that it came through.
    pub listener: Arc<str>,
    pub address: SocketAddr,
    pub pool: MemoryPool,
    /// None on a listener where everyone may do everything.
    user: Option<(Arc<Meter>, Principal)>,
}

impl Client {
    /// None if it may do everything.
    pub fn rights(&self, metadata: &Arc<Metadata>) -> Option<Rights> {
        self.user.as_ref().map(|(_, principal)| principal.rights(metadata.clone()))
    }

    /// Whether the password that it logged in with has been changed or removed.
    fn is_revoked(&self, metadata: &Metadata) -> bool {
        self.user.as_ref().is_some_and(|(_, principal)| principal.is_revoked(metadata))
    }

    /// Counts `bytes` against its user's quota, and says how long it must now wait.
    pub fn charge(&self, metadata: &Metadata, direction: Direction, bytes: usize) -> Duration {
        let Some((meter, principal)) = &self.user else { return Duration::ZERO };
        let quotas = metadata.users.get(&principal.name).map(|user| user.quotas).unwrap_or_default();
        meter.charge(quotas, direction, bytes, Instant::now())
    }
}

/// How many client connections the limit on open files has room for.
pub fn room_for_clients(broker: &Broker) -> usize {
    let view = broker.view();
    broker.open_files.for_clients(view.metadata.brokers.len(), view.config.num_replica_fetchers)
}

/// Counts a connection until it is dropped.
struct ConnectionPermit(Arc<Broker>);

impl ConnectionPermit {
    /// The error names the limit that is reached.
    fn take(broker: &Arc<Broker>) -> Result<Self, &'static str> {
        let taken = broker.metrics.connections.fetch_add(1, Ordering::Relaxed);
        let permit = Self(broker.clone());
        if taken >= broker.view().config.max_connections as u64 {
            Err("max.connections")
        } else if taken >= room_for_clients(broker) as u64 {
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

pub async fn serve(broker: Arc<Broker>, listener: Listener, socket: TcpListener, pool: MemoryPool) {
    broker.metrics.request_memory.get_or_init(|| pool.clone());
    let pending_logins =
        Arc::new(PendingLogins::within(room_for_clients(&broker) / broker.options.listeners.len().max(1)));
    loop {
        let tcp = net::accept(&socket).await;
        let Ok(address) = tcp.peer_addr() else { continue };
        let permit = match ConnectionPermit::take(&broker) {
            Ok(permit) => permit,
            Err(limit) => {
                let refused = broker.metrics.connections_refused.fetch_add(1, Ordering::Relaxed);
                if refused.saturating_add(1).is_power_of_two() {
                    tracing::warn!(%address, "refusing connections: {limit} is reached");
                }
                continue;
            }
        };
        let (listener, pending_logins, pool) = (listener.clone(), pending_logins.clone(), pool.clone());
        tokio::spawn(async move {
            let broker = &permit.0;
            let admission =
                listener.admit(tcp, &pending_logins, || broker.view().metadata.clone(), api::served_versions);
            match admission.await {
                Ok((stream, principal)) => {
                    let user = principal.map(|principal| (broker.meters.of(&principal.name), principal));
                    let client = Arc::new(Client { listener: listener.name, address, pool, user });
                    Connection::new(broker.clone(), client, stream).run().await;
                }
                Err(cause) => note_failed_login(broker, &listener, address, &cause),
            }
        });
    }
}

fn note_failed_login(broker: &Broker, listener: &Listener, address: SocketAddr, cause: &io::Error) {
    static LINES: LogLimit = LogLimit::new();
    // Load balancers' health checks connect and close.
    if matches!(cause.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) {
        return;
    }
    broker.metrics.failed_logins.fetch_add(1, Ordering::Relaxed);
    if let Some(unlogged) = LINES.admit() {
        tracing::info!(%address, listener = &*listener.name, %cause, unlogged, "a client failed to log in");
    }
}
