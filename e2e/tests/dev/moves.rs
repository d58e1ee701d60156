//! Reassignments, with real brokers and under load.

use paceline_e2e::{Acks, Cluster, Process, Workload, wait_until};
use paceline_protocol::report::{PartitionDetail, Phase, ReassignmentReport};

/// So low that a move of [`fill`]'s data outlasts any test.
const CRAWL: &str = "throttle: 20Ki";

fn reassignment(name: &str, spec: &[&str]) -> String {
    let spec = spec.join(", ");
    format!("apiVersion: paceline.dev/v1alpha1\nkind: Reassignment\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n")
}

fn topic(partitions: i32, replication_factor: i32) -> String {
    let spec = format!("partitions: {partitions}, replicationFactor: {replication_factor}");
    format!("apiVersion: paceline.dev/v1alpha1\nkind: Topic\nmetadata: {{name: orders}}\nspec: {{{spec}}}\n")
}

/// The `partitions` field that gives the first partitions of `orders` these replicas.
fn partitions(targets: &[&[i32]]) -> String {
    let entry = |(index, replicas)| format!("{{topic: orders, partition: {index}, replicas: {replicas:?}}}");
    format!("partitions: [{}]", Vec::from_iter(targets.iter().enumerate().map(entry)).join(", "))
}

fn brokers(partition: &PartitionDetail) -> Vec<i32> {
    partition.replicas.iter().map(|replica| replica.broker.0).collect()
}

fn placement(cluster: &Cluster) -> Vec<Vec<i32>> {
    cluster.wait_for_topic("orders", "the topic", |_| true).partitions.iter().map(brokers).collect()
}

#[track_caller]
fn wait_for_status(cluster: &Cluster, name: &str, accept: impl Fn(&ReassignmentReport) -> bool) -> ReassignmentReport {
    let wanted = |status: &ReassignmentReport| status.name == name && accept(status);
    let report = cluster.wait_for_report(name, |report| report.reassignments.iter().any(wanted));
    report.reassignments.into_iter().find(wanted).unwrap()
}

#[track_caller]
fn wait_for_phase(cluster: &Cluster, name: &str, phase: Phase) -> ReassignmentReport {
    wait_for_status(cluster, name, |status| status.phase == phase)
}

/// Four brokers, and `orders` with one partition on 0, 1 and 2.
fn four_brokers() -> Cluster {
    let cluster = Cluster::builder().brokers(4).start();
    cluster.apply(&topic(1, 3)).ok();
    cluster.apply(&reassignment("start", &[&partitions(&[&[0, 1, 2]])])).ok();
    wait_for_phase(&cluster, "start", Phase::Completed);
    cluster
}

/// Starts a workload, and returns once it has written 4 MB.
fn fill(cluster: &Cluster) -> Workload {
    let workload = Workload::builder(&cluster.client(), "orders").value_bytes(10_000).rate(200).start();
    workload.advance(400);
    workload
}

#[test]
fn moving_the_leader_away_under_load_loses_nothing_even_at_acks_one() {
    let cluster = four_brokers();
    let workload = Workload::builder(&cluster.client(), "orders").acks(Acks::One).start();
    workload.advance(100);
    let away = reassignment("away", &[&partitions(&[&[3, 1, 2]])]);
    cluster.apply(&away).ok();
    wait_for_phase(&cluster, "away", Phase::Completed);
    assert_eq!((placement(&cluster), cluster.leader("orders", 0)), (vec![vec![3, 1, 2]], 3));
    wait_until("the old replica to go", || cluster.replica_dir(0, "orders", 0).is_none());
    workload.progress();

    cluster.apply(&reassignment("reorder", &[&partitions(&[&[1, 2, 3]])])).ok();
    cluster.wait_for_partition("orders", 0, "the new preferred leader", |one| one.leader.is_some_and(|it| it.0 == 1));
    assert!(cluster.apply(&away).ok().contains("unchanged"));
    workload.progress();
    workload.finish();
    assert_eq!(placement(&cluster), [[1, 2, 3]]);
    cluster.wait_identical("orders");
}

#[test]
fn throttled_move_outlives_the_controller_and_both_brokers_and_ends_once_the_throttle_is_lifted() {
    let cluster = four_brokers();
    let workload = fill(&cluster);
    let plan = partitions(&[&[3, 1, 2]]);
    cluster.apply(&reassignment("slow", &[&plan, "throttle: 256Ki"])).ok();
    let running = wait_for_status(&cluster, "slow", |status| status.bytes_done > 0);
    assert_eq!((running.phase, running.partitions_moving, running.throttle), (Phase::Running, 1, Some(256 << 10)));

    for process in [Process::Controller, Process::Broker(3), Process::Broker(0)] {
        cluster.crash(process);
        cluster.revive(process);
        workload.progress();
    }
    // Writes arrive at eight times the throttle, so the new replica cannot have caught up, while the restarted one must.
    cluster.wait_for_partition("orders", 0, "the old ISR", |one| one.isr.iter().map(|it| it.0).eq([0, 1, 2]));
    wait_for_phase(&cluster, "slow", Phase::Running);

    cluster.apply(&reassignment("slow", &[&plan])).ok();
    assert_eq!(wait_for_phase(&cluster, "slow", Phase::Completed).percent, 100);
    workload.finish();
    assert_eq!(placement(&cluster), [[3, 1, 2]]);
    cluster.wait_identical("orders");
}

#[test]
fn cancel_or_deletion_reverts_a_move_and_removes_its_partial_copy() {
    let cluster = four_brokers();
    let workload = fill(&cluster);
    let plan = partitions(&[&[2, 3, 1]]);
    let (first, second) = (reassignment("first", &[&plan, CRAWL]), reassignment("second", &[&plan, CRAWL]));
    cluster.apply(&format!("{first}---\n{second}")).ok();
    wait_until("the new replica", || cluster.replica_dir(3, "orders", 0).is_some());
    wait_for_status(&cluster, "second", |status| status.message.contains("waiting for reassignment first"));

    cluster.apply(&reassignment("first", &[&plan, CRAWL, "cancel: true"])).ok();
    wait_for_phase(&cluster, "first", Phase::Cancelled);
    wait_for_status(&cluster, "second", |status| status.partitions_moving == 1);
    cluster.delete(&second).ok();
    assert_eq!(placement(&cluster), [[0, 1, 2]]);
    wait_until("the partial copy to go", || cluster.replica_dir(3, "orders", 0).is_none());

    let bad = reassignment("bad", &[&partitions(&[&[0, 1, 9]])]);
    cluster.apply(&bad).fails_with(&["orders-0", "broker 9"]);
    cluster.apply(&reassignment("short", &[&partitions(&[&[0, 1]])])).fails_with(&["replicationFactor"]);
    workload.progress();
    workload.finish();
}

#[test]
fn rebalance_fills_new_brokers_as_its_dry_run_showed() {
    let mut cluster = Cluster::start();
    cluster.apply(&topic(6, 3)).ok();
    cluster.client().produce("orders", 0, ["before"]).unwrap();
    cluster.stop();
    cluster.reconfigure(|options| options.brokers(6));
    cluster.resume();
    cluster.wait_healthy();
    let before = placement(&cluster);

    cluster.apply(&reassignment("spread", &["rebalance: {topics: [orders]}", "dryRun: true"])).ok();
    let plan = wait_for_phase(&cluster, "spread", Phase::Planned).plan.unwrap();
    assert!(plan.brokers.iter().all(|broker| (broker.after.replicas, broker.after.leaders) == (3, 1)), "{plan:?}");
    assert_eq!((plan.replicas, placement(&cluster)), (9, before));

    let workload = Workload::start(&cluster.client(), "orders");
    cluster.apply(&reassignment("spread", &["rebalance: {topics: [orders]}"])).ok();
    wait_for_phase(&cluster, "spread", Phase::Completed);
    // The workload's consumer has brought an internal topic, so the brokers' totals are not those of the plan.
    let replicas = placement(&cluster).concat();
    assert!((0..6).all(|broker| replicas.iter().filter(|holder| **holder == broker).count() == 3), "{replicas:?}");
    cluster.wait_for_topic("orders", "one leadership to each broker", |detail| {
        (0..6).all(|broker| detail.partitions.iter().any(|one| one.leader.is_some_and(|leader| leader.0 == broker)))
    });
    workload.progress();
    workload.finish();
    assert_eq!(cluster.client().read_values("orders")[0], "before");
    assert_eq!(cluster.report().health.counts.racks_violated, 0);
}

#[test]
fn replication_factor_follows_the_topic_both_ways() {
    let cluster = Cluster::start();
    cluster.apply(&topic(3, 1)).ok();
    let workload = Workload::start(&cluster.client(), "orders");
    for factor in [3, 2] {
        cluster.apply(&topic(3, factor)).ok();
        cluster.wait_for_topic("orders", "the new factor", |detail| {
            detail.partitions.iter().all(|one| one.moving_to.is_none() && one.replicas.len() == factor as usize)
        });
        workload.progress();
    }
    workload.finish();
    cluster.wait_identical("orders");
}

#[test]
fn leader_replica_moves_between_volumes_under_load() {
    let cluster = Cluster::builder().volumes(2).start();
    cluster.apply(&topic(1, 3)).ok();
    let workload = Workload::start(&cluster.client(), "orders");
    workload.advance(100);
    let partition = cluster.wait_in_sync("orders").partitions.remove(0);
    let leader = &partition.replicas[0];
    let other = 1 - usize::from(leader.volume.0);
    let path = cluster.report().brokers[leader.broker.0 as usize].volumes[other].path.clone();
    let entry = format!("topic: orders, partition: 0, replicas: {:?}", brokers(&partition));

    cluster.apply(&reassignment("disk", &[&format!("partitions: [{{{entry}, logDirs: [{path:?}, any, any]}}]")])).ok();
    wait_for_phase(&cluster, "disk", Phase::Completed);
    let folder = cluster.broker_dir(leader.broker.0).join(format!("volume-{other}/orders-0"));
    wait_until("only the new copy", || cluster.replica_dir(leader.broker.0, "orders", 0).as_ref() == Some(&folder));
    workload.progress();
    workload.finish();
    cluster.wait_identical("orders");
}
