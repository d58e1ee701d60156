//! What the volumes prove about the process before this one.

use paceline_protocol::metadata::Metadata;
use paceline_protocol::{BrokerEpoch, BrokerId, PartitionId, VolumeSlot};

/// A volume that has been opened.
#[derive(Clone, Debug, Default)]
pub struct FoundVolume {
    pub slot: VolumeSlot,
    /// It belongs to a cluster. One that does not has never been used, and its ID tells the controller so.
    pub is_bound: bool,
    /// From its clean-stop marker.
    pub clean_epoch: Option<BrokerEpoch>,
    pub metadata: Option<Metadata>,
    pub logs: Vec<PartitionId>,
    /// Those of `logs` that hold less than had been synced.
    pub lost: Vec<PartitionId>,
}

/// What the controller has to know before it counts on this broker's replicas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recovered {
    /// The broker epoch in which every volume was stopped cleanly, as in KIP-966.
    pub clean_epoch: Option<BrokerEpoch>,
    /// Replicas that are missing, or hold less than had been synced.
    pub lost: Vec<PartitionId>,
}

impl Recovered {
    /// Also returns the newest metadata that any volume holds.
    pub fn from_volumes(me: BrokerId, mut volumes: Vec<FoundVolume>) -> (Self, Option<Metadata>) {
        let stored = volumes.iter_mut().filter_map(|volume| volume.metadata.take()).max_by_key(|stored| stored.version);
        let mut markers = volumes.iter().filter(|volume| volume.is_bound).map(|volume| volume.clean_epoch);
        let clean_epoch = markers.next().flatten().filter(|epoch| markers.all(|other| other == Some(*epoch)));
        let found: std::collections::BTreeSet<_> = volumes.iter().flat_map(|volume| &volume.logs).collect();
        let is_online = |slot: VolumeSlot| volumes.iter().any(|volume| volume.slot == slot);
        let expected = stored.iter().flat_map(Metadata::partitions);
        let expected = expected.filter(|(_, placed)| placed.replica(me).is_some_and(|mine| is_online(mine.volume)));
        let missing = expected.map(|(id, _)| id).filter(|id| !found.contains(id));
        let lost = volumes.iter().flat_map(|volume| volume.lost.iter().copied()).chain(missing).collect();
        // Without metadata, nothing shows which replicas are missing.
        (Recovered { clean_epoch: clean_epoch.filter(|_| stored.is_some()), lost }, stored)
    }

    /// The epoch for the markers of a clean stop. A process that was never registered has changed nothing, and passes
    /// on the marker that it started with, unless that would hide a loss that the controller has not heard of.
    pub fn marker(&self, registered: Option<BrokerEpoch>) -> Option<BrokerEpoch> {
        registered.or(self.clean_epoch.filter(|_| self.lost.is_empty()))
    }
}
