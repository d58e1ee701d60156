//! How many producers a partition and a broker remember, and which they forget.
//!
//! A leader keeps to the limits by refusing new producers. A follower has to take what its leaders send, so far beyond
//! the broker's limit it *evicts* producers that may still retry. Should it then lead, it refuses those for as long as it
//! would have remembered them, since it could not tell a retry from a new batch.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::{Producer, Producers};
use crate::forgotten::Forgotten;
use crate::{Files, Log};

/// At a limit, a producer that has been silent this long is forgotten. Clients stop retrying sooner by default.
const FORGETTABLE_AFTER_MS: i64 = 6 * 60 * 1000;

/// The producers of all the logs of a process.
#[derive(Debug)]
pub(crate) struct BrokerProducers {
    /// There is none during the first recovery, which comes before the broker knows its config.
    limit: AtomicUsize,
    count: AtomicUsize,
    logs: AtomicUsize,
}

impl Default for BrokerProducers {
    fn default() -> Self {
        BrokerProducers { limit: usize::MAX.into(), count: 0.into(), logs: 0.into() }
    }
}

impl BrokerProducers {
    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    /// Any log may have this many, so that one partition cannot shut new producers out of the others.
    fn share(&self) -> usize {
        self.limit.load(Relaxed) / self.logs.load(Relaxed).max(1)
    }
}

/// One log's part of [`BrokerProducers`].
#[derive(Debug)]
pub(crate) struct ProducerCount {
    files: Arc<Files>,
    count: usize,
}

impl ProducerCount {
    pub fn new(files: Arc<Files>) -> ProducerCount {
        files.producers.logs.fetch_add(1, Relaxed);
        ProducerCount { files, count: 0 }
    }

    fn set(&mut self, count: usize) {
        if count != self.count {
            self.files.producers.count.fetch_add(count.wrapping_sub(self.count), Relaxed);
            self.count = count;
        }
    }

    /// The most that the broker's limit allows this log now.
    fn allowed(&self) -> usize {
        let broker = &self.files.producers;
        let others = broker.count.load(Relaxed).saturating_sub(self.count);
        broker.limit.load(Relaxed).saturating_sub(others).max(broker.share())
    }

    /// Silent producers go a little before the limit, so that those of one partition make room for another's.
    fn is_near_limit(&self) -> bool {
        let broker = &self.files.producers;
        let limit = broker.limit.load(Relaxed);
        broker.count.load(Relaxed) > limit - limit / 4
    }

    fn must_evict(&self) -> bool {
        let broker = &self.files.producers;
        broker.count.load(Relaxed) > broker.limit.load(Relaxed).saturating_mul(2) && self.count > broker.share()
    }
}

impl Drop for ProducerCount {
    fn drop(&mut self) {
        self.set(0);
        self.files.producers.logs.fetch_sub(1, Relaxed);
    }
}

/// Producers that were forgotten while they might still retry.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Evicted {
    ids: Forgotten,
    /// By then, all of them could have been forgotten for their silence.
    until_ms: i64,
}

impl Producers {
    /// Whether it may have evicted this producer, and has not yet seen that to be long ago.
    pub fn has_evicted(&self, id: i64) -> bool {
        self.evicted.as_ref().is_some_and(|evicted| evicted.ids.contains(id))
    }

    pub fn end_evictions(&mut self, now_ms: i64) {
        self.evicted.take_if(|evicted| evicted.until_ms <= now_ms);
    }

    /// A follower cannot refuse producers. It keeps the newest, which are those that its leader still knows.
    pub fn trim(&mut self, limit: usize) {
        if self.known.len() > limit.saturating_mul(2) {
            self.keep_newest(limit.max(1), |_| {});
        }
    }

    fn evict(&mut self, kept: usize, now_ms: i64) {
        self.end_evictions(now_ms);
        let mut evicted = self.evicted.take();
        self.keep_newest(kept, |producer| {
            let until_ms = producer.seen_ms.saturating_add(FORGETTABLE_AFTER_MS);
            if until_ms > now_ms {
                let evicted = evicted.get_or_insert_default();
                evicted.ids.insert(producer.id);
                evicted.until_ms = evicted.until_ms.max(until_ms);
            }
        });
        self.evicted = evicted;
    }

    fn keep_newest(&mut self, kept: usize, mut forgotten: impl FnMut(&Producer)) {
        let mut offsets: Vec<_> = self.known.iter().map(|producer| producer.last_offset).collect();
        let Some(newest_dropped) = offsets.len().checked_sub(kept + 1) else { return };
        let newest_dropped = *offsets.select_nth_unstable(newest_dropped).1;
        self.forget(i64::MAX, |producer| {
            let is_old = producer.last_offset <= newest_dropped;
            if is_old {
                forgotten(producer);
            }
            is_old
        });
    }

    /// Forgets the `old` among those last seen by `seen_by_ms`. One with an open transaction is never forgotten.
    fn forget(&mut self, seen_by_ms: i64, mut old: impl FnMut(&Producer) -> bool) {
        self.known.remove_if(seen_by_ms, |producer| {
            let goes = self.transactions.first_offset(producer.id).is_none() && old(producer);
            if goes {
                self.forgotten.insert(producer.id);
            }
            goes
        });
    }
}

impl Log {
    /// Call it whenever the number of producers may have changed.
    pub(crate) fn count_producers(&mut self) {
        self.producer_count.set(self.producers.known.len());
    }

    fn forget_silent_producers(&mut self, now_ms: i64, silence_ms: i64) {
        self.producers.forget(now_ms.saturating_sub(silence_ms), |_| true);
        self.count_producers();
    }

    /// Whether a leader may take `newcomers` more producers.
    pub(crate) fn make_room_for_producers(&mut self, newcomers: usize) -> bool {
        let fits = |log: &Log| {
            log.producers.known.len() + newcomers <= log.folder.disk.max_producers().min(log.producer_count.allowed())
        };
        if !fits(self) {
            self.forget_silent_producers(self.folder.storage().now_ms(), FORGETTABLE_AFTER_MS);
        }
        fits(self)
    }

    /// For after a producer has been added, whatever the limits say.
    pub(crate) fn trim_producers(&mut self, now_ms: i64) {
        self.producers.trim(self.folder.disk.max_producers());
        self.count_producers();
        while self.producer_count.must_evict() {
            // A quarter at a time, because each eviction reads them all.
            let before = self.producers.known.len();
            self.producers.evict(before - before.div_ceil(4), now_ms);
            self.count_producers();
            if self.producers.known.len() == before {
                break;
            }
        }
    }

    /// Forgets producers that have been silent for `expiration_ms` and have no open transaction, and more of them if
    /// the broker is near its limit.
    pub fn expire_producers(&mut self, now_ms: i64, expiration_ms: i64) {
        let before = self.producers.known.len();
        let longest_ms = if self.producer_count.is_near_limit() { FORGETTABLE_AFTER_MS } else { i64::MAX };
        self.forget_silent_producers(now_ms, expiration_ms.min(longest_ms));
        self.producers.end_evictions(now_ms);
        self.trim_producers(now_ms);
        self.changes += u64::from(self.producers.known.len() < before);
    }
}
