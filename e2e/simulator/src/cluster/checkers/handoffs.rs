//! A planned handoff loses no write, even at acks=1: the successor begins with all that its predecessor accepted.

use std::collections::BTreeMap;

use paceline_controller::ElectionKind;
use paceline_protocol::{LeaderEpoch, Offset, PartitionId};

use super::{Note, Scene};

/// By the epoch that is handed over. Its three parts become known in any order.
#[derive(Default)]
pub struct Handoffs(BTreeMap<(PartitionId, LeaderEpoch), Succession>);

#[derive(Default)]
struct Succession {
    planned: bool,
    last_accepted: Option<Offset>,
    successor_began_at: Option<Offset>,
}

impl Handoffs {
    pub fn check(&mut self, scene: Scene<'_>, note: &Note) -> Result<(), String> {
        let key = match *note {
            Note::Accepted { partition, offset, origin } => {
                let epoch = scene.env.records.epoch_of(partition, offset, origin);
                (
                    partition,
                    epoch
                        .ok_or_else(|| format!("{origin:?} was accepted, but never was at {offset} of {partition}"))?,
                )
            }
            Note::Elected { partition, epoch, .. } | Note::Leads { partition, epoch, .. } => {
                (partition, LeaderEpoch(epoch.0 - 1))
            }
            _ => return Ok(()),
        };
        let succession = self.0.entry(key).or_default();
        match *note {
            Note::Accepted { offset, .. } => succession.last_accepted = succession.last_accepted.max(Some(offset)),
            Note::Elected { kind, .. } => succession.planned = kind == ElectionKind::Handoff,
            Note::Leads { end, .. } => succession.successor_began_at = Some(end),
            _ => {}
        }
        match succession.last_accepted.zip(succession.successor_began_at) {
            Some((accepted, began)) if succession.planned && accepted >= began => {
                Err(format!("the handoff of {} from epoch {} loses the write at {accepted}", key.0, key.1))
            }
            _ => Ok(()),
        }
    }
}
