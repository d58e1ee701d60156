//! The store of a controller that runs without Kubernetes.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use paceline_controller::{Commit, CommitResult};
use paceline_journal::{Journal, JournalError};
use paceline_protocol::metadata::Metadata;
use tokio::task::spawn_blocking;

use crate::{Store, StoreError};

/// While a file of this name is in its folder, the store takes no writes.
const HOLD_FILE: &str = "store.hold";

/// A journal in a local folder. A lock keeps every other writer out, so no commit meets a conflict.
pub struct FileStore {
    folder: PathBuf,
    journal: Option<Journal>,
    failing: bool,
    _lock: File,
}

impl FileStore {
    /// Creates `folder` if need be, and locks it until the store is dropped.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let failed = |cause| StoreError(format!("cannot use {}: {cause}", folder.display()));
        let lock = fs::create_dir_all(folder).and_then(|()| File::open(folder)).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { folder: folder.to_owned(), journal: None, failing: false, _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                Err(StoreError(format!("another controller is running on {}; stop it first", folder.display())))
            }
            Err(TryLockError::Error(cause)) => Err(failed(cause)),
        }
    }
}

impl Store for FileStore {
    async fn load(&mut self) -> Result<Option<Metadata>, StoreError> {
        let folder = self.folder.clone();
        match spawn_blocking(move || Journal::open(&folder)).await.map_err(|error| StoreError(error.to_string()))? {
            Ok((journal, metadata)) => {
                self.journal = Some(journal);
                Ok(metadata)
            }
            Err(error @ JournalError::Damaged { .. }) => Err(StoreError(format!(
                "{error}; move it away, and the controller rebuilds its state from the brokers"
            ))),
            Err(error) => Err(StoreError(error.to_string())),
        }
    }

    async fn commit(&mut self, commit: &Commit, after: &Arc<Metadata>) -> CommitResult {
        if self.folder.join(HOLD_FILE).exists() {
            return CommitResult::Unknown;
        }
        let mut journal = self.journal.take().unwrap_or_else(|| Journal::overwriting(&self.folder));
        let (commit, after) = (commit.clone(), after.clone());
        let write = move || {
            let written = match &commit {
                Commit::Delta(delta) => journal.append(delta, &after),
                Commit::Whole(metadata) | Commit::CatchUp { metadata, .. } => journal.replace(metadata),
            };
            written.map(|()| journal)
        };
        match spawn_blocking(write).await {
            Ok(Ok(journal)) => {
                (self.journal, self.failing) = (Some(journal), false);
                CommitResult::Committed
            }
            Ok(Err(error)) => {
                if !std::mem::replace(&mut self.failing, true) {
                    tracing::error!("no decision can be committed: {error}");
                }
                CommitResult::Unknown
            }
            Err(_) => CommitResult::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn second_controller_is_kept_out_until_the_first_has_gone() {
        let folder = tempfile::tempdir().unwrap();
        let mut first = FileStore::open(folder.path()).unwrap();
        assert_eq!(first.load().await, Ok(None));
        let metadata = Arc::new(Metadata::default());
        assert_eq!(first.commit(&Commit::Whole(metadata.clone()), &metadata).await, CommitResult::Committed);
        assert!(FileStore::open(folder.path()).is_err_and(|error| error.0.contains("another controller")));
        drop(first);
        assert_eq!(FileStore::open(folder.path()).unwrap().load().await, Ok(Some(Metadata::default())));
    }
}
