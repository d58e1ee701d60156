//! What one broker does for the whole cluster: backing up the metadata, and deleting objects. Two that overlap do no harm.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use paceline_protocol::encoding::kinds::METADATA_BACKUP;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::remote::RestoreStage;
use paceline_remote::keys::{self, Listing};
use paceline_remote::{Catalog, Change, StoredBackup, Sweeper, backup};
use tokio::time::{sleep, timeout};

use super::objects::Objects;
use super::problems::Work;
use super::{Backoff, Store, restore};
use crate::platform::clock;

const LONGEST_TICK: Duration = Duration::from_secs(1);

pub async fn run(store: &Arc<Store>) {
    let mut applied = store.shared.cache.applied.subscribe();
    let is_mine = |metadata: &Arc<Metadata>| metadata.coordinator() == Some(store.shared.cache.me);
    while applied.wait_for(is_mine).await.is_ok() {
        tokio::select! {
            biased;
            _ = async { applied.wait_for(|metadata| !is_mine(metadata)).await.is_ok() } => {}
            _ = async { tokio::join!(biased; restore::run(store), back_up(store), sweep(store)) } => {}
        }
        [Work::Restore, Work::Backup, Work::Sweep]
            .into_iter()
            .for_each(|work| _ = store.shared.problems.note(work, Ok(())));
    }
}

impl Store {
    /// None if the catalog's backup says the same.
    pub(super) async fn changed_backup(
        &self,
        metadata: Arc<Metadata>,
        catalog: &Catalog,
    ) -> Result<Option<(Bytes, u32)>, String> {
        let sealed = self.seal(METADATA_BACKUP, self.blocking(move || backup::of(&metadata)).await?).await?;
        let checksum = sealed.last_chunk().map_or(0, |last| u32::from_be_bytes(*last));
        Ok(catalog.backup.is_none_or(|known| known.checksum != checksum).then_some((sealed, checksum)))
    }

    /// Returns whether it had to write.
    async fn store_backup(&self, metadata: Arc<Metadata>, catalog: &Catalog) -> Result<bool, String> {
        let topics = BTreeSet::from_iter(catalog.manifests.keys().map(|id| id.topic));
        let mut changes = Vec::from_iter(topics.intersection(&metadata.tombstones).copied().map(Change::Forget));
        let version = metadata.version;
        if catalog.backup.is_none_or(|known| known.version < version)
            && let Some((sealed, checksum)) = self.changed_backup(metadata, catalog).await?
        {
            // An object that no entry can name would only fill the bucket.
            let mut objects = Objects::new(self, self.sync().await?.sweeps);
            changes.push(Change::Backup(StoredBackup {
                object: objects.add_whole(vec![sealed]).await?,
                version,
                checksum,
            }));
            objects.finish().await?;
        }
        let has_changes = !changes.is_empty();
        self.commit(changes).await.map(|_| has_changes)
    }
}

async fn back_up(store: &Store) {
    let (shared, mut flushes) = (&store.shared, store.flushes.subscribe());
    let (mut seen, mut pause, mut backoff) = ((Weak::new(), 0), Duration::ZERO, Backoff::default());
    loop {
        let _ = timeout(pause, flushes.changed()).await;
        let (metadata, interval) = (shared.cache.view().metadata.clone(), shared.cache.view().config.upload_interval);
        pause = LONGEST_TICK.min(interval / 4);
        let Some(catalog) = store.catalog().filter(|_| metadata.restore_stage() != Some(RestoreStage::Loading)) else {
            continue;
        };
        // A late upload may bring a deleted topic's manifest back.
        let state = (Arc::downgrade(&metadata), catalog.manifests.len());
        if Weak::ptr_eq(&seen.0, &state.0) && seen.1 == state.1 {
            continue;
        }
        match shared.problems.note(Work::Backup, store.store_backup(metadata, &catalog).await) {
            // The next round shows whether the catalog has taken it.
            Some(true) => (pause, backoff) = (interval / 2, Backoff::default()),
            Some(false) => seen = state,
            None => backoff.wait().await,
        }
    }
}

async fn sweep(store: &Store) {
    let (mut sweeper, mut swept_at) = (Sweeper::default(), clock::now());
    loop {
        let delay = store.shared.cache.view().config.remote_delete_delay;
        sleep(LONGEST_TICK.min(delay)).await;
        let has_failed = store.shared.problems.of(Work::Sweep).is_some();
        if let Some(catalog) = store.catalog().filter(|_| clock::now().since(swept_at) >= delay)
            && (has_failed || sweeper.has_work(&catalog))
        {
            let count = catalog.sweeps.saturating_add(1);
            drop(catalog);
            store.shared.problems.note(Work::Sweep, sweep_once(store, &mut sweeper, count).await);
            swept_at = clock::now();
        }
    }
}

async fn sweep_once(store: &Store, sweeper: &mut Sweeper, count: u32) -> Result<(), String> {
    let is_restoring = store.shared.cache.view().metadata.restore_stage().is_some_and(|it| it != RestoreStage::Done);
    let (catalog, client) = (store.commit(vec![Change::BeginSweep(count)]).await?, &store.client);
    let of_catalog = catalog.clone();
    let mut named = store.blocking(move || of_catalog.objects()).await?;
    for folder in (0..keys::DATA_FOLDERS).map(keys::data_folder) {
        client.delete(&sweeper.handle_data(&catalog, &mut named, &client.list(&folder, None).await?)).await?;
    }
    client.delete(&sweeper.finish(&catalog, &Listing::of(&client.list(keys::CATALOG, None).await?))).await?;
    match named.intersection(&store.sync().await?.objects()).next().filter(|_| !is_restoring) {
        Some(object) => Err(format!("object {} is missing, of {} in all", object.key(), named.len())),
        None => Ok(()),
    }
}
