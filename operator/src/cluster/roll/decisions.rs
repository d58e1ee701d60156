//! The planner's input for a step of a roll, and the disruption budget and the events that follow from the step.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use paceline_planner::{Observed, Pod, RollState, RollStep, next_roll_step, stop_safety};
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{BrokerState, Metadata};
use paceline_protocol::report::{RollPhase, RollReport};
use paceline_resources::latest::BrokerCluster;
use serde_json::Value;

use crate::cluster::snapshot::Snapshot;
use crate::cluster::{brokers, status};
use crate::objects;

type Pods = BTreeMap<BrokerId, Pod>;

/// That of the wanted template. None until Kubernetes has seen the StatefulSet's latest spec.
pub fn revision(set: &StatefulSet) -> Option<&str> {
    let seen = set.status.as_ref().filter(|status| status.observed_generation == set.metadata.generation);
    seen?.update_revision.as_deref()
}

/// One for every broker that should be running. What the controller has `observed` overrides the kubelet's word.
pub fn pods(snapshot: &Snapshot, set: &StatefulSet, observed: Option<&Observed>) -> Pods {
    let describe = |broker| {
        let mut pod = snapshot.pods.get(&broker).map_or_else(Pod::default, |pod| Pod {
            outdated: revision(set).is_some_and(|wanted| {
                pod.labels().get("controller-revision-hash").is_none_or(|made_from| made_from != wanted)
            }),
            ..brokers::describe(pod, snapshot.now)
        });
        if let Some(running) = observed.and_then(|observed| observed.brokers.get(&broker)?.running) {
            pod.running = running;
        }
        (broker, pod)
    };
    (0..set.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or_default()).map(BrokerId).map(describe).collect()
}

/// The new pod of the broker that the roll is at. It counts as ready only once it answers through its Service.
pub fn pod_to_probe<'a>(snapshot: &Snapshot, pods: &'a mut Pods) -> Option<(BrokerId, &'a mut Pod)> {
    let broker = snapshot.metadata()?.cluster.planned_stop.as_ref()?.broker;
    pods.get_mut(&broker).filter(|pod| pod.ready && !pod.is_due()).map(|pod| (broker, pod))
}

/// How many pods exist and have the wanted template.
pub fn updated(snapshot: &Snapshot, pods: &Pods) -> i32 {
    pods.iter().map(|(broker, pod)| i32::from(snapshot.pods.contains_key(broker) && !pod.outdated)).sum()
}

pub fn next_step(
    snapshot: &Snapshot,
    cluster: &BrokerCluster,
    pods: &Pods,
    revision: Option<&str>,
    budget: Option<&PodDisruptionBudget>,
    last_step: Option<Timestamp>,
) -> RollStep {
    // An operator that has just taken over goes by when the last new pod became ready.
    let updated = snapshot.pods.iter().filter(|(broker, _)| pods.get(broker).is_some_and(|pod| !pod.is_due()));
    let ended = updated.filter_map(|(_, pod)| brokers::ready_since(pod)).chain(last_step).max();
    let pause = SignedDuration::from_secs(cluster.spec.rollout.pause_seconds.into());
    next_roll_step(&RollState {
        metadata: snapshot.metadata().unwrap_or(&Metadata::default()),
        controller_active: snapshot.metadata().is_some(),
        brokers: &snapshot.report.brokers,
        pods,
        revision: revision.unwrap_or_default(),
        paused: cluster.spec.rollout.paused,
        between_steps: pause.is_positive() && ended.is_some_and(|ended| snapshot.now.duration_since(ended) < pause),
        by_rack: cluster.spec.rollout.by_rack,
        strict: cluster.spec.rollout.wait_for_fragile_topics,
        budget_closed: budget.is_some_and(is_seen_closed),
        may_stop: snapshot.view.may_stop,
    })
}

fn is_seen_closed(budget: &PodDisruptionBudget) -> bool {
    budget.spec.as_ref().is_some_and(|spec| serde_json::json!(spec.max_unavailable) == 0)
        && budget.status.as_ref().is_some_and(|status| {
            let seen = serde_json::json!(status);
            status.observed_generation == budget.metadata.generation
                && seen["disruptionsAllowed"] == 0
                // An eviction that was just granted may not show in its pod yet.
                && status.disrupted_pods.as_ref().is_none_or(BTreeMap::is_empty)
        })
}

/// Why the budget must allow no eviction, if so.
pub fn evictions_blocked(snapshot: &Snapshot, cluster: &BrokerCluster, budget_open: bool) -> Option<String> {
    let Some(metadata) = snapshot.metadata() else { return Some("the controller is not active".to_owned()) };
    let strict = cluster.spec.rollout.wait_for_fragile_topics;
    match budget_open {
        true if !strict => None,
        true => eviction_risk(metadata, strict),
        false => eviction_risk(metadata, strict).or_else(|| Some("a roll is under way".to_owned())),
    }
}

/// Why no broker may be evicted, if the replicas' state is the reason.
fn eviction_risk(metadata: &Metadata, strict: bool) -> Option<String> {
    if let Some((broker, _)) = metadata.brokers.iter().find(|(_, broker)| broker.state != BrokerState::Active) {
        return Some(format!("broker {broker} is not active"));
    }
    metadata.brokers.keys().map(|broker| stop_safety(metadata, *broker)).find_map(|safety| {
        let fragile =
            safety.never_safe.first().filter(|_| strict).map(|topic| format!("topic {topic} can spare no replica"));
        if safety.is_safe() { fragile } else { Some(safety.reason()) }
    })
}

/// The budget to apply, and why Kubernetes will then refuse evictions, if it will.
pub fn budget(snapshot: &Snapshot, cluster: &BrokerCluster, mut blocked: Option<String>) -> (Value, Option<String>) {
    let readiness = brokers::Readiness::of(snapshot);
    let budget = objects::budget(cluster, blocked.is_none(), readiness.may_evict_unready());
    // Kubernetes counts each against the budget.
    if let unready @ [_, _, ..] = &readiness.unready_serving[..] {
        blocked.get_or_insert(format!("the pods of {} are not ready", status::list(unready)));
    }
    (budget, blocked)
}

/// An event on the `BrokerCluster`.
pub struct Event<'a> {
    pub warning: bool,
    pub reason: String,
    pub message: &'a str,
}

/// The last step that has had its events.
#[derive(Default)]
pub struct Announced(Option<(RollPhase, Option<BrokerId>)>);

impl Announced {
    /// The events of the step in `report`, unless it has had them.
    pub fn advance<'a>(&mut self, report: Option<&'a RollReport>) -> Vec<Event<'a>> {
        let step = report.map(|report| (report.phase, report.broker));
        if std::mem::replace(&mut self.0, step) == step {
            return Vec::new();
        }
        let Some(RollReport { phase, message, warnings, .. }) = report else {
            let message = "every broker runs the current template";
            return vec![Event { warning: false, reason: "RollComplete".into(), message }];
        };
        let mut events = vec![Event { warning: *phase == RollPhase::Stalled, reason: format!("Roll{phase}"), message }];
        if *phase == RollPhase::HandingOff {
            events.extend(warnings.iter().map(|message| Event {
                warning: true,
                reason: "FragileTopic".into(),
                message,
            }));
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use paceline_planner::RollAction;
    use paceline_protocol::metadata::PlannedStop;
    use serde_json::json;

    use super::*;
    use crate::cluster::fixtures::stateful_set;
    use crate::fixtures::{add_topic, cluster, object};

    #[test]
    fn no_pod_is_outdated_until_kubernetes_has_seen_the_new_spec() {
        let (mut snapshot, mut set) = (Snapshot::healthy(), stateful_set("v2"));
        snapshot.pods.remove(&BrokerId(1));
        let outdated = |set: &StatefulSet| {
            let pods = pods(&snapshot, set, None);
            (Vec::from_iter(pods.values().map(|pod| pod.outdated)), updated(&snapshot, &pods))
        };
        assert_eq!(outdated(&set), (vec![true, false, true], 0));
        set.metadata.generation = Some(2);
        assert_eq!(outdated(&set), (vec![false; 3], 2));
    }

    #[test]
    fn controller_knows_better_than_the_kubelet_whether_a_broker_runs() {
        let mut observed = Observed::default();
        observed.brokers.entry(BrokerId(0)).or_default().running = Some(false);
        observed.brokers.entry(BrokerId(1)).or_default().running = None;
        let pods = pods(&Snapshot::healthy(), &stateful_set("v1"), Some(&observed));
        assert_eq!(Vec::from_iter(pods.values().map(|pod| pod.running)), [false, true, true]);
    }

    #[test]
    fn only_the_new_pod_of_the_broker_on_record_is_probed() {
        let probed = |snapshot: &Snapshot, revision| {
            pod_to_probe(snapshot, &mut pods(snapshot, &stateful_set(revision), None)).map(|(broker, _)| broker)
        };
        let mut snapshot = Snapshot::healthy();
        assert_eq!(probed(&snapshot, "v1"), None);
        snapshot.metadata_mut().cluster.planned_stop = Some(PlannedStop { broker: BrokerId(2), ..Default::default() });
        assert_eq!((probed(&snapshot, "v1"), probed(&snapshot, "v2")), (Some(BrokerId(2)), None));
    }

    #[test]
    fn stop_begins_only_once_the_budget_is_seen_closed_with_no_eviction_under_way() {
        let (snapshot, cluster) = (Snapshot::healthy(), cluster(json!({})));
        let begins = |max_unavailable: i32, generation: i32, allowed: i32, evicted: Value| {
            let status =
                json!({"observedGeneration": generation, "disruptionsAllowed": allowed, "disruptedPods": evicted});
            let budget = object("main", json!({"spec": {"maxUnavailable": max_unavailable}, "status": status}));
            let pods = pods(&snapshot, &stateful_set("v2"), None);
            let step = next_step(&snapshot, &cluster, &pods, Some("v2"), Some(&budget), None);
            matches!(step.action, Some(RollAction::BeginStop(stop)) if stop.revision == "v2")
        };
        assert!(begins(0, 1, 0, json!({})));
        assert!(!begins(1, 1, 0, json!({})) && !begins(0, 0, 0, json!({})) && !begins(0, 1, 1, json!({})));
        assert!(!begins(0, 1, 0, json!({"main-0": "2026-01-01T00:00:00Z"})));
    }

    #[test]
    fn blocked_evictions_name_their_cause() {
        let (lenient, strict) = (cluster(json!({})), cluster(json!({"rollout": {"waitForFragileTopics": true}})));
        let mut snapshot = Snapshot::healthy();
        add_topic(snapshot.metadata_mut(), "single", &[0], None);
        assert_eq!(evictions_blocked(&snapshot, &lenient, true), None);
        assert_eq!(evictions_blocked(&snapshot, &strict, true).unwrap(), "topic single can spare no replica");
        assert_eq!(evictions_blocked(&snapshot, &lenient, false).unwrap(), "a roll is under way");
        snapshot.fence(1);
        assert_eq!(evictions_blocked(&snapshot, &lenient, false).unwrap(), "broker 1 is not active");
        snapshot.take_over();
        assert_eq!(evictions_blocked(&snapshot, &lenient, true).unwrap(), "the controller is not active");
    }

    #[test]
    fn two_unready_pods_block_evictions_though_the_budget_is_open() {
        let decided = |snapshot: &Snapshot, blocked: Option<&str>| {
            let (budget, blocked) = budget(snapshot, &cluster(json!({})), blocked.map(Into::into));
            json!([budget["spec"]["maxUnavailable"], blocked])
        };
        let mut snapshot = Snapshot::healthy();
        snapshot.make_unready(0);
        assert_eq!(decided(&snapshot, None), json!([1, null]));
        snapshot.make_unready(2);
        assert_eq!(decided(&snapshot, None), json!([1, "the pods of brokers 0, 2 are not ready"]));
        assert_eq!(decided(&snapshot, Some("a roll")), json!([0, "a roll"]));
    }

    #[test]
    fn each_step_is_announced_once() {
        let mut announced = Announced::default();
        let mut events = |phase: Option<RollPhase>| {
            let report =
                phase.map(|phase| RollReport { phase, warnings: vec!["fragile".into()], ..Default::default() });
            json!(Vec::from_iter(
                announced.advance(report.as_ref()).into_iter().map(|event| (event.reason, event.warning))
            ))
        };
        assert_eq!(events(None), json!([]));
        assert_eq!(events(Some(RollPhase::HandingOff)), json!([["RollHandingOff", false], ["FragileTopic", true]]));
        assert_eq!(events(Some(RollPhase::HandingOff)), json!([]));
        assert_eq!(events(Some(RollPhase::Stalled)), json!([["RollStalled", true]]));
        assert_eq!(events(None), json!([["RollComplete", false]]));
    }
}
