//! Reconciles `Reassignment`s. The controller runs them; this declares them and reports on them.

use std::sync::Arc;
use std::time::Duration;

use kube::{Api, ResourceExt};
use paceline_protocol::admin::{Command, Reason, Refusal};
use paceline_protocol::metadata::Metadata;
use paceline_protocol::report::{self, ReassignmentReport};
use paceline_resources::{
    BrokerCluster, Load, LoadChange, Phase, PlannedMove, Reassignment, ReassignmentStatus, spell_bytes,
};

use crate::binding::{self, Bound};
use crate::context::Context;
use crate::declarations::Declarations;
use crate::kubernetes::{Parsed, Progress, age, call, uid};
use crate::reconciler::{Pass, Reconciler, Triggers};

/// The rest of what was applied with a new resource, such as its topic, gets this long to arrive.
const ARRIVAL_GRACE: Duration = Duration::from_secs(4);
const LISTED_BROKERS: usize = 100;

#[derive(Default)]
pub struct ReassignmentReconciler {
    declarations: Declarations,
}

fn is_recorded(metadata: &Metadata, resource: &Reassignment) -> bool {
    metadata.reassignments.get(&resource.name_any()).is_some_and(|record| record.uid == uid(resource))
}

/// One that has failed stays so until its spec changes, and one that has ended stays so for good, even if the
/// controller's record of it were lost.
fn is_over(metadata: &Metadata, resource: &Reassignment) -> bool {
    resource.status.as_ref().is_some_and(|status| match status.phase {
        Phase::Failed => Some(status.observed_generation) == resource.metadata.generation,
        Phase::Completed | Phase::Cancelled => !is_recorded(metadata, resource),
        _ => false,
    })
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
            let waiting =
                Progress::working("WaitingForCluster", format!("BrokerCluster {} is not ready", context.name));
            for resource in
                resources.iter().filter(|one| one.status.as_ref().is_none_or(|status| status.phase == Phase::Pending))
            {
                statuses.write(cache, resource, resource.status_with(waiting.conditions())).await;
            }
            return Pass::Waiting;
        };
        let mut pass = forget_deleted(context, &metadata).await;
        let (over, open): (Vec<_>, Vec<_>) = resources.into_iter().partition(|one| is_over(&metadata, one));
        for resource in over {
            let conditions = resource.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default();
            statuses.write(cache, &resource, resource.status_with(conditions)).await;
        }
        if open.is_empty() {
            return pass;
        }
        let command = |resource: &Reassignment| resource.declaration().map(Command::DeclareReassignment);
        self.declarations.send(context, &open, |resource| is_recorded(&metadata, resource), command).await;

        // A fresh report, since the last one may still show the spec before this one.
        let (Ok(report), Some(metadata)) = (context.controller.report().await, context.metadata()) else {
            return Pass::Waiting;
        };
        for resource in open {
            let running = report.reassignments.iter().find(|one| one.name == resource.name_any());
            let running = running.filter(|_| is_recorded(&metadata, &resource));
            let mut status = match (self.declarations.answer(&*resource), running) {
                (Some(Ok(_)), Some(running)) => describe(&resource, running),
                (Some(Err(refusal)), _) if refusal.reason != Reason::Unavailable => {
                    pass = pass.max(Pass::Waiting);
                    let may_pass = may_be_possible_soon(context, cluster, &metadata, &resource);
                    refused(&resource, refusal, running, may_pass)
                }
                _ => {
                    pass = pass.max(Pass::Waiting);
                    continue;
                }
            };
            if status.phase != Phase::Failed {
                status.cluster = Some(context.name.clone());
            }
            if !statuses.write(cache, &resource, status).await {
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
    // Those with a colon in their name are the controller's own.
    for (name, record) in
        metadata.reassignments.iter().filter(|(name, record)| !name.contains(':') && !record.forgotten)
    {
        if existing.get(name) == Some(&record.uid) {
            continue;
        }
        // The cache may be behind, and forgetting reverts the moves.
        let gone = call(api.get_opt(name)).await.is_ok_and(|live| live.is_none_or(|live| uid(&live) != record.uid));
        if !gone || context.command(Command::ForgetReassignment(name.clone())).await.is_err() {
            pass = Pass::Waiting;
        }
    }
    pass
}

/// Resources can be applied in any order, so a plan waits for brokers and topics that are declared but not there yet.
fn may_be_possible_soon(
    context: &Context,
    cluster: &BrokerCluster,
    metadata: &Metadata,
    resource: &Reassignment,
) -> bool {
    let explicit = resource.spec.partitions.iter().flatten();
    let scope = resource.spec.rebalance.clone().unwrap_or_default();
    let mut brokers = explicit.clone().flat_map(|target| &target.replicas).chain(scope.brokers.iter().flatten());
    let topics: Vec<_> = explicit.map(|target| &target.topic).chain(scope.topics.iter().flatten()).collect();
    let on_its_way = |topic: &Arc<paceline_resources::Topic>| {
        let observed = topic.status.as_ref().map(|status| status.observed_generation) == topic.metadata.generation;
        topics.iter().any(|name| *name == topic.topic_name())
            && (!observed || metadata.topic_named(topic.topic_name()).is_none())
    };
    age(resource) < ARRIVAL_GRACE
        || brokers.any(|id| {
            (0..cluster.spec.replicas).contains(id) && !metadata.brokers.contains_key(&paceline_protocol::BrokerId(*id))
        })
        || binding::members(context, &context.caches().topics).iter().any(on_its_way)
}

fn refused(
    resource: &Reassignment,
    refusal: &Refusal,
    running: Option<&ReassignmentReport>,
    may_pass: bool,
) -> ReassignmentStatus {
    let stalled = Progress::stalled(format!("{:?}", refusal.reason), refusal);
    // A change to one that has begun was refused, and it goes on as it was.
    if let Some(running) = running.filter(|running| running.phase != report::Phase::Planned) {
        return ReassignmentStatus {
            conditions: resource.status_with(stalled.conditions()).conditions,
            ..describe(resource, running)
        };
    }
    let (phase, progress) = if may_pass || refusal.reason == Reason::MoveInProgress {
        (Phase::Pending, Progress::working("Pending", refusal))
    } else {
        (Phase::Failed, stalled)
    };
    let ReassignmentStatus { observed_generation, conditions, .. } = resource.status_with(progress.conditions());
    ReassignmentStatus { observed_generation, conditions, phase, ..ReassignmentStatus::default() }
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn spell_seconds(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        _ => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
    }
}

fn describe(resource: &Reassignment, report: &ReassignmentReport) -> ReassignmentStatus {
    let (phase, progress): (_, fn(report::Phase, String) -> Progress) = match report.phase {
        report::Phase::Pending => (Phase::Pending, Progress::working),
        report::Phase::Running => (Phase::Running, Progress::working),
        report::Phase::Planned => (Phase::Planned, Progress::ready),
        report::Phase::Completed => (Phase::Completed, Progress::ready),
        report::Phase::Cancelled => (Phase::Cancelled, Progress::ready),
        report::Phase::Failed => (Phase::Failed, Progress::stalled),
    };
    let ids = |brokers: &[paceline_protocol::BrokerId]| brokers.iter().map(|broker| broker.0).collect();
    let load = |load: report::Load| Load {
        replicas: load.replicas.into(),
        leaders: load.leaders.into(),
        bytes: signed(load.bytes),
    };
    let plan = report.plan.clone().filter(|_| phase == Phase::Planned).unwrap_or_default();
    let moves = plan.moves.iter().map(|one| PlannedMove {
        topic: one.topic.clone(),
        partition: one.partition,
        from: ids(&one.from),
        to: ids(&one.to),
        bytes: signed(one.bytes),
    });
    let brokers = plan.brokers.iter().map(|one| LoadChange {
        broker: one.broker.0,
        before: load(one.before),
        after: load(one.after),
    });
    let running = phase == Phase::Running;
    ReassignmentStatus {
        phase,
        percent: Some(report.percent.into()),
        partitions: Some(report.partitions_total.into()),
        partitions_done: Some(report.partitions_done.into()),
        bytes: Some(signed(report.bytes_total)),
        bytes_done: Some(signed(report.bytes_done)),
        moved: Some(format!("{} of {}", spell_bytes(report.bytes_done), spell_bytes(report.bytes_total))),
        rate: running.then(|| format!("{}/s", spell_bytes(report.bytes_per_second))),
        time_left: report.seconds_left.filter(|_| running).map(spell_seconds),
        moves: moves.collect(),
        brokers: brokers.take(LISTED_BROKERS).collect(),
        warnings: report.warnings.clone(),
        ..resource.status_with(progress(report.phase, report.message.clone()).conditions())
    }
}
