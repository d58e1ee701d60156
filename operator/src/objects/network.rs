//! Services, the addresses that they give clients, and the NetworkPolicy.

use k8s_openapi::api::core::v1::{Node, Service};
use kube::ResourceExt;
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::Endpoint;
use paceline_resources::latest::{BrokerCluster, Exposure, Fragment, Listener};
use serde_json::{Value, json};

use super::{CONTROL_PORT, METRICS_PORT, REPLICATION_PORT, child, pod_name, selector};

/// The Service through which `listener` reaches one broker, or with None any broker.
pub fn service_name(cluster: &str, listener: &Listener, broker: Option<BrokerId>) -> String {
    match listener.exposure {
        Exposure::ClusterIP => format!("{cluster}-{}", suffix(broker)),
        _ => format!("{cluster}-{}-{}", listener.name, suffix(broker)),
    }
}

fn suffix(broker: Option<BrokerId>) -> String {
    broker.map_or_else(|| "bootstrap".to_owned(), |broker| broker.to_string())
}

/// The target is the port's name, so a Service serves old and new pods while a changed number rolls out.
fn port(name: &str, number: u16) -> Value {
    json!({"name": name, "port": number, "targetPort": name})
}

fn service(cluster: &BrokerCluster, name: &str, broker: Option<BrokerId>, ports: Vec<Value>) -> Value {
    let mut service =
        json!({"metadata": child(cluster, name), "spec": {"selector": selector(cluster), "ports": ports}});
    if let Some(broker) = broker {
        let spec = &mut service["spec"];
        spec["selector"]["statefulset.kubernetes.io/pod-name"] = json!(pod_name(&cluster.name_any(), broker));
        // The controller decides who serves. A broker must be reachable before it is ready, and while it stops.
        spec["publishNotReadyAddresses"] = json!(true);
    }
    service
}

/// Every Service of a cluster with this many pods. The bootstrap Services lead only to ready pods, unless
/// `bootstrap_to_unready`.
pub fn services(cluster: &BrokerCluster, pods: i32, bootstrap_to_unready: bool) -> Vec<Value> {
    let name = cluster.name_any();
    let listeners = cluster.spec.effective_listeners();
    let (inside, outside): (Vec<_>, Vec<_>) = listeners.iter().partition(|one| one.exposure == Exposure::ClusterIP);
    // A service mesh carries a connection to a pod's own address only if a headless Service lists its port.
    let mut control = port("control", CONTROL_PORT);
    control["appProtocol"] = json!("tcp");
    let mut headless = service(cluster, &format!("{name}-brokers"), None, vec![port("metrics", METRICS_PORT), control]);
    headless["spec"]["clusterIP"] = json!("None");
    headless["spec"]["publishNotReadyAddresses"] = json!(true);
    let mut services = vec![headless];
    for broker in std::iter::once(None).chain((0..pods).map(|id| Some(BrokerId(id)))) {
        let mut ports: Vec<_> = inside.iter().map(|listener| port(&listener.name, listener.port)).collect();
        if broker.is_some() {
            ports.extend([port("control", CONTROL_PORT), port("replication", REPLICATION_PORT)]);
        }
        if !ports.is_empty() {
            services.push(service(cluster, &format!("{name}-{}", suffix(broker)), broker, ports));
        }
        for listener in &outside {
            let ports = vec![port(&listener.name, listener.port)];
            let mut service = service(cluster, &service_name(&name, listener, broker), broker, ports);
            service["spec"]["type"] = json!(listener.exposure);
            let spec = &mut service["spec"];
            if let Some(first) = listener.first_node_port {
                spec["ports"][0]["nodePort"] = json!(i32::from(first) + broker.map_or(0, |broker| broker.0 + 1));
            }
            let ranges = Some(&listener.source_ranges).filter(|ranges| !ranges.is_empty());
            let chosen = [
                ("loadBalancerSourceRanges", json!(ranges)),
                ("loadBalancerClass", json!(listener.load_balancer_class)),
                ("externalTrafficPolicy", json!(listener.external_traffic_policy)),
            ];
            chosen.into_iter().filter(|(_, value)| !value.is_null()).for_each(|(field, value)| spec[field] = value);
            for (key, value) in &listener.service_annotations {
                service["metadata"]["annotations"][key] = json!(value.replace("{id}", &suffix(broker)));
            }
            services.push(service);
        }
    }
    if bootstrap_to_unready {
        services.iter_mut().for_each(|service| service["spec"]["publishNotReadyAddresses"] = json!(true));
    }
    services
}

/// The address by which a node is reached from outside.
pub fn node_address(node: &Node) -> Option<String> {
    let addresses = node.status.as_ref()?.addresses.as_ref()?;
    let of_type = |wanted: &str| addresses.iter().find(|address| address.type_ == wanted);
    Some(of_type("ExternalIP").or_else(|| of_type("InternalIP"))?.address.clone())
}

/// Where clients of `listener` reach `service`, once that is known. A NodePort is given on `node`.
pub fn address(
    listener: &Listener,
    broker: Option<BrokerId>,
    service: &Service,
    node: Option<&Node>,
) -> Option<Endpoint> {
    // Each broker's own host says nothing of the bootstrap Service's.
    let chosen = listener.advertised_host.as_ref().filter(|host| broker.is_some() || !host.contains("{id}"));
    let host = chosen.map(|host| host.replace("{id}", &suffix(broker))).or_else(|| match listener.exposure {
        Exposure::ClusterIP => Some(format!("{}.{}.svc", service.name_any(), service.namespace()?)),
        Exposure::NodePort => node_address(node?),
        Exposure::LoadBalancer => {
            let ingress = service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first()?;
            ingress.hostname.clone().or_else(|| ingress.ip.clone())
        }
    })?;
    let advertised = listener.advertised_port.filter(|_| chosen.is_some() || listener.advertised_host.is_none());
    let port = match (advertised, listener.exposure) {
        (Some(port), _) => port,
        (_, Exposure::NodePort) => service.spec.as_ref()?.ports.as_ref()?.first()?.node_port?.try_into().ok()?,
        _ => listener.port,
    };
    Some(Endpoint { host, port })
}

/// The NetworkPolicy, if the spec asks for one.
pub fn policy(cluster: &BrokerCluster, operator_namespace: &str) -> Option<Value> {
    let wanted = cluster.spec.network_policy.as_ref()?;
    let rule = |port: u16, from: Value| json!({"ports": [{"port": port, "protocol": "TCP"}], "from": from});
    let brokers = json!({"podSelector": {"matchLabels": selector(cluster)}});
    let operator = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": operator_namespace}},
        "podSelector": {"matchLabels": {"app.kubernetes.io/name": "paceline", "app.kubernetes.io/component": "operator"}},
    });
    let mut ingress = vec![
        rule(CONTROL_PORT, json!([brokers, operator])),
        rule(REPLICATION_PORT, json!([brokers])),
        rule(METRICS_PORT, json!(wanted.metrics)),
    ];
    for listener in cluster.spec.effective_listeners() {
        let from: &[Fragment] = if listener.exposure == Exposure::ClusterIP { &wanted.clients } else { &[] };
        ingress.push(rule(listener.port, json!(from)));
    }
    Some(json!({
        "metadata": child(cluster, &cluster.name_any()),
        "spec": {"podSelector": {"matchLabels": selector(cluster)}, "policyTypes": ["Ingress"], "ingress": ingress},
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn load_balancer_has_no_address_until_it_is_given_one() {
        let mut listener = Listener::plain();
        listener.exposure = Exposure::LoadBalancer;
        let told = |listener: &Listener, service: &Value| {
            let service = serde_json::from_value(service.clone()).unwrap();
            address(listener, Some(BrokerId(2)), &service, None).map(|endpoint| endpoint.to_string())
        };
        let given = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}});
        assert_eq!(told(&listener, &json!({})), None);
        assert_eq!(told(&listener, &given).unwrap(), "192.0.2.7:9092");
        listener.advertised_host = Some("broker-{id}.example".into());
        assert_eq!(told(&listener, &given).unwrap(), "broker-2.example:9092");
        listener.advertised_port = Some(443);
        assert_eq!(told(&listener, &given).unwrap(), "broker-2.example:443");
    }
}
