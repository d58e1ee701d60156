//! Decisions: the steps from one committed state to the next.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::encoding::since;
use crate::metadata::{Broker, Cluster, Metadata, Partition, Topic, TopicSettings, Version};
use crate::reassignment::Reassignment;
use crate::users::User;
use crate::{BrokerId, PartitionId, TopicId, declared, dynamic};

/// One decision, which is committed in one write and applied whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delta {
    pub from: Version,
    pub to: Version,
    pub changes: Vec<Change>,
}

/// One part of a decision. Each carries the new value whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "a change lives only as long as its commit")]
pub enum Change {
    Cluster(Cluster),
    Broker(BrokerId, Broker),
    RemoveBroker(BrokerId),
    CreateTopic(Arc<Topic>),
    TopicSettings(TopicId, TopicSettings),
    /// Replaces a partition, or adds the one after the topic's last.
    Partition(PartitionId, Partition),
    DeleteTopic(TopicId),
    /// None removes it.
    Reassignment(String, Option<Arc<Reassignment>>),
    /// None removes it.
    User(String, Option<Arc<User>>),
    Dynamic(#[serde(serialize_with = "since::<2, _, _>")] dynamic::Change),
    Declared(#[serde(serialize_with = "since::<2, _, _>")] declared::Change),
}

/// A delta was offered to a state that it does not follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a decision that follows {expected:?} cannot be applied to {found:?}")]
pub struct OutOfOrder {
    pub expected: Version,
    pub found: Version,
}

impl Metadata {
    pub fn apply(&mut self, delta: &Delta) -> Result<(), OutOfOrder> {
        if delta.from != self.version {
            return Err(OutOfOrder { expected: delta.from, found: self.version });
        }
        delta.changes.iter().for_each(|change| self.change(change));
        self.version = delta.to;
        Ok(())
    }

    /// Makes one change and leaves the version alone. A change to an unknown topic does nothing.
    pub fn change(&mut self, change: &Change) {
        match change {
            Change::Cluster(cluster) => self.cluster = cluster.clone(),
            Change::Broker(id, broker) => drop(self.brokers.insert(*id, broker.clone())),
            Change::RemoveBroker(id) => drop(self.brokers.remove(id)),
            Change::CreateTopic(topic) => {
                self.names.insert(topic.name.clone(), topic.id);
                self.topics.insert(topic.id, topic.clone());
            }
            Change::TopicSettings(id, settings) => {
                if let Some(topic) = self.topics.get_mut(id) {
                    Arc::make_mut(topic).settings = settings.clone();
                }
            }
            Change::Partition(id, partition) => self.put_partition(*id, partition),
            Change::DeleteTopic(id) => {
                if let Some(topic) = self.topics.remove(id) {
                    self.names.remove(&topic.name);
                    self.deleted_names.insert(crate::encoding::checksum(topic.name.as_bytes()));
                }
                self.tombstones.insert(*id);
            }
            Change::Reassignment(name, Some(value)) => drop(self.reassignments.insert(name.clone(), value.clone())),
            Change::Reassignment(name, None) => drop(self.reassignments.remove(name)),
            Change::User(name, Some(user)) => drop(self.users.insert(name.clone(), user.clone())),
            Change::User(name, None) => drop(self.users.remove(name)),
            Change::Dynamic(change) => self.dynamic.change(change),
            Change::Declared(change) => self.declared.change(change),
        }
    }

    fn put_partition(&mut self, id: PartitionId, partition: &Partition) {
        let (Some(topic), Ok(index)) = (self.topics.get_mut(&id.topic), usize::try_from(id.index)) else { return };
        let partitions = &mut Arc::make_mut(topic).partitions;
        if index == partitions.len() {
            partitions.push(partition.clone());
        } else if let Some(old) = partitions.get_mut(index) {
            *old = partition.clone();
        }
    }
}
