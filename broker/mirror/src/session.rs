//! The client's side of an incremental fetch session (KIP-227).

use std::collections::BTreeMap;

use paceline_protocol::{LeaderEpoch, Offset, PartitionId};
use paceline_wire::{FetchPartition, FetchRequest, FetchResponse, FetchTopic, ForgottenTopic};

/// By the source's IDs: its leader epoch, and the offset to fetch from.
pub type Wanted = BTreeMap<PartitionId, (LeaderEpoch, Offset)>;

/// It lasts no longer than its connection.
#[derive(Debug, Default)]
pub struct FetchSession {
    /// Zero while the source has granted none.
    id: i32,
    epoch: i32,
    held: Wanted,
    requests: usize,
}

impl FetchSession {
    /// A request without a session, for one partition.
    pub fn single(id: PartitionId, at: (LeaderEpoch, Offset), max_bytes: i32) -> FetchRequest {
        FetchRequest { session_epoch: -1, ..Self::default().request(Wanted::from([(id, at)]), max_bytes) }
    }

    pub fn request(&mut self, wanted: Wanted, max_bytes: i32) -> FetchRequest {
        let mut changed = Vec::from_iter(wanted.iter().filter(|(id, at)| self.held.get(id) != Some(at)));
        // Without a session the source fills each response from the front.
        self.requests += 1;
        let first = self.requests.checked_rem(changed.len()).unwrap_or(0);
        changed.rotate_left(first);
        let topics = changed.chunk_by(|one, next| one.0.topic == next.0.topic).map(|run| {
            let partitions = run.iter().map(|(id, (epoch, offset))| FetchPartition {
                partition: id.index,
                current_leader_epoch: epoch.0,
                fetch_offset: offset.0,
                // It changes only with the throttle, and the response as a whole is bounded too.
                partition_max_bytes: max_bytes,
                ..FetchPartition::default()
            });
            FetchTopic { topic_id: run[0].0.topic.0, partitions: partitions.collect(), ..FetchTopic::default() }
        });
        let gone = Vec::from_iter(self.held.keys().filter(|id| !wanted.contains_key(id)));
        let forgotten = gone.chunk_by(|one, next| one.topic == next.topic).map(|run| {
            let partitions = run.iter().map(|id| id.index).collect();
            ForgottenTopic { topic_id: run[0].topic.0, partitions, ..ForgottenTopic::default() }
        });
        let request = FetchRequest {
            max_bytes,
            min_bytes: 1,
            session_id: self.id,
            session_epoch: self.epoch,
            topics: topics.collect(),
            forgotten_topics_data: forgotten.collect(),
            ..FetchRequest::default()
        };
        self.held = wanted;
        request
    }

    /// What the last request asked of a partition, whether or not it named it.
    pub fn asked(&self, id: PartitionId) -> Option<(LeaderEpoch, Offset)> {
        self.held.get(&id).copied()
    }

    /// Makes the next answer name every partition, and not only those that have changed at the source.
    pub fn restart(&mut self) {
        // Naming the old session closes it.
        *self = FetchSession { id: self.id, requests: self.requests, ..FetchSession::default() };
    }

    /// Call it once the response has been used.
    pub fn handle_response(&mut self, response: &FetchResponse) {
        if response.error_code.is_err() || response.session_id == 0 {
            self.id = if response.error_code.is_err() && self.epoch > 0 { self.id } else { 0 };
            self.restart();
        } else {
            (self.id, self.epoch) = (response.session_id, self.epoch.checked_add(1).unwrap_or(1));
        }
    }
}
