//! What a bucket holds, as the sum of its entries.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use paceline_protocol::metadata::{Metadata, Version};
use paceline_protocol::{PartitionId, TopicId, lineage};
use serde::{Deserialize, Serialize};

use crate::{Edit, Manifest, ObjectId};

const RANGES_PER_ENTRY: usize = 2000;
const ENTRIES_PER_SNAPSHOT: (usize, usize) = (32, 1024);

/// A clone shares the manifests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    /// The number and the ID of its last entry.
    pub sequence: u64,
    pub last_entry: u64,
    /// The newest metadata that a writer has had.
    pub version: Version,
    /// How many sweeps have begun.
    pub sweeps: u32,
    pub manifests: BTreeMap<PartitionId, Arc<Manifest>>,
    pub backup: Option<StoredBackup>,
    /// The URL of the prefix that it began as a copy of.
    pub source: Option<String>,
}

/// The object that holds a [`paceline_protocol::remote::Backup`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredBackup {
    pub object: ObjectId,
    /// Of the metadata that it was made from.
    pub version: Version,
    /// The checksum of its envelope, to tell whether another would differ.
    pub checksum: u32,
}

/// One conditional write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub id: u64,
    /// The ID of the entry before.
    pub parent: u64,
    /// Of its writer's metadata.
    pub version: Version,
    pub changes: Vec<Change>,
}

/// One part of an [`Entry`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Edit(Edit),
    /// The topic has been deleted.
    Forget(TopicId),
    Backup(StoredBackup),
    /// With the new value of [`Catalog::sweeps`].
    BeginSweep(u32),
    /// Takes over another prefix's catalog. Its objects keep their names, and are copied later.
    Import(String, Arc<Catalog>),
}

impl Catalog {
    /// Fails for a cluster that has gone back to a snapshot. That uses leader epochs a second time, so it could not tell
    /// its own records from the bucket's. After a rebuild it does not.
    pub fn check_history(&self, metadata: &Metadata) -> Result<(), String> {
        let is_own = lineage::same_term(metadata.version, self.version)
            || lineage::includes(metadata, self.version)
            || self.version.sequence.saturating_add(lineage::SEQUENCE_JUMP / 2) < metadata.version.sequence;
        let cause = "the prefix is ahead of this cluster, as after a return to a snapshot of its volumes; \
                     restore a new cluster from the prefix, or give this one another";
        if is_own { Ok(()) } else { Err(cause.to_owned()) }
    }

    /// Whether an entry may still be the first to name this object. One that may not is safe to delete unless it is named
    /// already, however late the writes of its uploader land.
    pub fn may_gain(&self, object: ObjectId) -> bool {
        object.sweep.saturating_add(1) >= self.sweeps
    }

    /// Whether the change may be part of the next entry.
    pub fn admits(&self, change: &Change) -> bool {
        match change {
            Change::Edit(edit) => {
                self.manifests.get(&edit.partition).map_or(edit.revision == 0, |manifest| manifest.admits(edit))
                    && edit.ranges.iter().all(|range| self.may_gain(range.object))
            }
            Change::Forget(topic) => self.partitions_of(*topic).next().is_some(),
            Change::Backup(new) => self.may_gain(new.object) && self.backup.is_none_or(|old| old.version < new.version),
            Change::BeginSweep(count) => self.sweeps.checked_add(1) == Some(*count),
            Change::Import(..) => self.source.is_none() && self.manifests.is_empty(),
        }
    }

    /// False, with nothing changed, if the entry does not follow the last.
    #[must_use]
    pub fn apply(&mut self, entry: &Entry) -> bool {
        if entry.parent != self.last_entry {
            return false;
        }
        (self.sequence, self.last_entry) = (self.sequence + 1, entry.id);
        self.version = self.version.max(entry.version);
        for change in &entry.changes {
            match change {
                Change::Edit(edit) => {
                    Arc::make_mut(self.manifests.entry(edit.partition).or_default()).apply(edit, self.sequence)
                }
                Change::Forget(topic) => {
                    for id in Vec::from_iter(self.partitions_of(*topic).map(|(id, _)| *id)) {
                        self.manifests.remove(&id);
                    }
                }
                Change::Backup(backup) => self.backup = Some(*backup),
                Change::BeginSweep(count) => self.sweeps = *count,
                Change::Import(url, source) => self.import(url, source),
            }
        }
        true
    }

    fn import(&mut self, url: &str, source: &Catalog) {
        (self.source, self.manifests) = (Some(url.to_owned()), source.manifests.clone());
        self.sweeps = self.sweeps.max(source.sweeps);
        self.backup = source.backup.map(|backup| StoredBackup { version: Version::default(), ..backup });
        for manifest in self.manifests.values_mut().map(Arc::make_mut) {
            manifest.revision = self.sequence;
            manifest.abort_open();
        }
    }

    pub fn partitions_of(&self, topic: TopicId) -> impl Iterator<Item = (&PartitionId, &Arc<Manifest>)> {
        self.manifests.range(PartitionId { topic, index: 0 }..=PartitionId { topic, index: i32::MAX })
    }

    /// Every object that it names.
    pub fn objects(&self) -> BTreeSet<ObjectId> {
        let ranges = self.manifests.values().flat_map(|manifest| &manifest.ranges);
        ranges.map(|range| range.object).chain(self.backup.map(|backup| backup.object)).collect()
    }

    /// Whether the writer of its last entry is to store it whole. A large one is stored less often.
    pub fn is_snapshot_due(&self) -> bool {
        let ranges: usize = self.manifests.values().map(|manifest| manifest.ranges.len()).sum();
        let entries = (ranges / RANGES_PER_ENTRY).clamp(ENTRIES_PER_SNAPSHOT.0, ENTRIES_PER_SNAPSHOT.1);
        self.sequence.is_multiple_of(entries.next_power_of_two() as u64)
    }
}
