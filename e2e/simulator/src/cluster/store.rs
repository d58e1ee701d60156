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
    /// Rises with every write.
    pub revision: u64,
    pub down: bool,
    /// It answers, but each write takes seconds.
    pub slow: bool,
    /// A write from before a restore can never succeed after it.
    pub oldest_term: u64,
}

impl Store {
    pub fn version(&self) -> Option<Version> {
        self.current.as_ref().map(|metadata| metadata.version)
    }

    /// `expected` is a revision.
    pub fn write(&mut self, env: &mut Env, term: u64, commit: &Commit, expected: u64) -> CommitResult {
        let is_catch_up = matches!(commit, Commit::CatchUp { .. });
        if self.down || (is_catch_up && self.revision != expected) {
            return CommitResult::Unknown;
        }
        if self.version() == Some(commit.version()) && !is_catch_up {
            return CommitResult::Committed;
        }
        if self.revision != expected || term < self.oldest_term {
            env.count("writes by a deposed operator refused");
            return CommitResult::Conflict;
        }
        self.revision += 1;
        let next = match commit {
            Commit::Whole(metadata) | Commit::CatchUp { metadata, .. } => metadata.clone(),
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
