//! Syncing in the background: checkpoints, which bound recovery, and `flush.ms`.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use futures::StreamExt;
use paceline_log::CheckpointJob;
use paceline_wire::ErrorCode;

use super::{Periodic, VolumeContext};
use crate::replicas::partition::Partition;
use crate::replicas::view::View;

const INTERVAL: Duration = Duration::from_secs(5);
/// Every log that has changed gets a checkpoint this often.
const ROUNDS_PER_CHECKPOINT: u64 = 6;
/// A log gets one sooner once recovery would have this much to read.
const UNCHECKED_BYTES: u64 = 1 << 30;
/// So many checkpoints share their syncs. Each takes a kilobyte of memory meanwhile.
const LOGS_AT_ONCE: usize = 10_000;
const SYNCS_AT_ONCE: usize = 16;
const FLUSH_NAPS: (Duration, Duration) = (Duration::from_millis(2), Duration::from_secs(1));

#[derive(Default)]
pub struct Checkpoints {
    rounds: u64,
    /// The bytes that the broker had appended at each of the last two rounds.
    appended: [u64; 2],
}

impl Periodic for Checkpoints {
    fn interval(&self, _: &View) -> Duration {
        INTERVAL
    }

    /// A log gives up its memory in the second round after its last append.
    fn has_work(&mut self, context: &VolumeContext) -> bool {
        let appended = context.shared.metrics.appended_bytes();
        let [earlier, last] = self.appended;
        (self.rounds, self.appended) = (self.rounds + 1, [last, appended]);
        appended != earlier || self.rounds.is_multiple_of(ROUNDS_PER_CHECKPOINT)
    }

    async fn round(&mut self, context: &VolumeContext) {
        let all = self.rounds.is_multiple_of(ROUNDS_PER_CHECKPOINT);
        let mut due = context.partitions().into_iter().filter_map(|partition| {
            let mut state = partition.lock().ok().filter(|_| context.holds(&partition))?;
            state.log.rest();
            let due = state.log.needs_checkpoint() && (all || state.log.bytes_since_checkpoint() >= UNCHECKED_BYTES);
            let job = due.then(|| state.log.checkpoint())?;
            drop(state);
            Some((partition, job))
        });
        loop {
            let (partitions, jobs): (Vec<Arc<Partition>>, Vec<CheckpointJob>) = due.by_ref().take(LOGS_AT_ONCE).unzip();
            if jobs.is_empty() {
                return;
            }
            context.disk.delay().await;
            let done = context.disk.volume.checkpoint(jobs);
            context.disk.delay().await;
            for (partition, done) in partitions.iter().zip(done) {
                let finish = || {
                    let mut state = partition.lock()?;
                    state.log.finish(done)?;
                    state.log_changed();
                    Ok(())
                };
                context.check("write a checkpoint", partition, finish());
            }
        }
    }
}

/// A replica whose topic sets `flush.ms`.
struct Timed {
    partition: Arc<Partition>,
    interval: Duration,
    due: Instant,
}

/// Syncs each such replica once in its interval, if it has anything unsynced.
pub async fn flush_on_time(context: VolumeContext) {
    let mut listed: Weak<View> = Weak::new();
    let mut timed: Vec<Timed> = Vec::new();
    loop {
        let (view, now) = (context.view(), Instant::now());
        if listed.as_ptr() != Arc::as_ptr(&view) {
            listed = Arc::downgrade(&view);
            let topics = view.topics.values().filter_map(|topic| Some((topic, topic.config.flush_interval?)));
            timed = topics
                .flat_map(|(topic, interval)| {
                    topic.partitions.iter().flatten().map(move |one| Timed {
                        partition: one.clone(),
                        interval,
                        due: now,
                    })
                })
                .collect();
        }
        drop(view);
        let mut due = Vec::new();
        for one in timed.iter_mut().filter(|one| one.due <= now) {
            one.due = now.checked_add(one.interval).unwrap_or(now + FLUSH_NAPS.1);
            due.extend(context.holds(&one.partition).then(|| one.partition.clone()));
        }
        futures::stream::iter(due).for_each_concurrent(SYNCS_AT_ONCE, async |one| _ = sync(&one).await).await;
        let next = timed.iter().map(|one| one.due.saturating_duration_since(Instant::now())).min();
        tokio::time::sleep(next.unwrap_or(FLUSH_NAPS.1).clamp(FLUSH_NAPS.0, FLUSH_NAPS.1)).await;
    }
}

async fn sync(partition: &Arc<Partition>) -> Result<(), ErrorCode> {
    let job = partition.lock().map(|state| (state.log.synced_end() < state.log.end()).then(|| state.log.sync()))?;
    if let Some(job) = job
        && partition.run(job).await?.is_ok()
    {
        partition.lock()?.log_changed();
    }
    Ok(())
}
