//! The object store, and a new cluster's start from a backup. The brokers do all that touches a bucket.

use std::sync::Arc;

use paceline_protocol::admin::{Reason, Refusal};
use paceline_protocol::declared::Change;
use paceline_protocol::dynamic::{self, Dynamic};
use paceline_protocol::encoding::Format;
use paceline_protocol::metadata::{Topic, TopicSettings};
use paceline_protocol::remote::{Backup, ObjectStore, Restore, RestoreStage, Restored, TopicBackup};
use paceline_protocol::users::User;
use paceline_protocol::{LeaderEpoch, config};

use super::topics::Layout;
use crate::{Controller, Event};

/// Far more than the old cluster can have used since its last backup, also if it has rebuilt its state since.
const EPOCH_JUMP: i32 = 10_000;
const PRODUCER_ID_JUMP: i64 = 1_000_000_000_000;

impl Controller {
    pub(super) fn set_object_store(&mut self, store: Option<ObjectStore>) -> Result<(), Refusal> {
        let (live, restore) = (self.draft.declared.object_store.as_deref(), self.draft.declared.restore.as_ref());
        if live == store.as_ref() {
            return Ok(());
        }
        if let Some(store) = &store {
            let source = restore.filter(|restore| restore.stage != RestoreStage::Done).map(|restore| &*restore.url);
            store.check(source).map_err(|cause| Reason::InvalidConfig.because(cause))?;
        }
        let moves = live.map(|live| &live.url) != store.as_ref().map(|store| &store.url);
        if moves && self.draft.restore_stage() == Some(RestoreStage::Copying) {
            return Err(Reason::Policy.because("the object store's URL cannot change while a restore copies into it"));
        }
        self.draft.change_declared(Change::ObjectStore(store.map(Arc::new)));
        Ok(())
    }

    /// A cluster that has issued producer IDs is not new: the backup's producers may have the same.
    pub(super) fn plan_restore(&mut self) {
        let is_new = self.draft.cluster.next_producer_id == 0
            && self.draft.topics().len() == 0
            && self.draft.format() >= Format::SECOND;
        let wanted = self.draft.cluster.policy.restore.clone().map(|url| Restore { url, stage: RestoreStage::Loading });
        if is_new && wanted != self.draft.declared.restore {
            self.draft.change_declared(Change::Restore(wanted));
        }
    }

    pub(super) fn check_restored(&self) -> Result<(), Refusal> {
        if self.draft.restore_stage() == Some(RestoreStage::Loading) {
            return Err(Reason::Unavailable.because("the cluster is being restored from a backup"));
        }
        Ok(())
    }

    /// One that is refused half way goes on where it was when it is repeated.
    pub(super) fn restore(&mut self, url: String, backup: Backup) -> Result<(), Refusal> {
        if self.draft.declared.restore != Some(Restore { url: url.clone(), stage: RestoreStage::Loading }) {
            return Ok(());
        }
        let policy = &self.draft.cluster.policy;
        let is_awaited = |broker| policy.takes_replicas(broker) && !self.draft.brokers.contains_key(&broker);
        if let Some(broker) = self.expected.keys().find(|broker| is_awaited(**broker)) {
            return Err(Reason::Unavailable.because(format!("broker {broker} has not registered yet")));
        }
        let first_producer_id = backup.next_producer_id.saturating_add(PRODUCER_ID_JUMP);
        self.draft.edit_cluster(|cluster| {
            // Without them, a topic would get a shorter retention than it had, and lose what was just restored.
            let key_of = |name: &str| config::key(config::Level::Cluster, name).map(|key| key.name);
            let declared =
                Vec::from_iter(cluster.config.keys().chain(cluster.dynamic_config.keys()).map(|it| key_of(it)));
            cluster
                .dynamic_config
                .extend(backup.config.into_iter().filter(|(name, _)| !declared.contains(&key_of(name))));
        });
        self.apply_cluster_config();
        for topic in backup.topics {
            self.restore_topic(topic, first_producer_id)?;
        }
        for (name, user) in backup.users {
            let tenants = self.draft.declared.tenants.all();
            if !self.draft.users.contains_key(&name) && user.tenant.as_ref().is_none_or(|it| tenants.contains_key(it)) {
                self.draft.put_user(&name, Some(User { restored: user.tenant.is_none(), ..User::clone(&user) }));
            }
        }
        changes(&backup.dynamic).for_each(|change| self.draft.change_dynamic(change));
        self.draft.edit_cluster(|cluster| cluster.next_producer_id = first_producer_id.max(cluster.next_producer_id));
        self.draft.change_declared(Change::Restore(Some(Restore { url, stage: RestoreStage::Copying })));
        self.reconsider();
        Ok(())
    }

    /// It keeps its ID, under which the bucket and the groups know it.
    fn restore_topic(&mut self, topic: TopicBackup, first_producer_id: i64) -> Result<(), Refusal> {
        let TopicBackup { id, name, config, partitions, replication_factor, leader_epoch, ends, .. } = topic;
        if self.draft.topic(id).or(self.draft.topic_named(&name)).is_some() {
            return Ok(());
        }
        let layout = Layout::Planned { partitions, replication_factor: replication_factor.min(self.staying_brokers()) };
        let mut partitions = self.lay_out(&name, layout, &config)?;
        let epoch = LeaderEpoch(leader_epoch.0.saturating_add(EPOCH_JUMP));
        partitions.iter_mut().for_each(|partition| partition.leader_epoch = epoch);
        let restored = Some(Arc::new(Restored { epoch, ends, first_producer_id }));
        let settings = TopicSettings { config, restored, ..TopicSettings::default() };
        self.draft.create_topic(Topic { id, name: name.as_str().into(), settings, partitions });
        self.note(Event::TopicCreated(name.into()));
        Ok(())
    }

    pub(super) fn finish_restore(&mut self, url: String) {
        if self.draft.declared.restore == Some(Restore { url: url.clone(), stage: RestoreStage::Copying }) {
            self.draft.change_declared(Change::Restore(Some(Restore { url, stage: RestoreStage::Done })));
        }
    }
}

fn changes(all: &Dynamic) -> impl Iterator<Item = dynamic::Change> {
    use dynamic::Change::{AddAcl, Credentials, GroupConfig, Quotas};
    (all.acls.iter().map(|acl| AddAcl(acl.clone())))
        .chain(all.credentials.iter().map(|(user, own)| Credentials(user.clone(), (**own).clone())))
        .chain(all.quotas.iter().map(|(entity, own)| Quotas(entity.clone(), (**own).clone())))
        .chain(all.group_configs.iter().map(|(group, own)| GroupConfig(group.clone(), (**own).clone())))
}
