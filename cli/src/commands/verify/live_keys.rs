//! The comparison of compacted replicas by what a `read_committed` reader ends up with: each key's last value.
//!
//! Their listings are read side by side. A key whose last record is the same on all of them needs no memory, so a
//! first reading collects only the others, the *suspects*. Further readings follow the suspects alone.
//!
//! Logs are compacted while they are read, so one reading proves nothing. But suppose that three in a row end with a
//! record on replica A and without it on B, and that each goes as far as any replica was stable during the one before.
//! If B was right in the first, something that the second covers has replaced the record. A can hide that from the
//! second only by compaction, which removes the record too, so the third would not find it. One of them is wrong.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use futures::future::join_all;
use paceline_protocol::query::{KeyListing, ListedRecord, ReplicaStatus};
use paceline_protocol::{BrokerId, Offset};

use super::compare::{Fault, group};

/// With more, the keys are compared in several ranges of their hashes, one after another.
const MAX_SUSPECTS: usize = if cfg!(test) { 4 } else { 200_000 };
const READINGS: usize = 3;
/// How long a replica may take to reach a high watermark that another has reported.
const PATIENCE: Duration = Duration::from_secs(if cfg!(test) { 0 } else { 10 });
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// The offset and checksum of a key's value on each replica. None if it has no value there.
type Values = Vec<Option<(Offset, u64)>>;

/// How far one replica had come.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    last_stable: Offset,
    high_watermark: Offset,
    broker: BrokerId,
}

/// One replica's listing, as far as it has been fetched.
struct Cursor {
    broker: BrokerId,
    records: VecDeque<ListedRecord>,
    to: Offset,
}

enum Step<'a> {
    /// What each replica holds at one offset.
    Records(&'a [Option<ListedRecord>]),
    /// Retention has passed the reading on some replica, so nothing that was read can be compared.
    Restart,
}

/// A comparison under way. A replica takes no further part once it has a fault.
pub struct LiveKeys<F> {
    list: F,
    /// The leader first.
    brokers: Vec<BrokerId>,
    /// The highest log start, and the highest last stable offset, that any replica has reported.
    start: Offset,
    furthest: Position,
    faults: BTreeMap<BrokerId, Fault>,
}

impl<F: AsyncFn(BrokerId, Offset, Offset) -> anyhow::Result<KeyListing>> LiveKeys<F> {
    /// Finds nothing to do if no replica is compacted, since equal bytes then prove more.
    pub async fn compare(list: F, logs: &[(BrokerId, ReplicaStatus)]) -> BTreeMap<BrokerId, Fault> {
        if logs.len() < 2 || logs.iter().all(|(_, log)| log.compacted_to <= log.log_start) {
            return BTreeMap::new();
        }
        let older = Vec::from_iter(logs.iter().filter(|(_, log)| !log.lists_keys).map(|(broker, _)| *broker));
        Self::compare_all(list, &Vec::from_iter(logs.iter().map(|(broker, _)| *broker)), &older).await
    }

    /// Those in `older` cannot list their keys.
    pub async fn compare_all(list: F, all: &[BrokerId], older: &[BrokerId]) -> BTreeMap<BrokerId, Fault> {
        let (brokers, faults) = (Vec::new(), BTreeMap::new());
        let mut this = Self { list, brokers, start: Offset(0), furthest: Position::default(), faults };
        for &broker in all {
            if older.contains(&broker) {
                this.skip(broker, "the broker or the controller runs an older release");
            } else if this.ask(broker, Offset(0), Offset(0)).await.is_some() {
                this.brokers.push(broker);
            }
        }
        let mut next = Some(0);
        while let Some(first) = next {
            let mut hashes = first..=u128::MAX;
            let suspects = this.find_suspects(&mut hashes).await;
            let differences = this.confirm(suspects).await;
            this.blame(differences);
            next = hashes.end().checked_add(1);
        }
        this.faults
    }

    fn skip(&mut self, broker: BrokerId, cause: impl std::fmt::Display) {
        self.faults.insert(broker, Fault::Unreadable(format!("its live keys were not compared: {cause}")));
    }

    async fn ask(&mut self, broker: BrokerId, from: Offset, to: Offset) -> Option<KeyListing> {
        let answer = (self.list)(broker, from, to).await;
        self.note(broker, answer)
    }

    fn note(&mut self, broker: BrokerId, answer: anyhow::Result<KeyListing>) -> Option<KeyListing> {
        let listing = answer.map_err(|error| self.skip(broker, format_args!("{error:#}"))).ok()?;
        let KeyListing { log_start, high_watermark, last_stable, .. } = listing;
        self.start = self.start.max(log_start);
        self.furthest = self.furthest.max(Position { last_stable, high_watermark, broker });
        Some(listing)
    }

    /// The replicas that can still be compared, by their place in `brokers`. One that differs may in more keys.
    fn remaining(&self) -> Vec<usize> {
        let remains = |broker| matches!(self.faults.get(broker), None | Some(Fault::LiveKeys { .. }));
        self.brokers.iter().enumerate().filter(|(_, broker)| remains(*broker)).map(|(place, _)| place).collect()
    }

    /// The keys in `hashes` whose last record is not on every replica. It shortens `hashes` if they are too many.
    async fn find_suspects(&mut self, hashes: &mut RangeInclusive<u128>) -> HashSet<u128> {
        let mut suspects = HashSet::new();
        self.read(|step, remaining| {
            let Step::Records(records) = step else { return suspects.clear() };
            let is_shared = remaining.iter().all(|place| records[*place] == records[remaining[0]]);
            for record in records.iter().flatten().filter(|record| hashes.contains(&record.key)) {
                if is_shared {
                    suspects.remove(&record.key)
                } else {
                    suspects.insert(record.key)
                };
            }
            while suspects.len() > MAX_SUSPECTS {
                *hashes = *hashes.start()..=hashes.start().midpoint(*hashes.end());
                suspects.retain(|key| hashes.contains(key));
            }
        })
        .await;
        suspects
    }

    /// The values of those suspects that differ, and in the same way in every reading.
    async fn confirm(&mut self, suspects: HashSet<u128>) -> Vec<Values> {
        let mut suspects: HashMap<_, Option<Values>> = suspects.into_iter().map(|key| (key, None)).collect();
        for _ in 0..READINGS {
            if suspects.is_empty() {
                break;
            }
            let mut found = HashMap::<_, Values>::new();
            self.read(|step, _| {
                let Step::Records(records) = step else { return found.clear() };
                for (place, record) in records.iter().enumerate() {
                    if let Some(record) = record.filter(|record| suspects.contains_key(&record.key)) {
                        let values = found.entry(record.key).or_insert_with(|| vec![None; records.len()]);
                        values[place] = record.checksum.map(|checksum| (record.offset, checksum));
                    }
                }
            })
            .await;
            let remaining = self.remaining();
            suspects.retain(|key, earlier| {
                let Some(values) = found.remove(key) else { return false };
                let differs = remaining.iter().any(|place| values[*place] != values[remaining[0]]);
                let known = earlier.get_or_insert_with(|| values.clone());
                differs && remaining.iter().all(|place| values[*place] == known[*place])
            });
        }
        suspects.into_values().flatten().collect()
    }

    /// Blames the minority for each key, and names the lowest offset.
    fn blame(&mut self, mut differences: Vec<Values>) {
        differences.sort_by_key(|values| Reverse(values.iter().flatten().min().copied()));
        let remaining = self.remaining();
        for values in differences {
            let groups = group(remaining.iter().map(|place| (self.brokers[*place], values[*place])));
            let Some(((right, majority), others)) = groups.split_first() else { continue };
            for (value, brokers) in others {
                let Some((offset, _)) = value.or(*right) else { continue };
                for broker in brokers {
                    let keys = if let Some(Fault::LiveKeys { keys, .. }) = self.faults.get(broker) { *keys } else { 0 };
                    let (is_live_here, from) = (value.is_some(), majority.clone());
                    self.faults.insert(*broker, Fault::LiveKeys { offset, is_live_here, from, keys: keys + 1 });
                }
            }
        }
    }

    /// Reads all replicas side by side, as far as any has been known to be stable.
    async fn read(&mut self, mut each: impl FnMut(Step<'_>, &[usize])) {
        let (goal, mut from) = (self.furthest, self.start);
        let cursor = |&broker| Cursor { broker, records: VecDeque::new(), to: from };
        let mut cursors: Vec<_> = self.brokers.iter().map(cursor).collect();
        while from < goal.last_stable && self.remaining().len() > 1 {
            let empty: Vec<_> = self.remaining().into_iter().filter(|place| cursors[*place].to <= from).collect();
            let answers = join_all(empty.iter().map(|place| self.next_listing(cursors[*place].broker, from, goal)));
            for (place, answer) in empty.into_iter().zip(answers.await) {
                self.take(&mut cursors[place], answer, from, goal);
            }
            let remaining = self.remaining();
            if self.start > from {
                from = self.start;
                cursors.iter_mut().for_each(|cursor| cursor.records.retain(|record| record.offset >= from));
                each(Step::Restart, &remaining);
                continue;
            }
            from = remaining.iter().map(|place| cursors[*place].to).min().unwrap_or(goal.last_stable);
            let mut row = vec![None; cursors.len()];
            while let Some(offset) =
                remaining.iter().filter_map(|place| Some(cursors[*place].records.front()?.offset)).min()
                && offset < from
            {
                for &place in &remaining {
                    row[place] = cursors[place].records.pop_front_if(|record| record.offset == offset);
                }
                each(Step::Records(&row), &remaining);
            }
        }
    }

    async fn next_listing(&self, broker: BrokerId, from: Offset, goal: Position) -> anyhow::Result<KeyListing> {
        let began = Instant::now();
        loop {
            let listing = (self.list)(broker, from, goal.last_stable).await?;
            if listing.high_watermark >= goal.high_watermark {
                return Ok(listing);
            }
            anyhow::ensure!(began.elapsed() < PATIENCE, "it is behind the other replicas");
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    fn take(&mut self, cursor: &mut Cursor, answer: anyhow::Result<KeyListing>, from: Offset, goal: Position) {
        let Some(KeyListing { last_stable, to, records, .. }) = self.note(cursor.broker, answer) else { return };
        if to > from {
            (cursor.records, cursor.to) = (records.into(), to);
        } else if last_stable > self.start || self.start == Offset(0) {
            // It holds all that the other replica held when that had ended the transaction.
            self.faults.insert(cursor.broker, Fault::OpenTransaction { offset: last_stable, ended_on: goal.broker });
        } else if self.start <= from {
            self.skip(cursor.broker, "a transaction is open here whose beginning retention has removed elsewhere");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use paceline_protocol::{LeaderEpoch, PartitionId, TopicId};

    use super::*;

    /// Each character is a record. A small letter is a value of that key, a capital its tombstone, `_` was compacted
    /// away, `-` was removed by retention, and `(` opens a transaction. Each replica has a list of states, and moves to
    /// the next after `pace` questions.
    fn compare_changing(logs: &[&[&str]], pace: usize) -> Vec<(i32, Fault)> {
        let status = ReplicaStatus {
            partition: PartitionId { topic: TopicId(1), index: 0 },
            leader_epoch: LeaderEpoch(0),
            log_start: Offset(0),
            high_watermark: Offset(1),
            log_end: Offset(1),
            compacted_to: Offset(1),
            purge_version: None,
            bytes: 0,
            copied_bytes: 0,
            lists_keys: true,
            remote_start: None,
        };
        let asked = Cell::new(0);
        let list = async |broker: BrokerId, from: Offset, to: Offset| {
            let states = logs[broker.0 as usize];
            let log = states[(asked.replace(asked.get() + 1) / pace).min(states.len() - 1)];
            let at = |position: usize| Offset(position as i64);
            let (log_start, last_stable) = (at(log.matches('-').count()), at(log.find('(').unwrap_or(log.len())));
            let from = from.max(log_start);
            // Each broker stops early, and at another point.
            let to = to.min(last_stable).min(from + 2 + broker.0.into()).max(from);
            let records = (log.bytes().enumerate())
                .filter(|(position, letter)| (from..to).contains(&at(*position)) && letter.is_ascii_alphabetic())
                .map(|(position, letter)| ListedRecord {
                    offset: at(position),
                    key: u128::from(letter.to_ascii_lowercase() - b'a') << 123,
                    checksum: letter.is_ascii_lowercase().then_some(0),
                });
            Ok(KeyListing { log_start, high_watermark: at(log.len()), last_stable, to, records: records.collect() })
        };
        let statuses: Vec<_> = (0..).take(logs.len()).map(|id| (BrokerId(id), status)).collect();
        let faults = futures::executor::block_on(LiveKeys::compare(list, &statuses));
        faults.into_iter().map(|(broker, fault)| (broker.0, fault)).collect()
    }

    fn compare(logs: &[&str]) -> Vec<(i32, Fault)> {
        compare_changing(&logs.iter().map(std::slice::from_ref).collect::<Vec<_>>(), 1)
    }

    fn differs(offset: i64, is_live_here: bool, from: &[i32], keys: usize) -> Fault {
        let from = from.iter().copied().map(BrokerId).collect();
        Fault::LiveKeys { offset: Offset(offset), is_live_here, from, keys }
    }

    #[test]
    fn compacting_purging_and_retention_at_different_times_are_no_faults() {
        assert_eq!(compare(&["abcaBdc", "___aBdc", "___a_dc"]), []);
        assert_eq!(compare(&["abcaBde", "---a_de", "-_caBde"]), []);
        assert_eq!(compare(&["aba(Ab", "_ba(Ab"]), []);
    }

    #[test]
    fn key_that_came_back_or_went_missing_is_blamed_on_the_minority() {
        assert_eq!(compare(&["ab_c", "_b_c", "_b_c"]), [(0, differs(0, true, &[1, 2], 1))]);
        assert_eq!(compare(&["ab_c", "ab_c", "a__c"]), [(2, differs(1, false, &[0, 1], 1))]);
        assert_eq!(compare(&["_bac", "ab_c"]), [(1, differs(0, true, &[0], 1))]);
    }

    #[test]
    fn value_whose_tombstone_is_lost_is_found_while_the_others_still_hold_both() {
        assert_eq!(compare(&["abAc", "ab_c", "abAc"]), [(1, differs(0, true, &[0, 2], 1))]);
    }

    #[test]
    fn more_suspects_than_fit_in_memory_are_all_compared() {
        let faults = compare(&["____________z", "abcdefghijklz", "____________z"]);
        assert!(matches!(faults[..], [(1, Fault::LiveKeys { keys: 12, .. })]), "{faults:?}");
    }

    #[test]
    fn transaction_that_only_one_replica_holds_open_is_a_fault_and_lag_is_not() {
        let faults = compare(&["a__bc", "a(_bc", "a_", "a__b_"]);
        assert!(matches!(faults[0], (1, Fault::OpenTransaction { offset: Offset(1), .. })), "{faults:?}");
        assert!(matches!(&faults[1], (2, Fault::Unreadable(cause)) if cause.contains("behind")), "{faults:?}");
        assert_eq!(faults[2..], [(3, differs(4, false, &[0], 1))]);
    }

    #[test]
    fn logs_that_change_at_any_moment_raise_no_alarm() {
        let slow: &[&str] = &["abcdefg", "abcdefgAb", "_bcdefgAb", "__cdefg_bC", "___defg_b_d", "----efg_b_d"];
        let quick: &[&str] = &["abcdefg", "__cdefg_b", "__cdefg_b", "___defg_b_", "____efg_b_d", "____efg_b_d"];
        for pace in 1..40 {
            assert_eq!(compare_changing(&[slow, quick, slow], pace), [], "{pace}");
            assert_eq!(compare_changing(&[quick, slow], pace), [], "{pace}");
        }
    }
}
