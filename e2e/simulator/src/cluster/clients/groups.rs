//! A consumer that commits rising offsets for its group, and reads them back.

use paceline_broker::clock;
use paceline_wire::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic, OffsetFetchRequest,
    OffsetFetchRequestTopic, Str,
};

use super::{Client, Target};
use crate::cluster::checkers::{Commit, Note};

/// FindCoordinator's key type.
pub const GROUP: i8 = 0;

impl Client {
    /// One attempt. Returns whether there was an answer.
    pub async fn read_offset(&mut self, group: &Str, target: &Target) -> bool {
        let broker = self.coordinator(GROUP, group).await;
        let topics =
            Some(vec![OffsetFetchRequestTopic { name: target.name.clone(), partition_indexes: vec![target.id.index] }]);
        let request =
            OffsetFetchRequest { group_id: group.clone(), topics, require_stable: true, ..Default::default() };
        let asked_at = clock::now();
        let answer = self.call(broker, 7, request).await.filter(|answer| answer.error_code.is_ok());
        let mut partitions = answer.into_iter().flat_map(|answer| answer.topics).flat_map(|topic| topic.partitions);
        match partitions.find(|partition| partition.error_code.is_ok()) {
            Some(found) => {
                self.note(Note::OffsetRead {
                    group: group.clone(),
                    broker,
                    asked_at,
                    offset: found.committed_offset as i32,
                });
                true
            }
            None => {
                self.start_over(broker).await;
                false
            }
        }
    }
}

pub async fn run(mut client: Client, target: Target) {
    let group = Str::from_static("plain");
    loop {
        let (is_last, offset, broker) =
            (client.is_finishing(), client.next_number(), client.coordinator(GROUP, &group).await);
        let partition = OffsetCommitRequestPartition {
            partition_index: target.id.index,
            committed_offset: offset.into(),
            ..Default::default()
        };
        let topics =
            vec![OffsetCommitRequestTopic { topic_id: 0, name: target.name.clone(), partitions: vec![partition] }];
        let answer =
            client.call(broker, 8, OffsetCommitRequest { group_id: group.clone(), topics, ..Default::default() }).await;
        let commit = match answer.and_then(|mut answer| answer.topics.pop()?.partitions.pop()) {
            Some(answer) if answer.error_code.is_ok() => Commit::Acknowledged,
            Some(_) => Commit::Asked,
            None => Commit::Unanswered,
        };
        client.note(Note::OffsetCommit { group: group.clone(), offset, commit });
        if commit != Commit::Acknowledged {
            client.start_over(broker).await;
        }
        client.pause().await;
        if client.read_offset(&group, &target).await && commit == Commit::Acknowledged && is_last {
            return;
        }
        client.pause().await;
    }
}
