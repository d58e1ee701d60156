//! Background work on the logs.
//!
//! Each volume has its own set of duties, so a disk that hangs holds up no other. A duty works in rounds on the
//! blocking pool, takes a partition's lock only to prepare and to finish a job, and holds no thread between rounds.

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
use crate::partition::Partition;
use crate::trickle::Trickle;
use crate::view::View;
pub use queries::answer;

/// How soon a volume that has failed is let go of, and one that has come back is looked after.
const SUPERVISION_INTERVAL: Duration = Duration::from_millis(250);
/// How soon a duty that is waiting sees that its interval has been shortened.
const LONGEST_NAP: Duration = Duration::from_secs(1);

/// Where a duty works.
#[derive(Clone)]
struct Site {
    broker: Arc<Broker>,
    disk: Arc<Disk>,
}

/// Why work on one partition ended early. The next round tries again.
enum Halt {
    /// The replica has left this broker, or its volume has failed.
    Closed,
    Log(LogError),
}

impl From<ErrorCode> for Halt {
    fn from(_: ErrorCode) -> Self {
        Halt::Closed
    }
}

impl From<LogError> for Halt {
    fn from(error: LogError) -> Self {
        Halt::Log(error)
    }
}

trait Duty: Send + 'static {
    /// About the time from the end of one round to the start of the next.
    fn interval(&self, view: &View) -> Duration;

    /// Whether this round could find anything to do. It must not block, and spares an idle broker a change of thread.
    fn has_work(&mut self, _: &Site) -> bool {
        true
    }

    /// It may block.
    fn round(&mut self, site: &Site);
}

/// Runs on the network runtime once the broker is registered.
pub async fn run(broker: Arc<Broker>) {
    let mut tended: Vec<(Arc<Disk>, JoinSet<()>)> = Vec::new();
    let (throttle, mut moving) = (Arc::default(), moves::Moving::default());
    while !broker.stopped.is_cancelled() {
        tended.retain(|(disk, _)| disk.is_online());
        for disk in broker.disks.online() {
            if !tended.iter().any(|(known, _)| Arc::ptr_eq(known, &disk)) {
                tended.push((disk.clone(), begin(Site { broker: broker.clone(), disk }, &throttle)));
            }
        }
        moving.report_arrivals(&broker);
        tokio::select! {
            () = sleep_until(clock::next_beat(SUPERVISION_INTERVAL)) => {}
            () = broker.stopped.cancelled() => {}
        }
    }
}

fn begin(site: Site, throttle: &Arc<throttle::Throttle>) -> JoinSet<()> {
    let mut duties = JoinSet::new();
    duties.spawn(perform(site.clone(), health::Health::default()));
    duties.spawn(perform(site.clone(), checkpoints::Checkpoints::default()));
    duties.spawn(checkpoints::flush_on_time(site.clone()));
    duties.spawn(perform(site.clone(), retention::Expiry));
    duties.spawn(perform(site.clone(), retention::Trash));
    duties.spawn(perform(site.clone(), compaction::Cleaner));
    duties.spawn(perform(site.clone(), scrub::Scrub::default()));
    duties.spawn(perform(site.clone(), repair::Repairs::default()));
    duties.spawn(perform(site, moves::Moves::new(throttle.clone())));
    duties
}

async fn perform(site: Site, mut duty: impl Duty) {
    loop {
        if duty.has_work(&site) {
            let here = site.clone();
            let round = spawn_blocking(move || {
                duty.round(&here);
                duty
            });
            let Ok(rested) = round.await else { return };
            duty = rested;
        }
        let ended = Instant::now();
        loop {
            let interval = duty.interval(&site.broker.view());
            let left = interval.saturating_sub(ended.elapsed());
            if interval < SUPERVISION_INTERVAL * 2 {
                break sleep(left).await;
            } else if left < SUPERVISION_INTERVAL / 2 {
                break;
            }
            sleep_until(clock::next_beat(if left > LONGEST_NAP { LONGEST_NAP } else { SUPERVISION_INTERVAL })).await;
        }
    }
}

impl Site {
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
    fn attempt<T>(&self, what: &str, partition: &Partition, work: impl FnOnce() -> Result<T, Halt>) -> Option<T> {
        static LINES: Trickle = Trickle::new();
        match work() {
            Ok(value) => return Some(value),
            Err(Halt::Closed | Halt::Log(LogError::Stale | LogError::Stopped)) => {}
            Err(Halt::Log(error)) if error.is_volume_failure() && self.holds(partition) => self.disk.fail(&error),
            Err(Halt::Log(error)) => {
                if let Some(unlogged) = LINES.admit() {
                    tracing::warn!(%partition, %error, unlogged, "could not {what}");
                }
            }
        }
        None
    }
}

/// Runs a job on this thread, and takes the lock to finish it.
fn complete<T: Send + 'static>(partition: &Arc<Partition>, job: Job<T>) -> Result<T, Halt> {
    let done = job.run();
    Ok(partition.lock()?.log.finish(done)?)
}

fn checkpoint(partition: &Arc<Partition>) -> Result<(), Halt> {
    let job = partition.lock()?.log.checkpoint();
    complete(partition, job.into())?;
    partition.lock()?.log_changed();
    Ok(())
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
