//! An authenticated client's rights at one moment.

use std::sync::{Arc, OnceLock};

use paceline_protocol::TopicId;
use paceline_protocol::dynamic::Asker;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::users::{CLUSTER_RESOURCE, Operation, ResourceType, User};
use paceline_wire::{ErrorCode, Str};

use crate::replicas::view::LocalTopic;

const MAX_LOGGED_CHARACTERS: usize = 256;

/// `topic`, if the client may do this to it. One that it may not use is refused whether or not it exists. `asked` is
/// the name in the request, which is empty where that goes by ID.
pub fn permitted<'a>(
    rights: Option<&Rights>,
    operation: Operation,
    topic: Result<&'a Arc<LocalTopic>, ErrorCode>,
    asked: &str,
) -> Result<&'a Arc<LocalTopic>, ErrorCode> {
    match rights {
        Some(rights)
            if topic.err() != Some(ErrorCode::UNKNOWN_TOPIC_ID)
                && !rights.topic(operation, topic.map_or(asked, |topic| &topic.name)) =>
        {
            Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED)
        }
        _ => topic,
    }
}

/// What one user may do, as of one version of the metadata.
#[derive(Clone)]
pub struct Rights {
    source: Source,
    pub(super) metadata: Arc<Metadata>,
    denied: OnceLock<(Operation, ResourceType, String)>,
}

/// A declared user has exactly the rights that its `BrokerUser` gives. Others have what clients have given them.
#[derive(Clone)]
pub(super) enum Source {
    Declared(Arc<User>),
    Created(Arc<Asker>),
}

impl Rights {
    pub(super) fn new(source: Source, metadata: Arc<Metadata>) -> Self {
        Self { source, metadata, denied: OnceLock::new() }
    }

    /// The rule of its tenant that stands in the way of this right, whatever the user's ACLs say.
    pub fn tenant_rule(&self, operation: Operation, resource: ResourceType, name: &str) -> Option<Str> {
        let Source::Declared(user) = &self.source else { return None };
        let namespace = user.tenant.as_deref().filter(|it| !self.metadata.tenant_may(it, operation, resource, name))?;
        Some(match resource {
            ResourceType::Cluster => Str::from_static("a tenant has no rights on the cluster"),
            _ => self.metadata.declared.tenants.get(namespace)?.prefix_rule(namespace).into(),
        })
    }

    pub fn topic_rule(&self, operation: Operation, name: &str) -> Option<Str> {
        self.tenant_rule(operation, ResourceType::Topic, name)
    }

    /// The first right that a check found lacking.
    pub fn first_denial(&self) -> Option<&(Operation, ResourceType, String)> {
        self.denied.get()
    }

    fn check(&self, operation: Operation, resource: ResourceType, name: &str) -> bool {
        let is_allowed = self.may(operation, resource, name);
        if !is_allowed {
            self.denied.get_or_init(|| (operation, resource, name.chars().take(MAX_LOGGED_CHARACTERS).collect()));
        }
        is_allowed
    }

    /// For a right that is one of several that would do, so that its lack is no denial.
    pub(super) fn has_on_cluster(&self, operation: Operation) -> bool {
        self.may(operation, ResourceType::Cluster, CLUSTER_RESOURCE)
    }

    fn may(&self, operation: Operation, resource: ResourceType, name: &str) -> bool {
        match &self.source {
            Source::Declared(user) => {
                user.may(operation, resource, name)
                    && user.tenant.as_ref().is_none_or(|it| self.metadata.tenant_may(it, operation, resource, name))
            }
            Source::Created(asker) => self.metadata.dynamic.acls.may(asker, operation, resource, name),
        }
    }

    pub(super) fn some_topic(&self, operation: Operation) -> bool {
        match &self.source {
            Source::Declared(user) => user.may_some(operation, ResourceType::Topic),
            Source::Created(asker) => self.metadata.dynamic.acls.may_some(asker, operation, ResourceType::Topic),
        }
    }

    pub fn topic(&self, operation: Operation, name: &str) -> bool {
        self.check(operation, ResourceType::Topic, name)
    }

    /// None if there is no such topic.
    pub fn topic_id(&self, operation: Operation, id: u128) -> Option<bool> {
        self.metadata.topic(TopicId(id)).map(|topic| self.topic(operation, &topic.name))
    }

    pub fn group(&self, operation: Operation, name: &str) -> bool {
        self.check(operation, ResourceType::Group, name)
    }

    pub fn transaction(&self, operation: Operation, id: &str) -> bool {
        self.check(operation, ResourceType::TransactionalId, id)
    }

    pub fn cluster(&self, operation: Operation) -> bool {
        self.check(operation, ResourceType::Cluster, CLUSTER_RESOURCE)
    }

    /// Clears from a response's bit field of authorized operations those that the user lacks.
    pub(super) fn narrow(&self, bits: &mut i32, resource: ResourceType, name: &str) {
        if *bits == i32::MIN {
            return;
        }
        let held = Operation::ALL.into_iter().filter(|&operation| self.may(operation, resource, name));
        *bits &= held.fold(0, |mask, operation| mask | 1 << operation as i8);
    }
}
