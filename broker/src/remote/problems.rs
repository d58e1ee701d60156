//! What is wrong with the object store, for status and alerts.

use std::collections::BTreeMap;
use std::time::Duration;

use paceline_protocol::Moment;
use parking_lot::Mutex;

use crate::platform::clock;

const MESSAGE_CHARS: usize = 500;
/// Nothing shows that a failed read would succeed now, unless some client tries it again.
const READ_PROBLEM_LASTS: Duration = Duration::from_secs(15);

/// Of several that fail, the first is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    CatchUp,
    Connect,
    Catalog,
    Restore,
    Upload,
    Backup,
    Gap,
    Read,
    Sweep,
    Lag,
}

#[derive(Default)]
pub struct Problems(Mutex<BTreeMap<Work, (String, Moment)>>);

impl Problems {
    /// Keeps a failure until the same work succeeds. It keeps the first wording, so that a status does not change with
    /// every retry.
    pub fn note<T>(&self, work: Work, outcome: Result<T, String>) -> Option<T> {
        let mut all = self.0.lock();
        match &outcome {
            Ok(_) if all.remove(&work).is_some() => tracing::info!(?work, "the object store works again"),
            Ok(_) => {}
            Err(cause) => {
                let first = || {
                    let printable = cause.chars().map(|it| if it.is_control() { ' ' } else { it });
                    let cause = String::from_iter(printable.take(MESSAGE_CHARS));
                    tracing::warn!(?work, cause, "the object store fails; retrying");
                    (cause, clock::now())
                };
                all.entry(work).or_insert_with(first).1 = clock::now();
            }
        }
        outcome.ok()
    }

    pub fn of(&self, work: Work) -> Option<String> {
        self.0.lock().get(&work).map(|(cause, _)| cause.clone())
    }

    pub fn first(&self) -> Option<String> {
        let mut all = self.0.lock();
        all.retain(|work, (_, at)| *work != Work::Read || clock::now().since(*at) < READ_PROBLEM_LASTS);
        all.values().next().map(|(cause, _)| cause.clone())
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
