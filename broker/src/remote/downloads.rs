//! What has been downloaded, or is on its way. Downloads outlive the requests that start them, and readers share them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use paceline_protocol::{Moment, Offset, PartitionId};
use paceline_remote::ObjectId;
use paceline_remote::range::Index;
use parking_lot::Mutex;

use crate::platform::clock;

const MEMORY_BYTES: usize = 32 << 20;
/// The rest is kept for what a reader is waiting for.
const READ_AHEAD_BYTES: usize = 24 << 20;
/// Each part counts as at least this, which bounds the requests under way.
const LEAST_BYTES: usize = 256 << 10;
/// A part that its reader has not come for in this time may make way for any other.
const KEPT_FOR: Duration = Duration::from_secs(3);
/// With so many, none has room to read ahead.
const MOST_READERS: usize = READ_AHEAD_BYTES / LEAST_BYTES;
const READER_COUNTS_FOR: Duration = Duration::from_secs(1);
const FAILURE_KEPT_FOR: Duration = Duration::from_secs(1);

/// An object, and a position in it.
pub type Key = (ObjectId, u64);

#[derive(Clone)]
pub enum Content {
    /// With the batches of a range that has only one chunk.
    Index(Arc<Index>, Option<Bytes>),
    Chunk(Bytes),
}

/// Why a part is here, from the first to be dropped to the last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Passed,
    Reading,
    Ahead,
    Awaited,
}

struct Part {
    content: Option<Result<Content, String>>,
    bytes: usize,
    used: (Use, Moment),
}

#[derive(Default)]
pub struct Downloads(Mutex<Parts>);

#[derive(Default)]
struct Parts {
    parts: BTreeMap<Key, Part>,
    bytes: usize,
    /// Where each reader will go on, and when it last read.
    readers: BTreeMap<(PartitionId, Offset), Moment>,
    changes: u64,
    waiting: Vec<Waker>,
}

impl Parts {
    fn remove(&mut self, key: &Key) {
        self.bytes -= self.parts.remove(key).map_or(0, |part| part.bytes);
    }

    /// Adds a part that is to be downloaded, if others can make way for it.
    fn admit(&mut self, key: Key, bytes: usize, why: Use) -> bool {
        // A huge batch must leave room for its index.
        let (now, bytes) = (clock::now(), bytes.clamp(LEAST_BYTES, READ_AHEAD_BYTES));
        let (limit, dropped) =
            if why == Use::Ahead { (READ_AHEAD_BYTES, Use::Passed) } else { (MEMORY_BYTES, Use::Ahead) };
        while self.bytes + bytes > limit && !self.parts.is_empty() {
            let rank = |(why, at): (Use, Moment)| (if now.since(at) > KEPT_FOR { Use::Passed } else { why }, at);
            let arrived = self.parts.iter().filter(|(_, part)| part.content.is_some());
            match arrived.map(|(key, part)| (rank(part.used), *key)).min() {
                Some(((why, _), key)) if why <= dropped => self.remove(&key),
                _ => return false,
            }
        }
        self.bytes += bytes;
        self.parts.insert(key, Part { content: None, bytes, used: (why, now) });
        true
    }
}

impl Downloads {
    /// Calls `start` if the caller is to download it, and then to call [`Downloads::finish`].
    pub fn get(&self, key: Key, bytes: usize, start: impl FnOnce()) -> Poll<Result<Content, String>> {
        let (mut all, now) = (self.0.lock(), clock::now());
        match all.parts.get_mut(&key) {
            Some(Part { content: Some(Err(_)), used, .. }) if now.since(used.1) > FAILURE_KEPT_FOR => all.remove(&key),
            Some(Part { content: Some(content), used, .. }) => {
                *used = (Use::Reading, if content.is_ok() { now } else { used.1 });
                return Poll::Ready(content.clone());
            }
            Some(part) => {
                part.used.0 = Use::Awaited;
                return Poll::Pending;
            }
            None => {}
        }
        if all.admit(key, bytes, Use::Awaited) {
            start();
        }
        Poll::Pending
    }

    /// As [`Downloads::get`], for a part that will be wanted soon. None if there is no room for it.
    pub fn read_ahead(&self, key: Key, bytes: usize, start: impl FnOnce()) -> Option<Option<Content>> {
        let mut all = self.0.lock();
        if let Some(part) = all.parts.get_mut(&key) {
            let content = part.content.clone().and_then(Result::ok);
            if content.is_some() {
                part.used = (if part.used.0 == Use::Passed { Use::Ahead } else { part.used.0 }, clock::now());
            }
            return Some(content);
        }
        all.admit(key, bytes, Use::Ahead).then(start).map(|()| None)
    }

    /// Notes a reader's step, and returns how far it may read ahead. All readers get the same share.
    pub fn window(&self, partition: PartitionId, from: Offset, next: Offset) -> usize {
        let (readers, now) = (&mut self.0.lock().readers, clock::now());
        readers.retain(|reader, at| *reader != (partition, from) && now.since(*at) < READER_COUNTS_FOR);
        if readers.len() < MOST_READERS {
            readers.insert((partition, next), now);
        }
        READ_AHEAD_BYTES * 7 / 8 / readers.len()
    }

    /// Its reader has gone on to the next.
    pub fn pass(&self, key: Key) {
        self.0.lock().parts.entry(key).and_modify(|part| {
            if part.used.0 == Use::Reading {
                part.used.0 = Use::Passed;
            }
        });
    }

    pub fn finish(&self, key: Key, content: Result<Content, String>) {
        if let Some(part) = self.0.lock().parts.get_mut(&key) {
            (part.content, part.used.1) = (Some(content), clock::now());
        }
        self.wake_readers();
    }

    /// Frees what no reader has come for.
    pub fn rest(&self) {
        let mut all = self.0.lock();
        let idle =
            all.parts.iter().filter(|(_, it)| it.content.is_some() && clock::now().since(it.used.1) > KEPT_FOR * 10);
        Vec::from_iter(idle.map(|(key, _)| *key)).iter().for_each(|key| all.remove(key));
        all.changes += 1;
        all.waiting.drain(..).for_each(Waker::wake);
    }

    pub fn wake_readers(&self) {
        let mut all = self.0.lock();
        all.changes += 1;
        all.waiting.drain(..).for_each(Waker::wake);
    }

    pub fn changes(&self) -> u64 {
        self.0.lock().changes
    }

    /// False if nothing has happened since `seen`, and then the task is woken when something does, or within a second.
    pub fn poll_change(&self, seen: u64, context: &Context<'_>) -> bool {
        let mut all = self.0.lock();
        if all.changes == seen && all.waiting.last().is_none_or(|last| !last.will_wake(context.waker())) {
            all.waiting.push(context.waker().clone());
        }
        all.changes != seen
    }
}
