//! What has been decided and committed, and which partitions have suffered more than any system could survive.
//!
//! That is the fault model. A partition is excused once a committed record is on none of its replicas and a fault has
//! destroyed it on one of them, or if its topic allows unclean elections. Nothing else excuses a loss.

use std::collections::BTreeMap;
use std::sync::Arc;

use paceline_protocol::metadata::Metadata;
use paceline_protocol::{Offset, PartitionId};

use super::Note;
use crate::broker::Machine;
use crate::disk::{Log, Record};
use crate::env::{Env, index_of};
use crate::workload::{allows_unclean_elections, syncs_every_write};

#[derive(Default)]
pub struct History {
    /// The latest state that a controller has committed and may act on.
    pub decided: Arc<Metadata>,
    /// The partitions of `decided`.
    pub ids: Vec<PartitionId>,
    ledgers: BTreeMap<PartitionId, Ledger>,
}

/// One partition's committed records.
#[derive(Default)]
pub struct Ledger {
    /// By offset.
    pub records: Vec<Record>,
    pub synced: bool,
    excused: bool,
}

impl Ledger {
    pub fn end(&self) -> Offset {
        Offset(self.records.len() as i64)
    }

    pub fn get(&self, offset: Offset) -> Option<Record> {
        self.records.get(usize::try_from(offset.0).ok()?).copied()
    }

    /// Each record names the one before it, so the last stands for all.
    pub fn is_held_by(&self, log: Option<&Log>) -> bool {
        let Some(last) = self.records.last() else { return true };
        log.is_some_and(|log| log.saved_start >= self.end() || log.get(self.end() + -1) == Some(*last))
    }
}

impl History {
    /// None for a partition that is excused.
    pub fn ledger(&self, id: PartitionId) -> Option<&Ledger> {
        self.ledgers.get(&id).filter(|ledger| !ledger.excused)
    }

    pub(super) fn record(&mut self, machines: &[Machine], env: &Env, note: &Note) {
        match note {
            Note::Stored(metadata) if !metadata.cluster.unverified => {
                self.decide(env, metadata);
                self.ids.clone().into_iter().for_each(|id| self.excuse_if_destroyed(machines, env, id));
            }
            Note::Damaged => self.ids.clone().into_iter().for_each(|id| self.excuse_if_destroyed(machines, env, id)),
            Note::Shortened(id) => self.excuse_if_destroyed(machines, env, *id),
            Note::Moved { broker, partition, position, .. } if position.leads.is_some() => {
                let ledger = self.ledgers.get_mut(partition).filter(|ledger| ledger.end() < position.high_watermark);
                if let Some((ledger, log)) = ledger.zip(machines[*broker].disk.log(*partition)) {
                    env.trace(format_args!("broker {broker} {partition}: commits below {}", position.high_watermark));
                    let new = (ledger.end().0..position.high_watermark.0).map_while(|offset| log.get(Offset(offset)));
                    ledger.records.extend(new);
                    // A deposed leader may commit on the word of replicas that have been destroyed since.
                    self.excuse_if_destroyed(machines, env, *partition);
                }
            }
            _ => {}
        }
    }

    pub(super) fn count(&self, env: &mut Env) {
        for ledger in self.ledgers.values() {
            env.count(if ledger.excused { "partitions excused" } else { "partitions checked to the end" });
            env.tally.add("records committed", ledger.records.len() as u64);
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
                let (synced, excused) = (syncs_every_write(topic), allows_unclean_elections(topic));
                self.ledgers.entry(id).or_insert_with(|| Ledger { records: Vec::new(), synced, excused });
            }
        }
    }

    fn excuse_if_destroyed(&mut self, machines: &[Machine], env: &Env, id: PartitionId) {
        let (Some(ledger), Some(partition)) = (self.ledgers.get_mut(&id), self.decided.partition(id)) else { return };
        let Some(last) = ledger.records.last().filter(|_| !ledger.excused) else { return };
        let replicas = || partition.brokers().map(index_of);
        if replicas().any(|broker| env.fates[last.id].destroyed_on & (1 << broker) != 0)
            && !replicas().any(|broker| ledger.is_held_by(machines[broker].disk.log(id)))
        {
            env.trace(format_args!("{id} is excused: every copy of record {} is gone", last.id));
            ledger.excused = true;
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
