//! Kafka's command-line tools. Those for users are tested with the listeners, in `security`.

use std::fs;

use paceline_e2e::{Cluster, DEADLINE, java, run, wait_for, wait_until};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

#[test]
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

    shows("ConfigCommand", "--alter --topic orders --add-config segment.ms=8888888", "Completed");
    shows("ConfigCommand", "--alter --group readers --add-config consumer.session.timeout.ms=55555", "Completed");
    shows("ConfigCommand", "--describe --topic orders", "segment.ms=8888888");
    shows("ConfigCommand", "--describe --entity-type groups", "consumer.session.timeout.ms=55555");
    shows("MetadataQuorumCommand", "describe --status", "LeaderId");

    cluster.create_topic("hanging", 1, 3, &[]);
    let producer: BaseProducer = cluster.client().with("transactional.id", "stuck").config().create().unwrap();
    producer.init_transactions(DEADLINE).and_then(|()| producer.begin_transaction()).unwrap();
    producer.send(BaseRecord::<(), _>::to("hanging").payload("never committed")).unwrap();
    producer.flush(DEADLINE).unwrap();
    shows("TransactionsCommand", "abort --topic hanging --partition 0 --start-offset 0", "");
    assert!(producer.commit_transaction(DEADLINE).is_err());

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
    let leader = cluster.leader("orders", 0);
    cluster.crash(leader);
    shows("GetOffsetShell", "--topic orders", "orders:0:4");
    cluster.revive(leader);
    for broker in cluster.brokers() {
        cluster.wait_healthy();
        cluster.terminate(broker);
        cluster.revive(broker);
    }
    cluster.wait_healthy();
    wait_for("the move", || {
        let output = tool(reassign, "", "--reassignment-json-file plan.json --verify");
        if output.contains("is completed") { Ok(()) } else { Err(output) }
    });
    shows("LeaderElectionCommand", "--election-type preferred --topic orders --partition 0", "orders-0");
    assert_eq!((cluster.leader("orders", 0), cluster.client().read_values("orders")), (2, vec!["c".to_owned()]));
}
