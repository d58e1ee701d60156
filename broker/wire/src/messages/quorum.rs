//! The state of the metadata log.

use crate::{ErrorCode, Str};

structs! {
    /// What a client sends for DescribeQuorum.
    struct DescribeQuorumRequest {
        topics: Vec<QuorumTopic>,
    }

    /// An element of [`DescribeQuorumRequest::topics`].
    struct QuorumTopic {
        topic_name: Str,
        partitions: Vec<QuorumPartition>,
    }

    /// An element of [`QuorumTopic::partitions`].
    struct QuorumPartition {
        partition_index: i32,
    }

    /// The answer to [`DescribeQuorumRequest`].
    struct DescribeQuorumResponse {
        error_code: ErrorCode,
        error_message: Option<Str> [2..],
        topics: Vec<DescribedQuorumTopic>,
        nodes: Vec<QuorumNode> [2..],
    }

    /// An element of [`DescribeQuorumResponse::topics`].
    struct DescribedQuorumTopic {
        topic_name: Str,
        partitions: Vec<DescribedQuorum>,
    }

    /// An element of [`DescribedQuorumTopic::partitions`].
    struct DescribedQuorum {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<Str> [2..],
        leader_id: i32,
        leader_epoch: i32,
        high_watermark: i64,
        current_voters: Vec<QuorumReplica>,
        observers: Vec<QuorumReplica>,
    }

    /// A voter or an observer.
    struct QuorumReplica {
        replica_id: i32,
        replica_directory_id: u128 [2..],
        log_end_offset: i64,
        last_fetch_timestamp: i64 [1..] = -1,
        last_caught_up_timestamp: i64 [1..] = -1,
    }

    /// An element of [`DescribeQuorumResponse::nodes`].
    struct QuorumNode {
        node_id: i32,
        listeners: Vec<QuorumListener>,
    }

    /// An element of [`QuorumNode::listeners`].
    struct QuorumListener {
        name: Str,
        host: Str,
        port: u16,
    }
}
