//! The open segment files of all logs, kept within a limit.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::error::{During, Result};
use crate::producers::BrokerProducers;
use crate::storage::{Access, File, Filesystem, Storage};

/// How many recent batch boundaries all logs together may remember, beyond a few each.
const SHARED_BATCH_ENDS: usize = 512 << 10;

/// What all the logs of a process share: their storage, and the limits on open files, on memory for finding recent
/// batches, and on producers.
#[derive(Debug)]
pub struct Files {
    pub(crate) storage: Arc<dyn Storage>,
    limit: usize,
    /// Second-chance eviction, so that using an open file takes no shared lock.
    open: Mutex<VecDeque<Weak<Handle>>>,
    /// More than `limit` are open, and all are in use.
    exhausted: AtomicBool,
    pub(crate) spare_batch_ends: AtomicUsize,
    pub(crate) producers: BrokerProducers,
}

/// A file that is opened on demand.
#[derive(Debug)]
pub(crate) struct Handle {
    pub path: PathBuf,
    file: Mutex<Option<Arc<dyn File>>>,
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
        Files::on(Arc::new(Filesystem), limit)
    }

    /// As [`Files::new`], for logs that are not on the machine's filesystem.
    pub fn on(storage: Arc<dyn Storage>, limit: usize) -> Arc<Files> {
        Arc::new(Files {
            storage,
            limit: limit.max(1),
            open: Mutex::default(),
            exhausted: AtomicBool::new(false),
            spare_batch_ends: AtomicUsize::new(SHARED_BATCH_ENDS),
            producers: BrokerProducers::default(),
        })
    }

    /// How many of a process's open files may be segments. The rest are left for connections.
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

    pub(crate) fn get(&self, handle: &Arc<Handle>) -> Result<Arc<dyn File>> {
        handle.used.store(true, Relaxed);
        if let Some(file) = &*handle.file.lock() {
            return Ok(file.clone());
        }
        let file = self.storage.open(&handle.path, Access::Write).during("open", &handle.path)?;
        if handle.file.lock().replace(file.clone()).is_none() {
            // Closing can wait for the disk, so it happens after the queue is unlocked.
            drop(self.evict(Some(handle)));
        }
        Ok(file)
    }

    /// Takes out files beyond the limit. One that is in use stays and counts, since it would not be closed.
    fn evict(&self, opened: Option<&Arc<Handle>>) -> Vec<Arc<dyn File>> {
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
