//! Once every fault has ended, the cluster finishes what it began, fills its ISRs, ends all transactions and
//! serves its clients.

use std::collections::BTreeMap;

use paceline_protocol::metadata::{BrokerState, TRANSACTIONS_TOPIC};
use paceline_protocol::{Offset, PartitionId};

use crate::cluster::env::index_of;
use crate::cluster::workload::is_compacted;
use crate::cluster::world::World;

/// Says what is still amiss.
pub fn is_settled(world: &mut World) -> Result<(), String> {
    let decided = &world.checkers.history.decided;
    let operator = world.operators[world.lease_holder()].as_ref();
    if operator.is_none_or(|operator| !operator.is_active()) || world.store.version() != Some(decided.version) {
        return Err(format!("no controller is active: {:?}", operator.map(|operator| operator.controller.phase())));
    }
    let active = decided.brokers.values().filter(|broker| broker.state == BrokerState::Active).count();
    if active < world.machines.len() || world.machines.iter().any(|machine| !machine.is_ready(&world.env)) {
        return Err(format!("only {active} brokers are active"));
    }
    if let Some(machine) =
        world.machines.iter().find(|it| it.stored.as_ref().is_none_or(|it| it.version != decided.version))
    {
        return Err(format!("broker {} has not heard the last decision", machine.index));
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
            machine.replica(id).map(|seen| (seen.position.high_watermark, seen.end))
        }));
        let end = positions.iter().flatten().map(|(_, end)| *end).max();
        if positions.iter().any(|position| position.is_none() || *position != end.zip(end)) {
            return Err(format!("the high watermarks and log ends of {id} are {positions:?}"));
        }
        if world.machines.iter().any(|machine| machine.replica(id).is_some_and(|seen| seen.has_open_transactions)) {
            return Err(format!("a transaction stays open in {id}"));
        }
        let is_damaged = |broker| world.machines[index_of(broker)].replica(id).is_some_and(|it| it.damaged_ranges > 0);
        if partition.brokers().any(is_damaged) && !partition.brokers().all(is_damaged) {
            return Err(format!("a replica of {id} stays damaged, though another is sound"));
        }
    }
    match world.clients.running() {
        0 => Ok(()),
        running => Err(format!("{running} clients get nothing done")),
    }
}

pub fn is_ready_for_outage(world: &mut World) -> Result<(), String> {
    let quorum = &world.checkers.history.decided.cluster.quorum;
    if quorum.voters.len() < world.machines.len() || !quorum.former_voters.is_empty() || quorum.standby.is_none() {
        return Err(format!("the quorum is {quorum:?}"));
    }
    is_settled(world)
}

/// What must come about even while the store stays down.
pub fn is_available(world: &mut World) -> Result<(), String> {
    let decided = &world.checkers.history.decided;
    if let Some(machine) = world.machines.iter().find(|machine| !machine.is_ready(&world.env)) {
        return Err(format!("without the store, broker {} does not return", machine.index));
    }
    let short = decided.partitions().find(|(_, it)| it.leader.is_none() || it.isr.len() < it.replicas.len());
    short.map_or(Ok(()), |(id, partition)| Err(format!("without the store, {id} stays as it is: {partition:?}")))
}

/// Every compacted log is whole on its disk.
pub fn is_downloaded(world: &mut World) -> Result<(), String> {
    let decided = &world.checkers.history.decided;
    for (id, partition) in decided.partitions() {
        let has_remote_part = |at| world.machines[index_of(at)].log(id).is_some_and(|log| log.earliest < log.start);
        if decided.topic(id.topic).is_some_and(|it| is_compacted(it)) && partition.brokers().any(has_remote_part) {
            return Err(format!("a replica of {id} is not compacted, as some of it is only in the bucket"));
        }
    }
    Ok(())
}

/// The bucket has all that is committed.
pub fn is_uploaded(world: &mut World) -> Result<(), String> {
    let objects = world.env.objects.lock();
    let skipped = world.checkers.history.decided.topic_named(TRANSACTIONS_TOPIC).map(|topic| topic.id);
    let uploaded_to = |id| objects.catalog.manifests.get(&id).map_or(Offset(0), |manifest| manifest.end);
    match committed(world).into_iter().find(|(id, end)| Some(id.topic) != skipped && uploaded_to(*id) < *end) {
        Some((id, end)) => Err(format!("the bucket has {id} up to {}, not {end}", uploaded_to(id))),
        None => Ok(()),
    }
}

/// Each partition's high watermark on its leader.
pub fn committed(world: &World) -> BTreeMap<PartitionId, Offset> {
    let partitions = world.checkers.history.decided.partitions().filter_map(|(id, partition)| {
        Some((id, world.machines[index_of(partition.leader?)].replica(id)?.position.high_watermark))
    });
    partitions.collect()
}

/// Writes to each partition that has committed nothing since `before`.
pub fn takes_writes(world: &mut World, before: &BTreeMap<PartitionId, Offset>) -> Result<(), String> {
    let mut verdict = Ok(());
    for (id, _) in committed(world).into_iter().filter(|(id, now)| Some(now) <= before.get(id)) {
        let leader = world.checkers.history.decided.partition(id).and_then(|partition| partition.leader);
        let Some((leader, target)) = leader.zip(world.target(id)) else { continue };
        world.clients.produce(index_of(leader), target, 1, true);
        verdict = Err(format!("{id} commits no write"));
    }
    verdict
}
