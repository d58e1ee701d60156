//! Resources in the controller's terms.

use kube::core::ObjectMeta;
use paceline_protocol::BrokerId;
use paceline_protocol::admin::TopicDeclaration;
use paceline_protocol::metadata::{self, Resource};
use paceline_protocol::reassignment::{self, Assignment, Goal, ReassignmentDeclaration};
use paceline_protocol::tenants::Tenant;
use paceline_protocol::users::{self, Operation, ResourceType, User};

use crate::latest::{
    Acl, AclOperation, AclPattern, AclResource, BrokerUser, ByteCount, DeletionPolicy, Invalid, Quotas, Reassignment,
    TenantGroup, Topic, UserAuthentication,
};

fn identity(metadata: &ObjectMeta) -> Resource {
    Resource { name: metadata.name.clone().unwrap_or_default(), uid: metadata.uid.clone().unwrap_or_default() }
}

fn brokers<T: FromIterator<BrokerId>>(ids: &[i32]) -> T {
    ids.iter().copied().map(BrokerId).collect()
}

impl Topic {
    /// Checks the resource, and gives the content of `Command::DeclareTopic`.
    pub fn declaration(&self) -> Result<TopicDeclaration, Invalid> {
        self.check()?;
        Ok(TopicDeclaration {
            resource: identity(&self.metadata),
            name: self.topic_name().to_owned(),
            partitions: self.spec.partitions,
            replication_factor: self.spec.replication_factor,
            config: self.spec.config.to_configs()?,
            deletion_policy: match self.spec.deletion_policy {
                DeletionPolicy::Retain => metadata::DeletionPolicy::Retain,
                DeletionPolicy::Delete => metadata::DeletionPolicy::Delete,
            },
            readers: self.spec.readers.iter().cloned().collect(),
        })
    }
}

impl Reassignment {
    /// Checks the resource, and gives the content of `Command::DeclareReassignment`.
    pub fn declaration(&self) -> Result<ReassignmentDeclaration, Invalid> {
        self.check()?;
        let spec = &self.spec;
        let assignments = spec.partitions.iter().flatten().map(|target| Assignment {
            topic: target.topic.clone(),
            partition: target.partition,
            replicas: brokers(&target.replicas),
            log_dirs: target.log_dirs.clone(),
        });
        let goal = match &spec.rebalance {
            Some(scope) => Goal::Rebalance(reassignment::Rebalance {
                topics: scope.topics.clone(),
                brokers: scope.brokers.as_deref().map(brokers),
            }),
            None => Goal::Explicit(assignments.collect()),
        };
        Ok(ReassignmentDeclaration {
            resource: identity(&self.metadata),
            goal,
            throttle: self.throttle()?,
            dry_run: spec.dry_run,
            cancel: spec.cancel,
        })
    }
}

impl BrokerUser {
    /// The user as the brokers know it, but for its password and quotas.
    pub fn rights(&self) -> User {
        let account = self.spec.service_account_name.as_ref().or(self.metadata.name.as_ref());
        let account = account.filter(|_| self.spec.authentication == UserAuthentication::ServiceAccount);
        let namespace = self.metadata.namespace.as_deref().unwrap_or_default();
        User {
            service_account: account.map(|name| format!("system:serviceaccount:{namespace}:{name}")),
            oauth: self.spec.authentication == UserAuthentication::OAuth,
            certificate: self.spec.authentication == UserAuthentication::Certificate,
            acls: self.spec.acls.iter().map(acl).collect(),
            ..User::default()
        }
    }

    pub fn quotas(&self) -> Result<users::Quotas, Invalid> {
        quotas(self.spec.quotas.as_ref(), "spec.quotas")
    }
}

impl TenantGroup {
    /// What it gives one of its namespaces.
    pub fn tenant(&self, namespace: &str) -> Result<Tenant, Invalid> {
        let mut prefixes = Vec::from_iter(self.prefixes.iter().map(|prefix| prefix.replace("{namespace}", namespace)));
        if prefixes.is_empty() {
            prefixes.push(format!("{namespace}."));
        }
        Ok(Tenant { prefixes, max_partitions: self.max_partitions, quotas: quotas(self.quotas.as_ref(), "quotas")? })
    }
}

fn quotas(quotas: Option<&Quotas>, path: &str) -> Result<users::Quotas, Invalid> {
    let quotas = quotas.cloned().unwrap_or_default();
    let rate = |field: &str, quota: Option<ByteCount>| {
        let invalid = || Invalid::new(format!("{path}.{field}"), "must be a positive number of bytes");
        quota.map(|quota| quota.bytes().ok_or_else(invalid)).transpose()
    };
    Ok(users::Quotas { produce: rate("produce", quotas.produce)?, fetch: rate("fetch", quotas.fetch)? })
}

fn acl(acl: &Acl) -> users::Acl {
    let operation = |operation: &AclOperation| match operation {
        AclOperation::All => Operation::All,
        AclOperation::Read => Operation::Read,
        AclOperation::Write => Operation::Write,
        AclOperation::Create => Operation::Create,
        AclOperation::Delete => Operation::Delete,
        AclOperation::Alter => Operation::Alter,
        AclOperation::Describe => Operation::Describe,
        AclOperation::DescribeConfigs => Operation::DescribeConfigs,
        AclOperation::AlterConfigs => Operation::AlterConfigs,
        AclOperation::IdempotentWrite => Operation::IdempotentWrite,
    };
    users::Acl {
        resource: match acl.resource {
            AclResource::Topic => ResourceType::Topic,
            AclResource::Group => ResourceType::Group,
            AclResource::TransactionalId => ResourceType::TransactionalId,
            AclResource::Cluster => ResourceType::Cluster,
        },
        name: acl.name.clone().unwrap_or_else(|| users::CLUSTER_RESOURCE.to_owned()),
        prefix: acl.pattern == AclPattern::Prefix,
        operations: acl.operations.iter().map(operation).collect(),
    }
}
