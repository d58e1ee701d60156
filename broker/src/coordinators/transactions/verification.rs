//! The check that a partition makes before a transaction's first write to it.

use std::sync::Arc;

use paceline_coordinator::transactions::{Check, Transactions as Coordinator, Verification};
use paceline_coordinator::{Producer, partition_for};
use paceline_protocol::metadata::TRANSACTIONS_TOPIC;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::transactions::Outcome;
use paceline_wire::ErrorCode;

use super::{Transactions, orphans};
use crate::coordinators;
use crate::replicas::partition::Partition;

/// A transactional producer, as its write describes it.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub transactional_id: &'a str,
    pub producer: Producer,
    /// Newer clients leave it to the broker to add partitions to their transactions.
    pub adds_partitions: bool,
}

/// Makes sure that `partition` belongs to the writer's open transaction, and has no earlier one of the writer's open.
/// That holds only while no marker of that producer reaches the partition. The client retries on `ask_again`.
pub async fn verify(
    transactions: &Transactions,
    writer: Writer<'_>,
    partition: &Arc<Partition>,
    ask_again: ErrorCode,
) -> Result<Check, ErrorCode> {
    let Writer { transactional_id, producer, adds_partitions } = writer;
    let (leader, coordinator_epoch) = {
        let view = transactions.context.cache.borrow_view();
        let topic = view.metadata.topic_named(TRANSACTIONS_TOPIC).ok_or(ask_again)?;
        let placed = topic.partition(partition_for(transactional_id, topic.partitions.len())).ok_or(ask_again)?;
        (placed.leader, placed.leader_epoch)
    };
    let (check, must_ask) = {
        let mut state = partition.lock()?;
        state.check_leader()?;
        let log = state.log_state(producer.id);
        let check = Check { producer, log, coordinator_epoch, adds_partition: adds_partitions };
        (check, state.fence().must_ask(&check))
    };
    if !must_ask {
        return Ok(check);
    }
    let query = Query::AddPartitionsToTxn {
        transactional_id: transactional_id.into(),
        producer_id: producer.id,
        producer_epoch: producer.epoch,
        partitions: vec![(partition.topic.to_string(), partition.id.index)],
        add: adds_partitions,
        log: Some(check.log),
    };
    match (super::ask(&transactions.context, leader.ok_or(ask_again)?, query).await, check.log.open) {
        (Some(Reply::Outcomes(outcomes)), Some(earlier)) => {
            let commit = outcomes == [Outcome::Commit];
            orphans::end(transactions, partition, earlier, commit).await.map(|()| check).map_err(|_| ask_again)
        }
        (reply, _) => match super::codes(reply).next().unwrap_or(ask_again) {
            ErrorCode::NONE => Ok(check),
            // The producer learns whether it was fenced or only timed out when it aborts.
            ErrorCode::PRODUCER_FENCED => Err(ErrorCode::INVALID_PRODUCER_EPOCH),
            code @ (ErrorCode::INVALID_TXN_STATE | ErrorCode::INVALID_PRODUCER_ID_MAPPING) => Err(code),
            _ => Err(ask_again),
        },
    }
}

/// The coordinator's side of [`verify`].
pub(super) async fn answer(transactions: &Transactions, write: Verification<'_>) -> Reply {
    let check = |coordinator: &mut Coordinator| {
        // A partition that the coordinator does not know would later pass for deleted, and get no marker.
        let (view, (topic, index)) = (transactions.view(), write.partition);
        let known = view.metadata.topic_named(topic).and_then(|topic| topic.partition(*index));
        let leader_epoch = known.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?.leader_epoch;
        // A deposed leader may still have an earlier transaction open, and would put this one in doubt.
        if write.log.is_some_and(|log| log.leader_epoch < leader_epoch) {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        coordinator.handle_verification(&write, coordinators::now())
    };
    match super::request(transactions, write.transactional_id, check).await {
        Ok(Some(commit)) => Reply::Outcomes(vec![if commit { Outcome::Commit } else { Outcome::Abort }]),
        result => Reply::Codes(vec![result.err().unwrap_or_default().0]),
    }
}
