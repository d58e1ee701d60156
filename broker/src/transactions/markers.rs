//! Writing the markers of a decided transaction: the coordinator's side and the partitions'.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use paceline_coordinator::transactions::Ending;
use paceline_protocol::metadata::GROUPS_TOPIC;
use paceline_protocol::query::{Query, TransactionMarker};
use paceline_protocol::{LeaderEpoch, PartitionId};
use paceline_records::Marker;
use paceline_wire::ErrorCode;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{HostedTransactions, QUERY_TIMEOUT};
use crate::broker::Broker;
use crate::clock;
use crate::hosting::{self, Shard};
use crate::partition::{Appended, Locked, Write};

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LONGEST_BACKOFF: Duration = Duration::from_millis(250);
const REMEMBERED_PER_GENERATION: usize = 32_768;

/// What became of a marker that was offered to a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marked {
    Appended,
    /// The log holds it already, or has seen a later epoch of its producer, which comes only after it.
    Redundant,
    /// A later coordinator has written here.
    Fenced,
}

impl Marked {
    pub fn code(self) -> ErrorCode {
        if self == Self::Fenced { ErrorCode::TRANSACTION_COORDINATOR_FENCED } else { ErrorCode::NONE }
    }
}

/// The last marker written for each producer in each partition, in two generations to bound their number.
///
/// A coordinator that gets no answer sends its marker again. If the first copy then arrived during the producer's
/// next transaction it would end that one, and for older clients no epoch tells the two apart.
#[derive(Default)]
pub struct WrittenMarkers(Mutex<[HashMap<Place, Stamp>; 2]>);

/// A partition in one leader epoch, and a producer ID.
type Place = (PartitionId, LeaderEpoch, i64);
/// A coordinator epoch and a serial.
type Stamp = (LeaderEpoch, u64);

impl WrittenMarkers {
    fn last(&self, place: Place) -> Option<Stamp> {
        self.0.lock().iter().find_map(|generation| generation.get(&place).copied())
    }

    fn note(&self, place: Place, stamp: Stamp) {
        let [young, old] = &mut *self.0.lock();
        if young.len() >= REMEMBERED_PER_GENERATION {
            *old = std::mem::take(young);
        }
        young.insert(place, stamp);
    }
}

/// Sends the markers until every partition has committed its own, and then completes the transaction.
pub(super) async fn complete(broker: Arc<Broker>, shard: Arc<Shard<HostedTransactions>>, ending: Ending) {
    let Ending { transactional_id, producer, commit, partitions, serial } = ending;
    let marker = TransactionMarker {
        producer_id: producer.id,
        producer_epoch: producer.epoch,
        commit,
        coordinator_epoch: shard.epoch,
        serial,
    };
    let metadata = broker.view().metadata.clone();
    let known = partitions
        .into_iter()
        .filter_map(|(topic, index)| Some(PartitionId { topic: metadata.topic_named(&topic)?.id, index }));
    let mut unmarked: BTreeSet<_> = known.collect();
    drop(metadata);
    let mut backoff = FIRST_BACKOFF;
    while !send(&broker, marker, &mut unmarked).await {
        sleep(backoff).await;
        backoff = LONGEST_BACKOFF.min(backoff * 2);
    }
    // If this coordinator has resigned, the next one writes the markers again.
    let _ = shard.act(&broker, |hosted| hosted.machine.handle_marked(&transactional_id, hosting::now()));
}

/// One attempt. Returns whether none is left.
async fn send(broker: &Arc<Broker>, marker: TransactionMarker, unmarked: &mut BTreeSet<PartitionId>) -> bool {
    let mut by_leader: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let view = broker.view();
    unmarked.retain(|&id| {
        let Some(partition) = view.metadata.partition(id) else { return false };
        if let Some(leader) = partition.leader {
            by_leader.entry(leader).or_default().push((id, partition.leader_epoch));
        }
        true
    });
    let queries = by_leader.iter().map(|(&leader, partitions)| {
        super::ask(broker, leader, Query::Mark { marker, partitions: partitions.clone() }, partitions.len())
    });
    let answers = join_all(queries.collect::<Vec<_>>()).await;
    for (partitions, codes) in by_leader.values().zip(answers) {
        for ((id, _), _) in partitions.iter().zip(codes.unwrap_or_default()).filter(|(_, code)| code.is_ok()) {
            unmarked.remove(id);
        }
    }
    unmarked.is_empty()
}

/// The leader's side of [`complete`].
pub(super) async fn answer(
    broker: &Arc<Broker>,
    marker: TransactionMarker,
    partitions: Vec<(PartitionId, LeaderEpoch)>,
) -> Vec<ErrorCode> {
    let writes = partitions.into_iter().map(|(id, epoch)| async move {
        let written = timeout(QUERY_TIMEOUT / 2, write(broker, id, epoch, marker)).await;
        written.unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT)).unwrap_or_else(|code| code)
    });
    join_all(writes.collect::<Vec<_>>()).await
}

async fn write(
    broker: &Arc<Broker>,
    id: PartitionId,
    epoch: LeaderEpoch,
    marker: TransactionMarker,
) -> Result<ErrorCode, ErrorCode> {
    let partition = broker.view().partition(id).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?.clone();
    if &*partition.topic == GROUPS_TOPIC {
        return crate::groups::write_marker(broker, id.index, epoch, marker).await;
    }
    // A redundant marker also waits, since the one that made it so may not be committed yet.
    let (marked, end) = {
        let mut state = partition.lock()?;
        (append_marker(broker, &mut state, epoch, &marker)?, state.log.end())
    };
    let whole_log = Appended { epoch, base: end, end, log_start: end, await_commit: true };
    poll_fn(|context| partition.poll_commit(context, &whole_log)).await.map(|()| marked.code())
}

/// Appends the marker if this broker leads in `epoch`, unless it is a late copy.
pub fn append_marker(
    broker: &Broker,
    state: &mut Locked<'_>,
    epoch: LeaderEpoch,
    marker: &TransactionMarker,
) -> Result<Marked, ErrorCode> {
    state.check_leader().and(state.check_epoch(epoch.0))?;
    let (place, stamp) = ((state.partition.id, epoch, marker.producer_id), (marker.coordinator_epoch, marker.serial));
    match broker.transactions.written.last(place) {
        Some(last) if last.0 > stamp.0 => return Ok(Marked::Fenced),
        Some(last) if last >= stamp => return Ok(Marked::Redundant),
        _ => {}
    }
    let control = Marker { commit: marker.commit, coordinator_epoch: marker.coordinator_epoch.0 };
    let (batch, header) = control.batch(marker.producer_id, marker.producer_epoch, clock::wall_ms());
    match state.append(Write { batch, header, acks_all: true, verified_at: None }).map_err(|failure| failure.code) {
        Ok(_) => {
            broker.transactions.written.note(place, stamp);
            Ok(Marked::Appended)
        }
        Err(ErrorCode::INVALID_PRODUCER_EPOCH) => Ok(Marked::Redundant),
        Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED) => Ok(Marked::Fenced),
        Err(code) => Err(code),
    }
}
