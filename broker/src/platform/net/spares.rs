//! Read buffers that wait for their next use.
//!
//! They belong to no thread. While a disk is slow the network's work passes through many threads, and each would keep a set.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::BytesMut;
use parking_lot::Mutex;

const BUFFERS_PER_SET: usize = 4;

pub static SPARES: Spares = Spares(OnceLock::new());

/// As many sets as there are network threads, so that threads seldom share a lock or a cache line.
pub struct Spares(OnceLock<Box<[Set]>>);

#[derive(Default)]
#[repr(align(128))]
struct Set(Mutex<Vec<BytesMut>>);

impl Spares {
    /// Until this is called, no buffer is kept.
    pub fn share_among(&self, threads: usize) {
        self.0.get_or_init(|| std::iter::repeat_with(Set::default).take(threads).collect());
    }

    fn set(&self) -> Option<&Set> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Ordering::Relaxed));
        let sets = self.0.get()?;
        sets.get(NUMBER.with(|number| number.checked_rem(sets.len()))?)
    }

    pub(super) fn take(&self) -> Option<BytesMut> {
        self.set()?.0.lock().pop()
    }

    pub(super) fn keep(&self, buffer: BytesMut) {
        if let Some(mut set) = self.set().map(|set| set.0.lock()).filter(|set| set.len() < BUFFERS_PER_SET) {
            set.push(buffer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_take_turns_share_one_set_of_buffers() {
        let spares = Spares(OnceLock::new());
        spares.share_among(1);
        for _ in 0..20 {
            std::thread::scope(|scope| {
                scope.spawn(|| (0..3).for_each(|_| spares.keep(BytesMut::with_capacity(16))));
            });
        }
        assert_eq!(std::iter::from_fn(|| spares.take()).count(), BUFFERS_PER_SET);
    }
}
