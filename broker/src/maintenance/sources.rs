//! Asking other replicas for what a repair needs.

use std::time::Duration;

use bytes::Bytes;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::{BrokerId, Offset, PartitionId};

use super::VolumeContext;

const PEER_TIMEOUT: Duration = Duration::from_secs(10);

/// Only in-sync replicas are asked: after an unclean election, what another calls committed may have been replaced.
pub fn sources(context: &VolumeContext, partition: PartitionId) -> Vec<BrokerId> {
    let view = context.view();
    let peers = view.metadata.partition(partition).into_iter().flat_map(|state| state.isr.iter().chain(&state.elr));
    peers.copied().filter(|&peer| peer != context.shared.cache.me).collect()
}

/// The first of the peer's sound batches in `from..to`.
pub async fn fetch(
    context: &VolumeContext,
    peer: BrokerId,
    partition: PartitionId,
    from: Offset,
    to: Offset,
) -> Option<Bytes> {
    match ask(context, peer, Query::Batches { partition, from, to }).await? {
        Reply::Batches(batches) if !batches.is_empty() => Some(batches),
        _ => None,
    }
}

/// See [`paceline_protocol::epochs::Purged::version`].
pub async fn purge_version(context: &VolumeContext, peer: BrokerId, partition: PartitionId) -> Option<u64> {
    let Reply::Replicas(replicas) = ask(context, peer, Query::Replicas(Some(partition.topic))).await? else {
        return None;
    };
    replicas.into_iter().find(|replica| replica.partition == partition)?.purge_version
}

/// As [`fetch`], from the first peer that has any.
pub async fn fetch_any(context: &VolumeContext, partition: PartitionId, from: Offset, to: Offset) -> Option<Bytes> {
    for peer in sources(context, partition) {
        if let Some(batches) = fetch(context, peer, partition, from, to).await {
            return Some(batches);
        }
    }
    None
}

async fn ask(context: &VolumeContext, peer: BrokerId, query: Query) -> Option<Reply> {
    let answer = context.is_live().then(|| context.shared.peers.ask(&context.view().metadata, peer, query))?;
    tokio::time::timeout(PEER_TIMEOUT, answer).await.ok()
}
