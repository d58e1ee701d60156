//! What compaction removes, and when. The model test shows what it keeps.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use paceline_log::*;
use paceline_protocol::Offset;
use paceline_records::{Builder, batches};

use crate::fixture::*;

const CONFIG: CompactionConfig = CompactionConfig {
    min_dirty_ratio: 0.5,
    min_lag_ms: 0,
    max_lag_ms: i64::MAX,
    delete_retention_ms: 100,
    max_keys: 100,
    max_sort_bytes: 0,
    has_retention: false,
};

fn put(fixture: &mut Fixture, key: &str, value: Option<&str>) {
    fixture.write(record(Builder::new(), key, value));
}

fn offsets(fixture: &mut Fixture) -> Vec<i64> {
    let mut found = Vec::new();
    for batch in batches(&fixture.contents()).map(Result::unwrap) {
        found.extend(batch.records().unwrap().iter().map(|record| record.unwrap().offset.0));
    }
    found
}

fn live_keys(fixture: &mut Fixture) -> Vec<String> {
    let latest: std::collections::BTreeMap<_, _> =
        fixture.consume().into_iter().map(|(_, key, value)| (key, value)).collect();
    latest.into_iter().filter_map(|(key, value)| value.and(Some(key))).collect()
}

#[test]
fn tombstone_stays_for_its_retention() {
    let mut fixture = Fixture::new(1 << 20);
    for (key, value) in [("a", Some("1")), ("b", Some("1")), ("a", Some("2")), ("b", None)] {
        put(&mut fixture, key, value);
    }
    fixture.settle();
    assert!(!fixture.compact(CompactionConfig { min_lag_ms: 5000, ..CONFIG }, 2000, 99));
    assert!(fixture.compact(CONFIG, 2000, 99));
    assert_eq!(offsets(&mut fixture), [2, 3]);
    fixture.checkpoint();
    let mut fixture = fixture.crash(|_| {});
    assert!(!fixture.compact(CONFIG, 2099, 99));
    assert!(fixture.compact(CONFIG, 2100, 99));
    assert_eq!(offsets(&mut fixture), [2]);
    assert!(!fixture.compact(CONFIG, 9000, 99));
}

#[test]
fn pass_ends_when_segments_leave_for_the_object_store() {
    let mut fixture = Fixture::new(1);
    for (key, value) in [("a", Some("1")), ("b", Some("1")), ("a", None)] {
        put(&mut fixture, key, value);
    }
    fixture.log.prepare_eviction(Offset(2));
    fixture.settle();
    assert!(fixture.compact(CONFIG, 2000, 99));
    let job = fixture.log.plan_compaction(CONFIG, Expiry::at(9000), Arc::new(|_| true)).unwrap();
    let mut pass = fixture.log.run(job).unwrap();
    fixture.log.evict(Offset(2)).unwrap();
    while let Some(job) = fixture.log.compact(pass, Expiry::at(9000)) {
        pass = fixture.log.run(job).unwrap().0;
    }
    assert_eq!(offsets(&mut fixture), [2], "the bucket may have the value that this tombstone deletes");
}

#[test]
fn small_map_takes_several_passes_and_segments_merge() {
    let mut fixture = Fixture::new(1000);
    (0..200).for_each(|index| put(&mut fixture, &(index % 10).to_string(), Some("value")));
    fixture.settle();
    let config = CompactionConfig { max_keys: 7, min_dirty_ratio: 0.0, ..CONFIG };
    assert!((0..100).take_while(|_| fixture.compact(config, 0, 99)).count() > 20);
    assert_eq!(offsets(&mut fixture), (190..200).collect::<Vec<_>>());
    fixture.checkpoint();
    assert!(files(fixture.log.path(), "log").len() <= 4);
}

const SORTING: CompactionConfig =
    CompactionConfig { max_keys: 16, max_sort_bytes: u64::MAX, min_dirty_ratio: 0.0, ..CONFIG };

fn put_keys(fixture: &mut Fixture, keys: std::ops::Range<i64>) {
    keys.for_each(|key| put(fixture, &key.to_string(), Some("value")));
    fixture.settle();
}

#[test]
fn keys_beyond_memory_take_one_pass_which_also_reaches_the_compacted_part() {
    let mut fixture = Fixture::new(5000);
    put_keys(&mut fixture, 0..600);
    put_keys(&mut fixture, 0..600);
    assert_eq!([0, 0].map(|now_ms| fixture.compact(SORTING, now_ms, 999)), [true, false]);
    assert_eq!(offsets(&mut fixture), Vec::from_iter(600..1200));
    put_keys(&mut fixture, 100..700);
    assert_eq!([0, 0].map(|now_ms| fixture.compact(SORTING, now_ms, 999)), [true, false]);
    assert_eq!(offsets(&mut fixture), Vec::from_iter((600..700).chain(1200..1800)));
}

#[test]
fn sort_covers_what_it_has_room_for_and_leaves_the_rest_to_the_map() {
    let mut fixture = Fixture::new(5000);
    put_keys(&mut fixture, 0..100);
    put_keys(&mut fixture, 0..100);
    fixture.compact(CompactionConfig { max_sort_bytes: 150 * 48, ..SORTING }, 0, 999);
    assert_eq!(offsets(&mut fixture), Vec::from_iter(50..200));
    fixture.compact(CompactionConfig { max_sort_bytes: 50 * 48, ..SORTING }, 0, 999);
    assert_eq!(offsets(&mut fixture), Vec::from_iter(66..200));
}

#[test]
fn sort_that_is_stopped_anywhere_leaves_no_file() {
    let mut fixture = Fixture::new(5000);
    put_keys(&mut fixture, 0..100);
    put_keys(&mut fixture, 0..100);
    let before = files(fixture.log.path(), "");
    for allowed in 0.. {
        let calls = AtomicUsize::new(0);
        let pace = Arc::new(move |_| calls.fetch_add(1, Relaxed) < allowed);
        let job = fixture.log.plan_compaction(SORTING, Expiry::at(0), pace).unwrap();
        let outcome = fixture.log.run(job);
        assert_eq!(files(fixture.log.path(), ""), before);
        match outcome {
            Ok(pass) => return assert!(pass.has_sorted() && allowed > 300),
            Err(error) => assert_eq!(error, LogError::Stopped),
        }
    }
}

#[test]
fn sort_outlasts_retention_but_not_a_rewrite() {
    let mut fixture = Fixture::new(5000);
    put_keys(&mut fixture, 0..100);
    put_keys(&mut fixture, 50..100);
    let plan = |log: &Log| log.plan_compaction(SORTING, Expiry::at(0), Arc::new(|_| true)).unwrap().run();
    let (first, second) = (plan(&fixture.log), plan(&fixture.log));
    fixture.log.expire(Retention { ms: None, bytes: Some(fixture.log.bytes() - 5000) }, 0).unwrap();
    assert!(fixture.log.start() > Offset(50));
    let mut pass = fixture.log.finish(first).unwrap();
    while let Some(job) = fixture.log.compact(pass, Expiry::at(0)) {
        pass = fixture.log.run(job).unwrap().0;
    }
    assert_eq!(offsets(&mut fixture), Vec::from_iter(100..150));
    assert_eq!(fixture.log.finish(second).err(), Some(LogError::Stale));
}

#[test]
fn tombstone_that_was_truncated_away_leaves_the_log_due_only_once() {
    let mut fixture = Fixture::new(1 << 20);
    put(&mut fixture, "a", Some("1"));
    put(&mut fixture, "b", None);
    fixture.settle();
    fixture.compact(CONFIG, 0, 99);
    let mut follower = Fixture::new(1 << 20);
    follower.log.append(&fixture.contents(), EPOCH).unwrap();
    follower.log.truncate(Offset(1)).unwrap();
    follower.settle();
    assert_eq!([500, 501].map(|now_ms| follower.compact(CONFIG, now_ms, 99)), [true, false]);
}

#[test]
fn compacted_log_that_loses_committed_records_begins_again() {
    let mut fixture = Fixture::new(1 << 20);
    ["b", "a", "a"].into_iter().for_each(|key| put(&mut fixture, key, Some("value")));
    fixture.settle();
    fixture.compact(CONFIG, 0, 99);
    fixture.log.truncate(Offset(2)).unwrap();
    assert_eq!(fixture.log.end(), Offset(0));
}

#[test]
fn deleted_key_never_returns_wherever_the_map_fills_and_the_pass_stops() {
    let batch =
        [("a", Some("1")), ("gone", Some("old")), ("gone", None), ("b", Some("1")), ("early", None), ("c", Some("1"))];
    let limits = (1..7).flat_map(|max_keys| (0..8).map(move |sorted_records| (max_keys, sorted_records * 48)));
    for ((max_keys, max_sort_bytes), steps) in limits.flat_map(|limits| [1, 2, 99].map(|steps| (limits, steps))) {
        let mut fixture = Fixture::new(100);
        put(&mut fixture, "early", Some("old"));
        let mut builder = Builder::new();
        batch.iter().for_each(|(key, value)| builder.push(1000, Some(key.as_bytes()), value.map(str::as_bytes)));
        fixture.write(builder.finish());
        for round in 0..20 {
            fixture.settle();
            let steps = if round % 2 == 0 { steps } else { 99 };
            let config = CompactionConfig { max_keys, max_sort_bytes, min_dirty_ratio: 0.0, ..CONFIG };
            fixture.compact(config, round * 100, steps);
            assert_eq!(live_keys(&mut fixture), ["a", "b", "c"], "{config:?}, {steps} steps, round {round}");
        }
        assert_eq!(offsets(&mut fixture), [1, 4, 6]);
    }
}

#[test]
fn horizon_from_another_copy_does_not_count_until_this_one_has_lost_the_older_records() {
    let (mut leader, mut follower) = (Fixture::new(100), Fixture::new(100));
    put(&mut leader, "gone", Some("old"));
    follower.log.append(&leader.contents(), EPOCH).unwrap();
    put(&mut leader, "gone", None);
    leader.settle();
    leader.compact(CONFIG, 0, 99);
    follower.log.append(&leader.read(Offset(1), END, 5000).unwrap().to_bytes().unwrap(), EPOCH).unwrap();
    follower.settle();
    follower.compact(CONFIG, 1000, 99);
    assert_eq!(offsets(&mut follower), [1]);
    follower.compact(CONFIG, 1100, 99);
    assert_eq!((offsets(&mut follower), follower.log.purged().to), (vec![], Offset(2)));
}

#[test]
fn tombstone_stays_while_another_replica_needs_it() {
    let mut fixture = Fixture::new(1 << 20);
    put(&mut fixture, "gone", None);
    fixture.settle();
    fixture.compact(CONFIG, 0, 99);
    let is_due = |needed_from| {
        let expiry = Expiry { now_ms: 1000, needed_from: Offset(needed_from) };
        fixture.log.plan_compaction(CONFIG, expiry, Arc::new(|_| true)).is_some()
    };
    assert_eq!([0, 1].map(is_due), [false, true]);
}

#[test]
fn copy_to_another_volume_keeps_no_value_whose_tombstone_is_purged_meanwhile() {
    for passes in 1..4 {
        let mut fixture = Fixture::new(100);
        for (key, value) in [("gone", Some("old")), ("kept", Some("1")), ("gone", None)] {
            put(&mut fixture, key, value);
        }
        fixture.settle();
        let directory = scratch();
        let target = Volume::open(directory.path(), paceline_protocol::BrokerId(0), Files::new(3)).unwrap();
        let mut transfer = target.begin_transfer("orders", ID).unwrap();
        let lookup = transfer.next(&fixture.log, 1).unwrap();
        transfer.write(fixture.log.resolve(lookup).unwrap().as_ref()).unwrap();
        (0..passes).for_each(|pass| _ = fixture.compact(CONFIG, pass * 100, 99));
        transfer.swap(&mut fixture.log, &fixture.volume, &target).unwrap();
        for pass in passes..8 {
            assert_eq!(live_keys(&mut fixture), ["kept"]);
            fixture.settle();
            fixture.compact(CONFIG, pass * 100, 99);
        }
        assert_eq!(offsets(&mut fixture), [1]);
    }
}

#[test]
fn little_new_data_waits_for_the_maximum_lag() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.fill(10);
    fixture.settle();
    assert!(fixture.compact(CONFIG, 0, 99));
    put(&mut fixture, "0", Some("new"));
    fixture.settle();
    assert!(!fixture.compact(CONFIG, i64::MAX - 1, 99));
    assert!(fixture.compact(CompactionConfig { max_lag_ms: 1000, ..CONFIG }, i64::MAX - 1, 99));
    assert_eq!(offsets(&mut fixture)[0], 1);
}

#[test]
fn aborted_records_go_first_then_their_marker_and_a_refill_still_knows_the_producer() {
    let mut fixture = Fixture::new(1 << 20);
    let within = |sequence| Builder::new().producer(1, 0, sequence).transactional();
    fixture.write(record(within(0), "a", Some("committed")));
    fixture.write(marker(1, 0, true));
    fixture.write(record(within(1), "a", Some("aborted")));
    fixture.write(marker(1, 0, false));
    fixture.write(marker(1, 0, false));
    fixture.settle();
    fixture.write(record(Builder::new().producer(2, 0, 0).transactional(), "a", Some("open")));
    fixture.settle();
    fixture.compact(CONFIG, 0, 99);
    assert_eq!(offsets(&mut fixture), [0, 1, 3, 4, 5]);
    fixture.compact(CONFIG, 100, 99);
    assert_eq!(offsets(&mut fixture), [0, 1, 4, 5]);
    assert!(!fixture.compact(CONFIG, 200, 99));
    let mut refilled = Fixture::new(1 << 20);
    refilled.log.append(&fixture.contents(), EPOCH).unwrap();
    refilled.log.set_high_watermark(END);
    assert_eq!(refilled.log.producers().collect::<Vec<_>>(), fixture.log.producers().collect::<Vec<_>>());
    assert_eq!(refilled.consume(), [(0, "a".into(), Some("committed".into()))]);
}

#[test]
fn segment_that_two_passes_bring_back_to_its_checkpointed_size_is_read_again_after_a_crash() {
    let mut fixture = Fixture::new(100);
    for keys in [["a", "a"], ["b", "b"]] {
        let mut builder = Builder::new();
        keys.iter().for_each(|key| builder.push(1000, Some(key.as_bytes()), Some(b"value")));
        fixture.write(builder.finish());
    }
    let mut builder = Builder::new();
    ["a", "b"].iter().for_each(|key| builder.push(1000, Some(key.as_bytes()), Some(b"value")));
    fixture.write(builder.finish());
    fixture.settle();
    let first = files(fixture.log.path(), "log").remove(0);
    let checkpointed = size(&first);
    fixture.compact(CompactionConfig { max_keys: 1, ..CONFIG }, 0, 99);
    assert_ne!(size(&first), checkpointed);
    fixture.compact(CONFIG, 0, 99);
    assert_eq!(size(&first), checkpointed);
    assert_eq!(offsets(&mut fixture.crash(|_| {})), [4, 5]);
}

#[test]
fn marker_that_expired_as_its_producers_last_batch_goes_soon_after_the_next() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.write(marker(1, 0, false));
    fixture.settle();
    assert_eq!([0, 100, 200].map(|now_ms| fixture.compact(CONFIG, now_ms, 99)), [true, true, false]);
    fixture.write(record(Builder::new().producer(1, 0, 0), "key", Some("a value that is larger than a marker")));
    fixture.settle();
    assert_eq!([200, 300].map(|now_ms| fixture.compact(CONFIG, now_ms, 99)), [true, true]);
    assert_eq!(offsets(&mut fixture), [1]);
}

#[test]
fn copy_that_damage_has_left_short_does_not_take_the_logs_place() {
    let mut fixture = Fixture::new(1 << 20);
    ["a", "a"].into_iter().for_each(|key| put(&mut fixture, key, Some("value")));
    fixture.settle();
    fixture.compact(CONFIG, 0, 99);
    // The one batch that is left now claims offset 0 for 1.
    flip(&files(fixture.log.path(), "log")[0], 7, 1);
    let directory = scratch();
    let target = Volume::open(directory.path(), paceline_protocol::BrokerId(0), Files::new(3)).unwrap();
    let swapped = target.begin_transfer("orders", ID).unwrap().swap(&mut fixture.log, &fixture.volume, &target);
    assert!(matches!(swapped, Err(LogError::Damaged { .. })), "{swapped:?}");
    assert_eq!((fixture.log.end(), fixture.log.take_suspect()), (Offset(2), Some(Offset(1))));
}

#[test]
fn damage_that_a_copy_meets_is_put_up_for_the_scrub() {
    let mut fixture = Fixture::new(1 << 20);
    ["a", "b"].into_iter().for_each(|key| put(&mut fixture, key, Some("value")));
    fixture.settle();
    let file = files(fixture.log.path(), "log").remove(0);
    flip(&file, size(&file) - 2, 1);
    let directory = scratch();
    let target = Volume::open(directory.path(), paceline_protocol::BrokerId(0), Files::new(3)).unwrap();
    let swapped = target.begin_transfer("orders", ID).unwrap().swap(&mut fixture.log, &fixture.volume, &target);
    assert!(matches!(swapped, Err(LogError::Damaged { .. })), "{swapped:?}");
    assert_eq!(fixture.log.take_suspect(), Some(Offset(1)));
}
