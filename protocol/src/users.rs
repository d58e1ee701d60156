//! The credentials and rights that `BrokerUser` resources declare.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The name that the cluster has in ACLs, as in Kafka.
pub const CLUSTER_RESOURCE: &str = "kafka-cluster";

/// A certificate names its [`User::certificate_id`] in an organizational unit that begins with this.
pub const CERTIFICATE_ID_PREFIX: &str = "paceline-user-";

/// One user.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    /// For SCRAM and PLAIN.
    pub password: Option<Password>,
    /// The one before, while it is still accepted. It has the same salt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former_password: Option<FormerPassword>,
    /// Whether a client certificate with the user's name as its common name logs it in.
    pub certificate: bool,
    /// If set, the certificate must have been issued for this ID, so that an earlier user's is of no use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_id: Option<String>,
    /// The `sub` claim of the ServiceAccount tokens that log it in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<String>,
    /// Whether an outside issuer's token in the user's name logs it in.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub oauth: bool,
    /// The namespace that declares it, unless that is the cluster's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// It is from a backup, and no resource has declared it since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restored: bool,
    /// All else is denied.
    pub acls: Vec<Acl>,
    pub quotas: Quotas,
}

/// What SCRAM needs to check a password, from which the password cannot be read.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Password {
    pub salt: Bytes,
    pub iterations: u32,
    pub sha256: ScramKeys,
    pub sha512: ScramKeys,
}

/// A password that has been replaced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormerPassword {
    pub password: Password,
    pub replaced_unix_seconds: i64,
}

/// RFC 5802's `StoredKey` and `ServerKey`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScramKeys {
    pub stored: Bytes,
    pub server: Bytes,
}

/// A SCRAM mechanism. The numbers are those of the Kafka protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[repr(i8)]
pub enum Mechanism {
    Sha256 = 1,
    Sha512 = 2,
}

impl Mechanism {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    /// As SASL has it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }
}

/// A password, for one mechanism.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub salt: Bytes,
    pub iterations: u32,
    pub keys: ScramKeys,
}

impl Password {
    pub fn credential(&self, mechanism: Mechanism) -> Credential {
        let keys = if mechanism == Mechanism::Sha256 { &self.sha256 } else { &self.sha512 };
        Credential { salt: self.salt.clone(), iterations: self.iterations, keys: keys.clone() }
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Credential").finish_non_exhaustive()
    }
}

/// Shows nothing, as guesses could be tried against the keys.
impl fmt::Debug for Password {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Password").finish_non_exhaustive()
    }
}

/// Bytes a second, at each broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quotas {
    pub produce: Option<u64>,
    pub fetch: Option<u64>,
}

/// Rights on one resource, or on all that share a prefix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acl {
    pub resource: ResourceType,
    /// Unless it is a prefix, `*` stands for all. It is ignored for the cluster.
    pub name: String,
    pub prefix: bool,
    pub operations: Vec<Operation>,
}

/// What an ACL is about. The numbers are those of the Kafka protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(i8)]
pub enum ResourceType {
    Topic = 2,
    Group = 3,
    Cluster = 4,
    TransactionalId = 5,
}

/// What an ACL allows. The numbers are those of the Kafka protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(i8)]
pub enum Operation {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
}

impl Operation {
    pub const ALL: [Self; 10] = {
        use Operation::*;
        [All, Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs, IdempotentWrite]
    };

    /// As in Kafka, whoever may use or change something may also describe it.
    pub fn implies(self, wanted: Operation) -> bool {
        use Operation::*;
        self == wanted
            || matches!(
                (self, wanted),
                (All, _) | (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
            )
    }
}

impl Acl {
    /// Whether it is about the resource of this name.
    pub fn covers(&self, name: &str) -> bool {
        match (self.resource, self.prefix) {
            (ResourceType::Cluster, _) => true,
            (_, true) => name.starts_with(&self.name),
            (_, false) => self.name == name || self.name == "*",
        }
    }
}

impl User {
    pub fn may(&self, operation: Operation, resource: ResourceType, name: &str) -> bool {
        self.granting(operation, resource).any(|acl| acl.covers(name))
    }

    /// Whether there is any resource of this type that it may do this to.
    pub fn may_some(&self, operation: Operation, resource: ResourceType) -> bool {
        self.granting(operation, resource).next().is_some()
    }

    fn granting(&self, operation: Operation, resource: ResourceType) -> impl Iterator<Item = &Acl> {
        let grants = move |acl: &&Acl| acl.operations.iter().any(|granted| granted.implies(operation));
        self.acls.iter().filter(move |acl| acl.resource == resource).filter(grants)
    }
}

#[cfg(test)]
mod tests {
    use super::Operation::*;
    use super::ResourceType::*;
    use super::*;

    #[test]
    fn only_what_an_acl_grants_or_implies_is_allowed() {
        let acl = |resource, name: &str, prefix, operation| Acl {
            resource,
            name: name.into(),
            prefix,
            operations: vec![operation],
        };
        let acls =
            vec![acl(Topic, "team-", true, Read), acl(Topic, "audit", false, Write), acl(Group, "*", false, All)];
        let user = User { acls, ..User::default() };
        assert!(user.may(Read, Topic, "team-a") && user.may(Describe, Topic, "audit") && user.may(Delete, Group, "x"));
        assert!(!user.may(Write, Topic, "team-a") && !user.may(Write, Topic, "audit-2") && !user.may(Read, Topic, "*"));
        assert!(!user.may(DescribeConfigs, Topic, "team-a") && !user.may(Describe, Cluster, CLUSTER_RESOURCE));
    }
}
