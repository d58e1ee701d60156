//! A `Topic`'s status.

use std::collections::HashMap;
use std::sync::Arc;

use kube::ResourceExt;
use paceline_protocol::admin::{Answer, Outcome, Reason};
use paceline_protocol::metadata::{self, Metadata};
use paceline_protocol::report::{Health, ProblemKind, Report, TopicReport, Verdict};
use paceline_resources::latest::{BrokerCluster, Condition, Topic, TopicStatus};

use crate::binding::Bound;
use crate::kubernetes::{Progress, uid};
use crate::reconciler::Pass;

/// A pass writes no more than this, so that a new Topic does not wait behind a thousand changes of health.
const WRITES_PER_PASS: usize = 200;

/// What the controller says of one resource's topic.
struct Facts<'a> {
    /// None while no controller is active.
    answer: Option<&'a Answer>,
    live: Option<&'a TopicReport>,
    /// It may be a moment ahead of `live`.
    committed: Option<&'a Arc<metadata::Topic>>,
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

/// Whether `live` is declared by this very resource.
pub(super) fn owns(topic: &Topic, live: &metadata::Topic) -> bool {
    live.settings.owner.as_ref().is_some_and(|owner| owner.resource.uid == uid(topic))
}

/// The statuses to write in this pass, those of new specs first. `metadata` is None while no controller is active.
pub(super) fn changes<'a>(
    topics: Vec<Arc<Topic>>,
    cluster: &BrokerCluster,
    metadata: Option<&Metadata>,
    report: &Report,
    answer: impl Fn(&Topic) -> Option<&'a Answer>,
) -> (Vec<(Arc<Topic>, TopicStatus)>, Pass) {
    let live: HashMap<_, _> = report.topics.iter().map(|topic| (topic.name.as_str(), topic)).collect();
    let (mut changed, mut pass) = (Vec::new(), Pass::Settled);
    for topic in topics {
        let answer = answer(&topic).filter(|_| metadata.is_some());
        if answer.is_some_and(Result::is_err) {
            pass = Pass::Waiting;
        }
        let committed = metadata.and_then(|metadata| metadata.topic_named(topic.topic_name()));
        let facts = Facts { answer, live: live.get(topic.topic_name()).copied(), committed };
        if let Some(status) = describe(&topic, cluster, &facts).filter(|new| topic.status.as_ref() != Some(new)) {
            changed.push((topic, status));
        }
    }
    changed.sort_by_key(|(topic, new)| {
        topic.status.as_ref().is_some_and(|old| old.observed_generation == new.observed_generation)
    });
    changed.truncate(WRITES_PER_PASS);
    (changed, pass)
}

/// None if there is nothing new to say yet.
fn describe(topic: &Topic, cluster: &BrokerCluster, facts: &Facts) -> Option<TopicStatus> {
    let committed = facts.committed.filter(|live| owns(topic, live));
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
            let usable = (0..cluster.spec.replicas).filter(|broker| !cluster.spec.evacuated.contains(broker)).count();
            let fits = topic.spec.replication_factor.is_none_or(|factor| usize::from(factor.unsigned_abs()) <= usable);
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

#[cfg(test)]
mod tests {
    use paceline_protocol::report::Problem;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{add_topic, cluster, metadata, object, progress};

    const DONE: Answer = Ok(Outcome::Done);

    fn topic(spec: Value) -> Topic {
        object("orders", json!({"spec": spec}))
    }

    /// Topic `orders` on three brokers, as the resource named `owner` declared it.
    fn live(owner: &str) -> (Metadata, Report) {
        let mut metadata = metadata();
        let id = add_topic(&mut metadata, "orders", &[0, 1, 2], Some(owner));
        let topic =
            TopicReport { name: "orders".into(), id, partitions: 1, replication_factor: 3, ..Default::default() };
        (metadata, Report { topics: vec![topic], ..Default::default() })
    }

    fn change(
        topic: &Topic,
        metadata: Option<&Metadata>,
        report: &Report,
        answer: &Answer,
    ) -> (Option<TopicStatus>, Pass) {
        let (mut changed, pass) =
            changes(vec![topic.clone().into()], &cluster(json!({})), metadata, report, |_| Some(answer));
        (changed.pop().map(|(_, status)| status), pass)
    }

    #[test]
    fn topic_is_ready_once_it_has_its_replicas_and_takes_writes() {
        let (metadata, mut report) = live("orders");
        let status = |spec, report: &Report| change(&topic(spec), Some(&metadata), report, &DONE).0.unwrap();
        assert_eq!(progress(&status(json!({"replicationFactor": 3}), &report).conditions), ("Ready", "Serving"));
        let shrinking = status(json!({"replicationFactor": 2}), &report);
        assert_eq!(progress(&shrinking.conditions), ("Reconciling", "ChangingReplicas"));
        report.topics[0].health =
            Health { verdict: Verdict::Unavailable, problems: vec![Problem::default()], ..Default::default() };
        assert_eq!(progress(&status(json!({}), &report).conditions), ("Reconciling", "Unavailable"));
    }

    #[test]
    fn nothing_is_said_from_a_stale_report_or_of_a_namesakes_topic() {
        let (metadata, report) = live("earlier");
        assert_eq!(change(&topic(json!({})), Some(&metadata), &report, &DONE).0, None);
        let (metadata, mut report) = live("orders");
        report.topics[0].partitions = 2;
        assert_eq!(change(&topic(json!({})), Some(&metadata), &report, &DONE).0, None);
    }

    #[test]
    fn too_few_brokers_stall_a_topic_only_if_no_more_are_declared() {
        let refusal = Err(Reason::InvalidReplicationFactor.because("too few brokers"));
        for (factor, expected) in
            [(3, ("Reconciling", "WaitingForBrokers")), (4, ("Stalled", "InvalidReplicationFactor"))]
        {
            let topic = topic(json!({"replicationFactor": factor}));
            let (status, pass) = change(&topic, Some(&metadata()), &Report::default(), &refusal);
            assert_eq!((progress(&status.unwrap().conditions), pass), (expected, Pass::Waiting));
        }
    }

    #[test]
    fn takeover_rewrites_only_a_topic_whose_spec_has_changed() {
        let ((metadata, report), mut topic) = (live("orders"), topic(json!({})));
        topic.status = change(&topic, Some(&metadata), &report, &DONE).0;
        assert_eq!(change(&topic, Some(&metadata), &report, &DONE), (None, Pass::Settled));
        assert_eq!(change(&topic, None, &report, &DONE).0, None);
        topic.metadata.generation = Some(2);
        let waiting = change(&topic, None, &report, &DONE).0.unwrap();
        assert_eq!(progress(&waiting.conditions), ("Reconciling", "WaitingForCluster"));
    }

    #[test]
    fn new_topic_is_written_before_any_number_of_old_ones() {
        let old: Arc<Topic> = Arc::new(object("old", json!({"spec": {}, "status": {"observedGeneration": 1}})));
        let topics = [vec![old; WRITES_PER_PASS], vec![topic(json!({})).into()]].concat();
        let (changed, _) = changes(topics, &cluster(json!({})), None, &Report::default(), |_| None);
        assert_eq!((changed.len(), changed[0].0.topic_name()), (WRITES_PER_PASS, "orders"));
    }
}
