//! The arithmetic of every limit on bytes a second.

use std::time::{Duration, Instant};

/// Its user takes first and then waits, so a request may be larger than the burst.
#[derive(Debug)]
pub struct TokenBucket {
    /// How much unused time is made up for.
    burst: Duration,
    bytes_per_second: f64,
    /// Negative while its user is ahead of the rate.
    bytes: f64,
    refilled_at: Instant,
}

impl TokenBucket {
    pub fn empty(burst: Duration, now: Instant) -> Self {
        TokenBucket { burst, bytes_per_second: 1.0, bytes: 0.0, refilled_at: now }
    }

    /// It stays full at whatever rate it is first refilled.
    pub fn full(burst: Duration, now: Instant) -> Self {
        TokenBucket { bytes: f64::INFINITY, ..Self::empty(burst, now) }
    }

    /// Adds what the time since the last call allows. The rate may differ from call to call.
    pub fn refill(&mut self, bytes_per_second: u64, now: Instant) {
        self.bytes_per_second = bytes_per_second.max(1) as f64;
        self.bytes = self.bytes_at(now).min(self.capacity());
        self.refilled_at = self.refilled_at.max(now);
    }

    pub fn take(&mut self, bytes: usize) {
        self.bytes -= bytes as f64;
    }

    /// How long after the last refill all that was taken is within the rate.
    pub fn delay(&self) -> Duration {
        Duration::try_from_secs_f64((-self.bytes).max(0.0) / self.bytes_per_second).unwrap_or(Duration::MAX)
    }

    pub fn is_full(&self, now: Instant) -> bool {
        self.bytes_at(now) >= self.capacity()
    }

    fn capacity(&self) -> f64 {
        self.bytes_per_second * self.burst.as_secs_f64()
    }

    fn bytes_at(&self, now: Instant) -> f64 {
        self.bytes + self.bytes_per_second * now.saturating_duration_since(self.refilled_at).as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_its_rate_follows_a_change_and_saves_only_its_burst() {
        let mut now = Instant::now();
        let mut bucket = TokenBucket::empty(Duration::from_secs(1), now);
        let mut seconds_for = |idle_seconds, rate| {
            now += Duration::from_secs(idle_seconds);
            let began = now;
            for _ in 0..100 {
                bucket.refill(rate, now);
                bucket.take(1000);
                now += bucket.delay();
            }
            bucket.refill(rate, now);
            (now - began).as_secs_f64().round()
        };
        assert_eq!([seconds_for(0, 10_000), seconds_for(0, 50_000), seconds_for(60, 10_000)], [10.0, 2.0, 9.0]);
    }
}
