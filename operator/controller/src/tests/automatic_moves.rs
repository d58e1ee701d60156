use paceline_protocol::metadata::GROUPS_TOPIC;

use super::*;

#[test]
fn declared_replication_factor_changes_both_ways() {
    let mut world = World::new(3);
    for factor in [1, 3, 2] {
        world.declare("t", 4, factor);
        world.run_moves();
        assert_eq!((world.replication_factors("t"), world.moving()), (vec![factor as usize; 4], 0));
    }
    assert!(world.metadata().reassignments.is_empty());
}

#[test]
fn replication_factor_that_is_changed_back_midway_is_reverted() {
    let mut world = World::new(3);
    world.declare("t", 2, 2);
    world.declare("t", 2, 3);
    world.pass(1000);
    assert_eq!(world.moving(), 2);
    world.declare("t", 2, 2);
    world.pass(1000);
    assert_eq!((world.replication_factors("t"), world.moving()), (vec![2, 2], 0));
}

#[test]
fn internal_topic_grows_with_the_cluster() {
    let mut world = World::new(1);
    world.command(Command::CreateInternalTopic(GROUPS_TOPIC.to_owned())).unwrap();
    assert_eq!(world.replication_factors(GROUPS_TOPIC), [1; 12]);
    world.add_brokers(3);
    world.run_moves();
    assert_eq!((world.replication_factors(GROUPS_TOPIC), world.moving()), (vec![3; 12], 0));
}

#[test]
fn cluster_goes_from_three_brokers_to_six_to_four_and_up_again() {
    let mut world = World::new(3);
    world.declare("t", 12, 3);
    world.set_policy(|policy| (policy.brokers, policy.throttle) = (Some(6), Some(77)));
    world.add_brokers(3);
    world.pass(1500);
    assert!(
        world.metadata().partitions().any(|(_, it)| it.movement.as_ref().is_some_and(|it| it.throttle == Some(77)))
    );
    world.run_moves();
    assert!((0..6).all(|broker| world.replicas_on(broker) == 6));

    world.set_policy(|policy| policy.brokers = Some(4));
    world.declare("made-meanwhile", 2, 3);
    world.pass(1500);
    assert_eq!((world.controller.brokers_needed().len(), world.replicas_on(5)), (6, 6));
    world.run_moves();
    assert_eq!((world.controller.brokers_needed().len(), world.replicas_on(5)), (4, 0));
    assert_eq!(world.controller.report(world.now).waits, []);

    world.set_policy(|policy| policy.brokers = Some(6));
    world.run_moves();
    assert!((0..6).all(|broker| world.replicas_on(broker) == 7));
}

#[test]
fn rebalancing_onto_new_brokers_can_be_turned_off() {
    let mut world = World::new(3);
    world.declare("t", 6, 3);
    world.set_policy(|policy| policy.rebalance_on_scale_up = false);
    world.add_brokers(1);
    world.run_moves();
    assert_eq!((world.state(3), world.replicas_on(3)), (BrokerState::Active, 0));
}

#[test]
fn scaling_down_waits_with_the_reason_until_the_replication_factor_fits() {
    let mut world = World::new(3);
    world.declare("t", 2, 3);
    world.set_policy(|policy| policy.brokers = Some(2));
    world.run_moves();
    assert!(world.controller.report(world.now).waits[0].message.contains("topic t needs 3 replicas"));
    assert_eq!(world.controller.brokers_needed().len(), 3);
    world.declare("t", 2, 2);
    world.run_moves();
    assert_eq!(world.controller.brokers_needed().len(), 2);
}

#[test]
fn racks_are_repaired_after_an_outage_but_not_during_it_nor_where_a_person_chose() {
    let mut world = World::new(6);
    world.declare("before", 6, 3);
    world.create("chosen", &[&[0, 3, 1]], &[]);
    [2, 5].into_iter().for_each(|broker| world.kill(broker));
    world.declare("t", 2, 3);
    world.run_moves();
    assert!(!world.events.iter().any(|event| matches!(event, Event::Reassignment { .. })));
    assert_eq!(world.controller.report(world.now).health.counts.racks_violated, 3);

    [2, 5].into_iter().for_each(|broker| world.start(broker));
    world.run_moves();
    assert_eq!(world.controller.report(world.now).health.counts.racks_violated, 1);
    assert!(world.metadata().partition(world.id_of("chosen", 0)).unwrap().brokers().eq(brokers(&[0, 3, 1])));
}

#[test]
fn evacuated_broker_is_emptied_gets_nothing_and_is_filled_again_afterwards() {
    let mut world = World::new(4);
    world.declare("t", 8, 3);
    world.set_policy(|policy| (policy.brokers, policy.evacuated) = (Some(4), [BrokerId(1)].into()));
    world.declare("made-meanwhile", 4, 3);
    world.run_moves();
    assert_eq!((world.replicas_on(1), world.state(1), world.moving()), (0, BrokerState::Active, 0));

    world.set_policy(|policy| policy.evacuated.extend([BrokerId(2)]));
    world.pass(1500);
    assert!(world.controller.report(world.now).waits[0].message.starts_with("broker 2 cannot be emptied"));

    world.set_policy(|policy| policy.evacuated.clear());
    world.run_moves();
    assert_eq!([0, 1, 2, 3].map(|broker| world.replicas_on(broker)), [6, 12, 12, 6]);
}
