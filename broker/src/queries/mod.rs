//! Single questions from the controller's process or another broker.

mod records;

use std::sync::Arc;
use std::time::Duration;

use paceline_protocol::TopicId;
use paceline_protocol::query::{Query, ReplicaStatus, Reply};

use crate::control::Control;
use crate::coordinators::groups::Groups;
use crate::coordinators::transactions::{self, Transactions};
use crate::maintenance;
use crate::mirror::Mirrors;
use crate::remote::Remote;
use crate::replicas::MetadataCache;
use crate::replicas::view::View;
use crate::traffic::Traffic;

pub struct Answerer {
    pub cache: Arc<MetadataCache>,
    pub groups: Arc<Groups>,
    pub transactions: Arc<Transactions>,
    pub traffic: Arc<Traffic>,
    pub control: Arc<Control>,
    pub mirrors: Arc<Mirrors>,
    pub remote: Arc<Remote>,
}

impl Answerer {
    pub async fn answer(&self, query: Query) -> Reply {
        match query {
            Query::Replicas(topic) => Reply::Replicas(replicas(&self.cache.view(), topic)),
            Query::Digest { .. } | Query::Keys { .. } | Query::Batches { .. } => {
                maintenance::answer(&self.cache.view(), query).await
            }
            Query::Records { partition, from } => {
                records::fetch(&self.cache.view(), &self.remote, partition, from).await
            }
            Query::OffsetsAt { partitions, unix_ms } => {
                records::offsets_at(&self.cache.view(), &self.remote, partitions, unix_ms).await
            }
            Query::Traffic { by, millis } => {
                let topics = self.cache.view().topic_counters();
                Reply::Traffic(self.traffic.sample(by, &topics, Duration::from_millis(millis)).await)
            }
            Query::Voter => {
                self.control.voter_status().map_or_else(|| Reply::Failed("it is no voter yet".into()), Reply::Voter)
            }
            Query::Mirrors | Query::MirrorPositions(_) | Query::CopyOffsets(_) | Query::SourceKeys { .. } => {
                self.mirrors.answer(query).await
            }
            Query::Backup { .. } | Query::CatalogEntry(_) => self.remote.answer(query).await,
            Query::Groups => self.groups.statuses(None).await,
            Query::Group(name) => self.groups.statuses(Some(&name)).await,
            Query::GroupLags(logs) => self.groups.lags(&self.cache.view().metadata, &logs.into_iter().collect()).await,
            Query::ResetOffsets { group, offsets } => {
                self.groups.reset(&group, offsets, &self.cache.view().metadata).await
            }
            Query::AddPartitionsToTxn { .. }
            | Query::WriteTxnMarkers { .. }
            | Query::Outcomes { .. }
            | Query::Transactions
            | Query::OpenTransactions
            | Query::AbortTransaction(_)
            | Query::AbortProducer(_) => transactions::answer(&self.transactions, query).await,
        }
    }
}

fn replicas(view: &View, topic: Option<TopicId>) -> Vec<ReplicaStatus> {
    let wanted = view.partitions().filter(|partition| topic.is_none_or(|topic| partition.id.topic == topic));
    let statuses = wanted.filter_map(|partition| {
        let state = partition.lock().ok()?;
        Some(ReplicaStatus {
            partition: partition.id,
            leader_epoch: state.replica.leader_epoch()?,
            log_start: state.log.start(),
            high_watermark: state.replica.high_watermark(),
            log_end: state.log.end(),
            compacted_to: state.log.compacted_to(),
            purge_version: Some(state.log.purged().version),
            bytes: state.log.bytes(),
            copied_bytes: state.copied_bytes,
            lists_keys: true,
            remote_start: Some(state.log.earliest()).filter(|earliest| *earliest < state.log.start()),
        })
    });
    statuses.collect()
}
