//! One group, with the members and the phases of the classic protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use paceline_protocol::Moment;
use paceline_wire::internal::{GroupValue, Subscription, decode_consumer};
use paceline_wire::{ErrorCode, JoinGroupResponse, JoinGroupResponseMember, Str, SyncGroupResponse};

use super::consumer::ConsumerGroup;
use super::footprint::ENTRY_BYTES;
use super::members::Members;
use super::offsets::StoredOffset;
use super::{Outbox, Reply, Ticket};
use crate::{Now, TopicPartition};

/// The most that a group's subscriptions, or its assignments, may take. They are stored in one record.
pub(super) const MAX_GROUP_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Empty,
    /// Waits for every member to join, until `deadline`. A new group also lingers for more members.
    Joining {
        linger: Option<Moment>,
        deadline: Moment,
    },
    /// Waits for the leader's assignment.
    Syncing,
    Stable,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Joining { .. } => "PreparingRebalance",
            Self::Syncing => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Member {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// Names and metadata, in order of preference.
    pub protocols: Vec<(String, Bytes)>,
    pub assignment: Bytes,
    /// The end of its session. It does not count while a request of the member waits here.
    pub expires: Moment,
    /// When it is dropped unless it has sent SyncGroup, whatever its heartbeats.
    pub sync_by: Option<Moment>,
    pub joining: Option<Ticket>,
    pub syncing: Option<Ticket>,
}

impl Member {
    pub fn metadata(&self, protocol: Option<&str>) -> Bytes {
        let found = self.protocols.iter().find(|(name, _)| Some(name.as_str()) == protocol);
        found.map(|(_, metadata)| metadata.clone()).unwrap_or_default()
    }

    pub fn supports(&self, protocol: &str) -> bool {
        self.protocols.iter().any(|(name, _)| name == protocol)
    }

    pub fn bytes(&self) -> usize {
        let protocols = self.protocols.iter().map(|(name, metadata)| name.len() + metadata.len());
        let names = self.client_id.len() + self.instance_id.as_ref().map_or(0, String::len);
        ENTRY_BYTES + 2 * names + protocols.sum::<usize>()
    }

    pub fn renew(&mut self, now: Now) {
        self.expires = now.moment + self.session_timeout;
    }

    pub fn deadline(&self) -> Option<Moment> {
        let waits = self.joining.is_some() || self.syncing.is_some();
        (!waits).then(|| self.sync_by.map_or(self.expires, |sync_by| sync_by.min(self.expires)))
    }

    /// Fails the requests of this member that wait here.
    pub fn interrupt(&mut self, outbox: &mut Outbox, error_code: ErrorCode) {
        let join = || Reply::Join(JoinGroupResponse { error_code, ..Default::default() });
        let sync = || Reply::Sync(SyncGroupResponse { error_code, ..Default::default() });
        outbox.replies.extend(self.joining.take().map(|ticket| (ticket, join())));
        outbox.replies.extend(self.syncing.take().map(|ticket| (ticket, sync())));
    }
}

#[derive(Debug, Default)]
pub(super) struct Group {
    pub id: String,
    pub state: State,
    /// When it last became empty or stable.
    pub changed_unix_ms: i64,
    pub generation: i32,
    /// Empty for a group that only stores offsets.
    pub protocol_type: String,
    pub protocol: Option<String>,
    pub leader: String,
    pub members: Members,
    /// The member ID of each static member, by instance ID.
    pub instances: BTreeMap<String, String>,
    /// Member IDs that were handed out but have not joined, and when they lapse.
    pub invited: BTreeMap<String, Moment>,
    /// None of those lapses earlier.
    pub first_lapse: Option<Moment>,
    pub offsets: BTreeMap<TopicPartition, StoredOffset>,
    /// Offsets in open transactions, by producer ID.
    pub pending: BTreeMap<i64, BTreeMap<TopicPartition, StoredOffset>>,
    pub alarm: Option<Moment>,
    /// The group's record in the log, if that has static members.
    pub stored: Option<Box<GroupValue>>,
    /// Whether the log has that record at all.
    pub is_stored: bool,
    /// While there is one, the classic protocol has no members and is `Empty`.
    pub consumer: Option<Box<ConsumerGroup>>,
}

impl Group {
    pub fn new(id: &str, now: Now) -> Self {
        Self { id: id.into(), changed_unix_ms: now.unix_ms, ..Default::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.consumer.as_ref().map_or(self.state == State::Empty, |consumer| consumer.is_empty())
    }

    pub fn forget_classic_state(&mut self) {
        let Self { id, changed_unix_ms, offsets, pending, alarm, consumer, .. } = std::mem::take(self);
        *self = Self { id, changed_unix_ms, offsets, pending, alarm, consumer, ..Default::default() };
    }

    pub fn insert_member(&mut self, id: String, member: Member) {
        self.instances.extend(member.instance_id.clone().map(|instance| (instance, id.clone())));
        self.members.insert(id, member);
    }

    /// Removes a member, and has the others rebalance.
    pub fn remove_member(&mut self, outbox: &mut Outbox, id: &str, now: Now) {
        let Some(mut member) = self.members.remove(id) else { return };
        member.interrupt(outbox, ErrorCode::UNKNOWN_MEMBER_ID);
        if let Some(instance) = &member.instance_id {
            self.instances.remove(instance);
        }
        self.begin_rebalance(outbox, now);
    }

    pub fn expire_members(&mut self, outbox: &mut Outbox, now: Now) {
        self.invited.retain(|_, lapses| *lapses > now.moment);
        self.first_lapse = self.invited.values().copied().min();
        self.members.update_all(|_, _| {});
        self.remove_members(outbox, now, |member| member.deadline().is_some_and(|deadline| deadline <= now.moment));
    }

    fn remove_members(&mut self, outbox: &mut Outbox, now: Now, doomed: impl Fn(&Member) -> bool) {
        let ids: Vec<_> = self.members.iter().filter(|(_, member)| doomed(member)).map(|(id, _)| id.clone()).collect();
        ids.iter().for_each(|id| self.remove_member(outbox, id, now));
    }

    fn rebalance_deadline(&self, now: Now) -> Moment {
        now.moment + self.members.values().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }

    /// Does nothing if members are joining already.
    pub fn begin_rebalance(&mut self, outbox: &mut Outbox, now: Now) {
        if matches!(self.state, State::Joining { .. }) {
            return;
        }
        self.members.update_all(|_, member| {
            member.sync_by = None;
            if let Some(ticket) = member.syncing.take() {
                member.renew(now);
                let response = SyncGroupResponse { error_code: ErrorCode::REBALANCE_IN_PROGRESS, ..Default::default() };
                outbox.replies.push_back((ticket, Reply::Sync(response)));
            }
        });
        let linger = (self.state == State::Empty).then_some(now.moment);
        self.state = State::Joining { linger, deadline: self.rebalance_deadline(now) };
    }

    /// Starts the next generation once all have joined, or the time is up.
    pub fn complete_join_if_due(&mut self, outbox: &mut Outbox, now: Now) {
        let State::Joining { linger, deadline } = self.state else { return };
        if now.moment < deadline {
            let lingers = !self.members.is_empty() && linger.is_some_and(|until| now.moment < until);
            if lingers || !self.invited.is_empty() || self.members.joining() < self.members.len() {
                return;
            }
        }
        // A static member keeps its place, and its partitions, until its session ends.
        self.remove_members(outbox, now, |member| member.joining.is_none() && member.instance_id.is_none());
        if self.members.is_empty() {
            self.generation = self.generation.checked_add(1).unwrap_or(1);
            (self.state, self.protocol, self.leader) = (State::Empty, None, String::new());
            return self.store(outbox, now);
        }
        let deadline = self.rebalance_deadline(now);
        if self.members.get(&self.leader).is_none_or(|leader| leader.joining.is_none()) {
            let Some((id, _)) = self.members.iter().find(|(_, member)| member.joining.is_some()) else {
                self.state = State::Joining { linger: None, deadline };
                return;
            };
            self.leader = id.clone();
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        (self.state, self.protocol) = (State::Syncing, self.choose_protocol());
        let mut joined = Vec::new();
        self.members.update_all(|id, member| {
            if let Some(ticket) = member.joining.take() {
                member.renew(now);
                member.sync_by = Some(deadline);
                joined.push((ticket, id.clone()));
            }
        });
        outbox.replies.extend(joined.iter().map(|(ticket, id)| (*ticket, Reply::Join(self.join_response(id)))));
    }

    /// Each member votes for its favourite among the protocols that all support.
    pub fn choose_protocol(&self) -> Option<String> {
        let first = self.members.values().next()?.protocols.iter().map(|(name, _)| name);
        let common: Vec<_> = first.filter(|name| self.members.supporters(name) == self.members.len()).collect();
        let mut votes = vec![0; common.len()];
        for member in self.members.values() {
            if let Some(choice) = member.protocols.iter().find_map(|(name, _)| common.iter().position(|c| *c == name)) {
                votes[choice] += 1;
            }
        }
        common.into_iter().zip(votes).rev().max_by_key(|(_, votes)| *votes).map(|(name, _)| name.clone())
    }

    pub fn join_response(&self, member_id: &str) -> JoinGroupResponse {
        let members = self.members.iter().map(|(id, member)| JoinGroupResponseMember {
            member_id: id.into(),
            group_instance_id: member.instance_id.as_ref().map(Into::into),
            metadata: member.metadata(self.protocol.as_deref()),
        });
        JoinGroupResponse {
            generation_id: self.generation,
            protocol_type: Some((&self.protocol_type).into()),
            protocol_name: self.protocol.as_ref().map(Into::into),
            leader: (&self.leader).into(),
            member_id: member_id.into(),
            members: if member_id == self.leader { members.collect() } else { Vec::new() },
            ..Default::default()
        }
    }

    pub fn next_deadline(&self, now: Moment) -> Option<Moment> {
        if let Some(consumer) = &self.consumer {
            return consumer.next_deadline();
        }
        let phase = match self.state {
            State::Joining { linger, deadline } => [linger.filter(|until| *until > now), Some(deadline)],
            _ => [None, None],
        };
        phase.into_iter().chain([self.members.earliest_deadline(), self.first_lapse]).flatten().min()
    }

    /// The topics that its members read, or `None` if that cannot be told.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<Str>> {
        let mut topics = self.consumer.as_ref().map(|consumer| consumer.subscribed_topics()).unwrap_or_default();
        for member in self.members.values() {
            topics.extend(self.subscription(member)?);
        }
        Some(topics)
    }

    pub fn subscription(&self, member: &Member) -> Option<BTreeSet<Str>> {
        let (_, metadata) = member.protocols.first().filter(|_| self.protocol_type == "consumer")?;
        Some(decode_consumer::<Subscription>(metadata)?.topics.into_iter().collect())
    }
}
