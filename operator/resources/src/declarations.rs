//! Resources in the controller's terms.

use kube::core::ObjectMeta;
use paceline_protocol::BrokerId;
use paceline_protocol::admin::TopicDeclaration;
use paceline_protocol::metadata::{self, Resource};
use paceline_protocol::reassignment::{self, Assignment, Goal, ReassignmentDeclaration};

use crate::{DeletionPolicy, Invalid, Reassignment, Topic};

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
