//! How the operator reads from and writes to the API server.
//!
//! Reads come from [`Cache`]s that watches keep current. Every call has a deadline, and nothing is written unless
//! it would change something.

mod cache;
mod caches;
mod children;
mod events;
mod parsed;
mod restores;
mod secrets;
mod status;
mod watches;

use std::fmt::Debug;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use cache::Cache;
pub use caches::{Caches, Scope};
pub use children::{Children, digest};
pub use events::Events;
pub use parsed::{Parsed, Unreadable};
pub use secrets::{SecretData, Secrets};
pub use status::{Progress, StatusWriter, stamp};

/// The field manager of everything that the operator applies.
pub const MANAGER: &str = "paceline";

/// The type of the Secrets that hold a controller's state. They are not watched.
pub const STATE_SECRET_TYPE: &str = "paceline.dev/state";

const CALL_DEADLINE: Duration = Duration::from_secs(5);
const FIRST_REPEAT: Duration = Duration::from_secs(2);
/// Kubernetes itself gives a write up after 34 s.
const LONGEST_WRITE: Duration = Duration::from_secs(35);

/// A process has one API server, whichever of its clusters asks.
static WRITE_MILLIS: AtomicU64 = AtomicU64::new(0);

/// Any Kubernetes type that the operator handles.
pub trait Object:
    kube::Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Object for K where
    K: kube::Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

/// An [`Object`] that lives in a namespace.
pub trait Namespaced: Object + kube::Resource<Scope = kube::core::NamespaceResourceScope> {}

impl<K: Object + kube::Resource<Scope = kube::core::NamespaceResourceScope>> Namespaced for K {}

/// A failed call. Unless the server refused it, a write may still take effect.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("the API server did not answer: {0}")]
    Unanswered(String),
}

impl ApiError {
    pub fn has_code(&self, wanted: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == wanted)
    }

    /// Whether the same call would be refused again until someone changes something.
    pub fn is_lasting(&self) -> bool {
        match self {
            // Server-side apply reports an unknown or mistyped field as an internal error.
            Self::Refused { code: 500, message } => message.contains("failed to create typed patch object"),
            Self::Refused { code, .. } => matches!(code, 400 | 403 | 422),
            Self::Unanswered(_) => false,
        }
    }
}

/// Makes a call, with the usual deadline, which grows while writes are slow.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    call_within(CALL_DEADLINE + write_latency() * 2, request).await
}

/// How long the last answered [`write_patiently`] took.
pub fn write_latency() -> Duration {
    Duration::from_millis(WRITE_MILLIS.load(Ordering::Relaxed))
}

/// Makes a conditional write, and makes it again every few seconds without giving up the earlier attempts. So neither
/// a slow admission webhook nor a dead connection stops it. It may be refused because one of its own attempts has landed.
pub async fn write_patiently<T, F: Future<Output = kube::Result<T>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T, ApiError> {
    let (mut attempts, began) = (FuturesUnordered::new(), tokio::time::Instant::now());
    let mut pause = FIRST_REPEAT.max(write_latency() * 3 / 2);
    while began.elapsed() < LONGEST_WRITE {
        attempts.push(call_within(LONGEST_WRITE, attempt()));
        if let Ok(Some(answer)) = tokio::time::timeout(pause, attempts.next()).await {
            if !matches!(answer, Err(ApiError::Unanswered(_))) {
                WRITE_MILLIS.store(began.elapsed().as_millis() as u64, Ordering::Relaxed);
            }
            return answer;
        }
        pause = pause.max(FIRST_REPEAT * 2);
    }
    Err(ApiError::Unanswered(format!("no reply within {LONGEST_WRITE:?}")))
}

pub async fn call_within<T>(deadline: Duration, request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    match tokio::time::timeout(deadline, request).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(kube::Error::Api(status))) => Err(ApiError::Refused { code: status.code, message: status.message }),
        Ok(Err(error)) => Err(ApiError::Unanswered(error.to_string())),
        Err(_) => Err(ApiError::Unanswered(format!("no reply within {deadline:?}"))),
    }
}

/// A resource's UID, which tells it from an earlier one of the same name.
pub fn uid(object: &impl kube::Resource) -> &str {
    object.meta().uid.as_deref().unwrap_or_default()
}

/// How long before `now` a resource was created.
pub fn age(object: &impl kube::Resource, now: Timestamp) -> Duration {
    let created = object.meta().creation_timestamp.as_ref().map_or(now, |time| time.0);
    now.duration_since(created).try_into().unwrap_or_default()
}
