//! What a broker says of the object store, to the controller, to Prometheus and to `paceline backup`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use paceline_protocol::remote::{BackupStatus, PartitionBackup};
use paceline_remote::Catalog;
use tokio::time::sleep_until;

use super::problems::Work;
use super::{Remote, Shared, Store};
use crate::platform::clock;
use crate::replicas::view::View;

const INTERVAL: Duration = Duration::from_millis(500);
/// Uploads that are late by less than this, or by less than their interval, are no problem.
const LEAST_LAG: Duration = Duration::from_secs(10);

pub async fn run(remote: &Remote) {
    let shared = &remote.shared;
    loop {
        sleep_until(clock::next_beat(INTERVAL)).await;
        let store = remote.store.load_full();
        let due_since = store.as_ref().and_then(|store| *store.due_since.lock());
        let (lag, limit) = (due_since.map(|at| clock::now().since(at)), shared.cache.view().config.upload_interval);
        let late = lag.filter(|lag| *lag > limit.max(LEAST_LAG));
        shared.problems.note(Work::Lag, late.map_or(Ok(()), |_| Err("uploads take longer than their interval".into())));
        let outcome = shared.problems.first().map(Err).or_else(|| remote.catalog().map(|_| Ok(())));
        shared.report(outcome, lag.unwrap_or_default());
        store.inspect(|store| store.downloads.rest());
    }
}

impl Shared {
    pub(super) fn report(&self, outcome: Option<Result<(), String>>, lag: Duration) {
        let counters = &self.metrics.object_store;
        counters.is_failing.store(matches!(outcome, Some(Err(_))), Relaxed);
        counters.lag_ms.store(lag.as_millis() as u64, Relaxed);
        if std::mem::replace(&mut *self.notices.object_store.lock(), outcome.clone()) != outcome {
            self.controller.report_health();
        }
    }
}

pub async fn describe(shared: &Shared, store: Option<Arc<Store>>, flush: bool) -> BackupStatus {
    let mut status = BackupStatus { problem: shared.problems.first(), ..BackupStatus::default() };
    let Some((catalog, store)) = store.and_then(|store| Some((store.catalog()?, store))) else { return status };
    if flush {
        store.flushes.send_replace(());
        store.is_stale.notify_one();
    }
    let view = shared.cache.view();
    status.has_catalog = true;
    status.has_metadata = store.changed_backup(view.metadata.clone(), &catalog).await == Ok(None);
    status.partitions = store.blocking(move || partitions(&view, &catalog)).await.unwrap_or_default();
    status
}

fn partitions(view: &View, catalog: &Catalog) -> Vec<PartitionBackup> {
    let led = view.partitions().filter_map(|partition| {
        let state = partition.lock().ok().filter(|state| state.replica.is_leader() && state.is_uploaded())?;
        let (manifest, log) = (catalog.manifests.get(&partition.id), state.remote_log());
        let uploaded_to = manifest.map_or(log.earliest, |manifest| log.uploaded_to(manifest).max(log.earliest));
        Some(PartitionBackup {
            partition: partition.id,
            uploaded_to,
            high_watermark: state.latest_offset(),
            bytes: manifest.map_or(0, |manifest| manifest.bytes()),
            local_bytes: state.log.bytes(),
            behind_bytes: state.log.bytes_from(uploaded_to),
        })
    });
    led.collect()
}
