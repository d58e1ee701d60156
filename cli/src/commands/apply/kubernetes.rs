//! Server-side apply, and waiting on the resources' conditions.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use kube::api::{Api, DynamicObject, Patch, PatchParams};
use serde_json::{Value, json};

use super::{AT_ONCE, Args, Effect, Results};
use crate::input::{Declaration, Manifest};
use crate::target::{Kubernetes, within};
use crate::terminal::{progress_bar, warn};

const FIELD_MANAGER: &str = "paceline-cli";
const POLL: Duration = Duration::from_millis(500);
const UNSEEN_WARNING: Duration = Duration::from_secs(5);
/// An operator that was installed a moment ago may still be pulling its image.
const UNSEEN_LIMIT: Duration = Duration::from_secs(120);

pub async fn apply(kubernetes: &Kubernetes, manifests: &[Manifest], args: &Args, results: &mut Results) -> Result<()> {
    let targets =
        manifests.iter().map(|manifest| Ok((manifest, kubernetes.api_for(manifest)?, body(kubernetes, manifest)?)));
    let targets = targets.collect::<Result<Vec<_>>>()?;
    for manifest in manifests.iter().filter(|it| matches!(it.declaration, Declaration::Mirror(_, Some(_)))) {
        warn(manifest.document.error("its Secret is skipped; apply that with kubectl"));
    }
    let requests = targets.iter().map(async |(manifest, api, body)| {
        let effect = async {
            let old = kubernetes.request(api.get_opt(&manifest.name)).await?;
            let options = PatchParams::apply(FIELD_MANAGER).force().validation_strict();
            let new = kubernetes.request(api.patch(&manifest.name, &options, &Patch::Apply(body))).await?;
            Ok(Effect::from(match old {
                None => "created",
                Some(old) if authored(&old) == authored(&new) => "unchanged",
                Some(_) => "configured",
            }))
        };
        (*manifest, api, effect.await)
    });
    let (mut answers, mut applied) = (stream::iter(requests).buffered(AT_ONCE), Vec::new());
    while let Some((manifest, api, effect)) = answers.next().await {
        applied.extend(results.add(manifest, effect).then_some((manifest, api)));
    }
    let all_ready = async {
        let mut started = Instant::now();
        for (manifest, api) in applied.into_iter().filter(|_| args.wait) {
            if results.add(manifest, wait(kubernetes, api, manifest, started).await) {
                started = Instant::now();
            }
        }
        Ok(())
    };
    within(args.timeout, "the resources", all_ready).await
}

fn authored(object: &DynamicObject) -> impl PartialEq {
    (object.metadata.generation, &object.metadata.labels, &object.metadata.annotations)
}

/// The document, bound to the cluster that `--broker-cluster` names.
fn body(kubernetes: &Kubernetes, manifest: &Manifest) -> Result<Value> {
    let mut body = manifest.document.value.clone();
    let chosen = kubernetes.chosen_cluster().filter(|_| manifest.document.kind() != "BrokerCluster");
    if let Some((chosen, spec)) = chosen.zip(body["spec"].as_object_mut()) {
        let own = spec.entry("cluster").or_insert(json!(chosen));
        if own != chosen {
            return Err(manifest
                .document
                .error(format_args!("spec.cluster: is {own}, but --broker-cluster says {chosen}")));
        }
    }
    Ok(body)
}

async fn wait(
    kubernetes: &Kubernetes,
    api: &Api<DynamicObject>,
    manifest: &Manifest,
    started: Instant,
) -> Result<Effect> {
    let bar = progress_bar(100).with_prefix(manifest.label());
    let mut has_warned = false;
    loop {
        let object = kubernetes.request(api.get(&manifest.name)).await?;
        let status = &object.data["status"];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let condition = |kind: &str| {
            let mut all = status["conditions"].as_array().into_iter().flatten();
            all.find(|condition| condition["type"] == kind && condition["status"] == "True")
                .map(|one| text(&one["message"]))
        };
        if status["observedGeneration"].as_i64() >= object.metadata.generation {
            if let Some(cause) = condition("Stalled") {
                bail!(cause);
            }
            if condition("Ready").is_some() {
                if status["phase"] == "Cancelled" {
                    super::check_cancelled(manifest)?;
                }
                let message = status["phase"].as_str().map(|phase| match phase {
                    "Planned" => format!("Planned; `paceline reassignments {}` shows the plan", manifest.name),
                    phase => phase.to_owned(),
                });
                let warnings = status["warnings"].as_array().into_iter().flatten().map(text).collect();
                return Ok(Effect { result: "ready", message, warnings });
            }
        } else if status["conditions"].is_null()
            && (UNSEEN_WARNING..UNSEEN_LIMIT).contains(&started.elapsed())
            && !has_warned
        {
            has_warned = true;
            let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
            let (label, hint) = (manifest.label(), "check its pods, and the chart's watch.namespaces");
            bar.suspend(|| {
                warn(format_args!("no operator has seen {label} yet; if none watches namespace {namespace}, {hint}"))
            });
        } else if status["conditions"].is_null() && started.elapsed() > UNSEEN_LIMIT {
            bail!("no operator has seen it within {UNSEEN_LIMIT:?}");
        }
        bar.set_position(status["percent"].as_u64().unwrap_or_default());
        bar.set_message(match status["timeLeft"].as_str() {
            Some(left) => format!("{}, {}, {left} left", text(&status["moved"]), text(&status["rate"])),
            None => condition("Reconciling").unwrap_or_default(),
        });
        tokio::time::sleep(POLL).await;
    }
}
