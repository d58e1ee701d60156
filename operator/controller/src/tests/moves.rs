use paceline_protocol::VolumeSlot;

use super::*;

fn cluster(replicas: &[i32]) -> World {
    let mut world = World::new(5);
    world.create("t", &[replicas], &[]);
    world
}

fn alter(world: &mut World, target: Option<&[i32]>) -> Result<(), Reason> {
    let moves = vec![(world.id(), target.map(brokers))];
    world.command_one(Command::MovePartitions { moves, allow_replication_factor_change: true })
}

#[test]
fn old_replica_is_dropped_in_the_commit_that_admits_the_new_one() {
    let mut world = cluster(&[0, 1, 2]);
    alter(&mut world, Some(&[0, 3, 1])).unwrap();
    assert_eq!((world.replicas(), world.isr()), (vec![0, 1, 2, 3], vec![0, 1, 2]));
    world.commits.clear();
    world.catch_up();
    assert_eq!((world.replicas(), world.isr(), world.commits.len()), (vec![0, 3, 1], vec![0, 3, 1], 1));
    assert_eq!((world.moving(), world.partition().leader_epoch.0), (0, 1));
}

#[test]
fn leader_that_is_moved_away_hands_over_first() {
    let mut world = cluster(&[0, 1, 2]);
    world.brokers[0].hands_over = false;
    alter(&mut world, Some(&[3, 1, 2])).unwrap();
    world.run_moves();
    assert_eq!((world.leader(), world.replicas()), (Some(0), vec![0, 1, 2, 3]));
    world.brokers[0].hands_over = true;
    world.pass(1000);
    assert_eq!((world.leader(), world.replicas()), (Some(3), vec![3, 1, 2]));
}

#[test]
fn move_does_not_end_below_min_isr_but_one_dead_bystander_does_not_block_it() {
    let mut world = cluster(&[0, 1, 2]);
    (1..3).for_each(|broker| world.kill(broker));
    alter(&mut world, Some(&[3, 1, 2])).unwrap();
    world.run_moves();
    assert_eq!((world.replicas(), world.isr()), (vec![0, 1, 2, 3], vec![0, 3]));
    world.start(1);
    world.run_moves();
    assert_eq!((world.replicas(), world.isr()), (vec![3, 1, 2], vec![3, 1]));
}

#[test]
fn growing_a_one_replica_topic_never_stops_its_writes() {
    let mut world = cluster(&[0]);
    alter(&mut world, Some(&[0, 1, 2])).unwrap();
    assert_eq!(world.partition().min_isr, 1);
    world.ask_isr(&[0, 1]);
    assert_eq!((world.partition().min_isr, world.moving()), (1, 1));
    world.catch_up();
    assert_eq!((world.partition().min_isr, world.moving()), (2, 0));
}

#[test]
fn new_order_takes_effect_at_once_and_the_leader_follows() {
    let mut world = cluster(&[0, 1, 2]);
    alter(&mut world, Some(&[2, 0, 1])).unwrap();
    world.pass(100);
    assert_eq!((world.replicas(), world.leader(), world.moving()), (vec![2, 0, 1], Some(2), 0));
}

#[test]
fn cancel_restores_the_original_replicas_in_their_order() {
    let mut world = cluster(&[2, 0, 1]);
    assert_eq!(alter(&mut world, None), Err(Reason::NoMoveInProgress));
    alter(&mut world, Some(&[4, 3, 0])).unwrap();
    world.ask_isr(&[2, 0, 1, 3]);
    alter(&mut world, None).unwrap();
    assert_eq!((world.replicas(), world.isr(), world.leader()), (vec![2, 0, 1], vec![2, 0, 1], Some(2)));
}

#[test]
fn cancel_or_redirection_is_refused_while_a_new_replica_is_the_only_complete_copy() {
    let mut world = cluster(&[0]);
    alter(&mut world, Some(&[3, 4])).unwrap();
    world.ask_isr(&[0, 3]);
    world.kill(0);
    assert_eq!(alter(&mut world, None), Err(Reason::InvalidAssignment));
    assert_eq!(alter(&mut world, Some(&[1])), Err(Reason::InvalidAssignment));
    world.start(3);
    assert_eq!((world.isr(), world.elr()), (vec![], vec![]));
    assert_eq!(alter(&mut world, None), Err(Reason::InvalidAssignment));
}

#[test]
fn redirected_move_drops_what_it_no_longer_needs() {
    let mut world = cluster(&[0, 1, 2]);
    alter(&mut world, Some(&[0, 1, 3])).unwrap();
    alter(&mut world, Some(&[0, 1, 4])).unwrap();
    assert_eq!(world.replicas(), [0, 1, 2, 4]);
    for bad in [&[][..], &[0, 0], &[9]] {
        assert_eq!(alter(&mut world, Some(bad)), Err(Reason::InvalidAssignment));
    }
}

#[test]
fn replica_that_turns_up_on_another_volume_shares_that_ones_fate() {
    let mut world = cluster(&[0, 1, 2]);
    world.brokers[1].heartbeat.swapped = vec![(world.id(), VolumeSlot(1))];
    world.pass(50);
    assert_eq!((world.partition().replicas[1].volume, world.partition().isr.len()), (VolumeSlot(1), 3));
    world.brokers[1].heartbeat.volumes[1].id = None;
    world.pass(50);
    assert!(!world.partition().isr.contains(&BrokerId(1)));
}

#[test]
fn replica_moves_between_volumes_and_a_change_of_mind_turns_the_copy_round() {
    let mut world = cluster(&[0, 1, 2]);
    let id = world.id();
    let to = |path: &str| Command::MoveToVolumes { broker: BrokerId(1), moves: vec![(id, path.to_owned())] };
    let volumes = |world: &World| (world.partition().replicas[1].volume, world.partition().replicas[1].next_volume);
    assert_eq!(world.command_one(to("/elsewhere")), Err(Reason::UnknownVolume));
    world.command_one(to("/data-1")).unwrap();
    assert_eq!(volumes(&world), (VolumeSlot(0), Some(VolumeSlot(1))));
    world.command_one(to("/data-0")).unwrap();
    world.brokers[1].heartbeat.swapped = vec![(id, VolumeSlot(1))];
    world.pass(50);
    assert_eq!(volumes(&world), (VolumeSlot(1), Some(VolumeSlot(0))));
    world.brokers[1].heartbeat.swapped = vec![(id, VolumeSlot(0))];
    world.pass(50);
    assert_eq!(volumes(&world), (VolumeSlot(0), None));
}
