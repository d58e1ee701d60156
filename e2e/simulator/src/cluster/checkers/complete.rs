//! No committed record is lost: every replica that could be elected holds them all.
//!
//! This fails at the decision that makes a loss possible, whether or not the faults that would cause it follow.

use paceline_protocol::PartitionId;

use super::{Note, Scene};
use crate::cluster::env::index_of;

pub fn check(scene: Scene<'_>, note: &Note) -> Result<(), String> {
    match note {
        Note::Committed(_) => scene.history.ids.iter().try_for_each(|id| check_partition(scene, *id)),
        Note::Shortened(partition) => check_partition(scene, *partition),
        Note::Moved { partition, position, .. } if position.leads.is_some() => check_partition(scene, *partition),
        _ => Ok(()),
    }
}

fn check_partition(scene: Scene<'_>, id: PartitionId) -> Result<(), String> {
    let decided = &scene.history.decided;
    let (Some(history), Some(partition)) = (scene.history.committed(id), decided.partition(id)) else { return Ok(()) };
    let mut held = false;
    for replica in &partition.replicas {
        let (broker, machine) = (replica.broker, &scene.machines[index_of(replica.broker)]);
        let log = machine.log(id);
        if history.is_held_by(log) {
            held = true;
            continue;
        }
        if scene.is_electable(partition, replica) {
            let role = if partition.isr.contains(&broker) { "ISR" } else { "ELR" };
            return Err(format!(
                "broker {broker} is in the {role} of {id}, but lacks what is committed below {}; its log ends at {:?}",
                history.end(),
                log.map(|log| log.end().0)
            ));
        }
    }
    if held { Ok(()) } else { Err(format!("no replica of {id} holds what is committed below {}", history.end())) }
}
