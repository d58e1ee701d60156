//! Batches that a producer still owes a leader, and for how long its later ones have been refused.
//!
//! A later batch can overtake an earlier one that was refused, or that went to the previous leader. If it is told of a
//! gap, librdkafka starts a new epoch and sends again all that is unanswered, also what is in the log, which is then
//! there twice. So the gap is reported only once the earlier batch has had time to arrive.

use std::collections::BTreeMap;
use std::time::Duration;

use paceline_protocol::Moment;
use paceline_records::Header;

use crate::producers::is_ahead;
use crate::{Log, Refusal};

/// Several times the longest pause that clients leave between retries by default.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_PRODUCERS: usize = 1024;

#[derive(Clone, Copy, Debug)]
struct Awaited {
    epoch: i16,
    sequence: i32,
    /// When a later batch first came, since this one was last seen.
    overtaken_at: Option<Moment>,
}

/// By producer ID.
#[derive(Debug, Default)]
pub(crate) struct AwaitedBatches(BTreeMap<i64, Awaited>);

impl AwaitedBatches {
    /// The sequence of a refused batch that has to come before this one.
    pub fn before(&self, header: &Header) -> Option<i32> {
        let awaited = self.0.get(&header.producer_id).filter(|awaited| awaited.epoch == header.producer_epoch)?;
        is_ahead(header.base_sequence, awaited.sequence).then_some(awaited.sequence)
    }

    pub fn remove(&mut self, producer_id: i64) {
        self.0.remove(&producer_id);
    }

    /// A gap that this replica saw in an earlier leadership has not had its time in the new one.
    pub fn restart_clocks(&mut self) {
        self.0.values_mut().for_each(|awaited| awaited.overtaken_at = None);
    }

    fn insert(&mut self, header: &Header, sequence: i32, overtaken_at: Option<Moment>) {
        if self.0.len() == MAX_PRODUCERS && !self.0.contains_key(&header.producer_id) {
            self.0.pop_first();
        }
        self.0.insert(header.producer_id, Awaited { epoch: header.producer_epoch, sequence, overtaken_at });
    }
}

impl Log {
    /// Notes that a batch was refused with an error that its producer will retry.
    ///
    /// A producer that the log may have forgotten can start at any sequence. So without this, a second batch in flight
    /// could get in ahead of a first one that met, say, too small an ISR.
    pub fn note_refused(&mut self, header: &Header) {
        if header.producer_id >= 0 && header.base_sequence >= 0 && self.awaited.before(header).is_none() {
            self.awaited.insert(header, header.base_sequence, None);
        }
    }

    /// Whether the producer should only be told to retry, because the batches before this one may still arrive.
    pub fn awaits_earlier_batch(&mut self, header: &Header, refusal: Refusal, now: Moment) -> bool {
        let Refusal::OutOfOrder { found, expected, .. } = refusal else { return false };
        if !is_ahead(found, expected) {
            return false;
        }
        let same_gap = self.awaited.before(header) == Some(expected);
        let since = self.awaited.0.get(&header.producer_id).and_then(|awaited| awaited.overtaken_at);
        let since = since.filter(|_| same_gap).unwrap_or(now);
        self.awaited.insert(header, expected, Some(since));
        now.since(since) < PATIENCE
    }
}
