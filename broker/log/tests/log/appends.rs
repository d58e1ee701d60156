//! Appending, reading, producers, epochs and retention.

use paceline_log::*;
use paceline_protocol::{LeaderEpoch, Moment, Offset};
use paceline_records::{Builder, batches};

use crate::fixture::*;

fn sequenced(producer: i64, epoch: i16, sequence: i32) -> Built {
    record(Builder::new().producer(producer, epoch, sequence), "key", Some("value"))
}

fn stage(fixture: &mut Fixture, (bytes, header): Built) -> Result<Staged, i16> {
    fixture.log.stage(bytes, header, EPOCH).map_err(Refusal::code)
}

fn duplicate(offset: i64) -> Result<Staged, i16> {
    Ok(Staged::Duplicate { base: Offset(offset), last: Offset(offset) })
}

#[test]
fn staged_batches_count_once_they_are_written() {
    let mut fixture = Fixture::new(1 << 20);
    // More than one system call can gather.
    (0..700).for_each(|sequence| assert!(stage(&mut fixture, sequenced(1, 0, sequence)).is_ok()));
    assert_eq!(stage(&mut fixture, sequenced(1, 0, 699)), duplicate(699));
    assert_eq!((fixture.log.end(), fixture.log.staged_end()), (Offset(0), Offset(700)));
    fixture.log.write_staged().unwrap();
    let offsets: Vec<i64> = batches(&fixture.contents()).map(|batch| batch.unwrap().header.base_offset.0).collect();
    assert_eq!(offsets, (0..700).collect::<Vec<_>>());
}

#[test]
fn retries_are_recognised_after_a_restart_and_on_a_follower() {
    let mut leader = Fixture::new(300);
    (0..7).for_each(|sequence| _ = leader.write(sequenced(1, 3, sequence)));
    let mut follower = Fixture::new(300);
    follower.log.append(&leader.contents(), EPOCH).unwrap();
    let names = |fixture: &Fixture| files(fixture.log.path(), "log").iter().map(|path| size(path)).collect::<Vec<_>>();
    assert_eq!(names(&leader), names(&follower));
    for mut fixture in [leader.crash(|_| {}), follower] {
        assert_eq!(stage(&mut fixture, sequenced(1, 3, 2)), duplicate(2));
        assert_eq!(stage(&mut fixture, sequenced(1, 3, 1)), Err(45));
        assert_eq!(stage(&mut fixture, sequenced(1, 3, 8)), Err(45));
        assert_eq!(stage(&mut fixture, sequenced(1, 2, 7)), Err(47));
        assert_eq!(stage(&mut fixture, sequenced(1, 4, 7)), Err(45));
        assert!(matches!(stage(&mut fixture, sequenced(1, 4, 0)), Ok(Staged::Appended { .. })));
    }
}

#[test]
fn truncation_recalls_a_producer_whose_earlier_batch_has_expired() {
    let mut fixture = Fixture::new(100);
    fixture.write(sequenced(1, 0, 0));
    fixture.fill(2);
    fixture.write(sequenced(1, 0, 1));
    fixture.log.raise_start(Offset(1));
    fixture.log.truncate(Offset(3)).unwrap();
    assert_eq!(stage(&mut fixture, sequenced(1, 0, 0)), duplicate(0));
}

#[test]
fn producer_starts_at_zero_unless_the_log_may_have_forgotten_it() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.write(sequenced(1, 0, 0));
    fixture.write(sequenced(2, 0, 0));
    fixture.log.expire_producers(i64::MAX, 0);
    fixture.write(marker(2, 0, true));
    fixture.write(marker(8, 0, true));
    fixture.checkpoint();
    let mut fixture = fixture.crash(|_| {});
    let takes_any = [1, 2, 8, 9].map(|producer| stage(&mut fixture, sequenced(producer, 0, 50)).is_ok());
    assert_eq!(takes_any, [true, true, false, false]);
    fixture.log.restart_at(Offset(100)).unwrap();
    assert!(stage(&mut fixture, sequenced(9, 0, 50)).is_ok());
}

#[test]
fn gap_is_reported_only_once_it_has_stayed_for_seconds() {
    let mut fixture = Fixture::new(1 << 20);
    let awaits = |fixture: &mut Fixture, sequence, now_ms| {
        let (bytes, header) = sequenced(1, 0, sequence);
        let refusal = fixture.log.stage(bytes, header, EPOCH).unwrap_err();
        fixture.log.awaits_earlier_batch(&header, refusal, false, Moment(now_ms))
    };
    assert_eq!(
        [(2, 0), (3, 4999), (2, 5000)].map(|(sequence, now)| awaits(&mut fixture, sequence, now)),
        [true, true, false]
    );
    fixture.log.start_epoch(EPOCH);
    assert!(awaits(&mut fixture, 2, 6000));
    fixture.write(sequenced(1, 0, 0));
    assert_eq!([20_000, 25_000].map(|now| awaits(&mut fixture, 2, now)), [true, false]);
    // Waiting cannot help a batch that is too old to be recognised.
    (1..9).for_each(|sequence| _ = fixture.write(sequenced(1, 0, sequence)));
    assert!(!awaits(&mut fixture, 0, 25_000));
}

/// Offers the batches in turn every second, and returns the first that is accepted and the second in which it is.
fn first_accepted(fixture: &mut Fixture, sequences: &[i32], may_lack_history: bool) -> Option<(i32, u64)> {
    for (second, &sequence) in (0..30).flat_map(|second| sequences.iter().map(move |sequence| (second, sequence))) {
        let (bytes, header) = sequenced(1, 0, sequence);
        let Err(refusal) = fixture.log.stage(bytes, header, EPOCH) else { return Some((sequence, second)) };
        fixture.log.awaits_earlier_batch(&header, refusal, may_lack_history, Moment(second * 1000)).then_some(())?;
    }
    panic!("the producer is told to retry for ever")
}

#[test]
fn producer_goes_on_at_its_lowest_batch_if_the_earlier_ones_may_be_gone() {
    assert_eq!(first_accepted(&mut Fixture::new(1 << 20), &[8, 7], false), None);
    assert_eq!(first_accepted(&mut Fixture::new(1 << 20), &[8, 7], true), Some((7, 5)));

    // A copy of a compacted log shows sequence 0, and cannot show whether 1 and 2 were there.
    for (next_offset, accepted) in [(1, None), (3, Some((3, 5)))] {
        let mut copy = Fixture::new(1 << 20);
        let other = record(Builder::new().at(Offset(next_offset), EPOCH), "other", None).0;
        copy.log.append(&[sequenced(1, 0, 0).0, other].concat(), EPOCH).unwrap();
        assert_eq!(first_accepted(&mut copy.crash(|_| {}), &[4, 3], false), accepted);
    }
}

#[test]
fn refused_retry_is_not_awaited_once_its_producer_is_forgotten() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.write(sequenced(1, 0, 0));
    fixture.log.note_refused(&sequenced(1, 0, 0).1);
    fixture.log.expire_producers(i64::MAX, 0);
    assert_eq!(first_accepted(&mut fixture, &[1], false), Some((1, 0)));
}

#[test]
fn retry_of_a_batch_that_was_compacted_before_the_copy_is_a_duplicate() {
    let mut leader = Fixture::new(1 << 20);
    (0..3).for_each(|sequence| _ = leader.write(sequenced(1, 0, sequence)));
    leader.settle();
    leader.compact(CompactionConfig::default(), 0, 99);
    let mut copy = Fixture::new(1 << 20);
    copy.log.append(&leader.contents(), EPOCH).unwrap();
    assert_eq!([&mut leader, &mut copy].map(|one| stage(one, sequenced(1, 0, 1))), [duplicate(1), Err(46)]);
}

#[test]
fn backfilled_records_get_segments_of_their_own_and_expire_by_their_timestamps() {
    const DAY_MS: i64 = 24 * 60 * 60 * 1000;
    let (mut leader, mut follower) = (Fixture::new(1 << 20), Fixture::new(1 << 20));
    for day in [0, 7, 8, 1, 30] {
        let mut builder = Builder::new();
        builder.push(day * DAY_MS, None, None);
        leader.write(builder.finish());
    }
    follower.log.append(&leader.contents(), EPOCH).unwrap();
    for fixture in [leader, follower] {
        let mut log = fixture.crash(|_| {});
        log.log.set_high_watermark(END);
        let starts = [15, 30].map(|day| {
            log.log.expire(Retention { ms: Some(7 * DAY_MS), bytes: None }, day * DAY_MS).unwrap();
            log.log.start().0
        });
        assert_eq!(starts, [2, 4]);
    }
}

#[test]
fn epochs_are_kept_until_the_start_that_passed_them_is_durable() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.fill(2);
    fixture.checkpoint();
    fixture.log.append(&record(Builder::new().at(Offset(2), LeaderEpoch(2)), "key", None).0, LeaderEpoch(2)).unwrap();
    fixture.log.set_high_watermark(END);
    fixture.log.raise_start(END);
    fixture.log.save_epochs(true).unwrap();
    let log = fixture.crash(|_| {}).log;
    assert_eq!((log.start(), log.epochs().epoch_at(Offset(0))), (Offset(0), Some(EPOCH)));
}

#[test]
fn sequences_wrap() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.log.append(&sequenced(1, 0, i32::MAX).0, EPOCH).unwrap();
    assert_eq!(stage(&mut fixture, sequenced(1, 0, 1)), Err(45));
    assert!(matches!(fixture.write(sequenced(1, 0, 0)), Staged::Appended { .. }));
}

#[test]
fn failed_write_leaves_no_trace_and_lets_no_later_batch_overtake() {
    let mut fixture = Fixture::new(100);
    fixture.write(sequenced(1, 0, 0));
    let before = fixture.contents();
    // The second roll of the write finds a dangling link in the place of its file.
    let obstacle = fixture.log.path().join(format!("{:020}.log", 2));
    std::os::unix::fs::symlink("missing/file", &obstacle).unwrap();
    stage(&mut fixture, sequenced(1, 0, 1)).unwrap();
    stage(&mut fixture, sequenced(2, 0, 0)).unwrap();
    assert!(fixture.log.write_staged().unwrap_err().is_volume_failure());
    assert_eq!((fixture.contents(), files(fixture.log.path(), "log").len()), (before, 1));
    assert_eq!(stage(&mut fixture, sequenced(2, 0, 1)), Err(45));
    assert_eq!(fixture.write(sequenced(1, 0, 1)), Staged::Appended { base: Offset(1), last: Offset(1) });
    fixture.write(sequenced(2, 0, 0));
    fixture.write(sequenced(2, 0, 1));
}

#[test]
fn transaction_is_stable_only_once_its_marker_is_committed() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.write(record(Builder::new().producer(1, 0, 0).transactional(), "key", None));
    assert_eq!(fixture.log.producer(1).map(|it| (it.epoch, it.transaction_start)), Some((0, Some(Offset(0)))));
    assert_eq!(stage(&mut fixture, sequenced(1, 0, 1)), Err(48));
    fixture.log.expire_producers(i64::MAX, 0);
    fixture.write(marker(1, 1, false));
    assert_eq!([1, 2].map(|offset| fixture.log.last_stable_offset(Offset(offset)).0), [0, 2]);
    assert_eq!(stage(&mut fixture, sequenced(1, 0, 1)), Err(47));
    let old_coordinator = paceline_records::Marker { commit: true, coordinator_epoch: 0 }.batch(1, 1, 0);
    assert_eq!(stage(&mut fixture, old_coordinator), Err(52));
    fixture.log.expire_producers(i64::MAX, 0);
    assert_eq!(fixture.log.producers().count(), 0);
}

#[test]
fn producers_are_bounded() {
    let mut fixture = Fixture::new(1 << 30);
    fixture.volume.limit(Limits { max_producers: 50, ..Limits::default() });
    (0..50).for_each(|producer| _ = fixture.write(sequenced(producer, 0, 0)));
    assert_eq!(stage(&mut fixture, sequenced(1 << 40, 0, 0)), Err(44));
    fixture.write(sequenced(5, 0, 1));
    fixture.write(marker(1 << 40, 0, true));
    let mut follower = Fixture::new(1 << 30);
    follower.volume.limit(Limits { max_producers: 10, ..Limits::default() });
    follower.log.append(&fixture.contents(), EPOCH).unwrap();
    assert!(follower.log.producers().count() <= 20 && follower.log.producers().any(|producer| producer.id == 49));
}

fn limit_broker(fixture: &Fixture, max_broker_producers: usize) {
    fixture.volume.limit(Limits { max_broker_producers, ..Limits::default() });
}

#[test]
fn broker_at_its_limit_refuses_new_producers_beyond_a_partitions_share() {
    let mut fixture = Fixture::new(1 << 30);
    limit_broker(&fixture, 20);
    let mut other = fixture.volume.create("other", ID, fixture.config).unwrap();
    let admitted = |log: &mut Log, ids: std::ops::Range<i64>| {
        let fits = |&id: &i64| {
            let (bytes, header) = sequenced(id, 0, 0);
            log.stage(bytes, header, EPOCH).is_ok() && log.write_staged().is_ok()
        };
        ids.take_while(fits).count()
    };
    assert_eq!((admitted(&mut other, 0..99), admitted(&mut fixture.log, 0..99)), (20, 10));
    assert_eq!(stage(&mut fixture, sequenced(10, 0, 0)), Err(44));
    assert_eq!(stage(&mut fixture, sequenced(0, 0, 0)), duplicate(0));
    let now_ms = other.last_write_ms().unwrap();
    other.expire_producers(now_ms + 300_000, i64::MAX);
    assert_eq!(other.producers().count(), 20);
    other.expire_producers(now_ms + 360_000, i64::MAX);
    assert_eq!(admitted(&mut other, 100..105), 5);
    assert_eq!(admitted(&mut fixture.log, 100..199), 5);
    drop(other);
    fixture.log.truncate(Offset(12)).unwrap();
    assert_eq!(admitted(&mut fixture.log, 200..299), 8);
}

#[test]
fn follower_far_beyond_the_brokers_limit_evicts_and_takes_no_retry_for_a_new_batch() {
    let (mut leader, mut follower) = (Fixture::new(1 << 30), Fixture::new(1 << 30));
    (0..100).for_each(|producer| _ = leader.write(sequenced(producer, 0, 0)));
    (1..3).for_each(|sequence| _ = leader.write(sequenced(7, 0, sequence)));
    limit_broker(&follower, 10);
    follower.log.append(&leader.contents(), EPOCH).unwrap();
    assert!(follower.log.producers().count() <= 20);
    follower.settle();
    limit_broker(&follower, 1000);
    let mut follower = follower.crash(|_| {});
    assert_eq!(stage(&mut follower, sequenced(99, 0, 0)), duplicate(99));
    assert_eq!(stage(&mut follower, sequenced(7, 0, 1)), duplicate(100));
    assert_eq!([3, 7].map(|producer| stage(&mut follower, sequenced(producer, 0, 0))), [Err(44); 2]);
    follower.write(sequenced(100, 0, 0));

    assert!(follower.compact(CompactionConfig::default(), 0, 99));
    let mut refilled = Fixture::new(1 << 30);
    refilled.log.append(&follower.contents(), EPOCH).unwrap();
    assert_eq!(stage(&mut refilled, sequenced(3, 0, 0)), duplicate(3));

    follower.log.expire_producers(follower.log.last_write_ms().unwrap() + 360_000, i64::MAX);
    follower.write(sequenced(3, 0, 1));
}

#[test]
fn follower_takes_all_of_a_buffer_or_nothing() {
    let at = |offset, epoch| record(Builder::new().at(Offset(offset), LeaderEpoch(epoch)), "key", None).0;
    let mut log = Fixture::new(1 << 20);
    let mut damaged = [at(0, 1), at(1, 1)].concat();
    *damaged.last_mut().unwrap() ^= 1;
    assert!(matches!(log.log.append(&damaged, EPOCH), Err(LogError::Damaged { offset: Offset(1), .. })));
    assert!(matches!(log.log.append(&[at(0, 1), at(1, 2)].concat(), EPOCH), Err(LogError::LaterEpoch { .. })));
    assert_eq!(log.log.bytes(), 0);
    log.log.append(&[at(0, 1), at(9, 1)].concat(), EPOCH).unwrap();
    assert_eq!(log.log.append(&at(9, 1), EPOCH), Err(LogError::Overlap { offset: Offset(9), end: Offset(10) }));
    assert_eq!(log.read(Offset(4), END, 1).unwrap().to_bytes().unwrap(), at(9, 1));
    assert_eq!(log.log.compacted_to(), Offset(10));
}

#[test]
fn follower_can_begin_again_inside_a_batch() {
    let mut builder = Builder::new().at(Offset(100), EPOCH);
    (0..5).for_each(|_| builder.push(0, Some(b"key"), None));
    let batch = builder.finish().0;
    let mut fixture = Fixture::new(2000);
    fixture.fill(5);
    fixture.log.restart_at(Offset(102)).unwrap();
    fixture.log.append(&batch, EPOCH).unwrap();
    let mut fixture = fixture.crash(|_| {});
    fixture.scrub();
    assert_eq!(
        (fixture.log.start(), fixture.log.end(), fixture.contents()),
        (Offset(102), Offset(105), batch.to_vec())
    );
    fixture.log.truncate(Offset(104)).unwrap();
    assert_eq!((fixture.log.end(), fixture.log.bytes()), (Offset(102), 0));
}

#[test]
fn reads_near_the_end_need_no_job_and_agree_with_those_that_do() {
    let mut fixture = Fixture::new(1 << 30);
    fixture.fill(4000);
    let cases =
        [(0, 4000, 1 << 20), (17, 18, 1 << 20), (17, 17, 100), (100, 4000, 0), (3990, 9000, 5000), (5, 70, 1 << 30)];
    let bounds = |slice: Option<Slice>| slice.map(|slice| (slice.position, slice.length, slice.next_offset));
    let hot = cases.map(|(from, upto, max)| match fixture.log.read(Offset(from), Offset(upto), max).unwrap() {
        Lookup::Ready(slice) => bounds(slice),
        Lookup::Job(_) => panic!("reading from {from} needed a job"),
    });
    assert_eq!(
        hot.map(|slice| slice.map(|(.., next)| next.0)),
        [Some(977), Some(18), None, Some(101), Some(3994), Some(70)]
    );
    fixture.checkpoint();
    let mut fixture = fixture.crash(|_| {});
    assert_eq!(cases.map(|(from, upto, max)| bounds(fixture.read(Offset(from), Offset(upto), max))), hot);
    assert!(matches!(fixture.log.read(Offset(4001), END, 1), Err(LogError::OutOfRange { .. })));
}

#[test]
fn jobs_do_not_outlive_a_truncation() {
    let mut fixture = Fixture::new(3000);
    fixture.fill(10);
    let Ok(Lookup::Job(read)) = fixture.log.read(Offset(0), END, 1 << 20) else { panic!("expected a job") };
    let (read, sync, checkpoint) = (read.run(), fixture.log.sync().run(), Job::from(fixture.log.checkpoint()));
    fixture.log.truncate(Offset(1)).unwrap();
    assert_eq!(fixture.log.finish(read).unwrap_err(), LogError::Stale);
    assert_eq!(fixture.log.finish(sync), Err(LogError::Stale));
    assert_eq!(fixture.log.run(checkpoint), Err(LogError::Stale));
    assert_eq!(fixture.log.synced_end(), Offset(1));
    assert!(!fixture.crash(|_| {}).recovery.lost);
}

#[test]
fn epoch_without_records_survives_a_crash_and_an_earlier_checkpoint() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.fill(2);
    let earlier = fixture.log.checkpoint().into();
    fixture.fill(1);
    fixture.log.start_epoch(LeaderEpoch(5));
    fixture.log.save_epochs(false).unwrap();
    fixture.log.run(earlier).unwrap();
    assert_eq!(fixture.crash(|_| {}).log.epochs().epoch_at(Offset(3)), Some(LeaderEpoch(5)));
}

#[test]
fn retention_stops_at_the_high_watermark() {
    let mut fixture = Fixture::new(2500);
    fixture.fill(10);
    assert_eq!(fixture.log.expire(Retention { ms: Some(1), bytes: Some(5000) }, 1001), Ok(true));
    assert_eq!(fixture.log.start(), Offset(4));
    fixture.log.set_high_watermark(Offset(7));
    fixture.log.expire(Retention { ms: Some(1), bytes: None }, 1002).unwrap();
    assert_eq!(fixture.log.start(), Offset(6));
    fixture.log.set_high_watermark(END);
    fixture.log.expire(Retention { ms: Some(1), bytes: None }, 1002).unwrap();
    fixture.checkpoint();
    let log = fixture.crash(|folder| assert_eq!(files(folder, "log").len(), 1)).log;
    assert_eq!((log.start(), log.end(), log.bytes()), (Offset(10), Offset(10), 0));
    assert_eq!(log.epochs().epoch_below(Offset(10)), Some(EPOCH));
}

#[test]
fn segments_roll_by_age() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.fill(2);
    fixture.log.configure(LogConfig { segment_ms: -1, ..fixture.config });
    fixture.fill(1);
    assert_eq!(files(fixture.log.path(), "log").len(), 2);
}

#[test]
fn replica_that_copies_only_the_local_part_knows_a_retry_of_what_is_in_the_bucket() {
    let (mut leader, mut follower) = (Fixture::new(1 << 20), Fixture::new(1 << 20));
    leader.write(sequenced(1, 0, 0));
    leader.log.prepare_eviction(Offset(1));
    leader.settle();
    leader.log.evict(Offset(1)).unwrap();
    follower.log.restart_after(Offset(1), leader.log.remote_part()).unwrap();
    let mut follower = follower.crash(|_| {});
    assert_eq!((follower.log.earliest(), follower.log.start()), (Offset(0), Offset(1)));
    assert_eq!(stage(&mut follower, sequenced(1, 0, 0)), duplicate(0));
}
