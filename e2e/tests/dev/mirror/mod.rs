//! Mirrors from Apache Kafka and from another Paceline.

mod cutover;
mod faults;
mod logins;
mod topics;

use paceline_e2e::{Client, Cluster, Kafka, Run, run, wait_for};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};

const PATIENCE: std::time::Duration = paceline_e2e::DEADLINE;

fn kafka() -> Kafka {
    Kafka::start(&[
        ("offsets.topic.num.partitions", "1"),
        ("transaction.state.log.num.partitions", "1"),
        ("group.initial.rebalance.delay.ms", "0"),
        ("log.cleaner.backoff.ms", "100"),
        ("log.retention.hours", "1000"),
        ("auto.create.topics.enable", "false"),
    ])
}

/// The resource `old`, with these fields in its spec.
fn resource(bootstrap: &str, mut spec: Value) -> String {
    spec["source"]["bootstrap"] = json!(bootstrap);
    json!({"apiVersion": "paceline.dev/v1alpha1", "kind": "Mirror", "metadata": {"name": "old"}, "spec": spec})
        .to_string()
}

fn declare(cluster: &Cluster, bootstrap: &str, spec: Value) {
    cluster.apply(&resource(bootstrap, spec)).ok();
}

fn status(cluster: &Cluster) -> Value {
    serde_json::from_str(&cluster.cli(&["mirrors", "old", "-o", "json"]).stdout).unwrap_or_default()
}

#[track_caller]
fn wait_for_status(cluster: &Cluster, what: &str, accept: impl Fn(&Value) -> bool) -> Value {
    wait_for(what, || {
        let status = status(cluster);
        if accept(&status) { Ok(status) } else { Err(status) }
    })
}

#[track_caller]
fn wait_to_say(cluster: &Cluster, words: &str) -> Value {
    wait_for_status(cluster, words, |status| status.to_string().contains(words))
}

#[track_caller]
fn wait_until_ready(cluster: &Cluster) {
    cluster.cli(&["mirrors", "old", "--wait", "--timeout", "60"]).ok();
}

fn topic<'a>(status: &'a Value, name: &str) -> &'a Value {
    status["topics"].as_array().into_iter().flatten().find(|topic| topic["name"] == name).unwrap_or(&Value::Null)
}

/// Each record with its partition, offset, timestamp, key, headers and value.
fn dump(bootstrap: &str, topic: &str, isolation: &str) -> Vec<String> {
    let mut kcat = std::process::Command::new("kcat");
    kcat.args([
        "-b",
        bootstrap,
        "-C",
        "-t",
        topic,
        "-e",
        "-q",
        "-Z",
        "-f",
        "%p %o %T %k %h %s\n",
        "-X",
        "fetch.wait.max.ms=20",
    ]);
    let Run { stdout, .. } = run(kcat.args(["-X", &format!("isolation.level={isolation}")]));
    let mut lines = Vec::from_iter(stdout.lines().map(str::to_owned));
    lines.sort();
    lines
}

#[track_caller]
fn wait_for_same_records(cluster: &Cluster, source: &str, topic: &str) {
    for isolation in ["read_uncommitted", "read_committed"] {
        wait_for(&format!("the same {topic} at {isolation}"), || {
            let (here, there) = (dump(&cluster.bootstrap(), topic, isolation), dump(source, topic, isolation));
            if here == there && !here.is_empty() { Ok(()) } else { Err((here.len(), there.len())) }
        });
    }
}

fn member(client: &Client, group: &str) -> BaseConsumer {
    client.config().set("group.id", group).set("enable.auto.commit", "false").create().unwrap()
}

fn first_partition(topic: &str, offset: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, 0, offset).unwrap();
    list
}

fn commit(client: &Client, group: &str, topic: &str, offset: i64) {
    let offsets = first_partition(topic, Offset::Offset(offset));
    offsets.find_partition(topic, 0).unwrap().set_metadata(format!("at {offset}"));
    wait_for("a commit", || member(client, group).commit(&offsets, CommitMode::Sync));
}

/// With its metadata.
fn committed(client: &Client, group: &str, topic: &str) -> Option<(i64, String)> {
    let asked = || member(client, group).committed_offsets(first_partition(topic, Offset::Invalid), PATIENCE);
    let found = wait_for("the group's offsets", asked);
    let found = found.find_partition(topic, 0).unwrap();
    found.offset().to_raw().filter(|offset| *offset >= 0).map(|offset| (offset, found.metadata().to_owned()))
}
