//! Keeping logs in an object store. The rules are in `paceline-remote`, and this moves their objects.

mod catalog;
mod catch_up;
mod client;
mod coordinator;
mod downloads;
mod lookups;
mod objects;
mod problems;
mod read;
mod restore;
mod status;
mod upload;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use paceline_protocol::Moment;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::remote::ObjectStore;
use paceline_remote::Catalog;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use self::client::Client;
use self::downloads::Downloads;
use self::problems::{Problems, Work};
pub use self::read::{Download, Read, RemoteLog, Sought};
use crate::metrics::Metrics;
use crate::platform::{Platform, Pool, Task};
use crate::replicas::{MetadataCache, Notices};
use crate::rpc::{ControllerLink, Peers};

const BACKOFF: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(5));

/// A broker's access to the object store, if the cluster has one.
pub struct Remote {
    pub shared: Arc<Shared>,
    /// None until the prefix is known to be this cluster's.
    pub store: ArcSwapOption<Store>,
}

/// What is the same for every store.
pub struct Shared {
    pub platform: Arc<dyn Platform>,
    /// This broker's control endpoint.
    pub address: String,
    pub cache: Arc<MetadataCache>,
    pub controller: Arc<ControllerLink>,
    pub peers: Arc<Peers>,
    pub notices: Arc<Notices>,
    pub metrics: Arc<Metrics>,
    pub problems: Problems,
}

/// The object store, for as long as its settings stay the same.
pub struct Store {
    shared: Arc<Shared>,
    settings: Arc<ObjectStore>,
    client: Client,
    /// The URL of a restore's prefix, and its client.
    source: Mutex<Option<(String, Client)>>,
    catalog: ArcSwapOption<Catalog>,
    /// Held to read or write the bucket's catalog. It has the outcome of the last read.
    writer: tokio::sync::Mutex<Option<Result<(), String>>>,
    syncs: AtomicU64,
    is_stale: Notify,
    /// Changes when all that is committed is to be uploaded now.
    flushes: watch::Sender<()>,
    /// Since when the longest-waiting partition has been due for an upload.
    due_since: Mutex<Option<Moment>>,
    downloads: Arc<Downloads>,
}

struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Backoff(BACKOFF.0)
    }
}

impl Backoff {
    async fn wait(&mut self) {
        sleep(self.0).await;
        self.0 = (self.0 * 2).min(BACKOFF.1);
    }
}

/// Keeps a task running for the cluster's object store.
pub async fn run(remote: Arc<Remote>) {
    let shared = &remote.shared;
    let mut applied = shared.cache.applied.subscribe();
    let mut running: Option<(Option<Arc<ObjectStore>>, Task<()>)> = None;
    loop {
        let wanted = {
            let declared = &applied.borrow_and_update().declared;
            declared.has_had_object_store().then(|| declared.object_store.clone())
        };
        if wanted.as_ref() != running.as_ref().map(|(settings, _)| settings) {
            drop(running.take());
            remote.store.store(None);
            shared.problems.clear();
            shared.report(None, Duration::ZERO);
            let start = |settings| shared.platform.start(Pool::Network, serve(remote.clone(), settings));
            running = wanted.map(|settings| (settings.clone(), start(settings)));
        }
        let _ = applied.changed().await;
    }
}

async fn serve(remote: Arc<Remote>, settings: Option<Arc<ObjectStore>>) {
    let Some(settings) = settings else { return status::watch_without_store(&remote.shared).await };
    let work = async {
        let mut backoff = Backoff::default();
        let store = loop {
            match remote.shared.problems.note(Work::Connect, Store::connect(&remote.shared, &settings).await) {
                Some(store) => break Arc::new(store),
                None => backoff.wait().await,
            }
        };
        remote.store.store(Some(store.clone()));
        tokio::join!(
            biased;
            store.follow_catalog(),
            upload::run(&store),
            coordinator::run(&store),
            catch_up::check_logs(&store),
            status::watch_gaps(&store),
        );
    };
    tokio::join!(biased; work, catch_up::run(&remote), status::run(&remote));
}

impl Remote {
    pub async fn answer(&self, query: Query) -> Reply {
        match (query, self.store.load_full()) {
            (Query::Backup { flush }, store) => Reply::Backup(status::describe(&self.shared, store, flush).await),
            (Query::CatalogEntry(sealed), Some(store)) => {
                store.handle_entry(sealed).await;
                Reply::Committed
            }
            _ => Reply::Failed("the broker has no object store yet".to_owned()),
        }
    }

    /// The copy of the catalog may be behind, which is safe for all that is decided from it.
    pub fn catalog(&self) -> Option<Arc<Catalog>> {
        self.store.load().as_ref()?.catalog()
    }

    /// Whether segments may leave the disks on the catalog's word. The bucket must not have been found to differ from it.
    pub fn is_trusted(&self) -> bool {
        let metadata = self.shared.cache.view().metadata.clone();
        self.shared.problems.of(Work::Catalog).is_none()
            && self.catalog().is_some_and(|catalog| catalog.check_history(&metadata).is_ok())
    }

    /// Has the catalog read again, in case a peer's entry has not arrived.
    pub fn refresh(&self) {
        self.store.load().iter().for_each(|store| store.is_stale.notify_one());
    }
}

impl Shared {
    async fn open(&self, settings: &Arc<ObjectStore>, url: &str) -> Result<Client, String> {
        let (platform, settings, url) = (self.platform.clone(), settings.clone(), url.to_owned());
        let opened = self.platform.run_blocking(move || platform.open_bucket(&settings, &url)).await;
        Ok(Client { bucket: opened.ok_or("the broker is stopping")??, metrics: self.metrics.clone() })
    }
}

impl Store {
    async fn connect(shared: &Arc<Shared>, settings: &Arc<ObjectStore>) -> Result<Store, String> {
        let store = Store {
            shared: shared.clone(),
            settings: settings.clone(),
            client: shared.open(settings, &settings.url).await?,
            source: Mutex::default(),
            catalog: ArcSwapOption::empty(),
            writer: Default::default(),
            syncs: AtomicU64::new(0),
            is_stale: Notify::new(),
            flushes: watch::Sender::new(()),
            due_since: Mutex::default(),
            downloads: Arc::default(),
        };
        store.claim().await.map(|()| store)
    }

    fn catalog(&self) -> Option<Arc<Catalog>> {
        self.catalog.load_full()
    }

    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, String> {
        self.shared.platform.run_blocking(work).await.ok_or_else(|| "the broker is stopping".to_owned())
    }
}
