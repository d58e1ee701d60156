//! A log's state at a point up to which everything is on the disk.
//!
//! There are two checkpoint files. The *anchor* is the one that was last synced, and writes go to the other, in
//! place. So a torn write costs nothing, and only the first needs a rename or a free block.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use paceline_protocol::encoding::kinds::{CHECKPOINT, SYNCED};
use paceline_protocol::epochs::EpochTable;
use paceline_protocol::{LeaderEpoch, Offset, TopicId};
use serde::{Deserialize, Serialize};

use crate::error::{During, Result};
use crate::folder::{DRAFT, Folder};
use crate::forgotten::Forgotten;
use crate::producers::Producers;
use crate::segment::{Damage, Summary};
use crate::storage::{Storage, StorageExt, Stored};

const SYNCED_FILE: &str = "synced";

/// The producers as they were when the log ended at `offset`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub offset: Offset,
    pub producers: Producers,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub topic: TopicId,
    pub start: Offset,
    pub high_watermark: Offset,
    /// May run ahead of the segments.
    pub epochs: EpochTable,
    pub segments: Vec<Summary>,
    /// At the end of the last segment.
    pub latest: Arc<Snapshot>,
    /// An earlier snapshot that was below the high watermark, for a truncation to replay from. None if `latest` is.
    pub committed: Option<Arc<Snapshot>>,
    pub damage: Vec<Damage>,
    pub cleaned_to: Offset,
    pub rewritten_to: Offset,
    /// None if release 0.1.0 wrote this.
    #[serde(default)]
    pub purged_to: Option<Offset>,
    /// Recovery found less than had been synced, and the replica has had no role since.
    pub lost: bool,
    /// The log is beginning again at `start`, and whatever segments are found are to be deleted.
    pub restarting: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote_start: Option<Offset>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_lost_start: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote_checked: Option<LeaderEpoch>,
}

impl Checkpoint {
    pub fn committed(&self) -> &Arc<Snapshot> {
        self.committed.as_ref().unwrap_or(&self.latest)
    }

    /// Takes out the segments below `first`, which were deleted after it was saved.
    pub fn drop_below(&mut self, first: Offset) {
        self.segments.retain(|segment| segment.base >= first);
        self.damage.retain(|damage| damage.to > first);
        self.start = self.start.max(first);
        if self.latest.offset < first {
            // Producers and epochs have changed in records that nobody can read any more.
            self.epochs.skip(self.latest.offset, first);
            let producers = Producers { forgotten: Forgotten::any(), ..Producers::default() };
            (self.latest, self.committed) = (Arc::new(Snapshot { offset: first, producers }), None);
        }
    }

    /// Segments that end at or below this are not needed to recover or to truncate, so they may be rewritten.
    pub fn settled(&self) -> Offset {
        self.segments.last().map_or(Offset(0), |last| last.base.min(self.committed().offset))
    }
}

#[derive(Serialize, Deserialize)]
struct Slot<C> {
    sequence: u64,
    /// Its writer went on to sync it.
    durable: bool,
    checkpoint: C,
}

/// How far a sync went. It is written after the sync and seldom synced itself, so it may only be too low.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Synced {
    pub segment: Offset,
    pub position: u64,
    pub offset: Offset,
}

/// What the folder's checkpoint files hold.
#[derive(Debug, Default)]
pub(crate) struct Saved {
    pub checkpoint: Checkpoint,
    pub synced: Option<Synced>,
    /// The log's change counter when `checkpoint` was taken, and when its epochs were. Jobs can overtake each other.
    pub changes: u64,
    pub epoch_changes: u64,
    pub sequence: u64,
    anchor: Option<usize>,
    /// Which files are known to be durably listed in the folder.
    listed: [bool; 2],
}

fn slot_path(folder: &Path, slot: usize) -> PathBuf {
    folder.join(["checkpoint.0", "checkpoint.1"][slot])
}

impl Saved {
    /// Also returns whether a checkpoint had been synced, but none can be read.
    pub fn load(storage: &dyn Storage, folder: &Path) -> Result<(Saved, bool)> {
        let read = |slot| storage.read_sealed::<Slot<Checkpoint>>(&slot_path(folder, slot), CHECKPOINT);
        let slots = [read(0)?, read(1)?];
        // A crash between creating the file and its first write leaves it empty.
        let ever_durable = match slots[1] {
            Stored::Missing => false,
            Stored::Damaged(_) => storage.size(&slot_path(folder, 1)).is_ok_and(|size| size > 0),
            Stored::Sound(_) => true,
        };
        let slots = slots.map(Stored::sound);
        let listed = slots.each_ref().map(|slot| slot.as_ref().is_some_and(|slot| slot.durable));
        let synced = storage.read_sealed(&folder.join(SYNCED_FILE), SYNCED)?.sound();
        let newest = slots.into_iter().enumerate().filter_map(|(index, slot)| Some((index, slot?)));
        let Some((index, slot)) = newest.max_by_key(|(_, slot)| slot.sequence) else {
            return Ok((Saved { synced, ..Saved::default() }, ever_durable));
        };
        let anchor = if slot.durable { Some(index) } else { Some(1 - index).filter(|&other| listed[other]) };
        let unreadable = ever_durable && !listed[1] && slot.checkpoint.segments.is_empty();
        let (checkpoint, sequence) = (slot.checkpoint, slot.sequence);
        Ok((Saved { checkpoint, synced, sequence, anchor, listed, ..Saved::default() }, unreadable))
    }

    /// The second file comes into being with the first synced write, which is how `load` knows that there was one.
    fn target(&self, durable: bool) -> usize {
        self.anchor.map_or(usize::from(durable), |anchor| 1 - anchor)
    }

    /// A first write that was torn in place would pass for a checkpoint that had been synced and is lost.
    fn needs_draft(&self) -> bool {
        self.anchor.is_none()
    }

    fn write(&mut self, folder: &Folder, durable: bool, sync: bool) -> Result<()> {
        self.sequence += 1;
        let slot = Slot { sequence: self.sequence, durable, checkpoint: &self.checkpoint };
        let mut path = slot_path(&folder.path, self.target(durable));
        if durable && self.needs_draft() {
            path.set_extension(DRAFT);
        }
        folder.storage().write_sealed(&path, CHECKPOINT, folder.disk.format(), &slot, sync)
    }

    /// Moves a first checkpoint into place once it has been synced, and returns whether there was one.
    pub fn place_first(&self, folder: &Folder) -> Result<bool> {
        if !self.needs_draft() {
            return Ok(false);
        }
        let path = slot_path(&folder.path, self.target(true));
        let draft = path.with_extension(DRAFT);
        folder.storage().rename(&draft, &path).during("move", &draft).map(|()| true)
    }

    /// Syncs the file that was loaded as the anchor, since its writer may not have got that far.
    pub fn sync_anchor(&self, folder: &Folder) -> Result<()> {
        self.anchor.map_or(Ok(()), |slot| folder.disk.sync(&slot_path(&folder.path, slot)))
    }

    pub fn save(&mut self, folder: &Folder, sync: bool) -> Result<()> {
        self.write(folder, sync, sync)?;
        if sync {
            self.place_first(folder)?;
            if !self.listed[self.target(true)] {
                folder.sync()?;
            }
            self.note_durable();
        }
        Ok(())
    }

    /// Saves to both files, for when the older checkpoint has become untrue.
    pub fn save_both(&mut self, folder: &Folder) -> Result<()> {
        self.save(folder, true)?;
        self.save(folder, true)
    }

    /// The caller syncs the filesystem, again if [`Saved::place_first`] says so, and then calls [`Saved::note_durable`].
    pub fn save_before_syncfs(&mut self, folder: &Folder) -> Result<()> {
        self.write(folder, true, false)
    }

    pub fn note_durable(&mut self) {
        let slot = self.target(true);
        self.listed[slot] = true;
        self.anchor = Some(slot);
    }

    /// Lowering the position needs `sync`.
    pub fn save_synced(&mut self, folder: &Folder, synced: Synced, sync: bool) -> Result<()> {
        self.synced = Some(synced);
        folder.storage().write_sealed(&folder.path.join(SYNCED_FILE), SYNCED, folder.disk.format(), &synced, sync)
    }
}
