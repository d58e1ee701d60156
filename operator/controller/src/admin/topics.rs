//! Creating, growing and deleting topics.

use paceline_planner::{PlacementError, Replicas};
use paceline_protocol::admin::{Answer, NewTopic, Outcome, Reason, Refusal};
use paceline_protocol::config::{BrokerConfig, TopicConfig};
use paceline_protocol::metadata::{
    Brokers, Configs, GROUPS_TOPIC, Owner, Partition, TRANSACTIONS_TOPIC, Topic, TopicSettings,
};
use paceline_protocol::{PartitionId, TopicId, topic_name};

use super::configs::check_topic;
use super::mirrors::follows_source;
use crate::partition::{Roles, min_isr};
use crate::words::named;
use crate::{Controller, Event};

/// New partitions, and who places them.
#[derive(Clone, Copy)]
pub(super) enum Layout<'a> {
    Planned { partitions: usize, replication_factor: usize },
    Explicit(&'a [Brokers]),
}

impl Controller {
    pub(super) fn create_client_topic(&mut self, topic: NewTopic, validate_only: bool) -> Answer {
        check_name(&topic.name)?;
        if self.draft.topic_named(&topic.name).is_some() {
            return Err(Reason::TopicExists.because(format!("topic {} already exists", topic.name)));
        }
        if let Some(other) = self.draft.topic_colliding_with(&topic.name) {
            let message = format!("topic {} collides with {}: they differ only in '.' and '_'", topic.name, other.name);
            return Err(Reason::InvalidTopicName.because(message));
        }
        check_topic(&topic.config)?;
        self.check_client_change(&Configs::new(), &topic.config)?;
        self.create_topic(topic, None, validate_only)
    }

    /// Starts with as many replicas as there are brokers for. An automatic move adds the rest.
    pub(super) fn create_internal_topic(&mut self, name: String) -> Result<(), Refusal> {
        let (partitions, segment_bytes) = match name.as_str() {
            GROUPS_TOPIC => (self.config.offsets_topic_partitions, self.config.offsets_topic_segment_bytes),
            TRANSACTIONS_TOPIC => {
                (self.config.transaction_topic_partitions, self.config.transaction_topic_segment_bytes)
            }
            _ => return Err(Reason::InvalidTopicName.because(format!("{name:?} is not an internal topic"))),
        };
        if self.draft.topic_named(&name).is_some() {
            return Ok(());
        }
        let config = [
            ("cleanup.policy", "compact".to_owned()),
            ("compression.type", "producer".to_owned()),
            ("segment.bytes", segment_bytes.to_string()),
        ];
        let config = Configs::from(config.map(|(key, value)| (key.to_owned(), value)));
        let replication_factor = Some(self.internal_replication_factor(&name));
        let topic =
            NewTopic { name, partitions: Some(partitions), replication_factor, assignments: Vec::new(), config };
        self.create_topic(topic, None, false).map(drop)
    }

    /// The replicas that an internal topic should have, as far as there are brokers for them.
    pub(crate) fn internal_replication_factor(&self, name: &str) -> i16 {
        let brokers = self.staying_brokers();
        let wanted = BrokerConfig::replication_factor(self.internal_replication_setting(name), brokers);
        wanted.min(i16::try_from(brokers).unwrap_or(i16::MAX)).max(1)
    }

    pub(crate) fn internal_replication_setting(&self, name: &str) -> Option<i16> {
        if name == GROUPS_TOPIC {
            self.config.offsets_topic_replication_factor
        } else {
            self.config.transaction_topic_replication_factor
        }
    }

    pub(crate) fn staying_brokers(&self) -> usize {
        self.draft.brokers.len() - self.excluded().len()
    }

    /// The default counts declared brokers, so that one that starts late never leaves a topic with too few replicas.
    pub(super) fn default_replication_factor(&self) -> i16 {
        let policy = &self.draft.cluster.policy;
        let evacuated = policy.evacuated.iter().filter(|broker| !policy.is_leaving(**broker)).count();
        let declared = policy.brokers.map(|count| (count as usize).saturating_sub(evacuated));
        BrokerConfig::replication_factor(
            self.config.default_replication_factor,
            declared.unwrap_or(self.staying_brokers()),
        )
    }

    pub(super) fn create_topic(&mut self, topic: NewTopic, owner: Option<Owner>, validate_only: bool) -> Answer {
        self.check_restored()?;
        let layout = if topic.assignments.is_empty() {
            let partitions = topic.partitions.unwrap_or(self.config.num_partitions);
            let replication_factor = topic.replication_factor.unwrap_or(self.default_replication_factor());
            Layout::Planned {
                partitions: usize::try_from(partitions).unwrap_or(0),
                replication_factor: usize::try_from(replication_factor).unwrap_or(0),
            }
        } else if topic.partitions.is_some() || topic.replication_factor.is_some() {
            let message = "a topic with explicit replicas takes no partition count or replication factor";
            return Err(Reason::InvalidRequest.because(message));
        } else {
            Layout::Explicit(&topic.assignments)
        };
        self.check_room_for(&topic.name, &topic.config)?;
        let partitions = self.lay_out(&topic.name, layout, &topic.config)?;
        let id = if validate_only { TopicId::default() } else { TopicId(self.draw_id()) };
        let outcome = Outcome::Created {
            id,
            partitions: i32::try_from(partitions.len()).unwrap_or(i32::MAX),
            replication_factor: partitions.first().and_then(|first| first.replicas.len().try_into().ok()).unwrap_or(0),
        };
        if validate_only {
            self.placer = None;
        } else {
            let settings = TopicSettings { config: topic.config, owner, ..TopicSettings::default() };
            self.draft.create_topic(Topic { id, name: topic.name.as_str().into(), settings, partitions });
            self.note(Event::TopicCreated(topic.name.into()));
            self.timers.leaders.by(self.now);
        }
        Ok(outcome)
    }

    pub(super) fn create_partitions(
        &mut self,
        name: &str,
        count: i32,
        assignments: &[Brokers],
        validate_only: bool,
    ) -> Result<(), Refusal> {
        let topic = self.topic_named(name)?;
        check_changeable(topic)?;
        if topic.link().is_some() {
            return Err(follows_source(topic, "has the source's partitions"));
        }
        let (id, config, old) = (topic.id, topic.settings.config.clone(), topic.partitions.len());
        let replication_factor = replication_factor(topic);
        let Some(partitions) = usize::try_from(count).ok().filter(|count| *count > old).map(|count| count - old) else {
            let message = format!("topic {name} has {old} partitions, and can only grow, which {count} does not");
            return Err(Reason::InvalidPartitions.because(message));
        };
        let layout = match assignments.first() {
            None => Layout::Planned { partitions, replication_factor },
            Some(first) if (assignments.len(), first.len()) == (partitions, replication_factor) => {
                Layout::Explicit(assignments)
            }
            Some(_) => {
                let message =
                    format!("topic {name} needs {partitions} new partitions of {replication_factor} replicas");
                return Err(Reason::InvalidAssignment.because(message));
            }
        };
        let partitions = self.lay_out(name, layout, &config)?;
        if validate_only {
            self.placer = None;
        } else {
            self.append_partitions(id, old, partitions);
        }
        Ok(())
    }

    pub(super) fn append_partitions(&mut self, topic: TopicId, first: usize, partitions: Vec<Partition>) {
        for (index, partition) in (0..).skip(first).zip(partitions) {
            self.draft.put_partition(PartitionId { topic, index }, partition);
        }
        self.timers.leaders.by(self.now);
    }

    pub(super) fn delete_client_topic(&mut self, id: TopicId) -> Result<(), Refusal> {
        let topic =
            self.draft.topic(id).ok_or_else(|| Reason::UnknownTopic.because(format!("there is no topic {id}")))?;
        check_changeable(topic)?;
        if !self.config.delete_topic_enable {
            return Err(Reason::Policy.because("delete.topic.enable is false"));
        }
        self.delete_topic(id);
        Ok(())
    }

    pub(super) fn delete_topic(&mut self, id: TopicId) {
        if let Some(topic) = self.draft.topic(id).cloned() {
            self.unlink(&topic);
            self.draft.delete_topic(id);
            self.note(Event::TopicDeleted(topic.name.clone()));
            self.reconsider();
        }
    }

    pub(crate) fn topic_named(&self, name: &str) -> Result<&Topic, Refusal> {
        let topic = self.draft.topic_named(name).map(|topic| &**topic);
        topic.ok_or_else(|| Reason::UnknownTopic.because(format!("there is no topic {name:?}")))
    }

    /// Places new partitions. If they are not then added, the placer must be dropped.
    pub(super) fn lay_out(
        &mut self,
        topic: &str,
        layout: Layout<'_>,
        config: &Configs,
    ) -> Result<Vec<Partition>, Refusal> {
        let count = match layout {
            Layout::Planned { partitions, .. } => partitions,
            Layout::Explicit(assignments) => assignments.len(),
        };
        let limit = self.config.max_partitions;
        if count == 0 {
            return Err(Reason::InvalidPartitions.because("a topic needs at least one partition"));
        } else if self.draft.partition_count().saturating_add(count) > limit {
            return Err(Reason::Policy.because(format!("{count} more partitions would pass max.partitions, {limit}")));
        }
        self.draft.check_tenant_partitions(topic, count)?;
        let placed = match layout {
            Layout::Planned { replication_factor, .. } => {
                self.placer().place(count, replication_factor).map_err(|error| {
                    let waits = error == PlacementError::NoActiveBroker;
                    if waits { Reason::Unavailable } else { Reason::InvalidReplicationFactor }
                        .because(error.to_string())
                })?
            }
            Layout::Explicit(assignments) => {
                assignments.iter().try_for_each(|brokers| self.check_replicas(brokers))?;
                if assignments.windows(2).any(|pair| pair[0].len() != pair[1].len()) {
                    return Err(Reason::InvalidAssignment.because("all partitions need the same number of replicas"));
                }
                assignments.iter().map(|brokers| self.placer().place_on(brokers)).collect()
            }
        };
        let configured = TopicConfig::from_configs(&self.draft.cluster, config).min_insync_replicas;
        let pinned = matches!(layout, Layout::Explicit(_));
        let partitions: Result<_, _> =
            placed.into_iter().map(|it| self.new_partition(it, configured, pinned)).collect();
        if partitions.is_err() {
            self.placer = None;
        }
        partitions
    }

    fn new_partition(&self, replicas: Replicas, configured_min_isr: u16, pinned: bool) -> Result<Partition, Refusal> {
        let available = || replicas.iter().filter(|replica| self.draft.is_available(replica));
        let Some(leader) = available().min_by_key(|replica| self.leader_penalty(replica)) else {
            let brokers = Brokers::from_iter(replicas.iter().map(|replica| replica.broker));
            return Err(Reason::InvalidAssignment
                .because(format!("a new partition needs a running replica, and has only {}", named(&brokers))));
        };
        Ok(Partition {
            leader: Some(leader.broker),
            isr: available().map(|replica| replica.broker).collect(),
            min_isr: min_isr(configured_min_isr, replicas.len()),
            pinned,
            replicas,
            ..Partition::default()
        })
    }
}

/// That of its first partition, once any move has ended.
pub(super) fn replication_factor(topic: &Topic) -> usize {
    topic.partitions.first().map_or(0, |first| first.destination().len())
}

pub(super) fn check_name(name: &str) -> Result<(), Refusal> {
    let internal = matches!(name, GROUPS_TOPIC | TRANSACTIONS_TOPIC).then_some("is that of an internal topic");
    let Some(fault) = topic_name::fault(name).or(internal) else { return Ok(()) };
    let shown = String::from_iter(name.chars().take(topic_name::MAX_BYTES));
    Err(Reason::InvalidTopicName.because(format!("the topic name {shown:?} {fault}")))
}

pub(super) fn contradicts(topic: &Topic, owner: &Owner) -> Refusal {
    let (name, resource) = (&topic.name, &owner.resource.name);
    Reason::Policy.because(format!("topic {name} is declared by the Topic resource {resource}; change it there"))
}

fn check_changeable(topic: &Topic) -> Result<(), Refusal> {
    match &topic.settings.owner {
        Some(owner) => Err(contradicts(topic, owner)),
        None if topic.is_internal() => Err(Reason::Policy.because(format!("{} is an internal topic", topic.name))),
        None => Ok(()),
    }
}
