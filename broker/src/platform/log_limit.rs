//! Keeps a log line that thousands of partitions or clients may cause from flooding the log.

use std::time::Duration;

use paceline_protocol::Moment;
use parking_lot::Mutex;

use crate::platform::clock;

const LINES: u64 = 20;
const WINDOW: Duration = Duration::from_secs(10);

/// One for each place that logs.
pub struct LogLimit(Mutex<Window>);

struct Window {
    began: Moment,
    logged: u64,
    unlogged: u64,
}

impl LogLimit {
    pub const fn new() -> Self {
        LogLimit(Mutex::new(Window { began: Moment(0), logged: 0, unlogged: 0 }))
    }

    /// If the line may be logged, how many like it were left out since the last one, if any were.
    pub fn admit(&self) -> Option<Option<u64>> {
        let (mut window, now) = (self.0.lock(), clock::now());
        if now.since(window.began) > WINDOW {
            (window.began, window.logged) = (now, 0);
        }
        if window.logged == LINES {
            window.unlogged += 1;
            return None;
        }
        window.logged += 1;
        Some(Some(std::mem::take(&mut window.unlogged)).filter(|count| *count > 0))
    }
}
