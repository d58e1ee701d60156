use paceline_protocol::admin::{ConfigEdit, ConfigTarget, NewTopic, TopicDeclaration};
use paceline_protocol::metadata::Resource;

use super::*;

fn new_topic(name: &str, partitions: Option<i32>, replication_factor: Option<i16>) -> Command {
    let topic = NewTopic { name: name.to_owned(), partitions, replication_factor, ..NewTopic::default() };
    Command::CreateTopic { topic, validate_only: false }
}

fn config(world: &World, key: &str) -> Option<String> {
    world.metadata().topic_named("t").unwrap().settings.config.get(key).cloned()
}

fn grow(count: i32, validate_only: bool) -> Command {
    Command::CreatePartitions { topic: "t".to_owned(), count, assignments: Vec::new(), validate_only }
}

#[test]
fn large_configs_share_one_budget_and_small_ones_always_fit() {
    let mut world = World::with_topic(&[]);
    let large = |name: String| {
        let list = format!("0:0{}", " ".repeat(4_000_000));
        let config = [("leader.replication.throttled.replicas".to_owned(), list)].into();
        Command::CreateTopic { topic: NewTopic { name, config, ..NewTopic::default() }, validate_only: false }
    };
    (0..8).for_each(|index| drop(world.command(large(format!("large-{index}"))).unwrap()));
    assert_eq!(world.refusal(large("one-more".into())).reason, Reason::Policy);
    world.set("retention.ms", "5");
}

#[test]
fn bad_topics_are_refused_with_their_own_reasons() {
    let mut world = World::with_topic(&[]);
    let cases = [
        (new_topic("t", None, None), Reason::TopicExists),
        (new_topic("../up", None, None), Reason::InvalidTopicName),
        (new_topic(&"n".repeat(250), None, None), Reason::InvalidTopicName),
        (new_topic("__consumer_offsets", None, None), Reason::InvalidTopicName),
        (new_topic("n", Some(0), None), Reason::InvalidPartitions),
        (new_topic("n", Some(i32::MAX), None), Reason::Policy),
        (new_topic("n", None, Some(4)), Reason::InvalidReplicationFactor),
        (new_topic("n", None, Some(-2)), Reason::InvalidReplicationFactor),
        (grow(1, false), Reason::InvalidPartitions),
    ];
    world.commits.clear();
    for (command, reason) in cases {
        assert_eq!(world.refusal(command.clone()).reason, reason, "{command:?}");
    }
    world.command(grow(5, true)).unwrap();
    assert_eq!(world.commits, []);
}

#[test]
fn topic_made_while_a_broker_is_down_has_all_its_replicas() {
    let mut world = World::new(3);
    world.kill(0);
    world.command(new_topic("t", None, None)).unwrap();
    world.command(grow(3, false)).unwrap();
    assert_eq!((world.replication_factors("t"), world.isr().len()), (vec![3; 3], 2));
}

#[test]
fn repeated_declarations_commit_nothing() {
    let mut world = World::new(3);
    for _ in 0..2 {
        world.commits.clear();
        world.declare("t", 2, 3);
        world.configure(&[("num.partitions", "2")]);
        world.command(Command::DeclareUser { name: "app".to_owned(), user: Default::default() }).unwrap();
        world.command(Command::RemoveUser("nobody".to_owned())).unwrap();
        world.pass(1000);
    }
    assert_eq!((world.commits.len(), world.metadata().users.len()), (0, 1));
}

#[test]
fn adoption_resets_nothing_and_only_declared_keys_follow_the_resource() {
    let mut world = World::with_topic(&[("retention.ms", "-1")]);
    let id = world.id();
    let declared = TopicDeclaration { config: configs(&[("segment.ms", "5")]), ..World::declaration("t", 2, 3) };
    let Ok(Outcome::Declared { warnings, .. }) = world.command(Command::DeclareTopic(declared)) else { panic!() };
    assert!(warnings[0].contains("retention.ms"));
    assert_eq!((world.id(), config(&world, "segment.ms").unwrap()), (id, "5".to_owned()));
    world.declare("t", 2, 3);
    assert_eq!((config(&world, "retention.ms").unwrap(), config(&world, "segment.ms")), ("-1".to_owned(), None));
}

#[test]
fn bad_declaration_leaves_the_live_topic_as_it_was() {
    let mut world = World::new(3);
    world.declare("t", 2, 3);
    let with = |entries| TopicDeclaration { config: configs(entries), ..World::declaration("t", 3, 3) };
    let rival = Resource { name: "rival".to_owned(), uid: "2".to_owned() };
    let cases = [
        (World::declaration("t", 1, 3), "cannot shrink"),
        (World::declaration("t", 3, 4), "only 3 brokers"),
        (with(&[("min.insync.replicas", "4")]), "above the replication factor"),
        (with(&[("retention.mss", "1")]), "retention.ms"),
        (TopicDeclaration { resource: rival.clone(), ..with(&[]) }, "t-resource"),
    ];
    world.commits.clear();
    for (declaration, words) in cases {
        assert!(world.refusal(Command::DeclareTopic(declaration)).message.contains(words), "{words}");
    }
    world.command(Command::ReleaseTopic { resource: rival, delete: true }).unwrap();
    assert_eq!(world.commits, []);
}

#[test]
fn clients_may_only_throttle_a_declared_topic() {
    let mut world = World::new(3);
    world.declare("t", 1, 3);
    let shrink = Command::MovePartitions {
        moves: vec![(world.id(), Some(brokers(&[0])))],
        allow_replication_factor_change: true,
    };
    assert_eq!(world.command_one(shrink), Err(Reason::Policy));
    let altered = world.alter("retention.ms", ConfigEdit::Set("1".to_owned())).unwrap_err();
    for refusal in [altered, world.refusal(grow(2, false)), world.refusal(Command::DeleteTopic(world.id().topic))] {
        assert!(refusal.reason == Reason::Policy && refusal.message.contains("t-resource"), "{refusal}");
    }
    world.set("leader.replication.throttled.replicas", "0:1");
    world.declare("t", 1, 3);
    assert_eq!(config(&world, "leader.replication.throttled.replicas").unwrap(), "0:1");
}

#[test]
fn only_the_very_resource_deletes_its_topic() {
    let mut world = World::new(3);
    world.declare("t", 1, 3);
    let (id, resource) = (world.id().topic, World::declaration("t", 1, 3).resource);
    let namesake = Resource { uid: "earlier".to_owned(), ..resource.clone() };
    world.command(Command::ReleaseTopic { resource: namesake, delete: true }).unwrap();
    world.command(Command::ReleaseTopic { resource: resource.clone(), delete: false }).unwrap();
    assert_eq!(world.metadata().topic(id).unwrap().settings.owner, None);
    world.declare("t", 1, 3);
    world.command(Command::ReleaseTopic { resource, delete: true }).unwrap();
    assert!(world.metadata().topic(id).is_none() && world.metadata().tombstones.contains(&id));
}

#[test]
fn lists_are_edited_from_their_defaults() {
    let mut world = World::with_topic(&[]);
    world.alter("cleanup.policy", ConfigEdit::Append("compact,delete".to_owned())).unwrap();
    assert_eq!(config(&world, "cleanup.policy").unwrap(), "delete,compact");
    world.alter("cleanup.policy", ConfigEdit::Subtract("delete".to_owned())).unwrap();
    assert_eq!(config(&world, "cleanup.policy").unwrap(), "compact");
    let refusal = world.alter("retention.ms", ConfigEdit::Append("1".to_owned())).unwrap_err();
    assert_eq!(refusal.reason, Reason::InvalidConfig);
}

#[test]
fn declared_cluster_config_wins_over_clients() {
    let mut world = World::new(3);
    let edits = vec![("num.partitions".to_owned(), ConfigEdit::Set("4".to_owned()))];
    let alter = Command::AlterConfig { target: ConfigTarget::AllBrokers, edits, replace: false, validate_only: false };
    world.command(alter.clone()).unwrap();
    world.configure(&[("num.partitions", "2")]);
    assert_eq!(world.refusal(alter).reason, Reason::Policy);
    assert!(matches!(world.command(new_topic("t", None, None)), Ok(Outcome::Created { partitions: 2, .. })));
}
