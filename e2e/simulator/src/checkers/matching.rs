//! Logs match: a record always follows the same record, and below its high watermark a log is the committed one.

use paceline_protocol::Offset;

use super::{Note, Scene};
use crate::env::index_of;

pub fn check(scene: Scene<'_>, note: &Note) -> Result<(), String> {
    match *note {
        Note::Copied { broker, partition, offset, record, after } => {
            if record.follows.zip(after).is_some_and(|(follows, after)| follows != after) {
                return Err(format!(
                    "broker {broker} puts {record:?} at {offset} of {partition}, after record {after:?}"
                ));
            }
            Ok(())
        }
        Note::Moved { broker, partition, position, .. } => {
            let Some(ledger) = scene.history.ledger(partition) else { return Ok(()) };
            let (high_watermark, last) = (position.high_watermark, position.high_watermark + -1);
            let served = scene.machines[broker].disk.log(partition).and_then(|log| log.get(last));
            if high_watermark > ledger.end() || served.is_some_and(|served| Some(served) != ledger.get(last)) {
                let committed = ledger.get(last);
                return Err(format!("broker {broker} serves {served:?} at {last} of {partition}, not {committed:?}"));
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Compares the healed cluster's logs record by record, also where a loss was excused.
pub fn finish(scene: Scene<'_>) -> Result<(), String> {
    for (id, partition) in scene.history.decided.partitions() {
        let logs = Vec::from_iter(partition.brokers().filter_map(|at| scene.machines[index_of(at)].disk.log(id)));
        let (Some(start), Some(first)) = (logs.iter().map(|log| log.start).max(), logs.first()) else { continue };
        if logs.iter().any(|log| log.tail(start) != first.tail(start)) {
            return Err(format!("the replicas of {id} differ after healing"));
        }
        let Some(ledger) = scene.history.ledger(id) else { continue };
        if let Some(offset) = (start.0..ledger.end().0).map(Offset).find(|at| first.get(*at) != ledger.get(*at)) {
            return Err(format!("the committed record at {offset} of {id} is gone after healing"));
        }
    }
    Ok(())
}
