//! Which objects the operator watches, and where.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Namespace, Node, NodeStatus, PersistentVolumeClaim, Pod, Secret, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher;
use kube::{Api, Client};
use paceline_resources::latest::{BrokerCluster, BrokerUser, Mirror, Reassignment, Topic};
use paceline_resources::names::CLUSTER_LABEL;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::cache::{Cache, Source};
use super::watches::Watches;
use super::{Namespaced, Object};

/// The namespaces that the operator serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    All,
    Namespaces(Vec<String>),
}

impl Scope {
    pub fn includes(&self, namespace: &str) -> bool {
        match self {
            Self::All => true,
            Self::Namespaces(names) => names.iter().any(|name| name == namespace),
        }
    }

    fn with(&self, more: &[String]) -> Self {
        match self {
            Self::All => Self::All,
            Self::Namespaces(names) => {
                Self::Namespaces(Vec::from_iter(BTreeSet::from_iter(names.iter().chain(more).cloned())))
            }
        }
    }
}

struct Builder<'a> {
    watches: Arc<Watches>,
    restores: watch::Receiver<()>,
    client: &'a Client,
    tasks: &'a mut JoinSet<()>,
}

impl Builder<'_> {
    fn start<K: Object>(&mut self, sources: Vec<Source<K>>) -> Arc<Cache<K>> {
        let cache = Cache::new();
        for source in sources {
            self.watches.expect(source.id());
            self.tasks.spawn(cache.clone().follow(source, self.watches.clone(), self.restores.clone()));
        }
        cache
    }

    fn scoped<K: Namespaced>(
        &mut self,
        scope: &Scope,
        config: &watcher::Config,
        remember_deletions: bool,
    ) -> Arc<Cache<K>> {
        let source =
            |api, namespace| Source { api, namespace, config: config.clone(), slim: |_| {}, remember_deletions };
        let sources = match scope {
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
    /// An operator may be upgraded before its CRDs are, so nothing else waits for this watch.
    pub mirrors: Arc<Cache<Mirror>>,
    pub stateful_sets: Arc<Cache<StatefulSet>>,
    pub pods: Arc<Cache<Pod>>,
    pub services: Arc<Cache<Service>>,
    pub claims: Arc<Cache<PersistentVolumeClaim>>,
    pub budgets: Arc<Cache<PodDisruptionBudget>>,
    pub network_policies: Arc<Cache<NetworkPolicy>>,
    /// Only names and versions: the operator reads the content of no Secret that it has no use for.
    pub secrets: Arc<Cache<PartialObjectMeta<Secret>>>,
    pub nodes: Arc<Cache<Node>>,
    pub watches: Arc<Watches>,
    /// Each under its own name as its namespace. They are watched only once some cluster has tenants.
    pub namespaces: Arc<Cache<PartialObjectMeta<Namespace>>>,
    pub namespace_watches: Arc<Watches>,
    /// Where it runs clusters.
    pub scope: Scope,
}

impl Caches {
    /// Starts the watches, which run until `tasks` is dropped. In `tenant_namespaces` they cover only what a tenant has.
    pub fn start(client: &Client, scope: &Scope, tenant_namespaces: &[String], tasks: &mut JoinSet<()>) -> Self {
        let (restored, restores) = watch::channel(());
        tasks.spawn(super::restores::notice(Api::all(client.clone()), restored));
        let mut builder = Builder { watches: Arc::default(), restores: restores.clone(), client, tasks };
        let (all, wide) = (watcher::Config::default(), &scope.with(tenant_namespaces));
        let ours = all.clone().labels(CLUSTER_LABEL);
        let secrets = all.clone().fields(&format!("type!={},type!=helm.sh/release.v1", super::STATE_SECRET_TYPE));
        let api = Api::all(client.clone());
        let nodes = Source { api, namespace: None, config: all.clone(), slim: slim_node, remember_deletions: false };
        let mirrors = builder.scoped(scope, &all, false);
        builder.watches = Arc::default();
        let caches = Self {
            mirrors,
            clusters: builder.scoped(scope, &all, false),
            topics: builder.scoped(wide, &all, true),
            reassignments: builder.scoped(scope, &all, false),
            users: builder.scoped(wide, &all, false),
            stateful_sets: builder.scoped(scope, &ours, false),
            pods: builder.scoped(scope, &ours, false),
            services: builder.scoped(scope, &ours, false),
            claims: builder.scoped(scope, &ours, false),
            budgets: builder.scoped(scope, &ours, false),
            network_policies: builder.scoped(scope, &ours, false),
            secrets: builder.scoped(wide, &secrets, false),
            nodes: builder.start(vec![nodes]),
            watches: builder.watches,
            namespaces: Cache::new(),
            namespace_watches: Arc::default(),
            scope: scope.clone(),
        };
        tasks.spawn(caches.watch_namespaces(client, wide, &restores));
        caches
    }

    /// Named namespaces are watched one by one, which a ClusterRole can allow without showing any other.
    fn watch_namespaces(
        &self,
        client: &Client,
        scope: &Scope,
        restores: &watch::Receiver<()>,
    ) -> impl Future<Output = ()> + use<> {
        let names = match scope {
            Scope::All => vec![None],
            Scope::Namespaces(names) => names.iter().cloned().map(Some).collect(),
        };
        let follow = |namespace: Option<String>| {
            let field_selector = namespace.as_ref().map(|name| format!("metadata.name={name}"));
            let (api, config) = (Api::all(client.clone()), watcher::Config { field_selector, ..Default::default() });
            let slim = |one: &mut PartialObjectMeta<Namespace>| one.metadata.namespace = one.metadata.name.clone();
            let source = Source { api, namespace, config, slim, remember_deletions: false };
            self.namespace_watches.expect(source.id());
            self.namespaces.clone().follow(source, self.namespace_watches.clone(), restores.clone())
        };
        let (watches, clusters) = (Vec::from_iter(names.into_iter().map(follow)), self.clusters.clone());
        async move {
            let mut changes = clusters.changes();
            while clusters.all().iter().all(|cluster| cluster.spec.tenants.is_empty()) {
                let _ = changes.changed().await;
            }
            futures::future::join_all(watches).await;
        }
    }
}
