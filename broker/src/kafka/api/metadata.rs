//! Metadata, and creating topics on first use.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use paceline_protocol::admin::{Command, NewTopic, Reason};
use paceline_protocol::metadata::{BrokerState, GROUPS_TOPIC, Metadata, Partition, TRANSACTIONS_TOPIC};
use paceline_protocol::topic_name::is_legal;
use paceline_wire::{
    ErrorCode, MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponseBroker,
    MetadataResponsePartition, MetadataResponseTopic, Str,
};
use tokio::time::{Instant, timeout, timeout_at};

use super::cluster::{CLUSTER_OPERATIONS, TOPIC_OPERATIONS};
use super::{Call, refusal};
use crate::replicas::view::{LocalTopic, View};

const CREATIONS_PER_REQUEST: usize = 100;
const LONGEST_CREATION: Duration = Duration::from_secs(2);
const LONGEST_ELECTION: Duration = Duration::from_millis(250);

pub async fn handle(call: Call, request: MetadataRequest) -> MetadataResponse {
    // Version 0 has no null, so there an empty list means all.
    let wanted = request.topics.filter(|topics| call.version > 0 || !topics.is_empty());
    let failures = match &wanted {
        Some(wanted) if request.allow_auto_topic_creation => create_missing(&call, wanted).await,
        _ => BTreeMap::new(),
    };
    await_election(&call).await;
    let view = call.view();
    let mut topics: Vec<_> = match wanted {
        None => view.metadata.topics().filter_map(|topic| Some(describe(&view, view.topics.get(&topic.id)?))).collect(),
        Some(wanted) => {
            let distinct: BTreeSet<_> = wanted.into_iter().map(|topic| (topic.name, topic.topic_id)).collect();
            distinct.into_iter().map(|(name, id)| look_up(&view, name, id, &failures)).collect()
        }
    };
    if request.include_topic_authorized_operations {
        topics
            .iter_mut()
            .filter(|topic| topic.name.is_some())
            .for_each(|topic| topic.topic_authorized_operations = TOPIC_OPERATIONS);
    }
    let live = view.metadata.brokers.iter().filter(|(_, broker)| broker.state != BrokerState::Fenced);
    let brokers: Vec<_> = live
        .filter_map(|(id, broker)| {
            let address = broker.addresses.clients.get(&*call.client.listener)?;
            let rack = broker.rack.as_ref().map(Into::into);
            Some(MetadataResponseBroker {
                node_id: id.0,
                host: (&address.host).into(),
                port: address.port.into(),
                rack,
            })
        })
        .collect();
    // Any broker forwards admin requests. Naming this one lets the client read its own changes here.
    let controller = brokers.iter().find(|broker| broker.node_id == view.me.0).or(brokers.first());
    MetadataResponse {
        controller_id: controller.map_or(-1, |broker| broker.node_id),
        cluster_id: Some(view.metadata.cluster.id.to_string().into()),
        cluster_authorized_operations: if request.include_cluster_authorized_operations {
            CLUSTER_OPERATIONS
        } else {
            i32::MIN
        },
        brokers,
        topics,
        ..Default::default()
    }
}

/// A client asks the moment that its leader dies, just before the election is committed. Told of the dead leader, it
/// would not ask again for up to a second.
async fn await_election(call: &Call) {
    let mut applied = call.services.cache.applied.subscribe();
    let latest = Instant::now() + LONGEST_ELECTION;
    while let Some(deadline) =
        call.services.replication.last_break().map(|broke_at| latest.min(broke_at + LONGEST_ELECTION))
        && Instant::now() < deadline
        && matches!(timeout_at(deadline, applied.changed()).await, Ok(Ok(())))
    {}
}

/// Returns why those that are still missing could not be created.
async fn create_missing(call: &Call, wanted: &[MetadataRequestTopic]) -> BTreeMap<Str, ErrorCode> {
    let view = call.view();
    if !view.config.auto_create_topics {
        return BTreeMap::new();
    }
    let names = wanted.iter().filter_map(|topic| topic.name.clone().filter(|_| topic.topic_id == 0));
    let missing = names.filter(|name| view.topic_named(name).is_err()).take(CREATIONS_PER_REQUEST);
    let create = async |name: Str| {
        let command = match &*name {
            GROUPS_TOPIC | TRANSACTIONS_TOPIC => Command::CreateInternalTopic(name.to_string()),
            _ => Command::CreateTopic {
                topic: NewTopic { name: name.to_string(), ..Default::default() },
                validate_only: false,
            },
        };
        match timeout(LONGEST_CREATION, call.services.controller.command(command)).await {
            Ok(Err(refused)) if !matches!(refused.reason, Reason::Unavailable | Reason::TopicExists) => {
                (name, refusal::explain(refused).0)
            }
            _ => (name, ErrorCode::LEADER_NOT_AVAILABLE),
        }
    };
    join_all(missing.map(create).collect::<Vec<_>>()).await.into_iter().collect()
}

fn look_up(view: &View, name: Option<Str>, id: u128, failures: &BTreeMap<Str, ErrorCode>) -> MetadataResponseTopic {
    let text = name.as_deref().unwrap_or_default();
    match view.topic(id != 0, id, text) {
        Ok(topic) => describe(view, topic),
        Err(unknown) => {
            let illegal = id == 0 && !is_legal(text);
            let cause = if illegal { ErrorCode::INVALID_TOPIC_EXCEPTION } else { unknown };
            let error_code = failures.get(text).copied().unwrap_or(cause);
            MetadataResponseTopic { error_code, name, topic_id: id, ..Default::default() }
        }
    }
}

fn describe(view: &View, local: &LocalTopic) -> MetadataResponseTopic {
    let partitions = local.topic.indexed().map(|(id, partition)| MetadataResponsePartition {
        error_code: if partition.leader.is_some() { ErrorCode::NONE } else { ErrorCode::LEADER_NOT_AVAILABLE },
        partition_index: id.index,
        leader_id: partition.leader.map_or(-1, |leader| leader.0),
        leader_epoch: partition.leader_epoch.0,
        replica_nodes: partition.brokers().map(|broker| broker.0).collect(),
        isr_nodes: partition.isr.iter().map(|broker| broker.0).collect(),
        offline_replicas: offline_replicas(&view.metadata, partition),
    });
    MetadataResponseTopic {
        name: Some(local.name.clone()),
        topic_id: local.topic.id.0,
        is_internal: local.topic.is_internal(),
        partitions: partitions.collect(),
        ..Default::default()
    }
}

pub fn offline_replicas(metadata: &Metadata, partition: &Partition) -> Vec<i32> {
    let offline = partition.replicas.iter().filter(|replica| !metadata.is_available(replica));
    offline.filter(|replica| !partition.isr.contains(&replica.broker)).map(|replica| replica.broker.0).collect()
}
