//! Guards of the APIs that are about topics.

use paceline_protocol::config::BrokerConfig;
use paceline_protocol::users::Operation::*;
use paceline_protocol::users::{CLUSTER_RESOURCE, ResourceType};
use paceline_wire::*;

use super::{Screened, TOPIC_DENIED, amend, by_id, each, strip};
use crate::kafka::security::Rights;

fn may_create(rights: &Rights, name: &str) -> bool {
    rights.has_on_cluster(Create) || rights.topic(Create, name)
}

fn screen_metadata(request: &mut MetadataRequest, rights: &Rights, version: i16) -> Screened<MetadataResponse> {
    let all = request.topics.as_ref().is_none_or(|topics| version == 0 && topics.is_empty());
    let creates = request.allow_auto_topic_creation && BrokerConfig::for_cluster(&rights.metadata).auto_create_topics;
    let verdict = |topic: &MetadataRequestTopic| match topic.name.as_deref().filter(|_| topic.topic_id == 0) {
        Some(name) => {
            let would_create = creates && rights.metadata.topic_named(name).is_none();
            by_id(Some(rights.topic(Describe, name) && (!would_create || may_create(rights, name))))
        }
        None => by_id(rights.topic_id(Describe, topic.topic_id)),
    };
    let refusal = |topic: MetadataRequestTopic| {
        with!(MetadataResponseTopic { error_code: verdict(&topic), topic_id: topic.topic_id, name: topic.name })
    };
    let denied = request.topics.as_mut().map(|topics| strip(topics, |topic| verdict(topic).is_ok(), refusal));
    // In version 0, a list that has been emptied asks for every topic.
    let none_left = !all && request.topics.as_ref().is_some_and(Vec::is_empty);
    let rights = rights.clone();
    amend(move |response: &mut MetadataResponse| {
        response
            .topics
            .retain(|topic| !none_left && topic.name.as_ref().is_none_or(|name| rights.topic(Describe, name)));
        for topic in &mut response.topics {
            let name = topic.name.as_deref().unwrap_or_default();
            rights.narrow(&mut topic.topic_authorized_operations, ResourceType::Topic, name);
        }
        rights.narrow(&mut response.cluster_authorized_operations, ResourceType::Cluster, CLUSTER_RESOURCE);
        response.topics.extend(denied.into_iter().flatten());
    })
}

guards! {
    MetadataRequest => |request, rights, version| screen_metadata(request, rights, version);

    DescribeTopicPartitionsRequest => |request, rights, _| {
        if request.topics.is_empty() {
            // Naming the topics keeps hidden ones out of the cursor as well.
            let visible = rights.metadata.topics().filter(|topic| rights.topic(Describe, &topic.name));
            request.topics = each(visible, |topic| DescribeTopicPartitionsTopic { name: (*topic.name).into() });
        }
        let denied = strip(&mut request.topics, |topic| rights.topic(Describe, &topic.name), |topic| {
            with!(DescribeTopicPartitionsResponseTopic { error_code: TOPIC_DENIED, name: Some(topic.name) })
        });
        if request.topics.is_empty() {
            return Screened::Refused(with!(DescribeTopicPartitionsResponse { topics: denied }));
        }
        let rights = rights.clone();
        amend(move |response: &mut DescribeTopicPartitionsResponse| {
            for topic in &mut response.topics {
                let name = topic.name.as_deref().unwrap_or_default();
                rights.narrow(&mut topic.topic_authorized_operations, ResourceType::Topic, name);
            }
            response.topics.extend(denied);
        })
    };

    ListOffsetsRequest => |request, rights, _| {
        let denied = strip(&mut request.topics, |topic| rights.topic(Describe, &topic.name), |topic| {
            let partitions = each(topic.partitions, |ListOffsetsPartition { partition_index, .. }| {
                with!(ListOffsetsPartitionResponse { partition_index, error_code: TOPIC_DENIED })
            });
            ListOffsetsTopicResponse { name: topic.name, partitions }
        });
        amend(|response: &mut ListOffsetsResponse| response.topics.extend(denied))
    };

    OffsetForLeaderEpochRequest => |request, rights, _| {
        let denied = strip(&mut request.topics, |topic| rights.topic(Describe, &topic.topic), |topic| {
            let partitions = each(topic.partitions, |OffsetForLeaderPartition { partition, .. }| {
                with!(EpochEndOffset { partition, error_code: TOPIC_DENIED })
            });
            OffsetForLeaderTopicResult { topic: topic.topic, partitions }
        });
        amend(|response: &mut OffsetForLeaderEpochResponse| response.topics.extend(denied))
    };

    DescribeProducersRequest => |request, rights, _| {
        let denied = strip(&mut request.topics, |topic| rights.topic(Read, &topic.name), |topic| {
            let partitions = each(topic.partition_indexes, |partition_index| {
                with!(DescribeProducersPartitionResponse { partition_index, error_code: TOPIC_DENIED })
            });
            DescribeProducersTopicResponse { name: topic.name, partitions }
        });
        amend(|response: &mut DescribeProducersResponse| response.topics.extend(denied))
    };

    CreateTopicsRequest => |request, rights, _| {
        let denied = strip(&mut request.topics, |topic| may_create(rights, &topic.name), |topic| {
            let error_message = rights.topic_rule(Create, &topic.name);
            with!(CreatableTopicResult { name: topic.name, error_code: TOPIC_DENIED, error_message })
        });
        let rights = rights.clone();
        amend(move |response: &mut CreateTopicsResponse| {
            for topic in response.topics.iter_mut().filter(|topic| !rights.topic(DescribeConfigs, &topic.name)) {
                (topic.configs, topic.topic_config_error_code) = (Some(Vec::new()), TOPIC_DENIED);
            }
            response.topics.extend(denied);
        })
    };

    DeleteTopicsRequest => |request, rights, _| {
        // An entry with both a name and an ID must pass for each, whichever the handler goes by.
        let verdict = |topic: &DeleteTopicState| match &topic.name {
            Some(name) if !rights.topic(Delete, name) => TOPIC_DENIED,
            Some(_) if topic.topic_id == 0 => ErrorCode::NONE,
            _ => by_id(rights.topic_id(Delete, topic.topic_id)),
        };
        let mut denied = strip(&mut request.topics, |topic| verdict(topic).is_ok(), |topic| {
            let error_code = verdict(&topic);
            let error_message = topic.name.as_ref().and_then(|name| rights.topic_rule(Delete, name));
            with!(DeletableTopicResult { error_code, error_message, topic_id: topic.topic_id, name: topic.name })
        });
        denied.extend(strip(&mut request.topic_names, |name| rights.topic(Delete, name), |name| {
            let error_message = rights.topic_rule(Delete, &name);
            with!(DeletableTopicResult { name: Some(name), error_code: TOPIC_DENIED, error_message })
        }));
        amend(|response: &mut DeleteTopicsResponse| response.responses.extend(denied))
    };

    CreatePartitionsRequest => |request, rights, _| {
        let denied = strip(&mut request.topics, |topic| rights.topic(Alter, &topic.name), |topic| {
            let error_message = rights.topic_rule(Alter, &topic.name);
            with!(CreatePartitionsTopicResult { name: topic.name, error_code: TOPIC_DENIED, error_message })
        });
        amend(|response: &mut CreatePartitionsResponse| response.results.extend(denied))
    };

    DeleteRecordsRequest => |request, rights, _| {
        let denied = strip(&mut request.topics, |topic| rights.topic(Delete, &topic.name), |topic| {
            let partitions = each(topic.partitions, |DeleteRecordsPartition { partition_index, .. }| {
                DeleteRecordsPartitionResult { partition_index, low_watermark: -1, error_code: TOPIC_DENIED }
            });
            DeleteRecordsTopicResult { name: topic.name, partitions }
        });
        amend(|response: &mut DeleteRecordsResponse| response.topics.extend(denied))
    };
}
