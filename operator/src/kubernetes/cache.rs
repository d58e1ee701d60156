//! Local copies of the objects that the operator acts on. A standby keeps them too, so it can take over at once.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Node, NodeStatus, PersistentVolumeClaim, Pod, Secret, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use paceline_resources::names::CLUSTER_LABEL;
use paceline_resources::{BrokerCluster, BrokerUser, Reassignment, Topic};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{Namespaced, Object, uid};

/// A watch ends after this long, so one that died silently is noticed a few seconds later.
const WATCH_SECONDS: u32 = 20;
const REMEMBERED_DELETIONS: usize = 10_000;

/// The namespaces that the operator serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    All,
    Namespaces(Vec<String>),
}

type Key = (String, String);

/// The objects of one kind.
pub struct Cache<K> {
    content: Mutex<Content<K>>,
    changed: watch::Sender<()>,
}

struct Content<K> {
    objects: BTreeMap<Key, Arc<K>>,
    /// Watches that have not yet listed their objects once.
    unlisted: usize,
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
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.content.lock().objects.get(&(namespace.to_owned(), name.to_owned())).cloned()
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.content.lock().objects.values().cloned().collect()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        let content = self.content.lock();
        let from = content.objects.range((namespace.to_owned(), String::new())..);
        from.take_while(|(key, _)| key.0 == namespace).map(|(_, object)| object.clone()).collect()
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

    fn is_listed(&self) -> bool {
        self.content.lock().unlisted == 0
    }

    async fn follow(self: Arc<Self>, source: Source<K>) {
        let mut events = pin!(watcher::watcher(source.api, source.config.timeout(WATCH_SECONDS)));
        let (mut listing, mut listed, mut failing) = (BTreeMap::new(), false, false);
        while let Some(event) = events.next().await {
            let event = match event {
                Ok(event) => event.modify(source.slim),
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!("cannot watch {}: {error}", K::plural(&()));
                    }
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            failing &= matches!(event, Event::Init);
            let mut content = self.content.lock();
            match event {
                Event::Init => listing.clear(),
                Event::InitApply(object) => drop(listing.insert(key(&object), Arc::new(trimmed(object)))),
                Event::InitDone => {
                    content.objects.retain(|key, _| source.namespace.as_ref().is_some_and(|own| *own != key.0));
                    content.objects.append(&mut listing);
                    content.unlisted -= usize::from(!std::mem::replace(&mut listed, true));
                    self.changed.send_replace(());
                }
                Event::Apply(object) => {
                    let object = trimmed(object);
                    let known = content.objects.get(&key(&object));
                    let is_news = |known: &Arc<K>| match version(&object) {
                        Some(new) => version(&**known) < Some(new),
                        None => serde_json::json!(**known) != serde_json::json!(object),
                    };
                    if known.is_none_or(is_news) {
                        content.objects.insert(key(&object), Arc::new(object));
                        self.changed.send_replace(());
                    }
                }
                Event::Delete(object) => {
                    content.objects.remove(&key(&object));
                    if source.remember_deletions {
                        content.deletions.push_front((Instant::now(), Arc::new(trimmed(object))));
                        content.deletions.truncate(REMEMBERED_DELETIONS);
                    }
                    self.changed.send_replace(());
                }
            }
        }
    }
}

struct Source<K> {
    api: Api<K>,
    namespace: Option<String>,
    config: watcher::Config,
    slim: fn(&mut K),
    remember_deletions: bool,
}

struct Builder<'a> {
    client: &'a Client,
    scope: &'a Scope,
    tasks: &'a mut JoinSet<()>,
}

impl Builder<'_> {
    fn start<K: Object>(&mut self, sources: Vec<Source<K>>) -> Arc<Cache<K>> {
        let content = Content { objects: BTreeMap::new(), unlisted: sources.len(), deletions: VecDeque::new() };
        let cache = Arc::new(Cache { content: Mutex::new(content), changed: watch::Sender::new(()) });
        for source in sources {
            self.tasks.spawn(cache.clone().follow(source));
        }
        cache
    }

    fn scoped<K: Namespaced>(&mut self, config: &watcher::Config, remember_deletions: bool) -> Arc<Cache<K>> {
        let source =
            |api, namespace| Source { api, namespace, config: config.clone(), slim: |_| {}, remember_deletions };
        let sources = match self.scope {
            Scope::All => vec![source(Api::all(self.client.clone()), None)],
            Scope::Namespaces(names) => names
                .iter()
                .map(|name| source(Api::namespaced(self.client.clone(), name), Some(name.clone())))
                .collect(),
        };
        self.start(sources)
    }
}

/// Keeps what the operator reads of a node, so that its heartbeats wake nobody.
fn slim_node(node: &mut Node) {
    node.metadata.resource_version = None;
    node.metadata.annotations = None;
    node.status = node.status.take().map(|status| NodeStatus { addresses: status.addresses, ..NodeStatus::default() });
}

/// One cache for each kind.
pub struct Caches {
    pub clusters: Arc<Cache<BrokerCluster>>,
    pub topics: Arc<Cache<Topic>>,
    pub reassignments: Arc<Cache<Reassignment>>,
    pub users: Arc<Cache<BrokerUser>>,
    pub stateful_sets: Arc<Cache<StatefulSet>>,
    pub pods: Arc<Cache<Pod>>,
    pub services: Arc<Cache<Service>>,
    pub claims: Arc<Cache<PersistentVolumeClaim>>,
    pub budgets: Arc<Cache<PodDisruptionBudget>>,
    pub network_policies: Arc<Cache<NetworkPolicy>>,
    /// Only names and versions: the operator reads the content of no Secret that it has no use for.
    pub secrets: Arc<Cache<PartialObjectMeta<Secret>>>,
    pub nodes: Arc<Cache<Node>>,
}

impl Caches {
    /// Starts the watches, which run until `tasks` is dropped.
    pub fn start(client: &Client, scope: &Scope, tasks: &mut JoinSet<()>) -> Self {
        let mut builder = Builder { client, scope, tasks };
        let all = watcher::Config::default();
        let ours = all.clone().labels(CLUSTER_LABEL);
        let secrets = all.clone().fields(&format!("type!={},type!=helm.sh/release.v1", crate::store::SECRET_TYPE));
        let api = Api::all(client.clone());
        let nodes = Source { api, namespace: None, config: all.clone(), slim: slim_node, remember_deletions: false };
        Self {
            clusters: builder.scoped(&all, false),
            topics: builder.scoped(&all, true),
            reassignments: builder.scoped(&all, false),
            users: builder.scoped(&all, false),
            stateful_sets: builder.scoped(&ours, false),
            pods: builder.scoped(&ours, false),
            services: builder.scoped(&ours, false),
            claims: builder.scoped(&ours, false),
            budgets: builder.scoped(&ours, false),
            network_policies: builder.scoped(&ours, false),
            secrets: builder.scoped(&secrets, false),
            nodes: builder.start(vec![nodes]),
        }
    }

    /// Whether every cache has been filled. Until then, a missing object means nothing.
    pub fn are_listed(&self) -> bool {
        self.clusters.is_listed()
            && self.topics.is_listed()
            && self.reassignments.is_listed()
            && self.users.is_listed()
            && self.stateful_sets.is_listed()
            && self.pods.is_listed()
            && self.services.is_listed()
            && self.claims.is_listed()
            && self.budgets.is_listed()
            && self.network_policies.is_listed()
            && self.secrets.is_listed()
            && self.nodes.is_listed()
    }
}
