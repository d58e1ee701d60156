//! What Kubernetes knows of each broker: its pod, node, rack and addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStatus, Node, Pod, PodCondition};
use kube::ResourceExt;
use paceline_driver::Target;
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{BrokerState, Endpoint};
use paceline_resources::names::CLUSTER_LABEL;
use paceline_resources::{BrokerCluster, Listener};

use crate::context::Context;
use crate::kubernetes::age;
use crate::objects::stateful_set::CONTAINER;
use crate::objects::{self, CONTROL_PORT, network};
use crate::reconciler::{Pass, Reconciler, Triggers};

/// A new pod often waits a little for its volume or for a node to be added.
const SCHEDULING_GRACE: Duration = Duration::from_secs(30);

pub fn pods(context: &Context) -> BTreeMap<BrokerId, Arc<Pod>> {
    let pods = context.caches().pods.in_namespace(&context.namespace).into_iter();
    pods.filter(|pod| pod.labels().get(CLUSTER_LABEL) == Some(&context.name))
        .filter_map(|pod| Some((objects::broker_of(&context.name, &pod.name_any())?, pod)))
        .collect()
}

pub fn node(context: &Context, pod: &Pod) -> Option<Arc<Node>> {
    context.caches().nodes.get("", pod.spec.as_ref()?.node_name.as_ref()?)
}

pub fn rack(cluster: &BrokerCluster, node: &Node) -> Option<String> {
    node.labels().get(&cluster.spec.rack_label).filter(|rack| !rack.is_empty()).cloned()
}

/// Brokers that should lead nothing: their node is cordoned, or clients may not reach their new pod yet.
pub fn cordoned(context: &Context) -> BTreeSet<BrokerId> {
    let is_cordoned = |pod: &Pod| node(context, pod).and_then(|node| node.spec.as_ref()?.unschedulable) == Some(true);
    pods(context)
        .into_iter()
        .filter(|(_, pod)| is_cordoned(pod) || !is_reachable(pod))
        .map(|(broker, _)| broker)
        .collect()
}

/// `spec.replicas`, or more while the controller needs a broker beyond them or cannot tell yet.
pub fn pods_wanted(context: &Context, cluster: &BrokerCluster) -> i32 {
    let needed = context.controller.view().borrow().brokers_needed.last().map_or(0, |broker| broker.0 + 1);
    let told = context.metadata().and_then(|metadata| metadata.cluster.policy.brokers).map(i64::from);
    let set = context.caches().stateful_sets.get(&context.namespace, &context.name);
    let running = set.and_then(|set| set.spec.as_ref()?.replicas).unwrap_or_default();
    // A cluster that has never formed has no data to keep, and may be waiting for the very pods that are to go.
    let formed = cluster.status.as_ref().is_some_and(|status| status.cluster_id.is_some());
    let may_shrink = told == Some(cluster.spec.replicas.into()) || !formed;
    cluster.spec.replicas.max(needed).max(if may_shrink { 0 } else { running })
}

/// Where clients of `listener` reach a broker, or with None the bootstrap Service.
pub fn address(
    context: &Context,
    listener: &Listener,
    broker: Option<BrokerId>,
    node: Option<&Node>,
) -> Option<Endpoint> {
    let service =
        context.caches().services.get(&context.namespace, &network::service_name(&context.name, listener, broker))?;
    network::address(listener, broker, &service, node)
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

/// A pod as the planner sees it. Whether it is outdated is left for the caller.
pub fn describe(pod: &Pod) -> paceline_planner::Pod {
    paceline_planner::Pod {
        outdated: false,
        terminating: pod.metadata.deletion_timestamp.is_some(),
        ready: is_ready(pod),
        running: broker_container(pod).and_then(|container| container.state.as_ref()?.running.as_ref()).is_some(),
        failure: failure(pod),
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
    pub fn of(context: &Context) -> Self {
        let (mut readiness, metadata) = (Self::default(), context.metadata());
        for (broker, pod) in pods(context) {
            let pod = describe(&pod);
            let is_down = metadata.as_ref().map_or(!pod.running, |metadata| {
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
fn failure(pod: &Pod) -> Option<String> {
    if let Some(scheduled) = condition(pod, "PodScheduled").filter(|scheduled| scheduled.status == "False") {
        let cause = scheduled.message.as_deref().unwrap_or_default();
        return (age(pod) > SCHEDULING_GRACE).then(|| format!("its pod cannot be scheduled: {cause}"));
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

/// Tells the controller whom to dial. It writes nothing, so a slow API server never delays it.
pub struct AddressReconciler;

impl AddressReconciler {
    pub fn tell(context: &Context, cluster: &BrokerCluster) {
        let (pods, listeners) = (pods(context), cluster.spec.effective_listeners());
        let view = context.controller.view();
        let metadata = view.borrow().metadata.clone();
        let target = |broker: BrokerId| {
            let pod = pods.get(&broker);
            let node = pod.and_then(|pod| node(context, pod));
            // The pod's own address: a Service with no endpoint refuses connections, which would pass for a death.
            let status = pod.and_then(|pod| pod.status.as_ref());
            let running = status.filter(|status| !matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")));
            let control =
                running.and_then(|status| status.pod_ip.clone()).map(|host| Endpoint { host, port: CONTROL_PORT });
            let rack = match &node {
                Some(node) => rack(cluster, node),
                None => metadata.as_ref().and_then(|metadata| metadata.brokers.get(&broker)?.rack.clone()),
            };
            let told = |listener: &Listener| {
                Some((listener.name.clone(), address(context, listener, Some(broker), node.as_deref())?))
            };
            (broker, Target { control, rack, clients: listeners.iter().filter_map(told).collect() })
        };
        context.controller.set_brokers((0..pods_wanted(context, cluster)).map(BrokerId).map(target).collect());
    }
}

impl Reconciler for AddressReconciler {
    const KIND: &'static str = "Pod";
    const PAUSE: Duration = Duration::from_millis(20);

    fn triggers(context: &Context) -> Triggers {
        let caches = context.caches();
        Triggers::default()
            .on(context.controller.view())
            .on(caches.pods.changes())
            .on(caches.nodes.changes())
            .on(caches.services.changes())
            .on(caches.stateful_sets.changes())
    }

    async fn pass(&mut self, context: &Context, cluster: &Arc<BrokerCluster>) -> Pass {
        Self::tell(context, cluster);
        Pass::Settled
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn crash_loop_is_a_failure_but_a_power_cut_is_not() {
        let after = |reason: &str| {
            let ended = json!({"exitCode": 2, "reason": reason, "message": "starting\nerror: no such flag\n\nUsage"});
            let container = json!({"name": "broker", "restartCount": 1, "state": {"terminated": ended}});
            failure(&serde_json::from_value(json!({"status": {"containerStatuses": [container]}})).unwrap())
        };
        assert_eq!(after("Error").unwrap(), "container broker keeps ending with code 2: error: no such flag");
        assert_eq!(after("Unknown"), None);
    }
}
