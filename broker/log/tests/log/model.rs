//! Any sequence of operations and crashes, against a list of batches in memory.

use std::collections::BTreeMap;

use paceline_log::*;
use paceline_protocol::{LeaderEpoch, Offset};
use paceline_records::{Batch, Builder, Header, batches};
use proptest::prelude::*;

use crate::fixture::*;

#[derive(Clone, Debug)]
enum Step {
    /// Producer 0 has no ID, 1 is idempotent, and the others are transactional.
    Write {
        producer: i64,
        records: Vec<(u8, bool, i64)>,
        large: bool,
        as_follower: bool,
    },
    EndTransaction {
        producer: i64,
        commit: bool,
    },
    NewEpoch {
        save: bool,
    },
    Commit(u16),
    /// It goes below the high watermark only if `unclean`.
    Truncate {
        at: u16,
        unclean: bool,
    },
    RaiseStart(u16),
    Roll,
    Sync,
    Checkpoint,
    /// Prepares a checkpoint, and runs the one that was prepared before.
    LateCheckpoint,
    Compact {
        max_keys: usize,
        max_sort_bytes: u64,
        steps: usize,
    },
    Kill,
    PowerCut {
        at: u16,
        garbage: bool,
    },
}

fn steps(compacting: bool) -> impl Strategy<Value = Vec<Step>> {
    let records = prop::collection::vec((0..6u8, prop::bool::weighted(0.15), 0..500i64), 1..4);
    let write = (0..4i64, records, prop::bool::weighted(0.3), any::<bool>());
    let compact = (2..10usize, prop_oneof![Just(0), 0..2000u64, Just(u64::MAX)], 1..8usize)
        .prop_map(|(max_keys, max_sort_bytes, steps)| Step::Compact { max_keys, max_sort_bytes, steps });
    let unclean = prop::bool::weighted(if compacting { 0.0 } else { 0.3 });
    let step = prop_oneof![
        24 => write.prop_map(|(producer, records, large, as_follower)| Step::Write { producer, records, large, as_follower }),
        8 => (2..4i64, any::<bool>()).prop_map(|(producer, commit)| Step::EndTransaction { producer, commit }),
        2 => any::<bool>().prop_map(|save| Step::NewEpoch { save }),
        6 => any::<u16>().prop_map(Step::Commit),
        2 => (any::<u16>(), unclean).prop_map(|(at, unclean)| Step::Truncate { at, unclean }),
        1 => (0..20_000u16).prop_map(Step::RaiseStart),
        3 => Just(Step::Roll),
        2 => Just(Step::Sync),
        3 => Just(Step::Checkpoint),
        2 => Just(Step::LateCheckpoint),
        6 => if compacting { compact.boxed() } else { Just(Step::Commit(u16::MAX)).boxed() },
        2 => Just(Step::Kill),
        2 => any::<(u16, bool)>().prop_map(|(at, garbage)| Step::PowerCut { at, garbage }),
    ];
    prop::collection::vec(step, 1..120)
}

fn between(low: Offset, high: Offset, fraction: u16) -> Offset {
    low + (high - low).max(0) * i64::from(fraction) / i64::from(u16::MAX)
}

/// Every batch that the log should hold, or has held below its start.
#[derive(Default)]
struct Model {
    batches: Vec<(Header, Vec<u8>)>,
    epoch: i32,
    /// Compaction has begun, so only what consumers see is compared.
    compacted: bool,
    /// A truncation below the start has made the log forget its producers.
    restarted: bool,
    committed: Offset,
    now_ms: i64,
}

impl Model {
    fn of(&self, producer: i64) -> impl DoubleEndedIterator<Item = &Header> {
        self.batches.iter().map(|(header, _)| header).filter(move |header| header.producer_id == producer)
    }

    fn last_sequence(&self, producer: i64) -> i32 {
        self.of(producer).rfind(|header| !header.is_control()).map_or(-1, Header::last_sequence)
    }

    /// The marker that ends the transaction of `header`.
    fn ending(&self, header: &Header) -> Option<(Offset, bool)> {
        let ends = |other: &Header| other.producer_id == header.producer_id && other.is_control();
        let (end, bytes) =
            self.batches.iter().find(|(other, _)| other.base_offset > header.base_offset && ends(other))?;
        Some((end.base_offset, Batch::parse(bytes).unwrap().marker().unwrap().unwrap().commit))
    }

    fn stable(&self, high_watermark: Offset) -> Offset {
        let data = self
            .batches
            .iter()
            .map(|(header, _)| header)
            .filter(|header| header.is_transactional() && !header.is_control());
        let undecided = data.filter(|header| self.ending(header).is_none_or(|(marker, _)| marker >= high_watermark));
        undecided.map(|header| header.base_offset).fold(high_watermark, Offset::min)
    }

    fn consume(&self, start: Offset, stable: Offset) -> Vec<(i64, String, Option<String>)> {
        let mut found = Vec::new();
        for (header, bytes) in
            self.batches.iter().filter(|(header, _)| header.next_offset() <= stable && !header.is_control())
        {
            if !header.is_transactional() || self.ending(header).is_some_and(|(_, commit)| commit) {
                let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
                for record in Batch::parse(bytes).unwrap().records().unwrap().iter().map(Result::unwrap) {
                    if record.offset >= start {
                        found.push((record.offset.0, text(record.key.unwrap()), record.value.map(text)));
                    }
                }
            }
        }
        found
    }

    fn cut(&mut self, end: Offset) {
        self.batches.retain(|(header, _)| header.next_offset() <= end);
    }

    fn write(&mut self, fixture: &mut Fixture, (bytes, header): Built, as_follower: bool) {
        let epoch = LeaderEpoch(self.epoch);
        let header = Header { base_offset: fixture.log.end(), leader_epoch: epoch, ..header };
        let stamped = [&header.prefix(), &bytes[16..]].concat();
        if as_follower || self.restarted {
            fixture.log.append(&stamped, epoch).unwrap();
        } else {
            let (base, last) = (header.base_offset, header.last_offset());
            assert_eq!(fixture.log.stage(bytes, header, epoch), Ok(Staged::Appended { base, last }));
            fixture.log.write_staged().unwrap();
        }
        self.batches.push((header, stamped));
    }

    fn check(&self, fixture: &mut Fixture) {
        let (start, end, high_watermark) = (fixture.log.start(), fixture.log.end(), fixture.log.high_watermark());
        assert_eq!(fixture.log.damage(), []);
        assert!(start <= high_watermark && high_watermark <= end);
        let held: Vec<_> = self.batches.iter().filter(|(header, _)| header.next_offset() > start).collect();
        assert_eq!(end, held.last().map_or(start, |(header, _)| header.next_offset()));
        for (header, _) in &held {
            assert_eq!(fixture.log.epochs().epoch_at(header.last_offset()), Some(header.leader_epoch));
        }
        let contents = fixture.contents();
        assert!(batches(&contents).all(|batch| batch.unwrap().verify().is_ok()));
        if !self.compacted {
            assert!(contents == held.iter().flat_map(|(_, bytes)| bytes).copied().collect::<Vec<u8>>());
            self.check_timestamps(fixture, &contents);
        }
        if self.restarted {
            return;
        }
        for producer in fixture.log.producers().filter(|producer| producer.last_sequence >= 0) {
            assert_eq!(producer.last_sequence, self.last_sequence(producer.id));
        }
        for (header, _) in held.iter().filter(|(header, _)| header.base_sequence >= 0) {
            assert!(
                fixture
                    .log
                    .producers()
                    .any(|producer| producer.id == header.producer_id && producer.last_sequence >= 0)
            );
        }
        let stable = self.stable(high_watermark).max(start);
        assert_eq!(fixture.log.last_stable_offset(high_watermark), stable);
        let (found, expected) = (fixture.consume(), self.consume(start, stable));
        if !self.compacted {
            return assert!(found == expected);
        }
        assert!(found.iter().all(|record| expected.contains(record)));
        let values = |records: Vec<(i64, String, Option<String>)>| {
            let latest: BTreeMap<_, _> =
                records.into_iter().map(|(offset, key, value)| (key, value.map(|_| offset))).collect();
            latest.into_iter().filter(|(_, offset)| offset.is_some()).collect::<Vec<_>>()
        };
        assert_eq!(values(found), values(expected));
    }

    fn check_timestamps(&self, fixture: &mut Fixture, contents: &[u8]) {
        let (start, upto) = (fixture.log.start(), fixture.log.high_watermark());
        let mut stamps = Vec::new();
        for batch in batches(contents).map(Result::unwrap) {
            let records = batch.records().unwrap();
            stamps.extend(records.iter().map(Result::unwrap).map(|record| (record.offset, record.timestamp)));
        }
        stamps.retain(|(offset, _)| (start..upto).contains(offset));
        let pair = |found: Option<Timestamped>| found.map(|found| (found.offset, found.timestamp));
        let found = fixture.log.run(fixture.log.find_timestamp(400, upto)).unwrap();
        assert_eq!(pair(found), stamps.iter().copied().find(|(_, timestamp)| *timestamp >= 400));
        let found = fixture.log.run(fixture.log.find_max_timestamp(upto)).unwrap();
        assert_eq!(pair(found), stamps.iter().copied().rev().max_by_key(|(_, timestamp)| *timestamp));
    }
}

/// Loses what was written from `at` on. Later files survive, as they may.
fn lose_tail(folder: &std::path::Path, at: Offset, garbage: bool) {
    for path in files(folder, "log") {
        let bytes = std::fs::read(&path).unwrap();
        let kept: usize = batches(&bytes)
            .map(Result::unwrap)
            .filter(|batch| batch.header.next_offset() <= at)
            .map(|batch| batch.bytes.len())
            .sum();
        if kept < bytes.len() {
            return if garbage { flip(&path, kept as u64 + 30, 1) } else { cut(&path, kept as u64 + at.0 as u64 % 60) };
        }
    }
}

fn run(segment_bytes: u64, steps: Vec<Step>) {
    let (mut fixture, mut model) = (Fixture::new(segment_bytes), Model::default());
    let mut late: Option<Job<()>> = None;
    for step in steps {
        let log = &mut fixture.log;
        match step {
            Step::Write { producer, records, large, as_follower } => {
                let mut builder = match producer {
                    0 => Builder::new(),
                    1 => Builder::new().producer(1, 0, model.last_sequence(1) + 1),
                    _ => Builder::new().producer(producer, 0, model.last_sequence(producer) + 1).transactional(),
                };
                let value = vec![b'a' + (model.batches.len() % 26) as u8; if large { 9000 } else { 10 }];
                for (key, tombstone, timestamp) in records {
                    builder.push(timestamp, Some(&[b'a' + key]), Some(&value[..]).filter(|_| !tombstone));
                }
                model.write(&mut fixture, builder.finish(), as_follower);
                continue;
            }
            Step::EndTransaction { producer, commit } => {
                model.write(&mut fixture, marker(producer, 0, commit), commit);
                continue;
            }
            Step::NewEpoch { save } => {
                model.epoch += 1;
                log.start_epoch(LeaderEpoch(model.epoch));
                if save {
                    log.save_epochs(model.epoch % 2 == 0).unwrap();
                }
            }
            Step::Commit(at) => {
                let wanted = between(log.high_watermark(), log.end(), at);
                let boundary =
                    model.batches.iter().map(|(header, _)| header.next_offset()).find(|&next| next >= wanted);
                log.set_high_watermark(boundary.unwrap_or(wanted));
                model.committed = model.committed.max(log.high_watermark());
            }
            Step::Truncate { at, unclean } => {
                let to = between(if unclean { Offset(0) } else { model.committed.max(log.start()) }, log.end(), at);
                let start = log.start();
                log.truncate(to).unwrap();
                assert!(log.end() <= to);
                model.cut(to.min(log.end()));
                model.restarted |= log.end() <= start && start > Offset(0);
                model.committed = model.committed.min(log.end());
            }
            Step::RaiseStart(at) => log.raise_start(between(log.start(), log.end(), at)),
            Step::Roll => log.roll().unwrap(),
            Step::Sync => assert_eq!(log.run(log.sync()), Ok(log.end())),
            Step::Checkpoint => fixture.checkpoint(),
            Step::LateCheckpoint => {
                if let Some(job) = late.replace(log.checkpoint().into()) {
                    assert!(matches!(log.run(job), Ok(()) | Err(LogError::Stale)));
                }
            }
            Step::Compact { max_keys, max_sort_bytes, steps } => {
                model.now_ms += 1;
                let config = CompactionConfig {
                    min_dirty_ratio: 0.0,
                    delete_retention_ms: 1,
                    max_keys,
                    max_sort_bytes,
                    ..Default::default()
                };
                model.compacted |= fixture.compact(config, model.now_ms, steps);
            }
            Step::Kill | Step::PowerCut { .. } => {
                let (synced, end) = (log.synced_end(), log.end());
                let (mut survives, mut garbage) = (end, false);
                if let Step::PowerCut { at, garbage: torn } = step {
                    (survives, garbage) = (between(synced, end, at), torn);
                }
                fixture = fixture.crash(|folder| lose_tail(folder, survives, garbage));
                assert!(!fixture.recovery.lost);
                assert!(fixture.log.end() >= synced);
                let had = model.batches.len();
                model.cut(survives);
                if model.batches.len() < had {
                    // Only a new leader writes again at offsets that were lost.
                    model.epoch += 1;
                }
                model.committed = model.committed.min(fixture.log.end());
                if model.compacted {
                    // Compaction may have gone past the checkpoint's stable offset, which its leader raises again.
                    fixture.log.set_high_watermark(model.committed);
                }
            }
        }
        model.check(&mut fixture);
    }
    fixture.checkpoint();
    let mut fixture = fixture.crash(|_| {});
    assert!(!fixture.recovery.lost && (model.compacted || fixture.recovery.read_bytes == 0));
    fixture.scrub();
    model.check(&mut fixture);
    assert_eq!(fixture.log.take_suspect(), None);
    let on_disk: u64 = files(fixture.log.path(), "log").iter().map(|path| size(path)).sum();
    assert_eq!(on_disk, fixture.log.bytes());
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn any_history_recovers_to_a_prefix(segment_bytes in 500..200_000u64, steps in steps(false)) {
        run(segment_bytes, steps);
    }

    #[test]
    fn compaction_never_changes_the_latest_values(segment_bytes in 500..80_000u64, steps in steps(true)) {
        run(segment_bytes, steps);
    }
}
