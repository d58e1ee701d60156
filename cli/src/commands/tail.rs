//! `paceline tail`: a topic's records, as a `read_committed` consumer gets them.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::jiff::Timestamp;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::{Offset, PartitionId};
use paceline_records::{Record, committed_batches};
use serde_json::{Value, json};

use super::position::{Offsets, Position, leader};
use crate::target::{Cluster, Place, topics_named};
use crate::terminal::{Output, or_dash, printable, say, say_bytes, warn};

/// Without --from, each partition is shown from this many offsets before its end.
const LAST_OFFSETS: i64 = 10;
const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(after_help = "\
Each line has the partition, offset, time, key and value, with tabs between. Records of open and aborted
transactions are left out.

Examples:
  paceline tail orders --dev
  paceline tail orders --from 15m --follow
  paceline tail orders --from earliest -o json | jq .value")]
pub struct Args {
    topic: String,
    /// earliest, latest, an offset, a time with its zone, or an age such as 90m [default: the last 10 of each partition]
    #[arg(long, value_name = "WHERE")]
    from: Option<Position>,
    /// Only this partition
    #[arg(short, long)]
    partition: Option<i32>,
    /// Wait for more
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = args.place.connect().await?;
    let metadata = cluster.upgraded_metadata().await?;
    let chosen = partitions(&args, &metadata)?;
    let mut ends = Offsets::new();
    for &id in &chosen {
        ends.insert(id, last_stable_offset(&cluster, &metadata, id).await?);
    }
    let mut next = match args.from {
        Some(position) => position.resolve(&cluster, &metadata, &chosen).await?,
        None => ends.iter().map(|(id, end)| (*id, Offset((end.0 - LAST_OFFSETS).max(0)))).collect(),
    };
    if args.follow {
        return follow(&args, &cluster, next).await;
    }
    for (id, next) in &mut next {
        while Some(&*next) < ends.get(id) && show_more(&args, &cluster, &metadata, *id, next).await? {}
    }
    Ok(ExitCode::SUCCESS)
}

async fn last_stable_offset(cluster: &Cluster, metadata: &Metadata, partition: PartitionId) -> Result<Offset> {
    match cluster.query(leader(metadata, partition)?, Query::Records { partition, from: Offset(i64::MAX) }).await? {
        Reply::Records { end, .. } => Ok(end),
        _ => bail!("the broker answered another question"),
    }
}

fn partitions(args: &Args, metadata: &Metadata) -> Result<Vec<PartitionId>> {
    let all = topics_named(metadata, std::slice::from_ref(&args.topic))?.into_iter().flat_map(|topic| topic.indexed());
    let chosen = Vec::from_iter(all.map(|(id, _)| id).filter(|id| args.partition.is_none_or(|only| only == id.index)));
    ensure!(!chosen.is_empty(), "topic {:?} has no partition {}", args.topic, or_dash(args.partition));
    Ok(chosen)
}

/// It outlasts changes of leader, and takes in new partitions.
async fn follow(args: &Args, cluster: &Cluster, mut next: Offsets) -> Result<ExitCode> {
    let mut was_failing = false;
    loop {
        let (metadata, mut failure, mut has_more) = (cluster.metadata().await?, None, false);
        for id in partitions(args, &metadata)? {
            match show_more(args, cluster, &metadata, id, next.entry(id).or_default()).await {
                Ok(more) => has_more |= more,
                Err(error) => failure = Some(error),
            }
        }
        failure.iter().filter(|_| !was_failing).for_each(|error| warn(format_args!("{error:#}; trying again")));
        was_failing = failure.is_some();
        if !has_more {
            tokio::time::sleep(POLL).await;
        }
    }
}

/// Returns whether more can be read at once.
async fn show_more(
    args: &Args,
    cluster: &Cluster,
    metadata: &Metadata,
    id: PartitionId,
    from: &mut Offset,
) -> Result<bool> {
    let reply = cluster.query(leader(metadata, id)?, Query::Records { partition: id, from: *from }).await?;
    let Reply::Records { start, batches: bytes, aborted, next, end } = reply else {
        bail!("the broker answered another question")
    };
    *from = start.max(*from);
    for batch in committed_batches(&bytes, aborted) {
        let (batch, is_committed) = batch?;
        batch.verify()?;
        if is_committed {
            batch.visit(|record| {
                if record.offset >= *from {
                    show(id.index, &record, args.output);
                    *from = record.offset.next();
                }
                Ok(())
            })?;
        }
    }
    *from = next.max(*from);
    Ok(*from < end)
}

fn show(partition: i32, record: &Record<'_>, output: Output) {
    if output.is_json() {
        let headers = record.headers().map(|(key, value)| json!({"key": field(key), "value": value.map(field)}));
        return say(json!({
            "partition": partition,
            "offset": record.offset,
            "timestamp": record.timestamp,
            "key": record.key.map(field),
            "value": record.value.map(field),
            "headers": Vec::from_iter(headers),
        }));
    }
    let text = |bytes: Option<&[u8]>| match bytes {
        Some(bytes) if std::io::stdout().is_terminal() => printable(&String::from_utf8_lossy(bytes)).into_bytes(),
        bytes => bytes.unwrap_or(b"-").to_vec(),
    };
    let time = or_dash(Timestamp::from_millisecond(record.timestamp).ok().map(|time| format!("{time:.3}")));
    let place = format!("{partition}\t{}\t{time}", record.offset).into_bytes();
    say_bytes(&[place, text(record.key), text(record.value)].join(&b'\t'));
}

/// Text as it is, and anything else in Base64.
fn field(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| json!({"base64": STANDARD.encode(bytes)}), Value::from)
}
