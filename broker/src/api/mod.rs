//! The Kafka APIs, one file to an API or a small family.

mod cluster;
mod configs;
mod delete_records;
mod entries;
pub mod fetch;
mod groups;
mod init_producer_id;
mod leader_hints;
mod list_offsets;
mod metadata;
mod offsets;
mod partitions;
pub mod produce;
mod refusal;
mod replicas;
mod reply;
mod topics;
mod transactions;
mod versions;

use std::sync::Arc;

use bytes::Bytes;
use paceline_wire::{ApiKey, DecodeError, RequestHeader, decode_request};

use crate::broker::Broker;
use crate::security::{self, Guarded, Screened};
use crate::server::Client;
pub use reply::{PendingReply, Reply};
pub use versions::served_versions;

/// One request's circumstances.
pub struct Call {
    pub broker: Arc<Broker>,
    pub client: Arc<Client>,
    pub version: i16,
    pub client_id: String,
    correlation_id: i32,
}

impl Call {
    pub fn new(broker: Arc<Broker>, client: Arc<Client>, header: &RequestHeader) -> Self {
        let client_id = header.client_id.as_deref().unwrap_or_default().to_owned();
        Call { broker, client, version: header.api_version, client_id, correlation_id: header.correlation_id }
    }
}

fn start<R, F>(call: Call, body: &Bytes, handle: fn(Call, R) -> F) -> Result<PendingReply, DecodeError>
where
    R: Guarded<Response: 'static>,
    F: Future<Output = R::Response> + Send + 'static,
{
    let (correlation_id, version) = (call.correlation_id, call.version);
    let mut request: R = decode_request(body, version)?;
    let amendment =
        match call.client.rights(&call.broker.glance().metadata).map(|rights| request.screen(&rights, version)) {
            Some(Screened::Refused(refusal)) => {
                return Ok(Box::pin(std::future::ready(Reply::of(correlation_id, version, &refusal))));
            }
            Some(Screened::Passed(amendment)) => Some(amendment),
            None => None,
        };
    let response = handle(call, request);
    Ok(Box::pin(async move {
        let mut response = response.await;
        if let Some(amend) = amendment {
            amend(&mut response);
        }
        Reply::of(correlation_id, version, &response)
    }))
}

macro_rules! served {
    ($($key:ident => $handle:path,)*) => {
        /// What ApiVersions lists.
        const SERVED: &[ApiKey] = &[ApiKey::Produce, ApiKey::Fetch, ApiKey::ApiVersions, $(ApiKey::$key,)*];

        /// Decodes any request but Produce. Nothing happens until the reply is polled.
        pub fn dispatch(call: Call, key: ApiKey, body: &Bytes) -> Result<PendingReply, DecodeError> {
            match key {
                ApiKey::ApiVersions => versions::start(call, body),
                ApiKey::Fetch => {
                    let request = decode_request(body, call.version)?;
                    Ok(Box::pin(fetch::handle(call, request)))
                }
                $(ApiKey::$key => start(call, body, $handle),)*
                _ => Err(DecodeError::UnknownApi(key as i16)),
            }
        }
    };
}

served! {
    SaslHandshake => security::late_handshake,
    SaslAuthenticate => security::late_authenticate,
    DescribeAcls => security::describe_acls,
    ListOffsets => list_offsets::list,
    Metadata => metadata::handle,
    CreateTopics => topics::create,
    DeleteTopics => topics::delete,
    DeleteRecords => delete_records::handle,
    InitProducerId => init_producer_id::handle,
    OffsetForLeaderEpoch => list_offsets::for_leader_epoch,

    FindCoordinator => groups::find_coordinator,
    JoinGroup => groups::join,
    SyncGroup => groups::sync,
    Heartbeat => groups::heartbeat,
    ConsumerGroupHeartbeat => groups::refuse_new_protocol,
    LeaveGroup => groups::leave,
    DescribeGroups => groups::describe,
    ListGroups => groups::list,
    DeleteGroups => groups::delete,
    OffsetCommit => offsets::commit,
    OffsetFetch => offsets::fetch,
    OffsetDelete => offsets::delete,

    AddPartitionsToTxn => transactions::add_partitions,
    AddOffsetsToTxn => transactions::add_offsets,
    TxnOffsetCommit => offsets::commit_in_transaction,
    EndTxn => transactions::end,
    DescribeTransactions => transactions::describe,
    ListTransactions => transactions::list,
    DescribeProducers => replicas::describe_producers,

    DescribeCluster => cluster::describe,
    DescribeTopicPartitions => cluster::describe_partitions,
    DescribeConfigs => configs::describe,
    AlterConfigs => configs::replace,
    IncrementalAlterConfigs => configs::edit,
    CreatePartitions => partitions::create,
    ElectLeaders => partitions::elect,
    AlterPartitionReassignments => partitions::reassign,
    ListPartitionReassignments => partitions::list_moves,
    DescribeLogDirs => replicas::describe_volumes,
    AlterReplicaLogDirs => replicas::move_to_volumes,
}
