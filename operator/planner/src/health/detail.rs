//! One topic, replica by replica.

use std::collections::BTreeMap;

use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{Metadata, Partition, Replica, Topic};
use paceline_protocol::query::ReplicaStatus;
use paceline_protocol::report::{PartitionDetail, ReplicaDetail, ReplicaState, TopicDetail};

use super::{Judge, Observed};
use crate::{destination, is_being_added};

/// `statuses` holds the answers of the brokers that gave one.
pub fn topic_detail(
    metadata: &Metadata,
    observed: &Observed,
    topic: &Topic,
    statuses: &BTreeMap<BrokerId, Vec<ReplicaStatus>>,
) -> TopicDetail {
    let statuses: BTreeMap<_, _> = (statuses.iter())
        .flat_map(|(broker, statuses)| statuses.iter().map(|status| ((status.partition, *broker), status)))
        .collect();
    let partitions = topic.indexed().map(|(id, partition)| {
        let leader = partition.leader.and_then(|leader| statuses.get(&(id, leader)));
        let replicas = partition.replicas.iter().map(|replica| {
            let status = statuses.get(&(id, replica.broker));
            ReplicaDetail {
                broker: replica.broker,
                rack: metadata.brokers.get(&replica.broker).and_then(|broker| broker.rack.clone()),
                volume: replica.volume,
                state: state(metadata, partition, replica),
                log_end: status.map(|status| status.log_end),
                // Brokers answer at different moments, so a follower can seem to be ahead.
                lag: leader.zip(status).map(|(leader, status)| (leader.log_end - status.log_end).max(0)),
                bytes: status.map(|status| status.bytes),
            }
        });
        PartitionDetail {
            partition: id.index,
            leader: partition.leader,
            leader_epoch: partition.leader_epoch,
            isr: partition.isr.to_vec(),
            elr: partition.elr.to_vec(),
            min_isr: partition.min_isr,
            replicas: replicas.collect(),
            moving_to: partition.movement.as_ref().map(|movement| movement.target.to_vec()),
            log_start: leader.map(|leader| leader.earliest()),
            high_watermark: leader.map(|leader| leader.high_watermark),
            log_end: leader.map(|leader| leader.log_end),
        }
    });
    let (report, _) = Judge::new(metadata, observed).topic(topic);
    TopicDetail { topic: report, config: topic.settings.config.clone(), partitions: partitions.collect() }
}

fn state(metadata: &Metadata, partition: &Partition, replica: &Replica) -> ReplicaState {
    if partition.leader == Some(replica.broker) {
        ReplicaState::Leader
    } else if partition.isr.contains(&replica.broker) {
        if destination(partition).contains(&replica.broker) { ReplicaState::InSync } else { ReplicaState::Removing }
    } else if !metadata.is_available(replica) {
        ReplicaState::Offline
    } else if is_being_added(partition, replica.broker) {
        ReplicaState::Adding
    } else if replica.refilling {
        ReplicaState::Refilling
    } else {
        ReplicaState::Lagging
    }
}
