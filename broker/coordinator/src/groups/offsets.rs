//! Committed offsets: writing, reading, deleting and expiring them, in transactions too.

use std::collections::{BTreeMap, BTreeSet};

use paceline_protocol::{TopicId, invariant};
use paceline_wire::ErrorCode;

use super::footprint::offset_bytes;
use super::group::{Group, State};
use super::{Groups, Identity, Outbox, records};
use crate::{Now, Producer, TopicPartition, Write, millis};

/// The leader epoch of an offset that a mirror has copied. The source's epochs mean nothing here, so clients get -1.
const COPIED: i32 = -2;

/// What a consumer commits for one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: String,
    /// So that a later topic of the same name does not inherit the offset.
    pub topic_id: TopicId,
}

#[derive(Clone, Debug)]
pub(super) struct StoredOffset {
    pub committed: Committed,
    pub unix_ms: i64,
    /// Orders commits as the log does.
    pub position: u64,
}

/// A transaction that has written to this partition, and has no marker in it yet.
pub(super) struct Transaction {
    epoch: i16,
    groups: BTreeSet<String>,
}

impl Groups {
    /// Commits all of `offsets` or none. In a `transaction`, they count only once its marker commits them; the
    /// caller has checked that the transaction includes this partition.
    pub fn handle_commit(
        &mut self,
        id: &str,
        identity: Identity<'_>,
        transaction: Option<Producer>,
        offsets: BTreeMap<TopicPartition, Committed>,
        now: Now,
    ) -> Result<(), ErrorCode> {
        if identity.generation < 0 {
            self.admit(id, now)?;
        }
        let group = self.groups.get_mut(id).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
        group.check_committer(identity, &offsets, transaction.is_some(), now)?;
        let replaced = match transaction {
            None => Some(&group.offsets),
            Some(producer) => group.pending.get(&producer.id),
        };
        let held = offsets.keys().filter_map(|key| Some(offset_bytes(key, &replaced?.get(key)?.committed))).sum();
        self.make_room(held, offsets.iter().map(|(key, committed)| offset_bytes(key, committed)).sum(), now)?;
        let mut records = Vec::new();
        for (partition, committed) in offsets {
            records.push(records::offset(id, &partition, Some((&committed, now.unix_ms))));
            self.put_offset(id, transaction, partition, committed, now.unix_ms);
        }
        self.outbox.writes.extend((!records.is_empty()).then_some(Write { transaction, records }));
        Ok(())
    }

    /// Takes over offsets that a group has committed at the source of a mirror. What it has once committed here is never
    /// lowered. A group that runs here is left alone, and that is an error if it is behind.
    pub fn handle_copy(
        &mut self,
        id: &str,
        mut offsets: BTreeMap<TopicPartition, Committed>,
        now: Now,
    ) -> Result<(), ErrorCode> {
        offsets.values_mut().for_each(|committed| committed.leader_epoch = COPIED);
        if let Some(group) = self.groups.get(id) {
            if !group.is_empty() || !group.pending.is_empty() {
                let is_behind = |(partition, copied): (_, &Committed)| {
                    group.offsets.get(partition).is_none_or(|own| own.committed.offset < copied.offset)
                };
                return if offsets.iter().any(is_behind) { Err(ErrorCode::NON_EMPTY_GROUP) } else { Ok(()) };
            }
            let renewed_by = now.unix_ms.saturating_sub(millis(self.config.offsets_retention) / 2);
            offsets.retain(|partition, copied| match group.offsets.get(partition) {
                Some(own) if own.committed.leader_epoch != COPIED => copied.offset > own.committed.offset,
                Some(earlier) => earlier.committed != *copied || earlier.unix_ms < renewed_by,
                None => true,
            });
        }
        let nobody = Identity { member_id: "", instance_id: None, generation: -1 };
        if offsets.is_empty() { Ok(()) } else { self.handle_commit(id, nobody, None, offsets, now) }
    }

    pub(super) fn put_offset(
        &mut self,
        id: &str,
        transaction: Option<Producer>,
        partition: TopicPartition,
        committed: Committed,
        unix_ms: i64,
    ) {
        let Some(group) = self.groups.get_mut(id) else { return };
        self.position += 1;
        let stored = StoredOffset { committed, unix_ms, position: self.position };
        let Some(Producer { id: producer_id, epoch }) = transaction else {
            group.offsets.insert(partition, stored);
            return;
        };
        group.pending.entry(producer_id).or_default().insert(partition, stored);
        let open = self.transactions.entry(producer_id).or_insert(Transaction { epoch, groups: BTreeSet::new() });
        open.groups.insert(id.into());
    }

    /// Whether this producer has committed offsets here in a transaction that is still open.
    pub fn is_in_transaction(&self, producer: Producer) -> bool {
        self.transactions.get(&producer.id).is_some_and(|open| open.epoch == producer.epoch)
    }

    pub(super) fn end_transaction(&mut self, producer_id: i64, commit: bool) {
        for id in self.transactions.remove(&producer_id).into_iter().flat_map(|open| open.groups) {
            let Some(group) = self.groups.get_mut(&id) else { continue };
            for (partition, stored) in group.pending.remove(&producer_id).filter(|_| commit).unwrap_or_default() {
                // Compaction keeps the record that is later in the log, so that one must win here too.
                if group.offsets.get(&partition).is_none_or(|current| current.position < stored.position) {
                    group.offsets.insert(partition, stored);
                }
            }
        }
    }

    /// A group's offset for one partition. With `require_stable`, an open transaction that would change it is an
    /// error, on which the client asks again.
    pub fn offset(
        &self,
        id: &str,
        partition: &TopicPartition,
        require_stable: bool,
    ) -> Result<Option<&Committed>, ErrorCode> {
        let Some(group) = self.groups.get(id) else { return Ok(None) };
        if require_stable && group.pending.values().any(|pending| pending.contains_key(partition)) {
            return Err(ErrorCode::UNSTABLE_OFFSET_COMMIT);
        }
        Ok(group.offsets.get(partition).map(|stored| &stored.committed))
    }

    /// A member of a consumer group reads offsets only under its current epoch.
    pub fn check_reader(&self, id: &str, member_id: Option<&str>, epoch: i32) -> Result<(), ErrorCode> {
        match self.groups.get(id).and_then(|group| group.consumer.as_ref()) {
            Some(consumer) if member_id.is_some() || epoch >= 0 => {
                consumer.check_epoch(member_id.unwrap_or_default(), epoch)
            }
            _ => Ok(()),
        }
    }

    /// The partitions for which a group has offsets, in order.
    pub fn committed_partitions(&self, id: &str) -> impl Iterator<Item = &TopicPartition> {
        self.groups.get(id).into_iter().flat_map(|group| group.offsets.keys())
    }

    /// Deletes offsets, and returns the partitions that it left because the group reads their topics.
    pub fn delete_offsets(
        &mut self,
        id: &str,
        partitions: BTreeSet<TopicPartition>,
    ) -> Result<BTreeSet<TopicPartition>, ErrorCode> {
        let group = self.groups.get_mut(id).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
        let subscribed = group.subscribed_topics().ok_or(ErrorCode::NON_EMPTY_GROUP)?;
        let (kept, doomed): (BTreeSet<_>, _) =
            partitions.into_iter().partition(|(topic, _)| subscribed.contains(topic.as_str()));
        group.remove_offsets(&mut self.outbox, |partition, _| doomed.contains(partition));
        Ok(kept)
    }

    /// Deletes every offset of the topics, by name and ID, that `is_deleted` picks.
    pub fn handle_deleted_topics(&mut self, is_deleted: impl Fn(&str, TopicId) -> bool) {
        for group in self.groups.values_mut() {
            group.remove_offsets(&mut self.outbox, |(topic, _), stored| is_deleted(topic, stored.committed.topic_id));
        }
    }

    /// Partitions were backed up at different moments, so a restored offset may lie past its partition's end. Every load
    /// lowers it at the same place in the log. With `writes`, a later backup of this cluster gets the result too.
    pub(super) fn cut_offsets(&mut self, writes: bool) {
        let mut records = Vec::new();
        for (id, group) in &mut self.groups {
            group.offsets.retain(|partition, StoredOffset { committed, unix_ms, .. }| {
                let topic = self.metadata.topic_named(&partition.0).filter(|topic| topic.id == committed.topic_id);
                let Some(restored) = topic.and_then(|topic| topic.settings.restored.as_ref()) else {
                    records.push(records::offset(id, partition, None));
                    return false;
                };
                if committed.offset > restored.end(partition.1).0 {
                    (committed.offset, committed.leader_epoch) = (restored.end(partition.1).0, -1);
                    records.push(records::offset(id, partition, Some((committed, *unix_ms))));
                }
                true
            });
        }
        self.outbox.writes.extend((writes && !records.is_empty()).then_some(Write { transaction: None, records }));
    }

    /// An offset is kept while the group reads its topic, and for the retention after that.
    pub(super) fn expire_offsets(&mut self, now: Now) {
        let horizon = now.unix_ms.saturating_sub(millis(self.config.offsets_retention));
        let mut unused = Vec::new();
        for group in self.groups.values_mut().filter(|group| group.pending.is_empty()) {
            let is_due = match (&group.consumer, group.state) {
                (Some(consumer), _) => !consumer.is_empty() || consumer.changed_unix_ms <= horizon,
                (None, State::Empty) => group.protocol_type.is_empty() || group.changed_unix_ms <= horizon,
                (None, state) => state == State::Stable,
            };
            if is_due && let Some(subscribed) = group.subscribed_topics() {
                group.remove_offsets(&mut self.outbox, |(topic, _), stored| {
                    stored.unix_ms <= horizon && !subscribed.contains(topic.as_str())
                });
            }
            if group.is_empty() && group.offsets.is_empty() && group.invited.is_empty() {
                unused.push(group.id.clone());
            }
        }
        for id in unused {
            let deleted = self.delete(&id, now);
            invariant!(deleted.is_ok(), "only an empty group expires", id, deleted);
        }
    }
}

impl Group {
    fn check_committer(
        &mut self,
        identity: Identity<'_>,
        offsets: &BTreeMap<TopicPartition, Committed>,
        transactional: bool,
        now: Now,
    ) -> Result<(), ErrorCode> {
        if identity.generation < 0 && self.is_empty() {
            return Ok(());
        }
        if identity.generation < 0 && identity.member_id.is_empty() && identity.instance_id.is_none() {
            // Older transactional producers do not know their consumer's identity.
            return if transactional { Ok(()) } else { Err(ErrorCode::UNKNOWN_MEMBER_ID) };
        }
        if let Some(consumer) = &self.consumer {
            let partitions = offsets.iter().map(|((_, index), committed)| (committed.topic_id, *index));
            return consumer.check_commit(identity, partitions);
        }
        let is_syncing = self.state == State::Syncing;
        let mut member = self.current_member(identity)?;
        match (transactional, is_syncing) {
            (true, _) => {}
            (false, true) => return Err(ErrorCode::REBALANCE_IN_PROGRESS),
            (false, false) => member.renew(now),
        }
        Ok(())
    }

    pub(super) fn remove_offsets(
        &mut self,
        outbox: &mut Outbox,
        doomed: impl Fn(&TopicPartition, &StoredOffset) -> bool,
    ) {
        let all = self.offsets.iter().chain(self.pending.values().flatten());
        let partitions: BTreeSet<_> = all
            .filter(|(partition, stored)| doomed(partition, stored))
            .map(|(partition, _)| partition.clone())
            .collect();
        let records: Vec<_> = partitions.iter().map(|partition| records::offset(&self.id, partition, None)).collect();
        partitions.iter().for_each(|partition| self.forget_offset(partition));
        outbox.writes.extend((!records.is_empty()).then_some(Write { transaction: None, records }));
    }

    /// A tombstone also hides what open transactions wrote before it.
    pub(super) fn forget_offset(&mut self, partition: &TopicPartition) {
        self.offsets.remove(partition);
        for pending in self.pending.values_mut() {
            pending.remove(partition);
        }
    }
}
