//! `paceline elect`: preferred and unclean elections.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use paceline_protocol::admin::{Command, Election, Outcome, Reason, UncleanPreview};
use paceline_protocol::metadata::Metadata;
use paceline_protocol::{BrokerId, PartitionId};
use serde::Serialize;

use crate::target::{Cluster, Place, topics_named};
use crate::terminal::{Output, Tone, count, list, or_dash, remark, say};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paceline elect --dev
  paceline elect orders --partition 2
  paceline elect orders --unclean")]
pub struct Args {
    /// Only this topic
    topic: Option<String>,
    /// Only this partition of it
    #[arg(short, long, requires = "topic")]
    partition: Option<i32>,
    /// Give each partition without a leader to its best reachable replica, which may lose acknowledged records
    #[arg(long)]
    unclean: bool,
    /// Do not ask before an unclean election
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Serialize)]
struct Elected {
    topic: String,
    partition: i32,
    leader: Option<BrokerId>,
    error: Option<String>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = args.place.connect().await?;
    let mut partitions = scope(&*cluster.metadata().await?, &args)?;
    let mut stranded = false;
    if args.unclean {
        let previews = preview(&cluster, partitions).await?;
        // A script's JSON stays clean, and whoever is asked still sees the cost.
        let tell: fn(String) = if args.output.is_json() { remark } else { say };
        previews.iter().map(describe).for_each(tell);
        // Only what was shown is elected, whatever else loses its leader meanwhile.
        let chosen: Vec<_> = previews.iter().filter(|one| one.candidate.is_some()).map(|one| one.partition).collect();
        stranded = chosen.len() < previews.len();
        if !chosen.is_empty() {
            let question =
                format!("This may lose acknowledged records in {}, for good.", count(chosen.len(), "partition"));
            super::confirm(&question, args.yes)?;
        } else if stranded {
            bail!("no replica can be reached; start one of their brokers first");
        }
        partitions = Some(chosen);
    }
    let kind = if args.unclean { Election::Unclean } else { Election::Preferred };
    let results = elect(&cluster, kind, partitions).await?;
    args.output.show(results.as_slice(), |results| render(results, kind))?;
    Ok(if stranded || results.iter().any(|one| one.error.is_some()) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn scope(metadata: &Metadata, args: &Args) -> Result<Option<Vec<PartitionId>>> {
    let Some(name) = &args.topic else { return Ok(None) };
    let all = topics_named(metadata, std::slice::from_ref(name))?.into_iter().flat_map(|topic| topic.indexed());
    let chosen: Vec<_> = all.filter(|(id, _)| args.partition.is_none_or(|index| index == id.index)).collect();
    chosen.first().with_context(|| format!("topic {name} has no partition {}", or_dash(args.partition)))?;
    Ok(Some(chosen.iter().filter(|(_, one)| !args.unclean || one.leader.is_none()).map(|(id, _)| *id).collect()))
}

async fn preview(cluster: &Cluster, partitions: Option<Vec<PartitionId>>) -> Result<Vec<UncleanPreview>> {
    match cluster.command(Command::PreviewUnclean(partitions)).await? {
        Outcome::UncleanPreview(previews) => Ok(previews),
        other => bail!("the controller's answer was unexpected: {other:?}"),
    }
}

fn describe(preview: &UncleanPreview) -> String {
    let name = format!("{}-{}", preview.topic, preview.partition.index);
    let unheard = list(&preview.unheard);
    let Some((broker, end)) = preview.candidate else {
        return format!("{name}: none of its replicas ({unheard}) can be reached");
    };
    let mut text = format!(
        "{name}: broker {broker} would lead. Its log ends at offset {end}; any later record on broker {unheard} would be {}.",
        Tone::Bad.paint("lost")
    );
    if !preview.complete.is_empty() {
        text += &format!(
            "\n  Nothing is lost if you wait for a broker that held everything ({}) to return with its log intact.",
            list(&preview.complete)
        );
    }
    text
}

async fn elect(cluster: &Cluster, kind: Election, partitions: Option<Vec<PartitionId>>) -> Result<Vec<Elected>> {
    let results = match cluster.command(Command::Elect { kind, partitions }).await? {
        Outcome::Partitions(results) => results,
        other => bail!("the controller's answer was unexpected: {other:?}"),
    };
    let metadata = cluster.metadata().await?;
    let needed = results.into_iter().map(|(id, result)| (id, result.err()));
    let needed =
        needed.filter(|(_, refusal)| refusal.as_ref().is_none_or(|one| one.reason != Reason::ElectionNotNeeded));
    let mut results: Vec<_> = needed
        .map(|(id, refusal)| Elected {
            topic: or_dash(metadata.topic(id.topic).map(|topic| &topic.name)),
            partition: id.index,
            leader: metadata.partition(id).and_then(|partition| partition.leader),
            error: refusal.map(|refusal| refusal.message),
        })
        .collect();
    results.sort_by(|one, other| (&one.topic, one.partition).cmp(&(&other.topic, other.partition)));
    Ok(results)
}

fn render(results: &[Elected], kind: Election) -> String {
    let lines = results.iter().map(|one| match &one.error {
        None => format!("{}-{}: broker {} now leads", one.topic, one.partition, or_dash(one.leader)),
        Some(error) => format!("{}-{}: {}: {error}", one.topic, one.partition, Tone::Bad.paint("not elected")),
    });
    match (results, kind) {
        ([], Election::Preferred) => "Every partition is already led by its preferred replica.".to_owned(),
        ([], Election::Unclean) => "Every partition has a leader, so no unclean election is needed.".to_owned(),
        _ => lines.collect::<Vec<_>>().join("\n"),
    }
}
