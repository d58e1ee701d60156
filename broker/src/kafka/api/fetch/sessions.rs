//! Fetch sessions: the broker remembers what a consumer reads, so both sides name only the partitions that change.

use std::collections::HashMap;
use std::time::Duration;

use paceline_protocol::{Moment, Offset, topic_name};
use paceline_wire::{ErrorCode, FetchPartition, FetchPartitionData, FetchRequest, Str};
use parking_lot::Mutex;

use crate::platform::clock;

const NEW_SESSION: i32 = 0;
const NO_SESSION: i32 = -1;

/// Over all sessions. Beyond it, consumers go without.
const MAX_CACHED_PARTITIONS: usize = 250_000;
const EVICTABLE_AFTER: Duration = Duration::from_secs(120);

/// A topic as a request names it: one of the two is empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TopicKey {
    pub id: u128,
    pub name: Str,
}

/// One partition that a consumer reads.
pub struct Wanted {
    pub topic: TopicKey,
    pub index: i32,
    pub offset: Offset,
    pub leader_epoch: i32,
    pub max_bytes: usize,
    /// The high watermark, last stable offset and log start that the consumer was last told.
    told: Option<[i64; 3]>,
    got_records: bool,
}

pub struct Session {
    /// Zero if it lasts for one request only.
    pub id: i32,
    pub by_id: bool,
    /// The response may leave out what has not changed.
    pub incremental: bool,
    pub wanted: Vec<Wanted>,
    next_epoch: i32,
    used_at: Moment,
}

/// The sessions that are between requests. One whose request is abandoned is gone, and its consumer starts another.
#[derive(Default)]
pub struct Sessions(Mutex<Cache>);

#[derive(Default)]
struct Cache {
    sessions: HashMap<i32, Session>,
    partitions: usize,
}

impl Wanted {
    fn new(topic: TopicKey, asked: &FetchPartition) -> Self {
        Wanted {
            topic,
            index: asked.partition,
            offset: Offset(asked.fetch_offset),
            leader_epoch: asked.current_leader_epoch,
            max_bytes: usize::try_from(asked.partition_max_bytes).unwrap_or(0),
            told: None,
            got_records: false,
        }
    }

    /// Returns whether it is news to the consumer.
    pub fn note_answer(&mut self, data: &FetchPartitionData) -> bool {
        let offsets =
            data.error_code.is_ok().then_some([data.high_watermark, data.last_stable_offset, data.log_start_offset]);
        self.got_records = !data.records.is_empty();
        let changed = std::mem::replace(&mut self.told, offsets) != offsets;
        changed || offsets.is_none() || self.got_records || data.preferred_read_replica >= 0
    }
}

impl Cache {
    fn remove(&mut self, id: i32) -> Option<Session> {
        self.sessions.remove(&id).inspect(|session| self.partitions -= session.wanted.len())
    }

    /// An unused ID, if there is room for another session.
    fn admit(&mut self, slots: usize, partitions: usize, random: u128) -> Option<i32> {
        let is_full =
            |cache: &Cache| cache.sessions.len() >= slots || cache.partitions + partitions > MAX_CACHED_PARTITIONS;
        if is_full(self) {
            let now = clock::now();
            self.sessions.retain(|_, session| now.since(session.used_at) < EVICTABLE_AFTER);
            self.partitions = self.sessions.values().map(|session| session.wanted.len()).sum();
        }
        Some((random % i32::MAX as u128) as i32 + 1).filter(|id| !is_full(self) && !self.sessions.contains_key(id))
    }
}

impl Sessions {
    /// Takes the request's partitions into its session, or into a new one.
    pub fn open(
        &self,
        request: &mut FetchRequest,
        by_id: bool,
        slots: usize,
        random: impl FnOnce() -> u128,
    ) -> Result<Session, ErrorCode> {
        let mut asked = Vec::new();
        for topic in std::mem::take(&mut request.topics) {
            let key = TopicKey { id: topic.topic_id, name: Str::from(&*topic.topic) };
            asked.extend(topic.partitions.iter().map(|partition| Wanted::new(key.clone(), partition)));
        }
        let known = if request.session_id == 0 { None } else { self.0.lock().remove(request.session_id) };
        if matches!(request.session_epoch, NEW_SESSION | NO_SESSION) {
            let id = (request.session_epoch == NEW_SESSION).then(|| self.0.lock().admit(slots, asked.len(), random()));
            let (id, used_at) = (id.flatten().unwrap_or(0), clock::now());
            return Ok(Session { id, by_id, incremental: false, wanted: asked, next_epoch: 1, used_at });
        }
        let mut session = known.ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
        if session.next_epoch != request.session_epoch {
            return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
        }
        if session.by_id != by_id {
            return Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
        }
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        session.incremental = true;
        session.update(asked, request);
        Ok(session)
    }

    pub fn keep(&self, mut session: Session) {
        let is_oversized = |wanted: &Wanted| wanted.topic.name.len() > topic_name::MAX_BYTES;
        if session.id == 0 || session.wanted.is_empty() || session.wanted.iter().any(is_oversized) {
            return;
        }
        // Those that had their turn go last, so that a full response starves none.
        session.wanted.sort_by_key(|wanted| wanted.got_records);
        session.used_at = clock::now();
        let mut cache = self.0.lock();
        cache.remove(session.id);
        if cache.partitions + session.wanted.len() <= MAX_CACHED_PARTITIONS {
            cache.partitions += session.wanted.len();
            cache.sessions.insert(session.id, session);
        }
    }
}

impl Session {
    fn update(&mut self, asked: Vec<Wanted>, request: &FetchRequest) {
        let mut changes: HashMap<(i32, TopicKey), Option<Wanted>> =
            asked.into_iter().map(|wanted| ((wanted.index, wanted.topic.clone()), Some(wanted))).collect();
        for topic in &request.forgotten_topics_data {
            let key = TopicKey { id: topic.topic_id, name: topic.topic.clone() };
            changes.extend(topic.partitions.iter().map(|index| ((*index, key.clone()), None)));
        }
        self.wanted.retain_mut(|wanted| {
            let change = if changes.is_empty() { None } else { changes.remove(&(wanted.index, wanted.topic.clone())) };
            change.is_none_or(|change| change.map(|new| *wanted = Wanted { told: wanted.told, ..new }).is_some())
        });
        let first_added = self.wanted.len();
        self.wanted.extend(changes.into_values().flatten());
        self.wanted[first_added..]
            .sort_by(|one, other| (one.topic.id, &one.topic.name).cmp(&(other.topic.id, &other.topic.name)));
    }
}
