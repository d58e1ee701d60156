//! One of the two brokers, and what it has answered in the current sequence.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use fastrand::Rng;
use paceline_e2e::{Connection, wait_for, wait_until};
use paceline_wire::*;

use super::compare::Tree;

const BARRIER: &str = "barrier";
/// A client sends its request again after these.
const RETRIABLE: [&str; 4] =
    ["LOAD_IN_PROGRESS", "NOT_COORDINATOR", "COORDINATOR_NOT_AVAILABLE", "CONCURRENT_TRANSACTIONS"];
const RETRY_FOR: Duration = Duration::from_secs(2);

pub struct Step {
    pub api: ApiKey,
    /// What is special about the request, in the words of the manual.
    pub case: &'static str,
    pub request: String,
    pub answer: Tree,
}

pub struct Side {
    pub address: String,
    pub connection: Connection,
    /// What is drawn from it must not depend on an answer's IDs or order.
    pub rng: Rng,
    /// Every name in this sequence begins with it.
    prefix: String,
    /// The same on both sides.
    pub now_ms: i64,
    /// That of the next step.
    pub case: &'static str,
    steps: Vec<Step>,
    ids: BTreeMap<String, usize>,
    barriers: i64,
}

impl Side {
    pub fn connect(address: String, now_ms: i64) -> Self {
        let connection = Connection::open(&address).unwrap();
        let (prefix, steps, ids) = Default::default();
        let mut side = Side { address, connection, rng: Rng::new(), prefix, now_ms, case: "", steps, ids, barriers: 0 };
        let topic = with!(CreatableTopic { name: BARRIER, num_partitions: 1, replication_factor: 1_i16 });
        side.connection.call(7, &with!(CreateTopicsRequest { topics: [topic] }));
        for key_type in [0_i8, 1] {
            let find = with!(FindCoordinatorRequest { key: "any", key_type: key_type });
            wait_until("a coordinator", || side.connection.call(3, &find).error_code.is_ok());
        }
        wait_until("producer IDs", || side.connection.call(4, &InitProducerIdRequest::default()).error_code.is_ok());
        side.barrier();
        side
    }

    pub fn run(&mut self, name: &str, seed: u64, scenario: fn(&mut Side)) -> Vec<Step> {
        (self.prefix, self.rng) = (format!("{name}{seed}-"), Rng::with_seed(seed));
        self.ids.clear();
        scenario(self);
        std::mem::take(&mut self.steps)
    }

    pub fn name(&self, suffix: &str) -> Str {
        format!("{}{suffix}", self.prefix).into()
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// Mostly `usual`.
    pub fn or_rarely<T: Clone>(&mut self, usual: T, others: &[T]) -> T {
        if self.rng.u8(..8) == 0 { self.pick(others) } else { usual }
    }

    /// The newest, or any from `first` on.
    pub fn version<R: Request>(&mut self, first: i16) -> i16 {
        let (first, last) = (first.max(*R::KEY.versions().start()), *R::KEY.versions().end());
        if self.rng.bool() { last } else { self.rng.i16(first..=last) }
    }

    /// Sends a request in any version, and notes the answer.
    pub fn ask<R: Request<Response: Debug + Default> + Debug>(&mut self, request: R) -> R::Response {
        let version = self.version::<R>(0);
        self.ask_in(version, request)
    }

    pub fn ask_in<R: Request<Response: Debug + Default> + Debug>(&mut self, version: i16, request: R) -> R::Response {
        self.ask_for_part(version, request, |_| {})
    }

    /// `trim` takes out of the answer what other sequences have left, or what is each broker's own choice.
    pub fn ask_for_part<R: Request<Response: Debug + Default> + Debug>(
        &mut self,
        version: i16,
        request: R,
        trim: impl FnOnce(&mut R::Response),
    ) -> R::Response {
        let began = Instant::now();
        let mut response = wait_for("a lasting answer", || match self.connection.try_call(version, &request) {
            Ok(response) if began.elapsed() < RETRY_FOR && is_retriable(&response) => Err(response),
            response => Ok(response.ok()),
        });
        response.as_mut().map(trim);
        if response.is_none() {
            self.connection = Connection::open(&self.address).unwrap();
        }
        self.note(R::KEY, format!("v{version} {request:?}"), response.as_ref());
        response.unwrap_or_default()
    }

    /// None if the broker has closed the connection.
    pub fn note(&mut self, api: ApiKey, request: String, response: Option<&impl Debug>) {
        let answer = response.map_or(Tree::Value("closed".into()), |response| Tree::of(response, &mut self.ids));
        self.steps.push(Step { api, case: std::mem::take(&mut self.case), request, answer });
    }

    /// Waits until the broker acts on every change that its controller has made. Kafka's shows a change in its configs
    /// before all its parts have seen it, but not before they have seen the change before.
    pub fn barrier(&mut self) {
        for _ in 0..2 {
            self.barriers += 1;
            let (key, value) = (Str::from("retention.bytes"), Some(Str::from(self.barriers.to_string())));
            let config = with!(AlterableConfig { name: key.clone(), value: value.clone() });
            let altered =
                with!(AlterConfigsResource { resource_type: 2_i8, resource_name: BARRIER, configs: [config] });
            self.connection.call(2, &with!(AlterConfigsRequest { resources: [altered] }));
            let read = with!(DescribeConfigsResource {
                resource_type: 2_i8,
                resource_name: BARRIER,
                configuration_keys: vec![key]
            });
            let read = with!(DescribeConfigsRequest { resources: [read] });
            wait_until("a change of config", || {
                self.connection.call(4, &read).results[0].configs.iter().any(|it| it.value == value)
            });
        }
    }

    /// Returns its name and its ID.
    pub fn create_topic(&mut self, suffix: &str, partitions: i32, configs: &[(&str, &str)]) -> (Str, u128) {
        let configs = Vec::from_iter(
            configs.iter().map(|&(name, value)| with!(CreatableTopicConfig { name: name, value: Str::from(value) })),
        );
        let name = self.name(suffix);
        let topic = with!(CreatableTopic {
            name: name.clone(),
            num_partitions: partitions,
            replication_factor: 1_i16,
            configs: configs
        });
        let request = with!(CreateTopicsRequest { topics: [topic] });
        let id = self.ask_for_part(7, request, |response| response.topics[0].configs = None).topics[0].topic_id;
        self.barrier();
        (name, id)
    }
}

fn is_retriable(response: &impl Debug) -> bool {
    let text = format!("{response:?}");
    RETRIABLE.iter().any(|error| text.contains(error))
}
