//! Consumer groups as records of `__consumer_offsets`.
//!
//! Compaction leaves the last record of each key in any order, so nothing is derived from them until all are read.

use std::collections::{BTreeMap, BTreeSet};

use paceline_protocol::TopicId;
use paceline_wire::internal::*;
use paceline_wire::{DecodeError, MemberTopicPartitions, Str};

use super::reconcile::{Current, MemberState};
use super::subscriptions::resolve;
use super::{ConsumerGroup, Env, Member, Partition};
use crate::groups::group::Group;
use crate::groups::{Groups, Outbox, records};
use crate::{Now, Write};

/// Sorted partitions, as a list for each topic.
pub(super) fn by_topic<'a>(
    partitions: impl Iterator<Item = &'a Partition>,
) -> impl Iterator<Item = (TopicId, Vec<i32>)> {
    let mut partitions = partitions.peekable();
    std::iter::from_fn(move || {
        let topic = partitions.peek()?.0;
        Some((topic, std::iter::from_fn(|| partitions.next_if(|next| next.0 == topic)).map(|next| next.1).collect()))
    })
}

fn stored_held(held: &BTreeMap<Partition, i32>) -> Vec<HeldPartitions> {
    let mut epochs = held.values().copied();
    let topics = by_topic(held.keys()).map(|(topic, partitions)| HeldPartitions {
        topic_id: topic.0,
        assignment_epochs: Some(epochs.by_ref().take(partitions.len()).collect()),
        partitions,
    });
    topics.collect()
}

fn restored_held(topics: Vec<HeldPartitions>) -> BTreeMap<Partition, i32> {
    let partitions = topics.into_iter().flat_map(|HeldPartitions { topic_id, partitions, assignment_epochs }| {
        partitions.into_iter().map(move |index| (TopicId(topic_id), index)).zip(assignment_epochs.unwrap_or_default())
    });
    partitions.collect()
}

/// The key of one of a member's three records.
macro_rules! key {
    ($type:ident, $group:expr, $id:expr) => {
        $type { group: (&$group.id).into(), member_id: $id.into() }.to_bytes()
    };
}

impl ConsumerGroup {
    /// Queues the records of the current step. Returns whether there were any.
    pub fn flush(&mut self, outbox: &mut Outbox) -> bool {
        let records = std::mem::take(&mut self.unwritten);
        let has_records = !records.is_empty();
        outbox.writes.extend(has_records.then_some(Write { transaction: None, records }));
        has_records
    }

    pub(super) fn store_epoch(&mut self) {
        let value = ConsumerGroupValue {
            epoch: self.epoch,
            metadata_hash: self.metadata_hash,
            timestamp: self.changed_unix_ms,
        };
        self.unwritten.push((ConsumerGroupKey { group: (&self.id).into() }.to_bytes(), Some(value.to_bytes())));
        self.is_stored = true;
    }

    pub(super) fn store_assignment_epoch(&mut self) {
        let value = AssignmentEpochValue { assignment_epoch: self.assignment_epoch };
        self.unwritten.push((AssignmentEpochKey { group: (&self.id).into() }.to_bytes(), Some(value.to_bytes())));
    }

    pub(super) fn store_metadata(&mut self, id: &str) {
        let value = self.members.get(id).map(|member| member.metadata.to_bytes());
        self.unwritten.push((key!(MemberMetadataKey, self, id), value));
    }

    pub(super) fn store_target(&mut self, id: &str) {
        let value = self.members.get(id).map(|member| {
            let topics = by_topic(member.target.iter());
            let topics = topics.map(|(topic, partitions)| MemberTopicPartitions { topic_id: topic.0, partitions });
            TargetAssignmentValue { topic_partitions: topics.collect() }.to_bytes()
        });
        self.unwritten.push((key!(TargetAssignmentKey, self, id), value));
    }

    pub(super) fn store_current(&mut self, id: &str) {
        let value = self.members.get(id).map(|Member { current, .. }| CurrentAssignmentValue {
            member_epoch: current.epoch,
            previous_member_epoch: current.previous_epoch,
            state: current.state as i8,
            assigned_partitions: stored_held(&current.assigned),
            partitions_pending_revocation: stored_held(&current.revoking),
        });
        self.unwritten.push((key!(CurrentAssignmentKey, self, id), value.map(|value| value.to_bytes())));
    }

    /// No prefix has two members with one partition, or a partition in no member's target.
    pub(super) fn store_successor(&mut self, old_id: &str, id: &str) {
        self.store_metadata(id);
        self.store_target(id);
        self.erase_member(old_id);
        self.store_current(id);
    }

    /// The epoch comes last, since the members count only once that is there.
    pub(super) fn store_whole(&mut self) {
        for id in Vec::from_iter(self.members.keys().cloned()) {
            self.store_metadata(&id);
            self.store_target(&id);
            self.store_current(&id);
        }
        self.store_assignment_epoch();
        self.store_epoch();
    }

    pub(super) fn erase_member(&mut self, id: &str) {
        let keys = [
            key!(CurrentAssignmentKey, self, id),
            key!(TargetAssignmentKey, self, id),
            key!(MemberMetadataKey, self, id),
        ];
        self.unwritten.extend(keys.map(|key| (key, None)));
    }

    pub(super) fn erase(&mut self) {
        let group = || Str::from(&self.id);
        let keys = [ConsumerGroupKey { group: group() }.to_bytes(), AssignmentEpochKey { group: group() }.to_bytes()];
        self.unwritten.extend(keys.map(|key| (key, None)));
        std::mem::take(&mut self.members).keys().for_each(|id| self.erase_member(id));
    }

    /// Derives all that the records do not hold.
    fn finish_loading(&mut self, env: &Env<'_>) {
        let members = std::mem::take(&mut self.members);
        // Only a member's own request shows what it may describe. Until then it reads what the group was reading.
        let targets = members.values().flat_map(|member| &member.target).map(|(topic, _)| *topic);
        let read = BTreeSet::from_iter(targets);
        let was_read = |name: &str| env.metadata.topic_named(name).is_some_and(|topic| read.contains(&topic.id));
        // A log that has lost records may give a partition to two members.
        let mut claimed = BTreeSet::new();
        for (id, mut member) in members {
            member.topics = resolve(&member.metadata, env.metadata, &was_read);
            for held in [&mut member.current.assigned, &mut member.current.revoking] {
                held.retain(|partition, _| claimed.insert(*partition));
            }
            self.attach(&id, member);
        }
        self.start_sessions(env);
    }
}

impl Group {
    /// Keeps the form that counts, and erases what a migration that was cut short has left of the other.
    pub(in crate::groups) fn finish_loading(&mut self, env: &mut Env<'_>) {
        let Some(consumer) = self.consumer.as_mut().filter(|consumer| consumer.is_stored) else {
            return self.end_consumer_group(env);
        };
        consumer.finish_loading(env);
        if self.is_stored {
            env.outbox.writes.push_back(records::group_tombstone(&self.id));
        }
        self.forget_classic_state();
    }
}

impl Groups {
    pub(in crate::groups) fn replay_consumer_record(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        now: Now,
    ) -> Result<(), DecodeError> {
        fn read<T: Stored + Default>(value: Option<&[u8]>) -> Result<T, DecodeError> {
            value.map(T::from_bytes).transpose().map(Option::unwrap_or_default)
        }
        let kind = key.first_chunk().copied().map(i16::from_be_bytes);
        let (group_id, member_id) = match kind {
            Some(ConsumerGroupKey::VERSION) => (ConsumerGroupKey::from_bytes(key)?.group, None),
            Some(AssignmentEpochKey::VERSION) => (AssignmentEpochKey::from_bytes(key)?.group, None),
            Some(MemberMetadataKey::VERSION) => {
                MemberMetadataKey::from_bytes(key).map(|it| (it.group, Some(it.member_id)))?
            }
            Some(TargetAssignmentKey::VERSION) => {
                TargetAssignmentKey::from_bytes(key).map(|it| (it.group, Some(it.member_id)))?
            }
            _ => CurrentAssignmentKey::from_bytes(key).map(|it| (it.group, Some(it.member_id)))?,
        };
        let new = || Box::new(ConsumerGroup { id: group_id.to_string(), ..Default::default() });
        let holder = self.replayed_group(&group_id, now);
        let group = holder.consumer.get_or_insert_with(new);
        match (kind, member_id.map(|id| id.to_string())) {
            (Some(ConsumerGroupKey::VERSION), _) => {
                let ConsumerGroupValue { epoch, metadata_hash, timestamp } = read(value)?;
                (group.epoch, group.metadata_hash, group.changed_unix_ms) = (epoch, metadata_hash, timestamp);
                group.is_stored = value.is_some();
            }
            (_, None) => group.assignment_epoch = read::<AssignmentEpochValue>(value)?.assignment_epoch,
            (Some(MemberMetadataKey::VERSION), Some(id)) if value.is_none() => drop(group.members.remove(&id)),
            (_, Some(id)) if value.is_none() && !group.members.contains_key(&id) => {}
            (Some(MemberMetadataKey::VERSION), Some(id)) => {
                group.members.entry(id).or_default().metadata = read(value)?
            }
            (Some(TargetAssignmentKey::VERSION), Some(id)) => {
                let topics = read::<TargetAssignmentValue>(value)?.topic_partitions.into_iter();
                let partitions =
                    topics.flat_map(|it| it.partitions.into_iter().map(move |index| (TopicId(it.topic_id), index)));
                group.members.entry(id).or_default().target = partitions.collect();
            }
            (_, Some(id)) => {
                let stored: CurrentAssignmentValue = read(value)?;
                let mut unsettled = [MemberState::Unrevoked, MemberState::Unreleased].into_iter();
                group.members.entry(id).or_default().current = Current {
                    epoch: stored.member_epoch,
                    previous_epoch: stored.previous_member_epoch,
                    state: unsettled.find(|state| *state as i8 == stored.state).unwrap_or_default(),
                    assigned: restored_held(stored.assigned_partitions),
                    revoking: restored_held(stored.partitions_pending_revocation),
                };
            }
        }
        if !group.is_stored && group.is_empty() && group.assignment_epoch == 0 {
            holder.consumer = None;
            self.forget_if_unused(&group_id);
        }
        Ok(())
    }
}
