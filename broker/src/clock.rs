//! The two clocks.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use paceline_protocol::Moment;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The time for state machines.
pub fn now() -> Moment {
    Moment(ORIGIN.elapsed().as_millis() as u64)
}

/// The time for records, in milliseconds since 1970.
pub fn wall_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}
