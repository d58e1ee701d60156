//! What a link's partitions share with the tasks that run it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use paceline_protocol::{BrokerId, Offset, PartitionId};
use paceline_replica::{Origin, Stamp};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::Queue;
use super::throttle::Spacing;

/// A link from a follower, on its leader.
pub struct Downstream {
    pub origin: Origin,
    pub queue: Queue,
    pub refusals: Mutex<Vec<(PartitionId, Stamp)>>,
    pub cold_reads: Arc<Semaphore>,
    pub spacing: Spacing,
}

/// A link to a leader, on its follower.
#[derive(Default)]
pub struct Upstream {
    pub leader: BrokerId,
    pub queue: Queue,
    pub members: AtomicUsize,
    /// Counts its connections. Only the last may take reports.
    pub connections: AtomicU64,
    /// Counted in steps while this process runs, so that its own pauses are not held against the leader.
    pub silent_ms: AtomicU64,
    pub damaged: Mutex<Vec<(PartitionId, Offset)>>,
    /// When it last broke after it had worked.
    pub broke_at: Mutex<Option<Instant>>,
}

/// One partition's share in a link. A link without members is not dialled.
pub struct Membership(Arc<Upstream>);

impl Membership {
    pub fn new(link: Arc<Upstream>) -> Self {
        if link.members.fetch_add(1, Relaxed) == 0 {
            link.silent_ms.store(0, Relaxed);
        }
        Membership(link)
    }

    pub fn is_in(&self, link: &Upstream) -> bool {
        std::ptr::eq(&*self.0, link)
    }

    pub fn leader(&self) -> BrokerId {
        self.0.leader
    }

    pub fn queue(&self) -> &Queue {
        &self.0.queue
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.0.members.fetch_sub(1, Relaxed);
    }
}
