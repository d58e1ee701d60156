//! Threads that take over a network thread's tasks when it waits for a disk.
//!
//! Tokio's `block_in_place` offers the caller's tasks to a thread of the blocking pool, and takes them back if none has
//! come by the time that the call returns. Waking a thread costs several times what an append to the page cache does. So
//! the pool is kept full of threads that are parked here, and an offer only joins the pool's queue. One thread is
//! released to work through that queue several times a second, or at once for work that is known to wait.
//!
//! A queued offer stands for all later ones of the same thread, and takes the tasks during whichever call is under way
//! when its turn comes. With a long queue of them, two threads would take the tasks from each other again and again. So
//! while every standby thread stays parked, only a thread's first offer is queued.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{Sender, channel};

use parking_lot::Mutex;
use tokio::runtime::Handle;

/// This many tasks can be stuck on a disk at once while the others go on.
pub const STANDBY_THREADS: usize = 64;
/// Bounds the pool's queue while some standby thread is at work.
const OFFERS_PER_RELEASE: u32 = 8192;
const NOT_IDLE: u64 = 0;

pub static STANDBY: Standby = Standby {
    state: Mutex::new(State { releases: 0, parked: Vec::new() }),
    idle_period: AtomicU64::new(NOT_IDLE),
    discard: OnceLock::new(),
};

thread_local! {
    static IS_NETWORK_THREAD: Cell<bool> = const { Cell::new(false) };
    static OFFERS: Cell<u32> = const { Cell::new(0) };
    /// The idle period in which this thread last queued an offer.
    static OFFERED_IN: Cell<u64> = const { Cell::new(NOT_IDLE) };
}

pub struct Standby {
    state: Mutex<State>,
    /// Has a new value each time that all are parked. Nothing leaves the queue until that changes.
    idle_period: AtomicU64,
    discard: OnceLock<Handle>,
}

struct State {
    releases: u64,
    /// The last to come is released first, so that few stacks are ever used.
    parked: Vec<Sender<()>>,
}

impl Standby {
    /// Call it on each thread of the network's runtime.
    pub fn adopt_this_thread(&self) {
        IS_NETWORK_THREAD.set(true);
    }

    /// Takes a runtime that has been shut down, and so drops the offers that it is given.
    pub fn discard_offers_with(&self, runtime: Handle) {
        self.discard.get_or_init(|| runtime);
    }

    /// A job for the pool that parks its thread until it is released. If there has been a release while the job was
    /// queued, it ends at once, because an offer may be queued behind it.
    pub fn parking_job(&'static self) -> impl FnOnce() + Send {
        let queued_after = self.state.lock().releases;
        move || {
            let mut state = self.state.lock();
            if state.releases == queued_after {
                let (sender, released) = channel();
                state.parked.push(sender);
                if state.parked.len() == STANDBY_THREADS {
                    self.idle_period.store(state.releases + 1, SeqCst);
                }
                drop(state);
                let _ = released.recv();
            }
        }
    }

    /// Lets one thread work through what has been queued for the pool.
    pub fn release(&self) {
        let mut state = self.state.lock();
        state.releases += 1;
        self.idle_period.store(NOT_IDLE, SeqCst);
        let thread = state.parked.pop();
        drop((state, thread));
    }
}

/// Does work that seldom waits. If it does, another thread soon takes over this one's other tasks.
pub fn may_block<T>(work: impl FnOnce() -> T) -> T {
    if !IS_NETWORK_THREAD.get() {
        return work();
    }
    let period = STANDBY.idle_period.load(SeqCst);
    let has_offer_queued = period != NOT_IDLE && OFFERED_IN.replace(period) == period;
    let Some(discard) = STANDBY.discard.get().filter(|_| has_offer_queued) else { return offer(work) };
    let outcome = {
        let _context = discard.enter();
        // A release before the tasks were on offer may have used up the queued one.
        tokio::task::block_in_place(|| if STANDBY.idle_period.load(SeqCst) == period { Ok(work()) } else { Err(work) })
    };
    outcome.unwrap_or_else(offer)
}

fn offer<T>(work: impl FnOnce() -> T) -> T {
    OFFERS.set((OFFERS.get() + 1) % OFFERS_PER_RELEASE);
    if OFFERS.get() == 0 {
        STANDBY.release();
    }
    tokio::task::block_in_place(work)
}

/// Passes this thread's other tasks to another thread, and then does `work`.
pub fn block_in_place<T>(work: impl FnOnce() -> T) -> T {
    if !IS_NETWORK_THREAD.get() {
        return work();
    }
    tokio::task::block_in_place(|| {
        STANDBY.release();
        work()
    })
}
