//! Releases the topics whose resource is gone, after asking the API server what the decision depends on.

mod decisions;

use std::time::Instant;

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, CustomResourceExt};
use paceline_protocol::admin::Command;
use paceline_protocol::metadata::{Metadata, Owner};
use paceline_resources::latest::{BrokerCluster, Topic};

use self::decisions::{Outcome, Parents};
use crate::context::Context;
use crate::kubernetes::{ApiError, Parsed, call, uid};
use crate::reconciler::Pass;

async fn decide(context: &Context, owner: &Owner) -> Result<Outcome, ApiError> {
    let client = || context.operator.client.clone();
    let namespace = owner.resource.tenant().unwrap_or(&context.namespace);
    if !context.caches().watches.have_listed(namespace) {
        return Ok(Outcome::Undecided);
    }
    let Some((at, deleted)) = context.caches().topics.seen_deleted(&owner.resource.uid) else {
        let live =
            call(Api::<Parsed<Topic>>::namespaced(client(), namespace).get_opt(owner.resource.local_name())).await?;
        return Ok(decisions::not_seen_deleted(owner, live.as_ref().map(uid)));
    };
    if let Some(outcome) = decisions::seen_deleted(&deleted, at, context.known_since, Instant::now()) {
        return Ok(outcome);
    }
    let namespace = call(Api::<Namespace>::all(client()).get_metadata_opt(namespace)).await?;
    let definition = call(Api::<CustomResourceDefinition>::all(client()).get_metadata_opt(Topic::crd_name())).await?;
    let cluster =
        call(Api::<BrokerCluster>::namespaced(client(), &context.namespace).get_metadata_opt(&context.name)).await?;
    let parents = Parents {
        namespace: namespace.map(|namespace| namespace.metadata),
        definition: definition.map(|definition| definition.metadata),
        cluster: cluster.map(|cluster| cluster.metadata),
    };
    Ok(decisions::by_parents(&deleted, &parents, &context.uid))
}

pub(super) async fn release_orphans(context: &Context, cluster: &BrokerCluster, metadata: &Metadata) -> Pass {
    let known = context.caches().topics.uids();
    let mut pass = Pass::Settled;
    context.retained.lock().retain(|name, _| decisions::is_undeclared(metadata, &known, name));
    for (topic, owner) in decisions::orphans(metadata, &known) {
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
                // A tenant's namespace that has become forbidden holds up no other.
                if !error.is_lasting() {
                    return Pass::Failed;
                }
                pass = Pass::Failed;
                continue;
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
