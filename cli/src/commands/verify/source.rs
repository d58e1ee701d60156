//! `paceline verify --source`: does a `read_committed` reader get the same from a mirrored topic as from its source?

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, stream};
use paceline_protocol::config::TopicConfig;
use paceline_protocol::metadata::{Metadata, Topic};
use paceline_protocol::query::{ListedRecord, Query, Reply};
use paceline_protocol::{BrokerId, Offset, PartitionId};

use super::compare::Fault;
use super::live_keys::LiveKeys;
use super::{Finding, PARTITIONS_AT_ONCE, Summary};
use crate::target::Cluster;
use crate::terminal::{count, progress_bar};

/// Stands for the source among the replicas that are compared.
const SOURCE: BrokerId = BrokerId(-1);

pub async fn compare(cluster: &Cluster, metadata: &Metadata, topics: &[&Topic]) -> Result<Summary> {
    let linked = topics.iter().filter_map(|topic| Some((*topic, topic.link()?)));
    let partitions = Vec::from_iter(linked.flat_map(|(topic, link)| {
        let mut source = TopicConfig::from_configs(&metadata.cluster, &link.source.config);
        source.cleanup_policy.compact |= TopicConfig::resolve(metadata, topic).cleanup_policy.compact;
        let partitions = topic.indexed().take(link.source.partitions);
        partitions.map(move |(id, placed)| (topic, id, placed.leader, source.cleanup_policy.compact))
    }));
    ensure!(!partitions.is_empty(), "no such topic follows a source; one that is promoted no longer does");
    let bar = progress_bar(partitions.len() as u64).with_prefix("Verifying");
    let mut summary = Summary { partitions: partitions.len(), replicas: partitions.len(), ..Summary::default() };
    let checks = partitions.into_iter().map(async |(topic, id, leader, is_compacted)| {
        let has_failed = topic.link().is_some_and(|link| link.failure.is_some());
        let fault = match leader {
            Some(leader) => compare_partition(cluster, id, leader, (is_compacted, has_failed)).await,
            None => Some(Fault::Unreadable("it has no leader".to_owned())),
        };
        (topic, id, leader.unwrap_or(SOURCE), fault, is_compacted)
    });
    let mut checks = stream::iter(checks).buffered(PARTITIONS_AT_ONCE);
    while let Some((topic, id, broker, fault, is_compacted)) = checks.next().await {
        bar.inc(1);
        let Some(fault) = fault else { continue };
        let (list, problem) = match &fault {
            Fault::LiveKeys { keys, .. } => {
                let differing = count(keys, if is_compacted { "key" } else { "record" });
                (&mut summary.faults, format!("the copy and the source disagree on {differing}"))
            }
            other => (&mut summary.unchecked, other.to_string()),
        };
        list.push(Finding {
            topic: topic.name.to_string(),
            partition: id.index,
            broker,
            offset: fault.offset(),
            problem,
        });
    }
    bar.finish_and_clear();
    Ok(summary)
}

async fn compare_partition(
    cluster: &Cluster,
    partition: PartitionId,
    leader: BrokerId,
    (is_compacted, has_failed): (bool, bool),
) -> Option<Fault> {
    let failed_at = match cluster.query(leader, Query::Keys { partition, from: Offset(0), to: Offset(0) }).await {
        Ok(Reply::Keys(listing)) if has_failed => Some(listing.high_watermark),
        _ => None,
    };
    let list = async |side, from, to| {
        let query = if side == SOURCE {
            Query::SourceKeys { partition, from, to }
        } else {
            Query::Keys { partition, from, to }
        };
        let Reply::Keys(mut listing) = cluster.query(leader, query).await? else {
            bail!("broker {leader} answered another question");
        };
        // A copy that has failed will never catch up, so only what both have is compared.
        if let Some(end) = failed_at {
            (listing.high_watermark, listing.last_stable) = (end, listing.last_stable.min(end));
        }
        if !is_compacted {
            listing.records.iter_mut().for_each(make_own_key);
        }
        Ok(listing)
    };
    LiveKeys::compare_all(list, &[SOURCE, leader], Default::default()).await.into_values().next()
}

/// Then no later record can stand in for it. Keys are compared in ranges, so they have to be spread evenly.
fn make_own_key(record: &mut ListedRecord) {
    record.checksum = Some(record.checksum.unwrap_or_default() ^ record.key as u64);
    record.key = u128::from(record.offset.0.unsigned_abs()).reverse_bits();
}
