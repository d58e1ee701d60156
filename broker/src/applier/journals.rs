//! Saving metadata on every volume, so that it outlives any of them.

use std::io::ErrorKind;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use paceline_journal::JournalError;
use paceline_protocol::delta::Delta;
use paceline_protocol::metadata::Metadata;

use crate::broker::Broker;
use crate::disks::Disk;

/// Once one volume has it, the others get this long. A hung one must not hold up the partitions of the rest.
const PATIENCE: Duration = Duration::from_millis(200);

/// True once some volume has synced it, or if none is online and so there is nothing to act on.
pub fn save(broker: &Broker, metadata: &Arc<Metadata>, delta: Option<Arc<Delta>>) -> bool {
    let (done, results) = mpsc::sync_channel(broker.options.volumes.len());
    for disk in broker.disks.online() {
        let (done, metadata, delta) = (done.clone(), metadata.clone(), delta.clone());
        let writer = move || done.send(write(&disk, &metadata, delta.as_deref()));
        if let Err(error) = thread::Builder::new().name("journal".into()).spawn(writer) {
            tracing::error!(%error, "cannot start a thread to save metadata");
        }
    }
    drop(done);
    let mut saved = false;
    loop {
        match results.recv_timeout(PATIENCE) {
            Ok(written) => saved |= written,
            Err(mpsc::RecvTimeoutError::Timeout) if !saved && !broker.stopped.is_cancelled() => {}
            Err(_) => break,
        }
    }
    if saved || broker.disks.online().next().is_none() {
        return true;
    }
    thread::sleep(PATIENCE);
    false
}

fn write(disk: &Disk, metadata: &Metadata, delta: Option<&Delta>) -> bool {
    // A journal that is still busy with an earlier write catches up later, by a snapshot.
    let Some(mut journal) = disk.journal.try_lock() else { return false };
    let _busy = disk.volume.busy();
    if let Err(error) = disk.volume.bind(metadata.cluster.id) {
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
