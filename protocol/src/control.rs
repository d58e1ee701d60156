//! The session between the active controller and one broker.
//!
//! The controller dials and says [`ToBroker::Hello`]. The broker answers with [`ToController::Register`] and then
//! heartbeats. It is registered once it applies metadata that names its incarnation. Messages arrive in order
//! within a session, and a session can end at any point.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::admin::{Answer, Command};
use crate::delta::Delta;
use crate::encoding::since;
use crate::epochs::EpochOffset;
use crate::metadata::{Addresses, Metadata, Version};
use crate::quorum::{Proposal, Vote};
use crate::report::Recovery;
use crate::{
    BrokerEpoch, BrokerId, ClusterId, ControllerEpoch, Incarnation, LeaderEpoch, Offset, PartitionEpoch, PartitionId,
    VolumeId, VolumeSlot,
};

/// From the controller to a broker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToBroker {
    /// A broker keeps one session. A new one replaces it, unless that has a lower controller epoch than the
    /// live one. Otherwise even a controller that is behind gets the registration, which is how it finds out.
    Hello { broker: BrokerId, controller_epoch: ControllerEpoch },
    /// The registration is refused for this reason, which the broker logs.
    Refused(String),
    /// Dropped if its version is lower than the broker's, or its cluster ID is another.
    Snapshot(Arc<Metadata>),
    /// A broker that cannot apply it ends the session, and so gets a snapshot.
    Delta(Arc<Delta>),
    /// Asks for [`ToController::Metadata`], to rebuild from.
    AskMetadata,
    /// Asks for [`ToController::LogEnds`].
    AskLogEnds(Vec<PartitionId>),
    /// Asks a leader to hand over. It may give up, so the controller asks again for as long as it cares.
    Handoff(Vec<Handoff>),
    /// A stopping broker has nothing left that it could hand over.
    MayStop,
    /// Follows the metadata that holds the command's result.
    Answer { request: u64, answer: Answer },
    /// Asks for a promise of this epoch, in a [`ToController::Vote`].
    Prepare {
        #[serde(serialize_with = "since::<2, _, _>")]
        cluster: ClusterId,
        epoch: ControllerEpoch,
    },
    /// Answered with a [`ToController::Vote`]. If it is committed, a delta or a snapshot follows as usual.
    Propose(#[serde(serialize_with = "since::<2, _, _>")] Proposal),
    /// Asks for [`ToController::Metadata`] with the newest state that it holds, committed or not.
    AskNewest,
    /// Sent while there is a standby, which takes over if brokers miss it.
    Heartbeat,
}

/// From a broker to the controller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToController {
    /// May be sent before the registration, for status.
    Recovering(Recovery),
    Register(Registration),
    Heartbeat(Heartbeat),
    ChangeIsr(Vec<IsrRequest>),
    Metadata(Arc<Metadata>),
    LogEnds(Vec<LogEnd>),
    Command {
        request: u64,
        command: Command,
    },
    Vote(#[serde(serialize_with = "since::<2, _, _>")] Vote),
}

/// A broker's account of itself, sent on every new session once its logs are recovered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub broker: BrokerId,
    pub incarnation: Incarnation,
    /// None if it has never held metadata.
    pub cluster: Option<ClusterId>,
    /// That of the metadata on its disks.
    pub metadata: Version,
    /// [`crate::quorum::Quorum::unstored_since`] of that metadata.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unstored_since: Option<Version>,
    /// The newest cluster format that it understands.
    pub format: u32,
    /// The broker epoch in its clean-stop marker, if it started with one.
    pub clean_epoch: Option<BrokerEpoch>,
    /// From its command line. What the operator reads from the node takes precedence.
    pub rack: Option<String>,
    pub addresses: Addresses,
    pub volumes: Vec<VolumeReport>,
    /// Replicas whose folder was missing at start-up, or held less than had been synced.
    pub lost: Vec<PartitionId>,
}

/// The state of one volume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeReport {
    /// None while it is offline. A broker brings a volume back only after metadata has shown it offline, so
    /// the controller always learns that its replicas may have lost their unsynced tails.
    pub id: Option<VolumeId>,
    pub path: String,
    /// How long its oldest unfinished operation has been running.
    pub stalled_ms: u64,
    /// It refuses writes for lack of room.
    pub full: bool,
    pub total_bytes: u64,
    pub free_bytes: u64,
}

/// Sent several times within a session timeout, and at once when something in it changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// The metadata that the broker has synced and acts on.
    pub applied: Version,
    /// The broker was told to stop, and waits for [`ToBroker::MayStop`].
    pub stopping: bool,
    /// By [`VolumeSlot`].
    pub volumes: Vec<VolumeReport>,
    /// Brokers that it should be replicating from but has not heard, and for how many milliseconds.
    pub silent_leaders: Vec<(BrokerId, u64)>,
    /// Replicas that are on their `next_volume`, or elsewhere than on their `volume`. Repeated until metadata shows it.
    pub swapped: Vec<(PartitionId, VolumeSlot)>,
    /// Replicas with damage that no peer has repaired yet.
    pub damaged: Vec<PartitionId>,
    /// Whether the object store works. None until it has been tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object_store: Option<Result<(), String>>,
}

/// A leader's request to change its partition's ISR, or to pass the leadership on.
///
/// There is no reply. A request at the partition's current epoch always leads to a commit that raises that epoch,
/// whether or not it is granted, and any other is ignored. So metadata alone settles it, the leader may repeat it
/// freely, and a delayed copy of a refused request can never be granted later.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IsrRequest {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// The whole new ISR. A joining member comes with the broker epoch of the very message that showed it
    /// caught up.
    pub isr: SmallVec<[(BrokerId, Option<BrokerEpoch>); 4]>,
    /// Ends a handoff: writes are held, and this member of the ISR has the leader's whole log.
    pub successor: Option<BrokerId>,
}

/// A planned change of leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handoff {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub successor: BrokerId,
}

/// How far one replica's log goes. A replica on an offline volume is left out of the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogEnd {
    pub partition: PartitionId,
    /// The partition's leader epoch as this broker knows it. If that epoch has no leader, the log is at rest.
    pub leader_epoch: LeaderEpoch,
    /// See [`crate::epochs::EpochTable::rank`]. The best log has the highest `(rank, end)`.
    pub rank: Option<LeaderEpoch>,
    pub end: Offset,
    /// See [`crate::epochs::EpochTable::deletion`].
    pub deletion: Option<EpochOffset>,
}
