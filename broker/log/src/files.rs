//! The open segment files of all logs, kept within a limit, and the small file operations that the rest share.

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use paceline_protocol::encoding::{EncodingError, Kind};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{During, LogError, Result};

/// How many recent batch boundaries all logs together may remember, beyond a few each.
const SHARED_MARKS: usize = 512 << 10;

/// What all the logs of a process share: a limit on open files, and one on memory for finding recent batches.
#[derive(Debug)]
pub struct Files {
    limit: usize,
    /// Second-chance eviction, so that using an open file takes no shared lock.
    open: Mutex<VecDeque<Weak<Handle>>>,
    /// More than `limit` are open, and all are in use.
    exhausted: AtomicBool,
    pub(crate) spare_marks: AtomicUsize,
}

/// A file that is opened on demand.
#[derive(Debug)]
pub(crate) struct Handle {
    pub path: PathBuf,
    file: Mutex<Option<Arc<File>>>,
    used: AtomicBool,
}

impl Handle {
    pub fn new(path: PathBuf) -> Arc<Handle> {
        Arc::new(Handle { path, file: Mutex::new(None), used: AtomicBool::new(false) })
    }
}

impl Files {
    /// Keeps at most `limit` segments open, unless slices and jobs hold more than that.
    pub fn new(limit: usize) -> Arc<Files> {
        Arc::new(Files {
            limit: limit.max(1),
            open: Mutex::default(),
            exhausted: AtomicBool::new(false),
            spare_marks: AtomicUsize::new(SHARED_MARKS),
        })
    }

    /// Takes half of the process's limit on open files, and leaves the rest for connections.
    pub fn within_process_limit() -> Arc<Files> {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
        Files::new(Files::share_of(limit.try_into().unwrap_or(usize::MAX)))
    }

    /// How many of a process's open files may be segments.
    pub fn share_of(limit: usize) -> usize {
        (limit / 2).min(16_384)
    }

    /// Whether slices hold all the files that may be open. A reader should then copy what it needs and let go.
    pub fn is_exhausted(&self) -> bool {
        if self.exhausted.load(Relaxed) {
            drop(self.evict(None));
        }
        self.exhausted.load(Relaxed)
    }

    pub(crate) fn get(&self, handle: &Arc<Handle>) -> Result<Arc<File>> {
        handle.used.store(true, Relaxed);
        if let Some(file) = &*handle.file.lock() {
            return Ok(file.clone());
        }
        let file = Arc::new(OpenOptions::new().read(true).write(true).open(&handle.path).during("open", &handle.path)?);
        if handle.file.lock().replace(file.clone()).is_none() {
            // Closing can wait for the disk, so it happens after the queue is unlocked.
            drop(self.evict(Some(handle)));
        }
        Ok(file)
    }

    /// Takes out files beyond the limit. One that is in use stays and counts, since it would not be closed.
    fn evict(&self, opened: Option<&Arc<Handle>>) -> Vec<Arc<File>> {
        let mut open = self.open.lock();
        open.extend(opened.map(Arc::downgrade));
        let (mut evicted, round) = (Vec::new(), open.len());
        for turn in 0..2 * round {
            if open.len() <= self.limit {
                break;
            }
            let Some(oldest) = open.pop_front().and_then(|oldest| oldest.upgrade()) else { continue };
            let recent = turn < round && oldest.used.swap(false, Relaxed);
            let mut file = oldest.file.lock();
            if recent || file.as_ref().is_some_and(|file| Arc::strong_count(file) > 1) {
                open.push_back(Arc::downgrade(&oldest));
            } else {
                evicted.extend(file.take());
            }
        }
        self.exhausted.store(open.len() > self.limit, Relaxed);
        evicted
    }
}

pub(crate) fn open_or_create(path: &Path) -> Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path).during("create", path)
}

/// Whatever its cause, a failed sync may have dropped data, so it always counts as the volume's failure.
pub(crate) fn synced(outcome: std::io::Result<()>, path: &Path) -> Result<()> {
    outcome.map_err(|cause| LogError::Io { action: "sync", path: path.to_owned(), cause: cause.to_string() })
}

/// Syncs a file, or a folder's list of names.
pub(crate) fn sync_path(path: &Path) -> Result<()> {
    synced(File::open(path).during("open", path)?.sync_all(), path)
}

pub(crate) fn remove_if_present(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.during("delete", path),
    }
}

/// Overwrites a file in place, which needs no new block on a full disk. A crash can leave it torn.
pub(crate) fn write_sealed<T: Serialize>(path: &Path, kind: Kind, value: &T, sync: bool) -> Result<()> {
    let sealed = kind.seal(value).map_err(|cause| LogError::Format { path: path.to_owned(), cause })?;
    let file = open_or_create(path)?;
    file.write_all_at(&sealed, 0).during("write", path)?;
    if file.metadata().during("inspect", path)?.len() > sealed.len() as u64 {
        file.set_len(sealed.len() as u64).during("write", path)?;
    }
    if sync { synced(file.sync_data(), path) } else { Ok(()) }
}

/// What a small file turned out to hold.
pub(crate) enum Stored<T> {
    Missing,
    Damaged(EncodingError),
    Sound(T),
}

impl<T> Stored<T> {
    pub fn sound(self) -> Option<T> {
        match self {
            Stored::Sound(value) => Some(value),
            Stored::Missing | Stored::Damaged(_) => None,
        }
    }
}

/// A newer format is an error, so that no caller takes it for damage and overwrites it.
pub(crate) fn read_sealed<T: DeserializeOwned>(path: &Path, kind: Kind) -> Result<Stored<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Stored::Missing),
        outcome => outcome.during("read", path)?,
    };
    match kind.unseal_next(&bytes) {
        Ok((value, _)) => Ok(Stored::Sound(value)),
        Err(cause @ EncodingError::NewerFormat { .. }) => Err(LogError::Format { path: path.to_owned(), cause }),
        Err(cause) => Ok(Stored::Damaged(cause)),
    }
}
