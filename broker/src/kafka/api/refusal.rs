//! The controller's refusals in Kafka's terms.

use paceline_protocol::admin::{Reason, Refusal};
use paceline_wire::{ErrorCode, Str};

/// The error code and message for a response.
pub fn explain(refusal: Refusal) -> (ErrorCode, Option<Str>) {
    let code = match refusal.reason {
        Reason::Unavailable => ErrorCode::REQUEST_TIMED_OUT,
        Reason::TopicExists => ErrorCode::TOPIC_ALREADY_EXISTS,
        Reason::UnknownTopic => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        Reason::InvalidTopicName => ErrorCode::INVALID_TOPIC_EXCEPTION,
        Reason::InvalidPartitions => ErrorCode::INVALID_PARTITIONS,
        Reason::InvalidReplicationFactor => ErrorCode::INVALID_REPLICATION_FACTOR,
        Reason::InvalidAssignment => ErrorCode::INVALID_REPLICA_ASSIGNMENT,
        Reason::InvalidConfig => ErrorCode::INVALID_CONFIG,
        Reason::InvalidRequest => ErrorCode::INVALID_REQUEST,
        Reason::Policy | Reason::NotATenant | Reason::OutsidePrefixes | Reason::NameTaken => {
            ErrorCode::POLICY_VIOLATION
        }
        Reason::ElectionNotNeeded => ErrorCode::ELECTION_NOT_NEEDED,
        Reason::PreferredLeaderUnavailable => ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE,
        Reason::NoEligibleLeader => ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE,
        Reason::MoveInProgress => ErrorCode::REASSIGNMENT_IN_PROGRESS,
        Reason::NoMoveInProgress => ErrorCode::NO_REASSIGNMENT_IN_PROGRESS,
        Reason::UnknownVolume => ErrorCode::LOG_DIR_NOT_FOUND,
        Reason::UnknownCredential => ErrorCode::RESOURCE_NOT_FOUND,
        Reason::Unsupported => ErrorCode::UNSUPPORTED_VERSION,
    };
    (code, Some(refusal.message.into()))
}
