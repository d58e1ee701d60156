//! Waiting on conditions.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// Far more than anything needs, so that a loaded machine fails no test.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Waits until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || if condition() { Ok(()) } else { Err("it did not happen") });
}

/// Waits until `attempt` succeeds. At the deadline, its last error is shown.
#[track_caller]
pub fn wait_for<T, E: Debug>(what: &str, attempt: impl FnMut() -> Result<T, E>) -> T {
    wait_within(DEADLINE, what, attempt)
}

/// [`wait_for`] with a deadline of the caller's.
#[track_caller]
pub fn wait_within<T, E: Debug>(deadline: Duration, what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    let mut pause = Duration::from_millis(5);
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => assert!(start.elapsed() < deadline, "waited {deadline:?} for {what}: {error:?}"),
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(150));
    }
}
