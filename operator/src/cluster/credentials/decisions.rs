//! Which certificates a cluster needs, and whom each must name.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use paceline_protocol::BrokerId;
use paceline_resources::latest::{BrokerCluster, Exposure};
use paceline_rpc::Role;

use crate::certificates::Subject;
use crate::cluster::snapshot::Snapshot;
use crate::kubernetes::Progress;
use crate::objects::{self, network};

/// A NodePort's certificate names this many nodes besides the brokers' own, so a pod that moves is covered at once.
const SPARE_NODES: usize = 200;

/// What one Secret holds.
#[derive(Debug, PartialEq)]
pub enum Content {
    /// A certificate from the members' authority.
    Member(Subject),
    /// A certificate from the clients' authority.
    Listener(Subject),
    /// The certificate of the clients' authority, without a key.
    ClientAuthority,
}

pub fn role(role: Role) -> Subject {
    let name = role.certificate_name().to_owned();
    Subject { common_name: name.clone(), hosts: [name].into(), unit: None }
}

/// The Secrets to keep, by name. `nodes` are all that Kubernetes has.
pub fn secrets(
    snapshot: &Snapshot,
    cluster: &BrokerCluster,
    pods: i32,
    nodes: &[Arc<Node>],
    domain: &str,
) -> Vec<(String, Content)> {
    let name = cluster.name_any();
    let mut wanted = vec![(objects::members_secret(&name), Content::Member(role(Role::Broker)))];
    if cluster.spec.listeners.iter().any(|listener| listener.tls) {
        let subject = Subject {
            unit: None,
            common_name: format!("{name} brokers"),
            hosts: listener_hosts(snapshot, cluster, pods, nodes, domain),
        };
        wanted.push((objects::listeners_secret(&name), Content::Listener(subject)));
        wanted.push((format!("{name}-ca"), Content::ClientAuthority));
    }
    wanted
}

/// Every name by which a client may reach a listener that uses the operator's certificate.
fn listener_hosts(
    snapshot: &Snapshot,
    cluster: &BrokerCluster,
    pods: i32,
    nodes: &[Arc<Node>],
    domain: &str,
) -> BTreeSet<String> {
    let (name, namespace) = (cluster.name_any(), cluster.namespace().unwrap_or_default());
    let mut hosts = BTreeSet::new();
    for listener in
        cluster.spec.listeners.iter().filter(|listener| listener.tls && listener.certificate_secret.is_none())
    {
        for broker in std::iter::once(None).chain((0..pods).map(|id| Some(BrokerId(id)))) {
            let service = network::service_name(&name, listener, broker);
            let suffixes = ["", ".svc", ".svc.cluster.local", &format!(".svc.{domain}")];
            hosts.extend(suffixes.map(|suffix| format!("{service}.{namespace}{suffix}")));
            hosts.insert(service);
            let node = broker.and_then(|broker| snapshot.node(broker));
            hosts.extend(snapshot.address(cluster, listener, broker, node).map(|address| address.host));
        }
        if listener.exposure == Exposure::NodePort {
            hosts.extend(nodes.iter().take(SPARE_NODES).filter_map(|node| network::node_address(node)));
        }
    }
    hosts
}

/// Waits for the Secret of each listener that brings its own certificate.
pub fn check_own_certificates(cluster: &BrokerCluster, exists: impl Fn(&str) -> bool) -> Result<(), Progress> {
    let mut own = cluster.spec.listeners.iter().filter_map(|listener| listener.certificate_secret.as_ref());
    match own.find(|secret| !exists(secret)) {
        Some(secret) => Err(Progress::working("SecretMissing", format!("a listener needs Secret {secret}"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{cluster, object};

    #[test]
    fn clients_get_certificates_only_with_a_tls_listener() {
        let names = |tls: bool| {
            let cluster = cluster(json!({"listeners": [{"name": "apps", "port": 9093, "tls": tls}]}));
            Vec::from_iter(
                secrets(&Snapshot::healthy(), &cluster, 3, &[], "cluster.local").into_iter().map(|(name, _)| name),
            )
        };
        assert_eq!(names(false), ["main-members"]);
        assert_eq!(names(true), ["main-members", "main-listeners", "main-ca"]);
    }

    #[test]
    fn certificate_names_each_service_and_spare_node_but_no_listener_that_has_its_own() {
        let cluster = cluster(json!({"listeners": [
            {"name": "out", "port": 9094, "tls": true, "type": "NodePort"},
            {"name": "own", "port": 9095, "tls": true, "type": "LoadBalancer", "certificateSecret": "bought"},
        ]}));
        let spare = object("spare", json!({"status": {"addresses": [{"type": "InternalIP", "address": "10.1.0.9"}]}}));
        let hosts = listener_hosts(&Snapshot::healthy(), &cluster, 2, &[Arc::new(spare)], "corp");
        for host in [
            "main-out-bootstrap",
            "main-out-0.logs",
            "main-out-1.logs.svc.cluster.local",
            "main-out-1.logs.svc.corp",
            "10.1.0.9",
        ] {
            assert!(hosts.contains(host), "{host} is not in {hosts:?}");
        }
        assert!(!hosts.iter().any(|host| host.contains("own") || host.contains("out-2")), "{hosts:?}");

        assert_eq!(check_own_certificates(&cluster, |secret| secret == "bought"), Ok(()));
        let missing = Progress::working("SecretMissing", "a listener needs Secret bought");
        assert_eq!(check_own_certificates(&cluster, |_| false), Err(missing));
    }
}
