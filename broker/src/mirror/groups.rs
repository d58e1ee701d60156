//! Reading groups' offsets at the source, and handing them to their coordinators here.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use paceline_mirror::{GroupOffsets, Layout, explain};
use paceline_protocol::admin::Command;
use paceline_protocol::metadata::{GROUPS_TOPIC, Metadata};
use paceline_protocol::mirror::{CopiedOffset, Mirror};
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::{Offset, PartitionId};
use paceline_wire::{ErrorCode, ListGroupsRequest, OffsetFetchRequest, OffsetFetchRequestGroup};
use tokio::time::timeout;

use super::Mirrors;
use super::source::Client;
use crate::coordinators;

const COPY_TIMEOUT: Duration = Duration::from_secs(5);
const GROUPS_PER_QUERY: usize = 500;

fn check(code: ErrorCode) -> Result<(), String> {
    if code.is_err() { Err(format!("cannot read the groups: {}", explain(code, "Describe on them"))) } else { Ok(()) }
}

/// The offsets of the groups that the mirror names, in the topics that follow it.
pub async fn list(
    client: &mut Client,
    metadata: &Metadata,
    (name, mirror): (&str, &Mirror),
    layout: &Layout,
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
    let mut requests = Vec::new();
    for (endpoint, listing) in layout.brokers.values().zip(client.call_each(listings.collect()).await) {
        let listing = listing?;
        check(listing.error_code)?;
        // Other kinds of group, such as Connect's and share groups, commit no offsets.
        let commits = |kind: &str| matches!(kind, "" | "consumer" | "streams");
        let named =
            listing.groups.into_iter().filter(|it| mirror.groups.matches(&it.group_id) && commits(&it.protocol_type));
        let groups = Vec::from_iter(named.map(|it| OffsetFetchRequestGroup {
            group_id: it.group_id,
            topics: None,
            ..Default::default()
        }));
        if !groups.is_empty() {
            requests.push((endpoint.clone(), OffsetFetchRequest { groups, ..OffsetFetchRequest::default() }));
        }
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

pub async fn copy(mirrors: &Mirrors, offsets: GroupOffsets) -> Result<(), String> {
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
        let (coordinator, _) = coordinators::locate(&view, GROUPS_TOPIC, &group).map_err(|code| failed(&code))?;
        by_coordinator.entry(coordinator).or_default().push((group, offsets));
    }
    let metadata = &view.metadata;
    let copies = by_coordinator.into_iter().map(|(coordinator, groups)| async move {
        let mut outcome = Ok(());
        for some in groups.chunks(GROUPS_PER_QUERY) {
            match timeout(COPY_TIMEOUT, mirrors.peers.ask(metadata, coordinator, Query::CopyOffsets(some.to_vec())))
                .await
            {
                Ok(Reply::Committed) => {}
                Ok(Reply::Failed(cause)) => outcome = Err(cause),
                _ => return Err(format!("broker {coordinator} does not answer")),
            }
        }
        outcome
    });
    join_all(Vec::from_iter(copies)).await.into_iter().collect::<Result<(), _>>().map_err(|cause| failed(&cause))
}
