//! What a broker stores: its volumes, the partitions on them, and the metadata that assigns those.

mod cache;
pub mod disks;
pub mod partition;
pub mod view;

use std::collections::BTreeMap;

use paceline_protocol::{Offset, PartitionId, VolumeSlot};
use parking_lot::Mutex;

pub use cache::MetadataCache;

/// What heartbeats repeat until it is dealt with.
#[derive(Default)]
pub struct Notices {
    pub swapped: Mutex<BTreeMap<PartitionId, VolumeSlot>>,
    /// With the first damaged offset.
    pub damaged: Mutex<BTreeMap<PartitionId, Offset>>,
    pub object_store: Mutex<Option<Result<(), String>>>,
}
