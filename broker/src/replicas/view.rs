//! The metadata that the broker acts on, joined with its own replicas. It is immutable, and replaced whole.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use paceline_protocol::config::{BrokerConfig, CompressionType, TimestampType, TopicConfig};
use paceline_protocol::metadata::{Metadata, Topic};
use paceline_protocol::{BrokerEpoch, BrokerId, PartitionId, TopicId};
use paceline_records::{Codec, Rules};
use paceline_wire::{ErrorCode, Str};

use crate::replicas::partition::Partition;
use crate::traffic::Counters;

/// What requests are served from.
#[derive(Default)]
pub struct View {
    pub me: BrokerId,
    pub metadata: Arc<Metadata>,
    pub config: Arc<BrokerConfig>,
    /// Every topic of the cluster. The controller draws the IDs, so the hash needs no random key.
    pub topics: HashMap<TopicId, Arc<LocalTopic>, BuildHasherDefault<DefaultHasher>>,
}

/// A topic, and the replicas of it that are open here.
pub struct LocalTopic {
    pub topic: Arc<Topic>,
    pub name: Str,
    pub config: Arc<TopicConfig>,
    pub rules: Rules,
    pub counters: Arc<Counters>,
    /// By index.
    pub partitions: Vec<Option<Arc<Partition>>>,
}

impl View {
    pub fn broker_epoch(&self) -> Option<BrokerEpoch> {
        self.metadata.brokers.get(&self.me).map(|broker| broker.epoch)
    }

    pub fn topic_named(&self, name: &str) -> Result<&Arc<LocalTopic>, ErrorCode> {
        let topic = self.metadata.topic_named(name);
        topic.and_then(|topic| self.topics.get(&topic.id)).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    /// The topic that a request names, by ID in newer versions.
    pub fn topic(&self, by_id: bool, id: u128, name: &str) -> Result<&Arc<LocalTopic>, ErrorCode> {
        if by_id { self.topics.get(&TopicId(id)).ok_or(ErrorCode::UNKNOWN_TOPIC_ID) } else { self.topic_named(name) }
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Arc<Partition>> {
        self.topics.get(&id.topic)?.open(id.index)
    }

    /// This broker's replica, or the error that tells a client why there is none.
    pub fn replica(&self, topic: &str, index: i32) -> Result<&Arc<Partition>, ErrorCode> {
        self.topic_named(topic)?.replica(index, self.me)
    }

    pub fn topic_counters(&self) -> Vec<(Arc<str>, Arc<Counters>)> {
        self.topics.values().map(|local| (local.topic.name.clone(), local.counters.clone())).collect()
    }

    /// Every replica that is open here.
    pub fn partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.topics.values().flat_map(|topic| topic.partitions.iter().flatten())
    }
}

impl LocalTopic {
    pub fn open(&self, index: i32) -> Option<&Arc<Partition>> {
        self.partitions.get(usize::try_from(index).ok()?)?.as_ref()
    }

    /// As [`View::replica`].
    pub fn replica(&self, index: i32, me: BrokerId) -> Result<&Arc<Partition>, ErrorCode> {
        self.open(index).ok_or_else(|| match self.topic.partition(index) {
            None => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            Some(partition) if partition.replica(me).is_some() => ErrorCode::KAFKA_STORAGE_ERROR,
            Some(_) => ErrorCode::NOT_LEADER_OR_FOLLOWER,
        })
    }
}

/// What a topic with this config asks of batches.
pub fn rules(config: &TopicConfig) -> Rules {
    let millis =
        |limit: Option<Duration>| limit.and_then(|limit| limit.as_millis().try_into().ok()).unwrap_or(i64::MAX);
    Rules {
        max_plain_bytes: paceline_records::MAX_DECOMPRESSED_BYTES,
        max_bytes: config.max_message_bytes as usize,
        require_keys: config.cleanup_policy.compact,
        log_append_time: config.timestamp_type == TimestampType::LogAppendTime,
        codec: match config.compression_type {
            CompressionType::Producer => None,
            CompressionType::Uncompressed => Some(Codec::None),
            CompressionType::Gzip => Some(Codec::Gzip),
            CompressionType::Snappy => Some(Codec::Snappy),
            CompressionType::Lz4 => Some(Codec::Lz4),
            CompressionType::Zstd => Some(Codec::Zstd),
        },
        before_max_ms: millis(config.timestamp_before_max),
        after_max_ms: millis(config.timestamp_after_max),
    }
}
