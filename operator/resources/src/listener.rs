//! How clients reach a `BrokerCluster`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Fragment;

/// A port for clients.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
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
    /// `Scram` takes SCRAM-SHA-256 and -512. `Plain` takes those and PLAIN. `OAuth` takes OAUTHBEARER. With anything
    /// but `None`, a client may do only what its BrokerUser allows.
    #[serde(default)]
    pub authentication: ListenerAuthentication,
    /// Whose tokens `OAuth` accepts. By default, this Kubernetes cluster's ServiceAccount tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OAuth>,
    /// The host that clients are told, in place of the Service's, node's or load balancer's address. `{id}` stands
    /// for the broker's ID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), regex(pattern = r"^([a-zA-Z0-9.:-]|\{id\})+$"))]
    pub advertised_host: Option<String>,
    /// Annotations for the listener's NodePort or LoadBalancer Services. `{id}` stands for the broker's ID, or for
    /// `bootstrap`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub service_annotations: BTreeMap<String, String>,
    /// The port that clients are told, in place of `port` or the node port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub advertised_port: Option<u16>,
    /// The CIDR ranges that the load balancers admit. Anyone, if left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(max = 64)))]
    pub source_ranges: Vec<String>,
    /// Which implementation makes the load balancers. Kubernetes does not let it change on an existing Service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317))]
    pub load_balancer_class: Option<String>,
    /// `Local` keeps clients' addresses, and saves a hop between nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_traffic_policy: Option<ExternalTrafficPolicy>,
    /// The node port of the bootstrap Service. Broker N has the one N + 1 above it. Kubernetes chooses, if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub first_node_port: Option<u16>,
}

/// A Service's field of this name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ExternalTrafficPolicy {
    Cluster,
    Local,
}

impl Listener {
    /// What a cluster has if its spec names no listener.
    pub fn plain() -> Self {
        Self { name: "plain".into(), port: 9092, ..Self::default() }
    }
}

/// The type of a listener's Services.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Exposure {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
}

/// How a listener's clients prove who they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ListenerAuthentication {
    #[default]
    None,
    Scram,
    Plain,
    Certificate,
    OAuth,
}

/// The issuer of a listener's tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct OAuth {
    /// An outside issuer, exactly as its tokens' `iss` claim names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub issuer: Option<String>,
    /// What a token's `aud` claim must hold. The default is `paceline`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub audience: Option<String>,
    /// Where the issuer's keys are. By default, where its OpenID configuration says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048), regex(pattern = r"^https?://"))]
    pub jwks_uri: Option<String>,
    /// The claim that holds the user's name. The default is `sub`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub user_claim: Option<String>,
    /// A Secret whose `ca.crt` certifies the issuer's server, in place of the public authorities.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub ca_secret: Option<String>,
}

/// Who may connect to the brokers. The control and replication ports are open only to brokers and the operator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NetworkPolicy {
    /// NetworkPolicy peers that may reach the `ClusterIP` listeners. Anyone, if left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clients: Vec<Fragment>,
    /// NetworkPolicy peers that may reach the metrics port. Anyone, if left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub metrics: Vec<Fragment>,
}
