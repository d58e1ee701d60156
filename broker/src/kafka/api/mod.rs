//! The Kafka APIs, one file to an API or a small family.

mod acls;
mod cluster;
mod configs;
mod consumer_groups;
mod credentials;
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
mod quotas;
mod refusal;
mod replicas;
mod reply;
mod sasl;
mod services;
mod topics;
mod transactions;
mod versions;
mod write_txn_markers;

use std::sync::Arc;

use bytes::Bytes;
use paceline_protocol::admin::{Answer, Command};
use paceline_wire::{ApiKey, DecodeError, Request, RequestHeader, decode_counted};

use crate::kafka::client::Client;
use crate::kafka::security::{Guarded, Screened};
use crate::platform::net::Charge;
use crate::replicas::view::View;
pub use reply::{PendingReply, Reply};
pub use services::Services;
pub use versions::answer as api_versions;

/// Heartbeats and the like, which never wait for memory.
const SMALL_REQUEST_BYTES: usize = 1024;

/// One request's circumstances.
pub struct Call {
    pub services: Arc<Services>,
    pub client: Arc<Client>,
    pub version: i16,
    pub client_id: Arc<str>,
    correlation_id: i32,
}

impl Call {
    pub fn new(services: Arc<Services>, client: Arc<Client>, header: &RequestHeader) -> Self {
        let client_id = header.client_id.as_deref().unwrap_or_default().into();
        Call { services, client, version: header.api_version, client_id, correlation_id: header.correlation_id }
    }

    pub fn view(&self) -> Arc<View> {
        self.services.cache.view()
    }

    /// Has the controller carry out a command, if the cluster's format allows it.
    async fn command(&self, command: Command) -> Answer {
        command.check_format(&self.view().metadata)?;
        self.services.controller.command(command).await
    }

    /// The client's address, as groups show it.
    fn host(&self) -> String {
        format!("/{}", self.client.address.ip())
    }

    async fn decode<R: Request>(&self, body: Bytes) -> Result<(R, Charge), DecodeError> {
        if body.len() > SMALL_REQUEST_BYTES {
            self.client.pool.room_to_answer().await;
        }
        let (request, elements) = decode_counted(&body, self.version)?;
        Ok((request, self.client.pool.charge_elements(elements)))
    }
}

/// Rights are those of the moment when a request's turn comes, not when it was read.
fn start<R, F>(call: Call, body: Bytes, handle: fn(Call, R) -> F) -> PendingReply
where
    R: Guarded<Response: 'static> + Send + 'static,
    F: Future<Output = R::Response> + Send + 'static,
{
    Box::pin(async move {
        let (correlation_id, version) = (call.correlation_id, call.version);
        let (mut request, _charge) = call.decode::<R>(body).await?;
        let rights = call.client.rights(&call.services.cache.borrow_view().metadata);
        let screen = |rights| {
            let screened = request.screen(&rights, version);
            call.client.report_denial(Some(&rights), R::KEY, &call.services.metrics);
            screened
        };
        let amendment = match rights.map(screen) {
            Some(Screened::Refused(refusal)) => return Ok(Reply::of(correlation_id, version, &refusal)),
            Some(Screened::Passed(amendment)) => Some(amendment),
            None => None,
        };
        let mut response = handle(call, request).await;
        if let Some(amend) = amendment {
            amend(&mut response);
        }
        Ok(Reply::of(correlation_id, version, &response))
    })
}

macro_rules! served {
    ($($key:ident => $handle:path,)*) => {
        /// What ApiVersions lists.
        const SERVED: &[ApiKey] = &[ApiKey::Produce, ApiKey::Fetch, ApiKey::ApiVersions, $(ApiKey::$key,)*];

        /// Serves any request but Produce. Nothing happens, not even the decoding, until the reply is polled.
        pub fn dispatch(call: Call, key: ApiKey, body: Bytes) -> Result<PendingReply, DecodeError> {
            Ok(match key {
                ApiKey::ApiVersions => versions::start(call, body),
                ApiKey::Fetch => Box::pin(fetch::handle(call, body)),
                $(ApiKey::$key => start(call, body, $handle),)*
                _ => return Err(DecodeError::UnknownApi(key as i16)),
            })
        }
    };
}

served! {
    SaslHandshake => sasl::late_handshake,
    SaslAuthenticate => sasl::late_authenticate,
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
    LeaveGroup => groups::leave,
    DescribeGroups => groups::describe,
    ListGroups => groups::list,
    DeleteGroups => groups::delete,
    ConsumerGroupHeartbeat => consumer_groups::heartbeat,
    ConsumerGroupDescribe => consumer_groups::describe,
    OffsetCommit => offsets::commit,
    OffsetFetch => offsets::fetch,
    OffsetDelete => offsets::delete,

    AddPartitionsToTxn => transactions::add_partitions,
    AddOffsetsToTxn => transactions::add_offsets,
    TxnOffsetCommit => offsets::commit_in_transaction,
    EndTxn => transactions::end,
    WriteTxnMarkers => write_txn_markers::handle,
    DescribeTransactions => transactions::describe,
    ListTransactions => transactions::list,
    DescribeProducers => replicas::describe_producers,

    DescribeCluster => cluster::describe,
    DescribeTopicPartitions => cluster::describe_partitions,
    DescribeQuorum => cluster::describe_quorum,
    ListConfigResources => configs::list,
    DescribeConfigs => configs::describe,
    AlterConfigs => configs::replace,
    IncrementalAlterConfigs => configs::edit,
    CreatePartitions => partitions::create,
    ElectLeaders => partitions::elect,
    AlterPartitionReassignments => partitions::reassign,
    ListPartitionReassignments => partitions::list_moves,
    DescribeLogDirs => replicas::describe_volumes,
    AlterReplicaLogDirs => replicas::move_to_volumes,

    DescribeAcls => acls::describe,
    CreateAcls => acls::create,
    DeleteAcls => acls::delete,
    DescribeUserScramCredentials => credentials::describe,
    AlterUserScramCredentials => credentials::alter,
    DescribeClientQuotas => quotas::describe,
    AlterClientQuotas => quotas::alter,
}
