//! Kafka clients, unchanged.

use std::collections::BTreeMap;
use std::process::Command;

use futures::executor::block_on;
use paceline_e2e::{Cluster, DEADLINE, disk, repository, run, wait_until};
use paceline_records::{Builder, Codec, batches};
use paceline_wire::{ApiKey, ApiVersionsRequest, ErrorCode, PartitionProduceData, ProduceRequest, TopicProduceData};
use rdkafka::admin::{AdminOptions, AlterConfig, NewPartitions, ResourceSpecifier};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

use crate::groups::quick_groups;

/// Runs a program of e2e/clients, whose requirements.txt must be installed for `$PACELINE_PYTHON` or `python3`.
fn python(program: &str) {
    let cluster = quick_groups().start();
    let interpreter = std::env::var_os("PACELINE_PYTHON").unwrap_or("python3".into());
    run(Command::new(interpreter).arg(repository().join("e2e/clients").join(program)).arg(cluster.bootstrap())).ok();
}

fn stored_codecs(cluster: &Cluster, topic: &str) -> Vec<Codec> {
    let segments = disk::segments(&cluster.replica_dir(cluster.leader(topic, 0), topic, 0).unwrap());
    let bytes = std::fs::read(&segments[0]).unwrap();
    batches(&bytes).map(|batch| batch.unwrap().header.codec().unwrap()).collect()
}

#[test]
fn kafka_python_produces_consumes_and_administers() {
    python("with_kafka_python.py");
}

#[test]
fn aiokafka_produces_consumes_and_administers() {
    python("with_aiokafka.py");
}

#[test]
fn kcat_creates_on_first_use_compresses_and_resumes_in_a_group() {
    let cluster = quick_groups().start();
    let line = format!("{}\n", "compressible ".repeat(50));
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        cluster.kcat(&["-P", "-t", "fresh", "-z", codec], &line).ok();
    }
    assert_eq!(stored_codecs(&cluster, "fresh"), [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd]);
    assert!(cluster.kcat(&["-L"], "").ok().contains("topic \"fresh\" with 1 partitions"));

    let read = || cluster.kcat(&["-q", "-e", "-X", "auto.offset.reset=earliest", "-G", "readers", "fresh"], "").ok();
    assert_eq!(read(), line.repeat(4));
    cluster.kcat(&["-P", "-t", "fresh", "-X", "transactional.id=kcat"], "more\n").ok();
    wait_until("the commit's marker", || cluster.kcat(&["-Q", "-t", "fresh:0:-1"], "").ok().contains("offset 6"));
    assert_eq!(read(), "more\n");
}

#[test]
fn librdkafka_administers_topics_and_deleted_records_stay_deleted() {
    let cluster = Cluster::start();
    let (client, options) = (cluster.client(), AdminOptions::new().operation_timeout(Some(DEADLINE / 2)));
    let admin = client.admin();
    cluster.create_topic("orders", 1, 3, &[]);
    client.produce("orders", 0, ["a", "b", "c", "d"]).unwrap();

    let mut before = TopicPartitionList::new();
    before.add_partition_offset("orders", 0, Offset::Offset(3)).unwrap();
    let starts = block_on(admin.delete_records(&before, &options)).unwrap();
    assert_eq!(starts.find_partition("orders", 0).unwrap().offset(), Offset::Offset(3));
    let leader = cluster.leader("orders", 0);
    cluster.crash(leader);
    assert_eq!(client.read_values("orders"), ["d"]);
    cluster.revive(leader);

    let orders = ResourceSpecifier::Topic("orders");
    block_on(admin.alter_configs([&AlterConfig::new(orders).set("retention.ms", "86400123")], &options)).unwrap()[0]
        .as_ref()
        .unwrap();
    wait_until("the config", || {
        let described = block_on(admin.describe_configs([&orders], &options)).unwrap().remove(0).unwrap();
        described.get("retention.ms").unwrap().value.as_deref() == Some("86400123")
    });
    block_on(admin.create_partitions([&NewPartitions::new("orders", 3)], &options)).unwrap()[0].as_ref().unwrap();
    wait_until("the partitions", || client.partition_count("orders") == 3);
    block_on(admin.delete_topics(&["orders"], &options)).unwrap()[0].as_ref().unwrap();
    wait_until("the deletion", || client.partitions("orders").is_err());
}

#[test]
fn topic_settings_shape_what_is_stored() {
    let cluster = Cluster::builder().brokers(1).start();
    let settings =
        [("compression.type", "zstd"), ("message.timestamp.type", "LogAppendTime"), ("max.message.bytes", "2000")];
    cluster.create_topic("shaped", 1, 1, &settings);
    cluster.client().with("compression.type", "gzip").produce("shaped", 0, ["x".repeat(500)]).unwrap();
    assert_eq!(stored_codecs(&cluster, "shaped"), [Codec::Zstd]);
    assert!(cluster.kcat(&["-C", "-t", "shaped", "-e", "-J"], "").ok().contains(r#""tstype":"logappend""#));
    let too_large = cluster.client().produce("shaped", 0, [(0..5000).map(|_| fastrand::u8(..)).collect::<Vec<_>>()]);
    assert_eq!(too_large, Err(KafkaError::MessageProduction(RDKafkaErrorCode::MessageSizeTooLarge)));
}

#[test]
fn refused_batch_names_the_records_that_are_to_blame() {
    let cluster = Cluster::builder().brokers(1).start();
    cluster.create_topic("prices", 1, 1, &[("cleanup.policy", "compact")]);
    let mut batch = Builder::new();
    [None, Some(&b"tea"[..]), None].into_iter().for_each(|key| batch.push(-1, key, Some(b"1")));
    let partition_data = vec![PartitionProduceData { index: 0, records: Some(batch.finish().0) }];
    let topic_data = vec![TopicProduceData { name: "prices".into(), partition_data, topic_id: 0 }];
    let response = cluster.connect(0).call(9, &ProduceRequest { acks: 1, topic_data, ..Default::default() });
    let refusal = &response.responses[0].partition_responses[0];
    assert_eq!(refusal.error_code, ErrorCode::INVALID_RECORD);
    assert_eq!(refusal.record_errors.iter().map(|record| record.batch_index).collect::<Vec<_>>(), [0, 2]);
}

#[test]
fn compacted_topic_keeps_the_latest_value_of_each_key() {
    let cluster = Cluster::builder().set("log.cleaner.backoff.ms", 100).start();
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0.01"),
        ("delete.retention.ms", "100"),
    ];
    cluster.create_topic("prices", 1, 3, &settings);
    let write = |lines: &str| cluster.kcat(&["-P", "-t", "prices", "-K", "=", "-Z", "-z", "lz4"], lines).ok();
    write("tea=1\nmilk=1\ngone=1\ntea=2\n");
    write("milk=2\ngone=\n");
    let expected = BTreeMap::from([(3, "2".to_string()), (4, "2".to_string())]);
    wait_until("compaction", || {
        write("tick=0\n");
        let old = cluster.client().read_all("prices").into_iter().filter(|record| record.offset < 6);
        old.map(|record| (record.offset, record.text())).collect::<BTreeMap<_, _>>() == expected
    });
    // Each replica compacts at its own time, so their bytes may differ.
    cluster.cli(&["verify", "prices"]).ok();
}

#[test]
fn consumer_with_a_rack_reads_from_the_follower_there() {
    let cluster = Cluster::start();
    cluster.create_topic("near", 1, 3, &[]);
    cluster.wait_in_sync("near");
    cluster.client().produce("near", 0, ["first"]).unwrap();
    let follower = (cluster.leader("near", 0) + 1) % 3;
    let rack = format!("client.rack={}", ["a", "b", "c"][follower as usize]);
    let read = cluster.kcat(&["-C", "-t", "near", "-e", "-X", &rack, "-f", "%s", "-J"], "").ok();
    assert!(read.contains("first") && read.contains(&format!(r#""broker":{follower}"#)), "{read}");
}

#[test]
fn every_api_of_the_codec_is_advertised() {
    let cluster = Cluster::builder().brokers(1).start();
    let advertised = cluster.connect(0).call(4, &ApiVersionsRequest::default()).api_keys;
    let advertised: Vec<_> = advertised.iter().map(|api| api.api_key).collect();
    assert_eq!(advertised, ApiKey::ALL.iter().map(|key| *key as i16).collect::<Vec<_>>());
}

#[test]
fn idempotent_producer_outlives_its_topic_being_deleted_and_created_again() {
    use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};

    let cluster = Cluster::start();
    let producer: ThreadedProducer<DefaultProducerContext> =
        cluster.client().config().set("enable.idempotence", "true").set("batch.num.messages", "1").create().unwrap();
    for values in [["a", "b", "c"], ["d", "e", "f"]] {
        cluster.create_topic("again", 1, 3, &[]);
        cluster.wait_in_sync("again");
        values
            .iter()
            .for_each(|value| producer.send(BaseRecord::<(), _>::to("again").partition(0).payload(*value)).unwrap());
        producer.flush(paceline_e2e::DEADLINE).unwrap();
        assert_eq!(cluster.client().read_values("again"), values);
        futures::executor::block_on(cluster.client().admin().delete_topics(&["again"], &Default::default())).unwrap()
            [0]
        .as_ref()
        .unwrap();
    }
}
