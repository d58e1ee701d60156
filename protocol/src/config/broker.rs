//! The keys of brokers and of the controller.

use std::time::Duration;

use super::key::Type::{Boolean, Int, Long};
use super::key::settings;
use crate::BrokerId;
use crate::metadata::{Configs, Metadata};

const MAX: i32 = i32::MAX;
const USUAL_REPLICATION_FACTOR: i16 = 3;

settings! {
    /// The settings in force for one broker, or for the cluster. `None` means no limit, unless the field says more.
    BrokerConfig {
        /// Creates a topic when a client first asks for it. `paceline dev` sets it to true.
        auto_create_topics: bool = "auto.create.topics.enable", Boolean, "false", Live;
        /// Whether clients may delete topics.
        delete_topic_enable: bool = "delete.topic.enable", Boolean, "true", Live;
        /// The partitions of a topic that is created without a number.
        num_partitions: i32 = "num.partitions", Int(1, MAX), "1", Live;
        /// The replicas of a topic that is created without a number. Unset, it is 3, or the broker count if lower.
        default_replication_factor: Option<i16> = "default.replication.factor", Int(1, 32767), "", Live;
        /// A broker whose heartbeats stop for this long is fenced. A follower or disk that is stuck for this long is
        /// given up on.
        session_timeout: Duration = "broker.session.timeout.ms", Int(100, MAX), "3000", Live;
        /// Gives leadership back to a preferred replica within seconds of its return to the ISR.
        auto_leader_rebalance: bool = "auto.leader.rebalance.enable", Boolean, "true", Live;

        /// A follower that has not caught up for this long leaves the ISR.
        replica_lag_time_max: Duration = "replica.lag.time.max.ms", Long(1), "30000", Live;
        /// The most that a leader sends of one partition at a time. A larger batch still goes whole.
        replica_fetch_max_bytes: u64 = "replica.fetch.max.bytes", Int(1, MAX), "1048576", Live;
        /// A leader gathers this many bytes before it sends to a follower.
        replica_fetch_min_bytes: u64 = "replica.fetch.min.bytes", Int(1, MAX), "1", Live;
        /// The longest that a leader waits to gather `replica.fetch.min.bytes`.
        replica_fetch_wait_max: Duration = "replica.fetch.wait.max.ms", Int(0, MAX), "500", Live;
        /// The longest that a follower waits before it tries its leader again.
        replica_fetch_backoff: Duration = "replica.fetch.backoff.ms", Int(0, MAX), "1000", Live;
        /// Replication streams per pair of brokers.
        num_replica_fetchers: usize = "num.replica.fetchers", Int(1, 64), "1", Restart;
        /// Bytes a second that a broker sends for the replicas in `leader.replication.throttled.replicas`.
        leader_throttled_rate: Option<u64> = "leader.replication.throttled.rate", Long(0), "9223372036854775807",
            PerBroker;
        /// Bytes a second that a broker receives for the replicas in `follower.replication.throttled.replicas`.
        follower_throttled_rate: Option<u64> = "follower.replication.throttled.rate", Long(0), "9223372036854775807",
            PerBroker;
        /// Bytes a second that a broker copies between its own volumes.
        volume_move_rate: Option<u64> = "replica.alter.log.dirs.io.max.bytes.per.second", Long(0),
            "9223372036854775807", PerBroker;
        /// Bytes a second that a broker receives to refill a wiped or replaced volume. -1 sets no limit.
        refill_rate: Option<u64> = "replica.refill.max.bytes.per.second", Long(-1), "104857600", PerBroker;
        /// How many partitions one reassignment moves into or out of any one broker at a time.
        max_moves_per_broker: usize = "reassignment.max.moves.per.broker", Int(1, MAX), "10", Live;

        /// How often retention looks for segments to delete.
        retention_check_interval: Duration = "log.retention.check.interval.ms", Long(1), "30000", Live;
        /// How long compaction rests when no log is due.
        cleaner_backoff: Duration = "log.cleaner.backoff.ms", Long(0), "15000", Live;
        /// The memory that compaction may use for its table of keys.
        cleaner_buffer_bytes: u64 = "log.cleaner.dedupe.buffer.size", Long(1024), "16777216", PerBroker;
        /// The most space on a volume for sorting keys that do not fit into that memory. 0 turns sorting off.
        cleaner_sort_bytes: u64 = "log.cleaner.sort.max.bytes", Long(0), "9223372036854775807", PerBroker;
        /// Bytes a second that each broker reads in the background to find damaged batches. 0 turns the scrub off.
        scrub_rate: u64 = "log.scrub.bytes.per.second", Long(0), "4194304", PerBroker;
        /// A volume with less free space refuses writes, so that retention and metadata still have room.
        reserved_bytes: u64 = "log.reserved.bytes", Long(0), "33554432", PerBroker;

        /// A committed record is in the object store within this time.
        upload_interval: Duration = "remote.upload.interval.ms", Long(100), "60000", Live;
        /// An object that is no longer needed is kept for at least this long, for the sake of those who still read it.
        remote_delete_delay: Duration = "remote.delete.delay.ms", Long(100), "3600000", Live;
        /// After a crash of all its replicas, a partition with records waits this long for an object store that fails.
        remote_recovery_wait: Duration = "remote.recovery.wait.ms", Long(0), "10000", Live;

        /// The shortest session timeout that a group's member may ask for.
        group_min_session_timeout: Duration = "group.min.session.timeout.ms", Int(0, MAX), "6000", Live;
        /// The longest session timeout that a group's member may ask for.
        group_max_session_timeout: Duration = "group.max.session.timeout.ms", Int(0, MAX), "1800000", Live;
        /// How long an empty group waits for more members before its first rebalance.
        group_initial_rebalance_delay: Duration = "group.initial.rebalance.delay.ms", Int(0, MAX), "3000", Live;
        /// The most members that a classic group may have.
        group_max_size: usize = "group.max.size", Int(1, MAX), "10000", Live;
        /// The session timeout in groups that use the consumer protocol, unless a group's config has another.
        consumer_session_timeout: Duration = "group.consumer.session.timeout.ms", Int(1, MAX), "45000", Live;
        /// The shortest `consumer.session.timeout.ms` that a group's config may have.
        consumer_min_session_timeout: Duration = "group.consumer.min.session.timeout.ms", Int(1, MAX), "45000", Live;
        /// The longest `consumer.session.timeout.ms` that a group's config may have.
        consumer_max_session_timeout: Duration = "group.consumer.max.session.timeout.ms", Int(1, MAX), "60000", Live;
        /// How often the members of such a group send heartbeats, unless its config says otherwise.
        consumer_heartbeat_interval: Duration = "group.consumer.heartbeat.interval.ms", Int(1, MAX), "5000", Live;
        /// The shortest `consumer.heartbeat.interval.ms` that a group's config may have.
        consumer_min_heartbeat_interval: Duration = "group.consumer.min.heartbeat.interval.ms", Int(1, MAX), "5000", Live;
        /// The longest `consumer.heartbeat.interval.ms` that a group's config may have.
        consumer_max_heartbeat_interval: Duration = "group.consumer.max.heartbeat.interval.ms", Int(1, MAX), "15000",
            Live;
        /// The least time between two assignments of such a group, unless its config says otherwise.
        consumer_assignment_interval: Duration = "group.consumer.assignment.interval.ms", Int(0, MAX), "1000", Live;
        /// The shortest `consumer.assignment.interval.ms` that a group's config may have.
        consumer_min_assignment_interval: Duration = "group.consumer.min.assignment.interval.ms", Int(0, MAX), "0", Live;
        /// The longest `consumer.assignment.interval.ms` that a group's config may have.
        consumer_max_assignment_interval: Duration = "group.consumer.max.assignment.interval.ms", Int(0, MAX), "15000",
            Live;
        /// The most members that such a group may have.
        consumer_group_max_size: usize = "group.consumer.max.size", Int(1, MAX), "10000", Live;
        /// Committed offsets expire once their group has been empty for this long.
        offsets_retention: Duration = "offsets.retention.minutes", Int(1, MAX), "10080", Live;
        /// How often expired offsets are looked for.
        offsets_retention_check_interval: Duration = "offsets.retention.check.interval.ms", Long(1), "600000", Live;
        /// How long a commit of offsets may wait for the in-sync replicas.
        offsets_commit_timeout: Duration = "offsets.commit.timeout.ms", Int(1, MAX), "5000", Live;
        /// The most metadata that a committed offset may carry.
        offset_metadata_max_bytes: usize = "offset.metadata.max.bytes", Int(0, MAX), "4096", Live;
        /// The partitions of `__consumer_offsets`. It is read once, when that topic is created.
        offsets_topic_partitions: i32 = "offsets.topic.num.partitions", Int(1, MAX), "12", Live;
        /// The replicas that `__consumer_offsets` is created with. Unset, it is 3, or the broker count if lower.
        offsets_topic_replication_factor: Option<i16> = "offsets.topic.replication.factor", Int(1, 32767), "", Live;
        /// The `segment.bytes` that `__consumer_offsets` is created with.
        offsets_topic_segment_bytes: u64 = "offsets.topic.segment.bytes", Int(1024, MAX), "16777216", Live;

        /// The longest transaction timeout that a producer may ask for.
        transaction_max_timeout: Duration = "transaction.max.timeout.ms", Int(1, MAX), "900000", Live;
        /// How often transactions that have timed out, or that no coordinator knows, are looked for.
        transaction_abort_interval: Duration = "transaction.abort.timed.out.transaction.cleanup.interval.ms",
            Int(1, MAX), "10000", Live;
        /// A transactional ID is forgotten after this long without a transaction.
        transactional_id_expiration: Duration = "transactional.id.expiration.ms", Int(1, MAX), "604800000", Live;
        /// The partitions of `__transaction_state`. It is read once, when that topic is created.
        transaction_topic_partitions: i32 = "transaction.state.log.num.partitions", Int(1, MAX), "12", Live;
        /// The replicas that `__transaction_state` is created with. Unset, it is 3, or the broker count if lower.
        transaction_topic_replication_factor: Option<i16> = "transaction.state.log.replication.factor",
            Int(1, 32767), "", Live;
        /// The `segment.bytes` that `__transaction_state` is created with.
        transaction_topic_segment_bytes: u64 = "transaction.state.log.segment.bytes", Int(1024, MAX), "16777216", Live;
        /// A partition forgets a producer that has not written to it for this long.
        producer_id_expiration: Duration = "producer.id.expiration.ms", Int(1, MAX), "86400000", Live;

        /// The threads that serve connections and partitions. 0 picks a number from the cores that the broker has.
        num_network_threads: usize = "num.network.threads", Int(0, 1024), "0", Restart;
        /// The largest request. A connection that announces a larger one is closed.
        socket_request_max_bytes: u64 = "socket.request.max.bytes", Int(1024, MAX), "104857600", Live;
        /// The memory that all requests share. While it is used up, the broker reads no new ones.
        queued_max_request_bytes: u64 = "queued.max.request.bytes", Long(1_048_576), "134217728", Restart;
        /// The most records, in bytes, in one fetch response. A larger first batch still goes whole.
        fetch_max_bytes: u64 = "fetch.max.bytes", Int(1024, MAX), "57671680", Live;
        /// The fetch sessions that a broker keeps.
        fetch_session_slots: usize = "max.incremental.fetch.session.cache.slots", Int(0, MAX), "1000", Live;
        /// The most client connections to one broker.
        max_connections: usize = "max.connections", Int(1, MAX), "20000", PerBroker;
        /// A client connection that is idle for this long is closed.
        connections_max_idle: Duration = "connections.max.idle.ms", Long(1), "600000", Live;
        /// When a leader has fallen silent, the other brokers close their clients' connections, which makes those clients
        /// ask for the new leader.
        failover_closes_connections: bool = "failover.close.connections.enable", Boolean, "true", Live;
        /// The most partitions in the cluster.
        max_partitions: usize = "max.partitions", Int(1, MAX), "200000", Live;
        /// The most consumer groups that one broker coordinates.
        max_groups: usize = "max.groups", Int(1, MAX), "100000", Live;
        /// The most memory for the members and offsets of the groups that one broker coordinates.
        max_group_state_bytes: u64 = "max.group.state.bytes", Long(1), "536870912", Live;
        /// The most transactional IDs that one broker coordinates. Idle ones are evicted to make room.
        max_transactional_ids: usize = "max.transactional.ids", Int(1, MAX), "100000", Live;
        /// The most producer IDs that one partition remembers.
        max_producers_per_partition: usize = "max.producers.per.partition", Int(1, MAX), "100000", Live;
        /// A broker refuses new producers once its replicas remember this many IDs. Each counts once for each partition.
        max_producers_per_broker: usize = "max.producers.per.broker", Int(1, MAX), "4000000", Live;
        /// Adds series for each partition to `/metrics`.
        per_partition_metrics: bool = "metrics.per.partition.enable", Boolean, "false", PerBroker;
    }
}

impl BrokerConfig {
    pub fn resolve(metadata: &Metadata, broker: BrokerId) -> Self {
        let mut config = Self::for_cluster(metadata);
        if let Some(broker) = metadata.brokers.get(&broker) {
            config.overlay(&broker.dynamic_config);
        }
        config
    }

    /// Lowers the limits on memory that nobody has set, to fit a process that may use `memory` bytes.
    pub fn fit_within(&mut self, memory: u64, metadata: &Metadata) {
        for (key, limit, parts) in [
            ("queued.max.request.bytes", &mut self.queued_max_request_bytes, 8),
            ("socket.request.max.bytes", &mut self.socket_request_max_bytes, 4),
            ("max.group.state.bytes", &mut self.max_group_state_bytes, 4),
        ] {
            if !metadata.cluster.config.contains_key(key) && !metadata.cluster.dynamic_config.contains_key(key) {
                *limit = (*limit).min((memory / parts).max(2 << 20));
            }
        }
    }

    /// Without what clients have set for single brokers.
    pub fn for_cluster(metadata: &Metadata) -> Self {
        let mut config = Self::from_configs(&metadata.cluster.config);
        config.overlay(&metadata.cluster.dynamic_config);
        config
    }

    /// The defaults, overlaid with `configs`.
    pub fn from_configs(configs: &Configs) -> Self {
        let mut config = Self::default();
        config.overlay(configs);
        config
    }

    /// The meaning of one of the replication factor settings in a cluster of this many brokers.
    pub fn replication_factor(setting: Option<i16>, brokers: usize) -> i16 {
        setting.unwrap_or(i16::try_from(brokers).unwrap_or(i16::MAX).clamp(1, USUAL_REPLICATION_FACTOR))
    }

    fn overlay(&mut self, configs: &Configs) {
        configs.iter().for_each(|(key, text)| self.set(key, text));
    }
}
