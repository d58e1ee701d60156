//! Where the controller's decisions are committed.

use std::sync::Arc;

use paceline_controller::{Commit, CommitResult};
use paceline_protocol::metadata::Metadata;

/// Why a store could not be loaded, for a person.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);

/// One cluster's committed state. It is loaded once, and then written one commit at a time. Each call must end
/// within a deadline of its own.
pub trait Store: Send + 'static {
    /// The state, or None if the store is empty.
    fn load(&mut self) -> impl Future<Output = Result<Option<Metadata>, StoreError>> + Send;

    /// Writes `commit`, whose result is `after`, on condition that nobody else has written since the load. After
    /// [`CommitResult::Unknown`] the same commit comes again, and may find that it has taken effect, or else a
    /// [`Commit::CatchUp`]. That may also come with no load before it.
    fn commit(&mut self, commit: &Commit, after: &Arc<Metadata>) -> impl Future<Output = CommitResult> + Send;
}
