//! Chooses which operator replica runs a cluster's controller, and which is its standby.
//!
//! The Lease only has to be quick: the store's conditional write is what fences a deposed operator. Every write here
//! is conditional too, and expiry is measured on the reader's own clock, from the last change that it saw.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use paceline_resources::names::OPERATOR_NAMESPACE_ANNOTATION;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::kubernetes::{ApiError, call_within, write_latency, write_patiently};

/// A Lease lasts for this many renewals, each with the time that a write now takes.
const RENEWALS: u32 = 4;
/// Whatever a Lease says, it is not waited for longer.
const LONGEST_LEASE: Duration = Duration::from_secs(180);
const POLL_EVERY: Duration = Duration::from_millis(400);
const READ_DEADLINE: Duration = Duration::from_secs(2);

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
    /// What the holder tells the CLI, or the controller.
    annotations: watch::Sender<BTreeMap<String, String>>,
    renew_every: Duration,
    held_until: Mutex<Option<Instant>>,
    is_readable: AtomicBool,
    /// When the last write landed.
    written: Mutex<Option<Instant>>,
    /// An offer waits for a write to carry it, and lasts from when that has landed.
    is_to_offer: AtomicBool,
    offered: Mutex<Option<Instant>>,
}

pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// How long a reader has seen a Lease unchanged.
#[derive(Default)]
pub struct Expiry(Option<(Option<String>, Instant)>);

impl Expiry {
    /// The holder may not have been able to renew either, so its time starts again once the Lease can be read.
    pub fn restart(&mut self) {
        self.0 = None;
    }

    /// Whether it has been renewed since the last call, and whether it has expired.
    pub fn observe(&mut self, seen: Option<&Lease>) -> (bool, bool) {
        let version = seen.and_then(Lease::resource_version);
        let seconds = seen.and_then(|seen| seen.spec.as_ref()?.lease_duration_seconds).unwrap_or_default();
        let is_renewed = self.0.take_if(|(known, _)| *known != version).is_some();
        let unchanged = self.0.get_or_insert((version, Instant::now())).1.elapsed();
        (is_renewed, unchanged >= Duration::from_secs(seconds.unsigned_abs().into()).min(LONGEST_LEASE))
    }
}

/// The namespace and the Deployment of an operator's pod.
fn install<'a>(annotations: &'a BTreeMap<String, String>, pod: &'a str) -> Option<(&'a String, &'a str)> {
    Some((annotations.get(OPERATOR_NAMESPACE_ANNOTATION)?, pod.rsplitn(3, '-').nth(2)?))
}

impl Election {
    pub fn new(api: Api<Lease>, metadata: ObjectMeta, identity: &str, renew_every: Duration) -> Self {
        let (annotations, held_until, is_readable, written, is_to_offer, offered) = Default::default();
        Self {
            api,
            metadata,
            identity: identity.to_owned(),
            annotations,
            renew_every,
            held_until,
            is_readable,
            written,
            is_to_offer,
            offered,
        }
    }

    /// A holder writes a change at once.
    pub fn annotate(&self, key: &str, value: String) {
        self.annotations.send_if_modified(|all| all.insert(key.to_owned(), value.clone()) != Some(value));
    }

    /// Whether no other replica can have seen the Lease expire.
    pub fn is_held(&self) -> bool {
        self.held_until.lock().is_some_and(|until| Instant::now() < until)
    }

    /// Whether the API server answered the last read.
    pub fn is_readable(&self) -> bool {
        self.is_readable.load(Ordering::Relaxed)
    }

    /// Whether renewals land on time.
    pub fn is_writable(&self) -> bool {
        self.written.lock().is_some_and(|at| at.elapsed() < self.renew_every + write_latency() + POLL_EVERY)
    }

    /// Lets another replica take over, if there is one.
    pub fn offer(&self) {
        self.is_to_offer.store(true, Ordering::Relaxed);
    }

    fn offered_within(&self, time: Duration) -> bool {
        self.offered.lock().is_some_and(|offered| offered.elapsed() < time)
    }

    pub async fn read(&self) -> Result<Option<Lease>, ApiError> {
        let name = self.metadata.name.as_deref().unwrap_or_default();
        let read = call_within(READ_DEADLINE + write_latency(), self.api.get_opt(name)).await;
        self.is_readable.store(read.is_ok(), Ordering::Relaxed);
        read
    }

    /// Writes the Lease as ours, on condition that it still is as `seen`.
    async fn claim(&self, seen: Option<&Lease>) -> Result<Lease, ApiError> {
        let mut lease = Lease { metadata: self.metadata.clone(), spec: seen.and_then(|seen| seen.spec.clone()) };
        lease.metadata.resource_version = seen.and_then(Lease::resource_version);
        lease.annotations_mut().extend(self.annotations.borrow().clone());
        let is_to_offer = self.is_to_offer.load(Ordering::Relaxed);
        if is_to_offer || self.offered_within(OFFER_LASTS) {
            lease.annotations_mut().insert(OFFER_ANNOTATION.into(), "true".into());
        }
        let now = Some(MicroTime(Timestamp::now()));
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.wrapping_add(1)));
        }
        let seconds = (self.renew_every + write_latency()).as_secs() * u64::from(RENEWALS);
        spec.lease_duration_seconds = seconds.try_into().ok();
        spec.renew_time = now;
        let (started, parameters, name) = (Instant::now(), PostParams::default(), lease.name_any());
        let written = match seen {
            Some(_) => write_patiently(|| self.api.replace(&name, &parameters, &lease)).await?,
            None => write_patiently(|| self.api.create(&parameters, &lease)).await?,
        };
        *self.held_until.lock() = Some(started + Duration::from_secs(seconds).min(LONGEST_LEASE));
        *self.written.lock() = Some(Instant::now());
        if is_to_offer {
            self.is_to_offer.store(false, Ordering::Relaxed);
            *self.offered.lock() = Some(Instant::now());
        }
        Ok(written)
    }

    /// Waits until this replica holds the Lease. `warn` is told of each renewal by a replica of another install.
    pub async fn win(&self, mut warn: impl FnMut(String)) -> Lease {
        let (mut expiry, annotations) = (Expiry::default(), self.annotations.borrow().clone());
        loop {
            match self.read().await {
                Err(_) => expiry.restart(),
                Ok(seen) => {
                    let (is_renewed, expired) = expiry.observe(seen.as_ref());
                    let theirs = seen.as_ref().and_then(|seen| install(seen.annotations(), holder(seen)?));
                    if let Some(((namespace, name), own)) = theirs.zip(install(&annotations, &self.identity))
                        && is_renewed
                        && (namespace, name) != own
                    {
                        let (own_namespace, own_name) = own;
                        warn(format!(
                            "operators {namespace}/{name} and {own_namespace}/{own_name} both watch this namespace, \
                             and either may run this cluster; take the namespace from one of them"
                        ));
                    }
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
    /// An API server that is down ends nothing.
    pub async fn hold(&self, lease: Lease) -> String {
        let mut known = Some(lease);
        let (mut pause, mut annotations) = (Duration::ZERO, self.annotations.subscribe());
        loop {
            let _ = timeout(pause, annotations.changed()).await;
            if let Ok(renewed) = self.claim(known.as_ref()).await {
                (known, pause) = (Some(renewed), self.renew_every);
                continue;
            }
            pause = POLL_EVERY;
            if let Ok(seen) = self.read().await {
                if let Some(other) = seen.as_ref().and_then(holder).filter(|holder| *holder != self.identity) {
                    *self.held_until.lock() = None;
                    self.is_to_offer.store(false, Ordering::Relaxed);
                    return other.to_owned();
                }
                known = seen;
            }
        }
    }

    /// Gives the Lease up, so that the standby need not wait for it to expire.
    pub async fn release(&self) {
        if self.held_until.lock().take().is_none() {
            return;
        }
        // A renewal that was cut off may still land between the read and the write.
        for _ in 0..2 {
            let Ok(Some(mut lease)) = self.read().await else { return };
            if holder(&lease) != Some(&self.identity) {
                return;
            }
            lease.spec.get_or_insert_default().holder_identity = None;
            let _ = call_within(
                READ_DEADLINE + write_latency(),
                self.api.replace(&lease.name_any(), &PostParams::default(), &lease),
            )
            .await;
        }
    }
}
