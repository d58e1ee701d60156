//! The brokers' claims: growing them, and deleting those that have been given up. A roll gives them up.

mod decisions;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, ResourceExt};
use paceline_resources::latest::BrokerCluster;
use serde_json::{Value, json};

pub use self::decisions::{claim_template, class, is_discarded, needs_new_templates, new_volumes, requested};
use super::findings::Findings;
use super::snapshot::Snapshot;
use crate::context::Context;
use crate::kubernetes::{Children, Progress, call};
use crate::reconciler::Pass;

/// How long a patch that was refused is not sent again.
const REFUSAL_PAUSE: Duration = Duration::from_secs(30);

/// Keeps claims at their size.
#[derive(Default)]
pub(super) struct Claims {
    refused: HashMap<String, (Instant, Value, String)>,
}

impl Claims {
    pub(super) async fn resize(&mut self, context: &Context, cluster: &BrokerCluster, findings: &mut Findings) {
        let (snapshot, storage) = (Snapshot::take(context), &cluster.spec.storage);
        let api = Api::<Claim>::namespaced(context.operator.client.clone(), &context.namespace);
        self.refused.retain(|_, (at, ..)| at.elapsed() < REFUSAL_PAUSE);
        for ((broker, slot), claim) in Vec::from_iter(decisions::live(&snapshot)) {
            let report = snapshot.report.brokers.iter().find(|report| report.id == broker);
            let (name, volume) = (claim.name_any(), report.and_then(|report| report.volumes.get(slot)));
            match decisions::resize_state(storage, claim, volume) {
                Ok(warning) => findings.warnings.extend(warning),
                Err(obstacle) => findings.obstacles.push(obstacle),
            }
            let Some((patch, size)) = decisions::patch(&snapshot, storage, claim, volume) else { continue };
            let what = size.as_ref().map_or_else(|| "be annotated".to_owned(), |size| format!("grow to {size}"));
            if self.refused.get(&name).is_none_or(|(_, refused, _)| *refused != patch) {
                self.refused.remove(&name);
                let mut conditional = patch.clone();
                conditional["metadata"]["resourceVersion"] = json!(claim.resource_version());
                match call(api.patch(&name, &PatchParams::default(), &Patch::Merge(conditional))).await {
                    Ok(patched) => {
                        context.caches().claims.written(snapshot.claims.get(&(broker, slot)), patched);
                        if size.is_some() {
                            let message = format!("asked for claim {name} to {what}");
                            context.operator.events.record(cluster, false, "ClaimGrowing", &message);
                        }
                    }
                    Err(error) if error.is_lasting() => {
                        self.refused.insert(name.clone(), (Instant::now(), patch, error.to_string()));
                    }
                    Err(error) if error.has_code(409) => findings.pass = findings.pass.max(Pass::Waiting),
                    Err(error) => drop(findings.note_call::<()>("change a claim", Err(error))),
                }
            }
            if let Some((.., cause)) = self.refused.get(&name) {
                findings
                    .obstacles
                    .push(Progress::stalled("ClaimCannotGrow", format!("claim {name} cannot {what}: {cause}")));
            }
        }
    }
}

/// Deletes the claims that hold nothing of use, and then the pods that keep them in being.
pub(super) async fn delete_discarded(
    context: &Context,
    cluster: &BrokerCluster,
    children: &mut Children,
    findings: &mut Findings,
) {
    let snapshot = Snapshot::take(context);
    for (&(broker, _), claim) in snapshot.claims.iter().filter(|_| context.election.is_held()) {
        let is_discarded = decisions::is_discarded(&snapshot, broker, claim);
        if !is_discarded && !decisions::is_unbound_and_outdated(&snapshot, cluster, claim) {
            continue;
        }
        findings.pass = findings.pass.max(Pass::Waiting);
        if claim.metadata.deletion_timestamp.is_none() {
            // One that has been bound meanwhile has another version.
            let resource_version = claim.resource_version().filter(|_| !is_discarded);
            let how = DeleteParams::default().preconditions(Preconditions { resource_version, uid: None });
            findings.note_call("delete a claim", children.delete_with(&**claim, how).await);
        }
    }
    for (broker, pod) in snapshot.pods.iter().filter(|_| context.election.is_held()) {
        let own = snapshot.claims.range((*broker, 0)..=(*broker, usize::MAX)).map(|(_, claim)| claim);
        let discarded = Vec::from_iter(own.filter(|claim| decisions::is_discarded(&snapshot, *broker, claim)));
        let is_scheduled = pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
        if is_scheduled && !discarded.is_empty() && discarded.iter().all(|it| it.metadata.deletion_timestamp.is_some())
        {
            // Its node may never confirm that it has ended. The controller no longer admits it, so that does no harm.
            let how = DeleteParams::default().grace_period(0);
            findings.note_call("delete a pod", children.delete_with(&**pod, how).await);
        }
    }
}
