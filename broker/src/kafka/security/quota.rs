//! Byte-rate quotas. All connections to one broker that have the same quota share one meter.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use paceline_protocol::dynamic::{QuotaKey, Rate};
use parking_lot::Mutex;

use crate::platform::token_bucket::TokenBucket;

/// A client that has been quiet may use this much of its rate at once.
const BURST: Duration = Duration::from_secs(1);
/// One wait stays below clients' request timeouts. The rest of the debt is kept for their next requests.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// Clients choose their IDs freely. Beyond this many, those with the same rate share one meter.
const MAX_METERS: usize = 100_000;
const SWEEP_EVERY: Duration = Duration::from_secs(10);

/// The meters of one broker. A meter outlives its connections while it is in debt, so reconnecting gains nothing.
#[derive(Default)]
pub struct Meters {
    hasher: RandomState,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By a hash of the quota and of whom it counts, so a changed quota forgives the debt.
    buckets: HashMap<u64, TokenBucket>,
    swept_at: Option<Instant>,
}

impl Meters {
    /// Counts `bytes`, and says how long the client must now wait.
    pub fn charge(
        &self,
        (user, client_id): (&str, &str),
        key: QuotaKey,
        rate: Rate,
        bytes: usize,
        now: Instant,
    ) -> Duration {
        let counted = (rate.by_user.then_some(user), rate.by_client_id.then_some(client_id));
        let mut meter = self.hasher.hash_one((counted, key, rate.per_second));
        let State { buckets, swept_at } = &mut *self.state.lock();
        if swept_at.is_none_or(|at| now.saturating_duration_since(at) >= SWEEP_EVERY) {
            *swept_at = Some(now);
            buckets.retain(|_, bucket| !bucket.is_full(now));
        }
        if buckets.len() >= MAX_METERS && !buckets.contains_key(&meter) {
            meter = self.hasher.hash_one((key, rate.per_second));
        }
        let bucket = buckets.entry(meter).or_insert_with(|| TokenBucket::full(BURST, now));
        bucket.refill(rate.per_second, now);
        bucket.take(bytes);
        bucket.delay().min(LONGEST_WAIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_that_waits_as_told_gets_its_rate_under_any_number_of_client_ids() {
        let (meters, rate) = (Meters::default(), Rate { per_second: 1000, by_user: true, by_client_id: false });
        let (produce, fetch, start) = (QuotaKey::ProducerByteRate, QuotaKey::ConsumerByteRate, Instant::now());
        let mut now = start;
        for number in 0..100 {
            now += meters.charge(("greedy", &number.to_string()), produce, rate, 500, now);
            assert_eq!(meters.charge(("greedy", ""), fetch, rate, 1, now), Duration::ZERO);
            assert_eq!(meters.charge(("modest", ""), produce, rate, 1, now), Duration::ZERO);
        }
        assert_eq!(now - start, Duration::from_secs(50) - BURST);
    }
}
