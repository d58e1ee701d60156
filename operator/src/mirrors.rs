//! Reconciles `Mirror`s. The brokers run them; this declares them and reports on them.

use std::sync::Arc;
use std::time::Duration;

use kube::{Api, ResourceExt};
use paceline_protocol::admin::{Command, Reason};
use paceline_protocol::metadata::Metadata;
use paceline_protocol::mirror::{self, Phase};
use paceline_resources::latest::{BrokerCluster, Mirror};

use crate::binding::{self, Bound};
use crate::context::Context;
use crate::kubernetes::{Parsed, Progress, Secrets, call};
use crate::reconciler::{Pass, Reconciler, Triggers};

const MISSING_SECRET: &str = "WaitingForSecret";

pub struct MirrorReconciler {
    secrets: Secrets,
}

impl Reconciler for MirrorReconciler {
    const KIND: &'static str = "Mirror";
    const PAUSE: Duration = Duration::from_millis(500);

    fn triggers(context: &Context) -> Triggers {
        Triggers::default().on(context.caches().mirrors.changes()).on(context.controller.view())
    }

    async fn pass(&mut self, context: &Context, _: &Arc<BrokerCluster>) -> Pass {
        let cache = &context.caches().mirrors;
        let resources = binding::members(context, cache);
        let Some(metadata) = context.metadata() else { return Pass::Waiting };
        if resources.is_empty() && metadata.declared.mirrors.is_empty() {
            return Pass::Settled;
        }
        remove_deleted(context, &metadata).await;
        let statuses = context.controller.mirrors().await;
        for resource in resources {
            let declared = self.declare(context, &metadata, &resource).await;
            let seen = statuses.iter().find(|seen| seen.name == resource.name_any());
            let is_current = seen.is_some_and(|seen| declared == Ok(Some(seen.revision)));
            let was_observed =
                resource.status.as_ref().map(|it| it.observed_generation) == resource.metadata.generation;
            let is_over = seen.is_some_and(|seen| seen.phase() == Phase::Promoted);
            let progress = match (declared, seen.filter(|_| is_current)) {
                // Once all is promoted, the source's Secret may go.
                (Err(progress), _) if progress.words().0 != MISSING_SECRET || !is_over => progress,
                (Err(_), _) => Progress::ready("Promoted", "every topic is Promoted"),
                (Ok(_), Some(seen)) => progress(seen),
                // The coordinator has moved, and has not had its first look yet.
                (Ok(_), None) if was_observed && seen.is_none() => continue,
                (Ok(_), None) => Progress::working("Starting", "the brokers have not looked at the source yet"),
            };
            let mut status = resource.status_with(progress.conditions());
            status.cluster = Some(context.name.clone());
            seen.into_iter().for_each(|seen| status.describe(seen));
            context.operator.statuses.write(cache, &resource, status).await;
        }
        // No watch reports the lag.
        Pass::Waiting
    }
}

impl MirrorReconciler {
    pub fn new(context: &Context) -> Self {
        Self { secrets: context.secrets() }
    }

    /// Returns its revision, unless it has only just been declared. What is invalid leaves the live mirror as it was.
    async fn declare(
        &mut self,
        context: &Context,
        metadata: &Metadata,
        resource: &Mirror,
    ) -> Result<Option<u64>, Progress> {
        let (name, invalid) = (resource.name_any(), |cause| Progress::stalled("Invalid", cause));
        let (mut wanted, live) = (resource.declaration().map_err(invalid)?, metadata.declared.mirrors.get(&name));
        let secret = match &resource.spec.source.secret {
            Some(secret) => match self.secrets.get(secret).await {
                Ok(Some(data)) => Ok(data.0),
                Ok(None) => Err(Progress::working(MISSING_SECRET, format!("there is no Secret {secret}"))),
                Err(error) => Err(Progress::failed(&format!("read Secret {secret}"), &error)),
            },
            None => Ok(Default::default()),
        };
        let credentials = secret.and_then(|data| resource.add_credentials(&mut wanted.source, &data).map_err(invalid));
        if let Err(progress) = &credentials {
            // A promotion must not wait for a Secret that has gone with the source.
            let live = live.filter(|live| live.source.bootstrap == wanted.source.bootstrap);
            wanted.source = live.ok_or_else(|| progress.clone())?.source.clone();
        }
        let is_same = |live: &&Arc<mirror::Mirror>| {
            ***live == mirror::Mirror { revision: live.revision, deleted: live.deleted.clone(), ..wanted.clone() }
        };
        let revision = live.filter(is_same).map(|live| live.revision);
        if revision.is_none() {
            context.command(Command::DeclareMirror(name, Box::new(wanted))).await.map_err(|refusal| {
                let reason = format!("{:?}", refusal.reason);
                if refusal.reason == Reason::Policy {
                    Progress::stalled(reason, refusal)
                } else {
                    Progress::working(reason, refusal)
                }
            })?;
        }
        credentials.map(|()| revision)
    }
}

fn progress(seen: &mirror::MirrorStatus) -> Progress {
    let phase = format!("{:?}", seen.phase());
    match seen.obstacle() {
        None => Progress::ready(phase, "every topic is Following or Promoted"),
        Some(cause) if seen.problem.is_some() => Progress::working("Retrying", cause),
        Some(cause) if seen.phase() == Phase::Failed => Progress::stalled(phase, cause),
        Some(cause) => Progress::working(phase, cause),
    }
}

async fn remove_deleted(context: &Context, metadata: &Metadata) {
    let api = Api::<Parsed<Mirror>>::namespaced(context.operator.client.clone(), &context.namespace);
    let (existing, members) =
        (context.caches().mirrors.existing(&context.namespace), binding::members(context, &context.caches().mirrors));
    for name in metadata.declared.mirrors.keys().filter(|name| members.iter().all(|it| it.name_any() != **name)) {
        let is_elsewhere =
            context.caches().mirrors.get(&context.namespace, name).is_some_and(|it| it.named_cluster().is_some());
        // The cache may be behind.
        if is_elsewhere
            || (!existing.contains_key(name) && call(api.get_opt(name)).await.is_ok_and(|live| live.is_none()))
        {
            let _ = context.command(Command::RemoveMirror(name.clone())).await;
        }
    }
}
