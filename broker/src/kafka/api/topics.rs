//! CreateTopics and DeleteTopics.

use std::collections::BTreeMap;

use futures::StreamExt;
use futures::stream::iter;
use paceline_protocol::BrokerId;
use paceline_protocol::admin::{Command, NewTopic, Outcome, Reason, Refusal};
use paceline_protocol::config::describe_topic;
use paceline_protocol::metadata::{Topic, TopicSettings};
use paceline_wire::{
    CreatableTopic, CreatableTopicConfigs, CreatableTopicResult, CreateTopicsRequest, CreateTopicsResponse,
    DeletableTopicResult, DeleteTopicState, DeleteTopicsRequest, DeleteTopicsResponse, ErrorCode, Str,
};

use super::{Call, entries, refusal};

/// Commands that are sent together share a commit.
const COMMANDS_AT_ONCE: usize = 256;

pub async fn create(call: Call, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let default = call.view().config.num_partitions;
    let partitions = |topic: &CreatableTopic| match topic.num_partitions {
        -1 if topic.assignments.is_empty() => i64::from(default),
        count => i64::from(count).max(topic.assignments.len() as i64),
    };
    let within_limit = entries::check_new_partitions(request.topics.iter().map(partitions));
    let mut distinct: Vec<(CreatableTopic, bool)> = Vec::new();
    let mut positions: BTreeMap<Str, usize> = BTreeMap::new();
    for topic in request.topics {
        let position = *positions.entry(topic.name.clone()).or_insert(distinct.len());
        match distinct.get_mut(position) {
            Some((_, repeated)) => *repeated = true,
            None => distinct.push((topic, false)),
        }
    }
    let create = async |(topic, repeated): (CreatableTopic, bool)| {
        let name = topic.name.clone();
        let created = if let Err(refusal) = &within_limit {
            Err(refusal.clone())
        } else if repeated {
            Err(Reason::InvalidRequest.because(format!("the request names topic {name:?} more than once")))
        } else {
            create_one(&call, topic, request.validate_only).await
        };
        created.unwrap_or_else(|refused| {
            let (error_code, error_message) = refusal::explain(refused);
            CreatableTopicResult { name, error_code, error_message, ..Default::default() }
        })
    };
    let creations: Vec<_> = distinct.into_iter().map(create).collect();
    CreateTopicsResponse { topics: iter(creations).buffered(COMMANDS_AT_ONCE).collect().await, throttle_time_ms: 0 }
}

async fn create_one(call: &Call, asked: CreatableTopic, validate_only: bool) -> Result<CreatableTopicResult, Refusal> {
    let name = asked.name.clone();
    let topic = new_topic(asked)?;
    let settings = TopicSettings { config: topic.config.clone(), ..Default::default() };
    let outcome = call.command(Command::CreateTopic { topic, validate_only }).await?;
    let Outcome::Created { id, partitions, replication_factor } = outcome else {
        return Err(Reason::Unavailable.because("the controller gave an answer of the wrong kind"));
    };
    let described = describe_topic(&call.view().metadata, &Topic { settings, ..Default::default() });
    let configs = described.into_iter().map(|entry| CreatableTopicConfigs {
        name: entry.name.into(),
        value: Some(entry.value.into()),
        read_only: entry.read_only,
        config_source: entry.source as i8,
        is_sensitive: false,
    });
    Ok(CreatableTopicResult {
        name,
        topic_id: id.0,
        num_partitions: partitions,
        replication_factor,
        configs: Some(configs.collect()),
        ..Default::default()
    })
}

fn new_topic(mut asked: CreatableTopic) -> Result<NewTopic, Refusal> {
    let partitions = Some(asked.num_partitions).filter(|count| *count != -1);
    let replication_factor = Some(asked.replication_factor).filter(|factor| *factor != -1);
    if !asked.assignments.is_empty() && (partitions.is_some() || replication_factor.is_some()) {
        let message = "with explicit assignments, the partition count and the replication factor must both be -1";
        return Err(Reason::InvalidRequest.because(message));
    }
    asked.assignments.sort_by_key(|assignment| assignment.partition_index);
    if (0..).zip(&asked.assignments).any(|(index, assignment)| assignment.partition_index != index) {
        return Err(Reason::InvalidAssignment.because("the assigned partitions must be numbered from 0, each once"));
    }
    let config = asked.configs.iter().map(|entry| match &entry.value {
        Some(value) => Ok((entry.name.to_string(), value.to_string())),
        None => Err(Reason::InvalidConfig.because(format!("the config key {:?} has no value", entry.name))),
    });
    let assignments = asked.assignments.iter().map(|each| each.broker_ids.iter().copied().map(BrokerId).collect());
    Ok(NewTopic {
        name: asked.name.to_string(),
        partitions,
        replication_factor,
        assignments: assignments.collect(),
        config: config.collect::<Result<_, _>>()?,
    })
}

pub async fn delete(call: Call, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let by_name = request.topic_names.into_iter().map(|name| DeleteTopicState { name: Some(name), topic_id: 0 });
    let asked = Vec::from_iter(request.topics.into_iter().chain(by_name).map(|topic| (topic.name, topic.topic_id)));
    let repeated = entries::repeated(asked.iter().cloned());
    let delete = |topic| delete_one(&call, repeated.contains(&topic), topic);
    DeleteTopicsResponse { responses: entries::each(entries::distinct(asked), delete).await, throttle_time_ms: 0 }
}

async fn delete_one(call: &Call, is_repeated: bool, (name, topic_id): (Option<Str>, u128)) -> DeletableTopicResult {
    let is_ambiguous = is_repeated || name.is_some() == (topic_id != 0);
    let mut result = DeletableTopicResult { name: name.clone(), topic_id, ..Default::default() };
    let view = call.view();
    (result.error_code, result.error_message) = match view.topic(topic_id != 0, topic_id, &name.unwrap_or_default()) {
        _ if !view.config.delete_topic_enable => {
            (ErrorCode::TOPIC_DELETION_DISABLED, Some("delete.topic.enable is false".into()))
        }
        _ if is_ambiguous => (ErrorCode::INVALID_REQUEST, Some("name a topic once, by its name or by its ID".into())),
        Err(unknown) => (unknown, Some("there is no such topic".into())),
        Ok(local) => {
            (result.name, result.topic_id) = (Some(local.name.clone()), local.topic.id.0);
            let answer = call.command(Command::DeleteTopic(local.topic.id)).await;
            answer.map_or_else(refusal::explain, |_| (ErrorCode::NONE, None))
        }
    };
    result
}
