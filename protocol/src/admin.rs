//! What can be asked of the controller, by a Kafka client through a broker, by the operator or by the CLI.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::TopicId;
use crate::metadata::{Brokers, Configs};

/// A request to change the cluster. It takes effect whole or not at all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Answered with [`Outcome::Created`].
    CreateTopic {
        topic: NewTopic,
        validate_only: bool,
    },
    DeleteTopic(TopicId),
    /// Answered with [`Outcome::ProducerIds`].
    AllocateProducerIds,
}

/// A topic that a client asks for. What it leaves out comes from the cluster's config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    /// Each partition's replicas, if the client places them itself.
    pub assignments: Vec<Brokers>,
    pub config: Configs,
}

/// The result of a [`Command`].
pub type Answer = Result<Outcome, Refusal>;

/// What a command did. It is given only after the commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Created { id: TopicId, partitions: i32, replication_factor: i16 },
    ProducerIds(Range<i64>),
}

/// Why a command was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub reason: Reason,
    /// Names the object and the cause, for a person.
    pub message: String,
}

/// The kinds of refusal, each of which has its own error code in the Kafka protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// No controller could decide now. The command may or may not have taken effect.
    Unavailable,
    TopicExists,
    UnknownTopic,
    InvalidTopicName,
    InvalidPartitions,
    InvalidReplicationFactor,
    InvalidAssignment,
    InvalidConfig,
    InvalidRequest,
    /// It contradicts a declared resource, or passes a limit.
    Policy,
    ElectionNotNeeded,
    PreferredLeaderUnavailable,
    NoEligibleLeader,
    MoveInProgress,
    NoMoveInProgress,
    UnknownVolume,
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { reason: self, message: message.into() }
    }
}
