//! Limits on the rate at which replicas outside the ISR are copied.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use paceline_lifecycle::throttles::{Budget, Limit};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep, sleep_until};

use crate::platform::token_bucket::TokenBucket;

/// How much unused allowance is kept. It covers a round trip, and the two ends' throttles running out of step.
const BURST: Duration = Duration::from_millis(250);

/// How soon a waiter notices a new rate.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// A sleep may last this much longer than it was asked to.
const TIMER_STEP: Duration = Duration::from_millis(1);
const LONGEST_GAP: Duration = Duration::from_millis(2);

/// Runs that have been read and wait for their turn. Each holds a file open.
const WAITING_RUNS: usize = 8;

/// A rate that its users share, first come first served.
#[derive(Debug)]
pub struct Throttle {
    bytes_per_second: AtomicU64,
    bucket: Mutex<TokenBucket>,
    pub runs: Arc<Semaphore>,
}

impl Throttle {
    pub fn new(bytes_per_second: u64) -> Self {
        Throttle {
            bytes_per_second: AtomicU64::new(bytes_per_second),
            bucket: Mutex::new(TokenBucket::empty(BURST, Instant::now().into_std())),
            runs: Arc::new(Semaphore::new(WAITING_RUNS)),
        }
    }

    pub fn set_rate(&self, bytes_per_second: u64) {
        self.bytes_per_second.store(bytes_per_second, Ordering::Relaxed);
    }

    pub fn rate(&self) -> u64 {
        self.bytes_per_second.load(Ordering::Relaxed)
    }

    /// Waits until `bytes` more are within the rate.
    pub async fn take(&self, bytes: usize) {
        let mut bucket = self.bucket.lock().await;
        bucket.refill(self.rate(), Instant::now().into_std());
        bucket.take(bytes);
        while !bucket.delay().is_zero() {
            sleep(bucket.delay().min(LONGEST_SLEEP)).await;
            bucket.refill(self.rate(), Instant::now().into_std());
        }
    }
}

/// Keeps one link's throttled runs apart. A throttle alone lets them through in bursts, which hold up other writes.
#[derive(Debug, Default)]
pub struct Spacing(parking_lot::Mutex<Option<Instant>>);

impl Spacing {
    /// It allows twice the rate, so that only the throttle limits the copy.
    pub async fn wait(&self, bytes: usize, rate: u64) {
        let (now, gap) = (Instant::now(), Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64 / 2.0));
        let due = {
            let mut free_at = self.0.lock();
            let due = free_at.map_or(now, |free_at| free_at.max(now));
            *free_at = Some(due + gap.min(LONGEST_GAP));
            due
        };
        if due > now + TIMER_STEP {
            sleep_until(due).await;
        }
    }
}

/// The partitions' hold on a throttle. When the last lets go, whatever still waits for the throttle is let through.
#[derive(Debug)]
pub struct Lease(pub Arc<Throttle>);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.set_rate(u64::MAX);
    }
}

/// One throttle for each budget that some partition draws on.
#[derive(Debug, Default)]
pub struct Throttles(HashMap<Budget, Weak<Lease>>);

impl Throttles {
    pub fn get(&mut self, (budget, rate): Limit) -> Arc<Lease> {
        if let Some(lease) = self.0.get(&budget).and_then(Weak::upgrade) {
            lease.0.set_rate(rate);
            return lease;
        }
        self.0.retain(|_, lease| lease.strong_count() > 0);
        let lease = Arc::new(Lease(Arc::new(Throttle::new(rate))));
        self.0.insert(budget, Arc::downgrade(&lease));
        lease
    }
}
