//! A record is committed only once min ISR replicas have it, and a producer is told so only of a committed record.

use paceline_protocol::Offset;

use super::{Note, Scene};

pub fn check(scene: Scene<'_>, note: &Note) -> Result<(), String> {
    match *note {
        Note::Moved { broker, partition, position, min_isr, .. } if position.leads.is_some() => {
            let Some(history) = scene.history.committed(partition) else { return Ok(()) };
            for offset in (history.end().0..position.high_watermark.0).map(Offset) {
                let record = scene.machines[broker].log(partition).and_then(|log| log.get(offset));
                if record.is_none() && history.mirrored {
                    continue;
                }
                let copies = record.map(|record| scene.env.records.copies[record.id]).unwrap_or_default();
                let (copies, kind) =
                    if history.synced { (copies.synced_on, "synced") } else { (copies.written_on, "written") };
                if copies.count_ones() < u32::from(min_isr) {
                    let copies = copies.count_ones();
                    return Err(format!(
                        "broker {broker} commits {partition} at {offset} with {copies} of {min_isr} copies {kind}"
                    ));
                }
            }
            Ok(())
        }
        Note::Acknowledged { partition, offset, origin } => match scene.history.committed(partition) {
            Some(history) if history.get(offset).is_none_or(|committed| committed.content.origin != origin) => {
                Err(format!("{origin:?} of {partition} was acknowledged, but is not committed at {offset}"))
            }
            _ => Ok(()),
        },
        _ => Ok(()),
    }
}
