//! Tells the controller which namespaces are its tenants.

mod decisions;

use kube::ResourceExt;
use paceline_protocol::admin::{Command, Reason, Refusal};

use self::decisions::Namespaces;
use crate::context::Context;

/// Brings the controller's tenants up to date, and returns warnings about those that were left out. Each reconciler
/// that depends on them calls it first.
pub async fn declare(context: &Context) -> Result<Vec<String>, Refusal> {
    let _turn = context.tenants_turn.lock().await;
    let (Some(cluster), Some(metadata)) = (context.cluster(), context.metadata()) else {
        return Err(Reason::Unavailable.because("the controller is not active"));
    };
    let (caches, live) = (context.caches(), &metadata.declared.tenants);
    if cluster.spec.tenants.is_empty() && live.all().is_empty() {
        return Ok(Vec::new());
    }
    // Read before the cache, so that a list that ends in between is not taken for an empty one.
    let unlisted = caches.namespace_watches.unlisted();
    let mut seen = caches.namespaces.all();
    seen.retain(|namespace| namespace.metadata.deletion_timestamp.is_none());
    let namespaces = Namespaces {
        labels: seen.iter().filter_map(|it| Some((it.metadata.name.as_deref()?, it.labels()))).collect(),
        is_unknown: &|name| unlisted.contains(&None) || unlisted.contains(&Some(name.to_owned())),
    };
    let (wanted, mut warnings) = decisions::resolve(&cluster.spec.tenants, &context.namespace, &namespaces, live);
    warnings.extend(unlisted.first().and_then(|name| caches.namespace_watches.failure(name.as_deref().unwrap_or(""))));
    if wanted != **live {
        context.command(Command::SetTenants(wanted.into())).await?;
    }
    Ok(warnings)
}
