//! The object store, and restoring a cluster from one. All of it needs format 2.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::config::TopicConfig;
use crate::dynamic::Dynamic;
use crate::metadata::{Configs, Metadata, TRANSACTIONS_TOPIC, Topic};
use crate::mirror::Secret;
use crate::users::User;
use crate::{LeaderEpoch, Offset, PartitionId, TopicId};

/// Where a cluster keeps its objects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObjectStore {
    pub url: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// Such as `AWS_ACCESS_KEY_ID`. They override a broker's environment.
    pub variables: BTreeMap<String, Secret>,
}

/// Takes `s3://`, `gs://`, `az://` and `file://`.
pub fn parse_url(text: &str) -> Result<Url, String> {
    let wrong = |cause: &str| format!("the object store's URL {text:.200?} {cause}");
    let url = Url::parse(text.trim()).map_err(|_| wrong("must look like s3://bucket/prefix or file:///folder"))?;
    match (url.scheme(), url.host_str()) {
        // It is not shown, since it may hold a password.
        _ if !url.username().is_empty() || url.password().is_some() || url.query().or(url.fragment()).is_some() => {
            Err("the object store's URL may have only a bucket and a prefix; credentials come from variables".into())
        }
        ("s3" | "gs" | "az", Some(_)) | ("file", None) => Ok(url),
        ("file", _) => Err(wrong("needs an absolute path, after three slashes")),
        ("s3" | "gs" | "az", _) => Err(wrong("names no bucket")),
        _ => Err(wrong("must begin with s3://, gs://, az:// or file://")),
    }
}

/// Whether one of two prefixes lies within the other.
pub fn overlap(one: &Url, other: &Url) -> bool {
    fn folders(url: &Url) -> impl Iterator<Item = &str> {
        url.path().split('/').filter(|folder| !folder.is_empty())
    }
    (one.scheme(), one.host_str()) == (other.scheme(), other.host_str())
        && folders(one).zip(folders(other)).all(|(one, other)| one == other)
}

impl ObjectStore {
    /// `restore` is the URL that the cluster is to start from.
    pub fn check(&self, restore: Option<&str>) -> Result<(), String> {
        let url = parse_url(&self.url)?;
        let is_http = |text: &&String| Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        if let Some(endpoint) = self.endpoint.as_ref().filter(|endpoint| !is_http(endpoint)) {
            return Err(format!("the object store's endpoint {endpoint:.200?} must begin with https:// or http://"));
        }
        if restore.map(parse_url).transpose()?.is_some_and(|source| overlap(&url, &source)) {
            return Err("a restored cluster needs a prefix of its own, beside the one that it starts from".into());
        }
        Ok(())
    }

    pub fn hide_secrets(&mut self) {
        self.variables.values_mut().for_each(|value| *value = Secret::default());
    }
}

/// A cluster's start from what another one left in an object store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restore {
    pub url: String,
    pub stage: RestoreStage,
}

/// How far a restore is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RestoreStage {
    /// The cluster has no topics yet, and creates none.
    Loading,
    /// It serves, and still needs objects of the old prefix.
    Copying,
    Done,
}

/// Where a restore cut a topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Restored {
    /// The first leader epoch of this cluster.
    pub epoch: LeaderEpoch,
    /// By partition.
    pub ends: Vec<Offset>,
    /// Lower ones were issued by the old cluster.
    pub first_producer_id: i64,
}

impl Restored {
    pub fn end(&self, index: i32) -> Offset {
        usize::try_from(index).ok().and_then(|index| self.ends.get(index)).copied().unwrap_or_default()
    }
}

/// What a bucket holds of the controller's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Backup {
    pub topics: Vec<TopicBackup>,
    pub users: BTreeMap<String, Arc<User>>,
    pub dynamic: Dynamic,
    /// The cluster's defaults for topics.
    pub config: Configs,
    /// Rounded down, so that the backup seldom changes.
    pub next_producer_id: i64,
}

/// One topic of a [`Backup`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicBackup {
    pub id: TopicId,
    pub name: String,
    pub config: Configs,
    pub partitions: usize,
    pub replication_factor: usize,
    /// The highest of its partitions', rounded down likewise.
    pub leader_epoch: LeaderEpoch,
    pub has_records: bool,
    /// Empty in the bucket. A restore takes them from the catalog.
    pub ends: Vec<Offset>,
}

/// One broker's part in `paceline backup`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BackupStatus {
    pub problem: Option<String>,
    /// It has read the bucket's catalog, without which it lists no partitions.
    pub has_catalog: bool,
    /// The bucket has the topics, configs and users as this broker knows them.
    pub has_metadata: bool,
    /// Those that it leads.
    pub partitions: Vec<PartitionBackup>,
}

/// How much of a partition is in the bucket.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionBackup {
    pub partition: PartitionId,
    pub log_start: Offset,
    /// Below `log_start` until the bucket has followed a deletion.
    pub uploaded_from: Offset,
    pub uploaded_to: Offset,
    /// None while its leader is new, or is taking records from the bucket.
    pub high_watermark: Option<Offset>,
    pub bytes: u64,
    pub local_bytes: u64,
    pub behind_bytes: u64,
}

impl Metadata {
    /// Whether `topic` is copied to an object store. A restore keeps no transactional IDs, so their topic is not.
    pub fn uploads(&self, topic: &Topic, config: &TopicConfig) -> bool {
        self.declared.object_store.is_some() && config.remote_storage && &*topic.name != TRANSACTIONS_TOPIC
    }

    pub fn restore_stage(&self) -> Option<RestoreStage> {
        self.declared.restore.as_ref().map(|restore| restore.stage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistyped_urls_name_their_fault_and_never_a_password() {
        for (url, cause) in [
            ("bucket/prefix", "must look like"),
            ("https://bucket/prefix", "must begin with"),
            ("file://data/bucket", "absolute path"),
            ("s3:///prefix", "no bucket"),
            ("s3://key:hunter2@bucket", "only a bucket"),
        ] {
            let error = parse_url(url).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
        assert_eq!(parse_url(" S3://bucket/prefix\n"), parse_url("s3://bucket/prefix"));
    }

    #[test]
    fn restore_may_not_write_within_or_around_its_source() {
        let store = ObjectStore { url: "s3://bucket/a/b".into(), ..ObjectStore::default() };
        for source in ["s3://bucket/a/b/", "s3://bucket", "s3://bucket/a/b/c"] {
            assert!(store.check(Some(source)).is_err(), "{source}");
        }
        for source in ["s3://bucket/a/bc", "s3://other/a/b"] {
            assert_eq!(store.check(Some(source)), Ok(()));
        }
    }
}
