//! `paceline dump-log`: the batches of a segment. It only reads, so a broker may be running.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use paceline_log::Dumped;
use paceline_protocol::{LeaderEpoch, Offset};
use paceline_records::{Batch, BatchError};
use serde::Serialize;

use crate::terminal::{Output, Tone, count, or_dash, say};

#[derive(clap::Args)]
#[command(after_help = "\
Exits with 1 if a batch is damaged or cut short.

Examples:
  paceline dump-log paceline-data/broker-0/orders-0/00000000000000000000.log
  paceline dump-log paceline-data/broker-0/orders-0 --records")]
pub struct Args {
    /// Segments, or replicas' folders
    #[arg(value_name = "FILE", required = true)]
    paths: Vec<PathBuf>,
    /// Also show each record
    #[arg(short, long)]
    records: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    file: &'a Path,
    position: u64,
    #[serde(flatten)]
    batch: Option<Summary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    records: Vec<Record>,
    problem: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    base_offset: Offset,
    last_offset: Offset,
    count: i32,
    bytes: usize,
    leader_epoch: LeaderEpoch,
    compression: String,
    max_timestamp: i64,
    producer_id: i64,
    producer_epoch: i16,
    base_sequence: i32,
    transactional: bool,
    marker: Option<&'static str>,
}

#[derive(Serialize)]
struct Record {
    offset: Offset,
    timestamp: i64,
    key: Option<String>,
    value: Option<String>,
    headers: Vec<(String, Option<String>)>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut segments = Vec::new();
    for path in &args.paths {
        segments.extend(segments_at(path).with_context(|| format!("cannot read {}", path.display()))?);
    }
    // JSON is written as it is read, since a segment may be larger than memory.
    let (json, mut first, mut sound) = (args.output.is_json(), true, true);
    if json {
        say("[");
    }
    for path in &segments {
        if !json {
            say(format_args!("{}\n{}", path.display(), line(HEADER.map(str::to_owned))));
        }
        let (mut batches, mut records) = (0u64, 0i64);
        let each = |entry: Entry| {
            sound &= entry.problem.is_none();
            batches += u64::from(entry.batch.is_some());
            records += entry.batch.as_ref().map_or(0, |batch| batch.count.into());
            let comma = if std::mem::take(&mut first) { ' ' } else { ',' };
            say(if json { format!("{comma}{}", serde_json::to_string(&entry)?) } else { render(&entry) });
            Ok(())
        };
        read(path, args.records, each)?;
        if !json {
            say(format_args!(
                "{} in {batches} batch{}",
                count(records, "record"),
                if batches == 1 { "" } else { "es" }
            ));
        }
    }
    if json {
        say("]");
    }
    Ok(if sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn segments_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.metadata()?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|ending| ending == "log"));
    ensure!(!files.is_empty(), "the folder has no segment; a replica's folder is named TOPIC-PARTITION");
    files.sort();
    Ok(files)
}

fn read(path: &Path, with_records: bool, mut each: impl FnMut(Entry) -> Result<()>) -> Result<()> {
    let mut result = Ok(());
    paceline_log::dump(path, |part| {
        let entry = |position| Entry { file: path, position, batch: None, records: Vec::new(), problem: None };
        result = each(match part {
            Dumped::Batch { position, batch } => {
                let records = if with_records { records(&batch) } else { Ok(Vec::new()) };
                let problem = records.as_ref().err().map(BatchError::to_string);
                Entry {
                    batch: Some(summarise(&batch)),
                    records: records.unwrap_or_default(),
                    problem,
                    ..entry(position)
                }
            }
            Dumped::Damage { position, bytes, offset, cause } => {
                Entry { problem: Some(format!("{bytes} bytes, from offset {offset}: {cause}")), ..entry(position) }
            }
        });
        if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    result
}

fn summarise(batch: &Batch) -> Summary {
    let header = batch.header;
    Summary {
        base_offset: header.base_offset,
        last_offset: header.last_offset(),
        count: header.records,
        bytes: header.bytes,
        leader_epoch: header.leader_epoch,
        compression: or_dash(header.codec().ok()),
        max_timestamp: header.max_timestamp,
        producer_id: header.producer_id,
        producer_epoch: header.producer_epoch,
        base_sequence: header.base_sequence,
        transactional: header.is_transactional(),
        marker: batch.marker().ok().flatten().map(|marker| if marker.commit { "commit" } else { "abort" }),
    }
}

fn records(batch: &Batch) -> Result<Vec<Record>, BatchError> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut records = Vec::new();
    batch.visit(|record| {
        let headers = record.headers().map(|(name, value)| (text(name), value.map(text))).collect();
        let (key, value) = (record.key.map(text), record.value.map(text));
        records.push(Record { offset: record.offset, timestamp: record.timestamp, key, value, headers });
        Ok(())
    })?;
    Ok(records)
}

const HEADER: [&str; 8] = ["POSITION", "OFFSETS", "COUNT", "BYTES", "EPOCH", "CODEC", "MAX TIMESTAMP", "PRODUCER"];

fn line([position, offsets, count, bytes, epoch, codec, time, producer]: [String; 8]) -> String {
    format!("{position:<10} {offsets:<17} {count:<6} {bytes:<8} {epoch:<5} {codec:<6} {time:<24} {producer}")
}

fn time(milliseconds: i64) -> String {
    let time = k8s_openapi::jiff::Timestamp::from_millisecond(milliseconds).ok().filter(|_| milliseconds >= 0);
    time.map_or_else(|| milliseconds.to_string(), |time| format!("{time:.3}"))
}

fn render(entry: &Entry) -> String {
    let mut lines = Vec::new();
    if let Some(batch) = &entry.batch {
        let producer = format!("{} epoch {}", batch.producer_id, batch.producer_epoch);
        let producer = match batch.marker {
            _ if batch.producer_id < 0 => "-".to_owned(),
            Some(marker) => format!("{producer} {marker} marker"),
            None if batch.transactional => format!("{producer} sequence {} transactional", batch.base_sequence),
            None => format!("{producer} sequence {}", batch.base_sequence),
        };
        lines.push(line([
            entry.position.to_string(),
            format!("{}-{}", batch.base_offset, batch.last_offset),
            batch.count.to_string(),
            batch.bytes.to_string(),
            batch.leader_epoch.to_string(),
            batch.compression.clone(),
            time(batch.max_timestamp),
            producer,
        ]));
    }
    let quoted = |text: &Option<String>| text.as_ref().map_or("null".to_owned(), |text| format!("{text:?}"));
    lines.extend(entry.records.iter().map(|Record { offset, timestamp, key, value, headers }| {
        let headers: String =
            headers.iter().map(|(name, value)| format!(" header {name:?}={}", quoted(value))).collect();
        format!("  | {offset} {} key {} value {}{headers}", time(*timestamp), quoted(key), quoted(value))
    }));
    if let Some(problem) = &entry.problem {
        lines.push(Tone::Bad.paint(format_args!("damaged at position {}: {problem}", entry.position)));
    }
    lines.join("\n")
}
