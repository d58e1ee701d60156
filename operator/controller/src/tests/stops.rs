use paceline_protocol::control::ToBroker;
use paceline_protocol::metadata::PlannedStop;

use super::*;

fn begin_stop(world: &mut World, broker: i32) -> Result<Outcome, Reason> {
    let (broker, epoch) = (BrokerId(broker), world.metadata().brokers[&BrokerId(broker)].epoch);
    let answer = world.command(Command::BeginStop(PlannedStop { broker, epoch, revision: "v2".to_owned() }));
    world.pass(100);
    answer.map_err(|refusal| refusal.reason)
}

#[test]
fn terminating_broker_is_released_only_after_it_has_handed_over() {
    let mut world = World::with_topic(&[]);
    (world.brokers[0].heartbeat.stopping, world.brokers[0].hands_over) = (true, false);
    world.pass(1000);
    assert_eq!((world.state(0), world.leader()), (BrokerState::Stopping, Some(0)));
    assert!(!world.brokers[0].received.contains(&ToBroker::MayStop));

    world.brokers[0].hands_over = true;
    world.pass(600);
    assert_eq!((world.leader(), world.isr()), (Some(1), vec![1, 2]));
    assert_eq!(world.brokers[0].received.last(), Some(&ToBroker::MayStop));
}

#[test]
fn successor_that_does_not_catch_up_is_passed_over() {
    let mut world = World::with_topic(&[]);
    (world.brokers[0].heartbeat.stopping, world.brokers[0].hands_over) = (true, false);
    world.pass(3100);
    world.brokers[0].hands_over = true;
    world.pass(600);
    assert_eq!(world.leader(), Some(2));
}

#[test]
fn whole_cluster_stops_at_once_and_starts_without_comparing_logs() {
    let mut world = World::with_topic(&[]);
    world.brokers.iter_mut().for_each(|broker| broker.heartbeat.stopping = true);
    world.pass(100);
    assert!(world.brokers.iter().all(|broker| broker.received.contains(&ToBroker::MayStop)));
    (0..3).for_each(|broker| world.stop(broker));
    world.fail_over();
    (0..2).for_each(|broker| world.start(broker));
    world.pass(100);
    assert_eq!((world.leader(), world.last_election()), (Some(0), Some(ElectionKind::Elr)));
}

#[test]
fn stopping_broker_is_not_elected() {
    let mut world = World::new(2);
    world.create("t", &[&[0, 1]], &[]);
    begin_stop(&mut world, 1).unwrap();
    assert_eq!(world.isr(), [0, 1], "writes need it for as long as it runs");
    world.kill(0);
    assert_eq!(world.leader(), None);
    world.command(Command::EndStop(BrokerId(1))).unwrap();
    assert_eq!(world.leader(), Some(1));
}

#[test]
fn planned_stop_outlives_the_controller_and_ends_with_the_process() {
    let mut world = World::with_topic(&[]);
    world.brokers[0].hands_over = false;
    begin_stop(&mut world, 0).unwrap();
    world.fail_over();
    world.pass(1000);
    assert!(!world.controller.may_stop(BrokerId(0)));
    world.brokers[0].hands_over = true;
    world.pass(600);
    assert!(world.controller.may_stop(BrokerId(0)));
    assert_eq!(world.isr(), [1, 2]);

    world.stop(0);
    world.start(0);
    world.catch_up();
    world.pass(2500);
    assert_eq!((world.state(0), world.leader()), (BrokerState::Active, Some(0)));
    assert_eq!(begin_stop(&mut world, 1), Err(Reason::Policy), "the operator has not ended the first");
    world.command(Command::EndStop(BrokerId(0))).unwrap();
    assert_eq!(begin_stop(&mut world, 1), Ok(Outcome::Done));
}

#[test]
fn planned_stop_is_refused_if_it_would_stop_writes_or_names_an_earlier_process() {
    let mut world = World::with_topic(&[]);
    world.ask_isr(&[0, 1]);
    assert_eq!(begin_stop(&mut world, 1), Err(Reason::Policy));

    let epoch = world.metadata().brokers[&BrokerId(2)].epoch;
    world.start(2);
    let late = Command::BeginStop(PlannedStop { broker: BrokerId(2), epoch, revision: "v2".to_owned() });
    assert_eq!(world.refusal(late).reason, Reason::InvalidRequest);
    assert_eq!(begin_stop(&mut world, 2), Ok(Outcome::Done));
}

#[test]
fn last_leader_leads_again_after_the_whole_cluster_was_stopped() {
    let mut world = World::new(3);
    world.create("t", &[&[2, 1, 0]], &[]);
    (0..3).for_each(|broker| world.stop(broker));
    world.fail_over();
    (0..3).for_each(|broker| world.launch(broker));
    world.pass(100);
    assert_eq!((world.leader(), world.elr()), (Some(2), vec![1]));
}
