//! The user's commands against a live cluster.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use paceline_e2e::{Cluster, Process, disk, paceline, run, wait_for};
use paceline_protocol::BrokerId;
use paceline_protocol::report::{Phase, ReassignmentReport, ReplicaState, TopicDetail, WaitKind};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};

pub fn resource(kind: &str, name: &str, spec: Value) -> String {
    format!(
        "---\n{}\n",
        json!({"apiVersion": "paceline.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
    )
}

fn detail(cluster: &Cluster, topic: &str) -> TopicDetail {
    cluster.cli(&["topics", topic, "-o", "json"]).json().unwrap()
}

/// The words of the first line that starts with `start`.
#[track_caller]
pub fn row<'a>(text: &'a str, start: &str) -> Vec<&'a str> {
    text.lines().find(|line| line.starts_with(start)).expect(text).split_whitespace().collect()
}

#[test]
fn topics_are_applied_changed_refused_and_deleted() {
    let cluster = Cluster::start();
    let orders = |spec| resource("Topic", "orders", spec);
    assert_eq!(cluster.apply(&orders(json!({"partitions": 2}))).ok(), "topic/orders created\n");
    assert_eq!(cluster.apply(&orders(json!({"partitions": "2"}))).ok(), "topic/orders unchanged\n");
    let grown = orders(json!({"partitions": 4, "config": {"retention.ms": 60000}}));
    assert_eq!(cluster.apply(&grown).ok(), "topic/orders configured\n");
    cluster.client().produce("orders", 3, ["kept"]).unwrap();

    cluster.apply(&orders(json!({"partitions": 3}))).fails_with(&["standard input, document 1", "orders"]);
    cluster.apply(&resource("Topic", "wide", json!({"replicationFactor": 4}))).fails_with(&["wide", "4"]);
    let one_bad = resource("Topic", "good", json!({})) + &resource("Topic", "bad", json!({"partitons": 1}));
    cluster.apply(&one_bad).fails_with(&["document 2", "spec.partitons", "partitions"]);
    assert_eq!(cluster.report().topics.len(), 1);
    let live = detail(&cluster, "orders");
    assert_eq!((live.partitions.len(), live.config["retention.ms"].as_str()), (4, "60000"));

    let doomed = orders(json!({"partitions": 4, "deletionPolicy": "Delete"}));
    assert!(cluster.delete(&doomed).ok().contains("its data is kept"), "only an applied policy may delete");
    assert_eq!(cluster.client().read_values("orders"), ["kept"]);
    cluster.delete(&doomed).fails_with(&["not found"]);
    assert_eq!(cluster.apply(&doomed).ok(), "topic/orders adopted\n");
    cluster.delete(&doomed).ok();
    cluster.cli(&["topics", "orders"]).fails_with(&["orders"]);
    wait_for("its folders to go", || cluster.replica_dir(0, "orders", 3).map_or(Ok(()), Err));
}

#[test]
fn exported_topics_adopt_the_live_ones_unchanged() {
    let cluster = Cluster::start();
    cluster.create_topic("My_Topic", 2, 2, &[("cleanup.policy", "compact")]);
    cluster.create_topic("my-topic", 1, 3, &[]);
    cluster.create_topic("123", 1, 1, &[]);
    let before = detail(&cluster, "My_Topic");
    let exported = cluster.cli(&["export"]).ok();
    assert_eq!(cluster.apply(&exported).ok().matches(" adopted\n").count(), 3, "{exported}");
    let after = detail(&cluster, "My_Topic");
    assert_eq!((after.topic.id, after.topic.replication_factor, after.config), (before.topic.id, 2, before.config));
    assert_eq!(cluster.cli(&["export"]).ok(), exported);
    assert_eq!(cluster.apply(&cluster.cli(&["export", "-o", "json"]).ok()).ok().matches(" unchanged\n").count(), 3);
}

#[test]
fn status_topics_and_map_show_a_dead_broker_and_elect_gives_its_leadership_back() {
    let cluster = Cluster::builder().set("auto.leader.rebalance.enable", false).start();
    cluster.create_topic("orders", 3, 3, &[]);
    cluster.client().produce("orders", 0, ["a", "b"]).unwrap();
    let healthy = cluster.cli(&["status"]).ok();
    assert!(healthy.starts_with("Healthy") && !healthy.contains('\x1b'), "{healthy}");
    assert_eq!(row(&cluster.cli(&["topics"]).ok(), "orders")[5], "0..2");
    assert_eq!(row(&cluster.cli(&["map"]).ok(), "orders"), ["orders", "1/3", "1/3", "1/3"]);
    let mut watch = cluster.command(&["status", "--watch"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut watched = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(watched.next().unwrap().starts_with("Healthy"));

    cluster.crash(1);
    cluster.wait_for_report("the loss", |report| report.health.counts.under_replicated == 3);
    assert!(watched.any(|line| line.starts_with("Degraded")));
    watch.kill().and_then(|()| watch.wait()).unwrap();
    let status = cluster.cli(&["status"]).fails_with(&["Degraded", "2 of 3 brokers", "  -> "]);
    assert_eq!((status.code, &row(&status.stdout, "1 ")[..3]), (Some(1), &["1", "b", "Down"][..]));
    assert_eq!(row(&cluster.cli(&["map"]).ok(), "orders")[2], "0/3!");
    let replicas = detail(&cluster, "orders").partitions.swap_remove(0).replicas;
    let dead = replicas.iter().find(|replica| replica.broker.0 == 1).unwrap();
    assert_eq!((dead.state, dead.rack.as_deref()), (ReplicaState::Offline, Some("b")));
    cluster.cli(&["elect"]).fails_with(&["not elected"]);
    assert_eq!(cluster.cli(&["verify"]).fails_with(&["not checked", "broker 1"]).code, Some(2));
    cluster.cli(&["waive", "1", "--yes"]).fails_with(&["not waiting"]);

    cluster.revive(1);
    assert_eq!(cluster.wait_healthy().health.counts.off_preferred_leader, 1);
    assert!(cluster.cli(&["elect"]).ok().contains("broker 1 now leads"));
    assert_eq!(cluster.report().health.counts.off_preferred_leader, 0);
    assert!(cluster.cli(&["elect", "orders"]).ok().contains("already"));
}

#[test]
fn rebuild_goes_on_without_a_broker_only_once_a_person_waives_it() {
    let cluster = Cluster::start();
    cluster.create_topic("orders", 3, 3, &[]);
    cluster.client().produce("orders", 0, ["before"]).unwrap();
    cluster.crash(Process::Controller);
    cluster.crash(2);
    disk::wipe(&cluster.dir().join("controller"));
    cluster.release(Process::Controller);
    cluster.wait_for_report("a rebuild that waits for broker 2", |report| {
        report.waits.iter().any(|wait| wait.kind == WaitKind::Rebuild && wait.brokers == [BrokerId(2)])
    });
    cluster.cli(&["status"]).fails_with(&["Waiting", "waive"]);

    cluster.cli(&["waive", "2"]).fails_with(&["nothing was changed"]);
    assert!(!cluster.report().waits.is_empty());
    cluster.cli(&["waive", "2", "--yes"]).ok();
    cluster.client().produce("orders", 0, ["after"]).unwrap();
    assert_eq!(cluster.client().read_values("orders"), ["before", "after"]);
}

#[test]
fn groups_show_their_lag() {
    let cluster = Cluster::start();
    assert_eq!(cluster.cli(&["groups"]).ok(), "No groups.\n");
    cluster.create_topic("orders", 2, 3, &[]);
    cluster.client().produce("orders", 1, ["a", "b", "c", "d", "e"]).unwrap();
    let consumer: BaseConsumer = cluster.client().with("group.id", "billing").config().create().unwrap();
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset("orders", 1, Offset::Offset(2)).unwrap();
    wait_for("a commit", || consumer.commit(&offsets, CommitMode::Sync));

    assert_eq!(row(&cluster.cli(&["groups"]).ok(), "billing"), ["billing", "Empty", "0", "3", "orders", "classic"]);
    assert_eq!(row(&cluster.cli(&["groups", "billing"]).ok(), "orders"), ["orders", "1", "2", "5", "3", "-"]);
    assert_eq!(cluster.cli(&["groups", "billing", "-o", "json"]).json::<Value>().unwrap()["lag"], 3);
    cluster.cli(&["groups", "shipping"]).fails_with(&["shipping"]);
    assert!(!cluster.cli(&["export"]).ok().contains("__consumer_offsets"));
}

#[test]
fn verify_and_dump_log_name_the_replica_and_offset_at_fault() {
    let cluster = Cluster::start();
    for topic in ["damaged", "forged"] {
        cluster.create_topic(topic, 1, 3, &[]);
        for value in ["first", "second", "third"] {
            cluster.client().produce(topic, 0, [value]).unwrap();
        }
        cluster.wait_identical(topic);
    }
    assert!(cluster.cli(&["verify"]).ok().starts_with("OK: 6 replicas of 2 partitions"));
    let segment = |topic| disk::segments(&cluster.replica_dir(2, topic, 0).unwrap()).remove(0);
    let dump = |topic, more: &[&str]| run(paceline(&["dump-log"]).arg(segment(topic)).args(more));
    assert!(dump("damaged", &["--records"]).ok().contains("value \"second\""));
    let batches: Value = dump("damaged", &["-o", "json"]).json().unwrap();
    let [second, third] = [1, 2].map(|index| batches[index]["position"].as_u64().unwrap());

    // A batch that is sound in itself, but is not the one that the others hold.
    let (own, other) = (std::fs::read(segment("forged")).unwrap(), std::fs::read(segment("damaged")).unwrap());
    assert_eq!(own.len(), other.len());
    let file = std::fs::File::options().write(true).open(segment("forged")).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, &other[second as usize..third as usize], second).unwrap();
    dump("forged", &[]).ok();
    let found =
        cluster.cli(&["verify", "forged"]).fails_with(&["topic forged, partition 0, broker 2, offset 1", "differs"]);
    assert_eq!(found.code, Some(1));

    // With its peers down, nothing repairs it before it is looked at.
    cluster.crash(0);
    cluster.crash(1);
    disk::flip_byte(&segment("damaged"), third - 3);
    dump("damaged", &[]).fails_with(&[&format!("damaged at position {second}"), "checksum"]);
    cluster.cli(&["verify", "damaged"]).fails_with(&["topic damaged, partition 0, broker 2, offset 1", "damaged"]);
}

#[test]
fn kafka_plan_is_converted_previewed_and_followed_to_its_end() {
    let cluster = Cluster::builder().brokers(4).start();
    cluster.create_topic("orders", 1, 2, &[]);
    cluster.client().produce("orders", 0, std::iter::repeat_n([b'x'; 1000], 100)).unwrap();
    let brokers =
        |cluster| detail(cluster, "orders").partitions[0].replicas.iter().map(|one| one.broker.0).collect::<Vec<_>>();
    let original = brokers(&cluster);
    let target: Vec<_> = cluster.brokers().filter(|broker| !original.contains(broker)).collect();
    let plan = cluster.scratch().join("plan.json");
    let entry = json!({"topic": "orders", "partition": 0, "replicas": target, "log_dirs": ["any", "any"]});
    std::fs::write(&plan, json!({"version": 1, "partitions": [entry]}).to_string()).unwrap();
    let converted = run(paceline(&["convert", "--name", "shift", "--throttle", "1Mi", "-f"]).arg(&plan)).ok();

    let preview = cluster.apply(&format!("{converted}  dryRun: true\n")).ok();
    assert_eq!(row(&preview, "orders-0")[2], format!("{},{}", target[0], target[1]));
    assert_eq!(brokers(&cluster), original);

    std::fs::write(&plan, &converted).unwrap();
    assert!(cluster.cli(&["apply", "--wait", "-f", plan.to_str().unwrap()]).ok().contains("ready: Completed"));
    assert_eq!(brokers(&cluster), target);
    let ended: ReassignmentReport = cluster.cli(&["reassignments", "shift", "--wait", "-o", "json"]).json().unwrap();
    assert_eq!((ended.phase, ended.percent), (Phase::Completed, 100));
    assert!(cluster.apply(&converted).ok().contains("unchanged"));
    cluster.delete(&converted).ok();
    assert_eq!(cluster.client().read_all("orders").len(), 100);
}

#[test]
fn waiting_for_a_move_fails_if_it_is_cancelled_and_two_replicas_get_a_warning() {
    let cluster = Cluster::start();
    let created = cluster.apply(&resource("Topic", "orders", json!({"partitions": 1, "replicationFactor": 2})));
    assert!(created.code == Some(0) && created.stderr.contains("drain"), "{created:?}");
    let noise = |_| Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(100_000));
    cluster.client().with("batch.num.messages", 1).produce("orders", 0, (0..50).map(noise)).unwrap();
    let original = cluster.client().partitions("orders").unwrap().remove(0).replicas;
    let target = [3 - original[0] - original[1], original[0]];
    let plan = |cancel: bool| {
        let partitions = json!([{"topic": "orders", "partition": 0, "replicas": target}]);
        resource("Reassignment", "slow", json!({"partitions": partitions, "throttle": "10Ki", "cancel": cancel}))
    };
    let apply =
        |cancel| paceline_e2e::run_with_input(&mut cluster.command(&["apply", "--wait", "-f", "-"]), plan(cancel));
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| apply(false));
        cluster.wait_for_report("the move", |report| report.reassignments.iter().any(|it| it.phase == Phase::Running));
        apply(true).ok();
        waiting.join().unwrap().fails_with(&["cancelled before it completed"]);
    });
}
