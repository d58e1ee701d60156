//! What follows, and what is left alone.

use futures::executor::block_on;
use paceline_e2e::{Client, Cluster, metric, wait_for, wait_until};
use rdkafka::admin::{AdminOptions, AlterConfig, NewPartitions, ResourceSpecifier};
use rdkafka::consumer::Consumer;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::json;

use super::*;

fn send(producer: &BaseProducer, topic: &str, numbers: std::ops::Range<u32>) {
    for number in numbers {
        let (key, value) = (format!("key-{}", number % 7), format!("value-{number}"));
        let headers = OwnedHeaders::new().insert(Header { key: "number", value: Some(&value) });
        let mut record = BaseRecord::to(topic).key(&key).headers(headers);
        record.payload = (number % 11 > 0).then_some(&value);
        producer.send(record).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

fn transactional(client: &Client, id: &str) -> BaseProducer {
    let producer: BaseProducer = client.config().set("transactional.id", id).create().unwrap();
    wait_for("a producer ID", || producer.init_transactions(PATIENCE));
    producer
}

fn config(client: &Client, topic: &str, key: &str) -> Option<String> {
    let described = block_on(client.admin().describe_configs([&ResourceSpecifier::Topic(topic)], &AdminOptions::new()));
    described.ok()?.pop()?.ok()?.get(key)?.value.clone()
}

#[test]
fn every_kind_of_topic_arrives_from_kafka_with_its_offsets_and_goes_on_after_promotion() {
    let (kafka, cluster) = (kafka(), Cluster::start());
    let (old, source, here) = (kafka.address(), Client::new(&kafka.address()), cluster.client());
    let compacted = [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0.01")];
    source.create_topic("app.table", 1, 1, &compacted).unwrap();
    source.create_topic("app.ledger", 2, 1, &[("min.insync.replicas", "1")]).unwrap();
    ["app.plain", "app.trimmed", "other"].iter().for_each(|name| source.create_topic(name, 1, 1, &[]).unwrap());
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let producer = source.config().set("compression.type", codec).set("enable.idempotence", "true").create();
        send(&producer.unwrap(), "app.plain", 0..100);
    }
    let (first, second) = (transactional(&source, "first"), transactional(&source, "second"));
    for round in 0..6 {
        [&first, &second].iter().for_each(|producer| producer.begin_transaction().unwrap());
        ["app.ledger", "app.table"].iter().for_each(|topic| send(&first, topic, 0..20));
        send(&second, "app.ledger", 20..40);
        let (kept, dropped) = if round % 2 == 0 { (&first, &second) } else { (&second, &first) };
        kept.commit_transaction(PATIENCE).and(dropped.abort_transaction(PATIENCE)).unwrap();
    }
    let plain = source.config().create().unwrap();
    wait_until("Kafka's cleaner", || {
        send(&plain, "app.table", 1..2);
        dump(&old, "app.table", "read_uncommitted").iter().all(|line| !line.starts_with("0 1 "))
    });
    source.produce("app.trimmed", 0, ["a", "b", "c", "d"]).unwrap();
    let trim =
        |offset| block_on(source.admin().delete_records(&first_partition("app.trimmed", offset), &AdminOptions::new()));
    trim(Offset::Offset(1)).unwrap();
    commit(&source, "readers", "app.plain", 123);

    declare(&cluster, &old, json!({"topics": ["app.*"]}));
    wait_until_ready(&cluster);
    for topic in ["app.plain", "app.ledger", "app.trimmed"] {
        wait_for_same_records(&cluster, &old, topic);
    }
    assert!(cluster.cli(&["verify", "--source"]).ok().contains("OK: 5 replicas"));
    assert!(here.partitions("other").is_err());
    assert_eq!(config(&here, "app.plain", "retention.ms").unwrap(), "3600000000");
    assert_eq!(config(&here, "app.ledger", "min.insync.replicas").unwrap(), "2");
    wait_until("the offset", || committed(&here, "readers", "app.plain") == Some((123, "at 123".into())));

    block_on(source.admin().create_partitions([&NewPartitions::new("app.plain", 3)], &AdminOptions::new())).unwrap();
    let longer = AlterConfig::new(ResourceSpecifier::Topic("app.plain")).set("retention.ms", "-1");
    block_on(source.admin().alter_configs([&longer], &AdminOptions::new())).unwrap();
    source.create_topic("app.new", 1, 1, &[]).unwrap();
    source.produce("app.new", 0, ["late"]).and(source.produce("app.plain", 2, ["wider"])).unwrap();
    trim(Offset::End).unwrap();
    ["app.new", "app.plain"].iter().for_each(|topic| wait_for_same_records(&cluster, &old, topic));
    wait_until("the config", || config(&here, "app.plain", "retention.ms").is_some_and(|it| it == "-1"));
    wait_until("the start", || here.read_all("app.trimmed").is_empty());
    let page = cluster.metrics(paceline_e2e::Process::Controller);
    crate::monitoring::assert_served(&page, |name| name.starts_with("paceline_mirror_"));
    assert_eq!(metric(&page, "paceline_mirror_stalled", &[]), Some(0.0));
    assert!(metric(&page, "paceline_mirror_lag_offsets", &["topic=\"app.new\""]).is_some());

    let (before, sent) = (dump(&old, "app.ledger", "read_committed"), dump(&old, "app.ledger", "read_uncommitted"));
    first.begin_transaction().unwrap();
    send(&first, "app.ledger", 0..20);
    let early = std::thread::spawn({
        let here = cluster.client();
        move || here.produce("app.trimmed", 0, ["early"]).unwrap()
    });
    commit(&source, "readers", "app.plain", 456);
    declare(&cluster, &old, json!({"topics": ["app.*"], "promote": ["app.*"]}));
    wait_until_ready(&cluster);
    assert_eq!(committed(&here, "readers", "app.plain").unwrap().0, 456);
    assert_eq!(early.join().unwrap(), [4]);
    assert_eq!(dump(&cluster.bootstrap(), "app.ledger", "read_uncommitted").len(), sent.len() + 20);

    // These get the producer IDs that the source's had.
    for id in ["first", "second"] {
        let producer = transactional(&here, id);
        producer.begin_transaction().unwrap();
        send(&producer, "app.ledger", 0..10);
        producer.commit_transaction(PATIENCE).unwrap();
    }
    wait_until("the new transactions", || {
        dump(&cluster.bootstrap(), "app.ledger", "read_committed").len() == before.len() + 20
    });
    source.produce("app.new", 0, ["too", "late"]).unwrap();
    wait_to_say(&cluster, "app.new: the source has 2 offsets that are not here");
    assert_eq!(here.read_values("app.new"), ["late"]);
    cluster.cli(&["verify"]).ok();
}

#[test]
fn what_is_here_already_wins() {
    let (old, cluster) = (Cluster::builder().brokers(1).start(), Cluster::start());
    let (source, here) = (old.client(), cluster.client());
    for name in ["taken", "declared", "pruned"] {
        source.create_topic(name, 1, 1, &[("retention.ms", "500000000"), ("max.message.bytes", "5000")]).unwrap();
        source.produce(name, 0, ["a", "b", "c"]).unwrap();
    }
    cluster.create_topic("taken", 1, 3, &[]);
    here.produce("taken", 0, ["mine"]).unwrap();
    cluster.apply("{kind: Topic, metadata: {name: declared}, spec: {config: {retention.ms: -1}}}").ok();
    let running = member(&here, "running");
    running.subscribe(&["taken"]).unwrap();
    wait_until("a member", || {
        running.poll(PATIENCE / 100).is_none() && running.assignment().unwrap() != TopicPartitionList::new()
    });
    ["running", "idle"].iter().for_each(|group| commit(&source, group, "declared", 2));
    commit(&source, "ahead", "declared", 9);

    let spec = json!({"topics": ["taken", "declared", "pruned", "missing"]});
    declare(&cluster, &old.bootstrap(), spec.clone());
    let status = wait_for_status(&cluster, "the copies", |it| topic(it, "declared")["phase"] == "Following");
    assert_eq!(topic(&status, "taken")["phase"], "Failed");
    assert!(topic(&status, "taken")["message"].to_string().contains("holds records here"), "{status}");
    assert!(topic(&status, "missing")["message"].to_string().contains("no such topic"), "{status}");
    here.produce("taken", 0, ["still mine"]).unwrap();
    assert_eq!(here.read_values("taken"), ["mine", "still mine"]);
    let configs = ["retention.ms", "max.message.bytes"].map(|key| config(&here, "declared", key).unwrap());
    assert_eq!(configs, ["-1", "5000"]);
    wait_until("the offset", || committed(&here, "idle", "declared").is_some());
    assert_eq!(["running", "ahead"].map(|group| committed(&here, group, "declared")), [None, None]);

    cluster.delete(&resource(&old.bootstrap(), spec.clone())).ok();
    source.produce("pruned", 0, ["d"]).unwrap();
    let refused = cluster.client().with("retries", 0).with("acks", 1).produce("pruned", 0, ["x"]).unwrap_err();
    assert!(refused.to_string().contains("NotEnoughReplicas"), "{refused}");
    declare(&cluster, &old.bootstrap(), spec);
    wait_for_same_records(&cluster, &old.bootstrap(), "pruned");

    block_on(source.admin().delete_topics(&["pruned"], &AdminOptions::new())).unwrap();
    wait_for("a new topic", || source.create_topic("pruned", 1, 1, &[]));
    source.produce("pruned", 0, ["1", "2", "3", "4", "5", "6"]).unwrap();
    assert_eq!(topic(&wait_to_say(&cluster, "created again"), "pruned")["phase"], "Failed");
    assert_eq!(here.read_values("pruned"), ["a", "b", "c", "d"]);

    declare(&cluster, &old.bootstrap(), json!({"topics": ["declared"], "promote": ["declared"]}));
    wait_to_say(&cluster, "had members here");

    declare(&cluster, &cluster.bootstrap(), json!({"topics": ["declared"]}));
    wait_to_say(&cluster, "this very cluster");
    let invalid = resource("http://old", json!({"topics": ["a"]}));
    cluster.apply(&invalid).fails_with(&["spec.source.bootstrap", "HOST:PORT"]);
}

#[test]
fn partition_whose_records_have_all_expired_keeps_its_offsets() {
    let (old, cluster) = (Cluster::builder().brokers(1).start(), Cluster::builder().brokers(1).start());
    old.create_topic("expired", 2, 1, &[]);
    old.client().produce("expired", 0, ["a", "b", "c"]).unwrap();
    block_on(old.client().admin().delete_records(&first_partition("expired", Offset::End), &AdminOptions::new()))
        .unwrap();
    declare(&cluster, &old.bootstrap(), json!({"topics": ["expired"], "promote": ["expired"]}));
    wait_until_ready(&cluster);
    assert_eq!(cluster.client().produce("expired", 0, ["d"]).unwrap(), [3]);
}
