//! The brokers' StatefulSet.
//!
//! Any change to the pod template restarts every broker, so a release of the operator must render the same template
//! from the same spec.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use kube::ResourceExt;
use paceline_resources::latest::{BrokerCluster, Listener, ListenerAuthentication, RackSpread};
use serde_json::{Value, json};

use super::merge::merge;
use super::{CONTROL_PORT, METRICS_PORT, REPLICATION_PORT, child, listeners_secret, members_secret, selector};

/// The broker's container.
pub const CONTAINER: &str = "broker";
/// On the pod template: a digest of the configs that take effect only at a restart.
pub const CONFIG_ANNOTATION: &str = "paceline.dev/restart-config";

/// The pods' user and group, unless their namespace prescribes others.
pub const USER: i64 = 65532;
const ADVERTISE: &str = "--advertise=$(POD_NAME).";
const MEMBERS_PATH: &str = "/etc/paceline/members";
const LISTENERS_PATH: &str = "/etc/paceline/listeners";

/// What the StatefulSet depends on besides the spec.
pub struct Inputs<'a> {
    /// More than `spec.replicas` while leaving brokers still hold data.
    pub pods: i32,
    pub image: &'a str,
    pub config_digest: &'a str,
    /// A StatefulSet's claim templates cannot change, so this is the size that it was created with.
    pub claim_size: &'a str,
    pub user: i64,
    pub group: i64,
    /// The cluster's Services have IPv6 addresses.
    pub ipv6: bool,
}

pub fn broker_container(pod: &PodSpec) -> Option<&Container> {
    pod.containers.iter().find(|container| container.name == CONTAINER)
}

/// The namespace that this pod was made for.
pub fn advertised_namespace(pod: &PodSpec) -> Option<&str> {
    broker_container(pod)?.args.as_ref()?.iter().find_map(|it| it.strip_prefix(ADVERTISE)?.strip_suffix(".svc"))
}

fn volume_names(cluster: &BrokerCluster) -> impl Iterator<Item = String> {
    (0..cluster.spec.storage.volumes).map(|slot| format!("volume-{slot}"))
}

pub fn stateful_set(cluster: &BrokerCluster, inputs: &Inputs) -> Value {
    let name = cluster.name_any();
    let claim = |volume: String| {
        let mut spec =
            json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": inputs.claim_size}}});
        if let Some(class) = &cluster.spec.storage.class_name {
            spec["storageClassName"] = json!(class);
        }
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": volume}, "spec": spec})
    };
    json!({
        "metadata": child(cluster, &name),
        "spec": {
            "replicas": inputs.pods,
            "serviceName": format!("{name}-brokers"),
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete"},
            "selector": {"matchLabels": selector(cluster)},
            "template": template(cluster, inputs),
            "volumeClaimTemplates": volume_names(cluster).map(claim).collect::<Vec<_>>(),
        },
    })
}

fn template(cluster: &BrokerCluster, inputs: &Inputs) -> Value {
    let ours = json!({"matchLabels": selector(cluster)});
    let mut domains = vec![cluster.spec.rack_label.as_str(), "kubernetes.io/hostname"];
    domains.dedup();
    // A rule can strand a pod whose volume is tied to its node, or whose node has no label, so it must be asked for.
    let spread = domains.iter().map(|domain| {
        let is_rule = **domain == cluster.spec.rack_label && cluster.spec.rack_spread == Some(RackSpread::Required);
        let otherwise = if is_rule { "DoNotSchedule" } else { "ScheduleAnyway" };
        json!({"topologyKey": domain, "maxSkew": 1, "whenUnsatisfiable": otherwise, "labelSelector": ours})
    });
    let apart = domains
        .iter()
        .map(|domain| json!({"weight": 100, "podAffinityTerm": {"topologyKey": domain, "labelSelector": ours}}));
    let volumes = secrets(cluster)
        .into_iter()
        .map(|(name, secret, _)| json!({"name": name, "secret": {"secretName": secret, "defaultMode": 0o440}}));
    let mut template = json!({
        "metadata": {
            "labels": {"app.kubernetes.io/name": "paceline"},
            "annotations": {CONFIG_ANNOTATION: inputs.config_digest},
        },
        "spec": {
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 60,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": inputs.user,
                "runAsGroup": inputs.group,
                "fsGroup": inputs.group,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "topologySpreadConstraints": spread.collect::<Vec<_>>(),
            "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": apart.collect::<Vec<_>>()}},
            "containers": [container(cluster, inputs)],
            "volumes": volumes.collect::<Vec<_>>(),
        },
    });
    merge(&mut template, &json!(cluster.spec.pod_template));
    merge(&mut template, &json!({"metadata": {"labels": selector(cluster)}}));
    template
}

fn certificate_path(listener: &Listener) -> String {
    match listener.certificate_secret {
        Some(_) => format!("/etc/paceline/listener-{}", listener.name),
        None => LISTENERS_PATH.to_owned(),
    }
}

/// The Secrets to mount, each as the volume's name, the Secret's name and the path.
fn secrets(cluster: &BrokerCluster) -> Vec<(String, String, String)> {
    let name = cluster.name_any();
    let mut secrets = vec![("members".to_owned(), members_secret(&name), MEMBERS_PATH.to_owned())];
    if cluster.spec.listeners.iter().any(|listener| listener.tls) {
        secrets.push(("listeners".to_owned(), listeners_secret(&name), LISTENERS_PATH.to_owned()));
    }
    secrets.extend(cluster.spec.listeners.iter().filter_map(|listener| {
        Some((format!("listener-{}", listener.name), listener.certificate_secret.clone()?, certificate_path(listener)))
    }));
    secrets
}

fn listener_argument(listener: &Listener) -> String {
    let tls = if listener.tls { format!(",tls={}", certificate_path(listener)) } else { String::new() };
    let authentication = match listener.authentication {
        ListenerAuthentication::None => String::new(),
        ListenerAuthentication::Scram => ",auth=scram".to_owned(),
        ListenerAuthentication::Plain => ",auth=plain".to_owned(),
        ListenerAuthentication::Certificate => format!(",auth=certificate,client-ca={LISTENERS_PATH}/ca.crt"),
        ListenerAuthentication::OAuth => ",auth=oauth".to_owned(),
    };
    format!("--listener={}={}{tls}{authentication}", listener.name, listener.port)
}

fn container(cluster: &BrokerCluster, inputs: &Inputs) -> Value {
    let spec = &cluster.spec;
    let mut arguments = vec![
        "broker".to_owned(),
        "--pod-name=$(POD_NAME)".to_owned(),
        format!("--bind={}", if inputs.ipv6 { "::" } else { "0.0.0.0" }),
        format!("{ADVERTISE}{}.svc", cluster.namespace().unwrap_or_default()),
        format!("--credentials={MEMBERS_PATH}"),
    ];
    arguments.extend(spec.encrypt_replication.then(|| "--encrypt-replication".to_owned()));
    arguments.extend(spec.listeners.iter().map(listener_argument));
    let mut mounts = Vec::new();
    for volume in volume_names(cluster) {
        let path = format!("/var/lib/paceline/{volume}");
        arguments.push(format!("--volume={path}"));
        mounts.push(json!({"name": volume, "mountPath": path}));
    }
    let secrets = secrets(cluster).into_iter();
    mounts.extend(secrets.map(|(name, _, path)| json!({"name": name, "mountPath": path, "readOnly": true})));
    let listeners = spec.effective_listeners();
    let own = [("control", CONTROL_PORT), ("replication", REPLICATION_PORT), ("metrics", METRICS_PORT)];
    let ports = listeners.iter().map(|listener| (listener.name.as_str(), listener.port)).chain(own);
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let probe = |path, period, failures| {
        let get = json!({"path": path, "port": "metrics"});
        json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
    };
    let default_resources = || json!({"requests": {"cpu": "100m", "memory": "128Mi"}});
    json!({
        "name": CONTAINER,
        "image": inputs.image,
        "imagePullPolicy": "IfNotPresent",
        "args": arguments,
        "env": [field("POD_NAME", "metadata.name")],
        "ports": ports.map(|(name, port)| json!({"name": name, "containerPort": port})).collect::<Vec<_>>(),
        "resources": if spec.resources.is_empty() { default_resources() } else { json!(spec.resources) },
        "volumeMounts": mounts,
        "readinessProbe": probe("/readyz", 1, 3),
        // It answers from the first moment, so a long recovery is never killed.
        "livenessProbe": probe("/healthz", 10, 6),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::digest;

    fn template_of(spec: Value) -> Value {
        let cluster = BrokerCluster::new("main", serde_json::from_value(spec).unwrap());
        template(
            &cluster,
            &Inputs {
                pods: 3,
                image: "image",
                config_digest: "0",
                claim_size: "1Gi",
                user: USER,
                group: USER,
                ipv6: false,
            },
        )
    }

    #[test]
    fn default_template_is_the_one_that_running_clusters_have() {
        let message = "this change would restart every broker when only the operator is upgraded";
        assert_eq!(digest(&template_of(json!({}))), "c5f088856fcead0e", "{message}");
    }

    #[test]
    fn fields_that_apply_live_leave_the_template_alone() {
        let live = json!({"replicas": 5, "demoted": [1], "evacuated": [2], "storage": {"size": "1Ti"}, "rollout": {"paused": true}});
        assert_eq!(template_of(live), template_of(json!({})));
    }

    #[test]
    fn pod_template_cannot_take_pods_out_of_the_cluster() {
        let template =
            template_of(json!({"podTemplate": {"metadata": {"labels": {"paceline.dev/cluster": "x", "a": "b"}}}}));
        assert_eq!(template["metadata"]["labels"]["paceline.dev/cluster"], "main");
        assert_eq!(template["metadata"]["labels"]["a"], "b");
    }
}
