use paceline_protocol::VolumeSlot;
use paceline_protocol::metadata::Resource;
use paceline_protocol::reassignment::{Assignment, Goal, ReassignmentDeclaration, Rebalance};
use paceline_protocol::report::{Phase, ReassignmentReport};

use super::{BrokerId, Command, Reason, World, brokers};

fn entry(partition: i32, replicas: &[i32]) -> Assignment {
    Assignment { topic: "t".to_owned(), partition, replicas: brokers(replicas), log_dirs: Vec::new() }
}

fn declaration(name: &str, goal: Goal) -> ReassignmentDeclaration {
    let resource = Resource { name: name.to_owned(), uid: "1".to_owned() };
    ReassignmentDeclaration { resource, goal, throttle: None, dry_run: false, cancel: false }
}

/// Moves the first partitions of `t` to these replicas.
fn explicit(name: &str, partitions: i32, replicas: &[i32]) -> ReassignmentDeclaration {
    declaration(name, Goal::Explicit((0..partitions).map(|partition| entry(partition, replicas)).collect()))
}

fn apply(world: &mut World, declaration: &ReassignmentDeclaration) {
    world.command(Command::DeclareReassignment(declaration.clone())).unwrap();
    world.pass(400);
}

fn status(world: &World, name: &str) -> ReassignmentReport {
    world.controller.report(world.now).reassignments.into_iter().find(|report| report.name == name).unwrap()
}

fn cluster(partitions: usize) -> World {
    let mut world = World::new(5);
    world.create("t", &vec![&[0, 1, 2][..]; partitions], &[]);
    world
}

#[test]
fn only_a_few_partitions_move_at_once_and_a_new_controller_carries_on() {
    let mut world = cluster(25);
    apply(&mut world, &explicit("r", 25, &[0, 1, 3]));
    assert_eq!((world.moving(), status(&world, "r").phase), (10, Phase::Running));
    world.catch_up();
    world.fail_over();
    world.pass(500);
    assert_eq!((world.moving(), status(&world, "r").partitions_done), (10, 10));
    world.run_moves();
    let done = status(&world, "r");
    assert_eq!((done.phase, done.percent, done.bytes_done, world.replicas_on(3)), (Phase::Completed, 100, 25_000, 25));
}

#[test]
fn finished_reassignment_never_runs_again() {
    let mut world = cluster(1);
    let mut first = explicit("first", 1, &[0, 1, 3]);
    apply(&mut world, &first);
    world.run_moves();
    apply(&mut world, &explicit("second", 1, &[0, 1, 4]));
    world.run_moves();

    world.commits.clear();
    apply(&mut world, &first);
    assert_eq!(world.commits, []);
    first.resource.uid = "restored".to_owned();
    apply(&mut world, &first);
    assert_eq!((world.replicas(), status(&world, "first").phase), (vec![0, 1, 4], Phase::Completed));
}

#[test]
fn throttle_belongs_to_the_move_and_is_all_that_can_change() {
    let mut world = cluster(1);
    let mut declared = ReassignmentDeclaration { throttle: Some(100), ..explicit("r", 1, &[0, 1, 3]) };
    let throttle = |world: &World| world.partition().movement.as_ref().and_then(|movement| movement.throttle);
    apply(&mut world, &declared);
    assert_eq!(throttle(&world), Some(100));
    declared.throttle = Some(500);
    apply(&mut world, &declared);
    assert_eq!(throttle(&world), Some(500));
    assert_eq!(
        world.refusal(Command::DeclareReassignment(explicit("r", 1, &[0, 1, 4]))).reason,
        Reason::InvalidRequest
    );
    world.run_moves();
    assert_eq!(throttle(&world), None);
}

#[test]
fn progress_gives_the_rate_and_a_throttle_too_low_to_catch_up_is_reported() {
    let mut world = cluster(1);
    (world.brokers[0].bytes, world.brokers[3].bytes) = (10_000, 0);
    apply(&mut world, &ReassignmentDeclaration { throttle: Some(100), ..explicit("r", 1, &[0, 1, 3]) });
    let mut run = |written_per_second: u64| {
        for _ in 0..200 {
            world.brokers[0].bytes += written_per_second / 10;
            world.brokers[3].bytes += 10;
            world.pass(100);
        }
        status(&world, "r")
    };
    let gaining = run(0);
    assert_eq!((gaining.percent, gaining.bytes_per_second, gaining.seconds_left), (20, 100, Some(80)));
    assert!(!gaining.warnings.iter().any(|warning| warning.contains("too low")));
    let losing = run(200);
    assert_eq!(losing.seconds_left, None);
    assert!(losing.warnings.iter().any(|warning| warning.contains("too low")));
}

#[test]
fn cancel_reverts_only_what_is_unfinished() {
    let mut world = cluster(2);
    let mut declared = explicit("r", 2, &[0, 1, 3]);
    apply(&mut world, &declared);
    world.ask_isr(&[0, 1, 2, 3]);
    declared.cancel = true;
    apply(&mut world, &declared);
    let cancelled = status(&world, "r");
    assert_eq!((cancelled.phase, cancelled.partitions_done, world.replicas_on(3)), (Phase::Cancelled, 1, 1));
    declared.cancel = false;
    apply(&mut world, &declared);
    assert_eq!(world.moving(), 0);
}

#[test]
fn deleted_reassignment_is_reverted_as_soon_as_that_is_safe() {
    let mut world = World::new(5);
    world.create("t", &[&[0]], &[]);
    apply(&mut world, &explicit("r", 1, &[3, 4]));
    world.ask_isr(&[0, 3]);
    world.kill(0);
    world.command(Command::ForgetReassignment("r".to_owned())).unwrap();
    assert!(status(&world, "r").message.contains("only complete copy"));
    world.start(0);
    world.ask_isr(&[0, 3]);
    world.pass(1000);
    assert_eq!((world.replicas(), world.leader(), world.metadata().reassignments.len()), (vec![0], Some(0), 0));
}

#[test]
fn two_that_want_one_partition_run_in_turn() {
    let mut world = cluster(2);
    apply(&mut world, &explicit("b-first", 1, &[0, 1, 3]));
    apply(&mut world, &explicit("a-second", 1, &[0, 1, 4]));
    apply(&mut world, &declaration("unrelated", Goal::Explicit(vec![entry(1, &[0, 1, 4])])));
    assert_eq!(status(&world, "a-second").message, "waiting for reassignment b-first, which also moves t-0");
    assert_eq!(status(&world, "unrelated").phase, Phase::Running);
    let cancel = Command::MovePartitions { moves: vec![(world.id(), None)], allow_replication_factor_change: true };
    assert_eq!(world.command_one(cancel), Err(Reason::Policy));
    world.run_moves();
    assert_eq!(world.replicas(), [0, 1, 4]);
}

#[test]
fn move_to_a_dead_broker_waits_and_holds_up_no_other() {
    let mut world = cluster(12);
    world.kill(3);
    let entries = (0..12).map(|partition| entry(partition, if partition < 11 { &[0, 1, 3] } else { &[0, 1, 4] }));
    apply(&mut world, &declaration("r", Goal::Explicit(entries.collect())));
    world.run_moves();
    assert_eq!(status(&world, "r").message, "1 of 12 partitions moved; waiting for broker 3 to come back");
}

#[test]
fn bad_plan_fails_whole_and_names_its_entry() {
    let mut world = cluster(2);
    let bad = declaration("r", Goal::Explicit(vec![entry(0, &[0, 1, 3]), entry(1, &[0, 1, 9])]));
    assert!(world.refusal(Command::DeclareReassignment(bad)).message.contains("t-1"));
    world.pass(1000);
    assert_eq!((world.moving(), world.metadata().reassignments.len()), (0, 0));
}

#[test]
fn dry_run_shows_the_plan_that_then_runs() {
    let mut world = cluster(6);
    let mut declared =
        ReassignmentDeclaration { dry_run: true, ..declaration("r", Goal::Rebalance(Rebalance::default())) };
    apply(&mut world, &declared);
    let planned = status(&world, "r");
    let plan = planned.plan.unwrap();
    assert_eq!((planned.phase, plan.bytes, world.moving()), (Phase::Planned, 1000 * u64::from(plan.replicas), 0));
    assert!(plan.replicas > 0);

    declared.dry_run = false;
    apply(&mut world, &declared);
    world.run_moves();
    assert_eq!(status(&world, "r").phase, Phase::Completed);
    assert!(plan.brokers.iter().all(|load| world.replicas_on(load.broker.0) == load.after.replicas as usize));
}

#[test]
fn move_between_volumes_ends_with_the_swap() {
    let mut world = cluster(1);
    let log_dirs = ["any", "/data-1", "any"].map(str::to_owned).to_vec();
    apply(&mut world, &declaration("r", Goal::Explicit(vec![Assignment { log_dirs, ..entry(0, &[0, 1, 2]) }])));
    assert_eq!(status(&world, "r").phase, Phase::Running);
    world.brokers[1].heartbeat.swapped = vec![(world.id(), VolumeSlot(1))];
    world.pass(300);
    assert_eq!(world.partition().replica(BrokerId(1)).unwrap().volume, VolumeSlot(1));
    assert_eq!(status(&world, "r").phase, Phase::Completed);
}
