//! OffsetCommit, TxnOffsetCommit, OffsetFetch and OffsetDelete.

use std::collections::{BTreeMap, BTreeSet};

use paceline_coordinator::groups::{Committed, Groups, Identity};
use paceline_coordinator::{Producer, TopicPartition};
use paceline_wire::*;

use super::Call;
use super::entries::{code, each};
use crate::coordinators::{self, transactions};
use crate::replicas::view::{LocalTopic, View};

/// From this version, the commit itself adds the group to the transaction.
const IMPLICIT_ADD_FROM_VERSION: i16 = 5;

/// Before this version of OffsetCommit, clients know only the classic errors.
const MEMBER_EPOCH_FROM_VERSION: i16 = 9;
const TRANSACTIONAL_IDS_FROM_VERSION: i16 = 6;
const ABORTABLE_ERROR_FROM_VERSION: i16 = 4;
const IDS_FROM_VERSION: i16 = 10;

/// A request names a topic by `id` if `by_id`, and else by `name`.
fn find<'a>(view: &'a View, by_id: bool, (id, name): (u128, &str), index: i32) -> Result<&'a LocalTopic, ErrorCode> {
    let topic = view.topic(by_id, id, name)?;
    topic.topic.partition(index).map(|_| &**topic).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
}

fn check<'a>(
    view: &View,
    found: Result<&'a LocalTopic, ErrorCode>,
    metadata: &Option<Str>,
) -> Result<&'a LocalTopic, ErrorCode> {
    let is_too_large = metadata.as_ref().is_some_and(|metadata| metadata.len() > view.config.offset_metadata_max_bytes);
    found.and_then(|topic| if is_too_large { Err(ErrorCode::OFFSET_METADATA_TOO_LARGE) } else { Ok(topic) })
}

fn in_classic_terms(error: ErrorCode) -> ErrorCode {
    match error {
        ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::STALE_MEMBER_EPOCH => ErrorCode::ILLEGAL_GENERATION,
        other => other,
    }
}

/// The two kinds of commit have the same fields in different types.
macro_rules! acceptable_offsets {
    ($view:expr, $by_id:expr, $request:expr) => {{
        let mut offsets = BTreeMap::new();
        for topic in &$request.topics {
            for each in &topic.partitions {
                let found = find($view, $by_id, (topic.topic_id, &topic.name), each.partition_index);
                if let Ok(found) = check($view, found, &each.committed_metadata) {
                    let metadata = each.committed_metadata.as_deref().unwrap_or_default().into();
                    let (offset, leader_epoch) = (each.committed_offset, each.committed_leader_epoch);
                    let committed = Committed { offset, leader_epoch, metadata, topic_id: found.topic.id };
                    offsets.insert((found.name.to_string(), each.partition_index), committed);
                }
            }
        }
        offsets
    }};
}

macro_rules! commit_results {
    ($view:expr, $by_id:expr, $request:expr, $result:expr, $topic:ident, $partition:ident) => {{
        let topics = $request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|each| {
                let found = find($view, $by_id, (topic.topic_id, &topic.name), each.partition_index);
                let error_code =
                    code(check($view, found.and_then(|topic| $result.map(|()| topic)), &each.committed_metadata));
                $partition { partition_index: each.partition_index, error_code }
            });
            $topic { name: topic.name.clone(), topic_id: topic.topic_id, partitions: partitions.collect() }
        });
        topics.collect()
    }};
}

pub async fn commit(call: Call, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let (view, by_id) = (call.view(), call.version >= IDS_FROM_VERSION);
    let offsets = acceptable_offsets!(&view, by_id, request);
    let identity = Identity {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        generation: request.generation_id_or_member_epoch,
    };
    let exists =
        |topic: &OffsetCommitRequestTopic, index| find(&view, by_id, (topic.topic_id, &topic.name), index).is_ok();
    let names_a_partition =
        request.topics.iter().any(|topic| topic.partitions.iter().any(|it| exists(topic, it.partition_index)));
    let is_classic = call.version < MEMBER_EPOCH_FROM_VERSION;
    let commit = |groups: &mut Groups| {
        if is_classic && groups.is_consumer(&request.group_id, &request.member_id) {
            return Err(ErrorCode::UNSUPPORTED_VERSION);
        }
        groups.handle_commit(&request.group_id, identity, None, offsets, coordinators::now())
    };
    let result = if names_a_partition { call.services.groups.request(&request.group_id, commit).await } else { Ok(()) };
    let result = if is_classic { result.map_err(in_classic_terms) } else { result };
    let topics =
        commit_results!(&view, by_id, request, result, OffsetCommitResponseTopic, OffsetCommitResponsePartition);
    OffsetCommitResponse { topics, throttle_time_ms: 0 }
}

pub async fn commit_in_transaction(call: Call, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let (view, by_id) = (call.view(), call.version >= TRANSACTIONAL_IDS_FROM_VERSION);
    let offsets = acceptable_offsets!(&view, by_id, request);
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
    // The group joins the transaction only if a partition exists.
    let is_empty = offsets.is_empty();
    let commit = |groups: &mut Groups| {
        groups.handle_commit(&request.group_id, identity, Some(producer), offsets, coordinators::now())
    };
    let result = if is_empty {
        Ok(())
    } else {
        transactions::request_in_transaction(&call.services.transactions, &request.group_id, writer, commit).await
    };
    let result = result.map_err(|error| match error {
        ErrorCode::INVALID_TXN_STATE if call.version >= ABORTABLE_ERROR_FROM_VERSION => {
            ErrorCode::TRANSACTION_ABORTABLE
        }
        other => other,
    });
    let result = if by_id { result } else { result.map_err(in_classic_terms) };
    let topics =
        commit_results!(&view, by_id, request, result, TxnOffsetCommitResponseTopic, TxnOffsetCommitResponsePartition);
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
        let renamed = |OffsetFetchRequestTopic { name, partition_indexes }| OffsetFetchRequestTopics {
            name,
            topic_id: 0,
            partition_indexes,
        };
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

/// The partitions to answer for, by topic name and ID. A topic that is asked for by an unknown ID has no name.
type Wanted = BTreeMap<(Str, u128), BTreeSet<i32>>;

async fn fetch_group(call: &Call, asked: OffsetFetchRequestGroup, require_stable: bool) -> OffsetFetchResponseGroup {
    let OffsetFetchRequestGroup { group_id, topics, member_id, member_epoch } = asked;
    let (view, by_id) = (call.view(), call.version >= IDS_FROM_VERSION);
    let wanted = topics.map(|topics| {
        let mut wanted = Wanted::new();
        for topic in topics {
            let name = view.topic(by_id, topic.topic_id, &topic.name).map_or(topic.name, |known| known.name.clone());
            wanted.entry((name, topic.topic_id)).or_default().extend(topic.partition_indexes);
        }
        wanted
    });
    let read = |groups: &mut Groups| {
        groups.check_reader(&group_id, member_id.as_deref(), member_epoch)?;
        let mut all = Wanted::new();
        for (topic, index) in groups.committed_partitions(&group_id).take_while(|_| wanted.is_none()) {
            if let Ok(topic) = view.topic_named(topic) {
                all.entry((topic.name.clone(), topic.topic.id.0)).or_default().insert(*index);
            }
        }
        Ok(render(wanted.as_ref().unwrap_or(&all), |partition| match by_id && partition.0.is_empty() {
            true => Err(ErrorCode::UNKNOWN_TOPIC_ID),
            false => groups.offset(&group_id, partition, require_stable),
        }))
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
    wanted: &Wanted,
    look_up: impl Fn(&TopicPartition) -> Result<Option<&'a Committed>, ErrorCode>,
) -> Vec<OffsetFetchResponseTopics> {
    let topics = wanted.iter().map(|((name, topic_id), indexes)| {
        let mut key = (name.to_string(), 0);
        let partitions = indexes.iter().map(|&partition_index| {
            key.1 = partition_index;
            let found = look_up(&key);
            let committed = found.ok().flatten();
            OffsetFetchResponsePartitions {
                partition_index,
                committed_offset: committed.map_or(-1, |committed| committed.offset),
                committed_leader_epoch: committed.map_or(-1, |committed| committed.leader_epoch.max(-1)),
                metadata: Some(committed.map(|committed| Str::from(&committed.metadata)).unwrap_or_default()),
                error_code: code(found),
            }
        });
        OffsetFetchResponseTopics { name: name.clone(), topic_id: *topic_id, partitions: partitions.collect() }
    });
    topics.collect()
}

pub async fn delete(call: Call, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let view = call.view();
    let known = |topic: &str, index| find(&view, false, (0, topic), index).map(|_| (topic.to_owned(), index));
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
