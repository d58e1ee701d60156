//! Telling a client that came to the wrong broker where to go, which saves it a metadata request and a backoff.

use paceline_protocol::metadata::{Metadata, Topic};
use paceline_wire::{ErrorCode, LeaderIdAndEpoch, NodeEndpoint};

/// The partition's leader, if `error` calls for it. Its address is added to `endpoints`.
pub fn hint(
    error: ErrorCode,
    metadata: &Metadata,
    (topic, index): (&Topic, i32),
    listener: &str,
    endpoints: &mut Vec<NodeEndpoint>,
) -> Option<LeaderIdAndEpoch> {
    if error != ErrorCode::NOT_LEADER_OR_FOLLOWER && error != ErrorCode::FENCED_LEADER_EPOCH {
        return None;
    }
    let partition = topic.partition(index)?;
    let leader = partition.leader?;
    if endpoints.iter().all(|endpoint| endpoint.node_id != leader.0) {
        let broker = metadata.brokers.get(&leader)?;
        let address = broker.addresses.clients.get(listener)?;
        endpoints.push(NodeEndpoint {
            node_id: leader.0,
            host: (&address.host).into(),
            port: address.port.into(),
            rack: broker.rack.as_ref().map(Into::into),
        });
    }
    Some(LeaderIdAndEpoch { leader_id: leader.0, leader_epoch: partition.leader_epoch.0 })
}
