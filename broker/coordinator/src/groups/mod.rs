//! Groups and their committed offsets. A group uses the classic protocol, or the one in `consumer`.
//!
//! A classic group is stored when a generation completes, when it becomes empty and when a static member gets a new ID.
//! A rebalance that a failover interrupts starts again from the last stored generation.

mod consumer;
mod describe;
mod footprint;
mod group;
mod invariants;
mod join;
mod members;
mod membership;
mod offsets;
mod records;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use paceline_protocol::Moment;
use paceline_protocol::config::BrokerConfig;
use paceline_protocol::metadata::Metadata;
use paceline_wire::{DecodeError, ErrorCode, JoinGroupResponse, SyncGroupResponse};

pub use self::consumer::Refusal;
use self::consumer::{ConsumerGroup, Env};
use self::footprint::Footprint;
use self::group::Group;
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
    metadata: Arc<Metadata>,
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
            metadata: Arc::default(),
            config,
        }
    }

    /// Takes new settings. Its share of the broker's limits is that of one among `partitions`.
    pub fn configure(&mut self, config: Arc<BrokerConfig>, partitions: usize) {
        self.capacity = config.max_groups.div_ceil(partitions);
        self.footprint.limit = (config.max_group_state_bytes as usize).div_ceil(partitions);
        self.config = config;
    }

    /// Takes the cluster's topics and the groups' configs. Call it before [`Groups::handle_loaded`] too.
    pub fn set_metadata(&mut self, metadata: Arc<Metadata>) {
        self.metadata = metadata;
    }

    /// The next answer to a JoinGroup or SyncGroup.
    pub fn poll_reply(&mut self) -> Option<(Ticket, Reply)> {
        self.outbox.replies.pop_front()
    }

    /// Deletes an empty group and its offsets.
    pub fn delete(&mut self, id: &str, now: Now) -> Result<(), ErrorCode> {
        let (group, mut env) = self.group(id, now).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
        if !group.is_empty() {
            return Err(ErrorCode::NON_EMPTY_GROUP);
        }
        group.remove_offsets(env.outbox, |_, _| true);
        group.end_consumer_group(&mut env);
        if let Some(alarm) = group.alarm {
            self.alarms.remove(&(alarm, id.into()));
        }
        self.outbox.writes.push_back(records::group_tombstone(id));
        self.groups.remove(id);
        Ok(())
    }

    fn group(&mut self, id: &str, now: Now) -> Option<(&mut Group, Env<'_>)> {
        let env = Env { config: &self.config, metadata: &self.metadata, outbox: &mut self.outbox, now };
        Some((self.groups.get_mut(id)?, env))
    }

    fn consumer_group(&mut self, id: &str, now: Now) -> Result<(&mut ConsumerGroup, Env<'_>), ErrorCode> {
        let found = self.group(id, now).and_then(|(group, env)| Some((group.consumer.as_deref_mut()?, env)));
        found.ok_or(ErrorCode::GROUP_ID_NOT_FOUND)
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
        let Some((group, mut env)) = self.group(id, now) else { return };
        if let Some(consumer) = &mut group.consumer {
            consumer.flush(env.outbox);
        }
        group.downgrade_if_due(&mut env);
        group.complete_join_if_due(env.outbox, now);
        group.check_phase();
        let next = group.next_deadline(now.moment);
        if let Some(alarm) = std::mem::replace(&mut group.alarm, next) {
            self.alarms.remove(&(alarm, id.into()));
        }
        self.alarms.extend(next.map(|alarm| (alarm, id.into())));
    }

    /// After a heartbeat in a consumer group, which mostly changes nothing.
    fn settle_if_changed(&mut self, id: &str, now: Now) {
        if self.consumer_group(id, now).is_ok_and(|(group, env)| group.flush(env.outbox)) {
            self.settle(id, now);
        }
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

    fn handle_restored(&mut self, is_end: bool) {
        self.cut_offsets(is_end);
    }

    fn handle_tick(&mut self, now: Now) {
        let due = self.alarms.iter().take_while(|(alarm, _)| *alarm <= now.moment);
        for id in due.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            if let Some((group, env)) = self.group(&id, now) {
                group.consumer.iter_mut().for_each(|consumer| consumer.expire_members(&env));
                group.expire_members(env.outbox, now);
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
