//! A log in a temporary volume, and ways to fill and read it.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use paceline_log::*;
use paceline_protocol::{BrokerId, LeaderEpoch, Offset, PartitionId, TopicId};
use paceline_records::{Builder, Header, Marker, batches};
use tempfile::TempDir;

pub const ID: PartitionId = PartitionId { topic: TopicId(7), index: 0 };
pub const EPOCH: LeaderEpoch = LeaderEpoch(1);
pub const END: Offset = Offset(i64::MAX);

pub type Built = (Bytes, Header);

/// In memory where there is such a filesystem, because these tests sync thousands of times.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let defaults = proptest::test_runner::Config::default();
    // PROPTEST_CASES asks for a longer search, with fresh seeds.
    if std::env::var_os("PROPTEST_CASES").is_some() {
        return proptest::test_runner::Config { failure_persistence: None, ..defaults };
    }
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..defaults }
}

pub struct Fixture {
    pub log: Log,
    pub volume: Volume,
    pub config: LogConfig,
    pub recovery: Recovery,
    pub directory: TempDir,
}

impl Fixture {
    pub fn new(segment_bytes: u64) -> Fixture {
        let (directory, config) = (scratch(), LogConfig { segment_bytes, ..LogConfig::default() });
        let volume = Volume::open(directory.path(), BrokerId(0), Files::new(3)).unwrap();
        let log = volume.create("orders", ID, config).unwrap();
        Fixture { log, volume, config, recovery: Recovery::default(), directory }
    }

    /// Stops as a killed process would, lets `meanwhile` at the replica's folder, and recovers.
    pub fn crash(self, meanwhile: impl FnOnce(&Path)) -> Fixture {
        let Fixture { log, volume, config, directory, .. } = self;
        let folder = ReplicaFolder { path: log.path().to_owned(), id: Some(ID) };
        drop(log);
        meanwhile(&folder.path);
        let (log, recovery) = volume.open_log(&folder, config, &mut |_| {}).unwrap();
        Fixture { log, volume, config, recovery, directory }
    }

    pub fn write(&mut self, (bytes, header): Built) -> Staged {
        let staged = self.log.stage(bytes, header, EPOCH).unwrap();
        self.log.write_staged().unwrap();
        staged
    }

    /// Writes and commits batches of one record of 1,000 bytes.
    pub fn fill(&mut self, count: usize) {
        for _ in 0..count {
            let offset = self.log.end().0;
            self.write(record(Builder::new(), &offset.to_string(), Some(&format!("{offset:01000}"))));
        }
        self.log.set_high_watermark(END);
    }

    pub fn checkpoint(&mut self) {
        self.log.run(self.log.checkpoint().into()).unwrap();
    }

    /// Lets compaction reach everything that has been written.
    pub fn settle(&mut self) {
        self.log.roll().unwrap();
        self.log.set_high_watermark(END);
        self.checkpoint();
    }

    pub fn read(&mut self, from: Offset, upto: Offset, max_bytes: usize) -> Option<Slice> {
        let lookup = self.log.read(from, upto, max_bytes).unwrap();
        self.log.resolve(lookup).unwrap()
    }

    pub fn fetch(&mut self, from: Offset, upto: Offset) -> Option<Fetched> {
        let lookup = self.log.fetch(from, upto, 5000, true).unwrap();
        self.log.resolve(lookup).unwrap()
    }

    pub fn contents(&mut self) -> Vec<u8> {
        let (mut all, mut from) = (Vec::new(), self.log.start());
        while let Some(slice) = self.read(from, END, 50_000) {
            all.extend_from_slice(&slice.to_bytes().unwrap());
            from = slice.next_offset;
        }
        assert_eq!(from, self.log.end());
        all
    }

    /// What a `read_committed` consumer gets: offset, key and value.
    pub fn consume(&mut self) -> Vec<(i64, String, Option<String>)> {
        let (mut records, mut from) = (Vec::new(), self.log.start());
        let stable = self.log.last_stable_offset(self.log.high_watermark());
        while let Some(Fetched { slice, mut aborted, .. }) = self.fetch(from, stable) {
            for batch in batches(&slice.to_bytes().unwrap()).map(Result::unwrap) {
                let header = batch.header;
                let begun = |abort: &Aborted| {
                    abort.producer_id == header.producer_id && abort.first_offset <= header.last_offset()
                };
                if batch.marker().unwrap().is_some_and(|marker| !marker.commit) {
                    aborted.retain(|abort| !begun(abort));
                }
                if header.is_control() || (header.is_transactional() && aborted.iter().any(begun)) {
                    continue;
                }
                let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
                for record in batch.records().unwrap().iter().map(Result::unwrap).filter(|record| record.offset >= from)
                {
                    records.push((record.offset.0, text(record.key.unwrap()), record.value.map(text)));
                }
            }
            from = slice.next_offset;
        }
        records
    }

    pub fn scrub(&mut self) {
        let mut from = Offset(0);
        while let Some(job) = self.log.scrub(from, 20_000) {
            from = self.log.run(job).unwrap();
        }
    }

    /// Runs at most `steps` rewrites of a pass, and returns whether one was due.
    pub fn compact(&mut self, config: CompactionConfig, now_ms: i64, steps: usize) -> bool {
        let Some(job) = self.log.plan_compaction(config, Expiry::at(now_ms), Arc::new(|_| true)) else { return false };
        let mut pass = self.log.run(job).unwrap();
        for _ in 0..steps {
            let Some(job) = self.log.compact(pass, Expiry::at(now_ms)) else { break };
            pass = self.log.run(job).unwrap().0;
        }
        true
    }
}

pub fn record(mut builder: Builder, key: &str, value: Option<&str>) -> Built {
    builder.push(1000, Some(key.as_bytes()), value.map(str::as_bytes));
    builder.finish()
}

pub fn marker(producer: i64, epoch: i16, commit: bool) -> Built {
    Marker { commit, coordinator_epoch: 1 }.batch(producer, epoch, 1000)
}

pub fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut found: Vec<_> =
        paths.filter(|path| extension.is_empty() || path.extension().is_some_and(|own| own == extension)).collect();
    found.sort();
    found
}

pub fn size(path: &Path) -> u64 {
    fs::metadata(path).unwrap().len()
}

pub fn cut(path: &Path, size: u64) {
    fs::OpenOptions::new().write(true).open(path).unwrap().set_len(size).unwrap();
}

pub fn flip(path: &Path, position: u64, bits: u8) {
    let file = fs::OpenOptions::new().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, position).unwrap();
    file.write_all_at(&[byte[0] ^ bits], position).unwrap();
}
