//! Consumers that wait for 1 MiB from 100 partitions of one broker, which hold 800 KB for each of them.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use paceline_records::Builder;
use paceline_wire::FetchRequest;

use super::Plan;
use super::connections::{Client, Connection};
use super::figures::{Figure, Target};
use super::requests::{batch, check_produced, create_on_first_broker, fetch, fetched, produce};
use super::usage::{Meter, settle};
use crate::cluster::Cluster;

pub const PLAN: Plan = Plan { unit: "consumers", sizes: &[50, 500], settings: &[], measure };

const TOPIC: &str = "waited-for";
const PARTITIONS: i32 = 100;
const PARTITION_BYTES: usize = 8000;
const MIN_BYTES: i32 = 1 << 20;
/// A tenth of what a copy of the records would take.
const KIB_FOR_EACH: f64 = 80.0;

fn measure(cluster: &Cluster, size: usize) -> Result<Vec<Figure>> {
    let mut client = Client::new(cluster.address(0));
    create_on_first_broker(&mut client, TOPIC, PARTITIONS)?;
    let mut write = |partitions, bytes| {
        check_produced(&client.call_any(&produce(TOPIC, partitions, &batch(Builder::new(), &vec![1; bytes])))?)
    };
    write(0..PARTITIONS, PARTITION_BYTES)?;

    let meter = Meter::start(cluster)?;
    let request = fetch(TOPIC, (0..PARTITIONS).map(|index| (index, 0)), MIN_BYTES);
    let request = FetchRequest { min_bytes: MIN_BYTES, max_wait_ms: i32::MAX, ..request };
    let mut consumers = (0..size).map(|_| Connection::open(&cluster.address(0))).collect::<Result<Vec<_>>>()?;
    consumers.iter_mut().try_for_each(|consumer| consumer.send([&request]))?;
    settle(cluster)?;
    let arrived = meter.read()?;
    for index in 0..PARTITIONS {
        write(index..index + 1, 10)?;
        thread::sleep(Duration::from_millis(20));
    }
    let waited = meter.read()?;
    for consumer in &consumers {
        ensure!(consumer.is_waiting()?, "a consumer was answered before there was enough");
    }

    write(0..1, MIN_BYTES as usize / 2)?;
    for consumer in &mut consumers {
        let partitions = fetched(consumer.receive::<FetchRequest>()?)?;
        let bytes: usize = partitions.iter().map(|partition| partition.records.len()).sum();
        // A broker whose memory pool is full answers with less than was asked for.
        ensure!(bytes >= PARTITION_BYTES, "a consumer got only {bytes} bytes");
    }
    let (added_mib, cpu_seconds) = (waited.brokers.added_mib, waited.brokers.cpu_seconds - arrived.brokers.cpu_seconds);
    Ok(vec![
        Figure::mebibytes("peak RSS over the baseline while they wait", added_mib, Target::None),
        Figure::new("the same for each", added_mib * 1024.0 / size as f64, "KiB", Target::AtMost(KIB_FOR_EACH)),
        Figure::seconds("brokers' CPU for 100 small writes meanwhile", cpu_seconds, Target::Linear),
        Figure::mebibytes("peak once all are answered together", meter.read()?.brokers.added_mib, Target::None),
    ])
}
