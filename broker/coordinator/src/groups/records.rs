//! Groups and offsets as records of `__consumer_offsets`.

use std::time::Duration;

use paceline_protocol::TopicId;
use paceline_wire::DecodeError;
use paceline_wire::internal::{GroupKey, GroupValue, GroupValueMember, OffsetKey, OffsetValue, Stored};

use super::group::{Group, Member, State};
use super::{Committed, Groups, Outbox};
use crate::{Now, Producer, TopicPartition, Write, millis};

pub(super) fn offset(
    group: &str,
    (topic, partition): &TopicPartition,
    value: Option<(&Committed, i64)>,
) -> (Vec<u8>, Option<Vec<u8>>) {
    let key = OffsetKey { group: group.into(), topic: topic.into(), partition: *partition };
    let value = value.map(|(committed, commit_timestamp)| OffsetValue {
        offset: committed.offset,
        leader_epoch: committed.leader_epoch,
        metadata: (&committed.metadata).into(),
        commit_timestamp,
        topic_id: committed.topic_id.0,
    });
    (key.to_bytes(), value.map(|value| value.to_bytes()))
}

pub(super) fn group_tombstone(id: &str) -> Write {
    Write { transaction: None, records: vec![(GroupKey { group: id.into() }.to_bytes(), None)] }
}

impl Group {
    pub(super) fn store(&mut self, outbox: &mut Outbox, now: Now) {
        self.check_generation();
        self.changed_unix_ms = now.unix_ms;
        let members = self.members.iter().map(|(id, member)| GroupValueMember {
            member_id: id.into(),
            group_instance_id: member.instance_id.as_ref().map(Into::into),
            client_id: (&member.client_id).into(),
            client_host: (&member.client_host).into(),
            rebalance_timeout_ms: millis(member.rebalance_timeout) as i32,
            session_timeout_ms: millis(member.session_timeout) as i32,
            subscription: member.metadata(self.protocol.as_deref()),
            assignment: member.assignment.clone(),
        });
        let value = GroupValue {
            protocol_type: (&self.protocol_type).into(),
            generation: self.generation,
            protocol: self.protocol.as_ref().map(Into::into),
            leader: self.protocol.as_ref().map(|_| (&self.leader).into()),
            current_state_timestamp: self.changed_unix_ms,
            members: members.collect(),
        };
        self.write(outbox, value);
    }

    /// Gives a static member its new ID in the last stored generation, if it is in that. Otherwise a coordinator that
    /// took over during the rebalance would know only the old ID, and fence the new one.
    pub(super) fn store_member_id(&mut self, outbox: &mut Outbox, instance: &str, id: &str) {
        let Some(stored) = &mut self.stored else { return };
        let is_instance = |member: &&mut GroupValueMember| member.group_instance_id.as_deref() == Some(instance);
        let Some(member) = stored.members.iter_mut().find(is_instance).filter(|member| member.member_id != id) else {
            return;
        };
        if stored.leader.as_ref() == Some(&member.member_id) {
            stored.leader = Some(id.into());
        }
        member.member_id = id.into();
        let value = (**stored).clone();
        self.write(outbox, value);
    }

    fn write(&mut self, outbox: &mut Outbox, value: GroupValue) {
        let key = GroupKey { group: (&self.id).into() };
        outbox.writes.push_back(Write { transaction: None, records: vec![(key.to_bytes(), Some(value.to_bytes()))] });
        self.remember(&value);
    }

    fn remember(&mut self, value: &GroupValue) {
        let has_static_members = value.members.iter().any(|member| member.group_instance_id.is_some());
        self.is_stored = true;
        self.stored = has_static_members.then(|| Box::new(value.clone()));
    }

    /// Every member gets a whole session in which to find its new coordinator.
    fn restore(&mut self, value: GroupValue, now: Now) {
        let duration = |ms: i32| Duration::from_millis(u64::try_from(ms).unwrap_or(0));
        self.remember(&value);
        self.state = if value.members.is_empty() { State::Empty } else { State::Stable };
        self.changed_unix_ms = value.current_state_timestamp;
        self.generation = value.generation;
        self.protocol_type = value.protocol_type.to_string();
        self.protocol = value.protocol.map(|name| name.to_string());
        self.leader = value.leader.unwrap_or_default().to_string();
        self.members = Default::default();
        self.instances.clear();
        for stored in value.members {
            let member = Member {
                instance_id: stored.group_instance_id.map(|id| id.to_string()),
                client_id: stored.client_id.to_string(),
                client_host: stored.client_host.to_string(),
                session_timeout: duration(stored.session_timeout_ms),
                rebalance_timeout: duration(stored.rebalance_timeout_ms),
                protocols: vec![(self.protocol.clone().unwrap_or_default(), stored.subscription)],
                assignment: stored.assignment,
                expires: now.moment + duration(stored.session_timeout_ms),
                ..Default::default()
            };
            self.insert_member(stored.member_id.to_string(), member);
        }
    }
}

impl Groups {
    /// Starts the sessions of the members that were replayed, since loading may have taken a while.
    pub fn handle_loaded(&mut self, now: Now) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            let Some((group, mut env)) = self.group(&id, now) else { continue };
            group.finish_loading(&mut env);
            group.members.update_all(|_, member| member.renew(now));
            if group.state == State::Stable && group.leader.is_empty() {
                group.begin_rebalance(env.outbox, now);
            }
            self.settle(&id, now);
        }
        self.measure();
    }

    pub(super) fn replay_record(
        &mut self,
        transaction: Option<Producer>,
        key: &[u8],
        value: Option<&[u8]>,
        now: Now,
    ) -> Result<(), DecodeError> {
        if key.starts_with(&GroupKey::VERSION.to_be_bytes()) {
            let id = GroupKey::from_bytes(key)?.group;
            match value.map(GroupValue::from_bytes).transpose()? {
                Some(value) => self.replayed_group(&id, now).restore(value, now),
                None => {
                    self.replayed_group(&id, now).forget_classic_state();
                    self.forget_if_unused(&id);
                }
            }
            return Ok(());
        }
        if !key.starts_with(&OffsetKey::VERSION.to_be_bytes()) {
            return self.replay_consumer_record(key, value, now);
        }
        let key = OffsetKey::from_bytes(key)?;
        let partition = (key.topic.to_string(), key.partition);
        if let Some(value) = value.map(OffsetValue::from_bytes).transpose()? {
            let committed = Committed {
                offset: value.offset,
                leader_epoch: value.leader_epoch,
                metadata: value.metadata.to_string(),
                topic_id: TopicId(value.topic_id),
            };
            self.replayed_group(&key.group, now);
            self.put_offset(&key.group, transaction, partition, committed, value.commit_timestamp);
        } else if let Some(group) = self.groups.get_mut(key.group.as_str()) {
            group.forget_offset(&partition);
        }
        Ok(())
    }

    /// After a tombstone. A group that changes its protocol keeps its offsets.
    pub(super) fn forget_if_unused(&mut self, id: &str) {
        let has_offsets =
            |group: &Group| !group.offsets.is_empty() || group.pending.values().any(|some| !some.is_empty());
        if self.groups.get(id).is_some_and(|group| !group.is_stored && group.consumer.is_none() && !has_offsets(group))
        {
            self.groups.remove(id);
        }
    }

    /// The limits do not apply to what is in the log already.
    pub(super) fn replayed_group(&mut self, id: &str, now: Now) -> &mut Group {
        self.groups.entry(id.into()).or_insert_with(|| Group::new(id, now))
    }
}
