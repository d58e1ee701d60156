//! `paceline backup`: how far the object store is behind.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::join_all;
use paceline_protocol::config::TopicConfig;
use paceline_protocol::metadata::{BrokerState, Metadata, TRANSACTIONS_TOPIC, Topic};
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::remote::{BackupStatus, PartitionBackup, Restore, RestoreStage};
use paceline_protocol::{BrokerId, Offset, PartitionId};
use paceline_resources::spell_bytes;
use serde::Serialize;

use crate::target::{Cluster, Place, topics_named, within};
use crate::terminal::{Output, Tone, cell, printable, table, warn};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(after_help = "\
BEHIND counts committed offsets that the bucket lacks. An open transaction holds its partition's uploads up.
It exits with 1 if a broker cannot use the object store.

Examples:
  paceline backup -n streams
  paceline backup --wait --timeout 600")]
pub struct Args {
    /// Only these topics
    topics: Vec<String>,
    /// Upload all that is committed now, and wait until the bucket has it and a restore has ended
    #[arg(short, long)]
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
#[serde(rename_all = "camelCase")]
struct Status {
    url: String,
    restore: Option<Restore>,
    /// The bucket has the cluster's topics, configs and users as they are now.
    has_metadata: bool,
    /// By broker.
    problems: BTreeMap<BrokerId, String>,
    topics: Vec<Row>,
    #[serde(skip)]
    partitions: BTreeMap<PartitionId, Option<PartitionBackup>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    enabled: bool,
    bucket_bytes: u64,
    local_bytes: u64,
    behind_offsets: i64,
    behind_bytes: u64,
    /// Those that have no leader which could tell.
    unknown_partitions: usize,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = args.place.connect().await?;
    let status = match args.wait {
        true => within(args.timeout, "the backup", follow(&cluster, &args.topics)).await?,
        false => read(&cluster, &args.topics, false).await?,
    };
    args.output.show(&status, render)?;
    Ok(if status.problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Each partition has to get as far as it was when its leader first told.
async fn follow(cluster: &Cluster, topics: &[String]) -> Result<Status> {
    let (mut goals, mut shown) = (BTreeMap::<PartitionId, [Offset; 2]>::new(), None);
    loop {
        let status = read(cluster, topics, true).await?;
        let mut is_done =
            status.has_metadata && status.restore.as_ref().is_none_or(|it| it.stage == RestoreStage::Done);
        for (id, partition) in &status.partitions {
            let known = partition.as_ref().and_then(|it| Some((it, it.high_watermark?)));
            is_done &= known.is_some_and(|(it, high_watermark)| {
                let [start, end] = *goals.entry(*id).or_insert([it.log_start, high_watermark]);
                it.uploaded_from >= start && it.uploaded_to >= end
            });
        }
        if is_done {
            return Ok(status);
        }
        let problem = status.problems.into_iter().next();
        if let Some((broker, cause)) = problem.as_ref().filter(|_| problem != shown) {
            warn(format_args!("broker {broker}: {}", printable(cause)));
        }
        shown = problem;
        tokio::time::sleep(POLL).await;
    }
}

async fn read(cluster: &Cluster, topics: &[String], flush: bool) -> Result<Status> {
    let metadata = cluster.metadata().await?;
    let store = metadata.declared.object_store.as_ref();
    let store = store.context("the cluster has no object store; set spec.objectStore, or give `dev` --object-store")?;
    let ask = async |broker| match cluster.query(broker, Query::Backup { flush }).await? {
        Reply::Backup(status) => Ok(status),
        _ => bail!("the broker answered another question"),
    };
    let running = metadata.brokers.iter().filter(|(_, broker)| broker.state != BrokerState::Fenced);
    let mut status = Status {
        url: store.url.clone(),
        restore: metadata.declared.restore.clone(),
        has_metadata: false,
        problems: BTreeMap::new(),
        topics: Vec::new(),
        partitions: BTreeMap::new(),
    };
    let mut led = BTreeMap::new();
    for (broker, answer) in join_all(running.map(async |(id, _)| (*id, ask(*id).await))).await {
        let own =
            answer.unwrap_or_else(|error| BackupStatus { problem: Some(format!("{error:#}")), ..Default::default() });
        status.has_metadata |= own.has_metadata && metadata.coordinator() == Some(broker);
        status.problems.extend(own.problem.map(|problem| (broker, problem)));
        let leads = |it: &PartitionBackup| metadata.partition(it.partition).is_some_and(|it| it.leader == Some(broker));
        led.extend(own.partitions.into_iter().filter(leads).map(|partition| (partition.partition, partition)));
    }
    for topic in topics_named(&metadata, topics)?.into_iter().filter(|topic| &*topic.name != TRANSACTIONS_TOPIC) {
        status.add(&metadata, topic, &mut led);
    }
    Ok(status)
}

impl Status {
    fn add(&mut self, metadata: &Metadata, topic: &Topic, led: &mut BTreeMap<PartitionId, PartitionBackup>) {
        let enabled = metadata.uploads(topic, &TopicConfig::resolve(metadata, topic));
        let mut row = Row { name: topic.name.to_string(), enabled, ..Row::default() };
        for (id, _) in topic.indexed().filter(|_| enabled) {
            let partition = led.remove(&id);
            match partition.as_ref().and_then(|it| Some((it, it.high_watermark?))) {
                Some((it, high_watermark)) => {
                    row.bucket_bytes += it.bytes;
                    row.local_bytes += it.local_bytes;
                    row.behind_offsets += (high_watermark - it.uploaded_to).max(0);
                    row.behind_bytes += it.behind_bytes;
                }
                None => row.unknown_partitions += 1,
            }
            self.partitions.insert(id, partition);
        }
        self.topics.push(row);
    }
}

fn render(status: &Status) -> String {
    let metadata = if status.has_metadata { "up to date" } else { "behind" };
    let mut lines =
        vec![format!("Object store {}: its topics, configs and users are {metadata}", printable(&status.url))];
    lines.extend(status.restore.iter().map(|Restore { url, stage }| match stage {
        RestoreStage::Loading => format!("Restoring from {}: loading its topics", printable(url)),
        RestoreStage::Copying => format!("Restoring from {}: still copying its objects", printable(url)),
        RestoreStage::Done => format!("Restored from {}, which is no longer needed", printable(url)),
    }));
    for (broker, problem) in &status.problems {
        lines.push(format!("{} on broker {broker}: {}", Tone::Bad.paint("Failing"), printable(problem)));
    }
    let cells = |row: &Row| {
        let state = match row {
            Row { enabled: false, .. } => cell("Off"),
            Row { unknown_partitions: 1.., .. } => Tone::Warning.cell("Unknown"),
            Row { behind_offsets: 1.., .. } => cell("Behind"),
            _ => Tone::Good.cell("Uploaded"),
        };
        let [bucket, local, behind] =
            [row.bucket_bytes, row.local_bytes, row.behind_bytes].map(|it| cell(spell_bytes(it)));
        vec![cell(&row.name), state, bucket, local, cell(row.behind_offsets), behind]
    };
    let header = "TOPIC STATE BUCKET DISK BEHIND BEHIND-SIZE".split(' ');
    lines.extend((!status.topics.is_empty()).then(|| format!("\n{}", table(header, status.topics.iter().map(cells)))));
    lines.join("\n")
}
