//! What clients and the CLI are told of a consumer group.

use std::collections::BTreeSet;

use paceline_protocol::metadata::Metadata;
use paceline_wire::{
    DescribedAssignment, DescribedConsumer, DescribedConsumerGroup, DescribedTopicPartitions, ErrorCode, Str,
};

use super::records::by_topic;
use super::{ConsumerGroup, Partition, copy};
use crate::groups::Groups;

impl Groups {
    pub fn describe_consumer_group(&self, id: &str) -> Result<DescribedConsumerGroup, ErrorCode> {
        let group =
            self.groups.get(id).and_then(|group| group.consumer.as_ref()).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
        let members = group.members.iter().map(|(id, member)| DescribedConsumer {
            member_id: id.into(),
            instance_id: member.metadata.instance_id.clone(),
            rack_id: member.metadata.rack_id.clone(),
            member_epoch: member.current.epoch,
            client_id: member.metadata.client_id.clone(),
            client_host: member.metadata.client_host.clone(),
            subscribed_topic_names: member.metadata.subscribed_topic_names.clone(),
            subscribed_topic_regex: member.metadata.subscribed_topic_regex.clone(),
            assignment: describe(BTreeSet::from_iter(member.current.held()).into_iter(), &self.metadata),
            target_assignment: describe(member.target.iter(), &self.metadata),
            member_type: (!member.is_classic()).into(),
        });
        Ok(DescribedConsumerGroup {
            group_id: id.into(),
            group_state: group.state().into(),
            group_epoch: group.epoch,
            assignment_epoch: group.assignment_epoch,
            assignor_name: group.assignor().into(),
            members: members.collect(),
            ..Default::default()
        })
    }

    /// Whether this is a member that speaks the consumer protocol.
    pub fn is_consumer(&self, id: &str, member_id: &str) -> bool {
        let member = self.groups.get(id).and_then(|group| group.consumer.as_ref()?.members.get(member_id));
        member.is_some_and(|member| !member.is_classic())
    }
}

impl ConsumerGroup {
    pub fn state(&self) -> &'static str {
        if self.is_empty() {
            "Empty"
        } else if self.epoch != self.assignment_epoch {
            "Assigning"
        } else if self.members.values().all(|member| member.is_reconciled(self.assignment_epoch)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// Each partition that is held, with its member's client ID.
    pub fn readers(&self) -> impl Iterator<Item = (&Partition, &Str)> {
        self.members
            .values()
            .flat_map(|member| member.current.held().map(|partition| (partition, &member.metadata.client_id)))
    }
}

fn describe<'a>(partitions: impl Iterator<Item = &'a Partition>, metadata: &Metadata) -> DescribedAssignment {
    let topics = by_topic(partitions).filter_map(|(id, partitions)| {
        Some(DescribedTopicPartitions { topic_id: id.0, topic_name: copy(&metadata.topic(id)?.name), partitions })
    });
    DescribedAssignment { topic_partitions: topics.collect() }
}
