//! A restored cluster has what the bucket had, keeps what it acknowledges, and has no offset past a partition's end.

use std::collections::BTreeMap;

use paceline_protocol::{Offset, PartitionId};
use paceline_remote::Catalog;

use super::history::History;
use super::remote::{Live, compare, live_keys, shown_below};
use super::{Note, Scene};
use crate::cluster::env::index_of;
use crate::cluster::logs::{Content, Kind, Origin};
use crate::cluster::workload::allows_unclean_elections;

/// It takes the place of the other checkers, which know only logs that began empty.
pub struct Restore {
    /// Of the first cluster, and its catalog when that was destroyed.
    pub history: History,
    pub catalog: Catalog,
    pub acknowledged: BTreeMap<(PartitionId, Offset), Origin>,
}

impl Restore {
    fn bounds(&self, id: PartitionId) -> (Offset, Offset) {
        self.catalog.manifests.get(&id).map(|manifest| (manifest.start, manifest.end)).unwrap_or_default()
    }

    /// What this cluster has added to the leader's log, as it was before any compaction.
    fn written(&self, scene: Scene<'_>, id: PartitionId) -> Option<Vec<(Offset, Content)>> {
        let log = scene.machines[index_of(scene.history.decided.partition(id)?.leader?)].log(id)?;
        let (records, mut next, mut all) = (&scene.env.records, None, Vec::new());
        for offset in (self.bounds(id).1.0..log.end().0).rev().map(Offset) {
            // A log that was copied from a compacted one does not know where in a gap an epoch began.
            let by_epoch = || records.get((id, offset, log.epochs.epoch_at(offset)?));
            next = next.and_then(|next| records.before(id, offset, next)).or_else(by_epoch);
            all.extend(next.filter(|it| it.content.kind == Kind::Plain).map(|it| (offset, it.content)));
        }
        all.reverse();
        Some(all)
    }

    /// None unless it is compacted.
    pub fn live_keys(&self, scene: Scene<'_>, id: PartitionId) -> Option<Live> {
        let (history, (start, end)) = (self.history.committed(id).filter(|it| it.compacted)?, self.bounds(id));
        scene.history.decided.topic(id.topic).filter(|topic| !topic.is_internal())?;
        Some(live_keys(shown_below(history, start, end).into_iter().chain(self.written(scene, id)?)))
    }

    pub fn check(&mut self, scene: Scene<'_>, note: &Note) -> Result<(), String> {
        match *note {
            Note::Unreadable(ref error) => return Err(error.clone()),
            Note::Acknowledged { partition, offset, origin } => {
                let may_lose =
                    scene.history.decided.topic(partition.topic).is_some_and(|it| allows_unclean_elections(it));
                let is_taken = !may_lose && self.acknowledged.insert((partition, offset), origin).is_some();
                if is_taken || offset < self.bounds(partition).1 {
                    return Err(format!("offset {offset} of {partition} is given to a second record"));
                }
            }
            Note::ProducerIds(ref ids) if ids.start < self.history.decided.cluster.next_producer_id => {
                return Err(format!("producer IDs {ids:?} are issued again"));
            }
            Note::CopiedOffset { ref topic, index, offset, .. } => {
                let id = scene.history.decided.topic_named(topic).map(|topic| PartitionId { topic: topic.id, index });
                if id.is_none_or(|id| offset > self.bounds(id).1.0) {
                    return Err(format!("a group is at {offset} of {topic}-{index}, which was not restored that far"));
                }
            }
            Note::ReadWhole(ref whole) => {
                let (id, (start, end)) = (whole.partition, self.bounds(whole.partition));
                let topic = scene.history.decided.topic(id.topic);
                let may_expire = topic.is_some_and(|topic| topic.settings.config.contains_key("retention.bytes"));
                if whole.range.end < end || (whole.range.start > start && !may_expire) {
                    return Err(format!("{id} runs over {:?}, and was backed up from {start} to {end}", whole.range));
                }
                let Some(history) = self.history.committed(id) else { return Ok(()) };
                let mut expected = shown_below(history, whole.range.start, end);
                let read = || whole.shown().filter(|(offset, _)| *offset >= end).collect();
                expected.extend(self.written(scene, id).filter(|_| history.compacted).unwrap_or_else(read));
                compare(history.compacted, whole.shown().collect(), expected).map_err(|it| format!("{id} {it}"))?;
                let written = self.acknowledged.range((id, whole.range.start)..(id, Offset(i64::MAX)));
                let is_kept = |at, origin| whole.shown().any(|(offset, it)| (offset, it.origin) == (at, origin));
                if let Some(((_, at), _)) =
                    written.into_iter().find(|((_, at), it)| !history.compacted && !is_kept(*at, **it))
                {
                    return Err(format!("{id} has lost the record that it acknowledged at {at}"));
                }
            }
            _ => {}
        }
        Ok(())
    }
}
