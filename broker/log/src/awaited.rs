//! Batches that a producer still owes a leader, and for how long its later ones have been refused.
//!
//! A later batch can overtake an earlier one that was refused, or that went to the previous leader. If it is told of a
//! gap, librdkafka starts a new epoch and sends again all that is unanswered, also what is in the log, which is then
//! there twice. So the gap is reported only once the earlier batch has had time to arrive.
//!
//! The earlier batch may also have been stored long ago, in a log or a part of one that is gone. Its producer will never
//! send it again, and librdkafka gives up for good if told of that gap. Where this is possible, the wait ends with the
//! lowest of the later batches being accepted.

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
    /// Since this batch was last seen.
    overtaken: Option<Overtaken>,
    /// It was refused for good, so it will not come.
    is_invalid: bool,
}

#[derive(Clone, Copy, Debug)]
struct Overtaken {
    since: Moment,
    lowest_sequence: i32,
    /// The batch with that sequence may be appended.
    is_waived: bool,
}

/// By producer ID.
#[derive(Debug, Default)]
pub(crate) struct AwaitedBatches(BTreeMap<i64, Awaited>);

impl AwaitedBatches {
    fn of(&self, header: &Header) -> Option<Awaited> {
        self.0.get(&header.producer_id).copied().filter(|awaited| awaited.epoch == header.producer_epoch)
    }

    /// The sequence of a refused batch that has to come before this one.
    pub fn before(&self, header: &Header) -> Option<i32> {
        self.of(header).map(|awaited| awaited.sequence).filter(|&awaited| is_ahead(header.base_sequence, awaited))
    }

    /// Whether the wait for the batches before this one has been given up.
    pub fn admits(&self, header: &Header) -> bool {
        let overtaken = self.of(header).and_then(|awaited| awaited.overtaken);
        overtaken.is_some_and(|overtaken| overtaken.is_waived && overtaken.lowest_sequence == header.base_sequence)
    }

    /// Forgets what was awaited of this batch's producer, but for an invalid batch that is behind this one.
    pub fn supersede(&mut self, header: &Header) {
        if !self.of(header).is_some_and(|it| it.is_invalid && is_ahead(it.sequence, header.base_sequence)) {
            self.0.remove(&header.producer_id);
        }
    }

    /// A gap that this replica saw in an earlier leadership has not had its time in the new one.
    pub fn restart_clocks(&mut self) {
        self.0.values_mut().for_each(|awaited| awaited.overtaken = None);
    }

    fn insert(&mut self, header: &Header, sequence: i32, overtaken: Option<Overtaken>, is_invalid: bool) {
        if self.0.len() == MAX_PRODUCERS && !self.0.contains_key(&header.producer_id) {
            // IDs are issued in order, so the lowest is the most likely to be out of use.
            self.0.pop_first();
        }
        self.0.insert(header.producer_id, Awaited { epoch: header.producer_epoch, sequence, overtaken, is_invalid });
    }
}

impl Log {
    /// Notes that a batch was refused with an error that its producer will retry.
    ///
    /// A producer that the log may have forgotten can start at any sequence. So without this, a second batch in flight
    /// could get in ahead of a first one that met, say, too small an ISR.
    pub fn note_refused(&mut self, header: &Header) {
        if header.producer_id < 0 || header.base_sequence < 0 || self.awaited.before(header).is_some() {
            return;
        }
        if self.producers.get(header.producer_id).is_some_and(|known| known.has_sequence()) {
            self.awaited.supersede(header);
        } else {
            self.awaited.insert(header, header.base_sequence, None, false);
        }
    }

    /// Notes that a batch was refused for good, as for its size. Its producer is told of that gap at once, so that it
    /// takes a new epoch.
    pub fn note_invalid(&mut self, header: &Header) {
        if header.producer_id >= 0 && header.base_sequence >= 0 && self.awaited.before(header).is_none() {
            self.awaited.insert(header, header.base_sequence, None, true);
        }
    }

    /// Whether the producer should only be told to retry, because the batches before this one may still arrive.
    ///
    /// `may_lack_history` says that the partition may have had records that this log never held: a topic of its name
    /// was deleted, or a leader was elected that may have lost some.
    pub fn awaits_earlier_batch(
        &mut self,
        header: &Header,
        refusal: Refusal,
        may_lack_history: bool,
        now: Moment,
    ) -> bool {
        let Refusal::OutOfOrder { producer, found, expected } = refusal else { return false };
        let known = self.producers.get(producer).filter(|known| known.has_sequence());
        let awaited = self.awaited.of(header).filter(|awaited| awaited.sequence == expected);
        if (known.is_some() && !is_ahead(found, expected)) || awaited.is_some_and(|awaited| awaited.is_invalid) {
            return false;
        }
        let may_be_gone = match known {
            Some(known) => known.may_have_later_batches_below(self.producers.gaps_to),
            None => may_lack_history || self.producers.forgotten.contains(producer),
        };
        // The producer may have given up on the batch that was to be accepted.
        let earlier = awaited
            .and_then(|awaited| awaited.overtaken)
            .filter(|earlier| !earlier.is_waived || now.since(earlier.since) < PATIENCE * 3);
        let (since, lowest) = earlier.map_or((now, found), |earlier| (earlier.since, earlier.lowest_sequence));
        let is_over = now.since(since) >= PATIENCE;
        let lowest_sequence = if is_ahead(lowest, found) { found } else { lowest };
        self.awaited.insert(
            header,
            expected,
            Some(Overtaken { since, lowest_sequence, is_waived: is_over && may_be_gone }),
            false,
        );
        !is_over || may_be_gone
    }
}
