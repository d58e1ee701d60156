//! Threads that take over a network thread's tasks when it waits for a disk.
//!
//! Tokio's `block_in_place` offers the caller's tasks to a thread of the runtime's blocking pool, and takes them back
//! if none has come by the time that the call returns. Waking a thread costs several times what an append to the page
//! cache does. So the pool is kept full of threads that are parked here, and an offer only joins the pool's queue. One
//! thread is released to work through that queue several times a second, or at once for work that is known to wait.

use std::cell::Cell;
use std::sync::mpsc::{Sender, channel};

use parking_lot::Mutex;

pub static STANDBY: Standby = Standby(Mutex::new(State { releases: 0, parked: Vec::new() }));

/// Bounds the pool's queue, since an offer stays there after it has been taken back.
const OFFERS_PER_RELEASE: u32 = 8192;

thread_local! {
    static IS_NETWORK_THREAD: Cell<bool> = const { Cell::new(false) };
    static OFFERS: Cell<u32> = const { Cell::new(0) };
}

pub struct Standby(Mutex<State>);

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

    /// A job for the pool that parks its thread until it is released. If there has been a release while the job was
    /// queued, it ends at once, because an offer may be queued behind it.
    pub fn parking_job(&'static self) -> impl FnOnce() + Send {
        let queued_after = self.0.lock().releases;
        move || {
            let mut state = self.0.lock();
            if state.releases == queued_after {
                let (sender, released) = channel();
                state.parked.push(sender);
                drop(state);
                let _ = released.recv();
            }
        }
    }

    /// Lets one thread work through what has been queued for the pool.
    pub fn release(&self) {
        let mut state = self.0.lock();
        state.releases += 1;
        let thread = state.parked.pop();
        drop((state, thread));
    }
}

/// Does work that seldom waits. If it does, another thread soon takes over this one's other tasks.
pub fn may_block<T>(work: impl FnOnce() -> T) -> T {
    if !IS_NETWORK_THREAD.get() {
        return work();
    }
    OFFERS.set((OFFERS.get() + 1) % OFFERS_PER_RELEASE);
    if OFFERS.get() == 0 {
        STANDBY.release();
    }
    tokio::task::block_in_place(work)
}

/// Passes this thread's other tasks to another thread, and then does `work`.
pub fn block_in_place<T>(work: impl FnOnce() -> T) -> T {
    may_block(|| {
        if IS_NETWORK_THREAD.get() {
            STANDBY.release();
        }
        work()
    })
}
