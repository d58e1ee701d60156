//! Replicas on disk that are not in use: recovered but not yet claimed by metadata, or set aside.

use std::collections::BTreeMap;
use std::sync::Arc;

use paceline_lifecycle::replicas::{self, Disposal, Source};
use paceline_log::{Log, LogConfig, LogError, ReplicaFolder};
use paceline_protocol::metadata::{Metadata, Replica};
use paceline_protocol::{BrokerEpoch, BrokerId, PartitionId};

use crate::platform::{Platform, Pool};
use crate::replicas::disks::{Disk, Disks};

#[derive(Default)]
pub struct UnassignedLogs {
    logs: BTreeMap<PartitionId, (Arc<Disk>, Log)>,
    set_aside: BTreeMap<PartitionId, (Arc<Disk>, ReplicaFolder)>,
}

impl UnassignedLogs {
    pub fn add(&mut self, disk: &Arc<Disk>, logs: impl IntoIterator<Item = Log>, set_aside: Vec<ReplicaFolder>) {
        self.set_aside.extend(set_aside.into_iter().filter_map(|folder| Some((folder.id?, (disk.clone(), folder)))));
        for log in logs {
            let mut kept = (disk.clone(), log);
            // A crash in the middle of a move between volumes can leave two copies.
            if let Some(mut other) = self.logs.remove(&kept.1.id()) {
                if replicas::keeps_first_copy(other.1.end(), kept.1.end()) {
                    std::mem::swap(&mut kept, &mut other);
                }
                self.put_aside(other, "another volume has the same replica");
            }
            self.logs.insert(kept.1.id(), kept);
        }
    }

    pub fn drop_failed(&mut self, platform: &Arc<dyn Platform>) {
        abandon(
            platform,
            self.logs.extract_if(.., |_, (disk, _)| !disk.is_online()).map(|(_, (disk, log))| (log, disk)).collect(),
        );
        self.set_aside.retain(|_, (disk, _)| disk.is_online());
    }

    /// Deletes or sets aside every log that `metadata` does not place on this broker.
    pub fn clear_unclaimed(&mut self, metadata: &Metadata, me: BrokerId) {
        let disposal = |id: PartitionId| replicas::disposal(metadata, me, id);
        for (id, (disk, log)) in self.logs.extract_if(.., |id, _| disposal(*id).is_some()).collect::<Vec<_>>() {
            if disposal(id) == Some(Disposal::Delete) {
                let path = log.path().to_owned();
                drop(log);
                if let Err(error) = disk.check(disk.volume.delete(&path)) {
                    tracing::warn!(%error, "cannot delete a replica");
                }
            } else {
                self.put_aside((disk, log), "metadata does not know its topic ID and partition");
            }
        }
    }

    fn put_aside(&mut self, (disk, mut log): (Arc<Disk>, Log), reason: &str) {
        let (id, path) = (log.id(), log.path().to_owned());
        // A clean stop vouches for it too, since it may be taken back.
        let synced = if log.needs_checkpoint() { log.run(log.checkpoint().into()) } else { Ok(()) };
        drop(log);
        let synced = synced.or_else(|error| if error.is_volume_failure() { Err(error) } else { Ok(()) });
        match disk.check(synced.and_then(|()| disk.volume.set_aside(&ReplicaFolder { path, id: Some(id) }))) {
            Ok(folder) => {
                tracing::warn!(folder = %folder.path.display(), reason, "set a replica aside; it is neither served nor deleted");
                self.set_aside.insert(id, (disk, folder));
            }
            Err(error) => tracing::warn!(%error, "cannot set a replica aside"),
        }
    }

    /// The replica's log: the one that is here, or else a new one. None while it has to stay closed.
    pub fn claim(
        &mut self,
        disks: &Disks,
        (topic, id): (&str, PartitionId),
        replica: &Replica,
        config: LogConfig,
    ) -> Result<Option<(Arc<Disk>, Log)>, LogError> {
        let (found, set_aside) = (self.logs.get(&id), self.set_aside.get(&id));
        let (found, set_aside) = (found.map(|(disk, _)| disk.slot), set_aside.map(|(disk, _)| disk.slot));
        let source = replicas::source(replica, found, set_aside, |slot| disks.get(slot).is_some());
        if source == Some(Source::Found) {
            return Ok(self.logs.remove(&id));
        }
        let Some(disk) = source.and_then(|_| disks.get(replica.volume)) else { return Ok(None) };
        if let Some((disk, folder)) = self.set_aside.get(&id).filter(|_| source == Some(Source::SetAside)).cloned() {
            let folder = disk.check(disk.volume.take_back(&folder, topic))?;
            self.set_aside.remove(&id);
            let (log, _) = disk.check(disk.volume.open_log(&folder, config, &mut |_| {}))?;
            tracing::info!(folder = %folder.path.display(), "took back a replica that had been set aside");
            return Ok(Some((disk, log)));
        }
        let log = disk.check(disk.volume.create(topic, id, config))?;
        Ok(Some((disk, log)))
    }

    pub fn take_all(&mut self, disk: &Arc<Disk>) -> Vec<Log> {
        self.logs.extract_if(.., |_, (holder, _)| Arc::ptr_eq(holder, disk)).map(|(_, (_, log))| log).collect()
    }

    /// Call it once every replica has been claimed. What is left are second copies, from a volume that came back.
    pub fn shrink(&mut self) {
        for (_, copy) in std::mem::take(&mut self.logs) {
            self.put_aside(copy, "another volume has the same replica");
        }
    }
}

/// Closing a log waits for its jobs, which on a failed volume may never end. Its disk stays locked until they do.
pub fn abandon(platform: &Arc<dyn Platform>, logs: Vec<(Log, Arc<Disk>)>) {
    if !logs.is_empty() {
        platform.spawn(Pool::Thread("abandon"), async { drop(logs) });
    }
}

/// Syncs the logs, and only if all of them were leaves the marker.
pub fn close_cleanly(disk: &Disk, mut logs: Vec<Log>, epoch: Option<BrokerEpoch>) -> Result<(), LogError> {
    logs.retain(Log::needs_checkpoint);
    let done = disk.volume.checkpoint(logs.iter().map(Log::checkpoint).collect());
    logs.iter_mut().zip(done).try_for_each(|(log, done)| log.finish(done))?;
    epoch.map_or(Ok(()), |epoch| disk.volume.mark_clean_stop(epoch))
}
