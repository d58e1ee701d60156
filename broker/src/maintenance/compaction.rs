//! Compacting a volume's logs, one at a time, so that there is one map of keys for each volume.

use std::sync::Arc;
use std::time::Duration;

use paceline_log::{CompactionConfig, Expiry};
use paceline_protocol::Offset;
use paceline_protocol::config::{BrokerConfig, TopicConfig};

use super::{Interrupted, Periodic, VolumeContext, checkpoint, complete, millis};
use crate::platform::clock;
use crate::replicas::partition::{Partition, State};
use crate::replicas::view::View;

pub const SHORTEST_BACKOFF: Duration = Duration::from_millis(10);

/// The source's cleaner may come to a tombstone or a marker much later than this one.
const MIRRORED_PURGE_DELAY: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub struct Cleaner;

impl Periodic for Cleaner {
    fn interval(&self, view: &View) -> Duration {
        view.config.cleaner_backoff.max(SHORTEST_BACKOFF)
    }

    /// It goes on while any log is due, since one pass may not cover all of a log's keys.
    async fn round(&mut self, context: &VolumeContext) {
        let mut busy = true;
        while std::mem::take(&mut busy) && context.is_live() {
            let broker = context.view().config.clone();
            for partition in context.compacted_partitions() {
                let outcome = compact(context, &partition, &broker).await;
                busy |= context.check("compact a log", &partition, outcome) == Some(true);
            }
        }
    }
}

fn expiry(state: &State) -> Expiry {
    let is_held = clock::now() < state.no_purge_until || state.upload_hold().purges;
    let needed_from = if is_held { Offset(0) } else { state.replica.needed_from(state.context()) };
    Expiry { now_ms: clock::wall_ms(), needed_from }
}

/// Call it for each piece that a repair copies from this replica.
pub fn hold_purges(partition: &Arc<Partition>) {
    if let Ok(mut state) = partition.lock() {
        state.hold_purges();
    }
}

fn config(topic: &TopicConfig, broker: &BrokerConfig) -> CompactionConfig {
    CompactionConfig {
        min_dirty_ratio: topic.min_cleanable_dirty_ratio,
        min_lag_ms: millis(topic.min_compaction_lag),
        max_lag_ms: topic.max_compaction_lag.map_or(i64::MAX, millis),
        delete_retention_ms: millis(topic.delete_retention),
        max_keys: broker.cleaner_buffer_bytes as usize / CompactionConfig::BYTES_PER_KEY,
        max_sort_bytes: broker.cleaner_sort_bytes,
        has_retention: topic.cleanup_policy.delete,
    }
}

/// Returns whether a pass was due.
async fn compact(
    context: &VolumeContext,
    partition: &Arc<Partition>,
    broker: &BrokerConfig,
) -> Result<bool, Interrupted> {
    let (config, is_unsettled) = {
        let mut state = partition.lock()?;
        if state.awaits_remote() || state.upload_hold().compaction {
            return Ok(false);
        }
        let mut config = config(&state.config, broker);
        if state.following().is_some() {
            config.delete_retention_ms = config.delete_retention_ms.saturating_add(millis(MIRRORED_PURGE_DELAY));
        }
        // Only closed segments are compacted, and an idle log would never close its last.
        let roll_ms = config.max_lag_ms.min(millis(state.config.segment_age));
        state.log.roll_if_older(clock::wall_ms(), roll_ms)?;
        (config, state.log.compaction_awaits_checkpoint())
    };
    if is_unsettled {
        checkpoint(partition).await?;
    }
    let here = context.clone();
    let planned = partition.lock().map(|state| {
        let job = state.log.plan_compaction(config, expiry(&state), Arc::new(move |_| here.is_live()))?;
        Some((job, state.log.bytes()))
    })?;
    let Some((job, bytes_before)) = planned else { return Ok(false) };
    let mut pass = complete(partition, job).await?;
    if pass.has_sorted() {
        tracing::debug!(%partition, "sorted a log's keys on its volume");
    }
    loop {
        let next = partition.lock().map(|mut state| {
            let expiry = expiry(&state);
            state.log.compact(pass, expiry)
        })?;
        let Some(job) = next else { break };
        pass = complete(partition, job).await?.0;
    }
    checkpoint(partition).await?;
    let bytes_after = partition.lock()?.log.bytes();
    tracing::debug!(%partition, bytes_before, bytes_after, "compacted a log");
    Ok(true)
}
