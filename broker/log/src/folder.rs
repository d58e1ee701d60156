//! A replica's folder, as its log and the log's jobs share it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::SeqCst};

use paceline_protocol::Offset;
use parking_lot::{Mutex, MutexGuard};

use crate::checkpoint::Saved;
use crate::disk::Disk;
use crate::error::{During, LogError, Result};
use crate::storage::{Access, File, Storage, StorageExt};

pub(crate) const LOG: &str = "log";
pub(crate) const INDEX: &str = "idx";
pub(crate) const ABORTS: &str = "aborts";
/// Ends the name of a file that is being written to replace another.
pub(crate) const DRAFT: &str = "draft";
/// Marks a segment as the log's first, where no checkpoint could say so.
pub(crate) const FIRST: &str = "first";
/// As [`FIRST`], in a log that had a remote part. That is gone too, and the bucket may never have had the segments.
pub(crate) const EARLIEST: &str = "earliest";

const NO_SUSPECT: i64 = i64::MAX;

#[derive(Debug)]
pub(crate) struct Folder {
    pub path: PathBuf,
    pub disk: Arc<Disk>,
    /// Held for every change to the folder that a job could race with. It is taken after the owner's lock, if both are.
    pub saved: Mutex<Saved>,
    /// Counts truncations, restarts and the closing of the log. Changes only with `saved` held.
    pub cuts: AtomicU64,
    /// Counts the times that segments were replaced or dropped.
    pub rewrites: AtomicU64,
    /// The lowest offset at which a reader has met something wrong.
    suspect: AtomicI64,
}

impl Folder {
    pub fn new(path: PathBuf, disk: Arc<Disk>, saved: Saved) -> Arc<Folder> {
        let (cuts, rewrites, suspect) = (AtomicU64::new(0), AtomicU64::new(0), AtomicI64::new(NO_SUSPECT));
        Arc::new(Folder { path, disk, saved: Mutex::new(saved), cuts, rewrites, suspect })
    }

    pub fn storage(&self) -> &dyn Storage {
        self.disk.storage()
    }

    /// Makes its list of names durable.
    pub fn sync(&self) -> Result<()> {
        self.disk.sync(&self.path)
    }

    pub fn file(&self, base: Offset, extension: &str) -> PathBuf {
        self.path.join(format!("{:020}.{extension}", base.0))
    }

    /// Lets a job change the folder, unless the log was cut since the job was prepared.
    pub fn enter(&self, cuts: u64) -> Result<MutexGuard<'_, Saved>> {
        let saved = self.saved.lock();
        if self.cuts.load(SeqCst) == cuts { Ok(saved) } else { Err(LogError::Stale) }
    }

    /// Waits for any job that is changing the folder, and makes all jobs stale.
    pub fn cut(&self) -> MutexGuard<'_, Saved> {
        let saved = self.saved.lock();
        self.cuts.fetch_add(1, SeqCst);
        saved
    }

    pub fn suspect(&self, offset: Offset) {
        self.suspect.fetch_min(offset.0, SeqCst);
        self.disk.suspected.store(true, SeqCst);
    }

    pub fn take_suspect(&self) -> Option<Offset> {
        Some(self.suspect.swap(NO_SUSPECT, SeqCst)).filter(|&offset| offset != NO_SUSPECT).map(Offset)
    }

    /// Records durably that all segments below `first` are dropped. A full disk has no room for a new file, so that of
    /// one of them becomes the mark.
    pub fn mark_first(&self, first: Offset, extension: &str, dropped: &[Offset]) -> Result<()> {
        let mut below = dropped.iter().filter(|&&base| base < first).map(|&base| self.file(base, LOG));
        let Some(source) = below.find(|path| self.storage().exists(path)) else { return self.sync() };
        let mark = self.file(first, extension);
        self.storage().rename(&source, &mark).during("move", &source)?;
        self.sync()?;
        self.storage().open(&mark, Access::Write).and_then(|file| file.set_size(0)).during("truncate", &mark)
    }

    /// Once a durable checkpoint begins at `first`. Release 0.1 does not know the mark, and would leave it in a log
    /// that begins again at a lower offset.
    pub fn unmark_first(&self, first: Offset) -> Result<()> {
        [FIRST, EARLIEST].into_iter().try_for_each(|mark| self.storage().remove_if_present(&self.file(first, mark)))
    }

    /// Unlinks a segment. The slow part, freeing its blocks, happens when the returned file is dropped.
    pub fn remove_segment(&self, base: Offset) -> Result<Option<Arc<dyn File>>> {
        let held = self.storage().open(&self.file(base, LOG), Access::Read).ok();
        for extension in [INDEX, ABORTS, DRAFT, FIRST, EARLIEST, LOG] {
            self.storage().remove_if_present(&self.file(base, extension))?;
        }
        Ok(held)
    }
}

/// The base offset in the name of a segment's file.
pub(crate) fn base_of(path: &Path) -> Option<Offset> {
    let stem = path.file_stem()?.to_str()?;
    (stem.len() == 20 && stem.bytes().all(|byte| byte.is_ascii_digit())).then(|| stem.parse().ok().map(Offset))?
}

/// The size of each segment in `folder`, and the drafts and marks that a crash left there.
pub(crate) fn list_segments(storage: &dyn Storage, folder: &Path) -> Result<(BTreeMap<Offset, u64>, Vec<PathBuf>)> {
    let (mut segments, mut drafts) = (BTreeMap::new(), Vec::new());
    for (path, _) in storage.list(folder).during("list", folder)? {
        match (path.extension().and_then(|extension| extension.to_str()), base_of(&path)) {
            (Some(LOG), Some(base)) => drop(segments.insert(base, storage.size(&path).during("inspect", &path)?)),
            (Some(DRAFT | FIRST | EARLIEST), _) => drafts.push(path),
            _ => {}
        }
    }
    Ok((segments, drafts))
}
