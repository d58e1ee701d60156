//! Local copies of the objects that the operator acts on. A standby keeps them too, so it can take over at once.
//!
//! An object that stops parsing keeps its last readable version here, so nothing takes it for deleted. One that has
//! never parsed is known only by its name and UID, which [`Cache::existing`] includes.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::watches::{WatchId, Watches};
use super::{Object, Parsed, Unreadable, uid};

/// A watch ends after this long, so one that died silently is noticed a few seconds later.
const WATCH_SECONDS: u32 = 20;
const REMEMBERED_DELETIONS: usize = 10_000;

type Key = (String, String);

/// The objects of one kind.
pub struct Cache<K> {
    content: Mutex<Content<K>>,
    changed: watch::Sender<()>,
}

struct Content<K> {
    objects: BTreeMap<Key, Arc<K>>,
    unreadable: BTreeMap<Key, Arc<Unreadable>>,
    deletions: VecDeque<(Instant, Arc<K>)>,
}

fn key(object: &impl ResourceExt) -> Key {
    (object.namespace().unwrap_or_default(), object.name_any())
}

fn version(object: &impl ResourceExt) -> Option<u64> {
    object.meta().resource_version.as_ref()?.parse().ok()
}

fn trimmed<K: Object>(mut object: K) -> K {
    let metadata = object.meta_mut();
    metadata.managed_fields = None;
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    object
}

impl<K: Object> Cache<K> {
    pub(super) fn new() -> Arc<Self> {
        let content = Content { objects: BTreeMap::new(), unreadable: BTreeMap::new(), deletions: VecDeque::new() };
        Arc::new(Cache { content: Mutex::new(content), changed: watch::Sender::new(()) })
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.content.lock().objects.get(&(namespace.to_owned(), name.to_owned())).cloned()
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.content.lock().objects.values().cloned().collect()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        range(&self.content.lock().objects, namespace).map(|(_, object)| object.clone()).collect()
    }

    /// The last state of an object whose deletion a watch reported, and when. One that merely went missing from a
    /// list is not here.
    pub fn seen_deleted(&self, wanted: &str) -> Option<(Instant, Arc<K>)> {
        self.content.lock().deletions.iter().find(|(_, object)| uid(&**object) == wanted).cloned()
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Takes the result of our own write, so that the next pass does not act on the state before it.
    pub fn written(&self, before: Option<&Arc<K>>, object: K) -> Arc<K> {
        let object = Arc::new(trimmed(object));
        let mut content = self.content.lock();
        let key = key(&*object);
        let keep = match content.objects.get(&key) {
            Some(known) => version(&**known) < version(&*object),
            None => before.is_none(),
        };
        if keep {
            content.objects.insert(key, object.clone());
            self.changed.send_replace(());
        }
        object
    }

    /// Objects that exist but do not parse, in all namespaces.
    pub fn unreadable(&self) -> Vec<Arc<Unreadable>> {
        self.content.lock().unreadable.values().cloned().collect()
    }

    pub fn get_unreadable(&self, namespace: &str, name: &str) -> Option<Arc<Unreadable>> {
        self.content.lock().unreadable.get(&(namespace.to_owned(), name.to_owned())).cloned()
    }

    /// The UIDs of all that exists in a namespace, readable or not, by name.
    pub fn existing(&self, namespace: &str) -> BTreeMap<String, String> {
        let content = self.content.lock();
        let readable = range(&content.objects, namespace).map(|(name, object)| (name, uid(&**object)));
        let unreadable = range(&content.unreadable, namespace).map(|(name, object)| (name, object.uid()));
        readable.chain(unreadable).map(|(name, uid)| (name.clone(), uid.to_owned())).collect()
    }

    /// The UIDs of all that exists, readable or not.
    pub fn uids(&self) -> HashSet<String> {
        let content = self.content.lock();
        let readable = content.objects.values().map(|object| uid(&**object));
        readable.chain(content.unreadable.values().map(|object| object.uid())).map(str::to_owned).collect()
    }

    pub(super) async fn follow(
        self: Arc<Self>,
        source: Source<K>,
        watches: Arc<Watches>,
        mut restores: watch::Receiver<()>,
    ) {
        let mut failing = false;
        loop {
            tokio::select! {
                () = self.list_and_watch(&source, &watches, &mut failing) => {}
                Ok(()) = restores.changed() => {}
            }
        }
    }

    /// Returns when the watch cannot be opened. The API server may come back from a backup of etcd, and would then accept
    /// the version that the watch has reached, and send it nothing.
    async fn list_and_watch(&self, source: &Source<K>, watches: &Watches, failing: &mut bool) {
        let mut events = pin!(watcher::watcher(source.api.clone(), source.config.clone().timeout(WATCH_SECONDS)));
        let mut listing = Vec::new();
        let id = source.id();
        while let Some(event) = events.next().await {
            let event = match event {
                Ok(event) => event.modify(|parsed| {
                    if let Parsed::Readable(object) = parsed {
                        (source.slim)(object);
                    }
                }),
                Err(error) => {
                    let place = id.0.as_ref().map(|name| format!(" in namespace {name}")).unwrap_or_default();
                    let failure = format!("cannot watch {}{place}: {}", id.1, explain(&error));
                    if !std::mem::replace(failing, true) {
                        tracing::warn!("{failure}");
                    }
                    watches.note_failure(&id, failure);
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    if matches!(error, watcher::Error::WatchStartFailed(_)) {
                        return;
                    }
                    continue;
                }
            };
            *failing &= matches!(event, Event::Init);
            let mut content = self.content.lock();
            let changed = match event {
                Event::Init => {
                    listing.clear();
                    false
                }
                Event::InitApply(object) => {
                    listing.push(object);
                    false
                }
                Event::InitDone => {
                    content.replace(source.namespace.as_deref(), std::mem::take(&mut listing));
                    watches.note_listed(&id);
                    true
                }
                Event::Apply(object) => content.update(object),
                Event::Delete(object) => {
                    content.delete(object, source.remember_deletions);
                    true
                }
            };
            if changed {
                self.changed.send_replace(());
            }
        }
    }
}

fn explain(error: &watcher::Error) -> String {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status)) => status.message.clone(),
        other => other.to_string(),
    }
}

fn range<'a, V>(map: &'a BTreeMap<Key, V>, namespace: &'a str) -> impl Iterator<Item = (&'a String, &'a V)> {
    let from = map.range((namespace.to_owned(), String::new())..);
    from.take_while(move |(key, _)| key.0 == namespace).map(|(key, value)| (&key.1, value))
}

impl<K: Object> Content<K> {
    /// Takes a fresh list of one namespace, or with None of all.
    fn replace(&mut self, namespace: Option<&str>, listing: Vec<Parsed<K>>) {
        let is_elsewhere = |key: &Key| namespace.is_some_and(|own| own != key.0);
        let unreadable = listing.iter().filter(|object| matches!(object, Parsed::Unreadable(_)));
        let unreadable: BTreeSet<_> = unreadable.map(key).collect();
        self.objects.retain(|key, _| is_elsewhere(key) || unreadable.contains(key));
        self.unreadable.retain(|key, _| is_elsewhere(key) || unreadable.contains(key));
        for object in listing {
            self.update(object);
        }
    }

    /// Returns whether anything has changed.
    fn update(&mut self, object: Parsed<K>) -> bool {
        let key = key(&object);
        let known = self.objects.get(&key);
        match object {
            Parsed::Readable(object) => {
                let object = trimmed(object);
                let is_newer = known.is_none_or(|known| match version(&object) {
                    Some(new) => version(&**known) < Some(new),
                    None => serde_json::json!(**known) != serde_json::json!(object),
                });
                let mended = self.unreadable.remove(&key).is_some();
                if is_newer {
                    self.objects.insert(key, Arc::new(object));
                }
                is_newer || mended
            }
            Parsed::Unreadable(object) => {
                if known.is_some_and(|known| uid(&**known) != object.uid()) {
                    self.objects.remove(&key);
                }
                if self.unreadable.get(&key).is_none_or(|known| known.cause != object.cause) {
                    let (kind, (namespace, name), cause) = (K::kind(&()), &key, &object.cause);
                    tracing::warn!(?cause, "cannot read {kind} {namespace}/{name}");
                }
                self.unreadable.insert(key, object.into());
                true
            }
        }
    }

    fn delete(&mut self, object: Parsed<K>, remember: bool) {
        self.objects.remove(&key(&object));
        self.unreadable.remove(&key(&object));
        // An earlier version cannot stand in here: the last one may have asked for its data to be kept.
        if let (Parsed::Readable(object), true) = (object, remember) {
            self.deletions.push_front((Instant::now(), Arc::new(trimmed(object))));
            self.deletions.truncate(REMEMBERED_DELETIONS);
        }
    }
}

/// One watch.
pub(super) struct Source<K> {
    pub api: Api<Parsed<K>>,
    pub namespace: Option<String>,
    pub config: watcher::Config,
    pub slim: fn(&mut K),
    pub remember_deletions: bool,
}

impl<K: Object> Source<K> {
    pub fn id(&self) -> WatchId {
        (self.namespace.clone(), K::plural(&()).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use k8s_openapi::api::core::v1::Pod;
    use kube::client::Body;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn objects_are_listed_again_after_the_api_server_was_away() {
        let requests = Arc::new(AtomicUsize::new(0));
        let server = tower::service_fn(move |request: http::Request<Body>| {
            let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
            let number = requests.fetch_add(1, Ordering::Relaxed);
            async move {
                let (name, version) = match (number, is_watch) {
                    (0, _) => ("forgotten", "900"),
                    (1, _) => return Err("connection refused"),
                    (_, false) => ("restored", "5"),
                    (_, true) => std::future::pending().await,
                };
                let pod = json!({"metadata": {"namespace": "n", "name": name, "resourceVersion": version}});
                let list = json!({"metadata": {"resourceVersion": version}, "items": [pod]});
                Ok(http::Response::new(Body::from(list.to_string().into_bytes())))
            }
        });
        let (api, config) = (Api::all(kube::Client::new(server, "n")), watcher::Config::default());
        let source = Source::<Pod> { api, namespace: None, config, slim: |_| {}, remember_deletions: false };
        let (cache, (_restored, restores)) = (Cache::new(), watch::channel(()));
        let mut changes = cache.changes();
        tokio::spawn(cache.clone().follow(source, Arc::default(), restores));
        while cache.get("n", "restored").is_none() {
            tokio::time::timeout(Duration::from_secs(20), changes.changed()).await.unwrap().unwrap();
        }
        assert!(cache.get("n", "forgotten").is_none());
    }
}
