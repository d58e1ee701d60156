//! An object store that delays, fails, and lands writes after it has reported them as failed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use paceline_broker::{Bucket, BucketCall};
use paceline_protocol::encoding::kinds::CATALOG_ENTRY;
use paceline_remote::{Catalog, keys};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::env::Node;
use super::executor::Spawner;

/// The prefixes of a first cluster, and of the one that is restored from it.
pub const FIRST: &str = "s3://bucket/first";
pub const SECOND: &str = "s3://bucket/second";

pub type SharedObjects = Arc<Mutex<Objects>>;

#[derive(Clone)]
pub struct Objects {
    /// By URL and key.
    pub all: BTreeMap<(String, String), Bytes>,
    /// The only prefix that may be changed, and the sum of its entries.
    pub own: &'static str,
    pub catalog: Catalog,
    pub is_down: bool,
    /// Of a hundred calls, how many fail or are held up.
    pub faults: u32,
    /// What no broker should have done.
    pub violation: Option<String>,
    pub late_writes: u64,
    pub deletions: u64,
    pub reads: u64,
    rng: Rng,
}

impl Objects {
    pub fn new(rng: Rng) -> Self {
        let (all, catalog, violation) = Default::default();
        Objects {
            all,
            own: FIRST,
            catalog,
            is_down: false,
            faults: 0,
            violation,
            late_writes: 0,
            deletions: 0,
            reads: 0,
            rng,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Bytes> {
        self.all.get(&(self.own.to_owned(), key.to_owned()))
    }

    fn change(&mut self, url: &str, key: String, content: Option<Bytes>) {
        if url != self.own {
            self.violation = Some(format!("{key} was changed under {url}"));
        }
        let Some(content) = content else { return drop(self.all.remove(&(url.to_owned(), key))) };
        if key == keys::entry(self.catalog.sequence + 1)
            && !CATALOG_ENTRY.unseal(&content).is_ok_and(|entry| self.catalog.apply(&entry))
        {
            self.violation = Some(format!("{key} does not follow the entry before"));
        }
        self.all.insert((url.to_owned(), key), content);
    }
}

pub struct Simulated {
    pub objects: SharedObjects,
    pub url: String,
    pub spawner: Spawner,
}

impl Simulated {
    /// The effect belongs to no broker, and so may outlive the one that asked.
    fn call<T: Send + 'static>(&self, effect: impl FnOnce(&mut Objects, &str) -> T + Send + 'static) -> BucketCall<T> {
        let (shared, url, (sender, answer)) = (self.objects.clone(), self.url.clone(), oneshot::channel());
        let mut objects = self.objects.lock();
        let (is_down, faults, rng) = (objects.is_down, objects.faults, &mut objects.rng);
        let (mut before, mut after, mut has_effect, mut fails) = (rng.u64(..15), rng.u64(..15), !is_down, is_down);
        if rng.u32(..100) < faults {
            match rng.u32(..5) {
                0 => (has_effect, fails) = (false, true),
                1 => fails = true,
                2 => (before, fails) = (rng.u64(..5000), true),
                3 => before = rng.u64(..3000),
                _ => after = rng.u64(..3000),
            }
        }
        objects.late_writes += u64::from(has_effect && fails);
        let land = async move {
            sleep(Duration::from_millis(before)).await;
            let _ = has_effect.then(|| sender.send(effect(&mut shared.lock(), &url)));
        };
        self.spawner.spawn(Node::Clients, Box::pin(land));
        Box::pin(async move {
            let outcome = if fails { None } else { answer.await.ok() };
            sleep(Duration::from_millis(after)).await;
            outcome.ok_or_else(|| "the store has failed".to_owned())
        })
    }
}

impl Bucket for Simulated {
    fn put(&self, key: String, parts: Vec<Bytes>) -> BucketCall<()> {
        self.call(move |objects, url| objects.change(url, key, Some(parts.concat().into())))
    }

    fn create(&self, key: String, content: Bytes) -> BucketCall<bool> {
        self.call(move |objects, url| {
            let is_free = !objects.all.contains_key(&(url.to_owned(), key.clone()));
            if is_free {
                objects.change(url, key, Some(content));
            }
            // A client that has retried finds its own object.
            is_free && objects.rng.u32(..200) >= objects.faults
        })
    }

    fn get(&self, key: String, parts: Vec<Range<u64>>) -> BucketCall<Option<Vec<Bytes>>> {
        self.call(move |objects, url| {
            objects.reads += parts.len() as u64;
            let whole = objects.all.get(&(url.to_owned(), key))?;
            let cut = parts.iter().map(|part| whole.slice(part.start as usize..part.end as usize));
            Some(if parts.is_empty() { vec![whole.clone()] } else { cut.collect() })
        })
    }

    fn list(&self, folder: String, after: Option<String>) -> BucketCall<Vec<String>> {
        self.call(move |objects, url| {
            let within = objects.all.keys().filter(|(of, key)| of == url && key.starts_with(&format!("{folder}/")));
            within.map(|(_, key)| key.clone()).filter(|key| Some(key) > after.as_ref()).collect()
        })
    }

    fn delete(&self, keys: Vec<String>) -> BucketCall<()> {
        self.call(move |objects, url| {
            objects.deletions += keys.len() as u64;
            keys.into_iter().for_each(|key| objects.change(url, key, None))
        })
    }
}
