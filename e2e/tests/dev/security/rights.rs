//! Every served API, with and without each right that it needs.

use std::collections::BTreeSet;
use std::fmt::Debug;

use paceline_e2e::{Connection, wait_for};
use paceline_protocol::users::Operation::{self, *};
use paceline_protocol::users::ResourceType::{self, Cluster, Group, Topic, TransactionalId};
use paceline_wire::*;

use super::fixture::{Port, Secured, acl, user};

/// The name of the topic, the group and the transactional ID alike.
const NAME: &str = "guarded";
const OPERATIONS: [Operation; 9] =
    [Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs, IdempotentWrite];

type Need = (ResourceType, Operation);
type Send = Box<dyn Fn(&mut Connection, i16) -> String>;

struct Case {
    key: ApiKey,
    versions: [i16; 2],
    needs: Vec<Need>,
    /// Returns the response as text.
    send: Send,
    /// Without its right, the response leaves the resource out rather than refusing it.
    lists: bool,
}

fn case<R: Request<Response: Debug> + 'static>(needs: &[Need], request: R) -> Case {
    let versions = [*R::KEY.versions().start(), *R::KEY.versions().end()];
    let send =
        Box::new(move |connection: &mut Connection, version| format!("{:?}", connection.call(version, &request)));
    Case { key: R::KEY, versions, needs: needs.to_vec(), send, lists: false }
}

impl Case {
    fn since(self, version: i16) -> Self {
        Self { versions: [version, self.versions[1]], ..self }
    }

    fn listing(self) -> Self {
        Self { lists: true, ..self }
    }
}

pub fn fetch(topic: &str, topic_id: u128) -> FetchRequest {
    let partitions = vec![with!(FetchPartition { partition_max_bytes: 1_i32 << 20 })];
    with!(FetchRequest { topics: vec![with!(FetchTopic { topic: topic, topic_id: topic_id, partitions: partitions })] })
}

fn topic_cases(id: u128) -> Vec<Case> {
    let name = || Some(Str::from(NAME));
    let data =
        with!(TopicProduceData { name: NAME, topic_id: id, partition_data: vec![PartitionProduceData::default()] });
    let produce = with!(ProduceRequest { acks: 1_i16, topic_data: vec![data] });
    let metadata = |topic| with!(MetadataRequest { topics: Some(vec![topic]), allow_auto_topic_creation: false });
    let offsets = with!(ListOffsetsTopic { name: NAME, partitions: vec![ListOffsetsPartition::default()] });
    let epochs = with!(OffsetForLeaderTopic { topic: NAME, partitions: vec![OffsetForLeaderPartition::default()] });
    let records = with!(DeleteRecordsTopic { name: NAME, partitions: vec![DeleteRecordsPartition::default()] });
    let producers = with!(DescribeProducersTopic { name: NAME, partition_indexes: [0] });
    let described = with!(DescribeTopicPartitionsTopic { name: NAME });
    vec![
        case(&[(Topic, Write)], produce.clone()),
        case(&[(Topic, Write), (TransactionalId, Write)], ProduceRequest { transactional_id: name(), ..produce }),
        case(&[(Topic, Read)], fetch(NAME, id)),
        case(&[(Topic, Describe)], with!(ListOffsetsRequest { replica_id: -1, topics: [offsets] })),
        case(&[(Topic, Describe)], with!(OffsetForLeaderEpochRequest { topics: [epochs] })),
        case(&[(Topic, Describe)], metadata(with!(MetadataRequestTopic { name: name() }))),
        case(&[(Topic, Describe)], metadata(with!(MetadataRequestTopic { topic_id: id }))).since(12),
        case(&[(Topic, Describe)], MetadataRequest { topics: None, ..Default::default() }).listing(),
        case(&[(Topic, Describe)], with!(DescribeTopicPartitionsRequest { topics: [described] })),
        case(&[(Topic, Describe)], DescribeTopicPartitionsRequest::default()).listing(),
        case(&[(Topic, Read)], with!(DescribeProducersRequest { topics: [producers] })),
        case(&[(Topic, Create)], with!(CreateTopicsRequest { topics: [with!(CreatableTopic { name: NAME })] })),
        case(
            &[(Topic, Alter)],
            with!(CreatePartitionsRequest { topics: [with!(CreatePartitionsTopic { name: NAME })] }),
        ),
        case(&[(Topic, Delete)], with!(DeleteRecordsRequest { topics: [records], timeout_ms: 1000 })),
    ]
}

fn cluster_cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (resource, kind, name) in [(Topic, 2_i8, NAME), (Group, 32, NAME), (Cluster, 4, "0")] {
        let described = with!(DescribeConfigsResource { resource_type: kind, resource_name: name });
        let altered = with!(AlterConfigsResource { resource_type: kind, resource_name: name });
        let edited = with!(IncrementalAlterConfigsResource { resource_type: kind, resource_name: name });
        cases.push(case(&[(resource, DescribeConfigs)], with!(DescribeConfigsRequest { resources: [described] })));
        cases.push(case(&[(resource, AlterConfigs)], with!(AlterConfigsRequest { resources: [altered] })));
        cases.push(case(&[(resource, AlterConfigs)], with!(IncrementalAlterConfigsRequest { resources: [edited] })));
    }
    let elected = vec![with!(ElectLeadersTopic { topic: NAME, partitions: [0] })];
    let dir = with!(AlterReplicaLogDir { topics: [with!(AlterReplicaLogDirTopic { name: NAME, partitions: [0] })] });
    let marked = with!(WritableTxnMarkerTopic { name: NAME, partition_indexes: [0] });
    cases.extend([
        case(
            &[(Cluster, Alter)],
            with!(WriteTxnMarkersRequest { markers: [with!(WritableTxnMarker { topics: [marked] })] }),
        ),
        case(&[(Cluster, Alter)], with!(ElectLeadersRequest { topic_partitions: elected })),
        case(&[(Cluster, Alter)], AlterPartitionReassignmentsRequest::default()),
        case(&[(Cluster, Describe)], ListPartitionReassignmentsRequest::default()),
        case(&[(Cluster, Alter)], with!(AlterReplicaLogDirsRequest { dirs: [dir] })),
        case(&[(Cluster, Describe)], DescribeLogDirsRequest { topics: None }).since(3),
        case(&[(Cluster, Describe)], DescribeAclsRequest::default()),
        case(&[(Cluster, Alter)], with!(CreateAclsRequest { creations: [AclCreation::default()] })),
        case(&[(Cluster, Alter)], with!(DeleteAclsRequest { filters: [DescribeAclsRequest::default()] })),
        case(&[(Cluster, Describe)], DescribeUserScramCredentialsRequest::default()),
        case(
            &[(Cluster, Alter)],
            with!(AlterUserScramCredentialsRequest { deletions: [ScramCredentialDeletion::default()] }),
        ),
        case(&[(Cluster, DescribeConfigs)], DescribeClientQuotasRequest::default()),
        case(&[(Cluster, AlterConfigs)], with!(AlterClientQuotasRequest { entries: [QuotaAlteration::default()] })),
        case(&[(Cluster, Describe)], DescribeQuorumRequest::default()),
        case(&[(Cluster, DescribeConfigs)], ListConfigResourcesRequest::default()),
    ]);
    cases
}

fn commit(id: u128) -> OffsetCommitRequest {
    let topic = with!(OffsetCommitRequestTopic {
        name: NAME,
        topic_id: id,
        partitions: [OffsetCommitRequestPartition::default()]
    });
    with!(OffsetCommitRequest { group_id: NAME, topics: [topic] })
}

fn begin() -> InitProducerIdRequest {
    with!(InitProducerIdRequest { transactional_id: Str::from(NAME), transaction_timeout_ms: 60_000 })
}

fn find(key_type: i8) -> FindCoordinatorRequest {
    with!(FindCoordinatorRequest { key: NAME, key_type: key_type, coordinator_keys: [Str::from(NAME)] })
}

fn coordinator_cases(id: u128) -> Vec<Case> {
    let names = || vec![Str::from(NAME)];
    let topics = vec![with!(OffsetFetchRequestTopics { name: NAME, topic_id: id, partition_indexes: [0] })];
    let offsets = with!(OffsetFetchRequest {
        group_id: NAME,
        topics: vec![with!(OffsetFetchRequestTopic { name: NAME, partition_indexes: [0] })],
        groups: [with!(OffsetFetchRequestGroup { group_id: NAME, topics: topics })],
    });
    let forgotten =
        with!(OffsetDeleteRequestTopic { name: NAME, partitions: [OffsetDeleteRequestPartition::default()] });
    let added = with!(AddPartitionsToTxnTopic { name: NAME, partitions: [0] });
    let add = with!(AddPartitionsToTxnRequest { v3_and_below_transactional_id: NAME, v3_and_below_topics: [added] });
    let partitions = [TxnOffsetCommitRequestPartition::default()];
    let committed = [with!(TxnOffsetCommitRequestTopic { name: NAME, topic_id: id, partitions: partitions })];
    let transactional_commit =
        with!(TxnOffsetCommitRequest { transactional_id: NAME, group_id: NAME, topics: committed });
    let owner = (TransactionalId, Write);
    vec![
        case(&[(Group, Describe)], ListGroupsRequest::default()).listing(),
        case(&[(TransactionalId, Describe)], ListTransactionsRequest::default()).listing(),
        case(&[(Group, Describe)], find(0)),
        case(&[(TransactionalId, Describe)], find(1)).since(1),
        case(&[(Group, Read)], with!(JoinGroupRequest { group_id: NAME })),
        case(&[(Group, Read)], with!(SyncGroupRequest { group_id: NAME })),
        case(&[(Group, Read)], with!(HeartbeatRequest { group_id: NAME })),
        case(
            &[(Group, Read), (Topic, Describe)],
            with!(ConsumerGroupHeartbeatRequest { group_id: NAME, subscribed_topic_names: names() }),
        ),
        case(&[(Group, Describe)], with!(ConsumerGroupDescribeRequest { group_ids: names() })),
        case(&[(Group, Read)], with!(LeaveGroupRequest { group_id: NAME })),
        case(&[(Group, Describe)], with!(DescribeGroupsRequest { groups: names() })),
        case(&[(Group, Read), (Topic, Read)], commit(id)),
        case(&[(Group, Describe), (Topic, Describe)], offsets),
        case(&[(Group, Delete), (Topic, Read)], with!(OffsetDeleteRequest { group_id: NAME, topics: [forgotten] })),
        case(&[(Group, Delete)], with!(DeleteGroupsRequest { groups_names: names() })),
        case(&[(Cluster, IdempotentWrite)], InitProducerIdRequest::default()),
        case(&[owner], begin()),
        case(&[owner, (Topic, Write)], add),
        case(&[owner, (Group, Read)], with!(AddOffsetsToTxnRequest { transactional_id: NAME, group_id: NAME })),
        case(&[owner, (Group, Read), (Topic, Read)], transactional_commit),
        case(&[owner], with!(EndTxnRequest { transactional_id: NAME })),
        case(&[(TransactionalId, Describe)], with!(DescribeTransactionsRequest { transactional_ids: names() })),
    ]
}

fn code(resource: ResourceType) -> &'static str {
    match resource {
        Topic => "TOPIC_AUTHORIZATION_FAILED",
        Group => "GROUP_AUTHORIZATION_FAILED",
        Cluster => "CLUSTER_AUTHORIZATION_FAILED",
        TransactionalId => "TRANSACTIONAL_ID_AUTHORIZATION_FAILED",
    }
}

#[test]
fn every_served_api_is_refused_without_each_right_that_it_needs() {
    let cluster = Secured::start(1);
    cluster.open_client().create_topic(NAME, 1, 1, &[]).unwrap();
    let mut open = Connection::open(&cluster.address(0, Port::Open)).unwrap();
    wait_for("a group and a transactional ID", || {
        let found = (open.call(3, &find(0)).error_code, open.call(3, &find(1)).error_code);
        let codes = [open.call(8, &commit(0)).topics[0].partitions[0].error_code, open.call(4, &begin()).error_code];
        if codes == [ErrorCode::NONE; 2] { Ok(()) } else { Err((found, codes)) }
    });
    let topics = open.call(12, &MetadataRequest { topics: None, ..Default::default() }).topics;
    let id = topics.iter().find(|topic| topic.name.as_deref() == Some(NAME)).unwrap().topic_id;

    let mut cases = Vec::from_iter([topic_cases(id), cluster_cases(), coordinator_cases(id)].into_iter().flatten());
    let by_id = with!(DeleteTopicState { topic_id: id });
    cases.push(case(&[(Topic, Delete)], with!(DeleteTopicsRequest { topics: [by_id], topic_names: [NAME.into()] })));

    let unguarded = [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate, ApiKey::DescribeCluster];
    let covered = BTreeSet::from_iter(cases.iter().map(|case| case.key).chain(unguarded).map(|key| key as i16));
    let served = open.call(3, &with!(ApiVersionsRequest { client_software_name: "t", client_software_version: "1" }));
    assert_eq!(covered, served.api_keys.iter().map(|api| api.api_key).collect());

    let mut users = (0..).map(|number| format!("user-{number}"));
    let mut log_in = |acls| {
        let name = users.next().unwrap();
        cluster.declare(&name, user(acls));
        cluster.log_in(&name)
    };
    for case in &cases {
        for &(resource, lacking) in &case.needs {
            // It has the other rights, every other right on this resource, and this right on a namesake.
            let others = case.needs.iter().copied().filter(|need| need.0 != resource);
            let useless = OPERATIONS.into_iter().filter(|held| !held.implies(lacking)).map(|held| (resource, held));
            let mut acls = Vec::from_iter(others.chain(useless).map(|(resource, held)| acl(resource, NAME, held)));
            acls.extend((resource != Cluster).then(|| acl(resource, "guarded-too", All)));
            let mut connection = log_in(acls);
            for version in case.versions {
                let response = (case.send)(&mut connection, version);
                let refused = match case.lists {
                    true => !response.contains(&format!("{NAME:?}")),
                    false => response.contains(code(resource)),
                };
                assert!(refused, "{:?} v{version} without {lacking:?} on {resource:?}: {response}", case.key);
            }
        }
    }
    // The topic is still there for these, which shows that no refused request took effect.
    for case in &cases {
        let mut connection = log_in(case.needs.iter().map(|&(resource, held)| acl(resource, NAME, held)).collect());
        for version in case.versions {
            let response = (case.send)(&mut connection, version).replace("topic_config_error_code: TOPIC_AUTH", "");
            let served = !response.contains("AUTHORIZATION_FAILED") && (!case.lists || response.contains(NAME));
            assert!(served, "{:?} v{version} with its rights: {response}", case.key);
        }
    }
}

#[test]
fn asking_for_a_topic_creates_it_only_with_the_right_and_acls_can_be_read() {
    let cluster = Secured::start(1);
    cluster
        .declare("alice", user(vec![acl(Topic, "*", Write), acl(Topic, "new-…", Create), acl(Cluster, "", Describe)]));
    let mut connection = cluster.log_in("alice");
    let topics = ["other", "new-one"].map(|name| with!(MetadataRequestTopic { name: Str::from(name) })).to_vec();
    let answered = connection.call(12, &with!(MetadataRequest { topics: topics })).topics;
    let denied = answered.iter().filter(|topic| topic.error_code == ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    assert_eq!(Vec::from_iter(denied.map(|topic| topic.name.as_deref())), [Some("other")]);
    cluster.open_client().partition_count("new-one");
    assert!(cluster.open_client().partitions("other").is_err());

    const ANY: i8 = 1;
    const MATCH: i8 = 2;
    let mut operations_on = |topic: &str| {
        let filter = with!(DescribeAclsRequest {
            resource_type_filter: Topic as i8,
            resource_name_filter: Str::from(topic),
            pattern_type_filter: MATCH,
            operation: ANY,
            permission_type: ANY,
        });
        Vec::from_iter(connection.call(3, &filter).resources.iter().flat_map(|one| &one.acls).map(|acl| acl.operation))
    };
    assert_eq!(operations_on("new-one"), [Write as i8, Create as i8]);
    assert_eq!(operations_on("other"), [Write as i8]);
}
