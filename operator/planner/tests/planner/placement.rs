use std::collections::BTreeSet;

use paceline_planner::{PlacementError, Placer};
use paceline_protocol::BrokerId;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::cluster::*;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn replicas_are_on_distinct_brokers_in_as_many_racks_as_exist(
        racks in "[abcd]{1,9}",
        topics in vec((1..12usize, 1..6usize), 1..8),
    ) {
        let mut metadata = cluster(&racks);
        for (number, (partitions, replicas)) in topics.into_iter().enumerate() {
            placed_topic(&mut metadata, &format!("t{number}"), partitions, replicas.min(racks.len()));
        }
        let existing = racks_of(&metadata, metadata.brokers.keys().copied());
        for (_, partition) in metadata.partitions() {
            prop_assert_eq!(BTreeSet::from_iter(partition.brokers()).len(), partition.replicas.len());
            prop_assert_eq!(racks_of(&metadata, partition.brokers()), existing.min(partition.replicas.len()));
        }
    }

    #[test]
    fn many_small_topics_are_even_across_the_cluster(
        (racks, per_rack) in prop_oneof![(1..2usize, 3..10usize), (3..4usize, 1..5usize)],
        topics in vec(1..7usize, 1..30),
    ) {
        let mut metadata = cluster(&even_racks(racks, per_rack));
        let mut kept = Placer::new(&metadata, &BTreeSet::new());
        for (number, partitions) in topics.into_iter().enumerate() {
            let afresh = Placer::new(&metadata, &BTreeSet::new()).place(partitions, 3).unwrap();
            prop_assert_eq!(&afresh, &kept.place(partitions, 3).unwrap());
            add_topic(&mut metadata, &format!("t{number}"), afresh);
            prop_assert!(spread(&counts(&metadata, 3)) <= 1, "replicas {:?}", counts(&metadata, 3));
            prop_assert!(spread(&counts(&metadata, 1)) <= 1, "leaders {:?}", counts(&metadata, 1));
        }
        for broker in metadata.brokers.keys() {
            let held = metadata.partitions().filter_map(|(_, partition)| partition.replica(*broker));
            let (first, second): (Vec<_>, Vec<_>) = held.map(|replica| replica.volume).partition(|slot| slot.0 == 0);
            prop_assert!(first.len().abs_diff(second.len()) <= 1);
        }
    }
}

#[test]
fn failed_brokers_leaderships_go_to_several_others() {
    let mut metadata = cluster("abcabc");
    placed_topic(&mut metadata, "t", 60, 3);
    let led = metadata.partitions().filter(|(_, partition)| partition.leader == Some(BrokerId(0)));
    assert!(BTreeSet::from_iter(led.map(|(_, partition)| partition.replicas[1].broker)).len() >= 2);
}

#[test]
fn broker_that_is_down_is_used_only_when_needed_and_never_leads() {
    let mut metadata = cluster("abca");
    fence(&mut metadata, 2);
    let mut placer = Placer::new(&metadata, &BTreeSet::new());
    assert!(placer.place(8, 3).unwrap().iter().flatten().all(|replica| replica.broker != BrokerId(2)));
    assert!(placer.place(8, 4).unwrap().iter().all(|replicas| replicas[3].broker == BrokerId(2)));
}

#[test]
fn leaving_brokers_do_not_count() {
    let refused = Placer::new(&cluster("abc"), &BTreeSet::from([BrokerId(2)])).place(1, 3);
    assert_eq!(refused, Err(PlacementError::TooFewBrokers { wanted: 3, brokers: 2 }));
}
