//! What has left a disk is in the bucket, the bucket holds the committed history, and a read never mixes two.

use std::collections::{BTreeMap, BTreeSet};

use paceline_protocol::{LeaderEpoch, Offset, PartitionId};
use paceline_remote::Manifest;
use paceline_remote::range::Index;

use super::history::Committed;
use super::{Note, Scene, WholeRead};
use crate::cluster::bucket::Objects;
use crate::cluster::logs::{self, Content, Kind};

/// The size of a batch of the plain writers.
const BATCH_BYTES: i64 = 73;

/// By key, the offset of its value.
pub type Live = BTreeMap<u64, Offset>;

pub fn live_keys(records: impl IntoIterator<Item = (Offset, Content)>) -> Live {
    let mut live = Live::new();
    for (offset, content) in records {
        match content.value {
            Some(_) => live.insert(content.key, offset),
            None => live.remove(&content.key),
        };
    }
    live
}

/// What a `read_committed` consumer gets of a history that is cut at `end`, where open transactions are aborted.
pub fn shown_below(history: &Committed, start: Offset, end: Offset) -> Vec<(Offset, Content)> {
    let has_ended = |offset: Offset, content: Content| {
        let mut later =
            history.records.iter().take(end.0 as usize).skip(offset.0 as usize).map(|record| record.content);
        content.kind == Kind::Plain || later.any(|it| it.kind == Kind::Commit && it.origin.0 == content.origin.0)
    };
    let shown = history.shown().map(|(offset, record)| (offset, record.content));
    shown.filter(|(offset, content)| (start..end).contains(offset) && has_ended(*offset, *content)).collect()
}

#[derive(Default)]
pub struct Remote {
    /// The highest that anyone has asked DeleteRecords for, and that any log has ended at.
    deleted: BTreeMap<PartitionId, Offset>,
    ends: BTreeMap<PartitionId, Offset>,
    /// The revision of each manifest that has been compared.
    compared: BTreeMap<PartitionId, u64>,
    /// Leaders that began while the bucket had records of their partition.
    began_late: BTreeSet<(PartitionId, LeaderEpoch)>,
}

impl Remote {
    pub fn check(&mut self, scene: Scene<'_>, note: &Note) -> Result<(), String> {
        match *note {
            Note::DeletionAsked(partition, offset) => raise(&mut self.deleted, partition, offset),
            Note::Leads { partition, epoch, .. } => {
                let objects = scene.env.objects.lock();
                let earlier = objects.catalog.manifests.get(&partition).filter(|it| it.leader_epoch < epoch);
                self.began_late.extend(earlier.filter(|it| it.end > Offset(0)).map(|_| (partition, epoch)));
            }
            Note::Written { partition, offset, record, broker, .. } => {
                if offset == Offset(0) && self.began_late.contains(&(partition, record.epoch)) {
                    return Err(format!("broker {broker} begins {partition} anew, though the bucket has its records"));
                }
                raise(&mut self.ends, partition, offset.next());
            }
            Note::Moved { broker, partition, .. } => return self.check_replica(scene, broker, partition),
            Note::ReadWhole(ref whole) => return check_read(scene, whole),
            _ => {}
        }
        Ok(())
    }

    /// The highest start that DeleteRecords or retention can have given the partition.
    fn highest_start(&self, scene: Scene<'_>, id: PartitionId) -> Offset {
        let topic = scene.history.decided.topic(id.topic);
        let kept_bytes = topic.and_then(|topic| topic.settings.config.get("retention.bytes")?.parse::<i64>().ok());
        let expired = kept_bytes.zip(self.ends.get(&id)).map(|(bytes, end)| *end + -(bytes / BATCH_BYTES));
        expired.max(self.deleted.get(&id).copied()).unwrap_or_default().max(Offset(0))
    }

    fn check_replica(&self, scene: Scene<'_>, broker: usize, id: PartitionId) -> Result<(), String> {
        let Some(log) = scene.history.committed(id).and(scene.machines[broker].log(id)) else { return Ok(()) };
        if log.earliest > self.highest_start(scene, id) {
            return Err(format!("broker {broker} starts {id} at {}, and nothing has deleted that far", log.earliest));
        }
        let objects = scene.env.objects.lock();
        let manifest = objects.catalog.manifests.get(&id).cloned().unwrap_or_default();
        let from = log.earliest.max(manifest.start);
        if manifest.ranges_from(from).last().map_or(from, |last| last.to) < log.start {
            return Err(format!("broker {broker} has {id} from {}, and the bucket lacks some from {from}", log.start));
        }
        Ok(())
    }

    /// Call it now and then.
    pub fn check_bucket(&mut self, scene: Scene<'_>) -> Result<(), String> {
        let objects = scene.env.objects.lock();
        objects.violation.clone().map_or(Ok(()), Err)?;
        if let Some(object) = objects.catalog.objects().into_iter().find(|object| objects.get(&object.key()).is_none())
        {
            return Err(format!("the catalog names {}, which is not in the bucket", object.key()));
        }
        for (id, manifest) in &objects.catalog.manifests {
            let is_new = self.compared.insert(*id, manifest.revision) != Some(manifest.revision);
            let Some(history) = scene.history.committed(*id).filter(|_| is_new) else { continue };
            if manifest.start > self.highest_start(scene, *id) || manifest.end > history.end() {
                return Err(format!("the bucket has {id} from {} to {}", manifest.start, manifest.end));
            }
            let found = restorable(&objects, *id, manifest)?;
            compare(history.compacted, found, shown_below(history, manifest.start, manifest.end))
                .map_err(|difference| format!("a restore of {id} up to {} {difference}", manifest.end))?;
        }
        Ok(())
    }
}

fn raise(all: &mut BTreeMap<PartitionId, Offset>, id: PartitionId, offset: Offset) {
    all.entry(id).and_modify(|known| *known = offset.max(*known)).or_insert(offset);
}

pub fn compare(compacted: bool, found: Vec<(Offset, Content)>, expected: Vec<(Offset, Content)>) -> Result<(), String> {
    let is_same = if compacted { live_keys(found.clone()) == live_keys(expected.clone()) } else { found == expected };
    let offsets = |records: &[(Offset, Content)]| Vec::from_iter(records.iter().map(|(offset, _)| offset.0));
    if is_same {
        Ok(())
    } else {
        Err(format!("gives the records at {:?}, not {:?}", offsets(&found), offsets(&expected)))
    }
}

/// What a `read_committed` consumer would get after a restore.
pub fn restorable(objects: &Objects, id: PartitionId, manifest: &Manifest) -> Result<Vec<(Offset, Content)>, String> {
    let mut shown = Vec::new();
    for range in &manifest.ranges {
        let bytes = &objects.get(&range.object.key()).ok_or("an object is missing")?[range.position as usize..];
        let aborted = Index::decode(id, range, bytes)?.aborted(manifest, range.from, range.to);
        let aborted = aborted.iter().map(|it| (it.producer_id, it.first_offset));
        let aborted = aborted.chain(manifest.open.iter().map(|it| (it.producer_id, it.first))).collect();
        let batches = &bytes[range.index_bytes as usize..][..range.bytes as usize];
        let records = logs::read_committed(batches, aborted).map_err(|error| error.to_string())?.into_iter();
        let wanted = manifest.start.max(range.from)..range.to;
        shown.extend(
            records.filter(|(offset, _, is_shown)| *is_shown && wanted.contains(offset)).map(|it| (it.0, it.1)),
        );
    }
    Ok(shown)
}

/// It also holds where records were lost: whatever history is left must be read whole.
fn check_read(scene: Scene<'_>, whole: &WholeRead) -> Result<(), String> {
    let WholeRead { partition, range, epochs, .. } = whole;
    let known = |&(offset, epoch): &(Offset, LeaderEpoch)| scene.env.records.get((*partition, offset, epoch));
    for pair in epochs.windows(2).filter(|pair| pair[0].0.next() == pair[1].0) {
        if let Some((before, follows)) = known(&pair[0]).zip(known(&pair[1]).and_then(|record| record.follows))
            && before.id != follows
        {
            return Err(format!("a read of {partition} goes from {:?} to {:?}, of another history", pair[0], pair[1]));
        }
    }
    let Some(history) = scene.history.committed(*partition) else { return Ok(()) };
    compare(history.compacted, whole.shown().collect(), shown_below(history, range.start, history.end().min(range.end)))
        .map_err(|difference| format!("a read of {partition} {difference}"))
}
