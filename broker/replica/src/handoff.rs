//! A planned change of leader, which loses no write even at acks=1.
//!
//! The leader holds new writes until the successor has its whole log and the controller has committed the change.
//! Clients wait meanwhile, so it gives up quickly.

use std::time::Duration;

use paceline_protocol::{BrokerId, Moment};

const LONGEST_HOLD: Duration = Duration::from_millis(300);

/// Without it, a controller that keeps asking would keep writes held.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Handoff {
    #[default]
    None,
    /// Waiting for the successor to catch up.
    Draining {
        successor: BrokerId,
        began: Moment,
    },
    /// Waiting for the controller.
    Requested {
        began: Moment,
    },
    /// Writes flow again, but the successor may be leading already, and only what is committed is sure to be there.
    InDoubt,
    Resting {
        until: Moment,
    },
}

impl Handoff {
    pub fn begin(&mut self, now: Moment, successor: BrokerId) {
        if *self == Handoff::None {
            *self = Handoff::Draining { successor, began: now };
        }
    }

    pub fn holds_writes(self) -> bool {
        matches!(self, Handoff::Draining { .. } | Handoff::Requested { .. })
    }

    /// The successor, if it is time to ask for it. Writes that await their commit get half the time to finish,
    /// since a change of leader would fail them.
    pub fn candidate(self, now: Moment, all_committed: bool) -> Option<BrokerId> {
        let Handoff::Draining { successor, began } = self else { return None };
        (all_committed || now.since(began) >= LONGEST_HOLD / 2).then_some(successor)
    }

    pub fn requested(&mut self) {
        if let Handoff::Draining { began, .. } = *self {
            *self = Handoff::Requested { began };
        }
    }

    /// Metadata has settled the request, and this broker still leads.
    pub fn refused(&mut self, now: Moment) {
        if matches!(self, Handoff::Requested { .. } | Handoff::InDoubt) {
            *self = Handoff::Resting { until: now + REST_AFTER_FAILURE };
        }
    }

    pub fn handle_tick(&mut self, now: Moment) {
        *self = match *self {
            Handoff::Draining { began, .. } if now.since(began) >= LONGEST_HOLD => {
                Handoff::Resting { until: now + REST_AFTER_FAILURE }
            }
            Handoff::Requested { began } if now.since(began) >= LONGEST_HOLD => Handoff::InDoubt,
            Handoff::Resting { until } if now >= until => Handoff::None,
            unchanged => unchanged,
        };
    }
}
