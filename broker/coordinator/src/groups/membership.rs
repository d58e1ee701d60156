//! SyncGroup, Heartbeat and LeaveGroup.

use bytes::Bytes;
use paceline_wire::{ErrorCode, SyncGroupRequest, SyncGroupResponse};

use super::group::{Group, MAX_GROUP_BYTES, Member, State};
use super::members::MemberMut;
use super::{Groups, Outbox, Reply, Ticket};
use crate::Now;

/// Who a request says that it is from.
#[derive(Clone, Copy, Debug)]
pub struct Identity<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub generation: i32,
}

impl Groups {
    /// The answer comes from [`Groups::poll_reply`], once the leader has sent the assignment.
    pub fn handle_sync(&mut self, ticket: Ticket, request: &SyncGroupRequest, now: Now) {
        if let Err(error_code) = self.sync(ticket, request, now) {
            let response = SyncGroupResponse { error_code, ..Default::default() };
            self.outbox.replies.push_back((ticket, Reply::Sync(response)));
        }
        self.settle(&request.group_id, now);
    }

    fn sync(&mut self, ticket: Ticket, request: &SyncGroupRequest, now: Now) -> Result<(), ErrorCode> {
        if let Ok((group, env)) = self.consumer_group(&request.group_id, now) {
            let response = group.sync(request, &env)?;
            self.outbox.replies.push_back((ticket, Reply::Sync(response)));
            return Ok(());
        }
        let assigned: usize = request.assignments.iter().map(|each| each.assignment.len()).sum();
        if assigned > MAX_GROUP_BYTES {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        if assigned > 0 {
            let members = self.joined_group(&request.group_id)?.0.members.values();
            let held = members.map(|member| member.assignment.len()).sum();
            self.make_room(held, assigned, now)?;
        }
        let (group, outbox) = self.joined_group(&request.group_id)?;
        group.sync(outbox, ticket, request, now)
    }

    /// Renews a member's session, and tells it of a rebalance.
    pub fn handle_heartbeat(&mut self, group: &str, identity: Identity<'_>, now: Now) -> Result<(), ErrorCode> {
        if let Ok((consumer, env)) = self.consumer_group(group, now) {
            let answer = consumer.classic_heartbeat(identity, &env);
            if answer.is_err() {
                self.settle(group, now)
            } else {
                self.settle_if_changed(group, now)
            }
            return answer;
        }
        let (group, _) = self.joined_group(group)?;
        group.current_member(identity)?.renew(now);
        match group.state {
            State::Joining { .. } => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    /// Removes members, and answers for each. An administrator names a static member by its instance ID alone.
    pub fn handle_leave(&mut self, id: &str, members: &[Identity<'_>], now: Now) -> Vec<Result<(), ErrorCode>> {
        let mut leave = |identity: &Identity<'_>| {
            if let Ok((consumer, env)) = self.consumer_group(id, now) {
                return consumer.classic_leave(*identity, &env);
            }
            let (group, outbox) = self.joined_group(id)?;
            let member_id = match identity.instance_id.and_then(|instance| group.instances.get(instance)) {
                Some(member_id) if identity.member_id.is_empty() => member_id.clone(),
                _ => identity.member_id.into(),
            };
            if group.invited.remove(&member_id).is_none() {
                group.member(Identity { member_id: &member_id, ..*identity })?;
                group.remove_member(outbox, &member_id, now);
            }
            Ok(())
        };
        let results = members.iter().map(&mut leave).collect();
        self.settle(id, now);
        results
    }

    fn joined_group(&mut self, id: &str) -> Result<(&mut Group, &mut Outbox), ErrorCode> {
        if id.is_empty() {
            return Err(ErrorCode::INVALID_GROUP_ID);
        }
        Ok((self.groups.get_mut(id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?, &mut self.outbox))
    }
}

impl Group {
    /// The member of this identity, whatever its generation.
    pub(super) fn member(&mut self, identity: Identity<'_>) -> Result<MemberMut<'_>, ErrorCode> {
        if let Some(instance) = identity.instance_id
            && self.instances.get(instance).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)? != identity.member_id
        {
            return Err(ErrorCode::FENCED_INSTANCE_ID);
        }
        self.members.get_mut(identity.member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    pub(super) fn current_member(&mut self, identity: Identity<'_>) -> Result<MemberMut<'_>, ErrorCode> {
        let is_current = identity.generation == self.generation;
        let member = self.member(identity)?;
        if is_current { Ok(member) } else { Err(ErrorCode::ILLEGAL_GENERATION) }
    }

    fn sync(
        &mut self,
        outbox: &mut Outbox,
        ticket: Ticket,
        request: &SyncGroupRequest,
        now: Now,
    ) -> Result<(), ErrorCode> {
        let identity = Identity {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id,
        };
        self.current_member(identity)?;
        if request.protocol_type.as_deref().is_some_and(|kind| kind != self.protocol_type)
            || request.protocol_name.as_deref().is_some_and(|name| Some(name) != self.protocol.as_deref())
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if matches!(self.state, State::Joining { .. }) {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        let mut member = self.member(identity)?;
        member.interrupt(outbox, ErrorCode::REBALANCE_IN_PROGRESS);
        (member.syncing, member.sync_by) = (Some(ticket), None);
        drop(member);

        if self.state == State::Syncing && identity.member_id == self.leader {
            self.members.update_all(|_, member| member.assignment = Bytes::new());
            for each in &request.assignments {
                if let Some(mut member) = self.members.get_mut(each.member_id.as_str()) {
                    member.assignment = Bytes::copy_from_slice(&each.assignment);
                }
            }
            self.state = State::Stable;
            self.store(outbox, now);
        }
        let mut answer = |member: &mut Member| {
            let Some(ticket) = member.syncing.take() else { return };
            member.renew(now);
            let response = SyncGroupResponse {
                protocol_type: Some((&self.protocol_type).into()),
                protocol_name: self.protocol.as_ref().map(Into::into),
                assignment: member.assignment.clone(),
                ..Default::default()
            };
            outbox.replies.push_back((ticket, Reply::Sync(response)));
        };
        match (self.state, self.members.syncing()) {
            (State::Stable, 1) => {
                self.members.get_mut(identity.member_id).into_iter().for_each(|mut it| answer(&mut it))
            }
            (State::Stable, _) => self.members.update_all(|_, member| answer(member)),
            _ => {}
        }
        Ok(())
    }
}
