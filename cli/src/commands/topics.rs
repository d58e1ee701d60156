//! `paceline topics`: topics, and their partitions with leader, ISR and lag.

use std::process::ExitCode;

use anyhow::Result;
use comfy_table::Cell;
use paceline_protocol::report::{PartitionDetail, ReplicaDetail, ReplicaState, TopicDetail, TopicReport, Verdict};
use paceline_resources::spell_bytes;

use super::status::tone;
use crate::target::Place;
use crate::terminal::{Output, Tone, cell, count, list, or_dash, printable, table};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paceline topics --dev
  paceline topics orders --dev
  paceline topics orders -o json | jq '.partitions[].leader'")]
pub struct Args {
    /// Show this topic, with each replica's rack, state and lag
    name: Option<String>,
    /// One line for each topic, in place of one for each partition
    #[arg(short, long, conflicts_with = "name")]
    summary: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = args.place.connect().await?;
    match &args.name {
        Some(name) => args.output.show(&cluster.topic(name).await?, replicas)?,
        None if args.summary => args.output.show(cluster.report().await?.topics.as_slice(), summary)?,
        None => args.output.show(cluster.topics().await?.as_slice(), partitions)?,
    }
    Ok(ExitCode::SUCCESS)
}

const NONE: &str = "No topics.";

fn summary(topics: &[TopicReport]) -> String {
    let rows = topics.iter().map(|topic| {
        let health = &topic.health;
        let worst = health.problems.first().filter(|_| health.verdict != Verdict::Healthy);
        vec![
            cell(&topic.name),
            cell(topic.partitions),
            cell(topic.replication_factor),
            cell(topic.min_isr),
            cell(or_dash(topic.bytes.map(spell_bytes))),
            cell(or_dash(topic.resource.as_ref())),
            tone(health.verdict).cell(worst.map_or(health.verdict.to_string(), |problem| problem.kind.to_string())),
        ]
    });
    let header = ["TOPIC", "PARTITIONS", "REPLICAS", "MIN ISR", "SIZE", "RESOURCE", "STATUS"];
    if topics.is_empty() { NONE.to_owned() } else { table(header, rows) }
}

fn leader(partition: &PartitionDetail) -> Cell {
    partition.leader.map_or_else(|| Tone::Bad.cell("none"), cell)
}

fn isr(partition: &PartitionDetail) -> Cell {
    let tone = match partition.isr.len() {
        size if size < partition.min_isr.into() => Tone::Bad,
        size if size < partition.replicas.len() => Tone::Warning,
        _ => Tone::Plain,
    };
    let eligible =
        if partition.elr.is_empty() { String::new() } else { format!(" (eligible {})", list(&partition.elr)) };
    tone.cell(format!("{}{eligible}", list(&partition.isr)))
}

fn offsets(partition: &PartitionDetail) -> Cell {
    cell(or_dash(partition.log_start.zip(partition.high_watermark).map(|(start, end)| format!("{start}..{end}"))))
}

fn partitions(topics: &[TopicDetail]) -> String {
    let rows = topics.iter().flat_map(|detail| {
        detail.partitions.iter().map(|partition| {
            let target = partition.moving_to.as_ref().map(|target| format!(" -> {}", list(target)));
            vec![
                cell(&detail.topic.name),
                cell(partition.partition),
                leader(partition),
                cell(list(partition.replicas.iter().map(|replica| replica.broker)) + &target.unwrap_or_default()),
                isr(partition),
                offsets(partition),
                cell(or_dash(partition.replicas.iter().filter_map(|replica| replica.lag).max())),
            ]
        })
    });
    let header = ["TOPIC", "PARTITION", "LEADER", "REPLICAS", "ISR", "OFFSETS", "LAG"];
    if topics.is_empty() { NONE.to_owned() } else { table(header, rows) }
}

fn replica(replica: &ReplicaDetail) -> [Cell; 5] {
    let tone = match replica.state {
        ReplicaState::Leader | ReplicaState::InSync => Tone::Good,
        ReplicaState::Adding | ReplicaState::Removing => Tone::Plain,
        ReplicaState::Lagging | ReplicaState::Refilling => Tone::Warning,
        ReplicaState::Offline => Tone::Bad,
    };
    [
        cell(replica.broker),
        cell(or_dash(replica.rack.as_ref())),
        tone.cell(replica.state),
        cell(or_dash(replica.lag)),
        cell(or_dash(replica.bytes.map(spell_bytes))),
    ]
}

fn replicas(detail: &TopicDetail) -> String {
    let topic = &detail.topic;
    let mut lines = vec![format!(
        "{}: {}, {}, {}, min ISR {}, {}",
        topic.name,
        tone(topic.health.verdict).paint(topic.health.verdict),
        count(topic.partitions, "partition"),
        count(topic.replication_factor, "replica"),
        topic.min_isr,
        topic.resource.as_ref().map_or("not declared".to_owned(), |name| format!("declared by Topic {name}")),
    )];
    lines.extend(detail.config.iter().map(|(key, value)| printable(&format!("  {key}={value}"))));
    lines.extend(topic.health.problems.iter().map(|problem| format!("{}: {}", problem.kind, problem.message)));
    let rows = detail.partitions.iter().flat_map(|partition| {
        let first = [cell(partition.partition), leader(partition), isr(partition), offsets(partition)];
        let heads = std::iter::once(first).chain(std::iter::repeat([""; 4].map(cell)));
        heads.zip(&partition.replicas).map(|(head, one)| head.into_iter().chain(replica(one)).collect())
    });
    let header = ["PARTITION", "LEADER", "ISR", "OFFSETS", "BROKER", "RACK", "STATE", "LAG", "SIZE"];
    format!("{}\n\n{}", lines.join("\n"), table(header, rows))
}
