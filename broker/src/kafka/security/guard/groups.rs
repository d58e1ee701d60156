//! Guards of the APIs that are about consumer groups and their offsets.

use paceline_protocol::users::Operation::*;
use paceline_protocol::users::ResourceType;
use paceline_wire::*;

use super::{GROUP_DENIED, Screened, TOPIC_DENIED, TRANSACTION_DENIED, amend, each, strip, topic_verdict, whole};
use crate::kafka::security::Rights;

const GROUP_KEY: i8 = 0;

/// Of a group's offsets, those of hidden topics are left out if all were asked for, and otherwise refused.
macro_rules! hide_offsets {
    ($topics:expr, $rights:expr, $all:expr, $partition:ident) => {
        $topics.retain(|topic| !$all || $rights.topic(Describe, &topic.name));
        // One that was asked for by an unknown ID has no name, and its own error.
        for topic in $topics.iter_mut().filter(|topic| !topic.name.is_empty() && !$rights.topic(Describe, &topic.name))
        {
            topic.partitions = each(&topic.partitions, |&$partition { partition_index, .. }| {
                with!($partition { partition_index, committed_offset: -1, error_code: TOPIC_DENIED })
            });
        }
    };
}

fn screen_offset_fetch(
    request: &mut OffsetFetchRequest,
    rights: &Rights,
    version: i16,
) -> Screened<OffsetFetchResponse> {
    if version < 8 && !rights.group(Describe, &request.group_id) {
        // Version 1 has errors only for partitions.
        let topics = each(request.topics.iter().flatten().filter(|_| version < 2), |topic| {
            let partitions = each(&topic.partition_indexes, |&partition_index| {
                with!(OffsetFetchResponsePartition { partition_index, committed_offset: -1, error_code: GROUP_DENIED })
            });
            OffsetFetchResponseTopic { name: topic.name.clone(), partitions }
        });
        return Screened::Refused(with!(OffsetFetchResponse { topics, error_code: GROUP_DENIED }));
    }
    let refusal = |group: OffsetFetchRequestGroup| {
        with!(OffsetFetchResponseGroup { group_id: group.group_id, error_code: GROUP_DENIED })
    };
    let denied = strip(&mut request.groups, |group| rights.group(Describe, &group.group_id), refusal);
    let unlisted = request.groups.iter().filter(|group| group.topics.is_none());
    let unlisted: std::collections::BTreeSet<_> = unlisted.map(|group| group.group_id.clone()).collect();
    let (all, rights) = (request.topics.is_none(), rights.clone());
    amend(move |response: &mut OffsetFetchResponse| {
        hide_offsets!(response.topics, rights, all, OffsetFetchResponsePartition);
        for group in &mut response.groups {
            hide_offsets!(group.topics, rights, unlisted.contains(&group.group_id), OffsetFetchResponsePartitions);
        }
        response.groups.extend(denied);
    })
}

guards! {
    OffsetFetchRequest => |request, rights, version| screen_offset_fetch(request, rights, version);

    FindCoordinatorRequest => |request, rights, version| {
        let of_group = request.key_type == GROUP_KEY;
        let allowed = |key: &Str| if of_group { rights.group(Describe, key) } else { rights.transaction(Describe, key) };
        let error_code = if of_group { GROUP_DENIED } else { TRANSACTION_DENIED };
        if version < 4 {
            let refusal = || with!(FindCoordinatorResponse { error_code, node_id: -1, port: -1 });
            return whole(allowed(&request.key), refusal);
        }
        let denied = strip(&mut request.coordinator_keys, allowed, |key| {
            with!(Coordinator { key, error_code, node_id: -1, port: -1 })
        });
        if request.coordinator_keys.is_empty() {
            return Screened::Refused(with!(FindCoordinatorResponse { coordinators: denied }));
        }
        amend(|response: &mut FindCoordinatorResponse| response.coordinators.extend(denied))
    };

    JoinGroupRequest => |request, rights, _| {
        whole(rights.group(Read, &request.group_id), || with!(JoinGroupResponse { error_code: GROUP_DENIED }))
    };

    SyncGroupRequest => |request, rights, _| {
        whole(rights.group(Read, &request.group_id), || with!(SyncGroupResponse { error_code: GROUP_DENIED }))
    };

    HeartbeatRequest => |request, rights, _| {
        whole(rights.group(Read, &request.group_id), || with!(HeartbeatResponse { error_code: GROUP_DENIED }))
    };

    ConsumerGroupHeartbeatRequest => |request, rights, _| {
        let member = rights.group(Read, &request.group_id);
        let sees_topics = request.subscribed_topic_names.iter().flatten().all(|topic| rights.topic(Describe, topic));
        let error_code = if member { TOPIC_DENIED } else { GROUP_DENIED };
        whole(member && sees_topics, || with!(ConsumerGroupHeartbeatResponse { error_code }))
    };

    ConsumerGroupDescribeRequest => |request, rights, _| {
        let denied = strip(&mut request.group_ids, |group| rights.group(Describe, group), |group_id| {
            with!(DescribedConsumerGroup { group_id, error_code: GROUP_DENIED })
        });
        let rights = rights.clone();
        amend(move |response: &mut ConsumerGroupDescribeResponse| {
            for group in &mut response.groups {
                rights.narrow(&mut group.authorized_operations, ResourceType::Group, &group.group_id);
                let assignments = group.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
                let topics = assignments.flat_map(|assignment| &assignment.topic_partitions);
                if !topics.into_iter().all(|topic| rights.topic(Describe, &topic.topic_name)) {
                    let group_id = group.group_id.clone();
                    *group = with!(DescribedConsumerGroup { group_id, error_code: TOPIC_DENIED });
                }
            }
            response.groups.extend(denied);
        })
    };

    LeaveGroupRequest => |request, rights, _| {
        whole(rights.group(Read, &request.group_id), || with!(LeaveGroupResponse { error_code: GROUP_DENIED }))
    };

    DescribeGroupsRequest => |request, rights, _| {
        let denied = strip(&mut request.groups, |group| rights.group(Describe, group), |group_id| {
            with!(DescribedGroup { group_id, error_code: GROUP_DENIED })
        });
        let rights = rights.clone();
        amend(move |response: &mut DescribeGroupsResponse| {
            for group in &mut response.groups {
                rights.narrow(&mut group.authorized_operations, ResourceType::Group, &group.group_id);
            }
            response.groups.extend(denied);
        })
    };

    ListGroupsRequest => |_, rights, _| {
        let rights = rights.clone();
        amend(move |response: &mut ListGroupsResponse| {
            response.groups.retain(|group| rights.cluster(Describe) || rights.group(Describe, &group.group_id));
        })
    };

    DeleteGroupsRequest => |request, rights, _| {
        let denied = strip(&mut request.groups_names, |group| rights.group(Delete, group), |group_id| {
            with!(DeletableGroupResult { group_id, error_code: GROUP_DENIED })
        });
        amend(|response: &mut DeleteGroupsResponse| response.results.extend(denied))
    };

    OffsetCommitRequest => |request, rights, version| {
        let member = rights.group(Read, &request.group_id);
        let verdict = |topic: &OffsetCommitRequestTopic| match member {
            true => topic_verdict(rights, Read, version >= 10, topic.topic_id, &topic.name),
            false => GROUP_DENIED,
        };
        let denied = strip(&mut request.topics, |topic| verdict(topic).is_ok(), |topic| {
            let error_code = verdict(&topic);
            let partitions = each(topic.partitions, |OffsetCommitRequestPartition { partition_index, .. }| {
                OffsetCommitResponsePartition { partition_index, error_code }
            });
            OffsetCommitResponseTopic { name: topic.name, topic_id: topic.topic_id, partitions }
        });
        if request.topics.is_empty() {
            return Screened::Refused(with!(OffsetCommitResponse { topics: denied }));
        }
        amend(|response: &mut OffsetCommitResponse| response.topics.extend(denied))
    };

    OffsetDeleteRequest => |request, rights, _| {
        if !rights.group(Delete, &request.group_id) {
            return Screened::Refused(with!(OffsetDeleteResponse { error_code: GROUP_DENIED }));
        }
        let denied = strip(&mut request.topics, |topic| rights.topic(Read, &topic.name), |topic| {
            let partitions = each(topic.partitions, |OffsetDeleteRequestPartition { partition_index }| {
                OffsetDeleteResponsePartition { partition_index, error_code: TOPIC_DENIED }
            });
            OffsetDeleteResponseTopic { name: topic.name, partitions }
        });
        amend(|response: &mut OffsetDeleteResponse| response.topics.extend(denied))
    };
}
