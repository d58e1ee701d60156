//! The check that a partition makes before a transaction's first write to it.

use std::sync::Arc;

use paceline_coordinator::transactions::Transactions;
use paceline_coordinator::{Producer, TopicPartition};
use paceline_protocol::metadata::TRANSACTIONS_TOPIC;
use paceline_protocol::query::Query;
use paceline_records::Header;
use paceline_wire::ErrorCode;

use crate::broker::Broker;
use crate::hosting::{self, locate};
use crate::partition::Partition;

/// From this version of Produce, a write itself adds its partition to the transaction.
const IMPLICIT_ADD_FROM_VERSION: i16 = 12;

/// A transactional producer, as its write describes it.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub transactional_id: &'a str,
    pub producer: Producer,
    /// Newer clients leave it to the broker to add partitions to their transactions.
    pub adds_partitions: bool,
}

/// Asks the coordinator whether each partition is in the writer's open transaction. A success holds only while no
/// marker of that producer reaches the partition. `ask_again` is the error on which the client retries.
pub async fn enlist(
    broker: &Arc<Broker>,
    writer: Writer<'_>,
    partitions: Vec<TopicPartition>,
    ask_again: ErrorCode,
) -> Vec<Result<(), ErrorCode>> {
    let count = partitions.len();
    let query = Query::Enlist {
        transactional_id: writer.transactional_id.into(),
        producer_id: writer.producer.id,
        producer_epoch: writer.producer.epoch,
        partitions,
        add: writer.adds_partitions,
    };
    let coordinator = locate(&broker.view(), TRANSACTIONS_TOPIC, writer.transactional_id).map(|(id, _)| id);
    let codes = async { super::ask(broker, coordinator.ok()?, query, count).await }.await;
    let results = codes.unwrap_or_else(|| vec![ask_again; count]).into_iter().map(|code| match code {
        ErrorCode::NONE => Ok(()),
        // The producer learns whether it was fenced or only timed out when it aborts.
        ErrorCode::PRODUCER_FENCED => Err(ErrorCode::INVALID_PRODUCER_EPOCH),
        ErrorCode::INVALID_TXN_STATE | ErrorCode::INVALID_PRODUCER_ID_MAPPING => Err(code),
        _ => Err(ask_again),
    });
    results.collect()
}

/// Makes sure that `partition` belongs to the producer's open transaction, before that first writes to it.
pub async fn verify(
    broker: &Arc<Broker>,
    transactional_id: &str,
    produce_version: i16,
    partition: &Partition,
    header: &Header,
) -> Result<(), ErrorCode> {
    let producer = Producer { id: header.producer_id, epoch: header.producer_epoch };
    let writer = Writer { transactional_id, producer, adds_partitions: produce_version >= IMPLICIT_ADD_FROM_VERSION };
    let partitions = vec![(partition.topic.to_string(), partition.id.index)];
    // Producers of every age retry on this error, and none takes it for a change of leader.
    enlist(broker, writer, partitions, ErrorCode::NOT_ENOUGH_REPLICAS).await.into_iter().collect()
}

/// The coordinator's side of [`enlist`].
pub(super) async fn answer(broker: &Arc<Broker>, writer: Writer<'_>, partitions: &[TopicPartition]) -> Vec<ErrorCode> {
    let Writer { transactional_id: id, producer, adds_partitions } = writer;
    let check = |transactions: &mut Transactions| {
        if adds_partitions {
            // A partition that the coordinator does not know would later pass for deleted, and get no marker.
            let metadata = &broker.view().metadata;
            let is_known = |(topic, index): &TopicPartition| {
                metadata.topic_named(topic).is_some_and(|topic| topic.partition(*index).is_some())
            };
            if !partitions.iter().all(is_known) {
                return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
            }
            transactions.handle_add(id, producer, partitions, hosting::now())?;
        }
        let verdicts = partitions.iter().map(|partition| transactions.verify(id, producer, partition));
        Ok(verdicts.map(|verdict| verdict.err().unwrap_or_default()).collect())
    };
    super::request(broker, id, check).await.unwrap_or_else(|code| vec![code; partitions.len()])
}
