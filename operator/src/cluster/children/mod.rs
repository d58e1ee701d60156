//! The StatefulSet, the Services and the NetworkPolicy.

mod decisions;

use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Namespace, Service};
use kube::api::DeleteParams;
use kube::{Api, ResourceExt};
use paceline_protocol::metadata::Configs;
use paceline_resources::latest::BrokerCluster;

use self::decisions::Surroundings;
use super::findings::Findings;
use super::snapshot::Snapshot;
use super::storage;
use crate::context::Context;
use crate::kubernetes::{Children, Progress, call};
use crate::objects::network;

pub(super) async fn keep_services(
    context: &Context,
    cluster: &BrokerCluster,
    pods: i32,
    children: &mut Children,
    findings: &mut Findings,
) {
    let caches = context.caches();
    let (wanted, unwanted) = decisions::services(&Snapshot::take(context), cluster, pods);
    for service in wanted {
        findings.note_call("apply a Service", children.apply(&caches.services, service).await);
    }
    for service in unwanted {
        findings.note_call("delete a Service", children.delete::<Service>(&service).await);
    }
    let policies = &caches.network_policies;
    if let Some(wanted) = network::policy(cluster, &context.operator.namespace) {
        findings.note_call("apply the NetworkPolicy", children.apply(policies, wanted).await);
    } else if let Some(policy) = policies.get(&context.namespace, &context.name)
        && decisions::is_owned_by(&*policy, cluster)
    {
        findings.note_call("delete the NetworkPolicy", children.delete(&*policy).await);
    }
}

/// Keeps the StatefulSet.
#[derive(Default)]
pub(super) struct Workload {
    /// The outer None is until the namespace has been read.
    prescribed_user: Option<Option<(i64, i64)>>,
}

impl Workload {
    pub(super) async fn keep(
        &mut self,
        context: &Context,
        cluster: &BrokerCluster,
        pods: i32,
        config: Option<&Configs>,
        children: &mut Children,
    ) -> Result<Arc<StatefulSet>, Progress> {
        let prescribed_user = self.prescribed_user(context).await?;
        let snapshot = Snapshot::take(context);
        if let Some(set) = &snapshot.stateful_set
            && (set.metadata.deletion_timestamp.is_some() || storage::needs_new_templates(&snapshot, cluster))
        {
            if set.metadata.deletion_timestamp.is_none() {
                let deleted = children.delete_with(&**set, DeleteParams::orphan()).await;
                deleted.map_err(|error| Progress::failed("delete the StatefulSet", &error))?;
            }
            return Err(Progress::working("Applying", "making the StatefulSet again, while its pods go on running"));
        }
        let given = Surroundings { pods, config, default_image: &context.operator.default_image, prescribed_user };
        let wanted = decisions::wanted_stateful_set(&snapshot, cluster, &given)?;
        let applied = children.apply(&context.caches().stateful_sets, wanted).await;
        let set = applied.map_err(|error| Progress::failed("apply the StatefulSet", &error))?;
        for pod in
            decisions::foreign_pods(&snapshot, &set).into_iter().filter(|_| super::roll::revision(&set).is_some())
        {
            children.delete(&*pod).await.map_err(|error| Progress::failed("delete a restored pod", &error))?;
        }
        Ok(set)
    }

    async fn prescribed_user(&mut self, context: &Context) -> Result<Option<(i64, i64)>, Progress> {
        if let Some(known) = self.prescribed_user {
            return Ok(known);
        }
        let namespace = call(Api::<Namespace>::all(context.operator.client.clone()).get(&context.namespace)).await;
        let namespace = namespace.map_err(|error| Progress::failed("read the namespace", &error))?;
        Ok(*self.prescribed_user.insert(decisions::prescribed_user(namespace.annotations())))
    }
}
