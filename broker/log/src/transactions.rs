//! Which transactions are open, and which were aborted.

use std::collections::VecDeque;

use paceline_protocol::Offset;
use paceline_records::{Header, Marker};
use serde::{Deserialize, Serialize};

use crate::Log;
use crate::error::{LogError, Result};
use crate::segment::Segment;

const RECENT_ABORTS: usize = 128;

/// An aborted transaction, as a Fetch response names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted {
    pub producer_id: i64,
    pub first_offset: Offset,
}

/// An entry of a segment's index of aborts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Abort {
    pub producer_id: i64,
    pub first: Offset,
    pub marker: Offset,
    /// No transaction that ends later began below this.
    pub stable: Offset,
}

impl Abort {
    pub fn words(self) -> [i64; 4] {
        [self.producer_id, self.first.0, self.marker.0, self.stable.0]
    }

    pub fn from_words([producer_id, first, marker, stable]: [i64; 4]) -> Abort {
        Abort { producer_id, first: Offset(first), marker: Offset(marker), stable: Offset(stable) }
    }

    fn public(self) -> Aborted {
        Aborted { producer_id: self.producer_id, first_offset: self.first }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Open {
    pub producer_id: i64,
    pub first: Offset,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Transactions {
    /// Oldest first.
    pub open: Vec<Open>,
    /// The first offset and the marker's of those whose marker may not be committed yet.
    ending: VecDeque<(Offset, Offset)>,
}

impl Transactions {
    pub fn from_open(open: Vec<Open>) -> Self {
        Transactions { open, ending: VecDeque::new() }
    }

    pub fn first_offset(&self, producer_id: i64) -> Option<Offset> {
        self.open.iter().find(|open| open.producer_id == producer_id).map(|open| open.first)
    }

    pub fn apply(&mut self, header: &Header, marker: Option<Marker>) -> Option<Abort> {
        if !header.is_transactional() {
            return None;
        }
        let producer_id = header.producer_id;
        let index = self.open.iter().position(|open| open.producer_id == producer_id);
        if index.is_none() && !header.is_control() {
            self.open.push(Open { producer_id, first: header.base_offset });
        }
        let (index, marker) = index.zip(marker)?;
        let first = self.open.remove(index).first;
        self.ending.push_back((first, header.base_offset));
        let stable = self.open.first().map_or(header.next_offset(), |oldest| oldest.first);
        (!marker.commit).then_some(Abort { producer_id, first, marker: header.base_offset, stable })
    }

    pub fn settle(&mut self, high_watermark: Offset) {
        while self.ending.pop_front_if(|(_, marker)| *marker < high_watermark).is_some() {}
    }

    fn stable(&self, high_watermark: Offset) -> Offset {
        let ending = self.ending.iter().filter(|(_, marker)| *marker >= high_watermark).map(|(first, _)| *first);
        ending.chain(self.open.first().map(|oldest| oldest.first)).fold(high_watermark, Offset::min)
    }
}

/// Every abort whose marker is at `from` or above, so that live consumers need no disk.
#[derive(Debug)]
pub(crate) struct RecentAborts {
    from: Offset,
    aborts: VecDeque<Abort>,
}

impl RecentAborts {
    pub fn new(from: Offset) -> Self {
        RecentAborts { from, aborts: VecDeque::new() }
    }

    /// The segments below `offset` have been rewritten, and only their own indexes say which aborts are left.
    pub fn forget_below(&mut self, offset: Offset) {
        self.from = self.from.max(offset);
        self.aborts.retain(|abort| abort.marker >= offset);
    }

    pub fn push(&mut self, abort: Abort) {
        if self.aborts.len() == RECENT_ABORTS
            && let Some(oldest) = self.aborts.pop_front()
        {
            self.from = oldest.marker.next();
        }
        self.aborts.push_back(abort);
    }
}

/// Where the aborts from some offset on are to be found, as the log was at one moment.
#[derive(Default)]
pub(crate) struct Aborts {
    recent: Vec<Abort>,
    segments: Vec<Segment>,
}

impl Aborts {
    pub fn are_in_memory(&self) -> bool {
        self.segments.is_empty()
    }

    /// Those that touch `from..upto`, which lies below the last stable offset.
    pub fn touching(&self, from: Offset, upto: Offset) -> Result<Vec<Aborted>> {
        let recent = self.recent.iter().copied().filter(|abort| abort.marker >= from && abort.first < upto);
        Ok(recent.chain(find_aborts(&self.segments, from, upto)?).map(Abort::public).collect())
    }
}

/// The aborts that touch `from..upto`, in the order of their markers.
pub(crate) fn find_aborts(segments: &[Segment], from: Offset, upto: Offset) -> Result<Vec<Abort>> {
    let mut found = Vec::new();
    for segment in segments {
        let damaged = || {
            segment.parts.folder.suspect(segment.summary.base);
            LogError::Damaged { offset: from, cause: "its segment's index of aborts has to be rebuilt".to_owned() }
        };
        let mut table = segment.aborts();
        let count = segment.summary.aborts;
        let first = table.count_while(count, |words| Abort::from_words(words).marker < from)?.ok_or_else(damaged)?;
        // While one long transaction is open, no abort shows that the search may end, and few begin early enough.
        let is_irrelevant = |least| {
            let Abort { first, stable, .. } = Abort::from_words(least);
            first >= upto && stable < upto
        };
        let mut number = first;
        loop {
            number = table.skip_blocks(number, count, is_irrelevant)?.ok_or_else(damaged)?;
            if number >= count {
                break;
            }
            let abort = Abort::from_words(table.get(number)?.ok_or_else(damaged)?);
            if abort.first < upto {
                found.push(abort);
            }
            if abort.stable >= upto {
                return Ok(found);
            }
            number += 1;
        }
    }
    Ok(found)
}

impl Log {
    /// Below this, every transaction has a committed marker. `high_watermark` is not below the one last set.
    pub fn last_stable_offset(&self, high_watermark: Offset) -> Offset {
        self.producers.transactions.stable(high_watermark).max(self.start.min(high_watermark))
    }

    /// Whether any transaction has records here, or had, and no marker yet.
    pub fn has_open_transactions(&self) -> bool {
        !self.producers.transactions.open.is_empty()
    }

    /// The segments that may hold the marker of an abort that touches `from` or above.
    pub(crate) fn segments_with_aborts(&self, from: Offset) -> Vec<Segment> {
        self.segments_from(from).iter().filter(|segment| segment.summary.aborts > 0).cloned().collect()
    }

    pub(crate) fn aborts_from(&self, from: Offset) -> Aborts {
        if from < self.recent_aborts.from {
            return Aborts { recent: Vec::new(), segments: self.segments_with_aborts(from) };
        }
        let recent = self.recent_aborts.aborts.iter().filter(|abort| abort.marker >= from);
        Aborts { recent: recent.copied().collect(), segments: Vec::new() }
    }
}
