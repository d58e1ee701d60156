//! JoinGroup.

use std::time::Duration;

use bytes::Bytes;
use paceline_protocol::config::BrokerConfig;
use paceline_wire::{ErrorCode, JoinGroupRequest, JoinGroupResponse};

use super::group::{Group, MAX_GROUP_BYTES, Member, State};
use super::{Groups, Identity, Outbox, Reply, Ticket};
use crate::{MAX_ID_BYTES, Now};

/// From this version, a new member is first given its ID, so that a retried join adds no second member.
pub(super) const INVITES_FROM_VERSION: i16 = 4;
const SKIPS_ASSIGNMENT_FROM_VERSION: i16 = 9;
const MAX_PROTOCOLS: usize = 64;

/// Who sent a JoinGroup, and in which version.
#[derive(Clone, Copy, Debug)]
pub struct Client<'a> {
    pub id: &'a str,
    pub host: &'a str,
    pub version: i16,
}

impl Groups {
    /// The answer comes from [`Groups::poll_reply`], often only once the other members have joined too.
    pub fn handle_join(&mut self, ticket: Ticket, request: &JoinGroupRequest, client: Client<'_>, now: Now) {
        let response = self.join(ticket, request, client, now).unwrap_or_else(|error_code| {
            Some(JoinGroupResponse { error_code, member_id: request.member_id.clone(), ..Default::default() })
        });
        self.outbox.replies.extend(response.map(|response| (ticket, Reply::Join(response))));
        self.settle(&request.group_id, now);
    }

    fn join(
        &mut self,
        ticket: Ticket,
        request: &JoinGroupRequest,
        client: Client<'_>,
        now: Now,
    ) -> Result<Option<JoinGroupResponse>, ErrorCode> {
        let member = requested_member(&self.config, request, client, now)?;
        let is_new = request.member_id.is_empty();
        if let Some((group, mut env)) = self.group(&request.group_id, now).filter(|(group, _)| group.consumer.is_some())
        {
            if !group.is_empty() {
                return self.join_consumer_group(request, &member, client, now).map(Some);
            } else if is_new {
                group.downgrade_empty(&mut env);
            }
        }
        let id = if is_new {
            self.admit(&request.group_id, now)?;
            self.new_member_id(member.instance_id.as_deref().unwrap_or(client.id))
        } else {
            request.member_id.to_string()
        };
        let group = self.groups.get(request.group_id.as_str()).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        let place = member.instance_id.as_ref().and_then(|instance| group.instances.get(instance)).unwrap_or(&id);
        let held = group.protocol_type.len() + group.members.get(place).map_or(0, Member::bytes);
        self.make_room(held, request.protocol_type.len() + member.bytes(), now)?;
        let group = self.groups.get_mut(request.group_id.as_str()).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        let replaces = member.instance_id.as_ref().and_then(|instance| group.instances.get(instance)).cloned();
        let was_invited = member.instance_id.is_none() && group.invited.remove(&id).is_some();
        if !is_new && !was_invited {
            group.member(Identity { member_id: &id, instance_id: member.instance_id.as_deref(), generation: -1 })?;
        }
        group.check_fit(&self.config, &request.protocol_type, replaces.as_deref().unwrap_or(&id), &member)?;

        if is_new && member.instance_id.is_none() && client.version >= INVITES_FROM_VERSION {
            group.invited.insert(id.clone(), member.expires);
            group.first_lapse = group.first_lapse.into_iter().chain([member.expires]).min();
            let error_code = ErrorCode::MEMBER_ID_REQUIRED;
            return Ok(Some(JoinGroupResponse { error_code, member_id: id.into(), ..Default::default() }));
        }
        group.protocol_type = request.protocol_type.to_string();
        let is_arrival = replaces.is_none() && !group.members.contains_key(&id);
        let response = match replaces {
            Some(old_id) if is_new => group.replace(&mut self.outbox, &old_id, &id, member, client.version, now),
            _ => group.update(&mut self.outbox, &id, member),
        };
        if response.is_none() {
            if let Some(instance) = request.group_instance_id.as_deref().filter(|_| is_new) {
                group.store_member_id(&mut self.outbox, instance, &id);
            }
            group.begin_rebalance(&mut self.outbox, now);
            group.members.get_mut(&id).into_iter().for_each(|mut member| member.joining = Some(ticket));
            if let (true, State::Joining { linger: Some(until), .. }) = (is_arrival, &mut group.state) {
                *until = now.moment + self.config.group_initial_rebalance_delay;
            }
        }
        Ok(response)
    }

    pub(super) fn new_member_id(&mut self, prefix: &str) -> String {
        // A full-period generator, so that no ID comes twice.
        self.next_member = self.next_member.wrapping_mul(0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645).wrapping_add(1);
        let hex = format!("{:032x}", self.next_member);
        let prefix = &prefix[..prefix.floor_char_boundary(MAX_ID_BYTES)];
        format!("{prefix}-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
    }
}

/// Copies what it keeps, so that a member does not pin the buffer that its request was read into.
fn requested_member(
    config: &BrokerConfig,
    request: &JoinGroupRequest,
    client: Client<'_>,
    now: Now,
) -> Result<Member, ErrorCode> {
    let duration = |ms: i32| u64::try_from(ms).ok().map(Duration::from_millis);
    if request.group_id.is_empty() {
        return Err(ErrorCode::INVALID_GROUP_ID);
    }
    let session_timeout = duration(request.session_timeout_ms)
        .filter(|timeout| (config.group_min_session_timeout..=config.group_max_session_timeout).contains(timeout))
        .ok_or(ErrorCode::INVALID_SESSION_TIMEOUT)?;
    if request.protocol_type.is_empty() || !(1..=MAX_PROTOCOLS).contains(&request.protocols.len()) {
        return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
    }
    if request.group_instance_id.as_ref().is_some_and(|id| id.len() > MAX_ID_BYTES) {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    let protocols = request.protocols.iter();
    Ok(Member {
        instance_id: request.group_instance_id.as_ref().map(ToString::to_string),
        client_id: client.id.into(),
        client_host: client.host.into(),
        session_timeout,
        rebalance_timeout: duration(request.rebalance_timeout_ms).unwrap_or(session_timeout),
        protocols: protocols.map(|each| (each.name.to_string(), Bytes::copy_from_slice(&each.metadata))).collect(),
        expires: now.moment + session_timeout,
        ..Default::default()
    })
}

impl Group {
    /// Whether `member` can be in the group beside all but the one whose place it takes.
    fn check_fit(&self, config: &BrokerConfig, kind: &str, place: &str, member: &Member) -> Result<(), ErrorCode> {
        let replaced = self.members.get(place);
        let lacking = |name: &str| self.members.len() - self.members.supporters(name);
        let is_shared = |name: &str| lacking(name) == usize::from(replaced.is_some_and(|old| !old.supports(name)));
        let shared = member.protocols.iter().any(|(name, _)| is_shared(name));
        if !self.members.is_empty() && (kind != self.protocol_type || !shared) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let is_full = self.members.len() + self.invited.len() >= config.group_max_size;
        let bytes = self.members.bytes() - replaced.map_or(0, Member::bytes) + member.bytes();
        if is_full && !self.members.contains_key(place) || bytes > MAX_GROUP_BYTES {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        Ok(())
    }

    /// Adds or updates a member. It is answered at once if it only missed the answer to its last join.
    fn update(&mut self, outbox: &mut Outbox, id: &str, mut member: Member) -> Option<JoinGroupResponse> {
        let mut unchanged = false;
        if let Some(mut old) = self.members.remove(id) {
            old.interrupt(outbox, ErrorCode::REBALANCE_IN_PROGRESS);
            unchanged = old.protocols == member.protocols;
            (member.instance_id, member.assignment, member.sync_by) = (old.instance_id, old.assignment, old.sync_by);
        }
        self.insert_member(id.into(), member);
        // A leader that joins again has seen a change in the topics, and wants to assign anew.
        let stands = self.state == State::Syncing || self.state == State::Stable && id != self.leader;
        (unchanged && stands).then(|| self.join_response(id))
    }

    /// Gives a restarted static member its predecessor's place, if possible with no rebalance.
    fn replace(
        &mut self,
        outbox: &mut Outbox,
        old_id: &str,
        id: &str,
        mut member: Member,
        version: i16,
        now: Now,
    ) -> Option<JoinGroupResponse> {
        let mut old = self.members.remove(old_id).unwrap_or_default();
        old.interrupt(outbox, ErrorCode::FENCED_INSTANCE_ID);
        let same_topics = self.subscription(&old) == self.subscription(&member);
        member.assignment = old.assignment;
        self.insert_member(id.into(), member);
        let leads = self.leader == old_id;
        if leads {
            self.leader = id.into();
        }
        if self.state != State::Stable || !same_topics || self.choose_protocol() != self.protocol {
            return None;
        }
        self.store(outbox, now);
        let mut response = self.join_response(id);
        if leads && version >= SKIPS_ASSIGNMENT_FROM_VERSION {
            response.skip_assignment = true;
        } else if leads {
            // An older client that took itself for the leader would make an assignment that nobody is told of.
            (response.leader, response.members) = (old_id.into(), Vec::new());
        }
        Some(response)
    }
}
