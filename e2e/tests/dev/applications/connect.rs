//! Kafka Connect in distributed mode, and MirrorMaker 2 from Apache Kafka.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use paceline_e2e::{Application, Client, Cluster, DEADLINE, Kafka, Ports, java, run, wait_until, wait_within};
use paceline_wire::*;

use super::{disturb, wait_to_show};
use crate::groups::offsets;

/// The first of each, in order.
fn distinct(values: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    values.into_iter().filter(|value| seen.insert(value.clone())).collect()
}

#[test]
fn connect_carries_a_file_through_a_topic_into_another() {
    let (cluster, ports) = (Cluster::start(), Ports::reserve());
    cluster.create_topic("lines", 1, 3, &[]);
    let [worker, source, sink] =
        ["worker.properties", "source.txt", "sink.txt"].map(|name| cluster.scratch().join(name));
    let properties = format!(
        "bootstrap.servers={}\ngroup.id=workers\nlisteners=http://127.0.0.1:{}\nplugin.discovery=service_load\n\
         key.converter=org.apache.kafka.connect.storage.StringConverter\n\
         value.converter=org.apache.kafka.connect.storage.StringConverter\n\
         config.storage.topic=configs\noffset.storage.topic=offsets\nstatus.storage.topic=statuses\n",
        cluster.bootstrap(),
        ports.first
    );
    fs::write(&worker, properties).unwrap();
    let start = || {
        Application::start(
            cluster.scratch(),
            java("connect", "org.apache.kafka.connect.cli.ConnectDistributed").arg(&worker),
        )
    };
    let mut connect = start();
    for (name, class, topic_key, file) in [("source", "Source", "topic", &source), ("sink", "Sink", "topics", &sink)] {
        let config =
            serde_json::json!({"connector.class": format!("FileStream{class}"), topic_key: "lines", "file": file});
        let mut put = Command::new("curl");
        put.args(["--silent", "--show-error", "--fail", "--noproxy", "*", "-X", "PUT", "--json", &config.to_string()]);
        put.arg(format!("http://127.0.0.1:{}/connectors/{name}/config", ports.first));
        wait_within(2 * DEADLINE, "a connector", || (connect.assert_running(), run(&mut put).result()).1);
    }

    let (mut file, mut numbers) = (File::create(&source).unwrap(), 0..);
    let mut work =
        || numbers.by_ref().take(100).for_each(|number| file.write_all(format!("{number}\n").as_bytes()).unwrap());
    let lines = |path| distinct(fs::read_to_string(path).unwrap_or_default().lines().map(str::to_owned));
    work();
    wait_to_show(&mut connect, &lines(&source), || lines(&sink));
    // This one finds the connectors in the cluster.
    run(Command::new("kill").arg(connect.child.id().to_string())).ok();
    connect.child.wait().unwrap();
    let mut connect = start();
    disturb(&cluster, "lines", "workers", work, || wait_to_show(&mut connect, &lines(&source), || lines(&sink)));
}

#[test]
fn mirror_maker_copies_records_and_translates_offsets_from_kafka() {
    let (kafka, cluster) = (Kafka::start(&[("offsets.topic.num.partitions", "1")]), Cluster::start());
    let source = Client::new(&kafka.address());
    source.create_topic("orders", 1, 1, &[("retention.ms", "777777777")]).unwrap();
    let properties = format!(
        "clusters=old,new\nold.bootstrap.servers={}\nnew.bootstrap.servers={}\nold->new.enabled=true\n\
         new->old.emit.heartbeats.enabled=false\nold.offset.storage.replication.factor=1\n\
         old.config.storage.replication.factor=1\nold.status.storage.replication.factor=1\n\
         offset-syncs.topic.replication.factor=1\nreplication.factor=3\nplugin.discovery=service_load\n\
         sync.group.offsets.enabled=true\noffset.lag.max=0\nemit.checkpoints.interval.seconds=1\n\
         sync.group.offsets.interval.seconds=1\nrefresh.groups.interval.seconds=1\n",
        kafka.address(),
        cluster.bootstrap()
    );
    let file = cluster.scratch().join("mirror.properties");
    fs::write(&file, properties).unwrap();
    let mut numbers = 0..;
    let mut work = || drop(source.produce("orders", 0, numbers.by_ref().take(100).map(|it| it.to_string())).unwrap());
    work();
    let commit = |offset: i64| {
        let topics = [with!(OffsetCommitRequestTopic {
            name: "orders",
            partitions: [with!(OffsetCommitRequestPartition { committed_offset: offset })]
        })];
        let request = with!(OffsetCommitRequest { group_id: "readers", topics: topics });
        let mut connection = paceline_e2e::Connection::open(&kafka.address()).unwrap();
        wait_until("a commit", || {
            connection.call(3, &with!(FindCoordinatorRequest { key: "readers" }));
            connection.call(8, &request).topics[0].partitions[0].error_code.is_ok()
        });
    };
    commit(1);

    let mut mirror = Application::start(
        cluster.scratch(),
        java("connect", "org.apache.kafka.connect.mirror.MirrorMaker").arg(&file),
    );
    wait_to_show(&mut mirror, &true, || cluster.cli(&["export"]).ok().contains("777777777"));
    let copied = || cluster.client().read_values("old.orders");
    let mut check = || wait_to_show(&mut mirror, &source.read_values("orders"), || distinct(copied()));
    check();
    disturb(&cluster, "old.orders", "old-mm2", work, check);

    commit(source.read_values("orders").len() as i64);
    wait_to_show(&mut mirror, &vec![copied().len() as i64], || offsets(&cluster, "readers"));
    assert!(!cluster.client().read_all("old.checkpoints.internal").is_empty());
}
