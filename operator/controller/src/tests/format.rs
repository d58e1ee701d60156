use paceline_protocol::metadata::PlannedStop;

use super::registration::refusal;
use super::*;

/// Restarts a broker with a release whose newest format is `format`.
fn restart(world: &mut World, broker: i32, format: u32) {
    world.brokers[broker as usize].format = format;
    world.start(broker);
}

/// A cluster that knows only format 1.
fn first_release() -> World {
    let mut world = World::unformed(3);
    world.brokers.iter_mut().for_each(|broker| broker.format = 1);
    replace_controller(&mut world, 1);
    assert_eq!(settled_format(&mut world), 1);
    world
}

/// A cluster at format 1, whose controller and first `upgraded` brokers know format 2.
fn upgrading(upgraded: i32) -> World {
    let mut world = first_release();
    replace_controller(&mut world, 2);
    (0..upgraded).for_each(|broker| restart(&mut world, broker, 2));
    world
}

fn replace_controller(world: &mut World, format: u32) {
    world.format = format;
    world.fail_over();
    world.pass(1000);
}

fn settled_format(world: &mut World) -> u32 {
    world.pass(3000);
    world.metadata().cluster.format
}

#[test]
fn format_waits_for_the_controller_and_rises_only_to_what_all_know() {
    let mut world = first_release();
    (0..3).for_each(|broker| restart(&mut world, broker, if broker == 1 { 2 } else { 3 }));
    assert_eq!(settled_format(&mut world), 1);
    replace_controller(&mut world, 3);
    assert_eq!(settled_format(&mut world), 2);
    assert_eq!(world.events.iter().filter(|event| matches!(event, Event::FormatRaised(2))).count(), 1);
}

#[test]
fn roll_that_is_reverted_before_its_last_broker_leaves_the_format_alone() {
    let mut world = upgrading(2);
    assert_eq!(settled_format(&mut world), 1);
    replace_controller(&mut world, 1);
    (0..2).for_each(|broker| restart(&mut world, broker, 1));
    assert_eq!(settled_format(&mut world), 1);
    assert!((0..3).all(|broker| world.state(broker) == BrokerState::Active));
}

#[test]
fn format_waits_for_a_broker_that_is_down_and_may_return_with_the_old_release() {
    let mut world = upgrading(2);
    world.kill(0);
    restart(&mut world, 2, 2);
    assert_eq!(settled_format(&mut world), 1);
    restart(&mut world, 0, 1);
    assert_eq!((settled_format(&mut world), world.state(0)), (1, BrokerState::Active));
    restart(&mut world, 0, 2);
    assert_eq!(settled_format(&mut world), 2);
}

#[test]
fn format_waits_for_a_broker_that_has_never_registered() {
    let mut world = upgrading(2);
    world.add_brokers(1);
    world.brokers[3].running = false;
    restart(&mut world, 2, 2);
    assert_eq!(settled_format(&mut world), 1);
    restart(&mut world, 3, 2);
    assert_eq!(settled_format(&mut world), 2);
}

#[test]
fn format_waits_until_the_last_step_of_a_roll_has_ended() {
    let mut world = upgrading(2);
    let (broker, epoch) = (BrokerId(2), world.metadata().brokers[&BrokerId(2)].epoch);
    world.command(Command::BeginStop(PlannedStop { broker, epoch, revision: "v2".to_owned() })).unwrap();
    restart(&mut world, 2, 2);
    assert_eq!((settled_format(&mut world), world.state(2)), (1, BrokerState::Active));
    world.command(Command::EndStop(broker)).unwrap();
    assert_eq!(settled_format(&mut world), 2);
}

#[test]
fn new_cluster_starts_at_the_newest_format_that_all_know() {
    let mut world = World::unformed(3);
    world.brokers.iter_mut().zip([3, 2, 3]).for_each(|(broker, format)| broker.format = format);
    replace_controller(&mut world, 3);
    assert_eq!(settled_format(&mut world), 2);
}

#[test]
fn format_rises_only_once_every_broker_knows_it_and_then_bars_old_releases() {
    let mut world = first_release();
    world.format = 2;
    world.fail_over();
    for broker in 0..3 {
        world.pass(1000);
        assert_eq!(world.metadata().cluster.format, 1);
        world.brokers[broker].format = 2;
        world.start(broker as i32);
    }
    world.pass(1000);
    assert_eq!(world.metadata().cluster.format, 2);

    world.brokers[0].format = 1;
    world.start(0);
    assert!(refusal(&world, 0).contains("run a newer release"));

    world.commits.clear();
    world.format = 1;
    world.fail_over();
    world.pass(5000);
    assert_eq!(world.commits, []);
    assert!(world.refusal(Command::AllocateProducerIds).message.contains("run a newer release"));
}
