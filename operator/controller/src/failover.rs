//! Which changes only keep existing partitions available, and so may be committed without the store.
//!
//! Each function says whether a change does more than that.

use paceline_protocol::admin::Command;
use paceline_protocol::metadata::{Broker, Cluster, Partition};

pub(crate) fn changes_cluster(mut old: Cluster, new: &Cluster) -> bool {
    old.next_producer_id = new.next_producer_id;
    old.quorum.unstored_since = new.quorum.unstored_since;
    if let Some((old, new)) = old.planned_stop.as_mut().zip(new.planned_stop.as_ref()) {
        old.epoch = new.epoch;
    }
    old != *new
}

pub(crate) fn changes_broker(old: &Broker, new: &Broker) -> bool {
    old.dynamic_config != new.dynamic_config
        || (new.discarded_claims.is_some() && new.discarded_claims != old.discarded_claims)
}

/// That a replica has arrived on another volume is a fact that the broker reports, not a decision.
pub(crate) fn changes_partition(old: &Partition, new: &Partition) -> bool {
    let plan = |partition: &Partition| {
        let movement = partition.movement.as_ref();
        movement.map(|it| (it.original.clone(), it.target.clone(), it.owner.clone(), it.throttle, it.pins))
    };
    let mut replicas = old.replicas.iter().zip(&new.replicas);
    old.brokers().ne(new.brokers())
        || (old.min_isr, old.pinned) != (new.min_isr, new.pinned)
        || plan(old) != plan(new)
        || replicas.any(|(old, new)| new.next_volume.is_some() && new.next_volume != old.next_volume)
}

pub(crate) fn needs_store(command: &Command) -> bool {
    !matches!(command, Command::AllocateProducerIds | Command::Elect { .. } | Command::PreviewUnclean(_))
}
