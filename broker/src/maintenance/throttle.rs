//! A rate that several blocking workers share.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::platform::token_bucket::TokenBucket;

const BURST: Duration = Duration::from_millis(200);
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// It has a bucket only while a rate applies.
#[derive(Default)]
pub struct Throttle(Mutex<Option<TokenBucket>>);

impl Throttle {
    pub fn charge(&self, bytes: usize) {
        self.0.lock().iter_mut().for_each(|bucket| bucket.take(bytes));
    }

    /// How long to sleep before asking again, or None to go on. The rate may differ from call to call.
    pub fn delay(&self, rate: Option<u64>, now: Instant) -> Option<Duration> {
        let mut bucket = self.0.lock();
        let Some(rate) = rate else { return bucket.take().and(None) };
        let bucket = bucket.get_or_insert_with(|| TokenBucket::empty(BURST, now));
        bucket.refill(rate, now);
        let delay = if rate == 0 { LONGEST_SLEEP } else { bucket.delay().min(LONGEST_SLEEP) };
        Some(delay).filter(|delay| !delay.is_zero())
    }
}
