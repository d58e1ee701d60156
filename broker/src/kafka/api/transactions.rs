//! The APIs of transactional producers, and those that describe them.

use std::collections::BTreeSet;

use paceline_coordinator::transactions::{STATE_NAMES, Transactions};
use paceline_coordinator::{Pattern, Producer, TopicPartition, partition_for};
use paceline_protocol::metadata::GROUPS_TOPIC;
use paceline_wire::*;

use super::Call;
use super::entries::{code, distinct, each};
use crate::coordinators;
use crate::coordinators::transactions;
use crate::platform::clock;

/// From this version, a producer gets a new epoch with every transaction.
const NEW_EPOCH_FROM_VERSION: i16 = 5;

/// Clients from before PRODUCER_FENCED was introduced, in `since`, know the error by another code.
fn code_for<T>(call: &Call, since: i16, result: Result<T, ErrorCode>) -> ErrorCode {
    match code(result) {
        ErrorCode::PRODUCER_FENCED if call.version < since => ErrorCode::INVALID_PRODUCER_EPOCH,
        other => other,
    }
}

/// InitProducerId with a transactional ID.
pub async fn init(call: &Call, id: &str, request: &InitProducerIdRequest) -> InitProducerIdResponse {
    let current = Producer { id: request.producer_id, epoch: request.producer_epoch };
    let init = |transactions: &mut Transactions| match (current.id >= 0, current.epoch >= 0) {
        (true, false) | (false, true) => Err(ErrorCode::INVALID_REQUEST),
        (has_one, _) => transactions.handle_init(
            id,
            request.transaction_timeout_ms,
            has_one.then_some(current),
            coordinators::now(),
        ),
    };
    let result = transactions::request(&call.services.transactions, id, init).await;
    let Producer { id: producer_id, epoch: producer_epoch } = result.unwrap_or(Producer { id: -1, epoch: -1 });
    InitProducerIdResponse { error_code: code_for(call, 4, result), producer_id, producer_epoch, throttle_time_ms: 0 }
}

async fn add(call: &Call, id: &str, producer: Producer, partitions: &[TopicPartition]) -> ErrorCode {
    let add = |transactions: &mut Transactions| transactions.handle_add(id, producer, partitions, coordinators::now());
    code_for(call, 2, transactions::request(&call.services.transactions, id, add).await)
}

pub async fn add_partitions(call: Call, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    let view = call.view();
    let check = |topic: &str, index| match view.metadata.topic_named(topic) {
        Some(topic) if topic.is_internal() => Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
        Some(topic) if topic.partition(index).is_some() => Ok((topic.name.to_string(), index)),
        _ => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
    };
    let topics = &request.v3_and_below_topics;
    let partitions: Result<Vec<_>, _> =
        topics.iter().flat_map(|topic| topic.partitions.iter().map(|index| check(&topic.name, *index))).collect();
    let producer = Producer { id: request.v3_and_below_producer_id, epoch: request.v3_and_below_producer_epoch };
    let shared = match partitions {
        Ok(partitions) => add(&call, &request.v3_and_below_transactional_id, producer, &partitions).await,
        Err(_) => ErrorCode::OPERATION_NOT_ATTEMPTED,
    };
    let results = topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|&partition_index| AddPartitionsToTxnPartitionResult {
            partition_index,
            partition_error_code: check(&topic.name, partition_index).err().unwrap_or(shared),
        });
        AddPartitionsToTxnTopicResult { name: topic.name.clone(), results_by_partition: partitions.collect() }
    });
    AddPartitionsToTxnResponse { results_by_topic_v3_and_below: results.collect(), throttle_time_ms: 0 }
}

pub async fn add_offsets(call: Call, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let producer = Producer { id: request.producer_id, epoch: request.producer_epoch };
    let error_code = match call.services.groups.create_topic().await {
        Ok(partitions) => {
            let partition = (GROUPS_TOPIC.into(), partition_for(&request.group_id, partitions));
            add(&call, &request.transactional_id, producer, &[partition]).await
        }
        Err(_) => ErrorCode::COORDINATOR_NOT_AVAILABLE,
    };
    AddOffsetsToTxnResponse { error_code, throttle_time_ms: 0 }
}

pub async fn end(call: Call, request: EndTxnRequest) -> EndTxnResponse {
    let (id, producer) =
        (&request.transactional_id, Producer { id: request.producer_id, epoch: request.producer_epoch });
    let new_epoch = call.version >= NEW_EPOCH_FROM_VERSION;
    let end = |transactions: &mut Transactions| {
        transactions.handle_end(id, producer, request.committed, new_epoch, coordinators::now())
    };
    let result = transactions::request(&call.services.transactions, id, end).await;
    let Producer { id: producer_id, epoch: producer_epoch } = result.unwrap_or(Producer { id: -1, epoch: -1 });
    EndTxnResponse { error_code: code_for(&call, 2, result), producer_id, producer_epoch, throttle_time_ms: 0 }
}

pub async fn describe(call: Call, request: DescribeTransactionsRequest) -> DescribeTransactionsResponse {
    let describe = async |transactional_id: Str| {
        let read = |transactions: &mut Transactions| {
            transactions.describe(&transactional_id).ok_or(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND)
        };
        let result = transactions::request(&call.services.transactions, &transactional_id, read).await;
        result.unwrap_or_else(|error_code| DescribedTransaction { error_code, transactional_id, ..Default::default() })
    };
    let transaction_states = each(distinct(request.transactional_ids), describe).await;
    DescribeTransactionsResponse { transaction_states, throttle_time_ms: 0 }
}

pub async fn list(call: Call, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let states: BTreeSet<_> = request.state_filters.into_iter().collect();
    let producers: BTreeSet<_> = request.producer_id_filters.into_iter().collect();
    let expression = request.transactional_id_pattern.filter(|expression| !expression.is_empty());
    let Ok(pattern) = expression.map(|expression| Pattern::new(&expression)).transpose() else {
        return ListTransactionsResponse { error_code: ErrorCode::INVALID_REGULAR_EXPRESSION, ..Default::default() };
    };
    let started_before = clock::wall_ms().saturating_sub(request.duration_filter);
    let passes = |each: &DescribedTransaction| {
        (states.is_empty() || states.contains(&each.transaction_state))
            && (producers.is_empty() || producers.contains(&each.producer_id))
            && pattern.as_ref().is_none_or(|pattern| pattern.matches(&each.transactional_id))
            && (request.duration_filter < 0 || each.transaction_start_time_ms < started_before)
    };
    let found =
        call.services.transactions.coordinators.gather(|hosted| {
            let all = hosted.machine.ids().filter_map(|id| hosted.machine.describe(id));
            let brief = |DescribedTransaction { transactional_id, producer_id, transaction_state, .. }| {
                ListedTransaction { transactional_id, producer_id, transaction_state }
            };
            all.filter(passes).map(brief).collect()
        });
    match found.await {
        Ok(transaction_states) => {
            let unknown_state_filters =
                states.into_iter().filter(|state| !STATE_NAMES.contains(&state.as_str())).collect();
            ListTransactionsResponse { transaction_states, unknown_state_filters, ..Default::default() }
        }
        Err(error_code) => ListTransactionsResponse { error_code, ..Default::default() },
    }
}
