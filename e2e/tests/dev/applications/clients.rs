//! Each client copies a compacted topic in a group, and the Java client also administers.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};

use paceline_e2e::{Application, Cluster, installed, java, run, wait_until};

use super::{disturb, wait_to_show, write};
use crate::groups::offsets;

/// Each partition's values in order. Unless `exactly_once`, only the first of each counts.
fn contents(cluster: &Cluster, topic: &str, exactly_once: bool) -> Vec<(i32, String)> {
    let mut seen = BTreeSet::new();
    let records = cluster.client().read_all(topic).into_iter().map(|record| (record.partition, record.text()));
    records.filter(|record| exactly_once || seen.insert(record.clone())).collect()
}

fn copies_a_compacted_topic(mut copier: Command, options: &[&str], exactly_once: bool) {
    let cluster = Cluster::builder().set("log.cleaner.backoff.ms", 200).start();
    let compacted = [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    cluster.create_topic("source", 3, 3, &compacted);
    cluster.create_topic("copy", 3, 3, &[]);
    // Compaction leaves an empty batch of each of these producers.
    ["old", "old", "old", "old", "new"].iter().for_each(|value| write(&cluster, "source", [format!("key={value}")]));
    let mut numbers = 0..;
    let mut work = || write(&cluster, "source", numbers.by_ref().take(30).map(|number| format!("{number}={number}")));
    wait_until("compaction", || {
        work();
        !cluster.client().read_values("source").contains(&"old".to_owned())
    });

    let mut copier = Application::start(cluster.scratch(), copier.arg(cluster.bootstrap()).args(options));
    let mut check =
        || wait_to_show(&mut copier, &contents(&cluster, "source", true), || contents(&cluster, "copy", exactly_once));
    check();
    disturb(&cluster, "copy", "copier", work, check);
}

fn go(client: &str) -> Command {
    let mut command = Command::new(installed("go-copier"));
    command.arg(client);
    command
}

#[test]
fn java_3_copies_exactly_once() {
    copies_a_compacted_topic(java("java-3", "Copier"), &[], true);
}

#[test]
fn java_4_copies_exactly_once() {
    copies_a_compacted_topic(java("java-4", "Copier"), &[], true);
}

#[test]
fn franz_go_copies_exactly_once() {
    copies_a_compacted_topic(go("franz-go"), &[], true);
}

#[test]
fn sarama_copies_exactly_once() {
    copies_a_compacted_topic(go("sarama"), &[], true);
}

#[test]
fn kafka_go_copies_at_least_once() {
    copies_a_compacted_topic(go("kafka-go"), &[], false);
}

#[test]
fn java_4_copies_exactly_once_by_the_consumer_protocol() {
    copies_a_compacted_topic(java("java-4", "Copier"), &["consumer"], true);
}

#[test]
fn kafkajs_copies_exactly_once() {
    let mut node = Command::new(installed("node"));
    node.arg(installed("javascript/copier.js"));
    copies_a_compacted_topic(node, &[], true);
}

fn writes_idempotently_and_administers(folder: &str) {
    let cluster = Cluster::start();
    cluster.create_topic("numbers", 1, 3, &[]);
    let mut command = java(folder, "Administrator");
    let mut application = Application::start(cluster.scratch(), command.arg(cluster.bootstrap()).stdin(Stdio::piped()));
    let (mut input, rounds) = (application.child.stdin.take().unwrap(), std::cell::Cell::new(0));
    let mut work = || writeln!(input, "made-{}", rounds.replace(rounds.get() + 1)).unwrap();
    let mut check = || wait_to_show(&mut application, &vec![1000 * rounds.get()], || offsets(&cluster, "admin"));
    work();
    check();
    disturb(&cluster, "numbers", "admin", work, check);
    assert_eq!(
        cluster.client().read_values("numbers"),
        Vec::from_iter((0..1000 * rounds.get()).map(|it| it.to_string()))
    );
    assert_eq!(cluster.cli(&["export"]).ok().matches("7777777").count() as i64, rounds.get());
}

#[test]
fn java_3_writes_idempotently_and_administers() {
    writes_idempotently_and_administers("java-3");
}

#[test]
fn java_4_writes_idempotently_and_administers() {
    writes_idempotently_and_administers("java-4");
}

#[test]
fn share_consumer_is_told_that_share_groups_are_unsupported() {
    let cluster = Cluster::builder().brokers(1).start();
    run(java("java-4", "ShareReader").arg(cluster.bootstrap()))
        .fails_with(&["UnsupportedVersionException", "share group"]);
}
