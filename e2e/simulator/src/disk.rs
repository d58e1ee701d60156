//! Logs and volumes that know what a crash would leave of them. Each batch has one record.

use std::collections::BTreeMap;
use std::sync::Arc;

use paceline_protocol::epochs::{EpochTable, Purged};
use paceline_protocol::metadata::Metadata;
use paceline_protocol::{BrokerEpoch, LeaderEpoch, Moment, Offset, PartitionId, VolumeId};
use paceline_replica::Context;

use crate::env::Env;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// Its position in [`Env::fates`].
    pub id: usize,
    pub epoch: LeaderEpoch,
    /// The record before it in the log that it was first written to.
    pub follows: Option<usize>,
}

/// What has happened to one record, as one bit for each broker.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fate {
    pub written_on: u8,
    pub synced_on: u8,
    /// Where a fault has destroyed it.
    pub destroyed_on: u8,
}

#[derive(Clone, Debug, Default)]
pub struct Log {
    /// The offset of the first of `records`. Those below the start are kept, for a crash may bring them back.
    base: Offset,
    records: Vec<Record>,
    pub start: Offset,
    pub saved_start: Offset,
    pub synced_end: Offset,
    pub epochs: EpochTable,
    /// The table as the page cache has it, and as the disk has it.
    written_epochs: EpochTable,
    synced_epochs: EpochTable,
    pub saved_high_watermark: Offset,
}

impl Log {
    pub fn end(&self) -> Offset {
        self.base + self.records.len() as i64
    }

    pub fn context(&self, now: Moment) -> Context<'_> {
        let (start, saved_start, synced_end) = (self.start, self.saved_start, self.synced_end);
        Context {
            now,
            start,
            saved_start,
            end: self.end(),
            synced_end,
            epochs: &self.epochs,
            purged: Purged::default(),
            has_open_transactions: false,
            is_damaged: false,
        }
    }

    pub fn get(&self, offset: Offset) -> Option<Record> {
        self.records.get(usize::try_from(offset - self.base).ok()?).copied()
    }

    pub fn last(&self) -> Option<Record> {
        self.records.last().copied()
    }

    fn position(&self, offset: Offset) -> usize {
        usize::try_from(offset - self.base).unwrap_or(0).min(self.records.len())
    }

    pub fn tail(&self, from: Offset) -> &[Record] {
        &self.records[self.position(from)..]
    }

    pub fn append(&mut self, env: &mut Env, broker: usize, record: Record) {
        self.epochs.assign(record.epoch, self.end());
        self.records.push(record);
        env.fates[record.id].written_on |= 1 << broker;
    }

    pub fn sync(&mut self, env: &mut Env, broker: usize) {
        self.tail(self.synced_end).iter().for_each(|record| env.fates[record.id].synced_on |= 1 << broker);
        self.synced_end = self.end();
    }

    pub fn save_epochs(&mut self, sync: bool) {
        self.written_epochs.clone_from(&self.epochs);
        if sync {
            self.synced_epochs.clone_from(&self.epochs);
        }
    }

    pub fn checkpoint(&mut self, env: &mut Env, broker: usize, high_watermark: Offset) {
        self.sync(env, broker);
        self.save_epochs(true);
        (self.saved_start, self.saved_high_watermark) = (self.start, high_watermark);
    }

    /// Durable at once, as on a real volume.
    pub fn truncate(&mut self, to: Offset) {
        let old_end = self.end();
        self.records.truncate(self.position(to));
        self.epochs.truncate(old_end, self.end());
        if to < old_end {
            self.synced_end = self.synced_end.min(to);
            self.saved_high_watermark = self.saved_high_watermark.min(to);
            self.save_epochs(true);
        }
    }

    pub fn restart(&mut self, at: Offset) {
        let (base, start, saved_start, synced_end, saved_high_watermark) = (at, at, at, at, at);
        let epochs = std::mem::take(&mut self.epochs);
        *self = Log { base, start, saved_start, synced_end, saved_high_watermark, epochs, ..Log::default() };
        self.epochs.restart();
        self.save_epochs(true);
    }

    /// Loses some or all of what was not synced.
    pub fn lose_cache(&mut self, env: &mut Env, broker: usize) {
        let unsynced = self.end() - self.synced_end;
        let kept = self.synced_end + if env.rng.bool() { 0 } else { env.rng.i64(0..=unsynced) };
        self.destroy_from(env, broker, kept);
        if env.rng.bool() {
            self.written_epochs.clone_from(&self.synced_epochs);
        }
    }

    pub fn destroy_from(&mut self, env: &mut Env, broker: usize, offset: Offset) {
        let lost = self.records.drain(self.position(offset)..);
        lost.for_each(|record| env.fates[record.id].destroyed_on |= 1 << broker);
    }

    /// Makes the state that a new process would find.
    pub fn recover(&mut self, env: &mut Env, broker: usize) {
        let end = self.end();
        self.start = self.saved_start;
        self.epochs.clone_from(&self.written_epochs);
        (self.base.0..).zip(&self.records).for_each(|(offset, record)| {
            if self.epochs.epoch_at(Offset(offset)) != Some(record.epoch) {
                self.epochs.assign(record.epoch, Offset(offset));
            }
        });
        self.epochs.recover(end);
        self.checkpoint(env, broker, self.saved_high_watermark.min(end));
    }
}

#[derive(Clone, Debug)]
pub struct Volume {
    pub id: VolumeId,
    /// It gives I/O errors, whether or not a process is running.
    pub broken: bool,
    /// Since when syncs have not returned.
    pub hung_since: Option<Moment>,
}

/// All that outlives a broker's process.
#[derive(Clone, Debug)]
pub struct Disk {
    pub volumes: Vec<Volume>,
    /// Each with the slot of its volume.
    pub logs: BTreeMap<PartitionId, (usize, Log)>,
    pub metadata: Option<Arc<Metadata>>,
    pub clean_marker: Option<BrokerEpoch>,
}

impl Volume {
    fn new(env: &mut Env) -> Self {
        Volume { id: VolumeId(env.unique().into()), broken: false, hung_since: None }
    }
}

impl Disk {
    pub fn new(env: &mut Env) -> Self {
        let volumes = (0..env.scenario.volumes).map(|_| Volume::new(env)).collect();
        Disk { volumes, logs: BTreeMap::new(), metadata: None, clean_marker: None }
    }

    pub fn log(&self, partition: PartitionId) -> Option<&Log> {
        self.logs.get(&partition).map(|(_, log)| log)
    }

    pub fn logs_on(&mut self, slot: usize) -> impl Iterator<Item = &mut Log> {
        self.logs.values_mut().filter(move |(on, _)| *on == slot).map(|(_, log)| log)
    }

    /// Puts an empty volume in `slot`.
    pub fn wipe(&mut self, env: &mut Env, broker: usize, slot: usize) {
        self.logs_on(slot).for_each(|log| log.destroy_from(env, broker, Offset(0)));
        self.logs.retain(|_, (on, _)| *on != slot);
        self.volumes[slot] = Volume::new(env);
    }
}
