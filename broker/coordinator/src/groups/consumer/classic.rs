//! Members that speak the classic protocol in a consumer group.
//!
//! Such a member's generation is its member epoch. It reports its partitions in JoinGroup, hears of its assignment in
//! SyncGroup, and is told in Heartbeat when to do both again. It waits for no other member, and none is its leader.

use std::collections::BTreeSet;

use bytes::Bytes;
use paceline_protocol::metadata::Metadata;
use paceline_wire::internal::{
    ClassicMemberMetadata, FullAssignment, FullSubscription, MemberMetadataValue, TopicPartitions, decode_consumer,
    encode_consumer,
};
use paceline_wire::{
    ErrorCode, JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse, Str, SyncGroupRequest, SyncGroupResponse,
};

use super::reconcile::MemberState;
use super::records::by_topic;
use super::subscriptions::Update;
use super::{ConsumerGroup, Env, Member, Partitions, copy};
use crate::groups::join::INVITES_FROM_VERSION;
use crate::groups::{Client, Groups, Identity, group};
use crate::{MAX_ID_BYTES, Now, millis};

pub(super) const PROTOCOL_TYPE: &str = "consumer";
const NEWEST_ASSIGNMENT_VERSION: i16 = 3;

impl Groups {
    pub(in crate::groups) fn join_consumer_group(
        &mut self,
        request: &JoinGroupRequest,
        joining: &group::Member,
        client: Client<'_>,
        now: Now,
    ) -> Result<JoinGroupResponse, ErrorCode> {
        let (group_id, instance_id) = (request.group_id.as_str(), joining.instance_id.as_deref());
        let is_new = request.member_id.is_empty();
        let id =
            if is_new { self.new_member_id(instance_id.unwrap_or(client.id)) } else { request.member_id.to_string() };
        let (group, env) = self.consumer_group(group_id, now)?;
        let is_shared = |name: &str| group.supporters.get(name).copied().unwrap_or(0) == group.classic_members;
        let fits = request.protocol_type == PROTOCOL_TYPE && joining.protocols.iter().any(|(name, _)| is_shared(name));
        let (metadata, owned) =
            convert(joining, env.metadata).filter(|_| fits).ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
        if is_new && instance_id.is_none() && client.version >= INVITES_FROM_VERSION {
            let error_code = ErrorCode::MEMBER_ID_REQUIRED;
            return Ok(JoinGroupResponse { error_code, member_id: id.into(), ..Default::default() });
        }
        if id.len() > 2 * MAX_ID_BYTES {
            return Err(ErrorCode::UNKNOWN_MEMBER_ID);
        }
        if !is_new && instance_id.is_some() {
            group.identify(Identity { member_id: &id, instance_id, generation: -1 })?;
        }
        let replaces = instance_id.filter(|_| is_new).and_then(|instance| group.instances.get(instance)).cloned();
        self.update_consumer(group_id, Update { id: &id, replaces, metadata }, &|_| false, now)?;

        let (group, env) = self.consumer_group(group_id, now)?;
        group.assign_if_due(&env);
        group.reconcile(&id, 0, Some(&owned), &env);
        let member = group.members.get_mut(&id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        member.renew(&env.group_config(group_id), now);
        member.act_by = Some(member.rebalance_deadline(now));
        let generation_id = member.current.epoch;
        group.note_deadline(&id);
        Ok(JoinGroupResponse {
            generation_id,
            protocol_type: Some(PROTOCOL_TYPE.into()),
            protocol_name: joining.protocols.first().map(|(name, _)| name.into()),
            member_id: id.into(),
            ..Default::default()
        })
    }
}

impl ConsumerGroup {
    /// Renews the member's session, and brings the targets up to date.
    fn hear_from(&mut self, identity: Identity<'_>, env: &Env<'_>) -> Result<(), ErrorCode> {
        let id = self.identify(identity)?;
        let member =
            self.members.get_mut(id).filter(|member| member.is_classic()).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        if identity.generation != member.current.epoch {
            return Err(ErrorCode::ILLEGAL_GENERATION);
        }
        member.renew(&env.group_config(&self.id), env.now);
        self.note_deadline(id);
        self.check_topics(env);
        self.assign_if_due(env);
        Ok(())
    }

    pub fn sync(&mut self, request: &SyncGroupRequest, env: &Env<'_>) -> Result<SyncGroupResponse, ErrorCode> {
        let (member_id, instance_id) = (request.member_id.as_str(), request.group_instance_id.as_deref());
        self.hear_from(Identity { member_id, instance_id, generation: request.generation_id }, env)?;
        let member = self.members.get_mut(member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        if request.protocol_type.as_ref().is_some_and(|kind| kind != PROTOCOL_TYPE)
            || request.protocol_name.as_ref().is_some_and(|name| !member.protocol_names().contains(name))
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if member.current.epoch != self.assignment_epoch && member.current.state != MemberState::Unrevoked {
            return self.ask_to_rejoin(member_id, env.now);
        }
        member.act_by = None;
        Ok(SyncGroupResponse {
            protocol_type: request.protocol_type.clone(),
            protocol_name: request.protocol_name.clone(),
            assignment: member.classic_assignment(env.metadata),
            ..Default::default()
        })
    }

    pub fn classic_heartbeat(&mut self, identity: Identity<'_>, env: &Env<'_>) -> Result<(), ErrorCode> {
        self.hear_from(identity, env)?;
        let member = self.members.get(identity.member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        let is_awaited = |partition| self.held.contains(partition) && !member.current.assigned.contains_key(partition);
        let must_rejoin = match member.current.state {
            _ if member.current.epoch != self.assignment_epoch => true,
            MemberState::Stable => false,
            MemberState::Unrevoked => true,
            MemberState::Unreleased => !member.target.iter().any(is_awaited),
        };
        if must_rejoin { self.ask_to_rejoin(identity.member_id, env.now) } else { Ok(()) }
    }

    fn ask_to_rejoin<T>(&mut self, id: &str, now: Now) -> Result<T, ErrorCode> {
        let member = self.members.get_mut(id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        member.act_by = member.act_by.or(Some(member.rebalance_deadline(now)));
        self.note_deadline(id);
        Err(ErrorCode::REBALANCE_IN_PROGRESS)
    }

    /// An administrator may remove any member so, and names a static one by its instance ID alone.
    pub fn classic_leave(&mut self, identity: Identity<'_>, env: &Env<'_>) -> Result<(), ErrorCode> {
        let holder = identity.instance_id.and_then(|instance| self.instances.get(instance));
        let id = holder.filter(|_| identity.member_id.is_empty()).map_or(identity.member_id, String::as_str).to_owned();
        self.identify(Identity { member_id: &id, ..identity })?;
        self.remove_member(&id, env);
        Ok(())
    }
}

impl Member {
    fn protocol(&self) -> Option<&JoinGroupRequestProtocol> {
        self.metadata.classic.as_ref()?.supported_protocols.first()
    }

    pub(super) fn protocol_names(&self) -> BTreeSet<&Str> {
        self.metadata.classic.iter().flat_map(|classic| &classic.supported_protocols).map(|own| &own.name).collect()
    }

    /// In the version of its subscription.
    pub(super) fn classic_assignment(&self, metadata: &Metadata) -> Bytes {
        let version = self.protocol().and_then(|protocol| protocol.metadata.first_chunk().copied());
        let version = version.map_or(0, i16::from_be_bytes).clamp(0, NEWEST_ASSIGNMENT_VERSION);
        let topics = by_topic(self.current.assigned.keys()).filter_map(|(id, partitions)| {
            Some(TopicPartitions { topic: copy(&metadata.topic(id)?.name), partitions })
        });
        encode_consumer(&FullAssignment { version, topics: topics.collect(), user_data: None }, version)
    }
}

/// A classic member's metadata, and the partitions that it said it had when it joined. None if it is no consumer.
pub(super) fn convert(member: &group::Member, metadata: &Metadata) -> Option<(MemberMetadataValue, Partitions)> {
    let subscription: FullSubscription = decode_consumer(&member.protocols.first()?.1)?;
    let protocols = member.protocols.iter();
    let protocols =
        protocols.map(|(name, metadata)| JoinGroupRequestProtocol { name: name.into(), metadata: metadata.clone() });
    let converted = MemberMetadataValue {
        instance_id: member.instance_id.as_deref().map(copy),
        rack_id: subscription.rack_id.filter(|rack| !rack.is_empty()),
        client_id: copy(&member.client_id),
        client_host: copy(&member.client_host),
        subscribed_topic_names: BTreeSet::from_iter(subscription.topics).into_iter().collect(),
        subscribed_topic_regex: Some(Str::default()),
        rebalance_timeout_ms: millis(member.rebalance_timeout) as i32,
        server_assignor: None,
        classic: Some(ClassicMemberMetadata {
            session_timeout_ms: millis(member.session_timeout) as i32,
            supported_protocols: protocols.collect(),
        }),
    };
    Some((converted, identify_topics(&subscription.owned_partitions, metadata)))
}

/// Those that exist.
pub(super) fn identify_topics(topics: &[TopicPartitions], metadata: &Metadata) -> Partitions {
    let known = topics.iter().filter_map(|named| Some((metadata.topic_named(&named.topic)?, &named.partitions)));
    let partitions = known.flat_map(|(topic, indexes)| {
        indexes.iter().filter(|&&index| topic.partition(index).is_some()).map(|&index| (topic.id, index))
    });
    partitions.collect()
}
