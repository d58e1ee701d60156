//! Guards of the APIs that are about configs, replicas and the cluster.

use paceline_protocol::users::Operation::{self, *};
use paceline_protocol::users::{CLUSTER_RESOURCE, ResourceType};
use paceline_wire::*;

use super::{CLUSTER_DENIED, GROUP_DENIED, TOPIC_DENIED, amend, each, strip, whole};
use crate::kafka::security::Rights;

const TOPIC_CONFIGS: i8 = 2;
const GROUP_CONFIGS: i8 = 32;

fn may_configure(rights: &Rights, operation: Operation, resource_type: i8, name: &str) -> bool {
    match resource_type {
        TOPIC_CONFIGS => rights.topic(operation, name),
        GROUP_CONFIGS => rights.group(operation, name),
        _ => rights.cluster(operation),
    }
}

fn config_denied(resource_type: i8) -> ErrorCode {
    match resource_type {
        TOPIC_CONFIGS => TOPIC_DENIED,
        GROUP_CONFIGS => GROUP_DENIED,
        _ => CLUSTER_DENIED,
    }
}

fn config_rule(rights: &Rights, operation: Operation, resource_type: i8, name: &str) -> Option<Str> {
    let resource = match resource_type {
        TOPIC_CONFIGS => ResourceType::Topic,
        GROUP_CONFIGS => ResourceType::Group,
        _ => ResourceType::Cluster,
    };
    rights.tenant_rule(operation, resource, name)
}

fn not_altered(rights: &Rights, resource_type: i8, resource_name: Str) -> AlterConfigsResourceResponse {
    let error_message = config_rule(rights, AlterConfigs, resource_type, &resource_name);
    with!(AlterConfigsResourceResponse {
        error_code: config_denied(resource_type),
        error_message,
        resource_type,
        resource_name
    })
}

guards! {
    ApiVersionsRequest => |_, _, _| amend(|_| {});
    SaslHandshakeRequest => |_, _, _| amend(|_| {});
    SaslAuthenticateRequest => |_, _, _| amend(|_| {});

    DescribeClusterRequest => |_, rights, _| {
        let rights = rights.clone();
        amend(move |response: &mut DescribeClusterResponse| {
            rights.narrow(&mut response.cluster_authorized_operations, ResourceType::Cluster, CLUSTER_RESOURCE);
        })
    };

    DescribeQuorumRequest => |_, rights, _| {
        whole(rights.cluster(Describe), || with!(DescribeQuorumResponse { error_code: CLUSTER_DENIED }))
    };

    ListConfigResourcesRequest => |_, rights, _| {
        whole(rights.cluster(DescribeConfigs), || with!(ListConfigResourcesResponse { error_code: CLUSTER_DENIED }))
    };

    DescribeConfigsRequest => |request, rights, _| {
        let allowed = |one: &DescribeConfigsResource| {
            may_configure(rights, DescribeConfigs, one.resource_type, &one.resource_name)
        };
        let denied = strip(&mut request.resources, allowed, |DescribeConfigsResource { resource_type, resource_name, .. }| {
            let error_code = config_denied(resource_type);
            let error_message = config_rule(rights, DescribeConfigs, resource_type, &resource_name);
            with!(DescribeConfigsResult { error_code, error_message, resource_type, resource_name })
        });
        amend(|response: &mut DescribeConfigsResponse| response.results.extend(denied))
    };

    AlterConfigsRequest => |request, rights, _| {
        let allowed =
            |one: &AlterConfigsResource| may_configure(rights, AlterConfigs, one.resource_type, &one.resource_name);
        let denied =
            strip(&mut request.resources, allowed, |one| not_altered(rights, one.resource_type, one.resource_name));
        amend(|response: &mut AlterConfigsResponse| response.responses.extend(denied))
    };

    IncrementalAlterConfigsRequest => |request, rights, _| {
        let allowed = |one: &IncrementalAlterConfigsResource| {
            may_configure(rights, AlterConfigs, one.resource_type, &one.resource_name)
        };
        let denied =
            strip(&mut request.resources, allowed, |one| not_altered(rights, one.resource_type, one.resource_name));
        amend(|response: &mut IncrementalAlterConfigsResponse| response.responses.extend(denied))
    };

    ElectLeadersRequest => |request, rights, _| whole(rights.cluster(Alter), || {
        let replica_election_results = each(request.topic_partitions.iter().flatten(), |topic| {
            let partition_result = each(&topic.partitions, |&partition_id| {
                with!(ElectLeadersPartitionResult { partition_id, error_code: CLUSTER_DENIED })
            });
            ReplicaElectionResult { topic: topic.topic.clone(), partition_result }
        });
        with!(ElectLeadersResponse { error_code: CLUSTER_DENIED, replica_election_results })
    });

    AlterPartitionReassignmentsRequest => |_, rights, _| {
        whole(rights.cluster(Alter), || with!(AlterPartitionReassignmentsResponse { error_code: CLUSTER_DENIED }))
    };

    ListPartitionReassignmentsRequest => |_, rights, _| {
        whole(rights.cluster(Describe), || with!(ListPartitionReassignmentsResponse { error_code: CLUSTER_DENIED }))
    };

    DescribeLogDirsRequest => |_, rights, _| {
        whole(rights.cluster(Describe), || with!(DescribeLogDirsResponse { error_code: CLUSTER_DENIED }))
    };

    AlterReplicaLogDirsRequest => |request, rights, _| whole(rights.cluster(Alter), || {
        let results = each(request.dirs.iter().flat_map(|dir| &dir.topics), |topic| {
            let partitions = each(&topic.partitions, |&partition_index| {
                AlterReplicaLogDirPartitionResult { partition_index, error_code: CLUSTER_DENIED }
            });
            AlterReplicaLogDirTopicResult { topic_name: topic.name.clone(), partitions }
        });
        with!(AlterReplicaLogDirsResponse { results })
    });
}
