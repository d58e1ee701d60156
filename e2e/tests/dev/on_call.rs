//! `top`, `tail`, `reset-offsets` and `replace`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use paceline_e2e::{Cluster, DEADLINE, Workload, binary, metric, run, wait_for};
use paceline_wire::{DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::Producer;
use serde_json::{Value, json};

use crate::commands::row;
use crate::groups::quick_groups;
use crate::transactions::{begin_with, producer};

#[test]
fn top_puts_the_busiest_first_by_each_kind_of_name() {
    let cluster = Cluster::start();
    let start = |topic, id, bytes| {
        cluster.create_topic(topic, 3, 3, &[]);
        Workload::builder(&cluster.client().with("client.id", id), topic).rate(200).value_bytes(bytes).start()
    };
    let workloads = [start("quiet", "modest", 20), start("loud", "flood\x1b[2J", 5000)];
    workloads.iter().for_each(Workload::progress);
    let top = |by| cluster.cli(&["top", "--by", by, "--seconds=1", "-o", "json"]).json::<Vec<Value>>().unwrap();
    let written = |row: &Value| row["producedBytesPerSecond"].as_u64().unwrap();
    for (by, first) in [("topic", "loud"), ("client", "flood\x1b[2J"), ("user", "ANONYMOUS")] {
        let rows = top(by);
        assert!(rows[0]["name"] == first && written(&rows[0]) > 0, "{rows:?}");
        assert!(rows[1..].iter().all(|row| written(row) < written(&rows[0])), "{rows:?}");
    }
    assert!(top("listener")[0]["connections"].as_u64() >= Some(6));
    let table = cluster.cli(&["top", "--by=client", "--seconds=1"]).ok();
    assert!(table.contains("modest") && table.contains("flood") && !table.contains('\x1b'), "{table}");

    let acknowledged = workloads[1].acknowledged();
    let sum =
        |name, label| cluster.brokers().filter_map(|id| metric(&cluster.metrics(id), name, &[label])).sum::<f64>();
    assert!(sum("paceline_topic_produced_bytes_total", r#"topic="loud""#) >= acknowledged as f64 * 5000.0);
    assert!(sum("paceline_client_requests_total", r#"client_id="modest""#) > 0.0);
    workloads.into_iter().for_each(|workload| drop(workload.finish()));
}

fn values(lines: &str) -> Vec<&str> {
    lines.lines().map(|line| line.rsplit('\t').next().unwrap()).collect()
}

#[test]
fn tail_shows_what_is_committed_from_where_it_is_asked() {
    let cluster = Cluster::start();
    cluster.create_topic("out", 1, 3, &[]);
    let numbers = Vec::from_iter((0..12).map(|number| number.to_string()));
    cluster.client().with("compression.type", "zstd").produce("out", 0, &numbers).unwrap();
    let tail = |more: &[&str]| cluster.cli(&[&["tail", "out"], more].concat()).ok();
    assert_eq!(values(&tail(&[])), numbers[2..]);
    assert_eq!(values(&tail(&["--from", "11"])), ["11"]);
    assert_eq!(
        [tail(&["--from", "1h"]), tail(&["--from", "2001-01-01T00:00:00Z"])],
        [(); 2].map(|()| tail(&["--from=earliest"]))
    );
    assert_eq!([tail(&["--from", "latest"]), tail(&["--from", "2999-01-01T00:00:00Z"])], ["", ""]);
    cluster.cli(&["tail", "out", "--from", "yesterday"]).fails_with(&["earliest", "90m"]);
    cluster.cli(&["tail", "out", "-p", "1"]).fails_with(&["no partition 1"]);
    cluster.cli(&["tail", "absent"]).fails_with(&["absent"]);

    let job = producer(&cluster.client()).unwrap();
    begin_with(&job, "aborted");
    job.abort_transaction(DEADLINE).unwrap();
    begin_with(&job, "committed");
    job.commit_transaction(DEADLINE).unwrap();
    cluster.client().wait_for_transactions_to_end("out");
    begin_with(&job, "open");
    assert_eq!(values(&tail(&["--from", "11"])), ["11", "committed"]);
    cluster.client().produce("out", 0, vec!["behind it"; 12]).unwrap();
    let topics = vec![with!(DeleteRecordsTopic {
        name: "out",
        partitions: vec![with!(DeleteRecordsPartition { offset: 10_i64 })]
    })];
    cluster
        .connect(cluster.leader("out", 0))
        .call(1, &with!(DeleteRecordsRequest { topics: topics, timeout_ms: 30_000 }));
    assert_eq!(values(&tail(&[])), ["10", "11", "committed"]);

    let mut follower = cluster
        .command(&["tail", "out", "--from=14", "--follow", "-o", "json"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut next = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap()["value"].take();
    assert_eq!(next(), "committed");
    job.commit_transaction(DEADLINE).unwrap();
    assert_eq!(next(), "open");
    (0..12).for_each(|_| assert_eq!(next(), "behind it"));
    cluster.kill(cluster.leader("out", 0));
    cluster.client().produce("out", 0, [&b"\xff"[..], b"\x1b]0;title\x07"]).unwrap();
    assert_eq!([next(), next()], [json!({"base64": "/w=="}), json!("\x1b]0;title\x07")]);
    follower.kill().and_then(|()| follower.wait()).unwrap();

    let line = format!("'{}' tail out --dev '{}'", binary().display(), cluster.dir().display());
    let on_terminal =
        wait_for("a terminal", || run(Command::new("script").args(["-qec", &line, "/dev/null"])).result());
    assert!(on_terminal.contains("title") && !on_terminal.contains(['\x1b', '\x07']), "{on_terminal:?}");
}

#[test]
fn offsets_are_reset_only_for_a_group_without_members_and_only_when_confirmed() {
    let cluster = quick_groups().start();
    cluster.create_topic("orders", 2, 3, &[]);
    cluster.client().produce("orders", 0, ["a", "b", "c"]).unwrap();
    cluster.client().produce("orders", 1, ["d"]).unwrap();
    cluster.cli(&["reset-offsets", "the-first", "--to=latest", "--topic=orders", "--yes"]).ok();
    cluster.cli(&["reset-offsets", "", "--to=latest", "--topic=orders", "--yes"]).fails_with(&["empty"]);
    let client = cluster.client().with("group.id", "billing").with("enable.auto.commit", false);
    let member: BaseConsumer = client.config().create().unwrap();
    member.subscribe(&["orders"]).unwrap();
    let lag = || cluster.cli(&["groups", "billing", "-o", "json"]).json::<Value>().map(|group| group["lag"].clone());
    wait_for("the lag of partitions without a commit", || {
        member.poll(Duration::from_millis(100));
        lag().ok().filter(|lag| *lag == 4).ok_or(())
    });
    let reset = |more: &[&str]| cluster.cli(&[&["reset-offsets", "billing"], more].concat());
    reset(&["--to=earliest", "--topic=orders", "--yes"]).fails_with(&["1 member"]);
    drop(member);

    wait_for("the member to leave", || reset(&["--to=latest", "--topic=orders", "--yes"]).result());
    assert_eq!(lag().unwrap(), 0);
    let asked = reset(&["--to=earliest"]).fails_with(&["--yes"]);
    assert_eq!(row(&asked.stderr, "orders"), ["orders", "0", "3", "0"]);
    assert_eq!(lag().unwrap(), 0);
    let changes = reset(&["--to=2", "--yes", "-o", "json"]).json::<Value>().unwrap();
    assert_eq!([&changes[0]["to"], &changes[1]["to"]], [2, 1]);
    cluster.cli(&["reset-offsets", "biling", "--to=latest", "--yes"]).fails_with(&["biling", "no offsets"]);

    cluster.brokers().for_each(|broker| cluster.terminate(broker));
    cluster.wait_healthy();
    assert_eq!(cluster.kcat(&["-q", "-e", "-G", "billing", "orders"], "").ok(), "c\n");
}

#[test]
fn broker_is_replaced_only_while_others_hold_all_that_it_does() {
    let cluster = Cluster::start();
    cluster.create_topic("orders", 3, 3, &[]);
    let workload = Workload::start(&cluster.client(), "orders");
    let replace = |broker: i32| cluster.cli(&["replace", &broker.to_string(), "--yes", "--wait", "--timeout=50"]);
    replace(7).fails_with(&["no broker 7"]);
    cluster.cli(&["replace", "1"]).fails_with(&["--yes"]);
    let mark = cluster.broker_dir(1).join("mark");
    std::fs::write(&mark, "").unwrap();
    workload.advance(200);
    replace(1).ok();
    assert!(!mark.exists());
    workload.progress();
    workload.finish();
    cluster.wait_identical("orders");

    // Brokers 0 and 1 miss the last write, and then broker 2 fails too.
    cluster.create_topic("lenient", 1, 3, &[("min.insync.replicas", "1")]);
    cluster.crash(0);
    cluster.wait_for_report("one broker down", |report| report.health.counts.under_replicated > 0);
    replace(1).fails_with(&["no writes"]);
    cluster.crash(1);
    cluster.client().produce("lenient", 0, ["only here"]).unwrap();
    replace(2).fails_with(&["broker 2"]);
    cluster.crash(2);
    cluster.wait_for_report("no leader", |report| report.health.counts.offline > 0);
    replace(2).fails_with(&["only complete copy"]);
    cluster.brokers().for_each(|broker| cluster.revive(broker));
    cluster.wait_healthy();
    assert_eq!(cluster.client().read_values("lenient"), ["only here"]);
}
