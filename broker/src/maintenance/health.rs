//! Noticing that a volume is full, gone or hung, even while nothing is written to it.

use std::time::Duration;

use paceline_log::Limits;

use super::{Periodic, VolumeContext};
use crate::replicas::view::View;

const INTERVAL: Duration = Duration::from_secs(1);
/// Only a sync shows that writes still leave the page cache.
const ROUNDS_PER_SYNC: u64 = 15;

#[derive(Default)]
pub struct Health {
    rounds: u64,
    full: bool,
}

impl Periodic for Health {
    fn interval(&self, _: &View) -> Duration {
        INTERVAL
    }

    async fn round(&mut self, VolumeContext { shared, disk }: &VolumeContext) {
        let config = shared.cache.view().config.clone();
        let limits = Limits {
            reserved_bytes: config.reserved_bytes,
            max_producers: config.max_producers_per_partition,
            max_broker_producers: config.max_producers_per_broker,
        };
        disk.volume.limit(limits);
        let Ok(space) = disk.check(disk.volume.measure_space()) else { return };
        let (volume, free_bytes) = (disk.volume.path().display(), space.free_bytes);
        if std::mem::replace(&mut self.full, space.full) != space.full {
            if space.full {
                tracing::error!(%volume, free_bytes, "a volume is full and refuses writes; reads and retention go on");
            } else {
                tracing::info!(%volume, free_bytes, "a volume has room again");
            }
            shared.controller.report_health();
        }
        if !space.full && self.rounds.is_multiple_of(ROUNDS_PER_SYNC) {
            disk.volume.keep_spare();
        }
        self.rounds += 1;
        let _ = disk.check(disk.volume.probe(self.rounds.is_multiple_of(ROUNDS_PER_SYNC)));
    }
}
