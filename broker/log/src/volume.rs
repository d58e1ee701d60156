//! One data folder of a broker, usually a disk of its own.
//!
//! | In it | Content |
//! |---|---|
//! | `volume` | The cluster, broker and volume IDs, and the format in which its files are written |
//! | `clean-stop` | The broker epoch, from a clean stop until the next start |
//! | `spare` | Blocks to give up when metadata finds no room |
//! | `TOPIC-PARTITION/` | A replica |
//! | `set-aside/` | Replicas that metadata does not know. They are never served or deleted |
//! | `moving/` | Copies on their way from another volume |
//! | `trash/` | Deleted replicas, until their files are removed |

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use paceline_protocol::encoding::kinds::{
    CLEAN_STOP, PROBE, REPLICA_IDENTITY as REPLICA, VOLUME_IDENTITY as IDENTITY, VOTER_STATE,
};
use paceline_protocol::encoding::{Format, Kind};
use paceline_protocol::quorum::VoterState;
use paceline_protocol::{BrokerEpoch, BrokerId, ClusterId, PartitionId, VolumeId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::checkpoint::Saved;
use crate::disk::Disk;
use crate::error::{During, LogError, Result};
use crate::storage::{Access, File, Storage, StorageExt, Stored};
use crate::{Busy, CheckpointJob, Done, Files, Limits, Log, LogConfig, Recovery, Space};

const IDENTITY_FILE: &str = "volume";
const CLEAN_STOP_FILE: &str = "clean-stop";
const VOTER_FILE: &str = "voter";
const PROBE_FILE: &str = "probe";
const SPARE_FILE: &str = "spare";
const SPARE_BYTES: u64 = 2 << 20;
pub(crate) const REPLICA_FILE: &str = "replica";
const SET_ASIDE: &str = "set-aside";
pub(crate) const MOVING: &str = "moving";
const TRASH: &str = "trash";

/// A sound but busy disk can take seconds to sync, and no client waits for a probe.
const SYNC_GRACE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Identity {
    cluster: Option<ClusterId>,
    broker: BrokerId,
    volume: VolumeId,
    #[serde(default)]
    format: Format,
}

#[derive(Serialize, Deserialize)]
struct ReplicaIdentity {
    name: String,
    id: PartitionId,
}

/// A replica's folder that is not open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplicaFolder {
    pub path: PathBuf,
    /// None if the folder does not say, so that it can only be set aside.
    pub id: Option<PartitionId>,
}

/// A locked data folder. Its methods wait for the disk, except those that say otherwise.
#[derive(Debug)]
pub struct Volume {
    pub(crate) disk: Arc<Disk>,
    identity: Mutex<Identity>,
    clean_epoch: Option<BrokerEpoch>,
    /// Holds the lock, apart from `disk`, which logs and jobs may keep alive for longer.
    _lock: Arc<dyn File>,
}

impl Volume {
    /// Locks the folder, formats it if it is new, and durably takes its clean-stop marker.
    pub fn open(path: &Path, broker: BrokerId, files: Arc<Files>) -> Result<Volume> {
        let storage = &*files.storage.clone();
        storage.create_folders(path)?;
        let open = || storage.open(path, Access::Read).during("open", path);
        let lock = open()?;
        if !lock.try_lock().during("lock", path)? {
            return Err(LogError::Locked(path.to_owned()));
        }
        let identity_path = path.join(IDENTITY_FILE);
        let (identity, known) = match storage.read_sealed::<Identity>(&identity_path, IDENTITY)? {
            Stored::Sound(identity) => (identity, true),
            Stored::Damaged(cause) => return Err(LogError::Format { path: identity_path, cause }),
            Stored::Missing => {
                (Identity { cluster: None, broker, volume: VolumeId(storage.unique()), format: Format::FIRST }, false)
            }
        };
        if identity.broker != broker {
            let (found, expected) = (format!("broker {}", identity.broker), format!("broker {broker}"));
            return Err(LogError::Foreign { path: path.to_owned(), found, expected });
        }
        let marker = storage.read_sealed(&path.join(CLEAN_STOP_FILE), CLEAN_STOP)?;
        storage.remove_if_present(&path.join(CLEAN_STOP_FILE))?;
        // Also for a replica's folder that the last process had just put in place.
        storage.sync(path)?;
        if !known {
            replace(storage, path, IDENTITY_FILE, IDENTITY, identity.format, &identity)?;
            // The folder above may not be ours to read.
            let _ = storage.sync(&path.join(".."));
        }
        let disk = Arc::new(Disk::new(path.to_owned(), open()?, files, identity.format));
        disk.measure(0)?;
        let clean_epoch = marker.sound().filter(|_| known);
        let volume = Volume { disk, identity: Mutex::new(identity), clean_epoch, _lock: lock };
        for unfinished in subfolders(storage, &path.join(MOVING))? {
            volume.delete(&unfinished)?;
        }
        Ok(volume)
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        &self.disk.path
    }

    fn storage(&self) -> &dyn Storage {
        self.disk.storage()
    }

    /// Drawn when it was formatted. Does not wait.
    pub fn id(&self) -> VolumeId {
        self.identity.lock().volume
    }

    /// None until it is bound. Does not wait.
    pub fn cluster(&self) -> Option<ClusterId> {
        self.identity.lock().cluster
    }

    /// Durably ties the volume to a cluster, or refuses if it belongs to another.
    pub fn bind(&self, cluster: ClusterId) -> Result<()> {
        let identity = *self.identity.lock();
        match identity.cluster {
            Some(bound) if bound == cluster => return Ok(()),
            Some(bound) => {
                let (found, expected) = (format!("cluster {bound}"), format!("cluster {cluster}"));
                return Err(LogError::Foreign { path: self.disk.path.clone(), found, expected });
            }
            None => replace(
                self.storage(),
                self.path(),
                IDENTITY_FILE,
                IDENTITY,
                identity.format,
                &Identity { cluster: Some(cluster), ..identity },
            )?,
        }
        self.identity.lock().cluster = Some(cluster);
        Ok(())
    }

    /// Has all files written in the cluster's `format` from now on. The identity, which is the first file that a broker
    /// reads, is rewritten at once, so a release that does not know the format refuses the volume before it changes
    /// anything. A full volume keeps its format until a later call.
    pub fn raise_format(&self, format: Format) -> Result<()> {
        let identity = *self.identity.lock();
        if format <= identity.format {
            return Ok(());
        }
        match replace(self.storage(), self.path(), IDENTITY_FILE, IDENTITY, format, &Identity { format, ..identity }) {
            Err(LogError::Full(_)) => return Ok(()),
            written => written?,
        }
        self.identity.lock().format = format;
        self.disk.set_format(format);
        Ok(())
    }

    /// The broker epoch in the marker that it was opened with.
    pub fn clean_epoch(&self) -> Option<BrokerEpoch> {
        self.clean_epoch
    }

    /// Leaves the marker. Every log that needed a checkpoint must have finished one, and take no more appends.
    pub fn mark_clean_stop(&self, epoch: BrokerEpoch) -> Result<()> {
        self.disk
            .durably(|| replace(self.storage(), self.path(), CLEAN_STOP_FILE, CLEAN_STOP, self.disk.format(), &epoch))
    }

    /// None if it is missing or damaged.
    pub fn voter_state(&self) -> Result<Option<VoterState>> {
        self.storage().read_sealed(&self.path().join(VOTER_FILE), VOTER_STATE).map(Stored::sound)
    }

    pub fn save_voter_state(&self, state: &VoterState) -> Result<()> {
        self.disk.durably(|| replace(self.storage(), self.path(), VOTER_FILE, VOTER_STATE, Format::SECOND, state))
    }

    /// The replicas that are in place.
    pub fn replicas(&self) -> Result<Vec<ReplicaFolder>> {
        let named =
            subfolders(self.storage(), self.path())?.into_iter().filter(|path| partition_in_name(path).is_some());
        named.map(|path| identify(&self.disk, path)).collect()
    }

    /// The replicas that have been set aside.
    pub fn set_aside_replicas(&self) -> Result<Vec<ReplicaFolder>> {
        subfolders(self.storage(), &self.path().join(SET_ASIDE))?
            .into_iter()
            .map(|path| identify(&self.disk, path))
            .collect()
    }

    /// Where a replica belongs.
    pub fn place_of(&self, topic: &str, partition: i32) -> Result<PathBuf> {
        let name = format!("{topic}-{partition}");
        if !paceline_protocol::topic_name::is_legal(topic) || partition < 0 || name.len() > 255 {
            return Err(LogError::Name(name));
        }
        Ok(self.path().join(name))
    }

    /// Makes an empty replica, syncing nothing. [`LogError::Occupied`] if a folder of that name is still in place.
    pub fn create(&self, topic: &str, id: PartitionId, config: LogConfig) -> Result<Log> {
        self.create_at(self.place_of(topic, id.index)?, topic, id, config)
    }

    pub(crate) fn create_at(&self, path: PathBuf, topic: &str, id: PartitionId, config: LogConfig) -> Result<Log> {
        let _busy = self.busy();
        match self.storage().create_folder(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(LogError::Occupied(path)),
            outcome => outcome.during("create", &path)?,
        }
        let identity = ReplicaIdentity { name: topic.to_owned(), id };
        self.storage()
            .write_sealed(&path.join(REPLICA_FILE), REPLICA, self.disk.format(), &identity, false)
            .and_then(|()| Log::create(self.disk.clone(), path.clone(), id, config))
            .inspect_err(|_| drop(self.storage().remove_folder(&path)))
    }

    /// Recovers a replica. `progress` is called with the size of each batch that has to be read.
    pub fn open_log(
        &self,
        folder: &ReplicaFolder,
        config: LogConfig,
        progress: &mut dyn FnMut(u64),
    ) -> Result<(Log, Recovery)> {
        let id = folder.id.ok_or_else(|| LogError::Name(folder.path.display().to_string()))?;
        Log::open(self.disk.clone(), folder.path.clone(), id, config, self.clean_epoch.is_none(), progress)
    }

    fn move_into(&self, path: &Path, subfolder: &str) -> Result<PathBuf> {
        let (_busy, parent) = (self.busy(), self.path().join(subfolder));
        self.storage().create_folders(&parent)?;
        let name: String = path.file_name().unwrap_or_default().to_string_lossy().chars().take(200).collect();
        let target = parent.join(format!("{name}.{:032x}", self.storage().unique()));
        self.storage().rename(path, &target).during("move", path).map(|()| target)
    }

    /// Moves the folder of a closed log out of the way, and keeps it.
    pub fn set_aside(&self, folder: &ReplicaFolder) -> Result<ReplicaFolder> {
        Ok(ReplicaFolder { path: self.move_into(&folder.path, SET_ASIDE)?, id: folder.id })
    }

    /// Puts a replica that was set aside back in place, ready for [`Volume::open_log`].
    pub fn take_back(&self, folder: &ReplicaFolder, topic: &str) -> Result<ReplicaFolder> {
        let id = folder.id.ok_or_else(|| LogError::Name(folder.path.display().to_string()))?;
        let path = self.place_of(topic, id.index)?;
        if self.storage().exists(&path) {
            return Err(LogError::Occupied(path));
        }
        self.storage().rename(&folder.path, &path).during("move", &folder.path)?;
        self.disk.sync(self.path())?;
        Ok(ReplicaFolder { path, id: folder.id })
    }

    /// Deletes the folder of a closed log. That is one rename: [`Volume::empty_trash`] frees the space.
    pub fn delete(&self, path: &Path) -> Result<()> {
        match self.move_into(path, TRASH) {
            Err(LogError::Full(_)) => self.storage().remove_folder(path).during("delete", path),
            outcome => outcome.map(drop),
        }
    }

    /// Removes the files of deleted replicas.
    pub fn empty_trash(&self) -> Result<()> {
        let trash = subfolders(self.storage(), &self.path().join(TRASH))?;
        trash.iter().try_for_each(|path| self.storage().remove_folder(path).during("delete", path))
    }

    /// Runs checkpoints of this volume's logs, and returns their results in the same order. Many share two syncs.
    pub fn checkpoint(&self, jobs: Vec<CheckpointJob>) -> Vec<Done<()>> {
        crate::sync::checkpoint_all(&self.disk, jobs)
    }

    /// Does not wait. The reserve applies from the next measurement.
    pub fn limit(&self, limits: Limits) {
        self.disk.limit(limits);
    }

    /// Whether any of its logs has found damage or come under suspicion since the last call. Does not wait.
    pub fn take_suspicion(&self) -> bool {
        self.disk.suspected.swap(false, std::sync::atomic::Ordering::SeqCst)
    }

    /// As last measured. Does not wait.
    pub fn space(&self) -> Space {
        self.disk.space()
    }

    /// Measures the free space. Appends also do, whenever they come near the reserve.
    pub fn measure_space(&self) -> Result<Space> {
        self.disk.measure(0).map(|_| self.disk.space())
    }

    /// Sets blocks aside, if it can. Unlike the reserve, no other writer to the filesystem can take them.
    pub fn keep_spare(&self) {
        let (_busy, path) = (self.busy(), self.path().join(SPARE_FILE));
        if self.storage().size(&path).is_ok_and(|size| size >= SPARE_BYTES) {
            return;
        }
        if let Ok(file) = self.storage().open(&path, Access::Truncate) {
            let _ = file.allocate(SPARE_BYTES);
        }
    }

    /// Gives those blocks up. False if there were none.
    pub fn spend_spare(&self) -> bool {
        // Some filesystems reuse freed blocks only once the freeing is durable.
        self.storage().remove_file(&self.path().join(SPARE_FILE)).is_ok() && self.disk.sync(self.path()).is_ok()
    }

    /// Marks an operation of the caller's as unfinished. Appends, syncs, cold reads and probes mark themselves.
    pub fn busy(&self) -> Busy<'_> {
        self.disk.busy()
    }

    /// How long the oldest unfinished operation has been running. Does not wait.
    pub fn stalled(&self) -> Duration {
        self.disk.stalled()
    }

    /// Checks that this volume is still at its path and takes writes. With `sync`, that they reach the disk.
    pub fn probe(&self, sync: bool) -> Result<()> {
        let _busy = self.disk.busy_after(if sync { SYNC_GRACE } else { Duration::ZERO });
        let path = self.path().join(IDENTITY_FILE);
        if self
            .storage()
            .read_sealed::<Identity>(&path, IDENTITY)?
            .sound()
            .is_none_or(|found| found.volume != self.id())
        {
            return Err(LogError::Io { action: "find", path, cause: "the volume was removed or replaced".to_owned() });
        }
        let path = self.path().join(PROBE_FILE);
        self.disk.durably(|| self.storage().write_sealed(&path, PROBE, self.disk.format(), &self.id(), sync))
    }
}

/// Writes a file atomically and durably.
fn replace<T: Serialize>(
    storage: &dyn Storage,
    folder: &Path,
    name: &str,
    kind: Kind,
    format: Format,
    value: &T,
) -> Result<()> {
    let draft = folder.join(name).with_extension(crate::folder::DRAFT);
    storage.write_sealed(&draft, kind, format, value, true)?;
    storage.rename(&draft, &folder.join(name)).during("move", &draft)?;
    storage.sync(folder)
}

fn subfolders(storage: &dyn Storage, path: &Path) -> Result<Vec<PathBuf>> {
    let entries = match storage.list(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        outcome => outcome.during("list", path)?,
    };
    let mut found: Vec<PathBuf> =
        entries.into_iter().filter_map(|(path, is_folder)| is_folder.then_some(path)).collect();
    found.sort();
    Ok(found)
}

fn partition_in_name(path: &Path) -> Option<i32> {
    path.file_name()?.to_str()?.rsplit_once('-')?.1.parse().ok()
}

/// If the folder's identity file is damaged, its checkpoint also names the topic, and the file is written anew.
fn identify(disk: &Disk, path: PathBuf) -> Result<ReplicaFolder> {
    let (storage, file) = (disk.storage(), path.join(REPLICA_FILE));
    if let Some(ReplicaIdentity { id, .. }) = storage.read_sealed(&file, REPLICA)?.sound() {
        return Ok(ReplicaFolder { path, id: Some(id) });
    }
    let (saved, _) = Saved::load(storage, &path)?;
    let index = partition_in_name(&path).filter(|_| saved.sequence > 0);
    let id = index.map(|index| PartitionId { topic: saved.checkpoint.topic, index });
    if let Some(id) = id {
        let folder_name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = folder_name.rsplit_once('-').map_or("", |(topic, _)| topic).to_owned();
        storage.write_sealed(&file, REPLICA, disk.format(), &ReplicaIdentity { name, id }, true)?;
    }
    Ok(ReplicaFolder { path, id })
}
