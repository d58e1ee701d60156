//! A `Topic`'s status.

use std::sync::Arc;

use kube::ResourceExt;
use paceline_protocol::admin::{Answer, Outcome, Reason};
use paceline_protocol::metadata;
use paceline_protocol::report::{Health, ProblemKind, TopicReport, Verdict};
use paceline_resources::{BrokerCluster, Condition, Topic, TopicStatus};

use crate::binding::Bound;
use crate::kubernetes::{Progress, uid};

/// What the controller says of one resource's topic.
pub(super) struct Facts<'a> {
    /// None while no controller is active.
    pub answer: Option<&'a Answer>,
    pub live: Option<&'a TopicReport>,
    /// It may be a moment ahead of `live`.
    pub committed: Option<&'a Arc<metadata::Topic>>,
}

/// The `Healthy` and `Balanced` conditions of a cluster or a topic.
pub fn health_conditions(health: &Health) -> [Condition; 2] {
    let misplaced = health.problem(ProblemKind::RacksViolated).or(health.problem(ProblemKind::OffPreferredLeader));
    let balanced = match misplaced {
        Some(problem) => Condition::new("Balanced", false, &problem.kind.to_string(), &problem.message),
        None => Condition::new("Balanced", true, "InPlace", "replicas span the racks, and the preferred ones lead"),
    };
    [healthy(health), balanced]
}

fn healthy(health: &Health) -> Condition {
    match health.problems.first().filter(|_| health.verdict != Verdict::Healthy) {
        Some(worst) => Condition::new("Healthy", false, &worst.kind.to_string(), &worst.message),
        None => Condition::new("Healthy", true, "InSync", "every replica is in sync"),
    }
}

/// None if there is nothing new to say yet.
pub(super) fn describe(topic: &Topic, cluster: &BrokerCluster, facts: &Facts) -> Option<TopicStatus> {
    let owned = |live: &&Arc<metadata::Topic>| {
        live.settings.owner.as_ref().is_some_and(|owner| owner.resource.uid == uid(topic))
    };
    let committed = facts.committed.filter(owned);
    let live = facts.live.filter(|live| {
        committed
            .is_some_and(|committed| committed.id == live.id && committed.partitions.len() == live.partitions as usize)
    });
    let observed = topic.status.as_ref().map(|status| status.observed_generation) == topic.metadata.generation;
    let mut warnings = Vec::new();
    let progress = match facts.answer {
        Some(Ok(outcome)) => {
            if let Outcome::Declared { warnings: given, .. } = outcome {
                warnings.clone_from(given);
            }
            accepted(topic, committed?, live?)
        }
        Some(Err(refusal)) if refusal.reason != Reason::Unavailable => {
            let fits = topic.spec.replication_factor.is_none_or(|factor| i32::from(factor) <= cluster.spec.replicas);
            match refusal.reason {
                Reason::InvalidReplicationFactor if fits => Progress::working("WaitingForBrokers", refusal),
                Reason::MoveInProgress => Progress::working("MoveInProgress", refusal),
                reason => Progress::stalled(format!("{reason:?}"), refusal),
            }
        }
        // A change of operators must not rewrite every Topic twice.
        _ if observed && topic.status.as_ref().is_some_and(|status| status.topic_id.is_some()) => return None,
        _ => Progress::working("WaitingForCluster", format!("BrokerCluster {} is not ready", cluster.name_any())),
    };
    let mut conditions = progress.conditions();
    conditions.extend(live.iter().flat_map(|live| health_conditions(&live.health)));
    let mut status = topic.status_with(conditions);
    status.summary = Some(progress.words().0.to_owned());
    if let Some(live) = live {
        let counts = live.health.counts;
        if let Progress::Ready(..) = progress {
            let worst = live.health.problems.first().filter(|_| live.health.verdict != Verdict::Healthy);
            status.summary = Some(worst.map_or_else(|| "Healthy".to_owned(), |worst| worst.kind.to_string()));
        }
        warnings.extend(live.health.problem(ProblemKind::RackLossStopsWrites).map(|problem| problem.message.clone()));
        status.cluster = Some(cluster.name_any());
        status.topic_id = Some(live.id.to_string());
        status.partitions = live.partitions.try_into().ok();
        status.replication_factor = Some(live.replication_factor.into());
        status.offline_partitions = Some(counts.offline.into());
        status.under_min_isr_partitions = Some(counts.under_min_isr.into());
        status.under_replicated_partitions = Some(counts.under_replicated.into());
    }
    status.warnings = warnings;
    Some(status)
}

fn accepted(topic: &Topic, committed: &metadata::Topic, live: &TopicReport) -> Progress {
    if let (Verdict::Unavailable, Some(worst)) = (live.health.verdict, live.health.problems.first()) {
        return Progress::working("Unavailable", &worst.message);
    }
    let Some(factor) = topic.spec.replication_factor else { return ready() };
    let differs = |partition: &metadata::Partition| {
        let count = partition.movement.as_ref().map_or(partition.replicas.len(), |moving| moving.original.len());
        i16::try_from(count) != Ok(factor)
    };
    if committed.partitions.iter().any(differs) {
        return Progress::working("ChangingReplicas", format!("moving to {factor} replicas of each partition"));
    }
    ready()
}

fn ready() -> Progress {
    Progress::ready("Serving", "every partition takes writes")
}
