//! What the steps of one pass have found.

use paceline_protocol::report::RollReport;

use crate::kubernetes::{ApiError, Progress};
use crate::reconciler::Pass;

/// What a pass has to say in the status.
#[derive(Default)]
pub struct Findings {
    pub obstacles: Vec<Progress>,
    pub warnings: Vec<String>,
    pub roll: Option<RollReport>,
    pub updated_brokers: i32,
    pub evictions_blocked: Option<String>,
    pub pass: Pass,
}

impl Findings {
    pub fn note<T>(&mut self, result: Result<T, Progress>) -> Option<T> {
        result
            .map_err(|obstacle| {
                self.obstacles.push(obstacle);
                self.pass = Pass::Failed;
            })
            .ok()
    }

    pub fn note_call<T>(&mut self, what: &str, result: Result<T, ApiError>) -> Option<T> {
        self.note(result.map_err(|error| Progress::failed(what, &error)))
    }
}
