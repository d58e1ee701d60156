//! The two clocks.

use std::sync::LazyLock;
use std::time::Instant;

pub use paceline_log::wall_clock_ms as wall_ms;
use paceline_protocol::Moment;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The time for state machines.
pub fn now() -> Moment {
    Moment(ORIGIN.elapsed().as_millis() as u64)
}
