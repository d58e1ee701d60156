//! The controller, as a state machine without I/O.

mod effect;
mod event;

pub use effect::{Commit, CommitResult, Effect, Phase, Ticket};
pub use event::{Cause, ElectionKind, Event, PartitionName, VolumeChange};
