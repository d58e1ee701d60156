//! Reconciles a `BrokerCluster`. One pass goes through every concern, and one that fails does not end it.

mod addresses;
mod brokers;
mod children;
mod configuration;
mod credentials;
mod findings;
#[cfg(test)]
mod fixtures;
mod object_store;
mod roll;
mod snapshot;
mod status;
mod storage;
mod waits;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use paceline_resources::latest::BrokerCluster;

pub use self::addresses::AddressReconciler;
pub use self::credentials::{Authorities, ControllerIdentity};
use self::findings::Findings;
use self::snapshot::Snapshot;
use crate::context::{Context, Operator};
use crate::kubernetes::{Children, Progress, Secrets};
use crate::reconciler::{Pass, Reconciler, Triggers};

pub struct ClusterReconciler {
    children: Children,
    secrets: Secrets,
    identity: ControllerIdentity,
    roll: roll::Roll,
    workload: children::Workload,
    claims: storage::Claims,
    waits: waits::Waits,
}

impl ClusterReconciler {
    pub fn new(context: &Context, secrets: Secrets, identity: ControllerIdentity) -> Self {
        let (roll, workload, claims, waits) = Default::default();
        Self { children: context.children(), secrets, identity, roll, workload, claims, waits }
    }
}

impl Reconciler for ClusterReconciler {
    const KIND: &'static str = "BrokerCluster";
    const PAUSE: Duration = Duration::from_millis(150);

    fn triggers(context: &Context) -> Triggers {
        let caches = context.caches();
        Triggers::default()
            .on(context.controller.view())
            .on(context.controller.reports())
            .on(caches.stateful_sets.changes())
            .on(caches.pods.changes())
            .on(caches.services.changes())
            .on(caches.claims.changes())
            .on(caches.budgets.changes())
            .on(caches.network_policies.changes())
            .on(caches.secrets.changes())
            .on(caches.nodes.changes())
            .on(caches.namespaces.changes())
            .on(context.issuer_failures.subscribe())
    }

    async fn pass(&mut self, context: &Context, cluster: &Arc<BrokerCluster>) -> Pass {
        let mut findings = Findings::default();
        let config = configuration::check_config(cluster, &mut findings);
        let snapshot = Snapshot::take(context);
        if let Some(command) = configuration::command(&snapshot, cluster, config.clone())
            && let Err(refusal) = context.command(command).await
        {
            configuration::note_refusal(&snapshot, &refusal, &mut findings);
        }

        match crate::tenants::declare(context).await {
            Ok(warnings) => findings.warnings.extend(warnings),
            Err(refusal) => configuration::note_tenants_refusal(&snapshot, &refusal, &mut findings),
        }
        findings.note(object_store::declare(context, cluster, &mut self.secrets).await);
        let failures = context.issuer_failures.borrow().clone();
        configuration::note_issuers(&snapshot, cluster, &failures, &mut findings);

        let pods = brokers::pods_wanted(&Snapshot::take(context), cluster);
        children::keep_services(context, cluster, pods, &mut self.children, &mut findings).await;
        findings.note(credentials::keep(context, cluster, pods, &mut self.secrets, &mut self.identity).await);
        self.claims.resize(context, cluster, &mut findings).await;
        let set = self.workload.keep(context, cluster, pods, config.as_ref(), &mut self.children).await;
        let set = findings.note(set).or_else(|| context.caches().stateful_sets.get(&context.namespace, &context.name));
        if let Some(set) = set {
            self.roll.step(context, cluster, &set, &mut self.children, &mut findings).await;
        }
        storage::delete_discarded(context, cluster, &mut self.children, &mut findings).await;

        let retained = context.retained.lock().clone();
        let (snapshot, limit) = (Snapshot::take(context), context.operator.settings.stall_after);
        let weigh = |progress| self.waits.weigh(progress, &snapshot, cluster, findings.roll.as_ref(), limit);
        let status = status::describe(&snapshot, cluster, &findings, &retained, weigh);
        let written = context.operator.statuses.write(&context.caches().clusters, cluster, status).await;
        if written { findings.pass } else { findings.pass.max(Pass::Waiting) }
    }
}

fn current(operator: &Operator, cluster: &BrokerCluster) -> Option<Arc<BrokerCluster>> {
    operator.caches.clusters.get(&cluster.namespace()?, &cluster.name_any())
}

/// The kept topics that an earlier leader reported, each with the reason.
pub fn retained_in_status(operator: &Operator, cluster: &BrokerCluster) -> BTreeMap<String, String> {
    current(operator, cluster).and_then(|cluster| cluster.status.as_ref().map(status::retained)).unwrap_or_default()
}

/// Says why no controller runs.
pub async fn report_failure(operator: &Operator, cluster: &BrokerCluster, failure: &Progress) {
    let Some(cluster) = current(operator, cluster) else { return };
    operator.statuses.write(&operator.caches.clusters, &cluster, status::failed(&cluster, failure)).await;
}
