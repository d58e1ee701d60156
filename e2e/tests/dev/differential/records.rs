//! Writing, reading, finding and deleting records.

use bytes::Bytes;
use paceline_records::{Builder, Codec, batches};
use paceline_wire::*;

use super::side::Side;

pub type Topic = (Str, u128);

pub fn produce(
    side: &mut Side,
    version: i16,
    (name, id): &Topic,
    index: i32,
    records: Bytes,
    request: ProduceRequest,
) -> ErrorCode {
    let data = with!(TopicProduceData {
        name: name.clone(),
        topic_id: *id,
        partition_data: [PartitionProduceData { index, records: Some(records) }]
    });
    let response = side.ask_in(version, ProduceRequest { timeout_ms: 5000, topic_data: vec![data], ..request });
    response.responses.first().map_or(ErrorCode::NETWORK_EXCEPTION, |topic| topic.partition_responses[0].error_code)
}

pub fn fetch(side: &mut Side, (name, id): &Topic, partition: FetchPartition, request: FetchRequest) {
    let topic = with!(FetchTopic { topic: name.clone(), topic_id: *id, partitions: [partition] });
    let version = side.version::<FetchRequest>(0);
    side.ask_for_part(version, FetchRequest { topics: vec![topic], ..request }, |response| {
        for partition in response.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
            let bytes = std::mem::take(&mut partition.records).into_bytes();
            // Producer IDs and markers' clocks differ, and Kafka may end with a part of a batch.
            let whole = batches(&bytes).map_while(Result::ok).map(|batch| {
                let header = batch.header;
                let records = batch.records().unwrap();
                let content =
                    records.iter().map(Result::unwrap).map(|it| (it.key.map(<[u8]>::len), it.value.map(<[u8]>::len)));
                let content = Vec::from_iter(content);
                let producer =
                    (header.producer_epoch, header.base_sequence, batch.marker().unwrap().map(|it| it.commit));
                format!(
                    "{} {} {:?} {producer:?} {content:?}; ",
                    header.base_offset,
                    header.leader_epoch,
                    header.codec()
                )
            });
            partition.records = Records::Bytes(String::from_iter(whole).into());
        }
    });
}

pub fn list_offsets(side: &mut Side, name: &Str, isolation_level: i8, partition: ListOffsetsPartition) {
    let topic = with!(ListOffsetsTopic { name: name.clone(), partitions: [partition] });
    side.ask(with!(ListOffsetsRequest {
        replica_id: -1,
        isolation_level: isolation_level,
        topics: [topic],
        timeout_ms: 5000
    }));
}

pub fn describe_producers(side: &mut Side, name: &Str, index: i32) {
    side.ask(with!(DescribeProducersRequest {
        topics: [with!(DescribeProducersTopic { name: name.clone(), partition_indexes: [index] })]
    }));
}

fn batch(side: &mut Side, mut builder: Builder, count: i32) -> Bytes {
    for _ in 0..count {
        let (age_ms, key) = (side.rng.i64(0..1000), side.or_rarely(Some(&b"key"[..]), &[None]));
        let ahead_ms = if side.rng.u8(..40) == 0 { 86_400_000 } else { 0 };
        let mut value = vec![0; side.or_rarely(10, &[0, 3000])];
        side.rng.fill(&mut value);
        builder.push(side.now_ms - age_ms + ahead_ms, key, Some(&value));
    }
    let codec = side.or_rarely(Codec::None, &[Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd]);
    let whole = builder.compress(codec).unwrap().0;
    match side.rng.u8(..40) {
        0 => whole.slice(..whole.len() - 1),
        1 => [&whole[..whole.len() - 1], &[!whole[whole.len() - 1]]].concat().into(),
        2 => [&whole[..], &whole[..]].concat().into(),
        3 => Bytes::new(),
        _ => whole,
    }
}

pub fn run(side: &mut Side) {
    let config = side.pick(&[
        ("cleanup.policy", "delete"),
        ("cleanup.policy", "compact"),
        ("max.message.bytes", "2000"),
        ("compression.type", "gzip"),
    ]);
    let known = side.create_topic("t", 1, &[config]);
    let unknown = (side.name("missing"), 77);
    let producer_id = side.ask(InitProducerIdRequest::default()).producer_id;
    let (mut epoch, mut sequence, mut sent) = (0, 0, Vec::<Bytes>::new());
    let mut has_deleted = false;
    for _ in 0..40 {
        let (topic, index) = (side.or_rarely(&known, &[&unknown, &known, &known]), side.or_rarely(0, &[0, 1, -1]));
        let (offset, leader_epoch) = (side.rng.i64(-1..12), side.or_rarely(-1, &[0, 0, 1]));
        let version = side.version::<ProduceRequest>(0);
        let request = with!(ProduceRequest { acks: side.or_rarely(-1_i16, &[1, 1, 2]) });
        match side.rng.u8(..14) {
            0..=2 => {
                let count = side.rng.i32(1..4);
                let records = batch(side, Builder::new(), count);
                produce(side, version, topic, index, records, request);
            }
            3..=5 => {
                let next = side.or_rarely(
                    (epoch, sequence),
                    &[
                        (epoch + 1, 0),
                        (epoch + 1, 0),
                        (epoch + 1, 3),
                        (0.max(epoch - 1), sequence),
                        (epoch, sequence + 5),
                        (epoch, 0),
                    ],
                );
                let records = batch(side, Builder::new().producer(producer_id, next.0, next.1), 2);
                side.case = match next {
                    _ if sent.is_empty() && next.1 > 0 => "A producer's first batch, above sequence 0",
                    _ if next < (epoch, sequence) => "A retry",
                    _ => "",
                };
                if produce(side, version, topic, index, records.clone(), request).is_ok() && next >= (epoch, sequence) {
                    (epoch, sequence) = (next.0, next.1 + 2);
                    sent.push(records);
                }
            }
            6 if !sent.is_empty() => {
                let records = side.pick(&sent);
                side.case = "A retry";
                produce(side, version, topic, index, records, request);
            }
            6..=8 => {
                let partition = with!(FetchPartition {
                    partition: index,
                    fetch_offset: offset,
                    current_leader_epoch: leader_epoch,
                    partition_max_bytes: side.or_rarely(1 << 20, &[0, 1, 200])
                });
                let (session_id, session_epoch) = side.or_rarely((0, -1), &[(0, 0), (0, 0), (12_345, 1), (12_345, -1)]);
                let request = with!(FetchRequest {
                    isolation_level: side.rng.i8(0..2),
                    session_id: session_id,
                    session_epoch: session_epoch
                });
                fetch(side, topic, partition, request);
            }
            9 | 10 => {
                let timestamp =
                    side.pick(&[-1, -2, -3, -4, -5, -6, -7, 0, side.now_ms - 500, side.now_ms - 100, side.now_ms + 1]);
                side.case =
                    if timestamp == -3 && has_deleted { "The largest timestamp, after DeleteRecords" } else { "" };
                list_offsets(
                    side,
                    &topic.0,
                    0,
                    ListOffsetsPartition { partition_index: index, current_leader_epoch: leader_epoch, timestamp },
                );
            }
            11 => {
                let partition = OffsetForLeaderPartition {
                    partition: index,
                    current_leader_epoch: leader_epoch,
                    leader_epoch: side.rng.i32(-1..2),
                };
                side.ask(with!(OffsetForLeaderEpochRequest {
                    replica_id: -1,
                    topics: [with!(OffsetForLeaderTopic { topic: topic.0.clone(), partitions: [partition] })]
                }));
            }
            12 => {
                has_deleted = true;
                let partition = DeleteRecordsPartition {
                    partition_index: index,
                    offset: side.or_rarely(offset / 2, &[-1, -2, 1000]),
                };
                side.ask(with!(DeleteRecordsRequest {
                    topics: [with!(DeleteRecordsTopic { name: topic.0.clone(), partitions: [partition] })],
                    timeout_ms: 5000
                }));
            }
            _ => describe_producers(side, &topic.0, index),
        }
    }
}
