//! `paceline status`: is it healthy, and if not, why and what to do.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use kube::api::ListParams;
use paceline_protocol::report::{BrokerPhase, BrokerReport, Report, RollPhase, Verdict};
use paceline_resources::conditions::{RECONCILING, STALLED};
use paceline_resources::latest::{BrokerCluster, BrokerClusterStatus, Condition, spell_bytes};
use serde::Serialize;

use super::reassignments;
use crate::target::{Cluster, Place};
use crate::terminal::{Output, Tone, cell, count, or_dash, printable, say, table};

const SHOWN_BROKERS: usize = 12;
const SHOWN_MOVES: usize = 3;
const SHOWN_EXAMPLES: usize = 3;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
#[command(after_help = "\
Exits with 0 if the cluster is healthy, 1 if it is not, and 2 if it cannot be asked.

Examples:
  paceline status --dev
  paceline status -n kafka --watch
  paceline status -o json | jq .health.counts")]
pub struct Args {
    /// Keep showing it as it changes
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = args.place.connect().await?;
    if args.watch {
        return watch(&args, cluster).await;
    }
    let status = Status::read(&cluster).await?;
    args.output.show(&status, render)?;
    Ok(if is_healthy(&status.report) && status.holding(STALLED).is_none() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// What the controller says, and on Kubernetes what the operator says.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    #[serde(flatten)]
    report: Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    broker_cluster: Option<BrokerClusterStatus>,
}

impl Status {
    async fn read(cluster: &Cluster) -> Result<Self> {
        let mut status = Self::default();
        if let Some((kubernetes, name)) = cluster.kubernetes() {
            // Listing them is the right that every command needs anyway.
            let named = ListParams::default().fields(&format!("metadata.name={name}"));
            let found = kubernetes.request(kubernetes.namespaced::<BrokerCluster>().list(&named)).await;
            status.broker_cluster = found.ok().and_then(|found| found.items.into_iter().next()?.status);
        }
        status.report = cluster.report().await.map_err(|error| match status.holding(STALLED) {
            Some(stalled) => error.context(format!("the BrokerCluster is stalled: {}", printable(&stalled.message))),
            None => error,
        })?;
        Ok(status)
    }

    fn holding(&self, kind: &str) -> Option<&Condition> {
        Condition::find(&self.broker_cluster.as_ref()?.conditions, kind).filter(|condition| condition.holds())
    }
}

async fn watch(args: &Args, cluster: Cluster) -> Result<ExitCode> {
    let mut shown = String::new();
    loop {
        let text = match Status::read(&cluster).await {
            Ok(status) if args.output.is_json() => serde_json::to_string(&status)?,
            Ok(status) => render(&status),
            Err(error) => {
                let error = format!("{error:#}");
                if args.output.is_json() { serde_json::json!({"error": error}).to_string() } else { error }
            }
        };
        if text != shown {
            match (args.output.is_json(), std::io::stdout().is_terminal()) {
                (true, _) => say(&text),
                (false, true) => say(format_args!("{CLEAR_SCREEN}{text}")),
                (false, false) => say(format_args!("{text}\n")),
            }
            shown = text;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn is_stalled(report: &Report) -> bool {
    report.roll.as_ref().is_some_and(|roll| roll.phase == RollPhase::Stalled)
}

fn is_healthy(report: &Report) -> bool {
    report.health.verdict == Verdict::Healthy && !is_stalled(report)
}

pub fn tone(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Healthy => Tone::Good,
        Verdict::Degraded => Tone::Warning,
        Verdict::Unavailable => Tone::Bad,
    }
}

fn render(status: &Status) -> String {
    let report = &status.report;
    let sections = [headline(status), conditions(status), troubles(report), brokers(&report.brokers), activity(report)];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// What the operator waits for or warns of, unless the roll's own line says it.
fn conditions(status: &Status) -> String {
    let roll = status.report.roll.as_ref();
    let held = [(STALLED, Tone::Bad), (RECONCILING, Tone::Warning)].into_iter().filter_map(|(kind, tone)| {
        let condition = status.holding(kind).filter(|it| roll.is_none_or(|roll| roll.message != it.message))?;
        Some(format!("{}: {}", tone.paint(kind), printable(&condition.message)))
    });
    let mut held = Vec::from_iter(held);
    held.extend(status.report.store_is_behind.then(|| {
        let meaning = "the controller's store does not answer, or is slow. Failovers go on; other changes wait for it.";
        format!("{}: {meaning}", Tone::Warning.paint("StoreBehind"))
    }));
    let warnings = status.broker_cluster.iter().flat_map(|cluster| &cluster.warnings).filter(|warning| {
        !held.iter().any(|line| line.contains(*warning)) && roll.is_none_or(|roll| !roll.warnings.contains(warning))
    });
    let warnings = warnings.take(SHOWN_EXAMPLES).map(|warning| format!("Warning: {}", printable(warning)));
    [held.clone(), warnings.collect()].concat().join("\n")
}

fn headline(status: &Status) -> String {
    let report = &status.report;
    let (verdict, counts) = (report.health.verdict, report.health.counts);
    let active = report.brokers.iter().filter(|broker| broker.state == BrokerPhase::Active).count();
    let states = [
        (counts.offline, "offline"),
        (counts.under_min_isr, "under min ISR"),
        (counts.under_replicated, "under-replicated"),
        (counts.moving, "moving"),
    ];
    let states: Vec<_> =
        states.iter().filter(|(number, _)| *number > 0).map(|(number, state)| format!("{number} {state}")).collect();
    let states = match counts.partitions {
        0 => String::new(),
        _ if states.is_empty() => ", all in sync".to_owned(),
        _ => format!(" ({})", states.join(", ")),
    };
    format!(
        "{}: {active} of {} active, {}, {}{states}",
        match verdict {
            Verdict::Healthy if is_stalled(report) || status.holding(STALLED).is_some() => Tone::Bad.paint(STALLED),
            _ => tone(verdict).paint(verdict),
        },
        count(report.brokers.len(), "broker"),
        count(report.topics.len(), "topic"),
        count(counts.partitions, "partition"),
    )
}

fn troubles(report: &Report) -> String {
    let waits = report
        .waits
        .iter()
        .map(|wait| trouble(Tone::Warning.paint("Waiting"), &wait.message, &wait.examples, &wait.advice));
    let problems = report.health.problems.iter().map(|problem| {
        let verdict = problem.kind.verdict();
        let tone = if verdict == Verdict::Healthy { Tone::Plain } else { tone(verdict) };
        trouble(tone.paint(problem.kind), &problem.message, &problem.examples, &problem.advice)
    });
    waits.chain(problems).collect::<Vec<_>>().join("\n")
}

fn trouble(title: String, message: &str, examples: &[String], advice: &str) -> String {
    let mut text = format!("{title}: {}", printable(message));
    if examples.first().is_some_and(|first| !message.contains(first)) {
        let more = if examples.len() > SHOWN_EXAMPLES { ", ..." } else { "" };
        text += &format!(" ({}{more})", examples[..examples.len().min(SHOWN_EXAMPLES)].join(", "));
    }
    if !advice.is_empty() {
        text += &format!("\n  -> {advice}");
    }
    text
}

fn state(broker: &BrokerReport) -> (Tone, String) {
    let mut words = vec![match broker.recovery {
        Some(recovery) => format!("Recovering {}/{}", recovery.logs_done, recovery.logs_total),
        None => broker.state.to_string(),
    }];
    let notes = [
        (broker.demoted, "demoted"),
        (broker.leaving, "leaving"),
        (broker.evacuated, "evacuated"),
        (broker.flapping, "flapping"),
        (broker.refilling > 0, "refilling"),
        (broker.state == BrokerPhase::Active && broker.volumes.iter().any(|volume| !volume.online), "volume offline"),
        (broker.volumes.iter().any(|volume| volume.full), "volume full"),
    ];
    words.extend(notes.iter().filter(|(holds, _)| *holds).map(|(_, note)| (*note).to_owned()));
    let tone = match broker.state {
        BrokerPhase::Down => Tone::Bad,
        BrokerPhase::Active if words.len() == 1 && broker.out_of_sync == 0 => Tone::Good,
        _ => Tone::Warning,
    };
    (tone, words.join(", "))
}

fn brokers(brokers: &[BrokerReport]) -> String {
    // A large cluster shows those that need a look.
    let mut shown: Vec<_> = brokers.iter().collect();
    shown.sort_by_key(|broker| state(broker).0 == Tone::Good);
    shown.truncate(SHOWN_BROKERS);
    shown.sort_by_key(|broker| broker.id);
    let rows = shown.iter().map(|broker| {
        let (tone, state) = state(broker);
        let measured = broker.volumes.iter().filter(|volume| volume.total_bytes > 0);
        vec![
            cell(broker.id),
            cell(or_dash(broker.rack.as_ref())),
            tone.cell(state),
            cell(broker.leaders),
            cell(format!("{}/{}", broker.replicas.saturating_sub(broker.out_of_sync), broker.replicas)),
            cell(or_dash(broker.bytes.map(spell_bytes))),
            cell(or_dash(measured.map(|volume| volume.free_bytes).min().map(spell_bytes))),
            cell(or_dash(broker.address.as_ref())),
        ]
    });
    let table = table(["BROKER", "RACK", "STATE", "LEADERS", "IN SYNC", "DATA", "FREE", "ADDRESS"], rows);
    match brokers.len() - shown.len() {
        _ if brokers.is_empty() => String::new(),
        0 => table,
        hidden => format!("{table}\n... and {hidden} more; `paceline map` lists all"),
    }
}

fn activity(report: &Report) -> String {
    let moves: Vec<_> = report.reassignments.iter().filter(|one| reassignments::is_under_way(one)).collect();
    let mut lines: Vec<_> = moves
        .iter()
        .take(SHOWN_MOVES)
        .map(|one| format!("Move {}: {}", one.name, reassignments::progress(one)))
        .collect();
    if moves.len() > SHOWN_MOVES {
        lines.push(format!("... and {} more; see `paceline reassignments`", moves.len() - SHOWN_MOVES));
    }
    if let Some(roll) = &report.roll {
        let phase = if is_stalled(report) { Tone::Bad } else { Tone::Plain }.paint(roll.phase);
        lines.push(format!("Roll: {phase}, {} of {} done: {}", roll.updated, roll.total, printable(&roll.message)));
        lines.extend(roll.warnings.iter().map(|warning| format!("  warning: {warning}")));
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use paceline_protocol::BrokerId;

    use super::*;

    #[test]
    fn large_cluster_fits_one_screen_and_shows_its_sick_broker() {
        let broker = |id| {
            let state = if id == 77 { BrokerPhase::Down } else { BrokerPhase::Active };
            BrokerReport { id: BrokerId(id), state, ..BrokerReport::default() }
        };
        let report = Report { brokers: (0..100).map(broker).collect(), ..Report::default() };
        let text = render(&Status { report, broker_cluster: None });
        assert!(text.lines().count() < 24, "{text}");
        assert!(text.lines().any(|line| line.starts_with("77 ") && line.contains("Down")), "{text}");
    }
}
