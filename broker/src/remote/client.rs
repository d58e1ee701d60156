//! Calls to a bucket, each with a deadline, and counted.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use crate::metrics::Metrics;
use crate::platform::{Bucket, BucketCall};

const DEADLINE: Duration = Duration::from_secs(20);
/// For calls that may move a whole object, or list a large folder.
const LONG_DEADLINE: Duration = Duration::from_secs(120);
const DELETED_AT_ONCE: usize = 1000;

#[derive(Clone)]
pub struct Client {
    pub bucket: Arc<dyn Bucket>,
    pub metrics: Arc<Metrics>,
}

impl Client {
    async fn call<T>(&self, action: &str, key: &str, deadline: Duration, call: BucketCall<T>) -> Result<T, String> {
        let counters = &self.metrics.object_store;
        counters.requests.fetch_add(1, Relaxed);
        let outcome = timeout(deadline, call).await.unwrap_or_else(|_| Err(format!("no answer in {deadline:?}")));
        outcome.map_err(|cause| {
            counters.failures.fetch_add(1, Relaxed);
            format!("cannot {action} {key}: {cause}")
        })
    }

    pub async fn put(&self, key: &str, parts: Vec<Bytes>) -> Result<(), String> {
        let bytes = parts.iter().map(|part| part.len() as u64).sum();
        self.call("write", key, LONG_DEADLINE, self.bucket.put(key.to_owned(), parts)).await?;
        self.metrics.object_store.uploaded_bytes.fetch_add(bytes, Relaxed);
        Ok(())
    }

    pub async fn create(&self, key: &str, content: Bytes) -> Result<bool, String> {
        self.call("write", key, DEADLINE, self.bucket.create(key.to_owned(), content)).await
    }

    /// See [`Bucket::get`].
    pub async fn get(&self, key: &str, parts: &[Range<u64>]) -> Result<Option<Vec<Bytes>>, String> {
        let deadline = if parts.is_empty() { LONG_DEADLINE } else { DEADLINE };
        let found = self.call("read", key, deadline, self.bucket.get(key.to_owned(), parts.to_vec())).await?;
        let bytes = found.iter().flatten().map(|bytes| bytes.len() as u64).sum();
        self.metrics.object_store.downloaded_bytes.fetch_add(bytes, Relaxed);
        Ok(found)
    }

    pub async fn require(&self, key: &str, parts: &[Range<u64>]) -> Result<Vec<Bytes>, String> {
        self.get(key, parts).await?.ok_or_else(|| format!("object {key} is missing"))
    }

    pub async fn list(&self, folder: &str, after: Option<String>) -> Result<Vec<String>, String> {
        let deadline = if after.is_some() { DEADLINE } else { LONG_DEADLINE };
        self.call("list", folder, deadline, self.bucket.list(folder.to_owned(), after)).await
    }

    pub async fn delete(&self, keys: &[String]) -> Result<(), String> {
        for some in keys.chunks(DELETED_AT_ONCE) {
            self.call("delete", &some[0], LONG_DEADLINE, self.bucket.delete(some.to_vec())).await?;
        }
        Ok(())
    }
}
