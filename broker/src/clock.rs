//! The two clocks.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use paceline_log::wall_clock_ms as wall_ms;
use paceline_protocol::Moment;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The time for state machines.
pub fn now() -> Moment {
    Moment(ORIGIN.elapsed().as_millis() as u64)
}

/// The next multiple of `interval`. Periodic work that waits for these shares its wake-ups, which are most of what an
/// idle broker costs.
pub fn next_beat(interval: Duration) -> tokio::time::Instant {
    let interval_ms = (interval.as_millis() as u64).max(1);
    (*ORIGIN + Duration::from_millis((now().0 / interval_ms + 1) * interval_ms)).into()
}
