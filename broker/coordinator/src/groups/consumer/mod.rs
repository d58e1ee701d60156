//! Groups that use the consumer protocol (KIP-848).
//!
//! The *group epoch* rises when members, subscriptions or topics change. The coordinator then computes a *target* for
//! every member, and brings each member to its own at that member's heartbeats. A member gets a partition only once its
//! last owner has given it up or has been removed, so members whose partitions stay never pause.

mod assignors;
mod classic;
mod describe;
mod heartbeat;
mod migration;
mod reconcile;
mod records;
mod subscriptions;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use paceline_protocol::config::{BrokerConfig, GroupConfig};
use paceline_protocol::metadata::{Metadata, Version};
use paceline_protocol::{Moment, TopicId};
use paceline_wire::internal::MemberMetadataValue;
use paceline_wire::{ErrorCode, Str};

pub use self::heartbeat::Refusal;
use self::reconcile::{Current, MemberState};
use super::{Identity, Outbox};
use crate::Now;

type Partition = (TopicId, i32);
type Partitions = BTreeSet<Partition>;

/// What one step of a group reads and writes beside the group.
pub(super) struct Env<'a> {
    pub config: &'a BrokerConfig,
    pub metadata: &'a Metadata,
    pub outbox: &'a mut Outbox,
    pub now: Now,
}

#[derive(Debug, Default)]
struct Member {
    metadata: MemberMetadataValue,
    /// The topics that it names, and those that its expression matches and that it may describe.
    topics: BTreeSet<Str>,
    /// The metadata against which its expression was last matched.
    matched_in: Option<Version>,
    target: Partitions,
    current: Current,
    /// The end of its session.
    expires: Moment,
    /// When it is removed unless it has done what it was asked to, whatever its heartbeats.
    act_by: Option<Moment>,
}

#[derive(Debug, Default)]
pub(super) struct ConsumerGroup {
    id: String,
    epoch: i32,
    /// The group epoch for which the targets were computed.
    assignment_epoch: i32,
    assigned_at: Option<Moment>,
    /// When the group epoch last rose.
    pub changed_unix_ms: i64,
    members: BTreeMap<String, Member>,
    /// The member ID of each static member, by instance ID.
    instances: BTreeMap<String, String>,
    /// The partitions that a member has or has yet to give up.
    held: Partitions,
    /// How many members subscribe to each topic.
    subscribers: BTreeMap<Str, usize>,
    /// How many members speak the classic protocol.
    classic_members: usize,
    /// How many of those support each assignor.
    supporters: BTreeMap<Str, usize>,
    /// No member's deadline is earlier. It is exact only after [`Self::expire_members`], so that a request need not
    /// look at other members.
    earliest_deadline: Option<Moment>,
    /// Of the subscribed topics' IDs and sizes, as of the group epoch.
    metadata_hash: i64,
    /// The metadata for which the hash was last checked.
    checked_in: Option<Version>,
    /// Whether the log has the record that makes this a consumer group.
    is_stored: bool,
    /// Those of the current step. Every prefix of them leaves a state that is safe to load.
    unwritten: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

fn duration(ms: i32) -> Duration {
    Duration::from_millis(u64::try_from(ms).unwrap_or(0))
}

/// Text that does not keep the request that it came in.
fn copy(text: &str) -> Str {
    text.into()
}

fn count_in<'a>(counts: &mut BTreeMap<Str, usize>, names: impl IntoIterator<Item = &'a Str>) {
    names.into_iter().for_each(|name| *counts.entry(name.clone()).or_default() += 1);
}

fn count_out<'a>(counts: &mut BTreeMap<Str, usize>, names: impl IntoIterator<Item = &'a Str>) {
    for name in names {
        if let Some(count) = counts.remove(name).filter(|count| *count > 1) {
            counts.insert(name.clone(), count - 1);
        }
    }
}

impl Env<'_> {
    fn group_config(&self, id: &str) -> GroupConfig {
        GroupConfig::resolve(self.config, self.metadata.dynamic.group_configs.get(id).map(|own| &**own))
    }
}

impl Member {
    fn is_classic(&self) -> bool {
        self.metadata.classic.is_some()
    }

    fn renew(&mut self, config: &GroupConfig, now: Now) {
        let own = self.metadata.classic.as_ref().map(|classic| duration(classic.session_timeout_ms));
        self.expires = now.moment + own.unwrap_or(config.session_timeout);
    }

    fn rebalance_deadline(&self, now: Now) -> Moment {
        now.moment + duration(self.metadata.rebalance_timeout_ms)
    }

    fn deadline(&self) -> Moment {
        self.act_by.map_or(self.expires, |act_by| act_by.min(self.expires))
    }
}

impl ConsumerGroup {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// The ID of the member that a request speaks for.
    fn identify<'a>(&self, identity: Identity<'a>) -> Result<&'a str, ErrorCode> {
        match identity.instance_id.map(|instance| self.instances.get(instance)) {
            Some(None) => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            Some(Some(id)) if id != identity.member_id => Err(ErrorCode::FENCED_INSTANCE_ID),
            _ if self.members.contains_key(identity.member_id) => Ok(identity.member_id),
            _ => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    fn attach(&mut self, id: &str, member: Member) {
        self.instances.extend(member.metadata.instance_id.as_ref().map(|instance| (instance.to_string(), id.into())));
        count_in(&mut self.subscribers, &member.topics);
        count_in(&mut self.supporters, member.protocol_names());
        self.classic_members += usize::from(member.is_classic());
        self.hold(id, &member.current);
        self.members.insert(id.into(), member);
    }

    fn detach(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        if let Some(instance) = member.metadata.instance_id.as_deref()
            && self.instances.get(instance).is_some_and(|holder| holder == id)
        {
            self.instances.remove(instance);
        }
        count_out(&mut self.subscribers, &member.topics);
        count_out(&mut self.supporters, member.protocol_names());
        self.classic_members -= usize::from(member.is_classic());
        self.release(&member.current);
        Some(member)
    }

    /// Its partitions are free at once.
    fn remove_member(&mut self, id: &str, env: &Env<'_>) {
        if self.detach(id).is_some() {
            self.raise_epoch(env);
            self.erase_member(id);
        }
    }

    fn raise_epoch(&mut self, env: &Env<'_>) {
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        (self.metadata_hash, self.changed_unix_ms) = (self.hash(env.metadata), env.now.unix_ms);
        self.store_epoch();
    }

    pub fn expire_members(&mut self, env: &Env<'_>) {
        let overdue = self.members.iter().filter(|(_, member)| member.deadline() <= env.now.moment);
        Vec::from_iter(overdue.map(|(id, _)| id.clone())).iter().for_each(|id| self.remove_member(id, env));
        self.find_earliest_deadline();
    }

    /// It may be too early.
    pub fn next_deadline(&self) -> Option<Moment> {
        self.earliest_deadline
    }

    fn find_earliest_deadline(&mut self) {
        self.earliest_deadline = self.members.values().map(Member::deadline).min();
    }

    /// Call it after any request of the member that may have brought its deadline forward.
    fn note_deadline(&mut self, id: &str) {
        let deadline = self.members.get(id).map(Member::deadline);
        self.earliest_deadline = self.earliest_deadline.into_iter().chain(deadline).min();
    }

    /// Starts the sessions of the members that were replayed.
    pub fn start_sessions(&mut self, env: &Env<'_>) {
        let config = env.group_config(&self.id);
        for member in self.members.values_mut() {
            member.renew(&config, env.now);
            member.act_by =
                (member.current.state == MemberState::Unrevoked).then(|| member.rebalance_deadline(env.now));
        }
        self.find_earliest_deadline();
    }
}
