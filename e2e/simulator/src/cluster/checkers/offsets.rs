//! Consumers never see an offset go back, nor deleted records return.

use std::collections::BTreeMap;

use paceline_protocol::metadata::Partition;
use paceline_protocol::{BrokerId, LeaderEpoch, Offset, PartitionId};

use super::{Note, Scene};
use crate::cluster::env::index_of;

/// The highest offsets that leaders have shown, each with its epoch. Clients refuse a leader of an older one.
#[derive(Default)]
pub struct Offsets {
    latest: BTreeMap<PartitionId, (Offset, LeaderEpoch)>,
    deleted: BTreeMap<PartitionId, (Offset, LeaderEpoch)>,
}

impl Offsets {
    pub fn check(&mut self, scene: Scene<'_>, note: &Note) -> Result<(), String> {
        match *note {
            Note::Moved { broker, partition, before, position, .. } => {
                let Some(epoch) = position.leads else { return Ok(()) };
                if before.is_some_and(|it| it.leads == Some(epoch) && it.high_watermark > position.high_watermark) {
                    return Err(format!("the high watermark of {partition} falls on its leader, broker {broker}"));
                }
                if let Some(offset) = position.low_watermark.filter(|_| !self.is_superseded(scene, partition, epoch)) {
                    raise(&mut self.deleted, partition, offset, epoch);
                }
                let deleted = self.deleted.get(&partition).filter(|(_, deleted_in)| epoch >= *deleted_in);
                if let Some(((deleted, _), log)) = deleted.zip(scene.machines[broker].log(partition))
                    && log.earliest < *deleted
                    && scene.history.committed(partition).is_some()
                {
                    return Err(format!("broker {broker} leads {partition} from {}, below {deleted}", log.earliest));
                }
                let shown = position.latest_offset.filter(|_| scene.history.committed(partition).is_some());
                match shown.map(|offset| (offset, raise(&mut self.latest, partition, offset, epoch))) {
                    Some((offset, (seen, seen_in))) if offset < seen && epoch >= seen_in => {
                        Err(format!("broker {broker} shows {offset} as the latest offset of {partition}, after {seen}"))
                    }
                    _ => Ok(()),
                }
            }
            Note::Committed(_) | Note::Damaged => {
                self.deleted.retain(|id, (deleted, _)| !is_forgotten(scene, *id, *deleted));
                self.deleted.iter().try_for_each(|(id, (deleted, _))| check_deletion(scene, *id, *deleted))
            }
            _ => Ok(()),
        }
    }

    fn is_superseded(&self, scene: Scene<'_>, id: PartitionId, epoch: LeaderEpoch) -> bool {
        scene.history.decided.partition(id).is_none_or(|partition| partition.leader_epoch > epoch)
    }
}

fn raise(
    highest: &mut BTreeMap<PartitionId, (Offset, LeaderEpoch)>,
    partition: PartitionId,
    offset: Offset,
    epoch: LeaderEpoch,
) -> (Offset, LeaderEpoch) {
    let known = highest.entry(partition).or_insert((offset, epoch));
    if offset > known.0 {
        *known = (offset, epoch);
    }
    *known
}

/// Where this replica's log would start if it were elected.
fn start_as_leader(scene: Scene<'_>, id: PartitionId, partition: &Partition, broker: BrokerId) -> Offset {
    let Some(log) = scene.machines[index_of(broker)].log(id) else { return Offset(0) };
    let deletion = partition.missed_deletion.as_deref().copied().max(log.epochs.deletion());
    let applied = deletion.map(|deletion| log.epochs.start_after(deletion, log.end()));
    log.saved_start.max(applied.unwrap_or_default())
}

/// No replica is known to be complete, and faults have destroyed each that knew of the deletion. Or it was the work of
/// retention, which each replica applies in its own time and tells no other of.
fn is_forgotten(scene: Scene<'_>, id: PartitionId, deleted: Offset) -> bool {
    let decided = &scene.history.decided;
    decided.partition(id).is_none_or(|partition| {
        let was_asked_for = |broker| {
            let noted = scene.machines[index_of(broker)].log(id).and_then(|log| log.epochs.deletion());
            noted.is_some_and(|deletion| deletion.offset >= deleted)
        };
        let has_expired = decided.topic(id.topic).is_some_and(|it| it.settings.config.contains_key("retention.bytes"))
            && !partition.brokers().any(was_asked_for);
        partition.isr.len() + partition.elr.len() == 0
            && (has_expired
                || partition.brokers().all(|broker| start_as_leader(scene, id, partition, broker) < deleted))
    })
}

fn check_deletion(scene: Scene<'_>, id: PartitionId, deleted: Offset) -> Result<(), String> {
    let Some(partition) = scene.history.committed(id).and(scene.history.decided.partition(id)) else { return Ok(()) };
    for replica in partition.replicas.iter().filter(|replica| scene.is_electable(partition, replica)) {
        let start = start_as_leader(scene, id, partition, replica.broker);
        if start < deleted {
            let broker = replica.broker;
            return Err(format!(
                "broker {broker} could lead {id} from {start}, though all below {deleted} was deleted"
            ));
        }
    }
    Ok(())
}
