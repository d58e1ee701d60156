//! A rate that several blocking workers share.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Time that went unused is made up for only this far back.
const BURST: Duration = Duration::from_millis(200);
const LONGEST_NAP: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Throttle {
    /// The bytes that have been used ahead of the rate, and when that was worked out.
    debt: Mutex<Option<(f64, Instant)>>,
}

impl Throttle {
    pub fn charge(&self, bytes: usize) {
        self.debt.lock().get_or_insert_with(|| (0.0, Instant::now())).0 += bytes as f64;
    }

    /// How long to sleep before asking again, or None to go on. The rate may differ from call to call.
    pub fn delay(&self, rate: Option<u64>, now: Instant) -> Option<Duration> {
        let mut debt = self.debt.lock();
        let Some(rate) = rate.map(|rate| rate as f64) else { return debt.take().and(None) };
        let (bytes, at) = debt.get_or_insert((0.0, now));
        let paid = now.saturating_duration_since(std::mem::replace(at, now)).as_secs_f64() * rate;
        *bytes = (*bytes - paid).max(-rate * BURST.as_secs_f64());
        let delay = Duration::try_from_secs_f64(*bytes / rate).unwrap_or(LONGEST_NAP);
        (*bytes > 0.0 || rate == 0.0).then_some(delay.min(LONGEST_NAP))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_its_rate_and_follows_a_change() {
        let (throttle, mut now) = (Throttle::default(), Instant::now());
        let mut seconds_for = |rate, pieces| {
            let began = now;
            for _ in 0..pieces {
                while let Some(delay) = throttle.delay(rate, now) {
                    now += delay + Duration::from_millis(1);
                }
                throttle.charge(1000);
            }
            (now - began).as_secs_f64().round()
        };
        assert_eq!(
            [seconds_for(Some(10_000), 100), seconds_for(Some(50_000), 100), seconds_for(None, 100)],
            [10.0, 2.0, 0.0]
        );
    }
}
