//! Finding offsets, in both parts of a log.

use std::sync::Arc;

use paceline_log::{LogError, Timestamped};
use paceline_protocol::Offset;
use paceline_wire::ErrorCode;

use super::{Remote, Sought};
use crate::replicas::partition::{Partition, State};

impl Remote {
    /// The start of the log. An earlier leader may have had the bucket drop more than this replica has heard of.
    pub fn earliest(&self, state: &State) -> Offset {
        let start = self.catalog().and_then(|catalog| Some(catalog.manifests.get(&state.log.id())?.start));
        state.log.earliest().max(start.unwrap_or_default().min(state.log.start()))
    }

    /// Where the bucket's part of the log ends. None if it has never had any.
    pub fn uploaded_to(&self, state: &State) -> Option<Offset> {
        let end = state.remote_log().agrees_to(self.catalog()?.manifests.get(&state.log.id())?);
        (end > Offset(0)).then_some(end)
    }

    /// Among the records below `upto`.
    pub async fn find(
        &self,
        partition: &Arc<Partition>,
        sought: Sought,
        upto: Offset,
    ) -> Result<Option<Timestamped>, ErrorCode> {
        loop {
            let (remote, job) = partition.lock().map(|state| match sought {
                Sought::FirstFrom(timestamp) => (self.open(&state), state.log.find_timestamp(timestamp, upto)),
                Sought::Largest => (self.open(&state), state.log.find_max_timestamp(upto)),
            })?;
            // The disk is read first, since segments may leave it while the bucket is searched.
            let local = match partition.run(job).await? {
                Err(LogError::Stale) => continue,
                local => local.map_err(|_| ErrorCode::KAFKA_STORAGE_ERROR),
            };
            let Some(remote) = remote.map_err(|_| ErrorCode::KAFKA_STORAGE_ERROR)? else { return local };
            return match remote.find(sought).await.map_err(|_| ErrorCode::KAFKA_STORAGE_ERROR)? {
                Some(older) if sought != Sought::Largest => Ok(Some(older)),
                Some(older) => Ok(local?.filter(|newer| newer.timestamp > older.timestamp).or(Some(older))),
                None => local,
            };
        }
    }
}
