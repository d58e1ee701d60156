//! Bringing volumes into use: all of them at start-up, and later those that had failed.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use paceline_lifecycle::startup::{FoundVolume, Recovered};
use paceline_lifecycle::volumes::may_return;
use paceline_lifecycle::voter::Voter;
use paceline_log::Log;
use paceline_protocol::VolumeSlot;
use paceline_protocol::quorum::VoterId;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::Control;
use super::applier::{Applier, Event};
use crate::platform::Pool;
use crate::replicas::disks::{OpenError, Opened};

const REVIVAL_INTERVAL: Duration = Duration::from_secs(2);
/// Once some volume is ready, those that make no progress for this long are left offline.
const PATIENCE: Duration = Duration::from_secs(20);

/// Why a broker has no volume to start on.
#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error(transparent)]
    Volume(#[from] OpenError),
    #[error("a broker needs at least one volume")]
    NoVolume,
}

/// Side by side.
async fn open_all(Control { platform, disks, .. }: &Control) -> Vec<Result<Opened, OpenError>> {
    let open = |slot: VolumeSlot| {
        let disks = disks.clone();
        platform.start(Pool::Thread("recovery"), async move { (slot, disks.open(slot).await) })
    };
    let mut opening: FuturesUnordered<_> = disks.slots().map(open).collect();
    let mut results: Vec<(VolumeSlot, Result<Opened, OpenError>)> = Vec::new();
    loop {
        let steps = disks.recovery.steps();
        match timeout(PATIENCE, opening.next()).await {
            Ok(Some(result)) => results.extend(result),
            Ok(None) => break,
            Err(_) if disks.recovery.steps() > steps || results.iter().all(|(_, one)| one.is_err()) => {}
            Err(_) => {
                tracing::error!("leaving offline the volumes that have hung for {PATIENCE:?}");
                break;
            }
        }
    }
    results.sort_by_key(|(slot, _)| *slot);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Opens all volumes. One that has failed is left offline, unless all have.
pub async fn recover(control: &Control, applier: &mut Applier) -> Result<Recovered, RecoveryError> {
    let results = open_all(control).await;
    let any_sound = results.iter().any(Result::is_ok);
    let mut volumes: Vec<Opened> = Vec::new();
    for result in results {
        match result {
            Ok(opened) => volumes.push(opened),
            Err(error) if any_sound && error.is_failure() => tracing::error!(%error, "leaving a volume offline"),
            Err(error) => return Err(error.into()),
        }
    }
    volumes.first().ok_or(RecoveryError::NoVolume)?;
    let bound = || volumes.iter().map(|opened| &opened.disk.volume).filter(|volume| volume.cluster().is_some());
    if let Some(cluster) = bound().find_map(|volume| volume.cluster()) {
        bound().try_for_each(|volume| volume.bind(cluster)).map_err(OpenError::from)?;
    }
    let (recovered, stored) = Recovered::from_volumes(control.cache.me, volumes.iter_mut().map(describe).collect());
    let (mut votes, stored) =
        (Vec::from_iter(volumes.iter_mut().map(|opened| opened.voter.take())), stored.map(Arc::new));
    votes.resize(control.disks.slots().len(), None);
    *control.voter.lock() = Voter::from_volumes(&votes, stored.as_ref(), VoterId(control.platform.random() as u64));
    control.hear_controller();
    volumes.into_iter().for_each(|opened| applier.adopt(opened));
    let (clean_stop, incomplete_replicas) = (recovered.clean_epoch.is_some(), recovered.lost.len());
    tracing::info!(clean_stop, incomplete_replicas, "waiting for the controller");
    control.cache.stored.store(stored);
    Ok(recovered)
}

fn describe(opened: &mut Opened) -> FoundVolume {
    FoundVolume {
        slot: opened.disk.slot,
        is_bound: opened.disk.volume.cluster().is_some(),
        clean_epoch: opened.disk.volume.clean_epoch(),
        metadata: opened.metadata.take(),
        logs: opened.logs.iter().map(Log::id).collect(),
        lost: std::mem::take(&mut opened.lost),
    }
}

/// Tries failed volumes again. It blocks.
pub async fn revive_volumes(control: Arc<Control>, applier: mpsc::Sender<Event>) {
    let Control { cache, disks, shutdown, .. } = &*control;
    let is_due = |slot: &VolumeSlot| disks.get(*slot).is_none() && may_return(&cache.applied.borrow(), cache.me, *slot);
    while !shutdown.stopping.is_cancelled() {
        sleep(REVIVAL_INTERVAL).await;
        for slot in disks.slots().filter(is_due) {
            let cluster = cache.view().metadata.cluster.id;
            match disks.open(slot).await.and_then(|opened| Ok(opened.disk.volume.bind(cluster).map(|()| opened)?)) {
                Ok(opened) => drop(applier.send(Event::Revived(Box::new(opened))).await),
                Err(error) => tracing::debug!(%error, "a volume is still offline"),
            }
        }
        // If its queue is full, the applier is about to look anyway.
        let _ = applier.try_send(Event::Retry);
    }
}
