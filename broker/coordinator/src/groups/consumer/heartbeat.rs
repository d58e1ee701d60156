//! ConsumerGroupHeartbeat, with which a member joins, reports, is told its partitions, and leaves.

use std::collections::BTreeSet;

use paceline_protocol::TopicId;
use paceline_protocol::encoding::Format;
use paceline_wire::internal::MemberMetadataValue;
use paceline_wire::{
    ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Response, ErrorCode, MemberAssignment,
    MemberTopicPartitions, Str,
};

use super::assignors::ASSIGNORS;
use super::reconcile::Current;
use super::records::by_topic;
use super::subscriptions::Update;
use super::{ConsumerGroup, Env, Member, Partitions, copy};
use crate::groups::{Client, Groups, Identity};
use crate::{MAX_ID_BYTES, Now, Pattern, millis};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// A static member that sends this keeps its partitions for its session.
const AWAY: i32 = -2;
const UNCHANGED_TIMEOUT: i32 = -1;
const CLIENT_CHOOSES_ID_FROM_VERSION: i16 = 1;

/// An error, and words for a person where its code does not say enough.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal(pub ErrorCode, pub Option<String>);

impl From<ErrorCode> for Refusal {
    fn from(code: ErrorCode) -> Self {
        Refusal(code, None)
    }
}

impl Groups {
    /// An expression matches only the topics that `may_describe` accepts.
    pub fn handle_consumer_heartbeat(
        &mut self,
        request: &Request,
        client: Client<'_>,
        may_describe: &dyn Fn(&str) -> bool,
        now: Now,
    ) -> Result<Response, Refusal> {
        check(request, client.version)?;
        if self.metadata.format() < Format::SECOND {
            return Err(Refusal(ErrorCode::UNSUPPORTED_VERSION, Some(Format::SECOND.requirement())));
        }
        let answer = match request.member_epoch {
            LEAVING | AWAY => self
                .consumer_group(&request.group_id, now)
                .and_then(|(group, env)| group.leave(request, &env))
                .map_err(Refusal::from),
            _ => self.consumer_heartbeat(request, client, may_describe, now),
        };
        self.settle_if_changed(&request.group_id, now);
        answer
    }

    fn consumer_heartbeat(
        &mut self,
        request: &Request,
        client: Client<'_>,
        may_describe: &dyn Fn(&str) -> bool,
        now: Now,
    ) -> Result<Response, Refusal> {
        let group_id = request.group_id.as_str();
        let id =
            if request.member_id.is_empty() { self.new_member_id(client.id) } else { request.member_id.to_string() };
        let known = self.groups.get(group_id).and_then(|group| group.consumer.as_ref()?.members.get(&id));
        if let Some(expression) = &request.subscribed_topic_regex
            && known.is_none_or(|known| known.metadata.subscribed_topic_regex.as_ref() != Some(expression))
        {
            Pattern::new(expression).map_err(|cause| Refusal(ErrorCode::INVALID_REGULAR_EXPRESSION, Some(cause)))?;
        }
        if request.member_epoch == JOINING {
            self.admit(group_id, now)?;
            self.upgrade(group_id, request.instance_id.as_deref(), now)?;
        }
        let owned = request.topic_partitions.as_ref().map(|topics| {
            let partitions =
                topics.iter().flat_map(|topic| topic.partitions.iter().map(|&index| (TopicId(topic.topic_id), index)));
            Partitions::from_iter(partitions)
        });
        let (group, _) = self.consumer_group(group_id, now)?;
        let replaces = group.check_sender(&id, request, owned.as_ref())?;
        let metadata = updated(group.members.get(replaces.as_ref().unwrap_or(&id)), request, client);
        let has_other_topics =
            self.update_consumer(group_id, Update { id: &id, replaces, metadata }, may_describe, now)?;

        let (group, env) = self.consumer_group(group_id, now)?;
        group.assign_if_due(&env);
        let is_due =
            has_other_topics || group.members.get(&id).is_some_and(|it| !it.is_reconciled(group.assignment_epoch));
        let has_other_partitions = is_due && group.reconcile(&id, request.member_epoch, owned.as_ref(), &env);
        let config = env.group_config(group_id);
        let member = group.members.get_mut(&id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        member.renew(&config, now);
        // After any error a client sends every field, since it may have missed an answer.
        let has_subscription = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
        let is_full = request.rebalance_timeout_ms != UNCHANGED_TIMEOUT && has_subscription && owned.is_some();
        let assignment = (is_full || has_other_partitions).then(|| {
            let topics = by_topic(member.current.assigned.keys());
            let topics = topics.map(|(topic, partitions)| MemberTopicPartitions { topic_id: topic.0, partitions });
            MemberAssignment { topic_partitions: topics.collect() }
        });
        let member_epoch = member.current.epoch;
        group.note_deadline(&id);
        Ok(Response {
            member_id: Some(id.into()),
            member_epoch,
            heartbeat_interval_ms: millis(config.heartbeat_interval) as i32,
            assignment,
            ..Default::default()
        })
    }
}

impl ConsumerGroup {
    /// Returns the member whose place the sender takes, if there is one.
    fn check_sender(
        &self,
        id: &str,
        request: &Request,
        owned: Option<&Partitions>,
    ) -> Result<Option<String>, ErrorCode> {
        let (instance_id, epoch) = (request.instance_id.as_deref(), request.member_epoch);
        if epoch == JOINING {
            let Some(holder) = instance_id.and_then(|instance| self.instances.get(instance)) else { return Ok(None) };
            let is_free = |member: &Member| member.current.epoch == AWAY || member.is_classic();
            // The holder itself asks again if it missed the answer, or was fenced.
            return match holder == id || self.members.get(holder).is_some_and(is_free) {
                true => Ok(Some(holder.clone())),
                false => Err(ErrorCode::UNRELEASED_INSTANCE_ID),
            };
        }
        let id = self.identify(Identity { member_id: id, instance_id, generation: epoch })?;
        let current = &self.members.get(id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?.current;
        let owns_only_its_own = || owned.is_some_and(|owned| owned.iter().all(|it| current.given_in(it).is_some()));
        let has_missed_answers = epoch < current.epoch && epoch == current.previous_epoch && owns_only_its_own();
        if epoch == current.epoch || has_missed_answers { Ok(None) } else { Err(ErrorCode::FENCED_MEMBER_EPOCH) }
    }

    fn leave(&mut self, request: &Request, env: &Env<'_>) -> Result<Response, ErrorCode> {
        let (instance_id, member_epoch) = (request.instance_id.as_deref(), request.member_epoch);
        let id = self.identify(Identity { member_id: &request.member_id, instance_id, generation: member_epoch })?;
        if let Some(member) = self.members.get_mut(id).filter(|_| member_epoch == AWAY) {
            member.act_by = None;
            let assigned = member.current.assigned.keys().map(|partition| (*partition, 0)).collect();
            self.set_current(id, Current { epoch: AWAY, assigned, ..Current::default() });
        } else {
            self.remove_member(id, env);
        }
        Ok(Response { member_id: Some(id.into()), member_epoch, ..Default::default() })
    }
}

fn check(request: &Request, version: i16) -> Result<(), Refusal> {
    let Request { group_id, member_id, member_epoch: epoch, instance_id, rack_id, .. } = request;
    let is_blank = |text: &Str| text.trim().is_empty();
    let ids = || [Some(member_id), instance_id.as_ref(), rack_id.as_ref()].into_iter().flatten();
    let invalid = if is_blank(member_id)
        && (version >= CLIENT_CHOOSES_ID_FROM_VERSION || ![JOINING, AWAY].contains(epoch))
    {
        "the member ID is empty"
    } else if is_blank(group_id) || ids().skip(1).any(is_blank) {
        "the group ID, the instance ID and the rack must not be empty"
    } else if ids().any(|id| id.len() > 2 * MAX_ID_BYTES) {
        "the member ID, the instance ID or the rack is too long"
    } else if *epoch < AWAY {
        "the member epoch is below -2"
    } else if *epoch == AWAY && instance_id.is_none() {
        "only a static member can leave and keep its place"
    } else if *epoch == JOINING && request.rebalance_timeout_ms == UNCHANGED_TIMEOUT {
        "a member that joins must state its rebalance timeout"
    } else if *epoch == JOINING && request.topic_partitions.as_ref().is_none_or(|owned| !owned.is_empty()) {
        "a member that joins must state that it has no partitions"
    } else if *epoch == JOINING && request.subscribed_topic_names.is_none() && request.subscribed_topic_regex.is_none()
    {
        "a member that joins must state its topics or an expression"
    } else {
        return match request.server_assignor.as_deref().filter(|name| !ASSIGNORS.contains(name)) {
            Some(name) => {
                let message = format!("there is no assignor {name:?}; choose {}", ASSIGNORS.join(" or "));
                Err(Refusal(ErrorCode::UNSUPPORTED_ASSIGNOR, Some(message)))
            }
            None => Ok(()),
        };
    };
    Err(Refusal(ErrorCode::INVALID_REQUEST, Some(invalid.into())))
}

/// A request leaves out what has not changed.
fn updated(member: Option<&Member>, request: &Request, client: Client<'_>) -> MemberMetadataValue {
    let unsubscribed = || MemberMetadataValue { subscribed_topic_regex: Some(Str::default()), ..Default::default() };
    let old = member.map_or_else(unsubscribed, |member| member.metadata.clone());
    let sent = |text: &Option<Str>| text.as_deref().map(copy);
    let names = request
        .subscribed_topic_names
        .as_ref()
        .map(|names| BTreeSet::from_iter(names).into_iter().map(|name| copy(name)));
    MemberMetadataValue {
        instance_id: sent(&request.instance_id).or(old.instance_id),
        rack_id: sent(&request.rack_id).or(old.rack_id),
        client_id: copy(client.id),
        client_host: copy(client.host),
        subscribed_topic_names: names.map_or(old.subscribed_topic_names, Vec::from_iter),
        subscribed_topic_regex: sent(&request.subscribed_topic_regex).or(old.subscribed_topic_regex),
        rebalance_timeout_ms: match request.rebalance_timeout_ms {
            UNCHANGED_TIMEOUT => old.rebalance_timeout_ms,
            timeout_ms => timeout_ms,
        },
        server_assignor: sent(&request.server_assignor).or(old.server_assignor),
        classic: None,
    }
}
