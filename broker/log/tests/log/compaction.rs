//! What compaction removes, and when. The model test shows what it keeps.

use paceline_log::*;
use paceline_records::{Builder, batches};

use crate::fixture::*;

const CONFIG: CompactionConfig = CompactionConfig {
    min_dirty_ratio: 0.5,
    min_lag_ms: 0,
    max_lag_ms: i64::MAX,
    delete_retention_ms: 100,
    max_keys: 100,
};

fn settle(fixture: &mut Fixture) {
    fixture.log.roll().unwrap();
    fixture.log.set_high_watermark(END);
    fixture.checkpoint();
}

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

#[test]
fn tombstone_stays_for_its_retention() {
    let mut fixture = Fixture::new(1 << 20);
    for (key, value) in [("a", Some("1")), ("b", Some("1")), ("a", Some("2")), ("b", None)] {
        put(&mut fixture, key, value);
    }
    settle(&mut fixture);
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
fn small_map_takes_several_passes_and_segments_merge() {
    let mut fixture = Fixture::new(1000);
    (0..200).for_each(|index| put(&mut fixture, &(index % 10).to_string(), Some("value")));
    settle(&mut fixture);
    let config = CompactionConfig { max_keys: 7, min_dirty_ratio: 0.0, ..CONFIG };
    assert!((0..100).take_while(|_| fixture.compact(config, 0, 99)).count() > 20);
    assert_eq!(offsets(&mut fixture), (190..200).collect::<Vec<_>>());
    fixture.checkpoint();
    assert!(files(fixture.log.path(), "log").len() <= 4);
}

#[test]
fn tombstone_that_was_truncated_away_leaves_the_log_due_only_once() {
    let mut fixture = Fixture::new(1 << 20);
    put(&mut fixture, "a", Some("1"));
    put(&mut fixture, "b", None);
    settle(&mut fixture);
    fixture.compact(CONFIG, 0, 99);
    fixture.log.truncate(paceline_protocol::Offset(1)).unwrap();
    settle(&mut fixture);
    assert_eq!([500, 501].map(|now_ms| fixture.compact(CONFIG, now_ms, 99)), [true, false]);
}

#[test]
fn little_new_data_waits_for_the_maximum_lag() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.fill(10);
    settle(&mut fixture);
    assert!(fixture.compact(CONFIG, 0, 99));
    put(&mut fixture, "0", Some("new"));
    settle(&mut fixture);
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
    settle(&mut fixture);
    fixture.write(record(Builder::new().producer(2, 0, 0).transactional(), "a", Some("open")));
    settle(&mut fixture);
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
