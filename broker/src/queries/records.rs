//! Reading a leader's log for `paceline tail` and `paceline reset-offsets`.

use std::sync::Arc;

use paceline_log::LogError;
use paceline_protocol::query::Reply;
use paceline_protocol::{Offset, PartitionId};
use paceline_wire::ErrorCode;

use crate::replicas::partition::Partition;
use crate::replicas::view::View;

const FETCH_BYTES: usize = 1 << 20;

pub async fn fetch(view: &View, id: PartitionId, from: Offset) -> Reply {
    let read = async |partition: &Arc<Partition>| {
        let (lookup, start, end) = {
            let state = partition.lock()?;
            state.check_leader()?;
            let end = state.log.last_stable_offset(state.replica.high_watermark());
            let from = from.max(state.log.start());
            (state.log.fetch(from.min(state.log.end()), end, FETCH_BYTES, true), state.log.start(), end)
        };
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

pub async fn offsets_at(view: &View, partitions: Vec<PartitionId>, unix_ms: i64) -> Reply {
    let mut offsets = Vec::new();
    for id in partitions {
        match offset_at(view, id, unix_ms).await {
            Ok(offset) => offsets.push(offset),
            Err(error) => return Reply::Failed(format!("partition {}: {error}", id.index)),
        }
    }
    Reply::OffsetsAt(offsets)
}

/// The earliest and the latest time stand for the two ends of the log.
async fn offset_at(view: &View, id: PartitionId, unix_ms: i64) -> Result<Offset, ErrorCode> {
    let partition = open(view, id)?;
    loop {
        let (job, end) = {
            let state = partition.lock()?;
            state.check_leader()?;
            let end = state.replica.latest_offset().ok_or(ErrorCode::OFFSET_NOT_AVAILABLE)?;
            match unix_ms {
                i64::MIN => return Ok(state.log.start()),
                i64::MAX => return Ok(end),
                _ => (state.log.find_timestamp(unix_ms, end), end),
            }
        };
        match partition.run(job).await? {
            Ok(found) => return Ok(found.map_or(end, |found| found.offset)),
            Err(LogError::Stale) => {}
            Err(_) => return Err(ErrorCode::KAFKA_STORAGE_ERROR),
        }
    }
}

fn open(view: &View, id: PartitionId) -> Result<&Arc<Partition>, ErrorCode> {
    view.partition(id).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
}
