//! A record is committed only once min ISR replicas have it, and a producer is told so only of a committed record.

use paceline_protocol::Offset;

use super::{Note, Scene};

pub fn check(scene: Scene<'_>, note: &Note) -> Result<(), String> {
    match *note {
        Note::Moved { broker, partition, position, min_isr, .. } if position.leads.is_some() => {
            let Some(ledger) = scene.history.ledger(partition) else { return Ok(()) };
            for offset in (ledger.end().0..position.high_watermark.0).map(Offset) {
                let record = scene.machines[broker].disk.log(partition).and_then(|log| log.get(offset));
                let fate = record.map(|record| scene.env.fates[record.id]).unwrap_or_default();
                let (copies, kind) =
                    if ledger.synced { (fate.synced_on, "synced") } else { (fate.written_on, "written") };
                if copies.count_ones() < u32::from(min_isr) {
                    let copies = copies.count_ones();
                    return Err(format!(
                        "broker {broker} commits {partition} at {offset} with {copies} of {min_isr} copies {kind}"
                    ));
                }
            }
            Ok(())
        }
        Note::Acknowledged { partition, offset, record } => match scene.history.ledger(partition) {
            Some(ledger) if ledger.get(offset).is_none_or(|committed| committed.id != record) => {
                Err(format!("record {record} of {partition} was acknowledged, but is not committed at {offset}"))
            }
            _ => Ok(()),
        },
        _ => Ok(()),
    }
}
