//! Moving replicas between this broker's volumes. A volume sends one at a time, and all share one throttle.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use paceline_log::{LogError, Lookup, Transfer};
use paceline_protocol::{PartitionId, VolumeSlot};

use super::throttle::Throttle;
use super::{Interrupted, Task, VolumeContext, complete};
use crate::broker::Broker;
use crate::disks::Disk;
use crate::partition::Partition;
use crate::view::View;

const INTERVAL: Duration = Duration::from_millis(500);
/// After a failure, such as a full target, so that the same bytes are not copied over and over.
const RETRY: Duration = Duration::from_secs(10);
const PIECE_BYTES: u64 = 1 << 20;
/// A throttled copy goes in at least this many pieces a second, so that its progress is smooth.
const PIECES_PER_SECOND: u64 = 10;
/// The copy is synced as it goes, so that it never fills the page cache with dirty pages.
const SYNC_BYTES: usize = 64 << 20;
/// The swap holds the partition's lock, so it begins only when at most this much is unsynced.
const SWAP_BYTES: usize = 4 << 20;
/// Under a load that outruns the syncs, it begins after this many anyway.
const SYNCS_BEFORE_SWAP: usize = 5;

/// The volume that metadata wants the replica on, if it is not there.
pub fn destination(view: &View, partition: &Partition) -> Option<VolumeSlot> {
    let replica = view.metadata.partition(partition.id)?.replica(view.me)?;
    replica.next_volume.filter(|&slot| slot != partition.disk.load().slot)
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

    /// Heartbeats name those that are on their `next_volume`: after a swap, a restart, or a cancel before the swap.
    /// They also name those that a swap after a cancel, or a replica's quick return to this broker, has left elsewhere.
    pub fn report_arrivals(&mut self, broker: &Broker) {
        let view = broker.view();
        let news = |id: PartitionId| {
            let (replica, slot) =
                (view.metadata.partition(id)?.replica(view.me)?, view.partition(id)?.disk.load().slot);
            (replica.next_volume == Some(slot) || replica.volume != slot).then_some((id, slot))
        };
        let listed = self.update(&view).iter().map(|(id, _)| *id);
        let mut swapped = broker.notices.swapped.lock();
        *swapped = listed.chain(swapped.keys().copied()).filter_map(news).collect();
    }
}

pub struct Moves {
    throttle: Arc<Throttle>,
    moving: Moving,
    failed: bool,
}

impl Task for Moves {
    fn interval(&self, _: &View) -> Duration {
        if self.failed { RETRY } else { INTERVAL }
    }

    fn has_work(&mut self, context: &VolumeContext) -> bool {
        !self.moving.update(&context.broker.view()).is_empty() || self.failed
    }

    fn round(&mut self, context: &VolumeContext) {
        let view = context.broker.view();
        let leaving = self.moving.update(&view).iter().filter(|(_, slot)| *slot != context.disk.slot);
        let leaving: Vec<_> = leaving.filter_map(|&(id, slot)| Some((view.partition(id)?.clone(), slot))).collect();
        drop(view);
        self.failed = false;
        for (partition, slot) in leaving.into_iter().filter(|(partition, _)| context.holds(partition)) {
            let Some(target) = context.broker.disks.get(slot) else { continue };
            let mover = Mover { context, target: &target, partition: &partition, throttle: &self.throttle };
            self.failed |= context.attempt("move a replica to another volume", &partition, || mover.run()).is_none();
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
    fn run(&self) -> Result<(), Interrupted> {
        let mut transfer =
            self.on_target(self.target.volume.begin_transfer(&self.partition.topic, self.partition.id))?;
        let copied = self.copy(&mut transfer).and_then(|()| Ok(self.partition.lock()?));
        let mut state = match copied {
            Ok(state) if self.is_wanted(&self.context.broker.view()) => state,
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
        self.context.broker.notices.swapped.lock().insert(self.partition.id, self.target.slot);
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
    fn copy(&self, transfer: &mut Transfer) -> Result<(), Interrupted> {
        let (mut unsynced, mut syncs) = (0, 0);
        loop {
            let view = self.context.broker.view();
            let (wanted, rate) = (self.is_wanted(&view), self.rate(&view));
            drop(view);
            if !wanted {
                return Ok(());
            }
            if let Some(delay) = self.throttle.delay(rate, Instant::now()) {
                std::thread::sleep(delay);
                continue;
            }
            let piece = rate.map_or(PIECE_BYTES, |rate| PIECE_BYTES.min(rate / PIECES_PER_SECOND));
            let (copied, behind) = match self.copy_piece(transfer, piece as usize) {
                Err(Interrupted::Log(LogError::Stale)) => continue,
                outcome => outcome?,
            };
            self.throttle.charge(copied);
            unsynced += copied;
            if !behind && (unsynced <= SWAP_BYTES || syncs == SYNCS_BEFORE_SWAP) {
                return Ok(());
            }
            if !behind || unsynced >= SYNC_BYTES {
                self.on_target(transfer.sync())?;
                (unsynced, syncs) = (0, syncs + usize::from(!behind));
            }
        }
    }

    /// Returns how much it copied, and whether more was committed when it began.
    fn copy_piece(&self, transfer: &mut Transfer, max_bytes: usize) -> Result<(usize, bool), Interrupted> {
        let mut state = self.partition.lock()?;
        state.copied_bytes = transfer.bytes();
        let (lookup, committed) = (transfer.next(&state.log, max_bytes)?, state.log.high_watermark());
        drop(state);
        let slice = match lookup {
            Lookup::Ready(slice) => slice,
            Lookup::Job(job) => complete(self.partition, job)?,
        };
        let written = transfer.write(slice.as_ref());
        if let Err(LogError::Damaged { offset, .. }) = written {
            self.partition.lock()?.log.suspect(offset);
        }
        self.on_target(written)?;
        Ok(slice.map_or((0, false), |slice| (slice.length, slice.next_offset < committed)))
    }
}
