//! A timer for work that is done only when there may be some.

use std::time::Duration;

use paceline_protocol::Moment;

/// When a piece of work is next to run. However often it is asked for, it rests between runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Due {
    at: Option<Moment>,
    rested: Moment,
    rest: Duration,
}

impl Due {
    pub fn resting(rest_ms: u64) -> Self {
        Self { at: None, rested: Moment(0), rest: Duration::from_millis(rest_ms) }
    }

    pub fn at(&self) -> Option<Moment> {
        self.at
    }

    pub fn by(&mut self, moment: Moment) {
        let moment = moment.max(self.rested);
        self.at = Some(self.at.map_or(moment, |at| at.min(moment)));
    }

    /// Whether the work is to run now.
    pub fn take(&mut self, now: Moment) -> bool {
        let due = self.at.take_if(|at| *at <= now).is_some();
        if due {
            self.rested = now + self.rest;
        }
        due
    }
}
