//! `paceline tenants`: what each tenant uses, against its limits.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use paceline_protocol::report::TenantReport;
use paceline_protocol::traffic::Dimension;
use paceline_resources::spell_bytes;
use serde::Serialize;

use super::top::measure;
use crate::target::Place;
use crate::terminal::{Output, Tone, cell, list, or_dash, table};

#[derive(clap::Args)]
#[command(after_help = "\
SIZE is that of one copy. A QUOTA holds for each user at each broker, while the rates are sums over all of them.
THROTTLED is the seconds that its connections waited for a quota, in each second.

Example:
  paceline tenants -n streams")]
pub struct Args {
    /// Only the tenant with this namespace
    name: Option<String>,
    /// How long to measure the traffic
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=15))]
    seconds: u64,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    #[serde(flatten)]
    tenant: TenantReport,
    produced_bytes_per_second: u64,
    fetched_bytes_per_second: u64,
    throttled_seconds_per_second: f64,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = args.place.connect().await?;
    let mut tenants = cluster.report().await?.tenants;
    if let Some(name) = &args.name {
        tenants.retain(|tenant| tenant.namespace == *name);
        ensure!(!tenants.is_empty(), "there is no tenant {name:?}; `paceline tenants` lists them");
    }
    let (traffic, exit) = match tenants.is_empty() {
        true => Default::default(),
        false => measure(&cluster, &*cluster.metadata().await?, Dimension::Tenant, args.seconds).await,
    };
    let rows = Vec::from_iter(tenants.into_iter().map(|tenant| {
        let usage = traffic.get(&tenant.namespace).copied().unwrap_or_default();
        Row {
            tenant,
            produced_bytes_per_second: usage.produced_bytes / args.seconds,
            fetched_bytes_per_second: usage.fetched_bytes / args.seconds,
            throttled_seconds_per_second: usage.throttled_micros as f64 / 1e6 / args.seconds as f64,
        }
    }));
    args.output.show(rows.as_slice(), render)?;
    Ok(exit)
}

fn render(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let TenantReport { partitions, max_partitions, .. } = row.tenant;
        let tone = if max_partitions.is_some_and(|most| partitions >= most) { Tone::Warning } else { Tone::Plain };
        vec![
            cell(&row.tenant.namespace),
            cell(list(&row.tenant.prefixes)),
            cell(row.tenant.users),
            cell(row.tenant.topics),
            tone.cell(max_partitions.map_or(partitions.to_string(), |most| format!("{partitions}/{most}"))),
            cell(spell_bytes(row.tenant.bytes)),
            cell(spell_bytes(row.produced_bytes_per_second)),
            cell(or_dash(row.tenant.produce_quota.map(spell_bytes))),
            cell(spell_bytes(row.fetched_bytes_per_second)),
            cell(or_dash(row.tenant.fetch_quota.map(spell_bytes))),
            cell(format!("{:.2}", row.throttled_seconds_per_second)),
        ]
    };
    let header = "TENANT PREFIXES USERS TOPICS PARTITIONS SIZE PRODUCED/S QUOTA FETCHED/S QUOTA THROTTLED".split(' ');
    if rows.is_empty() { "No tenants.".to_owned() } else { table(header, rows.iter().map(cells)) }
}
