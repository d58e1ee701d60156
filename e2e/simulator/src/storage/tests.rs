//! Scenarios that need two faults in a row, which few seeds draw. Each is tried with a death at every operation.

use std::path::Path;
use std::sync::Arc;

use paceline_log::{Files, Log, LogConfig, Volume};
use paceline_protocol::{BrokerId, LeaderEpoch, Offset, PartitionId};
use paceline_records::Builder;

use super::host::{PARTITION, TOPIC};
use crate::disk::Disk;

/// Opens the log, which must report no loss and no damage.
fn start(disk: &Disk) -> Log {
    let volume = Volume::open(Path::new("/a"), BrokerId(0), Files::on(Arc::new(disk.clone()), 4)).unwrap();
    let Some(folder) = volume.replicas().unwrap().pop() else {
        let log = volume.create(TOPIC, PARTITION, LogConfig::default()).unwrap();
        disk.state().sync_all();
        return log;
    };
    let (log, recovery) = volume.open_log(&folder, LogConfig::default(), &mut |_| {}).unwrap();
    assert_eq!((recovery.lost, log.damage()), (false, &[][..]));
    log
}

fn write(log: &mut Log, value: &[u8], batches: usize) {
    for _ in 0..batches {
        let mut builder = Builder::new();
        builder.push(0, None, Some(value));
        let (batch, header) = builder.finish();
        log.stage(batch, header, LeaderEpoch(0)).unwrap();
    }
    log.write_staged().unwrap();
}

fn checkpoint(log: &mut Log) -> bool {
    log.run(log.checkpoint().into()).is_ok()
}

/// Kills the process at each operation of `work` in turn, and gives `after` the disk and a way to cut its power.
fn kill_during(prepare: fn(&mut Log), work: fn(&mut Log) -> bool, after: fn(&Disk, &mut dyn FnMut())) {
    for operations in 1.. {
        for seed in 0..100 {
            let (disk, mut rng) = (Disk::new(0), fastrand::Rng::with_seed(seed));
            let mut log = start(&disk);
            prepare(&mut log);
            disk.state().fails_in = Some(operations);
            if work(&mut log) {
                return assert!(operations > 1);
            }
            drop(log);
            disk.state().fails_in = None;
            after(&disk, &mut || disk.state().cut_power(&mut rng));
        }
    }
}

#[test]
fn log_start_that_recovery_shows_survives_a_power_cut() {
    let prepare = |log: &mut Log| {
        write(log, b"old", 3);
        log.roll().unwrap();
        assert!(checkpoint(log) && checkpoint(log));
        log.set_high_watermark(Offset(3));
        log.raise_start(Offset(3));
    };
    kill_during(prepare, checkpoint, |disk, cut_power| {
        let shown = start(disk).start();
        cut_power();
        assert_eq!(start(disk).start(), shown);
    });
}

#[test]
fn truncated_records_do_not_return_in_the_place_of_later_ones() {
    let prepare = |log: &mut Log| write(log, b"old", 6);
    kill_during(
        prepare,
        |log| log.truncate(Offset(2)).is_ok(),
        |disk, cut_power| {
            let mut log = start(disk);
            log.roll().unwrap();
            write(&mut log, b"newer", 4);
            log.roll().unwrap();
            assert!(checkpoint(&mut log));
            let bytes = log.bytes();
            drop(log);
            cut_power();
            assert_eq!(start(disk).bytes(), bytes);
        },
    );
}

#[test]
fn first_checkpoint_that_is_torn_is_no_loss() {
    kill_during(
        |log| write(log, b"old", 3),
        checkpoint,
        |disk, cut_power| {
            cut_power();
            start(disk);
        },
    );
}

#[test]
fn power_cut_does_not_move_the_start_of_a_log_that_was_never_synced() {
    for seed in 0..100 {
        let disk = Disk::new(0);
        let volume = Volume::open(Path::new("/a"), BrokerId(0), Files::on(Arc::new(disk.clone()), 4)).unwrap();
        let mut log =
            volume.create(TOPIC, PARTITION, LogConfig { segment_bytes: 100, ..LogConfig::default() }).unwrap();
        write(&mut log, b"one to a segment", 4);
        drop((log, volume));
        disk.state().cut_power(&mut fastrand::Rng::with_seed(seed));
        let volume = Volume::open(Path::new("/a"), BrokerId(0), Files::on(Arc::new(disk), 4)).unwrap();
        for folder in volume.replicas().unwrap().iter().filter(|folder| folder.id.is_some()) {
            let (log, _) = volume.open_log(folder, LogConfig::default(), &mut |_| {}).unwrap();
            assert_eq!(log.start(), Offset(0), "seed {seed}");
        }
    }
}

#[test]
fn first_checkpoints_of_many_logs_at_once_are_not_torn() {
    for operations in (1..).step_by(11) {
        let disk = Disk::new(0);
        let open = || Volume::open(Path::new("/a"), BrokerId(0), Files::on(Arc::new(disk.clone()), 64)).unwrap();
        let volume = open();
        let create = |index| volume.create(TOPIC, PartitionId { index, ..PARTITION }, LogConfig::default()).unwrap();
        let mut logs = Vec::from_iter((0..48).map(create));
        logs.iter_mut().for_each(|log| write(log, b"old", 1));
        disk.state().sync_all();
        disk.state().fails_in = Some(operations);
        drop(volume.checkpoint(logs.iter().map(Log::checkpoint).collect()));
        if !disk.state().has_failed() {
            return assert!(operations > 48);
        }
        drop((logs, volume));
        disk.state().fails_in = None;
        disk.state().cut_power(&mut fastrand::Rng::with_seed(operations.into()));
        let volume = open();
        for folder in volume.replicas().unwrap() {
            let (log, recovery) = volume.open_log(&folder, LogConfig::default(), &mut |_| {}).unwrap();
            assert_eq!((recovery.lost, log.end()), (false, Offset(1)), "after {operations} operations");
        }
    }
}
