//! Idempotent producers that each write once to 12 partitions, of which every broker has a replica.

use anyhow::{Result, ensure};
use paceline_records::Builder;

use super::Plan;
use super::connections::{Client, check};
use super::figures::{Figure, Target};
use super::requests::{batch, by_leader, check_produced, init_producer, produce};
use super::usage::{Meter, settle};
use crate::client::Topic;
use crate::cluster::Cluster;

pub const PLAN: Plan = Plan { unit: "producers", sizes: &[9000, 90_000], settings: &[], measure };

const PARTITIONS: usize = 12;
const BYTES_FOR_EACH: f64 = 54.0;

fn measure(cluster: &Cluster, size: usize) -> Result<Vec<Figure>> {
    let (bootstrap, mut client) = (cluster.address(0), Client::new(cluster.address(0)));
    let topic = Topic::create(&bootstrap, "produced", PARTITIONS as i32, &[])?;
    let led = by_leader(&topic);

    let meter = Meter::start(cluster)?;
    let producers = client.call_all((0..size).map(|_| (&bootstrap, init_producer(None))))?;
    producers.iter().try_for_each(|producer| check(producer.error_code))?;
    let mut write = |step: usize| {
        let writes = producers.iter().step_by(step).flat_map(|producer| {
            let batch = batch(Builder::new().producer(producer.producer_id, producer.producer_epoch, 0), b"value");
            let name = &topic.name;
            led.iter().map(move |(leader, indexes)| (*leader, produce(name, indexes.iter().copied(), &batch)))
        });
        client.call_all(writes)?.iter().try_for_each(check_produced)
    };
    write(1)?;
    let wall_seconds = meter.read()?.wall_seconds;
    settle(cluster)?;
    let cost = meter.read()?;

    // Memory must not have been saved by forgetting a producer that may still retry.
    write(100)?;
    let (records, entries) = (topic.records()?, size * PARTITIONS);
    ensure!(records == entries as i64, "after some retries there are {records} records, not {entries}");
    let bytes = cost.brokers.added_mib * f64::from(1 << 20) / entries as f64;
    Ok(vec![
        Figure::mebibytes("peak RSS over the baseline", cost.brokers.added_mib, Target::None),
        Figure::new("the same for a producer in a partition", bytes, "bytes", Target::AtMost(BYTES_FOR_EACH)),
        Figure::seconds("brokers' CPU", cost.brokers.cpu_seconds, Target::Linear),
        Figure::mebibytes("written", cost.brokers.written_mib, Target::Linear),
        Figure::seconds("wall time", wall_seconds, Target::None),
    ])
}
