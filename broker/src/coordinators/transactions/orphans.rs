//! Ending transactions that are open in a partition, and that no coordinator will end.
//!
//! They arise when a coordinator's log or a partition's loses its tail. A leader cannot tell them from others, so it
//! asks about every transaction that it has inherited or that has been open for a while.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use futures::{StreamExt, stream};
use paceline_coordinator::TopicPartition;
use paceline_protocol::metadata::TRANSACTIONS_TOPIC;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::transactions::{OpenTransaction, Outcome, PartitionTransaction};
use paceline_protocol::{LeaderEpoch, PartitionId};
use paceline_wire::ErrorCode;
use tokio::time::{Duration, sleep_until};

use super::{Transactions, markers};
use crate::coordinators;
use crate::platform::clock;
use crate::platform::log_limit::LogLimit;
use crate::replicas::partition::{Marked, Partition};
use crate::replicas::view::View;

const PER_INQUIRY: usize = 4096;
const ENDED_AT_ONCE: usize = 64;
/// A shorter interval takes effect within this time.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// For one interval after a possible loss, sweeps come this many times as often. A lost marker has to be written again
/// before its producer commits once more.
const SWEEPS_AFTER_RECOVERY: u32 = 10;

/// The open transactions of the partitions that this broker leads. It locks each replica, so it may block.
pub fn survey(view: &View) -> Vec<PartitionTransaction> {
    let mut found = Vec::new();
    for partition in view.partitions() {
        let Ok(mut state) = partition.lock() else { continue };
        if state.replica.is_leader() {
            found.extend(state.survey_transactions().into_iter().map(|(open, age)| PartitionTransaction {
                partition: (partition.topic.to_string(), partition.id.index),
                open,
                age_ms: age.as_millis() as i64,
            }));
        }
    }
    found
}

/// As [`survey`], for a network thread.
pub(super) async fn list(transactions: &Transactions) -> Vec<PartitionTransaction> {
    let view = transactions.view();
    transactions.context.platform.run_blocking(move || survey(&view)).await.unwrap_or_default()
}

pub(super) async fn run(transactions: &Transactions) {
    let (mut swept, mut recovered) = (clock::now(), (0, None));
    loop {
        let interval = transactions.view().config.transaction_abort_interval;
        sleep_until(clock::next_beat(interval.min(LONGEST_SLEEP))).await;
        let Some(recoveries) = recoveries(transactions) else { continue };
        if recoveries != recovered.0 {
            recovered = (recoveries, Some(clock::now()));
        }
        let is_urgent = recovered.1.is_some_and(|moment| clock::now().since(moment) < interval);
        if clock::now().since(swept) < if is_urgent { interval / SWEEPS_AFTER_RECOVERY } else { interval } {
            continue;
        }
        swept = clock::now();
        let (mut open, view) = (list(transactions).await, transactions.view());
        open.retain(|each| {
            let placed = view.metadata.partition(id_of(each));
            let is_inherited = placed.is_some_and(|placed| placed.leader_epoch > each.open.first.leader_epoch);
            is_inherited || u128::from(each.age_ms.unsigned_abs()) >= interval.as_millis() / 2
        });
        for some in open.chunks(PER_INQUIRY) {
            // What fails is tried again by the next sweep.
            let _ = resolve(transactions, some, false).await;
        }
    }
}

/// A number that rises whenever a coordinator's log may have lost its tail. None while there are no coordinators.
fn recoveries(transactions: &Transactions) -> Option<i64> {
    let view = transactions.view();
    let epochs = view.metadata.topic_named(TRANSACTIONS_TOPIC)?.partitions.iter().filter_map(|each| each.recovered_in);
    Some(epochs.map(|epoch| i64::from(epoch.0)).sum())
}

fn id_of(transaction: &PartitionTransaction) -> PartitionId {
    PartitionId { topic: transaction.open.first.topic, index: transaction.partition.1 }
}

/// Aborts transactions that are open here, in all their partitions. It fails with INVALID_TXN_STATE if one turns out to
/// be committed, and aborts nothing unless every coordinator answers.
pub async fn abort(transactions: &Transactions, open: &[PartitionTransaction]) -> Result<(), ErrorCode> {
    let outcomes = resolve(transactions, open, true).await?;
    if outcomes.contains(&Outcome::Commit) { Err(ErrorCode::INVALID_TXN_STATE) } else { Ok(()) }
}

/// Asks the coordinators about the transactions, and ends those that are not undecided.
async fn resolve(
    transactions: &Transactions,
    open: &[PartitionTransaction],
    abort: bool,
) -> Result<Vec<Outcome>, ErrorCode> {
    let outcomes = inquire(transactions, open, abort).await.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
    let view = transactions.view();
    let decided = open.iter().zip(&outcomes).filter(|(_, outcome)| **outcome != Outcome::Undecided);
    let ends = decided.map(|(each, outcome)| {
        let (partition, commit) = (view.partition(id_of(each)), *outcome == Outcome::Commit);
        async move { end(transactions, partition.ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?, each.open, commit).await }
    });
    let ended: Vec<_> = stream::iter(ends.collect::<Vec<_>>()).buffer_unordered(ENDED_AT_ONCE).collect().await;
    ended.into_iter().collect::<Result<(), _>>().map(|()| outcomes)
}

/// None unless every coordinator answers.
async fn inquire(transactions: &Transactions, open: &[PartitionTransaction], abort: bool) -> Option<Vec<Outcome>> {
    // This view is no older than the records, so it names no coordinator from before the one that allowed them.
    let view = transactions.view();
    let mut by_leader: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (id, placed) in view.metadata.topic_named(TRANSACTIONS_TOPIC)?.indexed() {
        by_leader.entry(placed.leader?).or_default().push((id.index, placed.leader_epoch));
    }
    let queries = by_leader.into_iter().map(|(leader, coordinators)| {
        let open = open.iter().map(|each| (each.partition.clone(), each.open)).collect();
        super::ask(&transactions.context, leader, Query::Outcomes { coordinators, open, abort })
    });
    let mut outcomes = vec![Outcome::Abort; open.len()];
    for reply in join_all(queries.collect::<Vec<_>>()).await {
        match reply? {
            Reply::Outcomes(more) if more.len() == open.len() => merge(&mut outcomes, more),
            _ => return None,
        }
    }
    Some(outcomes)
}

fn merge(outcomes: &mut [Outcome], more: Vec<Outcome>) {
    outcomes.iter_mut().zip(more).for_each(|(outcome, other)| *outcome = other.max(*outcome));
}

/// The coordinators' side of [`inquire`].
pub(super) async fn answer(
    transactions: &Transactions,
    coordinators: &[(i32, LeaderEpoch)],
    open: &[(TopicPartition, OpenTransaction)],
    abort: bool,
) -> Result<Vec<Outcome>, ErrorCode> {
    let mut outcomes = vec![Outcome::Abort; open.len()];
    for &(index, epoch) in coordinators {
        let shard = transactions.coordinators.shard(index)?;
        if shard.epoch < epoch {
            return Err(ErrorCode::NOT_COORDINATOR);
        }
        let answer = shard.run(|hosted| hosted.machine.handle_inquiry(open, abort, coordinators::now()));
        merge(&mut outcomes, answer.await?);
    }
    Ok(outcomes)
}

/// Writes a marker for `open`, unless the log has one by now.
pub(super) async fn end(
    transactions: &Transactions,
    partition: &Arc<Partition>,
    open: OpenTransaction,
    commit: bool,
) -> Result<(), ErrorCode> {
    let (epoch, log) = {
        let state = partition.lock()?;
        (state.replica.leader_epoch().unwrap_or_default(), state.producer_log(open.producer_id))
    };
    let Some(log) = log.filter(|log| log.first == Some(open.first)) else { return Ok(()) };
    let marked = markers::write(transactions, partition.id, epoch, log.marker(commit), Some(open.scope())).await?;
    static LINES: LogLimit = LogLimit::new();
    if marked == Marked::Appended
        && let Some(unlogged) = LINES.admit()
    {
        let (producer, from) = (open.producer_id, open.first.offset);
        tracing::info!(%partition, producer, %from, commit, unlogged, "ended a transaction that had no marker");
    }
    Ok(())
}
