//! Java and Go applications and Kafka's tools, through a killed leader and a roll. `make applications` runs these.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use paceline_e2e::{Cluster, DEADLINE, repository, run, wait_for, wait_until, wait_within};

use crate::groups::coordinator;

const GROUP: i8 = 0;

fn installed(name: &str) -> PathBuf {
    repository().join("target/applications").join(name)
}

fn java(folder: &str, class: &str) -> Command {
    let mut command = Command::new(installed("java"));
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp"]);
    command.arg(format!("{0}:{0}/*", installed(folder).display())).arg(class);
    command
}

/// A program that must keep running. It is killed when this is dropped.
struct Application {
    child: Child,
    output: PathBuf,
}

impl Application {
    fn start(cluster: &Cluster, command: &mut Command) -> Self {
        let output = cluster.scratch().join("application.log");
        let file = File::create(&output).unwrap();
        Application { child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), output }
    }

    fn wait_to_show<T: PartialEq + Debug>(&mut self, expected: &T, read: impl Fn() -> T) {
        wait_within(2 * DEADLINE, &format!("{expected:?}"), || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the application has ended");
            let found = read();
            if found == *expected { Ok(()) } else { Err(found) }
        });
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            let output = fs::read_to_string(&self.output).unwrap_or_default();
            output.lines().rev().take(60).collect::<Vec<_>>().iter().rev().for_each(|line| eprintln!("{line}"));
        }
    }
}

fn write(cluster: &Cluster, topic: &str, lines: impl IntoIterator<Item = String>) {
    let input = String::from_iter(lines.into_iter().map(|line| line + "\n"));
    let arguments = ["-P", "-t", topic, "-K", "=", "-X", "enable.idempotence=true", "-X", "partitioner=murmur2"];
    cluster.kcat(&arguments, &input).ok();
}

/// Kills the leader of `topic` and then the group's coordinator, and restarts each broker in turn. `work` is called just
/// before each fault, so that the application is busy, and `check` after it.
fn disturb(cluster: &Cluster, topic: &str, group: &str, mut work: impl FnMut(), mut check: impl FnMut()) {
    for kills_coordinator in [false, true] {
        let broker = if kills_coordinator { coordinator(cluster, GROUP, group) } else { cluster.leader(topic, 0) };
        work();
        cluster.crash(broker);
        work();
        check();
        cluster.revive(broker);
        cluster.wait_healthy();
    }
    for broker in cluster.brokers() {
        work();
        cluster.terminate(broker);
        cluster.revive(broker);
        cluster.wait_healthy();
    }
    work();
    check();
}

/// Each partition's values in order. Unless `exactly_once`, only the first of each counts.
fn contents(cluster: &Cluster, topic: &str, exactly_once: bool) -> Vec<(i32, String)> {
    let mut seen = BTreeSet::new();
    let records = cluster.client().read_all(topic).into_iter().map(|record| (record.partition, record.text()));
    records.filter(|record| exactly_once || seen.insert(record.clone())).collect()
}

fn copies_a_compacted_topic(mut copier: Command, exactly_once: bool) {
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

    let mut copier = Application::start(&cluster, copier.arg(cluster.bootstrap()));
    let mut check =
        || copier.wait_to_show(&contents(&cluster, "source", true), || contents(&cluster, "copy", exactly_once));
    check();
    disturb(&cluster, "copy", "copier", work, check);
}

fn go(client: &str) -> Command {
    let mut command = Command::new(installed("go-copier"));
    command.arg(client);
    command
}

#[test]
#[ignore = "run by `make applications`"]
fn java_3_copies_exactly_once() {
    copies_a_compacted_topic(java("java-3", "Copier"), true);
}

#[test]
#[ignore = "run by `make applications`"]
fn java_4_copies_exactly_once() {
    copies_a_compacted_topic(java("java-4", "Copier"), true);
}

#[test]
#[ignore = "run by `make applications`"]
fn franz_go_copies_exactly_once() {
    copies_a_compacted_topic(go("franz-go"), true);
}

#[test]
#[ignore = "run by `make applications`"]
fn sarama_copies_at_least_once() {
    copies_a_compacted_topic(go("sarama"), false);
}

#[test]
#[ignore = "run by `make applications`"]
fn kafka_go_copies_at_least_once() {
    copies_a_compacted_topic(go("kafka-go"), false);
}

#[test]
#[ignore = "run by `make applications`"]
fn kafka_streams_counts_exactly_once_and_restores_its_state() {
    let cluster = Cluster::start();
    ["pages", "clicks", "counts"].iter().for_each(|topic| cluster.create_topic(topic, 2, 3, &[]));
    write(&cluster, "pages", (0..10).map(|page| format!("page-{page}=section-{}", page % 3)));
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let model = std::cell::RefCell::new(BTreeMap::<String, u32>::new());
    let work = || {
        let clicks = (0..200).map(|user| {
            let (page, at_ms) = (fastrand::u32(..10), now_ms - fastrand::u64(..180_000));
            *model.borrow_mut().entry(format!("section-{} {}", page % 3, at_ms / 60_000 * 60_000)).or_default() += 1;
            format!("user-{user}=page-{page} {at_ms}")
        });
        write(&cluster, "clicks", clicks);
    };
    let counts = || {
        let records = cluster.client().read_all("counts").into_iter();
        BTreeMap::from_iter(
            records.map(|it| (String::from_utf8(it.key.clone().unwrap()).unwrap(), it.text().parse().unwrap())),
        )
    };
    // Each instance has an empty folder, so it must restore its state from the changelogs.
    let start = |folder: &str| {
        let state = cluster.scratch().join(folder);
        Application::start(&cluster, java("streams", "ClickCounter").arg(cluster.bootstrap()).arg(state))
    };

    let mut first = start("first");
    work();
    first.wait_to_show(&*model.borrow(), counts);
    work();
    drop(first);
    let mut second = start("second");
    let mut check = || second.wait_to_show(&*model.borrow(), counts);
    check();
    disturb(&cluster, "counts", "clicks", work, check);
}

#[test]
#[ignore = "run by `make applications`"]
fn kafka_tools_administer_a_cluster() {
    let cluster = Cluster::builder().volumes(2).start();
    let tool = |class: &str, before: &str, after: &str| {
        let mut command = java("java-4", &format!("org.apache.kafka.tools.{class}"));
        command.current_dir(cluster.scratch()).args(before.split_whitespace());
        run(command.arg("--bootstrap-server").arg(cluster.bootstrap()).args(after.split_whitespace())).ok()
    };
    let shows = |class: &str, arguments: &str, expected: &str| {
        let output = tool(class, "", arguments);
        assert!(output.contains(expected), "{class} {arguments}: {output}");
    };
    shows("TopicCommand", "--create --topic orders --replica-assignment 0:1 --config retention.ms=7777777", "Created");
    shows("TopicCommand", "--describe", "retention.ms=7777777");
    cluster.kcat(&["-P", "-t", "orders", "-X", "transactional.id=shop"], "a\nb\nc\n").ok();
    wait_until("the marker", || cluster.kcat(&["-Q", "-t", "orders:0:-1"], "").ok().contains("offset 4"));
    shows("TransactionsCommand", "list", "shop");
    shows("TransactionsCommand", "describe-producers --topic orders --partition 0", "None");
    shows("GetOffsetShell", "--topic orders", "orders:0:4");
    shows("LogDirsCommand", "--describe", "orders-0");
    shows("FeatureCommand", "describe", "transaction.version");
    assert!(tool("ClusterTool", "cluster-id", "").starts_with("Cluster ID: "));

    let groups = "consumer.group.ConsumerGroupCommand";
    cluster.kcat(&["-q", "-e", "-X", "auto.offset.reset=earliest", "-G", "readers", "orders"], "").ok();
    shows(groups, "--reset-offsets --group readers --topic orders --to-offset 1 --execute", "orders");
    let described = tool(groups, "", "--describe --group readers");
    assert!(Vec::from_iter(described.split_whitespace()).join(" ").contains("readers orders 0 1 4 3"), "{described}");

    let plan = |field: &str| {
        let json = format!(r#"{{"version": 1, "partitions": [{{"topic": "orders", "partition": 0, {field}}}]}}"#);
        fs::write(cluster.scratch().join("plan.json"), json).unwrap();
    };
    plan(r#""offset": 2"#);
    shows("DeleteRecordsCommand", "--offset-json-file plan.json", "low_watermark: 2");
    plan(r#""replicas": [2, 1]"#);
    let reassign = "reassign.ReassignPartitionsCommand";
    shows(reassign, "--reassignment-json-file plan.json --execute --throttle 1000000", "Successfully started");
    wait_for("the move", || {
        let output = tool(reassign, "", "--reassignment-json-file plan.json --verify");
        if output.contains("is completed") { Ok(()) } else { Err(output) }
    });
    shows("LeaderElectionCommand", "--election-type preferred --topic orders --partition 0", "orders-0");
    assert_eq!((cluster.leader("orders", 0), cluster.client().read_values("orders")), (2, vec!["c".to_owned()]));
}
