//! Chooses which operator replica runs a cluster's controller.
//!
//! The Lease only has to be quick: the store's conditional write is what fences a deposed operator. Every write here
//! is conditional too, and expiry is measured on the reader's own clock, from the last change that it saw.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use paceline_resources::names::OPERATOR_NAMESPACE_ANNOTATION;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::kubernetes::{ApiError, call_within};

const DURATION_SECONDS: i32 = 4;
const DURATION: Duration = Duration::from_secs(DURATION_SECONDS as u64);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const POLL_EVERY: Duration = Duration::from_millis(400);
const CALL_DEADLINE: Duration = Duration::from_secs(2);

/// Set by a holder that cannot reach most brokers, and would let another replica try.
const OFFER_ANNOTATION: &str = "paceline.dev/offered";
const OFFER_LASTS: Duration = Duration::from_secs(3);
/// Whoever made an offer takes none for this long, or a real outage would pass the Lease back and forth.
const OFFER_PAUSE: Duration = Duration::from_secs(60);

/// This replica's part in the election for one cluster.
pub struct Election {
    api: Api<Lease>,
    metadata: ObjectMeta,
    identity: String,
    /// What the holder tells the CLI.
    annotations: BTreeMap<String, String>,
    renewed: Mutex<Option<Instant>>,
    offered: Mutex<Option<Instant>>,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// The namespace and the Deployment of an operator's pod.
fn install<'a>(annotations: &'a BTreeMap<String, String>, pod: &'a str) -> Option<(&'a String, &'a str)> {
    Some((annotations.get(OPERATOR_NAMESPACE_ANNOTATION)?, pod.rsplitn(3, '-').nth(2)?))
}

impl Election {
    pub fn new(api: Api<Lease>, metadata: ObjectMeta, identity: &str, annotations: BTreeMap<String, String>) -> Self {
        let (renewed, offered) = Default::default();
        Self { api, metadata, identity: identity.to_owned(), annotations, renewed, offered }
    }

    /// Whether no other replica can have seen the Lease expire.
    pub fn is_held(&self) -> bool {
        self.renewed.lock().is_some_and(|renewed| renewed.elapsed() < DURATION)
    }

    /// Lets another replica take over, if there is one.
    pub fn offer(&self) {
        *self.offered.lock() = Some(Instant::now());
    }

    fn offered_within(&self, time: Duration) -> bool {
        self.offered.lock().is_some_and(|offered| offered.elapsed() < time)
    }

    async fn read(&self) -> Result<Option<Lease>, ApiError> {
        call_within(CALL_DEADLINE, self.api.get_opt(self.metadata.name.as_deref().unwrap_or_default())).await
    }

    /// Writes the Lease as ours, on condition that it still is as `seen`.
    async fn claim(&self, seen: Option<&Lease>) -> Result<Lease, ApiError> {
        let mut lease = Lease { metadata: self.metadata.clone(), spec: seen.and_then(|seen| seen.spec.clone()) };
        lease.metadata.resource_version = seen.and_then(Lease::resource_version);
        lease.annotations_mut().extend(self.annotations.clone());
        if self.offered_within(OFFER_LASTS) {
            lease.annotations_mut().insert(OFFER_ANNOTATION.into(), "true".into());
        }
        let now = Some(MicroTime(Timestamp::now()));
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.wrapping_add(1)));
        }
        spec.lease_duration_seconds = Some(DURATION_SECONDS);
        spec.renew_time = now;
        let (started, parameters) = (Instant::now(), PostParams::default());
        let written = match seen {
            Some(_) => call_within(CALL_DEADLINE, self.api.replace(&lease.name_any(), &parameters, &lease)).await?,
            None => call_within(CALL_DEADLINE, self.api.create(&parameters, &lease)).await?,
        };
        *self.renewed.lock() = Some(started);
        Ok(written)
    }

    /// Waits until this replica holds the Lease. `warn` is told of each renewal by a replica of another install.
    pub async fn win(&self, mut warn: impl FnMut(String)) -> Lease {
        let mut unchanged_since: Option<(Option<String>, Instant)> = None;
        loop {
            match self.read().await {
                // The holder may not have been able to renew either, so its time starts again once we can read.
                Err(_) => unchanged_since = None,
                Ok(seen) => {
                    let version = seen.as_ref().and_then(Lease::resource_version);
                    let is_renewed = unchanged_since.take_if(|(known, _)| *known != version).is_some();
                    let theirs = seen.as_ref().and_then(|seen| install(seen.annotations(), holder(seen)?));
                    if let Some(((namespace, name), own)) = theirs.zip(install(&self.annotations, &self.identity))
                        && is_renewed
                        && (namespace, name) != own
                    {
                        let (own_namespace, own_name) = own;
                        warn(format!(
                            "operators {namespace}/{name} and {own_namespace}/{own_name} both watch this namespace, \
                             and either may run this cluster; take the namespace from one of them"
                        ));
                    }
                    let expired = unchanged_since.get_or_insert((version, Instant::now())).1.elapsed() >= DURATION;
                    let free = seen.as_ref().and_then(holder).is_none_or(|holder| holder == self.identity);
                    let offered = seen.as_ref().is_some_and(|seen| seen.annotations().contains_key(OFFER_ANNOTATION));
                    if free || expired || (offered && !self.offered_within(OFFER_PAUSE)) {
                        match self.claim(seen.as_ref()).await {
                            Ok(lease) => return lease,
                            Err(error) if error.is_lasting() => tracing::warn!("cannot take the Lease: {error}"),
                            Err(_) => {}
                        }
                    }
                }
            }
            sleep(POLL_EVERY).await;
        }
    }

    /// Renews the Lease until another replica is seen to hold it, and returns that one's name.
    ///
    /// An API server that is down ends nothing: nobody else can take over then, and the brokers keep their sessions.
    pub async fn hold(&self, lease: Lease) -> String {
        let mut known = Some(lease);
        let mut pause = RENEW_EVERY;
        loop {
            sleep(pause).await;
            if let Ok(renewed) = self.claim(known.as_ref()).await {
                (known, pause) = (Some(renewed), RENEW_EVERY);
                continue;
            }
            pause = POLL_EVERY;
            if let Ok(seen) = self.read().await {
                if let Some(other) = seen.as_ref().and_then(holder).filter(|holder| *holder != self.identity) {
                    *self.renewed.lock() = None;
                    return other.to_owned();
                }
                known = seen;
            }
        }
    }

    /// Gives the Lease up, so that the standby need not wait for it to expire.
    pub async fn release(&self) {
        if self.renewed.lock().take().is_none() {
            return;
        }
        // A renewal that was cut off may still land between the read and the write.
        for _ in 0..2 {
            let Ok(Some(mut lease)) = self.read().await else { return };
            if holder(&lease) != Some(&self.identity) {
                return;
            }
            lease.spec.get_or_insert_default().holder_identity = None;
            let _ =
                call_within(CALL_DEADLINE, self.api.replace(&lease.name_any(), &PostParams::default(), &lease)).await;
        }
    }
}
