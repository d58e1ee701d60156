//! CreatePartitions, ElectLeaders, AlterPartitionReassignments and ListPartitionReassignments.

use std::collections::{BTreeMap, BTreeSet};

use paceline_protocol::admin::{Command, Election, Outcome, Reason, Refusal};
use paceline_protocol::metadata::{Brokers, Metadata};
use paceline_protocol::{BrokerId, PartitionId};
use paceline_wire::*;

use super::{Call, entries, refusal};

/// The result for each partition, by topic name and index.
pub type Results = BTreeMap<Str, BTreeMap<i32, (ErrorCode, Option<Str>)>>;

fn brokers(ids: &[i32]) -> Brokers {
    ids.iter().copied().map(BrokerId).collect()
}

/// Sends the controller one command for those of the `asked` partitions that exist.
pub async fn command_for_each<T>(
    call: &Call,
    asked: Vec<(Str, i32, T)>,
    command: impl FnOnce(Vec<(PartitionId, T)>) -> Command,
) -> Result<Results, Refusal> {
    let metadata = call.view().metadata.clone();
    let (mut results, mut known) = (Results::new(), BTreeMap::new());
    for (name, index, detail) in asked {
        if let Some(topic) = metadata.topic_named(&name).filter(|topic| topic.partition(index).is_some()) {
            known.insert(PartitionId { topic: topic.id, index }, detail);
        } else {
            let message = Str::from_static("there is no such partition");
            results.entry(name).or_default().insert(index, (ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, Some(message)));
        }
    }
    if let Outcome::Partitions(answers) = call.command(command(known.into_iter().collect())).await? {
        for (id, answer) in answers {
            let Some(topic) = metadata.topic(id.topic) else { continue };
            results.entry(Str::from(&*topic.name)).or_default().insert(id.index, entries::outcome(answer));
        }
    }
    Ok(results)
}

pub async fn create(call: Call, mut request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let repeated = entries::repeated(request.topics.iter().map(|topic| topic.name.clone()));
    let mut seen = BTreeSet::new();
    request.topics.retain(|topic| seen.insert(topic.name.clone()));
    let (validate_only, metadata) = (request.validate_only, call.view().metadata.clone());
    let present = |name: &str| metadata.topic_named(name).map_or(0, |topic| topic.partitions.len() as i64);
    let added = request.topics.iter().map(|topic| i64::from(topic.count) - present(&topic.name));
    let within_limit = entries::check_new_partitions(added);
    let grow = async |CreatePartitionsTopic { name, count, assignments }| {
        let assignments = assignments.iter().flatten().map(|each| brokers(&each.broker_ids)).collect();
        let command = Command::CreatePartitions { topic: name.to_string(), count, assignments, validate_only };
        let (error_code, error_message) = entries::outcome(if let Err(refusal) = &within_limit {
            Err(refusal.clone())
        } else if repeated.contains(&name) {
            Err(Reason::InvalidRequest.because(format!("the request names topic {name:?} more than once")))
        } else {
            call.command(command).await
        });
        CreatePartitionsTopicResult { name, error_code, error_message }
    };
    CreatePartitionsResponse { results: entries::each(request.topics, grow).await, throttle_time_ms: 0 }
}

pub async fn elect(call: Call, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let kind = match request.election_type {
        0 => Election::Preferred,
        1 => Election::Unclean,
        _ => return ElectLeadersResponse { error_code: ErrorCode::INVALID_REQUEST, ..Default::default() },
    };
    let topics = request.topic_partitions.iter().flatten();
    let asked = topics.flat_map(|each| each.partitions.iter().map(|index| (each.topic.clone(), *index, ()))).collect();
    let command = |known: Vec<(PartitionId, ())>| {
        let partitions = request.topic_partitions.as_ref().map(|_| known.into_iter().map(|(id, ())| id).collect());
        Command::Elect { kind, partitions }
    };
    let results = match command_for_each(&call, asked, command).await {
        Ok(results) => results,
        Err(refused) => return ElectLeadersResponse { error_code: refusal::explain(refused).0, ..Default::default() },
    };
    let topics = results.into_iter().map(|(topic, partitions)| {
        let partitions = partitions.into_iter().map(|(partition_id, (error_code, error_message))| {
            ElectLeadersPartitionResult { partition_id, error_code, error_message }
        });
        ReplicaElectionResult { topic, partition_result: partitions.collect() }
    });
    ElectLeadersResponse { replica_election_results: topics.collect(), ..Default::default() }
}

pub async fn reassign(call: Call, request: AlterPartitionReassignmentsRequest) -> AlterPartitionReassignmentsResponse {
    let allow_replication_factor_change = request.allow_replication_factor_change;
    let mut asked = Vec::new();
    for topic in &request.topics {
        let partitions = topic.partitions.iter();
        asked.extend(
            partitions.map(|each| (topic.name.clone(), each.partition_index, each.replicas.as_deref().map(brokers))),
        );
    }
    let mut response = AlterPartitionReassignmentsResponse { allow_replication_factor_change, ..Default::default() };
    match command_for_each(&call, asked, |moves| Command::MovePartitions { moves, allow_replication_factor_change })
        .await
    {
        Ok(results) => response.responses.extend(results.into_iter().map(|(name, partitions)| {
            let partitions = partitions.into_iter().map(|(partition_index, (error_code, error_message))| {
                ReassignablePartitionResponse { partition_index, error_code, error_message }
            });
            ReassignableTopicResponse { name, partitions: partitions.collect() }
        })),
        Err(refused) => (response.error_code, response.error_message) = refusal::explain(refused),
    }
    response
}

pub async fn list_moves(call: Call, request: ListPartitionReassignmentsRequest) -> ListPartitionReassignmentsResponse {
    let view = call.view();
    let wanted = request
        .topics
        .map(|topics| select(&view.metadata, topics.iter().map(|each| (&each.name, &each.partition_indexes))));
    let topics = view.metadata.topics().filter_map(|topic| {
        let chosen = topic.indexed().filter(|(id, _)| wanted.as_ref().is_none_or(|wanted| wanted.contains(id)));
        let moving = chosen.filter_map(|(id, partition)| {
            let movement = partition.movement.as_ref()?;
            Some(OngoingPartitionReassignment {
                partition_index: id.index,
                replicas: partition.brokers().map(|broker| broker.0).collect(),
                adding_replicas: movement.adding().map(|broker| broker.0).collect(),
                removing_replicas: movement.removing().map(|broker| broker.0).collect(),
            })
        });
        let partitions: Vec<_> = moving.collect();
        (!partitions.is_empty()).then(|| OngoingTopicReassignment { name: Str::from(&*topic.name), partitions })
    });
    ListPartitionReassignmentsResponse { topics: topics.collect(), ..Default::default() }
}

/// The IDs of the named partitions, without those of unknown topics.
pub fn select<'a>(metadata: &Metadata, topics: impl Iterator<Item = (&'a Str, &'a Vec<i32>)>) -> BTreeSet<PartitionId> {
    let known = topics.filter_map(|(name, indexes)| Some((metadata.topic_named(name)?.id, indexes)));
    known.flat_map(|(topic, indexes)| indexes.iter().map(move |&index| PartitionId { topic, index })).collect()
}
