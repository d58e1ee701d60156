//! Writing the markers of a decided transaction: the coordinator's side and the partitions'.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use paceline_coordinator::TopicPartition;
use paceline_coordinator::transactions::Ending;
use paceline_protocol::metadata::GROUPS_TOPIC;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::transactions::{Position, Scope, TransactionMarker};
use paceline_protocol::{LeaderEpoch, PartitionId};
use paceline_wire::ErrorCode;
use tokio::time::{sleep, timeout};

use super::{HostedTransactions, QUERY_TIMEOUT, Transactions};
use crate::coordinators::{self, Context, Shard};
use crate::replicas::partition::{Appended, Marked};

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LONGEST_BACKOFF: Duration = Duration::from_millis(250);

/// Sends the markers until every partition has committed its own, and then completes the transaction.
pub(super) async fn complete(shard: Arc<Shard<HostedTransactions>>, ending: Ending) {
    let marker = ending.marker(shard.epoch, shard.committed_end());
    let metadata = shard.context.cache.view().metadata.clone();
    let known = ending.partitions.into_iter().filter_map(|((topic, index), scope)| {
        Some((PartitionId { topic: metadata.topic_named(&topic)?.id, index }, ((topic, index), scope)))
    });
    let mut unmarked: BTreeMap<_, _> = known.collect();
    drop(metadata);
    let (mut backoff, mut ends) = (FIRST_BACKOFF, BTreeMap::new());
    while !send(&shard.context, marker, &mut unmarked, &mut ends).await {
        sleep(backoff).await;
        backoff = LONGEST_BACKOFF.min(backoff * 2);
    }
    // If this coordinator has resigned, the next one writes the markers again.
    let _ = shard.act(|hosted| hosted.machine.handle_marked(&ending.transactional_id, &ends, coordinators::now()));
}

/// One attempt. Returns whether none is left.
async fn send(
    context: &Context,
    marker: TransactionMarker,
    unmarked: &mut BTreeMap<PartitionId, (TopicPartition, Option<Scope>)>,
    ends: &mut BTreeMap<TopicPartition, Position>,
) -> bool {
    let mut by_leader: BTreeMap<_, (Vec<_>, Vec<_>)> = BTreeMap::new();
    let view = context.cache.view();
    unmarked.retain(|&id, (_, scope)| {
        let Some(partition) = view.metadata.partition(id) else { return false };
        if let Some(leader) = partition.leader {
            by_leader.entry(leader).or_default().extend([((id, partition.leader_epoch), *scope)]);
        }
        true
    });
    let queries = by_leader.iter().map(|(&leader, (partitions, scopes))| {
        super::ask(
            context,
            leader,
            Query::WriteTxnMarkers { marker, partitions: partitions.clone(), scopes: scopes.clone() },
        )
    });
    let answers = join_all(queries.collect::<Vec<_>>()).await;
    for ((partitions, _), answer) in by_leader.values().zip(answers) {
        let marked: Vec<_> = match answer {
            Some(Reply::MarkerEnds(ends)) => ends.into_iter().map(|end| (end.is_some(), end)).collect(),
            answer => super::codes(answer).map(|code| (code.is_ok(), None)).collect(),
        };
        for ((id, _), (_, end)) in partitions.iter().zip(marked).filter(|(_, (is_marked, _))| *is_marked) {
            ends.extend(unmarked.remove(id).map(|(name, _)| name).zip(end));
        }
    }
    unmarked.is_empty()
}

/// The leader's side of [`complete`].
pub(super) async fn answer(
    transactions: &Transactions,
    marker: TransactionMarker,
    partitions: Vec<(PartitionId, LeaderEpoch)>,
    scopes: Vec<Option<Scope>>,
) -> Reply {
    let is_from_old_release = scopes.is_empty();
    let scopes = scopes.into_iter().chain(std::iter::repeat(None));
    let writes = partitions.into_iter().zip(scopes).map(|((id, leader_epoch), scope)| async move {
        if write(transactions, id, leader_epoch, marker, scope).await? == Marked::Fenced {
            return Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED);
        }
        let partition = transactions.view().partition(id).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?.clone();
        let state = partition.lock()?;
        // A marker that is sent again after a lost tail may find the producer's next transaction here.
        let next = state.producer_log(marker.producer_id).and_then(|log| log.first);
        Ok(next.unwrap_or(Position { topic: id.topic, leader_epoch, offset: state.log.end() }))
    });
    let ends = join_all(writes.collect::<Vec<_>>()).await.into_iter();
    if is_from_old_release {
        Reply::Codes(ends.map(|end| end.err().unwrap_or_default().0).collect())
    } else {
        Reply::MarkerEnds(ends.map(Result::ok).collect())
    }
}

/// Offers the marker to a partition that this broker leads in `epoch`, and waits for the commit.
pub(super) async fn write(
    transactions: &Transactions,
    id: PartitionId,
    epoch: LeaderEpoch,
    marker: TransactionMarker,
    scope: Option<Scope>,
) -> Result<Marked, ErrorCode> {
    let partition = transactions.view().partition(id).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?.clone();
    let written = async {
        if &*partition.topic == GROUPS_TOPIC {
            return transactions.groups.write_marker(id.index, epoch, marker, scope).await;
        }
        // A redundant marker also waits, since the one that made it so may not be committed yet.
        let (marked, end) = {
            let mut state = partition.lock()?;
            (state.append_marker(epoch, &marker, scope)?, state.log.end())
        };
        let whole_log = Appended { epoch, base: end, end, log_start: end, await_commit: true };
        poll_fn(|context| partition.poll_commit(context, &whole_log)).await.map(|()| marked)
    };
    timeout(QUERY_TIMEOUT / 2, written).await.unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT))
}
