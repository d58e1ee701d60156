//! Transactions.

use crate::{ErrorCode, Str};

structs! {
    /// What a client sends for AddPartitionsToTxn.
    struct AddPartitionsToTxnRequest {
        v3_and_below_transactional_id: Str,
        v3_and_below_producer_id: i64,
        v3_and_below_producer_epoch: i16,
        v3_and_below_topics: Vec<AddPartitionsToTxnTopic>,
    }

    /// An element of [`AddPartitionsToTxnRequest::v3_and_below_topics`].
    struct AddPartitionsToTxnTopic {
        name: Str,
        partitions: Vec<i32>,
    }

    /// The answer to [`AddPartitionsToTxnRequest`].
    struct AddPartitionsToTxnResponse {
        throttle_time_ms: i32,
        results_by_topic_v3_and_below: Vec<AddPartitionsToTxnTopicResult>,
    }

    /// An element of [`AddPartitionsToTxnResponse::results_by_topic_v3_and_below`].
    struct AddPartitionsToTxnTopicResult {
        name: Str,
        results_by_partition: Vec<AddPartitionsToTxnPartitionResult>,
    }

    /// An element of [`AddPartitionsToTxnTopicResult::results_by_partition`].
    struct AddPartitionsToTxnPartitionResult {
        partition_index: i32,
        partition_error_code: ErrorCode,
    }

    /// What a client sends for AddOffsetsToTxn.
    struct AddOffsetsToTxnRequest {
        transactional_id: Str,
        producer_id: i64,
        producer_epoch: i16,
        group_id: Str,
    }

    /// The answer to [`AddOffsetsToTxnRequest`].
    struct AddOffsetsToTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
    }

    /// What a client sends for EndTxn.
    struct EndTxnRequest {
        transactional_id: Str,
        producer_id: i64,
        producer_epoch: i16,
        committed: bool,
    }

    /// The answer to [`EndTxnRequest`].
    struct EndTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        producer_id: i64 [5..] = -1,
        producer_epoch: i16 [5..] = -1,
    }

    /// What a client sends for WriteTxnMarkers.
    struct WriteTxnMarkersRequest {
        markers: Vec<WritableTxnMarker>,
    }

    /// An element of [`WriteTxnMarkersRequest::markers`].
    struct WritableTxnMarker {
        producer_id: i64,
        producer_epoch: i16,
        transaction_result: bool,
        topics: Vec<WritableTxnMarkerTopic>,
        coordinator_epoch: i32,
        transaction_version: i8 [2..],
    }

    /// An element of [`WritableTxnMarker::topics`].
    struct WritableTxnMarkerTopic {
        name: Str,
        partition_indexes: Vec<i32>,
    }

    /// The answer to [`WriteTxnMarkersRequest`].
    struct WriteTxnMarkersResponse {
        markers: Vec<WritableTxnMarkerResult>,
    }

    /// An element of [`WriteTxnMarkersResponse::markers`].
    struct WritableTxnMarkerResult {
        producer_id: i64,
        topics: Vec<WritableTxnMarkerTopicResult>,
    }

    /// An element of [`WritableTxnMarkerResult::topics`].
    struct WritableTxnMarkerTopicResult {
        name: Str,
        partitions: Vec<WritableTxnMarkerPartitionResult>,
    }

    /// An element of [`WritableTxnMarkerTopicResult::partitions`].
    struct WritableTxnMarkerPartitionResult {
        partition_index: i32,
        error_code: ErrorCode,
    }

    /// What a client sends for DescribeProducers.
    struct DescribeProducersRequest {
        topics: Vec<DescribeProducersTopic>,
    }

    /// An element of [`DescribeProducersRequest::topics`].
    struct DescribeProducersTopic {
        name: Str,
        partition_indexes: Vec<i32>,
    }

    /// The answer to [`DescribeProducersRequest`].
    struct DescribeProducersResponse {
        throttle_time_ms: i32,
        topics: Vec<DescribeProducersTopicResponse>,
    }

    /// An element of [`DescribeProducersResponse::topics`].
    struct DescribeProducersTopicResponse {
        name: Str,
        partitions: Vec<DescribeProducersPartitionResponse>,
    }

    /// An element of [`DescribeProducersTopicResponse::partitions`].
    struct DescribeProducersPartitionResponse {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<Str>,
        active_producers: Vec<ProducerState>,
    }

    /// An element of [`DescribeProducersPartitionResponse::active_producers`].
    struct ProducerState {
        producer_id: i64,
        producer_epoch: i32,
        last_sequence: i32 = -1,
        last_timestamp: i64 = -1,
        coordinator_epoch: i32,
        current_txn_start_offset: i64 = -1,
    }

    /// What a client sends for DescribeTransactions.
    struct DescribeTransactionsRequest {
        transactional_ids: Vec<Str>,
    }

    /// The answer to [`DescribeTransactionsRequest`].
    struct DescribeTransactionsResponse {
        throttle_time_ms: i32,
        transaction_states: Vec<DescribedTransaction>,
    }

    /// An element of [`DescribeTransactionsResponse::transaction_states`].
    struct DescribedTransaction {
        error_code: ErrorCode,
        transactional_id: Str,
        transaction_state: Str,
        transaction_timeout_ms: i32,
        transaction_start_time_ms: i64,
        producer_id: i64,
        producer_epoch: i16,
        topics: Vec<TransactionTopic>,
    }

    /// An element of [`DescribedTransaction::topics`].
    struct TransactionTopic {
        topic: Str,
        partitions: Vec<i32>,
    }

    /// What a client sends for ListTransactions.
    struct ListTransactionsRequest {
        state_filters: Vec<Str>,
        producer_id_filters: Vec<i64>,
        duration_filter: i64 [1..] = -1,
        transactional_id_pattern: Option<Str> [2..],
    }

    /// The answer to [`ListTransactionsRequest`].
    struct ListTransactionsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        unknown_state_filters: Vec<Str>,
        transaction_states: Vec<ListedTransaction>,
    }

    /// An element of [`ListTransactionsResponse::transaction_states`].
    struct ListedTransaction {
        transactional_id: Str,
        producer_id: i64,
        transaction_state: Str,
    }
}
