//! Which cluster a `Topic`, `Reassignment`, `Mirror` or `BrokerUser` belongs to.

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::core::object::HasStatus;
use paceline_resources::latest::{BrokerUser, Condition, Mirror, Reassignment, Topic, TopicStatus};
use serde::Serialize;
use serde_json::json;

use crate::context::{Context, Operator};
use crate::kubernetes::{Cache, Caches, Namespaced, Progress, stamp};
use crate::reconciler::{Pass, Triggers};

/// A kind that belongs to a cluster.
pub trait Bound: Namespaced + HasStatus<Status: PartialEq + Serialize + Send> {
    /// The cluster that its status has recorded, or else the one that its spec names.
    fn named_cluster(&self) -> Option<&str>;

    /// Where that cluster is.
    fn cluster_namespace(&self) -> &str;

    /// Its status as it is, but with these conditions.
    fn status_with(&self, conditions: Vec<Condition>) -> Self::Status;
}

macro_rules! bound {
    ($($kind:ty $(: $namespace:ident)?),*) => {$(
        impl Bound for $kind {
            fn named_cluster(&self) -> Option<&str> {
                self.status.as_ref().and_then(|status| status.cluster.as_deref()).or(self.spec.cluster.as_deref())
            }

            fn cluster_namespace(&self) -> &str {
                None$(.or(self.spec.$namespace.as_deref()))?.or(self.metadata.namespace.as_deref()).unwrap_or_default()
            }

            fn status_with(&self, conditions: Vec<Condition>) -> Self::Status {
                let mut status = self.status.clone().unwrap_or_default();
                status.observed_generation = self.metadata.generation.unwrap_or_default();
                status.conditions = stamp(conditions, &status.conditions, status.observed_generation);
                status
            }
        }
    )*};
}

bound!(Topic: cluster_namespace, Reassignment, Mirror, BrokerUser: cluster_namespace);

/// A cluster that is missing may yet be applied, so that is no reason to stall.
fn bind(resource: &impl Bound, names: &[String]) -> Result<String, Progress> {
    let place = || match resource.cluster_namespace() {
        own if resource.meta().namespace.as_deref() == Some(own) => "this namespace".to_owned(),
        other => format!("namespace {other}"),
    };
    match (resource.named_cluster(), names) {
        (Some(name), _) if names.iter().any(|known| known == name) => Ok(name.to_owned()),
        (Some(name), _) => {
            Err(Progress::working("UnknownCluster", format!("{} has no BrokerCluster named {name}", place())))
        }
        (None, []) => Err(Progress::working("UnknownCluster", format!("{} has no BrokerCluster", place()))),
        (None, [only]) => Ok(only.clone()),
        (None, _) => {
            Err(Progress::stalled("AmbiguousCluster", format!("set spec.cluster to one of {}", names.join(", "))))
        }
    }
}

/// An unreadable cluster counts, or a resource that names none could be bound to the wrong one for good.
fn cluster_names(caches: &Caches, namespace: &str) -> Vec<String> {
    caches.clusters.existing(namespace).into_keys().collect()
}

/// The resources that name this cluster, the oldest first. Those of other namespaces may not be its tenants'.
pub fn members<K: Bound>(context: &Context, cache: &Cache<K>) -> Vec<Arc<K>> {
    let clusters = cluster_names(context.caches(), &context.namespace);
    let mut resources = cache.all();
    resources.retain(|resource| {
        resource.cluster_namespace() == context.namespace
            && bind(&**resource, &clusters).is_ok_and(|name| name == context.name)
    });
    resources.sort_by_key(|resource| resource.creation_timestamp());
    resources
}

async fn report_unreadable<K: Namespaced>(operator: &Operator, cache: &Cache<K>) -> Pass {
    let mut pass = Pass::Settled;
    for resource in cache.unreadable() {
        if !operator.statuses.write_unreadable::<K>(&resource).await {
            pass = Pass::Failed;
        }
    }
    pass
}

/// What a topic's status said of its health no longer holds.
fn unbound_topic(topic: &Topic, progress: &Progress) -> TopicStatus {
    let mut status = topic.status_with(progress.conditions());
    status.summary = Some(progress.words().0.to_owned());
    (status.offline_partitions, status.under_min_isr_partitions, status.under_replicated_partitions) =
        (None, None, None);
    status
}

fn unbound<K: Bound>(resource: &K, progress: &Progress) -> K::Status {
    resource.status_with(progress.conditions())
}

async fn report<K: Bound>(operator: &Operator, cache: &Cache<K>, status: fn(&K, &Progress) -> K::Status) -> Pass {
    let mut pass = report_unreadable(operator, cache).await;
    for resource in cache.all() {
        let namespace = resource.cluster_namespace();
        // Another operator may serve a cluster that this one cannot see, and what that one says must stand.
        let is_unanswered = || json!(resource.status())["observedGeneration"].as_i64() != resource.meta().generation;
        if let Err(progress) = bind(&*resource, &cluster_names(&operator.caches, namespace))
            && operator.caches.watches.have_listed(namespace)
            && (operator.caches.scope.includes(namespace) || is_unanswered())
            && !operator.statuses.write(cache, &resource, status(&resource, &progress)).await
        {
            pass = Pass::Failed;
        }
    }
    pass
}

/// Says why a resource has no cluster, or cannot be read. No Lease covers those, so every replica does it, and the
/// first write wins.
pub async fn report_unbound(operator: &Operator) {
    let caches = &operator.caches;
    let mut triggers = Triggers::default()
        .on(caches.clusters.changes())
        .on(caches.topics.changes())
        .on(caches.reassignments.changes())
        .on(caches.mirrors.changes())
        .on(caches.users.changes());
    loop {
        let mut pass = report_unreadable(operator, &caches.clusters).await;
        pass = pass.max(report(operator, &caches.topics, unbound_topic).await);
        pass = pass.max(report(operator, &caches.reassignments, unbound).await);
        pass = pass.max(report(operator, &caches.mirrors, unbound).await);
        pass = pass.max(report(operator, &caches.users, unbound).await);
        triggers.next(pass, Duration::from_secs(1)).await;
    }
}
