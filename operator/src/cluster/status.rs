//! A `BrokerCluster`'s status. It holds nothing that changes while the cluster is healthy and idle.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use paceline_driver::Phase;
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{BrokerState, Metadata};
use paceline_protocol::report::{ProblemKind, Report, RollPhase, Verdict, WaitKind};
use paceline_resources::latest::{
    BrokerCluster, BrokerClusterStatus, BrokerStatus, Condition, Exposure, ListenerAuthentication, ListenerStatus,
};
use paceline_resources::names::CLUSTER_LABEL;

use super::findings::Findings;
use super::snapshot::Snapshot;
use super::{brokers, object_store, storage};
use crate::kubernetes::{Progress, stamp};
use crate::topics::health_conditions;

const RETAINED_MARK: &str = " was kept though its Topic had deletionPolicy Delete: ";
const LISTED_WARNINGS: usize = 20;

type Pods = BTreeMap<BrokerId, Arc<Pod>>;

/// The kept topics that `status` reports, each with the reason.
pub(super) fn retained(status: &BrokerClusterStatus) -> BTreeMap<String, String> {
    let retained =
        status.warnings.iter().filter_map(|warning| warning.strip_prefix("topic ")?.split_once(RETAINED_MARK));
    retained.map(|(topic, reason)| (topic.to_owned(), reason.to_owned())).collect()
}

/// The status of a cluster for which no controller runs.
pub(super) fn failed(cluster: &BrokerCluster, failure: &Progress) -> BrokerClusterStatus {
    let mut status = cluster.status.clone().unwrap_or_default();
    status.observed_generation = cluster.metadata.generation.unwrap_or_default();
    status.conditions = stamp(failure.conditions(), &status.conditions, status.observed_generation);
    status.summary = Some(failure.words().0.to_owned());
    status
}

pub(super) fn list(brokers: &[BrokerId]) -> String {
    let numbers = brokers.iter().map(BrokerId::to_string).collect::<Vec<_>>().join(", ");
    format!("{} {numbers}", if brokers.len() == 1 { "broker" } else { "brokers" })
}

fn waiting_message(snapshot: &Snapshot, missing: &[BrokerId]) -> String {
    let cause = missing.iter().find_map(|broker| brokers::placement_problem(snapshot, *broker));
    format!("waiting for {}{}", list(missing), cause.map(|cause| format!(": {cause}")).unwrap_or_default())
}

/// What is valid, but may not be meant.
fn warnings(snapshot: &Snapshot, cluster: &BrokerCluster) -> Vec<String> {
    let mut warnings = Vec::from_iter(
        snapshot
            .pods
            .keys()
            .filter(|broker| snapshot.node(**broker).is_some())
            .filter_map(|broker| brokers::placement_problem(snapshot, *broker)),
    );
    let open = cluster.spec.listeners.iter().filter(|listener| {
        listener.exposure == Exposure::LoadBalancer
            && listener.authentication == ListenerAuthentication::None
            && (listener.source_ranges.is_empty() || listener.source_ranges.iter().any(|range| range.ends_with("/0")))
    });
    warnings.extend(open.map(|listener| {
        let name = &listener.name;
        format!(
            "whoever reaches the load balancers of listener {name} may do anything; set authentication or sourceRanges"
        )
    }));
    let mut fragile =
        snapshot.report.topics.iter().filter(|it| it.replication_factor > 1 && it.min_isr >= it.replication_factor);
    warnings.extend(fragile.next().map(|topic| {
        let others = Some(fragile.count()).filter(|count| *count > 0).map(|count| format!(" and {count} more"));
        format!(
            "a restart or a drain stops writes to topic {}{}, as min.insync.replicas needs every replica",
            topic.name,
            others.unwrap_or_default()
        )
    }));
    warnings
}

/// What keeps the cluster from being as its spec says, apart from the pass's own obstacles.
fn progress(snapshot: &Snapshot, cluster: &BrokerCluster, findings: &Findings) -> Progress {
    let Snapshot { pods, report, .. } = snapshot;
    // A pod may wait minutes for a node to be added.
    let failures = pods.iter().filter_map(|(broker, pod)| {
        Some((brokers::is_unscheduled(pod), brokers::describe(pod, snapshot.now).describe_failure(*broker)?))
    });
    let failing = failures.min_by_key(|(is_unscheduled, _)| *is_unscheduled).map(|(is_unscheduled, cause)| {
        if is_unscheduled { Progress::working("PodFailing", cause) } else { Progress::stalled("PodFailing", cause) }
    });
    let wait = |kind| report.waits.iter().find(|wait| wait.kind == kind);
    let Some(metadata) = snapshot.metadata() else {
        let waiting_for = match &snapshot.view.phase {
            Phase::Verifying { waiting_for } | Phase::Rebuilding { waiting_for } => waiting_for.clone(),
            Phase::Active | Phase::Deposed => Vec::new(),
        };
        return match (failing, wait(WaitKind::Registration).or(wait(WaitKind::Rebuild))) {
            (Some(failing), _) => failing,
            (_, Some(wait)) if cluster.status.as_ref().is_some_and(|status| status.cluster_id.is_some()) => {
                Progress::working(wait.kind, format!("{}; {}", wait.message, wait.advice))
            }
            _ if waiting_for.is_empty() => Progress::working("Starting", "the controller is starting"),
            _ => Progress::working("Starting", waiting_message(snapshot, &waiting_for)),
        };
    };
    if let Some(roll) = &findings.roll {
        let is_unscheduled =
            roll.broker.and_then(|broker| pods.get(&broker)).is_some_and(|it| brokers::is_unscheduled(it));
        return match roll.phase {
            RollPhase::Stalled if is_unscheduled => Progress::working("RollStalled", &roll.message),
            RollPhase::Stalled => Progress::stalled("RollStalled", &roll.message),
            RollPhase::Paused => Progress::working("RollPaused", &roll.message),
            _ => Progress::working("Rolling", &roll.message),
        };
    }
    if let Some(failing) = failing {
        return failing;
    }
    let is_being_replaced = |broker: &BrokerId| {
        snapshot
            .claims
            .iter()
            .any(|((owner, _), claim)| owner == broker && storage::is_discarded(snapshot, *broker, claim))
    };
    if let Some(wait) = wait(WaitKind::Registration).filter(|wait| !wait.brokers.iter().any(is_being_replaced)) {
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
        return Progress::working("BrokersMissing", waiting_message(snapshot, &missing));
    }
    object_store::restore_progress(metadata, report)
        .or_else(|| scaling(cluster, metadata, pods, report))
        .unwrap_or_else(|| Progress::ready("Serving", format!("{} brokers are serving", cluster.spec.replicas)))
}

fn scaling(cluster: &BrokerCluster, metadata: &Metadata, pods: &Pods, report: &Report) -> Option<Progress> {
    let mut leaving: Vec<_> = pods.keys().chain(metadata.brokers.keys()).copied().collect();
    leaving.retain(|broker| broker.0 >= cluster.spec.replicas);
    leaving.sort();
    leaving.dedup();
    let own_move = report.reassignments.iter().find(|one| one.name.contains(':') && !one.phase.is_final());
    if let Some(wait) = report.waits.iter().find(|wait| wait.kind == WaitKind::ScaleDown) {
        Some(Progress::stalled("ScaleDownWaiting", format!("{}; {}", wait.message, wait.advice)))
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

pub(super) fn describe(
    snapshot: &Snapshot,
    cluster: &BrokerCluster,
    findings: &Findings,
    retained: &BTreeMap<String, String>,
    weigh: impl FnOnce(Progress) -> Progress,
) -> BrokerClusterStatus {
    let before = cluster.status.clone().unwrap_or_default();
    let (pods, metadata, report) = (&snapshot.pods, snapshot.metadata(), &snapshot.report);
    let broker_status = |(id, pod): (&BrokerId, &Arc<Pod>)| BrokerStatus {
        id: id.0,
        state: metadata
            .and_then(|metadata| metadata.brokers.get(id))
            .map_or_else(|| "Starting".to_owned(), |broker| format!("{:?}", broker.state)),
        node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
        rack: snapshot.node(*id).and_then(|node| brokers::rack(cluster, node)),
    };
    let brokers: Vec<_> = pods.iter().map(broker_status).collect();

    let mut obstacles = findings.obstacles.clone();
    obstacles.push(progress(snapshot, cluster, findings));
    let any_node = pods.keys().find_map(|id| snapshot.node(*id));
    let mut listeners = Vec::new();
    for listener in cluster.spec.effective_listeners() {
        let addressed = |id: &BrokerId| snapshot.address(cluster, &listener, Some(*id), snapshot.node(*id)).is_some();
        match snapshot.address(cluster, &listener, None, any_node).filter(|_| pods.keys().all(addressed)) {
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
    let progress = obstacles.iter().min_by_key(gravity).cloned().map(weigh);
    let progress = progress.as_ref();
    let mut conditions = progress.map(Progress::conditions).unwrap_or_default();
    if let Some(metadata) = metadata.filter(|_| !report.brokers.is_empty()) {
        conditions.extend(health_conditions(&report.health));
        conditions.extend(rack_conditions(cluster, &brokers, report));
        conditions.extend(object_store::conditions(cluster, metadata, report));
    }

    let mut warnings = warnings(snapshot, cluster);
    warnings.extend(findings.warnings.clone());
    warnings.extend(findings.roll.iter().flat_map(|roll| roll.warnings.clone()));
    warnings.extend(retained.iter().map(|(topic, reason)| format!("topic {topic}{RETAINED_MARK}{reason}")));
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
        selector: Some(format!("{CLUSTER_LABEL}={},app.kubernetes.io/component=broker", cluster.name_any())),
        brokers,
        roll: findings.roll.as_ref().map(|roll| roll.message.clone()),
        evictions_blocked: findings.evictions_blocked.clone(),
        offline_partitions: counts.offline.into(),
        under_min_isr_partitions: counts.under_min_isr.into(),
        under_replicated_partitions: counts.under_replicated.into(),
        warnings,
    }
}

#[cfg(test)]
mod tests {
    use paceline_protocol::report::{BrokerReport, RollReport};
    use serde_json::json;

    use super::*;
    use crate::fixtures::{cluster, object, progress};

    fn status(snapshot: &Snapshot, findings: &Findings) -> BrokerClusterStatus {
        describe(snapshot, &cluster(json!({})), findings, &BTreeMap::new(), |same| same)
    }

    #[track_caller]
    fn assert_progress(snapshot: &Snapshot, findings: &Findings, expected: (&str, &str)) {
        assert_eq!(progress(&status(snapshot, findings).conditions), expected);
    }

    #[test]
    fn healthy_cluster_is_ready_and_its_status_then_stays_the_same() {
        let (mut snapshot, mut cluster, findings) = (Snapshot::healthy(), cluster(json!({})), Findings::default());
        let mut first = status(&snapshot, &findings);
        assert_eq!(progress(&first.conditions), ("Ready", "Serving"));
        assert_eq!((first.active_brokers, first.bootstrap.as_deref()), (3, Some("main-bootstrap.logs.svc:9092")));
        first.conditions.iter_mut().for_each(|condition| condition.last_transition_time = "earlier".into());
        cluster.status = Some(first.clone());
        snapshot.now = crate::fixtures::at(7200);
        assert_eq!(describe(&snapshot, &cluster, &findings, &BTreeMap::new(), |same| same), first);
    }

    #[test]
    fn gravest_obstacle_is_the_one_shown() {
        let (mut snapshot, mut findings) = (Snapshot::healthy(), Findings::default());
        snapshot.services.remove("main-1");
        assert_progress(&snapshot, &findings, ("Reconciling", "AddressPending"));
        snapshot.fence(1);
        assert_progress(&snapshot, &findings, ("Reconciling", "BrokersMissing"));
        let container = json!({"name": "broker", "image": "typo", "state": {"waiting": {"reason": "ErrImagePull"}}});
        *snapshot.pod_mut(1) = object("main-1", json!({"status": {"containerStatuses": [container]}}));
        findings.obstacles.push(Progress::working("Retrying", ""));
        assert_progress(&snapshot, &findings, ("Stalled", "PodFailing"));
        findings.roll = Some(RollReport { phase: RollPhase::Stalled, ..Default::default() });
        assert_progress(&snapshot, &findings, ("Stalled", "RollStalled"));
    }

    #[test]
    fn scaling_is_not_ready_until_it_has_ended() {
        let (mut snapshot, findings) = (Snapshot::healthy(), Findings::default());
        snapshot.metadata_mut().reassignments.insert("auto:rack-repair".into(), Arc::default());
        assert_progress(&snapshot, &findings, ("Reconciling", "MovingReplicas"));
        snapshot.metadata_mut().cluster.newcomers.insert(BrokerId(2));
        assert_progress(&snapshot, &findings, ("Reconciling", "ScalingUp"));
        snapshot.metadata_mut().brokers.insert(BrokerId(3), Default::default());
        assert_progress(&snapshot, &findings, ("Reconciling", "ScalingDown"));
    }

    #[test]
    fn dead_node_is_named_and_a_pod_that_waits_for_a_new_one_does_not_stall() {
        let (mut snapshot, findings) = (Snapshot::healthy(), Findings::default());
        let taints = json!([{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]);
        snapshot.nodes.insert("node-1".into(), Arc::new(object("node-1", json!({"spec": {"taints": taints}}))));
        snapshot.fence(1);
        assert!(status(&snapshot, &findings).conditions[0].message.contains("node node-1 of broker 1 is down"));
        let unscheduled = json!({"type": "PodScheduled", "status": "False", "message": "no room"});
        *snapshot.pod_mut(1) = object("main-1", json!({"status": {"conditions": [unscheduled]}}));
        assert_progress(&snapshot, &findings, ("Reconciling", "PodFailing"));
    }

    #[test]
    fn takeover_names_whom_it_waits_for_and_keeps_the_cluster_id() {
        let mut snapshot = Snapshot::healthy();
        snapshot.take_over();
        let status = status(&snapshot, &Findings::default());
        assert_eq!(
            (&*status.conditions[0].message, status.cluster_id.as_deref()),
            ("waiting for broker 1", Some("id"))
        );
    }

    #[test]
    fn node_without_the_rack_label_is_named() {
        let mut snapshot = Snapshot::healthy();
        Arc::make_mut(&mut snapshot.report).brokers.push(BrokerReport::default());
        snapshot.nodes.insert("node-1".into(), Arc::new(object("node-1", json!({}))));
        let status = status(&snapshot, &Findings::default());
        let known = Condition::find(&status.conditions, "RacksKnown").unwrap();
        assert!(!known.holds() && known.message.starts_with("node node-1 has no label"), "{known:?}");
    }

    #[test]
    fn kept_topics_outlast_a_failure_and_are_read_back() {
        let (mut cluster, kept) = (cluster(json!({})), BTreeMap::from([("orders".to_owned(), "a doubt".to_owned())]));
        let findings = Findings { warnings: vec!["topic notes is odd".into()], ..Findings::default() };
        cluster.status = Some(describe(&Snapshot::healthy(), &cluster, &findings, &kept, |same| same));
        let status = failed(&cluster, &Progress::stalled("StateUnreadable", ""));
        assert_eq!((progress(&status.conditions), retained(&status)), (("Stalled", "StateUnreadable"), kept));
    }
}
