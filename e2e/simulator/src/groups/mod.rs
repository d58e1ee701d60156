//! One group on the production coordinator, with members of both protocols that come, go and change over.
//!
//! The log is a model of what replication promises. A failover keeps any number of its uncommitted records, and
//! compaction removes any that are superseded. Requests and answers are lost, and commits of offsets come late.

mod checkers;
mod classic;
mod client;
mod coordinator;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use fastrand::Rng;
use paceline_coordinator::Now;
use paceline_protocol::delta::Change;
use paceline_protocol::metadata::{self, CLUSTER_FORMAT, Metadata, Topic};
use paceline_protocol::{Moment, TopicId};
use paceline_wire::*;

use self::checkers::Violation;
use self::client::{Client, Protocol};
use self::coordinator::Coordinator;
use crate::{Failure, Tally};

const GROUP: &str = "readers";
const TOPICS: [&str; 4] = ["a-1", "a-2", "b-1", "b-2"];
const STEP_MS: u64 = 10;
const SESSION_MS: u64 = 1500;
const REBALANCE_MS: u64 = 4 * SESSION_MS;
const FAULTS_UNTIL_MS: u64 = 20_000;
const END_MS: u64 = FAULTS_UNTIL_MS + 2 * REBALANCE_MS;

type Partition = (TopicId, i32);
type Partitions = BTreeSet<Partition>;

#[derive(Clone, Debug)]
enum Request {
    Consumer(ConsumerGroupHeartbeatRequest),
    Join(JoinGroupRequest),
    Sync(SyncGroupRequest),
    Heartbeat(HeartbeatRequest),
    Leave(HeartbeatRequest),
}

#[derive(Clone, Debug)]
enum Answer {
    Consumer(Result<ConsumerGroupHeartbeatResponse, ErrorCode>),
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
    Heartbeat(Result<(), ErrorCode>),
    /// The connection has broken.
    None,
}

/// A client, and the number of one of its requests.
type Call = (usize, u64);

#[derive(Clone, Debug)]
enum Message {
    Request(Call, Request),
    Answer(Call, Answer),
    Commit { client: usize, member_id: Str, epoch: i32, partition: Partition },
}

/// The clock, the network, the topics and chance.
struct Env {
    rng: Rng,
    now: Moment,
    metadata: Arc<Metadata>,
    /// The protocols that a client may start with now.
    protocols: &'static [Protocol],
    in_flight: BTreeMap<(Moment, u64), Message>,
    serial: u64,
    tally: Tally,
    trace: bool,
}

impl Env {
    fn now(&self) -> Now {
        Now { moment: self.now, unix_ms: self.now.0 as i64 }
    }

    fn is_faulty(&self) -> bool {
        self.now.0 < FAULTS_UNTIL_MS
    }

    fn fault(&mut self, odds: u32) -> bool {
        self.is_faulty() && self.rng.u32(..odds) == 0
    }

    fn unique(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn send_within(&mut self, longest_ms: u64, message: Message) {
        let key = (Moment(self.now.0 + self.rng.u64(1..=longest_ms)), self.unique());
        self.in_flight.insert(key, message);
    }

    /// A client has one request under way, and sends the next only after an answer or a broken connection.
    fn send(&mut self, message: Message) {
        match message {
            Message::Request(call, _) | Message::Answer(call, _) if self.fault(12) => {
                self.send_within(100, Message::Answer(call, Answer::None));
            }
            _ => self.send_within(30, message),
        }
    }

    fn note(&mut self, name: &'static str, detail: impl std::fmt::Debug) {
        self.tally.add(name, 1);
        if self.trace {
            println!("{:>6} {name}: {detail:?}", self.now.0);
        }
    }

    /// Creates, grows or deletes a topic.
    fn change_topic(&mut self, name: &str) {
        let (id, more) = (TopicId(self.unique().into()), self.rng.usize(1..6));
        let mut topic = self
            .metadata
            .topic_named(name)
            .map_or(Topic { id, name: name.into(), ..Topic::default() }, |it| (**it).clone());
        topic.partitions.extend(vec![metadata::Partition::default(); more]);
        // The classic protocol names topics, so its members cannot tell one from a later one of the same name.
        let is_deleted = topic.id != id && name == TOPICS[0] && self.rng.bool();
        if topic.id == id && self.metadata.has_deleted(name) {
            return;
        }
        self.note("topics changed", (name, topic.id, topic.partitions.len(), is_deleted));
        let metadata = Arc::make_mut(&mut self.metadata);
        metadata.change(&if is_deleted { Change::DeleteTopic(topic.id) } else { Change::CreateTopic(Arc::new(topic)) });
        metadata.version.sequence += 1;
    }

    fn partitions_of(&self, name: &str) -> Vec<Partition> {
        let partitions = self.metadata.topic_named(name).into_iter().flat_map(|topic| topic.indexed());
        partitions.map(|(id, _)| (id.topic, id.index)).collect()
    }
}

struct World {
    env: Env,
    coordinator: Coordinator,
    clients: Vec<Client>,
}

impl World {
    fn new(seed: u64, trace: bool) -> Self {
        let mut metadata = Metadata::default();
        metadata.cluster.format = CLUSTER_FORMAT;
        let mut env = Env {
            rng: Rng::with_seed(seed),
            now: Moment(0),
            metadata: Arc::new(metadata),
            protocols: &[],
            in_flight: BTreeMap::new(),
            serial: 0,
            tally: Tally::default(),
            trace,
        };
        TOPICS[..3].iter().for_each(|name| env.change_topic(name));
        Self::change_protocols(&mut env);
        let clients = (0..env.rng.usize(2..7)).map(|index| Client::new(index, &mut env)).collect();
        Self { coordinator: Coordinator::new(&mut env), env, clients }
    }

    fn change_protocols(env: &mut Env) {
        use Protocol::*;
        let choices: [&[Protocol]; 4] =
            [&[Consumer], &[Cooperative], &[Eager, Cooperative], &[Consumer, Cooperative, Eager]];
        env.protocols = choices[env.rng.usize(..choices.len())];
    }

    fn run(&mut self) -> Result<(), Violation> {
        let Self { env, coordinator, clients } = self;
        while env.now.0 < END_MS {
            env.now.0 += STEP_MS;
            if env.fault(400) {
                Self::change_protocols(env);
            }
            if env.fault(400) {
                let name = TOPICS[env.rng.usize(..TOPICS.len())];
                env.change_topic(name);
            }
            coordinator.step(env);
            while let Some(due) = env.in_flight.first_entry().filter(|first| first.key().0 <= env.now) {
                let message = due.remove();
                env.note("messages", &message);
                match message {
                    Message::Request(call, request) => coordinator.handle(env, call, &request),
                    Message::Answer((client, number), answer) => clients[client].handle(env, number, answer)?,
                    Message::Commit { client, member_id, epoch, partition } => {
                        let is_accepted = coordinator.commit(env, &member_id, epoch, partition);
                        checkers::commits(env, clients, (client, partition), is_accepted)?;
                    }
                }
            }
            clients.iter_mut().for_each(|client| client.step(env));
            checkers::owners(env, clients)?;
        }
        checkers::progress(env, clients)
    }
}

/// Runs one seed. With `trace`, it prints each message and fault.
pub fn run(seed: u64, trace: bool) -> Result<Tally, Failure> {
    let mut world = World::new(seed, trace);
    let panicked = |_| Err(("panic", "see the message above".into()));
    match catch_unwind(AssertUnwindSafe(|| world.run())).unwrap_or_else(panicked) {
        Ok(()) => Ok(world.env.tally),
        Err((checker, message)) => Err(Failure { simulation: "groups", seed, at: world.env.now, checker, message }),
    }
}
