//! Tells the controller of a cluster's object store, and reports on that and on a restore.

use std::collections::BTreeMap;

use paceline_protocol::admin::{Command, Reason};
use paceline_protocol::metadata::Metadata;
use paceline_protocol::mirror::Secret;
use paceline_protocol::remote::{ObjectStore, RestoreStage};
use paceline_protocol::report::{ProblemKind, Report};
use paceline_resources::latest::{BrokerCluster, Condition};

use crate::context::Context;
use crate::kubernetes::{Progress, Secrets};

/// Metadata is kept on every volume.
const MAX_SECRET_BYTES: usize = 64 << 10;

/// What is invalid, or lacks its Secret, leaves the live store as it was.
pub async fn declare(context: &Context, cluster: &BrokerCluster, secrets: &mut Secrets) -> Result<(), Progress> {
    let Some(metadata) = context.metadata() else { return Ok(()) };
    let variables = match cluster.spec.object_store.as_ref().and_then(|store| store.secret.as_ref()) {
        Some(name) => match secrets.get(name).await {
            Ok(Some(data)) if !data.0.is_empty() => data.0,
            Ok(_) => return Err(Progress::working("WaitingForSecret", format!("Secret {name} is missing or empty"))),
            Err(error) => return Err(Progress::failed(&format!("read Secret {name}"), &error)),
        },
        None => BTreeMap::new(),
    };
    let wanted = wanted(cluster, variables)?;
    if metadata.declared.object_store.as_deref() == wanted.as_ref() {
        return Ok(());
    }
    context.command(Command::SetObjectStore(wanted)).await.map(drop).map_err(|refusal| match refusal.reason {
        Reason::Unavailable | Reason::Unsupported => Progress::working("Configuring", refusal),
        _ => Progress::stalled("InvalidObjectStore", refusal),
    })
}

fn wanted(cluster: &BrokerCluster, variables: BTreeMap<String, String>) -> Result<Option<ObjectStore>, Progress> {
    let Some(spec) = cluster.spec.object_store.clone() else { return Ok(None) };
    if paceline_protocol::config::size(&variables) > MAX_SECRET_BYTES {
        let message = format!("the object store's Secret may hold at most {MAX_SECRET_BYTES} bytes");
        return Err(Progress::stalled("InvalidObjectStore", message));
    }
    let variables = variables.into_iter().map(|(name, value)| (name, Secret(value))).collect();
    Ok(Some(ObjectStore { url: spec.url, endpoint: spec.endpoint, region: spec.region, variables }))
}

/// Why the cluster is not yet as its `restore` says.
pub fn restore_progress(metadata: &Metadata, report: &Report) -> Option<Progress> {
    let restore = metadata.declared.restore.as_ref().filter(|restore| restore.stage == RestoreStage::Loading)?;
    let problem = report.health.problem(ProblemKind::ObjectStoreFailing).map(|problem| problem.message.clone());
    Some(Progress::working("Restoring", problem.unwrap_or_else(|| format!("loading the topics of {}", restore.url))))
}

pub fn conditions(cluster: &BrokerCluster, metadata: &Metadata, report: &Report) -> Vec<Condition> {
    let works = metadata.declared.object_store.as_ref().map(|store| {
        match (report.health.problem(ProblemKind::ObjectStoreFailing), report.object_store_works) {
            (Some(problem), _) => Condition::new("BackedUp", false, "ObjectStoreFailing", &problem.message),
            (None, false) => Condition::new("BackedUp", false, "Connecting", "some broker has yet to reach the store"),
            (None, true) => {
                Condition::new("BackedUp", true, "Uploading", format!("topics are copied to {}", store.url))
            }
        }
    });
    let restored = |holds, reason, message: String| Some(Condition::new("Restored", holds, reason, message));
    let restored = match (&metadata.declared.restore, &cluster.spec.restore) {
        (Some(live), Some(wanted)) if live.stage != RestoreStage::Loading && live.url != wanted.url => {
            restored(false, "NotNew", format!("spec.restore is ignored, as the cluster has started from {}", live.url))
        }
        (Some(live), _) if live.stage == RestoreStage::Done => {
            restored(true, "Copied", format!("{} is no longer needed", live.url))
        }
        (Some(live), _) => restored(false, "Copying", format!("the cluster still needs the objects of {}", live.url)),
        (None, Some(_)) => {
            restored(false, "NotNew", "spec.restore is ignored, as only a new cluster can be restored".into())
        }
        (None, None) => None,
    };
    works.into_iter().chain(restored).collect()
}

#[cfg(test)]
mod tests {
    use paceline_protocol::remote::Restore;
    use serde_json::json;

    use super::*;
    use crate::fixtures::cluster;

    #[test]
    fn restore_is_reported_until_its_prefix_is_not_needed_and_when_it_is_ignored() {
        let cluster = cluster(json!({"objectStore": {"url": "s3://b/new"}, "restore": {"url": "s3://b/old"}}));
        let reason = |restore: Option<(&str, RestoreStage)>| {
            let mut metadata = Metadata::default();
            metadata.declared.restore = restore.map(|(url, stage)| Restore { url: url.into(), stage });
            let condition = conditions(&cluster, &metadata, &Report::default()).remove(0);
            (condition.holds(), condition.reason)
        };
        assert_eq!(reason(None), (false, "NotNew".into()));
        assert_eq!(reason(Some(("s3://b/old", RestoreStage::Copying))), (false, "Copying".into()));
        assert_eq!(reason(Some(("s3://b/old", RestoreStage::Done))), (true, "Copied".into()));
        assert_eq!(reason(Some(("s3://b/other", RestoreStage::Done))), (false, "NotNew".into()));
    }
}
