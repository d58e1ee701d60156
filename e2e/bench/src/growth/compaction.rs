//! Compacting one replica whose keys were each written twice.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use paceline_records::{Builder, Record, batches};
use paceline_wire::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResource, IncrementalAlterableConfig};

use super::Plan;
use super::connections::{Client, check};
use super::figures::{Figure, Target};
use super::requests::{check_produced, create_on_first_broker, fetch, fetched, now_ms, produce, record_bytes};
use super::usage::{Meter, settle};
use crate::cluster::Cluster;

pub const PLAN: Plan = Plan {
    unit: "keys",
    sizes: &[1_000_000, 10_000_000],
    settings: &["log.cleaner.backoff.ms=200", "log.scrub.bytes.per.second=0"],
    measure,
};

const TOPIC: &str = "keys";
const BATCH_RECORDS: usize = 1000;
/// The default of `log.cleaner.dedupe.buffer.size`, and half as much for the buffers of reads and writes.
const MEMORY_MIB: f64 = 24.0;
const PATIENCE: Duration = Duration::from_secs(900);

fn key(number: usize) -> String {
    format!("key-{number:012}")
}

fn measure(cluster: &Cluster, keys: usize) -> Result<Vec<Figure>> {
    let mut client = Client::new(cluster.address(0));
    let topic = create_on_first_broker(&mut client, TOPIC, 1)?;
    let writes = (0..2 * keys).step_by(BATCH_RECORDS).map(|first| {
        let (mut builder, now) = (Builder::new(), now_ms());
        for offset in first..first + BATCH_RECORDS {
            builder.push(now, Some(key(offset % keys).as_bytes()), Some(&offset.to_be_bytes()));
        }
        (&topic.leaders[0], produce(TOPIC, [0], &builder.finish().0))
    });
    client.call_all(writes)?.iter().try_for_each(check_produced)?;

    let meter = Meter::start(cluster)?;
    turn_on_compaction(&mut client)?;
    let began = Instant::now();
    while first_offset(&mut client, 2 * keys as i64)? < keys as i64 {
        ensure!(began.elapsed() < PATIENCE, "the older records are still there");
        thread::sleep(Duration::from_millis(250));
    }
    let wall_seconds = began.elapsed().as_secs_f64();
    settle(cluster)?;
    let cost = meter.read()?;

    let (mut position, mut kept) = (0, 0);
    while position < 2 * keys as i64 {
        position = read(&mut client, position, 8 << 20, |record| {
            let is_next =
                record.key == Some(key(kept).as_bytes()) && record.value == Some(&(keys + kept).to_be_bytes());
            kept += 1;
            ensure!(is_next, "offset {} does not hold the newer record of the next key", record.offset);
            Ok(())
        })?;
    }
    ensure!(kept == keys, "{kept} keys are left");
    Ok(vec![
        Figure::seconds("brokers' CPU", cost.brokers.cpu_seconds, Target::Linear),
        Figure::mebibytes("written", cost.brokers.written_mib, Target::Linear),
        Figure::mebibytes("peak RSS over the baseline", cost.brokers.added_mib, Target::AtMost(MEMORY_MIB)),
        Figure::seconds("wall time", wall_seconds, Target::None),
    ])
}

/// Only now, so that the writes are not measured with it. The last segment is closed for its age.
fn turn_on_compaction(client: &mut Client) -> Result<()> {
    let configs = [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0"), ("segment.ms", "100")].map(
        |(name, value)| IncrementalAlterableConfig {
            name: name.into(),
            config_operation: 0,
            value: Some(value.into()),
        },
    );
    let topic =
        IncrementalAlterConfigsResource { resource_type: 2, resource_name: TOPIC.into(), configs: configs.into() };
    let altered = client.call_any(&IncrementalAlterConfigsRequest { resources: vec![topic], validate_only: false })?;
    altered.responses.iter().try_for_each(|response| check(response.error_code))
}

/// That of the first record. Compaction may leave empty batches before it.
fn first_offset(client: &mut Client, end: i64) -> Result<i64> {
    let (mut position, mut first) = (0, None);
    while first.is_none() && position < end {
        position = read(client, position, 1, |record| {
            first.get_or_insert(record.offset.0);
            Ok(())
        })?;
    }
    first.context("no record is left")
}

/// One fetch. Returns where the next starts.
fn read(client: &mut Client, from: i64, bytes: i32, mut visit: impl FnMut(Record<'_>) -> Result<()>) -> Result<i64> {
    let mut position = from;
    for partition in fetched(client.call_any(&fetch(TOPIC, [(0, from)], bytes))?)? {
        for batch in batches(record_bytes(&partition)) {
            let batch = batch?;
            batch.records()?.iter().try_for_each(|record| visit(record?))?;
            position = batch.header.next_offset().0;
        }
    }
    ensure!(position > from, "nothing can be read at offset {from}");
    Ok(position)
}
