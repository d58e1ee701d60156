//! A broker's side of the session.

use std::sync::Arc;

use paceline_lifecycle::voter::Voter;
use paceline_protocol::control::{
    Handoff, Heartbeat, IsrRequest, LogEnd, Registration, ToBroker, ToController, VolumeReport,
};
use paceline_protocol::epochs::EpochOffset;
use paceline_protocol::metadata::{CLUSTER_FORMAT, Metadata};
use paceline_protocol::query::ReplicaStatus;
use paceline_protocol::quorum::Vote;
use paceline_protocol::{BrokerEpoch, BrokerId, Incarnation, LeaderEpoch, Offset, PartitionId, VolumeId};

pub struct Broker {
    pub id: BrokerId,
    pub incarnation: Incarnation,
    pub marker: Option<BrokerEpoch>,
    pub metadata: Option<Metadata>,
    pub heartbeat: Heartbeat,
    pub rack: String,
    pub format: u32,
    pub lost: Vec<PartitionId>,
    /// The rank and end of each of its logs.
    pub log: (i32, i64),
    pub deletion: Option<EpochOffset>,
    /// The size of each of its replicas.
    pub bytes: u64,
    pub running: bool,
    /// Nothing passes between it and the controller, not even a refusal.
    pub frozen: bool,
    pub connected: bool,
    pub hands_over: bool,
    pub received: Vec<ToBroker>,
    /// None for one that ignores all that concerns voters.
    pub voter: Option<Voter>,
}

impl Broker {
    pub fn new(id: i32) -> Self {
        let volume = |slot: u128| VolumeReport {
            id: Some(VolumeId(1 + slot + 10 * id as u128)),
            path: format!("/data-{slot}"),
            ..VolumeReport::default()
        };
        Self {
            id: BrokerId(id),
            incarnation: Incarnation(1),
            marker: None,
            metadata: None,
            heartbeat: Heartbeat { volumes: vec![volume(0), volume(1)], ..Heartbeat::default() },
            rack: ["a", "b", "c"][id as usize % 3].to_owned(),
            format: CLUSTER_FORMAT,
            lost: Vec::new(),
            log: (0, 100),
            deletion: None,
            bytes: 1000,
            running: true,
            frozen: false,
            connected: false,
            hands_over: true,
            received: Vec::new(),
            voter: None,
        }
    }

    pub fn handle(&mut self, message: ToBroker) -> Option<ToController> {
        if self.frozen || !self.connected {
            return None;
        }
        if matches!(
            message,
            ToBroker::Prepare { .. } | ToBroker::Propose(_) | ToBroker::AskNewest | ToBroker::Heartbeat
        ) {
            let (voter, stored) = (self.voter.as_ref()?, Arc::new(self.metadata.clone()?));
            let next = match message {
                ToBroker::Prepare { epoch, .. } => voter.after_prepare(&stored, epoch),
                ToBroker::Propose(proposal) => voter.after_proposal(&stored, proposal),
                ToBroker::AskNewest => return Some(ToController::Metadata(voter.newest(&stored).clone())),
                _ => return None,
            };
            self.voter = next.or(self.voter.take());
            return self.vote().map(ToController::Vote);
        }
        self.received.push(message.clone());
        match message {
            ToBroker::Hello { .. } => return Some(ToController::Register(self.registration())),
            ToBroker::Snapshot(metadata) => {
                assert!(self.metadata.as_ref().is_none_or(|held| held.version <= metadata.version));
                self.metadata = Some(Metadata::clone(&metadata));
            }
            ToBroker::Delta(delta) => self.metadata.as_mut().unwrap().apply(&delta).unwrap(),
            ToBroker::AskMetadata => return Some(ToController::Metadata(Arc::new(self.metadata.clone()?))),
            ToBroker::AskLogEnds(ids) => {
                return Some(ToController::LogEnds(ids.iter().map(|id| self.log_end(*id)).collect()));
            }
            ToBroker::Handoff(handoffs) if self.hands_over => {
                return Some(ToController::ChangeIsr(handoffs.iter().map(|handoff| self.hand_over(handoff)).collect()));
            }
            _ => {}
        }
        None
    }

    pub fn vote(&self) -> Option<Vote> {
        Some(self.voter.as_ref()?.vote(&Arc::new(self.metadata.clone()?)))
    }

    pub fn log_end(&self, partition: PartitionId) -> LogEnd {
        let leader_epoch = self.metadata.as_ref().unwrap().partition(partition).unwrap().leader_epoch;
        LogEnd {
            partition,
            leader_epoch,
            rank: (self.log.1 > 0).then_some(LeaderEpoch(self.log.0)),
            end: Offset(self.log.1),
            deletion: self.deletion,
        }
    }

    pub fn replicas(&self) -> Vec<ReplicaStatus> {
        let partitions = self.metadata.iter().flat_map(Metadata::partitions);
        let own = partitions.filter(|(_, partition)| partition.replica(self.id).is_some());
        own.map(|(id, partition)| ReplicaStatus {
            partition: id,
            leader_epoch: partition.leader_epoch,
            log_start: Offset(0),
            high_watermark: Offset(0),
            log_end: Offset(0),
            compacted_to: Offset(0),
            purge_version: None,
            bytes: self.bytes,
            copied_bytes: 0,
            lists_keys: true,
            remote_start: None,
        })
        .collect()
    }

    fn registration(&self) -> Registration {
        Registration {
            broker: self.id,
            incarnation: self.incarnation,
            cluster: self.metadata.as_ref().map(|metadata| metadata.cluster.id),
            metadata: self.metadata.as_ref().map(|metadata| metadata.version).unwrap_or_default(),
            unstored_since: self.metadata.as_ref().and_then(|metadata| metadata.cluster.quorum.unstored_since),
            format: self.format,
            clean_epoch: self.marker,
            rack: Some(self.rack.clone()),
            volumes: self.heartbeat.volumes.clone(),
            lost: self.lost.clone(),
            ..Registration::default()
        }
    }

    fn hand_over(&self, handoff: &Handoff) -> IsrRequest {
        let partition = self.metadata.as_ref().unwrap().partition(handoff.partition).unwrap();
        IsrRequest {
            partition: handoff.partition,
            leader_epoch: handoff.leader_epoch,
            partition_epoch: partition.epoch,
            isr: partition.isr.iter().map(|member| (*member, None)).collect(),
            successor: Some(handoff.successor),
        }
    }
}
