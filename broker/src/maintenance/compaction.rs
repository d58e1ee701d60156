//! Compacting a volume's logs, one at a time, so that there is one map of keys for each volume.

use std::sync::Arc;
use std::time::Duration;

use paceline_log::{CompactionConfig, Expiry};
use paceline_protocol::Offset;

use super::{Interrupted, Task, VolumeContext, checkpoint, complete, millis};
use crate::clock;
use crate::partition::{Partition, State};
use crate::view::View;

/// A hash map's entry, its control byte, its spare room, and its older half while it grows.
const BYTES_PER_KEY: u64 = 36;
const SHORTEST_BACKOFF: Duration = Duration::from_millis(10);
/// Longer than a repair waits for one piece, or between two attempts.
const PURGES_HELD_FOR: Duration = Duration::from_secs(30);

pub struct Cleaner;

impl Task for Cleaner {
    fn interval(&self, view: &View) -> Duration {
        view.config.cleaner_backoff.max(SHORTEST_BACKOFF)
    }

    /// It goes on while any log is due, since one pass may not cover all of a log's keys.
    fn round(&mut self, context: &VolumeContext) {
        let mut busy = true;
        while std::mem::take(&mut busy) && context.is_live() {
            let view = context.broker.view();
            let max_keys = (view.config.cleaner_buffer_bytes / BYTES_PER_KEY) as usize;
            let compacted = view.topics.values().filter(|topic| topic.config.cleanup_policy.compact);
            // A purge would make a copy on its way to another volume begin again.
            let staying = |partition: &&Arc<Partition>| super::moves::destination(&view, partition).is_none();
            let partitions = compacted.flat_map(|topic| topic.partitions.iter().flatten());
            let partitions: Vec<_> = partitions.filter(|one| context.holds(one)).filter(staying).cloned().collect();
            drop(view);
            for partition in partitions {
                busy |= context.attempt("compact a log", &partition, || compact(context, &partition, max_keys))
                    == Some(true);
            }
        }
    }
}

fn expiry(state: &State) -> Expiry {
    let is_held = clock::now() < state.no_purge_until;
    let needed_from = if is_held { Offset(0) } else { state.replica.needed_from(state.context()) };
    Expiry { now_ms: clock::wall_ms(), needed_from }
}

/// Call it for each piece that a repair copies from this replica.
pub fn hold_purges(partition: &Arc<Partition>) {
    if let Ok(mut state) = partition.lock() {
        state.no_purge_until = clock::now() + PURGES_HELD_FOR;
    }
}

/// Returns whether a pass was due.
fn compact(context: &VolumeContext, partition: &Arc<Partition>, max_keys: usize) -> Result<bool, Interrupted> {
    let now_ms = clock::wall_ms();
    let mut state = partition.lock()?;
    let config = CompactionConfig {
        min_dirty_ratio: state.config.min_cleanable_dirty_ratio,
        min_lag_ms: millis(state.config.min_compaction_lag),
        max_lag_ms: state.config.max_compaction_lag.map_or(i64::MAX, millis),
        delete_retention_ms: millis(state.config.delete_retention),
        max_keys,
        has_retention: state.config.cleanup_policy.delete,
    };
    // Only closed segments are compacted, and an idle log would never close its last.
    let roll_ms = config.max_lag_ms.min(millis(state.config.segment_age));
    state.log.roll_if_older(now_ms, roll_ms)?;
    let unsettled = state.log.compaction_awaits_checkpoint();
    drop(state);
    if unsettled {
        checkpoint(partition)?;
    }
    let here = context.clone();
    let state = partition.lock()?;
    let Some(job) = state.log.plan_compaction(config, expiry(&state), Arc::new(move |_| here.is_live())) else {
        return Ok(false);
    };
    let bytes_before = state.log.bytes();
    drop(state);
    let mut pass = complete(partition, job)?;
    loop {
        let mut state = partition.lock()?;
        let expiry = expiry(&state);
        let Some(job) = state.log.compact(pass, expiry) else { break };
        drop(state);
        pass = complete(partition, job)?.0;
    }
    checkpoint(partition)?;
    let bytes_after = partition.lock()?.log.bytes();
    tracing::debug!(%partition, bytes_before, bytes_after, "compacted a log");
    Ok(true)
}
