//! The object store: long retention, outages of the bucket, and restores.

mod compaction;
mod mistakes;
mod outages;
mod reading;
mod restore;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use futures::executor::block_on;
use paceline_e2e::{Cluster, ClusterBuilder, disk, metric, wait_for};
use paceline_protocol::report::ProblemKind;
use rdkafka::admin::{AdminOptions, AlterConfig, ResourceSpecifier};
use serde_json::Value;

use crate::groups::quick_groups;

/// Only the last segment stays on the disks.
const TIERED: [(&str, &str); 2] = [("segment.bytes", "1048576"), ("local.retention.bytes", "0")];

const NOT_UPLOADED: (&str, &str) = ("remote.storage.enable", "false");

fn with_store(url: &str) -> ClusterBuilder {
    let cluster = quick_groups().object_store(url).set("log.retention.check.interval.ms", 100);
    cluster.set("remote.upload.interval.ms", 500)
}

fn url(folder: &Path) -> String {
    format!("file://{}", folder.display())
}

fn alter_configs(cluster: &Cluster, topic: &str, config: &[(&str, &str)]) {
    let altered = AlterConfig { specifier: ResourceSpecifier::Topic(topic), entries: config.iter().copied().collect() };
    block_on(cluster.client().admin().alter_configs([&altered], &AdminOptions::new())).unwrap().remove(0).unwrap();
}

/// Values of 10,000 bytes that name their number.
fn values(numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("{number:010}").repeat(1000)).collect()
}

fn write(cluster: &Cluster, topic: &str, numbers: Range<usize>) {
    cluster.client().with("batch.num.messages", 10).produce(topic, 0, values(numbers)).unwrap();
}

#[track_caller]
fn assert_holds(cluster: &Cluster, topic: &str, numbers: Range<usize>) {
    let read = cluster.client().read_values(topic);
    assert!(read == values(numbers.clone()), "{} records from {:.12?}, not {numbers:?}", read.len(), read.first());
}

fn back_up(cluster: &Cluster) -> Value {
    serde_json::from_str(&cluster.cli(&["backup", "--wait", "-o", "json"]).ok()).unwrap()
}

fn segments(cluster: &Cluster, broker: i32, topic: &str) -> usize {
    cluster.replica_dir(broker, topic, 0).map_or(0, |replica| disk::segments(&replica).len())
}

#[track_caller]
fn wait_until_only_the_tail_is_local(cluster: &Cluster, topic: &str) {
    wait_for("old segments to leave the disks", || {
        let counts = Vec::from_iter(cluster.brokers().map(|broker| segments(cluster, broker, topic)));
        if counts.iter().all(|count| *count == 1) { Ok(()) } else { Err(counts) }
    });
}

/// The data objects below a `file://` prefix, each with its size.
fn objects(prefix: &Path) -> Vec<(u64, PathBuf)> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let files = entries(prefix.join("data")).flat_map(entries);
    files.filter_map(|file| Some((file.metadata().ok()?.len(), file))).collect()
}

/// Over all brokers.
fn total(cluster: &Cluster, name: &str) -> f64 {
    let name = format!("paceline_broker_object_store_{name}");
    cluster.brokers().map(|broker| metric(&cluster.metrics(broker), &name, &[]).unwrap()).sum()
}

#[track_caller]
fn wait_for_problem(cluster: &Cluster, words: &str) {
    cluster.wait_for_report(words, |report| {
        report.health.problem(ProblemKind::ObjectStoreFailing).is_some_and(|problem| problem.message.contains(words))
    });
}
