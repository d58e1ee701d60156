//! Reading a leader's log for `paceline tail` and `paceline reset-offsets`.

use std::sync::Arc;

use paceline_log::LogError;
use paceline_protocol::query::Reply;
use paceline_protocol::{Offset, PartitionId};
use paceline_wire::ErrorCode;

use crate::remote::{Remote, Sought};
use crate::replicas::partition::Partition;
use crate::replicas::view::View;

const FETCH_BYTES: usize = 1 << 20;

pub async fn fetch(view: &View, remote: &Remote, id: PartitionId, from: Offset) -> Reply {
    let read = async |partition: &Arc<Partition>| {
        let (older, lookup, start, end) = {
            let state = partition.lock()?;
            state.check_leader()?;
            let end = state.log.last_stable_offset(state.replica.high_watermark());
            let older = if from < state.log.start() { remote.open(&state) } else { Ok(None) };
            let from = from.max(state.log.start());
            (older, state.log.fetch(from.min(state.log.end()), end, FETCH_BYTES, true), state.log.earliest(), end)
        };
        let older = async {
            let Some(older) = older? else { return Ok(None) };
            older.fetch(from.max(older.start()), FETCH_BYTES, true).await
        };
        match older.await {
            Ok(Some(found)) => {
                let aborted = found.aborted.iter().map(|each| (each.producer_id, each.first_offset)).collect();
                return Ok(Ok(Reply::Records { start, batches: found.bytes, aborted, next: found.next_offset, end }));
            }
            Ok(None) => {}
            Err(cause) => return Ok(Ok(Reply::Failed(cause))),
        }
        let fetched = match lookup {
            Ok(lookup) => partition.resolve(lookup).await?,
            Err(error) => Err(error),
        };
        Ok::<_, ErrorCode>(fetched.map(|fetched| {
            let Some(fetched) = fetched else {
                return Reply::Records {
                    start,
                    batches: Default::default(),
                    aborted: Vec::new(),
                    next: from.max(end),
                    end,
                };
            };
            let aborted = fetched.aborted.iter().map(|each| (each.producer_id, each.first_offset)).collect();
            let records = |batches| Reply::Records { start, batches, aborted, next: fetched.slice.next_offset, end };
            fetched.slice.to_bytes().map_or_else(|error| Reply::Failed(error.to_string()), records)
        }))
    };
    loop {
        match async { read(open(view, id)?).await }.await {
            Ok(Ok(reply)) => return reply,
            Ok(Err(LogError::Stale)) => {}
            Ok(Err(error)) => return Reply::Failed(error.to_string()),
            Err(error) => return Reply::Failed(error.to_string()),
        }
    }
}

pub async fn offsets_at(view: &View, remote: &Remote, partitions: Vec<PartitionId>, unix_ms: i64) -> Reply {
    let mut offsets = Vec::new();
    for id in partitions {
        match offset_at(view, remote, id, unix_ms).await {
            Ok(offset) => offsets.push(offset),
            Err(error) => return Reply::Failed(format!("partition {}: {error}", id.index)),
        }
    }
    Reply::OffsetsAt(offsets)
}

/// The earliest and the latest time stand for the two ends of the log.
async fn offset_at(view: &View, remote: &Remote, id: PartitionId, unix_ms: i64) -> Result<Offset, ErrorCode> {
    let partition = open(view, id)?;
    let (start, end) = partition.lock().and_then(|state| {
        state.check_leader()?;
        Ok((state.log.earliest(), state.latest_offset().ok_or(ErrorCode::OFFSET_NOT_AVAILABLE)?))
    })?;
    match unix_ms {
        i64::MIN => Ok(start),
        i64::MAX => Ok(end),
        _ => Ok(remote.find(partition, Sought::FirstFrom(unix_ms), end).await?.map_or(end, |found| found.offset)),
    }
}

fn open(view: &View, id: PartitionId) -> Result<&Arc<Partition>, ErrorCode> {
    view.partition(id).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
}
