//! Which limit applies to copying a replica that is outside the ISR: a move's, one of KIP-73's, or that on refills.

use std::sync::Arc;

use paceline_protocol::BrokerId;
use paceline_protocol::config::{BrokerConfig, TopicConfig};
use paceline_protocol::metadata::Partition;

/// Whose budget a copy draws on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Budget {
    MoveOut(Arc<str>),
    MoveIn(Arc<str>),
    /// Kafka's `leader.replication.throttled.rate`.
    Leader,
    /// Kafka's `follower.replication.throttled.rate`.
    Follower,
    Refill,
}

/// A budget and its bytes a second.
pub type Limit = (Budget, u64);

fn move_limit(partition: &Partition, follower: BrokerId, budget: fn(Arc<str>) -> Budget) -> Option<Limit> {
    let movement = partition.movement.as_ref().filter(|movement| !movement.original.contains(&follower))?;
    Some((budget(movement.owner.clone()), movement.throttle?))
}

/// The limit on what a leader with this config sends to `follower`.
pub fn outbound(
    (index, partition): (i32, &Partition),
    topic: &TopicConfig,
    leader: &BrokerConfig,
    follower: BrokerId,
) -> Option<Limit> {
    let listed = partition.leader.is_some_and(|leader| topic.leader_throttled_replicas.contains(index, leader));
    move_limit(partition, follower, Budget::MoveOut)
        .or(leader.leader_throttled_rate.filter(|_| listed).map(|rate| (Budget::Leader, rate)))
}

/// The limit on what `follower`, which has this config, receives.
pub fn inbound(
    (index, partition): (i32, &Partition),
    topic: &TopicConfig,
    config: &BrokerConfig,
    follower: BrokerId,
) -> Option<Limit> {
    let listed = topic.follower_throttled_replicas.contains(index, follower);
    let refilling = partition.replica(follower).is_some_and(|replica| replica.refilling);
    move_limit(partition, follower, Budget::MoveIn)
        .or(config.follower_throttled_rate.filter(|_| listed).map(|rate| (Budget::Follower, rate)))
        .or(config.refill_rate.filter(|_| refilling).map(|rate| (Budget::Refill, rate)))
}
