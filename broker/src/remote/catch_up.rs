//! A new leader that may lack what the bucket has: after a restore, or after every replica has lost records.
//!
//! It serves nobody until it has looked. Otherwise its shorter log would take the place of the only copy that is left.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use paceline_protocol::{LeaderEpoch, Offset, PartitionId};
use paceline_remote::range::CHUNK_BYTES;
use paceline_remote::{Catalog, CatchUp, Change, Edit, Manifest};
use paceline_wire::ErrorCode;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout_at};

use super::problems::Work;
use super::read::RemoteLog;
use super::{Backoff, Remote, Store};
use crate::platform::{Pool, Task};
use crate::replicas::partition::{Locked, Partition, State};
use crate::replicas::view::View;

const CONNECT_POLL: Duration = Duration::from_millis(50);
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// More could overflow the clock.
const LONGEST_WAIT: Duration = Duration::from_secs(1 << 30);
const AT_ONCE: usize = 8;

enum Failure {
    Deposed,
    /// It will pass by itself.
    Later,
    Bucket(String),
}

impl From<ErrorCode> for Failure {
    fn from(code: ErrorCode) -> Self {
        if code == ErrorCode::NOT_ENOUGH_REPLICAS { Failure::Later } else { Failure::Deposed }
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Failure::Bucket(cause)
    }
}

struct Leader {
    remote: Arc<Remote>,
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    is_internal: bool,
    turns: Arc<Turns>,
}

/// The groups' offsets may take long to download, and must not hold up the other logs.
struct Turns {
    restarts: Semaphore,
    copies: Semaphore,
}

pub async fn run(remote: &Arc<Remote>) {
    let (shared, turns) =
        (&remote.shared, Arc::new(Turns { restarts: Semaphore::new(AT_ONCE), copies: Semaphore::new(AT_ONCE) }));
    let mut applied = shared.cache.applied.subscribe();
    let mut running: BTreeMap<(PartitionId, LeaderEpoch), (Arc<Partition>, Task<()>)> = BTreeMap::new();
    loop {
        let (view, mut before) = (shared.cache.view(), std::mem::take(&mut running));
        for topic in view.metadata.topics() {
            let may_wait = topic.indexed().filter(|(_, placed)| {
                placed.leader == Some(view.me) && (placed.recovered_in.is_some() || topic.settings.restored.is_some())
            });
            for (partition, epoch) in may_wait.filter_map(|(id, it)| Some((view.partition(id)?, it.leader_epoch))) {
                let known = before.remove(&(partition.id, epoch)).filter(|(known, _)| Arc::ptr_eq(known, partition));
                let start = || {
                    let (remote, turns, is_internal) = (remote.clone(), turns.clone(), topic.is_internal());
                    let leader = Leader { remote, partition: partition.clone(), epoch, is_internal, turns };
                    (partition.clone(), shared.platform.start(Pool::Network, leader.run()))
                };
                running.insert((partition.id, epoch), known.unwrap_or_else(start));
            }
        }
        drop((view, before));
        let _ = applied.changed().await;
    }
}

/// Every replica notes when its log has all that the bucket has, so that it need not wait if it leads during an outage.
pub async fn check_logs(store: &Store) {
    let mut seen = Weak::new();
    loop {
        sleep(CHECK_INTERVAL).await;
        let (view, known) = (store.shared.cache.view(), store.catalog());
        let Some(known) = known.filter(|_| seen.as_ptr() != Arc::as_ptr(&view)) else { continue };
        let current = Arc::downgrade(&view);
        let find = move || {
            let logs = unchecked_logs(&view);
            let is_any_complete = logs.iter().any(|(log, _)| log.lock().is_ok_and(|it| is_complete(&it, &known)));
            (logs, is_any_complete)
        };
        let Ok((logs, is_any_complete)) = store.blocking(find).await else { continue };
        if logs.is_empty() {
            seen = current;
        }
        // Only a catalog that is read after the election counts.
        if is_any_complete && let Ok(catalog) = store.sync().await {
            let _ = store.blocking(move || note_complete(&logs, &catalog)).await;
        }
    }
}

/// Each with its [`State::unchecked_since`].
fn unchecked_logs(view: &View) -> Vec<(Arc<Partition>, LeaderEpoch)> {
    let unchecked = |partition: &Arc<Partition>| {
        let since = partition.lock().ok().filter(|state| state.is_uploaded())?.unchecked_since(&view.metadata)?;
        Some((partition.clone(), since))
    };
    view.partitions().filter_map(unchecked).collect()
}

fn is_complete(state: &State, catalog: &Catalog) -> bool {
    let (log, committed) = (state.remote_log(), state.log.high_watermark());
    let is_within = |manifest: &Arc<Manifest>| {
        manifest.end <= committed.min(log.agrees_to(manifest)) && log.lacks_markers_of(manifest).next().is_none()
    };
    !state.awaits_remote() && catalog.manifests.get(&state.log.id()).is_none_or(is_within)
}

fn note_complete(logs: &[(Arc<Partition>, LeaderEpoch)], catalog: &Catalog) {
    for (partition, since) in logs {
        if let Some(mut state) = partition.lock().ok().filter(|state| is_complete(state, catalog)) {
            state.log.note_remote_checked(*since);
        }
    }
}

impl Leader {
    fn lock(&self) -> Result<Locked<'_>, ErrorCode> {
        let state = self.partition.lock()?;
        state.check_leader().and(state.check_epoch(self.epoch.0))?;
        if state.awaits_remote() { Ok(state) } else { Err(ErrorCode::NOT_LEADER_OR_FOLLOWER) }
    }

    async fn run(self) {
        // The view may be ahead of the replica.
        let _ = self.partition.wait_for(|it| Ok((it.replica.leader_epoch() >= Some(self.epoch)).then_some(()))).await;
        let (problems, mut backoff, mut has_failed) = (&self.remote.shared.problems, Backoff::default(), false);
        let gives_up_at =
            Instant::now() + self.remote.shared.cache.view().config.remote_recovery_wait.min(LONGEST_WAIT);
        loop {
            match self.attempt(gives_up_at).await {
                Ok(()) | Err(Failure::Deposed) => break,
                Err(Failure::Later) => {}
                Err(Failure::Bucket(cause)) => {
                    let cause = format!("{} takes no writes until it has read the bucket: {cause}", self.partition);
                    has_failed = problems.note::<()>(Work::CatchUp, Err(cause)).is_none();
                }
            }
            backoff.wait().await;
        }
        if has_failed {
            problems.note(Work::CatchUp, Ok(()));
        }
    }

    async fn synced(&self) -> Result<Arc<Store>, String> {
        loop {
            if let Some(store) = self.remote.store.load_full() {
                return store.sync().await.map(|_| store);
            }
            self.remote.shared.problems.of(Work::Connect).map_or(Ok(()), Err)?;
            sleep(CONNECT_POLL).await;
        }
    }

    fn manifest(&self) -> Arc<Manifest> {
        self.remote.catalog().and_then(|catalog| catalog.manifests.get(&self.partition.id).cloned()).unwrap_or_default()
    }

    fn action(&self, state: &State, manifest: &Manifest) -> CatchUp {
        state.remote_log().catch_up(manifest, self.is_internal)
    }

    async fn attempt(&self, gives_up_at: Instant) -> Result<(), Failure> {
        let lacks_records = |state: Locked<'_>| {
            state.cannot_do_without_remote() || self.action(&state, &self.manifest()) != CatchUp::Nothing
        };
        let store = match self.lock().map(lacks_records)? {
            true => self.synced().await?,
            false => match timeout_at(gives_up_at, self.synced()).await {
                Ok(Ok(store)) => store,
                Ok(Err(cause)) if Instant::now() < gives_up_at => return Err(Failure::Bucket(cause)),
                _ => return Ok(self.lock()?.finish_catching_up(&self.manifest())?),
            },
        };
        let manifest = self.manifest();
        let (action, end) = self.lock().map(|state| (self.action(&state, &manifest), state.log.end()))?;
        if action != CatchUp::Nothing {
            let _turn = if action == CatchUp::Copy { &self.turns.copies } else { &self.turns.restarts }.acquire().await;
            tracing::info!(partition = %self.partition, from = %end, to = %manifest.end, "taking records from the bucket");
            if action == CatchUp::Restart {
                self.restart(&store, manifest).await
            } else {
                self.copy(store, manifest).await
            }?;
        }
        Ok(self.lock()?.finish_catching_up(&self.manifest())?)
    }

    async fn restart(&self, store: &Store, mut manifest: Arc<Manifest>) -> Result<(), Failure> {
        if !manifest.open.is_empty() {
            store
                .commit(vec![Change::Edit(Edit { cuts: true, ..manifest.edit(self.partition.id, self.epoch) })])
                .await?;
            manifest = self.manifest();
        }
        if !manifest.open.is_empty() || self.action(&*self.lock()?, &manifest) != CatchUp::Restart {
            return Err(Failure::Later);
        }
        self.restart_at(manifest.end, manifest).await
    }

    async fn restart_at(&self, offset: Offset, manifest: Arc<Manifest>) -> Result<(), Failure> {
        let (partition, epoch) = (self.partition.clone(), self.epoch);
        let restart = move || partition.lock()?.restart_from_remote(epoch, offset, &manifest);
        let restarted = self.partition.disk.load_full().run_blocking(restart).await.ok_or(Failure::Deposed)?;
        restarted.map_err(|_| Failure::Later)
    }

    async fn copy(&self, store: Arc<Store>, manifest: Arc<Manifest>) -> Result<(), Failure> {
        if self.lock()?.log.end() < manifest.start {
            self.restart_at(manifest.start, manifest.clone()).await?;
        }
        let log = RemoteLog::whole(store, self.partition.clone(), manifest);
        loop {
            let end = self.lock()?.log.end();
            let Some(batches) = log.fetch(end, CHUNK_BYTES, false).await? else { return Ok(()) };
            self.lock()?.append_from_remote(&batches.bytes).map_err(|error| error.to_string())?;
            tokio::task::yield_now().await;
        }
    }
}
