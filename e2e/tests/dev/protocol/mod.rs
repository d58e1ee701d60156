//! Producing and fetching, request by request.

mod fetching;
mod limits;
mod open_files;
mod producing;

use bytes::Bytes;
use paceline_e2e::{Cluster, Connection, wait_until};
use paceline_records::{Builder, batches};
use paceline_wire::*;

pub const TOPIC: &str = "raw";

/// A cluster with one topic of one partition, and a connection to its leader.
fn with_topic(cluster: Cluster, config: &[(&str, &str)]) -> (Cluster, i32, Connection) {
    cluster.create_topic(TOPIC, 1, 3, config);
    cluster.wait_in_sync(TOPIC);
    let leader = cluster.leader(TOPIC, 0);
    let connection = to_leader(&cluster, leader);
    (cluster, leader, connection)
}

/// Waits until the broker itself knows that it leads.
pub fn to_leader(cluster: &Cluster, leader: i32) -> Connection {
    let mut connection = cluster.connect(leader);
    wait_until("the leader to serve", || offset_at(&mut connection, -1).error_code.is_ok());
    connection
}

fn batch_of(mut builder: Builder, values: &[&str]) -> Bytes {
    values.iter().for_each(|value| builder.push(1000, None, Some(value.as_bytes())));
    builder.finish().0
}

pub fn batch(values: &[&str]) -> Bytes {
    batch_of(Builder::new(), values)
}

pub fn produce_request(acks: i16, records: Bytes) -> ProduceRequest {
    let partition_data = vec![PartitionProduceData { index: 0, records: Some(records) }];
    let topic_data = vec![TopicProduceData { name: TOPIC.into(), partition_data, ..Default::default() }];
    ProduceRequest { transactional_id: None, acks, timeout_ms: 60_000, topic_data }
}

fn produce(connection: &mut Connection, acks: i16, records: Bytes) -> PartitionProduceResponse {
    connection.call(10, &produce_request(acks, records)).responses.remove(0).partition_responses.remove(0)
}

#[track_caller]
fn write(connection: &mut Connection, values: &[&str]) -> i64 {
    let response = produce(connection, -1, batch(values));
    assert_eq!(response.error_code, ErrorCode::NONE);
    response.base_offset
}

fn fetch_request(fetch_offset: i64) -> FetchRequest {
    let partitions = vec![FetchPartition { fetch_offset, partition_max_bytes: 1 << 20, ..Default::default() }];
    FetchRequest {
        topics: vec![FetchTopic { topic: TOPIC.into(), partitions, ..Default::default() }],
        ..Default::default()
    }
}

fn fetch(connection: &mut Connection, request: &FetchRequest) -> FetchPartitionData {
    connection.call(12, request).responses.remove(0).partitions.remove(0)
}

fn values(data: &FetchPartitionData) -> Vec<String> {
    let (bytes, mut values) = (data.records.clone().into_bytes(), Vec::new());
    for batch in batches(&bytes).map(Result::unwrap) {
        batch.verify().unwrap();
        let records = batch.records().unwrap();
        values
            .extend(records.iter().map(|record| String::from_utf8_lossy(record.unwrap().value.unwrap()).into_owned()));
    }
    values
}

fn offset_at(connection: &mut Connection, timestamp: i64) -> ListOffsetsPartitionResponse {
    let partitions = vec![ListOffsetsPartition { timestamp, ..Default::default() }];
    let topics = vec![ListOffsetsTopic { name: TOPIC.into(), partitions }];
    connection
        .call(7, &ListOffsetsRequest { timeout_ms: 0, replica_id: -1, isolation_level: 0, topics })
        .topics
        .remove(0)
        .partitions
        .remove(0)
}

fn describe(connection: &mut Connection) -> MetadataResponseTopic {
    connection.call(12, &MetadataRequest { topics: None, ..Default::default() }).topics.remove(0)
}

fn followers_of(leader: i32) -> [i32; 2] {
    [(leader + 1) % 3, (leader + 2) % 3]
}
