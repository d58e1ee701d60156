//! A `read_committed` consumer gets the records of committed transactions, and no others.

use super::{Note, Scene};

pub fn check(scene: Scene<'_>, note: &Note) -> Result<(), String> {
    let Note::Fetched { partition, range, records } = note else { return Ok(()) };
    let Some(history) = scene.history.committed(*partition) else { return Ok(()) };
    for &(offset, content, is_shown) in records {
        let (committed, visible) = (history.get(offset), history.visible.get(offset.0 as usize).copied().flatten());
        if committed.map(|record| record.content) != Some(content) || visible != Some(is_shown) {
            return Err(format!(
                "{partition} at {offset}: shown is {is_shown} for {content:?}, but {visible:?} for {committed:?}"
            ));
        }
    }
    let mut expected = history.shown().filter(|(offset, _)| range.contains(offset) && !history.compacted);
    match expected.find(|(offset, _)| records.iter().all(|(found, ..)| found != offset)) {
        Some((offset, _)) => Err(format!("a fetch of {range:?} from {partition} lacks {offset}")),
        None => Ok(()),
    }
}
