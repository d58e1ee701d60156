//! Moving a replica between a broker's volumes, as in KIP-113: copy, sync, swap, and tell the controller.

use paceline_protocol::VolumeSlot;
use paceline_protocol::metadata::Replica;

/// The copy is synced as it goes, so that it never fills the page cache with dirty pages.
const SYNC_BYTES: usize = 64 << 20;
/// The swap holds the partition's lock, so it begins only when at most this much is unsynced.
const SWAP_BYTES: usize = 4 << 20;
/// Under a load that outruns the syncs, it begins after this many anyway.
const SYNCS_BEFORE_SWAP: usize = 5;

/// The volume that a replica has to be copied to, if it is on `current`.
pub fn destination(replica: &Replica, current: VolumeSlot) -> Option<VolumeSlot> {
    replica.next_volume.filter(|slot| *slot != current)
}

/// Whether heartbeats must say that the replica is on `current`. It is on its `next_volume` after a swap, a restart, or
/// a cancel before the swap. A swap after a cancel, or its quick return to this broker, may leave it on a third.
pub fn must_report(replica: &Replica, current: VolumeSlot) -> bool {
    replica.next_volume == Some(current) || replica.volume != current
}

/// What follows a piece of the copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Copy,
    /// Sync the copy, and then go on.
    Sync,
    Swap,
}

/// How far a copy has come.
#[derive(Debug, Default)]
pub struct CopyProgress {
    unsynced_bytes: usize,
    syncs_at_the_end: usize,
}

impl CopyProgress {
    /// `is_behind` says whether more was committed when the piece was read.
    pub fn handle_piece(&mut self, bytes: usize, is_behind: bool) -> Step {
        self.unsynced_bytes += bytes;
        if !is_behind && (self.unsynced_bytes <= SWAP_BYTES || self.syncs_at_the_end == SYNCS_BEFORE_SWAP) {
            Step::Swap
        } else if !is_behind || self.unsynced_bytes >= SYNC_BYTES {
            self.unsynced_bytes = 0;
            self.syncs_at_the_end += usize::from(!is_behind);
            Step::Sync
        } else {
            Step::Copy
        }
    }
}
