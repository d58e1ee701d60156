//! One coordinator: a state machine, and the task that writes its changes to its partition.
//!
//! Requests change the machine under a lock and queue its writes. They never append themselves, so a client that
//! goes away in the middle of one cannot leave the machine and the log out of step.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use paceline_coordinator::{Machine, Write};
use paceline_protocol::transactions::{Scope, TransactionMarker};
use paceline_protocol::{LeaderEpoch, Offset, PartitionId};
use paceline_wire::ErrorCode;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::log::{Failure, InternalLog};
use super::{Context, Hosted};
use crate::platform::Pool;
use crate::replicas::partition::Marked;

/// While this much waits to be written, requests are refused.
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// A request waits this long for a coordinator that is loading, before the client is told to ask again.
const LOAD_PATIENCE: Duration = Duration::from_millis(500);
const RELOAD_PAUSE: Duration = Duration::from_millis(200);
const UNREADABLE_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Loading,
    /// All that was issued up to this count is committed.
    Committed(u64),
    Resigned,
}

enum Entry {
    Records(Write),
    /// The log may refuse a marker, so the machine hears of it only once it is in.
    Marker(TransactionMarker, Option<Scope>, oneshot::Sender<Marked>),
}

struct Active<H> {
    hosted: H,
    queue: Vec<Entry>,
    queued_bytes: usize,
    /// Rises with each entry that is queued, and with each input that leaves deferred writes in the machine.
    issued: u64,
}

pub struct Shard<H> {
    pub id: PartitionId,
    pub epoch: LeaderEpoch,
    pub context: Arc<Context>,
    active: Mutex<Option<Active<H>>>,
    progress: watch::Sender<Progress>,
    queued: Notify,
    committed_end: Mutex<Offset>,
}

impl<H: Hosted> Shard<H> {
    pub(super) fn start(context: &Arc<Context>, id: PartitionId, epoch: LeaderEpoch) -> Arc<Self> {
        let progress = watch::Sender::new(Progress::Loading);
        let (active, queued, committed_end) = (Mutex::new(None), Notify::new(), Mutex::default());
        let shard = Arc::new(Self { id, epoch, context: context.clone(), active, progress, queued, committed_end });
        context.platform.spawn(Pool::Network, shard.clone().live());
        shard
    }

    pub(super) fn resign(&self) {
        self.progress.send_replace(Progress::Resigned);
    }

    pub(super) fn has_resigned(&self) -> bool {
        *self.progress.borrow() == Progress::Resigned
    }

    /// Where its log ended at the last commit.
    pub fn committed_end(&self) -> Offset {
        *self.committed_end.lock()
    }

    /// Changes with every commit.
    pub fn watch(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    /// Gives the machine an input. What comes back must not reach a client before [`Shard::committed`].
    pub fn act<T>(&self, input: impl FnOnce(&mut H) -> T) -> Result<T, ErrorCode> {
        let view = self.context.cache.view();
        let partitions = view.metadata.topic(self.id.topic).map_or(0, |topic| topic.partitions.len());
        let shards = partitions.div_ceil(view.metadata.brokers.len().max(1));
        self.with_active(|active| {
            active.hosted.refresh(&self.context, &view, shards.max(1));
            // So that no request sees a session or a transaction that should have ended since the last tick.
            active.hosted.machine().handle_tick(super::now());
            let output = input(&mut active.hosted);
            while !active.hosted.machine().has_only_deferred_writes()
                && let Some(write) = active.hosted.machine().poll_write()
            {
                let is_superseded = |last: &mut Entry| {
                    H::SKIPS_SUPERSEDED_WRITES && matches!(last, Entry::Records(last) if write.supersedes(last))
                };
                if let Some(Entry::Records(superseded)) = active.queue.pop_if(is_superseded) {
                    active.queued_bytes -= superseded.bytes();
                }
                active.queued_bytes += write.bytes();
                self.push(active, Entry::Records(write));
            }
            if active.hosted.machine().has_only_deferred_writes() {
                self.issue(active);
            }
            active.hosted.deliver();
            output
        })
    }

    /// Gives the machine a request, and returns the result once it is safe to send.
    pub async fn run<T>(&self, request: impl FnOnce(&mut H) -> Result<T, ErrorCode>) -> Result<T, ErrorCode> {
        self.ready().await?;
        let result = self.act(request)?;
        self.committed().await?;
        result
    }

    /// Whether it has loaded, and has room for more writes.
    pub async fn ready(&self) -> Result<(), ErrorCode> {
        let _ = timeout(LOAD_PATIENCE, self.reach(Progress::Committed(0))).await;
        let has_room = self.with_active(|active| active.queued_bytes < MAX_QUEUED_BYTES)?;
        if has_room { Ok(()) } else { Err(ErrorCode::COORDINATOR_NOT_AVAILABLE) }
    }

    /// Waits until everything that the machine has done so far is committed.
    pub async fn committed(&self) -> Result<(), ErrorCode> {
        let issued = Progress::Committed(self.with_active(|active| active.issued)?);
        match timeout(self.context.cache.view().config.offsets_commit_timeout, self.reach(issued)).await {
            Ok(Progress::Committed(_)) => Ok(()),
            Ok(_) => Err(ErrorCode::NOT_COORDINATOR),
            Err(_) => Err(ErrorCode::COORDINATOR_NOT_AVAILABLE),
        }
    }

    /// Queues a marker behind the machine's writes. `note` runs under the same lock.
    pub fn queue_marker(
        &self,
        marker: TransactionMarker,
        scope: Option<Scope>,
        note: impl FnOnce(&mut H),
    ) -> Result<oneshot::Receiver<Marked>, ErrorCode> {
        let (sender, receiver) = oneshot::channel();
        self.with_active(|active| {
            note(&mut active.hosted);
            active.queued_bytes += 8 * size_of::<Entry>();
            self.push(active, Entry::Marker(marker, scope, sender));
            receiver
        })
    }

    fn push(&self, active: &mut Active<H>, entry: Entry) {
        active.queue.push(entry);
        self.issue(active);
    }

    /// Has answers from now on wait for the next round of appends.
    fn issue(&self, active: &mut Active<H>) {
        active.issued += 1;
        self.queued.notify_one();
    }

    fn with_active<T>(&self, use_it: impl FnOnce(&mut Active<H>) -> T) -> Result<T, ErrorCode> {
        let progress = *self.progress.borrow();
        match progress {
            Progress::Loading => Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
            Progress::Committed(_) => self.active.lock().as_mut().map(use_it).ok_or(ErrorCode::NOT_COORDINATOR),
            Progress::Resigned => Err(ErrorCode::NOT_COORDINATOR),
        }
    }

    async fn reach(&self, goal: Progress) -> Progress {
        self.watch().wait_for(|progress| *progress >= goal).await.map_or(Progress::Resigned, |progress| *progress)
    }

    fn advance(&self, to: Progress) {
        self.progress.send_modify(|progress| *progress = to.max(*progress));
    }

    async fn live(self: Arc<Self>) {
        let serve = async {
            let Err(failure) = self.serve().await;
            self.active.lock().take();
            let (topic, partition) = (H::TOPIC, self.id.index);
            let pause = if let Failure::Unreadable(_) = failure {
                tracing::error!(topic, partition, %failure, "a coordinator cannot start");
                UNREADABLE_PAUSE
            } else {
                tracing::debug!(topic, partition, %failure, "a coordinator stopped");
                RELOAD_PAUSE
            };
            // Its successor starts once it has resigned. Until then, those who wait for a commit are not kept.
            self.progress.send_if_modified(|progress| {
                let was_serving = matches!(progress, Progress::Committed(_));
                *progress = if was_serving { Progress::Resigned } else { *progress };
                was_serving
            });
            sleep(pause).await;
        };
        tokio::select! {
            biased;
            _ = self.reach(Progress::Resigned) => {}
            () = serve => self.resign(),
        }
        self.active.lock().take();
    }

    async fn serve(self: &Arc<Self>) -> Result<std::convert::Infallible, Failure> {
        let log = InternalLog::open(&self.context.cache, self.id, self.epoch).await?;
        let mut hosted = {
            let view = self.context.cache.view();
            let placed = view.metadata.partition(self.id).filter(|placed| placed.leader_epoch == self.epoch);
            H::new(&self.context, &view, placed.ok_or(ErrorCode::NOT_COORDINATOR)?)
        };
        log.replay(hosted.machine()).await?;
        hosted.handle_loaded();
        *self.active.lock() = Some(Active { hosted, queue: Vec::new(), queued_bytes: 0, issued: 0 });
        self.advance(Progress::Committed(0));
        let mut tasks = FuturesUnordered::new();
        loop {
            let (entries, issued, due) = self.with_active(|active| {
                active.queued_bytes = 0;
                active.queue.extend(std::iter::from_fn(|| active.hosted.machine().poll_write()).map(Entry::Records));
                let due: Vec<_> = std::iter::from_fn(|| active.hosted.poll_task(self)).collect();
                (std::mem::take(&mut active.queue), active.issued, due)
            })?;
            let mut marked = Vec::new();
            for entry in entries {
                match entry {
                    Entry::Records(write) => log.append(&write).await?,
                    Entry::Marker(marker, scope, sender) => {
                        let outcome = log.append_marker(&marker, scope).await?;
                        self.with_active(|active| active.hosted.handle_marker(&marker, outcome))?;
                        marked.push((sender, outcome));
                    }
                }
            }
            let end = log.commit().await?;
            *self.committed_end.lock() = end;
            self.advance(Progress::Committed(issued));
            for (sender, outcome) in marked {
                let _ = sender.send(outcome);
            }
            while let Some(Some(_)) = tasks.next().now_or_never() {}
            tasks.extend(due.into_iter().map(|task| self.context.platform.start(Pool::Network, task)));
            self.queued.notified().await;
        }
    }
}
