use paceline_planner::{Observed, may_evict_any, report, stop_safety};
use paceline_protocol::metadata::{Move, Replica};
use paceline_protocol::report::{LISTED, ProblemKind, Verdict};
use paceline_protocol::{BrokerId, PartitionId};

use crate::cluster::*;

#[test]
fn verdict_worsens_with_each_broker_lost_and_names_it() {
    let mut metadata = cluster("abc");
    placed_topic(&mut metadata, "t", 30, 3);
    let health = report(&metadata, &Observed::default()).health;
    assert_eq!((health.verdict, health.problems), (Verdict::Healthy, vec![]));

    fence(&mut metadata, 1);
    let health = report(&metadata, &Observed::default()).health;
    assert_eq!((health.verdict, health.counts.under_replicated, health.counts.at_min_isr), (Verdict::Degraded, 30, 30));
    let problem = health.problem(ProblemKind::UnderReplicated).unwrap();
    assert_eq!(problem.message, "30 partitions under-replicated: broker 1 is down");
    assert_eq!((problem.examples.len(), &problem.brokers[..]), (LISTED, &[BrokerId(1)][..]));

    leave_isrs(&mut metadata, 2);
    let topic = report(&metadata, &Observed::default()).topics.remove(0).health;
    assert_eq!((topic.verdict, topic.problems[0].kind), (Verdict::Unavailable, ProblemKind::UnderMinIsr));
    assert!(topic.problems[0].message.ends_with("broker 1 is down, and broker 2 is out of sync"));

    fence(&mut metadata, 0);
    let health = report(&metadata, &Observed::default()).health;
    assert_eq!((health.counts.offline, health.counts.under_min_isr), (30, 0));
}

#[test]
fn replica_being_added_is_no_fault() {
    let mut metadata = cluster("abca");
    let topic = topic_on(&mut metadata, "t", &[&[0, 1, 2]]);
    edit(&mut metadata, PartitionId { topic, index: 0 }, |partition| {
        partition.replicas.push(Replica { broker: BrokerId(3), ..Replica::default() });
        partition.movement =
            Some(Box::new(Move { original: ids(&[0, 1, 2]), target: ids(&[3, 1, 2]), ..Move::default() }));
    });
    let health = report(&metadata, &Observed::default()).health;
    assert_eq!((health.problems, health.counts.moving), (vec![], 1));
}

#[test]
fn two_zones_cannot_survive_the_loss_of_the_larger() {
    let mut metadata = cluster("aba");
    placed_topic(&mut metadata, "t", 3, 3);
    let report = report(&metadata, &Observed::default());
    assert_eq!(Vec::from_iter(report.racks.iter().map(|rack| rack.stops_writes)), [3, 0]);
    assert_eq!((report.health.verdict, report.health.counts.racks_violated), (Verdict::Healthy, 0));
    assert!(report.health.problem(ProblemKind::RackLossStopsWrites).unwrap().message.starts_with("losing rack a "));
}

#[test]
fn broker_without_a_rack_violates_nothing() {
    let mut metadata = cluster("aab-");
    topic_on(&mut metadata, "t", &[&[0, 1, 2], &[0, 1]]);
    let health = report(&metadata, &Observed::default()).health;
    assert_eq!(health.problem(ProblemKind::RacksViolated).unwrap().examples, ["t-1"]);
    assert_eq!(health.problem(ProblemKind::RackMissing).unwrap().brokers, [BrokerId(3)]);
}

#[test]
fn lagging_follower_blocks_the_others_but_a_lone_replica_blocks_nothing() {
    let mut metadata = cluster("abc");
    topic_on(&mut metadata, "lone", &[&[0]]);
    topic_on(&mut metadata, "t", &[&[0, 1, 2]]);
    let safety = stop_safety(&metadata, BrokerId(0));
    assert!(safety.is_safe() && may_evict_any(&metadata));
    assert_eq!(Vec::from_iter(safety.never_safe), ["lone"]);

    leave_isrs(&mut metadata, 2);
    assert_eq!(
        stop_safety(&metadata, BrokerId(0)).reason(),
        "t-0 would go below min ISR while broker 2 is out of sync"
    );
    assert!(stop_safety(&metadata, BrokerId(2)).is_safe() && !may_evict_any(&metadata));
}
