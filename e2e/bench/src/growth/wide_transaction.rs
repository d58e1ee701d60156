//! Transactions that write to many partitions in one request, which also adds them to the transaction.

use anyhow::{Result, ensure};
use paceline_records::Builder;
use paceline_wire::FetchRequest;

use super::Plan;
use super::connections::Client;
use super::figures::{Figure, Target};
use super::requests::{
    READ_COMMITTED, Transactor, batch, check_produced, create_on_first_broker, fetch, fetched, produce,
};
use super::usage::cost_of;
use crate::client::patiently;
use crate::cluster::Cluster;

pub const PLAN: Plan = Plan { unit: "partitions", sizes: &[200, 2000], settings: &[], measure };

const TOPIC: &str = "wide";
const TRANSACTIONS: i64 = 3;

fn measure(cluster: &Cluster, size: usize) -> Result<Vec<Figure>> {
    let (mut client, partitions) = (Client::new(cluster.address(0)), 0..size as i32);
    create_on_first_broker(&mut client, TOPIC, partitions.end)?;
    // A partition's first write creates its files.
    check_produced(&client.call_any(&produce(TOPIC, partitions.clone(), &batch(Builder::new(), b"first")))?)?;
    let mut producer = patiently(|| Transactor::start(&mut client, "wide".into()))?;
    let cost = cost_of(cluster, || {
        for transaction in 1..=TRANSACTIONS {
            check_produced(&client.call_any(&producer.produce(TOPIC, partitions.clone(), 0))?)?;
            producer.handle_ended(&client.call(&producer.coordinator, &producer.end(true))?)?;
            let marker = 2 * transaction;
            let request = fetch(TOPIC, partitions.clone().map(|index| (index, marker)), 1);
            let request = FetchRequest { isolation_level: READ_COMMITTED, min_bytes: 1, max_wait_ms: 1000, ..request };
            patiently(|| {
                let partitions = fetched(client.call_any(&request)?)?;
                let stable = partitions.iter().filter(|partition| partition.last_stable_offset == marker + 1).count();
                ensure!(stable == size, "the transaction has ended in only {stable} partitions");
                Ok(())
            })?;
        }
        Ok(())
    })?;
    let transactions = TRANSACTIONS as f64;
    Ok(vec![
        Figure::seconds("brokers' CPU for a transaction", cost.brokers.cpu_seconds / transactions, Target::Linear),
        Figure::mebibytes("written for it", cost.brokers.written_mib / transactions, Target::Linear),
        Figure::seconds("its wall time", cost.wall_seconds / transactions, Target::None),
    ])
}
