//! The production coordinator, on a model of its log.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use paceline_coordinator::Machine;
use paceline_coordinator::groups::{Client, Committed, Groups, Identity, Reply, Ticket};
use paceline_protocol::config::BrokerConfig;
use paceline_wire::{ErrorCode, HeartbeatRequest};

use super::{Answer, Call, Env, GROUP, Message, Partition, Request, SESSION_MS};

const CLIENT: Client<'_> = Client { id: "app", host: "/::1", version: 9 };

pub struct Coordinator {
    config: Arc<BrokerConfig>,
    groups: Groups,
    log: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    committed: usize,
    waiting: BTreeMap<Ticket, Call>,
    /// Each with the length that the committed log must reach first.
    held: VecDeque<(usize, Call, Answer)>,
    was_consumer_group: bool,
}

fn identity(request: &HeartbeatRequest) -> Identity<'_> {
    let instance_id = request.group_instance_id.as_deref();
    Identity { member_id: &request.member_id, instance_id, generation: request.generation_id }
}

impl Coordinator {
    pub fn new(env: &mut Env) -> Self {
        let config = Arc::new(BrokerConfig {
            consumer_session_timeout: Duration::from_millis(SESSION_MS),
            consumer_assignment_interval: Duration::from_millis(if env.rng.bool() { 0 } else { 300 }),
            group_min_session_timeout: Duration::ZERO,
            group_initial_rebalance_delay: Duration::from_millis(100),
            ..BrokerConfig::default()
        });
        let groups = Groups::new(config.clone(), env.rng.u128(..), env.now());
        let (waiting, held) = Default::default();
        Self { config, groups, log: Vec::new(), committed: 0, waiting, held, was_consumer_group: false }
    }

    pub fn step(&mut self, env: &mut Env) {
        if env.fault(if self.committed < self.log.len() { 30 } else { 300 }) {
            self.fail_over(env);
        }
        if !env.fault(2) {
            self.committed = self.log.len();
        }
        self.groups.set_metadata(env.metadata.clone());
        self.groups.handle_tick(env.now());
        self.collect(env);
    }

    fn fail_over(&mut self, env: &mut Env) {
        let kept = env.rng.usize(self.committed..=self.log.len());
        env.note(
            if (self.committed + 1..self.log.len()).contains(&kept) { "failovers within a step" } else { "failovers" },
            kept,
        );
        self.log.truncate(kept);
        let cleaned = env.rng.usize(..=self.committed);
        let mut seen = BTreeSet::new();
        let mut compacted = Vec::from_iter(self.log.drain(..cleaned).rev().filter(|(key, _)| seen.insert(key.clone())));
        compacted.retain(|(_, value)| value.is_some() || env.rng.bool());
        self.log.splice(..0, compacted.into_iter().rev());
        self.committed = self.log.len();

        let held = self.held.drain(..).map(|(_, call, _)| call);
        for call in held.chain(std::mem::take(&mut self.waiting).into_values()) {
            env.send(Message::Answer(call, Answer::None));
        }
        self.groups = Groups::new(self.config.clone(), env.rng.u128(..), env.now());
        self.groups.set_metadata(env.metadata.clone());
        for (key, value) in &self.log {
            let replayed = self.groups.replay(None, key, value.as_deref(), env.now());
            assert_eq!(replayed, Ok(()));
        }
        self.groups.handle_loaded(env.now());
    }

    pub fn handle(&mut self, env: &mut Env, call: Call, request: &Request) {
        let (groups, now, ticket) = (&mut self.groups, env.now(), env.unique());
        let mut answer = None;
        match request {
            Request::Consumer(request) => {
                let result = groups.handle_consumer_heartbeat(request, CLIENT, &|_| true, now);
                answer = Some(Answer::Consumer(result.map_err(|refusal| refusal.0)));
            }
            Request::Join(request) => groups.handle_join(ticket, request, CLIENT, now),
            Request::Sync(request) => groups.handle_sync(ticket, request, now),
            Request::Heartbeat(request) => {
                env.send(Message::Answer(
                    call,
                    Answer::Heartbeat(groups.handle_heartbeat(GROUP, identity(request), now)),
                ));
            }
            Request::Leave(request) => {
                groups.handle_leave(GROUP, &[identity(request)], now);
                answer = Some(Answer::None);
            }
        }
        if let Request::Join(_) | Request::Sync(_) = request {
            self.waiting.insert(ticket, call);
        }
        self.collect(env);
        self.held.extend(answer.map(|answer| (self.log.len(), call, answer)));
    }

    /// Whether it is accepted.
    pub fn commit(&mut self, env: &mut Env, member_id: &str, generation: i32, (topic_id, index): Partition) -> bool {
        let Some(topic) = env.metadata.topic(topic_id) else { return false };
        let offsets = [((topic.name.to_string(), index), Committed { topic_id, ..Committed::default() })].into();
        let identity = Identity { member_id, instance_id: None, generation };
        let result: Result<(), ErrorCode> = self.groups.handle_commit(GROUP, identity, None, offsets, env.now());
        self.collect(env);
        result.is_ok()
    }

    fn collect(&mut self, env: &mut Env) {
        self.log.extend(std::iter::from_fn(|| self.groups.poll_write()).flat_map(|write| write.records));
        while let Some((ticket, reply)) = self.groups.poll_reply() {
            let answer = match reply {
                Reply::Join(response) => Answer::Join(response),
                Reply::Sync(response) => Answer::Sync(response),
            };
            self.held.extend(self.waiting.remove(&ticket).map(|call| (self.log.len(), call, answer)));
        }
        while let Some((_, call, answer)) = self.held.pop_front_if(|(end, ..)| *end <= self.committed) {
            env.send(Message::Answer(call, answer));
        }
        let Some(status) = self.groups.list().next().filter(|status| status.group_state != "Empty") else { return };
        let is_consumer_group = status.group_type == "consumer";
        if std::mem::replace(&mut self.was_consumer_group, is_consumer_group) != is_consumer_group {
            env.note(
                if is_consumer_group { "changes to the consumer protocol" } else { "changes to the classic protocol" },
                (),
            );
        }
    }
}
