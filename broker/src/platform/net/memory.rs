//! The one pool of memory that clients' requests and unread responses share.
//!
//! While it is full, a user that holds less than an equal share of it is still served. So the pool can be exceeded by
//! half for a second user, by a further third for a third, and so on.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// About what one array element of a request takes, decoded and in its answer.
const ELEMENT_BYTES: usize = 200;

/// A charge never waits, so nothing that holds memory can deadlock on more. Callers wait for [`MemoryPool::room`]
/// before they read a request, and for [`MemoryPool::room_to_answer`] before they start on one.
#[derive(Clone, Debug)]
pub struct MemoryPool(Arc<Share>);

/// The pool as one user sees it.
#[derive(Debug)]
struct Share {
    shared: Arc<Shared>,
    held: AtomicUsize,
}

#[derive(Debug)]
struct Shared {
    limit: usize,
    used: AtomicUsize,
    /// The part of `used` that has been started on, and so ends without needing more room.
    answering: AtomicUsize,
    /// How many users hold any of it.
    holders: AtomicUsize,
    users: Mutex<HashMap<String, Weak<Share>>>,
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
        let (used, answering, holders, users, held) = Default::default();
        let shared = Arc::new(Shared { limit, used, answering, holders, users, freed: Notify::new() });
        MemoryPool(Arc::new(Share { shared, held }))
    }

    /// The same pool, with the share of this user.
    pub fn for_user(&self, name: String) -> Self {
        let mut users = self.0.shared.users.lock();
        if users.len() == users.capacity() {
            users.retain(|_, share| share.strong_count() > 0);
            let live = users.len();
            users.reserve(live);
        }
        let known = users.entry(name).or_default();
        let share = known.upgrade();
        let share = share.unwrap_or_else(|| Arc::new(Share { shared: self.0.shared.clone(), held: 0.into() }));
        *known = Arc::downgrade(&share);
        MemoryPool(share)
    }

    pub fn limit(&self) -> usize {
        self.0.shared.limit
    }

    pub fn used(&self) -> usize {
        self.0.shared.used.load(Ordering::SeqCst)
    }

    /// Whether so little is in use that buffers may be larger than they need to be.
    pub fn is_plentiful(&self) -> bool {
        self.used() < self.limit() / 4
    }

    /// Whether this user would be within an equal share with `more` bytes.
    fn is_within_share(&self, more: usize) -> bool {
        let held = self.0.held.load(Ordering::SeqCst);
        let holders = self.0.shared.holders.load(Ordering::SeqCst) + usize::from(held == 0);
        held + more < self.limit() / holders.max(1)
    }

    /// For this user.
    pub fn is_full(&self) -> bool {
        self.used() >= self.limit() && !self.is_within_share(0)
    }

    pub fn is_overdrawn(&self) -> bool {
        self.used() >= self.limit().saturating_mul(2) && !self.is_within_share(0)
    }

    pub async fn room(&self, bytes: usize) {
        self.wait_while(|pool| pool.used() >= pool.limit() && !pool.is_within_share(bytes)).await;
    }

    /// Requests that fill the pool can leave it only by being answered, so answers always get half of its size.
    pub async fn room_to_answer(&self) {
        self.wait_while(|pool| pool.is_full() && pool.0.shared.answering.load(Ordering::SeqCst) > pool.limit() / 2)
            .await;
    }

    async fn wait_while(&self, is_short: impl Fn(&Self) -> bool) {
        while is_short(self) {
            let freed = self.0.shared.freed.notified();
            if is_short(self) {
                freed.await;
            }
        }
    }

    /// For a request as it was read.
    pub fn charge(&self, bytes: usize) -> Charge {
        let Share { shared, held } = &*self.0;
        shared.used.fetch_add(bytes, Ordering::SeqCst);
        if bytes > 0 && held.fetch_add(bytes, Ordering::SeqCst) == 0 {
            shared.holders.fetch_add(1, Ordering::SeqCst);
        }
        Charge { pool: self.clone(), bytes, answering: false }
    }

    /// For an answer that has not been sent.
    pub fn charge_answer(&self, bytes: usize) -> Charge {
        self.0.shared.answering.fetch_add(bytes, Ordering::SeqCst);
        let mut charge = self.charge(bytes);
        charge.answering = true;
        charge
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
        let Shared { limit, used, answering, holders, freed, .. } = &*self.pool.0.shared;
        if self.bytes > 0 && self.pool.0.held.fetch_sub(self.bytes, Ordering::SeqCst) == self.bytes {
            holders.fetch_sub(1, Ordering::SeqCst);
        }
        if self.answering {
            answering.fetch_sub(self.bytes, Ordering::SeqCst);
        }
        if used.fetch_sub(self.bytes, Ordering::SeqCst) >= *limit {
            freed.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn user_that_fills_the_pool_holds_up_only_itself() {
        let pool = MemoryPool::new(1000);
        let (greedy, modest) = (pool.for_user("greedy".into()), pool.for_user("modest".into()));
        let _hoard = greedy.charge(2500);
        let has_room = |user: &MemoryPool, bytes| user.room(bytes).now_or_never().is_some();
        assert!(!has_room(&pool.for_user("greedy".into()), 1) && greedy.is_overdrawn());
        assert!(has_room(&modest, 400) && !has_room(&modest, 600) && !modest.is_full());
        let _own = modest.charge(400);
        assert!(!has_room(&modest, 400));
    }
}
