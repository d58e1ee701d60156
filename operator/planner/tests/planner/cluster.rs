//! Clusters to plan for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use paceline_planner::{Placer, Plan, Replicas};
use paceline_protocol::delta::Change;
use paceline_protocol::metadata::{Broker, BrokerState, Brokers, Metadata, Partition, Replica, Topic, Volume};
use paceline_protocol::{BrokerId, PartitionId, TopicId};
use proptest::test_runner::{Config, RngSeed};

/// The same cases in every run. `PROPTEST_CASES` asks for more.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn ids(brokers: &[i32]) -> Brokers {
    brokers.iter().copied().map(BrokerId).collect()
}

/// One broker for each letter, which names its rack. A dash is no rack.
pub fn cluster(racks: &str) -> Metadata {
    let mut metadata = Metadata::default();
    add_brokers(&mut metadata, racks);
    metadata
}

pub fn add_brokers(metadata: &mut Metadata, racks: &str) {
    for (id, rack) in (metadata.brokers.len() as i32..).zip(racks.chars()) {
        let volumes = vec![Volume { online: true, ..Volume::default() }; 2];
        let rack = (rack != '-').then(|| rack.to_string());
        metadata
            .brokers
            .insert(BrokerId(id), Broker { rack, volumes, state: BrokerState::Active, ..Broker::default() });
    }
}

fn healthy(replicas: Replicas) -> Partition {
    let isr: Brokers = replicas.iter().map(|replica| replica.broker).collect();
    let min_isr = isr.len().min(2) as u16;
    Partition { leader: Some(isr[0]), isr, replicas, min_isr, ..Partition::default() }
}

fn on(brokers: &[BrokerId]) -> Replicas {
    brokers.iter().map(|broker| Replica { broker: *broker, ..Replica::default() }).collect()
}

pub fn add_topic(metadata: &mut Metadata, name: &str, placement: Vec<Replicas>) -> TopicId {
    let id = TopicId(metadata.topics().len() as u128 + 1);
    let partitions = placement.into_iter().map(healthy).collect();
    metadata.change(&Change::CreateTopic(Arc::new(Topic { id, name: name.into(), partitions, ..Topic::default() })));
    id
}

pub fn placed_topic(metadata: &mut Metadata, name: &str, partitions: usize, replicas: usize) -> TopicId {
    let placement = Placer::new(metadata, &BTreeSet::new()).place(partitions, replicas).unwrap();
    add_topic(metadata, name, placement)
}

pub fn topic_on(metadata: &mut Metadata, name: &str, partitions: &[&[i32]]) -> TopicId {
    add_topic(metadata, name, partitions.iter().map(|brokers| on(&ids(brokers))).collect())
}

pub fn edit(metadata: &mut Metadata, id: PartitionId, change: impl FnOnce(&mut Partition)) {
    let mut partition = metadata.partition(id).unwrap().clone();
    change(&mut partition);
    metadata.change(&Change::Partition(id, partition));
}

pub fn edit_all(metadata: &mut Metadata, change: impl Fn(&mut Partition)) {
    for id in Vec::from_iter(metadata.partitions().map(|(id, _)| id)) {
        edit(metadata, id, &change);
    }
}

pub fn set_state(metadata: &mut Metadata, broker: i32, state: BrokerState) {
    metadata.brokers.get_mut(&BrokerId(broker)).unwrap().state = state;
}

pub fn leave_isrs(metadata: &mut Metadata, broker: i32) {
    edit_all(metadata, |partition| {
        partition.isr.retain(|member| member.0 != broker);
        if partition.leader == Some(BrokerId(broker)) {
            partition.leader = partition.isr.first().copied();
        }
    });
}

pub fn fence(metadata: &mut Metadata, broker: i32) {
    set_state(metadata, broker, BrokerState::Fenced);
    leave_isrs(metadata, broker);
}

pub fn apply(metadata: &Metadata, plan: &Plan) -> Metadata {
    let mut after = metadata.clone();
    plan.moves.iter().for_each(|step| edit(&mut after, step.partition, |it| *it = healthy(on(&step.target))));
    after
}

pub fn racks_of(metadata: &Metadata, brokers: impl Iterator<Item = BrokerId>) -> usize {
    BTreeSet::from_iter(brokers.map(|broker| &metadata.brokers[&broker].rack)).len()
}

/// By broker: how often it is among the first `take` replicas of a partition.
pub fn counts(metadata: &Metadata, take: usize) -> Vec<usize> {
    let mut counts: BTreeMap<_, _> = metadata.brokers.keys().map(|broker| (*broker, 0)).collect();
    let brokers = metadata.partitions().flat_map(|(_, partition)| partition.brokers().take(take));
    brokers.for_each(|broker| *counts.get_mut(&broker).unwrap() += 1);
    counts.into_values().collect()
}

pub fn spread(counts: &[usize]) -> usize {
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

/// `per_rack` brokers in each of `racks` racks.
pub fn even_racks(racks: usize, per_rack: usize) -> String {
    "abcde"[..racks].repeat(per_rack)
}
