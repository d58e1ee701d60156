//! The types that have gained fields since release 0.1.0, as they were then.
//!
//! A program may build them field by field, so they can never change. They read today's resources and pass over the
//! newer fields, but fail on a newer value of an enum. [`crate::latest`] has them all.

use std::collections::BTreeMap;

use kube::CustomResource;
use paceline_protocol::admin::TopicDeclaration;
use paceline_protocol::users;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::{three, zone_label};
use crate::conditions::unobserved;
use crate::values::{BYTES_PATTERN, is_default};
use crate::{
    Acl, BrokerClusterStatus, Condition, ConfigValues, DeletionPolicy, Exposure, Fragment, Invalid, MAX_PARTITIONS,
    MAX_REPLICAS, NetworkPolicy, Quotas, Scaling, SecretKey, TopicStatus, latest,
};

/// What the cluster should be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "paceline.dev", version = "v1alpha1", kind = "BrokerCluster", namespaced, category = "paceline")]
#[kube(status = "BrokerClusterStatus", derive = "PartialEq", doc = "A cluster of Paceline brokers.")]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(printcolumn(name = "Brokers", type_ = "integer", json_path = ".spec.replicas"))]
#[kube(printcolumn(name = "Active", type_ = "integer", json_path = ".status.activeBrokers"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"))]
#[kube(printcolumn(name = "Status", type_ = "string", json_path = ".status.summary"))]
#[kube(printcolumn(name = "Bootstrap", type_ = "string", json_path = ".status.bootstrap", priority = "1"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct BrokerClusterSpec {
    /// The number of brokers. Leaving brokers are emptied before their pods go.
    #[serde(default = "three")]
    #[schemars(range(min = 1, max = 1000))]
    pub replicas: i32,
    /// The brokers' image. Without it they keep the one that they were created with, which was the operator's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub image: Option<String>,
    /// The node label that gives a broker its rack.
    #[serde(default = "zone_label")]
    #[schemars(length(min = 1, max = 317))]
    pub rack_label: String,
    /// Each broker's volumes.
    #[serde(default)]
    pub storage: Storage,
    /// Broker configs and topic defaults by their Kafka names, as strings, numbers or booleans.
    #[serde(default, skip_serializing_if = "ConfigValues::is_empty")]
    pub config: ConfigValues,
    /// Brokers that lead nothing while another can.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000), inner(range(min = 0, max = i32::MAX)))]
    pub demoted: Vec<i32>,
    /// How brokers are restarted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Rollout,
    /// What happens when `replicas` changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scaling: Scaling,
    /// The broker container's requests and limits.
    #[serde(default, skip_serializing_if = "Fragment::is_empty")]
    pub resources: Fragment,
    /// Part of a PodTemplateSpec, merged over the operator's. The broker's container is named `broker`.
    #[serde(default, skip_serializing_if = "Fragment::is_empty")]
    pub pod_template: Fragment,
    /// Where clients connect. If left out, there is one listener, `plain`, on port 9092 inside the cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub listeners: Vec<Listener>,
    /// Encrypts the records that brokers copy to each other. Brokers authenticate each other either way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub encrypt_replication: bool,
    /// If set, the operator keeps a NetworkPolicy for the brokers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network_policy: Option<NetworkPolicy>,
}

/// A broker's volumes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Storage {
    /// The size of each volume. Raising it grows the claims in place. It cannot shrink.
    #[schemars(length(max = 32), regex(pattern = BYTES_PATTERN))]
    pub size: String,
    /// The StorageClass, if not the default one. It cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub class_name: Option<String>,
    /// Volumes for each broker. It cannot change.
    #[schemars(range(min = 1, max = 32))]
    pub volumes: i32,
}

impl Default for Storage {
    fn default() -> Self {
        Self { size: "10Gi".into(), class_name: None, volumes: 1 }
    }
}

/// How brokers are restarted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    /// Holds a roll between brokers.
    pub paused: bool,
    /// A topic with one replica, or with min ISR equal to its replication factor, takes no writes while one of
    /// its brokers restarts. If true, rolls and drains wait until no such topic is left. If false, they go on
    /// with a warning.
    pub wait_for_fragile_topics: bool,
}

/// A port for clients.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    /// It also names the port, and the Services of a listener that is reached from outside.
    #[schemars(length(max = 15), regex(pattern = r"^[a-z](-?[a-z0-9])*$"))]
    pub name: String,
    /// The port on the brokers and on their Services.
    #[schemars(range(min = 1024, max = 65535))]
    pub port: u16,
    /// `ClusterIP` is reached from inside Kubernetes. The others give each broker a Service of that type.
    #[serde(default, rename = "type")]
    pub exposure: Exposure,
    /// Whether connections are encrypted.
    #[serde(default)]
    pub tls: bool,
    /// A `kubernetes.io/tls` Secret to serve, in place of a certificate from the operator's CA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub certificate_secret: Option<String>,
    /// `Scram` takes SCRAM-SHA-256 and -512. `Plain` takes those and PLAIN. With anything but `None`, a client
    /// may do only what its BrokerUser allows.
    #[serde(default)]
    pub authentication: ListenerAuthentication,
    /// The host that clients are told, in place of the Service's, node's or load balancer's address. `{id}` stands
    /// for the broker's ID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), regex(pattern = r"^([a-zA-Z0-9.:-]|\{id\})+$"))]
    pub advertised_host: Option<String>,
    /// Annotations for the listener's NodePort or LoadBalancer Services. `{id}` stands for the broker's ID, or for
    /// `bootstrap`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub service_annotations: BTreeMap<String, String>,
}

impl Listener {
    /// What a cluster has if its spec names no listener.
    pub fn plain() -> Self {
        Self { name: "plain".into(), port: 9092, ..Self::default() }
    }
}

/// Who the client is and what it may do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "paceline.dev", version = "v1alpha1", kind = "BrokerUser", namespaced, category = "paceline")]
#[kube(status = "BrokerUserStatus", derive = "PartialEq")]
#[kube(doc = "A client's credentials and rights. Its user name is the resource's name.")]
#[kube(printcolumn(name = "Cluster", type_ = "string", json_path = ".status.cluster"))]
#[kube(printcolumn(name = "Authentication", type_ = "string", json_path = ".spec.authentication"))]
#[kube(printcolumn(name = "Secret", type_ = "string", json_path = ".status.secret"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct BrokerUserSpec {
    /// The BrokerCluster in this namespace. Optional where there is just one. It is bound once, for good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub cluster: Option<String>,
    /// `Password` serves for SCRAM and PLAIN. `Certificate` is a client certificate from the operator's CA.
    #[serde(default)]
    pub authentication: UserAuthentication,
    /// Takes the password from a Secret in this namespace. Without it the operator draws one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_secret: Option<SecretKey>,
    /// What the user may do. All else is denied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub acls: Vec<Acl>,
    /// Limits on the user's traffic at each broker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quotas: Option<Quotas>,
}

/// What the topic should be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "paceline.dev", version = "v1alpha1", kind = "Topic", namespaced, category = "paceline")]
#[kube(status = "TopicStatus", derive = "PartialEq", doc = "A topic in a BrokerCluster.")]
#[kube(printcolumn(name = "Cluster", type_ = "string", json_path = ".status.cluster"))]
#[kube(printcolumn(name = "Partitions", type_ = "integer", json_path = ".status.partitions"))]
#[kube(printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.replicationFactor"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"))]
#[kube(printcolumn(name = "Status", type_ = "string", json_path = ".status.summary"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct TopicSpec {
    /// The BrokerCluster in this namespace. Optional where there is just one. It is bound once, for good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub cluster: Option<String>,
    /// The name that clients use. It defaults to `metadata.name`, and cannot change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 249), regex(pattern = r"^[a-zA-Z0-9._-]+$"))]
    pub topic_name: Option<String>,
    /// It can only grow. If left out, a new topic gets `num.partitions` and an existing one keeps what it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_PARTITIONS))]
    pub partitions: Option<i32>,
    /// Copies of each partition. It may change either way. If left out, a new topic gets
    /// `default.replication.factor` and an existing one keeps what it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_REPLICAS))]
    pub replication_factor: Option<i16>,
    /// Topic configs by their Kafka names, as strings, numbers or booleans.
    #[serde(default, skip_serializing_if = "ConfigValues::is_empty")]
    pub config: ConfigValues,
    /// What deleting this resource does to the data: `Retain` (the default) keeps it, `Delete` deletes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion_policy: DeletionPolicy,
}

/// How a user proves who it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UserAuthentication {
    #[default]
    Password,
    Certificate,
}

/// The live user.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerUserStatus {
    /// The generation of the spec that this status describes.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// `Ready`, `Reconciling` and `Stalled`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The BrokerCluster that it is bound to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub cluster: Option<String>,
    /// The Secret for the application to mount.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

/// How a listener's clients prove who they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ListenerAuthentication {
    #[default]
    None,
    Scram,
    Plain,
    Certificate,
}

impl Topic {
    /// The name that clients use.
    pub fn topic_name(&self) -> &str {
        self.spec.topic_name.as_deref().or(self.metadata.name.as_deref()).unwrap_or_default()
    }

    /// Refuses what the API server would refuse in a new resource.
    pub fn check(&self) -> Result<(), Invalid> {
        self.to_latest().check()
    }

    /// Checks the resource, and gives the content of `Command::DeclareTopic`.
    pub fn declaration(&self) -> Result<TopicDeclaration, Invalid> {
        self.to_latest().declaration()
    }

    fn to_latest(&self) -> latest::Topic {
        let TopicSpec { cluster, topic_name, partitions, replication_factor, config, deletion_policy } =
            self.spec.clone();
        let spec = latest::TopicSpec {
            cluster,
            topic_name,
            partitions,
            replication_factor,
            config,
            deletion_policy,
            ..Default::default()
        };
        latest::Topic { metadata: self.metadata.clone(), spec, status: None }
    }
}

impl BrokerClusterSpec {
    /// The listeners in force.
    pub fn effective_listeners(&self) -> Vec<Listener> {
        if self.listeners.is_empty() { vec![Listener::plain()] } else { self.listeners.clone() }
    }
}

impl BrokerUser {
    /// The user as the brokers know it, but for its password and quotas.
    pub fn rights(&self) -> users::User {
        self.to_latest().rights()
    }

    pub fn quotas(&self) -> Result<users::Quotas, Invalid> {
        self.to_latest().quotas()
    }

    fn to_latest(&self) -> latest::BrokerUser {
        let BrokerUserSpec { authentication, acls, quotas, .. } = self.spec.clone();
        let authentication = match authentication {
            UserAuthentication::Password => latest::UserAuthentication::Password,
            UserAuthentication::Certificate => latest::UserAuthentication::Certificate,
        };
        latest::BrokerUser::new("", latest::BrokerUserSpec { authentication, acls, quotas, ..Default::default() })
    }
}
