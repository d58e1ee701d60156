//! The Tokio runtimes of a broker.
//!
//! Their threads run until the process exits. So a task that is stuck on a disk holds up no stop, and the control port
//! stays open to the end: the controller takes a refused connection for proof of death.

use std::time::Duration;
use std::{io, thread};

use tokio::runtime::{Builder, Handle};

use crate::platform::standby::{STANDBY, STANDBY_THREADS};

const BLOCKING_THREADS: usize = 64;
/// For a `file://` store, and for looking up names.
const BUCKET_THREADS: usize = 8;
/// How long a disk can hold up a network thread's other tasks. Each look costs two wakeups, also on an idle broker.
const TAKEOVER_INTERVAL: Duration = Duration::from_millis(100);

fn start(builder: &mut Builder, name: &str) -> io::Result<Handle> {
    Ok(Box::leak(Box::new(builder.thread_name(name).build()?)).handle().clone())
}

pub fn control() -> io::Result<Handle> {
    start(Builder::new_multi_thread().worker_threads(1).enable_all(), "control")
}

/// For the object store's client.
pub fn bucket() -> io::Result<Handle> {
    start(Builder::new_multi_thread().worker_threads(1).max_blocking_threads(BUCKET_THREADS).enable_all(), "bucket")
}

/// It is only a pool, for `spawn_blocking`.
pub fn blocking() -> io::Result<Handle> {
    start(Builder::new_current_thread().max_blocking_threads(BLOCKING_THREADS), "blocking")
}

pub fn network(threads: usize) -> io::Result<Handle> {
    let discard = Builder::new_current_thread().build()?;
    STANDBY.discard_offers_with(discard.handle().clone());
    discard.shutdown_background();
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(threads).max_blocking_threads(STANDBY_THREADS).enable_all();
    let network = start(builder.on_thread_start(|| STANDBY.adopt_this_thread()), "network")?;
    (0..STANDBY_THREADS).for_each(|_| park_one_thread(&network));
    thread::Builder::new().name("takeover".into()).spawn(|| {
        loop {
            thread::sleep(TAKEOVER_INTERVAL);
            STANDBY.release();
        }
    })?;
    Ok(network)
}

fn park_one_thread(runtime: &Handle) {
    let park = STANDBY.parking_job();
    runtime.spawn_blocking(|| {
        park();
        park_one_thread(&Handle::current());
    });
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier, mpsc};

    use super::*;
    use crate::platform::standby::may_block;

    /// One test, because a process has one set of standby threads.
    #[test]
    fn tasks_change_threads_when_one_is_stuck_and_seldom_otherwise() {
        let network = network(1).unwrap();
        let (sender, passed) = mpsc::channel();
        for round in 0..3 {
            // So that the offer of the first to get stuck is not its thread's first.
            network.block_on(network.spawn(async { (0..100_000).for_each(|_| may_block(|| ())) })).unwrap();
            // None passes until all are inside, which takes a takeover for each.
            let barrier = Arc::new(Barrier::new(10));
            for _ in 0..10 {
                let (barrier, sender) = (barrier.clone(), sender.clone());
                network.spawn(async move { sender.send(may_block(|| barrier.wait()).is_leader()) });
            }
            (0..10).for_each(|_| assert!(passed.recv_timeout(Duration::from_secs(60)).is_ok(), "round {round}"));
        }

        let brief_calls = network.spawn(async {
            let (began, mut threads) = (std::time::Instant::now(), Vec::new());
            for _ in 0..200_000 {
                threads.push(may_block(|| thread::current().id()));
                tokio::task::yield_now().await;
            }
            (threads, began.elapsed().div_duration_f32(TAKEOVER_INTERVAL) as usize)
        });
        let (mut threads, releases) = network.block_on(brief_calls).unwrap();
        threads.dedup();
        assert!(threads.len() <= STANDBY_THREADS + 4 * releases, "{} changes of thread", threads.len());
    }
}
