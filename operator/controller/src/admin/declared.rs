//! Topics that a `Topic` resource declares.

use std::sync::Arc;

use paceline_protocol::TopicId;
use paceline_protocol::admin::{Answer, NewTopic, Outcome, Reason, Refusal, TopicDeclaration};
use paceline_protocol::metadata::{Configs, Owner, Resource, Topic, TopicSettings};

use super::configs::{check_topic, is_throttle};
use super::mirrors::followed_config;
use super::topics::{Layout, check_name, replication_factor};
use crate::Controller;

impl Controller {
    /// Takes effect whole, or leaves the live topic as it was.
    pub(super) fn declare_topic(&mut self, declaration: TopicDeclaration) -> Answer {
        let TopicDeclaration {
            resource,
            name,
            partitions,
            replication_factor: factor,
            config,
            deletion_policy,
            readers,
        } = declaration;
        if let Some(namespace) = resource.tenant() {
            self.draft.declared.tenants.check_topic(namespace, &name)?;
        }
        check_name(&name)?;
        let mut warnings = check_topic(&config)?;
        let owner = Owner {
            resource,
            deletion_policy,
            keys: config.keys().cloned().collect(),
            replication_factor: factor,
            readers,
        };
        let Some(topic) = self.draft.topic_named(&name).cloned() else {
            check_min_isr(&config, usize::try_from(factor.unwrap_or(self.default_replication_factor())).unwrap_or(0))?;
            let topic = NewTopic {
                name: name.clone(),
                partitions,
                replication_factor: factor,
                assignments: Vec::new(),
                config,
            };
            self.create_topic(topic, Some(owner), false)?;
            let topic = self.topic_named(&name)?;
            warnings.extend(self.warn_of_fragility(topic.id, replication_factor(topic)));
            return Ok(Outcome::Declared { id: topic.id, warnings });
        };

        let before = topic.settings.owner.as_ref();
        if let Some(other) = before.map(|before| &before.resource.name).filter(|other| **other != owner.resource.name) {
            return Err(
                Reason::TopicExists.because(format!("topic {name} is already declared by the Topic resource {other}"))
            );
        }
        let replication_factor = self.check_declared_factor(&topic, factor)?;
        check_min_isr(&config, replication_factor)?;
        let old = topic.partitions.len();
        let count = partitions.map_or(old, |count| usize::try_from(count).unwrap_or(0));
        if count < old {
            let message = format!("topic {name} has {old} partitions, and cannot shrink to {count}");
            return Err(Reason::InvalidPartitions.because(message));
        }

        // Resetting a key that the resource never named, such as the retention, could delete an adopted topic's data.
        let mut merged = topic.settings.config.clone();
        merged.retain(|key, _| before.is_none_or(|before| !before.keys.contains(key)));
        let followed = followed_config(&topic);
        let is_kept = |key: &&String| !config.contains_key(*key) && !is_throttle(key) && !followed.contains_key(*key);
        let kept = Vec::from_iter(merged.keys().filter(is_kept).cloned());
        if !kept.is_empty() {
            warnings.push(format!("the topic keeps config that this resource does not declare: {}", kept.join(", ")));
        }
        merged.extend(followed.into_iter().chain(config));
        self.check_room_for(&name, &merged)?;
        let layout = Layout::Planned { partitions: count - old, replication_factor };
        let added = if count > old { self.lay_out(&name, layout, &merged)? } else { Vec::new() };
        self.update_settings(topic.id, TopicSettings { config: merged, owner: Some(owner), ..topic.settings.clone() });
        if !added.is_empty() {
            self.append_partitions(topic.id, old, added);
        }
        warnings.extend(self.warn_of_fragility(topic.id, replication_factor));
        Ok(Outcome::Declared { id: topic.id, warnings })
    }

    /// Whoever asks for one replica expects no more of it.
    fn warn_of_fragility(&self, topic: TopicId, replicas: usize) -> Option<String> {
        (replicas > 1 && usize::from(self.configured_min_isr(topic)) >= replicas).then(|| {
            format!(
                "min.insync.replicas needs all {replicas} replicas, so a restart or a drain of one broker stops \
                 writes: raise the replication factor, or lower min.insync.replicas"
            )
        })
    }

    pub(super) fn release_topic(&mut self, resource: &Resource, delete: bool) {
        let owned = |topic: &&Arc<Topic>| topic.settings.owner.as_ref().is_some_and(|it| it.resource == *resource);
        for topic in Vec::from_iter(self.draft.topics().filter(owned).cloned()) {
            if delete {
                self.delete_topic(topic.id);
            } else {
                self.update_settings(topic.id, TopicSettings { owner: None, ..topic.settings.clone() });
            }
        }
    }

    /// Refuses a move to a number of replicas that contradicts the topic's declaration.
    pub(crate) fn check_replica_count(&self, topic: TopicId, replicas: usize) -> Result<(), Refusal> {
        let Some(owner) = self.draft.topic(topic).and_then(|topic| topic.settings.owner.as_ref()) else {
            return Ok(());
        };
        match owner.replication_factor {
            Some(declared) if usize::try_from(declared) != Ok(replicas) => Err(Reason::Policy.because(format!(
                "the Topic resource {} declares {declared} replicas, not {replicas}",
                owner.resource.name
            ))),
            _ => Ok(()),
        }
    }

    /// A factor that the topic has already stays valid while the cluster shrinks: it is the shrinking that waits.
    fn check_declared_factor(&self, topic: &Topic, declared: Option<i16>) -> Result<usize, Refusal> {
        let (live, brokers) = (replication_factor(topic), self.staying_brokers());
        match declared.map_or(live, |factor| usize::try_from(factor).unwrap_or(0)) {
            0 => Err(Reason::InvalidReplicationFactor.because("the replication factor must be at least 1")),
            wanted if wanted > brokers.max(live) => Err(Reason::InvalidReplicationFactor
                .because(format!("the replication factor is {wanted}, but only {brokers} brokers can take replicas"))),
            wanted => Ok(wanted),
        }
    }
}

fn check_min_isr(config: &Configs, replicas: usize) -> Result<(), Refusal> {
    match config.get("min.insync.replicas").and_then(|text| text.trim().parse::<usize>().ok()) {
        Some(wanted) if wanted > replicas && replicas > 0 => Err(Reason::InvalidConfig
            .because(format!("min.insync.replicas is {wanted}, above the replication factor of {replicas}"))),
        _ => Ok(()),
    }
}
