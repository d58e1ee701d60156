//! A consumer process that restarts now and then, and its side of the consumer protocol.

use paceline_protocol::{Moment, TopicId};
use paceline_wire::*;

use super::checkers::{self, Violation};
use super::classic::Phase;
use super::{Answer, Env, GROUP, Message, Partition, Partitions, REBALANCE_MS, Request, SESSION_MS, TOPICS};

const HEARTBEAT_MS: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Consumer,
    Cooperative,
    Eager,
}

#[derive(Debug)]
pub struct Client {
    pub index: usize,
    pub protocol: Protocol,
    pub instance_id: Option<Str>,
    pub member_id: Str,
    pub epoch: i32,
    /// It subscribes to the topics that begin so.
    prefix: &'static str,
    by_expression: bool,
    assignor: Option<Str>,
    pub owned: Partitions,
    /// What it is to own once it has given up the rest, and when that will be.
    pub revocation: Option<(Moment, Partitions)>,
    /// It takes so long to give up partitions that it may be removed, and reads nothing meanwhile.
    is_stuck: bool,
    /// A session from when it sent the last request that the coordinator accepted. It reads only until then.
    pub session_end: Moment,
    /// The number of the request that is under way, and when it was sent.
    call: Option<(u64, Moment)>,
    pub next_call: Moment,
    /// Its next heartbeat has every field.
    sends_all: bool,
    reported: Partitions,
    is_leaving: bool,
    pub phase: Phase,
}

impl Client {
    pub fn new(index: usize, env: &mut Env) -> Self {
        let protocol = env.protocols[env.rng.usize(..env.protocols.len())];
        let client = Self {
            index,
            protocol,
            instance_id: index.is_multiple_of(3).then(|| format!("instance-{index}").into()),
            member_id: if protocol == Protocol::Consumer {
                format!("member-{}", env.unique()).into()
            } else {
                Str::default()
            },
            epoch: 0,
            prefix: ["", "", "a", "b"][env.rng.usize(..4)],
            by_expression: env.rng.bool(),
            assignor: (env.rng.u8(..4) == 0).then(|| "range".into()),
            owned: Partitions::new(),
            revocation: None,
            is_stuck: false,
            session_end: Moment(0),
            call: None,
            // Whatever its predecessor sent has arrived by then.
            next_call: Moment(env.now.0 + env.rng.u64(100..2 * SESSION_MS)),
            sends_all: true,
            reported: Partitions::new(),
            is_leaving: false,
            phase: Phase::Joining,
        };
        env.note("starts", &client);
        client
    }

    pub fn topics(&self) -> impl Iterator<Item = &'static str> {
        TOPICS.into_iter().filter(|name| name.starts_with(self.prefix))
    }

    pub fn has_session(&self, env: &Env) -> bool {
        env.now < self.session_end && !self.is_stuck && !self.is_leaving
    }

    pub fn reading(&self, env: &Env) -> impl Iterator<Item = &Partition> {
        let has_session = self.has_session(env);
        self.owned.iter().filter(move |(topic, _)| has_session && env.metadata.topic(*topic).is_some())
    }

    pub fn step(&mut self, env: &mut Env) {
        if env.fault(1500) {
            return *self = Self::new(self.index, env);
        }
        self.is_leaving |= env.fault(700) && self.call.is_none();
        if env.fault(1000) {
            self.prefix = ["", "a", "b"][env.rng.usize(..3)];
            self.sends_all = true;
            self.note_change();
        }
        if let Some((_, next)) = self.revocation.take_if(|(at, _)| *at <= env.now) {
            self.owned = next;
            if std::mem::take(&mut self.is_stuck) {
                // It may have been removed, so it reads again only after an answer to a request that it sends from now.
                self.session_end = Moment(0);
                self.call.iter_mut().for_each(|(_, sent_at)| *sent_at = Moment(0));
            }
        }
        // A classic generation is not stored before its SyncGroup, so its number may come again.
        let has_generation = self.protocol == Protocol::Consumer || matches!(self.phase, Phase::Stable(_));
        if env.fault(20) && has_generation {
            let read = Vec::from_iter(self.reading(env).copied());
            if let Some(partition) = env.rng.choice(read) {
                let commit = Message::Commit {
                    client: self.index,
                    member_id: self.member_id.clone(),
                    epoch: self.epoch,
                    partition,
                };
                env.send_within(SESSION_MS, commit);
            }
        }
        if self.call.is_none() && (self.is_leaving || self.next_call <= env.now) {
            let request = match self.protocol {
                Protocol::Consumer => Request::Consumer(self.heartbeat()),
                _ => self.classic_request(env, self.is_leaving),
            };
            let number = env.unique();
            self.call = Some((number, env.now));
            env.send(Message::Request((self.index, number), request));
        }
    }

    fn heartbeat(&mut self) -> ConsumerGroupHeartbeatRequest {
        let all = std::mem::take(&mut self.sends_all);
        let has_other_partitions = std::mem::replace(&mut self.reported, self.owned.clone()) != self.owned;
        let owned = self
            .owned
            .iter()
            .map(|(topic, index)| MemberTopicPartitions { topic_id: topic.0, partitions: vec![*index] });
        ConsumerGroupHeartbeatRequest {
            group_id: GROUP.into(),
            member_id: self.member_id.clone(),
            member_epoch: if self.is_leaving { -1 - i32::from(self.instance_id.is_some()) } else { self.epoch },
            instance_id: self.instance_id.clone(),
            rack_id: None,
            rebalance_timeout_ms: if all { REBALANCE_MS as i32 } else { -1 },
            subscribed_topic_names: all.then(|| self.topics().filter(|_| !self.by_expression).map(Str::from).collect()),
            subscribed_topic_regex: all
                .then(|| if self.by_expression { format!("{}.*", self.prefix).into() } else { Str::default() }),
            server_assignor: self.assignor.clone().filter(|_| all),
            topic_partitions: (all || has_other_partitions).then(|| owned.collect()),
        }
    }

    pub fn handle(&mut self, env: &mut Env, number: u64, answer: Answer) -> Result<(), Violation> {
        let Some((_, sent_at)) = self.call.take_if(|(awaited, _)| *awaited == number) else { return Ok(()) };
        if self.is_leaving {
            *self = Self::new(self.index, env);
            return Ok(());
        }
        self.next_call = Moment(env.now.0 + HEARTBEAT_MS);
        let session_end = Moment(sent_at.0 + SESSION_MS);
        match answer {
            Answer::Consumer(Ok(response)) => {
                (self.epoch, self.session_end) = (response.member_epoch, session_end);
                if let Some(MemberAssignment { topic_partitions }) = response.assignment {
                    let partitions = topic_partitions
                        .iter()
                        .flat_map(|it| it.partitions.iter().map(|index| (TopicId(it.topic_id), *index)));
                    self.take(env, partitions.collect());
                }
            }
            Answer::Consumer(Err(error)) => {
                checkers::membership(env, self, error)?;
                self.lose_all(env, error);
            }
            Answer::None if self.protocol == Protocol::Consumer => self.sends_all = true,
            classic => self.handle_classic(env, classic, session_end),
        }
        Ok(())
    }

    /// It reads what is new at once, and goes on reading what it must give up for a while.
    pub fn take(&mut self, env: &mut Env, assigned: Partitions) {
        self.owned.extend(&assigned);
        let at = self.revocation.take().map(|(at, _)| at);
        if at.is_some() || self.owned != assigned {
            self.is_stuck |= at.is_none() && env.fault(25) && env.now.0 < super::FAULTS_UNTIL_MS - 2 * REBALANCE_MS;
            let takes_ms = if self.is_stuck { 3 * REBALANCE_MS } else { env.rng.u64(..400) };
            env.note(if self.is_stuck { "members stuck" } else { "revocations" }, self.index);
            self.revocation = Some((at.unwrap_or(Moment(env.now.0 + takes_ms)), assigned));
        }
    }

    pub fn lose_all(&mut self, env: &mut Env, error: ErrorCode) {
        env.note("members refused", (self.index, error));
        (self.epoch, self.revocation, self.is_stuck, self.sends_all) = (0, None, false, true);
        (self.owned, self.session_end) = Default::default();
    }
}
