//! The group coordinators of this broker.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, Weak};

use paceline_coordinator::Machine;
use paceline_coordinator::groups::{Committed, Groups as Coordinator, Identity, Reply, Ticket};
use paceline_protocol::metadata::{GROUPS_TOPIC, Metadata, Partition};
use paceline_protocol::mirror::CopiedOffset;
use paceline_protocol::query;
use paceline_protocol::transactions::{Scope, TransactionMarker};
use paceline_protocol::{LeaderEpoch, Offset, PartitionId};
use paceline_wire::ErrorCode;
use tokio::sync::oneshot;

use crate::coordinators::{self, Context, Coordinators, Hosted};
use crate::replicas::partition::Marked;
use crate::replicas::view::View;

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
    queued_markers: BTreeMap<i64, usize>,
}

impl Hosted for HostedGroups {
    const TOPIC: &'static str = GROUPS_TOPIC;

    fn new(context: &Context, view: &View, _: &Partition) -> Self {
        let mut machine = Coordinator::new(view.config.clone(), context.platform.random(), coordinators::now());
        machine.set_metadata(view.metadata.clone());
        Self {
            machine,
            waiting: HashMap::new(),
            tickets: 0,
            seen: Weak::new(),
            tombstones: None,
            queued_markers: BTreeMap::new(),
        }
    }

    fn machine(&mut self) -> &mut (impl Machine + Send) {
        &mut self.machine
    }

    fn handle_loaded(&mut self) {
        self.machine.handle_loaded(coordinators::now());
    }

    fn refresh(&mut self, _: &Context, view: &View, shards: usize) {
        self.machine.configure(view.config.clone(), shards);
        if self.seen.as_ptr() == Arc::as_ptr(&view.metadata) {
            return;
        }
        self.seen = Arc::downgrade(&view.metadata);
        self.machine.set_metadata(view.metadata.clone());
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
        if let Some(queued) = self.queued_markers.remove(&producer).filter(|queued| *queued > 1) {
            self.queued_markers.insert(producer, queued - 1);
        }
        if outcome == Marked::Appended {
            self.machine.handle_marker(producer, marker.commit);
        }
    }
}

impl HostedGroups {
    /// Whether a marker of this producer is on its way to the log, where the partition's fence cannot see it yet.
    pub fn has_queued_marker(&self, producer: i64) -> bool {
        self.queued_markers.contains_key(&producer)
    }
}

impl Groups {
    /// Gives a request to the coordinator of `group`, and returns the result once it is committed.
    pub async fn request<T>(
        &self,
        group: &str,
        request: impl FnOnce(&mut Coordinator) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        self.shard_for(group)?.run(|hosted| request(&mut hosted.machine)).await
    }

    /// As [`Groups::request`], for a request that is answered by ticket.
    pub async fn wait_for_reply(
        &self,
        group: &str,
        request: impl FnOnce(&mut Coordinator, Ticket),
    ) -> Result<Reply, ErrorCode> {
        let shard = self.shard_for(group)?;
        shard.ready().await?;
        let (sender, receiver) = oneshot::channel();
        shard.act(|hosted| {
            hosted.tickets += 1;
            hosted.waiting.insert(hosted.tickets, sender);
            request(&mut hosted.machine, hosted.tickets);
        })?;
        let reply = receiver.await.map_err(|_| ErrorCode::NOT_COORDINATOR)?;
        shard.committed().await.map(|()| reply)
    }

    /// Ends a transaction in one partition of `__consumer_offsets`.
    pub async fn write_marker(
        &self,
        index: i32,
        epoch: LeaderEpoch,
        marker: TransactionMarker,
        scope: Option<Scope>,
    ) -> Result<Marked, ErrorCode> {
        let shard = self.shard(index).ok().filter(|shard| shard.epoch == epoch).ok_or(ErrorCode::NOT_COORDINATOR)?;
        shard.ready().await?;
        let note = |hosted: &mut HostedGroups| *hosted.queued_markers.entry(marker.producer_id).or_default() += 1;
        shard.queue_marker(marker, scope, note)?.await.map_err(|_| ErrorCode::NOT_COORDINATOR)
    }

    /// The answer to [`query::Query::ResetOffsets`].
    pub async fn reset(&self, group: &str, offsets: Vec<(PartitionId, Offset)>, metadata: &Metadata) -> query::Reply {
        let offsets = offsets.into_iter().map(|(id, offset)| {
            let committed = Committed { offset: offset.0, leader_epoch: -1, topic_id: id.topic, ..Default::default() };
            Some(((metadata.topic(id.topic)?.name.to_string(), id.index), committed))
        });
        let Some(offsets) = offsets.collect() else { return query::Reply::Failed("a topic has been deleted".into()) };
        let nobody = Identity { member_id: "", instance_id: None, generation: -1 };
        match self.request(group, |it| it.handle_commit(group, nobody, None, offsets, coordinators::now())).await {
            Ok(()) => query::Reply::Committed,
            Err(ErrorCode::UNKNOWN_MEMBER_ID) => query::Reply::Failed("the group has members".into()),
            Err(error) => query::Reply::Failed(error.to_string()),
        }
    }

    /// The answer to [`query::Query::CopyOffsets`].
    pub async fn copy(&self, groups: Vec<(String, Vec<CopiedOffset>)>, metadata: &Metadata) -> query::Reply {
        let copies = groups.into_iter().map(|(group, offsets)| async move {
            let offsets = offsets.into_iter().filter_map(|CopiedOffset { partition: id, offset, metadata: note }| {
                let topic = metadata.topic(id.topic).filter(|topic| topic.link().is_some())?;
                let committed = Committed { offset: offset.0, leader_epoch: -1, topic_id: id.topic, metadata: note };
                Some(((topic.name.to_string(), id.index), committed))
            });
            let offsets = offsets.collect();
            let copied = self.request(&group, |it| it.handle_copy(&group, offsets, coordinators::now())).await;
            copied.err().unwrap_or(ErrorCode::NONE).0
        });
        query::Reply::Codes(futures::future::join_all(Vec::from_iter(copies)).await)
    }

    /// The answer to [`query::Query::Groups`] and [`query::Query::Group`].
    pub async fn statuses(&self, only: Option<&str>) -> query::Reply {
        let groups = self.gather(|hosted| hosted.machine.statuses(only).collect()).await;
        groups.map_or_else(not_ready, query::Reply::Groups)
    }

    /// The answer to [`query::Query::GroupLags`].
    pub async fn lags(&self, metadata: &Metadata, logs: &BTreeMap<PartitionId, Range<Offset>>) -> query::Reply {
        let lags = self.gather(|hosted| hosted.machine.statuses(None).map(|it| it.into_lag(metadata, logs)).collect());
        lags.await.map_or_else(not_ready, query::Reply::GroupLags)
    }
}

fn not_ready(error: ErrorCode) -> query::Reply {
    query::Reply::Failed(format!("a group coordinator is not ready: {error}"))
}
