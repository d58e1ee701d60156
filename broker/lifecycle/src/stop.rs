//! Kafka's controlled shutdown: leaderships are handed over first, and then the process ends.

use std::time::Duration;

use paceline_protocol::Moment;

/// Leaves time to sync within Kubernetes' usual grace period of 30 s.
const LONGEST_HANDOFF: Duration = Duration::from_secs(20);

/// Lets the answers that name the new leaders reach their clients.
const LINGER: Duration = Duration::from_millis(100);

/// Why the broker stops when it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    HandedOff,
    NoController,
    TimedOut,
}

/// A registered broker that has been told to stop.
#[derive(Debug)]
pub struct ControlledShutdown {
    began: Moment,
    /// How long it waits for a controller to appear.
    controller_wait: Duration,
    disconnected_since: Option<Moment>,
    allowed_at: Option<Moment>,
}

impl ControlledShutdown {
    pub fn begin(controller_wait: Duration, now: Moment) -> Self {
        ControlledShutdown { began: now, controller_wait, disconnected_since: None, allowed_at: None }
    }

    pub fn handle_session(&mut self, is_connected: bool, now: Moment) {
        self.disconnected_since = (!is_connected).then(|| self.disconnected_since.unwrap_or(now));
    }

    /// The controller has taken all that it can.
    pub fn handle_may_stop(&mut self, now: Moment) {
        self.allowed_at.get_or_insert(now);
    }

    /// When to close the logs, unless an input changes that.
    pub fn deadline(&self) -> (Moment, Reason) {
        let latest = (self.began + LONGEST_HANDOFF, Reason::TimedOut);
        match (self.allowed_at, self.disconnected_since) {
            (Some(allowed_at), _) => (allowed_at + LINGER, Reason::HandedOff),
            (None, Some(since)) => latest.min((since + self.controller_wait, Reason::NoController)),
            (None, None) => latest,
        }
    }
}
