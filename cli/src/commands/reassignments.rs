//! `paceline reassignments`: moves, their plans and their progress.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::HumanDuration;
use paceline_protocol::report::{Phase, PlanPreview, ReassignmentReport};
use paceline_resources::spell_bytes;

use crate::target::{Cluster, Place};
use crate::terminal::{Output, Tone, cell, count, list, or_dash, progress_bar, table};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paceline reassignments --dev
  paceline reassignments spread-orders --wait")]
pub struct Args {
    /// Show this one, with its plan
    name: Option<String>,
    /// Show a progress bar until it has ended
    #[arg(short, long, visible_alias = "watch", requires = "name")]
    wait: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = args.place.connect().await?;
    let Some(name) = &args.name else {
        args.output.show(cluster.report().await?.reassignments.as_slice(), overview)?;
        return Ok(ExitCode::SUCCESS);
    };
    let found = if args.wait { follow(&cluster, name).await? } else { find(&cluster, name).await? };
    args.output.show(&found, detail)?;
    Ok(if found.phase == Phase::Failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

pub async fn find(cluster: &Cluster, name: &str) -> Result<ReassignmentReport> {
    let found = cluster.report().await?.reassignments.into_iter().find(|one| one.name == name);
    found.with_context(|| format!("the controller has no reassignment {name}; `paceline reassignments` lists them"))
}

/// Shows a progress bar until the reassignment has ended or is planned.
pub async fn follow(cluster: &Cluster, name: &str) -> Result<ReassignmentReport> {
    let bar = progress_bar(100).with_prefix(name.to_owned());
    loop {
        let now = find(cluster, name).await?;
        if !is_under_way(&now) {
            return Ok(now);
        }
        bar.set_position(now.percent.into());
        bar.set_message(format!("{}, {}", now.phase, figures(&now)));
        tokio::time::sleep(POLL).await;
    }
}

pub fn is_under_way(one: &ReassignmentReport) -> bool {
    matches!(one.phase, Phase::Pending | Phase::Running)
}

fn moved(one: &ReassignmentReport) -> String {
    format!("{} of {}", spell_bytes(one.bytes_done), spell_bytes(one.bytes_total))
}

fn rate(bytes: u64) -> String {
    format!("{}/s", spell_bytes(bytes))
}

fn time_left(one: &ReassignmentReport) -> Option<HumanDuration> {
    one.seconds_left.filter(|_| one.phase == Phase::Running).map(|seconds| HumanDuration(Duration::from_secs(seconds)))
}

/// The figures of a move that makes headway, or else why it makes none.
fn figures(one: &ReassignmentReport) -> String {
    match time_left(one) {
        Some(left) => format!("{}, {}, {left:#} left", moved(one), rate(one.bytes_per_second)),
        None => one.message.clone(),
    }
}

/// Where it is, in one line.
pub fn progress(one: &ReassignmentReport) -> String {
    format!("{} {}%, {}", one.phase, one.percent, figures(one))
}

fn tone(phase: Phase) -> Tone {
    match phase {
        Phase::Completed => Tone::Good,
        Phase::Failed => Tone::Bad,
        Phase::Pending => Tone::Warning,
        Phase::Planned | Phase::Running | Phase::Cancelled => Tone::Plain,
    }
}

fn overview(all: &[ReassignmentReport]) -> String {
    if all.is_empty() {
        return "No reassignments.".to_owned();
    }
    let rows = all.iter().map(|one| {
        vec![
            cell(&one.name),
            tone(one.phase).cell(one.phase),
            cell(format!("{}%", one.percent)),
            cell(format!("{}/{}", one.partitions_done, one.partitions_total)),
            cell(moved(one)),
            cell(or_dash((one.phase == Phase::Running).then(|| rate(one.bytes_per_second)))),
            cell(or_dash(time_left(one).map(|left| format!("{left:#}")))),
        ]
    });
    table(["NAME", "PHASE", "DONE", "PARTITIONS", "MOVED", "RATE", "LEFT"], rows)
}

pub fn detail(one: &ReassignmentReport) -> String {
    let mut text = overview(std::slice::from_ref(one));
    let throttle = one.throttle.map(|bytes| format!("throttle: {} for each broker", rate(bytes)));
    let message = Some(one.message.clone()).filter(|message| !message.is_empty());
    for line in message.into_iter().chain(throttle).chain(one.warnings.iter().map(|one| format!("warning: {one}"))) {
        text += &format!("\n{line}");
    }
    if let Some(preview) = &one.plan {
        text += &format!("\n\n{}", plan(preview));
    }
    text
}

pub fn plan(plan: &PlanPreview) -> String {
    if plan.partitions == 0 {
        return "Plan: nothing needs to move.".to_owned();
    }
    let moves = plan.moves.iter().map(|one| {
        let partition = format!("{}-{}", one.topic, one.partition);
        vec![cell(partition), cell(list(&one.from)), cell(list(&one.to)), cell(spell_bytes(one.bytes))]
    });
    let more = match (plan.partitions as usize).saturating_sub(plan.moves.len()) {
        0 => String::new(),
        more => format!("\n... and {more} more"),
    };
    let loads = plan.brokers.iter().map(|one| {
        vec![
            cell(one.broker),
            cell(or_dash(one.rack.as_ref())),
            cell(format!("{} -> {}", one.before.replicas, one.after.replicas)),
            cell(format!("{} -> {}", one.before.leaders, one.after.leaders)),
            cell(format!("{} -> {}", spell_bytes(one.before.bytes), spell_bytes(one.after.bytes))),
        ]
    });
    format!(
        "Plan: change {}, copying {}.\n\n{}{more}\n\n{}",
        count(plan.partitions, "partition"),
        spell_bytes(plan.bytes),
        table(["PARTITION", "FROM", "TO", "TO COPY"], moves),
        table(["BROKER", "RACK", "REPLICAS", "LEADERS", "DATA"], loads),
    )
}
