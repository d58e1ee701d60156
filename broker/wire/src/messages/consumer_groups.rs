//! Groups by the consumer protocol of KIP-848.

use crate::{ErrorCode, Str};

structs! {
    /// What a client sends for ConsumerGroupHeartbeat.
    struct ConsumerGroupHeartbeatRequest {
        group_id: Str,
        member_id: Str,
        member_epoch: i32,
        instance_id: Option<Str>,
        rack_id: Option<Str>,
        rebalance_timeout_ms: i32 = -1,
        subscribed_topic_names: Option<Vec<Str>> = None,
        subscribed_topic_regex: Option<Str> [1..],
        server_assignor: Option<Str>,
        topic_partitions: Option<Vec<MemberTopicPartitions>> = None,
    }

    /// Some partitions of one topic.
    struct MemberTopicPartitions {
        topic_id: u128,
        partitions: Vec<i32>,
    }

    /// The answer to [`ConsumerGroupHeartbeatRequest`].
    struct ConsumerGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str>,
        member_id: Option<Str>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        assignment: Option<MemberAssignment>,
    }

    /// The value of [`ConsumerGroupHeartbeatResponse::assignment`].
    struct MemberAssignment {
        topic_partitions: Vec<MemberTopicPartitions>,
    }

    /// What a client sends for ConsumerGroupDescribe.
    struct ConsumerGroupDescribeRequest {
        group_ids: Vec<Str>,
        include_authorized_operations: bool,
    }

    /// The answer to [`ConsumerGroupDescribeRequest`].
    struct ConsumerGroupDescribeResponse {
        throttle_time_ms: i32,
        groups: Vec<DescribedConsumerGroup>,
    }

    /// An element of [`ConsumerGroupDescribeResponse::groups`].
    struct DescribedConsumerGroup {
        error_code: ErrorCode,
        error_message: Option<Str>,
        group_id: Str,
        group_state: Str,
        group_epoch: i32,
        assignment_epoch: i32,
        assignor_name: Str,
        members: Vec<DescribedConsumer>,
        authorized_operations: i32 = i32::MIN,
    }

    /// An element of [`DescribedConsumerGroup::members`].
    struct DescribedConsumer {
        member_id: Str,
        instance_id: Option<Str>,
        rack_id: Option<Str>,
        member_epoch: i32,
        client_id: Str,
        client_host: Str,
        subscribed_topic_names: Vec<Str>,
        subscribed_topic_regex: Option<Str>,
        assignment: DescribedAssignment,
        target_assignment: DescribedAssignment,
        member_type: i8 [1..] = -1,
    }

    /// The partitions that a [`DescribedConsumer`] has, or is to have.
    struct DescribedAssignment {
        topic_partitions: Vec<DescribedTopicPartitions>,
    }

    /// An element of [`DescribedAssignment::topic_partitions`].
    struct DescribedTopicPartitions {
        topic_id: u128,
        topic_name: Str,
        partitions: Vec<i32>,
    }
}
