use paceline_protocol::ClusterId;
use paceline_protocol::control::{ToBroker, ToController};
use paceline_protocol::metadata::Policy;

use super::*;

pub(super) fn refusal(world: &World, broker: usize) -> String {
    let mut received = world.brokers[broker].received.iter().rev();
    received.find_map(|message| if let ToBroker::Refused(why) = message { Some(why.clone()) } else { None }).unwrap()
}

#[test]
fn new_cluster_forms_once_every_broker_has_shown_that_it_is_empty() {
    let mut world = World::unformed(3);
    world.brokers[2].running = false;
    let configure = Command::Configure { config: configs(&[("num.partitions", "7")]), policy: Policy::default() };
    assert_eq!(world.refusal(configure).reason, Reason::Unavailable);
    world.pass(10_000);
    assert_eq!(world.controller.phase(), Phase::Rebuilding { waiting_for: vec![BrokerId(2)] });
    assert_eq!(world.store, None);

    world.start(2);
    assert_eq!((world.controller.phase(), world.commits.len()), (Phase::Active, 1));
    assert_eq!(world.metadata().cluster.config["num.partitions"], "7");
    assert!((0..3).all(|broker| world.state(broker) == BrokerState::Active));
}

#[test]
fn silent_broker_is_fenced_after_the_session_timeout_and_returns_with_its_epoch() {
    let mut world = World::with_topic(&[]);
    let epoch = world.metadata().brokers[&BrokerId(0)].epoch;
    world.brokers[0].frozen = true;
    world.pass(2900);
    assert_eq!(world.leader(), Some(0));
    world.pass(100);
    assert_eq!((world.state(0), world.leader(), world.isr()), (BrokerState::Fenced, Some(1), vec![1, 2]));

    world.brokers[0].frozen = false;
    world.pass(100);
    assert_eq!((world.state(0), world.metadata().brokers[&BrokerId(0)].epoch), (BrokerState::Active, epoch));
    assert_eq!(world.brokers[0].metadata, world.store);
}

#[test]
fn closed_session_proves_nothing_until_a_connection_is_refused() {
    let mut world = World::with_topic(&[]);
    world.brokers[0].frozen = true;
    world.controller.handle_session_closed(BrokerId(0), world.now);
    world.pass(1000);
    assert_eq!(world.leader(), Some(0));
    world.kill(0);
    assert_eq!(world.leader(), Some(1));
}

#[test]
fn stalled_controller_gives_brokers_a_full_session() {
    let mut world = World::with_topic(&[]);
    world.brokers[0].frozen = true;
    world.now.0 += 60_000;
    world.pass(2900);
    assert_eq!(world.state(0), BrokerState::Active);
    world.pass(200);
    assert_eq!(world.state(0), BrokerState::Fenced);
}

#[test]
fn new_controller_gives_brokers_a_full_session() {
    let mut world = World::with_topic(&[]);
    world.brokers[0].running = false;
    world.fail_over();
    world.pass(2900);
    assert_eq!((world.controller.phase(), world.leader()), (Phase::Active, Some(0)));
    world.pass(300);
    assert_eq!(world.leader(), Some(1));
}

#[test]
fn controller_that_loses_most_brokers_first_lets_another_try() {
    let mut world = World::with_topic(&[]);
    (world.brokers[0].frozen, world.brokers[1].frozen) = (true, true);
    world.pass(5000);
    assert_eq!((world.yields, world.leader()), (1, Some(0)));
    world.pass(1100);
    assert_eq!((world.yields, world.leader()), (1, Some(2)));
}

#[test]
fn second_process_on_other_disks_waits_for_the_session_of_the_first() {
    let mut world = World::with_topic(&[]);
    world.wipe(0);
    world.start(0);
    assert!(refusal(&world, 0).contains("another process"));
    assert_eq!(world.metadata().brokers[&BrokerId(0)].incarnation.0, 1);
    world.pass(3500);
    assert_eq!((world.metadata().brokers[&BrokerId(0)].incarnation.0, world.state(0)), (2, BrokerState::Active));
    assert_eq!(world.isr(), [1, 2]);
}

#[test]
fn volumes_of_another_cluster_are_refused() {
    let mut world = World::with_topic(&[]);
    world.kill(0);
    world.brokers[0].metadata.as_mut().unwrap().cluster.id = ClusterId(7);
    world.start(0);
    assert!(refusal(&world, 0).contains("belong to cluster"));
    assert_eq!(world.state(0), BrokerState::Fenced);
    assert!(world.controller.report(world.now).waits[0].message.contains("broker 0 is refused"));
}

#[test]
fn volumes_in_the_wrong_order_or_of_another_broker_are_refused() {
    let mut world = World::with_topic(&[]);
    world.kill(0);
    world.brokers[0].heartbeat.volumes.reverse();
    world.start(0);
    assert!(refusal(&world, 0).contains("is volume 1 of broker 0"));
    world.brokers[0].heartbeat.volumes = world.brokers[1].heartbeat.volumes.clone();
    world.start(0);
    assert!(refusal(&world, 0).contains("is volume 0 of broker 1"));
    assert_eq!(world.state(0), BrokerState::Fenced);
}

#[test]
fn broker_may_not_declare() {
    let mut world = World::new(3);
    world.send(0, ToController::Command { request: 1, command: Command::DeclareTopic(World::declaration("t", 1, 1)) });
    assert!(matches!(world.brokers[0].received.last(), Some(ToBroker::Answer { request: 1, answer: Err(_) })));
    assert_eq!(world.metadata().topics().len(), 0);
}
