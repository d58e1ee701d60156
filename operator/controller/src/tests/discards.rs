use super::*;

fn discard(broker: i32, claim: &str) -> Command {
    Command::DiscardVolumes { broker: BrokerId(broker), claims: vec![claim.into()], validate_only: false }
}

#[test]
fn discarded_volumes_never_return_and_new_ones_are_refilled() {
    let mut world = World::with_topic(&[]);
    world.command(discard(0, "old")).unwrap();
    world.pass(5000);
    world.fail_over();
    world.start(0);
    world.pass(5000);
    assert_eq!((world.state(0), world.leader(), world.isr()), (BrokerState::Fenced, Some(1), vec![1, 2]));
    world.command(discard(0, "restored")).unwrap();

    world.kill(0);
    world.command(discard(0, "never used")).unwrap();
    world.wipe(0);
    // A volume that fails as its broker starts is tried again only once that is registered.
    world.brokers[0].heartbeat.volumes[1].id = None;
    world.start(0);
    assert_eq!(
        (world.state(0), &world.metadata().brokers[&BrokerId(0)].discarded_claims),
        (BrokerState::Active, &None)
    );
    assert!(world.partition().replicas[0].refilling);
}

#[test]
fn only_complete_copy_is_not_discarded_nor_one_that_writes_need() {
    let mut world = World::with_topic(&[]);
    world.kill(2);
    assert!(world.refusal(discard(1, "")).message.contains("t-0 would take no writes"));
    world.kill(1);
    assert!(world.refusal(discard(0, "")).message.contains("only complete copy of t-0"));
    assert_eq!(world.elr(), [1]);
    world.command(discard(1, "")).unwrap();
    assert_eq!((world.isr(), world.elr()), (vec![0], vec![]));

    world.kill(0);
    [0, 2].into_iter().for_each(|broker| assert!(world.refusal(discard(broker, "")).message.contains("only complete")));
}

#[test]
fn broker_that_is_dead_but_not_fenced_yet_is_no_other_copy() {
    let mut world = World::new(3);
    world.create("t", &[&[0, 1]], &[("min.insync.replicas", "1")]);
    world.brokers[0].frozen = true;
    world.pass(1000);
    assert!(world.refusal(discard(1, "")).message.contains("only complete copy"));

    (world.brokers[0].frozen, world.brokers[0].running) = (false, false);
    world.fail_over();
    world.pass(1000);
    assert_eq!((world.controller.phase(), world.isr()), (Phase::Active, vec![0, 1]));
    assert!(world.refusal(discard(1, "")).message.contains("only complete copy"));
}
