//! The one write to the store that is under way, and what the store is known to hold.

use std::time::Duration;

use paceline_protocol::Moment;
use paceline_protocol::metadata::Version;

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct StoreWriter {
    /// None while a write that was given up may yet replace it.
    pub holds: Option<Version>,
    /// The last committed state that it has held.
    pub last_held: Version,
    pub has_written: bool,
    writing: Option<Version>,
    /// When the first write began that has not succeeded.
    waiting_since: Option<Moment>,
    failures: u32,
    retry_at: Moment,
}

impl StoreWriter {
    pub fn new(loaded: Option<Version>) -> Self {
        Self { holds: loaded, last_held: loaded.unwrap_or_default(), ..Self::default() }
    }

    pub fn may_begin(&self, now: Moment) -> bool {
        self.writing.is_none() && now >= self.retry_at
    }

    pub fn retry_at(&self) -> Option<Moment> {
        (self.writing.is_none() && self.is_failing()).then_some(self.retry_at)
    }

    pub fn begin(&mut self, version: Version, now: Moment) {
        self.writing = Some(version);
        self.waiting_since.get_or_insert(now);
    }

    pub fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    /// Returns what was written.
    pub fn succeed(&mut self) -> Option<Version> {
        (self.holds, self.has_written, self.waiting_since, self.failures) = (self.writing.take(), true, None, 0);
        self.holds
    }

    pub fn fail(&mut self, now: Moment) {
        self.retry_at = now + (FIRST_RETRY * (1 << self.failures.min(5))).min(LAST_RETRY);
        (self.writing, self.failures) = (None, self.failures.saturating_add(1));
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    pub fn waiting_since(&self) -> Option<Moment> {
        self.waiting_since
    }
}
