//! The group coordinators of this broker.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Weak};

use paceline_coordinator::Machine;
use paceline_coordinator::groups::{Groups as Coordinator, Reply, Ticket};
use paceline_protocol::LeaderEpoch;
use paceline_protocol::metadata::{GROUPS_TOPIC, Metadata, Partition};
use paceline_protocol::query;
use paceline_protocol::transactions::{Scope, TransactionMarker};
use paceline_wire::ErrorCode;
use tokio::sync::oneshot;

use crate::broker::Broker;
use crate::coordinators::{self, Coordinators, Hosted};
use crate::transactions::{self, Marked, Writer};
use crate::view::View;

/// How many markers may pass while a commit is verified before that counts as a conflict.
const RECENT_MARKERS: usize = 1024;

pub type Groups = Coordinators<HostedGroups>;

/// The groups of one partition, and the requests that wait for them.
pub struct HostedGroups {
    pub machine: Coordinator,
    /// The machine answers every ticket, and holds at most two for a member.
    waiting: HashMap<Ticket, oneshot::Sender<Reply>>,
    tickets: Ticket,
    seen: Weak<Metadata>,
    /// A digest of the deleted topics whose offsets have been dropped.
    tombstones: Option<u128>,
    /// How many markers of each producer are queued but not yet in the log.
    closing: BTreeMap<i64, usize>,
    /// The producers of the last markers, newest first, and how many markers there have been.
    recent_markers: VecDeque<i64>,
    markers: usize,
}

impl Hosted for HostedGroups {
    const TOPIC: &'static str = GROUPS_TOPIC;

    fn new(view: &View, _: &Partition) -> Self {
        Self {
            machine: Coordinator::new(view.config.clone(), uuid::Uuid::new_v4().as_u128(), coordinators::now()),
            waiting: HashMap::new(),
            tickets: 0,
            seen: Weak::new(),
            tombstones: None,
            closing: BTreeMap::new(),
            recent_markers: VecDeque::new(),
            markers: 0,
        }
    }

    fn machine(&mut self) -> &mut (impl Machine + Send) {
        &mut self.machine
    }

    fn handle_loaded(&mut self) {
        self.machine.handle_loaded(coordinators::now());
    }

    fn refresh(&mut self, _: &Broker, view: &View, shards: usize) {
        self.machine.configure(view.config.clone(), shards);
        if self.seen.as_ptr() == Arc::as_ptr(&view.metadata) {
            return;
        }
        self.seen = Arc::downgrade(&view.metadata);
        let deleted = &view.metadata.tombstones;
        let digest = deleted.iter().fold(0, |digest, id| digest ^ id.0);
        if self.tombstones.replace(digest) != Some(digest) {
            self.machine.handle_deleted_topics(|_, id| deleted.contains(&id));
        }
    }

    fn deliver(&mut self) {
        while let Some((ticket, reply)) = self.machine.poll_reply() {
            if let Some(waiter) = self.waiting.remove(&ticket) {
                let _ = waiter.send(reply);
            }
        }
    }

    fn handle_marker(&mut self, marker: &TransactionMarker, outcome: Marked) {
        let producer = marker.producer_id;
        if let Some(queued) = self.closing.remove(&producer).filter(|queued| *queued > 1) {
            self.closing.insert(producer, queued - 1);
        }
        if outcome == Marked::Appended {
            self.machine.handle_marker(producer, marker.commit);
            self.markers += 1;
            self.recent_markers.truncate(RECENT_MARKERS - 1);
            self.recent_markers.push_front(producer);
        }
    }
}

impl HostedGroups {
    /// Whether a marker of this producer may have come since there had been `markers` of them.
    fn has_marker_since(&self, producer: i64, markers: usize) -> bool {
        let since = self.markers - markers;
        self.closing.contains_key(&producer)
            || since > self.recent_markers.len()
            || self.recent_markers.iter().take(since).any(|recent| *recent == producer)
    }
}

/// Runs on the network runtime once the broker is registered.
pub async fn run(broker: Arc<Broker>) {
    broker.groups.run(&broker).await;
}

/// Gives a request to the coordinator of `group`, and returns the result once it is committed.
pub async fn request<T>(
    broker: &Arc<Broker>,
    group: &str,
    request: impl FnOnce(&mut Coordinator) -> Result<T, ErrorCode>,
) -> Result<T, ErrorCode> {
    broker.groups.shard_for(broker, group)?.run(broker, |hosted| request(&mut hosted.machine)).await
}

/// As [`request`], for a request that is answered by ticket.
pub async fn wait_for_reply(
    broker: &Arc<Broker>,
    group: &str,
    request: impl FnOnce(&mut Coordinator, Ticket),
) -> Result<Reply, ErrorCode> {
    let shard = broker.groups.shard_for(broker, group)?;
    shard.ready().await?;
    let (sender, receiver) = oneshot::channel();
    shard.act(broker, |hosted| {
        hosted.tickets += 1;
        hosted.waiting.insert(hosted.tickets, sender);
        request(&mut hosted.machine, hosted.tickets);
    })?;
    let reply = receiver.await.map_err(|_| ErrorCode::NOT_COORDINATOR)?;
    shard.committed(broker).await.map(|()| reply)
}

/// As [`request`], once it is certain that a marker will follow what the request writes.
pub async fn request_in_transaction(
    broker: &Arc<Broker>,
    group: &str,
    writer: Writer<'_>,
    request: impl FnOnce(&mut Coordinator) -> Result<(), ErrorCode>,
) -> Result<(), ErrorCode> {
    const ASK_AGAIN: ErrorCode = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS;
    let shard = broker.groups.shard_for(broker, group)?;
    shard.ready().await?;
    let look = |hosted: &mut HostedGroups| hosted.markers;
    let partition = broker.view().partition(shard.id).ok_or(ErrorCode::NOT_COORDINATOR)?.clone();
    // The first round may wait out the marker of the transaction before, and so see that as a conflict.
    let mut request = Some(request);
    for _ in 0..2 {
        let markers = shard.act(broker, look)?;
        let check = transactions::verify(broker, writer, &partition, ASK_AGAIN).await.map_err(|code| match code {
            ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::KAFKA_STORAGE_ERROR => ErrorCode::NOT_COORDINATOR,
            code => code,
        })?;
        if partition.lock().and_then(|mut state| state.admit_transactional(&check)).is_err() {
            continue;
        }
        let result = shard.act(broker, |hosted| {
            let request = request.take_if(|_| !hosted.has_marker_since(writer.producer.id, markers))?;
            Some(request(&mut hosted.machine))
        })?;
        if let Some(result) = result {
            return shard.committed(broker).await.and(result);
        }
    }
    Err(ASK_AGAIN)
}

/// Ends a transaction in one partition of `__consumer_offsets`.
pub async fn write_marker(
    broker: &Arc<Broker>,
    index: i32,
    epoch: LeaderEpoch,
    marker: TransactionMarker,
    scope: Option<Scope>,
) -> Result<Marked, ErrorCode> {
    let shard = broker
        .groups
        .shard(broker, index)
        .ok()
        .filter(|shard| shard.epoch == epoch)
        .ok_or(ErrorCode::NOT_COORDINATOR)?;
    shard.ready().await?;
    let committed =
        shard.queue_marker(marker, scope, |hosted| *hosted.closing.entry(marker.producer_id).or_default() += 1)?;
    committed.await.map_err(|_| ErrorCode::NOT_COORDINATOR)
}

/// The answer to [`query::Query::Groups`].
pub async fn statuses(broker: &Arc<Broker>) -> query::Reply {
    match broker.groups.gather(broker, |hosted| hosted.machine.statuses().collect()).await {
        Ok(groups) => query::Reply::Groups(groups),
        Err(error) => query::Reply::Failed(format!("a group coordinator is not ready: {error}")),
    }
}
