//! A `BrokerCluster`'s status. It holds nothing that changes while the cluster is healthy and idle.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use paceline_driver::Phase;
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{BrokerState, Metadata};
use paceline_protocol::report::{ProblemKind, Report, RollPhase, Verdict, WaitKind};
use paceline_resources::names::CLUSTER_LABEL;
use paceline_resources::{BrokerCluster, BrokerClusterStatus, BrokerStatus, Condition, ListenerStatus};

use super::{Findings, brokers};
use crate::context::{Context, Operator};
use crate::kubernetes::{Progress, stamp};
use crate::topics::health_conditions;

const RETAINED_MARK: &str = " was kept though its Topic had deletionPolicy Delete: ";
const LISTED_WARNINGS: usize = 20;

type Pods = BTreeMap<BrokerId, Arc<Pod>>;

fn current(operator: &Operator, cluster: &BrokerCluster) -> Option<Arc<BrokerCluster>> {
    operator.caches.clusters.get(&cluster.namespace()?, &cluster.name_any())
}

/// The kept topics that an earlier leader reported, each with the reason.
pub fn retained_in_status(operator: &Operator, cluster: &BrokerCluster) -> BTreeMap<String, String> {
    let warnings = current(operator, cluster).and_then(|cluster| cluster.status.clone()).unwrap_or_default().warnings;
    let retained = warnings.iter().filter_map(|warning| warning.strip_prefix("topic ")?.split_once(RETAINED_MARK));
    retained.map(|(topic, reason)| (topic.to_owned(), reason.to_owned())).collect()
}

/// Says why no controller runs.
pub async fn report_failure(operator: &Operator, cluster: &BrokerCluster, failure: &Progress) {
    let Some(cluster) = current(operator, cluster) else { return };
    let mut status = cluster.status.clone().unwrap_or_default();
    status.observed_generation = cluster.metadata.generation.unwrap_or_default();
    status.conditions = stamp(failure.conditions(), &status.conditions, status.observed_generation);
    status.summary = Some(failure.words().0.to_owned());
    operator.statuses.write(&operator.caches.clusters, &cluster, status).await;
}

pub(super) fn list(brokers: &[BrokerId]) -> String {
    let numbers = brokers.iter().map(BrokerId::to_string).collect::<Vec<_>>().join(", ");
    format!("{} {numbers}", if brokers.len() == 1 { "broker" } else { "brokers" })
}

/// What keeps the cluster from being as its spec says, apart from the pass's own obstacles.
fn progress(context: &Context, cluster: &BrokerCluster, pods: &Pods, report: &Report, findings: &Findings) -> Progress {
    let failing = pods.iter().find_map(|(broker, pod)| brokers::describe(pod).describe_failure(*broker));
    let wait = |kind| report.waits.iter().find(|wait| wait.kind == kind);
    let Some(metadata) = context.metadata() else {
        let waiting_for = match &context.controller.view().borrow().phase {
            Phase::Verifying { waiting_for } | Phase::Rebuilding { waiting_for } => waiting_for.clone(),
            Phase::Active | Phase::Deposed => Vec::new(),
        };
        return match (failing, wait(WaitKind::Registration).or(wait(WaitKind::Rebuild))) {
            (Some(cause), _) => Progress::stalled("PodFailing", cause),
            (_, Some(wait)) if cluster.status.as_ref().is_some_and(|status| status.cluster_id.is_some()) => {
                Progress::working(wait.kind, format!("{}; {}", wait.message, wait.advice))
            }
            _ if waiting_for.is_empty() => Progress::working("Starting", "the controller is starting"),
            _ => Progress::working("Starting", format!("waiting for {}", list(&waiting_for))),
        };
    };
    if let Some(roll) = &findings.roll {
        return match roll.phase {
            RollPhase::Stalled => Progress::stalled("RollStalled", &roll.message),
            RollPhase::Paused => Progress::working("RollPaused", &roll.message),
            _ => Progress::working("Rolling", &roll.message),
        };
    }
    if let Some(cause) = failing {
        return Progress::stalled("PodFailing", cause);
    }
    if let Some(wait) = wait(WaitKind::Registration) {
        return Progress::stalled("BrokerRefused", &wait.message);
    }
    if let (Verdict::Unavailable, Some(problem)) = (report.health.verdict, report.health.problems.first()) {
        return Progress::working(
            "Unavailable",
            wait(WaitKind::Recovery).map_or(&problem.message, |wait| &wait.message),
        );
    }
    let serves = |broker: &BrokerId| {
        metadata.brokers.get(broker).is_some_and(|broker| broker.state == BrokerState::Active)
            && pods.get(broker).is_some_and(|pod| brokers::is_ready(pod) && pod.metadata.deletion_timestamp.is_none())
    };
    let missing: Vec<_> = (0..cluster.spec.replicas).map(BrokerId).filter(|broker| !serves(broker)).collect();
    if !missing.is_empty() {
        return Progress::working("BrokersMissing", format!("waiting for {}", list(&missing)));
    }
    scaling(cluster, &metadata, pods, report)
        .unwrap_or_else(|| Progress::ready("Serving", format!("{} brokers are serving", cluster.spec.replicas)))
}

fn scaling(cluster: &BrokerCluster, metadata: &Metadata, pods: &Pods, report: &Report) -> Option<Progress> {
    let mut leaving: Vec<_> = pods.keys().chain(metadata.brokers.keys()).copied().collect();
    leaving.retain(|broker| broker.0 >= cluster.spec.replicas);
    leaving.sort();
    leaving.dedup();
    let own_move = report.reassignments.iter().find(|one| one.name.contains(':') && !one.phase.is_final());
    if let Some(wait) = report.waits.iter().find(|wait| wait.kind == WaitKind::ScaleDown) {
        Some(Progress::working("ScaleDownWaiting", format!("{}; {}", wait.message, wait.advice)))
    } else if !leaving.is_empty() {
        Some(Progress::working("ScalingDown", format!("emptying and removing {}", list(&leaving))))
    } else if !metadata.cluster.newcomers.is_empty() && cluster.spec.scaling.rebalance {
        let newcomers = Vec::from_iter(metadata.cluster.newcomers.iter().copied());
        Some(Progress::working("ScalingUp", format!("moving replicas onto {}", list(&newcomers))))
    } else if let Some(moving) = own_move {
        Some(Progress::working("MovingReplicas", format!("{} is {}% done", moving.name, moving.percent / 10 * 10)))
    } else {
        // The record is committed a moment before the report shows it.
        let unreported = metadata.reassignments.iter().find(|(name, one)| name.contains(':') && !one.stage.has_ended());
        unreported.map(|(name, _)| Progress::working("MovingReplicas", format!("{name} is 0% done")))
    }
}

fn rack_conditions(cluster: &BrokerCluster, brokers: &[BrokerStatus], report: &Report) -> [Condition; 2] {
    let label = &cluster.spec.rack_label;
    let unlabelled =
        brokers.iter().find_map(|broker| Some((broker.id, broker.node.as_ref().filter(|_| broker.rack.is_none())?)));
    let known = match unlabelled {
        Some((id, node)) => {
            let message = format!("node {node} has no label {label}, so broker {id} has no rack");
            Condition::new("RacksKnown", false, "RackLabelMissing", message)
        }
        None => Condition::new("RacksKnown", true, "Labelled", format!("every broker's node has the label {label}")),
    };
    let at_risk = |message| Condition::new("SurvivesRackLoss", false, "RackLossStopsWrites", message);
    let survives = match report.health.problem(ProblemKind::RackLossStopsWrites) {
        Some(problem) => at_risk(problem.message.as_str()),
        None if report.racks.len() < 2 => at_risk("the brokers are not known to be in more than one rack"),
        None => Condition::new("SurvivesRackLoss", true, "Spread", "writes would go on without any one rack"),
    };
    [known, survives]
}

pub(super) fn describe(context: &Context, cluster: &BrokerCluster, findings: &Findings) -> BrokerClusterStatus {
    let before = cluster.status.clone().unwrap_or_default();
    let (pods, metadata) = (brokers::pods(context), context.metadata());
    let report = context.controller.reports().borrow().clone();
    let broker_status = |(id, pod): (&BrokerId, &Arc<Pod>)| BrokerStatus {
        id: id.0,
        state: metadata
            .as_ref()
            .and_then(|metadata| metadata.brokers.get(id))
            .map_or_else(|| "Starting".to_owned(), |broker| format!("{:?}", broker.state)),
        node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
        rack: brokers::node(context, pod).and_then(|node| brokers::rack(cluster, &node)),
    };
    let brokers: Vec<_> = pods.iter().map(broker_status).collect();

    let mut obstacles = findings.obstacles.clone();
    obstacles.push(progress(context, cluster, &pods, &report, findings));
    let any_node = pods.values().find_map(|pod| brokers::node(context, pod));
    let mut listeners = Vec::new();
    for listener in cluster.spec.effective_listeners() {
        let addressed = |(id, pod): (&BrokerId, &Arc<Pod>)| {
            brokers::address(context, &listener, Some(*id), brokers::node(context, pod).as_deref()).is_some()
        };
        match brokers::address(context, &listener, None, any_node.as_deref()).filter(|_| pods.iter().all(addressed)) {
            Some(address) => listeners.push(ListenerStatus { name: listener.name, bootstrap: address.to_string() }),
            None => {
                let message = format!("a Service of listener {} has no address yet", listener.name);
                obstacles.push(Progress::working("AddressPending", message));
            }
        }
    }
    let gravity = |progress: &&Progress| match progress {
        Progress::Stalled(..) => 0,
        Progress::Working(..) => 1,
        Progress::Ready(..) => 2,
    };
    let progress = obstacles.iter().min_by_key(gravity);
    let mut conditions = progress.map(Progress::conditions).unwrap_or_default();
    if metadata.is_some() && !report.brokers.is_empty() {
        conditions.extend(health_conditions(&report.health));
        conditions.extend(rack_conditions(cluster, &brokers, &report));
    }

    let mut warnings = findings.warnings.clone();
    warnings.extend(findings.roll.iter().flat_map(|roll| roll.warnings.clone()));
    warnings
        .extend(context.retained.lock().iter().map(|(topic, reason)| format!("topic {topic}{RETAINED_MARK}{reason}")));
    warnings.truncate(LISTED_WARNINGS);

    let (generation, counts) = (cluster.metadata.generation.unwrap_or_default(), report.health.counts);
    BrokerClusterStatus {
        observed_generation: generation,
        conditions: stamp(conditions, &before.conditions, generation),
        summary: progress.map(|progress| match progress {
            Progress::Ready(..) => report.health.verdict.to_string(),
            _ => progress.words().0.to_owned(),
        }),
        cluster_id: metadata.map(|metadata| metadata.cluster.id.to_string()).or(before.cluster_id),
        bootstrap: listeners.first().map(|listener| listener.bootstrap.clone()),
        listeners,
        replicas: pods.len().try_into().unwrap_or(i32::MAX),
        active_brokers: brokers.iter().map(|broker| i32::from(broker.state == "Active")).sum(),
        updated_brokers: findings.updated_brokers,
        selector: Some(format!("{CLUSTER_LABEL}={},app.kubernetes.io/component=broker", context.name)),
        brokers,
        roll: findings.roll.as_ref().map(|roll| roll.message.clone()),
        evictions_blocked: findings.evictions_blocked.clone(),
        offline_partitions: counts.offline.into(),
        under_min_isr_partitions: counts.under_min_isr.into(),
        under_replicated_partitions: counts.under_replicated.into(),
        warnings,
    }
}
