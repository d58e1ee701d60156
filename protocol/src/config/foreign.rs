//! Kafka's keys that have no meaning here. They are accepted, so that existing configs carry over.

use super::{Level, Type};

/// Topic keys that tools expect in every description, with Kafka's type and default.
pub(super) const TOPIC_KEYS: [(&str, Type, &str); 14] = [
    ("compression.gzip.level", Type::Int(-1, 9), "-1"),
    ("compression.lz4.level", Type::Int(1, 17), "9"),
    ("compression.zstd.level", Type::Int(-131_072, 22), "3"),
    ("errors.deadletterqueue.group.enable", Type::Boolean, "false"),
    ("file.delete.delay.ms", Type::Long(0), "60000"),
    ("index.interval.bytes", Type::Int(0, i32::MAX), "4096"),
    ("max.decompressed.message.bytes", Type::Int(1, i32::MAX), "2147483639"),
    ("preallocate", Type::Boolean, "false"),
    ("remote.copy.lag.bytes", Type::Long(-1), "-1"),
    ("remote.copy.lag.ms", Type::Long(-1), "0"),
    ("remote.log.copy.disable", Type::Boolean, "false"),
    ("remote.log.delete.on.disable", Type::Boolean, "false"),
    ("segment.index.bytes", Type::Int(4, i32::MAX), "10485760"),
    ("segment.jitter.ms", Type::Long(0), "0"),
];

/// Kafka 4 has none of these.
const FORMER_TOPIC_KEYS: [&str; 3] =
    ["message.downconversion.enable", "message.format.version", "message.timestamp.difference.max.ms"];

/// Those of share groups and Streams groups, and of work that is not done on other threads here.
const GROUP_FAMILIES: &str = "share. streams. errors.deadletterqueue. consumer.assignor.offload.";

const BROKER_KEYS: &str = "
    add.partitions.to.txn.retry.backoff.max.ms add.partitions.to.txn.retry.backoff.ms advertised.listeners
    allow.everyone.if.no.acl.found alter.config.policy.class.name alter.log.dirs.replication.quota.window.num
    alter.log.dirs.replication.quota.window.size.seconds authorizer.class.name auto.include.jmx.reporter
    background.threads broker.heartbeat.interval.ms broker.id broker.id.generation.enable broker.rack
    client.quota.callback.class compression.gzip.level compression.lz4.level compression.zstd.level config.providers
    connection.failed.authentication.delay.ms connections.max.reauth.ms control.plane.listener.name
    controlled.shutdown.enable controlled.shutdown.max.retries controlled.shutdown.retry.backoff.ms
    create.topic.policy.class.name delete.records.purgatory.purge.interval.requests early.start.listeners
    fetch.purgatory.purge.interval.requests initial.broker.registration.timeout.ms inter.broker.listener.name
    inter.broker.protocol.version leader.imbalance.check.interval.seconds leader.imbalance.per.broker.percentage
    listener.security.protocol.map listeners log.cleaner.enable log.cleaner.io.buffer.load.factor
    log.cleaner.io.buffer.size log.cleaner.io.max.bytes.per.second log.cleaner.threads log.dir
    log.dir.failure.timeout.ms log.dirs log.flush.offset.checkpoint.interval.ms log.flush.scheduler.interval.ms
    log.flush.start.offset.checkpoint.interval.ms log.index.size.max.bytes log.initial.task.delay.ms
    log.index.interval.bytes log.message.downconversion.enable log.message.format.version
    log.message.timestamp.difference.max.ms log.preallocate log.roll.jitter.hours log.roll.jitter.ms
    log.segment.delete.delay.ms max.connection.creation.rate max.connections.per.ip max.connections.per.ip.overrides
    max.request.partition.size.limit metric.reporters metrics.num.samples metrics.recording.level
    metrics.sample.window.ms node.id num.io.threads num.recovery.threads.per.data.dir
    num.replica.alter.log.dirs.threads offsets.commit.required.acks offsets.load.buffer.size
    offsets.topic.compression.codec principal.builder.class process.roles producer.id.expiration.check.interval.ms
    producer.purgatory.purge.interval.requests queued.max.requests quota.window.num quota.window.size.seconds
    replica.fetch.response.max.bytes replica.high.watermark.checkpoint.interval.ms replica.selector.class
    replica.socket.receive.buffer.bytes replica.socket.timeout.ms replication.quota.window.num
    replication.quota.window.size.seconds request.timeout.ms reserved.broker.max.id security.inter.broker.protocol
    security.providers socket.connection.setup.timeout.max.ms socket.connection.setup.timeout.ms
    socket.listen.backlog.size socket.receive.buffer.bytes socket.send.buffer.bytes super.users telemetry.max.bytes
    transaction.partition.verification.enable transaction.remove.expired.transaction.cleanup.interval.ms
    transaction.state.log.load.buffer.size transaction.state.log.min.isr transaction.two.phase.commit.enable
    unstable.api.versions.enable unstable.feature.versions.enable cordoned.log.dirs
    follower.fetch.last.tiered.offset.enable log.remote.copy.lag.bytes log.remote.copy.lag.ms
    max.decompressed.message.bytes server.max.startup.time.ms unclean.leader.election.interval.ms";

/// Whole features that Paceline lacks, or sets up by other means.
const BROKER_FAMILIES: &str = "
    controller. delegation.token. errors.deadletterqueue. group.consumer. group.coordinator. group.share. group.streams.
    kafka.metrics. listener.name. metadata. password.encoder. remote. sasl. share. ssl. zookeeper.";

pub(super) fn topic_type(name: &str) -> Option<Type> {
    TOPIC_KEYS.iter().find(|(key, ..)| *key == name).map(|(_, value_type, _)| *value_type)
}

pub(super) fn contains(level: Level, name: &str) -> bool {
    if level == Level::Topic {
        return topic_type(name).is_some() || FORMER_TOPIC_KEYS.contains(&name);
    }
    // A family admits names that nobody listed, and they end up in warnings and logs.
    let tidy = name.len() <= 200 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let is_in = |families: &str| tidy && families.split_whitespace().any(|family| name.starts_with(family));
    match level {
        Level::Group => is_in(GROUP_FAMILIES),
        _ => BROKER_KEYS.split_whitespace().any(|key| key == name) || is_in(BROKER_FAMILIES),
    }
}

pub(super) fn is_secret(name: &str) -> bool {
    [".password", ".secret", ".secret.key", ".master.key", ".jaas.config", ".keystore.key"]
        .iter()
        .any(|end| name.ends_with(end))
}
