//! FindCoordinator, the classic protocol of groups, and listing and deleting groups.

use paceline_coordinator::groups::{Client, Groups, Identity, Reply};
use paceline_protocol::metadata::{GROUPS_TOPIC, TRANSACTIONS_TOPIC};
use paceline_wire::*;

use super::Call;
use super::cluster::GROUP_OPERATIONS;
use super::entries::{code, distinct, each};
use crate::coordinators::{self, locate};

const MISSING_GROUP_IS_AN_ERROR_FROM_VERSION: i16 = 6;

pub async fn find_coordinator(call: Call, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let topic = match request.key_type {
        0 => Ok(GROUPS_TOPIC),
        1 => Ok(TRANSACTIONS_TOPIC),
        _ => Err(ErrorCode::INVALID_REQUEST),
    };
    let failure = match topic {
        Ok(GROUPS_TOPIC) => call.services.groups.create_topic().await.err().map(Str::from),
        Ok(_) => call.services.transactions.coordinators.create_topic().await.err().map(Str::from),
        Err(_) => None,
    };
    let view = call.view();
    let find = |key: Str| {
        let found = topic.and_then(|topic| {
            let (id, broker) = locate(&view, topic, &key)?;
            Ok((id, broker.addresses.clients.get(&*call.client.listener).ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?))
        });
        match found {
            Ok((id, address)) => Coordinator {
                key,
                node_id: id.0,
                host: (&address.host).into(),
                port: address.port.into(),
                ..Default::default()
            },
            Err(error_code) => Coordinator {
                key,
                node_id: -1,
                port: -1,
                error_code,
                error_message: failure.clone(),
                ..Default::default()
            },
        }
    };
    let Coordinator { node_id, host, port, error_code, error_message, .. } = find(request.key);
    let coordinators = request.coordinator_keys.into_iter().map(find).collect();
    FindCoordinatorResponse { throttle_time_ms: 0, error_code, error_message, node_id, host, port, coordinators }
}

pub async fn join(call: Call, request: JoinGroupRequest) -> JoinGroupResponse {
    let (group, member_id) = (request.group_id.to_string(), request.member_id.to_string());
    let host = call.host();
    let client = Client { id: &call.client_id, host: &host, version: call.version };
    let join = move |groups: &mut Groups, ticket| groups.handle_join(ticket, &request, client, coordinators::now());
    let error_code = match call.services.groups.wait_for_reply(&group, join).await {
        Ok(Reply::Join(response)) => return response,
        Ok(Reply::Sync(_)) => ErrorCode::UNKNOWN_SERVER_ERROR,
        Err(error_code) => error_code,
    };
    JoinGroupResponse { error_code, member_id: member_id.into(), ..Default::default() }
}

pub async fn sync(call: Call, request: SyncGroupRequest) -> SyncGroupResponse {
    let group = request.group_id.to_string();
    let sync = move |groups: &mut Groups, ticket| groups.handle_sync(ticket, &request, coordinators::now());
    let error_code = match call.services.groups.wait_for_reply(&group, sync).await {
        Ok(Reply::Sync(response)) => return response,
        Ok(Reply::Join(_)) => ErrorCode::UNKNOWN_SERVER_ERROR,
        // Clients do not expect to hear of loading here, and they rejoin on this.
        Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) => ErrorCode::REBALANCE_IN_PROGRESS,
        Err(error_code) => error_code,
    };
    SyncGroupResponse { error_code, ..Default::default() }
}

pub async fn heartbeat(call: Call, request: HeartbeatRequest) -> HeartbeatResponse {
    let identity = Identity {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        generation: request.generation_id,
    };
    let result = call.services.groups.shard_for(&request.group_id).and_then(|shard| {
        shard.act(|hosted| hosted.machine.handle_heartbeat(&request.group_id, identity, coordinators::now()))?
    });
    // No session can end while its coordinator loads.
    let result =
        result.or_else(|code| if code == ErrorCode::COORDINATOR_LOAD_IN_PROGRESS { Ok(()) } else { Err(code) });
    HeartbeatResponse { error_code: code(result), throttle_time_ms: 0 }
}

pub async fn leave(call: Call, mut request: LeaveGroupRequest) -> LeaveGroupResponse {
    let names_one = call.version < 3;
    if names_one {
        request.members = vec![MemberIdentity { member_id: request.member_id, ..Default::default() }];
    }
    let identities: Vec<_> = (request.members.iter())
        .map(|each| Identity {
            member_id: &each.member_id,
            instance_id: each.group_instance_id.as_deref(),
            generation: -1,
        })
        .collect();
    let leave = |groups: &mut Groups| Ok(groups.handle_leave(&request.group_id, &identities, coordinators::now()));
    match call.services.groups.request(&request.group_id, leave).await {
        Ok(results) if !names_one => {
            let members = request.members.into_iter().zip(results).map(|(member, result)| MemberResponse {
                member_id: member.member_id,
                group_instance_id: member.group_instance_id,
                error_code: code(result),
            });
            LeaveGroupResponse { members: members.collect(), ..Default::default() }
        }
        results => {
            let error_code = code(results.and_then(|results| results.into_iter().collect::<Result<(), _>>()));
            LeaveGroupResponse { error_code, ..Default::default() }
        }
    }
}

pub async fn describe(call: Call, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let authorized_operations = if request.include_authorized_operations { GROUP_OPERATIONS } else { i32::MIN };
    let describe = async |group_id: Str| match call
        .services
        .groups
        .request(&group_id, |groups| Ok(groups.describe(&group_id)))
        .await
    {
        Ok(group) if group.group_state == "Dead" && call.version >= MISSING_GROUP_IS_AN_ERROR_FROM_VERSION => {
            let error_message = Some(format!("there is no classic group {group_id:?}").into());
            DescribedGroup { error_code: ErrorCode::GROUP_ID_NOT_FOUND, error_message, ..group }
        }
        Ok(group) => DescribedGroup { authorized_operations, ..group },
        Err(error_code) => DescribedGroup { error_code, group_id, ..Default::default() },
    };
    DescribeGroupsResponse { groups: each(distinct(request.groups), describe).await, throttle_time_ms: 0 }
}

pub async fn list(call: Call, request: ListGroupsRequest) -> ListGroupsResponse {
    let passes = |filter: &[Str], value: &str| {
        filter.is_empty() || filter.iter().any(|each| each.trim().eq_ignore_ascii_case(value))
    };
    let listed = call.services.groups.gather(|hosted| hosted.machine.list().collect()).await;
    match listed {
        Ok(mut groups) => {
            groups.retain(|group| {
                passes(&request.states_filter, &group.group_state) && passes(&request.types_filter, &group.group_type)
            });
            ListGroupsResponse { groups, ..Default::default() }
        }
        Err(error_code) => ListGroupsResponse { error_code, ..Default::default() },
    }
}

pub async fn delete(call: Call, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let delete = async |group_id: Str| {
        let error_code =
            code(call.services.groups.request(&group_id, |groups| groups.delete(&group_id, coordinators::now())).await);
        DeletableGroupResult { group_id, error_code, error_message: None }
    };
    DeleteGroupsResponse { results: each(distinct(request.groups_names), delete).await, throttle_time_ms: 0 }
}
