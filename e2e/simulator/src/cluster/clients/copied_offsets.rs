//! A consumer that asks where it would start, if it moved over from a mirror's source or a destroyed cluster now.

use paceline_wire::{OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchResponse};

use super::Client;
use crate::cluster::checkers::Note;

pub async fn read(mut client: Client, group: &'static str) {
    let groups = vec![OffsetFetchRequestGroup { group_id: group.into(), topics: None, ..Default::default() }];
    let code = |answer: &OffsetFetchResponse| answer.groups[0].error_code;
    let answer =
        client.coordinate((0, &group.into()), 8, OffsetFetchRequest { groups, ..Default::default() }, code).await;
    for topic in answer.into_iter().flat_map(|answer| answer.groups).flat_map(|group| group.topics) {
        for it in topic.partitions {
            let (offset, leader_epoch) = (it.committed_offset, it.committed_leader_epoch);
            client.note(Note::CopiedOffset {
                topic: topic.name.clone(),
                index: it.partition_index,
                offset,
                leader_epoch,
            });
        }
    }
}
