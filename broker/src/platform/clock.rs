//! The two clocks. Like Tokio's timers, which they follow, they belong to the thread.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::Duration;

use paceline_protocol::Moment;
use tokio::time::Instant;

static PROCESS_START: LazyLock<Instant> = LazyLock::new(Instant::now);

thread_local! {
    static SIMULATED_START: Cell<Option<(Instant, i64)>> = const { Cell::new(None) };
}

/// Makes this thread's clocks those of a process that started at `start`, when the calendar showed `unix_ms`.
pub fn simulate(start: Instant, unix_ms: i64) {
    SIMULATED_START.set(Some((start, unix_ms)));
}

fn start() -> Instant {
    SIMULATED_START.get().map_or_else(|| *PROCESS_START, |(start, _)| start)
}

/// The time for state machines.
pub fn now() -> Moment {
    Moment(start().elapsed().as_millis() as u64)
}

/// The time for records, in milliseconds since 1970.
pub fn wall_ms() -> i64 {
    SIMULATED_START.get().map_or_else(paceline_storage::wall_clock_ms, |(_, unix_ms)| unix_ms + now().0 as i64)
}

/// The same time, for a timer.
pub fn instant(moment: Moment) -> Instant {
    start() + Duration::from_millis(moment.0)
}

/// The next multiple of `interval`. Periodic work that waits for these shares its wake-ups, which are most of what an
/// idle broker costs.
pub fn next_beat(interval: Duration) -> Instant {
    let interval_ms = (interval.as_millis() as u64).max(1);
    instant(Moment((now().0 / interval_ms + 1) * interval_ms))
}
