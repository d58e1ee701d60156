//! A connected client, and its user's rights and quota.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use paceline_protocol::metadata::Metadata;
use tokio::time::Instant;

use super::security::{Direction, Meter, Principal, Rights};
use crate::platform::net::MemoryPool;

/// What is known of the far end of a connection.
pub struct Client {
    /// The name of the listener that it came through.
    pub listener: Arc<str>,
    pub address: SocketAddr,
    pub pool: MemoryPool,
    /// None on a listener where everyone may do everything.
    pub(super) user: Option<(Arc<Meter>, Principal)>,
}

impl Client {
    /// None if it may do everything.
    pub fn rights(&self, metadata: &Arc<Metadata>) -> Option<Rights> {
        self.user.as_ref().map(|(_, principal)| principal.rights(metadata.clone()))
    }

    /// Whether the password that it logged in with has been changed or removed.
    pub(super) fn is_revoked(&self, metadata: &Metadata) -> bool {
        self.user.as_ref().is_some_and(|(_, principal)| principal.is_revoked(metadata))
    }

    /// Counts `bytes` against its user's quota, and says how long it must now wait.
    pub fn charge(&self, metadata: &Metadata, direction: Direction, bytes: usize) -> Duration {
        let Some((meter, principal)) = &self.user else { return Duration::ZERO };
        let quotas = metadata.users.get(&principal.name).map(|user| user.quotas).unwrap_or_default();
        meter.charge(quotas, direction, bytes, Instant::now().into_std())
    }
}
