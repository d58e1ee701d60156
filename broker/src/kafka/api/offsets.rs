//! OffsetCommit, TxnOffsetCommit, OffsetFetch and OffsetDelete.

use std::collections::{BTreeMap, BTreeSet};

use paceline_coordinator::groups::{Committed, Groups, Identity};
use paceline_coordinator::{Producer, TopicPartition};
use paceline_protocol::TopicId;
use paceline_wire::*;

use super::Call;
use super::entries::{code, each};
use crate::coordinators::{self, transactions};
use crate::replicas::view::View;

/// From this version, the commit itself adds the group to the transaction.
const IMPLICIT_ADD_FROM_VERSION: i16 = 5;

fn topic_id(view: &View, topic: &str, index: i32) -> Result<TopicId, ErrorCode> {
    let topic = view.metadata.topic_named(topic).filter(|topic| topic.partition(index).is_some());
    topic.map(|topic| topic.id).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
}

fn check(view: &View, topic: &str, index: i32, metadata: &Option<Str>) -> Result<TopicId, ErrorCode> {
    if metadata.as_ref().is_some_and(|metadata| metadata.len() > view.config.offset_metadata_max_bytes) {
        return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
    }
    topic_id(view, topic, index)
}

/// The two kinds of commit have the same fields in different types.
macro_rules! acceptable_offsets {
    ($view:expr, $request:expr) => {{
        let mut offsets = BTreeMap::new();
        for topic in &$request.topics {
            for each in &topic.partitions {
                if let Ok(topic_id) = check($view, &topic.name, each.partition_index, &each.committed_metadata) {
                    let metadata = each.committed_metadata.as_deref().unwrap_or_default().into();
                    let (offset, leader_epoch) = (each.committed_offset, each.committed_leader_epoch);
                    let committed = Committed { offset, leader_epoch, metadata, topic_id };
                    offsets.insert((topic.name.to_string(), each.partition_index), committed);
                }
            }
        }
        offsets
    }};
}

macro_rules! commit_results {
    ($view:expr, $request:expr, $result:expr, $topic:ident, $partition:ident) => {{
        let topics = $request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|each| $partition {
                partition_index: each.partition_index,
                error_code: code(
                    check($view, &topic.name, each.partition_index, &each.committed_metadata).and($result),
                ),
            });
            $topic { name: topic.name.clone(), partitions: partitions.collect() }
        });
        topics.collect()
    }};
}

pub async fn commit(call: Call, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let view = call.view();
    let offsets = acceptable_offsets!(&view, request);
    let identity = Identity {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        generation: request.generation_id_or_member_epoch,
    };
    let commit =
        |groups: &mut Groups| groups.handle_commit(&request.group_id, identity, None, offsets, coordinators::now());
    let result = call.services.groups.request(&request.group_id, commit).await;
    let topics = commit_results!(&view, request, result, OffsetCommitResponseTopic, OffsetCommitResponsePartition);
    OffsetCommitResponse { topics, throttle_time_ms: 0 }
}

pub async fn commit_in_transaction(call: Call, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let view = call.view();
    let offsets = acceptable_offsets!(&view, request);
    let identity = Identity {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        generation: request.generation_id,
    };
    let producer = Producer { id: request.producer_id, epoch: request.producer_epoch };
    let writer = transactions::Writer {
        transactional_id: &request.transactional_id,
        producer,
        adds_partitions: call.version >= IMPLICIT_ADD_FROM_VERSION,
    };
    let commit = |groups: &mut Groups| {
        groups.handle_commit(&request.group_id, identity, Some(producer), offsets, coordinators::now())
    };
    let result =
        transactions::request_in_transaction(&call.services.transactions, &request.group_id, writer, commit).await;
    let topics =
        commit_results!(&view, request, result, TxnOffsetCommitResponseTopic, TxnOffsetCommitResponsePartition);
    TxnOffsetCommitResponse { topics, throttle_time_ms: 0 }
}

pub async fn fetch(call: Call, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let require_stable = request.require_stable;
    if call.version >= 8 {
        let mut seen = BTreeSet::new();
        let asked = request.groups.into_iter().filter(|group| seen.insert(group.group_id.clone())).collect();
        let groups = each(asked, |group| fetch_group(&call, group, require_stable)).await;
        return OffsetFetchResponse { groups, ..Default::default() };
    }
    let topics = request.topics.map(|topics| {
        let renamed =
            |OffsetFetchRequestTopic { name, partition_indexes }| OffsetFetchRequestTopics { name, partition_indexes };
        topics.into_iter().map(renamed).collect()
    });
    let asked = OffsetFetchRequestGroup { group_id: request.group_id, topics, ..Default::default() };
    let group = fetch_group(&call, asked, require_stable).await;
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|each| OffsetFetchResponsePartition {
            partition_index: each.partition_index,
            committed_offset: each.committed_offset,
            committed_leader_epoch: each.committed_leader_epoch,
            metadata: each.metadata,
            error_code: each.error_code,
        });
        OffsetFetchResponseTopic { name: topic.name, partitions: partitions.collect() }
    });
    OffsetFetchResponse { topics: topics.collect(), error_code: group.error_code, ..Default::default() }
}

async fn fetch_group(call: &Call, asked: OffsetFetchRequestGroup, require_stable: bool) -> OffsetFetchResponseGroup {
    let OffsetFetchRequestGroup { group_id, topics, .. } = asked;
    let wanted = topics.map(|topics| {
        let mut wanted: BTreeMap<Str, BTreeSet<i32>> = BTreeMap::new();
        topics.into_iter().for_each(|topic| wanted.entry(topic.name).or_default().extend(topic.partition_indexes));
        wanted
    });
    let read = |groups: &mut Groups| {
        let mut all: BTreeMap<Str, BTreeSet<i32>> = BTreeMap::new();
        for (topic, index) in groups.committed_partitions(&group_id).take_while(|_| wanted.is_none()) {
            all.entry(topic.into()).or_default().insert(*index);
        }
        Ok(render(wanted.as_ref().unwrap_or(&all), |partition| groups.offset(&group_id, partition, require_stable)))
    };
    let (topics, error_code) = match call.services.groups.request(&group_id, read).await {
        Ok(topics) => (topics, ErrorCode::NONE),
        // The oldest version has no error for the whole group.
        Err(error_code) if call.version < 2 => (render(&wanted.unwrap_or_default(), |_| Err(error_code)), error_code),
        Err(error_code) => (Vec::new(), error_code),
    };
    OffsetFetchResponseGroup { group_id, topics, error_code }
}

fn render<'a>(
    wanted: &BTreeMap<Str, BTreeSet<i32>>,
    look_up: impl Fn(&TopicPartition) -> Result<Option<&'a Committed>, ErrorCode>,
) -> Vec<OffsetFetchResponseTopics> {
    let topics = wanted.iter().map(|(name, indexes)| {
        let mut key = (name.to_string(), 0);
        let partitions = indexes.iter().map(|&partition_index| {
            key.1 = partition_index;
            let found = look_up(&key);
            let committed = found.ok().flatten();
            OffsetFetchResponsePartitions {
                partition_index,
                committed_offset: committed.map_or(-1, |committed| committed.offset),
                committed_leader_epoch: committed.map_or(-1, |committed| committed.leader_epoch),
                metadata: Some(committed.map(|committed| Str::from(&committed.metadata)).unwrap_or_default()),
                error_code: code(found),
            }
        });
        OffsetFetchResponseTopics { name: name.clone(), partitions: partitions.collect() }
    });
    topics.collect()
}

pub async fn delete(call: Call, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let view = call.view();
    let known = |topic: &str, index| topic_id(&view, topic, index).map(|_| (topic.to_owned(), index));
    let mut asked = BTreeSet::new();
    for topic in &request.topics {
        asked.extend(topic.partitions.iter().flat_map(|each| known(&topic.name, each.partition_index)));
    }
    let kept = match call
        .services
        .groups
        .request(&request.group_id, |groups| groups.delete_offsets(&request.group_id, asked))
        .await
    {
        Ok(kept) => kept,
        Err(error_code) => return OffsetDeleteResponse { error_code, ..Default::default() },
    };
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|&OffsetDeleteRequestPartition { partition_index }| {
            let error_code = match known(&topic.name, partition_index) {
                Ok(partition) if kept.contains(&partition) => ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC,
                other => code(other),
            };
            OffsetDeleteResponsePartition { partition_index, error_code }
        });
        OffsetDeleteResponseTopic { name: topic.name.clone(), partitions: partitions.collect() }
    });
    OffsetDeleteResponse { topics: topics.collect(), ..Default::default() }
}
