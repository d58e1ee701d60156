//! A replica's files. The input cuts, deletes and overwrites parts of a sound folder. Whatever recovery then makes of
//! it must be readable or reported as damaged, take appends, and recover again to the same end.
#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use paceline_log::{CompactionConfig, Expiry, Files, Log, LogConfig, LogError, ReplicaFolder, Volume};
use paceline_protocol::{BrokerId, LeaderEpoch, Offset, PartitionId, TopicId};
use paceline_records::{Builder, Marker, batches};

const ID: PartitionId = PartitionId { topic: TopicId(1), index: 0 };
const CONFIG: LogConfig = LogConfig { segment_bytes: 40_000, segment_ms: i64::MAX };
const END: Offset = Offset(i64::MAX);

struct Sound {
    volume: Volume,
    folder: ReplicaFolder,
    files: Vec<(PathBuf, Vec<u8>)>,
}

fn write(log: &mut Log, value_bytes: usize) {
    let epoch = log.epochs().starts().last().map_or(LeaderEpoch(0), |last| last.epoch);
    let mut builder = Builder::new().producer(log.end().0, 0, 0).transactional();
    builder.push(1, Some(b"key"), Some(&vec![1; value_bytes]));
    let marker = Marker { commit: log.end().0 % 4 == 0, coordinator_epoch: 0 }.batch(log.end().0, 0, 1);
    for (bytes, header) in [builder.finish(), marker] {
        let _ = log.stage(bytes, header, epoch);
    }
    log.write_staged().unwrap();
}

/// Three segments, which are checkpointed, synced and unsynced in turn.
static SOUND: LazyLock<Sound> = LazyLock::new(|| {
    let path = std::env::temp_dir().join(format!("paceline-fuzz-{}", std::process::id()));
    let volume = Volume::open(&path, BrokerId(0), Files::new(8)).unwrap();
    let mut log = volume.create("fuzz", ID, CONFIG).unwrap();
    for (step, value_bytes) in [10, 33_000, 10, 10, 9000, 10, 10, 33_000, 10, 10].into_iter().enumerate() {
        write(&mut log, value_bytes);
        log.set_high_watermark(END);
        match step {
            2 | 4 => log.run(log.checkpoint().into()).unwrap(),
            7 => drop(log.run(log.sync()).unwrap()),
            _ => {}
        }
    }
    let paths = fs::read_dir(log.path()).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect();
    files.sort();
    Sound { folder: ReplicaFolder { path: log.path().to_owned(), id: Some(ID) }, volume, files }
});

/// Damage is an answer. Any other error is a fault, since the disk itself works.
fn tolerate<T>(outcome: Result<T, LogError>) -> Option<T> {
    assert!(matches!(outcome, Ok(_) | Err(LogError::Damaged { .. })), "{:?}", outcome.err());
    outcome.ok()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Sound { volume, folder, files } = &*SOUND;
    let mut contents: Vec<Option<Vec<u8>>> = files.iter().map(|(_, bytes)| Some(bytes.clone())).collect();
    for &[file, action, high, low, byte] in data.as_chunks().0.iter().take(12) {
        let slot = &mut contents[usize::from(file) % files.len()];
        let Some(bytes) = slot.as_mut().filter(|bytes| !bytes.is_empty()) else { continue };
        // Half of all positions count from a batch's start, where the fields are.
        let batch: usize = batches(bytes).flatten().take(usize::from(high % 8)).map(|batch| batch.bytes.len()).sum();
        let at =
            if action & 8 == 0 { usize::from(u16::from_be_bytes([high, low])) } else { batch + usize::from(low % 64) };
        let at = at % bytes.len();
        match action & 7 {
            0 => *slot = None,
            1 => bytes.truncate(at),
            2 => bytes.extend_from_within(at..),
            3 => bytes[at..].iter_mut().take(512).for_each(|old| *old = byte),
            _ => bytes[at] = byte,
        }
    }
    fs::remove_dir_all(&folder.path).unwrap();
    fs::create_dir(&folder.path).unwrap();
    for ((path, _), bytes) in files.iter().zip(contents) {
        bytes.inspect(|bytes| fs::write(path, bytes).unwrap());
    }

    // A folder that no longer says whose it is would be set aside.
    let [found] = &volume.replicas().unwrap()[..] else { panic!("the replica is not listed") };
    if found.id.is_none() {
        return;
    }
    assert_eq!(found, folder);
    let (mut log, _) = volume.open_log(folder, CONFIG, &mut |_| {}).unwrap();
    let mut from = Offset(0);
    for step in 0.. {
        let Some(job) = log.scrub(from, 1 << 20) else { break };
        from = log.run(job).unwrap();
        assert!(step < 100, "the scrub does not end");
    }
    let mut from = log.start();
    while from < log.end() {
        if let Some(damage) = log.damage().iter().find(|damage| (damage.from..damage.to).contains(&from)) {
            from = damage.to;
            continue;
        }
        let slice = log.read(from, END, 1 << 20).and_then(|lookup| log.resolve(lookup));
        let Some(slice) = tolerate(slice).flatten() else { break };
        assert!(slice.next_offset > from);
        assert!(batches(&slice.to_bytes().unwrap()).all(|batch| batch.unwrap().verify().is_ok()));
        tolerate(log.fetch(from, slice.next_offset, 1 << 20, true).and_then(|lookup| log.resolve(lookup)));
        from = slice.next_offset;
    }
    tolerate(log.run(log.find_max_timestamp(END)));
    if let Some(job) = log.plan_compaction(CompactionConfig::default(), Expiry::at(0), Arc::new(|_| true)) {
        let mut pass = tolerate(log.run(job));
        while let Some(job) = pass.and_then(|pass| log.compact(pass, Expiry::at(0))) {
            pass = tolerate(log.run(job)).map(|(pass, _)| pass);
        }
    }
    if let Some(cut) = data.as_chunks::<5>().1.first() {
        tolerate(log.truncate(Offset((cut % 20).into())));
    }
    write(&mut log, 10);
    let end = log.end();
    log.run(log.sync()).unwrap();
    drop(log);
    assert_eq!(volume.open_log(folder, CONFIG, &mut |_| {}).unwrap().0.end(), end);
});
