//! What has been decided and committed, and which partitions have suffered more than any system could survive.
//!
//! That is the fault model. A partition is excused once a committed record is on none of its replicas and a fault has
//! destroyed it on one of them, or if its topic allows unclean elections. Nothing else excuses a loss.

use std::collections::BTreeMap;
use std::sync::Arc;

use paceline_protocol::metadata::Metadata;
use paceline_protocol::{LeaderEpoch, Offset, PartitionId};

use super::Note;
use crate::cluster::env::{Env, index_of};
use crate::cluster::logs::{GAP, Kind, Log, Record};
use crate::cluster::machine::Machine;
use crate::cluster::mirroring::is_mirrored;
use crate::cluster::workload::{allows_unclean_elections, is_compacted, syncs_every_write};

/// Stands for the offsets that the source of a mirror no longer had.
const BETWEEN_BATCHES: Record = Record { id: usize::MAX, epoch: LeaderEpoch(-1), follows: None, content: GAP };

#[derive(Default)]
pub struct History {
    /// The latest state that a controller has committed and may act on.
    pub decided: Arc<Metadata>,
    /// The partitions of `decided`.
    pub ids: Vec<PartitionId>,
    partitions: BTreeMap<PartitionId, Committed>,
}

/// One partition's committed records.
#[derive(Default)]
pub struct Committed {
    /// By offset.
    pub records: Vec<Record>,
    /// By offset: whether `read_committed` shows it. None while its transaction is open.
    pub visible: Vec<Option<bool>>,
    /// By producer ID, the offsets in its open transaction.
    open: BTreeMap<i64, Vec<usize>>,
    pub synced: bool,
    pub compacted: bool,
    pub mirrored: bool,
    excused: bool,
}

impl Committed {
    fn push(&mut self, record: Record) {
        let (producer, kind) = (record.content.origin.0, record.content.kind);
        match kind {
            Kind::Plain | Kind::Gap => {}
            Kind::Transactional => self.open.entry(producer).or_default().push(self.records.len()),
            Kind::Commit | Kind::Abort => {
                let ended = self.open.remove(&producer).into_iter().flatten();
                ended.for_each(|offset| self.visible[offset] = Some(kind == Kind::Commit));
            }
        }
        self.visible.push((kind != Kind::Transactional).then_some(kind == Kind::Plain));
        self.records.push(record);
    }

    /// What a `read_committed` consumer would get if nothing were ever removed.
    pub fn shown(&self) -> impl Iterator<Item = (Offset, &Record)> {
        let all = (0..).map(Offset).zip(&self.records).zip(&self.visible);
        all.filter(|(_, visible)| **visible == Some(true)).map(|(shown, _)| shown)
    }

    pub fn end(&self) -> Offset {
        Offset(self.records.len() as i64)
    }

    pub fn get(&self, offset: Offset) -> Option<Record> {
        self.records.get(usize::try_from(offset.0).ok()?).copied()
    }

    /// Whether that is what was committed at `offset`. An empty batch that was committed below the log's start was never
    /// seen, and shows up if a crash brings the earlier start back.
    pub fn has(&self, offset: Offset, record: Record) -> bool {
        self.get(offset).is_some_and(|own| own == record || (own == BETWEEN_BATCHES && record.content == GAP))
    }

    /// Each record names the one before it, so the last stands for all.
    pub fn is_held_by(&self, log: Option<&Log>) -> bool {
        let Some(last) = self.records.last() else { return true };
        let has_last = |log: &Log| {
            log.readable(self.end() + -1).is_none_or(|record| record.id == last.id) || *last == BETWEEN_BATCHES
        };
        log.is_some_and(|log| log.saved_start >= self.end() || (log.end() >= self.end() && has_last(log)))
    }
}

impl History {
    /// None for a partition that is excused.
    pub fn committed(&self, id: PartitionId) -> Option<&Committed> {
        self.partitions.get(&id).filter(|history| !history.excused)
    }

    /// Whether no partition has been excused.
    pub fn is_whole(&self) -> bool {
        self.partitions.values().all(|history| !history.excused)
    }

    pub(super) fn record(&mut self, machines: &[Machine], env: &Env, note: &Note) {
        match note {
            Note::Committed(metadata) if !metadata.cluster.unverified => {
                self.decide(env, metadata);
                self.ids.clone().into_iter().for_each(|id| self.excuse_if_destroyed(machines, env, id));
            }
            Note::Damaged => self.ids.clone().into_iter().for_each(|id| self.excuse_if_destroyed(machines, env, id)),
            Note::Shortened(id) => self.excuse_if_destroyed(machines, env, *id),
            Note::Moved { broker, partition, position, .. } if position.leads.is_some() => {
                let history =
                    self.partitions.get_mut(partition).filter(|history| history.end() < position.high_watermark);
                if let Some((history, log)) = history.zip(machines[*broker].log(*partition)) {
                    env.trace(format_args!("broker {broker} {partition}: commits below {}", position.high_watermark));
                    let gap = history.mirrored.then_some(BETWEEN_BATCHES);
                    let new = (history.end().0..position.high_watermark.0)
                        .map_while(|offset| log.get(Offset(offset)).or(gap));
                    new.for_each(|record| history.push(record));
                    // A deposed leader may commit on the word of replicas that have been destroyed since.
                    self.excuse_if_destroyed(machines, env, *partition);
                }
            }
            _ => {}
        }
    }

    pub(super) fn count(&self, env: &mut Env) {
        for history in self.partitions.values() {
            env.count(if history.excused { "partitions excused" } else { "partitions checked to the end" });
            env.tally.add("records committed", history.records.len() as u64);
        }
    }

    fn decide(&mut self, env: &Env, metadata: &Arc<Metadata>) {
        if env.is_tracing() {
            self.trace(env, metadata);
        }
        self.decided = metadata.clone();
        self.ids = metadata.partitions().map(|(id, _)| id).collect();
        for topic in metadata.topics() {
            for (id, _) in topic.indexed() {
                let compacted = is_compacted(topic) || topic.is_internal();
                let (synced, excused) = (syncs_every_write(topic), allows_unclean_elections(topic));
                self.partitions.entry(id).or_insert_with(|| Committed {
                    synced,
                    compacted,
                    mirrored: is_mirrored(topic),
                    excused,
                    ..Committed::default()
                });
            }
        }
    }

    fn excuse_if_destroyed(&mut self, machines: &[Machine], env: &Env, id: PartitionId) {
        let (Some(history), Some(partition)) = (self.partitions.get_mut(&id), self.decided.partition(id)) else {
            return;
        };
        let Some(last) = history.records.last().filter(|_| !history.excused) else { return };
        let replicas = || partition.brokers().map(index_of);
        if replicas()
            .any(|broker| env.records.copies.get(last.id).is_none_or(|copies| copies.destroyed_on & (1 << broker) != 0))
            && !replicas().any(|broker| history.is_held_by(machines[broker].log(id)))
        {
            env.trace(format_args!("{id} is excused: every copy of record {} is gone", last.id));
            history.excused = true;
        }
    }

    fn trace(&self, env: &Env, next: &Metadata) {
        env.trace(format_args!("STORED {:?}", next.version));
        for (id, broker) in next.brokers.iter().filter(|(id, broker)| self.decided.brokers.get(id) != Some(broker)) {
            env.trace(format_args!("  broker {id}: {:?}, epoch {}, {:?}", broker.state, broker.epoch, broker.volumes));
        }
        for (id, it) in next.partitions().filter(|(id, partition)| self.decided.partition(*id) != Some(partition)) {
            let numbers =
                |brokers: &[paceline_protocol::BrokerId]| Vec::from_iter(brokers.iter().map(|broker| broker.0));
            let refilling = it.replicas.iter().filter(|replica| replica.refilling).map(|replica| replica.broker.0);
            env.trace(format_args!(
                "  {id}: epochs {}/{}, leader {:?}, replicas {:?}, ISR {:?}, ELR {:?}, min {}, copies {:?}, \
                 refilling {:?}, to {:?}",
                it.leader_epoch,
                it.epoch,
                it.leader.map(|leader| leader.0),
                numbers(&Vec::from_iter(it.brokers())),
                numbers(&it.isr),
                numbers(&it.elr),
                it.min_isr,
                it.fewest_copies,
                Vec::from_iter(refilling),
                it.movement.as_ref().map(|movement| numbers(&movement.target)),
            ));
        }
    }
}
