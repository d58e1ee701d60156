use paceline_protocol::admin::Election;

use super::*;

fn elect_preferred(world: &mut World) -> Result<(), Reason> {
    world.command_one(Command::Elect { kind: Election::Preferred, partitions: Some(vec![world.id()]) })
}

#[test]
fn leader_comes_from_the_isr_in_replica_order() {
    let mut world = World::new(4);
    world.create("t", &[&[0, 3, 2, 1]], &[]);
    world.ask_isr(&[0, 1, 2]);
    world.kill(0);
    assert_eq!((world.leader(), world.last_election()), (Some(2), Some(ElectionKind::Isr)));
}

#[test]
fn only_those_who_leave_below_min_isr_stay_eligible() {
    let mut world = World::with_topic(&[]);
    world.ask_isr(&[0, 1]);
    assert_eq!(world.elr(), []);
    world.ask_isr(&[0]);
    assert_eq!(world.elr(), [1]);
    world.ask_isr(&[0, 2]);
    assert_eq!(world.elr(), []);
}

#[test]
fn last_replica_standing_that_loses_its_tail_gives_way_to_an_eligible_one() {
    let mut world = World::with_topic(&[]);
    world.stop(2);
    world.stop(1);
    world.kill(0);
    assert_eq!((world.leader(), world.elr()), (None, vec![1, 0]));
    world.start(0);
    world.start(2);
    assert_eq!((world.leader(), world.elr()), (None, vec![1]));
    world.start(1);
    assert_eq!((world.leader(), world.isr(), world.last_election()), (Some(1), vec![1], Some(ElectionKind::Elr)));
}

#[test]
fn change_of_min_isr_clears_the_eligible_replicas() {
    let mut world = World::with_topic(&[]);
    world.ask_isr(&[0]);
    assert_eq!(world.elr(), [1, 2]);
    world.set("min.insync.replicas", "3");
    assert_eq!(world.elr(), []);
}

#[test]
fn marker_of_an_earlier_registration_is_no_clean_stop() {
    let mut world = World::with_topic(&[]);
    world.stop(1);
    let snapshot = world.brokers[1].marker;
    world.start(1);
    world.catch_up();
    world.stop(2);
    world.stop(1);
    assert_eq!(world.elr(), [1]);
    world.brokers[1].marker = snapshot;
    world.start(1);
    assert_eq!(world.elr(), []);
}

#[test]
fn broker_that_restarts_unnoticed_leaves_the_isr() {
    let mut world = World::with_topic(&[]);
    world.start(0);
    assert_eq!((world.leader(), world.isr()), (Some(1), vec![1, 2]));
}

#[test]
fn same_broker_is_elected_again_in_a_new_epoch() {
    let mut world = World::new(1);
    world.create("t", &[&[0]], &[]);
    world.brokers[0].marker = Some(world.metadata().brokers[&BrokerId(0)].epoch);
    world.start(0);
    assert_eq!(world.leader(), Some(0));
    assert!(world.partition().leader_epoch.0 > 0);
}

#[test]
fn preferred_leader_returns_within_seconds_and_only_by_a_handoff() {
    let mut world = World::with_topic(&[]);
    world.kill(0);
    world.start(0);
    world.catch_up();
    world.brokers[1].hands_over = false;
    world.pass(10_000);
    assert_eq!(world.leader(), Some(1));
    world.brokers[1].hands_over = true;
    world.pass(600);
    assert_eq!((world.leader(), world.last_election()), (Some(0), Some(ElectionKind::Handoff)));
}

#[test]
fn flapping_broker_gets_no_leadership_back_until_it_has_settled() {
    let mut world = World::with_topic(&[]);
    for leader_after in [0, 0, 1] {
        world.kill(0);
        world.start(0);
        world.catch_up();
        world.pass(3000);
        assert_eq!(world.leader(), Some(leader_after));
    }
    assert!(world.controller.report(world.now).brokers[0].flapping);
    world.pass(8000);
    assert_eq!(world.leader(), Some(0));
}

#[test]
fn preferred_election_on_command_says_what_became_of_each_partition() {
    let mut world = World::with_topic(&[]);
    world.configure(&[("auto.leader.rebalance.enable", "false")]);
    assert_eq!(elect_preferred(&mut world), Err(Reason::ElectionNotNeeded));
    world.kill(0);
    assert_eq!(elect_preferred(&mut world), Err(Reason::PreferredLeaderUnavailable));
    world.start(0);
    world.catch_up();
    world.pass(10_000);
    assert_eq!(world.leader(), Some(1));
    assert_eq!((elect_preferred(&mut world), world.leader()), (Ok(()), Some(0)));
}

#[test]
fn demoted_or_cordoned_broker_leads_only_while_no_other_can() {
    let mut world = World::with_topic(&[]);
    world.set_policy(|policy| (policy.demoted, policy.cordoned) = ([BrokerId(0)].into(), [BrokerId(1)].into()));
    world.fail_over();
    world.pass(5000);
    assert_eq!((world.leader(), world.isr()), (Some(2), vec![0, 1, 2]));
    world.kill(2);
    assert_eq!(world.leader(), Some(0));

    world.set_policy(|policy| policy.cordoned.clear());
    world.pass(100);
    assert_eq!(world.leader(), Some(1));
    world.set_policy(|policy| policy.demoted.clear());
    world.pass(100);
    assert_eq!(world.leader(), Some(0));
}
