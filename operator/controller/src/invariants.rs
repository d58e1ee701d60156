//! What must hold of each change before it enters the draft, and so before it is committed.
//!
//! The state that a controller starts from may come from an old backup, or be merged from histories that disagree. So
//! these concern the step from one value to the next, and nothing that was only loaded.

use paceline_protocol::metadata::{Broker, Cluster, Metadata, Partition};
use paceline_protocol::{BrokerId, PartitionId, invariant};

use crate::ElectionKind;
use crate::partition::Roles;

/// `old` is None for a new partition.
pub(crate) fn check_partition(id: PartitionId, old: Option<&Partition>, new: &Partition) {
    invariant!(
        has_consistent_roles(new) || old.is_some_and(|old| !has_consistent_roles(old)),
        "the leader is in the ISR, and the ISR and ELR are distinct replicas",
        id,
        old,
        new
    );
    let Some(old) = old else { return };
    invariant!(new.epoch >= old.epoch.next(), "every change raises the partition epoch", id, old, new);
    let least = if new.leader == old.leader { old.leader_epoch } else { old.leader_epoch.next() };
    invariant!(new.leader_epoch >= least, "every change of leader raises the leader epoch", id, old, new);
}

fn has_consistent_roles(partition: &Partition) -> bool {
    let members = || partition.isr.iter().chain(&partition.elr);
    let is_one_replica =
        |member| partition.replica(member).is_some() && members().filter(|it| **it == member).count() == 1;
    partition.leader.is_none_or(|leader| partition.isr.contains(&leader)) && members().copied().all(is_one_replica)
}

/// `new` has the leader that was elected. `metadata` is for the state of its broker.
pub(crate) fn check_election(
    metadata: &Metadata,
    id: PartitionId,
    old: &Partition,
    new: &Partition,
    kind: ElectionKind,
) {
    let is_available = new.replicas.iter().any(|it| Some(it.broker) == new.leader && metadata.is_available(it));
    invariant!(is_available, "a new leader's broker is active and its volume online", id, kind, new);
    let is_known = match kind {
        ElectionKind::Isr | ElectionKind::Elr => new.leader.is_some_and(|leader| old.is_complete_on(leader)),
        // The old leader vouches for it.
        ElectionKind::Handoff => old.leader.is_some(),
        ElectionKind::Recovery | ElectionKind::Unclean => new.recovered_in == Some(new.leader_epoch),
    };
    invariant!(is_known, "a new leader holds all that is committed, or the doubt is recorded", id, kind, old, new);
}

pub(crate) fn check_broker(id: BrokerId, old: &Broker, new: &Broker) {
    let least = if new.incarnation == old.incarnation { old.epoch } else { old.epoch.next() };
    invariant!(new.epoch >= least, "every new process raises the broker epoch", id, old.epoch, new.epoch);
}

pub(crate) fn check_cluster(old: &Cluster, new: &Cluster) {
    invariant!(new.id == old.id, "a cluster keeps its ID", old.id, new.id);
    invariant!(new.format >= old.format, "the cluster's format does not fall", old.format, new.format);
    invariant!(
        new.next_producer_id >= old.next_producer_id,
        "no producer ID is issued twice",
        old.next_producer_id,
        new.next_producer_id
    );
}
