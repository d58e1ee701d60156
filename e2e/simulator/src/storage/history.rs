//! Every record that was committed, as it was written.

use std::collections::{BTreeMap, HashMap};

use paceline_protocol::{LeaderEpoch, Offset};
use paceline_records::{Batch, Header};

use super::host::Process;
use super::{Result, Violation, require};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub key: u8,
    pub value: Option<Vec<u8>>,
}

struct Written {
    header: Header,
    records: Vec<(Offset, Record)>,
    /// For a marker.
    commits: Option<bool>,
}

#[derive(Default)]
pub struct History {
    uncommitted: HashMap<(LeaderEpoch, Offset), Written>,
    pub end: Offset,
    /// What a `read_committed` consumer of an uncompacted log would get.
    pub visible: BTreeMap<Offset, Record>,
    /// By producer.
    undecided: BTreeMap<i64, Vec<(Offset, Record)>>,
    next_sequences: HashMap<i64, i32>,
    /// Where each producer's batch of each sequence ends.
    batches: HashMap<(i64, i32), Offset>,
    /// By base offset, the largest timestamp of any batch up to that one.
    pub newest: BTreeMap<Offset, i64>,
    /// Some log has met damage, or has expired its producers.
    pub may_be_forgotten: bool,
}

pub fn records_of(batch: &Batch<'_>) -> Result<Vec<(Offset, Record)>> {
    let mut records = Vec::new();
    batch.visit(|record| {
        let key = record.key.and_then(<[u8]>::first).copied().unwrap_or_default();
        records.push((record.offset, Record { key, value: record.value.map(<[u8]>::to_vec) }));
        Ok(())
    })?;
    Ok(records)
}

impl History {
    pub fn note_written(&mut self, header: Header, bytes: &[u8]) -> Result {
        let batch = Batch { header, bytes };
        let written =
            Written { header, records: records_of(&batch)?, commits: batch.marker()?.map(|marker| marker.commit) };
        self.uncommitted.insert((header.leader_epoch, header.base_offset), written);
        Ok(())
    }

    /// Takes in what the leader's high watermark has passed. Each producer's batches must come once, and in order.
    pub fn commit(&mut self, leader: Option<&mut Process>) -> Result {
        let Some(Process { log, .. }) = leader else { return Ok(()) };
        let end = self.end;
        require(log.end() >= end, "complete", || format!("the leader ends at {}, but {end} is committed", log.end()))?;
        while self.end < log.high_watermark() {
            let written = log.epochs().epoch_at(self.end).and_then(|epoch| self.uncommitted.remove(&(epoch, self.end)));
            let Written { header, records, commits } =
                written.ok_or_else(|| Violation("complete", format!("nobody wrote offset {}", self.end)))?;
            let (producer, sequence) = (header.producer_id, header.base_sequence);
            let newest = self.newest.last_key_value().map_or(0, |(_, newest)| *newest);
            self.newest.insert(self.end, newest.max(header.max_timestamp));
            self.end = header.next_offset();
            if let Some(commits) = commits {
                self.visible.extend(self.undecided.remove(&producer).into_iter().flatten().filter(|_| commits));
                continue;
            }
            let expected = self.next_sequences.insert(producer, sequence + header.records).unwrap_or(0);
            require(sequence == expected, "once", || {
                format!("{producer}/{sequence} is stored where {expected} belongs")
            })?;
            self.batches.insert((producer, sequence), self.end);
            if header.is_transactional() {
                self.undecided.entry(producer).or_default().extend(records);
            } else {
                self.visible.extend(records);
            }
        }
        Ok(())
    }

    pub fn check_acknowledged(&self, header: &Header, end: Option<Offset>) -> Result {
        let stored = self.batches.get(&(header.producer_id, header.base_sequence)).copied();
        require(header.is_control() || (stored.is_some() && end.or(stored) == stored), "once", || {
            format!(
                "{}/{} is acknowledged at {end:?}, and stored at {stored:?}",
                header.producer_id, header.base_sequence
            )
        })
    }

    /// The offsets of the records whose transactions are open.
    pub fn undecided(&self) -> impl Iterator<Item = Offset> {
        self.undecided.values().flatten().map(|(offset, _)| *offset)
    }
}
