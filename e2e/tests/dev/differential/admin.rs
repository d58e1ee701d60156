//! Topics, configs and the cluster.

use paceline_wire::*;

use super::side::Side;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;

const TOPIC_CONFIGS: [(&str, &[&str]); 13] = [
    ("retention.ms", &["-1", "1000000", " 5000000 ", "-2", "soon", ""]),
    ("retention.bytes", &["-1", "-5", "1000000"]),
    ("cleanup.policy", &["compact", "delete,compact", "compact, delete", "", "compact,compact", "other"]),
    ("segment.bytes", &["2000000", "1024", "13", "3000000000"]),
    ("min.insync.replicas", &["1", "2", "0"]),
    ("compression.type", &["zstd", "ZSTD", "none"]),
    ("unclean.leader.election.enable", &["true", "FALSE", "yes"]),
    ("min.cleanable.dirty.ratio", &["0.25", "1", "1.5"]),
    ("message.timestamp.type", &["LogAppendTime", "logappendtime"]),
    ("max.compaction.lag.ms", &["100", "0"]),
    ("min.compaction.lag.ms", &["200", "-1"]),
    ("index.interval.bytes", &["100", "many"]),
    ("no.such.key", &["1"]),
];
const GROUP_CONFIGS: [(&str, &[&str]); 5] = [
    ("consumer.session.timeout.ms", &["50000", "1000", "70000", "long"]),
    ("consumer.heartbeat.interval.ms", &["6000", "1", "20000"]),
    ("consumer.assignment.interval.ms", &["0", "500", "-1", "20000"]),
    ("share.auto.offset.reset", &["earliest"]),
    ("no.such.key", &["1"]),
];

fn draw_config(side: &mut Side, all: &[(&'static str, &'static [&'static str])]) -> (Str, Option<Str>) {
    let (name, values) = side.pick(all);
    let value = side.pick(values);
    if (name, value) == ("segment.bytes", "1024") {
        side.case = "A segment size below 1 MiB";
    }
    (name.into(), (side.rng.u8(..20) > 0).then(|| value.into()))
}

pub fn topics(side: &mut Side) {
    let (first, id) = side.create_topic("a.b", 1, &[]);
    let odd = [side.name("a_b"), side.name("sp ace"), "".into(), "..".into(), "x".repeat(250).into()];
    for _ in 0..14 {
        let usual = side.pick(&[first.clone(), side.name("c"), side.name("d")]);
        let name = side.or_rarely(usual, &odd);
        let validate_only = side.rng.u8(..4) == 0;
        let (index, brokers) =
            (side.or_rarely(0, &[7, -1]), side.or_rarely(vec![0], &[vec![], vec![0, 0], vec![5], vec![-1]]));
        match side.rng.u8(..11) {
            0..=2 => {
                let mut topic = with!(CreatableTopic {
                    name: name,
                    num_partitions: side.or_rarely(2, &[-1, 0, -2]),
                    replication_factor: side.or_rarely(1_i16, &[-1, 0, 2])
                });
                match side.rng.u8(..4) {
                    0 => {
                        topic.configs = Vec::from_iter(
                            [draw_config(side, &TOPIC_CONFIGS)]
                                .map(|(name, value)| CreatableTopicConfig { name, value }),
                        )
                    }
                    1 => {
                        (topic.num_partitions, topic.replication_factor) = side.or_rarely((-1, -1), &[(1, 1)]);
                        topic.assignments =
                            vec![CreatableReplicaAssignment { partition_index: index, broker_ids: brokers }];
                    }
                    _ => {}
                }
                let (topics, version) = (vec![topic; side.or_rarely(1, &[2])], side.version::<CreateTopicsRequest>(0));
                side.ask_for_part(
                    version,
                    with!(CreateTopicsRequest { topics: topics, validate_only: validate_only }),
                    |response| {
                        response.topics.iter_mut().filter(|_| validate_only).for_each(|topic| topic.topic_id = 0);
                        response
                            .topics
                            .iter_mut()
                            .flat_map(|topic| &mut topic.configs)
                            .for_each(|all| all.retain(|it| it.config_source == 1));
                    },
                );
            }
            3 | 4 => {
                let assignments =
                    (side.rng.u8(..3) == 0).then(|| vec![CreatePartitionsAssignment { broker_ids: brokers }]);
                let topics = vec![
                    CreatePartitionsTopic { name, count: side.rng.i32(0..5), assignments };
                    side.or_rarely(1, &[2])
                ];
                side.ask(CreatePartitionsRequest { topics, timeout_ms: 5000, validate_only });
            }
            5 => {
                let (by_name, topic_id) =
                    side.pick(&[(true, 0), (true, 0), (false, id), (false, 77), (true, id), (false, 0)]);
                let count = if by_name == (topic_id == 0) { side.or_rarely(1, &[2]) } else { 1 };
                let topics = vec![DeleteTopicState { name: by_name.then(|| name.clone()), topic_id }; count];
                side.ask(DeleteTopicsRequest { topics, topic_names: vec![name; count], timeout_ms: 5000 });
            }
            6 => {
                let version = side.version::<MetadataRequest>(0);
                let topic_id = side.pick(&[0, 0, id, 77]) * u128::from(version >= 12);
                let topic = MetadataRequestTopic { topic_id, name: (topic_id == 0).then_some(name) };
                let include = side.rng.bool();
                side.ask_in(
                    version,
                    with!(MetadataRequest {
                        topics: vec![topic],
                        include_topic_authorized_operations: include,
                        include_cluster_authorized_operations: include
                    }),
                );
            }
            7 => {
                let cursor = side.rng.bool().then(|| Cursor {
                    topic_name: side.or_rarely(name.clone(), &["other".into()]),
                    partition_index: side.rng.i32(-1..3),
                });
                side.case = if name.is_empty() { "An empty name" } else { "" };
                let topics = [name, first.clone()].map(|name| DescribeTopicPartitionsTopic { name }).into();
                let response_partition_limit = side.pick(&[0, 1, 2, 2000]);
                side.ask(DescribeTopicPartitionsRequest { topics, response_partition_limit, cursor });
            }
            8 => {
                let topics = vec![with!(ElectLeadersTopic { topic: name, partitions: [index] })];
                let election_type = side.rng.i8(0..2);
                side.ask(with!(ElectLeadersRequest { election_type: election_type, topic_partitions: topics }));
            }
            9 => {
                let partitions = vec![ReassignablePartition {
                    partition_index: index,
                    replicas: side.rng.bool().then_some(brokers),
                }];
                side.ask(with!(AlterPartitionReassignmentsRequest {
                    topics: [ReassignableTopic { name: name.clone(), partitions }]
                }));
                side.ask(with!(ListPartitionReassignmentsRequest {
                    topics: vec![ListPartitionReassignmentsTopics { name, partition_indexes: vec![index] }]
                }));
            }
            _ => {
                side.ask(DescribeLogDirsRequest {
                    topics: Some(vec![DescribableLogDirTopic { topic: name.clone(), partitions: vec![index] }]),
                });
                let topics = vec![AlterReplicaLogDirTopic { name, partitions: vec![index] }];
                side.ask(AlterReplicaLogDirsRequest {
                    dirs: vec![AlterReplicaLogDir { path: "/missing".into(), topics }],
                });
            }
        }
        side.barrier();
    }
}

pub fn configs(side: &mut Side) {
    let (topic, _) = side.create_topic("t", 1, &[]);
    let usual = [(TOPIC, topic.clone()), (TOPIC, topic), (GROUP, side.name("g"))];
    let odd = [(TOPIC, side.name("missing")), (GROUP, "".into()), (BROKER, "x".into()), (9, "x".into())];
    for _ in 0..12 {
        let usual = side.pick(&usual);
        let (resource_type, resource_name) = side.or_rarely(usual, &odd);
        let all = if resource_type == GROUP { &GROUP_CONFIGS[..] } else { &TOPIC_CONFIGS };
        let drawn = Vec::from_iter((0..side.or_rarely(1, &[0, 2])).map(|_| draw_config(side, all)));
        let validate_only = side.rng.u8(..6) == 0;
        if side.rng.u8(..4) == 0 {
            let configs = drawn.iter().cloned().map(|(name, value)| AlterableConfig { name, value }).collect();
            let resources = vec![AlterConfigsResource { resource_type, resource_name: resource_name.clone(), configs }];
            side.ask(AlterConfigsRequest { resources, validate_only });
        } else {
            let config_operation = side.pick(&[0, 0, 0, 0, 1, 2, 3]);
            let configs =
                drawn.iter().cloned().map(|(name, value)| IncrementalAlterableConfig { name, config_operation, value });
            let resource = IncrementalAlterConfigsResource {
                resource_type,
                resource_name: resource_name.clone(),
                configs: configs.collect(),
            };
            let resources = vec![resource; side.or_rarely(1, &[1, 2])];
            side.ask(IncrementalAlterConfigsRequest { resources, validate_only });
        }
        side.barrier();
        let keys = drawn.into_iter().map(|(name, _)| name).chain(["retention.ms".into()]);
        let configuration_keys = side.or_rarely(Some(keys.collect()), &[None]);
        let include_synonyms = side.rng.u8(..4) == 0;
        let resources = [DescribeConfigsResource { resource_type, resource_name, configuration_keys }];
        side.ask(with!(DescribeConfigsRequest { resources: resources, include_synonyms: include_synonyms }));
    }
    let (resource_types, own) = (side.pick(&[vec![], vec![TOPIC], vec![GROUP, BROKER], vec![9]]), side.name(""));
    let version = side.version::<ListConfigResourcesRequest>(0);
    side.ask_for_part(version, ListConfigResourcesRequest { resource_types }, |response| {
        response.config_resources.retain(|it| it.resource_type == BROKER || it.resource_name.starts_with(&*own));
    });
}

pub fn cluster(side: &mut Side) {
    let (endpoint_type, include) = (side.or_rarely(1, &[2, 3]), side.rng.bool());
    side.ask(DescribeClusterRequest {
        include_cluster_authorized_operations: include,
        endpoint_type,
        include_fenced_brokers: include,
    });
    let own = side.connection.call(0, &DescribeClusterRequest::default()).cluster_id;
    let (cluster_id, node_id) =
        side.pick(&[(None, -1), (Some(own.clone()), 0), (Some(own), 1), (Some("other".into()), 0), (None, 0)]);
    let name = side.or_rarely("test", &["not valid"]);
    side.case = if name == "test" { "" } else { "A software name with a space" };
    side.ask(ApiVersionsRequest {
        client_software_name: name.into(),
        client_software_version: "1".into(),
        cluster_id,
        node_id,
    });
    let (key_type, key) = (side.or_rarely(0, &[1, 1, 7]), side.or_rarely(side.name("g"), &["".into()]));
    side.ask(FindCoordinatorRequest { key: key.clone(), key_type, coordinator_keys: vec![key] });
    let (topic_name, partition_index) =
        side.or_rarely(("__cluster_metadata", 0), &[("other", 0), ("__cluster_metadata", 1)]);
    side.ask(DescribeQuorumRequest {
        topics: vec![QuorumTopic {
            topic_name: topic_name.into(),
            partitions: vec![QuorumPartition { partition_index }],
        }],
    });
    side.ask(SaslHandshakeRequest { mechanism: "PLAIN".into() });
    side.ask(SaslAuthenticateRequest::default());

    let (name, value) = side.pick(&[
        ("leader.replication.throttled.rate", "1000000"),
        ("leader.replication.throttled.rate", "fast"),
        ("log.cleaner.dedupe.buffer.size", "100000000"),
        ("node.id", "3"),
    ]);
    let resource_name = Str::from(side.pick(&["0", ""]));
    for config_operation in [0, 1] {
        side.case = if name == "node.id" { "A key that Kafka cannot change while it runs" } else { "" };
        let configs =
            vec![IncrementalAlterableConfig { name: name.into(), config_operation, value: Some(value.into()) }];
        side.ask(with!(IncrementalAlterConfigsRequest {
            resources: [IncrementalAlterConfigsResource {
                resource_type: BROKER,
                resource_name: resource_name.clone(),
                configs
            }]
        }));
        side.barrier();
        let resource = DescribeConfigsResource {
            resource_type: BROKER,
            resource_name: resource_name.clone(),
            configuration_keys: Some(vec![name.into()]),
        };
        side.ask(with!(DescribeConfigsRequest { resources: [resource] }));
    }
}
