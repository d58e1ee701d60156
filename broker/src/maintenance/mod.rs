//! Background work on the logs.
//!
//! Each volume has its own set of tasks, so a disk that hangs holds up no other. A task works in rounds on the
//! blocking pool, and holds no thread between rounds. It takes a partition's lock to prepare and to finish a job, and
//! for the swap that ends a move or a repair.

mod checkpoints;
mod compaction;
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
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, sleep_until};

use crate::broker::Broker;
use crate::clock;
use crate::disks::Disk;
use crate::log_limit::LogLimit;
use crate::partition::Partition;
use crate::view::View;
pub use queries::answer;

/// How soon a volume that has failed is let go of, and one that has come back is looked after.
const SUPERVISION_INTERVAL: Duration = Duration::from_millis(250);
/// How soon a task that is waiting sees that its interval has been shortened.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// Where a task works.
#[derive(Clone)]
struct VolumeContext {
    broker: Arc<Broker>,
    disk: Arc<Disk>,
}

/// Why work on one partition ended early. The next round tries again.
enum Interrupted {
    /// The replica has left this broker, or its volume has failed.
    Closed,
    Log(LogError),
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

trait Task: Send + 'static {
    /// About the time from the end of one round to the start of the next.
    fn interval(&self, view: &View) -> Duration;

    /// Whether this round could find anything to do. It must not block, and spares an idle broker a change of thread.
    fn has_work(&mut self, _: &VolumeContext) -> bool {
        true
    }

    /// It may block.
    fn round(&mut self, context: &VolumeContext);
}

/// Runs on the network runtime once the broker is registered.
pub async fn run(broker: Arc<Broker>) {
    let mut maintained: Vec<(Arc<Disk>, JoinSet<()>)> = Vec::new();
    let (throttle, mut moving) = (Arc::default(), moves::Moving::default());
    while !broker.stopped.is_cancelled() {
        maintained.retain(|(disk, _)| disk.is_online());
        for disk in broker.disks.online() {
            if !maintained.iter().any(|(known, _)| Arc::ptr_eq(known, &disk)) {
                maintained.push((disk.clone(), begin(VolumeContext { broker: broker.clone(), disk }, &throttle)));
            }
        }
        moving.report_arrivals(&broker);
        tokio::select! {
            () = sleep_until(clock::next_beat(SUPERVISION_INTERVAL)) => {}
            () = broker.stopped.cancelled() => {}
        }
    }
}

fn begin(context: VolumeContext, throttle: &Arc<throttle::Throttle>) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    tasks.spawn(perform(context.clone(), health::Health::default()));
    tasks.spawn(perform(context.clone(), checkpoints::Checkpoints::default()));
    tasks.spawn(checkpoints::flush_on_time(context.clone()));
    tasks.spawn(perform(context.clone(), retention::Expiry));
    tasks.spawn(perform(context.clone(), retention::Trash));
    tasks.spawn(perform(context.clone(), compaction::Cleaner));
    tasks.spawn(perform(context.clone(), scrub::Scrub::default()));
    tasks.spawn(perform(context.clone(), repair::Repairs::default()));
    tasks.spawn(perform(context, moves::Moves::new(throttle.clone())));
    tasks
}

async fn perform(context: VolumeContext, mut task: impl Task) {
    loop {
        if task.has_work(&context) {
            let here = context.clone();
            let round = spawn_blocking(move || {
                task.round(&here);
                task
            });
            let Ok(returned) = round.await else { return };
            task = returned;
        }
        let ended = Instant::now();
        loop {
            let interval = task.interval(&context.broker.view());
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
    fn is_live(&self) -> bool {
        self.disk.is_online() && !self.broker.stopped.is_cancelled()
    }

    fn holds(&self, partition: &Partition) -> bool {
        Arc::ptr_eq(&partition.disk.load(), &self.disk)
    }

    /// The replicas on this volume.
    fn partitions(&self) -> Vec<Arc<Partition>> {
        self.broker.view().partitions().filter(|partition| self.holds(partition)).cloned().collect()
    }

    /// Logs what went wrong, and takes the volume offline if that calls for it.
    fn attempt<T>(
        &self,
        what: &str,
        partition: &Partition,
        work: impl FnOnce() -> Result<T, Interrupted>,
    ) -> Option<T> {
        static LINES: LogLimit = LogLimit::new();
        match work() {
            Ok(value) => return Some(value),
            Err(Interrupted::Closed | Interrupted::Log(LogError::Stale | LogError::Stopped)) => {}
            Err(Interrupted::Log(error)) if error.is_volume_failure() && self.holds(partition) => {
                self.disk.fail(&error)
            }
            Err(Interrupted::Log(error)) => {
                if let Some(unlogged) = LINES.admit() {
                    tracing::warn!(%partition, %error, unlogged, "could not {what}");
                }
            }
        }
        None
    }
}

/// Runs a job on this thread, and takes the lock to finish it.
fn complete<T: Send + 'static>(partition: &Arc<Partition>, job: Job<T>) -> Result<T, Interrupted> {
    let done = job.run();
    Ok(partition.lock()?.log.finish(done)?)
}

fn checkpoint(partition: &Arc<Partition>) -> Result<(), Interrupted> {
    let job = partition.lock()?.log.checkpoint();
    complete(partition, job.into())?;
    partition.lock()?.log_changed();
    Ok(())
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
