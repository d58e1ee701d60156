use std::collections::{BTreeMap, BTreeSet};

use paceline_planner::{PlanError, Planner, Sizes};
use paceline_protocol::delta::Change;
use paceline_protocol::metadata::{Metadata, Owner, Resource, TopicSettings};
use paceline_protocol::reassignment::{Assignment, Rebalance};
use paceline_protocol::report::LISTED;
use paceline_protocol::{BrokerId, PartitionId, VolumeSlot};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::subsequence;

use crate::cluster::*;

const MIB: u64 = 1 << 20;

/// Partitions anywhere on these brokers, of very different sizes.
fn scattered(
    racks: impl Strategy<Value = String>,
    replicas: (usize, usize),
) -> impl Strategy<Value = (Metadata, Sizes)> {
    racks.prop_flat_map(move |racks| {
        let brokers = Vec::from_iter(0..racks.len() as i32);
        let replicas = subsequence(brokers, replicas.0..=replicas.1.min(racks.len())).prop_shuffle();
        vec((replicas, prop_oneof![Just(0), 0..100u64, 0..5000u64]), 1..50).prop_map(move |partitions| {
            let mut metadata = cluster(&racks);
            let topic = topic_on(&mut metadata, "t", &Vec::from_iter(partitions.iter().map(|(on, _)| &on[..])));
            let sizes = (0..).zip(partitions).map(|(index, (_, size))| (PartitionId { topic, index }, size * MIB));
            (metadata, sizes.collect())
        })
    })
}

fn everything() -> Rebalance {
    Rebalance::default()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn rebalance_spreads_over_racks_and_leaves_nothing_to_do((metadata, sizes) in scattered("[abcd]{2,8}", (1, 4))) {
        let plan = Planner::new(&metadata, &sizes).rebalance(&everything(), false).unwrap();
        prop_assert_eq!(&plan, &Planner::new(&metadata, &sizes).rebalance(&everything(), false).unwrap());
        let after = apply(&metadata, &plan);
        let racks = racks_of(&after, after.brokers.keys().copied());
        let mut copied = 0;
        for ((id, old), (_, new)) in metadata.partitions().zip(after.partitions()) {
            prop_assert_eq!(BTreeSet::from_iter(new.brokers()).len(), old.replicas.len());
            prop_assert_eq!(racks_of(&after, new.brokers()), racks.min(old.replicas.len()));
            copied += sizes[&id] * new.brokers().filter(|broker| old.replica(*broker).is_none()).count() as u64;
        }
        prop_assert_eq!(plan.summary.bytes, copied);
        prop_assert!(plan.summary.sample.len() <= LISTED);
        let previewed = plan.summary.loads.iter().map(|load| load.after.replicas as usize);
        prop_assert_eq!(Vec::from_iter(previewed), counts(&after, usize::MAX));
        prop_assert_eq!(Planner::new(&after, &sizes).rebalance(&everything(), false).unwrap().moves, []);
    }

    #[test]
    fn even_racks_end_within_one_replica(
        (metadata, sizes) in scattered((1..5usize, 3..5usize).prop_map(|(racks, each)| even_racks(racks, each)), (1, 3)),
    ) {
        let after = apply(&metadata, &Planner::new(&metadata, &sizes).rebalance(&everything(), false).unwrap());
        prop_assert!(spread(&counts(&after, usize::MAX)) <= 1, "{:?}", counts(&after, usize::MAX));
    }

    #[test]
    fn leaders_end_within_one((metadata, sizes) in scattered((1..4usize).prop_map(|each| even_racks(3, each)), (3, 3))) {
        let after = apply(&metadata, &Planner::new(&metadata, &sizes).rebalance(&everything(), false).unwrap());
        prop_assert!(spread(&counts(&after, 1)) <= 1, "{:?}", counts(&after, 1));
    }

    #[test]
    fn new_brokers_take_their_share_and_nothing_else_moves(partitions in 1..80usize, old in 1..3usize, new in 1..3usize) {
        let mut metadata = cluster(&even_racks(3, old));
        placed_topic(&mut metadata, "t", partitions, 3);
        let sizes: Sizes = metadata.partitions().map(|(id, _)| (id, 1)).collect();
        prop_assert_eq!(Planner::new(&metadata, &sizes).rebalance(&everything(), false).unwrap().moves, []);
        add_brokers(&mut metadata, &even_racks(3, new));
        let plan = Planner::new(&metadata, &sizes).rebalance(&everything(), false).unwrap();
        let after = counts(&apply(&metadata, &plan), 3);
        prop_assert!(spread(&after) <= 1);
        prop_assert_eq!(plan.summary.bytes, after[3 * old..].iter().sum::<usize>() as u64);
    }

    #[test]
    fn emptying_moves_only_what_is_on_leaving_brokers((mut metadata, sizes) in scattered("[abc]{5,8}", (1, 3))) {
        metadata.cluster.policy.brokers = Some(4);
        let after = apply(&metadata, &Planner::new(&metadata, &sizes).empty_leaving().unwrap());
        for ((_, old), (_, new)) in metadata.partitions().zip(after.partitions()) {
            prop_assert_eq!(BTreeSet::from_iter(new.brokers()).len(), old.replicas.len());
            prop_assert!(new.brokers().all(|broker| broker.0 < 4));
            prop_assert!(old.brokers().all(|broker| broker.0 >= 4 || new.replica(broker).is_some()));
            let possible = racks_of(&after, (0..4).map(BrokerId)).min(racks_of(&metadata, old.brokers()));
            prop_assert!(racks_of(&after, new.brokers()) >= possible);
        }
    }

    #[test]
    fn replication_factor_only_adds_or_only_drops((metadata, sizes) in scattered("[abc]{4,7}", (1, 4)), wanted in 1..5usize) {
        let topic = metadata.topic_named("t").unwrap().id;
        let plan = Planner::new(&metadata, &sizes).change_replication_factor(topic, wanted).unwrap();
        let after = apply(&metadata, &plan);
        for ((_, old), (_, new)) in metadata.partitions().zip(after.partitions()) {
            let (old, new) = (BTreeSet::from_iter(old.brokers()), BTreeSet::from_iter(new.brokers()));
            prop_assert_eq!(new.len(), wanted);
            prop_assert!(old.is_subset(&new) || new.is_subset(&old));
            prop_assert!(racks_of(&after, new.into_iter()) >= racks_of(&after, old.into_iter()).min(wanted));
        }
    }
}

#[test]
fn large_partitions_are_traded_for_small_ones() {
    let mut metadata = cluster("--");
    let topic = topic_on(&mut metadata, "t", &[&[0], &[0], &[1], &[1]]);
    let sizes =
        (0..).zip([900, 1000, 10, 20]).map(|(index, size)| (PartitionId { topic, index }, size * MIB)).collect();
    let plan = Planner::new(&metadata, &sizes).rebalance(&everything(), false).unwrap();
    let after = Vec::from_iter(plan.summary.loads.iter().map(|load| (load.after.replicas, load.after.bytes / MIB)));
    assert_eq!(after, [(2, 920), (2, 1010)]);
}

#[test]
fn each_topic_spreads_onto_new_brokers() {
    let mut metadata = cluster("abc");
    let busy = placed_topic(&mut metadata, "busy", 12, 3);
    for number in 0..20 {
        placed_topic(&mut metadata, &format!("small-{number}"), 1, 3);
    }
    add_brokers(&mut metadata, "abc");
    let sizes = metadata.partitions().map(|(id, _)| (id, if id.topic == busy { 1000 } else { 0 })).collect();
    let after = apply(&metadata, &Planner::new(&metadata, &sizes).rebalance(&everything(), false).unwrap());
    for broker in after.brokers.keys() {
        let held = after.topic(busy).unwrap().partitions.iter().filter(|it| it.replica(*broker).is_some()).count();
        assert!((5..=7).contains(&held), "broker {broker} holds {held} of 12");
    }
}

#[test]
fn rebalance_keeps_to_its_topics_and_brokers() {
    let mut metadata = cluster("abcabc");
    let orders = placed_topic(&mut metadata, "orders", 6, 3);
    placed_topic(&mut metadata, "other", 6, 3);
    let (sizes, topics) = (Sizes::new(), Some(vec!["orders".to_owned()]));
    let planner = Planner::new(&metadata, &sizes);
    let scope = |brokers: &[i32]| Rebalance { topics: topics.clone(), brokers: Some(ids(brokers).to_vec()) };
    let plan = planner.rebalance(&scope(&[3, 4, 5]), false).unwrap();
    assert!(plan.moves.iter().all(|step| step.partition.topic == orders));
    assert_eq!(counts(&apply(&metadata, &plan), 3), [3, 3, 3, 9, 9, 9]);
    assert_eq!(planner.rebalance(&scope(&[3, 4, 9]), false), Err(PlanError::UnknownBroker(BrokerId(9))));
    assert!(matches!(planner.rebalance(&scope(&[3, 4]), false), Err(PlanError::TooFewBrokers { wanted: 3, .. })));
}

#[test]
fn racks_are_repaired_unless_pinned_or_down() {
    let mut metadata = cluster("abca");
    let topic = topic_on(&mut metadata, "t", &[&[0, 1, 3], &[0, 1, 3], &[0, 1, 2]]);
    edit(&mut metadata, PartitionId { topic, index: 1 }, |partition| partition.pinned = true);
    let plan = Planner::new(&metadata, &Sizes::new()).repair_racks();
    assert_eq!(Vec::from_iter(plan.moves.iter().map(|step| step.partition.index)), [0]);
    assert_eq!(racks_of(&metadata, plan.moves[0].target.iter().copied()), 3);
    fence(&mut metadata, 2);
    assert_eq!(Planner::new(&metadata, &Sizes::new()).repair_racks().moves, []);
}

#[test]
fn bad_explicit_plan_names_its_entry() {
    let mut metadata = cluster("abca");
    let topic = topic_on(&mut metadata, "t", &[&[0, 1, 2], &[0, 1, 2]]);
    let resource = Resource { name: "orders".into(), ..Resource::default() };
    let owner = Some(Owner { resource, replication_factor: Some(3), ..Owner::default() });
    metadata.change(&Change::TopicSettings(topic, TopicSettings { owner, ..TopicSettings::default() }));
    let paths = BTreeMap::from([(BrokerId(0), vec!["/a".to_owned(), "/b".to_owned()])]);
    let entry = |topic: &str, partition, replicas: &[i32], dirs: &[&str]| Assignment {
        topic: topic.into(),
        partition,
        replicas: ids(replicas),
        log_dirs: dirs.iter().map(ToString::to_string).collect(),
    };
    let check =
        |second| Planner::new(&metadata, &Sizes::new()).check(&[entry("t", 0, &[3, 1, 2], &[]), second], &paths);
    for (second, cause) in [
        (entry("u", 0, &[0, 1, 2], &[]), "no such topic"),
        (entry("t", 2, &[0, 1, 2], &[]), "0 to 1"),
        (entry("t", 0, &[0, 1, 2], &[]), "same partition"),
        (entry("t", 1, &[0, 1, 7], &[]), "no broker 7"),
        (entry("t", 1, &[0, 1, 1], &[]), "named twice"),
        (entry("t", 1, &[0, 1], &[]), "Topic orders"),
        (entry("t", 1, &[0, 1, 2], &["any"]), "1 logDirs for 3"),
        (entry("t", 1, &[0, 1, 2], &["/c", "any", "any"]), "no volume \"/c\""),
    ] {
        let message = check(second).unwrap_err().to_string();
        assert!(message.starts_with("partitions[1] (") && message.contains(cause), "{message}");
    }
    let plan = check(entry("t", 1, &[0, 1, 3], &["/b", "any", "any"])).unwrap();
    assert_eq!(plan.moves[1].volumes, [(BrokerId(0), VolumeSlot(1))]);
    assert_eq!(plan.summary.warnings, ["t-1 would span fewer racks than now"]);
}
