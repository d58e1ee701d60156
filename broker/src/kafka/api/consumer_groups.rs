//! ConsumerGroupHeartbeat and ConsumerGroupDescribe (KIP-848).

use paceline_coordinator::groups::{Client, Groups, Refusal};
use paceline_protocol::users::Operation;
use paceline_wire::*;

use super::Call;
use super::cluster::GROUP_OPERATIONS;
use super::entries::{distinct, each};
use crate::coordinators;

pub async fn heartbeat(call: Call, request: ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse {
    let (host, rights) = (call.host(), call.client.rights(&call.view().metadata));
    let heartbeat = |groups: &mut Groups| {
        let client = Client { id: &call.client_id, host: &host, version: call.version };
        let may_describe = |topic: &str| rights.as_ref().is_none_or(|rights| rights.topic(Operation::Describe, topic));
        Ok(groups.handle_consumer_heartbeat(&request, client, &may_describe, coordinators::now()))
    };
    let answer = call.services.groups.request(&request.group_id, heartbeat).await;
    answer.unwrap_or_else(|code| Err(code.into())).unwrap_or_else(|Refusal(error_code, message)| {
        ConsumerGroupHeartbeatResponse { error_code, error_message: message.map(Str::from), ..Default::default() }
    })
}

pub async fn describe(call: Call, request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
    let authorized_operations = if request.include_authorized_operations { GROUP_OPERATIONS } else { i32::MIN };
    let describe = async |group_id: Str| {
        let read = |groups: &mut Groups| groups.describe_consumer_group(&group_id);
        let described = match group_id.is_empty() {
            true => Err(ErrorCode::INVALID_GROUP_ID),
            false => call.services.groups.request(&group_id, read).await,
        };
        match described {
            Ok(group) => DescribedConsumerGroup { authorized_operations, ..group },
            Err(error_code) => DescribedConsumerGroup { error_code, group_id, ..Default::default() },
        }
    };
    ConsumerGroupDescribeResponse { groups: each(distinct(request.group_ids), describe).await, throttle_time_ms: 0 }
}
