//! Copying topics from another cluster, with their offsets. All of it needs format 2.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::metadata::{Configs, Endpoint, Metadata, Topic};
use crate::users::Mechanism;
use crate::{LeaderEpoch, Offset, PartitionId, TopicId};

/// Added to the producer ID of every copied batch. No cluster issues an ID this high, so none is taken for another.
pub const COPIED_PRODUCER_IDS: i64 = 1 << 56;

/// A `Mirror` resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mirror {
    pub source: Source,
    pub topics: Patterns,
    pub groups: Patterns,
    /// Bytes a second that one broker fetches.
    pub throttle: Option<u64>,
    pub promote: Patterns,
    pub force: bool,
    /// The controller raises it whenever the fields above change.
    pub revision: u64,
    /// The source's IDs of topics that were promoted and then deleted here. They are not copied again.
    pub deleted: BTreeSet<TopicId>,
}

/// Names, of which those that end in `*` match any ending.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Patterns(pub BTreeSet<String>);

impl Patterns {
    pub fn matches(&self, name: &str) -> bool {
        self.0.contains(name) || self.0.iter().filter_map(|it| it.strip_suffix('*')).any(|it| name.starts_with(it))
    }

    /// Those without a `*`.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter(|pattern| !pattern.ends_with('*'))
    }
}

/// The other cluster, and how to log in there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub bootstrap: Vec<Endpoint>,
    pub tls: Option<Tls>,
    pub login: Option<Login>,
}

/// In PEM. Each may be empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tls {
    pub authorities: String,
    pub certificate: String,
    pub key: Secret,
}

/// For SASL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Login {
    /// None is PLAIN.
    pub scram: Option<Mechanism>,
    pub username: String,
    pub password: Secret,
}

/// Text that no log shows.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("(hidden)")
    }
}

impl Source {
    pub fn hide_secrets(&mut self) {
        self.tls.iter_mut().for_each(|tls| tls.key = Secret::default());
        self.login.iter_mut().for_each(|login| login.password = Secret::default());
    }
}

/// The topic of another cluster that one here is a copy of. It outlives the `Mirror`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub mirror: String,
    pub source: SourceTopic,
    /// Why copying has stopped for good.
    pub failure: Option<String>,
    /// What the copy may lack.
    pub warning: Option<String>,
    /// Set while the source cannot be reached.
    pub last_lag: Option<u64>,
    pub promotion: Option<Promotion>,
}

/// A topic as the source describes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceTopic {
    pub cluster_id: String,
    pub id: TopicId,
    pub partitions: usize,
    /// The keys that follow.
    pub config: Configs,
}

/// How a topic stopped following.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Promotion {
    /// The first leader epoch that takes writes. It is above all that this cluster or the source had used.
    pub epoch: LeaderEpoch,
    /// The sum of its partitions' ends.
    pub copied: Option<u64>,
    /// As it was last seen.
    pub lag: Option<u64>,
    pub forced: bool,
}

/// What the leader of `leader_epoch` appends is part of the source's log as it was with `source_epoch` in it.
///
/// Copied batches carry this cluster's leader epochs, so this is the only record of the source's. It is committed
/// before the batches are appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub leader_epoch: LeaderEpoch,
    /// Orders those of one leader epoch.
    pub sequence: u32,
    pub source_epoch: LeaderEpoch,
}

/// What a broker asks the controller to record for a mirror. Each may be repeated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Edit {
    /// Creates or updates the copy. A topic that is no copy yet becomes one only if it is named as `empty`.
    Follow {
        name: String,
        source: SourceTopic,
        empty: Option<TopicId>,
    },
    Checkpoint(PartitionId, Checkpoint),
    Fail(TopicId, String),
    Warn(TopicId, String),
    NoteLag(TopicId, Option<u64>),
    Promote(TopicId, Promotion),
}

/// Where a partition's leader is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub partition: PartitionId,
    pub high_watermark: Offset,
    pub end: Offset,
    /// The source's leader epoch in which its log was found to continue this one.
    pub validated: Option<LeaderEpoch>,
    /// What keeps it from copying just now.
    pub problem: Option<String>,
}

/// A group's offset at the source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopiedOffset {
    pub partition: PartitionId,
    pub offset: Offset,
    pub metadata: String,
}

/// What `paceline mirrors` and the resource's status show.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MirrorStatus {
    pub name: String,
    /// The [`Mirror::revision`] that it describes.
    pub revision: u64,
    /// What keeps the mirror as a whole from working. It is retried.
    pub problem: Option<String>,
    pub warnings: Vec<String>,
    /// Offsets, over the topics that are not promoted.
    pub lag: u64,
    pub seconds_left: Option<u64>,
    pub topics: Vec<TopicStatus>,
}

/// One topic of a [`MirrorStatus`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicStatus {
    pub name: String,
    pub phase: Phase,
    /// None if it has never been seen.
    pub lag: Option<u64>,
    pub message: Option<String>,
}

/// Where a mirrored topic stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    Failed,
    Copying,
    Promoting,
    Following,
    Promoted,
}

impl MirrorStatus {
    /// That of the topic that is least far along.
    pub fn phase(&self) -> Phase {
        self.topics.iter().map(|topic| topic.phase).min().unwrap_or(Phase::Copying)
    }

    /// Once every topic is promoted, the source is no longer needed.
    pub fn is_ready(&self) -> bool {
        self.phase() == Phase::Promoted || (self.phase() == Phase::Following && self.problem.is_none())
    }

    /// Why it is not ready.
    pub fn obstacle(&self) -> Option<String> {
        let topic = self.topics.iter().min_by_key(|topic| (topic.phase, topic.message.is_none()));
        let describe = |TopicStatus { name, phase, lag, message }: &TopicStatus| match message {
            Some(message) => format!("topic {name}: {message}"),
            None => format!("topic {name} is {phase:?}, {} records behind", lag.unwrap_or_default()),
        };
        let cause = self.problem.clone().or_else(|| topic.map(describe));
        (!self.is_ready()).then(|| cause.unwrap_or_else(|| "no topic of the source matches".to_owned()))
    }
}

impl Topic {
    /// None unless it is a copy that has not been promoted, and so takes no writes.
    pub fn link(&self) -> Option<&Arc<Link>> {
        self.settings.mirror.as_ref().filter(|link| link.promotion.is_none())
    }
}

impl Metadata {
    /// The mirror that is to copy into `topic` now.
    pub fn mirror_of<'a>(&'a self, topic: &'a Topic) -> Option<&'a str> {
        let name = &topic.link()?.mirror;
        self.declared.mirrors.get(name)?.topics.matches(&topic.name).then_some(name)
    }

    /// The last one of each recent leader epoch, the oldest first.
    pub fn checkpoints(&self, id: PartitionId) -> &[Checkpoint] {
        self.declared.checkpoints.get(&id.topic).and_then(|topic| topic.get(&id.index)).map_or(&[], Vec::as_slice)
    }
}
