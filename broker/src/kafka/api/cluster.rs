//! DescribeCluster, DescribeQuorum and DescribeTopicPartitions.

use std::collections::BTreeSet;

use paceline_protocol::metadata::{BrokerState, Brokers, Metadata, Partition};
use paceline_protocol::topic_name::is_legal;
use paceline_wire::*;

use super::Call;
use super::metadata::offline_replicas;
use crate::platform::clock;

/// Every operation that applies to a cluster, a topic and a group, as bits by Kafka's numbers for operations.
pub const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
pub const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
pub const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;

const METADATA_TOPIC: &str = "__cluster_metadata";
const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;
const PARTITIONS_PER_PAGE: i32 = 2000;

pub async fn describe(call: Call, request: DescribeClusterRequest) -> DescribeClusterResponse {
    if request.endpoint_type != BROKER_ENDPOINTS {
        let error_message = Some("this is a broker, and the controller takes no Kafka requests".into());
        return DescribeClusterResponse {
            error_code: if request.endpoint_type == CONTROLLER_ENDPOINTS {
                ErrorCode::MISMATCHED_ENDPOINT_TYPE
            } else {
                ErrorCode::UNSUPPORTED_ENDPOINT_TYPE
            },
            error_message,
            ..Default::default()
        };
    }
    let view = call.view();
    let brokers = view.metadata.brokers.iter().filter_map(|(id, broker)| {
        let address = broker.addresses.clients.get(&*call.client.listener)?;
        Some(DescribeClusterBroker {
            broker_id: id.0,
            host: (&address.host).into(),
            port: address.port.into(),
            rack: broker.rack.as_ref().map(Into::into),
            is_fenced: broker.state == BrokerState::Fenced,
        })
    });
    let brokers: Vec<_> = brokers.filter(|broker| request.include_fenced_brokers || !broker.is_fenced).collect();
    let live = brokers.iter().filter(|broker| !broker.is_fenced).map(|broker| broker.broker_id);
    DescribeClusterResponse {
        cluster_id: view.metadata.cluster.id.to_string().into(),
        controller_id: live.min_by_key(|id| *id != view.me.0).unwrap_or(-1),
        cluster_authorized_operations: if request.include_cluster_authorized_operations {
            CLUSTER_OPERATIONS
        } else {
            i32::MIN
        },
        brokers,
        ..Default::default()
    }
}

/// Kubernetes holds the metadata, and no quorum of brokers. So this broker shows its own copy, as a quorum of one.
pub async fn describe_quorum(call: Call, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let view = call.view();
    let (version, node_id) = (view.metadata.version, view.me.0);
    let high_watermark = i64::try_from(version.sequence).unwrap_or(i64::MAX);
    let now_ms = clock::wall_ms();
    let describe = |topic: &Str, partition_index: i32| match (topic.as_str(), partition_index) {
        (METADATA_TOPIC, 0) => DescribedQuorum {
            leader_id: node_id,
            leader_epoch: i32::try_from(version.controller_epoch.0).unwrap_or(i32::MAX),
            high_watermark,
            current_voters: vec![QuorumReplica {
                replica_id: node_id,
                replica_directory_id: 0,
                log_end_offset: high_watermark,
                last_fetch_timestamp: now_ms,
                last_caught_up_timestamp: now_ms,
            }],
            ..Default::default()
        },
        _ => {
            DescribedQuorum { partition_index, error_code: ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, ..Default::default() }
        }
    };
    let topics = request.topics.into_iter().map(|QuorumTopic { topic_name, partitions }| {
        let partitions = partitions.iter().map(|asked| describe(&topic_name, asked.partition_index)).collect();
        DescribedQuorumTopic { topic_name, partitions }
    });
    let address = view.metadata.brokers.get(&view.me).and_then(|me| me.addresses.clients.get(&*call.client.listener));
    let name = call.client.listener.to_uppercase();
    let listeners =
        address.map(|address| QuorumListener { name: name.into(), host: (&address.host).into(), port: address.port });
    let nodes = vec![QuorumNode { node_id, listeners: Vec::from_iter(listeners) }];
    DescribeQuorumResponse { topics: topics.collect(), nodes, ..Default::default() }
}

pub async fn describe_partitions(
    call: Call,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let metadata = &call.view().metadata;
    let mut names: BTreeSet<&str> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let is_misplaced = |cursor: &Cursor| !names.is_empty() && !names.contains(cursor.topic_name.as_str());
    if request.cursor.as_ref().is_some_and(|cursor| cursor.partition_index < 0 || is_misplaced(cursor)) {
        let refused = request.topics.iter().map(|topic| DescribeTopicPartitionsResponseTopic {
            error_code: ErrorCode::INVALID_REQUEST,
            name: Some(topic.name.clone()),
            ..Default::default()
        });
        return DescribeTopicPartitionsResponse { topics: refused.collect(), ..Default::default() };
    }
    if names.is_empty() {
        names.extend(metadata.topics().map(|topic| &*topic.name));
    }
    let cursor = request.cursor.unwrap_or_default();
    let mut room = request.response_partition_limit.clamp(1, PARTITIONS_PER_PAGE);
    let mut response = DescribeTopicPartitionsResponse::default();
    for &name in names.range(cursor.topic_name.as_str()..) {
        let mut entry = DescribeTopicPartitionsResponseTopic { name: Some(name.into()), ..Default::default() };
        entry.topic_authorized_operations = TOPIC_OPERATIONS;
        if room == 0 {
            response.next_cursor = Some(Cursor { topic_name: name.into(), partition_index: 0 });
            return response;
        }
        let Some(topic) = metadata.topic_named(name) else {
            entry.error_code =
                if is_legal(name) { ErrorCode::UNKNOWN_TOPIC_OR_PARTITION } else { ErrorCode::INVALID_TOPIC_EXCEPTION };
            response.topics.push(entry);
            continue;
        };
        (entry.topic_id, entry.is_internal) = (topic.id.0, topic.is_internal());
        let first = if cursor.topic_name == name { cursor.partition_index } else { 0 };
        for (id, partition) in topic.indexed().filter(|(id, _)| id.index >= first) {
            if room == 0 {
                response.next_cursor = Some(Cursor { topic_name: name.into(), partition_index: id.index });
                response.topics.push(entry);
                return response;
            }
            room -= 1;
            entry.partitions.push(describe_partition(metadata, id.index, partition));
        }
        response.topics.push(entry);
    }
    response
}

fn describe_partition(
    metadata: &Metadata,
    partition_index: i32,
    partition: &Partition,
) -> DescribeTopicPartitionsResponsePartition {
    let numbers = |brokers: &Brokers| brokers.iter().map(|broker| broker.0).collect();
    DescribeTopicPartitionsResponsePartition {
        error_code: ErrorCode::NONE,
        partition_index,
        leader_id: partition.leader.map_or(-1, |leader| leader.0),
        leader_epoch: partition.leader_epoch.0,
        replica_nodes: partition.brokers().map(|broker| broker.0).collect(),
        isr_nodes: numbers(&partition.isr),
        eligible_leader_replicas: Some(numbers(&partition.elr)),
        last_known_elr: Some(Vec::new()),
        offline_replicas: offline_replicas(metadata, partition),
    }
}
