//! Saving metadata and votes on every volume, so that they outlive any of them.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use paceline_journal::JournalError;
use paceline_log::LogError;
use paceline_protocol::delta::Delta;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::quorum::VoterState;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::control::Control;
use crate::platform::Pool;
use crate::replicas::disks::Disk;

/// Once one volume has it, the others get this long. A hung one must not hold up the partitions of the rest.
const PATIENCE: Duration = Duration::from_millis(200);

/// True once some volume has synced it, or if none is online and so there is nothing to act on.
pub async fn save(control: &Control, metadata: &Arc<Metadata>, delta: Option<Arc<Delta>>) -> bool {
    let writer = |disk: Arc<Disk>| {
        let (metadata, delta) = (metadata.clone(), delta.clone());
        async move { write(&disk, &metadata, delta.as_deref()).await }
    };
    if on_every_volume(control, writer).await || control.disks.online().next().is_none() {
        return true;
    }
    sleep(PATIENCE).await;
    false
}

/// True once some volume has synced it.
pub async fn save_vote(control: &Control, state: &VoterState) -> bool {
    let writer = |disk: Arc<Disk>| {
        let state = state.clone();
        async move {
            let Ok(_one_at_a_time) = disk.journal.try_lock() else { return false };
            disk.delay().await;
            let written = match disk.volume.save_voter_state(&state) {
                Err(LogError::Full(_)) if disk.volume.spend_spare() => disk.volume.save_voter_state(&state),
                written => written,
            };
            disk.check(written).is_ok()
        }
    };
    on_every_volume(control, writer).await
}

async fn on_every_volume<W: Future<Output = bool> + Send + 'static>(
    control: &Control,
    writer: impl Fn(Arc<Disk>) -> W,
) -> bool {
    let (done, mut results) = mpsc::channel(control.disks.slots().len().max(1));
    for writer in control.disks.online().map(writer) {
        let done = done.clone();
        control.platform.spawn(Pool::Thread("journal"), async move { done.try_send(writer.await) });
    }
    drop(done);
    let mut saved = false;
    loop {
        match timeout(PATIENCE, results.recv()).await {
            Ok(Some(written)) => saved |= written,
            Err(_) if !saved && !control.shutdown.stopped.is_cancelled() => {}
            _ => return saved,
        }
    }
}

async fn write(disk: &Disk, metadata: &Metadata, delta: Option<&Delta>) -> bool {
    // A journal that is still busy with an earlier write catches up later, by a snapshot.
    let Ok(mut journal) = disk.journal.try_lock() else { return false };
    disk.delay().await;
    let _busy = disk.volume.busy();
    if let Err(error) = disk.volume.bind(metadata.cluster.id).and_then(|()| disk.volume.raise_format(metadata.format()))
    {
        if !matches!(error, LogError::Full(_)) {
            disk.fail(&error);
        }
        return false;
    }
    let mut attempt = || match delta {
        Some(delta) => journal.append(delta, metadata),
        None if journal.version() == Some(metadata.version) => Ok(()),
        None => journal.replace(metadata),
    };
    // Only metadata can tell a full broker to delete something.
    let written = match attempt() {
        Err(JournalError::Io { cause, .. }) if cause.kind() == ErrorKind::StorageFull && disk.volume.spend_spare() => {
            attempt()
        }
        written => written,
    };
    if let Err(error) = &written {
        tracing::error!(%error, "cannot save metadata");
        let _ = disk.check(disk.volume.probe(true));
    }
    written.is_ok()
}
