//! The Kafka APIs, one file to an API or a small family.

mod delete_records;
pub mod fetch;
mod init_producer_id;
mod leader_hints;
mod list_offsets;
mod metadata;
pub mod produce;
mod refusal;
mod reply;
mod topics;
mod versions;

use std::sync::Arc;

use bytes::Bytes;
use paceline_wire::{ApiKey, DecodeError, Request, RequestHeader, decode_request};

use crate::broker::Broker;
use crate::server::Client;
pub use reply::{PendingReply, Reply};

/// One request's circumstances.
pub struct Call {
    pub broker: Arc<Broker>,
    pub client: Arc<Client>,
    pub version: i16,
    #[allow(dead_code)]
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
    R: Request,
    F: Future<Output = R::Response> + Send + 'static,
{
    let (correlation_id, version) = (call.correlation_id, call.version);
    let response = handle(call, decode_request(body, version)?);
    Ok(Box::pin(async move { Reply::of(correlation_id, version, &response.await) }))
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
    ListOffsets => list_offsets::list,
    Metadata => metadata::handle,
    CreateTopics => topics::create,
    DeleteTopics => topics::delete,
    DeleteRecords => delete_records::handle,
    InitProducerId => init_producer_id::handle,
    OffsetForLeaderEpoch => list_offsets::for_leader_epoch,
}
