//! Moving replicas between this broker's volumes. A volume sends one at a time, and all share one throttle.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use paceline_lifecycle::moves::{self, CopyProgress, Step};
use paceline_log::{LogError, Lookup, Transfer};
use paceline_protocol::{PartitionId, VolumeSlot};

use super::throttle::Throttle;
use super::{Interrupted, Maintenance, Periodic, VolumeContext, complete};
use crate::replicas::disks::Disk;
use crate::replicas::partition::Partition;
use crate::replicas::view::View;

const INTERVAL: Duration = Duration::from_millis(500);
/// After a failure, such as a full target, so that the same bytes are not copied over and over.
const RETRY: Duration = Duration::from_secs(10);
const PIECE_BYTES: u64 = 1 << 20;
/// A throttled copy goes in at least this many pieces a second, so that its progress is smooth.
const PIECES_PER_SECOND: u64 = 10;

/// The volume that metadata wants the replica on, if it is not there.
pub fn destination(view: &View, partition: &Partition) -> Option<VolumeSlot> {
    let replica = view.metadata.partition(partition.id)?.replica(view.me)?;
    moves::destination(replica, partition.disk.load().slot)
}

/// The replicas that have a `next_volume` in one view, or are not on their `volume`, and where each belongs.
#[derive(Default)]
pub struct Moving {
    view: Weak<View>,
    replicas: Vec<(PartitionId, VolumeSlot)>,
}

impl Moving {
    fn update(&mut self, view: &Arc<View>) -> &[(PartitionId, VolumeSlot)] {
        if self.view.as_ptr() != Arc::as_ptr(view) {
            let unsettled = |partition: &Arc<Partition>| {
                let replica = view.metadata.partition(partition.id)?.replica(view.me)?;
                let astray = Some(partition.disk.load().slot).filter(|slot| *slot != replica.volume);
                Some((partition.id, replica.next_volume.or(astray)?))
            };
            self.replicas = view.partitions().filter_map(unsettled).collect();
            self.view = Arc::downgrade(view);
        }
        &self.replicas
    }

    /// Puts those in the heartbeats whose volume the controller has to learn.
    pub fn report_arrivals(&mut self, shared: &Maintenance) {
        let view = shared.cache.view();
        let to_report = |id: PartitionId| {
            let (replica, slot) =
                (view.metadata.partition(id)?.replica(view.me)?, view.partition(id)?.disk.load().slot);
            moves::must_report(replica, slot).then_some((id, slot))
        };
        let listed = self.update(&view).iter().map(|(id, _)| *id);
        let mut swapped = shared.notices.swapped.lock();
        *swapped = listed.chain(swapped.keys().copied()).filter_map(to_report).collect();
    }
}

pub struct Moves {
    throttle: Arc<Throttle>,
    moving: Moving,
    failed: bool,
}

impl Periodic for Moves {
    fn interval(&self, _: &View) -> Duration {
        if self.failed { RETRY } else { INTERVAL }
    }

    fn has_work(&mut self, context: &VolumeContext) -> bool {
        !self.moving.update(&context.view()).is_empty() || self.failed
    }

    async fn round(&mut self, context: &VolumeContext) {
        let view = context.view();
        let leaving = self.moving.update(&view).iter().filter(|(_, slot)| *slot != context.disk.slot);
        let leaving: Vec<_> = leaving.filter_map(|&(id, slot)| Some((view.partition(id)?.clone(), slot))).collect();
        drop(view);
        self.failed = false;
        for (partition, slot) in leaving.into_iter().filter(|(partition, _)| context.holds(partition)) {
            let Some(target) = context.shared.disks.get(slot) else { continue };
            let mover = Mover { context, target: &target, partition: &partition, throttle: &self.throttle };
            self.failed |= context.check("move a replica to another volume", &partition, mover.run().await).is_none();
            if let Ok(mut state) = partition.lock() {
                state.copied_bytes = if context.holds(&partition) { 0 } else { state.log.bytes() };
            }
        }
    }
}

impl Moves {
    pub fn new(throttle: Arc<Throttle>) -> Self {
        Moves { throttle, moving: Moving::default(), failed: false }
    }
}

struct Mover<'a> {
    context: &'a VolumeContext,
    target: &'a Arc<Disk>,
    partition: &'a Arc<Partition>,
    throttle: &'a Throttle,
}

impl Mover<'_> {
    async fn run(&self) -> Result<(), Interrupted> {
        self.target.delay().await;
        let mut transfer =
            self.on_target(self.target.volume.begin_transfer(&self.partition.topic, self.partition.id))?;
        let copied = self.copy(&mut transfer).await.and_then(|()| Ok(self.partition.lock()?));
        let mut state = match copied {
            Ok(state) if self.is_wanted(&self.context.view()) => state,
            outcome => {
                let outcome = outcome.map(drop);
                return self.on_target(transfer.abandon(&self.target.volume)).and(outcome);
            }
        };
        match transfer.swap(&mut state.log, &self.context.disk.volume, &self.target.volume) {
            Err(LogError::Io { path, action, cause }) if path.starts_with(self.target.volume.path()) => {
                self.on_target(Err(LogError::Io { path, action, cause }))?
            }
            outcome => outcome?,
        }
        self.partition.disk.store(self.target.clone());
        self.context.shared.notices.swapped.lock().insert(self.partition.id, self.target.slot);
        state.log_changed();
        tracing::info!(partition = %self.partition, to = %self.target.volume.path().display(), "moved a replica");
        Ok(())
    }

    /// A failure of the target is not to be blamed on the source.
    fn on_target<T>(&self, outcome: Result<T, LogError>) -> Result<T, Interrupted> {
        self.target
            .check(outcome)
            .map_err(|error| if error.is_volume_failure() { Interrupted::Closed } else { error.into() })
    }

    fn is_wanted(&self, view: &View) -> bool {
        self.context.is_live() && self.target.is_online() && destination(view, self.partition) == Some(self.target.slot)
    }

    /// The lower of the move's own throttle and the broker's.
    fn rate(&self, view: &View) -> Option<u64> {
        let own =
            view.metadata.partition(self.partition.id).and_then(|partition| partition.movement.as_ref()?.throttle);
        own.into_iter().chain(view.config.volume_move_rate).min()
    }

    /// Returns once the copy has all but caught up, or is no longer wanted.
    async fn copy(&self, transfer: &mut Transfer) -> Result<(), Interrupted> {
        let mut progress = CopyProgress::default();
        loop {
            let view = self.context.view();
            let (wanted, rate) = (self.is_wanted(&view), self.rate(&view));
            drop(view);
            if !wanted {
                return Ok(());
            }
            if let Some(delay) = self.throttle.delay(rate, Instant::now().into_std()) {
                tokio::time::sleep(delay).await;
                continue;
            }
            let piece = rate.map_or(PIECE_BYTES, |rate| PIECE_BYTES.min(rate / PIECES_PER_SECOND));
            let (copied, behind) = match self.copy_piece(transfer, piece as usize).await {
                Err(Interrupted::Log(LogError::Stale)) => continue,
                outcome => outcome?,
            };
            self.throttle.charge(copied);
            self.target.delay().await;
            match progress.handle_piece(copied, behind) {
                Step::Copy => {}
                Step::Sync => self.on_target(transfer.sync())?,
                Step::Swap => return Ok(()),
            }
        }
    }

    /// Returns how much it copied, and whether more was committed when it began.
    async fn copy_piece(&self, transfer: &mut Transfer, max_bytes: usize) -> Result<(usize, bool), Interrupted> {
        let (lookup, committed) = {
            let mut state = self.partition.lock()?;
            state.copied_bytes = transfer.bytes();
            (transfer.next(&state.log, max_bytes)?, state.log.high_watermark())
        };
        let slice = match lookup {
            Lookup::Ready(slice) => slice,
            Lookup::Job(job) => complete(self.partition, job).await?,
        };
        self.target.delay().await;
        self.on_target(transfer.write(slice.as_ref()))?;
        Ok(slice.map_or((0, false), |slice| (slice.length, slice.next_offset < committed)))
    }
}
