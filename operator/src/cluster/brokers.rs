//! What Kubernetes knows of each broker: its pod, node, rack and addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStatus, Node, Pod, PodCondition};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use paceline_driver::Target;
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{BrokerState, Endpoint};
use paceline_resources::latest::{BrokerCluster, Listener};

use super::snapshot::Snapshot;
use crate::kubernetes::age;
use crate::objects::CONTROL_PORT;
use crate::objects::stateful_set::CONTAINER;

/// A new pod often waits a little for its volume or for a node to be added.
const SCHEDULING_GRACE: Duration = Duration::from_secs(30);

/// What Karpenter and the Cluster Autoscaler put on a node that they are about to drain.
const DRAIN_TAINTS: [&str; 3] = ["karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler"];
const DOWN_TAINTS: [&str; 2] = ["node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"];

fn has_taint(node: &Node, keys: &[&str]) -> bool {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|taint| keys.contains(&taint.key.as_str()))
}

/// Says so if the broker's node is down, or if its pod is missing or has no node.
pub fn placement_problem(snapshot: &Snapshot, broker: BrokerId) -> Option<String> {
    let Some(pod) = snapshot.pods.get(&broker) else {
        return Some(format!("broker {broker} has no pod; the StatefulSet's events say why"));
    };
    let Some(name) = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()) else {
        return Some(format!("broker {broker} has no node yet"));
    };
    let is_down = snapshot.node(broker).is_none_or(|node| has_taint(node, &DOWN_TAINTS));
    is_down.then(|| format!("node {name} of broker {broker} is down; if for good, run `paceline replace {broker}`"))
}

pub fn is_unscheduled(pod: &Pod) -> bool {
    condition(pod, "PodScheduled").is_some_and(|scheduled| scheduled.status == "False")
}

pub fn ready_since(pod: &Pod) -> Option<Timestamp> {
    Some(condition(pod, "Ready").filter(|ready| ready.status == "True")?.last_transition_time.as_ref()?.0)
}

pub fn rack(cluster: &BrokerCluster, node: &Node) -> Option<String> {
    node.labels().get(&cluster.spec.rack_label).filter(|rack| !rack.is_empty()).cloned()
}

/// Brokers that should lead nothing: their node is cordoned, or clients may not reach their new pod yet.
pub fn cordoned(snapshot: &Snapshot) -> BTreeSet<BrokerId> {
    let is_closed = |node: &Node| node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true);
    let is_cordoned =
        |broker| snapshot.node(broker).is_some_and(|node| is_closed(node) || has_taint(node, &DRAIN_TAINTS));
    let pods = snapshot.pods.iter();
    pods.filter(|(broker, pod)| is_cordoned(**broker) || !is_reachable(pod)).map(|(broker, _)| *broker).collect()
}

/// `spec.replicas`, or more while the controller needs a broker beyond them or cannot tell yet.
pub fn pods_wanted(snapshot: &Snapshot, cluster: &BrokerCluster) -> i32 {
    let needed = snapshot.view.brokers_needed.last().map_or(0, |broker| broker.0 + 1);
    let told = snapshot.metadata().and_then(|metadata| metadata.cluster.policy.brokers).map(i64::from);
    let running = snapshot.stateful_set.as_ref().and_then(|set| set.spec.as_ref()?.replicas);
    let running = running.unwrap_or_else(|| snapshot.pods.keys().last().map_or(0, |broker| broker.0 + 1));
    // A cluster that has never formed has no data to keep, and may be waiting for the very pods that are to go.
    let formed = cluster.status.as_ref().is_some_and(|status| status.cluster_id.is_some());
    let may_shrink = told == Some(cluster.spec.replicas.into()) || !formed;
    cluster.spec.replicas.max(needed).max(if may_shrink { 0 } else { running })
}

fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
}

fn holds(pod: &Pod, kind: &str) -> bool {
    condition(pod, kind).is_some_and(|condition| condition.status == "True")
}

/// Whether all of its containers are ready. Its broker may serve though it is not.
pub fn is_ready(pod: &Pod) -> bool {
    holds(pod, "Ready")
}

fn broker_container(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.iter().flatten().find(|container| container.name == CONTAINER)
}

/// Readiness without the sidecars. A load balancer tells by a readiness gate that it has taken the pod in.
fn is_reachable(pod: &Pod) -> bool {
    let mut gates = pod.spec.iter().flat_map(|spec| spec.readiness_gates.iter().flatten());
    broker_container(pod).is_some_and(|container| container.ready) && gates.all(|gate| holds(pod, &gate.condition_type))
}

/// A pod as the planner sees it. Whether it or its volumes are outdated is left for the caller.
pub fn describe(pod: &Pod, now: Timestamp) -> paceline_planner::Pod {
    paceline_planner::Pod {
        outdated: false,
        new_volumes: None,
        terminating: pod.metadata.deletion_timestamp.is_some(),
        ready: is_ready(pod),
        running: broker_container(pod).and_then(|container| container.state.as_ref()?.running.as_ref()).is_some(),
        failure: failure(pod, now),
    }
}

/// Where pod readiness, by which Kubernetes routes and evicts, differs from what the brokers do.
#[derive(Default)]
pub struct Readiness {
    pub ready: usize,
    /// Brokers whose pod is not ready, though they may be serving.
    pub unready_serving: Vec<BrokerId>,
    /// Pods that are not ready, and whose broker is known to be down.
    pub unready_down: usize,
}

impl Readiness {
    pub fn of(snapshot: &Snapshot) -> Self {
        let (mut readiness, metadata) = (Self::default(), snapshot.metadata());
        for (&broker, pod) in &snapshot.pods {
            let pod = describe(pod, snapshot.now);
            let is_down = metadata.map_or(!pod.running, |metadata| {
                metadata.brokers.get(&broker).is_none_or(|known| known.state == BrokerState::Fenced)
            });
            match (pod.ready, is_down) {
                _ if pod.terminating => {}
                (true, _) => readiness.ready += 1,
                (false, true) => readiness.unready_down += 1,
                (false, false) => readiness.unready_serving.push(broker),
            }
        }
        readiness
    }

    /// Whether evicting all unready pods at once would stop no broker. False while there are none, so that the
    /// answer stays safe if pods turn unready while no operator runs.
    pub fn may_evict_unready(&self) -> bool {
        self.unready_down > 0 && self.unready_serving.is_empty()
    }

    /// Whether clients would find no broker behind a Service that leads only to ready pods.
    pub fn hides_every_broker(&self) -> bool {
        self.ready == 0 && !self.unready_serving.is_empty()
    }
}

/// Why some part of a pod does not start. The words stay the same from one attempt to the next.
fn failure(pod: &Pod, now: Timestamp) -> Option<String> {
    if let Some(scheduled) = condition(pod, "PodScheduled").filter(|scheduled| scheduled.status == "False") {
        let cause = scheduled.message.as_deref().unwrap_or_default();
        return (age(pod, now) > SCHEDULING_GRACE).then(|| format!("its pod cannot be scheduled: {cause}"));
    }
    let status = pod.status.as_ref().filter(|_| pod.metadata.deletion_timestamp.is_none())?;
    status.init_container_statuses.iter().chain(&status.container_statuses).flatten().find_map(container_failure)
}

fn container_failure(container: &ContainerStatus) -> Option<String> {
    let state = container.state.as_ref().filter(|state| state.running.is_none())?;
    let waiting = state.waiting.clone().unwrap_or_default();
    match waiting.reason.as_deref() {
        Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName") => {
            Some(format!("image {} cannot be pulled", container.image))
        }
        Some("CreateContainerConfigError" | "CreateContainerError") => waiting.message.or(waiting.reason),
        _ => {
            let ended = state.terminated.as_ref().or_else(|| container.last_state.as_ref()?.terminated.as_ref())?;
            let said = ended.message.as_deref().unwrap_or_default();
            let error = said.lines().rfind(|line| line.starts_with("error"));
            let cause = error.or_else(|| said.lines().next_back()).or(ended.reason.as_deref()).unwrap_or_default();
            // A node that lost power ends its containers with no known cause.
            let crashes =
                container.restart_count > 0 && ended.exit_code != 0 && ended.reason.as_deref() != Some("Unknown");
            crashes.then(|| format!("container {} keeps ending with code {}: {cause}", container.name, ended.exit_code))
        }
    }
}

/// The brokers that the controller should expect, and where it and clients reach them.
pub fn targets(snapshot: &Snapshot, cluster: &BrokerCluster) -> BTreeMap<BrokerId, Target> {
    let listeners = cluster.spec.effective_listeners();
    let target = |broker: BrokerId| {
        let node = snapshot.node(broker);
        // The pod's own address: a Service with no endpoint refuses connections, which would pass for a death.
        let status = snapshot.pods.get(&broker).and_then(|pod| pod.status.as_ref());
        let running = status.filter(|status| !matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")));
        let control =
            running.and_then(|status| status.pod_ip.clone()).map(|host| Endpoint { host, port: CONTROL_PORT });
        let rack = match node {
            Some(node) => rack(cluster, node),
            None => snapshot.view.metadata.as_ref().and_then(|metadata| metadata.brokers.get(&broker)?.rack.clone()),
        };
        let told = |listener: &Listener| {
            Some((listener.name.clone(), snapshot.address(cluster, listener, Some(broker), node)?))
        };
        (broker, Target { control, rack, clients: listeners.iter().filter_map(told).collect() })
    };
    (0..pods_wanted(snapshot, cluster)).map(BrokerId).map(target).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, cluster, object};

    #[test]
    fn pods_go_only_once_the_controller_has_been_told_and_can_spare_them() {
        let (mut snapshot, mut smaller) = (Snapshot::healthy(), cluster(json!({"replicas": 1})));
        assert_eq!(pods_wanted(&snapshot, &smaller), 3);
        snapshot.metadata_mut().cluster.policy.brokers = Some(1);
        snapshot.view.brokers_needed.insert(BrokerId(1));
        assert_eq!(pods_wanted(&snapshot, &smaller), 2);
        snapshot.view.brokers_needed.clear();
        assert_eq!(pods_wanted(&snapshot, &smaller), 1);
        snapshot.take_over();
        assert_eq!(pods_wanted(&snapshot, &smaller), 3);
        smaller.status = None;
        assert_eq!(pods_wanted(&snapshot, &smaller), 1, "a cluster that never formed has no data to keep");
    }

    #[test]
    fn cordon_and_readiness_gate_keep_a_broker_from_leading_but_a_sidecar_does_not() {
        let mut snapshot = Snapshot::healthy();
        snapshot.nodes.insert("node-0".into(), Arc::new(object("node-0", json!({"spec": {"unschedulable": true}}))));
        snapshot.make_unready(1);
        let gates = serde_json::from_value(json!([{"conditionType": "balancer"}])).unwrap();
        snapshot.pod_mut(2).spec.as_mut().unwrap().readiness_gates = gates;
        assert_eq!(cordoned(&snapshot), [BrokerId(0), BrokerId(2)].into());
        let taints = json!([{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]);
        snapshot.nodes.insert("node-1".into(), Arc::new(object("node-1", json!({"spec": {"taints": taints}}))));
        assert_eq!(cordoned(&snapshot).len(), 3);
    }

    #[test]
    fn unready_pods_may_be_evicted_only_while_none_of_them_serves() {
        let mut snapshot = Snapshot::healthy();
        let decided = |snapshot: &Snapshot| {
            let readiness = Readiness::of(snapshot);
            (readiness.may_evict_unready(), readiness.hides_every_broker())
        };
        assert_eq!(decided(&snapshot), (false, false));
        snapshot.make_unready(0);
        snapshot.fence(0);
        assert_eq!(decided(&snapshot), (true, false));
        snapshot.make_unready(1);
        assert_eq!(decided(&snapshot), (false, false));
        snapshot.make_unready(2);
        assert_eq!(decided(&snapshot), (false, true));
    }

    #[test]
    fn ended_pod_is_not_dialed_and_a_missing_one_keeps_its_rack() {
        let mut snapshot = Snapshot::healthy();
        snapshot.pod_mut(1).status.as_mut().unwrap().phase = Some("Failed".into());
        snapshot.pods.remove(&BrokerId(2));
        snapshot.metadata_mut().brokers.get_mut(&BrokerId(2)).unwrap().rack = Some("last".into());
        let targets = Vec::from_iter(targets(&snapshot, &cluster(json!({}))).into_values());
        let control = Vec::from_iter(targets.iter().map(|target| target.control.as_ref().map(Endpoint::to_string)));
        assert_eq!(control, [Some("10.0.0.0:9090".into()), None, None]);
        assert_eq!(Vec::from_iter(targets.iter().flat_map(|target| &target.rack)), ["zone-0", "zone-1", "last"]);
        assert_eq!(targets[2].clients["plain"].to_string(), "main-2.logs.svc:9092");
    }

    #[test]
    fn pod_that_cannot_be_scheduled_fails_only_after_a_while() {
        let unscheduled = json!({"type": "PodScheduled", "status": "False", "message": "no room"});
        let pod = object("main-0", json!({"status": {"conditions": [unscheduled]}}));
        assert_eq!(failure(&pod, at(30)), None);
        assert_eq!(failure(&pod, at(31)).unwrap(), "its pod cannot be scheduled: no room");
    }

    #[test]
    fn crash_loop_is_a_failure_but_a_power_cut_is_not() {
        let after = |reason: &str| {
            let ended = json!({"exitCode": 2, "reason": reason, "message": "starting\nerror: no such flag\n\nUsage"});
            let container = json!({"name": "broker", "restartCount": 1, "state": {"terminated": ended}});
            failure(&serde_json::from_value(json!({"status": {"containerStatuses": [container]}})).unwrap(), at(0))
        };
        assert_eq!(after("Error").unwrap(), "container broker keeps ending with code 2: error: no such flag");
        assert_eq!(after("Unknown"), None);
    }
}
