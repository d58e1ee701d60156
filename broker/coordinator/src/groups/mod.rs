//! Consumer groups by the classic protocol, and their committed offsets.
//!
//! A group is stored when a generation completes, when it becomes empty and when a static member gets a new ID. A
//! rebalance that a failover interrupts starts again from the last stored generation.

mod footprint;
mod group;
mod invariants;
mod join;
mod membership;
mod offsets;
mod records;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use paceline_protocol::config::BrokerConfig;
use paceline_protocol::{Moment, Offset, query};
use paceline_wire::internal::{Assignment, decode_consumer};
use paceline_wire::{
    DecodeError, DescribedGroup, DescribedGroupMember, ErrorCode, JoinGroupResponse, ListedGroup, SyncGroupResponse,
};

use self::footprint::Footprint;
use self::group::{Group, State};
pub use self::join::Client;
pub use self::membership::Identity;
pub use self::offsets::Committed;
use crate::{MAX_ID_BYTES, Machine, Now, Producer, Write};

/// Pairs a [`Reply`] with the request that waits for it.
pub type Ticket = u64;

/// The answer to a request that may have to wait for other members.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
}

#[derive(Default)]
struct Outbox {
    writes: VecDeque<Write>,
    replies: VecDeque<(Ticket, Reply)>,
}

/// The groups of one partition of `__consumer_offsets`.
pub struct Groups {
    config: Arc<BrokerConfig>,
    /// How many groups it may hold.
    capacity: usize,
    footprint: Footprint,
    groups: BTreeMap<String, Group>,
    /// No later than each group's next deadline. Heartbeats do not move it, so that they stay cheap.
    alarms: BTreeSet<(Moment, String)>,
    /// By producer ID.
    transactions: BTreeMap<i64, offsets::Transaction>,
    /// Counts commits in log order.
    position: u64,
    next_expiry: Moment,
    next_member: u128,
    outbox: Outbox,
}

impl Groups {
    /// A coordinator with no groups. Member IDs derive from `seed`, which must differ between coordinators.
    pub fn new(config: Arc<BrokerConfig>, seed: u128, now: Now) -> Self {
        Self {
            capacity: config.max_groups,
            footprint: Footprint::within(config.max_group_state_bytes as usize),
            groups: BTreeMap::new(),
            alarms: BTreeSet::new(),
            transactions: BTreeMap::new(),
            position: 0,
            next_expiry: now.moment + config.offsets_retention_check_interval,
            next_member: seed,
            outbox: Outbox::default(),
            config,
        }
    }

    /// Takes new settings. Its share of the broker's limits is that of one among `partitions`.
    pub fn configure(&mut self, config: Arc<BrokerConfig>, partitions: usize) {
        self.capacity = config.max_groups.div_ceil(partitions);
        self.footprint.limit = (config.max_group_state_bytes as usize).div_ceil(partitions);
        self.config = config;
    }

    /// The next answer to a JoinGroup or SyncGroup.
    pub fn poll_reply(&mut self) -> Option<(Ticket, Reply)> {
        self.outbox.replies.pop_front()
    }

    /// Every group, by ID.
    pub fn list(&self) -> impl Iterator<Item = ListedGroup> {
        self.groups.values().map(|group| ListedGroup {
            group_id: (&group.id).into(),
            protocol_type: (&group.protocol_type).into(),
            group_state: group.state.name().into(),
            group_type: "classic".into(),
        })
    }

    /// A group and its members. One that does not exist is `Dead`.
    pub fn describe(&self, id: &str) -> DescribedGroup {
        let Some(group) = self.groups.get(id) else {
            return DescribedGroup { group_id: id.into(), group_state: "Dead".into(), ..Default::default() };
        };
        let protocol = group.protocol.as_deref().filter(|_| group.state == State::Stable);
        let members = group.members.iter().map(|(id, member)| DescribedGroupMember {
            member_id: id.into(),
            group_instance_id: member.instance_id.as_ref().map(Into::into),
            client_id: (&member.client_id).into(),
            client_host: (&member.client_host).into(),
            member_metadata: member.metadata(protocol),
            member_assignment: protocol.map(|_| member.assignment.clone()).unwrap_or_default(),
        });
        DescribedGroup {
            group_id: id.into(),
            group_state: group.state.name().into(),
            protocol_type: (&group.protocol_type).into(),
            protocol_data: protocol.unwrap_or_default().into(),
            members: members.collect(),
            ..Default::default()
        }
    }

    /// Every group with its offsets and who reads them, for the CLI and for lag metrics.
    pub fn statuses(&self) -> impl Iterator<Item = query::GroupStatus> {
        self.groups.values().map(|group| {
            let mut readers = BTreeMap::new();
            for member in group.members.values() {
                for topic in decode_consumer::<Assignment>(&member.assignment).unwrap_or_default().topics {
                    let name = topic.topic.to_string();
                    let committed = topic.partitions.iter().map(|&index| (name.clone(), index));
                    let committed = committed.filter(|partition| group.offsets.contains_key(partition));
                    readers.extend(committed.map(|partition| (partition, &member.client_id)));
                }
            }
            let offsets = group.offsets.iter().map(|(partition, stored)| query::CommittedOffset {
                topic: partition.0.clone(),
                partition: partition.1,
                offset: Offset(stored.committed.offset),
                client: readers.get(partition).map(|client| client.to_string()),
            });
            query::GroupStatus {
                name: group.id.clone(),
                state: group.state.name().into(),
                members: group.members.len() as u32,
                offsets: offsets.collect(),
            }
        })
    }

    /// Deletes an empty group and its offsets.
    pub fn delete(&mut self, id: &str) -> Result<(), ErrorCode> {
        let group = self.groups.get_mut(id).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
        if group.state != State::Empty {
            return Err(ErrorCode::NON_EMPTY_GROUP);
        }
        group.remove_offsets(&mut self.outbox, |_, _| true);
        if let Some(alarm) = group.alarm {
            self.alarms.remove(&(alarm, id.into()));
        }
        self.outbox.writes.push_back(records::group_tombstone(id));
        self.groups.remove(id);
        Ok(())
    }

    /// Makes sure that the group exists, within the limits.
    fn admit(&mut self, id: &str, now: Now) -> Result<(), ErrorCode> {
        if !self.groups.contains_key(id) {
            if id.len() > MAX_ID_BYTES {
                return Err(ErrorCode::INVALID_GROUP_ID);
            }
            if self.groups.len() >= self.capacity {
                return Err(ErrorCode::POLICY_VIOLATION);
            }
            self.groups.insert(id.into(), Group::new(id, now));
        }
        Ok(())
    }

    /// Lets the group's rebalance advance after a change, and sets its alarm.
    fn settle(&mut self, id: &str, now: Now) {
        let Some(group) = self.groups.get_mut(id) else { return };
        group.complete_join_if_due(&mut self.outbox, now);
        group.check_phase();
        if let Some(alarm) = std::mem::take(&mut group.alarm) {
            self.alarms.remove(&(alarm, id.into()));
        }
        group.alarm = group.next_deadline(now.moment);
        self.alarms.extend(group.alarm.map(|alarm| (alarm, id.into())));
    }
}

impl Machine for Groups {
    fn replay(
        &mut self,
        transaction: Option<Producer>,
        key: &[u8],
        value: Option<&[u8]>,
        now: Now,
    ) -> Result<(), DecodeError> {
        self.replay_record(transaction, key, value, now)
    }

    fn handle_marker(&mut self, producer_id: i64, commit: bool) {
        self.end_transaction(producer_id, commit);
    }

    fn handle_tick(&mut self, now: Now) {
        let due = self.alarms.iter().take_while(|(alarm, _)| *alarm <= now.moment);
        for id in due.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            if let Some(group) = self.groups.get_mut(&id) {
                group.expire_members(&mut self.outbox, now);
            }
            self.settle(&id, now);
        }
        if self.next_expiry <= now.moment {
            self.next_expiry = now.moment + self.config.offsets_retention_check_interval;
            self.expire_offsets(now);
        }
    }

    fn poll_write(&mut self) -> Option<Write> {
        self.outbox.writes.pop_front()
    }
}
