//! Changes to the configs of topics, groups, brokers and the cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use paceline_protocol::admin::{ConfigEdit, ConfigTarget, Reason, Refusal};
use paceline_protocol::config::{self, BrokerConfig, GroupConfig, Level, TopicConfig};
use paceline_protocol::metadata::{Configs, Policy, Topic, TopicSettings};
use paceline_protocol::{TopicId, dynamic};

use super::access::check_count;
use super::mirrors::{followed_config, follows_source};
use super::topics::contradicts;
use crate::partition::{Roles, min_isr};
use crate::{Cause, Controller};

const SMALL_CONFIG_BYTES: usize = 512;
const ALL_CONFIGS_BYTES: usize = 32 << 20;
const GROUP_CONFIG_BYTES: usize = 4096;
const MAX_GROUP_CONFIGS: usize = 10_000;
const TENANT_GROUP_CONFIGS: usize = 200;

impl Controller {
    pub(crate) fn set_declared(&mut self, config: Configs, policy: Policy) {
        let cluster = &self.draft.cluster;
        let config_changes = cluster.config != config;
        if !config_changes && cluster.policy == policy {
            return;
        }
        let returning = cluster.policy.evacuated.difference(&policy.evacuated).copied();
        let returning = Vec::from_iter(returning.filter(|broker| self.draft.brokers.contains_key(broker)));
        self.draft.edit_cluster(|cluster| {
            cluster.newcomers.extend(returning);
            cluster.dynamic_config.retain(|key, _| !config.contains_key(key));
            (cluster.config, cluster.policy) = (config, policy);
        });
        if config_changes {
            self.apply_cluster_config();
        }
        self.plan_restore();
        self.reconsider();
    }

    pub(super) fn alter_config(
        &mut self,
        target: &ConfigTarget,
        edits: Vec<(String, ConfigEdit)>,
        replace: bool,
        validate_only: bool,
    ) -> Result<(), Refusal> {
        match target {
            ConfigTarget::Topic(name) => {
                let topic = self.topic_named(name)?;
                let old = &topic.settings.config;
                let config = edit(Level::Topic, old, edits, replace)?;
                self.check_client_change(old, &config)?;
                self.check_room_for(name, &config)?;
                let changed = old.keys().chain(config.keys()).filter(|key| old.get(*key) != config.get(*key));
                if let Some(owner) = &topic.settings.owner
                    && changed.clone().any(|key| !is_throttle(key) || owner.keys.contains(key))
                {
                    return Err(contradicts(topic, owner));
                }
                let followed = followed_config(topic);
                if let Some(key) = changed.clone().find(|key| followed.contains_key(*key)) {
                    return Err(follows_source(topic, &format!("has the source's {key}")));
                }
                if topic.is_internal() && config.get("cleanup.policy") != old.get("cleanup.policy") {
                    return Err(Reason::Policy.because(format!("{name} must stay compacted, or it would lose state")));
                }
                if !validate_only {
                    self.update_settings(topic.id, TopicSettings { config, ..topic.settings.clone() });
                }
            }
            ConfigTarget::Broker(id) => {
                let broker = self.draft.brokers.get(id);
                let broker =
                    broker.ok_or_else(|| Reason::InvalidRequest.because(format!("there is no broker {id}")))?;
                let config = edit(Level::DynamicBroker, &broker.dynamic_config, edits, replace)?;
                if !validate_only {
                    self.draft.edit_broker(*id, |broker| broker.dynamic_config = config);
                }
            }
            ConfigTarget::AllBrokers => {
                let config = edit(Level::DynamicCluster, &self.draft.cluster.dynamic_config, edits, replace)?;
                if let Some(key) = config.keys().find(|key| self.draft.cluster.config.contains_key(*key)) {
                    let message = format!("{key} is declared in the BrokerCluster's config; change it there");
                    return Err(Reason::Policy.because(message));
                }
                if !validate_only {
                    self.draft.edit_cluster(|cluster| cluster.dynamic_config = config);
                    self.apply_cluster_config();
                    self.reconsider();
                }
            }
            ConfigTarget::Group(name) => {
                let all = &self.draft.dynamic.group_configs;
                let old = all.get(name).cloned().unwrap_or_default();
                let config = edit(Level::Group, &old, edits, replace)?;
                GroupConfig::check(&self.config, &config)
                    .map_err(|error| Reason::InvalidConfig.because(error.to_string()))?;
                if name.len() + config::size(&config) > GROUP_CONFIG_BYTES {
                    let message = format!("a group's name and config may take {GROUP_CONFIG_BYTES} bytes together");
                    return Err(Reason::InvalidConfig.because(message));
                }
                if config != *old {
                    check_count("groups with a config", all.len() + usize::from(old.is_empty()), MAX_GROUP_CONFIGS)?;
                    if let Some((namespace, tenant)) =
                        self.draft.declared.tenants.owner_of(name).filter(|_| old.is_empty())
                        && all.keys().filter(|group| tenant.owns(group)).count() >= TENANT_GROUP_CONFIGS
                    {
                        let message =
                            format!("tenant {namespace} may have {TENANT_GROUP_CONFIGS} groups with a config");
                        return Err(Reason::Policy.because(message));
                    }
                    if !validate_only {
                        self.draft.change_dynamic(dynamic::Change::GroupConfig(name.clone(), config));
                    }
                }
            }
        }
        Ok(())
    }

    /// What Kafka refuses of a topic's config as a whole. Only what changes is judged, so that a topic which has such
    /// a config already can still be altered.
    pub(super) fn check_client_change(&self, old: &Configs, new: &Configs) -> Result<(), Refusal> {
        let changes = |key: &str| old.get(key) != new.get(key);
        let is_true = |key: &str| new.get(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"));
        if changes("remote.storage.enable")
            && is_true("remote.storage.enable")
            && self.draft.declared.object_store.is_none()
        {
            return Err(Reason::InvalidConfig.because("remote.storage.enable needs an object store, and there is none"));
        }
        for (key, value) in new.iter().filter(|(key, _)| changes(key)) {
            config::validate_ignored(key, value).map_err(|error| Reason::InvalidConfig.because(error.to_string()))?;
        }
        if self.draft.declared.object_store.is_some() {
            check_local_retention(&TopicConfig::from_configs(&self.draft.cluster, new), changes)?;
        }
        if changes("min.compaction.lag.ms") || changes("max.compaction.lag.ms") {
            let config = TopicConfig::from_configs(&self.draft.cluster, new);
            if let Some(most) = config.max_compaction_lag.filter(|most| *most < config.min_compaction_lag) {
                let (least, most) = (config.min_compaction_lag.as_millis(), most.as_millis());
                let message = format!("min.compaction.lag.ms is {least}, above the max.compaction.lag.ms of {most}");
                return Err(Reason::InvalidConfig.because(message));
            }
        }
        Ok(())
    }

    /// Every broker holds every topic's config, and the whole state must fit the store.
    pub(super) fn check_room_for(&self, name: &str, config: &Configs) -> Result<(), Refusal> {
        let size_of = |topic: &Arc<Topic>| config::size(&topic.settings.config);
        let (size, before) = (config::size(config), self.draft.topic_named(name).map_or(0, size_of));
        if size > before.max(SMALL_CONFIG_BYTES) && self.draft.config_bytes() + size - before > ALL_CONFIGS_BYTES {
            return Err(Reason::Policy.because(format!(
                "the topics' configs take {ALL_CONFIGS_BYTES} bytes, so none may grow past {SMALL_CONFIG_BYTES}"
            )));
        }
        Ok(())
    }

    pub(super) fn update_settings(&mut self, topic: TopicId, settings: TopicSettings) {
        if self.draft.put_settings(topic, settings) {
            self.apply_min_isr(topic);
            self.timers.recovery.by(self.now);
            self.timers.leaders.by(self.now);
            self.timers.automatic_moves.by(self.now);
        }
    }

    pub(super) fn apply_cluster_config(&mut self) {
        let timeout = self.config.session_timeout;
        self.config = BrokerConfig::for_cluster(&self.draft);
        // Brokers heartbeat at the old pace until they hear of a shorter timeout.
        if self.config.session_timeout < timeout {
            self.grace_until = self.now + timeout;
        }
        for topic in Vec::from_iter(self.draft.topics().map(|topic| topic.id)) {
            self.apply_min_isr(topic);
        }
    }

    fn apply_min_isr(&mut self, topic: TopicId) {
        let configured = self.configured_min_isr(topic);
        let partitions = self.draft.topic(topic).into_iter().flat_map(|topic| topic.indexed());
        let affected = partitions.filter_map(|(id, partition)| {
            let wanted = min_isr(configured, partition.origin().len());
            (wanted != partition.min_isr || partition.movement.is_some()).then_some((id, wanted))
        });
        for (id, wanted) in Vec::from_iter(affected) {
            self.revise(id, Cause::Config, |partition| partition.min_isr = wanted);
        }
    }
}

fn check_local_retention(config: &TopicConfig, changes: impl Fn(&str) -> bool) -> Result<(), Refusal> {
    let by_time = config.local_retention.zip(config.retention).is_some_and(|(local, all)| local > all);
    let by_size = config.local_retention_bytes.zip(config.retention_bytes).is_some_and(|(local, all)| local > all);
    for (is_larger, local, all) in
        [(by_time, "local.retention.ms", "retention.ms"), (by_size, "local.retention.bytes", "retention.bytes")]
    {
        if is_larger && (changes(local) || changes(all)) {
            return Err(Reason::InvalidConfig.because(format!("{local} must not be larger than {all}")));
        }
    }
    Ok(())
}

pub(super) fn check_topic(config: &Configs) -> Result<Vec<String>, Refusal> {
    check(Level::Topic, config)
}

pub(super) fn check_cluster(config: &Configs) -> Result<Vec<String>, Refusal> {
    check(Level::Cluster, config)
}

/// Kafka's reassignment tool sets these for the length of a move, on any topic.
pub(super) fn is_throttle(key: &str) -> bool {
    matches!(key, "leader.replication.throttled.replicas" | "follower.replication.throttled.replicas")
}

fn check(level: Level, config: &Configs) -> Result<Vec<String>, Refusal> {
    config::validate(level, config).map_err(|error| Reason::InvalidConfig.because(error.to_string()))
}

fn edit(level: Level, old: &Configs, edits: Vec<(String, ConfigEdit)>, replace: bool) -> Result<Configs, Refusal> {
    let mut config = if replace { Configs::new() } else { old.clone() };
    let mut seen = BTreeSet::new();
    for (name, edit) in edits {
        if !seen.insert(name.clone()) {
            return Err(Reason::InvalidRequest.because(format!("config {name:?} is named twice")));
        }
        let value = match edit {
            ConfigEdit::Delete => {
                config.remove(&name);
                continue;
            }
            ConfigEdit::Set(value) => value,
            ConfigEdit::Append(ref operand) | ConfigEdit::Subtract(ref operand) => {
                let key = config::key(level, &name).filter(|key| key.value_type.is_list());
                let key = key.ok_or_else(|| Reason::InvalidConfig.because(format!("config {name:?} is not a list")))?;
                let mut list = Vec::from_iter(items(config.get(&name).map_or(key.default, String::as_str)));
                let named = BTreeSet::from_iter(items(operand));
                if matches!(edit, ConfigEdit::Append(_)) {
                    let mut present = BTreeSet::from_iter(list.iter().copied());
                    list.extend(items(operand).filter(|item| present.insert(item)));
                } else {
                    list.retain(|item| !named.contains(item));
                }
                list.join(",")
            }
        };
        config.insert(name, value);
    }
    check(level, &config)?;
    Ok(config)
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}
