//! The metadata with every decision so far, and what of it the next commit must carry.

use std::collections::BTreeSet;
use std::mem;
use std::ops::Deref;
use std::sync::Arc;

use paceline_protocol::delta::{Change, Delta};
use paceline_protocol::metadata::{Broker, Cluster, Metadata, Partition, Topic, TopicSettings, Version};
use paceline_protocol::reassignment::Reassignment;
use paceline_protocol::users::User;
use paceline_protocol::{BrokerId, ControllerEpoch, PartitionId, TopicId, config, declared, dynamic, invariant};

use crate::{Commit, failover, invariants};

/// Reads as [`Metadata`], whose version is that of the last commit taken from it. A write that changes nothing is
/// not recorded, and a thing that is written many times is committed once.
#[derive(Debug)]
pub(crate) struct Draft {
    state: Metadata,
    epoch: ControllerEpoch,
    branch: u32,
    dirty: Dirty,
    partition_count: usize,
    config_bytes: usize,
    acl_bytes: usize,
    leaderless: BTreeSet<PartitionId>,
    moving: BTreeSet<PartitionId>,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Dirty {
    whole: bool,
    cluster: bool,
    brokers: BTreeSet<BrokerId>,
    deleted: BTreeSet<TopicId>,
    created: BTreeSet<TopicId>,
    settings: BTreeSet<TopicId>,
    partitions: BTreeSet<PartitionId>,
    reassignments: BTreeSet<String>,
    users: BTreeSet<String>,
    dynamic: Vec<dynamic::Change>,
    declared: Vec<declared::Change>,
    /// Some edit of the cluster, a broker or a partition does more than keep partitions available.
    beyond_failover: bool,
    /// Writes may be waiting for it.
    pub is_urgent: bool,
}

impl Dirty {
    /// Whether the brokers may not commit it alone.
    pub fn needs_store(&self) -> bool {
        let Self {
            whole, deleted, created, settings, reassignments, users, dynamic, declared, beyond_failover, ..
        } = self;
        let topics = deleted.len() + created.len() + settings.len();
        *whole || *beyond_failover || topics + reassignments.len() + users.len() + dynamic.len() + declared.len() > 0
    }
}

impl Deref for Draft {
    type Target = Metadata;

    fn deref(&self) -> &Metadata {
        &self.state
    }
}

impl Draft {
    /// Its commits follow `state`, in a new controller epoch.
    pub fn following(state: Metadata, branch: u32) -> Self {
        let ids = |wanted: fn(&Partition) -> bool| {
            state.partitions().filter(|(_, partition)| wanted(partition)).map(|(id, _)| id).collect()
        };
        Self {
            epoch: state.version.controller_epoch.max(state.cluster.quorum.reserved_epoch).next(),
            branch,
            dirty: Dirty::default(),
            partition_count: state.topics().map(|topic| topic.partitions.len()).sum(),
            config_bytes: state.topics().map(|topic| config::size(&topic.settings.config)).sum(),
            acl_bytes: state.dynamic.acls.iter().map(|acl| acl_size(acl)).sum(),
            leaderless: ids(|partition| partition.leader.is_none()),
            moving: ids(is_moving),
            state,
        }
    }

    /// Its first commit replaces what the store holds.
    pub fn replacing(state: Metadata, branch: u32) -> Self {
        Self { dirty: Dirty { whole: true, ..Dirty::default() }, ..Self::following(state, branch) }
    }

    /// Goes on from `state` instead, in the same epoch. No position that has been taken is used again.
    pub fn reset(&mut self, mut state: Metadata) {
        state.version.sequence = state.version.sequence.max(self.version.sequence);
        *self = Self { epoch: self.epoch, ..Self::following(state, self.branch) };
    }

    /// Makes the next commit carry the whole state.
    pub fn touch_all(&mut self) {
        self.dirty.whole = true;
    }

    pub fn epoch(&self) -> ControllerEpoch {
        self.epoch
    }

    pub fn branch(&self) -> u32 {
        self.branch
    }

    pub fn set_epoch(&mut self, epoch: ControllerEpoch) {
        self.epoch = epoch;
    }

    pub fn dirty(&self) -> &Dirty {
        &self.dirty
    }

    /// What it has gathered must not wait long behind a decision that needs the store.
    pub fn set_urgent(&mut self, is_urgent: bool) {
        self.dirty.is_urgent = is_urgent && self.is_dirty();
    }

    /// Makes the next commit carry also what one did that needed no store, and has been given up.
    pub fn take_back(&mut self, dirty: Dirty) {
        invariant!(!dirty.needs_store(), "only failovers are proposed again", self.version);
        self.dirty.cluster |= dirty.cluster;
        self.dirty.is_urgent |= dirty.is_urgent;
        self.dirty.brokers.extend(dirty.brokers);
        self.dirty.partitions.extend(dirty.partitions);
    }

    pub fn is_dirty(&self) -> bool {
        self.dirty != Dirty::default()
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// Of all topics' configs.
    pub fn config_bytes(&self) -> usize {
        self.config_bytes
    }

    /// That of one topic's.
    fn config_size(&self, id: TopicId) -> usize {
        self.topic(id).map_or(0, |topic| config::size(&topic.settings.config))
    }

    /// Of the ACLs that clients have created.
    pub fn acl_bytes(&self) -> usize {
        self.acl_bytes
    }

    pub fn leaderless(&self) -> &BTreeSet<PartitionId> {
        &self.leaderless
    }

    /// Partitions that are moving between brokers or volumes.
    pub fn moving(&self) -> &BTreeSet<PartitionId> {
        &self.moving
    }

    /// The partitions for which `wanted` holds.
    pub fn select(&self, wanted: impl Fn(&Partition) -> bool) -> Vec<PartitionId> {
        self.partitions().filter(|(_, partition)| wanted(partition)).map(|(id, _)| id).collect()
    }

    pub fn edit_cluster(&mut self, edit: impl FnOnce(&mut Cluster)) {
        let before = self.state.cluster.clone();
        edit(&mut self.state.cluster);
        invariants::check_cluster(&before, &self.cluster);
        self.dirty.cluster |= self.state.cluster != before;
        self.dirty.beyond_failover |= failover::changes_cluster(before, &self.state.cluster);
    }

    /// Makes the next commit happen even if nothing else changes.
    pub fn touch(&mut self) {
        self.dirty.cluster = true;
    }

    pub fn put_broker(&mut self, id: BrokerId, broker: Broker) {
        if let Some(old) = self.brokers.get(&id) {
            invariants::check_broker(id, old, &broker);
        }
        if self.brokers.get(&id) != Some(&broker) {
            self.dirty.beyond_failover |=
                self.brokers.get(&id).is_none_or(|old| failover::changes_broker(old, &broker));
            self.state.brokers.insert(id, broker);
            self.dirty.brokers.insert(id);
        }
    }

    pub fn edit_broker(&mut self, id: BrokerId, edit: impl FnOnce(&mut Broker)) {
        if let Some(mut broker) = self.brokers.get(&id).cloned() {
            edit(&mut broker);
            self.put_broker(id, broker);
        }
    }

    pub fn create_topic(&mut self, topic: Topic) {
        invariant!(self.topic_named(&topic.name).is_none(), "no two topics have one name", topic.name);
        topic.indexed().for_each(|(id, partition)| invariants::check_partition(id, None, partition));
        self.dirty.created.insert(topic.id);
        self.partition_count += topic.partitions.len();
        self.config_bytes += config::size(&topic.settings.config);
        self.state.change(&Change::CreateTopic(Arc::new(topic)));
    }

    pub fn delete_topic(&mut self, id: TopicId) {
        self.partition_count -= self.topic(id).map_or(0, |topic| topic.partitions.len());
        self.config_bytes -= self.config_size(id);
        self.leaderless.retain(|partition| partition.topic != id);
        self.moving.retain(|partition| partition.topic != id);
        self.dirty.deleted.insert(id);
        self.state.change(&Change::DeleteTopic(id));
    }

    /// Returns whether they changed.
    pub fn put_settings(&mut self, id: TopicId, settings: TopicSettings) -> bool {
        let changed = self.topic(id).is_some_and(|topic| topic.settings != settings);
        if changed {
            self.config_bytes = self.config_bytes - self.config_size(id) + config::size(&settings.config);
            self.dirty.settings.insert(id);
            self.state.change(&Change::TopicSettings(id, settings));
        }
        changed
    }

    /// Replaces a partition, or adds the one after its topic's last.
    pub fn put_partition(&mut self, id: PartitionId, partition: Partition) {
        invariants::check_partition(id, self.partition(id), &partition);
        self.dirty.beyond_failover |= self.partition(id).is_none_or(|old| failover::changes_partition(old, &partition));
        self.partition_count += usize::from(self.partition(id).is_none());
        for (set, member) in
            [(&mut self.leaderless, partition.leader.is_none()), (&mut self.moving, is_moving(&partition))]
        {
            if member {
                set.insert(id);
            } else {
                set.remove(&id);
            }
        }
        self.dirty.partitions.insert(id);
        self.state.change(&Change::Partition(id, partition));
    }

    pub fn put_user(&mut self, name: &str, user: Option<User>) {
        if self.users.get(name).map(Deref::deref) != user.as_ref() {
            self.dirty.users.insert(name.to_owned());
            self.state.change(&Change::User(name.to_owned(), user.map(Arc::new)));
        }
    }

    /// Unlike the other writes, this is recorded even if it changes nothing.
    pub fn change_dynamic(&mut self, change: dynamic::Change) {
        match &change {
            dynamic::Change::AddAcl(acl) if !self.dynamic.acls.contains(acl) => self.acl_bytes += acl_size(acl),
            dynamic::Change::RemoveAcl(acl) if self.dynamic.acls.contains(acl) => self.acl_bytes -= acl_size(acl),
            _ => {}
        }
        self.state.change(&Change::Dynamic(change.clone()));
        self.dirty.dynamic.push(change);
    }

    /// As [`Self::change_dynamic`].
    pub fn change_declared(&mut self, change: declared::Change) {
        self.state.change(&Change::Declared(change.clone()));
        self.dirty.declared.push(change);
    }

    pub fn put_reassignment(&mut self, name: &str, record: Option<Reassignment>) {
        if self.reassignments.get(name).map(Deref::deref) != record.as_ref() {
            self.dirty.reassignments.insert(name.to_owned());
            self.state.change(&Change::Reassignment(name.to_owned(), record.map(Arc::new)));
        }
    }

    pub fn remove_broker(&mut self, id: BrokerId) {
        self.state.brokers.remove(&id);
        self.dirty.beyond_failover = true;
        self.dirty.brokers.insert(id);
    }

    /// All that has changed since the state `from`, at the next position.
    pub fn take_commit(&mut self, from: Version) -> (Commit, Dirty) {
        let dirty = mem::take(&mut self.dirty);
        let to = Version { controller_epoch: self.epoch, sequence: self.version.sequence + 1, branch: self.branch };
        self.state.version = to;
        let commit = if dirty.whole {
            Commit::Whole(Arc::new(self.state.clone()))
        } else {
            Commit::Delta(Arc::new(Delta { from, to, changes: self.changes(&dirty) }))
        };
        (commit, dirty)
    }

    /// Deletions come before creations, which may reuse their names.
    fn changes(&self, dirty: &Dirty) -> Vec<Change> {
        let mut changes = Vec::from_iter(dirty.cluster.then(|| Change::Cluster(self.cluster.clone())));
        changes.extend(dirty.brokers.iter().map(|&id| {
            self.brokers.get(&id).map_or(Change::RemoveBroker(id), |broker| Change::Broker(id, broker.clone()))
        }));
        changes.extend(dirty.deleted.iter().copied().map(Change::DeleteTopic));
        changes.extend(dirty.created.iter().filter_map(|id| self.topic(*id).cloned()).map(Change::CreateTopic));
        changes.extend(
            (dirty.settings.difference(&dirty.created))
                .filter_map(|id| Some(Change::TopicSettings(*id, self.topic(*id)?.settings.clone()))),
        );
        changes.extend(
            (dirty.partitions.iter().filter(|id| !dirty.created.contains(&id.topic)))
                .filter_map(|&id| Some(Change::Partition(id, self.partition(id)?.clone()))),
        );
        for name in &dirty.reassignments {
            changes.push(Change::Reassignment(name.clone(), self.reassignments.get(name).cloned()));
        }
        for name in &dirty.users {
            changes.push(Change::User(name.clone(), self.users.get(name).cloned()));
        }
        changes.extend(dirty.dynamic.iter().cloned().map(Change::Dynamic));
        changes.extend(dirty.declared.iter().cloned().map(Change::Declared));
        changes
    }
}

pub(crate) fn acl_size(acl: &dynamic::AclBinding) -> usize {
    acl.principal.len() + acl.resource_name.len() + acl.host.len()
}

fn is_moving(partition: &Partition) -> bool {
    partition.movement.is_some() || partition.replicas.iter().any(|replica| replica.next_volume.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(value: &str) -> TopicSettings {
        TopicSettings { config: [("key".to_owned(), value.to_owned())].into(), ..Default::default() }
    }

    fn acl(name: &str) -> Arc<dynamic::AclBinding> {
        Arc::new(dynamic::AclBinding {
            principal: "User:app".into(),
            resource_type: 2,
            pattern_type: 3,
            resource_name: name.into(),
            host: "*".into(),
            operation: 3,
            permission_type: 3,
        })
    }

    #[test]
    fn running_totals_equal_those_of_a_new_count() {
        let mut draft = Draft::following(Metadata::default(), 0);
        for (id, name) in [(TopicId(1), "orders"), (TopicId(2), "refunds")] {
            draft.create_topic(Topic { id, name: name.into(), settings: settings(name), partitions: Vec::new() });
            draft.change_dynamic(dynamic::Change::AddAcl(acl(name)));
            draft.change_dynamic(dynamic::Change::AddAcl(acl(name)));
        }
        draft.put_settings(TopicId(1), settings("a longer value"));
        for _ in 0..2 {
            draft.delete_topic(TopicId(2));
            draft.change_dynamic(dynamic::Change::RemoveAcl(acl("refunds")));
        }
        let counted = Draft::following(draft.state.clone(), 0);
        assert_eq!((draft.config_bytes(), draft.acl_bytes()), (counted.config_bytes(), counted.acl_bytes()));
        assert_eq!(draft.acl_bytes(), acl_size(&acl("orders")));
    }
}
