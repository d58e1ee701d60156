//! `paceline top`: who produces, consumes, connects and is throttled, right now.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Result, bail};
use futures::future::join_all;
use paceline_protocol::metadata::{BrokerState, Metadata};
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::traffic::{Dimension, Usage};
use paceline_resources::spell_bytes;
use serde::Serialize;

use crate::target::{Cluster, Place};
use crate::terminal::{Output, cell, or_dash, table, warn};

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    Topic,
    User,
    Client,
    Listener,
    Tenant,
}

#[derive(clap::Args)]
#[command(after_help = "\
THROTTLED is the seconds that its connections waited for a quota, in each second.

Examples:
  paceline top --dev
  paceline top --by user -n kafka")]
pub struct Args {
    /// What to sum by; `client` is the client ID
    #[arg(long, value_enum, default_value = "topic")]
    by: By,
    /// How long to measure
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=15))]
    seconds: u64,
    /// How many to show, the busiest first
    #[arg(long, default_value_t = 20)]
    limit: usize,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    produced_bytes_per_second: u64,
    fetched_bytes_per_second: u64,
    requests_per_second: f64,
    /// None for a topic, as is the next.
    connections: Option<u64>,
    throttled_seconds_per_second: Option<f64>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = args.place.connect().await?;
    let metadata = cluster.upgraded_metadata().await?;
    let (by, title) = match args.by {
        By::Topic => (Dimension::Topic, "TOPIC"),
        By::User => (Dimension::User, "USER"),
        By::Client => (Dimension::Client, "CLIENT"),
        By::Listener => (Dimension::Listener, "LISTENER"),
        By::Tenant => (Dimension::Tenant, "TENANT"),
    };
    let (sums, exit) = measure(&cluster, &metadata, by, args.seconds).await;
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, usage)| Reverse(usage.weight()));
    let (seconds, has_connections) = (args.seconds, by != Dimension::Topic);
    let rows = Vec::from_iter(sums.into_iter().take(args.limit).map(|(name, usage)| Row {
        name,
        produced_bytes_per_second: usage.produced_bytes / seconds,
        fetched_bytes_per_second: usage.fetched_bytes / seconds,
        requests_per_second: usage.requests as f64 / seconds as f64,
        connections: has_connections.then_some(usage.connections),
        throttled_seconds_per_second: has_connections.then_some(usage.throttled_micros as f64 / 1e6 / seconds as f64),
    }));
    args.output.show(rows.as_slice(), |rows| render(title, rows))?;
    Ok(exit)
}

/// The sums over all brokers. The exit code says whether one of them is missing.
pub async fn measure(
    cluster: &Cluster,
    metadata: &Metadata,
    by: Dimension,
    seconds: u64,
) -> (BTreeMap<String, Usage>, ExitCode) {
    let ask = async |broker| match cluster.query(broker, Query::Traffic { by, millis: seconds * 1000 }).await? {
        Reply::Traffic(rows) => Ok(rows),
        _ => bail!("broker {broker} answered another question"),
    };
    let running = metadata.brokers.iter().filter(|(_, broker)| broker.state != BrokerState::Fenced);
    let (mut sums, mut exit) = (BTreeMap::<String, Usage>::new(), ExitCode::SUCCESS);
    for answer in join_all(running.map(|(id, _)| ask(*id))).await {
        match answer {
            Ok(rows) => rows.into_iter().for_each(|(name, usage)| *sums.entry(name).or_default() += usage),
            Err(error) => {
                warn(format_args!("some traffic is missing: {error:#}"));
                exit = ExitCode::FAILURE;
            }
        }
    }
    (sums, exit)
}

fn render(title: &str, rows: &[Row]) -> String {
    let cells = |row: &Row| {
        vec![
            cell(if row.name.is_empty() { "(none)" } else { &row.name }),
            cell(spell_bytes(row.produced_bytes_per_second)),
            cell(spell_bytes(row.fetched_bytes_per_second)),
            cell(format!("{:.1}", row.requests_per_second)),
            cell(or_dash(row.connections)),
            cell(or_dash(row.throttled_seconds_per_second.map(|share| format!("{share:.2}")))),
        ]
    };
    let header = [title, "PRODUCED/S", "FETCHED/S", "REQUESTS/S", "CONNECTIONS", "THROTTLED"];
    if rows.is_empty() { "No traffic.".to_owned() } else { table(header, rows.iter().map(cells)) }
}
