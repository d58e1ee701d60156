//! Single questions from the controller's process or another broker.

use std::sync::Arc;

use futures::future::BoxFuture;
use paceline_protocol::TopicId;
use paceline_protocol::query::{Query, ReplicaStatus, Reply};

use crate::broker::Broker;
use crate::{groups, maintenance, transactions};

/// The work is done on the network threads, since it locks replicas.
pub fn answer(broker: Arc<Broker>, query: Query) -> BoxFuture<'static, Reply> {
    Box::pin(async move {
        let Some(network) = broker.network.get().cloned() else {
            return Reply::Failed(format!("broker {} is not registered yet", broker.id));
        };
        network.spawn(work_out(broker, query)).await.unwrap_or_else(|_| Reply::Failed("the broker is stopping".into()))
    })
}

async fn work_out(broker: Arc<Broker>, query: Query) -> Reply {
    match query {
        Query::Replicas(topic) => Reply::Replicas(replicas(&broker, topic)),
        Query::Digest { .. } | Query::Keys { .. } | Query::Batches { .. } => maintenance::answer(broker, query).await,
        Query::Groups => groups::statuses(&broker).await,
        Query::AddPartitionsToTxn { .. }
        | Query::WriteTxnMarkers { .. }
        | Query::Outcomes { .. }
        | Query::Transactions
        | Query::OpenTransactions
        | Query::AbortTransaction(_)
        | Query::AbortProducer(_) => transactions::answer(&broker, query).await,
    }
}

fn replicas(broker: &Broker, topic: Option<TopicId>) -> Vec<ReplicaStatus> {
    let view = broker.view();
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
