//! What clients and the CLI are told of groups.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use paceline_protocol::{Offset, query};
use paceline_wire::internal::{Assignment, decode_consumer};
use paceline_wire::{DescribedGroup, DescribedGroupMember, ListedGroup};

use super::Groups;
use super::group::{Group, State};

impl Group {
    fn state_name(&self) -> &'static str {
        self.consumer.as_ref().map_or(self.state.name(), |consumer| consumer.state())
    }
}

impl Groups {
    /// Every group, by ID.
    pub fn list(&self) -> impl Iterator<Item = ListedGroup> {
        self.groups.values().map(|group| ListedGroup {
            group_id: (&group.id).into(),
            protocol_type: if group.consumer.is_some() { "consumer" } else { &group.protocol_type }.into(),
            group_state: group.state_name().into(),
            group_type: if group.consumer.is_some() { "consumer" } else { "classic" }.into(),
        })
    }

    /// A classic group and its members. Any other is `Dead`.
    pub fn describe(&self, id: &str) -> DescribedGroup {
        let Some(group) = self.groups.get(id).filter(|group| group.consumer.is_none()) else {
            return DescribedGroup { group_id: id.into(), group_state: "Dead".into(), ..Default::default() };
        };
        let protocol = group.protocol.as_deref().filter(|_| group.state == State::Stable);
        let members = group.members.iter().map(|(id, member)| DescribedGroupMember {
            member_id: id.into(),
            group_instance_id: member.instance_id.as_ref().map(Into::into),
            client_id: (&member.client_id).into(),
            client_host: (&member.client_host).into(),
            member_metadata: member.metadata(protocol),
            member_assignment: member.assignment.clone(),
        });
        DescribedGroup {
            group_id: id.into(),
            group_state: group.state.name().into(),
            protocol_type: (&group.protocol_type).into(),
            protocol_data: protocol.unwrap_or_default().into(),
            members: members.collect(),
            ..Default::default()
        }
    }

    /// Every group, or `only` one, with its offsets and who reads them, for the CLI and for lag metrics.
    pub fn statuses(&self, only: Option<&str>) -> impl Iterator<Item = query::GroupStatus> {
        let bound = only.map_or(Bound::Unbounded, Bound::Included);
        self.groups.range::<str, _>((bound, bound)).map(|(_, group)| group).map(|group| {
            let mut readers = BTreeMap::new();
            for member in group.members.values() {
                for topic in decode_consumer::<Assignment>(&member.assignment).unwrap_or_default().topics {
                    let Some(known) = self.metadata.topic_named(&topic.topic) else { continue };
                    let existing = topic.partitions.iter().filter(|&&index| known.partition(index).is_some());
                    readers.extend(existing.map(|&index| ((known.name.to_string(), index), member.client_id.as_str())));
                }
            }
            for (&(topic, index), client) in group.consumer.iter().flat_map(|consumer| consumer.readers()) {
                readers
                    .extend(self.metadata.topic(topic).map(|topic| ((topic.name.to_string(), index), client.as_str())));
            }
            let partitions = BTreeSet::from_iter(group.offsets.keys().chain(readers.keys()));
            let offsets = partitions.into_iter().map(|partition| query::CommittedOffset {
                topic: partition.0.clone(),
                partition: partition.1,
                offset: Offset(group.offsets.get(partition).map_or(-1, |stored| stored.committed.offset)),
                client: readers.get(partition).map(|client| client.to_string()),
            });
            query::GroupStatus {
                name: group.id.clone(),
                state: group.state_name().into(),
                members: group.consumer.as_ref().map_or(group.members.len(), |consumer| consumer.size()) as u32,
                offsets: offsets.collect(),
                is_consumer_protocol: group.consumer.is_some(),
            }
        })
    }
}
