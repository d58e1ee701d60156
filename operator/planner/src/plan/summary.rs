//! What a plan costs and risks, in a size that does not grow with it.

use std::collections::{BTreeMap, BTreeSet};

use paceline_protocol::metadata::{BrokerState, Brokers};
use paceline_protocol::reassignment::{Load, LoadChange, PlanSummary, PlannedMove, SampleMove};
use paceline_protocol::report::LISTED;
use paceline_protocol::{BrokerId, PartitionId, VolumeSlot};

use super::{Plan, Planner};
use crate::destination;
use crate::racks::Racks;
use crate::words::{brokers_are, some_of};

impl Planner<'_> {
    pub(super) fn planned_move(
        &self,
        id: PartitionId,
        target: Brokers,
        volumes: Vec<(BrokerId, VolumeSlot)>,
    ) -> PlannedMove {
        let copies = target.iter().filter(|broker| {
            let replica = self.metadata.partition(id).and_then(|partition| partition.replica(**broker));
            replica.is_none_or(|replica| volumes.iter().any(|(on, slot)| on == *broker && *slot != replica.volume))
        });
        PlannedMove { partition: id, bytes: self.size(id).saturating_mul(copies.count() as u64), target, volumes }
    }

    /// Sums up `moves`, each of which names a different partition.
    pub fn describe(&self, moves: Vec<PlannedMove>) -> Plan {
        let unloaded = |broker: &BrokerId| LoadChange { broker: *broker, ..LoadChange::default() };
        let mut loads: BTreeMap<_, _> =
            self.metadata.brokers.keys().map(|broker| (*broker, unloaded(broker))).collect();
        for (id, partition) in self.metadata.partitions() {
            tally(&mut loads, &destination(partition), self.size(id), |change| &mut change.before, 1);
        }
        loads.values_mut().for_each(|change| change.after = change.before);

        let racks = Racks::new(self.metadata);
        let mut summary = PlanSummary { partitions: moves.len().try_into().unwrap_or(u32::MAX), ..Default::default() };
        let (mut narrowed, mut thinned, mut down) = (Vec::new(), Vec::new(), BTreeSet::new());
        for planned in &moves {
            let (id, to) = (planned.partition, &planned.target);
            let Some((topic, partition)) = self.metadata.topic(id.topic).zip(self.metadata.partition(id)) else {
                continue;
            };
            let from = destination(partition);
            tally(&mut loads, &from, self.size(id), |change| &mut change.after, -1);
            tally(&mut loads, to, self.size(id), |change| &mut change.after, 1);
            summary.bytes = summary.bytes.saturating_add(planned.bytes);
            if racks.violated_by(to) && racks.spread(to) < racks.spread(&from) {
                narrowed.push((&topic.name, id.index));
            }
            if to.len() < from.len() && to.len() <= usize::from(partition.min_isr) {
                thinned.push((&topic.name, id.index));
            }
            down.extend(to.iter().copied().filter(|broker| !from.contains(broker) && self.is_down(*broker)));
            if summary.sample.len() < LISTED {
                let (topic, bytes) = (topic.name.to_string(), planned.bytes);
                summary.sample.push(SampleMove { topic, partition: id.index, from, to: to.clone(), bytes });
            }
        }
        summary.loads = loads.into_values().collect();
        let risks = [(narrowed, "would span fewer racks than now"), (thinned, "would have no replica to spare")];
        for (partitions, risk) in risks.iter().filter(|(partitions, _)| !partitions.is_empty()) {
            let names = partitions.iter().map(|(topic, index)| format!("{topic}-{index}"));
            summary.warnings.push(format!("{} {risk}", some_of(names, partitions.len())));
        }
        if !down.is_empty() {
            summary.warnings.push(format!("{} down, so some moves will wait", brokers_are(&Vec::from_iter(down))));
        }
        Plan { moves, summary }
    }

    fn size(&self, id: PartitionId) -> u64 {
        self.sizes.get(&id).copied().unwrap_or(0)
    }

    fn is_down(&self, broker: BrokerId) -> bool {
        self.metadata.brokers.get(&broker).is_none_or(|broker| broker.state == BrokerState::Fenced)
    }
}

fn tally(
    loads: &mut BTreeMap<BrokerId, LoadChange>,
    brokers: &[BrokerId],
    bytes: u64,
    side: impl Fn(&mut LoadChange) -> &mut Load,
    sign: i32,
) {
    for (position, broker) in brokers.iter().enumerate() {
        let Some(load) = loads.get_mut(broker).map(&side) else { continue };
        load.replicas = load.replicas.saturating_add_signed(sign);
        load.leaders = load.leaders.saturating_add_signed(if position == 0 { sign } else { 0 });
        load.bytes = if sign > 0 { load.bytes.saturating_add(bytes) } else { load.bytes.saturating_sub(bytes) };
    }
}
