//! A crash takes nothing that was synced, and metadata is synced before a broker acts on it.

use paceline_protocol::Offset;

use super::{Note, Scene};
use crate::cluster::env::broker_id;

pub fn check(scene: Scene<'_>, note: &Note) -> Result<(), String> {
    let (broker, synced, metadata) = match note {
        Note::Unreadable(error) => return Err(error.clone()),
        Note::Crashed { broker, synced, metadata } => (*broker, synced, *metadata),
        _ => return Ok(()),
    };
    let machine = &scene.machines[broker];
    let found = machine.stored.as_ref().map(|stored| stored.version);
    if found < metadata {
        return Err(format!("broker {broker} had taken {metadata:?}, and its volumes have {found:?}"));
    }
    let is_assigned =
        |id| machine.stored.as_ref().and_then(|stored| stored.partition(id)?.replica(broker_id(broker))).is_some();
    let end = |id| machine.log(id).map_or(Offset(0), |log| log.end());
    match synced.iter().find(|(id, synced)| end(*id) < *synced && is_assigned(*id)) {
        Some((id, synced)) => Err(format!("broker {broker} had synced {id} to {synced}, and it ends at {}", end(*id))),
        None => Ok(()),
    }
}
