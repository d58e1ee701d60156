//! Single questions from the controller's process or another broker.

use std::sync::Arc;

use paceline_protocol::TopicId;
use paceline_protocol::query::{Query, ReplicaStatus, Reply};

use crate::coordinators::groups::Groups;
use crate::coordinators::transactions::{self, Transactions};
use crate::maintenance;
use crate::replicas::MetadataCache;
use crate::replicas::view::View;

pub struct Answerer {
    pub cache: Arc<MetadataCache>,
    pub groups: Arc<Groups>,
    pub transactions: Arc<Transactions>,
}

impl Answerer {
    pub async fn answer(&self, query: Query) -> Reply {
        match query {
            Query::Replicas(topic) => Reply::Replicas(replicas(&self.cache.view(), topic)),
            Query::Digest { .. } | Query::Keys { .. } | Query::Batches { .. } => {
                maintenance::answer(&self.cache.view(), query).await
            }
            Query::Groups => self.groups.statuses().await,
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
        })
    });
    statuses.collect()
}
