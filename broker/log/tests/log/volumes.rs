//! A volume's identity and folders, and moving a replica between volumes.

use std::path::Path;
use std::time::Duration;

use paceline_log::*;
use paceline_protocol::encoding::{Format, kinds};
use paceline_protocol::{BrokerEpoch, BrokerId, ClusterId, LeaderEpoch, Offset, PartitionId};
use paceline_records::Builder;

use crate::fixture::*;

fn open(path: &Path, broker: i32) -> Result<Volume, LogError> {
    Volume::open(path, BrokerId(broker), Files::new(8))
}

#[test]
fn volume_has_one_process_one_broker_and_one_cluster() {
    let directory = scratch();
    let volume = open(directory.path(), 1).unwrap();
    assert!(matches!(open(directory.path(), 1), Err(LogError::Locked(_))));
    volume.bind(ClusterId(5)).unwrap();
    let id = volume.id();
    drop(volume);
    assert!(open(directory.path(), 2).err().unwrap().to_string().contains("belongs to broker 1"));
    let volume = open(directory.path(), 1).unwrap();
    assert_eq!((volume.id(), volume.cluster()), (id, Some(ClusterId(5))));
    assert!(matches!(volume.bind(ClusterId(6)), Err(LogError::Foreign { .. })));
    volume.probe(true).unwrap();
    std::fs::remove_file(directory.path().join("volume")).unwrap();
    assert!(volume.probe(false).unwrap_err().is_volume_failure());
    drop(volume);
    assert_ne!(open(directory.path(), 1).unwrap().id(), id);
}

#[test]
fn clean_stop_marker_is_good_for_one_start() {
    let directory = scratch();
    open(directory.path(), 1).unwrap().mark_clean_stop(BrokerEpoch(9)).unwrap();
    assert_eq!(open(directory.path(), 1).unwrap().clean_epoch(), Some(BrokerEpoch(9)));
    assert_eq!(open(directory.path(), 1).unwrap().clean_epoch(), None);
}

#[test]
fn folder_that_is_set_aside_makes_room_for_a_namesake_and_can_return() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.fill(3);
    fixture.checkpoint();
    let Fixture { log, volume, config, directory, .. } = fixture;
    std::fs::write(log.path().join("replica"), "damaged").unwrap();
    drop(log);
    std::fs::create_dir(directory.path().join("lost+found")).unwrap();
    let found = volume.replicas().unwrap();
    assert_eq!(found.iter().map(|folder| folder.id).collect::<Vec<_>>(), [Some(ID)]);
    assert!(matches!(volume.create("orders", ID, config), Err(LogError::Occupied(_))));
    assert!(matches!(volume.create("../orders", ID, config), Err(LogError::Name(_))));
    volume.set_aside(&found[0]).unwrap();
    let namesake = volume.create("orders", PartitionId { topic: Default::default(), index: 0 }, config).unwrap();
    let path = namesake.path().to_owned();
    drop(namesake);
    volume.delete(&path).unwrap();
    volume.empty_trash().unwrap();
    let back = volume.take_back(&volume.set_aside_replicas().unwrap()[0], "orders").unwrap();
    assert_eq!(volume.open_log(&back, config, &mut |_| {}).unwrap().0.end(), Offset(3));
}

#[test]
fn oldest_unfinished_operation_is_what_counts_as_a_stall() {
    let fixture = Fixture::new(1);
    let oldest = fixture.volume.busy();
    std::thread::sleep(Duration::from_millis(20));
    drop(fixture.volume.busy());
    assert!(fixture.volume.stalled() >= Duration::from_millis(19));
    drop(oldest);
    assert_eq!(fixture.volume.stalled(), Duration::ZERO);
}

#[test]
fn many_logs_share_few_files_and_one_checkpoint() {
    let directory = scratch();
    let volume = open(directory.path(), 1).unwrap();
    let create = |index| volume.create("many", PartitionId { index, ..ID }, LogConfig::default()).unwrap();
    let mut logs: Vec<Log> = (0..200).map(create).collect();
    for log in &mut logs {
        let (bytes, header) = record(Builder::new(), "key", Some("value"));
        log.stage(bytes, header, EPOCH).unwrap();
        log.write_staged().unwrap();
    }
    let targets = files(Path::new("/proc/self/fd"), "").into_iter().filter_map(|link| std::fs::read_link(link).ok());
    assert_eq!(targets.filter(|target| target.starts_with(directory.path()) && target.is_file()).count(), 8);
    let done = volume.checkpoint(logs.iter().map(Log::checkpoint).collect());
    for (mut log, done) in logs.into_iter().zip(done) {
        log.finish(done).unwrap();
        assert!(!log.needs_checkpoint());
    }
    for folder in volume.replicas().unwrap() {
        let (log, recovery) = volume.open_log(&folder, LogConfig::default(), &mut |_| {}).unwrap();
        assert_eq!((log.synced_end(), recovery), (Offset(1), Recovery::default()));
    }
}

#[test]
fn replica_moves_to_another_volume_while_it_is_written_and_truncated() {
    let mut fixture = Fixture::new(5000);
    fixture.fill(20);
    fixture.log.raise_start(Offset(3));
    let directory = scratch();
    let target = open(directory.path(), 0).unwrap();
    let mut transfer = target.begin_transfer("orders", ID).unwrap();
    for _ in 0..4 {
        let lookup = transfer.next(&fixture.log, 1 << 20).unwrap();
        transfer.write(fixture.log.resolve(lookup).unwrap().as_ref()).unwrap();
    }
    fixture.log.truncate(Offset(10)).unwrap();
    for sequence in 0..20 {
        let (bytes, header) = record(Builder::new().producer(1, 0, sequence).transactional(), "key", None);
        fixture.log.stage(bytes, header, LeaderEpoch(2)).unwrap();
    }
    fixture.log.write_staged().unwrap();
    fixture.log.start_epoch(LeaderEpoch(3));
    let state = |fixture: &mut Fixture| {
        let log = &fixture.log;
        (
            log.start(),
            log.high_watermark(),
            log.epochs().clone(),
            log.producers().collect::<Vec<_>>(),
            fixture.contents(),
        )
    };
    let before = state(&mut fixture);
    transfer.swap(&mut fixture.log, &fixture.volume, &target).unwrap();
    assert_eq!(fixture.log.path(), directory.path().join("orders-0"));
    assert_eq!(fixture.volume.replicas().unwrap(), []);
    assert!(state(&mut fixture) == before);
}

#[test]
fn volume_is_not_raised_to_a_format_that_this_release_does_not_know() {
    let directory = scratch();
    let volume = open(directory.path(), 1).unwrap();
    let error = volume.raise_format(Format(99)).unwrap_err().to_string();
    assert!(error.contains("in format version 99") && error.contains("run a newer release"), "{error}");
    volume.mark_clean_stop(BrokerEpoch(3)).unwrap();
    drop(volume);
    assert_eq!(open(directory.path(), 1).unwrap().clean_epoch(), Some(BrokerEpoch(3)));
}

#[test]
fn volume_that_a_newer_release_has_raised_is_refused_and_keeps_its_clean_stop() {
    let directory = scratch();
    open(directory.path(), 1).unwrap().mark_clean_stop(BrokerEpoch(3)).unwrap();
    let raised = kinds::VOLUME_IDENTITY.known_up_to(Format(99)).seal(Format(99), "unknown").unwrap();
    std::fs::write(directory.path().join("volume"), raised).unwrap();
    let error = open(directory.path(), 1).unwrap_err().to_string();
    assert!(error.contains("has format version 99") && error.contains("run a newer release"), "{error}");
    assert!(directory.path().join("clean-stop").exists());
}
