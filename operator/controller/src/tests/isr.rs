use super::*;

#[test]
fn leader_changes_the_isr_without_a_new_leader_epoch() {
    let mut world = World::with_topic(&[]);
    world.ask_isr(&[0, 2]);
    assert_eq!(world.isr(), [0, 2]);
    world.ask_isr(&[0, 2, 1]);
    assert_eq!((world.isr(), world.partition().epoch.0, world.partition().leader_epoch.0), (vec![0, 1, 2], 2, 0));
}

#[test]
fn request_from_a_follower_or_at_an_old_epoch_is_ignored() {
    let mut world = World::with_topic(&[]);
    let delayed = world.request(world.id(), &[0, 1]);
    world.ask_isr(&[0, 2]);
    let before = world.partition().clone();
    world.send_request(0, delayed);
    world.send_request(2, world.request(world.id(), &[2]));
    let mut wrong_leader_epoch = world.request(world.id(), &[0]);
    wrong_leader_epoch.leader_epoch.0 += 1;
    world.send_request(0, wrong_leader_epoch);
    assert_eq!(*world.partition(), before);
}

#[test]
fn malformed_request_is_refused_by_a_new_epoch() {
    let mut world = World::new(4);
    world.create("t", &[&[0, 1, 2]], &[]);
    for (epoch, isr) in (1..).zip([&[1, 2][..], &[0, 1, 3], &[0, 1, 1], &[]]) {
        world.ask_isr(isr);
        assert_eq!((world.isr(), world.partition().epoch.0), (vec![0, 1, 2], epoch));
    }
}

#[test]
fn fenced_or_stopping_broker_does_not_join() {
    let mut world = World::with_topic(&[]);
    world.kill(1);
    world.ask_isr(&[0, 1, 2]);
    assert_eq!(world.isr(), [0, 2]);

    world.start(1);
    world.brokers[1].heartbeat.stopping = true;
    world.pass(50);
    world.events.clear();
    world.ask_isr(&[0, 1, 2]);
    assert_eq!((world.isr(), world.events.len()), (vec![0, 2], 0));
}

#[test]
fn follower_that_restarts_empty_is_not_admitted_by_a_delayed_request() {
    let mut world = World::with_topic(&[]);
    world.ask_isr(&[0, 2]);
    let delayed = world.request(world.id(), &[0, 1, 2]);
    world.start(1);
    assert_eq!(delayed.partition_epoch, world.partition().epoch, "only the broker epoch gives it away");
    world.send_request(0, delayed);
    assert_eq!(world.isr(), [0, 2]);
    world.catch_up();
    assert_eq!(world.isr(), [0, 1, 2]);
}

#[test]
fn min_isr_is_capped_by_the_replica_count_and_follows_the_config() {
    let mut world = World::new(3);
    world.create("one", &[&[0]], &[]);
    world.create("t", &[&[0, 1, 2]], &[]);
    assert_eq!(world.metadata().partition(world.id_of("one", 0)).unwrap().min_isr, 1);
    assert_eq!(world.partition().min_isr, 2);
    world.configure(&[("min.insync.replicas", "5")]);
    assert_eq!(world.partition().min_isr, 3);
    world.set("min.insync.replicas", "1");
    assert_eq!(world.partition().min_isr, 1);
}

#[test]
fn isr_that_keeps_shrinking_is_reported_with_its_culprit() {
    let mut world = World::with_topic(&[]);
    for _ in 0..3 {
        assert!(world.controller.observed(world.now).flapping.is_empty());
        world.ask_isr(&[0, 1]);
        world.catch_up();
    }
    assert_eq!(world.controller.observed(world.now).flapping[&world.id()], [BrokerId(2)]);
}
