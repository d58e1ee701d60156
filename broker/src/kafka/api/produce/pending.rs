//! A Produce request between its append and its answer.

use std::sync::Arc;
use std::task::{Context, Poll};

use paceline_wire::{
    BatchIndexAndErrorMessage, ErrorCode, PartitionProduceResponse, ProduceResponse, RequestHeader, encode_response,
};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::Slot;
use super::intake::Outcome;
use crate::kafka::api::leader_hints::hint;
use crate::kafka::client::Client;
use crate::replicas::MetadataCache;
use crate::replicas::partition::{Appended, Failure, Partition};

pub struct PendingProduce {
    pub deadline: Instant,
    pub(super) response: ProduceResponse,
    correlation_id: i32,
    version: i16,
    client: Arc<Client>,
    acks: i16,
    uncommitted: SmallVec<[(Slot, Arc<Partition>, Appended); 1]>,
}

pub(super) fn fail(response: &mut PartitionProduceResponse, failure: Failure) {
    let record_error = |&batch_index| BatchIndexAndErrorMessage { batch_index, batch_index_error_message: None };
    response.record_errors = failure.records.iter().map(record_error).collect();
    (response.error_code, response.error_message) = (failure.code, failure.message.map(Into::into));
    (response.base_offset, response.log_append_time_ms) = (-1, -1);
}

fn entry(response: &mut ProduceResponse, Slot(topic, partition): Slot) -> &mut PartitionProduceResponse {
    &mut response.responses[topic].partition_responses[partition]
}

impl PendingProduce {
    pub(super) fn new(header: &RequestHeader, client: Arc<Client>, acks: i16, deadline: Instant) -> Self {
        PendingProduce {
            deadline,
            response: ProduceResponse::default(),
            correlation_id: header.correlation_id,
            version: header.api_version,
            client,
            acks,
            uncommitted: SmallVec::new(),
        }
    }

    /// Tells the client how long its user's quota held the request up.
    pub fn note_throttled(&mut self, time: std::time::Duration) {
        self.response.throttle_time_ms = time.as_millis() as i32;
    }

    pub fn record(&mut self, slot: Slot, outcome: Outcome) {
        let response = entry(&mut self.response, slot);
        match outcome {
            Ok((partition, appended)) => {
                (response.base_offset, response.log_start_offset) = (appended.base.0, appended.log_start.0);
                if appended.await_commit && self.acks != 0 {
                    self.uncommitted.push((slot, partition, appended));
                }
            }
            Err(failure) => fail(response, failure),
        }
    }

    /// Ready once no write is left to wait for.
    pub fn poll_commit(&mut self, context: &Context<'_>) -> Poll<()> {
        self.uncommitted.retain(|(slot, partition, appended)| match partition.poll_commit(context, appended) {
            Poll::Pending => true,
            Poll::Ready(Ok(())) => false,
            Poll::Ready(Err(error)) => {
                fail(entry(&mut self.response, *slot), error.into());
                false
            }
        });
        if self.uncommitted.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }

    pub fn expire(&mut self, now: Instant) {
        if now >= self.deadline {
            for (slot, ..) in self.uncommitted.drain(..) {
                let failure =
                    Failure::new(ErrorCode::REQUEST_TIMED_OUT, "the in-sync replicas did not confirm it in time");
                fail(entry(&mut self.response, slot), failure);
            }
        }
    }

    /// Appends the answer to `out`, if one is expected. False if none is, and a write failed.
    pub fn answer(&mut self, cache: &MetadataCache, out: &mut Vec<u8>) -> bool {
        let ProduceResponse { responses, node_endpoints, .. } = &mut self.response;
        let mut failed = false;
        for topic in responses {
            for response in topic.partition_responses.iter_mut().filter(|response| response.error_code.is_err()) {
                failed = true;
                let view = cache.borrow_view();
                let Ok(local) = view.topic(topic.topic_id != 0, topic.topic_id, &topic.name) else { continue };
                let partition = (&*local.topic, response.index);
                let leader =
                    hint(response.error_code, &view.metadata, partition, &self.client.listener, node_endpoints);
                response.current_leader = leader.unwrap_or_default();
            }
        }
        if self.acks != 0 {
            encode_response(out, self.correlation_id, self.version, &self.response);
        }
        self.acks != 0 || !failed
    }
}
