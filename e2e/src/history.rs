//! What clients were told, and the check of it against what the topic holds in the end.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::{Acks, Client, Record, wait_for};

/// One write of a workload. Its number is its place in the history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub partition: i32,
    pub sent: Instant,
    pub outcome: Outcome,
}

/// What the producer was told of a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Waiting,
    /// With its offset, if the broker still knew it when a retry came.
    Acknowledged(Option<i64>),
    /// It may be in the log all the same.
    Failed(String),
}

impl Write {
    pub fn is_acknowledged(&self) -> bool {
        matches!(self.outcome, Outcome::Acknowledged(_))
    }
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    /// An acknowledged write is not in its partition.
    Lost {
        write: usize,
        partition: i32,
        offset: Option<i64>,
    },
    /// It is there, but not at the offset that was acknowledged.
    Moved {
        write: usize,
        partition: i32,
        acknowledged: i64,
        found: i64,
    },
    Doubled {
        write: usize,
        partition: i32,
        offsets: Vec<i64>,
    },
    /// It follows an acknowledged write that was sent after it.
    Reordered {
        write: usize,
        partition: i32,
        offset: i64,
    },
    /// Nobody sent this record to this partition.
    Garbled {
        partition: i32,
        offset: i64,
    },
    /// A consumer read a record that is no longer at that offset.
    Retracted {
        write: usize,
        partition: i32,
        offset: i64,
    },
    /// A consumer got an offset that it had already passed.
    Rewound {
        partition: i32,
        offset: i64,
    },
    /// A client gave up, which it does only when the cluster contradicts itself.
    Client(String),
}

/// One of the workload's records, where it was read. Its number is missing if its value was never sent.
#[derive(Clone, Copy, Debug)]
struct Sighting {
    partition: i32,
    offset: i64,
    write: Option<usize>,
}

/// Everything that a workload sent, was told and read.
#[derive(Clone, Debug)]
pub struct History {
    pub writes: Vec<Write>,
    /// The longest time from sending a write to its answer.
    pub longest_wait: Duration,
    pub(crate) fatal: Option<String>,
    pub(crate) reader_error: Option<String>,
    topic: String,
    acks: Acks,
    /// Starts each value, so that several workloads can share a topic.
    prefix: String,
    value_bytes: usize,
    sightings: Vec<Sighting>,
}

impl History {
    pub(crate) fn new(topic: &str, acks: Acks, value_bytes: usize) -> Self {
        Self {
            writes: Vec::new(),
            longest_wait: Duration::ZERO,
            fatal: None,
            reader_error: None,
            topic: topic.into(),
            acks,
            prefix: format!("{:08x}:", fastrand::u32(..)),
            value_bytes,
            sightings: Vec::new(),
        }
    }

    pub(crate) fn value(&self, write: usize) -> Vec<u8> {
        let mut value = format!("{}{write}:", self.prefix).into_bytes();
        value.resize(self.value_bytes.max(value.len()), b"abcdefghijklmnopqrstuvwxyz"[write % 26]);
        value
    }

    fn sight(&self, record: &Record) -> Option<Sighting> {
        let value = record.value.as_deref()?;
        let digits = value.strip_prefix(self.prefix.as_bytes())?.split(|byte| *byte == b':').next()?;
        let write = str::from_utf8(digits).ok().and_then(|digits| digits.parse::<usize>().ok()).filter(|number| {
            self.writes.get(*number).is_some_and(|write| write.partition == record.partition)
                && self.value(*number) == value
        });
        Some(Sighting { partition: record.partition, offset: record.offset, write })
    }

    pub(crate) fn observe(&mut self, record: &Record) {
        self.sightings.extend(self.sight(record));
    }

    pub fn acknowledged(&self) -> usize {
        self.writes.iter().filter(|write| write.is_acknowledged()).count()
    }

    /// The writes that ended in an error.
    pub fn failures(&self) -> impl Iterator<Item = &Write> {
        self.writes.iter().filter(|write| matches!(write.outcome, Outcome::Failed(_)))
    }

    /// Reads the topic back and demands that no promise was broken.
    #[track_caller]
    pub fn verify(&self, client: &Client) {
        assert!(self.acknowledged() > 0, "nothing was acknowledged, so there is nothing to check");
        // A write is acknowledged at acks=1 before consumers may see it, and a new leader's high watermark starts
        // out stale. Records that are missing from the very end may therefore still appear; no others can.
        let violations = wait_for(&format!("the last acknowledged records of {}", self.topic), || {
            let records = client.read_all(&self.topic);
            let ends: BTreeMap<_, _> = records.iter().map(|record| (record.partition, record.offset)).collect();
            let violations = self.check(&records);
            let may_appear = |violation: &Violation| match violation {
                Violation::Lost { partition, offset: Some(offset), .. }
                | Violation::Retracted { partition, offset, .. } => Some(offset) > ends.get(partition),
                _ => false,
            };
            if !violations.is_empty() && violations.iter().all(may_appear) {
                return Err(summary(&violations));
            }
            Ok(violations)
        });
        assert!(violations.is_empty(), "{}: {}", self.topic, summary(&violations));
    }

    /// The promises that are broken if the topic holds `records`, each partition's in order.
    pub fn check(&self, records: &[Record]) -> Vec<Violation> {
        let mut violations: Vec<_> =
            self.fatal.iter().chain(&self.reader_error).cloned().map(Violation::Client).collect();
        let exact = self.acks == Acks::All;

        let mut offsets = vec![Vec::new(); self.writes.len()];
        let mut latest = BTreeMap::new();
        for Sighting { partition, offset, write } in records.iter().filter_map(|record| self.sight(record)) {
            let Some(write) = write else {
                violations.push(Violation::Garbled { partition, offset });
                continue;
            };
            offsets[write].push(offset);
            if exact && self.writes[write].is_acknowledged() && latest.insert(partition, write) > Some(write) {
                violations.push(Violation::Reordered { write, partition, offset });
            }
        }

        for (write, (Write { partition, outcome, .. }, found)) in self.writes.iter().zip(&offsets).enumerate() {
            let partition = *partition;
            if exact && found.len() > 1 {
                violations.push(Violation::Doubled { write, partition, offsets: found.clone() });
            }
            match (outcome, found.first()) {
                (&Outcome::Acknowledged(offset), None) => violations.push(Violation::Lost { write, partition, offset }),
                (&Outcome::Acknowledged(Some(acknowledged)), Some(&first)) if !found.contains(&acknowledged) => {
                    violations.push(Violation::Moved { write, partition, acknowledged, found: first });
                }
                _ => {}
            }
        }

        let mut positions = BTreeMap::new();
        for &Sighting { partition, offset, write } in &self.sightings {
            if positions.insert(partition, offset) >= Some(offset) {
                violations.push(Violation::Rewound { partition, offset });
            }
            match write {
                None => violations.push(Violation::Garbled { partition, offset }),
                Some(write) if offsets[write].contains(&offset) => {}
                Some(write) => violations.push(Violation::Retracted { write, partition, offset }),
            }
        }
        violations
    }
}

fn summary(violations: &[Violation]) -> String {
    format!("{} broken promises, first {:?}", violations.len(), &violations[..violations.len().min(10)])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three writes to one partition, acknowledged at offsets 0 to 2.
    fn history(acks: Acks) -> History {
        let write = |offset| Write { partition: 0, sent: Instant::now(), outcome: Outcome::Acknowledged(Some(offset)) };
        History { writes: (0..3).map(write).collect(), ..History::new("orders", acks, 30) }
    }

    fn log(history: &History, writes: &[usize]) -> Vec<Record> {
        let record = |(offset, write): (i64, &usize)| Record {
            partition: 0,
            offset,
            key: None,
            value: Some(history.value(*write)),
        };
        (0..).zip(writes).map(record).collect()
    }

    #[test]
    fn lost_doubled_and_reordered_records_are_found() {
        let history = history(Acks::All);
        let check = |writes| history.check(&log(&history, writes));
        assert_eq!(check(&[0, 1, 2]), []);
        assert_eq!(check(&[0, 1]), [Violation::Lost { write: 2, partition: 0, offset: Some(2) }]);
        assert_eq!(check(&[0, 1, 2, 2]), [Violation::Doubled { write: 2, partition: 0, offsets: vec![2, 3] }]);
        assert!(check(&[0, 2, 1]).contains(&Violation::Reordered { write: 1, partition: 0, offset: 2 }));
        assert!(check(&[0, 2]).contains(&Violation::Moved { write: 2, partition: 0, acknowledged: 2, found: 1 }));
    }

    #[test]
    fn acks_one_may_double_a_record_but_not_lose_one() {
        let history = history(Acks::One);
        assert_eq!(history.check(&log(&history, &[0, 1, 2, 1])), []);
        assert_eq!(history.check(&log(&history, &[0, 1])).len(), 1);
    }

    #[test]
    fn changed_bytes_are_found() {
        let history = history(Acks::All);
        let mut records = log(&history, &[0, 1, 2]);
        records[1].value.as_mut().unwrap()[29] ^= 1;
        assert!(history.check(&records).contains(&Violation::Garbled { partition: 0, offset: 1 }));
    }

    #[test]
    fn what_a_consumer_saw_must_stay_even_if_it_was_never_acknowledged() {
        let mut history = history(Acks::All);
        history.writes[2].outcome = Outcome::Failed("timed out".into());
        let records = log(&history, &[0, 1, 2]);
        assert_eq!(history.check(&records[..2]), []);
        history.observe(&records[2]);
        assert_eq!(history.check(&records[..2]), [Violation::Retracted { write: 2, partition: 0, offset: 2 }]);
        history.observe(&records[1]);
        assert_eq!(history.check(&records), [Violation::Rewound { partition: 0, offset: 1 }]);
    }
}
