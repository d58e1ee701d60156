use paceline_protocol::control::ToBroker;

use super::*;

#[test]
fn nobody_hears_of_a_decision_before_its_commit() {
    let mut world = World::with_topic(&[]);
    world.slow_store = true;
    world.events.clear();
    world.kill(0);
    let ticket = world.submit(Command::AllocateProducerIds);
    assert_eq!(world.brokers[1].metadata, world.store);
    assert_eq!((world.leader(), world.events.len()), (Some(0), 0));

    world.finish_commit(CommitResult::Committed);
    assert_eq!(world.brokers[1].metadata, world.store);
    assert_eq!(world.leader(), Some(1));
    assert!(!world.answers.contains_key(&ticket), "it was decided after that commit was formed");
    world.finish_commit(CommitResult::Committed);
    assert_eq!(world.answers[&ticket], Ok(Outcome::ProducerIds(0..1000)));
}

#[test]
fn a_thousand_declarations_during_one_write_share_the_next() {
    let mut world = World::new(3);
    world.slow_store = true;
    world.commits.clear();
    let declare = |index| Command::DeclareTopic(World::declaration(&format!("t{index}"), 1, 3));
    let tickets = Vec::from_iter((0..1000).map(|index| world.submit(declare(index))));
    world.finish_commit(CommitResult::Committed);
    world.finish_commit(CommitResult::Committed);
    assert_eq!((world.commits.len(), world.metadata().topics().len()), (2, 1000));
    assert!(tickets.iter().all(|ticket| world.answers[ticket].is_ok()));
}

#[test]
fn failure_of_a_broker_takes_one_write_and_an_idle_cluster_none() {
    let mut world = World::new(3);
    world.declare("t", 90, 3);
    world.commits.clear();
    world.pass(5000);
    assert_eq!(world.commits.len(), 0);
    world.kill(0);
    world.pass(5000);
    assert_eq!(world.commits.len(), 1);
    assert!(world.metadata().partitions().all(|(_, partition)| partition.leader > Some(BrokerId(0))));
}

#[test]
fn write_of_unknown_outcome_is_repeated_before_anything_else_is_written() {
    let mut world = World::with_topic(&[]);
    world.slow_store = true;
    world.commits.clear();
    world.kill(0);
    world.write();
    world.finish_commit(CommitResult::Unknown);
    world.kill(1);
    world.pass(100);
    assert_eq!(world.commits.len(), 2);
    assert_eq!(world.commits[0], world.commits[1]);
    assert_ne!(world.brokers[2].metadata, world.store);

    world.slow_store = false;
    world.finish_commit(CommitResult::Committed);
    assert_eq!(world.leader(), Some(2));
    assert_eq!(world.brokers[2].metadata, world.store);
}

#[test]
fn deposed_controller_says_and_writes_nothing_more() {
    let mut world = World::with_topic(&[]);
    world.slow_store = true;
    let ticket = world.submit(Command::AllocateProducerIds);
    world.finish_commit(CommitResult::Conflict);
    assert_eq!(world.controller.phase(), Phase::Deposed);
    assert_eq!(world.answers[&ticket].clone().unwrap_err().reason, Reason::Unavailable);

    world.commits.clear();
    world.brokers[1].received.clear();
    world.kill(0);
    world.pass(10_000);
    assert_eq!((world.commits.len(), world.brokers[1].received.len()), (0, 0));
}

#[test]
fn takeover_is_committed_before_a_broker_is_greeted_and_needs_no_snapshot() {
    let mut world = World::with_topic(&[]);
    let before = world.metadata().version;
    world.brokers[0].received.clear();
    world.slow_store = true;
    world.fail_over();
    world.pass(200);
    assert_eq!(world.brokers[0].received, []);

    world.slow_store = false;
    world.finish_commit(CommitResult::Committed);
    world.pass(200);
    assert_eq!(world.controller.phase(), Phase::Active);
    assert_eq!(world.metadata().version.controller_epoch, before.controller_epoch.next());
    assert_eq!(world.brokers[0].metadata, world.store);
    assert!(!world.brokers[0].received.iter().any(|message| matches!(message, ToBroker::Snapshot(_))));
    assert_eq!((world.leader(), world.partition().leader_epoch.0), (Some(0), 0));
}

#[test]
fn topic_deleted_and_made_again_within_one_write_is_a_new_topic() {
    let mut world = World::with_topic(&[]);
    let old = world.id().topic;
    world.slow_store = true;
    world.submit(Command::AllocateProducerIds);
    world.submit(Command::DeleteTopic(old));
    world.submit(Command::DeclareTopic(World::declaration("t", 1, 3)));
    world.slow_store = false;
    world.finish_commit(CommitResult::Committed);
    assert_ne!(world.id().topic, old);
    assert!(world.metadata().tombstones.contains(&old));
    assert_eq!(world.controller.metadata().map(|it| &**it), world.store.as_ref());
}

#[test]
#[should_panic(
    expected = "broken invariant: the leader is in the ISR, and the ISR and ELR are distinct replicas; id = "
)]
fn decision_that_breaks_an_invariant_names_it() {
    let mut world = World::with_topic(&[]);
    let id = world.id();
    world.controller.revise(id, Cause::Config, |partition| partition.isr.clear());
}
