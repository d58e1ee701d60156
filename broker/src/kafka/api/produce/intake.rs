//! Checking batches, and appending all that one read brought with one write to each partition.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use paceline_coordinator::Producer;
use paceline_protocol::users::Operation;
use paceline_records::{Codec, Header};
use paceline_wire::{
    ApiKey, ErrorCode, PartitionProduceData, PartitionProduceResponse, ProduceRequest, RequestHeader, Str,
    TopicProduceResponse,
};
use tokio::time::Instant;

use super::checks::Unchecked;
use super::{PendingProduce, Slot};
use crate::coordinators::transactions::{self, Transactions};
use crate::kafka::api::Services;
use crate::kafka::client::Client;
use crate::kafka::security::permitted;
use crate::metrics::Metrics;
use crate::platform::clock;
use crate::replicas::partition::{Appended, Failure, Locked, Partition, Write};
use crate::replicas::view::{LocalTopic, View};

const FIRST_VERSION_WITH_ZSTD: i16 = 7;
const FIRST_VERSION_WITH_ABORTABLE_ERROR: i16 = 11;
const FIRST_VERSION_WITH_EPOCH_PER_TRANSACTION: i16 = 12;
const FIRST_VERSION_WITH_IDS: i16 = 13;
const KEPT_CAPACITY: usize = 32;

/// Where a write went, or why it did not.
pub type Outcome = Result<(Arc<Partition>, Appended), Failure>;

struct Admitted {
    request: usize,
    slot: Slot,
    partition: Arc<Partition>,
    write: Write,
    /// The transactional ID and the request's version, if the batch is transactional.
    transaction: Option<(Str, i16)>,
    /// Until this is checked, `write` has only a header that nobody has vouched for.
    unchecked: Option<Box<Unchecked>>,
    outcome: Option<Result<Appended, Failure>>,
    /// It has failed its check.
    is_invalid: bool,
}

/// One connection's writes, between their check and their append.
#[derive(Default)]
pub struct Intake {
    writes: Vec<Admitted>,
    /// What their checks have spent in codecs.
    spent: Duration,
}

impl Intake {
    /// `position` comes back with each of the request's outcomes from [`Intake::append`].
    pub fn admit(
        &mut self,
        (view, metrics): (&View, &Metrics),
        client: &Arc<Client>,
        header: &RequestHeader,
        request: ProduceRequest,
        position: usize,
        now: Instant,
    ) -> PendingProduce {
        let version = header.api_version;
        let ProduceRequest { transactional_id, acks, timeout_ms, topic_data } = request;
        let deadline = now + Duration::from_millis(timeout_ms.max(0).unsigned_abs().into());
        let mut pending = PendingProduce::new(header, client.clone(), acks, deadline);
        let rights = client.rights(&view.metadata);
        let transaction = rights.as_ref().zip(transactional_id.as_ref());
        let may_transact = transaction.is_none_or(|(rights, id)| rights.transaction(Operation::Write, id));
        for (topic_position, data) in topic_data.into_iter().enumerate() {
            let topic = view.topic(version >= FIRST_VERSION_WITH_IDS, data.topic_id, &data.name);
            let known = topic.ok();
            let topic = permitted(rights.as_ref(), Operation::Write, topic, &data.name);
            let topic = if may_transact { topic } else { Err(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED) };
            let rule = rights.as_ref().filter(|_| topic.err() == Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
            let rule =
                rule.and_then(|it| it.topic_rule(Operation::Write, known.map_or(&data.name, |topic| &topic.name)));
            let mut partition_responses = Vec::with_capacity(data.partition_data.len());
            for (partition_position, data) in data.partition_data.into_iter().enumerate() {
                let mut response =
                    PartitionProduceResponse { index: data.index, base_offset: -1, ..Default::default() };
                let read = topic.map_err(Failure::from).and_then(|topic| read(view, topic, data, version, acks));
                let checked = read.and_then(|(partition, unchecked, header)| {
                    // With no ID named, no right to one has been checked.
                    if header.is_transactional() && transactional_id.is_none() {
                        return Err(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED.into());
                    }
                    Ok((partition, unchecked.check_quickly(&header, &mut self.spent), unchecked, header))
                });
                match checked {
                    Ok((partition, checked, unchecked, header)) => {
                        response.log_append_time_ms =
                            if unchecked.rules.log_append_time { unchecked.now_ms } else { -1 };
                        let unchecked = checked.is_none().then(|| Box::new(unchecked));
                        let (checked, failure) =
                            checked.transpose().map_or_else(|it| (None, Some(it)), |it| (it, None));
                        let (batch, header) = checked.unwrap_or((Bytes::new(), header));
                        self.writes.push(Admitted {
                            request: position,
                            slot: Slot(topic_position, partition_position),
                            partition,
                            write: Write { batch, header, acks_all: acks == -1, check: None },
                            transaction: (header.is_transactional() && failure.is_none())
                                .then(|| Some((transactional_id.clone()?, version)))
                                .flatten(),
                            unchecked,
                            is_invalid: failure.is_some(),
                            outcome: failure.map(Err),
                        });
                    }
                    Err(failure) => super::pending::fail(&mut response, failure),
                }
                if rule.is_some() {
                    response.error_message.clone_from(&rule);
                }
                partition_responses.push(response);
            }
            // The request's own strings would keep the read buffer alive.
            let name = topic.map_or_else(|_| Str::from(&*data.name), |topic| topic.name.clone());
            pending.response.responses.push(TopicProduceResponse {
                name,
                topic_id: data.topic_id,
                partition_responses,
            });
        }
        client.report_denial(rights.as_ref(), ApiKey::Produce, metrics);
        pending
    }

    /// Appends everything that was admitted. It waits only for slow checks, a handoff, or a transaction's coordinator.
    pub async fn append(&mut self, services: &Services, mut record: impl FnMut(usize, Slot, Outcome)) {
        self.spent = Duration::ZERO;
        for admitted in &mut self.writes {
            let Some(unchecked) = admitted.unchecked.take() else { continue };
            match Box::pin(unchecked.check_slowly(&services.platform)).await {
                Ok(checked) => (admitted.write.batch, admitted.write.header) = checked,
                Err(failure) => {
                    (admitted.outcome, admitted.transaction, admitted.is_invalid) = (Some(Err(failure)), None, true)
                }
            }
        }
        if self.writes.iter().any(|admitted| admitted.transaction.is_some()) {
            let verifications: Vec<_> =
                self.writes.iter_mut().map(|admitted| verify(&services.transactions, admitted)).collect();
            Box::pin(join_all(verifications)).await;
        }
        self.writes.sort_by_key(|admitted| admitted.partition.id);
        let same_partition = |one: &Admitted, other: &Admitted| Arc::ptr_eq(&one.partition, &other.partition);
        let mut held = Vec::new();
        for writes in self.writes.chunk_by_mut(same_partition) {
            let partition = writes[0].partition.clone();
            match partition.lock().map(|mut state| append_unless_held(&mut state, writes)) {
                Ok(Some(())) => {}
                Ok(None) => held.push((partition.clone(), writes)),
                Err(error) => refuse_all(writes, &error.into()),
            }
        }
        for (partition, writes) in held {
            if let Err(error) = partition.wait_for(|state| Ok(append_unless_held(state, writes))).await {
                refuse_all(writes, &error.into());
            }
        }
        for Admitted { request, slot, partition, outcome, .. } in self.writes.drain(..) {
            let outcome = outcome.unwrap_or(Err(ErrorCode::UNKNOWN_SERVER_ERROR.into()));
            record(request, slot, outcome.map(|appended| (partition, appended)));
        }
        self.writes.shrink_to(KEPT_CAPACITY);
    }
}

/// Makes the checks that need no look at the records.
fn read(
    view: &View,
    topic: &LocalTopic,
    data: PartitionProduceData,
    version: i16,
    acks: i16,
) -> Result<(Arc<Partition>, Unchecked, Header), Failure> {
    if !(-1..=1).contains(&acks) {
        return Err(Failure::new(ErrorCode::INVALID_REQUIRED_ACKS, format!("acks is {acks}, but must be 0, 1 or -1")));
    }
    if topic.topic.is_internal() {
        return Err(Failure::new(ErrorCode::INVALID_TOPIC_EXCEPTION, "only brokers may write to an internal topic"));
    }
    let partition = topic.replica(data.index, view.me)?;
    let records = data.records.filter(|records| !records.is_empty());
    let records =
        records.ok_or_else(|| Failure::new(ErrorCode::INVALID_RECORD, "the request holds no record batch"))?;
    topic.counters.produced_bytes.fetch_add(records.len() as u64, Relaxed);
    topic.counters.requests.fetch_add(1, Relaxed);
    let header = Header::parse(&records).map_err(|error| Failure::new(ErrorCode(error.code()), error))?;
    if version < FIRST_VERSION_WITH_ZSTD && topic.rules.codec.is_none() && header.codec() == Ok(Codec::Zstd) {
        return Err(Failure::new(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE, "zstd needs Produce version 7 or later"));
    }
    Ok((partition.clone(), Unchecked { records, rules: topic.rules, now_ms: clock::wall_ms() }, header))
}

/// A transactional batch goes only into a transaction that its coordinator will end.
async fn verify(transactions: &Transactions, admitted: &mut Admitted) {
    let Admitted { partition, write, transaction: Some((id, version)), outcome, .. } = admitted else { return };
    let header = write.header;
    let producer = Producer { id: header.producer_id, epoch: header.producer_epoch };
    let adds_partitions = *version >= FIRST_VERSION_WITH_EPOCH_PER_TRANSACTION;
    let writer = transactions::Writer { transactional_id: id, producer, adds_partitions };
    // Producers of every age retry on this error, and none takes it for a change of leader.
    match transactions::verify(transactions, writer, partition, ErrorCode::NOT_ENOUGH_REPLICAS).await {
        Ok(check) => write.check = Some(Box::new(check)),
        Err(error) => {
            let may_abort = error == ErrorCode::INVALID_TXN_STATE && *version >= FIRST_VERSION_WITH_ABORTABLE_ERROR;
            *outcome = Some(Err(if may_abort { ErrorCode::TRANSACTION_ABORTABLE } else { error }.into()));
            if let Ok(mut state) = partition.lock() {
                state.log.note_refused(&header);
            }
        }
    }
}

fn append_unless_held(state: &mut Locked<'_>, writes: &mut [Admitted]) -> Option<()> {
    if state.replica.holds_writes() {
        return None;
    }
    for admitted in writes.iter_mut() {
        if admitted.is_invalid {
            state.log.note_invalid(&admitted.write.header);
        } else if admitted.outcome.is_none() {
            admitted.outcome = Some(state.stage(&mut admitted.write));
        }
    }
    if let Err(failure) = state.write_staged() {
        refuse_all(writes, &failure);
    }
    Some(())
}

fn refuse_all(writes: &mut [Admitted], failure: &Failure) {
    let valid = writes.iter_mut().filter(|admitted| !admitted.is_invalid);
    valid.for_each(|admitted| admitted.outcome = Some(Err(failure.clone())));
}
