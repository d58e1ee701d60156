//! Dropping what is no longer wanted: old segments, silent producers and deleted replicas.

use std::sync::Arc;
use std::time::Duration;

use paceline_log::Retention;
use paceline_protocol::{Moment, Offset};
use paceline_remote::Manifest;

use super::{Interrupted, Periodic, VolumeContext, checkpoint, millis};
use crate::platform::clock;
use crate::replicas::partition::{Partition, State};
use crate::replicas::view::View;

const TRASH_INTERVAL: Duration = Duration::from_secs(1);

/// Every replica applies retention itself, so that a full disk gets room even while its leader is unreachable.
#[derive(Default)]
pub struct Expiry {
    /// The catalog's last entry, and since when segments have waited for another.
    waiting: Option<(u64, Moment)>,
}

impl Periodic for Expiry {
    fn interval(&self, view: &View) -> Duration {
        view.config.retention_check_interval
    }

    async fn round(&mut self, context: &VolumeContext) {
        let (remote, mut is_waiting) = (&context.shared.remote, false);
        for partition in context.partitions() {
            let manifest = remote.catalog().and_then(|catalog| catalog.manifests.get(&partition.id).cloned());
            context.check("apply retention", &partition, expire(context, &partition, manifest.as_deref()));
            let trusted = manifest.filter(|_| remote.is_trusted());
            let evicted = evict(context, &partition, trusted.as_deref()).await;
            is_waiting |= context.check("apply local retention", &partition, evicted) == Some(false);
        }
        let sequence = remote.catalog().map(|catalog| catalog.sequence).filter(|_| is_waiting);
        self.waiting = self.waiting.filter(|(known, _)| Some(*known) == sequence).or(sequence.zip(Some(clock::now())));
        if self
            .waiting
            .take_if(|(_, since)| clock::now().since(*since) > context.view().config.upload_interval)
            .is_some()
        {
            remote.refresh();
        }
    }
}

fn expire(context: &VolumeContext, partition: &Arc<Partition>, manifest: Option<&Manifest>) -> Result<(), Interrupted> {
    let (view, now_ms, mut state) = (context.view(), clock::wall_ms(), partition.lock()?);
    let (config, start) = (state.config.clone(), state.log.earliest());
    if state.awaits_remote() {
        return Ok(());
    }
    if state.following().is_none() {
        state.log.forget_deleted_transactions();
    }
    state.log.expire_producers(now_ms, millis(view.config.producer_id_expiration));
    let _busy = context.disk.volume.busy();
    let mut retention = Retention::default();
    if config.cleanup_policy.delete && state.following().is_none_or(|it| it.retention.expires) {
        retention = Retention { ms: config.retention.map(millis), bytes: config.retention_bytes };
    }
    if let Some(manifest) = manifest.filter(|_| start < state.log.start()) {
        let start = state.remote_log().expired_to(manifest, retention, state.log.bytes(), now_ms);
        state.log.raise_start(start);
    }
    // Retention stops at the first record that it keeps, and those in the bucket may have later timestamps.
    if state.log.earliest() < state.log.start() {
        retention.ms = None;
    }
    let expired = state.log.expire(retention, now_ms);
    if state.log.earliest() != start {
        state.log_changed();
    }
    Ok(expired.map(drop)?)
}

/// Drops the segments that the local retention no longer keeps. False if some have to stay until they are uploaded.
async fn evict(
    context: &VolumeContext,
    partition: &Arc<Partition>,
    manifest: Option<&Manifest>,
) -> Result<bool, Interrupted> {
    let evictable_to = |state: &State, limit: Offset| {
        let local =
            Retention { ms: state.config.local_retention.map(millis), bytes: state.config.local_retention_bytes };
        let is_kept = !state.is_uploaded() || state.config.cleanup_policy.compact || local == Retention::default();
        if is_kept { state.log.start() } else { state.log.evictable_to(local, limit, clock::wall_ms()) }
    };
    // What is dropped was decided before the first checkpoint, or a busy log would never have checkpointed all of it.
    let (mut limit, mut is_all) = (Offset(i64::MAX), true);
    for _ in 0..2 {
        {
            let mut state = partition.lock()?;
            let uploaded_to = manifest.map(|manifest| state.remote_log().uploaded_to(manifest)).unwrap_or_default();
            limit = evictable_to(&state, uploaded_to.min(limit));
            is_all = limit == evictable_to(&state, state.log.end());
            if limit == state.log.start() {
                break;
            }
            if state.log.prepare_eviction(limit) {
                let _busy = context.disk.volume.busy();
                state.log.evict(limit)?;
                state.log_changed();
            }
        }
        checkpoint(partition).await?;
    }
    Ok(is_all)
}

/// Removes the files of deleted replicas.
pub struct Trash;

impl Periodic for Trash {
    fn interval(&self, _: &View) -> Duration {
        TRASH_INTERVAL
    }

    async fn round(&mut self, context: &VolumeContext) {
        let _ = context.disk.check(context.disk.volume.empty_trash());
    }
}
