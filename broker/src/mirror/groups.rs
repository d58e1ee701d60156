//! Reading groups' offsets at the source, and handing them to their coordinators here.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use paceline_mirror::{GroupOffsets, Layout, explain};
use paceline_protocol::admin::Command;
use paceline_protocol::metadata::{GROUPS_TOPIC, Metadata};
use paceline_protocol::mirror::{CopiedOffset, Mirror};
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::{Offset, PartitionId, TopicId};
use paceline_wire::{
    ErrorCode, FindCoordinatorRequest, ListGroupsRequest, OffsetFetchRequest, OffsetFetchRequestGroup, Str,
};
use tokio::time::timeout;

use super::Mirrors;
use super::source::Client;
use crate::coordinators;

const COPY_TIMEOUT: Duration = Duration::from_secs(5);
const GROUPS_PER_QUERY: usize = 500;

fn check(code: ErrorCode) -> Result<(), String> {
    if code.is_err() { Err(format!("cannot read the groups: {}", explain(code, "Describe on them"))) } else { Ok(()) }
}

/// The offsets of the groups that the mirror names, in the topics that follow it. No broker lists a group whose
/// coordinator is offline, so the `expected` ones are also asked for by name.
pub async fn list(
    client: &mut Client,
    metadata: &Metadata,
    (name, mirror): (&str, &Mirror),
    layout: &Layout,
    expected: Vec<String>,
) -> Result<GroupOffsets, String> {
    let following = metadata.topics().filter(|topic| metadata.mirror_of(topic) == Some(name)).filter(|topic| {
        topic.link().is_some_and(|link| link.failure.is_none() && layout.original(&topic.name, link).is_ok())
    });
    let following = BTreeMap::from_iter(following.map(|topic| (&*topic.name, topic.id)));
    let mut offsets = GroupOffsets::new();
    if mirror.groups.0.is_empty() {
        return Ok(offsets);
    }
    let listings = layout.brokers.values().map(|endpoint| (endpoint.clone(), ListGroupsRequest::default()));
    let mut unlisted = BTreeSet::from_iter(expected.into_iter().filter(|group| mirror.groups.matches(group)));
    let mut by_broker = BTreeMap::<i32, Vec<Str>>::new();
    for (broker, listing) in layout.brokers.keys().zip(client.call_each(listings.collect()).await) {
        let listing = listing?;
        check(listing.error_code)?;
        // Other kinds of group, such as Connect's and share groups, commit no offsets.
        let commits = |kind: &str| matches!(kind, "" | "consumer" | "streams");
        for group in
            listing.groups.into_iter().filter(|it| mirror.groups.matches(&it.group_id) && commits(&it.protocol_type))
        {
            unlisted.remove(&*group.group_id);
            by_broker.entry(*broker).or_default().push(group.group_id);
        }
    }
    if let Some(endpoint) = layout.brokers.values().next().filter(|_| !unlisted.is_empty()) {
        let coordinator_keys = unlisted.into_iter().map(Str::from).collect();
        let found = client.call(endpoint, FindCoordinatorRequest { coordinator_keys, ..Default::default() }).await?;
        for found in found.coordinators.into_iter().filter(|it| it.error_code != ErrorCode::GROUP_AUTHORIZATION_FAILED)
        {
            check(found.error_code)?;
            by_broker.entry(found.node_id).or_default().push(found.key);
        }
    }
    let mut requests = Vec::new();
    for (broker, groups) in by_broker {
        let endpoint = layout.brokers.get(&broker).ok_or("a group's coordinator at the source has gone")?;
        let groups =
            groups.into_iter().map(|group_id| OffsetFetchRequestGroup { group_id, topics: None, ..Default::default() });
        requests
            .push((endpoint.clone(), OffsetFetchRequest { groups: groups.collect(), ..OffsetFetchRequest::default() }));
    }
    for response in client.call_each(requests).await {
        for group in response?.groups.into_iter().filter(|group| group.error_code != ErrorCode::GROUP_ID_NOT_FOUND) {
            check(group.error_code)?;
            let own = offsets.entry(group.group_id.to_string()).or_default();
            for (topic, id) in group.topics.iter().filter_map(|topic| Some((topic, *following.get(&*topic.name)?))) {
                topic.partitions.iter().try_for_each(|partition| check(partition.error_code))?;
                own.extend(topic.partitions.iter().filter(|it| it.committed_offset >= 0).map(|it| CopiedOffset {
                    partition: PartitionId { topic: id, index: it.partition_index },
                    offset: Offset(it.committed_offset),
                    metadata: it.metadata.as_deref().unwrap_or_default().to_owned(),
                }));
            }
        }
    }
    Ok(offsets)
}

/// The groups here that have an offset in one of these topics.
pub async fn known_here(mirrors: &Mirrors, metadata: &Metadata, topics: &[TopicId]) -> Result<Vec<String>, String> {
    let partitions = topics.iter().filter_map(|id| metadata.topic(*id)).flat_map(|topic| topic.indexed());
    let logs = Vec::from_iter(partitions.map(|(id, _)| (id, Offset(0)..Offset(0))));
    let shards = metadata.topic_named(GROUPS_TOPIC).into_iter().flat_map(|topic| &topic.partitions);
    let mut names = Vec::new();
    for coordinator in BTreeSet::from_iter(shards.map(|partition| partition.leader)) {
        let coordinator = coordinator.ok_or_else(|| format!("a partition of {GROUPS_TOPIC} has no leader here"))?;
        match timeout(COPY_TIMEOUT, mirrors.peers.ask(metadata, coordinator, Query::GroupLags(logs.clone()))).await {
            Ok(Reply::GroupLags(groups)) => {
                names.extend(groups.into_iter().filter(|it| !it.lags.is_empty()).map(|it| it.name))
            }
            _ => return Err(format!("broker {coordinator} does not list its groups")),
        }
    }
    Ok(names)
}

/// Returns the groups that were left behind because they run here.
pub async fn copy(mirrors: &Mirrors, offsets: &GroupOffsets) -> Result<Vec<String>, String> {
    let failed = |cause: &dyn std::fmt::Display| format!("cannot store the groups' offsets here: {cause}");
    if !offsets.is_empty() && mirrors.cache.view().metadata.topic_named(GROUPS_TOPIC).is_none() {
        mirrors
            .controller
            .command(Command::CreateInternalTopic(GROUPS_TOPIC.into()))
            .await
            .map_err(|it| failed(&it))?;
    }
    let (view, mut by_coordinator) = (mirrors.cache.view(), BTreeMap::<_, Vec<_>>::new());
    for (group, offsets) in offsets {
        let (coordinator, _) = coordinators::locate(&view, GROUPS_TOPIC, group).map_err(|code| failed(&code))?;
        by_coordinator.entry(coordinator).or_default().push((group.clone(), offsets.clone()));
    }
    let metadata = &view.metadata;
    let copies = by_coordinator.into_iter().map(|(coordinator, groups)| async move {
        let mut refused = Vec::new();
        for some in groups.chunks(GROUPS_PER_QUERY) {
            let reply = mirrors.peers.ask(metadata, coordinator, Query::CopyOffsets(some.to_vec()));
            let Ok(Reply::Codes(codes)) = timeout(COPY_TIMEOUT, reply).await else {
                return Err(failed(&format!("broker {coordinator} does not answer")));
            };
            let results = some.iter().zip(codes.into_iter().map(ErrorCode));
            refused.extend(results.filter(|(_, code)| code.is_err()).map(|((group, _), code)| (group.clone(), code)));
        }
        Ok(refused)
    });
    let refused = join_all(Vec::from_iter(copies)).await.into_iter().collect::<Result<Vec<_>, _>>()?;
    let running = refused.into_iter().flatten().map(|(group, code)| match code {
        ErrorCode::NON_EMPTY_GROUP => Ok(group),
        code => Err(failed(&format!("group {group:?}: {code}"))),
    });
    running.collect()
}
