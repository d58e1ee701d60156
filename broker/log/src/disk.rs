//! What the logs of one volume share: its free space, and a watch on operations that do not return.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU16, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use paceline_protocol::encoding::Format;

use crate::Files;
use crate::error::{During, LogError, Result};
use crate::storage::{File, Storage, StorageExt};

const WATCHED_OPERATIONS: usize = 64;
/// A small volume reserves at most this fraction of itself.
const RESERVE_DIVISOR: u64 = 8;

/// What holds for all the logs of a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Records are refused below this much free space, so that metadata, checkpoints and deletions still work.
    pub reserved_bytes: u64,
    /// The most producer IDs that a leader tracks for one partition.
    pub max_producers: usize,
    /// `max.producers.per.broker`. It counts the logs of all volumes that share their [`Files`].
    pub max_broker_producers: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Limits { reserved_bytes: 32 << 20, max_producers: 100_000, max_broker_producers: usize::MAX }
    }
}

/// A volume's size and what is left of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    pub total_bytes: u64,
    /// The reserve included.
    pub free_bytes: u64,
    /// It refuses appends.
    pub full: bool,
}

/// When an operation began, or zero. Each has a cache line to itself.
#[derive(Debug, Default)]
#[repr(align(64))]
struct Slot(AtomicU64);

/// Marks an operation on a volume as unfinished until it is dropped.
#[derive(Debug)]
#[must_use]
pub struct Busy<'a>(Option<&'a Slot>);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        if let Some(slot) = self.0 {
            slot.0.store(0, Relaxed);
        }
    }
}

#[derive(Debug)]
pub(crate) struct Disk {
    pub path: PathBuf,
    pub directory: Arc<dyn File>,
    pub files: Arc<Files>,
    /// In which its files are written.
    format: AtomicU16,
    /// A sync has failed. The kernel may have dropped the pages, and would let a second sync succeed.
    failed: AtomicBool,
    /// Some log on it has damage, or has had a read go wrong.
    pub suspected: AtomicBool,
    reserved_bytes: AtomicU64,
    max_producers: AtomicUsize,
    full: AtomicBool,
    total_bytes: AtomicU64,
    free_bytes: AtomicU64,
    /// What may be appended before the free space has to be measured again.
    allowance: AtomicI64,
    slots: [Slot; WATCHED_OPERATIONS],
}

impl Disk {
    pub fn new(path: PathBuf, directory: Arc<dyn File>, files: Arc<Files>, format: Format) -> Disk {
        Disk {
            path,
            directory,
            files,
            format: AtomicU16::new(format.0),
            failed: AtomicBool::new(false),
            suspected: AtomicBool::new(false),
            reserved_bytes: AtomicU64::new(Limits::default().reserved_bytes),
            max_producers: AtomicUsize::new(Limits::default().max_producers),
            full: AtomicBool::new(false),
            total_bytes: AtomicU64::new(0),
            free_bytes: AtomicU64::new(0),
            allowance: AtomicI64::new(0),
            slots: std::array::from_fn(|_| Slot::default()),
        }
    }

    pub fn format(&self) -> Format {
        Format(self.format.load(Relaxed))
    }

    pub fn set_format(&self, format: Format) {
        self.format.store(format.0, Relaxed);
    }

    pub fn storage(&self) -> &dyn Storage {
        &*self.files.storage
    }

    /// Makes a file or a folder's list of names durable.
    pub fn sync(&self, path: &Path) -> Result<()> {
        self.durably(|| self.storage().sync(path))
    }

    pub fn limit(&self, limits: Limits) {
        self.reserved_bytes.store(limits.reserved_bytes, Relaxed);
        self.max_producers.store(limits.max_producers, Relaxed);
        self.files.producers.set_limit(limits.max_broker_producers);
    }

    pub fn max_producers(&self) -> usize {
        self.max_producers.load(Relaxed)
    }

    fn clock_ms(&self) -> u64 {
        self.storage().monotonic_ms() + 1
    }

    pub fn busy(&self) -> Busy<'_> {
        self.busy_after(Duration::ZERO)
    }

    /// With every slot taken the operation goes unwatched, but then older ones are watched.
    pub fn busy_after(&self, grace: Duration) -> Busy<'_> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static HOME: Cell<usize> = Cell::new(THREADS.fetch_add(1, Relaxed)));
        let (home, now) = (HOME.get(), self.clock_ms() + grace.as_millis() as u64);
        let mut slots = (0..WATCHED_OPERATIONS).map(|step| &self.slots[(home + step) % WATCHED_OPERATIONS]);
        Busy(slots.find(|slot| slot.0.compare_exchange(0, now, Relaxed, Relaxed).is_ok()))
    }

    pub fn stalled(&self) -> Duration {
        let oldest = self.slots.iter().map(|slot| slot.0.load(Relaxed)).filter(|&began| began != 0).min();
        Duration::from_millis(oldest.map_or(0, |began| self.clock_ms().saturating_sub(began)))
    }

    pub fn check(&self) -> Result<()> {
        if self.failed.load(Relaxed) {
            let cause = "an earlier write or sync failed".to_owned();
            return Err(LogError::Io { action: "write to", path: self.path.clone(), cause });
        }
        Ok(())
    }

    pub fn fail(&self) {
        self.failed.store(true, Relaxed);
    }

    /// Runs `work`, which syncs. Once any such work has failed, none counts as done.
    pub fn durably<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        let outcome = work();
        if let Err(LogError::Io { action: "sync", .. }) = outcome {
            self.fail();
        }
        outcome.and_then(|value| self.check().map(|()| value))
    }

    pub fn space(&self) -> Space {
        Space {
            total_bytes: self.total_bytes.load(Relaxed),
            free_bytes: self.free_bytes.load(Relaxed),
            full: self.full.load(Relaxed),
        }
    }

    /// Measures the free space above the reserve.
    pub fn room(&self) -> Result<u64> {
        let (total, free) = self.directory.space().during("measure", &self.path)?;
        let reserve = self.reserved_bytes.load(Relaxed).min(total / RESERVE_DIVISOR);
        // Without a margin, a volume at its limit would flap between the two states.
        let floor = if self.full.load(Relaxed) { reserve + reserve / 2 } else { reserve };
        // A filesystem with no stated size, such as ramfs, reports zeros.
        let room = if total == 0 { u64::MAX } else { free.saturating_sub(floor) };
        self.total_bytes.store(total, Relaxed);
        self.free_bytes.store(free, Relaxed);
        Ok(room)
    }

    /// Measures the free space, and returns whether `wanted` bytes fit above the reserve.
    pub fn measure(&self, wanted: u64) -> Result<bool> {
        let room = self.room()?;
        let fits = room > wanted;
        self.full.store(!fits, Relaxed);
        // Only part of it, because other processes may write to the same filesystem.
        self.allowance.store(if fits { ((room - wanted) / 4) as i64 } else { 0 }, Relaxed);
        Ok(fits)
    }

    /// Accounts for an append of `bytes`, or refuses it.
    pub fn claim(&self, bytes: u64) -> Result<()> {
        self.check()?;
        if self.allowance.fetch_sub(bytes as i64, Relaxed) >= bytes as i64 || self.measure(bytes)? {
            return Ok(());
        }
        Err(LogError::Full(self.path.clone()))
    }

    pub fn note_full(&self) {
        self.full.store(true, Relaxed);
        self.allowance.store(0, Relaxed);
    }
}
