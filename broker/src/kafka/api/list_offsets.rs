//! Finding offsets: ListOffsets by time or position, and OffsetForLeaderEpoch.

use std::sync::Arc;

use paceline_log::Timestamped;
use paceline_protocol::{LeaderEpoch, Offset};
use paceline_wire::{
    EARLIEST_TIMESTAMP, EpochEndOffset, ErrorCode, LATEST_TIMESTAMP, ListOffsetsPartition,
    ListOffsetsPartitionResponse, ListOffsetsRequest, ListOffsetsResponse, ListOffsetsTopicResponse,
    OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse, OffsetForLeaderPartition, OffsetForLeaderTopicResult,
    READ_COMMITTED,
};

use super::Call;
use super::fetch::DEBUGGING_REPLICA;
use crate::remote::{Remote, Sought};
use crate::replicas::partition::Partition;

const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;
const FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE: i16 = 5;

pub async fn list(call: Call, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let view = call.view();
    let mut response = ListOffsetsResponse::default();
    for topic in &request.topics {
        let mut partitions = Vec::new();
        for asked in &topic.partitions {
            let mut answer =
                ListOffsetsPartitionResponse { partition_index: asked.partition_index, ..Default::default() };
            let found = async {
                check_version(asked.timestamp, call.version)?;
                find(&call.services.remote, view.replica(&topic.name, asked.partition_index)?, &request, asked).await
            };
            match found.await {
                Ok(Some(found)) => {
                    (answer.offset, answer.timestamp, answer.leader_epoch) =
                        (found.offset.0, found.timestamp, found.leader_epoch.0);
                }
                Ok(None) => {}
                Err(ErrorCode::OFFSET_NOT_AVAILABLE) if call.version < FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE => {
                    answer.error_code = ErrorCode::LEADER_NOT_AVAILABLE;
                }
                Err(error) => answer.error_code = error,
            }
            partitions.push(answer);
        }
        response.topics.push(ListOffsetsTopicResponse { name: topic.name.clone(), partitions });
    }
    response
}

/// Each query that is not for a time came with a version of its own.
fn check_version(timestamp: i64, version: i16) -> Result<(), ErrorCode> {
    let since = match timestamp {
        EARLIEST_TIMESTAMP.. => 0,
        MAX_TIMESTAMP => 7,
        EARLIEST_LOCAL => 8,
        LATEST_TIERED => 9,
        EARLIEST_PENDING_UPLOAD => 11,
        _ => i16::MAX,
    };
    if version >= since { Ok(()) } else { Err(ErrorCode::UNSUPPORTED_VERSION) }
}

async fn find(
    remote: &Remote,
    partition: &Arc<Partition>,
    request: &ListOffsetsRequest,
    asked: &ListOffsetsPartition,
) -> Result<Option<Timestamped>, ErrorCode> {
    let (sought, readable, settled) = {
        let state = partition.lock()?;
        state.check_epoch(asked.current_leader_epoch)?;
        let debugging = request.replica_id == DEBUGGING_REPLICA;
        if !debugging {
            state.check_leader()?;
        }
        // Until a new leader has committed up to its start, an answer could be lower than its predecessor's.
        let settled = debugging || state.latest_offset().is_some();
        let mut readable = state.replica.high_watermark();
        if request.isolation_level == READ_COMMITTED {
            readable = state.log.last_stable_offset(readable);
        }
        let at = |offset: Offset, epoch: Option<LeaderEpoch>| Timestamped {
            offset,
            timestamp: -1,
            leader_epoch: epoch.unwrap_or(LeaderEpoch(-1)),
        };
        let record_at = |offset| at(offset, state.log.epochs().epoch_at(offset));
        let sought = match asked.timestamp {
            _ if state.awaits_remote() => return Err(ErrorCode::OFFSET_NOT_AVAILABLE),
            EARLIEST_TIMESTAMP => return Ok(Some(record_at(remote.earliest(&state)))),
            EARLIEST_LOCAL => return Ok(Some(record_at(state.log.start()))),
            LATEST_TIMESTAMP | MAX_TIMESTAMP if !settled => return Err(ErrorCode::OFFSET_NOT_AVAILABLE),
            LATEST_TIMESTAMP => return Ok(Some(at(readable, state.replica.leader_epoch()))),
            LATEST_TIERED => return Ok(remote.uploaded_to(&state).map(|end| record_at(end + -1))),
            EARLIEST_PENDING_UPLOAD => {
                return Ok(remote.uploaded_to(&state).map(|end| record_at(end.max(state.log.earliest()))));
            }
            MAX_TIMESTAMP => Sought::Largest,
            timestamp => Sought::FirstFrom(timestamp),
        };
        (sought, readable, settled)
    };
    match remote.find(partition, sought, readable).await? {
        None if !settled => Err(ErrorCode::OFFSET_NOT_AVAILABLE),
        found => Ok(found),
    }
}

pub async fn for_leader_epoch(call: Call, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let view = call.view();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let found = view.replica(&topic.topic, asked.partition).and_then(|partition| epoch_end(partition, asked));
            let failure = |error_code: ErrorCode| EpochEndOffset { error_code, ..Default::default() };
            EpochEndOffset { partition: asked.partition, ..found.unwrap_or_else(failure) }
        });
        OffsetForLeaderTopicResult { partitions: partitions.collect(), topic: topic.topic }
    });
    OffsetForLeaderEpochResponse { topics: topics.collect(), throttle_time_ms: 0 }
}

fn epoch_end(partition: &Arc<Partition>, asked: &OffsetForLeaderPartition) -> Result<EpochEndOffset, ErrorCode> {
    let state = partition.lock()?;
    state.check_epoch(asked.current_leader_epoch)?;
    state.check_leader()?;
    if state.awaits_remote() {
        return Err(ErrorCode::OFFSET_NOT_AVAILABLE);
    }
    let epoch = LeaderEpoch(asked.leader_epoch);
    // A consumer may bring an epoch of the source's. Until the promotion there was only the source's one history.
    let promoted_in = state.mirror.as_ref().map(|mirror| mirror.link.promotion.map(|promotion| promotion.epoch));
    if let Some(promoted_in) = promoted_in.filter(|it| epoch.0 >= 0 && it.is_none_or(|promoted_in| epoch < promoted_in))
    {
        let end = promoted_in.map(|it| state.log.epochs().end_of(LeaderEpoch(it.0 - 1), state.log.end()).offset.0);
        return Ok(EpochEndOffset { leader_epoch: epoch.0, end_offset: end.unwrap_or(i64::MAX), ..Default::default() });
    }
    if epoch.0 < 0 || Some(epoch) > state.replica.leader_epoch() {
        return Ok(EpochEndOffset::default());
    }
    let end = state.log.epochs().end_of(epoch, state.log.end());
    Ok(EpochEndOffset { leader_epoch: end.epoch.0, end_offset: end.offset.0, ..Default::default() })
}
