//! Which cluster a `Topic`, `Reassignment` or `BrokerUser` belongs to.

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::core::object::HasStatus;
use paceline_resources::{BrokerCluster, BrokerUser, Condition, Reassignment, Topic};
use serde::Serialize;

use crate::kubernetes::{Cache, Namespaced, Progress, stamp};
use crate::operator::Operator;
use crate::reconciler::{Pass, Triggers};
use crate::term::Term;

/// A kind that belongs to a cluster.
pub trait Bound: Namespaced + HasStatus<Status: PartialEq + Serialize + Send> {
    /// The cluster that its status has recorded, or else the one that its spec names.
    fn named_cluster(&self) -> Option<&str>;

    /// Its status as it is, but with these conditions.
    fn status_with(&self, conditions: Vec<Condition>) -> Self::Status;
}

macro_rules! bound {
    ($($kind:ty),*) => {$(
        impl Bound for $kind {
            fn named_cluster(&self) -> Option<&str> {
                self.status.as_ref().and_then(|status| status.cluster.as_deref()).or(self.spec.cluster.as_deref())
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

bound!(Topic, Reassignment, BrokerUser);

/// A cluster that is missing may yet be applied, so that is no reason to stall.
fn bind(named: Option<&str>, clusters: &[Arc<BrokerCluster>]) -> Result<String, Progress> {
    let names: Vec<_> = clusters.iter().map(|cluster| cluster.name_any()).collect();
    match (named, &names[..]) {
        (Some(name), _) if names.iter().any(|known| known == name) => Ok(name.to_owned()),
        (Some(name), _) => {
            Err(Progress::working("UnknownCluster", format!("this namespace has no BrokerCluster named {name}")))
        }
        (None, []) => Err(Progress::working("UnknownCluster", "this namespace has no BrokerCluster")),
        (None, [only]) => Ok(only.clone()),
        (None, _) => {
            Err(Progress::stalled("AmbiguousCluster", format!("set spec.cluster to one of {}", names.join(", "))))
        }
    }
}

/// The resources of the term's cluster, the oldest first.
pub fn members<K: Bound>(term: &Term, cache: &Cache<K>) -> Vec<Arc<K>> {
    let clusters = term.caches().clusters.in_namespace(&term.namespace);
    let mut resources = cache.in_namespace(&term.namespace);
    resources.retain(|resource| bind(resource.named_cluster(), &clusters).is_ok_and(|name| name == term.name));
    resources.sort_by_key(|resource| resource.creation_timestamp());
    resources
}

async fn report<K: Bound>(operator: &Operator, cache: &Cache<K>) -> Pass {
    let mut pass = Pass::Settled;
    for resource in cache.all() {
        let clusters = operator.caches.clusters.in_namespace(&resource.namespace().unwrap_or_default());
        if let Err(progress) = bind(resource.named_cluster(), &clusters)
            && !operator.statuses.write(cache, &resource, resource.status_with(progress.conditions())).await
        {
            pass = Pass::Failed;
        }
    }
    pass
}

/// Says why a resource has no cluster. No Lease covers those, so every replica does it, and the first write wins.
pub async fn report_unbound(operator: &Operator) {
    let caches = &operator.caches;
    let mut triggers = Triggers::default()
        .on(caches.clusters.changes())
        .on(caches.topics.changes())
        .on(caches.reassignments.changes())
        .on(caches.users.changes());
    loop {
        let topics = report(operator, &caches.topics).await;
        let pass = topics.max(report(operator, &caches.reassignments).await).max(report(operator, &caches.users).await);
        triggers.next(pass, Duration::from_secs(1)).await;
    }
}
