//! How the process's limit on open files is shared out.
//!
//! Segments get up to half. A reserve covers probes, the controller, links to other brokers and the files that are
//! open only for a moment. Clients get the rest, and never more.

use paceline_log::Files;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The reserve is a quarter of the limit, up to this, besides what the links to other brokers take.
const MAX_RESERVE: usize = 1024;

/// The process's limit.
#[derive(Clone, Copy, Debug)]
pub struct OpenFiles {
    pub limit: usize,
}

impl OpenFiles {
    /// Raises the soft limit to the hard one. Container runtimes and systemd leave it at 1,024.
    pub fn raise() -> Self {
        let hard = getrlimit(Resource::Nofile).maximum;
        if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard }) {
            tracing::warn!(%error, "cannot raise the limit on open files");
        }
        let soft = getrlimit(Resource::Nofile).current;
        Self { limit: soft.and_then(|soft| soft.try_into().ok()).unwrap_or(usize::MAX) }
    }

    /// How many client connections fit in a cluster of `brokers`, with `fetchers` replication links each way.
    pub fn for_clients(self, brokers: usize, fetchers: usize) -> usize {
        // One more connection each way carries queries.
        let peers = brokers.saturating_sub(1) * 2 * (fetchers + 1);
        let reserved = Files::share_of(self.limit) + (self.limit / 4).min(MAX_RESERVE) + peers;
        self.limit.saturating_sub(reserved).max(1)
    }
}
