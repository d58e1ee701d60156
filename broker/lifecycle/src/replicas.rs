//! Matching the logs on disk with the replicas that metadata assigns.
//!
//! Two rules hold throughout. A log is deleted only on a decision, never because metadata lacks its topic. And an empty
//! log is never made while the real one may be on a volume that is offline, since it would pass for that one.

use paceline_protocol::metadata::{Metadata, Replica};
use paceline_protocol::{BrokerId, Offset, PartitionId, VolumeSlot};

/// What becomes of a log that metadata does not assign to this broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposal {
    /// Its topic was deleted, or its replica has moved away.
    Delete,
    /// Metadata does not know it. It is kept and not served, as Kafka keeps a stray partition.
    SetAside,
}

/// None if the log is assigned to this broker.
pub fn disposal(metadata: &Metadata, me: BrokerId, id: PartitionId) -> Option<Disposal> {
    match metadata.partition(id) {
        Some(placed) => placed.replica(me).is_none().then_some(Disposal::Delete),
        None if metadata.tombstones.contains(&id.topic) => Some(Disposal::Delete),
        None => Some(Disposal::SetAside),
    }
}

/// A crash in the middle of a move between volumes can leave two copies. Whether the one that was found first, and
/// ends at `first`, is the replica.
pub fn keeps_first_copy(first: Offset, second: Offset) -> bool {
    first > second
}

/// Where an assigned replica gets its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The one that recovery found.
    Found,
    /// One that was set aside on the replica's volume.
    SetAside,
    /// A new one, on the replica's volume.
    Empty,
}

/// `found` and `set_aside` are the volumes that have such a log. None while the replica has to stay closed.
pub fn source(
    replica: &Replica,
    found: Option<VolumeSlot>,
    set_aside: Option<VolumeSlot>,
    is_online: impl Fn(VolumeSlot) -> bool,
) -> Option<Source> {
    // A copy anywhere else may be what a move left behind, and must not stand in for one on a failed volume.
    if found.is_some_and(|slot| is_expected_on(replica, slot) || is_online(replica.volume)) {
        Some(Source::Found)
    } else if !is_online(replica.volume) || replica.next_volume.is_some_and(|slot| !is_online(slot)) {
        None
    } else if set_aside == Some(replica.volume) {
        Some(Source::SetAside)
    } else {
        Some(Source::Empty)
    }
}

/// A replica was on `failed`. If the controller has yet to learn that it was there, it takes the replica for sound.
/// Then the volume that metadata names must fail too, which takes the replica out of the ISR.
pub fn volume_to_fail(replica: &Replica, failed: VolumeSlot) -> Option<VolumeSlot> {
    (!is_expected_on(replica, failed)).then_some(replica.volume)
}

fn is_expected_on(replica: &Replica, slot: VolumeSlot) -> bool {
    replica.volume == slot || replica.next_volume == Some(slot)
}
