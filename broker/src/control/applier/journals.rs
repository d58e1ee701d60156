//! Saving metadata on every volume, so that it outlives any of them.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use paceline_journal::JournalError;
use paceline_protocol::delta::Delta;
use paceline_protocol::metadata::Metadata;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::control::Control;
use crate::platform::Pool;
use crate::replicas::disks::Disk;

/// Once one volume has it, the others get this long. A hung one must not hold up the partitions of the rest.
const PATIENCE: Duration = Duration::from_millis(200);

/// True once some volume has synced it, or if none is online and so there is nothing to act on.
pub async fn save(control: &Control, metadata: &Arc<Metadata>, delta: Option<Arc<Delta>>) -> bool {
    let (done, mut results) = mpsc::channel(control.disks.slots().len().max(1));
    for disk in control.disks.online() {
        let (done, metadata, delta) = (done.clone(), metadata.clone(), delta.clone());
        let writer = async move { done.try_send(write(&disk, &metadata, delta.as_deref()).await) };
        control.platform.spawn(Pool::Thread("journal"), writer);
    }
    drop(done);
    let mut saved = false;
    loop {
        match timeout(PATIENCE, results.recv()).await {
            Ok(Some(written)) => saved |= written,
            Err(_) if !saved && !control.shutdown.stopped.is_cancelled() => {}
            _ => break,
        }
    }
    if saved || control.disks.online().next().is_none() {
        return true;
    }
    sleep(PATIENCE).await;
    false
}

async fn write(disk: &Disk, metadata: &Metadata, delta: Option<&Delta>) -> bool {
    // A journal that is still busy with an earlier write catches up later, by a snapshot.
    let Ok(mut journal) = disk.journal.try_lock() else { return false };
    disk.delay().await;
    let _busy = disk.volume.busy();
    if let Err(error) = disk.volume.bind(metadata.cluster.id).and_then(|()| disk.volume.raise_format(metadata.format()))
    {
        if !matches!(error, paceline_log::LogError::Full(_)) {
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
