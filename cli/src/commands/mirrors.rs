//! `paceline mirrors`: how far each copy is.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::HumanDuration;
use paceline_protocol::mirror::{MirrorStatus, Phase};
use paceline_protocol::query::{Query, Reply};
use serde::Serialize;

use crate::target::{Cluster, Place, within};
use crate::terminal::{Output, Tone, cell, or_dash, printable, progress_bar, table};

const POLL: Duration = Duration::from_millis(250);
/// The first look at a source that does not answer takes this long.
const FIRST_LOOK: Duration = Duration::from_secs(25);

#[derive(clap::Args)]
#[command(after_help = "\
LAG counts offsets. With a name, it exits with 1 if a topic has failed.

Examples:
  paceline mirrors -n streams
  paceline mirrors from-kafka --wait --dev")]
pub struct Args {
    /// Show this mirror's topics
    name: Option<String>,
    /// Show progress until every topic is Following or Promoted
    #[arg(short, long, requires = "name")]
    wait: bool,
    /// Wait at most this long
    #[arg(long, value_name = "SECONDS", requires = "wait")]
    timeout: Option<u64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Serialize)]
struct Row {
    phase: Phase,
    ready: bool,
    #[serde(flatten)]
    status: MirrorStatus,
}

impl From<MirrorStatus> for Row {
    fn from(status: MirrorStatus) -> Self {
        Row { phase: status.phase(), ready: status.is_ready(), status }
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = args.place.connect().await?;
    let Some(name) = &args.name else {
        let rows = Vec::from_iter(statuses(&cluster, None).await?.into_iter().map(Row::from));
        return args.output.show(rows.as_slice(), overview).map(|()| ExitCode::SUCCESS);
    };
    let status = match args.wait {
        true => within(args.timeout, "the mirror", follow(&cluster, name)).await?,
        false => find(&cluster, name).await?,
    };
    let row = Row::from(status);
    args.output.show(&row, detail)?;
    Ok(if row.phase == Phase::Failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// It waits for the coordinator to have seen the latest declaration of each.
async fn statuses(cluster: &Cluster, name: Option<&str>) -> Result<Vec<MirrorStatus>> {
    let began = std::time::Instant::now();
    loop {
        let metadata = cluster.metadata().await?;
        let wanted =
            Vec::from_iter(metadata.declared.mirrors.iter().filter(|(it, _)| name.is_none_or(|name| name == *it)));
        let seen = match metadata.coordinator().filter(|_| !wanted.is_empty()) {
            Some(coordinator) => match cluster.query(coordinator, Query::Mirrors).await {
                Ok(Reply::Mirrors(seen)) => seen,
                _ => Vec::new(),
            },
            None => Vec::new(),
        };
        let current = wanted
            .iter()
            .map(|(name, mirror)| seen.iter().find(|it| (&it.name, it.revision) == (name, mirror.revision)));
        match current.map(Option::<&_>::cloned).collect() {
            Some(statuses) => return Ok(statuses),
            None if began.elapsed() > FIRST_LOOK => {
                bail!("no broker has reported on the mirrors; see `paceline status`")
            }
            None => tokio::time::sleep(POLL).await,
        }
    }
}

async fn find(cluster: &Cluster, name: &str) -> Result<MirrorStatus> {
    let found = statuses(cluster, Some(name)).await?.pop();
    found.with_context(|| format!("there is no mirror {name:?}; `paceline mirrors` lists them"))
}

/// Shows a progress bar until the mirror is ready, or a topic has failed.
pub async fn follow(cluster: &Cluster, name: &str) -> Result<MirrorStatus> {
    let (bar, mut most, mut told) = (progress_bar(100).with_prefix(name.to_owned()), 1, None);
    loop {
        let status = find(cluster, name).await?;
        let Some(obstacle) = status.obstacle().filter(|_| status.phase() != Phase::Failed) else { return Ok(status) };
        most = status.lag.max(most);
        bar.set_position(100 - (u128::from(status.lag) * 100).div_ceil(most.into()) as u64);
        bar.set_message(match time_left(&status).filter(|_| status.problem.is_none()) {
            Some(left) => format!("{} records, {left} left", status.lag),
            None => printable(&obstacle),
        });
        // A script's log shows why it waits, too.
        if bar.is_hidden() && status.problem != told {
            status.problem.iter().for_each(crate::terminal::warn);
            told = status.problem;
        }
        tokio::time::sleep(POLL).await;
    }
}

fn time_left(status: &MirrorStatus) -> Option<String> {
    let seconds = status.seconds_left.filter(|_| !status.is_ready())?;
    Some(format!("{:#}", HumanDuration(Duration::from_secs(seconds))))
}

fn phase_cell(phase: Phase) -> comfy_table::Cell {
    let tone = match phase {
        Phase::Failed => Tone::Bad,
        Phase::Following | Phase::Promoted => Tone::Good,
        Phase::Copying | Phase::Promoting => Tone::Plain,
    };
    tone.cell(format!("{phase:?}"))
}

fn overview(rows: &[Row]) -> String {
    let cells = |Row { phase, status, .. }: &Row| {
        let note = status.obstacle().or_else(|| status.warnings.first().cloned()).unwrap_or_default();
        let left = or_dash(time_left(status));
        vec![
            cell(&status.name),
            phase_cell(*phase),
            cell(status.topics.len()),
            cell(status.lag),
            cell(left),
            cell(note),
        ]
    };
    let header = ["MIRROR", "PHASE", "TOPICS", "LAG", "LEFT", "NOTE"];
    if rows.is_empty() { "No mirrors.".to_owned() } else { table(header, rows.iter().map(cells)) }
}

fn detail(row: &Row) -> String {
    let topics = row.status.topics.iter().map(|topic| {
        let note = topic.message.as_deref().unwrap_or_default();
        vec![cell(&topic.name), phase_cell(topic.phase), cell(or_dash(topic.lag)), cell(note)]
    });
    let mut parts = vec![overview(std::slice::from_ref(row)), table(["TOPIC", "PHASE", "LAG", "NOTE"], topics)];
    parts.extend(row.status.warnings.iter().map(|it| format!("{} {}", Tone::Warning.paint("warning:"), printable(it))));
    parts.join("\n\n")
}
