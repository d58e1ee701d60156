use std::collections::BTreeMap;
use std::sync::Arc;

use paceline_lifecycle::voter::Voter;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::quorum::{StandbyId, VoterId, VoterStatus};

use super::*;
use crate::{Candidate, Commit, Offer, Reservation};

const OFFER: Offer = Offer { id: StandbyId { process: 9, attempt: 0 }, is_ready: true };

fn become_voter(world: &mut World, broker: usize, id: u64) {
    world.brokers[broker].voter = Some(Voter::from_volumes(&[None], None, VoterId(id)));
}

fn with_voters(offer: Option<Offer>) -> World {
    let mut world = World::with_topic(&[]);
    (0..3).for_each(|broker| become_voter(&mut world, broker, 1));
    world.controller.handle_offer(offer, world.now);
    world.pass(3000);
    assert_eq!(
        (world.metadata().cluster.quorum.voters.len(), world.metadata().cluster.quorum.former_voters.len()),
        (3, 0)
    );
    world
}

fn told(world: &World, broker: usize) -> &Metadata {
    world.brokers[broker].metadata.as_ref().unwrap()
}

fn leader_on(world: &World, broker: usize) -> Option<i32> {
    told(world, broker).partition(world.id()).unwrap().leader.map(|leader| leader.0)
}

/// The write that hangs fails, and those after it succeed.
fn end_outage(world: &mut World) {
    world.slow_store = false;
    world.finish_commit(CommitResult::Unknown);
    world.pass(1000);
}

fn reservation(world: &World) -> Reservation {
    Reservation { cluster: world.metadata().cluster.id, standby: world.metadata().cluster.quorum.standby.unwrap() }
}

#[test]
fn voters_commit_a_failover_and_the_store_catches_up_with_no_election() {
    let mut world = with_voters(None);
    world.slow_store = true;
    world.kill(0);
    assert_eq!(leader_on(&world, 1), Some(0));
    world.pass(400);
    assert_eq!((leader_on(&world, 1), world.leader()), (Some(1), Some(0)));
    assert!(world.controller.report(world.now).store_is_behind);
    assert_eq!(world.refusal(Command::DeleteTopic(world.id().topic)).reason, Reason::Unavailable);
    assert!(matches!(world.command(Command::AllocateProducerIds), Ok(Outcome::ProducerIds(_))));

    world.events.clear();
    end_outage(&mut world);
    assert!(world.metadata() == told(&world, 1));
    assert_eq!(world.events, [Event::StoreCaughtUp]);
    world.command(Command::DeleteTopic(world.id().topic)).unwrap();
}

#[test]
fn deletion_that_the_store_has_not_answered_is_given_up_for_a_failover() {
    let mut world = with_voters(Some(OFFER));
    world.slow_store = true;
    let (id, ticket) = (world.id(), world.submit(Command::DeleteTopic(world.id().topic)));
    world.pass(5000);
    assert!(!world.answers.contains_key(&ticket), "a slow store may take its time");
    assert!(world.brokers.iter().all(|broker| broker.vote().unwrap().newest == world.metadata().version));
    world.kill(0);
    world.pass(1000);
    assert_eq!(world.answers[&ticket].as_ref().unwrap_err().reason, Reason::Unavailable);
    assert_eq!(leader_on(&world, 1), Some(1));

    // It lands after all, and the controller never learns of that.
    world.write();
    world.slow_store = false;
    world.fail_over();
    world.pass(1000);
    assert_eq!(world.metadata().partition(id).unwrap().leader, Some(BrokerId(1)));
    assert!(!world.events.iter().any(|event| matches!(event, Event::RebuildStarted { .. })));
}

#[test]
fn standby_takes_over_without_the_store_and_a_later_controller_keeps_its_decisions() {
    let mut world = with_voters(Some(OFFER));
    let reserved = reservation(&world);
    world.slow_store = true;
    world.brokers[0].frozen = true;
    world.fail_over_to(reserved);
    world.pass(4500);
    assert_eq!((leader_on(&world, 1), told(&world, 1).version.controller_epoch), (Some(1), reserved.standby.epoch));
    let catch_up = world.commits.last().unwrap();
    let later =
        paceline_protocol::metadata::Version { controller_epoch: reserved.standby.epoch.next(), ..Default::default() };
    assert!(matches!(catch_up, Commit::CatchUp { .. }) && catch_up.may_replace(Some(world.metadata().version)));
    assert!(!catch_up.may_replace(Some(later)));

    world.slow_store = false;
    world.fail_over();
    world.pass(1000);
    assert_eq!((world.controller.phase(), world.leader()), (Phase::Active, Some(1)));
    assert!(world.metadata().version.controller_epoch > reserved.standby.epoch);
}

#[test]
fn standby_that_has_been_replaced_does_not_start() {
    let mut world = with_voters(Some(OFFER));
    let stale = reservation(&world);
    world.controller.handle_offer(None, world.now);
    world.pass(1000);
    world.fail_over_to(stale);
    world.pass(5000);
    assert_ne!(world.controller.phase(), Phase::Active);
}

#[test]
fn store_alone_commits_only_once_the_standby_has_withdrawn() {
    let mut world = with_voters(Some(OFFER));
    world.kill(1);
    world.kill(0);
    world.pass(1000);
    assert_eq!((leader_on(&world, 2), world.leader()), (Some(0), Some(2)));
    let restarted = Offer { id: StandbyId { process: 10, attempt: 5 }, is_ready: false };
    world.controller.handle_offer(Some(restarted), world.now);
    world.pass(1000);
    assert_eq!(leader_on(&world, 2), Some(0));
    world.controller.handle_offer(Some(Offer { id: StandbyId { attempt: 1, ..OFFER.id }, is_ready: false }), world.now);
    world.pass(100);
    assert_eq!(leader_on(&world, 2), Some(2));
}

#[test]
fn wiped_broker_is_no_voter_until_the_store_has_named_it() {
    let mut world = with_voters(None);
    world.slow_store = true;
    world.kill(2);
    world.wipe(2);
    become_voter(&mut world, 2, 2);
    world.launch(2);
    world.pass(2000);
    assert_eq!(told(&world, 1).brokers[&BrokerId(2)].state, BrokerState::Active);
    world.kill(0);
    world.pass(2000);
    assert_eq!(leader_on(&world, 1), Some(0));
    end_outage(&mut world);
    assert_eq!((leader_on(&world, 1), world.metadata().cluster.quorum.voters[&BrokerId(2)]), (Some(1), VoterId(2)));
}

#[test]
fn candidate_starts_only_when_most_voters_lack_a_controller_and_withdraws_only_if_it_can_say_so() {
    let world = with_voters(Some(OFFER));
    let review = |lacking: &[bool], can_publish| {
        let status = |(broker, lacks): (usize, &bool)| {
            let (stored, own) = (Arc::new(told(&world, broker).clone()), &world.brokers[broker]);
            let (cluster, quorum) = (stored.cluster.id, stored.cluster.quorum.clone());
            (own.id, VoterStatus { cluster, vote: own.vote().unwrap(), quorum, lacks_controller: *lacks })
        };
        let answers = |lacking: &[bool]| BTreeMap::from_iter(lacking.iter().enumerate().map(status));
        let ready = Candidate::new(OFFER.id.process).review(&answers(&[false; 3]), true).unwrap();
        ready.review(&answers(lacking), can_publish).map(|candidate| candidate.offer())
    };
    assert_eq!([review(&[true, false, false], true), review(&[true], false)], [Ok(OFFER); 2]);
    assert!(review(&[true], true).unwrap().withdraws(OFFER.id));
    assert_eq!(review(&[true, true], false), Err(reservation(&world)));
}

#[test]
fn cluster_has_no_voters_while_one_broker_runs_release_0_1_0() {
    let mut world = World::unformed(3);
    world.brokers[2].format = 1;
    (0..3).for_each(|broker| become_voter(&mut world, broker, 1));
    world.controller.handle_offer(Some(OFFER), world.now);
    world.pass(6000);
    assert!(
        world.metadata().cluster.quorum.is_unused()
            && world.brokers.iter().all(|broker| broker.vote().unwrap().voter == VoterId::UNSAVED)
    );
}

#[test]
fn standby_of_a_lost_store_does_not_start_beside_a_rebuild() {
    let mut world = with_voters(Some(OFFER));
    let (reserved, before) = (reservation(&world), told(&world, 1).version);
    world.brokers[0].frozen = true;
    world.store = None;
    world.fail_over();
    world.pass(1000);
    assert!(matches!(world.controller.phase(), Phase::Rebuilding { .. }));
    world.slow_store = true;
    world.fail_over_to(reserved);
    world.pass(4500);
    assert_eq!(told(&world, 1).version, before);
}

#[test]
fn move_that_became_ready_while_the_store_was_behind_is_ended_by_the_next_controller() {
    let mut world = World::new(3);
    world.create("t", &[&[0, 1]], &[]);
    (0..3).for_each(|broker| become_voter(&mut world, broker, 1));
    world.pass(3000);
    let moves = vec![(world.id(), Some(brokers(&[0, 1, 2])))];
    world.command_one(Command::MovePartitions { moves, allow_replication_factor_change: true }).unwrap();
    world.slow_store = true;
    world.kill(1);
    world.pass(400);
    world.start(1);
    world.pass(400);
    let partition = told(&world, 0).partition(world.id()).unwrap().clone();
    let request = paceline_protocol::control::IsrRequest {
        partition: world.id(),
        leader_epoch: partition.leader_epoch,
        partition_epoch: partition.epoch,
        successor: None,
        isr: told(&world, 0).brokers.iter().map(|(id, broker)| (*id, Some(broker.epoch))).collect(),
    };
    world.send(0, paceline_protocol::control::ToController::ChangeIsr(vec![request]));
    world.pass(400);
    let partition = told(&world, 0).partition(world.id()).unwrap();
    assert_eq!((partition.isr.len(), partition.movement.is_some()), (3, true));

    world.slow_store = false;
    world.fail_over();
    world.pass(1000);
    assert_eq!((world.moving(), world.isr().len()), (0, 3));
}
