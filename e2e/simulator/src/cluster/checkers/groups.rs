//! A group's committed offset never goes back, and is never one from a transaction that was not committed.

use std::collections::BTreeMap;

use paceline_protocol::metadata::GROUPS_TOPIC;
use paceline_protocol::{LeaderEpoch, Moment, PartitionId};
use paceline_wire::Str;

use super::{Commit, Note, Scene};

#[derive(Default)]
pub struct Groups {
    /// Each group's offsets rise from one commit to the next.
    commits: BTreeMap<Str, BTreeMap<i32, Commit>>,
    /// Who began to lead in each epoch, and when.
    leaders: BTreeMap<(PartitionId, LeaderEpoch), (usize, Moment)>,
}

impl Groups {
    pub fn check(&mut self, scene: Scene<'_>, note: &Note) -> Result<(), String> {
        match *note {
            Note::Leads { broker, partition, epoch, .. } => {
                self.leaders.insert((partition, epoch), (broker, scene.env.now));
            }
            Note::OffsetCommit { ref group, offset, commit } => {
                self.commits.entry(group.clone()).or_default().insert(offset, commit);
            }
            Note::OffsetRead { ref group, broker, asked_at, offset } if self.was_current(scene, broker, asked_at) => {
                let commits = self.commits.entry(group.clone()).or_default();
                let acknowledged =
                    commits.iter().rfind(|(_, commit)| **commit == Commit::Acknowledged).map(|(offset, _)| *offset);
                let is_right = match commits.get(&offset) {
                    None => offset == -1 && acknowledged.is_none(),
                    Some(commit) => *commit == Commit::Unanswered || Some(offset) >= acknowledged,
                };
                if !is_right {
                    return Err(format!(
                        "broker {broker} has offset {offset} for {group}, after {acknowledged:?} was acknowledged"
                    ));
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// As in Kafka, a coordinator that has been replaced and does not know it may answer with older offsets.
    fn was_current(&self, scene: Scene<'_>, broker: usize, asked_at: Moment) -> bool {
        let mut partitions =
            scene.history.decided.topic_named(GROUPS_TOPIC).into_iter().flat_map(|topic| topic.indexed());
        let leader = partitions.next().and_then(|(id, partition)| self.leaders.get(&(id, partition.leader_epoch)));
        scene.history.is_whole() && leader.is_some_and(|(leader, since)| *leader == broker && *since <= asked_at)
    }
}
