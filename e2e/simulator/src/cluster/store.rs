//! The controller's store: one value, and writes on condition that it has not changed.

use std::sync::Arc;

use paceline_controller::{Commit, CommitResult};
use paceline_protocol::metadata::{Metadata, Version};

use crate::cluster::checkers::Note;
use crate::cluster::env::Env;

#[derive(Debug, Default)]
pub struct Store {
    pub current: Option<Arc<Metadata>>,
    /// Every state that it has had, for a restore to choose from.
    pub backups: Vec<Arc<Metadata>>,
    pub down: bool,
    /// A write from before a restore can never succeed after it.
    pub oldest_term: u64,
}

impl Store {
    pub fn version(&self) -> Option<Version> {
        self.current.as_ref().map(|metadata| metadata.version)
    }

    pub fn write(&mut self, env: &mut Env, term: u64, commit: &Commit, expected: Option<Version>) -> CommitResult {
        if self.down {
            return CommitResult::Unknown;
        }
        if self.version() == Some(commit.version()) {
            return CommitResult::Committed;
        }
        if self.version() != expected || term < self.oldest_term {
            env.count("writes by a deposed operator refused");
            return CommitResult::Conflict;
        }
        let next = match commit {
            Commit::Whole(metadata) => metadata.clone(),
            Commit::Delta(delta) => {
                let mut next = self.current.as_deref().cloned().unwrap_or_default();
                if let Err(error) = next.apply(delta) {
                    env.notes.push(Note::Unreadable(error.to_string()));
                }
                Arc::new(next)
            }
        };
        env.notes.push(Note::Stored(next.clone()));
        self.backups.push(next.clone());
        self.current = Some(next);
        CommitResult::Committed
    }
}
