//! A connected client, and its user's rights and quota.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use paceline_protocol::dynamic::{Asker, QuotaKey};
use paceline_protocol::metadata::Metadata;
use tokio::time::Instant;

use super::security::{Meters, Principal, Rights};
use crate::platform::net::MemoryPool;

/// The user of a listener without authentication, as Kafka's quotas name it.
static ANONYMOUS: LazyLock<Arc<str>> = LazyLock::new(|| "ANONYMOUS".into());

/// What is known of the far end of a connection.
pub struct Client {
    /// The name of the listener that it came through.
    pub listener: Arc<str>,
    pub address: SocketAddr,
    pub pool: MemoryPool,
    /// None on a listener where everyone may do everything.
    pub(super) user: Option<(Arc<Asker>, Principal)>,
}

impl Client {
    /// None if it may do everything.
    pub fn rights(&self, metadata: &Arc<Metadata>) -> Option<Rights> {
        self.user.as_ref().map(|(asker, principal)| principal.rights(asker, metadata.clone()))
    }

    /// Whether the password that it logged in with has been changed or removed.
    pub(super) fn is_revoked(&self, metadata: &Metadata) -> bool {
        self.user.as_ref().is_some_and(|(_, principal)| principal.is_revoked(metadata))
    }

    /// Counts `bytes` against its quota, and says how long it must now wait.
    pub fn charge(&self, meters: &Meters, metadata: &Metadata, id: &Arc<str>, key: QuotaKey, bytes: usize) -> Duration {
        if self.user.is_none() && metadata.dynamic.quotas.is_empty() {
            return Duration::ZERO;
        }
        let user = self.user.as_ref().map_or(&*ANONYMOUS, |(_, principal)| &principal.name);
        let charge = |rate| meters.charge((user, id), key, rate, bytes, Instant::now().into_std());
        metadata.rate(user, id, key).map_or(Duration::ZERO, charge)
    }
}
