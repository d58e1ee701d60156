//! Byte-rate quotas. All of a user's connections to one broker share one meter.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use paceline_protocol::users::Quotas;
use parking_lot::Mutex;

use crate::platform::token_bucket::TokenBucket;

/// A user that has been quiet may use this much of its rate at once.
const BURST: Duration = Duration::from_secs(1);
/// One wait stays below clients' request timeouts. The rest of the debt is kept for their next requests.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Which of a user's quotas applies.
#[derive(Clone, Copy, Debug)]
pub enum Direction {
    Produce,
    Fetch,
}

/// The meters of one broker.
#[derive(Default)]
pub struct Meters(Mutex<HashMap<String, Arc<Meter>>>);

impl Meters {
    /// Called once for each connection. A meter outlives them while it is in debt, so reconnecting gains nothing.
    pub fn of(&self, user: &str) -> Arc<Meter> {
        let mut meters = self.0.lock();
        if !meters.contains_key(user) {
            let now = Instant::now();
            meters.retain(|_, meter| Arc::strong_count(meter) > 1 || meter.is_in_use(now));
        }
        meters.entry(user.to_owned()).or_default().clone()
    }
}

/// One user's traffic, by [`Direction`], with the quota that applied to it.
#[derive(Default)]
pub struct Meter([Mutex<Option<(u64, TokenBucket)>>; 2]);

impl Meter {
    fn is_in_use(&self, now: Instant) -> bool {
        self.0.iter().any(|one| one.lock().as_ref().is_some_and(|(_, bucket)| !bucket.is_full(now)))
    }

    /// Counts `bytes`, and says how long the user must now wait. A changed quota forgives the debt.
    pub fn charge(&self, quotas: Quotas, direction: Direction, bytes: usize, now: Instant) -> Duration {
        let rate = match direction {
            Direction::Produce => quotas.produce,
            Direction::Fetch => quotas.fetch,
        };
        let Some(rate) = rate else { return Duration::ZERO };
        let mut account = self.0[direction as usize].lock();
        account.take_if(|(earlier, _)| *earlier != rate);
        let (_, bucket) = account.get_or_insert_with(|| (rate, TokenBucket::full(BURST, now)));
        bucket.refill(rate, now);
        bucket.take(bytes);
        bucket.delay().min(LONGEST_WAIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_that_waits_as_told_gets_its_rate_on_any_number_of_connections() {
        let (meters, quotas) = (Meters::default(), Quotas { produce: Some(1000), fetch: None });
        let start = Instant::now();
        let mut now = start;
        for _ in 0..100 {
            now += meters.of("greedy").charge(quotas, Direction::Produce, 500, now);
            assert_eq!(meters.of("greedy").charge(quotas, Direction::Fetch, 1 << 30, now), Duration::ZERO);
            assert_eq!(meters.of("modest").charge(quotas, Direction::Produce, 1, now), Duration::ZERO);
        }
        assert_eq!(now - start, Duration::from_secs(50) - BURST);
    }
}
