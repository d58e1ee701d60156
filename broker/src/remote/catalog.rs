//! This broker's copy of the bucket's catalog: reading it, and adding to it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use paceline_protocol::ClusterId;
use paceline_protocol::encoding::Kind;
use paceline_protocol::encoding::kinds::{BROKER_CLAIM, BUCKET_CLAIM, CATALOG_ENTRY, CATALOG_SNAPSHOT};
use paceline_protocol::query::Query;
use paceline_remote::keys::{self, Listing, Missed};
use paceline_remote::{Catalog, Change, Entry};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::client::Client;
use super::problems::Work;
use super::{Backoff, Store};
use crate::platform::Pool;

const READ_AT_ONCE: usize = 16;
/// Each lost attempt means that another broker has written.
const COMMIT_ATTEMPTS: u32 = 20;
const PEER_TIMEOUT: Duration = Duration::from_secs(5);
const SYNC_PAUSE: Duration = Duration::from_secs(1);

impl Store {
    pub(super) async fn seal<T: Serialize + Send + 'static>(&self, kind: Kind, value: T) -> Result<Bytes, String> {
        let format = self.shared.cache.view().metadata.format();
        let sealed = self.blocking(move || kind.seal(format, &value)).await?;
        sealed.map(Bytes::from).map_err(|error| error.to_string())
    }

    pub(super) async fn load<T: DeserializeOwned + Send + 'static>(
        &self,
        client: &Client,
        kind: Kind,
        key: String,
    ) -> Result<T, String> {
        let bytes = client.require(&key, &[]).await?.pop().unwrap_or_default();
        self.blocking(move || kind.unseal(&bytes)).await?.map_err(|error| format!("object {key}: {error}"))
    }

    /// It writes every time, which shows at once if the credentials may not.
    pub(super) async fn claim(&self) -> Result<(), String> {
        let own = self.shared.cache.view().metadata.cluster.id;
        let claim = self.seal(BUCKET_CLAIM, own).await?;
        if self.client.create(keys::CLAIM, claim.clone()).await? && self.client.create(keys::CLAIM, claim).await? {
            return Err("it does not support conditional writes (If-None-Match), on which the catalog depends".into());
        }
        let owner: ClusterId = self.load(&self.client, BUCKET_CLAIM, keys::CLAIM.into()).await?;
        if owner != own {
            return Err(format!("the prefix belongs to cluster {owner}; give this one another, and restore from that"));
        }
        let (key, own) = (keys::broker_claim(self.shared.cache.me), &self.shared.address);
        self.client.create(&key, self.seal(BROKER_CLAIM, own.clone()).await?).await?;
        match self.load::<String>(&self.client, BROKER_CLAIM, key.clone()).await? {
            address if address == *own => Ok(()),
            address => Err(format!(
                "the prefix belongs to this cluster's broker at {address:.300}; a copy of a cluster needs a prefix of its \
                 own, and if the cluster has moved, delete the object {key}"
            )),
        }
    }

    /// Adds to `catalog` all that the bucket had at the call. `own` is the next entry, if this broker has just written it.
    pub(super) async fn read_catalog(
        &self,
        client: &Client,
        mut catalog: Arc<Catalog>,
        own: Option<Entry>,
    ) -> Result<Arc<Catalog>, String> {
        let mut entries = Vec::from_iter(own);
        let mut has_read = false;
        loop {
            // Entries count only once a listing after their read has shown no newer snapshot.
            let listed = client.list(keys::CATALOG, Some(keys::before(catalog.sequence))).await?;
            match Listing::of(&listed).missed_since(catalog.sequence)? {
                Missed::Snapshot(number) => {
                    let snapshot: Catalog = self.load(client, CATALOG_SNAPSHOT, keys::snapshot(number)).await?;
                    if snapshot.sequence != number {
                        return Err(format!("object {} is of entry {}", keys::snapshot(number), snapshot.sequence));
                    }
                    (catalog, entries, has_read) = (Arc::new(snapshot), Vec::new(), false);
                }
                Missed::Entries(last) if !has_read && last > catalog.sequence + entries.len() as u64 => {
                    let numbers = catalog.sequence + entries.len() as u64 + 1..=last;
                    let reads =
                        stream::iter(numbers).map(|number| self.load(client, CATALOG_ENTRY, keys::entry(number)));
                    entries.extend(reads.buffered(READ_AT_ONCE).try_collect::<Vec<Entry>>().await?);
                    has_read = true;
                }
                Missed::Entries(_) => return self.extend(catalog, entries).await,
            }
        }
    }

    async fn extend(&self, mut catalog: Arc<Catalog>, entries: Vec<Entry>) -> Result<Arc<Catalog>, String> {
        let work = move || match entries.iter().all(|entry| Arc::make_mut(&mut catalog).apply(entry)) {
            true => Ok(catalog),
            false => Err(format!("object {} is of another catalog", keys::entry(catalog.sequence + 1))),
        };
        self.blocking(work).await?
    }

    fn publish(&self, catalog: Arc<Catalog>) -> Arc<Catalog> {
        let is_newer = |known: &Option<Arc<Catalog>>| known.as_ref().is_none_or(|it| it.sequence < catalog.sequence);
        self.catalog.rcu(|known| if is_newer(known) { Some(catalog.clone()) } else { known.clone() });
        self.downloads.wake_readers();
        catalog
    }

    /// The catalog, with every entry that was written before the call. Calls that wait together share one read.
    pub(super) async fn sync(&self) -> Result<Arc<Catalog>, String> {
        let begun = self.syncs.load(Relaxed);
        let mut last = self.writer.lock().await;
        if self.syncs.load(Relaxed) == begun || last.is_none() {
            self.syncs.fetch_add(1, Relaxed);
            *last = None;
            let read = self.read_catalog(&self.client, self.catalog().unwrap_or_default(), None).await;
            *last = Some(read.map(|catalog| drop(self.publish(catalog))));
        }
        let catalog = last.clone().unwrap_or(Ok(())).map(|()| self.catalog().unwrap_or_default())?;
        catalog.check_history(&self.shared.cache.view().metadata).map(|()| catalog)
    }

    /// Reads the catalog at the start, and again whenever this copy seems to be behind.
    pub(super) async fn follow_catalog(&self) {
        let mut backoff = Backoff::default();
        loop {
            if self.shared.problems.note(Work::Catalog, self.sync().await).is_some() {
                backoff = Backoff::default();
                sleep(SYNC_PAUSE).await;
                self.is_stale.notified().await;
            } else {
                backoff.wait().await;
            }
        }
    }

    /// Takes an entry from the broker that wrote it, which saves asking the bucket.
    pub(super) async fn handle_entry(&self, sealed: Bytes) {
        let applied = async {
            let entry: Entry = self.blocking(move || CATALOG_ENTRY.unseal(&sealed)).await.ok()?.ok()?;
            let catalog = self.catalog()?;
            if catalog.last_entry != entry.id {
                self.publish(self.extend(catalog, vec![entry]).await.ok()?);
            }
            Some(())
        };
        if applied.await.is_none() {
            self.is_stale.notify_one();
        }
    }

    /// Writes those of the changes that the newest catalog admits. The catalog that it returns shows which those were.
    pub(super) async fn commit(&self, changes: Vec<Change>) -> Result<Arc<Catalog>, String> {
        self.write_entry(changes).await.inspect_err(|_| {
            // If the bucket is not what its copies say, no broker may go on dropping segments.
            self.is_stale.notify_one();
            self.announce(Bytes::new());
        })
    }

    async fn write_entry(&self, mut changes: Vec<Change>) -> Result<Arc<Catalog>, String> {
        let _writer = self.writer.lock().await;
        for attempt in 0..COMMIT_ATTEMPTS {
            let before = self.catalog().ok_or("the catalog has not been read yet")?;
            changes.retain(|change| before.admits(change));
            if changes.is_empty() {
                return Ok(before);
            }
            let (random, metadata) = (self.shared.platform.random() as u64, self.shared.cache.view().metadata.clone());
            before.check_history(&metadata)?;
            let entry =
                Entry { id: random, parent: before.last_entry, version: metadata.version, changes: changes.clone() };
            let (number, sealed) = (before.sequence + 1, self.seal(CATALOG_ENTRY, entry.clone()).await?);
            let is_written = self.client.create(&keys::entry(number), sealed.clone()).await?;
            let after = self.publish(self.read_catalog(&self.client, before, is_written.then_some(entry)).await?);
            if is_written {
                // An entry that may have been written over a deleted one is not passed on.
                self.announce(if after.last_entry == random { sealed } else { Bytes::new() });
                self.store_snapshot(&after).await?;
                return Ok(after);
            }
            sleep(Duration::from_millis(random % (1 << attempt.min(8)))).await;
        }
        Err("other brokers keep writing the catalog first".to_owned())
    }

    /// Sends the peers an entry. An empty one has them read the bucket.
    fn announce(&self, sealed: Bytes) {
        let view = self.shared.cache.view();
        for peer in view.metadata.brokers.keys().filter(|peer| **peer != view.me) {
            let told = self.shared.peers.ask(&view.metadata, *peer, Query::CatalogEntry(sealed.clone()));
            self.shared.platform.spawn(Pool::Network, timeout(PEER_TIMEOUT, told));
        }
    }

    async fn store_snapshot(&self, catalog: &Arc<Catalog>) -> Result<(), String> {
        if !catalog.is_snapshot_due() {
            return Ok(());
        }
        let sealed = self.seal(CATALOG_SNAPSHOT, catalog.clone()).await?;
        self.client.put(&keys::snapshot(catalog.sequence), vec![sealed]).await
    }
}
