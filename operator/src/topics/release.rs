//! What becomes of a topic whose resource is gone.
//!
//! There is no finalizer, so a resource can vanish for reasons that have nothing to do with its topic. The data is
//! deleted only if the operator saw that very resource deleted, and nothing around it was being deleted too.

use std::collections::HashSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::ObjectMeta;
use kube::{Api, CustomResourceExt};
use paceline_protocol::admin::Command;
use paceline_protocol::metadata::{self, Metadata, Owner};
use paceline_resources::{BrokerCluster, DeletionPolicy, Topic};

use crate::context::Context;
use crate::kubernetes::{ApiError, Parsed, call, uid};
use crate::reconciler::Pass;

/// Deleting a whole folder of resources may take the Topic a moment before its cluster.
const GRACE: Duration = Duration::from_secs(2);

enum Outcome {
    Undecided,
    Keep,
    /// It was to be deleted, but for this doubt.
    KeepInDoubt(&'static str),
    Delete,
}

async fn decide(context: &Context, owner: &Owner) -> Result<Outcome, ApiError> {
    let client = || context.operator.client.clone();
    let Some((at, deleted)) = context.caches().topics.seen_deleted(&owner.resource.uid) else {
        let live =
            call(Api::<Parsed<Topic>>::namespaced(client(), &context.namespace).get_opt(&owner.resource.name)).await?;
        return Ok(match owner.deletion_policy {
            _ if live.is_some_and(|live| uid(&live) == owner.resource.uid) => Outcome::Undecided,
            metadata::DeletionPolicy::Retain => Outcome::Keep,
            metadata::DeletionPolicy::Delete => Outcome::KeepInDoubt("no operator saw it deleted"),
        });
    };
    if deleted.spec.deletion_policy == DeletionPolicy::Retain {
        return Ok(Outcome::Keep);
    }
    if at < context.known_since {
        return Ok(Outcome::KeepInDoubt("it was deleted while its cluster did not exist"));
    }
    if at.elapsed() < GRACE {
        return Ok(Outcome::Undecided);
    }
    let namespace = call(Api::<Namespace>::all(client()).get_metadata_opt(&context.namespace)).await?;
    let definition = call(Api::<CustomResourceDefinition>::all(client()).get_metadata_opt(Topic::crd_name())).await?;
    let cluster =
        call(Api::<BrokerCluster>::namespaced(client(), &context.namespace).get_metadata_opt(&context.name)).await?;
    // One that is younger than the Topic was deleted and made again.
    let outlived = |around: &ObjectMeta| {
        around.deletion_timestamp.is_none() && around.creation_timestamp <= deleted.metadata.creation_timestamp
    };
    Ok(if !namespace.is_some_and(|namespace| outlived(&namespace.metadata)) {
        Outcome::KeepInDoubt("its namespace was being deleted")
    } else if !definition.is_some_and(|definition| outlived(&definition.metadata)) {
        Outcome::KeepInDoubt("the CRD was being deleted")
    } else if !cluster
        .is_some_and(|cluster| uid(&cluster) == context.uid && cluster.metadata.deletion_timestamp.is_none())
    {
        Outcome::KeepInDoubt("its cluster was being deleted")
    } else {
        Outcome::Delete
    })
}

pub(super) async fn release_orphans(context: &Context, cluster: &BrokerCluster, metadata: &Metadata) -> Pass {
    let known: HashSet<_> = context.caches().topics.existing(&context.namespace).into_values().collect();
    let mut pass = Pass::Settled;
    context.retained.lock().retain(|name, _| {
        let owner = metadata.topic_named(name).map(|topic| topic.settings.owner.as_ref());
        owner.is_some_and(|owner| owner.is_none_or(|owner| !known.contains(owner.resource.uid.as_str())))
    });
    for topic in metadata.topics() {
        let Some(owner) = topic.settings.owner.as_ref().filter(|owner| !known.contains(owner.resource.uid.as_str()))
        else {
            continue;
        };
        let delete = match decide(context, owner).await {
            Ok(Outcome::Delete) => true,
            Ok(Outcome::Keep) => false,
            Ok(Outcome::KeepInDoubt(doubt)) => {
                context.retained.lock().insert(topic.name.to_string(), doubt.to_owned());
                context.operator.events.record(
                    cluster,
                    true,
                    "TopicKept",
                    &format!("topic {} is kept: {doubt}", topic.name),
                );
                false
            }
            Ok(Outcome::Undecided) => {
                pass = pass.max(Pass::Waiting);
                continue;
            }
            Err(error) => {
                tracing::warn!("cannot tell yet why the Topic of {} is gone: {error}", topic.name);
                return Pass::Failed;
            }
        };
        match context.command(Command::ReleaseTopic { resource: owner.resource.clone(), delete }).await {
            Ok(_) if delete => {
                context.operator.events.record(cluster, false, "TopicDeleted", &format!("deleted topic {}", topic.name))
            }
            Ok(_) => {}
            Err(refusal) => {
                tracing::warn!("cannot release topic {}: {refusal}", topic.name);
                pass = Pass::Failed;
            }
        }
    }
    pass
}
