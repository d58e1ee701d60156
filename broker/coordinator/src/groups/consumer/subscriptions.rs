//! What members subscribe to, by name or by regular expression, and the memory that this takes.

use std::collections::BTreeSet;

use paceline_protocol::metadata::Metadata;
use paceline_wire::internal::MemberMetadataValue;
use paceline_wire::{ErrorCode, Str};

use super::{ConsumerGroup, Env, Member};
use crate::groups::Groups;
use crate::groups::footprint::ENTRY_BYTES;
use crate::{Now, Pattern};

/// A partition is in a target, in an assignment and among those that are held.
const PARTITION_BYTES: usize = 192;
const TOPIC_BYTES: usize = 96;

/// A member as a request would leave it.
pub(super) struct Update<'a> {
    pub id: &'a str,
    /// The member that has its instance ID now, if it takes that one's place.
    pub replaces: Option<String>,
    pub metadata: MemberMetadataValue,
}

impl Groups {
    /// Adds or changes a member, unless a limit forbids it. Returns whether its topics have changed.
    pub(super) fn update_consumer(
        &mut self,
        group_id: &str,
        update: Update<'_>,
        may_describe: &dyn Fn(&str) -> bool,
        now: Now,
    ) -> Result<bool, ErrorCode> {
        let (group, env) = self.consumer_group(group_id, now)?;
        group.check_topics(&env);
        let Update { id, replaces, metadata } = &update;
        let old = group.members.get(replaces.as_deref().unwrap_or(id));
        if old.is_none() && group.members.len() >= env.config.consumer_group_max_size {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        let is_matched = |old: &Member| expression(metadata).is_none() || old.matched_in == Some(env.metadata.version);
        if replaces.is_none() && old.is_some_and(|old| old.metadata == *metadata && is_matched(old)) {
            return Ok(false);
        }
        let held = old.map_or(0, |old| member_bytes(&old.metadata, &old.topics));
        let topics = resolve(metadata, env.metadata, may_describe);
        let is_added = |topic: &&Str| !group.subscribers.contains_key(*topic);
        let added = Vec::from_iter(topics.iter().filter(is_added).cloned());
        let sharers = group.yet_to_match(metadata, &added, env.metadata);
        let shared_bytes = sharers.len() * added.iter().map(|topic| TOPIC_BYTES + topic.len()).sum::<usize>();
        let needed = member_bytes(metadata, &topics) + partition_bytes(added.iter(), env.metadata) + shared_bytes;
        self.make_room(held, needed, now)?;
        let (group, env) = self.consumer_group(group_id, now)?;
        let matched =
            Vec::from_iter(added.iter().filter(|topic| metadata.subscribed_topic_names.binary_search(topic).is_err()));
        sharers.iter().filter(|sharer| *sharer != id).for_each(|sharer| group.share(sharer, &matched));
        Ok(group.update(update, topics, &env))
    }
}

impl ConsumerGroup {
    /// The members with the same expression that have not seen the `added` topics. Without them in the next targets, the
    /// first member to see a topic would get all of it, and then have to give most of it up.
    fn yet_to_match(&self, member: &MemberMetadataValue, added: &[Str], metadata: &Metadata) -> Vec<String> {
        let Some(shared) = expression(member).filter(|_| !added.is_empty()) else { return Vec::new() };
        let is_behind =
            |other: &Member| expression(&other.metadata) == Some(shared) && other.matched_in != Some(metadata.version);
        self.members.iter().filter(|(_, other)| is_behind(other)).map(|(id, _)| id.clone()).collect()
    }

    /// The member gets none of their partitions before its own request has shown that it may describe them.
    fn share(&mut self, id: &str, topics: &[&Str]) {
        let Some(member) = self.members.get_mut(id) else { return };
        for &topic in topics {
            if member.topics.insert(topic.clone()) {
                *self.subscribers.entry(topic.clone()).or_default() += 1;
            }
        }
    }

    fn update(&mut self, Update { id, replaces, metadata }: Update<'_>, topics: BTreeSet<Str>, env: &Env<'_>) -> bool {
        let predecessor = replaces.as_deref().filter(|old_id| *old_id != id);
        if predecessor.is_some() {
            self.remove_member(id, env);
        }
        let old = self.detach(predecessor.unwrap_or(id));
        let is_new = old.is_none();
        let mut member = old.unwrap_or_default();
        // The epoch has risen for a deleted topic already.
        let has_other_topics = member.metadata.subscribed_topic_names != metadata.subscribed_topic_names
            || member.topics.symmetric_difference(&topics).any(|name| env.metadata.topic_named(name).is_some());
        let has_other_assignor = !is_new && member.metadata.server_assignor != metadata.server_assignor;
        let is_changed = is_new || member.metadata != metadata;
        (member.metadata, member.topics, member.matched_in) = (metadata, topics, Some(env.metadata.version));
        if replaces.is_some() {
            (member.current.epoch, member.current.previous_epoch, member.act_by) = (0, 0, None);
        }
        self.attach(id, member);
        if has_other_topics || has_other_assignor {
            self.raise_epoch(env);
        }
        if let Some(old_id) = predecessor {
            self.store_successor(old_id, id);
        } else if is_changed {
            self.store_metadata(id);
        }
        has_other_topics
    }

    /// Raises the epoch if a topic that the group reads has been created, grown or deleted.
    pub(super) fn check_topics(&mut self, env: &Env<'_>) {
        if self.checked_in.replace(env.metadata.version) != Some(env.metadata.version)
            && self.hash(env.metadata) != self.metadata_hash
        {
            self.raise_epoch(env);
        }
    }

    /// It is stored, so it must stay the same in every release.
    pub(super) fn hash(&self, metadata: &Metadata) -> i64 {
        let topics = self.subscribers.keys().filter_map(|name| metadata.topic_named(name));
        let words =
            topics.flat_map(|topic| [(topic.id.0 >> 64) as i64, topic.id.0 as i64, topic.partitions.len() as i64]);
        words.fold(0, |hash, word| (hash ^ word).wrapping_mul(0x100_0000_01b3).rotate_left(29))
    }

    pub fn subscribed_topics(&self) -> BTreeSet<Str> {
        self.subscribers.keys().cloned().collect()
    }

    pub fn bytes(&self, metadata: &Metadata) -> usize {
        let members = self.members.values().map(|member| member_bytes(&member.metadata, &member.topics));
        members.sum::<usize>() + partition_bytes(self.subscribers.keys(), metadata)
    }
}

/// The topics that a member with this metadata reads.
pub(super) fn resolve(
    member: &MemberMetadataValue,
    metadata: &Metadata,
    may_describe: &dyn Fn(&str) -> bool,
) -> BTreeSet<Str> {
    let mut topics = BTreeSet::from_iter(member.subscribed_topic_names.iter().cloned());
    if let Some(Ok(pattern)) = expression(member).map(|expression| Pattern::new(expression)) {
        let names = metadata.topics().map(|topic| &*topic.name);
        topics.extend(names.filter(|name| pattern.matches(name) && may_describe(name)).map(Str::from));
    }
    topics
}

/// Clients send an empty one for none.
fn expression(member: &MemberMetadataValue) -> Option<&Str> {
    member.subscribed_topic_regex.as_ref().filter(|expression| !expression.is_empty())
}

fn member_bytes(member: &MemberMetadataValue, topics: &BTreeSet<Str>) -> usize {
    let texts = [&member.instance_id, &member.rack_id, &member.subscribed_topic_regex].into_iter().flatten();
    let protocols = member.classic.iter().flat_map(|classic| &classic.supported_protocols);
    4 * ENTRY_BYTES
        + texts.chain([&member.client_id]).map(|text| text.len()).sum::<usize>()
        + topics.iter().map(|topic| TOPIC_BYTES + topic.len()).sum::<usize>()
        + protocols.map(|protocol| protocol.name.len() + protocol.metadata.len()).sum::<usize>()
}

fn partition_bytes<'a>(topics: impl Iterator<Item = &'a Str>, metadata: &Metadata) -> usize {
    topics.filter_map(|name| metadata.topic_named(name)).map(|topic| topic.partitions.len() * PARTITION_BYTES).sum()
}
