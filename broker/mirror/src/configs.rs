//! Which of the source's topic configs follow, and whose retention counts.

use paceline_protocol::config::{self, Level, TopicConfig};
use paceline_protocol::metadata::{Cluster, Configs};
use paceline_protocol::mirror::Link;
use paceline_wire::DescribeConfigsResourceResult;

const SET_ON_THE_TOPIC: i8 = 1;
const NEVER: [&str; 6] = [
    "min.insync.replicas",
    "remote.storage.enable",
    "local.retention.ms",
    "local.retention.bytes",
    "leader.replication.throttled.replicas",
    "follower.replication.throttled.replicas",
];
/// The defaults of the source's brokers must not make this cluster less durable.
const ONLY_IF_SET: [&str; 3] = ["unclean.leader.election.enable", "flush.messages", "flush.ms"];
/// They delete data, so a change of this cluster's defaults must not reach them.
const ALWAYS: [&str; 3] = ["cleanup.policy", "retention.ms", "retention.bytes"];

/// The keys that make a topic here behave as the source's, also where that has them from its brokers.
pub fn followed_config(cluster: &Cluster, described: &[DescribeConfigsResourceResult]) -> Configs {
    let default = TopicConfig::from_configs(cluster, &Configs::new());
    let followed = described.iter().filter_map(|entry| {
        let name = config::key(Level::Topic, &entry.name)?.name;
        let one = Configs::from([(name.to_owned(), entry.value.as_ref()?.to_string())]);
        let is_needed = entry.config_source == SET_ON_THE_TOPIC
            || ALWAYS.contains(&name)
            || (!ONLY_IF_SET.contains(&name) && TopicConfig::from_configs(cluster, &one) != default);
        (is_needed && !NEVER.contains(&name) && config::validate(Level::Topic, &one).is_ok()).then_some(one)
    });
    followed.flatten().collect()
}

/// What moves the start of a mirrored log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetentionRule {
    /// The source's start does, unless a `Topic` declares that more is kept here.
    pub follows_start: bool,
    /// This cluster's own retention does, if a `Topic` declares another than the source has.
    pub expires: bool,
}

impl RetentionRule {
    pub fn new(cluster: &Cluster, link: &Link, own: &TopicConfig) -> Self {
        let kept = |config: &TopicConfig| {
            let limit = |limit: Option<u128>| limit.filter(|_| config.cleanup_policy.delete).unwrap_or(u128::MAX);
            (limit(config.retention.map(|time| time.as_millis())), limit(config.retention_bytes.map(u128::from)))
        };
        let (ours, theirs) = (kept(own), kept(&TopicConfig::from_configs(cluster, &link.source.config)));
        RetentionRule { follows_start: ours.0 <= theirs.0 && ours.1 <= theirs.1, expires: ours != theirs }
    }
}
