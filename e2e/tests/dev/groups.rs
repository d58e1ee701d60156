//! Groups by the classic protocol, and their offsets.

use std::collections::BTreeSet;
use std::time::Duration;

use paceline_e2e::{Client, Cluster, ClusterBuilder, Connection, DEADLINE, Record, wait_for, wait_until};
use paceline_wire::*;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

pub const GROUP: i8 = 0;
pub const TRANSACTION: i8 = 1;

/// A cluster whose groups form at once and may have short sessions.
pub fn quick_groups() -> ClusterBuilder {
    Cluster::builder()
        .set("group.initial.rebalance.delay.ms", 0)
        .set("group.min.session.timeout.ms", 100)
        .set("offsets.topic.num.partitions", 3)
        .set("transaction.state.log.num.partitions", 3)
}

/// The broker that some live broker names as the coordinator of `key`.
pub fn coordinator(cluster: &Cluster, key_type: i8, key: &str) -> i32 {
    wait_for("a coordinator", || {
        let mut connection = Connection::open(&cluster.address(fastrand::i32(cluster.brokers())))?;
        let found =
            connection.try_call(3, &FindCoordinatorRequest { key: key.into(), key_type, ..Default::default() })?;
        if found.error_code.is_ok() { Ok(found.node_id) } else { Err(std::io::Error::other(found.error_code)) }
    })
}

/// Sends a request to the coordinator of `key`, again while `code` finds an error that a client would retry on.
pub fn ask<R: Request>(
    cluster: &Cluster,
    (key_type, key): (i8, &str),
    version: i16,
    request: &R,
    code: impl Fn(&R::Response) -> ErrorCode,
) -> R::Response {
    wait_for("the coordinator's answer", || {
        let response =
            Connection::open(&cluster.address(coordinator(cluster, key_type, key)))?.try_call(version, request)?;
        match code(&response) {
            code @ (ErrorCode::NOT_COORDINATOR
            | ErrorCode::COORDINATOR_NOT_AVAILABLE
            | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
            | ErrorCode::CONCURRENT_TRANSACTIONS) => Err(std::io::Error::other(code)),
            _ => Ok(response),
        }
    })
}

/// A group's offsets, by partition.
pub fn offsets(cluster: &Cluster, group: &str) -> Vec<i64> {
    let request = OffsetFetchRequest { group_id: group.into(), topics: None, ..Default::default() };
    let topics = ask(cluster, (GROUP, group), 7, &request, |response| response.error_code).topics;
    topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.committed_offset).collect()
}

pub fn reset(cluster: &Cluster, group: &str, committed_offset: i64) -> ErrorCode {
    let partitions = vec![OffsetCommitRequestPartition { committed_offset, ..Default::default() }];
    let topics = vec![OffsetCommitRequestTopic { name: "orders".into(), topic_id: 0, partitions }];
    let code = |response: &OffsetCommitResponse| response.topics[0].partitions[0].error_code;
    code(&ask(
        cluster,
        (GROUP, group),
        8,
        &OffsetCommitRequest { group_id: group.into(), topics, ..Default::default() },
        code,
    ))
}

pub fn describe(cluster: &Cluster, group: &str) -> DescribedGroup {
    let request = DescribeGroupsRequest { groups: vec![group.into()], ..Default::default() };
    ask(cluster, (GROUP, group), 5, &request, |response| response.groups[0].error_code).groups.remove(0)
}

fn delete(cluster: &Cluster, group: &str) -> ErrorCode {
    let code = |response: &DeleteGroupsResponse| response.results[0].error_code;
    code(&ask(cluster, (GROUP, group), 2, &DeleteGroupsRequest { groups_names: vec![group.into()] }, code))
}

/// librdkafka can hang in closing a consumer whose assignment is on its way, so a test waits only so long for that.
pub struct Member(Option<BaseConsumer>);

impl std::ops::Deref for Member {
    type Target = BaseConsumer;

    fn deref(&self) -> &BaseConsumer {
        self.0.as_ref().unwrap()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let (consumer, (closing, closed)) = (self.0.take(), std::sync::mpsc::channel::<()>());
        std::thread::spawn(move || drop((consumer, closing)));
        let _ = closed.recv_timeout(DEADLINE);
    }
}

pub fn member(client: &Client, group: &str) -> Member {
    member_reading(client, group, "orders")
}

pub fn member_reading(client: &Client, group: &str, subscription: &str) -> Member {
    let mut config = client.config();
    if config.get("group.protocol").is_none() {
        config.set("heartbeat.interval.ms", "100");
    }
    config.set("group.id", group).set("fetch.wait.max.ms", "50");
    config.set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
    let consumer: BaseConsumer = config.create().unwrap();
    consumer.subscribe(&[subscription]).unwrap();
    Member(Some(consumer))
}

/// Polls until the members hold `each` partitions apiece, and none twice.
pub fn settle(members: &[&BaseConsumer], each: usize) -> Vec<BTreeSet<i32>> {
    wait_for("the assignment", || {
        let shares = members.iter().map(|member| {
            member.poll(Duration::from_millis(10));
            member.assignment().unwrap().elements().iter().map(|element| element.partition()).collect()
        });
        let shares: Vec<BTreeSet<_>> = shares.collect();
        let distinct = shares.iter().flatten().collect::<BTreeSet<_>>().len();
        let is_even = shares.iter().all(|share| share.len() == each) && distinct == each * members.len();
        if is_even { Ok(shares) } else { Err(shares) }
    })
}

pub fn next_value(consumer: &BaseConsumer) -> String {
    wait_for("a record", || match consumer.poll(Duration::from_millis(50)) {
        Some(Ok(message)) => Ok(Record::of(&message).text()),
        other => Err(format!("{other:?}")),
    })
}

#[test]
fn members_share_partitions_eagerly_and_cooperatively() {
    let cluster = quick_groups().start();
    cluster.create_topic("orders", 6, 3, &[]);
    for strategy in ["range", "cooperative-sticky"] {
        let client = cluster.client().with("partition.assignment.strategy", strategy);
        let first = member(&client, strategy);
        settle(&[&first], 6);
        let (second, third) = (member(&client, strategy), member(&client, strategy));
        settle(&[&first, &second, &third], 2);
        let group = describe(&cluster, strategy);
        assert_eq!((group.protocol_data.as_str(), group.members.len()), (strategy, 3));
        drop(second);
        settle(&[&first, &third], 3);
    }
}

#[test]
fn static_member_returns_to_its_partitions_and_fences_a_twin() {
    let cluster = quick_groups().start();
    cluster.create_topic("orders", 4, 3, &[]);
    let instance = |id| member(&cluster.client().with("group.instance.id", id), "static");
    let (stays, restarts) = (instance("a"), instance("b"));
    let before = settle(&[&stays, &restarts], 2);
    drop(restarts);
    assert_eq!(describe(&cluster, "static").members.len(), 2);
    // A rebalance could not end, because the other member is not polled.
    let restarted = instance("b");
    assert_eq!(settle(&[&restarted], 2)[0], before[1]);

    let twin = instance("b");
    wait_until("the fencing", || {
        restarted.poll(Duration::from_millis(10));
        restarted.client().fatal_error().is_some_and(|(code, _)| code == RDKafkaErrorCode::FencedInstanceId)
    });
    assert_eq!(settle(&[&twin], 2)[0], before[1]);
}

#[test]
fn group_and_offsets_survive_their_coordinator_and_a_restart_of_everything() {
    let mut cluster = quick_groups().start();
    cluster.create_topic("orders", 1, 3, &[]);
    cluster.client().produce("orders", 0, ["a", "b"]).unwrap();
    let consumer = member(&cluster.client(), "readers");
    assert_eq!(next_value(&consumer), "a");
    consumer.commit_consumer_state(CommitMode::Sync).unwrap();
    let before = describe(&cluster, "readers");

    cluster.wait_in_sync("__consumer_offsets");
    let victim = coordinator(&cluster, GROUP, "readers");
    cluster.crash(victim);
    assert_eq!((offsets(&cluster, "readers"), describe(&cluster, "readers")), (vec![1], before));
    assert_eq!(next_value(&consumer), "b");
    wait_for("the commit", || consumer.commit_consumer_state(CommitMode::Sync));
    cluster.revive(victim);
    drop(consumer);

    cluster.stop();
    cluster.resume();
    cluster.client().produce("orders", 0, ["c"]).unwrap();
    assert_eq!(next_value(&member(&cluster.client(), "readers")), "c");
}

#[test]
fn commit_is_not_acknowledged_while_only_the_coordinator_has_it() {
    let cluster = quick_groups().set("offsets.commit.timeout.ms", 500).start();
    cluster.create_topic("orders", 1, 3, &[]);
    assert_eq!(reset(&cluster, "readers", 1), ErrorCode::NONE);
    cluster.wait_in_sync("__consumer_offsets");
    let alone = coordinator(&cluster, GROUP, "readers");
    cluster.brokers().filter(|broker| *broker != alone).for_each(|broker| cluster.crash(broker));

    let partitions = vec![OffsetCommitRequestPartition { committed_offset: 2, ..Default::default() }];
    let topics = vec![OffsetCommitRequestTopic { name: "orders".into(), topic_id: 0, partitions }];
    let request = OffsetCommitRequest { group_id: "readers".into(), topics, ..Default::default() };
    let mut connection = cluster.connect(alone);
    assert!(connection.call(8, &request).topics[0].partitions[0].error_code.is_err());
    let request = OffsetFetchRequest { group_id: "readers".into(), topics: None, ..Default::default() };
    let read = connection.call(7, &request);
    assert!(read.error_code.is_err() || read.topics[0].partitions[0].committed_offset == 1, "{read:?}");
}

#[test]
fn groups_are_listed_reset_and_deleted_and_offsets_go_with_their_topic() {
    let cluster = quick_groups().brokers(1).start();
    cluster.create_topic("orders", 1, 1, &[]);
    let consumer = member(&cluster.client(), "readers");
    settle(&[&consumer], 1);
    let listed = consumer.fetch_group_list(None, DEADLINE).unwrap();
    assert_eq!(
        listed.groups().iter().map(|group| (group.name(), group.state())).collect::<Vec<_>>(),
        [("readers", "Stable")]
    );
    assert_eq!(reset(&cluster, "readers", 7), ErrorCode::UNKNOWN_MEMBER_ID);
    assert_eq!(delete(&cluster, "readers"), ErrorCode::NON_EMPTY_GROUP);
    drop(consumer);
    wait_until("the group to empty", || reset(&cluster, "readers", 7).is_ok());
    assert_eq!(offsets(&cluster, "readers"), [7]);
    assert!(cluster.cli(&["groups"]).ok().contains("readers"));
    assert_eq!(delete(&cluster, "readers"), ErrorCode::NONE);
    assert_eq!(describe(&cluster, "readers").group_state, "Dead");

    assert_eq!(reset(&cluster, "other", 7), ErrorCode::NONE);
    let request = DeleteTopicsRequest { topic_names: vec!["orders".into()], timeout_ms: 30_000, ..Default::default() };
    assert_eq!(cluster.connect(0).call(5, &request).responses[0].error_code, ErrorCode::NONE);
    cluster.create_topic("orders", 1, 1, &[]);
    assert_eq!(offsets(&cluster, "other"), [0; 0]);

    let forged = cluster.client().with("acks", "all").produce("__consumer_offsets", 0, ["forged"]);
    assert_eq!(forged, Err(KafkaError::MessageProduction(RDKafkaErrorCode::InvalidTopic)));
}
