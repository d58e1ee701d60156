//! Keeping a producer from taking its own retry for a gap in its sequence.
//!
//! When a batch is refused for a passing reason, those already sent behind it are out of order. If told so, librdkafka
//! starts a new epoch and sends again all that is unanswered, also what is in a log, which is then there twice. So
//! they get the error of the batch that they wait for.

use std::collections::HashMap;
use std::hash::BuildHasher;

use paceline_wire::{ErrorCode, ProduceResponse};

/// More than a client has in flight. After that the client has gone on without the batch, and the gap is real.
const REPEATS: u8 = 8;
const MAX_PARTITIONS: usize = 256;

const PASSING: [ErrorCode; 12] = [
    ErrorCode::KAFKA_STORAGE_ERROR,
    ErrorCode::NOT_ENOUGH_REPLICAS,
    ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ErrorCode::REQUEST_TIMED_OUT,
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::LEADER_NOT_AVAILABLE,
    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode::UNKNOWN_TOPIC_ID,
    ErrorCode::CONCURRENT_TRANSACTIONS,
    ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode::COORDINATOR_NOT_AVAILABLE,
    ErrorCode::NOT_COORDINATOR,
];

/// The partitions whose last write on one connection met a passing error, by a hash of what names them. Each has
/// that error, and how often it may still be repeated.
#[derive(Default)]
pub struct Setbacks(HashMap<u64, (ErrorCode, u8)>);

impl Setbacks {
    /// Call it with each of the connection's responses, in order.
    pub(super) fn amend(&mut self, response: &mut ProduceResponse) {
        for topic in &mut response.responses {
            let name = if topic.topic_id == 0 { &*topic.name } else { "" };
            for answer in &mut topic.partition_responses {
                if answer.error_code.is_ok() && self.0.is_empty() {
                    continue;
                }
                let key = self.0.hasher().hash_one((topic.topic_id, name, answer.index));
                match (answer.error_code, self.0.remove(&key)) {
                    (ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, Some((earlier, repeats @ 1..))) => {
                        answer.error_code = earlier;
                        answer.error_message = Some("an earlier batch must be sent again first".into());
                        self.0.insert(key, (earlier, repeats - 1));
                    }
                    (error, _) if PASSING.contains(&error) => {
                        if self.0.len() == MAX_PARTITIONS {
                            self.0.clear();
                        }
                        self.0.insert(key, (error, REPEATS));
                    }
                    _ => {}
                }
            }
        }
    }
}
