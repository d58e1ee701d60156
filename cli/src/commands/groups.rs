//! `paceline groups`: consumer groups and their lag.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use futures::future::join_all;
use paceline_protocol::metadata::{GROUPS_TOPIC, Metadata};
use paceline_protocol::query::{GroupStatus, Query, Reply};
use paceline_protocol::{Offset, PartitionId};
use serde::Serialize;

use crate::target::{Cluster, Place, Replicas};
use crate::terminal::{Output, cell, count, list, or_dash, printable, table, warn};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paceline groups --dev
  paceline groups billing -o json | jq .lag")]
pub struct Args {
    /// Show this group, partition by partition
    name: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Serialize)]
struct Group {
    name: String,
    /// `classic` or `consumer`.
    protocol: &'static str,
    state: String,
    members: u32,
    /// None if the lag of any partition is unknown.
    lag: Option<i64>,
    partitions: Vec<Position>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Position {
    topic: String,
    partition: i32,
    committed: Option<Offset>,
    high_watermark: Option<Offset>,
    lag: Option<i64>,
    client: Option<String>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = args.place.connect().await?;
    let metadata = cluster.metadata().await?;
    let (statuses, complete) = ask_coordinators(&cluster, &metadata, args.name.as_deref()).await;
    let replicas = cluster.replicas(&metadata, None).await;
    let groups: Vec<_> = statuses.into_values().map(|status| Group::new(status, &metadata, &replicas)).collect();
    let Some(name) = &args.name else {
        args.output.show(groups.as_slice(), overview)?;
        return Ok(if complete { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    };
    let group = groups.iter().find(|group| group.name == *name);
    args.output
        .show(group.with_context(|| format!("found no group {name:?}; `paceline groups` lists them"))?, detail)?;
    Ok(ExitCode::SUCCESS)
}

/// The groups by name, and whether every coordinator answered.
async fn ask_coordinators(
    cluster: &Cluster,
    metadata: &Metadata,
    only: Option<&str>,
) -> (BTreeMap<String, GroupStatus>, bool) {
    let partitions = metadata.topic_named(GROUPS_TOPIC).into_iter().flat_map(|topic| &topic.partitions);
    let coordinators: BTreeSet<_> = partitions.map(|partition| partition.leader).collect();
    let only = only.filter(|_| metadata.format() >= paceline_protocol::encoding::Format::SECOND);
    let answers = join_all(coordinators.into_iter().map(async |coordinator| {
        let broker = coordinator.with_context(|| format!("a partition of {GROUPS_TOPIC} has no leader"))?;
        match cluster.query(broker, only.map_or(Query::Groups, |name| Query::Group(name.to_owned()))).await? {
            Reply::Groups(groups) => Ok(groups),
            _ => bail!("broker {broker} answered another question"),
        }
    }));
    let (mut groups, mut complete) = (BTreeMap::new(), true);
    for answer in answers.await {
        match answer {
            Ok(found) => groups.extend(found.into_iter().map(|group| (group.name.clone(), group))),
            Err(error) => {
                warn(format_args!("some groups may be missing: {error:#}"));
                complete = false;
            }
        }
    }
    (groups, complete)
}

impl Group {
    fn new(status: GroupStatus, metadata: &Metadata, replicas: &Replicas) -> Self {
        let partitions = status.offsets.into_iter().map(|entry| {
            let log = metadata.topic_named(&entry.topic).and_then(|topic| {
                let leader = topic.partition(entry.partition)?.leader?;
                replicas.get(leader, PartitionId { topic: topic.id, index: entry.partition }).ok()
            });
            Position {
                committed: Some(entry.offset).filter(|offset| offset.0 >= 0),
                high_watermark: log.map(|log| log.high_watermark),
                // What retention has deleted will never be read.
                lag: log.map(|log| (log.high_watermark - entry.offset.max(log.earliest())).max(0)),
                topic: entry.topic,
                partition: entry.partition,
                client: entry.client,
            }
        });
        let partitions: Vec<_> = partitions.collect();
        let lag = partitions.iter().map(|position| position.lag).sum();
        let protocol = if status.is_consumer_protocol { "consumer" } else { "classic" };
        Self { name: status.name, protocol, state: status.state, members: status.members, lag, partitions }
    }
}

fn overview(groups: &[Group]) -> String {
    let rows = groups.iter().map(|group| {
        let topics: BTreeSet<_> = group.partitions.iter().map(|position| &position.topic).collect();
        vec![
            cell(&group.name),
            cell(&group.state),
            cell(group.members),
            cell(or_dash(group.lag)),
            cell(list(topics)),
            cell(group.protocol),
        ]
    });
    if groups.is_empty() {
        "No groups.".to_owned()
    } else {
        table(["GROUP", "STATE", "MEMBERS", "LAG", "TOPICS", "PROTOCOL"], rows)
    }
}

fn detail(group: &Group) -> String {
    let rows = group.partitions.iter().map(|position| {
        vec![
            cell(&position.topic),
            cell(position.partition),
            cell(or_dash(position.committed)),
            cell(or_dash(position.high_watermark)),
            cell(or_dash(position.lag)),
            cell(or_dash(position.client.as_ref())),
        ]
    });
    format!(
        "{}: {}, {}, lag {}, {} protocol\n\n{}",
        printable(&group.name),
        group.state,
        count(group.members, "member"),
        or_dash(group.lag),
        group.protocol,
        table(["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "CLIENT"], rows)
    )
}
