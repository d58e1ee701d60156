//! One process leads in each epoch.

use std::collections::BTreeMap;

use paceline_protocol::{Incarnation, LeaderEpoch, PartitionId};

use super::Note;

#[derive(Default)]
pub struct Leaders(BTreeMap<(PartitionId, LeaderEpoch), (usize, Incarnation)>);

impl Leaders {
    pub fn check(&mut self, note: &Note) -> Result<(), String> {
        let Note::Leads { broker, partition, epoch, incarnation, .. } = *note else { return Ok(()) };
        match self.0.insert((partition, epoch), (broker, incarnation)) {
            Some((earlier, _)) => {
                Err(format!("broker {broker} begins epoch {epoch} of {partition}, as broker {earlier} did"))
            }
            None => Ok(()),
        }
    }
}
