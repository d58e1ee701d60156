//! Declarations to a `dev` cluster, where the CLI does what the operator would.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures::{StreamExt, TryStreamExt, stream};
use paceline_protocol::admin::{Command, Outcome, TopicDeclaration};
use paceline_protocol::metadata::Metadata;
use paceline_protocol::reassignment::ReassignmentDeclaration;
use paceline_protocol::report::{Phase, Verdict};
use paceline_resources::latest::Mirror;
use paceline_resources::spell_bytes;

use super::{AT_ONCE, Args, Effect, Results};
use crate::commands::{mirrors, reassignments};
use crate::input::{Declaration, Manifest};
use crate::target::{Cluster, is_unavailable, within};
use crate::terminal::{count, progress_bar};

const PLANNING: Duration = Duration::from_secs(20);

pub async fn apply(cluster: &Cluster, manifests: &[Manifest], args: &Args, results: &mut Results) -> Result<()> {
    let before = cluster.metadata().await?;
    let topics = manifests.iter().filter_map(|manifest| match &manifest.declaration {
        Declaration::Topic(topic) => Some((manifest, topic)),
        _ => None,
    });
    let bar = progress_bar(topics.clone().count() as u64).with_prefix("Applying");
    let requests = topics.clone().map(async |(_, topic)| {
        let answer = cluster.command(Command::DeclareTopic(topic.clone())).await;
        bar.inc(1);
        match answer {
            // Each of the others would wait just as long, and in vain.
            Err(error) if is_unavailable(&error) => Err(error),
            answer => Ok(answer),
        }
    });
    let answers: Vec<_> = stream::iter(requests).buffered(AT_ONCE).try_collect().await?;
    bar.finish_and_clear();

    let after = cluster.metadata().await?;
    let mut applied = Vec::new();
    for ((manifest, topic), answer) in topics.zip(answers) {
        let effect =
            answer.map(|outcome| Effect { warnings: warnings(outcome), ..change(topic, &before, &after).into() });
        applied.extend(results.add(manifest, effect).then_some(manifest));
    }
    // One by one, since reassignments that want the same partition take turns in the order of their arrival.
    for manifest in manifests {
        let effect = match &manifest.declaration {
            Declaration::Topic(_) => continue,
            Declaration::Reassignment(declaration) => reassign(cluster, declaration, &before).await,
            Declaration::Mirror(resource, secret) => {
                mirror(cluster, &manifest.name, resource, secret.as_ref(), &before).await
            }
            Declaration::Other => Ok(Effect::skipped()),
        };
        applied.extend(results.add(manifest, effect).then_some(manifest));
    }
    if args.wait {
        within(args.timeout, "the resources", wait(cluster, &applied, results)).await?;
    }
    Ok(())
}

fn warnings(outcome: Outcome) -> Vec<String> {
    match outcome {
        Outcome::Declared { warnings, .. } | Outcome::Accepted { warnings } => warnings,
        _ => Vec::new(),
    }
}

fn change(topic: &TopicDeclaration, before: &Metadata, after: &Metadata) -> &'static str {
    match (before.topic_named(&topic.name), after.topic_named(&topic.name)) {
        (None, _) => "created",
        (Some(old), _) if old.settings.owner.is_none() => "adopted",
        (Some(old), Some(new)) if old.settings == new.settings && old.partitions.len() == new.partitions.len() => {
            "unchanged"
        }
        _ => "configured",
    }
}

async fn reassign(cluster: &Cluster, declaration: &ReassignmentDeclaration, before: &Metadata) -> Result<Effect> {
    let name = &declaration.resource.name;
    cluster.command(Command::DeclareReassignment(declaration.clone())).await?;
    let result = match before.reassignments.get(name) {
        None => "created",
        old if old == cluster.metadata().await?.reassignments.get(name) => "unchanged",
        Some(_) => "configured",
    };
    if declaration.dry_run {
        // The plan is what a dry run is for, and it comes once the brokers have told their replicas' sizes.
        let _ = tokio::time::timeout(PLANNING, reassignments::follow(cluster, name)).await;
    }
    let report = reassignments::find(cluster, name).await?;
    let message = match &report.plan {
        Some(plan) if report.phase == Phase::Planned => format!("Planned\n{}", reassignments::plan(plan)),
        _ => report.phase.to_string(),
    };
    Ok(Effect { warnings: report.warnings, ..Effect::with(result, message) })
}

async fn mirror(
    cluster: &Cluster,
    name: &str,
    resource: &Mirror,
    secret: Option<&BTreeMap<String, String>>,
    before: &Metadata,
) -> Result<Effect> {
    let mut declaration = resource.declaration()?;
    if let (Some(wanted), None) = (&resource.spec.source.secret, secret) {
        bail!("spec.source.secret: `dev` keeps no Secrets, so give the Secret {wanted} with -f too");
    }
    resource.add_credentials(&mut declaration.source, secret.unwrap_or(&BTreeMap::new()))?;
    cluster.command(Command::DeclareMirror(name.to_owned(), Box::new(declaration))).await?;
    Ok(Effect::from(match before.declared.mirrors.get(name) {
        None => "created",
        old if old == cluster.metadata().await?.declared.mirrors.get(name) => "unchanged",
        Some(_) => "configured",
    }))
}

async fn wait(cluster: &Cluster, manifests: &[&Manifest], results: &mut Results) -> Result<()> {
    let mut report = cluster.report().await?;
    for manifest in manifests {
        let effect = match &manifest.declaration {
            Declaration::Topic(topic) => loop {
                let Some(live) = report.topics.iter().find(|one| one.name == topic.name) else {
                    bail!("topic {} was deleted meanwhile", topic.name);
                };
                let resized = topic
                    .replication_factor
                    .is_none_or(|wanted| i32::from(wanted) == i32::from(live.replication_factor));
                if live.health.verdict != Verdict::Unavailable && live.health.counts.moving == 0 && resized {
                    break Ok("ready".into());
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
                report = cluster.report().await?;
            },
            Declaration::Reassignment(_) => reassignments::follow(cluster, &manifest.name).await.and_then(|ended| {
                let moved =
                    format!("moved {}, {}", count(ended.partitions_done, "partition"), spell_bytes(ended.bytes_done));
                match ended.phase {
                    Phase::Failed => bail!(ended.message),
                    Phase::Cancelled => super::check_cancelled(manifest).map(|()| Effect::with("ready", "Cancelled")),
                    Phase::Completed => Ok(Effect::with("ready", format!("Completed, {moved}"))),
                    phase => Ok(Effect::with("ready", phase.to_string())),
                }
            }),
            Declaration::Mirror(..) => mirrors::follow(cluster, &manifest.name).await.and_then(|ended| {
                ended.obstacle().map_or(Ok(()), |cause| Err(anyhow!(cause)))?;
                Ok(Effect { message: Some(format!("{:?}", ended.phase())), warnings: ended.warnings, result: "ready" })
            }),
            Declaration::Other => continue,
        };
        results.add(manifest, effect);
    }
    Ok(())
}
