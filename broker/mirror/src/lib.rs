//! Copying topics from another cluster, the source, with the same offsets. Nothing here does I/O.
//!
//! | Part | Runs on | Decides |
//! |---|---|---|
//! | [`Copier`] | Each partition's leader | What to ask the source, and what of its answers to append |
//! | [`FetchSession`] | Each connection | How to name only the partitions that have moved |
//! | [`Tracker`] | One broker | Which topics and configs to follow, their status, and when to promote |
//! | [`HeldOffsets`] | The same | Which group offsets may be copied yet |

mod batches;
mod configs;
mod copier;
mod layout;
mod offsets;
mod session;
#[cfg(test)]
mod tests;
mod tracker;

pub use batches::{OpenTransaction, Probe};
pub use configs::{RetentionRule, followed_config};
pub use copier::{Copier, Copy, Fetched, LocalLog, Step};
pub use layout::{Layout, Leader, RemoteTopic};
pub use offsets::{GroupOffsets, HeldOffsets};
pub use session::{FetchSession, Wanted};
pub use tracker::{Ends, Observation, Tracker};

/// An error of the source, with the right that is missing if that is its cause.
pub fn explain(code: paceline_wire::ErrorCode, right: &str) -> String {
    use paceline_wire::ErrorCode;
    match code {
        ErrorCode::TOPIC_AUTHORIZATION_FAILED | ErrorCode::GROUP_AUTHORIZATION_FAILED => {
            format!("the source answers {code}: the mirror's user needs {right} there")
        }
        _ => format!("the source answers {code}"),
    }
}
