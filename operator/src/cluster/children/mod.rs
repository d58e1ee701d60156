//! The StatefulSet, the Services, the NetworkPolicy and the size of the claims.

mod decisions;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Service};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use paceline_protocol::metadata::Configs;
use paceline_resources::BrokerCluster;
use serde_json::json;

use super::findings::Findings;
use super::snapshot::Snapshot;
use crate::context::Context;
use crate::kubernetes::{Children, Progress, call};
use crate::objects::network;

/// How long a claim that could not grow is left alone.
const GROWTH_PAUSE: Duration = Duration::from_secs(30);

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

pub(super) async fn keep_stateful_set(
    context: &Context,
    cluster: &BrokerCluster,
    pods: i32,
    config: Option<&Configs>,
    children: &mut Children,
) -> Result<Arc<StatefulSet>, Progress> {
    let cache = &context.caches().stateful_sets;
    let set = cache.get(&context.namespace, &context.name);
    let wanted =
        decisions::wanted_stateful_set(cluster, set.as_deref(), pods, config, &context.operator.default_image)?;
    let applied = children.apply(cache, wanted).await;
    applied.map_err(|error| Progress::failed("apply the StatefulSet", &error))
}

/// Grows claims in place.
#[derive(Default)]
pub(super) struct Claims {
    refused: HashMap<String, (Instant, String)>,
}

impl Claims {
    pub(super) async fn grow(&mut self, context: &Context, cluster: &BrokerCluster, findings: &mut Findings) {
        let (cache, size) = (&context.caches().claims, &cluster.spec.storage.size);
        let api = Api::<PersistentVolumeClaim>::namespaced(context.operator.client.clone(), &context.namespace);
        self.refused.retain(|_, (at, _)| at.elapsed() < GROWTH_PAUSE);
        for claim in
            cache.in_namespace(&context.namespace).into_iter().filter(|claim| decisions::must_grow(claim, cluster))
        {
            let name = claim.name_any();
            if !self.refused.contains_key(&name) {
                let patch = Patch::Merge(json!({"spec": {"resources": {"requests": {"storage": size}}}}));
                match call(api.patch(&name, &PatchParams::default(), &patch)).await {
                    Ok(grown) => {
                        cache.written(Some(&claim), grown);
                        let message = format!("asked for claim {name} to grow to {size}");
                        context.operator.events.record(cluster, false, "ClaimGrowing", &message);
                    }
                    Err(error) if error.is_lasting() => {
                        self.refused.insert(name.clone(), (Instant::now(), error.to_string()));
                    }
                    Err(error) => drop(findings.note_call::<()>("grow a claim", Err(error))),
                }
            }
            if let Some((_, cause)) = self.refused.get(&name) {
                let message = format!("claim {name} cannot grow to {size}: {cause}");
                findings.obstacles.push(Progress::stalled("ClaimCannotGrow", message));
            }
        }
    }
}
