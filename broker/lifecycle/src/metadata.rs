//! Taking the controller's decisions.
//!
//! Metadata is synced to the volumes before anything is done about it. That is what lets a controller whose store was
//! lost or restored rebuild from the brokers.

use std::sync::Arc;

use paceline_protocol::ClusterId;
use paceline_protocol::delta::Delta;
use paceline_protocol::metadata::{Metadata, Version};

/// Why a snapshot or a delta is not saved.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejected {
    #[error("it has been applied already")]
    Repeated,
    #[error("it is {theirs:?}, and this broker has {ours:?}")]
    Outdated { ours: Version, theirs: Version },
    #[error("it is of cluster {theirs}, and this broker belongs to cluster {ours}")]
    OtherCluster { ours: ClusterId, theirs: ClusterId },
    /// The broker ends the session, and so gets a snapshot.
    #[error("{0}")]
    NeedsSnapshot(String),
}

/// What the volumes hold.
#[derive(Clone, Copy, Debug)]
pub struct Stored<'a> {
    pub metadata: Option<&'a Metadata>,
    /// The cluster that a volume names, which counts if all copies of the metadata are damaged.
    pub bound: Option<ClusterId>,
}

impl Stored<'_> {
    /// The metadata to save, and then to act on.
    pub fn after_snapshot(self, next: Arc<Metadata>) -> Result<Arc<Metadata>, Rejected> {
        let cluster = self.metadata.map(|stored| stored.cluster.id).or(self.bound);
        if let Some(ours) = cluster.filter(|ours| *ours != next.cluster.id) {
            return Err(Rejected::OtherCluster { ours, theirs: next.cluster.id });
        }
        match self.metadata.filter(|stored| stored.version > next.version) {
            Some(stored) => Err(Rejected::Outdated { ours: stored.version, theirs: next.version }),
            None => Ok(next),
        }
    }

    /// As [`Stored::after_snapshot`].
    pub fn after_delta(self, delta: &Delta) -> Result<Arc<Metadata>, Rejected> {
        let mut next = self.metadata.cloned().unwrap_or_default();
        match next.apply(delta) {
            Ok(()) => self.after_snapshot(Arc::new(next)),
            Err(_) if delta.to <= next.version => Err(Rejected::Repeated),
            Err(error) => Err(Rejected::NeedsSnapshot(error.to_string())),
        }
    }
}

/// Counts a process's sessions with controllers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SessionNumber(u64);

/// Decisions that have arrived and are not saved yet.
///
/// A controller may rebuild its state from what brokers register with. So from its registration on, a broker acts on no
/// decision of an earlier session unless the registration has named it.
#[derive(Debug, Default)]
pub struct Unsaved {
    session: SessionNumber,
    saving: Option<Arc<Metadata>>,
}

impl Unsaved {
    /// What is still queued from earlier sessions is void from now on.
    pub fn handle_new_session(&mut self) -> SessionNumber {
        self.session.0 += 1;
        self.session
    }

    /// A decision was not saved, so what follows it in its session is void. An answer may depend on it.
    pub fn handle_gap(&mut self, session: SessionNumber) {
        self.saving = None;
        self.session.0 += u64::from(self.is_current(session));
    }

    pub fn is_current(&self, session: SessionNumber) -> bool {
        self.session == session
    }

    /// False if the decision is void. Otherwise call [`Unsaved::end_saving`] once it is stored.
    #[must_use]
    pub fn begin_saving(&mut self, session: SessionNumber, metadata: &Arc<Metadata>) -> bool {
        self.saving = self.is_current(session).then(|| metadata.clone());
        self.saving.is_some()
    }

    pub fn end_saving(&mut self) {
        self.saving = None;
    }

    /// What a registration names.
    pub fn newest(&self, stored: Option<Arc<Metadata>>) -> Option<Arc<Metadata>> {
        self.saving.clone().or(stored)
    }
}
