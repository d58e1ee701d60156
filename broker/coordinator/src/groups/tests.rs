use bytes::Bytes;
use paceline_protocol::TopicId;
use paceline_wire::{JoinGroupRequest, JoinGroupRequestProtocol, SyncGroupRequest, SyncGroupRequestAssignment};

use super::*;
use crate::TopicPartition;
use crate::tests::at;

const DAY: u64 = 86_400_000;
const NOBODY: Identity<'_> = Identity { member_id: "", instance_id: None, generation: -1 };
const PRODUCER: Producer = Producer { id: 7, epoch: 0 };

/// One group, `g`, whose members have sessions of 10 s and 30 s to rebalance in.
struct Scene {
    groups: Groups,
    ms: u64,
    ticket: Ticket,
    replies: BTreeMap<Ticket, Reply>,
}

fn join_request(member_id: &str, instance: Option<&str>, topic: &str) -> JoinGroupRequest {
    let metadata = [&[0, 0, 0, 0, 0, 1, 0, topic.len() as u8], topic.as_bytes()].concat().into();
    JoinGroupRequest {
        group_id: "g".into(),
        session_timeout_ms: 10_000,
        rebalance_timeout_ms: 30_000,
        member_id: member_id.into(),
        group_instance_id: instance.map(Into::into),
        protocol_type: "consumer".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "range".into(), metadata }],
        reason: None,
    }
}

fn identity(member: &JoinGroupResponse) -> Identity<'_> {
    Identity { member_id: &member.member_id, instance_id: None, generation: member.generation_id }
}

fn partition(topic: &str) -> TopicPartition {
    (topic.into(), 0)
}

impl Scene {
    fn new() -> Self {
        Self { groups: Groups::new(Arc::default(), 1, at(0)), ms: 0, ticket: 0, replies: BTreeMap::new() }
    }

    /// A stable group of two, the leader first. Each is assigned its own member ID.
    fn stable(instances: [Option<&str>; 2]) -> (Self, [JoinGroupResponse; 2]) {
        let mut scene = Self::new();
        let tickets = instances.map(|instance| scene.join(&join_request("", instance, "orders"), 3));
        scene.wait(3000);
        let mut members = tickets.map(|ticket| scene.joined(ticket).unwrap());
        members.sort_by_key(|member| member.members.is_empty());
        let follower = scene.sync(&members[1]);
        assert_eq!(scene.synced(follower), None);
        scene.sync(&members[0]);
        assert_eq!(scene.synced(follower).unwrap().assignment, members[1].member_id.as_bytes());
        (scene, members)
    }

    fn wait(&mut self, ms: u64) {
        self.ms += ms;
        self.groups.handle_tick(at(self.ms));
    }

    fn join(&mut self, request: &JoinGroupRequest, version: i16) -> Ticket {
        self.ticket += 1;
        self.groups.handle_join(self.ticket, request, Client { id: "app", host: "/::1", version }, at(self.ms));
        self.ticket
    }

    fn join_at_once(&mut self, request: &JoinGroupRequest) -> JoinGroupResponse {
        let ticket = self.join(request, 9);
        self.joined(ticket).unwrap()
    }

    fn sync(&mut self, member: &JoinGroupResponse) -> Ticket {
        let assignments = member.members.iter().map(|each| SyncGroupRequestAssignment {
            member_id: each.member_id.clone(),
            assignment: Bytes::copy_from_slice(each.member_id.as_bytes()),
        });
        let request = SyncGroupRequest {
            group_id: "g".into(),
            generation_id: member.generation_id,
            member_id: member.member_id.clone(),
            assignments: assignments.collect(),
            ..Default::default()
        };
        self.ticket += 1;
        self.groups.handle_sync(self.ticket, &request, at(self.ms));
        self.ticket
    }

    fn reply(&mut self, ticket: Ticket) -> Option<Reply> {
        self.replies.extend(std::iter::from_fn(|| self.groups.poll_reply()));
        self.replies.remove(&ticket)
    }

    fn joined(&mut self, ticket: Ticket) -> Option<JoinGroupResponse> {
        self.reply(ticket).map(|reply| if let Reply::Join(response) = reply { response } else { panic!("{reply:?}") })
    }

    fn synced(&mut self, ticket: Ticket) -> Option<SyncGroupResponse> {
        self.reply(ticket).map(|reply| if let Reply::Sync(response) = reply { response } else { panic!("{reply:?}") })
    }

    fn heartbeat(&mut self, member: &JoinGroupResponse) -> Result<(), ErrorCode> {
        self.groups.handle_heartbeat("g", identity(member), at(self.ms))
    }

    fn commit(
        &mut self,
        who: Identity<'_>,
        producer: Option<Producer>,
        topic: &str,
        offset: i64,
    ) -> Result<(), ErrorCode> {
        let committed = Committed { offset, topic_id: TopicId(9), ..Default::default() };
        self.groups.handle_commit("g", who, producer, [(partition(topic), committed)].into(), at(self.ms))
    }

    fn offset(&self, topic: &str) -> Result<Option<i64>, ErrorCode> {
        Ok(self.groups.offset("g", &partition(topic), true)?.map(|committed| committed.offset))
    }

    fn fail_over(&mut self) {
        let mut groups = Groups::new(Arc::default(), 2, at(self.ms));
        for write in &self.groups.outbox.writes {
            for (key, value) in &write.records {
                groups.replay(write.transaction, key, value.as_deref(), at(0)).unwrap();
            }
        }
        groups.handle_loaded(at(self.ms));
        groups.outbox.writes = std::mem::take(&mut self.groups.outbox.writes);
        self.groups = groups;
    }
}

#[test]
fn newcomer_is_given_an_id_and_the_others_are_told_to_rejoin() {
    let (mut scene, old) = Scene::stable([None, None]);
    let invitation = scene.join_at_once(&join_request("", None, "orders"));
    assert_eq!(invitation.error_code, ErrorCode::MEMBER_ID_REQUIRED);
    assert_eq!(scene.heartbeat(&old[0]), Ok(()));
    let newcomer = scene.join(&join_request(&invitation.member_id, None, "orders"), 9);
    assert_eq!(scene.heartbeat(&old[0]), Err(ErrorCode::REBALANCE_IN_PROGRESS));
    // Members commit before they give up their partitions.
    assert_eq!(scene.commit(identity(&old[0]), None, "orders", 5), Ok(()));
    let tickets = old.each_ref().map(|member| scene.join(&join_request(&member.member_id, None, "orders"), 9));
    let leader = scene.joined(tickets[0]).unwrap();
    assert_eq!((leader.generation_id, leader.members.len()), (2, 3));
    assert_eq!(scene.joined(newcomer).unwrap().leader, leader.member_id);
    assert_eq!(scene.commit(identity(&old[0]), None, "orders", 6), Err(ErrorCode::ILLEGAL_GENERATION));
    assert_eq!(scene.commit(identity(&leader), None, "orders", 6), Err(ErrorCode::REBALANCE_IN_PROGRESS));
}

#[test]
fn follower_rebalances_only_when_its_metadata_changes() {
    let (mut scene, [leader, follower]) = Scene::stable([None, None]);
    assert_eq!(scene.join_at_once(&join_request(&follower.member_id, None, "orders")).generation_id, 1);
    assert_eq!(scene.heartbeat(&leader), Ok(()));
    scene.join(&join_request(&follower.member_id, None, "other"), 9);
    assert_eq!(scene.heartbeat(&leader), Err(ErrorCode::REBALANCE_IN_PROGRESS));
}

#[test]
fn silent_member_is_dropped_and_so_is_one_that_only_heartbeats_through_a_rebalance() {
    let (mut scene, [busy, silent]) = Scene::stable([None, None]);
    scene.wait(9000);
    assert_eq!(scene.heartbeat(&busy), Ok(()));
    for _ in 0..6 {
        scene.wait(5000);
        assert_eq!(scene.heartbeat(&busy), Err(ErrorCode::REBALANCE_IN_PROGRESS));
    }
    assert_eq!(scene.heartbeat(&silent), Err(ErrorCode::UNKNOWN_MEMBER_ID));
    scene.wait(5000);
    assert_eq!(scene.groups.describe("g").group_state, "Empty");
}

#[test]
fn leader_that_never_assigns_is_dropped() {
    let (mut scene, old) = Scene::stable([None, None]);
    let tickets = old.each_ref().map(|member| scene.join(&join_request(&member.member_id, None, "orders"), 9));
    let [leader, follower] = tickets.map(|ticket| scene.joined(ticket).unwrap());
    let waiting = scene.sync(&follower);
    for _ in 0..6 {
        assert_eq!(scene.heartbeat(&leader), Ok(()));
        scene.wait(5000);
    }
    assert_eq!(scene.synced(waiting).unwrap().error_code, ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(scene.join_at_once(&join_request(&follower.member_id, None, "orders")).members.len(), 1);
}

#[test]
fn restarted_static_member_keeps_its_partitions_and_fences_its_predecessor() {
    let (mut scene, [old, other]) = Scene::stable([Some("a"), Some("b")]);
    let new = scene.join_at_once(&join_request("", Some("a"), "orders"));
    assert!(new.skip_assignment && new.generation_id == 1);
    scene.fail_over();
    let ticket = scene.sync(&new);
    assert_eq!(scene.synced(ticket).unwrap().assignment, old.member_id.as_bytes());
    let zombie = Identity { instance_id: Some("a"), ..identity(&old) };
    assert_eq!(scene.commit(zombie, None, "orders", 1), Err(ErrorCode::FENCED_INSTANCE_ID));
    assert_eq!(scene.heartbeat(&other), Ok(()));

    let by_instance = Identity { instance_id: Some("a"), ..NOBODY };
    assert_eq!(scene.groups.handle_leave("g", &[by_instance], at(scene.ms)), [Ok(())]);
    assert_eq!(scene.heartbeat(&other), Err(ErrorCode::REBALANCE_IN_PROGRESS));
}

#[test]
fn static_member_that_returns_with_other_topics_rebalances() {
    let (mut scene, [leader, _]) = Scene::stable([Some("a"), Some("b")]);
    scene.join(&join_request("", Some("b"), "other"), 9);
    assert_eq!(scene.heartbeat(&leader), Err(ErrorCode::REBALANCE_IN_PROGRESS));
}

#[test]
fn static_member_that_got_its_id_during_a_rebalance_is_not_fenced_after_a_failover() {
    let (mut scene, [leader, old]) = Scene::stable([Some("a"), Some("b")]);
    let ticket = scene.join(&join_request("", Some("b"), "other"), 9);
    scene.join(&join_request(&leader.member_id, Some("a"), "orders"), 9);
    let new = scene.joined(ticket).unwrap();
    scene.fail_over();
    let mut heartbeat = |member| {
        scene.groups.handle_heartbeat("g", Identity { instance_id: Some("b"), ..identity(member) }, at(scene.ms))
    };
    assert_eq!(heartbeat(&new), Err(ErrorCode::ILLEGAL_GENERATION));
    assert_eq!(heartbeat(&old), Err(ErrorCode::FENCED_INSTANCE_ID));
}

#[test]
fn failover_needs_no_rebalance_and_still_expires_the_dead() {
    let (mut scene, [alive, _]) = Scene::stable([None, None]);
    scene.commit(identity(&alive), None, "orders", 5).unwrap();
    let before = scene.groups.describe("g");
    scene.ms += 60_000;
    scene.fail_over();
    scene.wait(9000);
    assert_eq!((scene.groups.describe("g"), scene.offset("orders")), (before, Ok(Some(5))));
    assert_eq!(scene.heartbeat(&alive), Ok(()));
    scene.wait(1000);
    assert_eq!(scene.heartbeat(&alive), Err(ErrorCode::REBALANCE_IN_PROGRESS));
}

#[test]
fn misfits_are_refused() {
    let (mut scene, _) = Scene::stable([None, None]);
    let request = join_request("", None, "orders");
    let mut refusal = |request| scene.join_at_once(&request).error_code;
    assert_eq!(
        refusal(JoinGroupRequest { session_timeout_ms: 1, ..request.clone() }),
        ErrorCode::INVALID_SESSION_TIMEOUT
    );
    let connect = JoinGroupRequest { protocol_type: "connect".into(), ..request.clone() };
    assert_eq!(refusal(connect), ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
    assert_eq!(refusal(join_request("stranger", None, "orders")), ErrorCode::UNKNOWN_MEMBER_ID);
    scene.groups.configure(Arc::new(BrokerConfig { group_max_size: 2, max_groups: 1, ..Default::default() }), 1);
    assert_eq!(scene.join_at_once(&request).error_code, ErrorCode::GROUP_MAX_SIZE_REACHED);
    let another = JoinGroupRequest { group_id: "h".into(), ..request };
    assert_eq!(scene.join_at_once(&another).error_code, ErrorCode::POLICY_VIOLATION);
}

#[test]
fn live_group_cannot_be_reset_or_deleted_but_an_empty_one_can() {
    let (mut scene, members) = Scene::stable([None, None]);
    for topic in ["orders", "retired"] {
        scene.commit(identity(&members[0]), None, topic, 5).unwrap();
    }
    assert_eq!(scene.commit(NOBODY, None, "orders", 0), Err(ErrorCode::UNKNOWN_MEMBER_ID));
    assert_eq!(scene.groups.delete("g", at(0)), Err(ErrorCode::NON_EMPTY_GROUP));
    let kept = scene.groups.delete_offsets("g", [partition("orders"), partition("retired")].into());
    assert_eq!((kept, scene.offset("retired")), (Ok([partition("orders")].into()), Ok(None)));
    scene.groups.handle_leave("g", &members.each_ref().map(identity), at(scene.ms));
    assert_eq!(scene.commit(NOBODY, None, "orders", 0), Ok(()));
    assert_eq!(scene.groups.delete("g", at(0)), Ok(()));
    scene.fail_over();
    assert_eq!(scene.groups.list().count(), 0);
}

#[test]
fn offsets_expire_only_once_nobody_has_read_their_topic_for_the_retention() {
    let (mut scene, members) = Scene::stable([None, None]);
    for topic in ["orders", "retired"] {
        scene.commit(identity(&members[0]), None, topic, 5).unwrap();
    }
    scene.ms += 8 * DAY;
    members.iter().for_each(|member| scene.heartbeat(member).unwrap());
    scene.wait(0);
    assert_eq!((scene.offset("orders"), scene.offset("retired")), (Ok(Some(5)), Ok(None)));
    scene.groups.handle_leave("g", &members.each_ref().map(identity), at(scene.ms));
    scene.fail_over();
    scene.wait(6 * DAY);
    assert_eq!(scene.offset("orders"), Ok(Some(5)));
    scene.wait(2 * DAY);
    scene.fail_over();
    assert_eq!(scene.groups.list().count(), 0);
}

#[test]
fn offsets_in_a_transaction_count_only_after_its_commit() {
    let mut scene = Scene::new();
    scene.commit(NOBODY, None, "orders", 1).unwrap();
    for (commit, expected) in [(false, 1), (true, 2)] {
        scene.commit(NOBODY, Some(PRODUCER), "orders", 2).unwrap();
        scene.fail_over();
        assert!(scene.groups.is_in_transaction(PRODUCER));
        assert_eq!(scene.offset("orders"), Err(ErrorCode::UNSTABLE_OFFSET_COMMIT));
        scene.groups.handle_marker(PRODUCER.id, commit);
        assert_eq!(scene.offset("orders"), Ok(Some(expected)));
    }
}

#[test]
fn the_commit_that_is_later_in_the_log_wins_as_it_does_in_compaction() {
    let mut scene = Scene::new();
    scene.commit(NOBODY, Some(PRODUCER), "orders", 2).unwrap();
    scene.commit(NOBODY, None, "orders", 3).unwrap();
    scene.groups.handle_marker(PRODUCER.id, true);
    assert_eq!(scene.offset("orders"), Ok(Some(3)));
}

#[test]
fn offsets_go_with_their_topic() {
    let mut scene = Scene::new();
    scene.commit(NOBODY, None, "orders", 3).unwrap();
    scene.fail_over();
    scene.groups.handle_deleted_topics(|_, id| id == TopicId(9));
    scene.fail_over();
    assert_eq!(scene.offset("orders"), Ok(None));
}

#[test]
fn state_stops_growing_at_its_limit_until_some_is_freed() {
    let (mut scene, members) = Scene::stable([None, None]);
    scene.groups.configure(Arc::new(BrokerConfig { max_group_state_bytes: 20_000, ..BrokerConfig::default() }), 2);
    let commit = |scene: &mut Scene, group: &str| {
        let offsets = [(partition("orders"), Committed { metadata: "x".repeat(4000), ..Committed::default() })];
        scene.groups.handle_commit(group, NOBODY, None, offsets.into(), at(scene.ms))
    };
    let refused = Err(ErrorCode::POLICY_VIOLATION);
    assert_eq!(["a", "b", "c", "a"].map(|group| commit(&mut scene, group)), [Ok(()), Ok(()), refused, Ok(())]);
    let mut large = join_request("", Some("large"), "orders");
    large.protocols[0].metadata = vec![0; 4000].into();
    assert_eq!(scene.join_at_once(&large).error_code, ErrorCode::POLICY_VIOLATION);
    assert_eq!(scene.join_at_once(&join_request(&members[1].member_id, None, "orders")).error_code, ErrorCode::NONE);

    scene.groups.delete("b", at(0)).unwrap();
    scene.wait(1000);
    assert_eq!(commit(&mut scene, "c"), Ok(()));
}

#[test]
#[should_panic(expected = "broken invariant: a request waits only in the phase that answers it; self.id = \"g\"")]
fn join_that_nobody_would_answer_names_the_invariant() {
    let (mut scene, [leader, follower]) = Scene::stable([None, None]);
    scene.groups.groups.get_mut("g").unwrap().members.get_mut(leader.member_id.as_str()).unwrap().joining = Some(99);
    scene.sync(&follower);
}
