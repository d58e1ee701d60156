//! The check that a config passes before it enters metadata.

use super::{BrokerConfig, Change, GroupConfig, Key, TopicConfig, Type, foreign};
use crate::metadata::Configs;

/// Input is echoed in errors only up to this many characters.
const ECHO_CHARS: usize = 100;
const VALUE_BYTES: usize = 4096;
/// For all of one topic's or broker's config. Only lists of throttled replicas come near it.
const TOTAL_BYTES: usize = 4 << 20;

/// Where a config is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Topic,
    Group,
    /// `BrokerCluster.spec.config`, or `--set`.
    Cluster,
    /// By a client, for all brokers.
    DynamicCluster,
    /// By a client, for one broker.
    DynamicBroker,
}

/// Why a config is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("unknown config key {key:?}; the nearest known one is {nearest:?}")]
    Unknown { key: String, nearest: &'static str },
    #[error("config {key} must be {expected}, not {value:?}")]
    Invalid { key: String, value: String, expected: String },
    #[error("config {key} cannot be set here: {advice}")]
    Misplaced { key: String, advice: String },
    #[error("the config takes {0} bytes, and may take at most {TOTAL_BYTES}")]
    TooLarge(usize),
}

/// The bytes of its keys and values.
pub fn size(configs: &Configs) -> usize {
    configs.iter().map(|(key, value)| key.len() + value.len()).sum()
}

/// Checks keys and values, and returns a warning for each Kafka key that has no meaning here.
pub fn validate(level: Level, configs: &Configs) -> Result<Vec<String>, ConfigError> {
    if size(configs) > TOTAL_BYTES {
        return Err(ConfigError::TooLarge(size(configs)));
    }
    configs.iter().filter_map(|(key, value)| validate_one(level, key, value).transpose()).collect()
}

/// As [`validate`], for one entry.
pub fn validate_one(level: Level, name: &str, value: &str) -> Result<Option<String>, ConfigError> {
    let misplaced = |advice: String| Err(ConfigError::Misplaced { key: name.to_owned(), advice });
    let invalid = |value: String, expected| Err(ConfigError::Invalid { key: name.to_owned(), value, expected });
    let too_long = || invalid(echo(value), format!("at most {VALUE_BYTES} bytes long"));
    if let Some(key) = key(level, name) {
        return match (level, key.change) {
            _ if value.len() > VALUE_BYTES && key.value_type != Type::Replicas => too_long(),
            _ if !key.value_type.accepts(value) => invalid(echo(value), key.value_type.expectation()),
            (Level::DynamicCluster | Level::DynamicBroker, Change::Restart) => {
                misplaced("it needs a restart, so set it in the cluster's declared config".to_owned())
            }
            (Level::DynamicBroker, Change::Live) => misplaced("it is the same on all brokers".to_owned()),
            _ => Ok(None),
        };
    }
    if foreign::contains(level, name) {
        return if foreign::is_secret(name) {
            misplaced("configs are not secret, and listeners take their credentials from Secrets".to_owned())
        } else if value.len() > VALUE_BYTES {
            too_long()
        } else {
            Ok(Some(format!("config {name} is a Kafka key that has no meaning in Paceline, and is ignored")))
        };
    }
    match (level, key(Level::Topic, name).and_then(|key| key.synonyms.first()), inheritor(name)) {
        (Level::Topic, _, Some(key)) => misplaced(format!("on a topic it is called {}", key.name)),
        (Level::Topic, ..) if key(Level::Cluster, name).is_some() => misplaced("it belongs to the cluster".to_owned()),
        (_, Some((synonym, _)), _) if level != Level::Group => {
            misplaced(format!("the default for all topics is called {synonym}"))
        }
        _ => {
            let key = echo(name);
            let nearest = names(level).min_by_key(|known| strsim::damerau_levenshtein(known, &key)).unwrap_or_default();
            Err(ConfigError::Unknown { key, nearest })
        }
    }
}

/// Whether Kafka would take this value for a topic key that has no meaning here.
pub fn validate_ignored(name: &str, value: &str) -> Result<(), ConfigError> {
    match foreign::topic_type(name).filter(|value_type| !value_type.accepts(value)) {
        Some(wanted) => {
            Err(ConfigError::Invalid { key: name.to_owned(), value: echo(value), expected: wanted.expectation() })
        }
        None => Ok(()),
    }
}

/// The key of this name, if it has a meaning at this level. A cluster key that gives topics their default has the
/// type, default and doc of the topic's key.
pub fn key(level: Level, name: &str) -> Option<&'static Key> {
    match level {
        Level::Topic => TopicConfig::KEYS.iter().find(|key| key.name == name),
        Level::Group => GroupConfig::KEYS.iter().find(|key| key.name == name),
        _ => BrokerConfig::KEYS.iter().find(|key| key.name == name).or_else(|| inheritor(name)),
    }
}

/// The entries of a cluster's config that brokers must restart for.
pub fn restart_only(configs: &Configs) -> Configs {
    let mut kept = configs.clone();
    kept.retain(|name, _| key(Level::Cluster, name).is_some_and(|key| key.change == Change::Restart));
    kept
}

/// The topic key that takes its default from the cluster key `name`.
fn inheritor(name: &str) -> Option<&'static Key> {
    TopicConfig::KEYS.iter().find(|key| key.synonyms.iter().any(|&(synonym, _)| synonym == name))
}

fn names(level: Level) -> Box<dyn Iterator<Item = &'static str>> {
    if let Level::Topic | Level::Group = level {
        let keys = if level == Level::Topic { TopicConfig::KEYS } else { GroupConfig::KEYS };
        return Box::new(keys.iter().map(|key| key.name));
    }
    let synonyms = TopicConfig::KEYS.iter().flat_map(|key| key.synonyms).map(|&(name, _)| name);
    Box::new(BrokerConfig::KEYS.iter().map(|key| key.name).chain(synonyms))
}

fn echo(input: &str) -> String {
    input.chars().take(ECHO_CHARS).collect()
}
