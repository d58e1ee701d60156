use super::*;

fn hang(world: &mut World, broker: usize, milliseconds: u64) {
    world.brokers[broker].heartbeat.volumes.iter_mut().for_each(|volume| volume.stalled_ms = milliseconds);
}

fn cannot_hear(world: &mut World, follower: usize, leaders: &[i32]) {
    world.brokers[follower].heartbeat.silent_leaders = leaders.iter().map(|leader| (BrokerId(*leader), 3000)).collect();
}

#[test]
fn leader_whose_disk_hangs_is_replaced_and_gets_its_place_back_once_it_works() {
    let mut world = World::with_topic(&[]);
    hang(&mut world, 0, 2900);
    world.pass(500);
    assert_eq!(world.leader(), Some(0));
    hang(&mut world, 0, 3000);
    world.pass(50);
    assert_eq!((world.leader(), world.isr()), (Some(1), vec![1, 2]));

    world.catch_up();
    world.pass(10_000);
    assert_eq!(world.leader(), Some(1));
    hang(&mut world, 0, 0);
    world.pass(1000);
    assert_eq!(world.leader(), Some(0));
}

#[test]
fn nothing_moves_when_every_disk_hangs() {
    let mut world = World::with_topic(&[]);
    (0..3).for_each(|broker| hang(&mut world, broker, 5000));
    world.pass(5000);
    assert_eq!(world.partition().epoch.0, 0);
}

#[test]
fn leader_that_its_followers_cannot_reach_is_replaced_and_not_soon_restored() {
    let mut world = World::with_topic(&[]);
    (1..3).for_each(|follower| cannot_hear(&mut world, follower, &[0]));
    world.pass(50);
    assert_eq!((world.leader(), world.isr()), (Some(1), vec![1, 2]));
    assert!(matches!(world.events.last(), Some(Event::Elected { cause: Cause::Unreachable, .. })));

    (1..3).for_each(|follower| cannot_hear(&mut world, follower, &[]));
    world.catch_up();
    world.pass(10_000);
    assert_eq!(world.leader(), Some(1));
}

#[test]
fn leader_that_has_shrunk_the_isr_to_itself_is_replaced_by_an_eligible_replica() {
    let mut world = World::with_topic(&[]);
    world.ask_isr(&[0, 2]);
    world.ask_isr(&[0]);
    (1..3).for_each(|follower| cannot_hear(&mut world, follower, &[0]));
    world.pass(50);
    assert_eq!((world.leader(), world.isr(), world.elr()), (Some(2), vec![2], vec![0]));
}

#[test]
fn one_follower_that_is_cut_off_replaces_nobody() {
    let mut world = World::with_topic(&[]);
    cannot_hear(&mut world, 2, &[0, 1]);
    world.pass(5000);
    assert_eq!(world.partition().epoch.0, 0);
}

#[test]
fn two_replicas_that_cannot_reach_each_other_do_not_trade_places_for_ever() {
    let mut world = World::new(2);
    world.create("t", &[&[0, 1]], &[]);
    cannot_hear(&mut world, 1, &[0]);
    world.pass(50);
    cannot_hear(&mut world, 1, &[]);
    cannot_hear(&mut world, 0, &[1]);
    world.pass(15_000);
    assert_eq!((world.leader(), world.partition().leader_epoch.0), (Some(1), 1));
}

#[test]
fn full_volume_stays_online_and_hands_its_leaderships_to_replicas_with_room() {
    let mut world = World::with_topic(&[]);
    world.brokers[0].heartbeat.volumes.iter_mut().for_each(|volume| volume.full = true);
    world.pass(100);
    assert_eq!((world.leader(), world.isr()), (Some(1), vec![0, 1, 2]));
    world.brokers[0].heartbeat.volumes.iter_mut().for_each(|volume| volume.full = false);
    world.pass(100);
    assert_eq!(world.leader(), Some(0));
}

#[test]
fn follower_that_wakes_from_a_pause_does_not_blame_its_leader() {
    let mut world = World::with_topic(&[]);
    world.kill(2);
    world.brokers[1].frozen = true;
    world.pass(4000);
    world.brokers[1].frozen = false;
    cannot_hear(&mut world, 1, &[0]);
    world.pass(2000);
    assert_eq!((world.leader(), world.elr()), (Some(0), vec![1]));
}

#[test]
fn leader_with_lasting_damage_gives_way_to_a_sound_replica_even_if_it_cannot_hand_over() {
    for (hands_over, wait, kind) in [(true, 500, ElectionKind::Handoff), (false, 5500, ElectionKind::Isr)] {
        let mut world = World::with_topic(&[]);
        world.brokers[0].hands_over = hands_over;
        (0..2).for_each(|broker| world.brokers[broker].heartbeat.damaged = vec![world.id()]);
        world.pass(4900);
        assert_eq!(world.leader(), Some(0));
        world.pass(wait);
        assert_eq!((world.leader(), world.isr(), world.last_election()), (Some(2), vec![0, 1, 2], Some(kind)));
        world.pass(3000);
        assert_eq!(world.leader(), Some(2));
        world.brokers[0].heartbeat.damaged.clear();
        world.pass(100);
        assert_eq!(world.leader(), Some(0));
    }
}

#[test]
fn unreachable_leader_leaves_the_isr_even_after_it_has_dropped_a_follower() {
    let mut world = World::with_topic(&[]);
    world.ask_isr(&[0, 2]);
    (1..3).for_each(|follower| cannot_hear(&mut world, follower, &[0]));
    world.pass(50);
    assert_eq!((world.leader(), world.isr(), world.elr()), (Some(2), vec![2], vec![0]));
}
