//! Reading with read_committed across one long transaction, during which many others were aborted.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use paceline_records::batches;
use paceline_wire::FetchRequest;
use rustix::process::{Pid, Signal, kill_process};

use super::Plan;
use super::connections::Client;
use super::figures::{Figure, Target};
use super::requests::{
    READ_COMMITTED, Transactor, check_produced, create_on_first_broker, fetch, fetched, record_bytes,
};
use super::usage::cost_of;
use crate::client::patiently;
use crate::cluster::Cluster;

/// Replicating the coordinators' logs would only lengthen the preparation.
pub const PLAN: Plan = Plan {
    unit: "aborts",
    sizes: &[10_000, 100_000],
    settings: &["transaction.state.log.replication.factor=1"],
    measure,
};

const TOPIC: &str = "aborts";
const PRODUCERS: usize = 100;
/// One read is too short to measure.
const READS: usize = 10;

fn measure(cluster: &Cluster, aborts: usize) -> Result<Vec<Figure>> {
    let mut client = Client::new(cluster.address(0));
    let topic = create_on_first_broker(&mut client, TOPIC, 1)?;
    let mut start = |name: String| patiently(|| Transactor::start(&mut client, (&name).into()));
    let mut long = start("long".into())?;
    let mut short = (0..PRODUCERS).map(|number| start(format!("short-{number}"))).collect::<Result<Vec<_>>>()?;
    check_produced(&client.call_any(&long.produce(TOPIC, [0], 0))?)?;
    for _ in 0..aborts / PRODUCERS {
        let writes = short.iter().map(|producer| (&topic.leaders[0], producer.produce(TOPIC, [0], 0)));
        client.call_all(writes)?.iter().try_for_each(check_produced)?;
        let ended = client.call_all(short.iter().map(|producer| (&producer.coordinator, producer.end(false))))?;
        short.iter_mut().zip(&ended).try_for_each(|(producer, response)| producer.handle_ended(response))?;
    }
    check_produced(&client.call_any(&long.produce(TOPIC, [0], 1))?)?;
    long.handle_ended(&client.call(&long.coordinator, &long.end(true))?)?;
    let end = 2 * aborts as i64 + 3;
    patiently(|| {
        ensure!(topic.records()? == end, "markers are missing");
        Ok(())
    })?;

    restart_first_broker(cluster)?;
    patiently(|| topic.records())?;

    let mut client = Client::new(cluster.address(0));
    let mut cpu_seconds = |fetch_bytes| -> Result<f64> {
        let read_all = |_| {
            let (committed, aborted) = read(&mut client, end, fetch_bytes)?;
            ensure!((committed, aborted) == (2, aborts), "{committed} records were committed and {aborted} aborted");
            Ok(())
        };
        Ok(cost_of(cluster, || (0..READS).try_for_each(read_all))?.brokers.cpu_seconds)
    };
    Ok(vec![
        Figure::seconds("brokers' CPU for ten reads, 1 MiB a fetch", cpu_seconds(1 << 20)?, Target::Linear),
        Figure::seconds("the same, 16 KiB a fetch", cpu_seconds(16 << 10)?, Target::Linear),
    ])
}

/// The index of aborts stays in memory until a checkpoint, which only the larger size would be sure to have had.
fn restart_first_broker(cluster: &Cluster) -> Result<()> {
    let stopped = cluster.pids()?[0];
    kill_process(Pid::from_raw(stopped).context("bad pid file")?, Signal::TERM)?;
    patiently(|| {
        ensure!(cluster.pids()?[0] != stopped, "the broker has not been started again");
        Ok(())
    })
}

/// Counts the batches that a consumer would keep, and those that it would drop.
fn read(client: &mut Client, end: i64, fetch_bytes: i32) -> Result<(usize, usize)> {
    let (mut position, mut committed, mut aborted) = (0, 0, 0);
    while position < end {
        let from = position;
        let request = FetchRequest { isolation_level: READ_COMMITTED, ..fetch(TOPIC, [(0, from)], fetch_bytes) };
        for partition in fetched(client.call_any(&request)?)? {
            // An aborted transaction has one batch here.
            let listed = partition.aborted_transactions.iter().flatten();
            let listed = HashSet::<_>::from_iter(listed.map(|each| (each.producer_id, each.first_offset)));
            for batch in batches(record_bytes(&partition)) {
                let header = batch?.header;
                if listed.contains(&(header.producer_id, header.base_offset.0)) {
                    aborted += 1;
                } else if !header.is_control() {
                    committed += 1;
                }
                position = header.next_offset().0;
            }
        }
        ensure!(position > from, "nothing can be read at offset {from}");
    }
    Ok((committed, aborted))
}
