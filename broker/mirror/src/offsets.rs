//! Group offsets that wait for their records.

use std::collections::BTreeMap;

use paceline_protocol::mirror::CopiedOffset;
use paceline_protocol::{Offset, PartitionId, TopicId};

/// By group.
pub type GroupOffsets = BTreeMap<String, Vec<CopiedOffset>>;

/// What the source's groups were last seen to have committed.
#[derive(Debug, Default)]
pub struct HeldOffsets {
    latest: GroupOffsets,
    /// The oldest that has not arrived. A busy group's latest offset may always be ahead of the copy.
    held: BTreeMap<(String, PartitionId), CopiedOffset>,
}

impl HeldOffsets {
    /// False if a group is missing that was there before, as one is for a moment when its coordinator moves.
    pub fn handle_listing(&mut self, listed: GroupOffsets) -> bool {
        let is_whole = self.latest.keys().all(|group| listed.contains_key(group));
        self.latest = listed;
        is_whole
    }

    pub fn is_listed(&self, group: &str) -> bool {
        self.latest.contains_key(group)
    }

    /// The offsets whose records are committed here. Those of `promoted` topics can wait no longer, and are lowered to
    /// the end of the copy.
    pub fn take_arrived(
        &mut self,
        high_watermark: impl Fn(PartitionId) -> Option<Offset>,
        promoted: impl Fn(TopicId) -> bool,
    ) -> GroupOffsets {
        let (mut before, mut arrived) = (std::mem::take(&mut self.held), GroupOffsets::new());
        for (group, latest) in self.latest.iter().flat_map(|(group, all)| all.iter().map(move |one| (group, one))) {
            let Some(end) = high_watermark(latest.partition) else { continue };
            let ready = if latest.offset <= end || promoted(latest.partition.topic) {
                Some(CopiedOffset { offset: latest.offset.min(end), ..latest.clone() })
            } else {
                let key = (group.clone(), latest.partition);
                let mut held = before.remove(&key).filter(|held| held.offset <= latest.offset);
                let ready = held.take_if(|held| held.offset <= end);
                self.held.insert(key, held.unwrap_or_else(|| latest.clone()));
                ready
            };
            if let Some(ready) = ready {
                arrived.entry(group.clone()).or_default().push(ready);
            }
        }
        arrived
    }
}
