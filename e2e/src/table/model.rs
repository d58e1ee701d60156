//! What a table's writer sent and was told, and the keys and values that must follow from it.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::Record;

/// Older keys are left alone for good, so that no later write hides what has gone wrong with them.
const ACTIVE_KEYS: usize = 60;

/// A value or a tombstone for one key. The value is the number of its update.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub key: usize,
    pub deletes: bool,
}

/// What the writer was told of an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Committed,
    /// Also while no commit has been asked for.
    Aborted,
    /// The commit had no answer, so either all of it counts or none.
    Unknown,
}

/// Changes that are sent together: one transaction, if the writer uses them.
#[derive(Clone, Debug)]
pub struct Update {
    pub changes: Vec<Change>,
    pub ending: Ending,
}

/// A table's history. An update's number is its place in it.
#[derive(Default)]
pub struct Model {
    pub updates: Vec<Update>,
    active: Vec<usize>,
    next_key: usize,
}

pub fn partition_of(key: usize, partitions: i32) -> i32 {
    key as i32 % partitions
}

pub fn number(bytes: Option<&[u8]>) -> usize {
    let parsed = bytes.and_then(|bytes| str::from_utf8(bytes).ok()?.parse().ok());
    parsed.unwrap_or_else(|| panic!("nobody sent {bytes:?}"))
}

impl Model {
    /// Adds an update that creates a key in each partition, and overwrites and deletes some. A key that is deleted, or
    /// that an aborted update creates, is never written again.
    pub fn plan(&mut self, partitions: i32, will_commit: bool, random: &mut Rng) -> (usize, Vec<Change>) {
        let mut active = self.active.clone();
        let mut changes = Vec::new();
        for _ in 0..partitions {
            if active.len() > ACTIVE_KEYS / 2 {
                changes.push(Change { key: active[random.usize(..active.len())], deletes: false });
                if random.u8(..10) > 0 {
                    changes.push(Change { key: active.remove(random.usize(..active.len())), deletes: true });
                }
            }
            changes.push(Change { key: self.next_key, deletes: false });
            active.push(self.next_key);
            self.next_key += 1;
        }
        if will_commit {
            self.active = active.split_off(active.len().saturating_sub(ACTIVE_KEYS));
        }
        self.updates.push(Update { changes: changes.clone(), ending: Ending::Aborted });
        (self.updates.len() - 1, changes)
    }

    pub fn count(&self, ending: Ending) -> usize {
        self.updates.iter().filter(|update| update.ending == ending).count()
    }

    /// Each transaction writes its number to every partition of a second topic, the ledger. This demands that those
    /// hold exactly the committed ones, and learns from the first how the unanswered ones ended.
    pub fn check_ledger(&mut self, records: &[Record], partitions: i32) -> Result<(), String> {
        for partition in 0..partitions {
            let own = records.iter().filter(|record| record.partition == partition);
            let found: Vec<_> = own.map(|record| number(record.value.as_deref())).collect();
            let distinct: BTreeSet<_> = found.iter().copied().collect();
            let mut expected = BTreeSet::new();
            for (number, update) in self.updates.iter_mut().enumerate() {
                if update.ending == Ending::Unknown {
                    update.ending = if distinct.contains(&number) { Ending::Committed } else { Ending::Aborted };
                }
                expected.extend((update.ending == Ending::Committed).then_some(number));
            }
            if !found.iter().eq(&expected) {
                let [lost, shown] = [(&expected, &distinct), (&distinct, &expected)]
                    .map(|(one, other)| one.difference(other).take(10).collect::<Vec<_>>());
                let doubled = found.len() - distinct.len();
                return Err(format!(
                    "partition {partition} lacks the committed transactions {lost:?}, shows the aborted ones \
                     {shown:?}, and has {doubled} twice; otherwise they are out of order"
                ));
            }
        }
        Ok(())
    }

    /// Demands that a reader of `records` ends up with the values of the committed updates.
    pub fn check_table(&self, records: &[Record]) -> Result<(), String> {
        let mut expected = BTreeMap::new();
        for (number, update) in self.updates.iter().enumerate().filter(|(_, one)| one.ending == Ending::Committed) {
            expected.extend(update.changes.iter().map(|change| (change.key, (!change.deletes).then_some(number))));
        }
        let pair =
            |record: &Record| (number(record.key.as_deref()), record.value.as_deref().map(|value| number(Some(value))));
        let found: BTreeMap<_, _> = records.iter().map(pair).collect();
        let keys: BTreeSet<_> = expected.keys().chain(found.keys()).collect();
        let wrong = keys.into_iter().filter_map(|key| {
            let [found, expected] = [&found, &expected].map(|table| table.get(key).copied().flatten());
            (found != expected).then(|| format!("key {key} is {found:?} and should be {expected:?}"))
        });
        let wrong: Vec<_> = wrong.collect();
        if wrong.is_empty() {
            Ok(())
        } else {
            Err(format!("{} wrong keys: {:?}", wrong.len(), &wrong[..wrong.len().min(5)]))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(partition: i32, key: usize, value: Option<usize>) -> Record {
        let text = |number: usize| number.to_string().into_bytes();
        Record { partition, offset: 0, key: Some(text(key)), value: value.map(text) }
    }

    fn model(updates: &[(usize, bool, Ending)]) -> Model {
        let update = |&(key, deletes, ending)| Update { changes: vec![Change { key, deletes }], ending };
        Model { updates: updates.iter().map(update).collect(), ..Model::default() }
    }

    #[test]
    fn deleted_aborted_and_missing_values_are_found() {
        use Ending::*;
        let model = model(&[(1, false, Committed), (2, false, Committed), (1, true, Committed), (2, false, Aborted)]);
        let (deleted, live) = (record(0, 1, Some(0)), record(0, 2, Some(1)));
        assert_eq!(model.check_table(&[deleted.clone(), live.clone(), record(0, 1, None)]), Ok(()));
        assert!(model.check_table(&[deleted, live.clone()]).is_err());
        assert!(model.check_table(&[live, record(0, 2, Some(3))]).is_err());
        assert!(model.check_table(&[]).is_err());
    }

    #[test]
    fn unanswered_commit_counts_in_every_partition_or_in_none() {
        let check = |written: &[(i32, usize)]| {
            let records: Vec<_> = written.iter().map(|&(partition, value)| record(partition, 0, Some(value))).collect();
            let updates = [Ending::Committed, Ending::Unknown, Ending::Aborted].map(|ending| (0, false, ending));
            model(&updates).check_ledger(&records, 2).is_ok()
        };
        assert!(check(&[(0, 0), (1, 0)]) && check(&[(0, 0), (0, 1), (1, 0), (1, 1)]));
        assert!(!check(&[(0, 0), (0, 1), (1, 0)]) && !check(&[(0, 0), (1, 0), (1, 1)]));
        assert!(!check(&[(0, 0)]) && !check(&[(0, 0), (0, 2), (1, 0), (1, 2)]) && !check(&[(0, 0), (0, 0), (1, 0)]));
    }
}
