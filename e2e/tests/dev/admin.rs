//! Admin requests, sent as Kafka's tools send them.

use paceline_e2e::{Cluster, wait_for, wait_until};
use paceline_wire::*;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;

type Resource<'a> = (i8, &'a str);

fn alter(
    cluster: &Cluster,
    resource: Resource<'_>,
    operation: i8,
    key: &str,
    value: &str,
) -> AlterConfigsResourceResponse {
    let configs =
        vec![IncrementalAlterableConfig { name: key.into(), config_operation: operation, value: Some(value.into()) }];
    let resources =
        vec![IncrementalAlterConfigsResource { resource_type: resource.0, resource_name: resource.1.into(), configs }];
    cluster.connect(1).call(1, &IncrementalAlterConfigsRequest { resources, validate_only: false }).responses.remove(0)
}

/// Asks the broker that [`alter`] goes through, which must know of a change once it has answered.
fn config(cluster: &Cluster, resource: Resource<'_>, key: &str) -> (String, i8) {
    let configuration_keys = Some(vec![key.into()]);
    let resources = vec![DescribeConfigsResource {
        resource_type: resource.0,
        resource_name: resource.1.into(),
        configuration_keys,
    }];
    let response = cluster.connect(1).call(4, &DescribeConfigsRequest { resources, ..Default::default() });
    let [entry] = &response.results[0].configs[..] else { panic!("{response:?}") };
    (entry.value.as_deref().unwrap().into(), entry.config_source)
}

fn reassign(cluster: &Cluster, replicas: Option<Vec<i32>>) -> ErrorCode {
    let partitions = vec![ReassignablePartition { partition_index: 0, replicas }];
    let topics = vec![ReassignableTopic { name: "orders".into(), partitions }];
    let response = cluster.connect(1).call(1, &AlterPartitionReassignmentsRequest { topics, ..Default::default() });
    response.responses[0].partitions[0].error_code
}

fn moves(cluster: &Cluster) -> Vec<OngoingPartitionReassignment> {
    let topics = cluster.connect(1).call(0, &ListPartitionReassignmentsRequest::default()).topics;
    topics.into_iter().flat_map(|topic| topic.partitions).collect()
}

#[test]
fn configs_change_and_a_declaration_adopts_a_topic_and_then_guards_it() {
    let cluster = Cluster::start();
    let orders = (TOPIC, "orders");
    cluster.create_topic("orders", 1, 3, &[]);
    cluster.client().produce("orders", 0, ["kept"]).unwrap();
    assert_eq!(config(&cluster, orders, "cleanup.policy"), ("delete".into(), 5));
    assert_eq!(alter(&cluster, orders, SET, "segment.ms", "7200000").error_code, ErrorCode::NONE);
    assert_eq!(alter(&cluster, orders, APPEND, "cleanup.policy", "compact").error_code, ErrorCode::NONE);
    assert!(config(&cluster, orders, "cleanup.policy").0.contains("compact"));
    assert_eq!(alter(&cluster, orders, DELETE, "cleanup.policy", "").error_code, ErrorCode::NONE);
    let typo = alter(&cluster, orders, SET, "retension.ms", "1");
    assert!(typo.error_code == ErrorCode::INVALID_CONFIG && typo.error_message.unwrap().contains("retention.ms"));
    assert_eq!(
        alter(&cluster, (TOPIC, "absent"), SET, "retention.ms", "1").error_code,
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
    );

    let spec = "{topicName: orders, partitions: 1, config: {retention.ms: 86400000}}";
    cluster
        .apply(&format!(
            "apiVersion: paceline.dev/v1alpha1\nkind: Topic\nmetadata: {{name: shop-orders}}\nspec: {spec}"
        ))
        .ok();
    assert_eq!(config(&cluster, orders, "segment.ms"), ("7200000".into(), 1));
    assert_eq!(cluster.client().read_values("orders"), ["kept"]);

    let altered = alter(&cluster, orders, SET, "retention.ms", "1");
    let topics = vec![CreatePartitionsTopic { name: "orders".into(), count: 2, assignments: None }];
    let grown =
        cluster.connect(2).call(3, &CreatePartitionsRequest { topics, timeout_ms: 30_000, validate_only: false });
    let request = DeleteTopicsRequest { topic_names: vec!["orders".into()], timeout_ms: 30_000, ..Default::default() };
    let deleted = cluster.connect(0).call(5, &request);
    for (code, message) in [
        (altered.error_code, &altered.error_message),
        (grown.results[0].error_code, &grown.results[0].error_message),
        (deleted.responses[0].error_code, &deleted.responses[0].error_message),
    ] {
        assert!(
            code == ErrorCode::POLICY_VIOLATION && message.as_ref().unwrap().contains("shop-orders"),
            "{code} {message:?}"
        );
    }
    assert_eq!(
        alter(&cluster, orders, SET, "leader.replication.throttled.replicas", "0:1").error_code,
        ErrorCode::NONE
    );
}

#[test]
fn topics_are_refused_and_configs_described_as_kafka_does() {
    let cluster = Cluster::start();
    let create = |name: &str, config: &[(&str, &str)]| {
        let configs =
            config.iter().map(|&(key, value)| CreatableTopicConfig { name: key.into(), value: Some(value.into()) });
        let topic = CreatableTopic {
            name: name.into(),
            num_partitions: 1,
            replication_factor: 3,
            configs: configs.collect(),
            ..Default::default()
        };
        let request = CreateTopicsRequest { topics: vec![topic], timeout_ms: 30_000, validate_only: false };
        cluster.connect(1).call(7, &request).topics[0].error_code
    };
    assert_eq!(create("x.a_b", &[("retention.bytes", "-2"), ("max.compaction.lag.ms", "1000")]), ErrorCode::NONE);
    for (name, expected) in [
        ("x.a_b", ErrorCode::TOPIC_ALREADY_EXISTS),
        ("x_a_b", ErrorCode::INVALID_TOPIC_EXCEPTION),
        ("x_a.b", ErrorCode::INVALID_TOPIC_EXCEPTION),
        ("x_a", ErrorCode::NONE),
        ("x_a-b", ErrorCode::NONE),
        ("x_a_b_", ErrorCode::NONE),
    ] {
        assert_eq!(create(name, &[]), expected, "{name}");
    }

    let topic = (TOPIC, "x.a_b");
    for (key, value) in [("remote.storage.enable", "true"), ("min.compaction.lag.ms", "5000")] {
        assert_eq!(create("y", &[("max.compaction.lag.ms", "1000"), (key, value)]), ErrorCode::INVALID_CONFIG);
        assert_eq!(alter(&cluster, topic, SET, key, value).error_code, ErrorCode::INVALID_CONFIG);
    }
    assert_eq!(alter(&cluster, topic, SET, "min.compaction.lag.ms", "1000").error_code, ErrorCode::NONE);

    assert_eq!(config(&cluster, topic, "segment.jitter.ms"), ("0".into(), 5));
    assert_eq!(alter(&cluster, topic, SET, "segment.jitter.ms", "7").error_code, ErrorCode::NONE);
    assert_eq!(config(&cluster, topic, "segment.jitter.ms"), ("7".into(), 1));

    let broker = (BROKER, "1");
    let volumes = cluster.connect(1).call(4, &DescribeLogDirsRequest::default()).results;
    assert_eq!(config(&cluster, broker, "log.dirs").0, *volumes[0].log_dir);
    assert_eq!(config(&cluster, broker, "node.id"), ("1".into(), 4));
    let brokers = cluster.connect(1).call(12, &MetadataRequest::default()).brokers;
    let own = brokers.iter().find(|broker| broker.node_id == 1).unwrap();
    assert_eq!(config(&cluster, broker, "broker.rack").0, own.rack.as_deref().unwrap_or_default());
    assert!(config(&cluster, broker, "advertised.listeners").0.ends_with(&format!("://{}:{}", own.host, own.port)));
}

#[test]
fn throttled_reassignment_is_listed_cancelled_and_completed() {
    let cluster = Cluster::start();
    cluster.create_topic("orders", 1, 1, &[]);
    cluster.client().produce("orders", 0, vec![vec![7; 500_000]; 10]).unwrap();
    let from = cluster.leader("orders", 0);
    let to = (from + 1) % 3;
    let (receiver, rate) = ((BROKER, &*to.to_string()), "follower.replication.throttled.rate");
    assert_eq!(alter(&cluster, receiver, SET, rate, "1000").error_code, ErrorCode::NONE);
    assert_eq!(config(&cluster, receiver, rate), ("1000".into(), 2));
    let replicas =
        alter(&cluster, (TOPIC, "orders"), SET, "follower.replication.throttled.replicas", &format!("0:{to}"));
    assert_eq!(replicas.error_code, ErrorCode::NONE);

    assert_eq!(reassign(&cluster, None), ErrorCode::NO_REASSIGNMENT_IN_PROGRESS);
    assert_eq!(reassign(&cluster, Some(vec![9])), ErrorCode::INVALID_REPLICA_ASSIGNMENT);
    assert_eq!(reassign(&cluster, Some(vec![to])), ErrorCode::NONE);
    let listed = moves(&cluster).remove(0);
    assert_eq!((listed.adding_replicas, listed.removing_replicas), (vec![to], vec![from]));
    assert_eq!(reassign(&cluster, None), ErrorCode::NONE);
    assert_eq!(moves(&cluster), []);

    assert_eq!(reassign(&cluster, Some(vec![to])), ErrorCode::NONE);
    assert_eq!(alter(&cluster, receiver, DELETE, rate, "").error_code, ErrorCode::NONE);
    wait_until("the move", || moves(&cluster).is_empty());
    assert_eq!((cluster.leader("orders", 0), cluster.client().read_all("orders").len()), (to, 10));
}

#[test]
fn cluster_is_described_leaders_are_elected_and_replicas_change_volume() {
    let cluster = Cluster::builder().volumes(2).set("auto.leader.rebalance.enable", false).start();
    cluster.create_topic("orders", 1, 3, &[]);
    cluster.create_topic("paged", 3, 1, &[]);
    cluster.client().produce("orders", 0, ["kept"]).unwrap();
    let mut connection = cluster.connect(1);
    let described = connection.call(2, &DescribeClusterRequest::default());
    assert_eq!(described.brokers.iter().map(|broker| broker.rack.as_deref().unwrap()).collect::<String>(), "abc");

    let mut request = DescribeTopicPartitionsRequest { response_partition_limit: 3, ..Default::default() };
    let page =
        wait_for("both topics", || Some(connection.call(0, &request)).filter(|page| page.topics.len() == 2).ok_or(()));
    assert_eq!(page.next_cursor, Some(Cursor { topic_name: "paged".into(), partition_index: 2 }));
    request.cursor = page.next_cursor;
    let last = connection.call(0, &request);
    assert_eq!(
        (last.topics[0].partitions.len(), last.topics[0].partitions[0].partition_index, last.next_cursor),
        (1, 2, None)
    );

    let mut replicas = page.topics[0].partitions[0].replica_nodes.clone();
    replicas.rotate_left(1);
    cluster.wait_in_sync("orders");
    assert_eq!(reassign(&cluster, Some(replicas.clone())), ErrorCode::NONE);
    let topic_partitions = Some(vec![ElectLeadersTopic { topic: "orders".into(), partitions: vec![0] }]);
    let request = ElectLeadersRequest { topic_partitions, ..Default::default() };
    wait_until("the election", || {
        connection.call(2, &request).replica_election_results[0].partition_result[0].error_code
            == ErrorCode::ELECTION_NOT_NEEDED
    });
    assert_eq!(cluster.leader("orders", 0), replicas[0]);

    let holds = |volume: &DescribeLogDirsResult| {
        let partitions =
            volume.topics.iter().filter(|topic| topic.name == "orders").flat_map(|topic| &topic.partitions);
        partitions.filter(|partition| !partition.is_future_key && partition.partition_size > 0).count() == 1
    };
    let everything = DescribeLogDirsRequest { topics: None };
    let volumes = connection.call(4, &everything).results;
    assert!(volumes.iter().any(holds) && volumes[0].total_bytes > 0, "{volumes:?}");
    let other = volumes.iter().position(|volume| !holds(volume)).unwrap();
    let mut move_to = |path: Str| {
        let topics = vec![AlterReplicaLogDirTopic { name: "orders".into(), partitions: vec![0] }];
        connection.call(2, &AlterReplicaLogDirsRequest { dirs: vec![AlterReplicaLogDir { path, topics }] }).results[0]
            .partitions[0]
            .error_code
    };
    assert_eq!(move_to("/absent".into()), ErrorCode::LOG_DIR_NOT_FOUND);
    assert_eq!(move_to(volumes[other].log_dir.clone()), ErrorCode::NONE);
    wait_until("the volume move", || holds(&connection.call(4, &everything).results[other]));
}
