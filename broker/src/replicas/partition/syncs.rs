//! Work that waits for the disk, done without the partition's lock.

use std::sync::Arc;
use std::time::Duration;

use paceline_log::{Job, LogError, Lookup};
use paceline_wire::ErrorCode;

use super::{Partition, State};

const RETRY: Duration = Duration::from_millis(100);

/// What the state machine is waiting for the disk to do.
pub(super) enum PendingSync {
    Records,
    LogStart,
}

impl State {
    pub(super) fn pending_sync(&self) -> Option<PendingSync> {
        let unsynced = u64::try_from(self.log.end() - self.log.synced_end()).unwrap_or(0);
        if self.log.earliest() > self.saved_start {
            Some(PendingSync::LogStart)
        } else {
            self.config.flush_messages.is_some_and(|limit| unsynced >= limit).then_some(PendingSync::Records)
        }
    }
}

impl Partition {
    /// Runs a job on the blocking pool and finishes it. The outer error means that the partition has closed.
    pub async fn run<T: Send + 'static>(self: &Arc<Self>, job: Job<T>) -> Result<Result<T, LogError>, ErrorCode> {
        let done = self.disk.load_full().run_blocking(|| job.run()).await.ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        let finished = self.lock()?.log.finish(done);
        Ok(self.disk.load().check(finished))
    }

    /// As [`Partition::run`], for an answer that may be at hand.
    pub async fn resolve<T: Send + 'static>(
        self: &Arc<Self>,
        lookup: Lookup<T>,
    ) -> Result<Result<T, LogError>, ErrorCode> {
        match lookup {
            Lookup::Ready(value) => Ok(Ok(value)),
            Lookup::Job(job) => self.run(job).await,
        }
    }

    /// One at a time, so that whatever is appended during a sync shares the next.
    pub(super) async fn run_syncs(self: Arc<Self>) -> Result<(), ErrorCode> {
        let (pending, start) = self.lock().map(|state| (state.pending_sync(), state.log.earliest()))?;
        let outcome = match pending {
            None => Ok(()),
            Some(PendingSync::Records) => {
                let job = self.lock()?.log.sync();
                self.run(job).await?.map(drop)
            }
            Some(PendingSync::LogStart) => {
                let job = self.lock()?.log.raise_start_durably(start);
                self.run(job).await?
            }
        };
        if outcome.is_err() {
            tokio::time::sleep(RETRY).await;
        }
        let mut state = self.lock()?;
        if outcome.is_ok() && matches!(pending, Some(PendingSync::LogStart)) {
            state.saved_start = start.min(state.log.earliest());
        }
        state.syncing = false;
        state.log_changed();
        Ok(())
    }
}
