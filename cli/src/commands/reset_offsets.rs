//! `paceline reset-offsets`: move a consumer group that is not running.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use paceline_protocol::admin::Command;
use paceline_protocol::metadata::GROUPS_TOPIC;
use paceline_protocol::query::{GroupStatus, Query, Reply};
use paceline_protocol::{BrokerId, Offset, PartitionId};
use serde::Serialize;

use super::position::{Position, leader};
use crate::target::{Cluster, Place, topics_named};
use crate::terminal::{Output, cell, count, or_dash, remark, table};

const COORDINATORS_START: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "\
It shows the change and asks. Stop the group's members first.

Examples:
  paceline reset-offsets billing --to earliest --dev
  paceline reset-offsets billing --to 2026-01-31T09:00:00Z --topic orders --yes")]
pub struct Args {
    group: String,
    /// earliest, latest, an offset, a time with its zone, or an age such as 90m
    #[arg(long, value_name = "WHERE")]
    to: Position,
    /// Every partition of this topic; may be repeated [default: those that the group has offsets for]
    #[arg(long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Serialize)]
struct Change {
    topic: String,
    partition: i32,
    from: Option<Offset>,
    to: Offset,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (cluster, name) = (args.place.connect().await?, &args.group);
    let metadata = cluster.upgraded_metadata().await?;
    ensure!(!name.is_empty(), "the group's name is empty");
    let (coordinator, group) = find(&cluster, name).await?;
    let members = group.as_ref().map_or(0, |group| group.members);
    ensure!(members == 0, "group {name:?} has {}; stop them first", count(members, "member"));
    let committed = group.iter().flat_map(|group| &group.offsets).filter_map(|entry| {
        Some((PartitionId { topic: metadata.topic_named(&entry.topic)?.id, index: entry.partition }, entry.offset))
    });
    let committed = BTreeMap::from_iter(committed);
    let partitions: Vec<_> = match args.topics.is_empty() {
        true => committed.keys().copied().collect(),
        false => {
            topics_named(&metadata, &args.topics)?.iter().flat_map(|topic| topic.indexed()).map(|(id, _)| id).collect()
        }
    };
    ensure!(
        !partitions.is_empty(),
        "group {name:?} has no offsets; see `paceline groups`, or name a topic with --topic"
    );

    let offsets = args.to.resolve(&cluster, &metadata, &partitions).await?;
    let mut changes = Vec::from_iter(offsets.iter().filter_map(|(id, &to)| {
        let (topic, from) = (metadata.topic(id.topic)?.name.to_string(), committed.get(id).copied());
        Some(Change { topic, partition: id.index, from, to })
    }));
    changes.sort_by(|one, other| one.topic.cmp(&other.topic));
    if !args.yes {
        remark(render(&changes));
    }
    let question = if group.is_some() { "The group will skip or repeat records." } else { "This creates a new group." };
    super::confirm(question, args.yes)?;
    let query = Query::ResetOffsets { group: name.clone(), offsets: offsets.into_iter().collect() };
    cluster.query(coordinator, query).await.with_context(|| format!("cannot reset the offsets of {name:?}"))?;
    args.output.show(changes.as_slice(), |changes| {
        let done = format!("Reset {}.", count(changes.len(), "offset"));
        if args.yes { format!("{}\n{done}", render(changes)) } else { done }
    })?;
    Ok(ExitCode::SUCCESS)
}

/// The group's coordinator, and the group if it exists.
async fn find(cluster: &Cluster, name: &str) -> Result<(BrokerId, Option<GroupStatus>)> {
    if cluster.metadata().await?.topic_named(GROUPS_TOPIC).is_none() {
        cluster.command(Command::CreateInternalTopic(GROUPS_TOPIC.into())).await?;
        tokio::time::sleep(COORDINATORS_START).await;
    }
    let metadata = &cluster.metadata().await?;
    let topic = metadata.topic_named(GROUPS_TOPIC).context("the topic of the groups' offsets is missing")?;
    let index = paceline_coordinator::partition_for(name, topic.partitions.len());
    let coordinator = leader(metadata, PartitionId { topic: topic.id, index })?;
    let Reply::Groups(groups) = cluster.query(coordinator, Query::Group(name.to_owned())).await? else {
        bail!("broker {coordinator} answered another question")
    };
    Ok((coordinator, groups.into_iter().find(|group| group.name == name)))
}

fn render(changes: &[Change]) -> String {
    let row = |it: &Change| vec![cell(&it.topic), cell(it.partition), cell(or_dash(it.from)), cell(it.to)];
    table(["TOPIC", "PARTITION", "FROM", "TO"], changes.iter().map(row))
}
