//! What the caches and the controller say of one cluster at one moment. Decisions read this instead of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, Pod, Service};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use paceline_driver::{Phase, View};
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{Endpoint, Metadata};
use paceline_protocol::report::Report;
use paceline_resources::latest::{BrokerCluster, Listener};
use paceline_resources::names::CLUSTER_LABEL;

use crate::context::Context;
use crate::objects::{self, network};

pub struct Snapshot {
    pub now: Timestamp,
    pub pods: BTreeMap<BrokerId, Arc<Pod>>,
    /// Those that the pods are on, by name.
    pub nodes: BTreeMap<String, Arc<Node>>,
    /// All in the namespace, by name.
    pub services: BTreeMap<String, Arc<Service>>,
    /// Also those of brokers that have no pod.
    pub claims: BTreeMap<(BrokerId, usize), Arc<PersistentVolumeClaim>>,
    pub stateful_set: Option<Arc<StatefulSet>>,
    pub view: View,
    pub report: Arc<Report>,
}

fn node_name(pod: &Pod) -> Option<&String> {
    pod.spec.as_ref()?.node_name.as_ref()
}

impl Snapshot {
    /// A step takes its own, since the one before it may have waited for the API server.
    pub fn take(context: &Context) -> Self {
        let (caches, namespace) = (context.caches(), &context.namespace);
        let view = context.controller.view().borrow().clone();
        let pods: BTreeMap<_, _> = (caches.pods.in_namespace(namespace).into_iter())
            .filter(|pod| pod.labels().get(CLUSTER_LABEL) == Some(&context.name))
            .filter_map(|pod| Some((objects::broker_of(&context.name, &pod.name_any())?, pod)))
            .collect();
        let nodes = pods.values().filter_map(|pod| caches.nodes.get("", node_name(pod)?));
        Self {
            now: Timestamp::now(),
            nodes: nodes.map(|node| (node.name_any(), node)).collect(),
            pods,
            services: caches.services.in_namespace(namespace).into_iter().map(|one| (one.name_any(), one)).collect(),
            claims: (caches.claims.in_namespace(namespace).into_iter())
                .filter(|claim| claim.labels().get(CLUSTER_LABEL) == Some(&context.name))
                .filter_map(|claim| Some((objects::volume_of(&context.name, &claim.name_any())?, claim)))
                .collect(),
            stateful_set: caches.stateful_sets.get(namespace, &context.name),
            view,
            report: context.controller.reports().borrow().clone(),
        }
    }

    /// The committed state, once the controller can be trusted with it.
    pub fn metadata(&self) -> Option<&Metadata> {
        self.view.metadata.as_deref().filter(|_| self.view.phase == Phase::Active)
    }

    pub fn node(&self, broker: BrokerId) -> Option<&Node> {
        self.nodes.get(node_name(self.pods.get(&broker)?)?).map(Arc::as_ref)
    }

    /// Where clients of `listener` reach a broker, or with None the bootstrap Service.
    pub fn address(
        &self,
        cluster: &BrokerCluster,
        listener: &Listener,
        broker: Option<BrokerId>,
        node: Option<&Node>,
    ) -> Option<Endpoint> {
        let service = self.services.get(&network::service_name(&cluster.name_any(), listener, broker))?;
        network::address(listener, broker, service, node)
    }
}
