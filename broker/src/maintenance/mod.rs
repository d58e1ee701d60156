//! Background work on the logs.
//!
//! Each volume has its own set of tasks, so a disk that hangs holds up no other. A task works in rounds on the
//! blocking pool, and holds no thread between rounds. It takes a partition's lock to prepare and to finish a job, and
//! for the swap that ends a move or a repair.

mod checkpoints;
mod compaction;
mod download;
mod health;
mod moves;
mod queries;
mod recopy;
mod repair;
mod retention;
mod scrub;
mod sources;
mod throttle;

use std::sync::Arc;
use std::time::Duration;

use paceline_log::{Job, LogError};
use paceline_wire::ErrorCode;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::metrics::Metrics;
use crate::platform::log_limit::LogLimit;
use crate::platform::{Platform, Pool, Task, clock};
use crate::remote::Remote;
use crate::replicas::disks::{Disk, Disks};
use crate::replicas::partition::Partition;
use crate::replicas::view::View;
use crate::replicas::{MetadataCache, Notices};
use crate::rpc::{ControllerLink, Peers};
pub use queries::answer;

/// How soon a volume that has failed is let go of, and one that has come back is looked after.
const SUPERVISION_INTERVAL: Duration = Duration::from_millis(250);
/// How soon a task that is waiting sees that its interval has been shortened.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// What the tasks of all volumes use.
pub struct Maintenance {
    pub platform: Arc<dyn Platform>,
    pub cache: Arc<MetadataCache>,
    pub disks: Arc<Disks>,
    pub notices: Arc<Notices>,
    pub controller: Arc<ControllerLink>,
    pub peers: Arc<Peers>,
    pub remote: Arc<Remote>,
    pub metrics: Arc<Metrics>,
    pub stopped: CancellationToken,
}

/// Where a task works.
#[derive(Clone)]
struct VolumeContext {
    shared: Arc<Maintenance>,
    disk: Arc<Disk>,
}

/// Why work on one partition ended early. The next round tries again.
enum Interrupted {
    /// The replica has left this broker, or its volume has failed.
    Closed,
    Log(LogError),
    Bucket(String),
}

impl From<ErrorCode> for Interrupted {
    fn from(_: ErrorCode) -> Self {
        Interrupted::Closed
    }
}

impl From<LogError> for Interrupted {
    fn from(error: LogError) -> Self {
        Interrupted::Log(error)
    }
}

trait Periodic: Send + 'static {
    /// About the time from the end of one round to the start of the next.
    fn interval(&self, view: &View) -> Duration;

    /// Whether this round could find anything to do. It must not block, and spares an idle broker a change of thread.
    fn has_work(&mut self, _: &VolumeContext) -> bool {
        true
    }

    /// It may block.
    fn round(&mut self, context: &VolumeContext) -> impl Future<Output = ()> + Send;
}

/// Runs on the network threads once the broker is registered.
pub async fn run(shared: Arc<Maintenance>) {
    let mut maintained: Vec<(Arc<Disk>, Vec<Task<()>>)> = Vec::new();
    let (throttle, mut moving) = (Arc::default(), moves::Moving::default());
    while !shared.stopped.is_cancelled() {
        maintained.retain(|(disk, _)| disk.is_online());
        for disk in shared.disks.online() {
            if !maintained.iter().any(|(known, _)| Arc::ptr_eq(known, &disk)) {
                maintained.push((disk.clone(), begin(&VolumeContext { shared: shared.clone(), disk }, &throttle)));
            }
        }
        moving.report_arrivals(&shared);
        shared.stopped.run_until_cancelled(sleep_until(clock::next_beat(SUPERVISION_INTERVAL))).await;
    }
}

fn begin(context: &VolumeContext, throttle: &Arc<throttle::Throttle>) -> Vec<Task<()>> {
    vec![
        context.start(health::Health::default()),
        context.start(checkpoints::Checkpoints::default()),
        context.shared.platform.start(Pool::Network, checkpoints::flush_on_time(context.clone())),
        context.start(retention::Expiry::default()),
        context.start(retention::Trash),
        context.start(compaction::Cleaner),
        context.start(download::Downloads::default()),
        context.start(scrub::Scrub::default()),
        context.start(repair::Repairs::default()),
        context.start(moves::Moves::new(throttle.clone())),
    ]
}

async fn perform(context: VolumeContext, mut task: impl Periodic) {
    loop {
        if task.has_work(&context) {
            let (here, (done, ended)) = (context.clone(), oneshot::channel());
            // A round is never cut short, since it may have files to clear up.
            context.shared.platform.spawn(Pool::Blocking, async move {
                here.disk.delay().await;
                task.round(&here).await;
                done.send(task).is_ok()
            });
            let Ok(returned) = ended.await else { return };
            task = returned;
        }
        let ended = Instant::now();
        loop {
            let interval = task.interval(&context.view());
            let left = interval.saturating_sub(ended.elapsed());
            if interval < SUPERVISION_INTERVAL * 2 {
                break sleep(left).await;
            } else if left < SUPERVISION_INTERVAL / 2 {
                break;
            }
            sleep_until(clock::next_beat(if left > LONGEST_SLEEP { LONGEST_SLEEP } else { SUPERVISION_INTERVAL }))
                .await;
        }
    }
}

impl VolumeContext {
    fn start(&self, task: impl Periodic) -> Task<()> {
        self.shared.platform.start(Pool::Network, perform(self.clone(), task))
    }

    fn view(&self) -> Arc<View> {
        self.shared.cache.view()
    }

    fn is_live(&self) -> bool {
        self.disk.is_online() && !self.shared.stopped.is_cancelled()
    }

    fn holds(&self, partition: &Partition) -> bool {
        Arc::ptr_eq(&partition.disk.load(), &self.disk)
    }

    /// The replicas on this volume.
    fn partitions(&self) -> Vec<Arc<Partition>> {
        self.view().partitions().filter(|partition| self.holds(partition)).cloned().collect()
    }

    /// Those that are to stay there. A purge would make a copy on its way to another volume begin again.
    fn compacted_partitions(&self) -> Vec<Arc<Partition>> {
        let view = self.view();
        let compacted = view.topics.values().filter(|topic| topic.config.cleanup_policy.compact);
        let partitions = compacted.flat_map(|topic| topic.partitions.iter().flatten());
        partitions.filter(|one| self.holds(one) && moves::destination(&view, one).is_none()).cloned().collect()
    }

    /// Logs what went wrong, and takes the volume offline if that calls for it.
    fn check<T>(&self, what: &str, partition: &Partition, outcome: Result<T, Interrupted>) -> Option<T> {
        static LINES: LogLimit = LogLimit::new();
        let warn = |error: &dyn std::fmt::Display| {
            if let Some(unlogged) = LINES.admit() {
                tracing::warn!(%partition, %error, unlogged, "could not {what}");
            }
        };
        match outcome {
            Ok(value) => return Some(value),
            Err(Interrupted::Closed | Interrupted::Log(LogError::Stale | LogError::Stopped)) => {}
            Err(Interrupted::Log(error)) if error.is_volume_failure() && self.holds(partition) => {
                self.disk.fail(&error)
            }
            Err(Interrupted::Log(error)) => warn(&error),
            Err(Interrupted::Bucket(cause)) => warn(&cause),
        }
        None
    }
}

/// Runs a job on this thread, and takes the lock to finish it.
async fn complete<T: Send + 'static>(partition: &Arc<Partition>, job: Job<T>) -> Result<T, Interrupted> {
    let disk = partition.disk.load_full();
    disk.delay().await;
    let done = job.run();
    disk.delay().await;
    Ok(partition.lock()?.log.finish(done)?)
}

async fn checkpoint(partition: &Arc<Partition>) -> Result<(), Interrupted> {
    let job = partition.lock()?.log.checkpoint();
    complete(partition, job.into()).await?;
    partition.lock()?.log_changed();
    Ok(())
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
