//! The cluster that a mirror copies from. It is a model of Kafka, and keeps every history that its logs have had.

mod log;
mod server;

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use paceline_protocol::{Moment, TopicId};
use parking_lot::Mutex;

pub use self::log::{SourceLog, visibility};
pub use self::server::serve;
use super::env::Env;

/// The names of its topics begin with this.
pub const PREFIX: &str = "copy";
pub const KEYED: &str = "copy-keyed";
pub const TOPICS: [&str; 2] = [KEYED, "copy-plain"];
pub const GROUP: &str = "readers";

pub type SharedSource = Arc<Mutex<Source>>;

pub struct Source {
    pub topics: BTreeMap<&'static str, SourceTopic>,
    /// Those that were deleted and created again.
    pub former: Vec<SourceTopic>,
    pub down_until: Moment,
    pub is_down: bool,
    pub is_gone: bool,
    pub is_writing: bool,
    loses_records: bool,
    grants_sessions: bool,
    written_at: Moment,
    rng: Rng,
}

pub struct SourceTopic {
    pub id: TopicId,
    pub partitions: Vec<SourceLog>,
}

impl SourceTopic {
    fn new(rng: &mut Rng) -> Self {
        SourceTopic { id: TopicId(rng.u128(1..)), partitions: vec![SourceLog::new(rng.i32(0..20))] }
    }
}

impl Source {
    pub fn new(mut rng: Rng) -> Self {
        let mut source = Source {
            topics: TOPICS.map(|name| (name, SourceTopic::new(&mut rng))).into(),
            former: Vec::new(),
            down_until: Moment(0),
            is_down: false,
            is_gone: false,
            is_writing: true,
            loses_records: rng.u32(..3) == 0,
            grants_sessions: rng.u32(..4) > 0,
            written_at: Moment(0),
            rng,
        };
        for _ in 0..source.rng.u32(..150) {
            source.change_a_log(false);
        }
        source
    }

    /// Its writers never pause for long, until they stop for good.
    pub fn tick(&mut self, env: &mut Env) {
        self.is_down = self.is_gone || (env.has_faults && env.now < self.down_until);
        if !self.is_writing {
            return;
        }
        if env.now.0 >= self.written_at.0 + 1000 {
            self.written_at = env.now;
            self.topics.values_mut().for_each(|topic| topic.partitions[0].write(&mut self.rng, None));
        }
        let name = TOPICS[self.rng.usize(..TOPICS.len())];
        match (self.rng.u32(..400), self.topics.get_mut(name)) {
            (0..4, _) => self.down_until = Moment(env.now.0 + self.rng.u64(..4000)),
            (4..6, Some(topic)) if topic.partitions.len() < 3 => topic.partitions.push(SourceLog::new(0)),
            (6, Some(topic)) if self.loses_records => {
                env.count("topics created again at the source");
                self.former.push(std::mem::replace(topic, SourceTopic::new(&mut self.rng)));
            }
            _ => (0..self.rng.u32(1..4))
                .filter_map(|_| self.change_a_log(self.loses_records))
                .for_each(|it| env.count(it)),
        }
    }

    fn change_a_log(&mut self, may_lose: bool) -> Option<&'static str> {
        let (rng, name) = (&mut self.rng.fork(), TOPICS[self.rng.usize(..TOPICS.len())]);
        let partitions = &mut self.topics.get_mut(name)?.partitions;
        let index = rng.usize(..partitions.len());
        let (log, producer) = (&mut partitions[index], rng.i64(0..3));
        match rng.u32(..100) {
            0..25 => log.write(rng, None),
            25..55 => log.write(rng, Some(producer)),
            55..75 => log.end_transaction(producer, rng.u32(..3) > 0),
            75..84 => log.commit_offset(rng),
            84..89 => {
                log.fail_over(rng);
                return Some("failovers at the source");
            }
            89..92 if may_lose => {
                log.lose_tail(rng);
                return Some("tails lost at the source");
            }
            _ if name == KEYED => log.compact(rng),
            92..96 => log.raise_start(rng),
            _ => {}
        }
        None
    }
}
