//! The controller's state, as a bucket holds it and as a restore takes it.

use std::collections::BTreeSet;

use paceline_protocol::config::{self, Level, TopicConfig};
use paceline_protocol::metadata::{Metadata, TRANSACTIONS_TOPIC, Topic};
use paceline_protocol::remote::{Backup, TopicBackup};
use paceline_protocol::{LeaderEpoch, Offset};

use crate::Catalog;

/// A restore jumps much further than these.
const EPOCH_STEP: i32 = 100;
const PRODUCER_ID_STEP: i64 = 1_000_000;

/// It leaves out what `BrokerCluster`s and `Mirror`s declare, and with that every credential but users' hashes.
pub fn of(metadata: &Metadata) -> Backup {
    let describe = |topic: &Topic| {
        let epochs = topic.partitions.iter().map(|partition| partition.leader_epoch.0);
        let first = topic.partitions.first();
        let mut config = topic.settings.config.clone();
        config.retain(|key, _| !key.ends_with(".throttled.replicas"));
        TopicBackup {
            id: topic.id,
            name: topic.name.to_string(),
            config,
            partitions: topic.partitions.len(),
            replication_factor: first
                .map_or(1, |it| it.movement.as_ref().map_or(it.replicas.len(), |it| it.target.len())),
            leader_epoch: LeaderEpoch(epochs.max().unwrap_or_default() / EPOCH_STEP * EPOCH_STEP),
            has_records: metadata.uploads(topic, &TopicConfig::resolve(metadata, topic)),
            ends: Vec::new(),
        }
    };
    let mut config = metadata.cluster.config.clone();
    config.extend(metadata.cluster.dynamic_config.clone());
    config.retain(|name, _| config::key(Level::Cluster, name).is_some_and(|key| !key.synonyms.is_empty()));
    Backup {
        topics: metadata.topics().filter(|topic| &*topic.name != TRANSACTIONS_TOPIC).map(|it| describe(it)).collect(),
        users: metadata.users.clone(),
        dynamic: metadata.dynamic.clone(),
        config,
        next_producer_id: metadata.cluster.next_producer_id / PRODUCER_ID_STEP * PRODUCER_ID_STEP,
    }
}

/// The part of another cluster's catalog that a restore takes over.
pub fn restorable(mut catalog: Catalog, backup: &Backup) -> Catalog {
    let topics = BTreeSet::from_iter(backup.topics.iter().filter(|topic| topic.has_records).map(|topic| topic.id));
    catalog.manifests.retain(|id, _| topics.contains(&id.topic));
    catalog
}

/// Adds what only the catalog knows. Its manifests may be newer than the backup.
pub fn with_ends(mut backup: Backup, catalog: &Catalog) -> Backup {
    for topic in &mut backup.topics {
        for (id, manifest) in catalog.partitions_of(topic.id) {
            topic.ends.resize(usize::try_from(id.index).unwrap_or_default(), Offset(0));
            topic.ends.push(manifest.end);
            topic.leader_epoch = topic.leader_epoch.max(manifest.leader_epoch);
        }
        topic.partitions = topic.partitions.max(topic.ends.len());
    }
    backup
}
