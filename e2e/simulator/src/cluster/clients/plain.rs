//! Single requests to a chosen broker, which are never retried.

use bytes::Bytes;
use paceline_broker::clock;
use paceline_protocol::Offset;
use paceline_records::{Builder, batches};
use paceline_wire::{
    DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic, ErrorCode, FetchPartition, FetchRequest,
    FetchTopic, PartitionProduceData, PartitionProduceResponse, ProduceRequest, ProduceResponse, Records, Str,
    TopicProduceData,
};

use super::connection::TIMEOUT_MS;
use super::{Client, Target};
use crate::cluster::checkers::Note;
use crate::cluster::logs::{self, Origin};

pub fn produce_request(target: &Target, batch: Bytes, acks: i16, transactional_id: Option<Str>) -> ProduceRequest {
    let partition_data = vec![PartitionProduceData { index: target.id.index, records: Some(batch) }];
    let topic_data = vec![TopicProduceData { name: target.name.clone(), topic_id: 0, partition_data }];
    ProduceRequest { transactional_id, acks, timeout_ms: TIMEOUT_MS, topic_data }
}

pub fn outcome(answer: ProduceResponse) -> PartitionProduceResponse {
    answer.responses.into_iter().flat_map(|topic| topic.partition_responses).next().unwrap_or_default()
}

/// Each batch has one record.
pub async fn produce(mut client: Client, broker: usize, target: Target, batches: usize, acks_all: bool) {
    let numbers = Vec::from_iter((0..batches).map(|_| client.next_number()));
    let requests = Vec::from_iter(numbers.iter().map(|number| {
        let mut builder = Builder::new();
        builder.push(clock::wall_ms(), Some(&client.key()), Some(&number.to_be_bytes()));
        produce_request(&target, builder.finish().0, if acks_all { -1 } else { 1 }, None)
    }));
    for (answer, number) in client.pipeline(broker, 11, &requests).await.into_iter().map(outcome).zip(numbers) {
        let (partition, offset, origin) = (target.id, Offset(answer.base_offset), Origin(-1, -1, number));
        match answer.error_code {
            ErrorCode::NONE if acks_all => client.note(Note::Acknowledged { partition, offset, origin }),
            ErrorCode::NONE => client.note(Note::Accepted { partition, offset, origin }),
            ErrorCode::NOT_ENOUGH_REPLICAS | ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND => {
                client.note(Note::TooFewReplicas(partition));
            }
            _ => {}
        }
    }
}

pub async fn delete_key(mut client: Client, broker: usize, target: Target) {
    let mut builder = Builder::new();
    builder.push(clock::wall_ms(), Some(&client.key()), None);
    client.call(broker, 11, produce_request(&target, builder.finish().0, -1, None)).await;
}

/// At `read_committed`, from a leader or a follower.
pub async fn fetch(mut client: Client, broker: usize, target: Target, from: Offset) {
    let (partition, partition_max_bytes) = (target.id.index, client.rng.i32(1..4000));
    let partitions =
        vec![FetchPartition { partition, fetch_offset: from.0, partition_max_bytes, ..Default::default() }];
    let topics = vec![FetchTopic { topic: target.name, topic_id: 0, partitions }];
    let request = FetchRequest { isolation_level: 1, topics, min_bytes: 1, max_wait_ms: 100, ..Default::default() };
    let answer = client.call(broker, 12, request).await.into_iter().flat_map(|answer| answer.responses);
    for data in answer.flat_map(|topic| topic.partitions) {
        let Records::Bytes(bytes) = data.records else { continue };
        let Some(next) = batches(&bytes).flatten().last().map(|batch| batch.header.next_offset()) else { continue };
        let aborted = data.aborted_transactions.into_iter().flatten();
        match logs::read_committed(
            &bytes,
            aborted.map(|abort| (abort.producer_id, Offset(abort.first_offset))).collect(),
        ) {
            Ok(mut records) => {
                records.retain(|(offset, ..)| *offset >= from);
                client.note(Note::Fetched { partition: target.id, range: from..next, records });
            }
            Err(error) => client.note(Note::Unreadable(format!("a fetch from broker {broker}: {error}"))),
        }
    }
}

pub async fn delete_records(client: Client, broker: usize, target: Target, below: Offset) {
    client.note(Note::DeletionAsked(target.id, below));
    let partitions = vec![DeleteRecordsPartition { partition_index: target.id.index, offset: below.0 }];
    let topics = vec![DeleteRecordsTopic { name: target.name, partitions }];
    client.call(broker, 2, DeleteRecordsRequest { topics, timeout_ms: TIMEOUT_MS }).await;
}
