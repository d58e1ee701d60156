//! Files that are cut, flipped or gone: what is noticed, what is kept, and repair.

use std::fs;
use std::sync::{Arc, Mutex};

use paceline_log::*;
use paceline_protocol::Offset;
use paceline_protocol::encoding::{Format, kinds};
use paceline_records::Builder;
use proptest::prelude::*;

use crate::fixture::*;

/// Three segments with indexes, and an aborted transaction in the first.
fn filled() -> Fixture {
    let mut fixture = Fixture::new(50_000);
    fixture.write(record(Builder::new().producer(1, 0, 0).transactional(), "key", Some("aborted")));
    fixture.write(marker(1, 0, false));
    fixture.fill(130);
    fixture
}

fn repair(fixture: &mut Fixture, peer: Fixture) -> Result<(), LogError> {
    let peer = Arc::new(Mutex::new(peer));
    fixture.log.set_high_watermark(END);
    while let Some(damage) = fixture.log.damage().first().copied() {
        if fixture.log.seal_damage()? {
            fixture.checkpoint();
        }
        let peer = peer.clone();
        let fetch = move |from, to| {
            let log = &mut peer.lock().unwrap().log;
            log.sound_batches(from, to).and_then(|job| log.run(job)).ok()
        };
        let mut outcome = fixture.log.run(fixture.log.repair(damage.from).unwrap());
        while let Ok(Repaired::InPart(repair)) = outcome {
            let fetched = fetch(repair.wanted.0, repair.wanted.1);
            outcome = fixture.log.run(repair.resume(fetched));
        }
        match outcome {
            Err(LogError::Compacted(_)) => {
                let mut recopy = Recopy::plan(fixture.volume.begin_transfer("orders", ID)?, &fixture.log);
                while let Some((from, to)) = recopy.wanted() {
                    recopy.write(&fetch(from, to).unwrap())?;
                }
                recopy.swap(&mut fixture.log, &fixture.volume)?;
            }
            outcome => drop(outcome?),
        }
    }
    Ok(())
}

fn ranges(fixture: &Fixture) -> Vec<(i64, i64)> {
    fixture.log.damage().iter().map(|damage| (damage.from.0, damage.to.0)).collect()
}

#[test]
fn recovery_reads_only_what_follows_the_checkpoint() {
    let mut fixture = filled();
    fixture.checkpoint();
    let before = fixture.log.bytes();
    fixture.fill(3);
    let batch = (fixture.log.bytes() - before) / 3;
    let fixture = fixture.crash(|folder| {
        let last = files(folder, "log").pop().unwrap();
        cut(&last, size(&last) - 10);
    });
    assert_eq!(fixture.recovery, Recovery { lost: false, read_bytes: 2 * batch, cut_bytes: batch - 10 });
    assert_eq!(fixture.log.end(), Offset(134));
}

#[test]
fn deleted_checkpoints_cost_no_record_after_a_crash() {
    let mut fixture = filled();
    fixture.log.raise_start(Offset(100));
    fixture.checkpoint();
    let fixture = fixture.crash(|folder| fs::remove_file(folder.join("checkpoint.1")).unwrap());
    assert_eq!((fixture.log.end(), ranges(&fixture)), (Offset(132), vec![]));
    assert!((1..=100).contains(&fixture.log.start().0));
}

#[test]
fn sync_holds_though_the_segments_before_it_were_dropped_unsynced() {
    let mut fixture = filled();
    fixture.log.raise_start(Offset(100));
    assert_eq!(fixture.log.run(fixture.log.sync()).unwrap(), Offset(132));
    let fixture = fixture.crash(|folder| cut(&files(folder, "log")[0], 5000));
    assert_eq!((fixture.recovery.lost, ranges(&fixture)), (false, vec![]));
    assert_eq!((fixture.log.start(), fixture.log.end()), (Offset(100), Offset(132)));
}

#[test]
fn crash_after_a_full_disk_has_deleted_segments_without_a_checkpoint_is_no_loss() {
    for checkpointed in [false, true] {
        let mut fixture = filled();
        if checkpointed {
            fixture.checkpoint();
        }
        let full = fixture.log.path().join(if checkpointed { "checkpoint.0" } else { "checkpoint.draft" });
        std::os::unix::fs::symlink("/dev/full", &full).unwrap();
        let job = fixture.log.raise_start_durably(Offset(100));
        assert!(matches!(fixture.log.run(job), Err(LogError::Full(_))));
        assert_eq!(files(fixture.log.path(), "log").len(), 1);
        assert_eq!(Vec::from_iter(files(fixture.log.path(), "first").iter().map(|mark| size(mark))), [0]);

        let fixture = fixture.crash(|_| fs::remove_file(&full).unwrap());
        assert_eq!((fixture.recovery.lost, ranges(&fixture), fixture.log.end()), (false, vec![], Offset(132)));
        assert!((1..=100).contains(&fixture.log.start().0));
        assert!(files(fixture.log.path(), "first").is_empty());
    }
}

#[test]
fn crash_after_a_full_disk_has_dropped_segments_tells_deleted_ones_from_those_in_the_bucket() {
    for is_deleted in [false, true] {
        let mut fixture = filled();
        fixture.log.prepare_eviction(Offset(100));
        fixture.checkpoint();
        let full = fixture.log.path().join("checkpoint.0");
        std::os::unix::fs::symlink("/dev/full", &full).unwrap();
        if is_deleted {
            fixture.log.raise_start(Offset(100));
        } else {
            fixture.log.evict(Offset(100)).unwrap();
        }
        let job = fixture.log.checkpoint().into();
        assert!(matches!(fixture.log.run(job), Err(LogError::Full(_))));

        let fixture = fixture.crash(|_| fs::remove_file(&full).unwrap()).crash(|_| {});
        assert!(fixture.log.start() > Offset(0) && files(fixture.log.path(), "earliest").is_empty());
        assert_eq!(fixture.log.earliest(), if is_deleted { fixture.log.start() } else { Offset(0) });
    }
}

#[test]
fn log_with_a_mark_and_no_checkpoint_has_lost_its_start_unless_the_mark_gives_it() {
    for mark in ["first", "earliest"] {
        let mut fixture = filled();
        fixture.checkpoint();
        let mut fixture = fixture.crash(|folder| {
            let segments = files(folder, "log");
            fs::rename(&segments[0], segments[1].with_extension(mark)).unwrap();
            fs::write(folder.join("checkpoint.1"), "damaged").unwrap();
        });
        fixture.log.settle_lost_start(true);
        assert!(fixture.log.start() > Offset(0));
        assert_eq!(fixture.log.earliest(), if mark == "first" { Offset(0) } else { fixture.log.start() });
    }
}

#[test]
fn log_that_begins_again_keeps_no_mark() {
    let mut fixture = filled();
    fs::write(fixture.log.path().join(format!("{:020}.first", 500)), "").unwrap();
    fixture.log.restart_at(Offset(0)).unwrap();
    fixture.fill(130);
    let fixture = fixture.crash(|_| {});
    assert_eq!((fixture.log.start(), fixture.log.end()), (Offset(0), Offset(130)));
}

#[test]
fn mark_of_the_first_segment_goes_once_a_checkpoint_has_room() {
    let mut fixture = filled();
    let full = fixture.log.path().join("checkpoint.draft");
    std::os::unix::fs::symlink("/dev/full", &full).unwrap();
    let job = fixture.log.raise_start_durably(Offset(100));
    assert!(fixture.log.run(job).is_err());
    assert_eq!(files(fixture.log.path(), "first").len(), 1);
    fs::remove_file(&full).unwrap();
    fixture.checkpoint();
    assert!(files(fixture.log.path(), "first").is_empty());
}

#[test]
fn losing_what_was_synced_is_reported_until_the_replica_has_a_role() {
    for checkpointed in [false, true] {
        let mut fixture = filled();
        fixture.log.run(fixture.log.sync()).unwrap();
        if checkpointed {
            fixture.checkpoint();
        }
        let fixture = fixture.crash(|folder| cut(&files(folder, "log")[2], 5000));
        assert!(fixture.recovery.lost && fixture.log.damage().is_empty() && fixture.log.end() < Offset(132));
        let mut fixture = fixture.crash(|_| {});
        assert!(fixture.recovery.lost);
        fixture.fill(1);
        fixture.checkpoint();
        assert!(!fixture.crash(|_| {}).recovery.lost);
    }
}

#[test]
fn damage_below_the_synced_point_is_kept_and_never_served() {
    let mut fixture = filled();
    fixture.log.run(fixture.log.sync()).unwrap();
    let mut fixture = fixture.crash(|folder| {
        let segments = files(folder, "log");
        flip(&segments[0], 2000, 1);
        flip(&segments[2], size(&segments[2]) - 5, 1);
    });
    assert_eq!((fixture.log.end(), ranges(&fixture)), (Offset(132), vec![(3, 4), (131, 132)]));
    assert_eq!(fixture.read(Offset(0), END, 1 << 20).unwrap().next_offset, Offset(3));
    assert!(matches!(fixture.log.read(Offset(3), END, 1), Err(LogError::Damaged { .. })));
    assert!(fixture.read(Offset(4), END, 1).is_some());
    repair(&mut fixture, filled()).unwrap();
    assert!(fixture.crash(|_| {}).contents() == filled().contents());
}

#[test]
fn reads_behind_a_damaged_header_start_at_their_own_batch() {
    let mut fixture = filled();
    let sound = [1, 2, 3].map(|from| fixture.read(Offset(from), END, 1 << 20).unwrap().position);
    let segment = files(fixture.log.path(), "log").remove(0);
    for (byte, bit) in (0..paceline_records::HEADER_BYTES as u64).flat_map(|byte| (0..8).map(move |bit| (byte, bit))) {
        flip(&segment, byte, 1 << bit);
        let found = [1, 2, 3].map(|from| fixture.read(Offset(from), END, 1 << 20).unwrap().position);
        assert_eq!(found, sound, "bit {bit} of byte {byte}");
        flip(&segment, byte, 1 << bit);
    }
}

#[test]
fn segment_with_known_damage_serves_nothing_unchecked() {
    let mut fixture = filled();
    let segment = files(fixture.log.path(), "log").remove(0);
    let [third, tenth] = [3, 10].map(|from| fixture.read(Offset(from), END, 1 << 20).unwrap().position);
    flip(&segment, third + 100, 1);
    fixture.log.run(fixture.log.scrub(Offset(0), 1 << 20).unwrap()).unwrap();
    assert_eq!(ranges(&fixture), [(3, 4)]);
    flip(&segment, tenth + 100, 1);
    assert_eq!(fixture.read(Offset(4), END, 1 << 20).unwrap().next_offset, Offset(10));
    let lookup = fixture.log.read(Offset(10), END, 1 << 20).unwrap();
    assert!(matches!(fixture.log.resolve(lookup), Err(LogError::Damaged { .. })));
}

#[test]
fn repair_changes_nothing_when_the_peer_is_damaged_too() {
    let [mut fixture, peer] = [filled(), filled()].map(|fixture| {
        flip(&files(fixture.log.path(), "log")[1], 2000, 1);
        fixture
    });
    fixture.scrub();
    let before = fs::read(&files(fixture.log.path(), "log")[1]).unwrap();
    assert!(matches!(repair(&mut fixture, peer), Err(LogError::Damaged { .. })));
    assert!(fs::read(&files(fixture.log.path(), "log")[1]).unwrap() == before);
    assert_eq!(files(fixture.log.path(), "draft").len(), 0);
    // Deleting the records is the way out when no copy is left.
    fixture.log.raise_start(fixture.log.damage()[0].to);
    assert_eq!(fixture.consume().len() as i64, fixture.log.end() - fixture.log.start());
}

#[test]
fn repair_takes_a_peer_that_has_compacted_the_batches_away() {
    let [mut fixture, mut peer] = [filled(), filled()].map(|mut fixture| {
        (2..132).for_each(|key| _ = fixture.write(record(Builder::new(), &key.to_string(), Some("new"))));
        fixture.log.roll().unwrap();
        fixture.log.set_high_watermark(END);
        fixture.checkpoint();
        fixture
    });
    peer.log.configure(LogConfig::default());
    peer.compact(CompactionConfig::default(), 0, 99);
    let first = files(fixture.log.path(), "log").remove(0);
    flip(&first, size(&first) - 5, 1);
    fixture.scrub();
    repair(&mut fixture, peer).unwrap();
    let mut fixture = fixture.crash(|_| {});
    assert_eq!((fixture.consume().len(), fixture.recovery.lost, ranges(&fixture)), (130, false, vec![]));
}

#[test]
fn repair_brings_back_no_value_whose_tombstone_is_purged_here() {
    let [mut fixture, peer] = [(); 2].map(|()| {
        let mut fixture = Fixture::new(100);
        for (key, value) in [
            ("a", Some("1")),
            ("gone", Some("old")),
            ("b", Some("1")),
            ("d", Some("1")),
            ("gone", None),
            ("c", Some("1")),
        ] {
            fixture.write(record(Builder::new(), key, value));
        }
        fixture.settle();
        fixture
    });
    let config = CompactionConfig { delete_retention_ms: 0, ..Default::default() };
    (0..2).for_each(|now_ms| assert!(fixture.compact(config, now_ms, 99)));
    fixture.checkpoint();
    let second = files(fixture.log.path(), "log").remove(1);
    flip(&second, size(&second) - 2, 1);
    fixture.scrub();
    repair(&mut fixture, peer).unwrap();
    let mut fixture = fixture.crash(|_| {});
    let keys: Vec<_> = fixture.consume().into_iter().map(|(_, key, value)| (key, value.is_some())).collect();
    assert_eq!(keys.iter().rfind(|(key, _)| key == "gone"), Some(&("gone".to_owned(), false)));
    assert_eq!(keys.len(), 6);
}

#[test]
fn digests_agree_whatever_the_segments_and_name_damage() {
    let (mut one, mut other) = (filled(), Fixture::new(1 << 20));
    other.log.append(&one.contents(), EPOCH).unwrap();
    let digest =
        |fixture: &mut Fixture, from| fixture.log.run(fixture.log.digest(Offset(from), Offset(120)).unwrap()).unwrap();
    assert_eq!(digest(&mut one, 5), digest(&mut other, 5));
    assert_eq!((digest(&mut one, 5).batches, digest(&mut one, 5).to), (115, Offset(120)));
    assert_ne!(digest(&mut one, 5).checksum, digest(&mut one, 6).checksum);
    let first = files(one.log.path(), "log").remove(0);
    flip(&first, 2000, 1);
    assert_eq!(digest(&mut one, 0).damaged_at, Some(Offset(3)));
    assert_eq!(one.log.take_suspect(), Some(Offset(3)));
    let mut sound = Vec::new();
    let note = |part: Dumped<'_>| {
        sound.push(matches!(part, Dumped::Batch { .. }));
        std::ops::ControlFlow::Continue(())
    };
    dump(&first, note).unwrap();
    assert_eq!(sound[..5], [true, true, true, false, true]);
}

#[test]
fn crash_during_the_first_checkpoint_is_no_loss() {
    let fixture = filled().crash(|folder| fs::write(folder.join("checkpoint.1"), "").unwrap());
    assert_eq!((fixture.recovery.lost, fixture.log.end()), (false, Offset(132)));
}

#[test]
fn newer_checkpoint_is_refused_untouched() {
    let Fixture { log, volume, config, directory: _directory, .. } = filled();
    let path = log.path().join("checkpoint.0");
    drop(log);
    let newer = kinds::CHECKPOINT.known_up_to(Format(99)).seal(Format(99), "unknown").unwrap();
    fs::write(&path, &newer).unwrap();
    let error = volume.replicas().and_then(|found| volume.open_log(&found[0], config, &mut |_| {})).unwrap_err();
    assert!(error.to_string().contains("format version 99"), "{error}");
    assert_eq!(fs::read(&path).unwrap(), newer);
}

#[derive(Clone, Copy, Debug)]
enum Harm {
    Flip(u8),
    /// In the first bytes of a batch, which its checksum does not cover.
    FlipPrefix(u8),
    Cut,
    Overwrite(u8),
    Delete,
}

fn harm(folder: &std::path::Path, file: usize, at: u64, harm: Harm) {
    let all = files(folder, "");
    let path = &all[file % all.len()];
    let mut bytes = fs::read(path).unwrap();
    let position = at % bytes.len() as u64;
    match harm {
        Harm::Flip(bit) => flip(path, position, 1 << bit),
        Harm::FlipPrefix(bit) => {
            let before = paceline_records::batches(&bytes).flatten().take(at as usize % 30);
            flip(path, before.map(|batch| batch.bytes.len() as u64).sum::<u64>() + at / 30 % 17, 1 << bit);
        }
        Harm::Cut => cut(path, position),
        Harm::Overwrite(byte) => {
            bytes[position as usize..].iter_mut().take(4096).for_each(|old| *old = byte);
            fs::write(path, bytes).unwrap();
        }
        Harm::Delete => fs::remove_file(path).unwrap(),
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn harm_to_any_file_is_repaired_or_reported(
        file in 0..99usize,
        at in any::<u64>(),
        running in any::<bool>(),
        kind in prop_oneof![
            (0..8u8).prop_map(Harm::Flip),
            (0..8u8).prop_map(Harm::FlipPrefix),
            Just(Harm::Cut),
            prop_oneof![Just(0), Just(2), Just(255)].prop_map(Harm::Overwrite),
            Just(Harm::Delete),
        ],
    ) {
        let (mut fixture, mut peer) = (filled(), filled());
        fixture.log.run(fixture.log.sync()).unwrap();
        fixture.checkpoint();
        if running && !matches!(kind, Harm::Delete) {
            harm(fixture.log.path(), file, at, kind);
        } else {
            fixture = fixture.crash(|folder| harm(folder, file, at, kind));
        }
        fixture.scrub();
        let (expected, consumed) = (peer.contents(), peer.consume());
        repair(&mut fixture, peer).unwrap();
        let found = fixture.contents();
        prop_assert!(expected.starts_with(&found) && (found.len() == expected.len() || fixture.recovery.lost));
        prop_assert!(consumed.starts_with(&fixture.consume()));
    }
}
