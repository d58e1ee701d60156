//! A throttle never slows a follower that its leader knows to be in sync.

use super::{Note, Scene};
use crate::cluster::env::broker_id;

pub fn check(scene: Scene<'_>, note: &Note) -> Result<(), String> {
    let Note::Throttled { leader, follower, partition } = *note else { return Ok(()) };
    let known = scene.machines[leader].stored.as_ref().and_then(|metadata| metadata.partition(partition));
    if known.is_some_and(|known| known.isr.contains(&broker_id(follower))) {
        return Err(format!("broker {leader} throttles broker {follower}, which is in the ISR of {partition}"));
    }
    Ok(())
}
