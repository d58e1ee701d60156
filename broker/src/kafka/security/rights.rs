//! An authenticated client, and its rights at one moment.

use std::sync::Arc;

use bytes::Bytes;
use paceline_protocol::TopicId;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::users::{CLUSTER_RESOURCE, Operation, Password, ResourceType, User};
use paceline_wire::ErrorCode;

use crate::replicas::view::LocalTopic;

/// Who a connection has proved to be.
#[derive(Clone)]
pub struct Principal {
    pub name: String,
    /// The stored key of the password that it used. None for a certificate.
    password: Option<Bytes>,
}

impl Principal {
    pub(super) fn by_password(name: String, password: &Password) -> Self {
        Self { name, password: Some(password.sha256.stored.clone()) }
    }

    pub(super) fn by_certificate(name: String) -> Self {
        Self { name, password: None }
    }

    /// A certificate without a user has no rights, which the client can tell from a fault of the network.
    pub fn rights(&self, metadata: Arc<Metadata>) -> Rights {
        Rights { user: self.user(&metadata).cloned().unwrap_or_default(), metadata }
    }

    /// Whether its password is no longer valid. The connection then closes, so that the client logs in again.
    pub fn is_revoked(&self, metadata: &Metadata) -> bool {
        self.password.is_some() && self.user(metadata).is_none()
    }

    fn user<'a>(&self, metadata: &'a Metadata) -> Option<&'a Arc<User>> {
        metadata.users.get(&self.name).filter(|user| match &self.password {
            Some(used) => user.password.as_ref().is_some_and(|now| now.sha256.stored == used),
            None => user.certificate,
        })
    }
}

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
    pub(super) user: Arc<User>,
    pub(super) metadata: Arc<Metadata>,
}

impl Rights {
    pub fn topic(&self, operation: Operation, name: &str) -> bool {
        self.user.may(operation, ResourceType::Topic, name)
    }

    /// None if there is no such topic.
    pub fn topic_id(&self, operation: Operation, id: u128) -> Option<bool> {
        self.metadata.topic(TopicId(id)).map(|topic| self.topic(operation, &topic.name))
    }

    pub fn group(&self, operation: Operation, name: &str) -> bool {
        self.user.may(operation, ResourceType::Group, name)
    }

    pub fn transaction(&self, operation: Operation, id: &str) -> bool {
        self.user.may(operation, ResourceType::TransactionalId, id)
    }

    pub fn cluster(&self, operation: Operation) -> bool {
        self.user.may(operation, ResourceType::Cluster, CLUSTER_RESOURCE)
    }

    /// Clears from a response's bit field of authorized operations those that the user lacks.
    pub(super) fn narrow(&self, bits: &mut i32, resource: ResourceType, name: &str) {
        use Operation::*;
        if *bits == i32::MIN {
            return;
        }
        let operations = [Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs, IdempotentWrite];
        let held = operations.into_iter().filter(|&operation| self.user.may(operation, resource, name));
        *bits &= held.fold(0, |mask, operation| mask | 1 << operation as i8);
    }
}
