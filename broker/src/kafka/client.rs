//! A connected client, and its user's rights and quota.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use paceline_protocol::dynamic::{Asker, QuotaKey};
use paceline_protocol::metadata::Metadata;
use paceline_wire::ApiKey;
use tokio::time::Instant;

use super::security::{Meters, Principal, Rights};
use crate::metrics::Metrics;
use crate::platform::log_limit::LogLimit;
use crate::platform::net::MemoryPool;
use crate::traffic::Counters;

/// The user of a listener without authentication, as Kafka's quotas name it.
static ANONYMOUS: LazyLock<Arc<str>> = LazyLock::new(|| "ANONYMOUS".into());

/// What is known of the far end of a connection.
pub struct Client {
    /// The name of the listener that it came through.
    pub listener: Arc<str>,
    pub address: SocketAddr,
    pub pool: MemoryPool,
    pub counters: Arc<Counters>,
    /// None on a listener where everyone may do everything.
    pub(super) user: Option<(Arc<Asker>, Principal)>,
}

impl Client {
    /// None if it may do everything.
    pub fn rights(&self, metadata: &Arc<Metadata>) -> Option<Rights> {
        self.user.as_ref().map(|(asker, principal)| principal.rights(asker, metadata.clone()))
    }

    pub(super) fn user_name(&self) -> &Arc<str> {
        self.user.as_ref().map_or(&*ANONYMOUS, |(_, principal)| &principal.name)
    }

    /// Counts and logs the request that `rights` were used for, if they fell short.
    pub fn report_denial(&self, rights: Option<&Rights>, api: ApiKey, metrics: &Metrics) {
        static LINES: LogLimit = LogLimit::new();
        let Some((rights, (operation, resource, name))) = rights.and_then(|it| Some((it, it.first_denial()?))) else {
            return;
        };
        metrics.denied_requests.fetch_add(1, Relaxed);
        if let Some(unlogged) = LINES.admit() {
            let (user, address, api) = (&**self.user_name(), self.address, api.name());
            let rule = rights.tenant_rule(*operation, *resource, name);
            tracing::info!(user, %address, api, ?operation, ?resource, name, rule = rule.as_deref(), unlogged, "a request was denied");
        }
    }

    /// None unless it has logged in with a token.
    pub fn token_holder(&self) -> Option<&Principal> {
        self.user.as_ref().map(|(_, principal)| principal).filter(|principal| principal.subject().is_some())
    }

    pub(super) fn has_expired(&self, now: Instant) -> bool {
        self.user.as_ref().is_some_and(|(_, principal)| principal.has_expired(now))
    }

    /// Whether what it logged in with would no longer be accepted.
    pub(super) fn is_revoked(&self, metadata: &Metadata) -> bool {
        self.user.as_ref().is_some_and(|(_, principal)| principal.is_revoked(metadata))
    }

    /// Counts `bytes` against its quota, and says how long it must now wait.
    pub fn charge(&self, meters: &Meters, metadata: &Metadata, id: &Arc<str>, key: QuotaKey, bytes: usize) -> Duration {
        if self.user.is_none() && metadata.dynamic.quotas.is_empty() {
            return Duration::ZERO;
        }
        let user = self.user_name();
        let charge = |rate| meters.charge((user, id), key, rate, bytes, Instant::now().into_std());
        metadata.rate(user, id, key).map_or(Duration::ZERO, charge)
    }
}
