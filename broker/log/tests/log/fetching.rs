//! What a consumer gets from a compacted log.

use paceline_log::*;
use paceline_protocol::Offset;
use paceline_records::{Builder, batches};

use crate::fixture::*;

const CONFIG: CompactionConfig = CompactionConfig {
    min_dirty_ratio: 0.0,
    min_lag_ms: 0,
    max_lag_ms: i64::MAX,
    delete_retention_ms: 1,
    max_keys: 100,
    max_sort_bytes: u64::MAX,
    has_retention: false,
};

fn first_record_from(fixture: &mut Fixture, from: i64) -> Option<i64> {
    let lookup = fixture.log.fetch(Offset(from), END, 1, false).unwrap();
    let fetched = fixture.log.resolve(lookup).unwrap()?;
    let mut offsets = Vec::new();
    for batch in batches(&fetched.slice.to_bytes().unwrap()).map(Result::unwrap) {
        offsets.extend(batch.records().unwrap().iter().map(|record| record.unwrap().offset.0));
    }
    let found = offsets.into_iter().find(|&offset| offset >= from);
    assert_eq!(found.is_some(), fetched.has_records);
    found
}

#[test]
fn smallest_fetch_from_any_offset_holds_the_next_record() {
    let mut fixture = Fixture::new(200);
    // Each producer's only batch stays, with its first record or with none.
    for producer in 0..20 {
        let mut builder = Builder::new().producer(producer, 0, 0);
        let first = if producer % 5 == 0 { format!("own {producer}") } else { "shared".to_owned() };
        [first.as_str(), "shared"].iter().for_each(|key| builder.push(1000, Some(key.as_bytes()), Some(b"value")));
        fixture.write(builder.finish());
    }
    fixture.write(record(Builder::new(), "shared", None));
    fixture.settle();
    (0..3).for_each(|now_ms| _ = fixture.compact(CONFIG, now_ms, 99));
    for from in 0..41 {
        let next = [0, 10, 20, 30].into_iter().find(|&offset| offset >= from);
        assert_eq!(first_record_from(&mut fixture, from), next, "from {from}");
    }
    assert_eq!(fixture.fetch(Offset(31), END).unwrap().slice.next_offset, Offset(41));
    fixture.write(record(Builder::new(), "later", Some("value")));
    assert_eq!(first_record_from(&mut fixture, 31), Some(41));
}

#[test]
fn abort_whose_marker_is_purged_hides_no_later_commit_even_from_a_fetch_under_way() {
    let mut fixture = Fixture::new(1 << 20);
    for (sequence, key) in ["aborted", "a", "b"].into_iter().enumerate() {
        fixture.write(record(Builder::new().producer(1, 0, sequence as i32).transactional(), key, Some("value")));
        fixture.write(marker(1, 0, key != "aborted"));
    }
    fixture.settle();
    let Ok(Lookup::Job(early)) = fixture.log.fetch(Offset(0), END, 5000, true) else { panic!("it was in memory") };
    (0..3).for_each(|now_ms| _ = fixture.compact(CONFIG, now_ms, 99));
    assert_eq!(fixture.log.purged().to, Offset(2));
    assert!(matches!(fixture.log.run(early), Err(LogError::Stale)));
    let committed = [(2, "a".into(), Some("value".into())), (4, "b".into(), Some("value".into()))];
    assert_eq!(fixture.consume(), committed);
    assert_eq!(fixture.crash(|_| {}).consume(), committed);
}

#[test]
fn aborts_are_found_across_a_long_transaction_also_after_a_truncation() {
    let mut fixture = Fixture::new(1 << 20);
    let mut sequences = [0; 3];
    let mut write = |fixture: &mut Fixture, producer: usize| {
        let builder = Builder::new().producer(producer as i64, 0, sequences[producer]).transactional();
        fixture.write(record(builder, "key", Some("value")));
        sequences[producer] += 1;
    };
    let aborts_at = |fixture: &mut Fixture, from: i64| {
        let lookup = fixture.log.fetch(Offset(from), Offset(from + 1), 1, true).unwrap();
        let aborted = fixture.log.resolve(lookup).unwrap().unwrap().aborted;
        Vec::from_iter(aborted.iter().map(|abort| (abort.producer_id, abort.first_offset.0)))
    };
    write(&mut fixture, 0);
    for _ in 0..1000 {
        write(&mut fixture, 1);
        fixture.write(marker(1, 0, false));
    }
    assert_eq!(aborts_at(&mut fixture, 1), [(1, 1)]);
    // The long transaction's abort now lands in a block that has been summarized.
    fixture.log.truncate(Offset(1201)).unwrap();
    fixture.write(marker(0, 0, false));
    for _ in 0..1000 {
        write(&mut fixture, 2);
        fixture.write(marker(2, 0, false));
    }
    for from in [1, 511, 513, 1199] {
        assert_eq!(aborts_at(&mut fixture, from), [(1, from), (0, 0)]);
    }
    assert_eq!(aborts_at(&mut fixture, 1202), [(2, 1202)]);
}
