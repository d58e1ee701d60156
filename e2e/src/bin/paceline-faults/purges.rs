//! Proof from the brokers' files that compaction has purged tombstones and markers.

use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use paceline_e2e::{disk, wait_for};
use paceline_records::{Batch, batches};

use crate::hosts::Hosts;
use crate::load::{COMPACTED, Load, PARTITIONS};

/// A marker that expires as its producer's last batch, as when the writer stalls, stays for longer than this.
const POSTPONED: Duration = Duration::from_secs(1800);

/// The offsets that each partition of the tables has taken during some time.
pub struct Written(Vec<(&'static str, i32, Range<i64>)>);

impl Written {
    /// Covers what the tables write during `action`, and in enough further updates to delete keys.
    pub fn during(hosts: &Hosts, load: &Load, action: impl FnOnce()) -> Self {
        let topics = &COMPACTED[..load.tables.len()];
        // A broker that is cut off may give clients its own stale ends, so the controller is asked.
        let ends = || {
            wait_for("the leaders' log ends", || {
                let all = hosts.topics();
                let details = topics.iter().flat_map(|topic| all.iter().find(|one| one.topic.name == *topic));
                let ends = details.flat_map(|detail| &detail.partitions).map(|partition| Some(partition.log_end?.0));
                ends.collect::<Option<Vec<_>>>().ok_or("a leader did not answer")
            })
        };
        let before = ends();
        action();
        load.tables.iter().for_each(|table| table.advance(10));
        let partitions = topics.iter().flat_map(|topic| (0..PARTITIONS).map(move |partition| (*topic, partition)));
        let ranges = before.into_iter().zip(ends()).map(|(from, to)| from..to);
        Self(partitions.zip(ranges).map(|((topic, partition), range)| (topic, partition, range)).collect())
    }

    /// Waits until the broker has neither a tombstone nor an abort marker at these offsets, postponed markers apart.
    #[track_caller]
    pub fn wait_purged(&self, hosts: &Hosts, broker: usize) {
        let late = (UNIX_EPOCH.elapsed().unwrap() + POSTPONED).as_millis() as i64;
        for (topic, partition, range) in &self.0 {
            assert!(!range.is_empty(), "nothing was written to {topic}-{partition}");
            wait_for_none(hosts, broker, topic, *partition, "tombstones and abort markers", |batch| {
                let has_tombstone = batch.records().unwrap().iter().any(|record| record.unwrap().value.is_none());
                let aborts = batch.marker().unwrap().is_some_and(|marker| !marker.commit);
                let is_postponed = batch.header.delete_horizon().is_some_and(|horizon| horizon > late);
                range.contains(&batch.header.base_offset.0) && (has_tombstone || (aborts && !is_postponed))
            });
        }
    }
}

/// Waits until a replica has been compacted, and holds no batch that is `unwanted`.
#[track_caller]
pub fn wait_for_none(
    hosts: &Hosts,
    broker: usize,
    topic: &str,
    partition: i32,
    what: &str,
    unwanted: impl Fn(&Batch<'_>) -> bool,
) {
    wait_for(&format!("broker {broker} to purge {what} from {topic}-{partition}"), || {
        let folder = hosts.replica(broker, topic, partition)?;
        let (segments, bytes) = (disk::segments(&folder), disk::log_bytes(&folder));
        if segments != disk::segments(&folder) {
            return Err("its segments keep changing".to_owned());
        }
        let (mut records, mut end) = (0, 0);
        for batch in batches(&bytes) {
            let batch = batch.map_err(|error| error.to_string())?;
            if unwanted(&batch) {
                return Err(format!("one is at offset {}", batch.header.base_offset));
            }
            (records, end) = (records + i64::from(batch.header.records), batch.header.next_offset().0);
        }
        if records < end { Ok(()) } else { Err("it has not been compacted".to_owned()) }
    });
}
