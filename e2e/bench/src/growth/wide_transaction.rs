//! Transactions that write to many partitions, in one request to each broker, which also adds them to the transaction.

use anyhow::{Result, ensure};
use paceline_records::Builder;
use paceline_wire::FetchRequest;

use super::Plan;
use super::connections::Client;
use super::figures::{Figure, Target};
use super::requests::{READ_COMMITTED, Transactor, batch, by_leader, check_produced, fetch, fetched, produce};
use super::usage::cost_of;
use crate::client::{Topic, patiently};
use crate::cluster::Cluster;

pub const PLAN: Plan = Plan { unit: "partitions", sizes: &[300, 3000], settings: &[], measure };

const TOPIC: &str = "wide";
const TRANSACTIONS: i64 = 3;

fn measure(cluster: &Cluster, size: usize) -> Result<Vec<Figure>> {
    let mut client = Client::new(cluster.address(0));
    let topic = Topic::create_with(&client.bootstrap, TOPIC, (size as i32, 1), &[])?;
    let (led, first) = (by_leader(&topic), batch(Builder::new(), b"first"));
    // A partition's first write creates its files.
    let writes = led.iter().map(|(leader, indexes)| (*leader, produce(TOPIC, indexes.iter().copied(), &first)));
    client.call_all(writes)?.iter().try_for_each(check_produced)?;
    let mut producer = patiently(|| Transactor::start(&mut client, "wide".into()))?;
    let mut attempts = 0;
    let cost = cost_of(cluster, || {
        for transaction in 1..=TRANSACTIONS {
            // A partition that has waited too long for the coordinator gives an error on which producers retry.
            patiently(|| {
                attempts += 1;
                let writes =
                    led.iter().map(|(leader, indexes)| (*leader, producer.produce(TOPIC, indexes.iter().copied(), 0)));
                client.call_all(writes)?.iter().try_for_each(check_produced)
            })?;
            producer.handle_ended(&client.call(&producer.coordinator, &producer.end(true))?)?;
            led.iter()
                .try_for_each(|(leader, indexes)| await_markers(&mut client, leader, indexes, 2 * transaction))?;
        }
        Ok(())
    })?;
    let transactions = TRANSACTIONS as f64;
    Ok(vec![
        Figure::seconds("brokers' CPU for a transaction", cost.brokers.cpu_seconds / transactions, Target::Linear),
        Figure::mebibytes("written for it", cost.brokers.written_mib / transactions, Target::None),
        Figure::seconds("its wall time", cost.wall_seconds / transactions, Target::None),
        Figure::new("writes sent again, in all", (attempts - TRANSACTIONS) as f64, "times", Target::None),
    ])
}

fn await_markers(client: &mut Client, leader: &str, indexes: &[i32], marker: i64) -> Result<()> {
    let request = fetch(TOPIC, indexes.iter().map(|index| (*index, marker)), 1);
    let request = FetchRequest { isolation_level: READ_COMMITTED, min_bytes: 1, max_wait_ms: 1000, ..request };
    patiently(|| {
        let partitions = fetched(client.call(leader, &request)?)?;
        let stable = partitions.iter().filter(|partition| partition.last_stable_offset == marker + 1).count();
        ensure!(stable == indexes.len(), "the transaction has ended in only {stable} partitions of {leader}");
        Ok(())
    })
}
