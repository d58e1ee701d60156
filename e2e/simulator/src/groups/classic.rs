//! A client's side of the classic protocol, with an assignor that moves a partition only once it is given up.

use std::collections::BTreeMap;

use paceline_protocol::Moment;
use paceline_protocol::metadata::Version;
use paceline_wire::internal::{FullAssignment, FullSubscription, TopicPartitions, decode_consumer, encode_consumer};
use paceline_wire::*;

use super::client::{Client, Protocol};
use super::{Answer, Env, GROUP, Partition, Partitions, REBALANCE_MS, Request, SESSION_MS};

const VERSION: i16 = 3;

#[derive(Debug)]
pub enum Phase {
    Joining,
    /// Each of these has the topics that it joined under, or None if it must join again anyway.
    Joined(Option<Version>),
    Syncing(Option<Version>, Vec<SyncGroupRequestAssignment>),
    Stable(Option<Version>),
}

fn named<'a>(env: &Env, partitions: impl IntoIterator<Item = &'a Partition>) -> Vec<TopicPartitions> {
    let name = |(id, index): &Partition| {
        Some(TopicPartitions { topic: (*env.metadata.topic(*id)?.name).into(), partitions: vec![*index] })
    };
    partitions.into_iter().filter_map(name).collect()
}

fn identified(env: &Env, topics: &[TopicPartitions]) -> Partitions {
    let known = topics.iter().filter_map(|named| Some((env.metadata.topic_named(&named.topic)?, &named.partitions)));
    known
        .flat_map(|(topic, indexes)| {
            indexes.iter().filter(|&&it| topic.partition(it).is_some()).map(|index| (topic.id, *index))
        })
        .collect()
}

/// Deals out each topic's partitions in turn. One that another member still owns goes to nobody until that has given it up.
fn assign(env: &Env, members: &[JoinGroupResponseMember]) -> Vec<SyncGroupRequestAssignment> {
    let subscriptions =
        Vec::from_iter(members.iter().filter_map(|member| decode_consumer::<FullSubscription>(&member.metadata)));
    // Of two claims, the later generation's holds.
    let mut claims = Vec::from_iter(subscriptions.iter().enumerate());
    claims.sort_by_key(|(_, subscription)| subscription.generation_id);
    let owners = claims.iter().flat_map(|(member, it)| {
        identified(env, &it.owned_partitions).into_iter().map(|partition| (partition, *member))
    });
    let owners = BTreeMap::from_iter(owners);
    let mut shares = vec![Partitions::new(); members.len()];
    for topic in env.metadata.topics() {
        let subscribers = Vec::from_iter(
            (0..members.len()).filter(|&member| subscriptions[member].topics.iter().any(|name| *name == *topic.name)),
        );
        for partition in env.partitions_of(&topic.name) {
            let due = subscribers.get(partition.1 as usize % subscribers.len().max(1));
            if let Some(&member) = due.filter(|due| owners.get(&partition).is_none_or(|owner| owner == *due)) {
                shares[member].insert(partition);
            }
        }
    }
    let assignments = members.iter().zip(shares).map(|(member, share)| SyncGroupRequestAssignment {
        member_id: member.member_id.clone(),
        assignment: encode_consumer(
            &FullAssignment { version: VERSION, topics: named(env, &share), user_data: None },
            VERSION,
        ),
    });
    assignments.collect()
}

impl Client {
    /// Its subscription has changed.
    pub fn note_change(&mut self) {
        if let Phase::Joined(version) | Phase::Syncing(version, _) | Phase::Stable(version) = &mut self.phase {
            *version = None;
        }
    }

    pub fn classic_request(&mut self, env: &Env, is_leaving: bool) -> Request {
        let (group_id, member_id, group_instance_id) = (GROUP.into(), self.member_id.clone(), self.instance_id.clone());
        let generation_id = self.epoch;
        let is_current = matches!(self.phase, Phase::Stable(version) if version == Some(env.metadata.version));
        if is_leaving || is_current || self.revocation.is_some() {
            let request = HeartbeatRequest { group_id, generation_id, member_id, group_instance_id };
            return if is_leaving { Request::Leave(request) } else { Request::Heartbeat(request) };
        }
        if let Phase::Syncing(_, assignments) = &self.phase {
            let assignments = assignments.clone();
            return Request::Sync(SyncGroupRequest {
                group_id,
                generation_id,
                member_id,
                group_instance_id,
                assignments,
                ..Default::default()
            });
        }
        if self.protocol == Protocol::Eager {
            self.owned.clear();
        }
        self.phase = Phase::Joined(Some(env.metadata.version));
        let subscription = FullSubscription {
            version: VERSION,
            topics: self.topics().map(Str::from).collect(),
            owned_partitions: named(env, &self.owned),
            generation_id,
            ..Default::default()
        };
        Request::Join(JoinGroupRequest {
            group_id,
            session_timeout_ms: SESSION_MS as i32,
            rebalance_timeout_ms: REBALANCE_MS as i32,
            member_id,
            group_instance_id,
            protocol_type: "consumer".into(),
            protocols: vec![JoinGroupRequestProtocol {
                name: "sticky".into(),
                metadata: encode_consumer(&subscription, VERSION),
            }],
            reason: None,
        })
    }

    pub fn handle_classic(&mut self, env: &mut Env, answer: Answer, session_end: Moment) {
        let error = match (answer, std::mem::replace(&mut self.phase, Phase::Joining)) {
            (Answer::Join(response), _) if response.error_code == ErrorCode::MEMBER_ID_REQUIRED => {
                return self.member_id = response.member_id;
            }
            (Answer::Join(response), Phase::Joined(version)) if response.error_code.is_ok() => {
                (self.member_id, self.epoch, self.next_call) = (response.member_id, response.generation_id, env.now);
                return self.phase = Phase::Syncing(version, assign(env, &response.members));
            }
            (Answer::Sync(response), Phase::Syncing(version, _)) if response.error_code.is_ok() => {
                let topics = decode_consumer::<FullAssignment>(&response.assignment).unwrap_or_default().topics;
                self.take(env, identified(env, &topics));
                self.session_end = session_end;
                return self.phase = Phase::Stable(version.filter(|_| self.revocation.is_none()));
            }
            (Answer::Heartbeat(Ok(())), phase) => return (self.phase, self.session_end) = (phase, session_end),
            (Answer::None, phase @ Phase::Stable(_)) => return self.phase = phase,
            (
                Answer::Join(JoinGroupResponse { error_code, .. })
                | Answer::Sync(SyncGroupResponse { error_code, .. })
                | Answer::Heartbeat(Err(error_code)),
                _,
            ) => error_code,
            _ => return,
        };
        if error != ErrorCode::REBALANCE_IN_PROGRESS {
            self.lose_all(env, error);
            self.member_id = Str::default();
        }
    }
}
