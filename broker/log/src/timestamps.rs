//! Finding records by their timestamps.

use paceline_protocol::{LeaderEpoch, Offset};

use crate::error::Result;
use crate::segment::{NO_TIMESTAMP, Segment};
use crate::{Job, Log};

/// A record that a lookup by time found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timestamped {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: LeaderEpoch,
}

impl Log {
    /// The first record below `upto` whose timestamp is at least `timestamp`.
    pub fn find_timestamp(&self, timestamp: i64, upto: Offset) -> Job<Option<Timestamped>> {
        let (start, segments) = (self.start, self.segments_within(upto, timestamp));
        Job::reading(self, move |_| first_from(&segments, start, upto, timestamp))
    }

    /// The first record below `upto` that has the largest timestamp.
    pub fn find_max_timestamp(&self, upto: Offset) -> Job<Option<Timestamped>> {
        let (start, mut segments) = (self.start, self.segments_within(upto, 0));
        // A summary only bounds what can be read: records below the start or removed by compaction may have raised it.
        segments.sort_by_key(|segment| std::cmp::Reverse(segment.summary.max_timestamp));
        Job::reading(self, move |_| {
            let rank = |found: &Timestamped| (found.timestamp, std::cmp::Reverse(found.offset));
            let mut best: Option<Timestamped> = None;
            for segment in &segments {
                if best.is_some_and(|best| best.timestamp > segment.summary.max_timestamp) {
                    break;
                }
                best = best.into_iter().chain(segment.largest(start, upto)?).max_by_key(rank);
            }
            Ok(best)
        })
    }

    fn segments_within(&self, upto: Offset, timestamp: i64) -> Vec<Segment> {
        let wanted = |segment: &&Segment| segment.summary.base < upto && segment.summary.max_timestamp >= timestamp;
        self.segments_from(self.start).iter().filter(wanted).cloned().collect()
    }
}

fn first_from(segments: &[Segment], start: Offset, upto: Offset, timestamp: i64) -> Result<Option<Timestamped>> {
    segments.iter().find_map(|segment| segment.search(start, upto, timestamp, true).transpose()).transpose()
}

impl Segment {
    fn largest(&self, start: Offset, upto: Offset) -> Result<Option<Timestamped>> {
        let bound = if upto < self.summary.end { self.locate(upto)?.max_timestamp } else { self.summary.max_timestamp };
        match self.search(start, upto, bound, false)? {
            None if bound > NO_TIMESTAMP => self.search(start, upto, 0, false),
            found => Ok(found),
        }
    }

    /// Of the records in `start..upto` from `timestamp` on: the first, or else the first with the largest timestamp.
    fn search(&self, start: Offset, upto: Offset, mut timestamp: i64, first: bool) -> Result<Option<Timestamped>> {
        let boundary = self.floor(|boundary| boundary.max_timestamp < timestamp || boundary.offset <= start)?;
        let mut scanner = self.scan_from(boundary)?;
        let mut found = None;
        while scanner.offset < upto
            && timestamp <= self.summary.max_timestamp
            && !(first && found.is_some())
            && let Some(header) = scanner.header(start)?
        {
            if header.max_timestamp >= timestamp && header.next_offset() > start {
                let batch = scanner.batch(&header)?;
                let visited = batch.verify().and_then(|()| {
                    batch.visit(|record| {
                        let wanted = (start..upto).contains(&record.offset) && record.timestamp >= timestamp;
                        if wanted && found.is_none_or(|found: Timestamped| !first && record.timestamp > found.timestamp)
                        {
                            let leader_epoch = header.leader_epoch;
                            found =
                                Some(Timestamped { offset: record.offset, timestamp: record.timestamp, leader_epoch });
                            timestamp = record.timestamp.saturating_add(1);
                        }
                        Ok(())
                    })
                });
                visited.map_err(|cause| scanner.damaged(cause))?;
            }
            scanner.advance(&header);
        }
        Ok(found)
    }
}
