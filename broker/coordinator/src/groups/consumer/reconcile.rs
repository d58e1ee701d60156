//! Computing the targets, and bringing one member a step closer to its own.

use std::collections::BTreeMap;

use paceline_protocol::metadata::Metadata;
use paceline_protocol::{TopicId, invariant};
use paceline_wire::ErrorCode;

use super::assignors::{ASSIGNORS, Demand, range, uniform};
use super::{ConsumerGroup, Env, Member, Partition, Partitions};
use crate::groups::Identity;

/// The numbers are those of Kafka's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum MemberState {
    #[default]
    Stable = 0,
    /// It keeps its epoch until it has given up some partitions.
    Unrevoked = 1,
    /// It waits for partitions that others still hold.
    Unreleased = 2,
}

/// What a member has. Each partition has the epoch in which it was given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Current {
    pub epoch: i32,
    /// The one that it last sent. It sends that again if it has missed the answers since.
    pub previous_epoch: i32,
    pub state: MemberState,
    pub assigned: BTreeMap<Partition, i32>,
    pub revoking: BTreeMap<Partition, i32>,
}

impl Current {
    pub fn held(&self) -> impl Iterator<Item = &Partition> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub fn given_in(&self, partition: &Partition) -> Option<i32> {
        self.assigned.get(partition).or(self.revoking.get(partition)).copied()
    }
}

impl Member {
    pub(super) fn is_reconciled(&self, assignment_epoch: i32) -> bool {
        self.current.state == MemberState::Stable && self.current.epoch == assignment_epoch
    }

    /// Its target may be older than its subscription.
    fn wanted(&self, metadata: &Metadata) -> Partitions {
        let is_read = |id: TopicId| metadata.topic(id).is_some_and(|topic| self.topics.contains(&*topic.name));
        self.target.iter().copied().filter(|(topic, _)| is_read(*topic)).collect()
    }
}

impl ConsumerGroup {
    /// The one that most members ask for.
    pub(super) fn assignor(&self) -> &'static str {
        let votes = |name: &&str| {
            self.members.values().filter(|it| it.metadata.server_assignor.as_deref() == Some(name)).count()
        };
        ASSIGNORS.into_iter().rev().max_by_key(votes).unwrap_or_default()
    }

    /// Computes the targets if they are out of date, and the last ones are old enough.
    pub(super) fn assign_if_due(&mut self, env: &Env<'_>) {
        let is_recent = |at| env.now.moment.since(at) < env.group_config(&self.id).assignment_interval;
        if self.assignment_epoch == self.epoch || self.assigned_at.is_some_and(is_recent) {
            return;
        }
        // A static member keeps its place in a range when it restarts under another member ID.
        let mut members = Vec::from_iter(&self.members);
        members.sort_by_key(|(_, member)| (member.metadata.instance_id.is_none(), &member.metadata.instance_id));
        let mut demands = BTreeMap::new();
        for (position, (_, member)) in members.iter().enumerate() {
            for topic in member.topics.iter().filter_map(|name| env.metadata.topic_named(name)) {
                let unread = || Demand { partitions: topic.partitions.len() as i32, subscribers: Vec::new() };
                demands.entry(topic.id).or_insert_with(unread).subscribers.push(position);
            }
        }
        let targets = match self.assignor() {
            "range" => range(&demands, members.len()),
            _ => uniform(&demands, &Vec::from_iter(members.iter().map(|(_, member)| &member.target))),
        };
        let changed = members.into_iter().zip(targets).filter(|((_, member), target)| member.target != *target);
        for (id, target) in Vec::from_iter(changed.map(|((id, _), target)| (id.clone(), target))) {
            self.members.entry(id.clone()).and_modify(|member| member.target = target);
            self.store_target(&id);
        }
        (self.assignment_epoch, self.assigned_at) = (self.epoch, Some(env.now.moment));
        self.store_assignment_epoch();
    }

    /// `sent_epoch` and `owned` are what the member says that it has, if it says. Returns whether its partitions changed.
    pub(super) fn reconcile(&mut self, id: &str, sent_epoch: i32, owned: Option<&Partitions>, env: &Env<'_>) -> bool {
        let Some(member) = self.members.get(id) else { return false };
        let current = &member.current;
        let owns_any = |partitions: &BTreeMap<Partition, i32>| {
            partitions.keys().any(|partition| owned.is_none_or(|owned| owned.contains(partition)))
        };
        if owns_any(&current.revoking) {
            return false;
        }
        let wanted = member.wanted(env.metadata);
        let (mut assigned, revoking): (BTreeMap<_, _>, _) =
            current.assigned.clone().into_iter().partition(|(partition, _)| wanted.contains(partition));
        let next = if owns_any(&revoking) {
            Current {
                epoch: current.epoch,
                previous_epoch: sent_epoch,
                state: MemberState::Unrevoked,
                assigned,
                revoking,
            }
        } else {
            let mut state = MemberState::Stable;
            for partition in wanted {
                if self.held.contains(&partition) && current.given_in(&partition).is_none() {
                    state = MemberState::Unreleased;
                } else {
                    assigned.entry(partition).or_insert(self.assignment_epoch);
                }
            }
            let (epoch, revoking) = (self.assignment_epoch, BTreeMap::new());
            Current { epoch, previous_epoch: sent_epoch, state, assigned, revoking }
        };
        let has_other_partitions = !next.assigned.keys().eq(current.assigned.keys());
        if has_other_partitions || (next.epoch, next.state) != (current.epoch, current.state) {
            let act_by = (next.state == MemberState::Unrevoked).then(|| member.rebalance_deadline(env.now));
            self.members.entry(id.into()).and_modify(|member| member.act_by = act_by);
            self.set_current(id, next);
        }
        has_other_partitions
    }

    pub(super) fn set_current(&mut self, id: &str, next: Current) {
        let Some(member) = self.members.get_mut(id) else { return };
        let before = std::mem::replace(&mut member.current, next.clone());
        self.release(&before);
        self.hold(id, &next);
        self.store_current(id);
    }

    pub(super) fn hold(&mut self, id: &str, current: &Current) {
        for partition in current.held() {
            let was_free = self.held.insert(*partition);
            invariant!(was_free, "a partition has one owner", self.id, id, partition);
        }
    }

    pub(super) fn release(&mut self, current: &Current) {
        for partition in current.held() {
            self.held.remove(partition);
        }
    }

    /// A member may commit under an earlier epoch for what it has had since then (KIP-1251), so that it need not know of
    /// changes that pass it by. Nobody commits for a partition that has since gone to another.
    pub fn check_commit(
        &self,
        identity: Identity<'_>,
        partitions: impl Iterator<Item = Partition>,
    ) -> Result<(), ErrorCode> {
        let member = self.members.get(identity.member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        let (epoch, mut partitions) = (identity.generation, partitions);
        let may_commit = |partition: Partition| match member.current.given_in(&partition) {
            Some(given_in) => given_in <= epoch,
            None => epoch == member.current.epoch && !self.held.contains(&partition),
        };
        if epoch <= member.current.epoch && partitions.all(may_commit) { Ok(()) } else { Err(member.wrong_epoch()) }
    }

    pub fn check_epoch(&self, member_id: &str, epoch: i32) -> Result<(), ErrorCode> {
        let member = self.members.get(member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        if epoch == member.current.epoch { Ok(()) } else { Err(member.wrong_epoch()) }
    }
}

impl Member {
    fn wrong_epoch(&self) -> ErrorCode {
        if self.is_classic() { ErrorCode::ILLEGAL_GENERATION } else { ErrorCode::STALE_MEMBER_EPOCH }
    }
}
