//! Stored files.
//!
//! The volume of release 0.1.0 has one replica, whose log starts at offset 2:
//!
//! | Offsets | Content |
//! |---|---|
//! | 0 to 39 | Records of 1,000 bytes from idempotent producer 1, in leader epoch 1. Their timestamps count from 1000 |
//! | 40, 41 | A transaction of producer 2, and the marker that aborts it |
//! | 42 | An open transaction of producer 3, in leader epoch 4. The last checkpoint follows it |
//! | 43 | One more record, which was synced |

use std::fs;
use std::path::Path;

use paceline_journal::Journal;
use paceline_log::{Aborted, Files, Log, LogConfig, Recovery, RemotePart, Volume};
use paceline_protocol::encoding::{Kind, kinds};
use paceline_protocol::epochs::EpochOffset;
use paceline_protocol::{BrokerEpoch, BrokerId, ClusterId, LeaderEpoch, Offset};
use serde::de::IgnoredAny;
use tempfile::TempDir;

use crate::release_0_1_0::{PARTITION, delta, metadata};
use crate::{fixture, messages};

const SEGMENT: &str = "orders-1/00000000000000000000";

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy(&from, &to);
        } else {
            fs::copy(from, to).unwrap();
        }
    }
}

fn copy_of_volume() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    copy(&fixture("0.1.0/volume"), folder.path());
    folder
}

/// Also returns how many bytes of records recovery had to read.
fn open(folder: &TempDir) -> (Volume, Log, Recovery, u64) {
    let volume = Volume::open(folder.path(), BrokerId(2), Files::new(8)).unwrap();
    let (replicas, mut read_bytes) = (volume.replicas().unwrap(), 0);
    let (log, recovery) =
        volume.open_log(&replicas[0], LogConfig::default(), &mut |bytes| read_bytes += bytes).unwrap();
    (volume, log, recovery, read_bytes)
}

#[test]
fn volume_has_its_identity_and_its_clean_stop() {
    let folder = copy_of_volume();
    let (volume, log, ..) = open(&folder);
    assert_eq!((volume.cluster(), volume.clean_epoch()), (Some(ClusterId(5)), Some(BrokerEpoch(9))));
    assert_eq!(kinds::PROBE.unseal(&fs::read(folder.path().join("probe")).unwrap()), Ok(volume.id()));
    assert_eq!(log.id(), PARTITION);
    let replica = |volume: &Path| fs::read(volume.join("orders-1/replica")).unwrap();
    assert_eq!(replica(folder.path()), replica(&fixture("0.1.0/volume")));
}

#[test]
fn log_is_recovered_from_its_checkpoint() {
    let folder = copy_of_volume();
    let (_volume, log, recovery, read_bytes) = open(&folder);
    assert!(!recovery.lost && read_bytes < 1000, "{recovery:?}, after reading {read_bytes} bytes");
    assert_eq!((log.start(), log.high_watermark(), log.end()), (Offset(2), Offset(43), Offset(44)));
    assert_eq!(log.epochs().starts().last(), Some(&EpochOffset { epoch: LeaderEpoch(4), offset: Offset(42) }));
    let producers = log.producers().map(|one| (one.id, one.epoch, one.last_sequence, one.transaction_start));
    assert_eq!(Vec::from_iter(producers), [(1, 6, 39, None), (2, 7, 0, None), (3, 8, 0, Some(Offset(42)))]);
}

#[test]
fn indexes_are_used_as_they_are() {
    let folder = copy_of_volume();
    let (_volume, mut log, ..) = open(&folder);
    let found = log.run(log.find_timestamp(1038, Offset(43))).unwrap().unwrap();
    assert_eq!((found.offset, found.leader_epoch), (Offset(38), LeaderEpoch(1)));
    let fetched = log.resolve(log.fetch(Offset(38), Offset(42), 1 << 20, true).unwrap()).unwrap().unwrap();
    assert_eq!(fetched.aborted, [Aborted { producer_id: 2, first_offset: Offset(40) }]);
    assert_eq!(log.take_suspect(), None);
    for extension in ["idx", "aborts"] {
        let read = |volume: &Path| fs::read(volume.join(SEGMENT).with_extension(extension)).unwrap();
        assert_eq!(read(folder.path()), read(&fixture("0.1.0/volume")), "{extension}");
    }
}

#[test]
fn synced_position_shows_that_a_record_after_the_checkpoint_is_lost() {
    let folder = copy_of_volume();
    let segment = fs::File::options().write(true).open(folder.path().join(SEGMENT).with_extension("log")).unwrap();
    segment.set_len(segment.metadata().unwrap().len() - 1).unwrap();
    let (_volume, log, recovery, _) = open(&folder);
    assert_eq!((log.end(), recovery.lost), (Offset(43), true));
}

#[test]
fn journal_replays_every_kind_of_change() {
    let mut expected = metadata();
    expected.apply(&delta()).unwrap();
    assert_eq!(Journal::open(copy_of_volume().path()).unwrap().1, Some(expected));
}

#[test]
fn voter_state_is_read() {
    let (path, state) = (fixture("unreleased/voter"), crate::unreleased::voter_state());
    if std::env::var_os("UPDATE").is_some() && !path.exists() {
        fs::write(&path, kinds::VOTER_STATE.seal(paceline_protocol::encoding::Format::SECOND, &state).unwrap())
            .unwrap();
    }
    assert_eq!(kinds::VOTER_STATE.unseal(&fs::read(path).unwrap()), Ok(state));
}

#[test]
fn remote_part_is_read() {
    let epochs = vec![EpochOffset { epoch: LeaderEpoch(1), offset: Offset(0) }];
    let (path, part) = (fixture("unreleased/remote-part"), RemotePart::new(Offset(2), epochs).seal().unwrap());
    if std::env::var_os("UPDATE").is_some() && !path.exists() {
        fs::write(&path, &part).unwrap();
    }
    assert_eq!(RemotePart::unseal(&fs::read(path).unwrap()).unwrap().seal().unwrap(), part);
}

/// The first object below `folder` that begins with this kind.
fn object(folder: &Path, kind: Kind) -> Option<Vec<u8>> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).find_map(|path| match fs::read(&path) {
        Ok(bytes) => kind.unseal_next::<IgnoredAny>(&bytes).is_ok().then_some(bytes),
        Err(_) => object(&path, kind),
    })
}

/// The operator's tests replay the store, and the `dev` suite starts clusters from the layout and from the bucket.
#[test]
fn every_kind_has_a_fixture() {
    let file = |path: &str| fs::read(fixture(path)).unwrap();
    let after_first = |kind: Kind, path| kind.unseal_next::<IgnoredAny>(&file(path)).unwrap().1.to_vec();
    let message = |name: &str| messages::frozen("0.1.0").remove(name).unwrap();
    let in_bucket = |kind: Kind| (kind, object(&fixture("unreleased/bucket"), kind).unwrap_or_default());
    let fixtures = [
        in_bucket(kinds::BUCKET_CLAIM),
        in_bucket(kinds::BROKER_CLAIM),
        in_bucket(kinds::CATALOG_ENTRY),
        in_bucket(kinds::CATALOG_SNAPSHOT),
        in_bucket(kinds::METADATA_BACKUP),
        in_bucket(kinds::RANGE_INDEX),
        (kinds::REMOTE_PART, file("unreleased/remote-part")),
        (kinds::VOLUME_IDENTITY, file("0.1.0/volume/volume")),
        (kinds::CLEAN_STOP, file("0.1.0/volume/clean-stop")),
        (kinds::PROBE, file("0.1.0/volume/probe")),
        (kinds::REPLICA_IDENTITY, file("0.1.0/volume/orders-1/replica")),
        (kinds::CHECKPOINT, file("0.1.0/volume/orders-1/checkpoint.0")),
        (kinds::SYNCED, file("0.1.0/volume/orders-1/synced")),
        (kinds::JOURNAL_SNAPSHOT, file("0.1.0/volume/metadata.journal")),
        (kinds::JOURNAL_DELTA, after_first(kinds::JOURNAL_SNAPSHOT, "0.1.0/volume/metadata.journal")),
        (kinds::VOTER_STATE, file("unreleased/voter")),
        (kinds::STORE_HEAD, file("0.1.0/store/head")),
        (kinds::STORE_DELTA, after_first(kinds::STORE_HEAD, "0.1.0/store/head")),
        (kinds::STORE_SNAPSHOT, file("0.1.0/store/main-state-0")),
        (kinds::DEV_LAYOUT, file("../releases/0.1.0/dev.layout")),
        (kinds::CONTROL_MESSAGE, message("ToBroker::Hello")),
        (kinds::REPLICATION_HANDSHAKE, message("Hello")),
    ];
    for kind in kinds::ALL {
        let found = fixtures.iter().find(|(other, _)| other == kind);
        let (_, bytes) = found.unwrap_or_else(|| panic!("{} has no fixture", kind.name));
        kind.unseal_next::<IgnoredAny>(bytes).unwrap();
    }
}
