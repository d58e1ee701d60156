//! Logs match: a record always follows the same record, and below its high watermark a log is the committed one.

use paceline_protocol::Offset;

use super::{Note, Scene};
use crate::cluster::env::index_of;
use crate::cluster::logs::Record;
use crate::cluster::workload::is_compacted;

pub fn check(scene: Scene<'_>, note: &Note) -> Result<(), String> {
    match *note {
        Note::Written { broker, partition, offset, record, after, content } => {
            if content != record.content {
                return Err(format!("broker {broker} has {content:?} at {offset} of {partition}, not {record:?}"));
            }
            if record.follows.zip(after).is_some_and(|(follows, after)| follows != after) {
                return Err(format!(
                    "broker {broker} puts {record:?} at {offset} of {partition}, after record {after:?}"
                ));
            }
            Ok(())
        }
        Note::Moved { broker, partition, position, .. } => {
            let Some(history) = scene.history.committed(partition) else { return Ok(()) };
            let (high_watermark, last) = (position.high_watermark, position.high_watermark + -1);
            let served = scene.machines[broker].log(partition).and_then(|log| log.readable(last));
            if high_watermark > history.end() || served.is_some_and(|served| !history.has(last, served)) {
                let committed = history.get(last);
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
        let logs = Vec::from_iter(partition.brokers().filter_map(|at| scene.machines[index_of(at)].log(id)));
        let (Some(start), Some(first)) = (logs.iter().map(|log| log.start).max(), logs.first()) else { continue };
        // Compaction may have removed a record before one of them was copied.
        let compacted =
            scene.history.decided.topic(id.topic).is_some_and(|topic| topic.is_internal() || is_compacted(topic));
        let differ =
            |one: Option<Record>, other: Option<Record>| one != other && !(compacted && one.and(other).is_none());
        let offsets = || (start.0..first.end().0).map(Offset);
        if logs.iter().any(|log| log.end() != first.end() || offsets().any(|at| differ(log.get(at), first.get(at)))) {
            return Err(format!("the replicas of {id} differ after healing"));
        }
        let Some(history) = scene.history.committed(id) else { continue };
        let is_kept = |at| first.get(at).map_or(compacted, |record| history.has(at, record));
        if let Some(offset) = (start.0..history.end().0).map(Offset).find(|at| *at >= first.end() || !is_kept(*at)) {
            return Err(format!("the committed record at {offset} of {id} is gone after healing"));
        }
    }
    Ok(())
}
