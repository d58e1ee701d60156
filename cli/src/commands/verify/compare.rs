//! The comparison of one partition's replicas by checksums of ranges of offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use futures::future::join_all;
use paceline_protocol::query::{Digest, ReplicaStatus};
use paceline_protocol::{BrokerId, Offset};

use crate::terminal::{count, list};

/// The first thing found wrong with a replica.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Damaged(Offset),
    Differs {
        offset: Offset,
        from: Vec<BrokerId>,
    },
    /// The record at `offset` is its key's value only here, or only on `from`. So many `keys` differ in all.
    LiveKeys {
        offset: Offset,
        is_live_here: bool,
        from: Vec<BrokerId>,
        keys: usize,
    },
    OpenTransaction {
        offset: Offset,
        ended_on: BrokerId,
    },
    Short(Offset),
    Unreadable(String),
}

impl Fault {
    pub fn offset(&self) -> Option<Offset> {
        match self {
            Fault::Damaged(offset) | Fault::Differs { offset, .. } | Fault::Short(offset) => Some(*offset),
            Fault::LiveKeys { offset, .. } | Fault::OpenTransaction { offset, .. } => Some(*offset),
            Fault::Unreadable(_) => None,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Fault::Damaged(_) => formatter.write_str("the batch is damaged"),
            Fault::Differs { from, .. } => write!(formatter, "the batch differs from that on broker {}", list(from)),
            Fault::LiveKeys { is_live_here, from, keys, .. } => {
                let there = format!("on broker {}", list(from));
                let (live, other) = if *is_live_here { ("here", &*there) } else { (&*there, "here") };
                write!(formatter, "the record is its key's value {live} but not {other}; they disagree on ")?;
                formatter.write_str(&count(*keys, "key"))
            }
            Fault::OpenTransaction { ended_on, .. } => {
                write!(formatter, "a transaction is open here that has ended on broker {ended_on}")
            }
            Fault::Short(_) => formatter.write_str("the log ends here, before the end of what is committed"),
            Fault::Unreadable(cause) => formatter.write_str(cause),
        }
    }
}

/// Brokers that gave the same answer. The largest group comes first, and of equals the one with the earliest broker.
type Groups<T> = Vec<(T, Vec<BrokerId>)>;

/// A comparison under way. A replica takes no further part once it has a fault.
pub struct Comparison<F> {
    digest: F,
    faults: BTreeMap<BrokerId, Fault>,
}

impl Comparison<()> {
    /// How many offsets [`Comparison::run`] goes through.
    pub fn work(logs: &[(BrokerId, ReplicaStatus)]) -> u64 {
        stretches(logs).iter().map(|(from, to)| (*to - *from).unsigned_abs()).sum()
    }
}

/// Ranges within which no replica starts, ends or stops being compacted.
fn stretches(logs: &[(BrokerId, ReplicaStatus)]) -> Vec<(Offset, Offset)> {
    let edges =
        logs.iter().flat_map(|(_, log)| [log.log_start, log.compacted_to.max(log.log_start), log.high_watermark]);
    let edges: BTreeSet<_> = edges.collect();
    edges.iter().copied().zip(edges.iter().copied().skip(1)).collect()
}

impl<F: AsyncFn(BrokerId, Offset, Offset) -> anyhow::Result<Digest>> Comparison<F> {
    pub fn new(digest: F) -> Self {
        Self { digest, faults: BTreeMap::new() }
    }

    /// Checks all that each replica has committed. On a tie, the earlier in `logs` is taken to be right.
    pub async fn run(
        mut self,
        logs: &[(BrokerId, ReplicaStatus)],
        progress: impl Fn(u64),
    ) -> BTreeMap<BrokerId, Fault> {
        for (from, to) in stretches(logs) {
            let holders = logs.iter().filter(|(_, log)| log.log_start <= from && to <= log.high_watermark);
            let (compacted, intact): (Vec<&_>, Vec<&_>) = holders.partition(|(_, log)| log.compacted_to > from);
            // Each broker compacts in its own time, so the bytes of a compacted stretch are only checked for damage.
            for (broker, _) in compacted {
                self.walk(&[*broker], from, to, &|_| {}).await;
            }
            let intact: Vec<_> = intact.into_iter().map(|(broker, _)| *broker).collect();
            self.walk(&intact, from, to, &progress).await;
        }
        self.faults
    }

    async fn walk(&mut self, brokers: &[BrokerId], mut from: Offset, to: Offset, progress: &impl Fn(u64)) {
        while from < to {
            let (mut end, groups) = self.step(brokers, from, to).await;
            if groups.len() > 1 {
                end = self.blame(brokers, from, end).await;
            }
            progress((end - from).unsigned_abs());
            from = end;
        }
    }

    /// Digests `from..to`, or as much of it as every broker will do at once. Returns where that ends.
    async fn step(&mut self, brokers: &[BrokerId], from: Offset, mut to: Offset) -> (Offset, Groups<(u64, u64)>) {
        loop {
            let asked = brokers.iter().filter(|broker| !self.faults.contains_key(broker));
            let answers = join_all(asked.map(async |broker| (*broker, (self.digest)(*broker, from, to).await))).await;
            let mut digests = Vec::new();
            for (broker, answer) in answers {
                let fault = match answer {
                    Ok(Digest { damaged_at: Some(offset), .. }) => Fault::Damaged(offset),
                    Ok(digest) if digest.to <= from => {
                        Fault::Unreadable(format!("nothing could be read at offset {from}"))
                    }
                    Ok(digest) => {
                        digests.push((broker, digest));
                        continue;
                    }
                    Err(error) => Fault::Unreadable(format!("{error:#}")),
                };
                self.faults.insert(broker, fault);
            }
            let ends: BTreeSet<_> = digests.iter().map(|(_, digest)| digest.to.min(to)).collect();
            to = ends.first().copied().unwrap_or(to);
            if ends.len() <= 1 {
                return (to, group(digests.iter().map(|(broker, one)| (*broker, (one.batches, one.checksum)))));
            }
        }
    }

    /// Narrows a range that differs down to its first batch that does, blames the minority, and returns the offset
    /// to go on from.
    async fn blame(&mut self, brokers: &[BrokerId], mut from: Offset, mut to: Offset) -> Offset {
        while to - from > 1 {
            match self.step(brokers, from, from + (to - from) / 2).await {
                (end, groups) if groups.len() > 1 => to = end,
                (end, _) => from = end,
            }
        }
        if let Some(((_, majority), others)) = self.step(brokers, from, to).await.1.split_first() {
            let fault = Fault::Differs { offset: from, from: majority.clone() };
            self.faults.extend(others.iter().flat_map(|(_, brokers)| brokers).map(|broker| (*broker, fault.clone())));
        }
        to
    }
}

pub fn group<T: PartialEq>(answers: impl Iterator<Item = (BrokerId, T)>) -> Groups<T> {
    let mut groups: Groups<T> = Vec::new();
    for (broker, answer) in answers {
        match groups.iter_mut().find(|(other, _)| *other == answer) {
            Some((_, members)) => members.push(broker),
            None => groups.push((answer, vec![broker])),
        }
    }
    groups.sort_by_key(|(_, members)| std::cmp::Reverse(members.len()));
    groups
}

#[cfg(test)]
mod tests {
    use paceline_protocol::{LeaderEpoch, PartitionId, TopicId};

    use super::*;

    /// Each character is a batch of one record; `!` is a damaged one and `_` was compacted away.
    fn compare(logs: &[&str]) -> Vec<(i32, Fault)> {
        let status = |log: &str| ReplicaStatus {
            partition: PartitionId { topic: TopicId(1), index: 0 },
            leader_epoch: LeaderEpoch(0),
            log_start: Offset(0),
            high_watermark: Offset(log.len() as i64),
            log_end: Offset(log.len() as i64),
            compacted_to: Offset(log.rfind('_').map_or(0, |at| at as i64 + 1)),
            purge_version: None,
            bytes: 0,
            copied_bytes: 0,
            lists_keys: true,
            remote_start: None,
        };
        let digest = async |broker: BrokerId, from: Offset, to: Offset| {
            // Each broker stops early, and at another point.
            let to = to.min(from + 3 + broker.0.into());
            let batches = &logs[broker.0 as usize][from.0 as usize..to.0 as usize];
            let checksum = batches.bytes().fold(0, |sum, byte| sum << 8 | u64::from(byte));
            Ok(Digest {
                to,
                batches: batches.len() as u64,
                checksum,
                damaged_at: batches.find('!').map(|at| from + at as i64),
            })
        };
        let statuses: Vec<_> = (0..).zip(logs).map(|(id, log)| (BrokerId(id), status(log))).collect();
        let faults = futures::executor::block_on(Comparison::new(digest).run(&statuses, |_| {}));
        faults.into_iter().map(|(broker, fault)| (broker.0, fault)).collect()
    }

    fn differs(offset: i64, from: &[i32]) -> Fault {
        Fault::Differs { offset: Offset(offset), from: from.iter().copied().map(BrokerId).collect() }
    }

    #[test]
    fn lag_and_compaction_are_no_faults() {
        assert_eq!(compare(&["abcdefghijk", "abcd", "_b__efghijk"]), []);
    }

    #[test]
    fn minority_is_blamed_at_its_first_differing_offset_even_if_it_leads() {
        assert_eq!(compare(&["abcdefgXiYk", "abcdefghijk", "abcdefghijk"]), [(0, differs(7, &[1, 2]))]);
    }

    #[test]
    fn lagging_replica_hides_no_difference_between_the_others() {
        assert_eq!(compare(&["abcdefghijk", "ab", "abcdefghijX"]), [(2, differs(10, &[0]))]);
    }

    #[test]
    fn damage_is_found_in_compacted_stretches_and_in_an_only_copy() {
        assert_eq!(compare(&["abcde", "_!_de"]), [(1, Fault::Damaged(Offset(1)))]);
        assert_eq!(compare(&["abcdefg!"]), [(0, Fault::Damaged(Offset(7)))]);
    }
}
