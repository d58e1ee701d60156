//! Plans that move existing replicas.
//!
//! A partition that is moving counts as already at its target, and nothing is put on a broker that is leaving.

mod bytes;
mod explicit;
mod layout;
mod level;
mod summary;

use std::collections::BTreeSet;

use paceline_protocol::metadata::{Metadata, Partition};
use paceline_protocol::reassignment::{PlanSummary, PlannedMove, Rebalance};
use paceline_protocol::{BrokerId, PartitionId, TopicId};

use layout::{Layout, Part};
use level::{Unit, level};

use crate::racks::Racks;
use crate::{Sizes, destination};

/// Moves, and what they add up to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub moves: Vec<PlannedMove>,
    pub summary: PlanSummary,
}

/// Why there is no plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("there is no topic {0:?}")]
    UnknownTopic(String),
    #[error("there is no broker {0}")]
    UnknownBroker(BrokerId),
    #[error("broker {0} is leaving the cluster")]
    LeavingBroker(BrokerId),
    #[error("topic {topic} needs {wanted} replicas, but the brokers that could hold them number only {brokers}")]
    TooFewBrokers { topic: String, wanted: usize, brokers: usize },
    #[error("partitions[{index}] ({topic}-{partition}): {cause}")]
    Entry { index: usize, topic: String, partition: i32, cause: String },
}

/// Makes plans for one state of the cluster.
#[derive(Clone, Copy, Debug)]
pub struct Planner<'a> {
    metadata: &'a Metadata,
    sizes: &'a Sizes,
}

impl<'a> Planner<'a> {
    pub fn new(metadata: &'a Metadata, sizes: &'a Sizes) -> Self {
        Self { metadata, sizes }
    }

    /// Spreads the topics in `scope` over its brokers. In order of priority: racks, even replicas and bytes, even
    /// leaders, and fewest bytes moved. Other topics only break ties.
    pub fn rebalance(&self, scope: &Rebalance, skip_pinned: bool) -> Result<Plan, PlanError> {
        let find = |name: &String| {
            self.metadata.topic_named(name).map(|topic| topic.id).ok_or_else(|| PlanError::UnknownTopic(name.clone()))
        };
        let topics: Option<BTreeSet<_>> =
            scope.topics.as_ref().map(|names| names.iter().map(find).collect()).transpose()?;
        for &broker in scope.brokers.iter().flatten() {
            if !self.metadata.brokers.contains_key(&broker) {
                return Err(PlanError::UnknownBroker(broker));
            }
            if !self.stays(broker) {
                return Err(PlanError::LeavingBroker(broker));
            }
        }
        let allowed = |broker| self.stays(broker) && scope.brokers.as_ref().is_none_or(|list| list.contains(&broker));
        let mut layout = Layout::new(self.metadata, self.sizes, allowed, |id, partition| match &topics {
            Some(topics) if !topics.contains(&id.topic) => Part::Ignored,
            _ => movable_if(!(skip_pinned && partition.pinned)),
        });
        self.evacuate(&mut layout)?;
        spread_over_racks(&mut layout, true);
        // A swap of bytes can open a way to even out the counts further, and the reverse.
        loop {
            level(&mut layout, Unit::Replica);
            let levelled: Vec<_> = layout.hosts.iter().map(|host| host.bytes).collect();
            bytes::even_out(&mut layout);
            if layout.hosts.iter().map(|host| host.bytes).eq(levelled) {
                break;
            }
        }
        level(&mut layout, Unit::Leadership);
        Ok(self.finish(&layout))
    }

    /// Gives every partition of `topic` this many replicas, adding where there is most room and dropping where
    /// there is least.
    pub fn change_replication_factor(&self, topic: TopicId, wanted: usize) -> Result<Plan, PlanError> {
        let wanted = wanted.max(1);
        let mut layout = self.layout(|id, partition| id.topic == topic && destination(partition).len() != wanted);
        for entry in 0..layout.entries.len() {
            let id = layout.ids[entry];
            let out_of_sync = |broker| self.metadata.partition(id).is_some_and(|now| !now.isr.contains(&broker));
            while layout.entries[entry].hosts().len() > wanted
                && let Some(host) = layout.worst_host(entry, out_of_sync)
            {
                layout.remove(entry, host);
            }
            while layout.entries[entry].hosts().len() < wanted {
                let host = layout.best_host(entry, None).ok_or_else(|| self.too_few(&layout, entry, wanted))?;
                layout.add(entry, host);
            }
        }
        self.evacuate(&mut layout)?;
        if layout.entries.iter().any(|entry| entry.leader().is_some_and(|leader| !entry.began_led_by(leader))) {
            level(&mut layout, Unit::Leadership);
        }
        Ok(self.finish(&layout))
    }

    /// Moves every replica off the brokers that are leaving or evacuated, and no other.
    pub fn empty_leaving(&self) -> Result<Plan, PlanError> {
        let mut layout = self.layout(|_, partition| !destination(partition).iter().all(|broker| self.stays(*broker)));
        self.evacuate(&mut layout)?;
        level(&mut layout, Unit::Leadership);
        Ok(self.finish(&layout))
    }

    /// Spreads partitions that are on fewer racks than they could be. It leaves alone those that are pinned, moving
    /// or out of sync, and copies nothing to a broker that is down, so an outage starts no copying.
    pub fn repair_racks(&self) -> Plan {
        let racks = Racks::new(self.metadata);
        let mut layout = self.layout(|_, partition| {
            let at_rest = partition.movement.is_none() && partition.isr.len() == partition.replicas.len();
            at_rest && !partition.pinned && racks.violated_by(&destination(partition))
        });
        spread_over_racks(&mut layout, false);
        self.finish(&layout)
    }

    fn stays(&self, broker: BrokerId) -> bool {
        self.metadata.cluster.policy.takes_replicas(broker)
    }

    fn layout(&self, movable: impl Fn(PartitionId, &Partition) -> bool) -> Layout {
        Layout::new(self.metadata, self.sizes, |broker| self.stays(broker), |id, state| movable_if(movable(id, state)))
    }

    /// Moves replicas off the brokers where they may not stay.
    fn evacuate(&self, layout: &mut Layout) -> Result<(), PlanError> {
        for entry in 0..layout.entries.len() {
            let hosts = layout.entries[entry].hosts();
            let wanted = hosts.len();
            for from in Vec::from_iter(hosts.filter(|host| !layout.hosts[*host].allowed)) {
                let to = layout.best_host(entry, Some(from)).ok_or_else(|| self.too_few(layout, entry, wanted))?;
                layout.shift(entry, from, to);
            }
        }
        Ok(())
    }

    fn too_few(&self, layout: &Layout, entry: usize, wanted: usize) -> PlanError {
        let topic = self.metadata.topic(layout.ids[entry].topic).map(|topic| topic.name.to_string());
        PlanError::TooFewBrokers { topic: topic.unwrap_or_default(), wanted, brokers: layout.allowed().len() }
    }

    fn finish(&self, layout: &Layout) -> Plan {
        self.describe(layout.changes().map(|(id, target)| self.planned_move(id, target, Vec::new())).collect())
    }
}

fn movable_if(movable: bool) -> Part {
    if movable { Part::Movable } else { Part::Fixed }
}

fn spread_over_racks(layout: &mut Layout, onto_down: bool) {
    for entry in 0..layout.entries.len() {
        while let Some(from) = layout.worst_host(entry, |_| false)
            && let crowd @ 1.. = layout.neighbours(entry, from, Some(from))
            && let Some(to) = layout.best_host(entry, Some(from))
            && layout.neighbours(entry, to, Some(from)) < crowd
            && (onto_down || !layout.hosts[to].down)
        {
            layout.shift(entry, from, to);
        }
    }
}
