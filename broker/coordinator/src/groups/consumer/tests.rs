use std::collections::BTreeMap;
use std::sync::Arc;

use paceline_protocol::TopicId;
use paceline_protocol::config::BrokerConfig;
use paceline_protocol::delta::Change;
use paceline_protocol::metadata::{self, Metadata, Topic};
use paceline_wire::*;

use crate::groups::{Client, Committed, Groups, Identity, Reply};
use crate::tests::at;
use crate::{Machine, Write};

const CLIENT: Client<'_> = Client { id: "app", host: "/::1", version: 1 };
const ORDERS: u128 = 1;
const DAY: u64 = 86_400_000;

/// The group `g`, with members that give up partitions as soon as they are told to.
struct Scene {
    groups: Groups,
    metadata: Metadata,
    log: Vec<Write>,
    ms: u64,
    /// Each member's epoch and partitions.
    members: BTreeMap<&'static str, (i32, Vec<MemberTopicPartitions>)>,
    expression: Option<Str>,
}

impl Scene {
    fn new() -> Self {
        let mut metadata = Metadata::default();
        metadata.cluster.format = 2;
        let groups = Groups::new(Arc::default(), 1, at(0));
        let mut scene = Self { groups, metadata, log: Vec::new(), ms: 0, members: BTreeMap::new(), expression: None };
        scene.create(ORDERS, "orders", 12);
        scene
    }

    fn create(&mut self, id: u128, name: &str, partitions: usize) {
        let partitions = vec![metadata::Partition::default(); partitions];
        let topic = Topic { id: TopicId(id), name: name.into(), partitions, ..Topic::default() };
        self.metadata.change(&Change::CreateTopic(Arc::new(topic)));
        self.metadata.version.sequence += 1;
        self.groups.set_metadata(Arc::new(self.metadata.clone()));
    }

    fn request(&self, id: &str) -> ConsumerGroupHeartbeatRequest {
        let (member_epoch, owned) = self.members.get(id).cloned().unwrap_or_default();
        ConsumerGroupHeartbeatRequest {
            group_id: "g".into(),
            member_id: id.into(),
            member_epoch,
            instance_id: id.starts_with("static").then(|| "instance".into()),
            rebalance_timeout_ms: 300_000,
            subscribed_topic_names: Some(vec!["orders".into()]),
            subscribed_topic_regex: self.expression.clone(),
            topic_partitions: Some(owned),
            ..Default::default()
        }
    }

    fn send(&mut self, request: &ConsumerGroupHeartbeatRequest) -> Result<ConsumerGroupHeartbeatResponse, ErrorCode> {
        let may_describe = |topic: &str| !topic.contains("secret");
        self.groups.handle_consumer_heartbeat(request, CLIENT, &may_describe, at(self.ms)).map_err(|refusal| refusal.0)
    }

    fn heartbeat(&mut self, id: &'static str) -> Vec<i32> {
        let response = self.send(&self.request(id)).unwrap();
        self.members.insert(id, (response.member_epoch, response.assignment.unwrap().topic_partitions));
        self.partitions(id)
    }

    fn partitions(&self, id: &str) -> Vec<i32> {
        self.members[id].1.iter().flat_map(|topic| topic.partitions.clone()).collect()
    }

    fn wait(&mut self, ms: u64) {
        self.ms += ms;
        self.groups.handle_tick(at(self.ms));
    }

    fn settle(&mut self, ids: &[&'static str]) {
        for _ in 0..4 {
            self.wait(1000);
            ids.iter().for_each(|id| drop(self.heartbeat(id)));
        }
        assert_eq!(self.groups.describe_consumer_group("g").unwrap().group_state, "Stable");
    }

    fn fail_over(&mut self) {
        self.log.extend(std::iter::from_fn(|| self.groups.poll_write()));
        self.groups = Groups::new(Arc::default(), 2, at(self.ms));
        self.groups.set_metadata(Arc::new(self.metadata.clone()));
        for (key, value) in self.log.iter().flat_map(|write| &write.records) {
            self.groups.replay(None, key, value.as_deref(), at(self.ms)).unwrap();
        }
        self.groups.handle_loaded(at(self.ms));
    }

    fn commit(&mut self, member_id: &str, generation: i32, index: i32) -> Result<(), ErrorCode> {
        let offsets = [(("orders".into(), index), Committed { topic_id: TopicId(ORDERS), ..Default::default() })];
        let identity = Identity { member_id, instance_id: None, generation };
        self.groups.handle_commit("g", identity, None, offsets.into(), at(self.ms))
    }
}

#[test]
fn third_member_takes_four_of_twelve_once_their_owners_have_given_them_up() {
    let mut scene = Scene::new();
    scene.settle(&["a", "b"]);
    let before = ["a", "b"].map(|id| scene.partitions(id));
    assert_eq!(scene.heartbeat("c"), []);
    for (id, before) in ["a", "b"].into_iter().zip(&before) {
        let kept = scene.heartbeat(id);
        assert!(kept.len() == 4 && kept.iter().all(|index| before.contains(index)), "{kept:?} of {before:?}");
    }
    assert_eq!(scene.heartbeat("c"), []);
    scene.heartbeat("a");
    assert_eq!(scene.heartbeat("c").len(), 2);
    scene.heartbeat("b");
    assert_eq!(scene.heartbeat("c").len(), 4);
}

#[test]
fn failover_changes_no_epoch_and_no_partition_even_under_an_expression() {
    let mut scene = Scene::new();
    scene.create(2, "team-a", 3);
    scene.create(3, "team-secret", 3);
    scene.create(4, "my-team-b", 3);
    scene.expression = Some("team-.*".into());
    scene.settle(&["a", "b"]);
    assert_eq!(scene.partitions("a").len() + scene.partitions("b").len(), 15);
    let before = scene.members.clone();
    scene.fail_over();
    scene.settle(&["a", "b"]);
    assert_eq!((&scene.members, scene.groups.poll_write()), (&before, None));

    scene.create(5, "team-c", 5);
    assert_eq!(["a", "b"].map(|id| scene.heartbeat(id).len()), [10, 10]);
    assert_eq!(scene.members["b"].0, before["b"].0 + 1);
}

#[test]
fn static_member_returns_to_its_partitions_within_its_session() {
    let mut scene = Scene::new();
    scene.settle(&["a", "static-1"]);
    let (others, own) = (scene.members["a"].clone(), scene.partitions("static-1"));
    assert_eq!(scene.send(&scene.request("static-2")), Err(ErrorCode::UNRELEASED_INSTANCE_ID));
    scene.send(&ConsumerGroupHeartbeatRequest { member_epoch: -2, ..scene.request("static-1") }).unwrap();
    scene.wait(30_000);
    scene.fail_over();
    assert_eq!(scene.heartbeat("static-2"), own);
    assert_eq!(scene.send(&scene.request("static-1")), Err(ErrorCode::FENCED_INSTANCE_ID));
    scene.heartbeat("a");
    assert_eq!(scene.members["a"], others);
}

#[test]
fn member_that_keeps_a_partition_too_long_is_removed_despite_its_heartbeats() {
    let mut scene = Scene::new();
    scene.settle(&["a"]);
    let stubborn = scene.request("a");
    for _ in 0..30 {
        assert_eq!(scene.heartbeat("b"), []);
        scene.send(&stubborn).unwrap();
        scene.wait(10_000);
    }
    assert_eq!(scene.send(&stubborn), Err(ErrorCode::UNKNOWN_MEMBER_ID));
    assert_eq!(scene.heartbeat("b").len(), 12);
}

#[test]
fn deadline_before_the_end_of_any_session_is_kept() {
    let mut scene = Scene::new();
    scene.settle(&["a"]);
    let stubborn = ConsumerGroupHeartbeatRequest { rebalance_timeout_ms: 2000, ..scene.request("a") };
    scene.heartbeat("b");
    scene.send(&stubborn).unwrap();
    scene.wait(1999);
    scene.send(&stubborn).unwrap();
    scene.wait(1);
    assert_eq!(scene.send(&stubborn), Err(ErrorCode::UNKNOWN_MEMBER_ID));
}

#[test]
fn classic_member_needs_an_assignor_that_all_classic_members_of_the_moment_have() {
    let mut scene = Scene::new();
    scene.settle(&["a"]);
    let join = |scene: &mut Scene, assignors: &[&str]| {
        let metadata = internal::encode_consumer(&internal::FullSubscription::default(), 0);
        let protocols =
            assignors.iter().map(|&name| JoinGroupRequestProtocol { name: name.into(), metadata: metadata.clone() });
        let request = JoinGroupRequest {
            group_id: "g".into(),
            session_timeout_ms: 10_000,
            protocol_type: "consumer".into(),
            protocols: protocols.collect(),
            ..Default::default()
        };
        scene.groups.handle_join(0, &request, CLIENT, at(scene.ms));
        matches!(scene.groups.poll_reply(), Some((_, Reply::Join(joined))) if joined.error_code.is_ok())
    };
    assert!(join(&mut scene, &["range", "range"]));
    scene.wait(5000);
    assert!(join(&mut scene, &["sticky", "range"]));
    assert!(!join(&mut scene, &["sticky"]));
    scene.wait(5000);
    assert!(join(&mut scene, &["sticky"]));
}

#[test]
fn earlier_epoch_commits_only_what_its_member_has_had_since() {
    let mut scene = Scene::new();
    scene.settle(&["a"]);
    let earlier = scene.members["a"].0;
    scene.settle(&["a", "b"]);
    let (kept, moved) = (scene.partitions("a")[0], scene.partitions("b")[0]);
    assert_eq!(scene.commit("a", earlier, kept), Ok(()));
    for epoch in [earlier, scene.members["a"].0] {
        assert_eq!(scene.commit("a", epoch, moved), Err(ErrorCode::STALE_MEMBER_EPOCH));
    }
    assert_eq!(scene.commit("a", scene.members["a"].0 + 1, kept), Err(ErrorCode::STALE_MEMBER_EPOCH));
    assert_eq!(scene.commit("", -1, kept), Err(ErrorCode::UNKNOWN_MEMBER_ID));
}

#[test]
fn offsets_outlast_the_last_member_by_the_retention_and_then_the_group_goes() {
    let mut scene = Scene::new();
    scene.settle(&["a"]);
    scene.commit("a", scene.members["a"].0, 0).unwrap();
    scene.ms += 30 * DAY;
    scene.fail_over();
    assert_eq!(scene.groups.delete("g", at(scene.ms)), Err(ErrorCode::NON_EMPTY_GROUP));
    for (days, groups) in [(0, 1), (6, 1), (2, 0)] {
        scene.wait(days * DAY + 600_000);
        scene.fail_over();
        assert_eq!((scene.groups.committed_partitions("g").count(), scene.groups.list().count()), (groups, groups));
    }
}

#[test]
fn classic_client_that_never_finishes_its_join_does_not_shorten_the_retention_of_offsets() {
    let mut scene = Scene::new();
    scene.settle(&["a"]);
    scene.commit("a", scene.members["a"].0, 0).unwrap();
    scene.ms += 30 * DAY;
    scene.send(&ConsumerGroupHeartbeatRequest { member_epoch: -1, ..scene.request("a") }).unwrap();
    let join = JoinGroupRequest {
        group_id: "g".into(),
        session_timeout_ms: 10_000,
        protocol_type: "consumer".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "range".into(), ..Default::default() }],
        ..Default::default()
    };
    scene.groups.handle_join(Default::default(), &join, Client { version: 5, ..CLIENT }, at(scene.ms));
    assert!(scene.groups.describe_consumer_group("g").is_err());
    for (days, offsets) in [(0, 1), (6, 1), (2, 0)] {
        scene.wait(days * DAY + 600_000);
        scene.fail_over();
        assert_eq!(scene.groups.committed_partitions("g").count(), offsets);
    }
}

#[test]
fn limits_refuse_a_newcomer_and_leave_the_others() {
    let mut scene = Scene::new();
    scene.settle(&["a"]);
    scene.groups.configure(Arc::new(BrokerConfig { consumer_group_max_size: 1, ..Default::default() }), 1);
    assert_eq!(scene.send(&scene.request("b")), Err(ErrorCode::GROUP_MAX_SIZE_REACHED));
    scene.groups.configure(Arc::new(BrokerConfig { max_group_state_bytes: 50_000, ..Default::default() }), 1);
    scene.create(2, "huge", 1000);
    for (expression, error) in [(".*", ErrorCode::POLICY_VIOLATION), ("a)|(b", ErrorCode::INVALID_REGULAR_EXPRESSION)] {
        let request =
            ConsumerGroupHeartbeatRequest { subscribed_topic_regex: Some(expression.into()), ..scene.request("b") };
        assert_eq!(scene.send(&request), Err(error));
    }
    assert_eq!(scene.heartbeat("a").len(), 12);
}

#[test]
fn nothing_is_written_that_an_older_release_could_not_load() {
    let mut scene = Scene::new();
    scene.metadata.cluster.format = 1;
    scene.create(2, "other", 1);
    assert_eq!(
        (scene.send(&scene.request("a")), scene.groups.poll_write()),
        (Err(ErrorCode::UNSUPPORTED_VERSION), None)
    );
}
