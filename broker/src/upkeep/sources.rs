//! Asking other replicas for what a repair needs. These functions block.

use std::time::Duration;

use bytes::Bytes;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::{BrokerId, Offset, PartitionId};
use tokio::runtime::Handle;

use super::Site;

const PEER_TIMEOUT: Duration = Duration::from_secs(10);

/// Only in-sync replicas are asked: after an unclean election, what another calls committed may have been replaced.
pub fn sources(site: &Site, partition: PartitionId) -> Vec<BrokerId> {
    let view = site.broker.view();
    let peers = view.metadata.partition(partition).into_iter().flat_map(|state| state.isr.iter().chain(&state.elr));
    peers.copied().filter(|&peer| peer != site.broker.id).collect()
}

/// The first of the peer's sound batches in `from..to`.
pub fn fetch(site: &Site, peer: BrokerId, partition: PartitionId, from: Offset, to: Offset) -> Option<Bytes> {
    match ask(site, peer, Query::Batches { partition, from, to })? {
        Reply::Batches(batches) if !batches.is_empty() => Some(batches),
        _ => None,
    }
}

/// See [`paceline_protocol::epochs::Purged::version`].
pub fn purge_version(site: &Site, peer: BrokerId, partition: PartitionId) -> Option<u64> {
    let Reply::Replicas(replicas) = ask(site, peer, Query::Replicas(Some(partition.topic)))? else { return None };
    replicas.into_iter().find(|replica| replica.partition == partition)?.purge_version
}

fn ask(site: &Site, peer: BrokerId, query: Query) -> Option<Reply> {
    let asked = async { tokio::time::timeout(PEER_TIMEOUT, site.broker.ask(peer, query)).await.ok() };
    site.is_live().then(|| Handle::current().block_on(asked))?
}
