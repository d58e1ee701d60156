//! The StatefulSet, the Services, the NetworkPolicy and the size of the claims.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Service};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use paceline_protocol::config::restart_only;
use paceline_protocol::metadata::Configs;
use paceline_resources::names::CLUSTER_LABEL;
use paceline_resources::{BrokerCluster, parse_bytes};
use serde_json::json;

use super::Findings;
use super::brokers::Readiness;
use crate::context::Context;
use crate::kubernetes::{Children, Progress, call, digest};
use crate::objects::network;
use crate::objects::stateful_set::{CONFIG_ANNOTATION, CONTAINER, Inputs, stateful_set};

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
    let mut unwanted = caches.services.in_namespace(&context.namespace);
    unwanted.retain(|service| service.owner_references().iter().any(|owner| owner.uid == context.uid));
    for wanted in network::services(cluster, pods, Readiness::of(context).hides_every_broker()) {
        unwanted.retain(|service| wanted["metadata"]["name"] != service.name_any());
        findings.note_call("apply a Service", children.apply(&caches.services, wanted).await);
    }
    for service in unwanted {
        findings.note_call("delete a Service", children.delete::<Service>(&service).await);
    }
    let policies = &caches.network_policies;
    if let Some(wanted) = network::policy(cluster, &context.operator.namespace) {
        findings.note_call("apply the NetworkPolicy", children.apply(policies, wanted).await);
    } else if let Some(policy) = policies.get(&context.namespace, &context.name)
        && policy.owner_references().iter().any(|owner| owner.uid == context.uid)
    {
        findings.note_call("delete the NetworkPolicy", children.delete(&*policy).await);
    }
}

fn requested(claim: &PersistentVolumeClaim) -> Option<&str> {
    Some(&claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?.0)
}

/// `config` is None while the spec's is invalid, which must restart nothing.
pub(super) async fn keep_stateful_set(
    context: &Context,
    cluster: &BrokerCluster,
    pods: i32,
    config: Option<&Configs>,
    children: &mut Children,
) -> Result<Arc<StatefulSet>, Progress> {
    let cache = &context.caches().stateful_sets;
    let set = cache.get(&context.namespace, &context.name);
    let live = set.as_ref().and_then(|set| set.spec.as_ref());
    let live_image = || {
        let containers = &live?.template.spec.as_ref()?.containers;
        containers.iter().find(|container| container.name == CONTAINER)?.image.as_ref()
    };
    let live_digest = || live?.template.metadata.as_ref()?.annotations.as_ref()?.get(CONFIG_ANNOTATION).cloned();
    let Some(config_digest) = config.map(|config| digest(&json!(restart_only(config)))).or_else(live_digest) else {
        return Err(Progress::working("Waiting", "no broker starts until the config is valid"));
    };
    let live_size = live.and_then(|live| requested(live.volume_claim_templates.as_ref()?.first()?));
    let inputs = Inputs {
        pods,
        image: cluster.spec.image.as_ref().or_else(live_image).unwrap_or(&context.operator.default_image),
        config_digest: &config_digest,
        claim_size: live_size.unwrap_or(&cluster.spec.storage.size),
    };
    let applied = children.apply(cache, stateful_set(cluster, &inputs)).await;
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
        for claim in cache.in_namespace(&context.namespace) {
            let name = claim.name_any();
            let bound = claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"));
            let small = requested(&claim).and_then(parse_bytes).is_some_and(|bytes| Some(bytes) < parse_bytes(size));
            if claim.labels().get(CLUSTER_LABEL) != Some(&context.name) || !bound || !small {
                continue;
            }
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
