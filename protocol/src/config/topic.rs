//! A topic's keys.

use std::borrow::Cow;
use std::time::Duration;

use super::key::Type::{Boolean, Int, Long, OneOf, Ratio, Replicas, SomeOf};
use super::key::settings;
use super::{CleanupPolicy, CompressionType, ThrottledReplicas, TimestampType};
use crate::metadata::{Cluster, Configs, Metadata, Topic};

settings! {
    /// The settings in force for one topic. `None` means no limit.
    TopicConfig {
        /// With fewer in-sync replicas, acks=all is refused and nothing new is committed. It is capped by the
        /// replication factor.
        min_insync_replicas: u16 = "min.insync.replicas", Int(1, 32767), "2", Live, "min.insync.replicas" * 1;
        /// Lets a replica that may lack acknowledged records lead when no other can. This can lose data.
        unclean_leader_election: bool = "unclean.leader.election.enable", Boolean, "false", Live,
            "unclean.leader.election.enable" * 1;
        /// Syncs a log to disk after this many records. With 1, acks=all waits until every in-sync replica has synced.
        flush_messages: Option<u64> = "flush.messages", Long(1), "9223372036854775807", Live,
            "log.flush.interval.messages" * 1;
        /// Syncs a log to disk once a record has been unsynced for this long.
        flush_interval: Option<Duration> = "flush.ms", Long(0), "9223372036854775807", Live,
            "log.flush.interval.ms" * 1;
        /// `delete` drops old segments by the retention settings. `compact` keeps the last record of each key.
        cleanup_policy: CleanupPolicy = "cleanup.policy", SomeOf(&["delete", "compact"]), "delete", Live,
            "log.cleanup.policy" * 1;
        /// A segment is deleted once its newest record is this old. -1 keeps it for ever.
        retention: Option<Duration> = "retention.ms", Long(-1), "604800000", Live,
            "log.retention.ms" * 1, "log.retention.minutes" * 60_000, "log.retention.hours" * 3_600_000;
        /// A partition's oldest segment is deleted if this many bytes remain without it. Below 0 there is no limit.
        retention_bytes: Option<u64> = "retention.bytes", Long(i64::MIN), "-1", Live, "log.retention.bytes" * 1;
        /// Copies the topic to the cluster's object store, if there is one.
        remote_storage: bool = "remote.storage.enable", Boolean, "true", Live;
        /// A segment that is in the object store leaves the disks once its newest record is this old. Below 0, only
        /// `retention.ms` counts. A compacted topic always stays whole.
        local_retention: Option<Duration> = "local.retention.ms", Long(-2), "-2", Live, "log.local.retention.ms" * 1;
        /// It also leaves them if this many bytes remain without it. Below 0, only `retention.bytes` counts.
        local_retention_bytes: Option<u64> = "local.retention.bytes", Long(-2), "-2", Live,
            "log.local.retention.bytes" * 1;
        /// A new segment starts when the last would pass this size.
        segment_bytes: u64 = "segment.bytes", Int(1024, i32::MAX), "1073741824", Live, "log.segment.bytes" * 1;
        /// A new segment starts when the last is this old, or when a batch's timestamp is this far past its first.
        segment_age: Duration = "segment.ms", Long(1), "604800000", Live,
            "log.roll.ms" * 1, "log.roll.hours" * 3_600_000;
        /// How long compaction keeps a tombstone, so that slow consumers still see it.
        delete_retention: Duration = "delete.retention.ms", Long(0), "86400000", Live,
            "log.cleaner.delete.retention.ms" * 1;
        /// Compaction leaves records alone until they are this old.
        min_compaction_lag: Duration = "min.compaction.lag.ms", Long(0), "0", Live,
            "log.cleaner.min.compaction.lag.ms" * 1;
        /// A record this old makes its log due for compaction, however little of the log is new.
        max_compaction_lag: Option<Duration> = "max.compaction.lag.ms", Long(1), "9223372036854775807", Live,
            "log.cleaner.max.compaction.lag.ms" * 1;
        /// A log is due for compaction once this share of it has never been compacted.
        min_cleanable_dirty_ratio: f64 = "min.cleanable.dirty.ratio", Ratio, "0.5", Live,
            "log.cleaner.min.cleanable.ratio" * 1;
        /// The largest batch that a producer may send, after compression.
        max_message_bytes: u64 = "max.message.bytes", Int(0, i32::MAX), "1048588", Live, "message.max.bytes" * 1;
        /// The codec that batches are stored with. Anything but `producer` makes the leader rewrite those that differ.
        compression_type: CompressionType = "compression.type",
            OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]), "producer", Live,
            "compression.type" * 1;
        /// Whether records keep the producer's timestamp or get the leader's.
        timestamp_type: TimestampType = "message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]),
            "CreateTime", Live, "log.message.timestamp.type" * 1;
        /// With CreateTime, a record whose timestamp lies further in the past is refused.
        timestamp_before_max: Option<Duration> = "message.timestamp.before.max.ms", Long(0), "9223372036854775807",
            Live, "log.message.timestamp.before.max.ms" * 1;
        /// With CreateTime, a record whose timestamp lies further in the future is refused.
        timestamp_after_max: Option<Duration> = "message.timestamp.after.max.ms", Long(0), "3600000", Live,
            "log.message.timestamp.after.max.ms" * 1;
        /// The replicas that send at `leader.replication.throttled.rate` to followers outside the ISR.
        leader_throttled_replicas: ThrottledReplicas = "leader.replication.throttled.replicas", Replicas, "", Live;
        /// The replicas that receive at `follower.replication.throttled.rate` while they are outside the ISR.
        follower_throttled_replicas: ThrottledReplicas = "follower.replication.throttled.replicas", Replicas, "", Live;
    }
}

impl TopicConfig {
    pub fn resolve(metadata: &Metadata, topic: &Topic) -> Self {
        Self::from_configs(&metadata.cluster, &topic.settings.config)
    }

    /// As [`Self::resolve`], for a topic that does not exist yet.
    pub fn from_configs(cluster: &Cluster, own: &Configs) -> Self {
        let mut config = Self::default();
        for key in Self::KEYS {
            // As in Kafka, the finer unit wins wherever it is set.
            let inherited = || {
                key.synonyms.iter().find_map(|&(name, factor)| {
                    Some(scaled(cluster.dynamic_config.get(name).or_else(|| cluster.config.get(name))?, factor))
                })
            };
            if let Some(text) = own.get(key.name).map(Cow::from).or_else(inherited) {
                config.set(key.name, &text);
            }
        }
        config
    }

    /// Whether replicas report only what they have synced to disk.
    pub fn syncs_every_write(&self) -> bool {
        self.flush_messages == Some(1)
    }
}

/// A synonym's value in the unit of the topic's key. "No limit" stays -1.
pub(super) fn scaled(text: &str, factor: i64) -> Cow<'_, str> {
    match text.trim().parse::<i64>() {
        Ok(number) if factor != 1 && number > 0 => number.saturating_mul(factor).to_string().into(),
        _ => text.into(),
    }
}
