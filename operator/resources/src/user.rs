//! `BrokerUser`: a client's credentials and rights.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::{Condition, unobserved};

/// Who the client is and what it may do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "paceline.dev", version = "v1alpha1", kind = "BrokerUser", namespaced, category = "paceline")]
#[kube(shortname = "plu")]
#[kube(status = "BrokerUserStatus", derive = "PartialEq")]
#[kube(
    doc = "A client's credentials and rights. Its user name is the resource's name, and for a tenant `NAMESPACE.NAME`."
)]
#[kube(printcolumn(name = "Cluster", type_ = "string", json_path = ".status.cluster"))]
#[kube(printcolumn(name = "Authentication", type_ = "string", json_path = ".spec.authentication"))]
#[kube(printcolumn(name = "Secret", type_ = "string", json_path = ".status.secret"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"))]
#[kube(printcolumn(name = "Username", type_ = "string", json_path = ".status.username", priority = "1"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BrokerUserSpec {
    /// The BrokerCluster. Optional where its namespace has just one. It is bound once, for good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub cluster: Option<String>,
    /// The namespace of the BrokerCluster, which must list this one among its tenants. It is bound once, for good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = crate::tenant::NAMESPACE_PATTERN))]
    pub cluster_namespace: Option<String>,
    /// `Password` serves for SCRAM and PLAIN. `Certificate` is a client certificate from the operator's CA.
    /// `ServiceAccount` is a pod's projected token. `OAuth` is a token from a listener's `oauth.issuer`.
    #[serde(default)]
    pub authentication: UserAuthentication,
    /// The ServiceAccount in this namespace whose pods log in as this user. It defaults to `metadata.name`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub service_account_name: Option<String>,
    /// Takes the password from a Secret in this namespace. Without it the operator draws one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_secret: Option<SecretKey>,
    /// How long the old password stays valid after a change. With none, its connections close at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 2_592_000))]
    pub password_overlap_seconds: Option<u32>,
    /// What the user may do. All else is denied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub acls: Vec<Acl>,
    /// Limits on the user's traffic at each broker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quotas: Option<Quotas>,
}

/// How a user proves who it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UserAuthentication {
    #[default]
    Password,
    Certificate,
    ServiceAccount,
    OAuth,
}

/// One value in a Secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The key within it.
    #[serde(default = "password")]
    pub key: String,
}

fn password() -> String {
    "password".into()
}

/// Rights on one resource, or on all that share a prefix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Acl {
    /// The kind of resource.
    pub resource: AclResource,
    /// Its name, or `*` for all. `Cluster` has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 249))]
    pub name: Option<String>,
    /// Whether `name` is a whole name or a prefix.
    #[serde(default)]
    pub pattern: AclPattern,
    /// What is allowed, in Kafka's terms.
    #[schemars(length(min = 1, max = 16))]
    pub operations: Vec<AclOperation>,
}

/// What an ACL is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AclResource {
    Topic,
    Group,
    TransactionalId,
    Cluster,
}

/// How an ACL's name matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AclPattern {
    #[default]
    Literal,
    Prefix,
}

/// What an ACL allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AclOperation {
    All,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
}

/// Bytes a second, at each broker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Quotas {
    /// Bytes a second that it may write, such as `10Mi`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub produce: Option<crate::ByteCount>,
    /// Bytes a second that it may read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fetch: Option<crate::ByteCount>,
}

/// The live user.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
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
    /// The name that it has in the cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    /// The Secret for the application to mount.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

pub(crate) const USER_RULES: &[(&str, &str, &str)] = &[
    ("", "size(self.metadata.name) <= 64", "a user's name has at most 64 characters"),
    (
        "",
        "!has(self.spec.cluster) || !has(oldSelf.status) || !has(oldSelf.status.cluster) || \
         self.spec.cluster == oldSelf.status.cluster",
        "the user is bound to its cluster for good",
    ),
    (
        "spec",
        "self.authentication == 'Password' || !has(self.passwordSecret)",
        "passwordSecret needs authentication: Password",
    ),
    (
        "",
        "!has(oldSelf.status) || !has(oldSelf.status.cluster) || \
         (has(self.spec.clusterNamespace) ? self.spec.clusterNamespace : '') == \
         (has(oldSelf.spec.clusterNamespace) ? oldSelf.spec.clusterNamespace : '')",
        "the user is bound to its cluster for good",
    ),
    (
        "spec",
        "self.authentication == 'ServiceAccount' || !has(self.serviceAccountName)",
        "serviceAccountName needs authentication: ServiceAccount",
    ),
    ("spec.acls[]", "has(self.name) != (self.resource == 'Cluster')", "every resource but Cluster needs a name"),
];
