//! One partition of the source, with Kafka's leader epochs, retention and compaction.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use fastrand::Rng;
use paceline_protocol::encoding::checksum;
use paceline_protocol::mirror::COPIED_PRODUCER_IDS;
use paceline_protocol::{LeaderEpoch, Offset};
use paceline_records::{Batch, Builder, Header, Marker};

use crate::cluster::logs::{self, Content, Kind};

#[derive(Default)]
pub struct SourceLog {
    pub leader: i32,
    pub epoch: i32,
    /// Each with its first offset.
    epochs: Vec<(i32, i64)>,
    pub start: i64,
    compacted_to: i64,
    batches: Vec<(Header, Bytes)>,
    /// By offset, with the producer IDs that the copy should have. Only a lost tail takes anything out of it.
    pub history: Vec<Content>,
    /// What that was before each loss.
    pub lost_histories: Vec<Vec<Content>>,
    /// All that the group has committed, the latest last.
    pub commits: Vec<i64>,
    sequence: i32,
}

/// By offset, whether `read_committed` shows the record. None while its transaction is open.
pub fn visibility(history: &[Content]) -> Vec<Option<bool>> {
    let mut outcomes = BTreeMap::new();
    let backwards = history.iter().rev().map(|content| match content.kind {
        Kind::Plain => Some(true),
        Kind::Transactional => outcomes.get(&content.origin.0).copied(),
        kind => (outcomes.insert(content.origin.0, kind == Kind::Commit), Some(false)).1,
    });
    Vec::from_iter(backwards).into_iter().rev().collect()
}

impl SourceLog {
    pub fn new(epoch: i32) -> Self {
        SourceLog { epoch, epochs: vec![(epoch, 0)], ..SourceLog::default() }
    }

    pub fn end(&self) -> i64 {
        self.history.len() as i64
    }

    fn append(&mut self, (bytes, header): (Bytes, Header)) {
        let header = Header { base_offset: Offset(self.end()), leader_epoch: LeaderEpoch(self.epoch), ..header };
        let mut placed = Vec::new();
        Batch { header, bytes: &bytes }.copy_to(&mut placed, header.leader_epoch, header.producer_id);
        for (_, mut content) in logs::contents(&Batch { header, bytes: &placed }).unwrap_or_default() {
            content.origin.0 += if content.origin.0 >= 0 { COPIED_PRODUCER_IDS } else { 0 };
            self.history.push(content);
        }
        self.batches.push((header, placed.into()));
    }

    /// Its producer IDs are the first that the other cluster issues too.
    pub fn write(&mut self, rng: &mut Rng, producer: Option<i64>) {
        let mut builder =
            producer.map_or_else(Builder::new, |id| Builder::new().producer(id, 0, self.sequence).transactional());
        for _ in 0..rng.u32(1..4) {
            self.sequence += 1;
            let value = (rng.u32(..6) > 0).then(|| rng.u64(..).to_be_bytes());
            builder.push(1, Some(&[rng.u8(..6)]), value.as_ref().map(|value| &value[..]));
        }
        self.append(builder.finish());
    }

    pub fn end_transaction(&mut self, producer: i64, commit: bool) {
        self.append(Marker { commit, coordinator_epoch: 0 }.batch(producer, 0, 1));
    }

    pub fn commit_offset(&mut self, rng: &mut Rng) {
        self.commits.push(if rng.u32(..4) > 0 { self.end() } else { rng.i64(0..=self.end()) });
    }

    /// An epoch without records is forgotten when the next begins.
    pub fn fail_over(&mut self, rng: &mut Rng) {
        let end = self.end();
        (self.leader, self.epoch) = (rng.i32(0..2), self.epoch + 1);
        self.epochs.retain(|(_, first)| *first < end);
        self.epochs.push((self.epoch, end));
    }

    /// An unclean election. What has been compacted is on every replica.
    pub fn lose_tail(&mut self, rng: &mut Rng) {
        self.lost_histories.push(self.history.clone());
        for _ in 0..rng.u32(1..6) {
            let end = self.end();
            let is_whole = |(header, _): &mut (Header, Bytes)| {
                header.next_offset().0 == end && header.base_offset.0 >= self.start.max(self.compacted_to)
            };
            if let Some((header, _)) = self.batches.pop_if(is_whole) {
                self.history.truncate(header.base_offset.0 as usize);
            }
        }
        self.fail_over(rng);
        (0..rng.u32(..8)).for_each(|_| self.write(rng, None));
    }

    /// As DeleteRecords may, also into a batch.
    pub fn raise_start(&mut self, rng: &mut Rng) {
        self.start = if rng.u32(..4) == 0 { self.end() } else { rng.i64(self.start..=self.end()) };
        self.batches.retain(|(header, _)| header.next_offset().0 > self.start);
        self.epochs.drain(..self.epochs.partition_point(|(_, first)| *first <= self.start).saturating_sub(1));
        self.epochs[0].1 = self.epochs[0].1.max(self.start);
    }

    /// Tombstones stay. A marker goes as soon as an earlier pass has left nothing of its transaction.
    pub fn compact(&mut self, rng: &mut Rng) {
        let visible = visibility(&self.history);
        let stable = visible.iter().position(Option::is_none).unwrap_or(visible.len());
        let shown = (0..stable).filter(|offset| visible[*offset] == Some(true));
        let latest =
            BTreeSet::from_iter(BTreeMap::from_iter(shown.map(|at| (self.history[at].key, at as i64))).into_values());
        let (mut with_records, count) =
            (BTreeSet::new(), self.batches.partition_point(|(it, _)| it.next_offset().0 <= stable as i64));
        let cleaned = Vec::from_iter(self.batches.drain(..count).enumerate().filter_map(|(index, (header, bytes))| {
            let mut builder = Builder::replacing(&header, None);
            if header.is_control() && with_records.remove(&header.producer_id) {
                return Some((header, bytes));
            } else if !header.is_control() {
                with_records.extend((header.records > 0).then_some(header.producer_id));
                let records = Batch { header, bytes: &bytes }.records().ok()?;
                records.iter().flatten().filter(|it| latest.contains(&it.offset.0)).for_each(|it| builder.keep(&it));
            }
            let is_kept = !builder.is_empty() || index + 1 == count || rng.u32(..4) == 0;
            is_kept.then(|| with_attributes(builder.finish(), header.attributes))
        }));
        self.batches.splice(..0, cleaned);
        self.compacted_to = self.compacted_to.max(stable as i64);
    }

    /// Kafka's answer to OffsetForLeaderEpoch.
    pub fn end_of(&self, epoch: i32) -> (i32, i64) {
        let later = self.epochs.partition_point(|(known, _)| *known <= epoch);
        match self.epochs.get(later) {
            Some((_, first)) => (later.checked_sub(1).map_or(epoch, |index| self.epochs[index].0), *first),
            None if epoch == self.epoch => (epoch, self.end()),
            None => (-1, -1),
        }
    }

    /// Some batches from `offset` on, and perhaps a piece of the next.
    pub fn read(&self, offset: i64, rng: &mut Rng) -> Bytes {
        let mut later =
            self.batches.iter().filter(|(header, _)| header.next_offset().0 > offset && offset < self.end());
        let mut bytes = Vec::from_iter(later.by_ref().take(rng.usize(1..12)).flat_map(|(_, bytes)| bytes.to_vec()));
        bytes.extend(later.next().into_iter().flat_map(|(_, next)| next[..rng.usize(..next.len())].to_vec()));
        bytes.into()
    }

    /// The offsets of the records that it still has.
    pub fn retained(&self) -> impl Iterator<Item = usize> {
        let contents =
            self.batches.iter().flat_map(|(header, bytes)| logs::contents(&Batch { header: *header, bytes }));
        contents.flatten().filter(|(offset, _)| offset.0 >= self.start).map(|(offset, _)| offset.0 as usize)
    }
}

/// Kafka leaves an emptied batch its flags.
fn with_attributes((bytes, mut header): (Bytes, Header), attributes: u16) -> (Header, Bytes) {
    let mut bytes = bytes.to_vec();
    bytes[21..23].copy_from_slice(&attributes.to_be_bytes());
    (header.attributes, header.checksum) = (attributes, checksum(&bytes[21..]));
    bytes[17..21].copy_from_slice(&header.checksum.to_be_bytes());
    (header, bytes.into())
}
