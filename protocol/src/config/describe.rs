//! Values with their sources, as DescribeConfigs reports them.

use super::topic::scaled;
use super::{BrokerConfig, Change, GroupConfig, Key, Level, TopicConfig, Type, foreign};
use crate::BrokerId;
use crate::metadata::{Configs, Metadata, Topic};

/// Where a value comes from. The numbers are those of the Kafka protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum Source {
    Topic = 1,
    DynamicBroker = 2,
    DynamicCluster = 3,
    /// The cluster's declared config, which Kafka calls static.
    Cluster = 4,
    Default = 5,
    Group = 8,
}

/// One key's value in force.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    pub name: String,
    pub value: String,
    pub source: Source,
    /// Clients cannot change it.
    pub read_only: bool,
    /// See [`Type::code`].
    pub type_code: i8,
    pub doc: &'static str,
    /// Every setting that bears on the value, the one in force first.
    pub synonyms: Vec<Synonym>,
}

/// One setting that bears on a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: String,
    pub value: String,
    pub source: Source,
}

const NO_MEANING: &str = "A Kafka key that has no meaning in Paceline.";

type Layer<'a> = (Source, &'a Configs);

/// Every topic key, and the ignored Kafka keys that the topic sets or tools expect, by name.
/// `topic` need not be in `metadata`.
pub fn describe_topic(metadata: &Metadata, topic: &Topic) -> Vec<Described> {
    let own = [(Source::Topic, &topic.settings.config)];
    let cluster = cluster_layers(metadata);
    let mut described: Vec<_> = TopicConfig::KEYS
        .iter()
        .map(|key| {
            let inherited = key.synonyms.iter().flat_map(|&(name, factor)| settings(&cluster, name, factor));
            let has_no_store = key.name == "remote.storage.enable" && metadata.declared.object_store.is_none();
            let default = if has_no_store { "false" } else { key.default };
            let mut entry = describe(key.name, key, default, settings(&own, key.name, 1).chain(inherited));
            if let (Source::Default, "min.insync.replicas", Some(first)) =
                (entry.source, key.name, topic.partitions.first())
            {
                entry.value = first.min_isr.to_string();
            }
            entry
        })
        .collect();
    described.extend(ignored(Level::Topic, &own));
    let unset = foreign::TOPIC_KEYS.iter().filter(|(name, ..)| !topic.settings.config.contains_key(*name));
    described.extend(unset.map(|&(name, value_type, default)| Described {
        read_only: false,
        ..fixed(name, value_type, default.to_owned(), Source::Default, NO_MEANING)
    }));
    described.sort_by(|a, b| a.name.cmp(&b.name));
    described
}

/// Every key of a group, which need not exist, and the ignored Kafka keys that it sets.
pub fn describe_group(metadata: &Metadata, group: &str) -> Vec<Described> {
    let own = Vec::from_iter(metadata.dynamic.group_configs.get(group).map(|own| (Source::Group, &**own)));
    let cluster = cluster_layers(metadata);
    let keys = GroupConfig::KEYS.iter().map(|key| {
        let inherited = key.synonyms.iter().flat_map(|&(name, factor)| settings(&cluster, name, factor));
        describe(key.name, key, key.default, settings(&own, key.name, 1).chain(inherited))
    });
    keys.chain(ignored(Level::Group, &own)).collect()
}

/// Every key of one broker, by name. Without a broker, only what clients have set for all, as in Kafka.
/// Only a broker itself knows its `log_dirs`.
pub fn describe_broker(metadata: &Metadata, broker: Option<BrokerId>, log_dirs: Option<String>) -> Vec<Described> {
    let own = broker.and_then(|id| metadata.brokers.get(&id)).map(|own| (Source::DynamicBroker, &own.dynamic_config));
    let layers: Vec<_> = own.into_iter().chain(cluster_layers(metadata)).collect();
    let usual_factor = BrokerConfig::replication_factor(None, metadata.brokers.len()).to_string();
    let mut described = broker.map(|id| identity(metadata, id, log_dirs)).unwrap_or_default();
    for key in BrokerConfig::KEYS {
        let default = if key.default.is_empty() { &usual_factor } else { key.default };
        described.push(describe(key.name, key, default, settings(&layers, key.name, 1)));
    }
    for key in TopicConfig::KEYS {
        let Some((&(name, _), coarser)) = key.synonyms.split_first() else { continue };
        let all = key.synonyms.iter().flat_map(|&(name, factor)| settings(&layers, name, factor));
        described.push(describe(name, key, key.default, all));
        for &(name, _) in coarser {
            let entry = describe(name, key, "", settings(&layers, name, 1));
            described.extend((entry.source != Source::Default).then_some(entry));
        }
    }
    described.extend(ignored(Level::Cluster, &layers));
    described.retain(|entry| broker.is_some() || entry.source == Source::DynamicCluster);
    described.sort_by(|a, b| a.name.cmp(&b.name));
    described.dedup_by(|a, b| a.name == b.name);
    described
}

/// What Kafka takes from a broker's properties, and Paceline from how the broker was started.
fn identity(metadata: &Metadata, id: BrokerId, log_dirs: Option<String>) -> Vec<Described> {
    let Some(broker) = metadata.brokers.get(&id) else { return Vec::new() };
    let listeners = broker.addresses.clients.iter().map(|(name, at)| format!("{}://{at}", name.to_uppercase()));
    let (number, text) = (Type::Int(0, i32::MAX), Type::OneOf(&[]));
    let entries = [
        ("broker.id", number, Some(id.to_string()), "The broker's ID."),
        ("node.id", number, Some(id.to_string()), "The broker's ID."),
        ("broker.rack", text, Some(broker.rack.clone().unwrap_or_default()), "The broker's rack, if it has one."),
        ("advertised.listeners", text, Some(Vec::from_iter(listeners).join(",")), "Where clients reach the broker."),
        ("log.dirs", text, log_dirs, "The broker's volumes."),
    ];
    let known = entries.into_iter();
    known
        .filter_map(|(name, value_type, value, doc)| Some(fixed(name, value_type, value?, Source::Cluster, doc)))
        .collect()
}

/// A value that has one source, and that clients cannot change.
fn fixed(name: &str, value_type: Type, value: String, source: Source, doc: &'static str) -> Described {
    let synonyms = vec![Synonym { name: name.to_owned(), value: value.clone(), source }];
    Described { name: name.to_owned(), value, source, read_only: true, type_code: value_type.code(), doc, synonyms }
}

fn cluster_layers(metadata: &Metadata) -> [Layer<'_>; 2] {
    [(Source::DynamicCluster, &metadata.cluster.dynamic_config), (Source::Cluster, &metadata.cluster.config)]
}

/// Each layer's setting of `name`, with the factor to the described key's unit.
fn settings(layers: &[Layer], name: &str, factor: i64) -> impl Iterator<Item = (Synonym, i64)> {
    layers.iter().filter_map(move |&(source, configs)| {
        Some((Synonym { name: name.to_owned(), value: configs.get(name)?.clone(), source }, factor))
    })
}

fn describe(name: &str, key: &Key, default: &str, set: impl Iterator<Item = (Synonym, i64)>) -> Described {
    let tidy =
        |(synonym, factor): (Synonym, i64)| (Synonym { value: key.value_type.tidy(&synonym.value), ..synonym }, factor);
    let mut set = set.map(tidy).peekable();
    let (value, source) = match set.peek() {
        Some((first, factor)) => (scaled(&first.value, *factor).into_owned(), first.source),
        None => (default.to_owned(), Source::Default),
    };
    let default_name = key.synonyms.first().map_or(name, |&(synonym, _)| synonym);
    let default = Synonym { name: default_name.to_owned(), value: default.to_owned(), source: Source::Default };
    Described {
        name: name.to_owned(),
        value,
        source,
        read_only: key.change == Change::Restart,
        type_code: key.value_type.code(),
        doc: key.doc(),
        synonyms: set.map(|(synonym, _)| synonym).chain([default]).collect(),
    }
}

/// Tools that compare what they set with what they read back would otherwise set an ignored key for ever.
fn ignored(level: Level, layers: &[Layer]) -> impl Iterator<Item = Described> {
    let entries = layers.iter().flat_map(|&(source, configs)| configs.iter().map(move |entry| (source, entry)));
    entries.filter(move |(_, (name, _))| super::key(level, name).is_none()).map(|(source, (name, value))| Described {
        read_only: false,
        ..fixed(name, foreign::topic_type(name).unwrap_or(Type::OneOf(&[])), value.clone(), source, NO_MEANING)
    })
}
