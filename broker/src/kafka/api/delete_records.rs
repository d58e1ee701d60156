//! DeleteRecords. It answers once no replica that could lead would bring the records back.

use std::time::Duration;

use futures::future::join_all;
use paceline_protocol::Offset;
use paceline_wire::{
    DeleteRecordsPartition, DeleteRecordsPartitionResult, DeleteRecordsRequest, DeleteRecordsResponse,
    DeleteRecordsTopic, DeleteRecordsTopicResult, ErrorCode,
};
use tokio::time::{Instant, timeout_at};

use super::Call;
use crate::replicas::view::View;

const HIGH_WATERMARK: i64 = -1;

/// The answer waits for a sync. Clients send a timeout of 0 and still expect success, as Kafka gives for one replica.
const SHORTEST_TIMEOUT_MS: i32 = 5000;

pub async fn handle(call: Call, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let view = call.view();
    let deadline =
        Instant::now() + Duration::from_millis(request.timeout_ms.max(SHORTEST_TIMEOUT_MS).unsigned_abs().into());
    let topics: Vec<_> = request.topics.iter().map(|topic| in_topic(&view, topic, deadline)).collect();
    DeleteRecordsResponse { topics: join_all(topics).await, throttle_time_ms: 0 }
}

async fn in_topic(view: &View, topic: &DeleteRecordsTopic, deadline: Instant) -> DeleteRecordsTopicResult {
    let deletions: Vec<_> =
        topic.partitions.iter().map(|asked| timeout_at(deadline, delete(view, &topic.name, asked))).collect();
    let partitions = topic.partitions.iter().zip(join_all(deletions).await).map(|(asked, outcome)| {
        let outcome = outcome.unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT));
        DeleteRecordsPartitionResult {
            partition_index: asked.partition_index,
            low_watermark: outcome.map_or(-1, |offset| offset.0),
            error_code: outcome.err().unwrap_or(ErrorCode::NONE),
        }
    });
    DeleteRecordsTopicResult { name: topic.name.clone(), partitions: partitions.collect() }
}

async fn delete(view: &View, topic: &str, asked: &DeleteRecordsPartition) -> Result<Offset, ErrorCode> {
    let topic = view.topic_named(topic)?;
    if topic.topic.is_internal() {
        return Err(ErrorCode::INVALID_TOPIC_EXCEPTION);
    }
    let partition = topic.replica(asked.partition_index, view.me)?;
    if !topic.config.cleanup_policy.delete || topic.topic.link().is_some() {
        return Err(ErrorCode::POLICY_VIOLATION);
    }
    let mut start = None;
    partition
        .wait_for(|state| {
            state.check_leader()?;
            let start = match (start, state.latest_offset()) {
                (Some(start), _) => start,
                (None, None) => return Ok(None),
                (None, Some(latest)) => {
                    let wanted = if asked.offset == HIGH_WATERMARK { latest } else { Offset(asked.offset) };
                    if wanted.0 < 0 || wanted > latest {
                        return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
                    }
                    state.input(|replica, context, effects| replica.handle_deletion(context, wanted, effects));
                    *start.insert(wanted)
                }
            };
            Ok(state.replica.low_watermark(state.context()).filter(|saved| *saved >= start))
        })
        .await
}
