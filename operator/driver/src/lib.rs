//! Runs the controller against a store and real brokers.

mod file_store;
mod store;

pub use file_store::FileStore;
pub use paceline_controller::{Commit, CommitResult, Phase};
pub use store::{Store, StoreError};
