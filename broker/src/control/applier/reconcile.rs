//! From one view to the next: closing, opening and instructing replicas.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use paceline_lifecycle::{replicas, throttles};
use paceline_protocol::BrokerId;
use paceline_protocol::config::{BrokerConfig, TopicConfig};
use paceline_protocol::metadata::{Metadata, Partition as Placement, TRANSACTIONS_TOPIC, Topic};
use paceline_replica::{Assignment, Settings};

use super::{Applier, unassigned};
use crate::platform::log_limit::LogLimit;
use crate::replicas::partition::links::Limits;
use crate::replicas::partition::{Partition, log_config};
use crate::replicas::view::{self, LocalTopic, View};

/// A replica that has to be told of the new metadata.
type Touched = (Arc<LocalTopic>, i32);

impl Applier {
    pub(super) fn reconcile(&mut self, metadata: Arc<Metadata>) {
        let (me, old) = (self.control.cache.me, self.control.cache.view());
        let (before, after) = (&old.metadata.cluster, &metadata.cluster);
        let mut reconfigured = (&before.config, &before.dynamic_config) != (&after.config, &after.dynamic_config);
        reconfigured |= old.metadata.declared.object_store.is_some() != metadata.declared.object_store.is_some();
        let syncs = metadata.topics().any(|topic| match old.topics.get(&topic.id) {
            _ if &*topic.name == TRANSACTIONS_TOPIC => false,
            Some(known) if !reconfigured && Arc::ptr_eq(&known.topic, topic) => known.config.syncs_every_write(),
            _ => TopicConfig::resolve(&metadata, topic).syncs_every_write(),
        });
        reconfigured |= std::mem::replace(&mut self.syncs_transactions, syncs) != syncs;
        let everything =
            std::mem::take(&mut self.unsettled) || reconfigured || old.metadata.brokers != metadata.brokers;

        self.close_departed(&old, &metadata, everything);
        let mut touched = Vec::new();
        let topics = metadata.topics().map(|topic| {
            let known = old.topics.get(&topic.id);
            let unchanged = known.filter(|known| !everything && Arc::ptr_eq(&known.topic, topic)).cloned();
            let rebuild = || self.open_topic(&metadata, topic, known, (reconfigured, everything), &mut touched);
            (topic.id, unchanged.unwrap_or_else(rebuild))
        });
        let topics: HashMap<_, _, _> = topics.collect();
        self.unassigned.shrink();
        let mut config = BrokerConfig::resolve(&metadata, me);
        if let Some(memory) = self.control.cache.memory_limit {
            config.fit_within(memory, &metadata);
        }
        let config = Arc::new(config);
        let view = Arc::new(View { me, metadata: metadata.clone(), config, topics });

        // A client that the new view sends here finds a leader, and one that a replica turns away is told where to go.
        // A follower must be in the view before it opens its stream, or the answer would find nobody.
        let leads =
            |(topic, index): &Touched| topic.topic.partition(*index).is_some_and(|placed| placed.leader == Some(me));
        let (leaders, others): (Vec<_>, Vec<_>) = touched.into_iter().partition(leads);
        let mut configs = BTreeMap::new();
        leaders.iter().for_each(|each| self.instruct(&view, each, &mut configs));
        self.control.cache.publish(view.clone());
        others.iter().for_each(|each| self.instruct(&view, each, &mut configs));
        self.control.cache.applied.send_replace(metadata);
    }

    /// This comes first, since a new topic may need the folder name of a deleted one.
    fn close_departed(&mut self, old: &View, metadata: &Metadata, everything: bool) {
        let me = self.control.cache.me;
        let changed = |local: &&Arc<LocalTopic>| {
            everything || metadata.topic(local.topic.id).is_none_or(|topic| !Arc::ptr_eq(topic, &local.topic))
        };
        let mut of_failed_volumes = Vec::new();
        for partition in old.topics.values().filter(changed).flat_map(|local| local.partitions.iter().flatten()) {
            let disk = partition.disk.load_full();
            if !disk.is_online() || replicas::disposal(metadata, me, partition.id).is_some() {
                match partition.close() {
                    log if disk.is_online() => self.unassigned.add(&disk, log, Vec::new()),
                    log => {
                        self.fail_named_volume(metadata, partition);
                        of_failed_volumes.extend(log.map(|log| (log, disk)));
                    }
                }
                self.control.notices.swapped.lock().remove(&partition.id);
                self.control.notices.damaged.lock().remove(&partition.id);
            }
        }
        unassigned::abandon(&self.control.platform, of_failed_volumes);
        self.unassigned.clear_unclaimed(metadata, me);
    }

    /// See [`replicas::volume_to_fail`].
    fn fail_named_volume(&self, metadata: &Metadata, partition: &Partition) {
        let slot = partition.disk.load().slot;
        let replica = metadata.partition(partition.id).and_then(|placed| placed.replica(self.control.cache.me));
        if let Some(disk) = replica.and_then(|replica| self.control.disks.get(replicas::volume_to_fail(replica, slot)?))
        {
            disk.fail(&format_args!("{partition} should be on it, but was on a volume that has failed"));
        }
    }

    fn resolve_config(&self, metadata: &Metadata, topic: &Topic) -> Arc<TopicConfig> {
        let mut config = TopicConfig::resolve(metadata, topic);
        if self.syncs_transactions && &*topic.name == TRANSACTIONS_TOPIC {
            config.flush_messages = Some(1);
        }
        Arc::new(config)
    }

    fn open_topic(
        &mut self,
        metadata: &Metadata,
        topic: &Arc<Topic>,
        known: Option<&Arc<LocalTopic>>,
        (reconfigured, everything): (bool, bool),
        touched: &mut Vec<Touched>,
    ) -> Arc<LocalTopic> {
        let same_config = known.filter(|known| !reconfigured && known.topic.settings.config == topic.settings.config);
        let config = same_config.map_or_else(|| self.resolve_config(metadata, topic), |known| known.config.clone());
        let everything = everything || known.is_some_and(|known| known.topic.settings.mirror != topic.settings.mirror);
        let mut indexes = Vec::new();
        let partitions = topic.indexed().map(|(id, placed)| {
            let replica = placed.replica(self.control.cache.me)?;
            if let Some(open) = known.and_then(|known| known.open(id.index)).filter(|open| !open.is_closed()) {
                if everything || same_config.is_none_or(|known| known.topic.partition(id.index) != Some(placed)) {
                    indexes.push(id.index);
                }
                return Some(open.clone());
            }
            let claimed = self.unassigned.claim(&self.control.disks, (&topic.name, id), replica, log_config(&config));
            let (disk, log) = claimed.unwrap_or_else(|error| {
                static LINES: LogLimit = LogLimit::new();
                if let Some(unlogged) = LINES.admit() {
                    tracing::error!(topic = &*topic.name, partition = id.index, %error, unlogged, "cannot open a replica; retrying");
                }
                self.unsettled = true;
                None
            })?;
            indexes.push(id.index);
            Some(Partition::new(self.partitions.clone(), topic.name.clone(), disk, log, config.clone()))
        });
        let partitions = partitions.collect();
        let (name, rules) = ((&*topic.name).into(), view::rules(&config));
        let counters = known.map(|known| known.counters.clone()).unwrap_or_default();
        let local = Arc::new(LocalTopic { topic: topic.clone(), name, rules, counters, config, partitions });
        touched.extend(indexes.into_iter().map(|index| (local.clone(), index)));
        local
    }

    fn instruct(&mut self, view: &View, (topic, index): &Touched, configs: &mut BTreeMap<BrokerId, BrokerConfig>) {
        let (Some(partition), Some(placed)) = (topic.open(*index), topic.topic.partition(*index)) else { return };
        let limits = self.limits(view, &topic.config, (*index, placed), configs);
        let assignment = Assignment {
            partition: placed,
            metadata: &view.metadata,
            settings: Settings {
                max_lag: view.config.replica_lag_time_max,
                max_stall: view.config.session_timeout,
                sync_before_ack: topic.config.syncs_every_write(),
                copies_gaps: topic.topic.settings.mirror.is_some()
                    || (view.metadata.uploads(&topic.topic, &topic.config)
                        && (topic.topic.settings.restored.is_some() || placed.recovered_in.is_some())),
            },
            throttled: limits.outbound.iter().map(|(follower, ..)| *follower).collect(),
        };
        if let Ok(mut state) = partition.lock() {
            state.assign(&assignment, &topic.config, limits, |leader| {
                self.control.replication.join(leader, partition.id)
            });
        }
    }

    fn limits(
        &mut self,
        view: &View,
        topic: &TopicConfig,
        partition: (i32, &Placement),
        configs: &mut BTreeMap<BrokerId, BrokerConfig>,
    ) -> Limits {
        let (me, placed) = (view.me, partition.1);
        let mut limits = Limits::default();
        for follower in placed.brokers().filter(|broker| !placed.isr.contains(broker)) {
            if follower == me {
                limits.inbound =
                    throttles::inbound(partition, topic, &view.config, me).map(|limit| self.throttles.get(limit));
            } else if placed.leader == Some(me) {
                let config = configs.entry(follower).or_insert_with(|| BrokerConfig::resolve(&view.metadata, follower));
                let theirs = throttles::inbound(partition, topic, config, follower);
                let ours = throttles::outbound(partition, topic, &view.config, follower);
                if let Some(rate) = theirs.iter().chain(&ours).map(|(_, rate)| *rate).min() {
                    limits.outbound.push((follower, rate, ours.map(|limit| self.throttles.get(limit))));
                }
            }
        }
        limits
    }
}
