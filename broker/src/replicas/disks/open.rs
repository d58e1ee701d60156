//! Opening a volume and recovering its logs, at start-up or after a repair.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use paceline_journal::{Journal, JournalError};
use paceline_log::{Log, LogConfig, LogError, ReplicaFolder, Volume};
use paceline_protocol::encoding::EncodingError;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::quorum::VoterState;
use paceline_protocol::report::Recovery;
use paceline_protocol::{PartitionId, VolumeSlot};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{Disk, Disks};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// A volume that is ready for use, and what it holds.
pub struct Opened {
    pub disk: Arc<Disk>,
    pub metadata: Option<Metadata>,
    pub voter: Option<VoterState>,
    pub logs: Vec<Log>,
    pub set_aside: Vec<ReplicaFolder>,
    /// Those that hold less than had been synced.
    pub lost: Vec<PartitionId>,
}

/// How far the opening of all volumes has come.
#[derive(Default)]
pub struct RecoveryProgress {
    logs_done: AtomicU32,
    logs_total: AtomicU32,
    steps: AtomicU64,
}

impl RecoveryProgress {
    pub fn recovery(&self) -> Recovery {
        Recovery { logs_done: self.logs_done.load(Relaxed), logs_total: self.logs_total.load(Relaxed) }
    }

    /// Rises with every log that is opened and every batch that is read.
    pub fn steps(&self) -> u64 {
        self.steps.load(Relaxed)
    }
}

/// Why a volume cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Journal(#[from] JournalError),
}

impl OpenError {
    /// Whether the disk is at fault, rather than whoever set the broker up.
    pub fn is_failure(&self) -> bool {
        match self {
            Self::Log(LogError::Format { cause, .. }) => !matches!(cause, EncodingError::NewerFormat { .. }),
            Self::Log(LogError::Io { .. } | LogError::Full(_)) | Self::Journal(JournalError::Io { .. }) => true,
            _ => false,
        }
    }
}

impl Disks {
    /// It blocks. The volume is not in use until it is installed.
    pub async fn open(&self, slot: VolumeSlot) -> Result<Opened, OpenError> {
        let (path, storage) = (&self.slots[usize::from(slot.0)].0, self.platform.storage());
        if let Some(delay) = self.platform.disk_delay(path) {
            delay.await;
        }
        let mounted = storage.is_mount_point(path);
        if !mounted && self.mounts.lock().contains(&slot) {
            // It is away for repair. Formatting the bare folder would put its replicas on the wrong disk, empty.
            return Err(LogError::Io { action: "find", path: path.clone(), cause: "it is not mounted".into() }.into());
        }
        let volume = Volume::open(path, self.broker, self.files.clone())?;
        self.mounts.lock().extend(mounted.then_some(slot));
        volume.probe(true).or_else(|error| if matches!(error, LogError::Full(_)) { Ok(()) } else { Err(error) })?;
        let (journal, metadata) = match Journal::open_on(storage.clone(), path) {
            Err(error @ JournalError::Damaged { .. }) => {
                tracing::warn!(%error, "ignoring this copy of the metadata; the controller will send another");
                (Journal::overwriting_on(storage, path), None)
            }
            opened => opened?,
        };
        let (mut logs, mut lost) = (Vec::new(), Vec::new());
        let mut progress = Progress::new(&volume, &self.recovery)?;
        for folder in progress.folders.clone() {
            if folder.id.is_none() {
                let moved = volume.set_aside(&folder)?;
                tracing::warn!(folder = %moved.path.display(), "set aside a folder that names no partition");
                continue;
            }
            let (log, recovery) = volume.open_log(&folder, LogConfig::default(), &mut |bytes| progress.read(bytes))?;
            progress.finish_log();
            if recovery.cut_bytes > 0 || recovery.lost {
                let (replica, end, cut_bytes) = (folder.path.display(), log.end(), recovery.cut_bytes);
                tracing::warn!(%replica, %end, cut_bytes, lost_synced_records = recovery.lost, "a log has lost its tail");
            }
            lost.extend(recovery.lost.then(|| log.id()));
            logs.push(log);
        }
        progress.report("opened a volume");
        let (set_aside, voter) = (volume.set_aside_replicas()?, volume.voter_state()?);
        let (journal, online) = (Mutex::new(journal), AtomicBool::new(true));
        let (platform, failures) = (self.platform.clone(), self.failures.clone());
        Ok(Opened {
            disk: Arc::new(Disk { slot, volume, journal, online, slow_until: AtomicU64::new(0), platform, failures }),
            metadata,
            voter,
            logs,
            set_aside,
            lost,
        })
    }
}

struct Progress<'a> {
    volume: &'a Volume,
    recovery: &'a RecoveryProgress,
    folders: Vec<ReplicaFolder>,
    recovered: usize,
    read_bytes: u64,
    reported_at: Instant,
}

impl<'a> Progress<'a> {
    fn new(volume: &'a Volume, recovery: &'a RecoveryProgress) -> Result<Self, LogError> {
        let folders = volume.replicas()?;
        recovery.logs_total.fetch_add(folders.len() as u32, Relaxed);
        Ok(Progress { volume, recovery, folders, recovered: 0, read_bytes: 0, reported_at: Instant::now() })
    }

    fn finish_log(&mut self) {
        self.recovered += 1;
        self.recovery.logs_done.fetch_add(1, Relaxed);
        self.read(0);
    }

    fn read(&mut self, bytes: u64) {
        self.recovery.steps.fetch_add(1, Relaxed);
        self.read_bytes += bytes;
        if self.reported_at.elapsed() >= PROGRESS_INTERVAL {
            self.report("recovering logs");
        }
    }

    fn report(&mut self, message: &str) {
        self.reported_at = Instant::now();
        let (volume, replicas) = (self.volume.path().display(), self.folders.len());
        tracing::info!(%volume, recovered = self.recovered, replicas, read_bytes = self.read_bytes, "{message}");
    }
}
