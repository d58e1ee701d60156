//! A producer's records are committed once and in order, and one that retries in order is never refused.

use std::collections::BTreeMap;

use paceline_protocol::PartitionId;
use paceline_protocol::mirror::COPIED_PRODUCER_IDS;

use super::{Note, Scene};
use crate::cluster::logs::Origin;

#[derive(Default)]
pub struct Once {
    /// How many of each partition's committed records have been looked at.
    checked: BTreeMap<PartitionId, usize>,
    /// By partition and producer ID: its epoch and next sequence.
    next: BTreeMap<(PartitionId, i64), (i16, i32)>,
}

impl Once {
    pub fn check(&mut self, scene: Scene<'_>, note: &Note) -> Result<(), String> {
        match *note {
            Note::Moved { partition, .. } => {
                let Some(history) = scene.history.committed(partition) else { return Ok(()) };
                let from = self.checked.insert(partition, history.records.len()).unwrap_or(0);
                let origins = history.records[from..].iter().map(|record| record.content.origin);
                for origin @ Origin(producer, epoch, sequence) in
                    origins.filter(|origin| (0..COPIED_PRODUCER_IDS).contains(&origin.0) && origin.2 >= 0)
                {
                    let expected = self.next.insert((partition, producer), (epoch, sequence + 1));
                    if expected.filter(|(known, _)| *known >= epoch).unwrap_or((epoch, 0)) != (epoch, sequence) {
                        return Err(format!("{partition} has {origin:?} where {expected:?} belongs"));
                    }
                }
                Ok(())
            }
            // A replica that has copied a compacted log may not know the batch that is retried.
            Note::Refused { partition, code } if scene.history.committed(partition).is_some_and(|it| !it.compacted) => {
                Err(format!("{partition} refuses an idempotent producer with {code}"))
            }
            _ => Ok(()),
        }
    }
}
