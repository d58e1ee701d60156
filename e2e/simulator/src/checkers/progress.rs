//! Once every fault has ended, the cluster finishes what it began, fills its ISRs and takes writes.

use std::collections::BTreeMap;

use paceline_protocol::metadata::BrokerState;
use paceline_protocol::{Offset, PartitionId};

use crate::env::index_of;
use crate::world::World;

/// Says what is still amiss.
pub fn is_settled(world: &mut World) -> Result<(), String> {
    let decided = &world.checkers.history.decided;
    let operator = world.operators[world.lease_holder()].as_ref();
    if operator.is_none_or(|operator| !operator.is_active()) || world.store.version() != Some(decided.version) {
        return Err(format!("no controller is active: {:?}", operator.map(|operator| operator.controller.phase())));
    }
    let active = decided.brokers.values().filter(|broker| broker.state == BrokerState::Active).count();
    if active < world.machines.len() || world.machines.iter().any(|machine| !machine.is_ready()) {
        return Err(format!("only {active} brokers are active"));
    }
    if decided.cluster.planned_stop.is_some() || world.machines.iter().any(|it| it.revision != world.revision) {
        return Err(format!("the roll has not ended: {:?}", decided.cluster.planned_stop));
    }
    if let Some((name, record)) = decided.reassignments.iter().find(|(_, record)| !record.stage.has_ended()) {
        return Err(format!("reassignment {name} is {:?}", record.stage));
    }
    for (id, partition) in decided.partitions() {
        let whole = partition.isr.len() == partition.replicas.len() && partition.movement.is_none();
        if !whole || partition.leader != partition.brokers().next() {
            return Err(format!("{id} has not settled: {partition:?}"));
        }
        let positions = Vec::from_iter(partition.brokers().map(|broker| {
            let machine = &world.machines[index_of(broker)];
            let hosted = machine.process.as_ref()?.replicas.get(&id)?;
            Some((hosted.replica.high_watermark(), machine.disk.log(id)?.end()))
        }));
        let end = positions.iter().flatten().map(|(_, end)| *end).max();
        if positions.iter().any(|position| position.is_none() || *position != end.zip(end)) {
            return Err(format!("the high watermarks and log ends of {id} are {positions:?}"));
        }
    }
    Ok(())
}

/// Each partition's high watermark on its leader.
pub fn committed(world: &World) -> BTreeMap<PartitionId, Offset> {
    let partitions = world.checkers.history.decided.partitions().filter_map(|(id, partition)| {
        let hosted = world.machines[index_of(partition.leader?)].process.as_ref()?.replicas.get(&id)?;
        Some((id, hosted.replica.high_watermark()))
    });
    partitions.collect()
}

/// Writes to each partition that has committed nothing since `before`.
pub fn takes_writes(world: &mut World, before: &BTreeMap<PartitionId, Offset>) -> Result<(), String> {
    let mut verdict = Ok(());
    for (id, _) in committed(world).into_iter().filter(|(id, now)| Some(now) <= before.get(id)) {
        for machine in &mut world.machines {
            machine.running(&mut world.env).into_iter().for_each(|mut broker| broker.produce(id, true));
        }
        verdict = Err(format!("{id} commits no write"));
    }
    verdict
}
