//! Reconciles `Reassignment`s. The controller runs them; this declares them and reports on them.

mod decisions;
mod status;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::Api;
use paceline_protocol::admin::Command;
use paceline_protocol::metadata::Metadata;
use paceline_resources::latest::{BrokerCluster, Reassignment};

use self::decisions::{is_over, is_recorded};
use crate::binding;
use crate::context::Context;
use crate::declarations::{Declarations, refusal};
use crate::kubernetes::{Parsed, call, uid};
use crate::reconciler::{Pass, Reconciler, Triggers};

#[derive(Default)]
pub struct ReassignmentReconciler {
    declarations: Declarations,
}

impl Reconciler for ReassignmentReconciler {
    const KIND: &'static str = "Reassignment";
    const PAUSE: Duration = Duration::from_secs(1);

    fn triggers(context: &Context) -> Triggers {
        Triggers::default()
            .on(context.caches().reassignments.changes())
            .on(context.controller.reports())
            .on(context.controller.view())
    }

    async fn pass(&mut self, context: &Context, cluster: &Arc<BrokerCluster>) -> Pass {
        let (cache, statuses) = (&context.caches().reassignments, &context.operator.statuses);
        let resources = binding::members(context, cache);
        let Some(metadata) = context.metadata() else {
            for resource in &resources {
                if let Some(status) = status::without_controller(resource, &context.name) {
                    statuses.write(cache, resource, status).await;
                }
            }
            return Pass::Waiting;
        };
        let mut pass = forget_deleted(context, &metadata).await;
        let (over, open): (Vec<_>, Vec<_>) = resources.into_iter().partition(|one| is_over(&metadata, one));
        for resource in over {
            statuses.write(cache, &resource, status::ended(&resource)).await;
        }
        if open.is_empty() {
            return pass;
        }
        let command =
            |resource: &Reassignment| resource.declaration().map(Command::DeclareReassignment).map_err(refusal);
        self.declarations.send(context, &open, |resource| is_recorded(&metadata, resource), command).await;

        // A fresh report, since the last one may still show the spec before this one.
        let (Ok(report), Some(metadata)) = (context.controller.report().await, context.metadata()) else {
            return Pass::Waiting;
        };
        for resource in open {
            let may_pass = || {
                let topics = binding::members(context, &context.caches().topics);
                decisions::may_be_possible_soon(cluster, &metadata, &resource, &topics, Timestamp::now())
            };
            let (answer, running) =
                (self.declarations.answer(&*resource), decisions::running(&metadata, &report, &resource));
            let (status, described) = status::open(&resource, &context.name, answer, running, may_pass);
            pass = pass.max(described);
            if let Some(status) = status
                && !statuses.write(cache, &resource, status).await
            {
                pass = pass.max(Pass::Waiting);
            }
        }
        pass
    }
}

async fn forget_deleted(context: &Context, metadata: &Metadata) -> Pass {
    let api = Api::<Parsed<Reassignment>>::namespaced(context.operator.client.clone(), &context.namespace);
    let mut pass = Pass::Settled;
    let existing = context.caches().reassignments.existing(&context.namespace);
    for (name, recorded_uid) in decisions::without_resource(metadata, &existing) {
        // The cache may be behind, and forgetting reverts the moves.
        let gone = call(api.get_opt(name)).await.is_ok_and(|live| live.is_none_or(|live| uid(&live) != recorded_uid));
        if !gone || context.command(Command::ForgetReassignment(name.to_owned())).await.is_err() {
            pass = Pass::Waiting;
        }
    }
    pass
}
