//! Asking other replicas for what a repair needs. These functions block.

use std::time::Duration;

use bytes::Bytes;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::{BrokerId, Offset, PartitionId};
use tokio::runtime::Handle;

use super::VolumeContext;

const PEER_TIMEOUT: Duration = Duration::from_secs(10);

/// Only in-sync replicas are asked: after an unclean election, what another calls committed may have been replaced.
pub fn sources(context: &VolumeContext, partition: PartitionId) -> Vec<BrokerId> {
    let view = context.broker.view();
    let peers = view.metadata.partition(partition).into_iter().flat_map(|state| state.isr.iter().chain(&state.elr));
    peers.copied().filter(|&peer| peer != context.broker.id).collect()
}

/// The first of the peer's sound batches in `from..to`.
pub fn fetch(
    context: &VolumeContext,
    peer: BrokerId,
    partition: PartitionId,
    from: Offset,
    to: Offset,
) -> Option<Bytes> {
    match ask(context, peer, Query::Batches { partition, from, to })? {
        Reply::Batches(batches) if !batches.is_empty() => Some(batches),
        _ => None,
    }
}

/// See [`paceline_protocol::epochs::Purged::version`].
pub fn purge_version(context: &VolumeContext, peer: BrokerId, partition: PartitionId) -> Option<u64> {
    let Reply::Replicas(replicas) = ask(context, peer, Query::Replicas(Some(partition.topic)))? else { return None };
    replicas.into_iter().find(|replica| replica.partition == partition)?.purge_version
}

fn ask(context: &VolumeContext, peer: BrokerId, query: Query) -> Option<Reply> {
    let asked = async { tokio::time::timeout(PEER_TIMEOUT, context.broker.ask(peer, query)).await.ok() };
    context.is_live().then(|| Handle::current().block_on(asked))?
}
