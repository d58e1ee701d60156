use super::*;

fn producer_ids(world: &mut World) -> std::ops::Range<i64> {
    let Ok(Outcome::ProducerIds(ids)) = world.command(Command::AllocateProducerIds) else { panic!("no IDs") };
    ids
}

#[test]
fn empty_store_is_rebuilt_from_the_brokers_with_higher_epochs_and_producer_ids() {
    let mut world = World::with_topic(&[]);
    let issued = producer_ids(&mut world);
    let before = world.store.take().unwrap();
    world.fail_over();
    world.pass(200);
    assert_eq!((world.metadata().cluster.id, world.id()), (before.cluster.id, before.partitions().next().unwrap().0));
    assert_eq!((world.leader(), world.isr()), (Some(0), vec![0, 1, 2]));
    assert!(world.partition().leader_epoch.0 >= 1000 && world.partition().epoch.0 >= 1000);
    assert!(producer_ids(&mut world).start > issued.end + 1_000_000);
    assert_eq!(world.brokers[2].metadata, world.store);
    world.kill(0);
    assert_eq!(world.leader(), Some(1));
}

#[test]
fn rebuild_creates_nothing_until_every_broker_has_reported_or_is_waived() {
    let mut world = World::with_topic(&[]);
    let id = world.id();
    world.kill(2);
    world.store = None;
    world.fail_over();
    world.pass(20_000);
    assert_eq!(world.controller.phase(), Phase::Rebuilding { waiting_for: vec![BrokerId(2)] });
    assert_eq!(world.refusal(Command::DeclareTopic(World::declaration("t", 1, 3))).reason, Reason::Unavailable);
    assert_eq!(world.refusal(Command::WaiveBroker(BrokerId(1))).reason, Reason::InvalidRequest);

    world.command(Command::WaiveBroker(BrokerId(2))).unwrap();
    world.declare("t", 1, 3);
    assert_eq!(world.id(), id);
}

#[test]
fn rebuild_keeps_brokers_that_are_not_declared() {
    let mut world = World::new(5);
    world.create("t", &[&[4, 3, 0]], &[]);
    (3..5).for_each(|broker| world.brokers[broker].frozen = true);
    world.store = None;
    world.fail_over();
    world.controller.handle_expected((0..3).map(|broker| (BrokerId(broker), None)).collect(), world.now);
    world.pass(5000);
    assert_eq!(world.controller.brokers_needed().len(), 5);
    assert_eq!(world.controller.phase(), Phase::Rebuilding { waiting_for: vec![BrokerId(3), BrokerId(4)] });
}

#[test]
fn long_stale_broker_that_reports_first_to_a_restored_store_does_not_lead() {
    let mut world = World::with_topic(&[]);
    let backup = world.store.clone();
    world.stop(0);
    world.create("later", &[&[1, 2]], &[]);
    (1..3).for_each(|broker| world.brokers[broker].frozen = true);
    world.store = backup;
    world.fail_over();
    world.start(0);
    world.pass(60_000);
    assert!(matches!(world.controller.phase(), Phase::Verifying { .. }));
    assert_eq!(world.partition().epoch.0, 0);

    (1..3).for_each(|broker| world.brokers[broker].frozen = false);
    world.pass(200);
    assert_eq!((world.controller.phase(), world.leader(), world.isr()), (Phase::Active, Some(1), vec![1, 2]));
    assert!(world.metadata().topic_named("later").is_some());
    assert!(world.events.contains(&Event::Rebuilt { topics: 2, forked: false }));
}

#[test]
fn restored_store_is_noticed_after_many_takeovers_that_heard_no_broker() {
    let mut world = World::with_topic(&[]);
    let backup = world.store.clone();
    world.create("later", &[&[1, 2]], &[]);
    world.store = backup;
    (0..100).for_each(|_| world.fail_over());
    world.pass(200);
    assert!(world.events.contains(&Event::Rebuilt { topics: 2, forked: false }));
}

#[test]
fn broker_that_was_away_for_many_terms_starts_no_rebuild() {
    let mut world = World::with_topic(&[]);
    world.kill(2);
    for _ in 0..40 {
        world.fail_over();
        world.pass(100);
    }
    world.start(2);
    assert_eq!(world.state(2), BrokerState::Active);
    assert!(!world.events.iter().any(|event| matches!(event, Event::RebuildStarted { .. })));
}

#[test]
fn wiped_brokers_do_not_vouch_for_the_store() {
    let mut world = World::with_topic(&[]);
    (0..3).for_each(|broker| world.kill(broker));
    world.wipe(0);
    world.fail_over();
    (0..2).for_each(|broker| world.start(broker));
    world.pass(5000);
    assert_eq!(world.controller.phase(), Phase::Verifying { waiting_for: vec![BrokerId(2)] });
}

#[test]
fn forked_histories_are_merged_and_their_logs_compared() {
    let mut world = World::with_topic(&[]);
    world.create("quiet", &[&[0, 1]], &[]);
    world.create("doomed", &[&[0, 1]], &[]);
    let (backup, doomed) = (world.store.clone(), world.id_of("doomed", 0).topic);

    // Only broker 2 hears of what happens next, and then the store goes back.
    (0..2).for_each(|broker| world.brokers[broker].frozen = true);
    world.create("theirs", &[&[2]], &[]);
    world.command(Command::DeleteTopic(doomed)).unwrap();
    world.ask_isr(&[0, 2]);
    (0..3).for_each(|broker| world.brokers[broker].frozen = broker == 2);
    world.store = backup;
    world.fail_over();
    world.pass(4000);
    world.create("ours", &[&[0]], &[]);
    assert_eq!(world.state(2), BrokerState::Fenced);

    (world.brokers[2].frozen, world.brokers[2].log) = (false, (0, 200));
    world.pass(500);
    assert!(world.events.contains(&Event::Rebuilt { topics: 5, forked: true }));
    assert!(world.metadata().tombstones.is_empty());
    assert!(world.metadata().partitions().all(|(_, partition)| partition.leader.is_some()));
    assert_eq!((world.leader(), world.isr()), (Some(2), vec![2]));
    assert_eq!(world.metadata().partition(world.id_of("quiet", 0)).unwrap().isr, brokers(&[0, 1]));
    assert!(world.brokers.iter().all(|broker| broker.metadata == world.store));
}

#[test]
fn one_stray_volume_does_not_decide_which_cluster_is_rebuilt() {
    let mut world = World::with_topic(&[]);
    let cluster = world.store.take().unwrap().cluster.id;
    let stray = world.brokers[0].metadata.as_mut().unwrap();
    stray.cluster.id.0 += 1;
    stray.version.sequence += 1000;
    world.fail_over();
    world.pass(200);
    assert_eq!(world.metadata().cluster.id, cluster);
    assert!(world.events.iter().any(|event| matches!(event, Event::BrokerRefused { broker: BrokerId(0), .. })));
}

#[test]
fn cluster_that_lost_its_store_before_any_broker_had_saved_metadata_forms_again() {
    let mut world = World::new(3);
    let cluster = world.store.take().unwrap().cluster.id;
    world.brokers.iter_mut().for_each(|broker| broker.metadata.as_mut().unwrap().version = Default::default());
    world.fail_over();
    world.pass(200);
    assert_eq!((world.metadata().cluster.id, world.state(0)), (cluster, BrokerState::Active));
    assert!(!world.brokers[0].received.contains(&paceline_protocol::control::ToBroker::AskMetadata));
}

#[test]
fn controller_that_waits_reports_the_brokers_that_really_run() {
    use paceline_protocol::report::BrokerPhase::{Active, Down};
    for store_is_lost in [false, true] {
        let mut world = World::with_topic(&[]);
        world.store.take_if(|_| store_is_lost);
        (world.brokers[1].running, world.brokers[2].running) = (false, false);
        world.fail_over();
        world.pass(200);
        let report = world.controller.report(world.now);
        assert_eq!(Vec::from_iter(report.brokers.iter().map(|broker| broker.state)), [Active, Down, Down]);
    }
}
