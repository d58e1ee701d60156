//! Answering `paceline verify`, and peers that are repairing their logs.

use paceline_log::{Job, Log, LogError};
use paceline_protocol::PartitionId;
use paceline_protocol::query::{Query, Reply};

use super::compaction::hold_purges;
use crate::replicas::view::View;

/// Compaction or retention may change the log under a job, but hardly this often in a row.
const ATTEMPTS: usize = 5;

/// Answers [`Query::Digest`], [`Query::Keys`] and [`Query::Batches`].
pub async fn answer(view: &View, query: Query) -> Reply {
    let reply = match query {
        Query::Digest { partition, from, to } => {
            read(view, partition, |log| log.digest(from, to)).await.map(Reply::Digest)
        }
        Query::Keys { partition, from, to } => {
            read(view, partition, |log| Ok(log.list_keys(from, to))).await.map(Reply::Keys)
        }
        Query::Batches { partition, from, to } => {
            view.partition(partition).into_iter().for_each(hold_purges);
            read(view, partition, |log| log.sound_batches(from, to)).await.map(Reply::Batches)
        }
        other => Err(format!("{other:?} is not a question about a log")),
    };
    reply.unwrap_or_else(Reply::Failed)
}

async fn read<T: Send + 'static>(
    view: &View,
    id: PartitionId,
    prepare: impl Fn(&Log) -> Result<Job<T>, LogError>,
) -> Result<T, String> {
    let absent = || format!("broker {} has no open replica of that partition", view.me);
    let partition = view.partition(id).cloned().ok_or_else(absent)?;
    for _ in 0..ATTEMPTS {
        let job = prepare(&partition.lock().map_err(|_| absent())?.log).map_err(|error| error.to_string())?;
        match partition.run(job).await.map_err(|_| absent())? {
            Err(LogError::Stale) => {}
            outcome => return outcome.map_err(|error| error.to_string()),
        }
    }
    Err(LogError::Stale.to_string())
}
