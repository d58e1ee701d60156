//! The broker's volumes, each of which can fail and come back alone.

mod open;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use paceline_journal::Journal;
use paceline_log::{Files, LogError, Volume};
use paceline_protocol::control::VolumeReport;
use paceline_protocol::{BrokerId, ClusterId, VolumeSlot};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::platform::{Platform, Pool, Task, block_in_place, clock};
use open::RecoveryProgress;
pub use open::{OpenError, Opened};

/// Once any operation on a volume has taken this long, an append to it may well wait too.
const SLUGGISH: Duration = Duration::from_millis(20);

/// The kernel slows a writer with too many dirty pages by many short waits.
const SLOW_FOR: Duration = Duration::from_secs(1);

/// One volume, from when it is opened until it fails.
pub struct Disk {
    pub slot: VolumeSlot,
    pub volume: Volume,
    pub journal: tokio::sync::Mutex<Journal>,
    online: AtomicBool,
    /// A [`paceline_protocol::Moment`].
    slow_until: AtomicU64,
    platform: Arc<dyn Platform>,
    failures: Arc<Notify>,
}

impl Disk {
    pub fn is_online(&self) -> bool {
        self.online.load(Ordering::Acquire)
    }

    /// Takes it offline for good. Only a new [`Disk`], with logs recovered anew, brings the volume back.
    pub fn fail(&self, cause: &dyn std::fmt::Display) {
        if self.online.swap(false, Ordering::AcqRel) {
            tracing::error!(volume = %self.volume.path().display(), %cause, "taking a volume offline");
            self.failures.notify_one();
        }
    }

    /// Passes a result on, and takes the volume offline if that calls for it.
    pub fn check<T>(&self, result: Result<T, LogError>) -> Result<T, LogError> {
        result.inspect_err(|error| {
            if error.is_volume_failure() {
                self.fail(error);
            }
        })
    }

    /// A blocking task calls it between its steps on this volume. See [`Platform::disk_delay`].
    pub async fn delay(&self) {
        if let Some(delay) = self.platform.disk_delay(self.volume.path()) {
            let _busy = self.volume.busy();
            delay.await;
        }
    }

    /// Does work that may wait for this volume on the blocking pool.
    pub fn run_blocking<T: Send + 'static>(self: Arc<Self>, work: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        self.platform.clone().start(Pool::Blocking, async move {
            self.delay().await;
            work()
        })
    }

    /// Writes to the page cache on this thread. If the volume is slow or has just been, this thread's other tasks move
    /// to another at once, and not only after the write has begun to wait.
    pub fn write<T>(&self, write: impl FnOnce() -> Result<T, LogError>) -> Result<T, LogError> {
        let began = clock::now();
        let is_slow = began.0 < self.slow_until.load(Ordering::Relaxed) || self.volume.stalled() >= SLUGGISH;
        let written = if is_slow { block_in_place(write) } else { write() };
        let ended = clock::now();
        if ended.since(began) >= SLUGGISH {
            self.slow_until.store((ended + SLOW_FOR).0, Ordering::Relaxed);
        }
        self.check(written)
    }
}

/// All volumes, by slot.
pub struct Disks {
    broker: BrokerId,
    pub files: Arc<Files>,
    slots: Vec<(PathBuf, ArcSwapOption<Disk>)>,
    /// The slots that have been seen with a filesystem of their own.
    mounts: Mutex<BTreeSet<VolumeSlot>>,
    pub recovery: RecoveryProgress,
    platform: Arc<dyn Platform>,
    /// Wakes the applier when a volume fails.
    pub failures: Arc<Notify>,
}

impl Disks {
    /// `open_files` is the limit of the whole process.
    pub fn new(broker: BrokerId, volumes: &[PathBuf], open_files: usize, platform: Arc<dyn Platform>) -> Self {
        let slots = volumes.iter().map(|path| (path.clone(), ArcSwapOption::empty())).collect();
        Disks {
            broker,
            files: Files::on(platform.storage(), Files::share_of(open_files)),
            slots,
            mounts: Mutex::default(),
            recovery: RecoveryProgress::default(),
            platform,
            failures: Arc::default(),
        }
    }

    pub fn slots(&self) -> impl ExactSizeIterator<Item = VolumeSlot> + use<> {
        (0..self.slots.len() as u16).map(VolumeSlot)
    }

    /// The slot's disk, if it is online.
    pub fn get(&self, slot: VolumeSlot) -> Option<Arc<Disk>> {
        self.slots.get(usize::from(slot.0))?.1.load_full().filter(|disk| disk.is_online())
    }

    pub fn online(&self) -> impl Iterator<Item = Arc<Disk>> {
        self.slots().filter_map(|slot| self.get(slot))
    }

    pub fn install(&self, disk: Arc<Disk>) {
        if let Some((_, slot)) = self.slots.get(usize::from(disk.slot.0)) {
            slot.store(Some(disk));
        }
    }

    /// Lets go of those that have failed. Returns whether there were any.
    pub fn drop_failed(&self) -> bool {
        let failed = self.slots.iter().filter(|(_, slot)| slot.load().as_ref().is_some_and(|disk| !disk.is_online()));
        failed.map(|(_, slot)| slot.store(None)).count() > 0
    }

    /// Whether a volume has failed since [`Disks::drop_failed`] was last called.
    pub fn has_failed_unnoticed(&self) -> bool {
        self.slots.iter().any(|(_, slot)| slot.load().as_ref().is_some_and(|disk| !disk.is_online()))
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.online().find_map(|disk| disk.volume.cluster())
    }

    /// It does not wait for any disk.
    pub fn reports(&self) -> Vec<VolumeReport> {
        let reports = self.slots().zip(&self.slots).map(|(slot, (path, _))| {
            let offline = VolumeReport { path: path.display().to_string(), ..VolumeReport::default() };
            let Some(disk) = self.get(slot) else { return offline };
            let space = disk.volume.space();
            VolumeReport {
                id: Some(disk.volume.id()),
                stalled_ms: disk.volume.stalled().as_millis() as u64,
                full: space.full,
                total_bytes: space.total_bytes,
                free_bytes: space.free_bytes,
                ..offline
            }
        });
        reports.collect()
    }
}
