//! The requests that several cases send, and the checks of their answers.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use bytes::Bytes;
use paceline_records::Builder;
use paceline_wire::*;

use super::connections::{Client, TRANSACTION, Versioned, check};
use crate::client::{Topic, patiently};

macro_rules! versions {
    ($($request:ident = $version:literal,)*) => {
        $(impl Versioned for $request {
            const VERSION: i16 = $version;
        })*
    };
}

// These name topics, not their IDs. With them a write adds its partition to the transaction, and each transaction has
// its own epoch (KIP-890).
versions! {
    ConsumerGroupHeartbeatRequest = 1,
    CreateAclsRequest = 3,
    CreateTopicsRequest = 4,
    DeleteAclsRequest = 3,
    DeleteGroupsRequest = 2,
    DeleteTopicsRequest = 3,
    DescribeAclsRequest = 3,
    EndTxnRequest = 5,
    FetchRequest = 12,
    FindCoordinatorRequest = 4,
    HeartbeatRequest = 4,
    IncrementalAlterConfigsRequest = 1,
    InitProducerIdRequest = 5,
    JoinGroupRequest = 5,
    LeaveGroupRequest = 2,
    ListGroupsRequest = 4,
    ListTransactionsRequest = 0,
    MetadataRequest = 9,
    OffsetCommitRequest = 9,
    ProduceRequest = 12,
    SyncGroupRequest = 3,
    TxnOffsetCommitRequest = 5,
}

pub const READ_COMMITTED: i8 = 1;
const TIMEOUT_MS: i32 = 60_000;
/// The most that a broker allows by default.
const TRANSACTION_TIMEOUT_MS: i32 = 900_000;

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

/// A batch of one record with no key.
pub fn batch(mut builder: Builder, value: &[u8]) -> Bytes {
    builder.push(now_ms(), None, Some(value));
    builder.finish().0
}

/// The same batch for each of the partitions, at acks=all.
pub fn produce(topic: &str, partitions: impl IntoIterator<Item = i32>, batch: &Bytes) -> ProduceRequest {
    let data = partitions.into_iter().map(|index| PartitionProduceData { index, records: Some(batch.clone()) });
    let topic_data = vec![TopicProduceData { name: topic.into(), topic_id: 0, partition_data: data.collect() }];
    ProduceRequest { transactional_id: None, acks: -1, timeout_ms: TIMEOUT_MS, topic_data }
}

pub fn check_produced(response: &ProduceResponse) -> Result<()> {
    let mut partitions = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    partitions.try_for_each(|partition| check(partition.error_code)).context("writing")
}

/// From these partitions at these offsets, with no wait.
pub fn fetch(topic: &str, positions: impl IntoIterator<Item = (i32, i64)>, partition_max_bytes: i32) -> FetchRequest {
    let partitions = positions.into_iter().map(|(partition, fetch_offset)| FetchPartition {
        partition,
        fetch_offset,
        partition_max_bytes,
        ..Default::default()
    });
    let topics = vec![FetchTopic { topic: topic.into(), topic_id: 0, partitions: partitions.collect() }];
    FetchRequest { topics, ..Default::default() }
}

/// The partitions in the answer, unless there is an error.
pub fn fetched(response: FetchResponse) -> Result<Vec<FetchPartitionData>> {
    let partitions = Vec::from_iter(response.responses.into_iter().flat_map(|topic| topic.partitions));
    let codes = partitions.iter().map(|partition| partition.error_code);
    codes.chain([response.error_code]).try_for_each(check).context("fetching")?;
    Ok(partitions)
}

pub fn record_bytes(partition: &FetchPartitionData) -> &[u8] {
    if let Records::Bytes(bytes) = &partition.records { bytes } else { &[] }
}

/// From a client that is no member of the group.
pub fn commit(group: &Str, topic: &str, partitions: i32, committed_offset: i64) -> OffsetCommitRequest {
    let partitions = (0..partitions).map(|partition_index| OffsetCommitRequestPartition {
        partition_index,
        committed_offset,
        ..Default::default()
    });
    let topics = vec![OffsetCommitRequestTopic { name: topic.into(), topic_id: 0, partitions: partitions.collect() }];
    OffsetCommitRequest { group_id: group.clone(), topics, ..Default::default() }
}

pub fn check_committed(response: &OffsetCommitResponse) -> Result<()> {
    let mut partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
    partitions.try_for_each(|partition| check(partition.error_code)).context("committing offsets")
}

pub fn join(group: &Str, member_id: &Str, session_timeout_ms: i32, metadata: Bytes) -> JoinGroupRequest {
    JoinGroupRequest {
        group_id: group.clone(),
        member_id: member_id.clone(),
        session_timeout_ms,
        protocol_type: "consumer".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "range".into(), metadata }],
        ..Default::default()
    }
}

/// The first heartbeat of a member of the consumer protocol.
pub fn subscribe(group: &Str, member_id: Str, topic: &str) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest {
        group_id: group.clone(),
        member_id,
        rebalance_timeout_ms: TIMEOUT_MS,
        subscribed_topic_names: Some(vec![topic.into()]),
        topic_partitions: Some(Vec::new()),
        ..Default::default()
    }
}

pub fn init_producer(transactional_id: Option<Str>) -> InitProducerIdRequest {
    InitProducerIdRequest { transactional_id, transaction_timeout_ms: TRANSACTION_TIMEOUT_MS, ..Default::default() }
}

/// Each partition has one replica, on the first broker.
pub fn create_on_first_broker(client: &mut Client, name: &str, partitions: i32) -> Result<Topic> {
    let assignments =
        (0..partitions).map(|partition_index| CreatableReplicaAssignment { partition_index, broker_ids: vec![0] });
    let topic = CreatableTopic {
        name: name.into(),
        num_partitions: -1,
        replication_factor: -1,
        assignments: assignments.collect(),
        ..Default::default()
    };
    let request = CreateTopicsRequest { topics: vec![topic], timeout_ms: TIMEOUT_MS, ..Default::default() };
    client.call_any(&request)?.topics.iter().try_for_each(|topic| check(topic.error_code))?;
    let leaders = patiently(|| crate::client::leaders(&client.bootstrap, name, 1))?;
    let topic = Topic::led_by(name, leaders);
    patiently(|| topic.records()).map(|_| topic)
}

/// The partitions that each address leads.
pub fn by_leader(topic: &Topic) -> BTreeMap<&String, Vec<i32>> {
    let mut led = BTreeMap::<_, Vec<i32>>::new();
    (0..).zip(&topic.leaders).for_each(|(index, leader)| led.entry(leader).or_default().push(index));
    led
}

/// A transactional producer.
pub struct Transactor {
    pub transactional_id: Str,
    pub coordinator: String,
    pub id: i64,
    pub epoch: i16,
}

impl Transactor {
    pub fn start(client: &mut Client, transactional_id: Str) -> Result<Self> {
        Self::start_with_timeout(client, transactional_id, TRANSACTION_TIMEOUT_MS)
    }

    pub fn start_with_timeout(client: &mut Client, transactional_id: Str, transaction_timeout_ms: i32) -> Result<Self> {
        let coordinator = client.coordinator(TRANSACTION, &transactional_id)?;
        let request = InitProducerIdRequest { transaction_timeout_ms, ..init_producer(Some(transactional_id.clone())) };
        let started = client.call(&coordinator, &request)?;
        check(started.error_code).context("starting a transactional producer")?;
        Ok(Transactor { transactional_id, coordinator, id: started.producer_id, epoch: started.producer_epoch })
    }

    /// `sequence` starts at 0 in each transaction.
    pub fn produce(&self, topic: &str, partitions: impl IntoIterator<Item = i32>, sequence: i32) -> ProduceRequest {
        let batch = batch(Builder::new().producer(self.id, self.epoch, sequence).transactional(), b"value");
        ProduceRequest { transactional_id: Some(self.transactional_id.clone()), ..produce(topic, partitions, &batch) }
    }

    pub fn end(&self, committed: bool) -> EndTxnRequest {
        let transactional_id = self.transactional_id.clone();
        EndTxnRequest { transactional_id, producer_id: self.id, producer_epoch: self.epoch, committed }
    }

    pub fn handle_ended(&mut self, response: &EndTxnResponse) -> Result<()> {
        check(response.error_code).context("ending a transaction")?;
        (self.id, self.epoch) = (response.producer_id, response.producer_epoch);
        Ok(())
    }
}
