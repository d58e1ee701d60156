//! Turning a classic group into a consumer group and back, while its members keep their partitions.
//!
//! The log holds both forms for a moment. Whenever it has a consumer group's epoch, that form counts.

use paceline_wire::ErrorCode;
use paceline_wire::internal::{FullAssignment, decode_consumer};

use super::classic::{PROTOCOL_TYPE, convert, identify_topics};
use super::reconcile::{Current, MemberState};
use super::{ConsumerGroup, Env, Member, Partitions, Refusal, duration};
use crate::Now;
use crate::groups::group::{self, Group, MAX_GROUP_BYTES, State};
use crate::groups::{Groups, records};

/// Kafka's first, so that no member's epoch is ever that of one that joins.
const FIRST_EPOCH: i32 = 1;

impl Groups {
    /// Makes the group a consumer group, unless it is one.
    pub(super) fn upgrade(&mut self, id: &str, instance_id: Option<&str>, now: Now) -> Result<(), Refusal> {
        let (group, env) = self.group(id, now).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
        if group.consumer.is_some() {
            return Ok(());
        }
        let is_added = instance_id.is_none_or(|instance| !group.instances.contains_key(instance));
        if is_added && group.members.len() >= env.config.consumer_group_max_size {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED.into());
        }
        let mut consumer = group.to_consumer_group(&env).map_err(|cause| {
            let message = format!("the classic group {id:?} cannot take a member of the consumer protocol: {cause}");
            Refusal(ErrorCode::GROUP_ID_NOT_FOUND, Some(message))
        })?;
        group.members.update_all(|_, member| member.interrupt(env.outbox, ErrorCode::REBALANCE_IN_PROGRESS));
        consumer.store_whole();
        if group.is_stored {
            consumer.unwritten.extend(records::group_tombstone(id).records);
        }
        group.forget_classic_state();
        group.consumer = Some(Box::new(consumer));
        Ok(())
    }
}

impl Group {
    fn to_consumer_group(&self, env: &Env<'_>) -> Result<ConsumerGroup, &'static str> {
        if !self.members.is_empty() && self.protocol_type != PROTOCOL_TYPE {
            return Err("its members are not consumers");
        }
        let epoch = if self.members.is_empty() { FIRST_EPOCH } else { self.generation };
        let (id, changed_unix_ms) = (self.id.clone(), env.now.unix_ms);
        let mut consumer = ConsumerGroup { id, epoch, assignment_epoch: epoch, changed_unix_ms, ..Default::default() };
        let mut members = Vec::new();
        for (id, member) in self.members.iter() {
            let assignment = match member.assignment.is_empty() {
                true => FullAssignment::default(),
                false => decode_consumer(&member.assignment).ok_or("an assignment is malformed")?,
            };
            if assignment.user_data.is_some_and(|data| !data.is_empty()) {
                return Err("its assignor sends data of its own, which would be lost");
            }
            let (metadata, owned) = convert(member, env.metadata).ok_or("a subscription is malformed")?;
            members.push((id, metadata, identify_topics(&assignment.topics, env.metadata), owned));
        }
        // A cooperative member may still read a partition that the leader has taken from it and given to nobody yet.
        let mut unclaimed = Partitions::from_iter(members.iter().flat_map(|(.., assigned, _)| assigned).copied());
        let mut claimed = unclaimed.clone();
        for (id, metadata, assigned, owned) in members {
            let target = Partitions::from_iter(assigned.into_iter().filter(|partition| unclaimed.remove(partition)));
            let revoking = owned.into_iter().filter(|partition| claimed.insert(*partition));
            let mut current = Current {
                epoch,
                previous_epoch: epoch,
                state: MemberState::Stable,
                assigned: target.iter().map(|partition| (*partition, epoch)).collect(),
                revoking: revoking.map(|partition| (partition, epoch)).collect(),
            };
            if !current.revoking.is_empty() {
                current.state = MemberState::Unrevoked;
            }
            let topics = metadata.subscribed_topic_names.iter().cloned().collect();
            consumer.attach(id, Member { metadata, topics, target, current, ..Default::default() });
        }
        consumer.metadata_hash = consumer.hash(env.metadata);
        // The classic group may have been rebalancing, and the member that joins now may be refused.
        if !consumer.is_empty() {
            consumer.raise_epoch(env);
            consumer.unwritten.clear();
        }
        consumer.start_sessions(env);
        Ok(consumer)
    }

    /// Once only classic members are left, so that their own assignor is used again. It waits until they have one
    /// generation, since a member with another would be told to give up everything.
    pub(in crate::groups) fn downgrade_if_due(&mut self, env: &mut Env<'_>) {
        let Some(consumer) = &self.consumer else { return };
        let Some(generation) = consumer.members.values().next().map(|first| first.current.epoch) else { return };
        if consumer.classic_members < consumer.members.len()
            || consumer.members.values().any(|member| member.current.epoch != generation)
        {
            return;
        }
        let members = Vec::from_iter(consumer.members.iter().map(|(id, member)| (id.clone(), member.to_classic(env))));
        if members.iter().map(|(_, member)| member.bytes()).sum::<usize>() > MAX_GROUP_BYTES {
            return;
        }
        members.into_iter().for_each(|(id, member)| self.insert_member(id, member));
        (self.state, self.generation, self.protocol_type) = (State::Stable, generation, PROTOCOL_TYPE.into());
        self.protocol = self.choose_protocol();
        // It has no leader, which tells a coordinator that loads it to rebalance too.
        self.store(env.outbox, env.now);
        self.end_consumer_group(env);
        self.begin_rebalance(env.outbox, env.now);
    }

    /// Makes an empty consumer group an empty classic one. Its offsets still expire from when its last member left.
    pub(in crate::groups) fn downgrade_empty(&mut self, env: &mut Env<'_>) {
        let Some(consumer) = &self.consumer else { return };
        let emptied = Now { unix_ms: consumer.changed_unix_ms, ..env.now };
        self.protocol_type = PROTOCOL_TYPE.into();
        self.store(env.outbox, emptied);
        self.end_consumer_group(env);
    }

    pub(in crate::groups) fn end_consumer_group(&mut self, env: &mut Env<'_>) {
        if let Some(mut consumer) = self.consumer.take() {
            consumer.erase();
            consumer.flush(env.outbox);
        }
    }
}

impl Member {
    fn to_classic(&self, env: &Env<'_>) -> group::Member {
        let classic = self.metadata.classic.clone().unwrap_or_default();
        let protocols = classic.supported_protocols.into_iter();
        group::Member {
            instance_id: self.metadata.instance_id.as_ref().map(ToString::to_string),
            client_id: self.metadata.client_id.to_string(),
            client_host: self.metadata.client_host.to_string(),
            session_timeout: duration(classic.session_timeout_ms),
            rebalance_timeout: duration(self.metadata.rebalance_timeout_ms),
            protocols: protocols.map(|protocol| (protocol.name.to_string(), protocol.metadata)).collect(),
            assignment: self.classic_assignment(env.metadata),
            expires: self.expires,
            ..Default::default()
        }
    }
}
