//! A transactional producer of either protocol, which also does what it should not.

use paceline_e2e::wait_until;
use paceline_records::Builder;
use paceline_wire::*;

use super::records::{describe_producers, fetch, list_offsets, produce};
use super::side::Side;

pub fn run(side: &mut Side) {
    let (topic, id, group) = (side.create_topic("t", 2, &[]), side.name("job"), side.name("g"));
    // Whether it takes a new epoch for every transaction (KIP-890).
    let is_new = side.rng.bool();
    let init = with!(InitProducerIdRequest { transactional_id: id.clone(), transaction_timeout_ms: 60_000 });
    let InitProducerIdResponse { mut producer_id, mut producer_epoch, .. } = side.ask(init.clone());
    let mut sequences = [0, 0];
    let describe = with!(DescribeTransactionsRequest { transactional_ids: [id.clone()] });
    for _ in 0..30 {
        let right = (producer_id, producer_epoch);
        let (sent_id, epoch) = side
            .or_rarely(right, &[right, (producer_id, 0.max(producer_epoch - 1)), (producer_id, producer_epoch + 1)]);
        let index = side.rng.i32(0..2);
        let mut next = None;
        match side.rng.u8(..16) {
            0..=4 => {
                if !is_new && side.rng.u8(..10) > 0 {
                    let partitions = side.or_rarely(vec![index], &[vec![index, 9], vec![0, 1]]);
                    side.ask(with!(AddPartitionsToTxnRequest {
                        v3_and_below_transactional_id: id.clone(),
                        v3_and_below_producer_id: sent_id,
                        v3_and_below_producer_epoch: epoch,
                        v3_and_below_topics: [with!(AddPartitionsToTxnTopic {
                            name: topic.0.clone(),
                            partitions: partitions
                        })]
                    }));
                }
                let mut builder = Builder::new().producer(sent_id, epoch, sequences[index as usize]).transactional();
                builder.push(side.now_ms, None, Some(b"value"));
                let version = if is_new { side.rng.i16(12..=13) } else { side.rng.i16(3..=11) };
                let request = with!(ProduceRequest { transactional_id: id.clone(), acks: -1_i16 });
                sequences[index as usize] +=
                    i32::from(produce(side, version, &topic, index, builder.finish().0, request).is_ok());
            }
            5 | 6 => {
                if !is_new && side.rng.u8(..10) > 0 {
                    side.ask(with!(AddOffsetsToTxnRequest {
                        transactional_id: id.clone(),
                        producer_id: sent_id,
                        producer_epoch: epoch,
                        group_id: group.clone()
                    }));
                }
                let partition = with!(TxnOffsetCommitRequestPartition {
                    partition_index: side.or_rarely(index, &[9]),
                    committed_offset: side.rng.i64(0..100)
                });
                let topics = [with!(TxnOffsetCommitRequestTopic {
                    name: topic.0.clone(),
                    topic_id: topic.1,
                    partitions: [partition]
                })];
                let version = if is_new { side.rng.i16(5..=6) } else { side.rng.i16(0..=4) };
                let generation_id = side.or_rarely(-1, &[3]);
                side.ask_in(
                    version,
                    with!(TxnOffsetCommitRequest {
                        transactional_id: id.clone(),
                        group_id: group.clone(),
                        producer_id: sent_id,
                        producer_epoch: epoch,
                        generation_id: generation_id,
                        topics: topics
                    }),
                );
            }
            7..=9 => {
                let (version, committed) = (if is_new { 5 } else { side.rng.i16(0..=4) }, side.rng.bool());
                let transactional_id = side.or_rarely(id.clone(), &[id.clone(), side.name("missing")]);
                let ended = side.ask_in(
                    version,
                    EndTxnRequest { transactional_id, producer_id: sent_id, producer_epoch: epoch, committed },
                );
                next = (is_new && ended.error_code.is_ok()).then_some((ended.producer_id, ended.producer_epoch));
            }
            10 => {
                let (producer_id, producer_epoch) = side.pick(&[(-1, -1), (sent_id, epoch), (sent_id, -1)]);
                let transaction_timeout_ms = side.or_rarely(60_000, &[0, i32::MAX]);
                side.case = if producer_epoch > right.1 { "An epoch that was never given out" } else { "" };
                let begun = side.ask(InitProducerIdRequest {
                    producer_id,
                    producer_epoch,
                    transaction_timeout_ms,
                    ..init.clone()
                });
                next = begun.error_code.is_ok().then_some((begun.producer_id, begun.producer_epoch));
            }
            11 => {
                let partition = with!(FetchPartition { partition: index, partition_max_bytes: 1_i32 << 20 });
                let isolation_level = side.rng.i8(0..2);
                fetch(side, &topic, partition, with!(FetchRequest { isolation_level: isolation_level }));
                list_offsets(
                    side,
                    &topic.0,
                    isolation_level,
                    with!(ListOffsetsPartition { partition_index: index, timestamp: -1 }),
                );
            }
            12 => {
                let topics = vec![with!(OffsetFetchRequestTopic { name: topic.0.clone(), partition_indexes: [0, 1] })];
                let require_stable = side.rng.bool();
                side.ask_in(
                    7,
                    with!(OffsetFetchRequest {
                        group_id: group.clone(),
                        topics: topics,
                        require_stable: require_stable
                    }),
                );
            }
            13 => {
                side.ask(with!(DescribeTransactionsRequest { transactional_ids: [id.clone(), side.name("missing")] }));
                describe_producers(side, &topic.0, index);
            }
            14 => {
                let states = side.pick(&[vec![], vec!["Ongoing"], vec!["CompleteCommit", "Empty", "Wrong"]]);
                let pattern = side.pick(&[None, Some("trans.*"), Some("job"), Some("(")]).map(Str::from);
                let states = Vec::from_iter(states.into_iter().map(Str::from));
                side.ask(with!(ListTransactionsRequest {
                    state_filters: states,
                    producer_id_filters: [producer_id],
                    transactional_id_pattern: pattern
                }));
            }
            _ => {
                let topics = [with!(WritableTxnMarkerTopic { name: side.name("missing"), partition_indexes: [0] })];
                side.ask(with!(WriteTxnMarkersRequest {
                    markers: [with!(WritableTxnMarker { producer_id: sent_id, producer_epoch: epoch, topics: topics })]
                }));
            }
        }
        if let Some(next) = next.filter(|next| *next != right) {
            ((producer_id, producer_epoch), sequences) = (next, [0, 0]);
        }
        wait_until("the markers", || {
            !side.connection.call(0, &describe).transaction_states[0].transaction_state.starts_with("Prepare")
        });
    }
}
