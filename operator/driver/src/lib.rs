//! Runs the controller against a store and real brokers.
//!
//! One task, the [`Driver`], owns the pure state machine. It feeds it what the links to the brokers, the store and the
//! [`Handle`]s send, and carries out its effects. It waits for none of them, so a slow store delays no heartbeat.

mod admin;
mod driver;
mod file_store;
mod handle;
mod link;
mod local;
mod metrics;
mod notices;
mod store;

pub use driver::Driver;
pub use file_store::FileStore;
pub use handle::{Handle, Target, View};
pub use local::{LocalError, LocalOptions, run_local};
pub use notices::Notice;
pub use paceline_controller::{Candidate, Commit, CommitResult, Offer, Phase, Reservation};
pub use store::{Store, StoreError};
