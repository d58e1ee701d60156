//! Config resolution, validation, and the manual's page that is generated from the keys.

use std::time::Duration;

use paceline_protocol::BrokerId;
use paceline_protocol::config::*;
use paceline_protocol::metadata::{Broker, Configs, Metadata, Topic, TopicSettings};

fn configs(entries: &[(&str, &str)]) -> Configs {
    entries.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn topic(entries: &[(&str, &str)]) -> Topic {
    let mut settings = TopicSettings::default();
    settings.config.extend(configs(entries));
    Topic { settings, ..Topic::default() }
}

#[test]
fn every_default_is_a_valid_value() {
    for (level, keys) in
        [(Level::Topic, TopicConfig::KEYS), (Level::Group, GroupConfig::KEYS), (Level::Cluster, BrokerConfig::KEYS)]
    {
        for key in keys.iter().filter(|key| !key.default.is_empty()) {
            assert_eq!(validate_one(level, key.name, key.default), Ok(None));
        }
    }
    let (topic, broker) = (TopicConfig::default(), BrokerConfig::default());
    assert_eq!((topic.min_insync_replicas, topic.flush_messages, topic.retention_bytes), (2, None, None));
    assert_eq!(broker.session_timeout, Duration::from_secs(3));
    assert_eq!(broker.offsets_retention, Duration::from_hours(7 * 24));
    assert_eq!(BrokerConfig::replication_factor(broker.default_replication_factor, 2), 2);
}

#[test]
fn topic_wins_over_cluster_and_coarse_units_are_scaled() {
    let mut metadata = Metadata::default();
    metadata.cluster.config = configs(&[("log.retention.hours", "2"), ("message.max.bytes", "500")]);
    let topic = topic(&[("max.message.bytes", " 900 "), ("cleanup.policy", "compact, delete")]);
    let config = TopicConfig::resolve(&metadata, &topic);
    assert_eq!((config.retention, config.max_message_bytes), (Some(Duration::from_hours(2)), 900));
    assert_eq!(config.cleanup_policy, CleanupPolicy { delete: true, compact: true });

    let described = describe_topic(&metadata, &topic);
    let find = |name| described.iter().find(|entry| entry.name == name).map(|entry| (&*entry.value, entry.source));
    assert_eq!(find("retention.ms"), Some(("7200000", Source::Cluster)));
    assert_eq!(find("max.message.bytes"), Some(("900", Source::Topic)));
    assert_eq!(find("segment.bytes"), Some(("1073741824", Source::Default)));

    metadata.cluster.config = configs(&[("log.retention.hours", "-1")]);
    assert_eq!(TopicConfig::resolve(&metadata, &topic).retention, None);
}

#[test]
fn throttle_set_for_one_broker_holds_only_there() {
    let mut metadata = Metadata::default();
    let dynamic_config = configs(&[("leader.replication.throttled.rate", "1000")]);
    assert_eq!(validate(Level::DynamicBroker, &dynamic_config), Ok(vec![]));
    metadata.brokers.insert(BrokerId(1), Broker { dynamic_config, ..Broker::default() });
    assert_eq!(BrokerConfig::resolve(&metadata, BrokerId(1)).leader_throttled_rate, Some(1000));
    assert_eq!(BrokerConfig::resolve(&metadata, BrokerId(0)).leader_throttled_rate, None);
    assert!(
        describe_broker(&metadata, Some(BrokerId(1)), None).iter().any(|entry| entry.source == Source::DynamicBroker)
    );
    assert_eq!(describe_broker(&metadata, None, None), vec![]);

    let config = TopicConfig::resolve(&metadata, &topic(&[("leader.replication.throttled.replicas", "3:1,0:2")]));
    assert!(config.leader_throttled_replicas.contains(0, BrokerId(2)));
    assert!(!config.leader_throttled_replicas.contains(0, BrokerId(1)));
}

#[test]
fn refusals_name_the_key_and_the_way_out() {
    for (level, key, value, expected) in [
        (Level::Topic, "retension.ms", "1", r#""retension.ms"; the nearest known one is "retention.ms""#),
        (Level::Topic, "retention.ms", "7d", r#"retention.ms must be a whole number from -1 up, not "7d""#),
        (Level::Topic, "cleanup.policy", "compacted", "a list of delete, compact"),
        (Level::Topic, "log.retention.ms", "1", "on a topic it is called retention.ms"),
        (Level::Cluster, "retention.ms", "1", "is called log.retention.ms"),
        (Level::Cluster, "delegation.token.master.key", "hunter2", "configs are not secret"),
        (Level::Cluster, "ssl.key.password", "hunter2", "configs are not secret"),
        (Level::DynamicCluster, "num.network.threads", "2", "needs a restart"),
        (Level::DynamicBroker, "min.insync.replicas", "1", "the same on all brokers"),
    ] {
        let message = validate_one(level, key, value).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn kafka_key_without_meaning_is_a_warning() {
    let declared = configs(&[("num.io.threads", "8"), ("num.network.threads", "2"), ("num.partitions", "3")]);
    let warnings = validate(Level::Cluster, &declared).unwrap();
    assert!(matches!(&warnings[..], [only] if only.contains("num.io.threads") && only.contains("no meaning")));
    assert_eq!(restart_only(&declared), configs(&[("num.network.threads", "2")]));
}

fn manual() -> String {
    let default = |key: &Key| match key.default {
        "" | "9223372036854775807" => "unset".to_owned(),
        text => format!("`{text}`"),
    };
    let meaning = |key: &Key| match key.value_type {
        Type::OneOf(_) | Type::Replicas => format!("{} It is {}.", key.doc(), key.value_type.expectation()),
        _ => key.doc().to_owned(),
    };
    let mut page = include_str!("config_preamble.md").to_owned();
    page += "\n## Topic keys\n\n| Key | Default | Cluster key for all topics | Meaning |\n|---|---|---|---|\n";
    for key in TopicConfig::KEYS {
        let synonyms: Vec<_> = key.synonyms.iter().map(|(name, _)| format!("`{name}`")).collect();
        page += &format!("| `{}` | {} | {} | {} |\n", key.name, default(key), synonyms.join(", "), meaning(key));
    }
    page += "\n## Group keys\n\n| Key | Default | Cluster key for all groups | Meaning |\n|---|---|---|---|\n";
    for key in GroupConfig::KEYS {
        page += &format!("| `{}` | {} | `{}` | {} |\n", key.name, default(key), key.synonyms[0].0, meaning(key));
    }
    page += "\n## Cluster keys\n\n| Key | Default | Change | Meaning |\n|---|---|---|---|\n";
    for key in BrokerConfig::KEYS {
        let change = match key.change {
            Change::Live => "live",
            Change::PerBroker => "live, per broker",
            Change::Restart => "restart",
        };
        page += &format!("| `{}` | {} | {change} | {} |\n", key.name, default(key), meaning(key));
    }
    page
}

#[test]
fn manual_lists_the_keys_as_they_are() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configs.md");
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(path, manual()).unwrap();
    }
    let fresh = std::fs::read_to_string(path).unwrap() == manual();
    assert!(fresh, "docs/configs.md is stale; run UPDATE=1 cargo test -p paceline-protocol --test config");
}
