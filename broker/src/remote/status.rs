//! What a broker says of the object store, to the controller, to Prometheus and to `paceline backup`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use paceline_protocol::remote::{BackupStatus, PartitionBackup};
use paceline_remote::{Catalog, Manifest};
use tokio::time::{sleep, sleep_until, timeout};

use super::problems::Work;
use super::{Remote, Shared, Store};
use crate::platform::chunks::Chunk;
use crate::platform::clock;
use crate::replicas::view::View;

const INTERVAL: Duration = Duration::from_millis(500);
/// Uploads that are late by less than this, or by less than their interval, are no problem.
const LEAST_LAG: Duration = Duration::from_secs(10);
const CONFIRM_WITHIN: Duration = Duration::from_secs(10);
const LONGEST_GAP_PAUSE: Duration = Duration::from_secs(10);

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
        Chunk::free_one_spare();
    }
}

/// Names records that are neither on the disk nor in the bucket, as after a change of its URL.
pub async fn watch_gaps(store: &Store) {
    let find = async |catalog: Arc<Catalog>| {
        let view = store.shared.cache.view();
        store.blocking(move || find_gap(&view, &catalog)).await?.map_or(Ok(()), Err)
    };
    loop {
        sleep(LONGEST_GAP_PAUSE.min(store.shared.cache.view().config.upload_interval)).await;
        let Some(catalog) = store.catalog() else { continue };
        let mut outcome = find(catalog).await;
        if outcome.is_err() && store.shared.problems.of(Work::Gap).is_none() {
            // This copy of the catalog may only be behind.
            let Ok(catalog) = store.sync().await else { continue };
            outcome = find(catalog).await;
        }
        store.shared.problems.note(Work::Gap, outcome);
    }
}

pub async fn watch_without_store(shared: &Shared) {
    loop {
        let view = shared.cache.view();
        let pause = LONGEST_GAP_PAUSE.min(view.config.upload_interval);
        let gap = shared.platform.run_blocking(move || find_gap(&view, &Catalog::default())).await.flatten();
        shared.problems.note(Work::Gap, gap.map_or(Ok(()), |gap| Err(format!("no object store is set, and {gap}"))));
        shared.report(shared.problems.first().map(Err), Duration::ZERO);
        sleep(pause).await;
    }
}

fn find_gap(view: &View, catalog: &Catalog) -> Option<String> {
    let empty = Manifest::default();
    view.partitions().find_map(|partition| {
        view.metadata.partition(partition.id).filter(|it| it.leader == Some(view.me))?;
        let state = partition.lock().ok().filter(|it| it.log.earliest() < it.log.start() && !it.awaits_remote())?;
        let (log, manifest) = (state.remote_log(), catalog.manifests.get(&partition.id).map_or(&empty, Arc::as_ref));
        let (from, to) = (log.uploaded_to(manifest).max(log.earliest).max(manifest.start), log.start);
        (from < to).then(|| {
            format!(
                "{partition} lacks records from offset {from} on; bring their prefix back, or delete those below {to}"
            )
        })
    })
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
    let Some(store) = store else { return status };
    if flush {
        store.flushes.send_replace(());
        // Whoever waits for a backup relies on the bucket, and not on what this broker remembers of it.
        let read = timeout(CONFIRM_WITHIN, store.sync()).await.unwrap_or(Err("the store does not answer".into()));
        if shared.problems.note(Work::Catalog, read).is_none() {
            store.is_stale.notify_one();
            return BackupStatus { problem: shared.problems.first(), ..status };
        }
    }
    let Some(catalog) = store.catalog() else { return status };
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
            log_start: log.earliest,
            uploaded_from: manifest.filter(|it| !it.ranges.is_empty()).map_or(log.earliest, |manifest| manifest.start),
            uploaded_to,
            high_watermark: state.latest_offset(),
            bytes: manifest.map_or(0, |manifest| manifest.bytes()),
            local_bytes: state.log.bytes(),
            behind_bytes: state.log.bytes_from(uploaded_to),
        })
    });
    led.collect()
}
