//! Produce. It is the one API that does not wait for a connection's earlier requests: an [`Intake`] checks all that
//! have arrived and appends them together, and each then waits for its commit as a [`PendingProduce`].

mod checks;
mod intake;
mod pending;
mod record_errors;

pub use intake::Intake;
pub use pending::PendingProduce;

/// A partition's place in a response: its topic's position, and its own within that.
#[derive(Clone, Copy, Debug)]
pub struct Slot(usize, usize);
