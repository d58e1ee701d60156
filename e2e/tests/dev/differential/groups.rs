//! Groups of both protocols, and their offsets.

use paceline_e2e::{Connection, wait_until};
use paceline_wire::internal::{FullSubscription, encode_consumer};
use paceline_wire::*;

use super::records::Topic;
use super::side::Side;

fn join_request(group: &Str, topic: &Str, member_id: &Str, instance_id: Option<Str>) -> JoinGroupRequest {
    let metadata = encode_consumer(&with!(FullSubscription { version: 1_i16, topics: [topic.clone()] }), 1);
    with!(JoinGroupRequest {
        group_id: group.clone(),
        session_timeout_ms: 45_000,
        rebalance_timeout_ms: 45_000,
        member_id: member_id.clone(),
        group_instance_id: instance_id,
        protocol_type: "consumer",
        protocols: [JoinGroupRequestProtocol { name: "range".into(), metadata }],
    })
}

/// What any client may ask about a group, as `member` in `epoch`.
fn ask_about(side: &mut Side, group: &Str, known: &Topic, member: &Str, epoch: i32) {
    let unknown = (side.name("missing"), 77);
    let (name, topic_id) = side.or_rarely(known, &[&unknown]).clone();
    let (index, groups) =
        (side.or_rarely(0, &[1, 99]), vec![group.clone(), side.or_rarely(side.name("missing"), &["".into()])]);
    match side.rng.u8(..9) {
        0..=2 => {
            let metadata = side.or_rarely(Some("note".into()), &[None, Some(Str::from("x".repeat(5000)))]);
            let partition = with!(OffsetCommitRequestPartition {
                partition_index: index,
                committed_offset: side.rng.i64(-1..100),
                committed_leader_epoch: side.rng.i32(-1..2),
                committed_metadata: metadata
            });
            let topics = [with!(OffsetCommitRequestTopic { name: name, topic_id: topic_id, partitions: [partition] })];
            let (member, epoch) = side.or_rarely((member.clone(), epoch), &[("".into(), -1)]);
            side.ask(with!(OffsetCommitRequest {
                group_id: group.clone(),
                generation_id_or_member_epoch: epoch,
                member_id: member,
                topics: topics
            }));
        }
        3 | 4 => {
            let (version, is_listed) = (side.version::<OffsetFetchRequest>(0), side.rng.bool());
            let (member_id, member_epoch) = side.pick(&[(None, -1), (Some(member.clone()), epoch)]);
            let old = with!(OffsetFetchRequestTopic { name: name.clone(), partition_indexes: [index] });
            let new = with!(OffsetFetchRequestTopics { name: name, topic_id: topic_id, partition_indexes: [index] });
            let asked = OffsetFetchRequestGroup {
                group_id: group.clone(),
                member_id,
                member_epoch,
                topics: is_listed.then(|| vec![new]),
            };
            side.ask_in(
                version,
                with!(OffsetFetchRequest {
                    group_id: group.clone(),
                    topics: is_listed.then(|| vec![old]),
                    groups: [asked]
                }),
            );
        }
        5 => {
            let include = side.rng.bool();
            side.ask(DescribeGroupsRequest { groups: groups.clone(), include_authorized_operations: include });
            side.ask(ConsumerGroupDescribeRequest { group_ids: groups, include_authorized_operations: include });
        }
        6 => {
            let mut filter = |choices: &[&str]| {
                Vec::from_iter(choices.iter().filter(|_| side.rng.u8(..3) == 0).map(|&it| Str::from(it)))
            };
            let request = ListGroupsRequest {
                states_filter: filter(&["stable", "Empty"]),
                types_filter: filter(&["Classic", "consumer"]),
            };
            let version = side.version::<ListGroupsRequest>(0);
            side.ask_for_part(version, request, |response| response.groups.retain(|listed| listed.group_id == *group));
        }
        7 => {
            let topics = [with!(OffsetDeleteRequestTopic {
                name: name,
                partitions: [OffsetDeleteRequestPartition { partition_index: index }]
            })];
            side.ask(with!(OffsetDeleteRequest { group_id: group.clone(), topics: topics }));
        }
        _ => drop(side.ask(DeleteGroupsRequest { groups_names: groups })),
    }
}

/// One member at a time, since a join waits for all others. Then two.
pub fn classic(side: &mut Side) {
    let (topic, group) = (side.create_topic("t", 2, &[]), side.name("g"));
    let instance = side.rng.bool().then(|| Str::from("instance"));
    let first_version = |version: i16| if instance.is_some() { version } else { 0 };
    let (mut member, mut generation) = (Str::default(), -1);
    for _ in 0..30 {
        let (member_id, generation_id) = side.or_rarely(
            (member.clone(), generation),
            &[("stranger".into(), generation), (member.clone(), generation + 1)],
        );
        match side.rng.u8(..12) {
            0..=2 => {
                let mut request = join_request(&group, &topic.0, &member_id, instance.clone());
                match side.rng.u8(..24) {
                    0 => request.session_timeout_ms = 1,
                    // Kafka would create the group even as it refuses.
                    1 if generation > 0 => request.protocol_type = "".into(),
                    2 if generation > 0 => request.protocols.clear(),
                    3 => request.group_id = "".into(),
                    4 if instance.is_some() => request.member_id = "".into(),
                    _ => {}
                }
                let version = side.version::<JoinGroupRequest>(first_version(5));
                let mut joined = side.ask_in(version, request.clone());
                if joined.error_code == ErrorCode::MEMBER_ID_REQUIRED {
                    joined = side.ask_in(version, JoinGroupRequest { member_id: joined.member_id, ..request });
                }
                if joined.error_code.is_ok() {
                    (member, generation) = (joined.member_id, joined.generation_id);
                }
            }
            3 | 4 => {
                let assignments =
                    [SyncGroupRequestAssignment { member_id: member.clone(), assignment: "opaque".into() }];
                let (version, name) = (
                    side.version::<SyncGroupRequest>(first_version(3)),
                    Str::from(side.or_rarely("range", &["other"])),
                );
                side.ask_in(
                    version,
                    with!(SyncGroupRequest {
                        group_id: group.clone(),
                        generation_id: generation_id,
                        member_id: member_id,
                        group_instance_id: instance.clone(),
                        protocol_type: Str::from("consumer"),
                        protocol_name: name,
                        assignments: assignments
                    }),
                );
            }
            5 => drop(side.ask(HeartbeatRequest {
                group_id: group.clone(),
                generation_id,
                member_id,
                group_instance_id: instance.clone(),
            })),
            6 if side.rng.bool() => {
                let members = vec![MemberIdentity {
                    member_id: member_id.clone(),
                    group_instance_id: instance.clone(),
                    reason: None,
                }];
                let left = side.ask(LeaveGroupRequest { group_id: group.clone(), member_id, members });
                if left.error_code.is_ok() && left.members.iter().all(|it| it.error_code.is_ok()) {
                    (member, generation) = (Str::default(), -1);
                }
            }
            _ => ask_about(side, &group, &topic, &member_id, generation_id),
        }
    }
    second_member(side, &topic.0);
}

fn second_member(side: &mut Side, topic: &Str) {
    let group = side.name("pair");
    let first = side.ask_in(3, join_request(&group, topic, &Str::default(), None));
    let heartbeat = with!(HeartbeatRequest {
        group_id: group.clone(),
        generation_id: first.generation_id,
        member_id: first.member_id.clone()
    });
    let second = side.ask_in(5, join_request(&group, topic, &Str::default(), None)).member_id;
    let mut other = Connection::open(&side.address).unwrap();
    other.send(5, &join_request(&group, topic, &second, None)).unwrap();
    wait_until("a rebalance", || side.connection.call(4, &heartbeat).error_code == ErrorCode::REBALANCE_IN_PROGRESS);
    side.ask(with!(DescribeGroupsRequest { groups: [group.clone()] }));
    side.ask(join_request(&group, topic, &first.member_id, None));
    let (_, joined) = other.receive::<JoinGroupResponse>(5).unwrap();
    side.note(ApiKey::JoinGroup, "the second member's".into(), Some(&joined));
    side.ask(heartbeat);
}

/// Members of the consumer protocol, and a classic one among them. The `range` assignor leaves a broker no choice.
pub fn consumer(side: &mut Side) {
    let (topics, group) = ([side.create_topic("t", 4, &[]), side.create_topic("u", 2, &[])], side.name("g"));
    let names = ["anchor", "dynamic", "static"].map(Str::from);
    let mut members = [(); 3].map(|()| (0, Vec::new()));
    let (mut classic, mut generation) = (Str::default(), -1);
    for step in 0..40 {
        let position = if step == 0 { 0 } else { side.rng.usize(..3) };
        let (epoch, owned) = &mut members[position];
        match if step == 0 { 0 } else { side.rng.u8(..12) } {
            0..=6 => {
                let count = side.or_rarely(1, &[2]);
                let is_full = *epoch == 0 || side.rng.bool();
                let mut request = ConsumerGroupHeartbeatRequest {
                    group_id: group.clone(),
                    member_id: names[position].clone(),
                    member_epoch: *epoch,
                    instance_id: (position == 2).then(|| "second".into()),
                    rebalance_timeout_ms: if is_full { 300_000 } else { -1 },
                    subscribed_topic_names: is_full
                        .then(|| topics[..count].iter().map(|(name, _)| name.clone()).collect()),
                    server_assignor: Some("range".into()),
                    topic_partitions: (is_full || side.rng.bool()).then(|| owned.clone()),
                    ..Default::default()
                };
                match if position == 0 { u8::MAX } else { side.rng.u8(..36) } {
                    0..=2 => request.member_epoch = -1,
                    3..=5 => request.member_epoch = -2,
                    6 => request.member_epoch += 1,
                    7 => request.member_epoch = 1.max(request.member_epoch - 1),
                    8 => request.member_id = "stranger".into(),
                    9 => request.server_assignor = Some("other".into()),
                    10 => request.subscribed_topic_regex = Some("(".into()),
                    11 => request.rack_id = Some("".into()),
                    12 => request.group_id = side.name("missing"),
                    _ => {}
                }
                let is_own = request.member_id == names[position] && request.group_id == group;
                let response = side.ask(request);
                if is_own && response.error_code.is_ok() {
                    *epoch = response.member_epoch.max(0);
                    *owned = response.assignment.map_or(owned.clone(), |it| it.topic_partitions);
                    owned.retain(|_| *epoch > 0);
                }
            }
            7 => {
                // It is static, so that its place in a range does not depend on the ID that it is given.
                let joined = side.ask_in(9, join_request(&group, &topics[0].0, &classic, Some("first".into())));
                (classic, generation) = (joined.member_id, joined.generation_id);
                let kind = Some(Str::from("consumer"));
                side.ask_in(
                    5,
                    with!(SyncGroupRequest {
                        group_id: group.clone(),
                        generation_id: generation,
                        member_id: classic.clone(),
                        protocol_type: kind,
                        protocol_name: joined.protocol_name
                    }),
                );
            }
            8 => drop(side.ask(with!(HeartbeatRequest {
                group_id: group.clone(),
                generation_id: generation,
                member_id: classic.clone()
            }))),
            _ => {
                let epoch = side.or_rarely(*epoch, &[*epoch - 1, *epoch + 1]);
                ask_about(side, &group, &topics[0], &names[position], epoch);
            }
        }
    }
    side.ask(with!(ConsumerGroupDescribeRequest { group_ids: [group] }));
}
