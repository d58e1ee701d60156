//! The one pool of memory that clients' requests and unread responses share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

/// A charge never waits, so nothing that holds memory can deadlock on more. Callers wait for
/// [`MemoryPool::room`] before they take on new work, and the pool overshoots by at most one request a thread.
#[derive(Clone, Debug)]
pub struct MemoryPool(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    limit: usize,
    used: AtomicUsize,
    freed: Notify,
}

/// Bytes in use, until it is dropped.
#[derive(Debug)]
pub struct Charge {
    pool: MemoryPool,
    bytes: usize,
}

impl MemoryPool {
    pub fn new(limit: usize) -> Self {
        MemoryPool(Arc::new(Shared { limit, used: AtomicUsize::new(0), freed: Notify::new() }))
    }

    pub fn used(&self) -> usize {
        self.0.used.load(Ordering::SeqCst)
    }

    /// Whether so little is in use that buffers may be larger than they need to be.
    pub fn is_plentiful(&self) -> bool {
        self.used() < self.0.limit / 4
    }

    pub async fn room(&self) {
        while self.used() >= self.0.limit {
            let freed = self.0.freed.notified();
            if self.used() >= self.0.limit {
                freed.await;
            }
        }
    }

    pub fn charge(&self, bytes: usize) -> Charge {
        self.0.used.fetch_add(bytes, Ordering::SeqCst);
        Charge { pool: self.clone(), bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let Shared { limit, used, freed } = &*self.pool.0;
        if used.fetch_sub(self.bytes, Ordering::SeqCst) >= *limit {
            freed.notify_waiters();
        }
    }
}
