//! Writing records, and the IDs that make it idempotent.

use bytes::Bytes;

use crate::{ErrorCode, Str};

structs! {
    /// What a client sends for Produce.
    struct ProduceRequest {
        transactional_id: Option<Str>,
        acks: i16,
        timeout_ms: i32,
        topic_data: Vec<TopicProduceData>,
    }

    /// An element of [`ProduceRequest::topic_data`].
    struct TopicProduceData {
        name: Str [..=12],
        topic_id: u128 [13..],
        partition_data: Vec<PartitionProduceData>,
    }

    /// An element of [`TopicProduceData::partition_data`].
    struct PartitionProduceData {
        index: i32,
        records: Option<Bytes>,
    }

    /// The answer to [`ProduceRequest`].
    struct ProduceResponse {
        responses: Vec<TopicProduceResponse>,
        throttle_time_ms: i32,
    } tagged {
        0 => node_endpoints: Vec<NodeEndpoint> [10..],
    }

    /// An element of [`ProduceResponse::responses`].
    struct TopicProduceResponse {
        name: Str [..=12],
        topic_id: u128 [13..],
        partition_responses: Vec<PartitionProduceResponse>,
    }

    /// An element of [`TopicProduceResponse::partition_responses`].
    struct PartitionProduceResponse {
        index: i32,
        error_code: ErrorCode,
        base_offset: i64,
        log_append_time_ms: i64 = -1,
        log_start_offset: i64 [5..] = -1,
        record_errors: Vec<BatchIndexAndErrorMessage> [8..],
        error_message: Option<Str> [8..],
    } tagged {
        0 => current_leader: LeaderIdAndEpoch [10..],
    }

    /// An element of [`PartitionProduceResponse::record_errors`].
    struct BatchIndexAndErrorMessage {
        batch_index: i32,
        batch_index_error_message: Option<Str>,
    }

    /// The value of [`PartitionProduceResponse::current_leader`].
    struct LeaderIdAndEpoch {
        leader_id: i32 = -1,
        leader_epoch: i32 = -1,
    }

    /// An element of [`ProduceResponse::node_endpoints`].
    struct NodeEndpoint {
        node_id: i32,
        host: Str,
        port: i32,
        rack: Option<Str>,
    }

    /// What a client sends for InitProducerId.
    struct InitProducerIdRequest {
        transactional_id: Option<Str>,
        transaction_timeout_ms: i32,
        producer_id: i64 [3..] = -1,
        producer_epoch: i16 [3..] = -1,
    }

    /// The answer to [`InitProducerIdRequest`].
    struct InitProducerIdResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        producer_id: i64 = -1,
        producer_epoch: i16,
    }
}
