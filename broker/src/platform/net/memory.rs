//! The one pool of memory that clients' requests and unread responses share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

/// About what one array element of a request takes, decoded and in its answer.
const ELEMENT_BYTES: usize = 200;

/// A charge never waits, so nothing that holds memory can deadlock on more. Callers wait for [`MemoryPool::room`]
/// before they read a request, and for [`MemoryPool::room_to_answer`] before they start on one.
#[derive(Clone, Debug)]
pub struct MemoryPool(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    limit: usize,
    used: AtomicUsize,
    /// The part of `used` that has been started on, and so ends without needing more room.
    answering: AtomicUsize,
    freed: Notify,
}

/// Bytes in use, until it is dropped.
#[derive(Debug)]
pub struct Charge {
    pool: MemoryPool,
    bytes: usize,
    answering: bool,
}

impl MemoryPool {
    pub fn new(limit: usize) -> Self {
        let (used, answering) = Default::default();
        MemoryPool(Arc::new(Shared { limit, used, answering, freed: Notify::new() }))
    }

    pub fn used(&self) -> usize {
        self.0.used.load(Ordering::SeqCst)
    }

    /// Whether so little is in use that buffers may be larger than they need to be.
    pub fn is_plentiful(&self) -> bool {
        self.used() < self.0.limit / 4
    }

    pub fn is_full(&self) -> bool {
        self.used() >= self.0.limit
    }

    pub fn is_overdrawn(&self) -> bool {
        self.used() >= self.0.limit.saturating_mul(2)
    }

    pub async fn room(&self) {
        self.wait_while(Self::is_full).await;
    }

    /// Requests that fill the pool can leave it only by being answered, so answers always get half of its size.
    pub async fn room_to_answer(&self) {
        self.wait_while(|pool| pool.is_full() && pool.0.answering.load(Ordering::SeqCst) > pool.0.limit / 2).await;
    }

    async fn wait_while(&self, is_short: impl Fn(&Self) -> bool) {
        while is_short(self) {
            let freed = self.0.freed.notified();
            if is_short(self) {
                freed.await;
            }
        }
    }

    /// For a request as it was read.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.0.used.fetch_add(bytes, Ordering::SeqCst);
        Charge { pool: self.clone(), bytes, answering: false }
    }

    /// For an answer that has not been sent.
    pub fn charge_answer(&self, bytes: usize) -> Charge {
        self.0.answering.fetch_add(bytes, Ordering::SeqCst);
        self.0.used.fetch_add(bytes, Ordering::SeqCst);
        Charge { pool: self.clone(), bytes, answering: true }
    }

    /// For a request that has been decoded.
    pub fn charge_elements(&self, elements: usize) -> Charge {
        self.charge_answer(elements * ELEMENT_BYTES)
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let Shared { limit, used, answering, freed } = &*self.pool.0;
        if self.answering {
            answering.fetch_sub(self.bytes, Ordering::SeqCst);
        }
        if used.fetch_sub(self.bytes, Ordering::SeqCst) >= *limit {
            freed.notify_waiters();
        }
    }
}
