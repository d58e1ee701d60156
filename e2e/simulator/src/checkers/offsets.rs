//! Consumers never see an offset go back, nor deleted records return.

use std::collections::BTreeMap;

use paceline_protocol::{LeaderEpoch, Offset, PartitionId};

use super::{Note, Scene};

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
                let shown = position.latest_offset.filter(|_| scene.history.ledger(partition).is_some());
                match shown.map(|offset| (offset, raise(&mut self.latest, partition, offset, epoch))) {
                    Some((offset, (seen, seen_in))) if offset < seen && epoch >= seen_in => {
                        Err(format!("broker {broker} shows {offset} as the latest offset of {partition}, after {seen}"))
                    }
                    _ => Ok(()),
                }
            }
            // With no replica known to be complete, the longest log leads, wherever it starts.
            Note::Stored(_) => {
                let has_heir =
                    |id| scene.history.decided.partition(id).is_some_and(|it| it.isr.len() + it.elr.len() > 0);
                self.deleted.retain(|id, _| has_heir(*id));
                Ok(())
            }
            Note::Leads { broker, partition, epoch, start, .. } => match self.deleted.get(&partition) {
                Some((deleted, at)) if start < *deleted && epoch > *at && scene.history.ledger(partition).is_some() => {
                    Err(format!(
                        "broker {broker} leads {partition} from {start}, though all below {deleted} was deleted"
                    ))
                }
                _ => Ok(()),
            },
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
