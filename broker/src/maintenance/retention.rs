//! Dropping what is no longer wanted: old segments, silent producers and deleted replicas.

use std::time::Duration;

use paceline_log::Retention;

use super::{Periodic, VolumeContext, millis};
use crate::platform::clock;
use crate::replicas::view::View;

const TRASH_INTERVAL: Duration = Duration::from_secs(1);

/// Every replica applies retention itself, so that a full disk gets room even while its leader is unreachable.
pub struct Expiry;

impl Periodic for Expiry {
    fn interval(&self, view: &View) -> Duration {
        view.config.retention_check_interval
    }

    async fn round(&mut self, context: &VolumeContext) {
        let (producer_ms, now_ms) = (millis(context.view().config.producer_id_expiration), clock::wall_ms());
        for partition in context.partitions() {
            let expire = || {
                let mut state = partition.lock()?;
                let (config, start) = (state.config.clone(), state.log.start());
                let retention = Retention { ms: config.retention.map(millis), bytes: config.retention_bytes };
                if state.following().is_none() {
                    state.log.forget_deleted_transactions();
                }
                state.log.expire_producers(now_ms, producer_ms);
                let _busy = context.disk.volume.busy();
                let applies = config.cleanup_policy.delete && state.following().is_none_or(|it| it.retention.expires);
                let expired = state.log.expire(if applies { retention } else { Retention::default() }, now_ms);
                if state.log.start() != start {
                    state.log_changed();
                }
                Ok(expired.map(drop)?)
            };
            context.check("apply retention", &partition, expire());
        }
    }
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
