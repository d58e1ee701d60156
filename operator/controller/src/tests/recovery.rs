use paceline_protocol::admin::Election;
use paceline_protocol::control::ToController;
use paceline_protocol::epochs::EpochOffset;
use paceline_protocol::{LeaderEpoch, Offset};

use super::*;

const SYNCED: &[(&str, &str)] = &[("flush.messages", "1")];

/// Every broker loses power, and is left with a log of this rank and end.
fn power_cut(world: &mut World, logs: [(i32, i64); 3]) {
    for (broker, log) in (0..).zip(logs) {
        world.kill(broker);
        world.brokers[broker as usize].log = log;
    }
}

#[test]
fn longest_log_wins_in_every_order_of_crashes_and_returns() {
    let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
    for (crashes, returns) in orders.iter().flat_map(|crashes| orders.map(|returns| (crashes, returns))) {
        let mut world = World::with_topic(&[]);
        crashes.iter().for_each(|broker| world.kill(*broker));
        (world.brokers[0].log, world.brokers[2].log) = ((0, 40), (0, 70));
        for broker in returns {
            assert_eq!(world.leader(), None);
            world.start(broker);
        }
        assert_eq!((world.leader(), world.last_election()), (Some(1), Some(ElectionKind::Recovery)));
    }
}

#[test]
fn later_epoch_beats_a_longer_log() {
    let mut world = World::with_topic(&[]);
    power_cut(&mut world, [(1, 500), (2, 90), (2, 100)]);
    (0..3).for_each(|broker| world.start(broker));
    assert_eq!(world.leader(), Some(2));
}

#[test]
fn best_log_is_told_of_a_deletion_that_it_missed() {
    let below = |offset| Some(EpochOffset { epoch: LeaderEpoch(0), offset: Offset(offset) });
    for (known_to_best, expected) in [(None, below(60)), (below(20), below(60)), (below(60), None)] {
        let mut world = World::with_topic(&[]);
        power_cut(&mut world, [(0, 100), (0, 90), (0, 80)]);
        (world.brokers[0].deletion, world.brokers[2].deletion) = (known_to_best, below(60));
        (0..3).for_each(|broker| world.start(broker));
        assert_eq!((world.leader(), world.partition().missed_deletion.as_deref().copied()), (Some(0), expected));
    }
}

#[test]
fn loss_of_every_replica_is_announced_as_an_unclean_election() {
    let mut world = World::with_topic(&[]);
    power_cut(&mut world, [(0, 0); 3]);
    (0..3).for_each(|broker| world.wipe(broker));
    (0..3).for_each(|broker| world.start(broker));
    assert_eq!((world.leader(), world.last_election()), (Some(0), Some(ElectionKind::Unclean)));
}

#[test]
fn recovery_waits_for_every_replica_and_says_for_which() {
    let mut world = World::with_topic(&[]);
    power_cut(&mut world, [(0, 100); 3]);
    (1..3).for_each(|broker| world.start(broker));
    world.pass(60_000);
    let wait = &world.controller.report(world.now).waits[0];
    assert_eq!((world.leader(), &wait.brokers[..], &wait.examples[0][..]), (None, &[BrokerId(0)][..], "t-0"));
}

#[test]
fn answer_from_before_a_restart_or_from_an_earlier_epoch_does_not_count() {
    let mut world = World::with_topic(&[]);
    let mut old = world.brokers[2].log_end(world.id());
    power_cut(&mut world, [(0, 100), (0, 90), (0, 80)]);
    world.start(0);
    world.brokers[0].log = (0, 10);
    world.start(0);
    world.start(2);
    old.end = Offset(1000);
    world.send(2, ToController::LogEnds(vec![old]));
    world.start(1);
    assert_eq!(world.leader(), Some(1));
}

#[test]
fn with_synced_writes_two_intact_replicas_of_three_are_enough() {
    let mut world = World::with_topic(SYNCED);
    power_cut(&mut world, [(0, 90), (0, 100), (0, 100)]);
    world.start(0);
    assert_eq!(world.leader(), None);
    world.start(1);
    assert_eq!((world.leader(), world.elr(), world.last_election()), (Some(1), vec![], Some(ElectionKind::Recovery)));
}

#[test]
fn wiped_replica_is_not_one_of_the_intact() {
    let mut world = World::with_topic(SYNCED);
    power_cut(&mut world, [(0, 90), (0, 100), (0, 100)]);
    world.wipe(1);
    (0..2).for_each(|broker| world.start(broker));
    assert_eq!(world.leader(), None);
    world.start(2);
    assert_eq!(world.leader(), Some(2));
}

#[test]
fn records_committed_under_a_lower_min_isr_need_more_replicas_to_be_found() {
    let mut world = World::with_topic(&[("flush.messages", "1"), ("min.insync.replicas", "1")]);
    world.ask_isr(&[0]);
    world.set("min.insync.replicas", "2");
    power_cut(&mut world, [(0, 100), (0, 50), (0, 50)]);
    (1..3).for_each(|broker| world.start(broker));
    assert_eq!(world.leader(), None);
    world.start(0);
    assert_eq!(world.leader(), Some(0));
}

#[test]
fn unclean_election_on_command_is_previewed_and_announced() {
    let mut world = World::with_topic(&[]);
    power_cut(&mut world, [(0, 40), (0, 70), (0, 100)]);
    let elect = Command::Elect { kind: Election::Unclean, partitions: None };
    assert_eq!(world.command_one(elect.clone()), Err(Reason::NoEligibleLeader));
    (0..2).for_each(|broker| world.start(broker));

    let Ok(Outcome::UncleanPreview(preview)) = world.command(Command::PreviewUnclean(None)) else { panic!() };
    assert_eq!(preview[0].candidate, Some((BrokerId(1), Offset(70))));
    assert_eq!((&preview[0].unheard, &preview[0].complete, world.leader()), (&brokers(&[2]), &brokers(&[2]), None));

    assert_eq!(world.command_one(elect), Ok(()));
    assert_eq!((world.leader(), world.elr(), world.last_election()), (Some(1), vec![], Some(ElectionKind::Unclean)));
    assert!(world.events.last().unwrap().to_string().contains("acknowledged records may be lost"));
}

#[test]
fn unclean_election_by_config_takes_the_best_log_within_reach() {
    let mut world = World::with_topic(&[("min.insync.replicas", "1"), ("unclean.leader.election.enable", "true")]);
    world.ask_isr(&[0]);
    world.brokers[1].log = (0, 50);
    world.kill(0);
    world.pass(100);
    assert_eq!((world.leader(), world.last_election()), (Some(2), Some(ElectionKind::Unclean)));
}

#[test]
fn wiped_replica_counts_as_empty_until_it_has_caught_up() {
    let mut world = World::with_topic(&[]);
    world.stop(2);
    world.stop(1);
    let marker = world.brokers[1].marker;
    world.wipe(1);
    world.brokers[1].marker = marker;
    world.start(1);
    assert_eq!((world.elr(), world.partition().replicas[1].refilling), (vec![], true));
    world.catch_up();
    assert_eq!((world.isr(), world.partition().replicas[1].refilling), (vec![0, 1], false));
}

#[test]
fn replica_whose_folder_is_gone_is_not_eligible_after_a_clean_stop() {
    let mut world = World::with_topic(&[]);
    (0..3).for_each(|broker| world.stop(broker));
    world.brokers[2].lost = vec![world.id()];
    world.start(2);
    assert_eq!((world.leader(), world.elr()), (None, vec![1]));
}

#[test]
fn failed_volume_goes_offline_alone_and_its_replicas_stay_on_it() {
    let mut world = World::new(3);
    world.create("t", &[&[0, 1, 2], &[0, 1, 2]], &[]);
    let (epoch, slot) = (world.metadata().brokers[&BrokerId(0)].epoch, world.partition().replicas[0].volume);
    let disk: Option<VolumeId> = world.brokers[0].heartbeat.volumes[usize::from(slot.0)].id.take();
    world.pass(5000);
    assert_eq!((world.leader(), world.isr(), world.partition().replicas[0].volume), (Some(1), vec![1, 2], slot));
    assert_eq!(world.metadata().partition(world.id_of("t", 1)).unwrap().leader, Some(BrokerId(0)));
    assert!(world.metadata().brokers[&BrokerId(0)].epoch > epoch);
    world.ask_isr(&[0, 1, 2]);
    assert_eq!(world.isr(), [1, 2]);

    world.brokers[0].heartbeat.volumes[usize::from(slot.0)].id = disk;
    world.pass(50);
    world.catch_up();
    assert_eq!(world.isr(), [0, 1, 2]);
}

#[test]
fn replica_on_a_failed_volume_is_not_eligible_when_it_returns() {
    let mut world = World::with_topic(&[]);
    world.stop(2);
    world.stop(1);
    let volumes = world.brokers[0].heartbeat.volumes.clone();
    world.brokers[0].heartbeat.volumes.iter_mut().for_each(|volume| volume.id = None);
    world.pass(50);
    world.brokers[0].heartbeat.volumes = volumes;
    world.pass(1000);
    assert_eq!((world.leader(), world.elr()), (None, vec![1]));
}
