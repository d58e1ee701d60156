//! Bringing volumes into use: all of them at start-up, and later those that had failed.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use paceline_protocol::metadata::Metadata;
use paceline_protocol::{PartitionId, VolumeSlot};

use crate::applier::{Applier, Event};
use crate::broker::Broker;
use crate::control::Identity;
use crate::disks::{OpenError, Opened};
use crate::startup::BrokerError;

const REVIVAL_INTERVAL: Duration = Duration::from_secs(2);
/// Once some volume is ready, those that make no progress for this long are left offline.
const PATIENCE: Duration = Duration::from_secs(20);

/// Side by side.
fn open_all(broker: &Arc<Broker>) -> io::Result<Vec<Result<Opened, OpenError>>> {
    let (done, arriving) = mpsc::sync_channel(broker.options.volumes.len());
    for slot in broker.disks.slots() {
        let (broker, done) = (broker.clone(), done.clone());
        thread::Builder::new()
            .name("recovery".into())
            .spawn(move || drop(done.send((slot, broker.disks.open(slot)))))?;
    }
    drop(done);
    let mut results: Vec<(VolumeSlot, Result<Opened, OpenError>)> = Vec::new();
    loop {
        let steps = broker.disks.recovery.steps();
        match arriving.recv_timeout(PATIENCE) {
            Ok(result) => results.push(result),
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
            Err(_) if broker.disks.recovery.steps() > steps || results.iter().all(|(_, one)| one.is_err()) => {}
            Err(_) => {
                tracing::error!("leaving offline the volumes that have hung for {PATIENCE:?}");
                break;
            }
        }
    }
    results.sort_by_key(|(slot, _)| *slot);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

/// Opens all volumes. One that has failed is left offline, unless all have.
pub fn recover(broker: &Arc<Broker>, applier: &mut Applier) -> Result<Identity, BrokerError> {
    let results = open_all(broker)?;
    let any_sound = results.iter().any(Result::is_ok);
    let mut volumes: Vec<Opened> = Vec::new();
    for result in results {
        match result {
            Ok(opened) => volumes.push(opened),
            Err(error) if any_sound && error.is_failure() => tracing::error!(%error, "leaving a volume offline"),
            Err(error) => return Err(error.into()),
        }
    }
    let stored = volumes.iter_mut().filter_map(|opened| opened.metadata.take()).max_by_key(|stored| stored.version);
    let bound: Vec<_> =
        volumes.iter().map(|opened| &opened.disk.volume).filter(|volume| volume.cluster().is_some()).collect();
    if let Some(cluster) = bound.first().and_then(|volume| volume.cluster()) {
        bound.iter().try_for_each(|volume| volume.bind(cluster)).map_err(OpenError::from)?;
    }
    // A volume that was never used has no marker, and its ID tells the controller that it is empty.
    let clean_epoch = bound.first().and_then(|volume| volume.clean_epoch()).filter(|_| stored.is_some());
    let clean_epoch = clean_epoch.filter(|epoch| bound.iter().all(|volume| volume.clean_epoch() == Some(*epoch)));
    let mut lost: Vec<_> = volumes.iter_mut().flat_map(|opened| std::mem::take(&mut opened.lost)).collect();
    volumes.first().ok_or(BrokerError::NoVolume)?;
    volumes.into_iter().for_each(|opened| applier.adopt(opened));
    lost.extend(stored.iter().flat_map(|stored| missing(broker, applier, stored)));
    tracing::info!(clean_stop = clean_epoch.is_some(), incomplete_replicas = lost.len(), "waiting for the controller");
    broker.stored.store(stored.map(Arc::new));
    Ok(Identity { clean_epoch, lost })
}

/// Replicas that should be on a volume that is online, and are not.
fn missing(broker: &Broker, applier: &Applier, stored: &Metadata) -> Vec<PartitionId> {
    let expected = stored.partitions().filter(|(_, partition)| {
        partition.replica(broker.id).is_some_and(|replica| broker.disks.get(replica.volume).is_some())
    });
    expected.map(|(id, _)| id).filter(|id| !applier.holds(*id)).collect()
}

/// Tries failed volumes again, but only once the controller knows that they failed: what they had not synced is lost.
pub fn revive_volumes(broker: &Broker) {
    let is_known_offline = |slot: &VolumeSlot| {
        let metadata = broker.applied.borrow().clone();
        let volume = metadata.brokers.get(&broker.id).and_then(|me| me.volumes.get(usize::from(slot.0)));
        broker.disks.get(*slot).is_none() && volume.is_none_or(|volume| !volume.online)
    };
    while !broker.stopping.is_cancelled() {
        thread::sleep(REVIVAL_INTERVAL);
        for slot in broker.disks.slots().filter(is_known_offline) {
            let cluster = broker.view().metadata.cluster.id;
            match broker.disks.open(slot).and_then(|opened| Ok(opened.disk.volume.bind(cluster).map(|()| opened)?)) {
                Ok(opened) => drop(broker.events.blocking_send(Event::Revived(Box::new(opened)))),
                Err(error) => tracing::debug!(%error, "a volume is still offline"),
            }
        }
        // The applier also retries the replicas that it could not open.
        broker.wake_applier();
    }
}
