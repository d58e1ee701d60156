//! Retention, compaction, damage and failing volumes.

mod compaction;
mod damage;
mod maintenance;
pub mod mount;
mod starting;
mod volumes;

use std::path::PathBuf;

use paceline_e2e::{Client, Cluster};

/// Values of 1,000 bytes that name their number.
fn values(numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("{number:01000}")).collect()
}

/// A client whose batches are small enough to spread over several segments.
fn small_batches(cluster: &Cluster) -> Client {
    cluster.client().with("batch.num.messages", 10)
}

fn replica(cluster: &Cluster, broker: i32, topic: &str) -> PathBuf {
    cluster.replica_dir(broker, topic, 0).unwrap()
}
