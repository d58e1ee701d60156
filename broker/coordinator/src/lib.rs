//! The group and transaction coordinators, as state machines without I/O.
//!
//! One machine serves one partition of an internal topic for one leader epoch. Its host replays the partition
//! into it, and then feeds it requests and the time. A machine changes its state at once and queues the
//! [`Write`]s that describe the change, so it runs ahead of what is committed. That is safe under two rules:
//!
//! 1. Nothing that a machine returns is sent until every write polled so far is committed. Only the answer to a
//!    heartbeat, which promises nothing, need not wait.
//! 2. If a write cannot be appended, the machine is dropped and a new one is loaded.

pub mod groups;
mod pattern;
pub mod transactions;

use paceline_protocol::Moment;
use paceline_wire::DecodeError;

pub use self::pattern::Pattern;

/// The longest group ID, transactional ID or instance ID. Each is repeated in many records.
pub const MAX_ID_BYTES: usize = 2048;

/// The time on both clocks: deadlines follow the monotonic one, and records carry the calendar's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub moment: Moment,
    pub unix_ms: i64,
}

/// A producer's identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

/// A topic's name and a partition's index.
pub type TopicPartition = (String, i32);

/// Records for the machine's partition.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    /// The producer whose transaction they are part of.
    pub transaction: Option<Producer>,
    /// Keys and values. No value means a tombstone.
    pub records: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Write {
    /// The size of its keys and values.
    pub fn bytes(&self) -> usize {
        self.records.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len)).sum()
    }

    /// Whether `earlier` need not be appended if this is, because compaction would remove it.
    pub fn supersedes(&self, earlier: &Write) -> bool {
        let is_plain = self.transaction.is_none() && earlier.transaction.is_none();
        matches!((&self.records[..], &earlier.records[..]), ([(key, _)], [(other, _)]) if is_plain && key == other)
    }
}

/// What a host needs in order to load and drive either coordinator.
pub trait Machine {
    /// Applies one record of the log, while loading.
    fn replay(
        &mut self,
        transaction: Option<Producer>,
        key: &[u8],
        value: Option<&[u8]>,
        now: Now,
    ) -> Result<(), DecodeError>;

    /// Applies a transaction marker that is in the log, while loading or later.
    fn handle_marker(&mut self, _producer_id: i64, _commit: bool) {}

    /// The records replayed so far were restored from a backup. With `is_end`, none follows them.
    fn handle_restored(&mut self, _is_end: bool) {}

    /// Acts on the deadlines that have passed.
    fn handle_tick(&mut self, now: Now);

    /// The next write. They must be appended in this order.
    fn poll_write(&mut self) -> Option<Write>;

    /// Whether there are writes to poll, and all of them are cheaper if that waits until they can be appended. Rule 1
    /// holds for them as if they had been polled.
    fn has_only_deferred_writes(&self) -> bool {
        false
    }
}

/// The partition of an internal topic that holds `id`. It is Kafka's choice, which tools also compute.
pub fn partition_for(id: &str, partitions: usize) -> i32 {
    let hash = id.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % i32::try_from(partitions).unwrap_or(i32::MAX).max(1)
}

fn millis(duration: std::time::Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn at(ms: u64) -> Now {
        Now { moment: Moment(ms), unix_ms: 1_000_000 + ms as i64 }
    }

    #[test]
    fn partition_follows_javas_string_hash() {
        assert_eq!(partition_for("hello", 50), 99_162_322 % 50);
        // Its hash is the one negative number that has no absolute value.
        assert_eq!(partition_for("polygenelubricants", 50), 0);
    }
}
