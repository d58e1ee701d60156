//! What can be asked of the controller, by a Kafka client through a broker, by the operator or by the CLI.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::dynamic::{AclBinding, AclFilter, QuotaEntity, QuotaKey};
use crate::encoding::{Format, since};
use crate::metadata::{Brokers, Configs, DeletionPolicy, Metadata, PlannedStop, Policy, Resource};
use crate::mirror::{Edit, Mirror};
use crate::reassignment::ReassignmentDeclaration;
use crate::remote::{Backup, ObjectStore};
use crate::tenants::Tenant;
use crate::tokens::Issuer;
use crate::users::{Credential, Mechanism, User};
use crate::{BrokerId, Offset, PartitionId, TopicId};

/// A request to change the cluster. It takes effect whole or not at all, unless it is answered partition by
/// partition. The answer is [`Outcome::Done`] where no other is named. Declarations may be repeated at no cost.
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
    /// Creates one of the internal topics, by name, unless it exists. Its replication factor grows with the cluster.
    CreateInternalTopic(String),
    /// Grows a topic to `count` partitions. `assignments` is empty, or has the replicas of each new one.
    CreatePartitions {
        topic: String,
        count: i32,
        assignments: Vec<Brokers>,
        validate_only: bool,
    },
    /// With `replace`, keys that `edits` does not name are removed.
    AlterConfig {
        target: ConfigTarget,
        edits: Vec<(String, ConfigEdit)>,
        replace: bool,
        validate_only: bool,
    },
    /// Answered with [`Outcome::Partitions`], once the leaders have changed or a few seconds have passed. With no
    /// list it covers every partition, and leaves out of the answer those that need no election.
    Elect {
        kind: Election,
        partitions: Option<Vec<PartitionId>>,
    },
    /// Answered with [`Outcome::UncleanPreview`]. With no list it covers every partition that has no leader.
    PreviewUnclean(Option<Vec<PartitionId>>),
    /// Starts or redirects moves, or with None cancels them. Answered with [`Outcome::Partitions`].
    MovePartitions {
        moves: Vec<(PartitionId, Option<Brokers>)>,
        allow_replication_factor_change: bool,
    },
    /// Moves replicas to the volumes with these paths. Answered with [`Outcome::Partitions`].
    MoveToVolumes {
        broker: BrokerId,
        moves: Vec<(PartitionId, String)>,
    },
    /// Answered with [`Outcome::DeletedAcls`] if it deletes ACLs.
    AlterAccess(#[serde(serialize_with = "since::<2, _, _>")] AccessEdit),

    /// Answered with [`Outcome::Accepted`]. A controller that cannot decide yet says so, but keeps the latest one
    /// and makes it part of its first decision.
    Configure {
        config: Configs,
        policy: Policy,
    },
    /// Creates, adopts or updates a topic. Answered with [`Outcome::Declared`].
    DeclareTopic(TopicDeclaration),
    /// The resource is gone. Its topic, if it has one, is deleted or else kept with no owner.
    ReleaseTopic {
        resource: Resource,
        delete: bool,
    },
    /// A bad plan is refused, and nothing is recorded. Otherwise its state is in the metadata.
    DeclareReassignment(ReassignmentDeclaration),
    /// The resource of this name is gone. What is unfinished is reverted, and then the record is dropped.
    ForgetReassignment(String),
    /// Has the broker hand off its leaderships and leave the ISRs that can spare it. Refused while another broker's
    /// stop is on record, if the epoch is not the broker's, or if a partition that could be safe would lose its
    /// min ISR. A broker that is down is never refused, and displaces the stop on record.
    BeginStop(PlannedStop),
    /// Ends the planned stop of this broker. If it has not stopped, it becomes active again.
    EndStop(BrokerId),
    /// Fences the broker and gives up its volumes, which may then be destroyed at any time. Refused while it may hold
    /// the only complete copy of a partition, or while it runs and a partition needs it for min ISR.
    DiscardVolumes {
        #[serde(serialize_with = "since::<2, _, _>")]
        broker: BrokerId,
        claims: Vec<String>,
        validate_only: bool,
    },
    /// Lets a controller that waits to hear from this broker go on without it.
    WaiveBroker(BrokerId),
    DeclareUser {
        name: String,
        user: Box<User>,
    },
    RemoveUser(String),
    /// Replaces the tenants, by namespace. One that goes loses its users, and its topics are kept with no owner.
    SetTenants(#[serde(serialize_with = "since::<2, _, _>")] BTreeMap<String, Tenant>),
    /// Replaces the issuers, by listener.
    SetIssuers(#[serde(serialize_with = "since::<2, _, _>")] BTreeMap<String, Issuer>),
    DeclareMirror(#[serde(serialize_with = "since::<2, _, _>")] String, Box<Mirror>),
    /// Copying stops. Its topics are neither promoted nor deleted.
    RemoveMirror(#[serde(serialize_with = "since::<2, _, _>")] String),
    /// Answered with [`Outcome::Each`].
    EditMirror(#[serde(serialize_with = "since::<2, _, _>")] String, Vec<Edit>),
    /// Without one, nothing is uploaded, and nothing that is only in the bucket can be read.
    SetObjectStore(#[serde(serialize_with = "since::<2, _, _>")] Option<ObjectStore>),
    /// Creates what the backup at this URL describes, if the cluster still waits for that.
    Restore(#[serde(serialize_with = "since::<2, _, _>")] String, Box<Backup>),
    /// The cluster's own prefix has every object that it had from this URL.
    FinishRestore(#[serde(serialize_with = "since::<2, _, _>")] String),
}

impl Command {
    /// Whether a broker may send it. Declarations come only from the operator and the CLI.
    pub fn is_for_brokers(&self) -> bool {
        matches!(
            self,
            Self::CreateTopic { .. }
                | Self::DeleteTopic(_)
                | Self::AllocateProducerIds
                | Self::CreateInternalTopic(_)
                | Self::CreatePartitions { .. }
                | Self::AlterConfig { .. }
                | Self::Elect { .. }
                | Self::MovePartitions { .. }
                | Self::MoveToVolumes { .. }
                | Self::AlterAccess(_)
                | Self::EditMirror(..)
                | Self::Restore(..)
                | Self::FinishRestore(_)
        )
    }

    /// It may be sent, and carried out, only once every process of the cluster can read it.
    pub fn check_format(&self, metadata: &Metadata) -> Result<(), Refusal> {
        let is_new = matches!(
            self,
            Self::AlterAccess(_)
                | Self::DiscardVolumes { .. }
                | Self::AlterConfig { target: ConfigTarget::Group(_), .. }
                | Self::SetTenants(_)
                | Self::SetIssuers(_)
                | Self::DeclareMirror(..)
                | Self::RemoveMirror(_)
                | Self::EditMirror(..)
                | Self::SetObjectStore(_)
                | Self::Restore(..)
                | Self::FinishRestore(_)
        ) || matches!(self, Self::DeclareUser { user, .. } if user.service_account.is_some() || user.oauth);
        if is_new && metadata.format() < Format::SECOND {
            return Err(Reason::Unsupported.because(Format::SECOND.requirement()));
        }
        Ok(())
    }
}

/// Whose config a client changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConfigTarget {
    Topic(String),
    Broker(BrokerId),
    AllBrokers,
    Group(#[serde(serialize_with = "since::<2, _, _>")] String),
}

/// A client's change to who may log in, what they may do, and how fast.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AccessEdit {
    CreateAcl(AclBinding),
    DeleteAcls(AclFilter),
    /// None deletes it.
    Credential {
        user: String,
        mechanism: Mechanism,
        credential: Option<Credential>,
    },
    /// None deletes a value.
    Quotas {
        entity: QuotaEntity,
        values: BTreeMap<QuotaKey, Option<f64>>,
        validate_only: bool,
    },
}

/// A change to one config key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConfigEdit {
    Set(String),
    Delete,
    /// Adds items to a comma-separated list.
    Append(String),
    /// Removes items from a comma-separated list.
    Subtract(String),
}

/// The elections that can be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Election {
    Preferred,
    /// Elects the best log within reach, which may lack acknowledged records.
    Unclean,
}

/// A `Topic` resource. What it leaves out comes from the live topic, or else from the cluster's config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicDeclaration {
    pub resource: Resource,
    pub name: String,
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    pub config: Configs,
    pub deletion_policy: DeletionPolicy,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub readers: BTreeSet<String>,
}

/// What an unclean election would do to one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UncleanPreview {
    pub partition: PartitionId,
    pub topic: String,
    /// Who would lead, and where its log ends. Records from there on that only `unheard` hold would be lost.
    pub candidate: Option<(BrokerId, Offset)>,
    /// Replicas whose logs cannot be seen.
    pub unheard: Brokers,
    /// Those of them that are known to hold everything committed.
    pub complete: Brokers,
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
    Accepted { warnings: Vec<String> },
    Declared { id: TopicId, warnings: Vec<String> },
    Partitions(Vec<(PartitionId, Result<(), Refusal>)>),
    UncleanPreview(Vec<UncleanPreview>),
    DeletedAcls(#[serde(serialize_with = "since::<2, _, _>")] Vec<(AclBinding, Result<(), Refusal>)>),
    Each(#[serde(serialize_with = "since::<2, _, _>")] Vec<Result<(), Refusal>>),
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
    /// Only commands of format 2 are refused for this reason and those after it.
    UnknownCredential,
    /// The cluster's format is too old.
    Unsupported,
    NotATenant,
    OutsidePrefixes,
    NameTaken,
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { reason: self, message: message.into() }
    }
}
