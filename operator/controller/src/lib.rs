//! The controller, as a state machine without I/O.
//!
//! It owns every decision: who is registered, who leads, who is in sync, and where replicas live. Inputs are the
//! `handle_*` methods of [`Controller`], and outputs come from [`Controller::poll_effect`].
//!
//! Decisions are made at once on a *draft* of the metadata. One commit is in flight at a time, and it carries all
//! that the draft has gathered since the one before. Every message, answer and event waits for the commit that covers
//! the state it was decided in, so nobody hears of anything that a later controller might not know.
//!
//! Work that reads every partition is done only when something has happened that could give it a result, so an
//! idle tick looks at each broker once and at nothing else.

mod admin;
mod automatic_moves;
mod brokers;
mod commit;
mod controller;
mod discards;
mod draft;
mod due;
mod effect;
mod elections;
mod event;
mod failover;
mod fencing;
mod format;
mod handoffs;
mod invariants;
mod lineage;
mod moves;
mod partition;
mod peer;
mod progress;
mod quorum;
mod reassignments;
mod recovery;
mod report;
mod standby;
mod startup;
mod stops;
mod store_writer;
#[cfg(test)]
mod tests;
mod unhealthy_leaders;
mod voters;
mod words;

pub use controller::Controller;
pub use effect::{Commit, CommitResult, Effect, Phase, Ticket};
pub use event::{Cause, ElectionKind, Event, PartitionName, VolumeChange};
pub use standby::{Candidate, Offer, Reservation};
